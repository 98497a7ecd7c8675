//! Forwarding rules: one for each family and protocol.

use std::net::IpAddr;

use super::{Frontend, serves_on};
use crate::{
    address::{self, Mismatch},
    compute::{
        Address, ForwardingRule, IpFamily, IpProtocol, NetworkTier, Purpose, Scheme, Subnetwork, User,
    },
    ilb::{Error, Spec, View},
};

const MAX_RULE_PORTS: usize = 5;
const MAX_RULES_ON_SHARED_IP: usize = 10;

pub(super) fn rules(
    view: &View<'_>,
    spec: &Spec,
    subnet: &Subnetwork,
    frontends: &[Frontend<'_>],
) -> Result<Vec<ForwardingRule>, Error> {
    let mut rules = Vec::new();
    for frontend in frontends {
        let first = rules.len();
        for protocol in spec.ports.protocols() {
            let mut rule = ForwardingRule::new(view.names.rule(frontend.family, protocol));
            view.claim::<ForwardingRule>(&rule.link)?;
            rule.description = view.marker().description();
            rule.ip = frontend.address.ip;
            rule.ip_version = (frontend.family == IpFamily::V6).then_some(IpFamily::V6);
            rule.protocol = Some(protocol.in_api());
            rule.ports = spec.ports.each(protocol, MAX_RULE_PORTS);
            rule.all_ports = rule.ports.is_empty();
            rule.load_balancing_scheme = Some(Scheme::Internal);
            rule.backend_service = Some(view.names.backend_service(protocol));
            rule.network = subnet.network.clone();
            rule.subnetwork = Some(subnet.link.clone());
            rule.network_tier = Some(NetworkTier::Premium);
            rule.allow_global_access = spec.global_access;
            rule.labels = spec.labels.clone();
            rules.push(rule);
        }
        check_room(view, frontend, &rules[first..])?;
    }
    Ok(rules)
}

/// Refuses rules that the address could not take.
fn check_room(view: &View<'_>, frontend: &Frontend<'_>, rules: &[ForwardingRule]) -> Result<(), Error> {
    let address = &frontend.address;
    let live: Vec<_> = view.all::<ForwardingRule>().filter(|rule| serves_on(rule, address)).collect();
    if frontend.is_new && live.len() > 1 && rules.len() > 1 {
        let reason = "it was deleted, and an IP that two rules use cannot be reserved again; \
                      leave out one protocol to keep the IP, or ask for another IP to keep both";
        return Err(Error::unusable(&address.link, reason));
    }
    if rules.len() > 1 && !address.is_shared() {
        return Err(needs_sharing(address));
    }
    let is_live =
        |rule: &ForwardingRule| live.iter().any(|live| live.link == rule.link && same_ports(live, rule));
    let Some(ip) = address.ip.filter(|_| !rules.iter().all(is_live)) else { return Ok(()) };
    address.users.iter().filter_map(User::as_rule).try_for_each(|rule| view.inventory.check_read(rule))?;
    let on_ip = view.inventory.with_ip::<ForwardingRule>(ip);
    let others: Vec<_> = on_ip.filter(|rule| serves_on(rule, address) && !view.owns(&rule.link)).collect();
    let is_full =
        frontend.is_new || !address.is_shared() || others.len() + rules.len() > MAX_RULES_ON_SHARED_IP;
    if is_full && !others.is_empty() {
        return Err(in_use(ip, &others));
    }
    match others.iter().find(|other| rules.iter().any(|rule| overlap(rule, other))) {
        Some(other) => Err(Error::PortConflict { ip, rule: other.link.clone() }),
        None => Ok(()),
    }
}

fn same_ports(one: &ForwardingRule, other: &ForwardingRule) -> bool {
    one.ports.len() == other.ports.len() && one.ports.iter().all(|port| other.ports.contains(port))
}

fn needs_sharing(address: &Address) -> Error {
    if address.family() == IpFamily::V6 {
        return Error::invalid(
            "ports",
            "an IPv6 address cannot be shared, so it serves TCP or UDP, not both",
        );
    }
    let actual = address.purpose.clone().or(Some(Purpose::GceEndpoint));
    let mismatch = Mismatch::Purpose { expected: Some(Purpose::SharedLoadBalancerVip), actual };
    address::Error::Mismatch { address: address.link.clone(), mismatch }.into()
}

/// Whether two rules on one IP would get the same packets.
pub(in crate::ilb) fn overlap(one: &ForwardingRule, other: &ForwardingRule) -> bool {
    let protocol = |rule: &ForwardingRule| rule.protocol.clone().unwrap_or(IpProtocol::Tcp);
    let any_shared = one.ports.iter().any(|port| other.ports.iter().any(|theirs| port.overlaps(*theirs)));
    protocol(one) == protocol(other) && (one.ports.is_empty() || other.ports.is_empty() || any_shared)
}

/// Refuses an IP that others are using, as if an insert had found that out.
pub(in crate::ilb) fn in_use(ip: IpAddr, rules: &[&ForwardingRule]) -> Error {
    let users = rules.iter().map(|rule| User::Resource(rule.link.clone())).collect();
    address::Error::IpInUse { ip, users }.into()
}
