//! Routes and service attachments, and what keeps their traffic from a load balancer. No I/O.

use std::{collections::BTreeSet, fmt};

use ipnet::IpNet;

use super::{Remedy, reservation_of};
use crate::{
    compute::{
        Firewall, ForwardingRule, IpProtocol, Kind, Link, Route, ServiceAttachment, Subnetwork, Typed,
        ingress,
    },
    ilb::{
        model::{family_of, protocol_of},
        observe::{Need, Needs, Owned, Snapshot, Source},
    },
};

/// Makes resources of the routes and service attachments in these catalogs, so that ours count as parts.
pub(crate) fn keep_referrers(snapshot: &mut Snapshot, needs: &Needs) {
    let mut referrers = Vec::new();
    for need in needs {
        let Need::Catalog(source @ Source::Here(Kind::Route | Kind::ServiceAttachment, _)) = need else {
            continue;
        };
        let listed = snapshot.catalog(source).into_iter().flat_map(|catalog| catalog.all());
        referrers.extend(
            listed.filter(|one| Route::of(one).is_none_or(|route| route.next_hop_ilb.is_some())).cloned(),
        );
    }
    referrers.into_iter().for_each(|referrer| snapshot.add(referrer));
}

/// The listing that has the route or the service attachment at `link`.
pub(crate) fn listing_of(link: &Link) -> Need {
    Need::Catalog(Source::Here(link.kind().clone(), link.project().clone()))
}

/// What its record names and a listing lacks, each worded to follow "it has no".
pub(crate) fn lost_referrers(owned: &Owned<'_>) -> Vec<(Kind, String)> {
    // An adopted attachment has a name of its own.
    let is_published = owned.all::<ServiceAttachment>().next().is_some();
    let mut lost = BTreeSet::new();
    for link in owned.recorded_referrers() {
        match link.kind() {
            _ if !owned.snapshot.has_read(&listing_of(&link)) => {}
            Kind::Route if !owned.owns(&link) => _ = lost.insert((Kind::Route, link.describe())),
            kind @ Kind::ServiceAttachment if !is_published => {
                _ = lost.insert((kind.clone(), kind.noun().into()))
            }
            _ => {}
        }
    }
    lost.into_iter().collect()
}

/// Its service attachment, if that has consumers.
pub(super) fn with_consumers<'a>(owned: &Owned<'a>) -> Option<&'a Link> {
    owned.all::<ServiceAttachment>().find(|one| one.consumers().next().is_some()).map(|one| &one.link)
}

/// A route that the cloud takes, and whose packets it drops without a word.
pub(crate) struct DroppedRoute<'a> {
    pub route: &'a Link,
    rule: &'a ForwardingRule,
    is_on_shared_ip: bool,
}

impl<'a> DroppedRoute<'a> {
    pub(crate) fn all_to(snapshot: &'a Snapshot, rule: &'a ForwardingRule) -> impl Iterator<Item = Self> {
        snapshot.referring::<Route>(rule).into_iter().filter_map(move |route| Self::of(snapshot, rule, route))
    }

    pub(crate) fn of(snapshot: &Snapshot, rule: &'a ForwardingRule, route: &'a Route) -> Option<Self> {
        let is_on_shared_ip = reservation_of(snapshot, rule).is_some_and(|address| address.is_shared());
        let is_dropped = is_on_shared_ip || protocol_of(rule) == IpProtocol::L3Default;
        is_dropped.then_some(Self { route: &route.link, rule, is_on_shared_ip })
    }

    pub(crate) fn remedy(&self) -> Remedy {
        Remedy::advice(if self.is_on_shared_ip {
            "an address cannot stop being shared, so lead the route to a load balancer on an unshared one; an entry \
             with `routes` gets such an address"
        } else {
            "lead the route to a rule for TCP or UDP, which as a next hop takes every protocol"
        })
    }
}

impl fmt::Display for DroppedRoute<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = if self.is_on_shared_ip { "is on a shared address" } else { "is for all protocols" };
        let (route, rule) = (self.route.describe(), self.rule.link.describe());
        write!(f, "the cloud drops the traffic of {route}, because {rule} {cause}")
    }
}

/// The range that the consumers of `rule` arrive from, if the NAT subnet was read.
pub(crate) fn nat_range(snapshot: &Snapshot, subnet: &Link, rule: &ForwardingRule) -> Option<IpNet> {
    snapshot.get::<Subnetwork>(subnet)?.internal_range(family_of(rule))
}

pub(crate) fn nat_subnet_needs(snapshot: &Snapshot, rule: &ForwardingRule) -> Vec<Need> {
    let attachments = snapshot.referring::<ServiceAttachment>(rule);
    attachments.iter().flat_map(|attachment| &attachment.nat_subnets).cloned().map(Need::Get).collect()
}

/// A NAT range that the firewall rules for a published rule's clients leave out on every port.
pub(super) struct UnadmittedRange {
    pub rule: Link,
    pub attachment: Link,
    pub range: IpNet,
}

pub(super) fn unadmitted_ranges(snapshot: &Snapshot) -> Vec<UnadmittedRange> {
    let admitting = |rule: &&Firewall| !rule.disabled && ingress::admits_clients(rule);
    let firewalls: Vec<&Firewall> = snapshot.resources().filter_map(Firewall::of).filter(admitting).collect();
    let mut found = Vec::new();
    for rule in snapshot.resources().filter_map(ForwardingRule::of) {
        for attachment in snapshot.referring::<ServiceAttachment>(rule) {
            let ranges = attachment.nat_subnets.iter().filter_map(|subnet| nat_range(snapshot, subnet, rule));
            for range in ranges.filter(|range| leave_out(&firewalls, rule, *range)) {
                found.push(UnadmittedRange {
                    rule: rule.link.clone(),
                    attachment: attachment.link.clone(),
                    range,
                });
            }
        }
    }
    found.sort_by(|one, other| (&one.attachment, one.range).cmp(&(&other.attachment, other.range)));
    found
}

/// If they admit no client at all, the answer is no: a firewall policy, which is not read, may do the admitting.
fn leave_out(firewalls: &[&Firewall], rule: &ForwardingRule, range: IpNet) -> bool {
    let Some((network, ip)) = rule.network.as_ref().zip(rule.ip) else { return false };
    let applying: Vec<&Firewall> =
        firewalls.iter().copied().filter(|one| ingress::covers_destination(one, network, ip)).collect();
    let protocol = protocol_of(rule);
    let opens = |firewall: &Firewall, port| ingress::covers_port(firewall, protocol.as_str(), port);

    let named =
        applying.iter().flat_map(|one| &one.allowed).flat_map(|entry| &entry.ports).chain(&rule.ports);
    let mut ports: Vec<u16> = ingress::port_runs(named.copied()).iter().map(|run| run.first()).collect();
    ports.retain(|port| rule.all_ports || rule.ports.iter().any(|run| run.contains(*port)));
    ports.retain(|port| applying.iter().any(|one| opens(one, *port)));
    // Behind a rule for all ports, the firewall rules that name its IP tell which are in use.
    let is_in_use =
        |port: &u16| applying.iter().any(|one| !one.destination_ranges.is_empty() && opens(one, *port));
    if rule.all_ports && ports.iter().any(is_in_use) {
        ports.retain(is_in_use);
    }

    let sources = ingress::sample_sources(applying.iter().copied(), range);
    let is_admitted = |port: &u16| {
        let admits = |one: &Firewall, source| opens(one, *port) && ingress::covers_source(one, source);
        sources.iter().all(|source| applying.iter().any(|one| admits(one, (*source).into())))
    };
    !ports.is_empty() && !ports.iter().any(is_admitted)
}
