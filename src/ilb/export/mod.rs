//! Describes a live load balancer as Terraform resources.

mod hcl;
mod module;
mod provider;

use std::{collections::BTreeMap, fmt};

use futures::future::try_join_all;

use self::module::{Members, Module};
use super::Error;
use crate::compute::{ComputeService, EndpointGroup, Filter, Instance, Kind, Link, Region, Resource, Typed};

/// What is used comes before its users.
const ORDER: [Kind; 6] = [
    Kind::Address,
    Kind::HealthCheck,
    Kind::EndpointGroup,
    Kind::BackendService,
    Kind::ForwardingRule,
    Kind::Firewall,
];

/// A load balancer's parts as resources of Google's Terraform provider, each with an `import` block.
///
/// It prints as HCL. A plan of that has only the imports, and afterwards is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terraform {
    hcl: String,
    notes: Vec<String>,
}

impl Terraform {
    /// Reads `parts`, such as [`Balancer::parts`](super::Balancer::parts). Whatever else they use is named by URL.
    ///
    /// # Errors
    /// If the cloud cannot be read.
    pub async fn read(cloud: &dyn ComputeService, region: &Region, parts: &[Link]) -> Result<Self, Error> {
        let reads = parts.iter().map(|part| async move {
            cloud.get(part).await.map_err(|cause| Error::cloud("read", part, cause))
        });
        let mut parts = try_join_all(reads).await?;
        parts.sort_by_key(|part| {
            (ORDER.iter().position(|kind| kind == part.link().kind()), part.link().clone())
        });
        let groups = parts.iter().filter_map(EndpointGroup::of);
        let members = groups.map(|group| async move {
            Ok::<_, Error>((group.link.clone(), members(cloud, region, group).await?))
        });
        let members: BTreeMap<Link, Members> = try_join_all(members).await?.into_iter().collect();

        let Module { blocks, notes, .. } = Module::new(&parts, &members);
        Ok(Self { hcl: blocks.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"), notes })
    }

    /// What the parts have that the HCL does not say, each as a sentence.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

impl fmt::Display for Terraform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.hcl)
    }
}

/// The provider wants each endpoint's IP, which is that of the VM in the group's subnet.
async fn members(
    cloud: &dyn ComputeService,
    region: &Region,
    group: &EndpointGroup,
) -> Result<Members, Error> {
    let failed = |cause| Error::cloud("list the VMs of", &group.link, cause);
    let mut names: Vec<_> = cloud
        .list_endpoints(&group.link)
        .await
        .map_err(failed)?
        .into_iter()
        .map(|one| one.instance)
        .collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    names.sort_unstable();
    let vms: Vec<Resource> =
        cloud.list(&Kind::Instance, region, &Filter::all().names(names.clone())).await.map_err(failed)?;
    let member = |name| {
        let is_it = |vm: &&Instance| *vm.link.name() == name && vm.link.scope() == group.link.scope();
        let interfaces =
            vms.iter().filter_map(Instance::of).filter(is_it).flat_map(|vm| &vm.network_interfaces);
        let ip = interfaces
            .filter(|interface| interface.subnetwork == group.subnetwork)
            .find_map(|interface| interface.ip);
        let ip = ip.ok_or_else(|| {
            Error::unusable(&group.link, format!("its VM {name} has no IPv4 address in its subnet"))
        })?;
        Ok((name, ip))
    };
    names.into_iter().map(member).collect()
}
