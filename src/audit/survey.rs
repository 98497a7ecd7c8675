//! Reads a whole region, listing each kind once.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::Error;
use crate::{
    address::Identity,
    compute::{self, ComputeService, ErrorKind, Filter, Kind, Link, ProjectId, Quota, Region, Resource},
    ilb::{Inventory, Observer},
};

pub(super) struct Survey {
    pub inventory: Inventory,
    /// Every owner's load balancers of which a part exists, by name.
    pub balancers: Vec<Identity>,
    /// The projects whose firewall rules were listed.
    pub firewall_projects: BTreeSet<ProjectId>,
    /// The reads that were denied, each as a sentence.
    pub denied: Vec<String>,
    pub at: Timestamp,
}

impl Survey {
    pub(super) async fn take(cloud: &dyn ComputeService, region: &Region) -> Result<Self, Error> {
        // Before the reads, so that their time never counts towards an age.
        let at = Timestamp::now();
        let everything = |kinds: &[Kind]| kinds.iter().map(|kind| (kind.clone(), Filter::all())).collect();
        let mut observer = Observer { cloud, inventory: Inventory::new(region.clone()) };
        let parts = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck, Kind::EndpointGroup];
        observer.list(everything(&parts)).await.map_err(Error::of_reading)?;
        // After the rules: an address is made before its rule, so a rule that is seen here has it too.
        observer.list(everything(&[Kind::Address])).await.map_err(Error::of_reading)?;
        let mut denied = Vec::new();
        let vms = observer.list(everything(&[Kind::Instance])).await;
        unless_denied(vms.map_err(Error::of_reading), &mut denied)?;

        let hosts = observer.inventory.resources().flat_map(places).map(Link::project);
        let mut projects: BTreeSet<ProjectId> = hosts.chain([region.project()]).cloned().collect();
        observer.list_firewalls(projects.clone(), &Filter::all()).await;
        let inventory = observer.inventory;
        for project in &projects {
            unless_denied(firewalls_listed(&inventory, project), &mut denied)?;
        }
        projects.retain(|project| !inventory.unlisted_firewalls.contains_key(project));
        Ok(Self {
            balancers: balancer_identities(&inventory),
            inventory,
            firewall_projects: projects,
            denied,
            at,
        })
    }

    /// Adds the project's own subnets, and those of host projects that it uses.
    pub(super) async fn read_subnets(&mut self, cloud: &dyn ComputeService) -> Result<(), Error> {
        let region = self.inventory.region.clone();
        let mut used = BTreeMap::from([(region.project().clone(), BTreeSet::new())]);
        for subnet in self.inventory.resources().flat_map(places) {
            if *subnet.kind() == Kind::Subnetwork {
                used.entry(subnet.project().clone()).or_default().insert(subnet.clone());
            }
        }
        for (project, links) in used {
            let place = Region::new(project, region.name().clone());
            let mut subnets = Vec::new();
            match cloud.list(&Kind::Subnetwork, &place, &Filter::all()).await {
                // A host often shares single subnets, which can be read but not listed.
                Err(cause) if cause.kind() == ErrorKind::Denied && place != region => {
                    for link in &links {
                        let read = cloud.get(link).await.map_err(failed(format!("read {link}")));
                        subnets.extend(unless_denied(read, &mut self.denied)?);
                    }
                }
                listed => {
                    let listed = listed.map_err(failed(format!("list the subnets of {place}")));
                    subnets = unless_denied(listed, &mut self.denied)?.unwrap_or_default();
                }
            }
            subnets.retain(|subnet| place == region || links.contains(subnet.link()));
            subnets.into_iter().for_each(|subnet| self.inventory.add(subnet));
        }
        Ok(())
    }

    pub(super) async fn read_quotas(&mut self, cloud: &dyn ComputeService) -> Result<Vec<Quota>, Error> {
        let region = &self.inventory.region;
        let read = cloud.quotas(region).await.map_err(failed(format!("read the quotas of {region}")));
        Ok(unless_denied(read, &mut self.denied)?.unwrap_or_default())
    }
}

pub(super) fn firewalls_listed(inventory: &Inventory, project: &ProjectId) -> Result<(), Error> {
    let listed = inventory.unlisted_firewalls.get(project).cloned().map_or(Ok(()), Err);
    listed.map_err(|cause| failed(format!("list the firewall rules of project {project}"))(cause))
}

fn failed(step: String) -> impl FnOnce(compute::Error) -> Error {
    |cause| Error::Cloud { step, cause }
}

/// A missing permission lasts, so it is noted and the rest goes on. Any other failure may pass, and is an error.
fn unless_denied<T>(read: Result<T, Error>, denied: &mut Vec<String>) -> Result<Option<T>, Error> {
    match &read {
        Err(error @ Error::Cloud { cause, .. }) if cause.kind() == ErrorKind::Denied => {
            denied.push(error.to_string());
            Ok(None)
        }
        _ => read.map(Some),
    }
}

/// The subnets or networks that a resource is in. In Shared VPC they name the host project.
pub(crate) fn places(resource: &Resource) -> Vec<&Link> {
    match resource {
        Resource::Address(address) => address.subnetwork.iter().collect(),
        Resource::ForwardingRule(rule) => rule.subnetwork.iter().collect(),
        Resource::BackendService(service) => service.network.iter().collect(),
        Resource::EndpointGroup(group) => group.network.iter().collect(),
        Resource::Instance(vm) => vm.network_interfaces.iter().flat_map(|nic| &nic.subnetwork).collect(),
        _ => Vec::new(),
    }
}

/// A marker whose owner or service lbaddr would have refused was written by someone else, and names no balancer.
pub(crate) fn balancer_identities(inventory: &Inventory) -> Vec<Identity> {
    let named: BTreeSet<_> =
        inventory.markers().map(|(name, marker)| (name, marker.owner(), marker.service())).collect();
    let identities = named.into_iter().filter_map(|(name, owner, service)| {
        let (owner, service) = (owner?.parse().ok()?, service?.parse().ok()?);
        let (region, name) = (inventory.region.clone(), name.clone());
        Some(Identity { region, name, service, owner, adopt_unmarked: false })
    });
    identities.collect()
}
