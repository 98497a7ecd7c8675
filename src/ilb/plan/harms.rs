//! The harm of an edit that shows in no single step: IPs that it gives up, and clients that it newly admits.

use std::net::IpAddr;

use super::desired::Desired;
use crate::{
    compute::{Firewall, ForwardingRule, Kind, Link, ingress},
    ilb::{
        Harm,
        model::FAMILIES,
        observe::{Owned, is_retained},
        spec::{Maker, PortSet, Spec},
    },
};

/// The IPs that some part of the balancer tells, and that it will not have.
pub(super) fn given_up(owned: &Owned<'_>, desired: &Desired<'_>) -> Vec<IpAddr> {
    let lost = FAMILIES.into_iter().filter_map(|family| {
        match desired.frontends.iter().find(|frontend| frontend.family == family) {
            Some(frontend) if frontend.current.is_some() => frontend.leaves(),
            Some(frontend) => owned.ip(family).filter(|ip| frontend.address.ip != Some(*ip)),
            None => owned.ip(family),
        }
    });
    lost.collect()
}

/// The address that it has served on, if that is gone with all that told its IP, and the plan takes a new IP.
pub(super) fn lost_address(owned: &Owned<'_>, maker: Maker, desired: &Desired<'_>) -> Option<Link> {
    // A backend service is made only once the address is there. A Service's status tells its IP.
    let has_had_an_ip = owned.services().next().is_some() && maker != Maker::Controller;
    let has_one = FAMILIES.into_iter().any(|family| owned.ip(family).is_some());
    let takes_any = desired.frontends.iter().all(|frontend| frontend.address.ip.is_none());
    let name = owned.record?.addresses().next().filter(|_| has_had_an_ip && !has_one && takes_any)?;
    Some(owned.identity.region.link(Kind::Address, name))
}

/// Those that only an edit of the spec can consent to.
pub(super) fn of_spec(owned: &Owned<'_>, spec: &Spec, maker: Maker, given_up: &[IpAddr]) -> Vec<Harm> {
    let mut harms = Vec::new();
    let retained = owned.all().filter(|address| is_retained(address)).filter_map(|address| address.ip);
    let retained = Vec::from_iter(retained.filter(|ip| given_up.contains(ip)));
    if spec.retain_address && !retained.is_empty() {
        harms.push(Harm::GivesUpRetainedIps(retained));
    }
    // A Service with no source ranges is open to all, by Kubernetes' own rule.
    if spec.manage_firewall && !spec.has_sources() && maker != Maker::Controller {
        harms.extend(narrower_sources(owned, spec).map(Harm::AdmitsEveryone));
    }
    harms
}

/// Whom the balancer admits now, if that is not everyone. Empty where other people's firewall rules decide.
fn narrower_sources(owned: &Owned<'_>, spec: &Spec) -> Option<Vec<String>> {
    let admitting = owned.firewalls().filter(|rule| ingress::admits_clients(rule));
    let (open, mut narrow): (Vec<_>, Vec<_>) = admitting.partition(|rule| ingress::admits_everyone(rule));
    if open.is_empty() && narrow.is_empty() {
        // Otherwise its rule is yet to be made, or is being put back.
        let takes_over = owned.transfer().taker.is_some() && owned.all::<ForwardingRule>().next().is_some();
        let was_narrower =
            owned.record.is_some_and(|record| record.restricted || !record.is_open() && owned.is_built());
        return (takes_over || was_narrower).then(Vec::new);
    }
    narrow.retain(|rule| !is_covered(rule, &open, spec));
    let sources = narrow.iter().flat_map(|rule| {
        let ranges = rule.source_ranges.iter().map(ToString::to_string);
        ranges.chain(rule.source_tags.iter().chain(&rule.source_service_accounts).cloned())
    });
    (!narrow.is_empty()).then(|| sources.collect())
}

/// Whether `open` rules of its family admit everyone to each listed port of `rule` anyway.
fn is_covered(rule: &Firewall, open: &[&Firewall], spec: &Spec) -> bool {
    let open = || open.iter().filter(|open| ingress::family(open) == ingress::family(rule));
    open().next().is_some()
        && spec.ports.protocols().all(|protocol| {
            let ports = |rule: &Firewall| PortSet::of_firewall(rule, protocol.as_str());
            let open_ports = PortSet::union(open().map(|open| ports(open)));
            ports(rule).and(&spec.listed(protocol)).without(&open_ports).is_empty()
        })
}
