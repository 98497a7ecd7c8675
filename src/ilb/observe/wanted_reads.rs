//! What is worth reading for one request, given what is known of its balancer so far. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use super::{owned::Owned, snapshot::Snapshot};
use crate::{
    compute::{
        Address, ForwardingRule, InstanceGroup, IpFamily, Kind, Link, ProjectId, Resource, ResourceName,
        ingress,
    },
    ilb::{
        model::{Admits, FAMILIES, Request, family_of, references},
        spec::{Backends, Protocol},
    },
};

pub(super) fn firewall_projects(request: &Request<'_>, owned: &Owned<'_>) -> BTreeSet<ProjectId> {
    if !request.concerns(&Kind::Firewall) {
        return BTreeSet::new();
    }
    let mut projects = owned.firewall_projects();
    projects.extend(owned.subnet_for(request).map(|subnet| subnet.project().clone()));
    projects
}

/// The names that the request would use, which a listing may lack or a stranger may have.
pub(super) fn expected_links(request: &Request<'_>, owned: &Owned<'_>) -> Vec<Link> {
    let names = owned.names;
    // Nothing refers to a backend service that has lost its rule.
    let any_service = Protocol::ALL.into_iter().map(Some).chain([None]);
    let Some(spec) = request.spec() else {
        let is_unfinished =
            request.is_delete() && owned.check().is_some() && owned.services().next().is_none();
        if !is_unfinished {
            return Vec::new();
        }
        return any_service.map(|protocol| names.backend_service(protocol)).collect();
    };
    let carried = if owned.check().is_some() { any_service.collect() } else { spec.carried() };
    let mut links: Vec<Link> = carried.into_iter().map(|protocol| names.backend_service(protocol)).collect();
    let mut families: BTreeSet<IpFamily> =
        spec.families.iter().copied().chain(request.named_ips().map(IpFamily::of)).collect();
    families.extend(owned.snapshot.resources().filter_map(|resource| match resource {
        Resource::Address(address) => Some(address.family()),
        _ => None,
    }));
    families.extend(owned.firewalls().map(ingress::family));
    if families.is_empty() {
        families.insert(IpFamily::V4);
    }
    // The record says `manageFirewall: false` before our rules have gone.
    let has_firewalls = spec.manage_firewall || owned.record.is_some();
    let mut projects = firewall_projects(request, owned);
    projects.retain(|project| has_firewalls && !owned.snapshot.unlisted_firewalls.contains_key(project));
    for family in families {
        links.extend(spec.carried().into_iter().map(|protocol| names.rule(family, protocol)));
        // A change of IP takes the first free name.
        if owned
            .current(family)
            .is_none_or(|current| may_move(request, owned, family, current.ip, current.address))
        {
            let taken = names.addresses(family).take_while(|link| owned.snapshot.resource(link).is_some());
            links.extend(names.addresses(family).take(taken.count() + 1));
        }
        for project in &projects {
            links.extend(
                [Admits::Traffic, Admits::Probes].map(|admits| names.firewall(project, family, admits)),
            );
        }
    }
    links
}

fn may_move(
    request: &Request<'_>,
    owned: &Owned<'_>,
    family: IpFamily,
    ip: IpAddr,
    address: Option<&Address>,
) -> bool {
    address.is_none_or(|address| address.subnetwork != owned.subnet_for(request))
        || request.named_ips().any(|named| IpFamily::of(named) == family && named != ip)
}

/// The deny rules that may have just been made. One that a listing lacks would keep a port closed, or be left behind.
pub(super) fn expected_denials(owned: &Owned<'_>) -> Vec<Link> {
    let places = owned.unclosed_rules().filter_map(|rule| Some((rule.network.as_ref()?, family_of(rule))));
    places.flat_map(|(network, family)| owned.names.denials(network.project(), family)).collect()
}

/// The firewall rules that a listing may lack, and that must not outlive their IP. An edit reads them only for an IP
/// with no forwarding rule, and leaves a controller's to its next resync.
pub(super) fn expected_firewalls(request: &Request<'_>, owned: &Owned<'_>) -> Vec<Link> {
    let mut links = Vec::new();
    if owned.check().is_none() || !request.is_delete() && !request.has_a_reader() {
        return links;
    }
    let deletes_firewalls = request.is_delete() && owned.record.is_some_and(|record| !record.no_firewall);
    let mut projects = firewall_projects(request, owned);
    projects.retain(|project| !owned.snapshot.unlisted_firewalls.contains_key(project));
    for family in families_with_an_ip(owned) {
        let has_no_rule = owned.all::<ForwardingRule>().all(|rule| family_of(rule) != family);
        for project in &projects {
            if has_no_rule || deletes_firewalls {
                let admitting = [Admits::Traffic, Admits::Probes];
                links.extend(admitting.map(|admits| owned.names.firewall(project, family, admits)));
            }
            if has_no_rule {
                links.extend(owned.names.denials(project, family));
            }
        }
    }
    links
}

fn families_with_an_ip(owned: &Owned<'_>) -> impl Iterator<Item = IpFamily> {
    FAMILIES.into_iter().filter(|family| owned.ip(*family).is_some())
}

/// What the record and the parts refer to, as far as that may be a part too.
pub(super) fn referred_links(owned: &Owned<'_>) -> Vec<Link> {
    let region = &owned.identity.region;
    let referred = owned.parts.iter().flat_map(|part| references(part));
    let mut links: Vec<Link> = referred.filter(|link| owned.names.may_include(link)).cloned().collect();
    if let Some(record) = owned.record {
        links.extend(record.addresses().map(|name| region.link(Kind::Address, name)));
        links.extend(record.adopted.iter().filter_map(|part| part.link(region)));
        links.extend(owned.recorded_referrers());
        if let Some(network) = owned.network().filter(|_| !record.routes.is_empty() && !record.no_firewall) {
            let families = families_with_an_ip(owned);
            links.extend(
                families.map(|family| owned.names.firewall(network.project(), family, Admits::Routed)),
            );
        }
    }
    links
}

/// Our endpoint groups that no backend service of ours uses, and our attachments and routes that name no rule of ours.
pub(super) fn unconnected_parts(owned: &Owned<'_>) -> Vec<ResourceName> {
    let is_unconnected = |part: &&&Resource| match part {
        Resource::EndpointGroup(group) => {
            owned.parts.iter().all(|user| !references(user).contains(&&group.link))
        }
        Resource::ServiceAttachment(_) | Resource::Route(_) => {
            references(part).iter().all(|rule| !owned.owns(rule))
        }
        _ => false,
    };
    owned.parts.iter().filter(is_unconnected).map(|part| part.link().name().clone()).collect()
}

/// The IPs that the request names or its rules have, and whose reservation has not been seen.
pub(super) fn unreserved_ips(request: &Request<'_>, owned: &Owned<'_>) -> BTreeSet<IpAddr> {
    let subnet = owned.subnet_for(request);
    let is_unreserved =
        |ip: &IpAddr| owned.snapshot.with_ip::<Address>(*ip).all(|address| address.subnetwork != subnet);
    let bare = owned.all::<ForwardingRule>().filter(|rule| owned.snapshot.reservation_of(rule).is_none());
    let remembered = FAMILIES.into_iter().filter_map(|family| Some(owned.remembered_ip(family)?.0));
    request
        .named_ips()
        .chain(remembered)
        .filter(is_unreserved)
        .chain(bare.filter_map(|rule| rule.ip))
        .collect()
}

/// The VMs that planning must look up: those that are in no endpoint group of ours yet, those of the groups that were
/// looked into, and those that may lack IPv6.
pub(super) fn instances_to_read(request: &Request<'_>, snapshot: &Snapshot) -> Vec<Link> {
    let owned = snapshot.owned_for(request);
    let Some(network) = network_of(request, &owned) else { return Vec::new() };
    let reads_all =
        serves_ipv6(request, &owned) && (request.has_a_reader() || owned.current(IpFamily::V6).is_none());
    let links = request.backends().flat_map(Backends::vms).filter_map(|vm| vm.link(&snapshot.region).ok());
    let in_groups =
        instance_groups(request, snapshot).filter_map(|group| snapshot.group_vms.get(&group.link));
    links
        .filter(|vm| reads_all || owned.group_holding(network, vm).is_none())
        .chain(in_groups.flatten().cloned())
        .collect()
}

/// The instance groups whose VMs planning must know: those that join from another network, or get IPv6 traffic anew.
pub(super) fn groups_to_look_into(request: &Request<'_>, snapshot: &Snapshot) -> Vec<Link> {
    let owned = snapshot.owned_for(request);
    let Some(network) = network_of(request, &owned) else { return Vec::new() };
    let is_needed = |group: &&InstanceGroup| {
        let joins = !owned.is_backend(network, &group.link);
        let is_elsewhere = group.network.as_ref().is_some_and(|its_network| its_network != network);
        joins && is_elsewhere
            || serves_ipv6(request, &owned) && (joins || owned.current(IpFamily::V6).is_none())
    };
    instance_groups(request, snapshot).filter(is_needed).map(|group| group.link.clone()).collect()
}

fn instance_groups<'a>(
    request: &Request<'_>,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = &'a InstanceGroup> {
    let named = request.backends().flat_map(Backends::named_groups);
    named
        .flat_map(|group| group.candidates(&snapshot.region))
        .flatten()
        .filter_map(|link| snapshot.get(&link))
}

fn network_of<'a>(request: &Request<'_>, owned: &Owned<'a>) -> Option<&'a Link> {
    match owned.subnet_for(request) {
        Some(subnet) => owned.snapshot.network_of(&subnet).ok(),
        None => owned.network(),
    }
}

fn serves_ipv6(request: &Request<'_>, owned: &Owned<'_>) -> bool {
    request.spec().is_some_and(|spec| {
        let mut named = spec.addresses.iter().filter_map(|name| owned.snapshot.address(name));
        spec.families.contains(&IpFamily::V6)
            || spec.families.is_empty() && owned.current(IpFamily::V6).is_some()
            || spec.ips.iter().any(|ip| ip.is_ipv6())
            || named.any(|address| address.family() == IpFamily::V6)
    })
}
