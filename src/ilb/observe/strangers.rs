//! Which forwarding rules that lbaddr does not manage make up one load balancer. No I/O.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use super::snapshot::Snapshot;
use crate::{
    address::Marker,
    compute::{BackendService, ForwardingRule, HealthCheck, IpProtocol, Link, SessionAffinity},
    ilb::model::{family_of, protocol_of},
};

/// The Service that one of Google's controllers made a resource for.
pub(crate) fn kubernetes_service(description: &str) -> Option<String> {
    let marker = Marker::parse(description).filter(|marker| marker.owner().is_none())?;
    marker.service().filter(|service| !service.is_empty()).map(Into::into)
}

/// Whether no entry can have both: it has one subnet, one IP of each family, and one backend service for each protocol.
pub(super) fn are_apart(one: &ForwardingRule, other: &ForwardingRule) -> bool {
    one.subnetwork != other.subnetwork
        || family_of(one) == family_of(other) && one.ip != other.ip
        || protocol_of(one) == protocol_of(other) && one.backend_service != other.backend_service
}

#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    Ip(Option<IpAddr>),
    Service(Option<&'a Link>),
}

/// A rule joins others with which it shares its IP or its backend service, if it fits all of them. In each group IPv4
/// comes before IPv6, and TCP before UDP.
pub(crate) fn group_rules<'a>(
    snapshot: &Snapshot,
    mut rules: Vec<&'a ForwardingRule>,
) -> Vec<Vec<&'a ForwardingRule>> {
    rules.sort_by_key(|rule| (family_of(rule), protocol_of(rule) == IpProtocol::Udp, &rule.link));
    let mut groups: Vec<Vec<&ForwardingRule>> = Vec::new();
    let mut bonded: HashMap<Bond<'_>, Vec<usize>> = HashMap::new();
    for rule in rules {
        let fits = |other: &&ForwardingRule| {
            !are_apart(rule, other)
                && kubernetes_service(&rule.description) == kubernetes_service(&other.description)
                && (rule.backend_service == other.backend_service || are_twins(snapshot, rule, other))
        };
        let bonds = [Bond::Ip(rule.ip), Bond::Service(rule.backend_service.as_ref())];
        let mut candidates = bonds.iter().filter_map(|bond| bonded.get(bond)).flatten().copied();
        let index = candidates.find(|index| groups[*index].iter().all(fits)).unwrap_or(groups.len());
        bonds.into_iter().for_each(|bond| bonded.entry(bond).or_default().push(index));
        match groups.get_mut(index) {
            Some(group) => group.push(rule),
            None => groups.push(vec![rule]),
        }
    }
    groups
}

/// Whether the backend services of two rules differ only in protocol and draining, as those of one entry do.
fn are_twins(snapshot: &Snapshot, one: &ForwardingRule, other: &ForwardingRule) -> bool {
    let services = [one, other].map(|rule| snapshot.get::<BackendService>(rule.backend_service.as_ref()?));
    let [Some(first), Some(second)] = services else { return false };
    let probes = [first, second].map(|service| Some(probing(snapshot.get(service.health_checks.first()?)?)));
    [one, other].iter().all(|rule| protocol_of(rule) != IpProtocol::L3Default)
        && one.allow_global_access == other.allow_global_access
        && balancing(first) == balancing(second)
        && (first.health_checks == second.health_checks || probes[0].is_some() && probes[0] == probes[1])
}

fn balancing(service: &BackendService) -> impl PartialEq + use<'_> {
    let backends: BTreeSet<_> =
        service.backends.iter().map(|backend| (&backend.group, backend.failover)).collect();
    (
        backends,
        service.session_affinity.as_ref().filter(|affinity| **affinity != SessionAffinity::None),
        Some(&service.log_config).filter(|logging| logging.enable),
        &service.connection_tracking_policy,
        &service.failover_policy,
        &service.traffic_policy,
        &service.locality_lb_policy,
        &service.subsetting,
    )
}

fn probing(check: &HealthCheck) -> impl PartialEq + use<'_> {
    let schedule =
        [check.check_interval_sec, check.timeout_sec, check.healthy_threshold, check.unhealthy_threshold];
    (&check.check_type, check.probe(), schedule, check.log_config.enable)
}
