//! The subnet that a Service names, and whether it may.

use k8s_openapi::api::core::v1::Service;

use super::Translator;
use crate::{
    compute::{Kind, ParseError, Region, ResourceName, SubnetRef},
    controller::service::{
        annotations::{SUBNET, find},
        problem::Problem,
    },
    text::listed,
};

impl Translator {
    pub(super) fn named_subnet(&self, service: &Service) -> Result<Option<SubnetRef>, Problem> {
        let Some((key, value)) = named_subnets(service).next() else { return Ok(None) };
        self.in_host_project(value).map(Some).map_err(|error| Problem::invalid(key, error))
    }

    /// A bare name is in the project of the controller's subnet, which in a Shared VPC is the host.
    fn in_host_project(&self, subnet: &str) -> Result<SubnetRef, ParseError> {
        let default = self.subnet.as_ref().and_then(|subnet| subnet.resolve(&self.region).ok());
        let subnet: SubnetRef = match (subnet.parse::<ResourceName>(), default) {
            (Ok(name), Some(default)) => {
                let host = Region::new(default.project().clone(), self.region.name().clone());
                host.link(Kind::Subnetwork, &name).to_string().parse()?
            }
            _ => subnet.parse()?,
        };
        subnet.resolve(&self.region).map(|_| subnet)
    }

    pub(super) fn check_subnet_allowed(&self, named: Option<&SubnetRef>) -> Result<(), Problem> {
        let Some(named) = named else { return Ok(()) };
        let link = |subnet: &SubnetRef| subnet.resolve(&self.region).ok();
        let mut allowed =
            self.allowed_subnets.iter().flat_map(|subnet| self.in_host_project(&subnet.to_string()));
        if self.allowed_subnets.is_empty() || allowed.any(|allowed| link(&allowed) == link(named)) {
            return Ok(());
        }
        Err(Problem::invalid(
            "subnet",
            format!("{named} is not allowed in this cluster; name one of {}", listed(&self.allowed_subnets)),
        ))
    }
}

pub(super) fn named_subnets(service: &Service) -> impl Iterator<Item = (&'static str, &str)> {
    SUBNET.chunks(1).filter_map(|key| find(service, key)).filter(|(_, value)| !value.is_empty())
}
