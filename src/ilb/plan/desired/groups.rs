//! The groups behind a balancer: those that are named, or those that we make for its VMs.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    address::{Marker, MarkerKind},
    compute::{
        BackendService, EndpointGroup, EndpointType, Instance, InstanceGroup, IpFamily, Kind, Link, Resource,
        ResourceName,
    },
    ilb::{Backends, Error, Inventory, View, goal::Goal, inventory::Members},
};

#[derive(Default)]
pub(in crate::ilb) struct Groups {
    pub own: BTreeMap<Link, (EndpointGroup, Members)>,
    pub named: Vec<Link>,
    /// Those of either kind that are for failover.
    pub failover: BTreeSet<Link>,
}

impl Groups {
    pub(in crate::ilb) fn links(&self) -> impl Iterator<Item = &Link> {
        self.own.keys().chain(&self.named)
    }

    /// The VMs in them, as far as that is known.
    pub(in crate::ilb) fn vms(&self, inventory: &Inventory) -> impl Iterator<Item = Link> {
        let own = self
            .own
            .iter()
            .flat_map(|(group, (_, members))| members.iter().map(|name| vm_beside(group, name)));
        own.chain(self.named.iter().filter_map(|group| inventory.group_vms.get(group)).flatten().cloned())
    }
}

fn vm_beside(group: &Link, name: &ResourceName) -> Link {
    Link::new(group.project().clone(), group.scope().clone(), Kind::Instance, name.clone())
}

pub(super) fn groups(
    view: &View<'_>,
    primary: &Backends,
    failover: Option<&Backends>,
    network: &Link,
    skip_missing: bool,
) -> Result<Groups, Error> {
    let vms = |backends: &Backends| {
        backends.vms().map(|vm| vm.link(&view.identity.region)).collect::<Result<_, _>>()
    };
    let primary = (vms(primary)?, find_groups(view, primary, network)?);
    let failover = match failover {
        Some(failover) => (vms(failover)?, find_groups(view, failover, network)?),
        None => Default::default(),
    };
    assemble(view, primary, failover, network, skip_missing)
}

/// The groups for `primary`, and the failover backends of `found` that are not among those.
pub(super) fn beside_failover(
    view: &View<'_>,
    primary: &Backends,
    found: &BackendService,
    network: &Link,
    skip_missing: bool,
) -> Result<Groups, Error> {
    let vms: BTreeSet<_> =
        primary.vms().map(|vm| vm.link(&view.identity.region)).collect::<Result<_, _>>()?;
    let named = find_groups(view, primary, network)?;
    let kept =
        found.backends.iter().filter(|backend| backend.failover).flat_map(|backend| backend.group.clone());
    let (own, kept_named): (BTreeSet<_>, _) = kept.partition(|group| view.owns(group));
    let kept_vms = own.iter().flat_map(|group| view.members(group).iter().map(|name| vm_beside(group, name)));
    let failover = (kept_vms.filter(|vm| !vms.contains(vm)).collect(), &kept_named - &named);
    assemble(view, (vms, named), failover, network, skip_missing)
}

/// The VMs and the named groups of one role.
type Role = (BTreeSet<Link>, BTreeSet<Link>);

fn assemble(
    view: &View<'_>,
    primary: Role,
    failover: Role,
    network: &Link,
    skip_missing: bool,
) -> Result<Groups, Error> {
    view.groups().try_for_each(|group| view.inventory.check_read(&group.link))?;
    if let Some(both) = primary.0.intersection(&failover.0).chain(primary.1.intersection(&failover.1)).next()
    {
        return Err(Error::invalid(
            "backends",
            format!("{} is both a primary and a failover backend", both.describe()),
        ));
    }
    let mut groups = place(view, [&primary.0, &failover.0], network, skip_missing)?;
    groups.named = primary.1.union(&failover.1).cloned().collect();
    groups.failover.extend(failover.1);
    groups.keep_found(view, network)?;
    if groups.links().map(Link::kind).collect::<BTreeSet<_>>().len() > 1 {
        let reason =
            "instance groups and endpoint groups cannot be mixed, and `instances` go in endpoint groups";
        return Err(Error::invalid("backends", reason));
    }
    Ok(groups)
}

/// The VMs that planning must look up: those that are in no endpoint group of ours yet, those of the groups that were
/// looked into, and those that may lack IPv6.
pub(in crate::ilb) fn instances_to_read(goal: &Goal<'_>, inventory: &Inventory) -> Vec<Link> {
    let view = inventory.view(&goal.identity);
    let Some(network) = network_of(goal, &view) else { return Vec::new() };
    let reads_all = serves_ipv6(goal, &view) && (goal.is_of_a_file() || view.current(IpFamily::V6).is_none());
    let links = goal.backends().flat_map(Backends::vms).filter_map(|vm| vm.link(&inventory.region).ok());
    let in_groups = instance_groups(goal, inventory).filter_map(|group| inventory.group_vms.get(&group.link));
    links
        .filter(|vm| reads_all || group_holding(&view, network, vm).is_none())
        .chain(in_groups.flatten().cloned())
        .collect()
}

/// The instance groups whose VMs planning must know: those that join from another network, or get IPv6 traffic anew.
pub(in crate::ilb) fn groups_to_look_into(goal: &Goal<'_>, inventory: &Inventory) -> Vec<Link> {
    let view = inventory.view(&goal.identity);
    let Some(network) = network_of(goal, &view) else { return Vec::new() };
    let is_needed = |group: &&InstanceGroup| {
        let joins = !is_backend(&view, network, &group.link);
        let is_elsewhere = group.network.as_ref().is_some_and(|its_network| its_network != network);
        joins && is_elsewhere || serves_ipv6(goal, &view) && (joins || view.current(IpFamily::V6).is_none())
    };
    instance_groups(goal, inventory).filter(is_needed).map(|group| group.link.clone()).collect()
}

fn instance_groups<'a>(goal: &Goal<'_>, inventory: &'a Inventory) -> impl Iterator<Item = &'a InstanceGroup> {
    let named = goal.backends().flat_map(Backends::named_groups);
    named
        .flat_map(|group| group.candidates(&inventory.region))
        .flatten()
        .filter_map(|link| inventory.get(&link))
}

fn network_of<'a>(goal: &Goal<'_>, view: &View<'a>) -> Option<&'a Link> {
    match goal.subnet(view) {
        Some(subnet) => view.inventory.network_of(&subnet).ok(),
        None => view.network(),
    }
}

fn serves_ipv6(goal: &Goal<'_>, view: &View<'_>) -> bool {
    goal.spec().is_some_and(|spec| {
        let mut named = spec.addresses.iter().filter_map(|name| view.inventory.address(name));
        spec.families.contains(&IpFamily::V6)
            || spec.families.is_empty() && view.current(IpFamily::V6).is_some()
            || spec.ips.iter().any(|ip| ip.is_ipv6())
            || named.any(|address| address.family() == IpFamily::V6)
    })
}

fn is_backend(view: &View<'_>, network: &Link, group: &Link) -> bool {
    let services = view.services().filter(|service| service.network.as_ref() == Some(network));
    services.flat_map(|service| &service.backends).any(|backend| backend.group.as_ref() == Some(group))
}

fn group_holding<'a>(view: &View<'a>, network: &Link, vm: &Link) -> Option<&'a EndpointGroup> {
    view.groups().find(|group| {
        (group.link.scope(), group.network.as_ref()) == (vm.scope(), Some(network))
            && view.members(&group.link).contains(vm.name())
    })
}

/// Sorts the primary and the failover VMs into one group for each zone and subnet, or two where there are both.
fn place(
    view: &View<'_>,
    roles: [&BTreeSet<Link>; 2],
    network: &Link,
    skip_missing: bool,
) -> Result<Groups, Error> {
    let mut places: BTreeMap<_, [Members; 2]> = BTreeMap::new();
    for (role, vm) in roles.iter().enumerate().flat_map(|(role, vms)| vms.iter().map(move |vm| (role, vm))) {
        let subnet = match group_holding(view, network, vm).and_then(|group| group.subnetwork.as_ref()) {
            Some(subnet) => subnet,
            None => match view.inventory.require::<Instance>(vm) {
                Err(Error::Missing { .. }) if skip_missing => continue,
                found => subnet_in(found?, network)?,
            },
        };
        places.entry((vm.scope().clone(), subnet)).or_default()[role].insert(vm.name().clone());
    }
    let mut groups = Groups::default();
    for ((zone, subnet), [primary, failover]) in places {
        let [mut first, mut second] = view.groups_for(&zone, subnet);
        // A group takes the role of its members, so that VMs change roles in one write, without moving.
        let staying = |one, other| {
            view.members(one).intersection(&primary).count()
                + view.members(other).intersection(&failover).count()
        };
        if (staying(&second, &first), primary.is_empty()) > (staying(&first, &second), false) {
            std::mem::swap(&mut first, &mut second);
        }
        groups.failover.extend((!failover.is_empty()).then(|| second.clone()));
        for (link, wanted) in
            [(first, primary), (second, failover)].into_iter().filter(|(_, vms)| !vms.is_empty())
        {
            view.claim::<EndpointGroup>(&link)?;
            let mut group = EndpointGroup::new(link.clone());
            group.description = view.marker().description();
            group.network_endpoint_type = Some(EndpointType::GceVmIp);
            (group.network, group.subnetwork) = (Some(network.clone()), Some(subnet.clone()));
            groups.own.insert(link, (group, wanted));
        }
    }
    Ok(groups)
}

fn subnet_in<'a>(vm: &'a Instance, network: &Link) -> Result<&'a Link, Error> {
    let interface =
        vm.network_interfaces.iter().find(|interface| interface.network.as_ref() == Some(network));
    let subnet = interface.and_then(|interface| interface.subnetwork.as_ref());
    subnet.ok_or_else(|| Error::unusable(&vm.link, format!("it is not in {}", network.describe())))
}

fn find_groups(view: &View<'_>, backends: &Backends, network: &Link) -> Result<BTreeSet<Link>, Error> {
    let mut links = BTreeSet::new();
    for group in backends.named_groups() {
        let candidates = group.candidates(&view.identity.region)?;
        let found: Vec<&Resource> =
            candidates.iter().filter_map(|link| view.inventory.resource(link)).collect();
        match (found.as_slice(), candidates.into_iter().next()) {
            ([found], _) => links.insert(check_group(view, found, network)?.clone()),
            ([], Some(resource)) => return Err(Error::Missing { resource }),
            _ => {
                return Err(Error::invalid(
                    "backends",
                    format!("two kinds of group are called {group}; give its URL"),
                ));
            }
        };
    }
    Ok(links)
}

fn check_group<'a>(view: &View<'_>, group: &'a Resource, network: &Link) -> Result<&'a Link, Error> {
    let (its_network, takes_vms) = match group {
        Resource::EndpointGroup(group) => {
            (&group.network, group.network_endpoint_type == Some(EndpointType::GceVmIp))
        }
        Resource::InstanceGroup(group) => {
            return check_interfaces(view, group, network).map(|()| &group.link);
        }
        _ => (&None, false),
    };
    let reason = if Marker::parse(group.description())
        .is_some_and(|marker| marker.kind() == Some(&MarkerKind::Ilb))
        && !view.adopted.contains(&group)
    {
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

/// A group is in the network of its VMs' first interface, but can serve in any that all of them have one in.
fn check_interfaces(view: &View<'_>, group: &InstanceGroup, network: &Link) -> Result<(), Error> {
    if group.network.as_ref().is_none_or(|its_network| its_network == network)
        || is_backend(view, network, &group.link)
    {
        return Ok(());
    }
    view.inventory.check_read(&group.link)?;
    for vm in view.inventory.group_vms.get(&group.link).into_iter().flatten() {
        view.inventory.check_read(vm)?;
        // A managed group lists a VM while it is being made again.
        if view.inventory.get::<Instance>(vm).is_some_and(|vm| subnet_in(vm, network).is_err()) {
            let reason = format!("its {} is not in {}", vm.describe(), network.describe());
            return Err(Error::unusable(&group.link, reason));
        }
    }
    Ok(())
}
