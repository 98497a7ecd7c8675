//! The groups behind a balancer: those that are named, or those that we make for its VMs.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    address::{Marker, MarkerKind},
    compute::{BackendService, EndpointGroup, EndpointType, Instance, InstanceGroup, Link, Resource},
    ilb::{
        Error,
        model::Request,
        observe::{Lookup, Members, Owned, Snapshot, vm_beside},
        spec::Backends,
    },
};

#[derive(Default)]
pub(crate) struct Groups {
    pub own: BTreeMap<Link, (EndpointGroup, Members)>,
    pub named: Vec<Link>,
    /// Those of either kind that are for failover.
    pub failover: BTreeSet<Link>,
    /// The VMs that an edit lists, and that do not exist.
    pub missing: Vec<Link>,
    /// Whether another tool decides on them. Those that are there then count as named, ours too.
    pub are_unmanaged: bool,
}

impl Groups {
    pub(crate) fn links(&self) -> impl Iterator<Item = &Link> {
        self.own.keys().chain(&self.named)
    }

    /// The VMs in them, as far as that is known.
    pub(crate) fn vms(&self, snapshot: &Snapshot) -> impl Iterator<Item = Link> {
        let own = self
            .own
            .iter()
            .flat_map(|(group, (_, members))| members.iter().map(|name| vm_beside(group, name)));
        own.chain(self.named.iter().filter_map(|group| snapshot.group_vms.get(group)).flatten().cloned())
    }

    /// Those VMs, and the named groups that are not known to be empty.
    pub(crate) fn serving(&self, snapshot: &Snapshot) -> BTreeSet<Link> {
        let may_have_vms = |group: &&Link| match snapshot.resource(group) {
            Some(Resource::EndpointGroup(group)) => group.size > 0,
            Some(Resource::InstanceGroup(group)) => group.size > 0,
            _ => true,
        };
        self.vms(snapshot).chain(self.named.iter().filter(may_have_vms).cloned()).collect()
    }

    /// Looks up every VM in them. `None` if they are not all known.
    pub(crate) fn instances<'a>(
        &self,
        snapshot: &Snapshot,
        lookup: &Lookup<'a>,
    ) -> Option<Vec<&'a Instance>> {
        lookup.vms(self.vms(snapshot).chain(self.named.iter().cloned()))
    }
}

pub(super) fn groups(
    owned: &Owned<'_>,
    primary: &Backends,
    failover: Option<&Backends>,
    network: &Link,
    request: &Request<'_>,
) -> Result<Groups, Error> {
    if *primary == Backends::Unmanaged {
        return Ok(as_found(owned, network));
    }
    let vms = |backends: &Backends| {
        backends.vms().map(|vm| vm.link(&owned.identity.region)).collect::<Result<_, _>>()
    };
    let primary = (vms(primary)?, find_groups(owned, primary, network)?);
    let failover = match failover {
        Some(failover) => (vms(failover)?, find_groups(owned, failover, network)?),
        None => Default::default(),
    };
    assemble(owned, primary, failover, network, request)
}

fn as_found(owned: &Owned<'_>, network: &Link) -> Groups {
    let services =
        owned.services().filter(|service| service.network.as_ref().is_none_or(|its| its == network));
    let mut groups = Groups { are_unmanaged: true, ..Groups::default() };
    for backend in services.flat_map(|service| &service.backends) {
        let Some(group) = backend.group.as_ref().filter(|group| !groups.named.contains(group)) else {
            continue;
        };
        groups.named.push(group.clone());
        if backend.failover {
            groups.failover.insert(group.clone());
        }
    }
    groups
}

/// The groups for `primary`, and the failover backends of `found` that are not among those.
pub(super) fn beside_failover(
    owned: &Owned<'_>,
    primary: &Backends,
    found: &BackendService,
    network: &Link,
    request: &Request<'_>,
) -> Result<Groups, Error> {
    let vms: BTreeSet<_> =
        primary.vms().map(|vm| vm.link(&owned.identity.region)).collect::<Result<_, _>>()?;
    let named = find_groups(owned, primary, network)?;
    let kept =
        found.backends.iter().filter(|backend| backend.failover).flat_map(|backend| backend.group.clone());
    let (own, kept_named): (BTreeSet<_>, _) = kept.partition(|group| owned.owns(group));
    let kept_vms =
        own.iter().flat_map(|group| owned.members(group).iter().map(|name| vm_beside(group, name)));
    let failover = (kept_vms.filter(|vm| !vms.contains(vm)).collect(), &kept_named - &named);
    assemble(owned, (vms, named), failover, network, request)
}

/// The VMs and the named groups of one role.
type Role = (BTreeSet<Link>, BTreeSet<Link>);

fn assemble(
    owned: &Owned<'_>,
    primary: Role,
    failover: Role,
    network: &Link,
    request: &Request<'_>,
) -> Result<Groups, Error> {
    owned.groups().try_for_each(|group| owned.snapshot.check_read(&group.link))?;
    if let Some(both) = primary.0.intersection(&failover.0).chain(primary.1.intersection(&failover.1)).next()
    {
        return Err(Error::invalid(
            "backends",
            format!("{} is both a primary and a failover backend", both.describe()),
        ));
    }
    let mut groups = place(owned, [&primary.0, &failover.0], network, request)?;
    groups.named = primary.1.union(&failover.1).cloned().collect();
    groups.failover.extend(failover.1);
    groups.keep_found(owned, request.removal, network)?;
    if groups.links().map(Link::kind).collect::<BTreeSet<_>>().len() > 1 {
        let reason =
            "instance groups and endpoint groups cannot be mixed, and `instances` go in endpoint groups";
        return Err(Error::invalid("backends", reason));
    }
    Ok(groups)
}

/// Sorts the primary and the failover VMs into one group for each zone and subnet, or two where there are both.
fn place(
    owned: &Owned<'_>,
    roles: [&BTreeSet<Link>; 2],
    network: &Link,
    request: &Request<'_>,
) -> Result<Groups, Error> {
    let mut groups = Groups::default();
    let mut places: BTreeMap<_, [Members; 2]> = BTreeMap::new();
    for (role, vm) in roles.iter().enumerate().flat_map(|(role, vms)| vms.iter().map(move |vm| (role, vm))) {
        let subnet = match owned.group_holding(network, vm).and_then(|group| group.subnetwork.as_ref()) {
            Some(subnet) => subnet,
            None => match owned.snapshot.require::<Instance>(vm) {
                Err(Error::Missing { .. }) if request.skips_missing_vms() => continue,
                Err(Error::Missing { resource }) if request.spec().is_some() && owned.is_built() => {
                    groups.missing.push(resource);
                    continue;
                }
                found => subnet_in(found?, network)?,
            },
        };
        places.entry((vm.scope().clone(), subnet)).or_default()[role].insert(vm.name().clone());
    }
    for ((zone, subnet), [primary, failover]) in places {
        let [mut first, mut second] = owned.groups_for(&zone, subnet);
        // A group takes the role of its members, so that VMs change roles in one write, without moving.
        let staying = |one, other| {
            owned.members(one).intersection(&primary).count()
                + owned.members(other).intersection(&failover).count()
        };
        if (staying(&second, &first), primary.is_empty()) > (staying(&first, &second), false) {
            std::mem::swap(&mut first, &mut second);
        }
        if !failover.is_empty() {
            groups.failover.insert(second.clone());
        }
        for (link, wanted) in
            [(first, primary), (second, failover)].into_iter().filter(|(_, vms)| !vms.is_empty())
        {
            owned.claim::<EndpointGroup>(&link)?;
            let mut group = EndpointGroup::new(link.clone());
            group.description = owned.marker().description();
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

fn find_groups(owned: &Owned<'_>, backends: &Backends, network: &Link) -> Result<BTreeSet<Link>, Error> {
    let mut links = BTreeSet::new();
    for group in backends.named_groups() {
        let candidates = group.candidates(&owned.identity.region)?;
        let found: Vec<&Resource> =
            candidates.iter().filter_map(|link| owned.snapshot.resource(link)).collect();
        match (found.as_slice(), candidates.into_iter().next()) {
            ([found], _) => links.insert(check_group(owned, found, network)?.clone()),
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

fn check_group<'a>(owned: &Owned<'_>, group: &'a Resource, network: &Link) -> Result<&'a Link, Error> {
    let (its_network, takes_vms) = match group {
        Resource::EndpointGroup(group) => {
            (&group.network, group.network_endpoint_type == Some(EndpointType::GceVmIp))
        }
        Resource::InstanceGroup(group) => {
            return check_interfaces(owned, group, network).map(|()| &group.link);
        }
        _ => (&None, false),
    };
    let reason = if Marker::parse(group.description())
        .is_some_and(|marker| marker.kind() == Some(&MarkerKind::Ilb))
        && !owned.adopted.contains(&group)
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
fn check_interfaces(owned: &Owned<'_>, group: &InstanceGroup, network: &Link) -> Result<(), Error> {
    if group.network.as_ref().is_none_or(|its_network| its_network == network)
        || owned.is_backend(network, &group.link)
    {
        return Ok(());
    }
    owned.snapshot.check_read(&group.link)?;
    for vm in owned.snapshot.group_vms.get(&group.link).into_iter().flatten() {
        owned.snapshot.check_read(vm)?;
        // A managed group lists a VM while it is being made again.
        if owned.snapshot.get::<Instance>(vm).is_some_and(|vm| subnet_in(vm, network).is_err()) {
            let reason = format!("its {} is not in {}", vm.describe(), network.describe());
            return Err(Error::unusable(&group.link, reason));
        }
    }
    Ok(())
}
