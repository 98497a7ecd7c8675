//! What a load balancer lacks, as far as its other parts tell. No spec is at hand.

use std::collections::HashSet;

use crate::{
    audit::{lost_referrers, owners::OwnerIndex},
    compute::{Address, BackendService, EndpointGroup, Firewall, ForwardingRule, IpFamily, Link, Route},
    ilb::{
        model::{Admits, FAMILIES, family_of},
        observe::Owned,
    },
};

/// Each missing part, worded to follow "it has no".
pub(super) fn missing(owners: &OwnerIndex<'_>, owned: &Owned<'_>, unclosed: &HashSet<Link>) -> Vec<String> {
    let mut missing = Vec::new();
    let rules: Vec<&ForwardingRule> = owned.all().collect();
    let is_spare = |link: &Link| owners.outsiders(link, owned).count() == owners.users(link).len();

    if rules.is_empty() {
        missing.push("forwarding rule".into());
    } else {
        let idle = owned.all::<BackendService>().filter(|service| is_spare(&service.link));
        missing.extend(idle.map(|service| format!("forwarding rule for {}", service.link.describe())));
        let unserved = FAMILIES.into_iter().filter(|family| {
            has_family(owners, owned, *family) && rules.iter().all(|rule| family_of(rule) != *family)
        });
        missing.extend(unserved.map(|family| format!("{family} forwarding rule")));
    }
    if owned.all::<BackendService>().next().is_none() {
        missing.push("backend service".into());
    } else {
        let idle = owned.all::<EndpointGroup>().filter(|group| is_spare(&group.link));
        missing.extend(idle.map(|group| format!("backend service for {}", group.link.describe())));
    }
    missing.extend(lost_referrers(owned).into_iter().map(|(_, lost)| lost));
    match owned.record {
        None => missing.push("health check".into()),
        Some(record) if !record.no_firewall => missing.extend(missing_firewalls(owned, &rules, unclosed)),
        Some(_) => {}
    }
    missing
}

/// Whether any part is there for this family. An address that others kept when it was dropped does not count.
fn has_family(owners: &OwnerIndex<'_>, owned: &Owned<'_>, family: IpFamily) -> bool {
    let is_held =
        |own: &Address| own.family() == family && owners.outsiders(&own.link, owned).next().is_none();
    owned.recorded().any(|noted| noted.family() == family)
        || owned.all::<Address>().any(is_held)
        || [Admits::Traffic, Admits::Probes].into_iter().any(|admits| has_firewall(owned, family, admits))
}

fn has_firewall(owned: &Owned<'_>, family: IpFamily, admits: Admits) -> bool {
    owned
        .all::<Firewall>()
        .any(|found| found.link == owned.names.firewall(found.link.project(), family, admits))
}

fn missing_firewalls(owned: &Owned<'_>, rules: &[&ForwardingRule], unclosed: &HashSet<Link>) -> Vec<String> {
    let unlisted = &owned.snapshot.unlisted_firewalls;
    if rules.is_empty() || owned.firewall_projects().iter().any(|project| unlisted.contains_key(project)) {
        return Vec::new();
    }
    let served = FAMILIES.into_iter().filter(|family| rules.iter().any(|rule| family_of(rule) == *family));
    let admits_probes = owned.record.is_none_or(|record| !record.no_probe_firewall);
    let unprobed = served.filter(|family| admits_probes && !has_firewall(owned, *family, Admits::Probes));
    // A family that `sourceRanges` leaves out has none for traffic, so one in either family is enough.
    let is_closed = FAMILIES.into_iter().all(|family| !has_firewall(owned, family, Admits::Traffic));
    let mut missing = if is_closed { vec!["firewall rule for traffic".into()] } else { Vec::new() };
    if !is_closed && rules.iter().any(|rule| unclosed.contains(&rule.link)) {
        missing.push("firewall rule that closes the ports that are not listed".into());
    }
    let mut routed = owned.all::<Route>().filter_map(|route| Some(IpFamily::of(route.dest_range?.addr())));
    if routed.any(|family| !has_firewall(owned, family, Admits::Routed)) {
        missing.push("firewall rule for routed traffic".into());
    }
    missing.extend(unprobed.map(|family| format!("firewall rule for {family} probes")));
    missing
}
