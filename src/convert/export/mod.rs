//! Describes a live load balancer as Terraform resources.

mod hcl;
mod module;
mod provider;

use std::{collections::BTreeMap, fmt};

use futures::future::try_join_all;

use self::module::{Members, Module};
use crate::{
    compute::{ComputeService, EndpointGroup, Filter, Instance, Kind, Link, Region, Resource, Typed},
    ilb::{
        Error, Id, Provisioner,
        model::{HeldBy, Intent},
        observe::{Survey, check_firewalls_listed},
    },
};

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

impl Provisioner {
    /// Describes a load balancer as Terraform resources, before or after it is [abandoned](Self::abandon). What it
    /// uses and does not own is named by URL. `None` if no part of it exists.
    ///
    /// # Errors
    /// If the cloud cannot be read.
    pub async fn export(&self, id: &Id) -> Result<Option<Terraform>, Error> {
        let request = self.request(id, Intent::Abandon);
        let snapshot = Survey::snapshot_of(&*self.driver.cloud, &request).await?;
        let owned = snapshot.owned_before_letting_go(&request.identity);
        let has_moved = owned
            .record
            .and_then(|record| record.held_by.as_ref())
            .is_some_and(|holder| *holder != HeldBy::nobody());
        if owned.parts.is_empty() || has_moved {
            return Ok(None);
        }
        check_firewalls_listed(
            &owned,
            &owned.firewall_projects(),
            owned.record.is_some_and(|record| !record.no_firewall),
        )?;
        Terraform::read(
            &*self.driver.cloud,
            &request.identity.region,
            owned.parts.into_iter().cloned().collect(),
        )
        .await
        .map(Some)
    }
}

impl Terraform {
    async fn read(
        cloud: &dyn ComputeService,
        region: &Region,
        mut parts: Vec<Resource>,
    ) -> Result<Self, Error> {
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
