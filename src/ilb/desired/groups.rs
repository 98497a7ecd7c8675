//! The groups behind a balancer: those that are named, or those that we make for its VMs.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    address::{Marker, MarkerKind},
    compute::{EndpointGroup, EndpointType, Instance, Kind, Link, Resource},
    ilb::{Backends, Error, Group, Inventory, View, Vm, goal::Goal, inventory::Members},
};

#[derive(Default)]
pub(in crate::ilb) struct Groups {
    pub own: BTreeMap<Link, (EndpointGroup, Members)>,
    pub named: Vec<Link>,
}

impl Groups {
    pub(super) fn links(&self) -> impl Iterator<Item = &Link> {
        self.own.keys().chain(&self.named)
    }
}

pub(super) fn groups(
    view: &View<'_>,
    backends: &Backends,
    network: &Link,
    skip_missing: bool,
) -> Result<Groups, Error> {
    view.groups().try_for_each(|group| view.inventory.check_read(&group.link))?;
    Ok(match backends {
        Backends::Instances(vms) => {
            Groups { own: place(view, vms, network, skip_missing)?, named: Vec::new() }
        }
        Backends::Groups(groups) => {
            Groups { own: BTreeMap::new(), named: find_groups(view, groups, network)? }
        }
    })
}

/// The VMs that planning must look up: those that are in no endpoint group of ours yet.
pub(in crate::ilb) fn unplaced_instances(goal: &Goal<'_>, inventory: &Inventory) -> Vec<Link> {
    let Some(Backends::Instances(vms)) = goal.backends() else { return Vec::new() };
    let view = inventory.view(&goal.identity);
    let network = match goal.subnet(&view) {
        Some(subnet) => inventory.network_of(&subnet).ok(),
        None => view.network(),
    };
    let Some(network) = network else { return Vec::new() };
    let links = vms.iter().filter_map(|vm| vm.link(&inventory.region).ok());
    links.filter(|vm| group_holding(&view, network, vm).is_none()).collect()
}

fn group_holding<'a>(view: &View<'a>, network: &Link, vm: &Link) -> Option<&'a EndpointGroup> {
    view.groups().find(|group| {
        (group.link.scope(), group.network.as_ref()) == (vm.scope(), Some(network))
            && view.members(&group.link).contains(vm.name())
    })
}

/// Sorts VMs into one group for each zone and subnet.
fn place(
    view: &View<'_>,
    vms: &BTreeSet<Vm>,
    network: &Link,
    skip_missing: bool,
) -> Result<BTreeMap<Link, (EndpointGroup, Members)>, Error> {
    let mut places: BTreeMap<_, Members> = BTreeMap::new();
    for vm in vms {
        let vm = vm.link(&view.identity.region)?;
        let subnet = match group_holding(view, network, &vm).and_then(|group| group.subnetwork.as_ref()) {
            Some(subnet) => subnet,
            None => match view.inventory.require::<Instance>(&vm) {
                Err(Error::Missing { .. }) if skip_missing => continue,
                found => subnet_in(found?, network)?,
            },
        };
        places.entry((vm.scope().clone(), subnet)).or_default().insert(vm.name().clone());
    }
    let mut groups = BTreeMap::new();
    for ((zone, subnet), wanted) in places {
        let mut group = EndpointGroup::new(view.names.endpoint_group(&zone, subnet));
        group.description = view.marker().description();
        group.network_endpoint_type = Some(EndpointType::GceVmIp);
        (group.network, group.subnetwork) = (Some(network.clone()), Some(subnet.clone()));
        view.claim::<EndpointGroup>(&group.link)?;
        groups.insert(group.link.clone(), (group, wanted));
    }
    Ok(groups)
}

fn subnet_in<'a>(vm: &'a Instance, network: &Link) -> Result<&'a Link, Error> {
    let interface =
        vm.network_interfaces.iter().find(|interface| interface.network.as_ref() == Some(network));
    let subnet = interface.and_then(|interface| interface.subnetwork.as_ref());
    subnet.ok_or_else(|| Error::unusable(&vm.link, format!("it is not in {}", network.describe())))
}

fn find_groups(view: &View<'_>, groups: &BTreeSet<Group>, network: &Link) -> Result<Vec<Link>, Error> {
    let mut links = BTreeSet::new();
    for group in groups {
        let candidates = group.candidates(&view.identity.region)?;
        let found: Vec<&Resource> =
            candidates.iter().filter_map(|link| view.inventory.resource(link)).collect();
        match (found.as_slice(), candidates.into_iter().next()) {
            ([found], _) => links.insert(check_group(found, network)?.clone()),
            ([], Some(resource)) => return Err(Error::Missing { resource }),
            _ => {
                return Err(Error::invalid(
                    "backends",
                    format!("two kinds of group are called {group}; give its URL"),
                ));
            }
        };
    }
    let is_endpoint_group = |link: &Link| *link.kind() == Kind::EndpointGroup;
    if links.iter().any(is_endpoint_group) && !links.iter().all(is_endpoint_group) {
        return Err(Error::invalid("backends", "instance groups and endpoint groups cannot be mixed"));
    }
    Ok(links.into_iter().collect())
}

fn check_group<'a>(group: &'a Resource, network: &Link) -> Result<&'a Link, Error> {
    let (its_network, takes_vms) = match group {
        Resource::EndpointGroup(group) => {
            (&group.network, group.network_endpoint_type == Some(EndpointType::GceVmIp))
        }
        Resource::InstanceGroup(group) => (&group.network, true),
        _ => (&None, false),
    };
    let reason =
        if Marker::parse(group.description()).is_some_and(|marker| marker.kind() == Some(&MarkerKind::Ilb)) {
            "it is a part of a load balancer, and is deleted with it".to_owned()
        } else if !takes_vms {
            "its endpoints are not of type GCE_VM_IP".to_owned()
        } else if its_network.as_ref().is_some_and(|its_network| its_network != network) {
            format!("it is not in {}", network.describe())
        } else {
            return Ok(group.link());
        };
    Err(Error::unusable(group.link(), reason))
}
