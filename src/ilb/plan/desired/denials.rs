//! The firewall rule that closes what the forwarding rules take beyond the listed ports.
//!
//! It comes before every rule that admits, and spares the probes, so it never has to follow a probe's port. It names
//! only ports that our own rules forward on that one IP, so it closes nothing of a neighbour's.

use std::collections::BTreeMap;

use super::{DesiredAddress, RulesOn, rules_on};
use crate::{
    compute::{Allowed, Firewall, ForwardingRule, IpFamily, Link, ingress},
    ilb::{
        Error,
        model::{SetKeys, family_of},
        observe::Owned,
        plan::write::PendingFirewall,
        spec::{MAX_PORTS, OtherProtocol, PortSet, Protocol, Spec},
    },
};

/// Ports by protocol, as a firewall rule spells it.
type Ports = BTreeMap<&'static str, PortSet>;

pub(crate) struct DesiredDenial {
    pub family: IpFamily,
    /// While the plan runs: what it denies now stays closed for as long as an old rule forwards it.
    pub interim: PendingFirewall,
    pub rule: PendingFirewall,
}

pub(super) fn denials(
    owned: &Owned<'_>,
    spec: &Spec,
    network: &Link,
    frontends: &[DesiredAddress<'_>],
    rules: &[ForwardingRule],
) -> Result<Vec<DesiredDenial>, Error> {
    let mut denials = Vec::new();
    if !spec.manage_firewall {
        return Ok(denials);
    }
    for frontend @ DesiredAddress { family, address, .. } in frontends {
        let RulesOn { own, others, .. } = rules_on(owned, address);
        let wanted = Vec::from_iter(rules.iter().filter(|rule| family_of(rule) == *family));
        let closed = unlisted(spec, *family, &wanted, &others);
        if closed.values().all(PortSet::is_empty) {
            continue;
        }
        let link = name(owned, network, frontend)?;
        let found = owned.claim::<Firewall>(&link)?;
        let mut interim = closed.clone();
        for (protocol, live) in unlisted(spec, *family, &own, &others) {
            let denied = found.map(|found| PortSet::of_firewall(found, protocol)).unwrap_or_default();
            interim.insert(protocol, PortSet::union([closed[protocol].clone(), live.and(&denied)]));
        }

        let mut firewall = Firewall::new(link);
        let mut keys = SetKeys::of(found.map_or("", |found| &found.description));
        if let Some(found) = found {
            (firewall.log_config, firewall.other) = (found.log_config.clone(), found.other.clone());
        }
        keys.set("firewallLogging", &mut firewall.log_config.enable, spec.firewall.logging);
        firewall.description = keys.description(&owned.marker());
        (firewall.network, firewall.priority) = (Some(network.clone()), Some(0));
        firewall.source_ranges = ingress::all_but_probes(*family).to_vec();
        firewall.destination_ranges = address.ip.map(ingress::only).into_iter().collect();
        let denying = |ports: &Ports| {
            let firewall = Firewall { denied: entries(ports)?, ..firewall.clone() };
            Ok::<_, Error>(PendingFirewall { firewall, awaits: address.ip.is_none().then_some(*family) })
        };
        denials.push(DesiredDenial { family: *family, interim: denying(&interim)?, rule: denying(&closed)? });
    }
    Ok(denials)
}

/// What `rules` forward and the spec does not list. Beside a rule of ours for all protocols, `others` get their ports.
fn unlisted(spec: &Spec, family: IpFamily, rules: &[&ForwardingRule], others: &[&ForwardingRule]) -> Ports {
    let with_ports = Protocol::ALL.map(|protocol| (protocol.as_str(), spec.listed(protocol)));
    let without_ports = OtherProtocol::ALL.map(|protocol| {
        let is_listed = spec.frontend.other_protocols.contains(&protocol);
        (protocol.in_firewall(family), if is_listed { PortSet::of(&[]) } else { PortSet::default() })
    });
    let spare = |(protocol, listed): (&'static str, PortSet)| {
        let specific = others.iter().copied().filter(|other| !super::has_all_protocols(other));
        let ours = PortSet::forwarded(rules.iter().copied(), protocol);
        (protocol, ours.without(&listed).without(&PortSet::forwarded(specific, protocol)))
    };
    with_ports.into_iter().chain(without_ports).map(spare).collect()
}

fn entries(ports: &Ports) -> Result<Vec<Allowed>, Error> {
    let ports = ports.iter().filter(|(_, ports)| !ports.is_empty());
    let entries = Vec::from_iter(ports.map(|(protocol, ports)| Allowed::new(protocol, ports.ranges())));
    let runs: usize = entries.iter().map(|entry| entry.ports.len()).sum();
    if runs > MAX_PORTS {
        let reason = format!(
            "the ports between them make {runs} runs, and a firewall rule can close {MAX_PORTS}; join some into a range"
        );
        return Err(Error::invalid("ports", reason));
    }
    Ok(entries)
}

/// The rule that is on this IP already; else a free name; else a rule whose IP we no longer forward.
fn name(owned: &Owned<'_>, network: &Link, frontend: &DesiredAddress<'_>) -> Result<Link, Error> {
    let rank = |link: &Link| {
        let Some(found) = owned.snapshot.get::<Firewall>(link) else { return Some(1) };
        let is_for = |ip| found.destination_ranges.contains(&ingress::only(ip));
        if found.network.as_ref() != Some(network) {
            None
        } else if frontend.address.ip.is_some_and(is_for) {
            Some(0)
        } else {
            (!owned.all::<ForwardingRule>().filter_map(|rule| rule.ip).any(is_for)).then_some(2)
        }
    };
    let links = owned.names.denials(network.project(), frontend.family);
    let best = links.iter().filter_map(|link| Some((rank(link)?, link))).min_by_key(|(rank, _)| *rank);
    best.map(|(_, link)| link.clone()).ok_or_else(|| {
        let reason =
            "unfinished changes of IP have taken all its names; apply once with the current IP to free them";
        Error::unusable(&links[0], reason)
    })
}
