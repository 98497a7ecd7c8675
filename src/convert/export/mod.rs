//! Describes a live load balancer as Terraform resources.

mod hcl;
mod module;
mod provider;
mod removed;

use std::{collections::BTreeMap, fmt};

use self::module::{Members, Module};
pub use self::removed::{TerraformState, removed_blocks};
use crate::{
    compute::{ComputeService, EndpointGroup, Instance, Kind, Link, Region, Resource, Typed},
    ilb::{
        Error, Id, Provisioner,
        model::{HeldBy, Intent},
        observe::{Need, Reader, Snapshot, Survey, check_firewalls_listed},
    },
};

/// What is used comes before its users.
const ORDER: [Kind; 8] = [
    Kind::Address,
    Kind::HealthCheck,
    Kind::EndpointGroup,
    Kind::BackendService,
    Kind::ForwardingRule,
    Kind::Firewall,
    Kind::ServiceAttachment,
    Kind::Route,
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
        let (reader, mut snapshot) = (Reader::new(cloud, region), Snapshot::new(region.clone()));
        let groups = || parts.iter().filter_map(EndpointGroup::of);
        reader.require(&mut snapshot, groups().map(|group| Need::GroupVms(group.link.clone()))).await?;
        let vms: Vec<Link> = snapshot.group_vms.values().flatten().cloned().collect();
        reader.require(&mut snapshot, vms.into_iter().map(Need::Vm)).await?;
        let members = groups().map(|group| Ok((group.link.clone(), members(&snapshot, group)?)));
        let members = members.collect::<Result<BTreeMap<_, _>, Error>>()?;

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
fn members(snapshot: &Snapshot, group: &EndpointGroup) -> Result<Members, Error> {
    let mut members = Members::new();
    for vm in snapshot.group_vms.get(&group.link).into_iter().flatten() {
        let interfaces = snapshot.get::<Instance>(vm).into_iter().flat_map(|vm| &vm.network_interfaces);
        let ip = interfaces.filter(|nic| nic.subnetwork == group.subnetwork).find_map(|nic| nic.ip);
        let no_ip = || {
            Error::unusable(&group.link, format!("its VM {} has no IPv4 address in its subnet", vm.name()))
        };
        members.push((vm.name().clone(), ip.ok_or_else(no_ip)?));
    }
    members.sort_unstable();
    Ok(members)
}
