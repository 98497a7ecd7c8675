//! What a sync decides before it writes. No I/O.

pub(crate) mod sharing;
pub(crate) mod subnets;
pub(crate) mod transfer;

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use self::transfer::Transfer;
use crate::{
    address::Pool,
    compute::SubnetRef,
    controller::service::Problem,
    ilb::{Spec, model::Removal},
};

/// All that the provisioner is told about a Service.
pub(crate) struct Decision {
    pub spec: Spec,
    pub default_subnet: Option<SubnetRef>,
    pub move_refusal: Option<String>,
    pub service_created: Option<Timestamp>,
    pub removal: Removal,
}

impl Decision {
    pub(crate) fn new(service: &Service, spec: Spec) -> Self {
        let service_created = service.creation_timestamp().map(|created| created.0);
        Self { spec, default_subnet: None, move_refusal: None, service_created, removal: Removal::Nothing }
    }

    pub(crate) fn take(&mut self, transfer: Transfer) {
        match transfer {
            Transfer::Adopt(rules) => self.spec.adopt = rules,
            Transfer::From { balancer, refusal } => {
                (self.spec.moved_from, self.move_refusal) = (Some(balancer), refusal)
            }
            Transfer::Back { taker } => {
                self.move_refusal = Some(format!("load balancer {taker} has taken it over meanwhile"));
                self.spec.moved_from = Some(taker);
            }
            Transfer::None | Transfer::Given { .. } => {}
        }
    }
}

/// While its Namespace's pool cannot be read, a Service keeps the IPs that it has and gets no other.
pub(crate) fn pool_for(
    found: &Result<Option<Pool>, Problem>,
    ips: &[IpAddr],
) -> Result<Option<Pool>, Problem> {
    found.clone().or_else(|problem| Pool::of_ips(ips).map(Some).ok_or(problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_that_cannot_be_read_leaves_a_service_only_the_ips_that_it_has() {
        let unread = Err(Problem::invalid("pool", "mistyped"));
        assert_eq!(pool_for(&unread, &["10.0.0.9".parse().unwrap()]), Ok("10.0.0.9".parse().ok()));
        assert_eq!(pool_for(&unread, &[]), unread);
    }
}
