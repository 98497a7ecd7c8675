//! What the forwarding rules on one IP must keep to: how many there can be, and which cannot be together.

use std::net::IpAddr;

use super::serves_on;
use crate::{
    address::{self, Marker},
    compute::{Address, ForwardingRule, IpProtocol, User},
    ilb::{Error, model::protocol_of, observe::Owned, spec::PortSet},
};

/// How many forwarding rules an address takes.
pub(crate) fn capacity(address: &Address) -> usize {
    if address.is_shared() { 10 } else { 1 }
}

/// The forwarding rules that are on an address now.
pub(crate) struct RulesOn<'a> {
    pub own: Vec<&'a ForwardingRule>,
    pub others: Vec<&'a ForwardingRule>,
    /// How many rules the others leave for us, counting those that we have.
    pub room: usize,
}

pub(crate) fn rules_on<'a>(owned: &Owned<'a>, address: &Address) -> RulesOn<'a> {
    let on_ip = address.ip.into_iter().flat_map(|ip| owned.snapshot.with_ip::<ForwardingRule>(ip));
    let mut rules: Vec<_> = on_ip.filter(|rule| serves_on(rule, address)).collect();
    rules.sort_by_key(|rule| &rule.link);
    let (own, others): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| owned.owns(&rule.link));
    RulesOn { own, room: capacity(address).saturating_sub(others.len()), others }
}

/// Whether two rules on one IP would get the same packets.
pub(crate) fn overlap(one: &ForwardingRule, other: &ForwardingRule) -> bool {
    protocol_of(one) == protocol_of(other)
        && !PortSet::of(&one.ports).and(&PortSet::of(&other.ports)).is_empty()
}

/// Whether our new rule and another balancer's cannot share an IP. A rule for all protocols gets only what no other
/// rule takes, so one of lbaddr's would lose its traffic to a neighbour without an error.
pub(crate) fn competes(new: &ForwardingRule, other: &ForwardingRule) -> bool {
    let is_lbaddrs = || Marker::parse_lbaddrs(&other.description).is_some();
    overlap(new, other) || has_all_protocols(new) || has_all_protocols(other) && is_lbaddrs()
}

pub(crate) fn has_all_protocols(rule: &ForwardingRule) -> bool {
    protocol_of(rule) == IpProtocol::L3Default
}

/// Refuses an IP that others are using, as if an insert had found that out.
pub(crate) fn in_use(ip: IpAddr, rules: &[&ForwardingRule]) -> Error {
    let users = rules.iter().map(|rule| User::Resource(rule.link.clone())).collect();
    address::Error::IpInUse { ip, users }.into()
}
