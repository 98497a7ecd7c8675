//! What a question needs to have read. Part of the cloud may be down just then, so most reads may fail. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Summary, catalog::is_within};
use crate::{
    audit::{listing_of, nat_subnet_needs},
    compute::{
        self, BackendService, Instance, Kind, Link, ProjectId, Region, Resource, Scope, Subnetwork, Typed,
    },
    ilb::observe::{Need, Needs, Snapshot, Source, referrer_needs},
};

/// The endpoint groups, and the firewall rules of every project whose network is used.
pub(super) fn other_parts(snapshot: &Snapshot) -> Needs {
    let mut needs = snapshot.firewall_needs();
    needs.insert(Need::all(Kind::EndpointGroup, snapshot.region.project()));
    needs
}

/// The listings of routes and service attachments, if the record of some load balancer names one.
pub(super) fn recorded_referrers(snapshot: &Snapshot) -> Needs {
    let balancers = snapshot.balancers();
    let links = balancers.iter().flat_map(|identity| snapshot.attributed_to(identity).recorded_referrers());
    links.map(|link| listing_of(&link)).collect()
}

/// The subnets, health checks, VMs, health, routes and service attachments of these load balancers. A client is looked
/// for in every region of this project and of the networks' hosts.
pub(super) fn surroundings(snapshot: &Snapshot, balancers: &[Summary], has_client: bool) -> Needs {
    let project = snapshot.region.project();
    let mut needs = Needs::from([Need::all(Kind::Instance, project)]);
    if has_client {
        needs.insert(Need::Catalog(Source::AllRegions(Kind::Instance, project.clone())));
    }
    for balancer in balancers {
        needs.extend(balancer.rules(snapshot).flat_map(referrer_needs));
        for subnet in balancer.rules(snapshot).filter_map(|rule| rule.subnetwork.as_ref()) {
            needs.insert(Need::Get(subnet.clone()));
            if has_client {
                needs.insert(Need::Catalog(Source::AllRegions(Kind::Subnetwork, subnet.project().clone())));
            }
        }
        for service in services(snapshot, balancer) {
            needs.extend(service.health_checks.iter().cloned().map(Need::Get));
            for group in service.backends.iter().filter_map(|backend| backend.group.clone()) {
                needs.insert(Need::GroupVms(group.clone()));
                needs.insert(Need::Health { service: service.link.clone(), group });
            }
        }
    }
    needs
}

/// Those of the service attachments that [`surroundings`] has found.
pub(super) fn nat_subnets(snapshot: &Snapshot, balancers: &[Summary]) -> Needs {
    let rules = balancers.iter().flat_map(|balancer| balancer.rules(snapshot));
    rules.flat_map(|rule| nat_subnet_needs(snapshot, rule)).collect()
}

/// The resources of one type in every region of a project. `None` if they were not read.
pub(super) fn everywhere<'a, T: Typed + 'a>(
    snapshot: &'a Snapshot,
    project: &ProjectId,
) -> Option<impl Iterator<Item = &'a T> + use<'a, T>> {
    Some(snapshot.catalog(&Source::AllRegions(T::KIND, project.clone()))?.all().iter().filter_map(T::of))
}

/// The reads that failed, each as a sentence.
pub(super) fn failures(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    snapshot.failed_reads().into_iter().filter_map(|need| Some(snapshot.check(need).err()?.to_string()))
}

/// Those that its rules name, and those of its own that have lost their rule.
pub(super) fn services<'a>(snapshot: &'a Snapshot, balancer: &Summary) -> Vec<&'a BackendService> {
    let named = balancer.rules(snapshot).filter_map(|rule| rule.backend_service.as_ref());
    let links: BTreeSet<&Link> = named.chain(&balancer.balancer.parts).collect();
    links.into_iter().filter_map(|link| snapshot.get(link)).collect()
}

pub(super) fn subnet_has(subnet: &Subnetwork, ip: IpAddr) -> bool {
    let ranges = [subnet.ip_cidr_range, subnet.internal_ipv6_prefix, subnet.external_ipv6_prefix];
    ranges.iter().flatten().any(|range| range.contains(&ip))
}

pub(super) fn interface_with(vm: &Instance, ip: IpAddr) -> Option<&compute::NetworkInterface> {
    vm.network_interfaces.iter().find(|nic| nic.ip.into_iter().chain(nic.ipv6).any(|own| is_within(ip, own)))
}

/// The regions that have any of these resources.
pub(super) fn regions_of<'r>(resources: impl IntoIterator<Item = &'r Resource>) -> BTreeSet<Region> {
    let region = |link: &Link| match link.scope() {
        Scope::Region(name) => Some(Region::new(link.project().clone(), name.clone())),
        _ => None,
    };
    resources.into_iter().map(Resource::link).filter_map(region).collect()
}
