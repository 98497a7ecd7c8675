//! When the cloud, or `forwarding: exact`, leaves no way to keep a forwarding rule that serves a wanted port.

use std::collections::BTreeSet;

use lbaddr::{
    compute::{Address, ForwardingRule, IpProtocol},
    ilb::Forwarding,
};
use lbaddr_fakes::FakeCloud;

use crate::wish::{MAX_RULE_PORTS, Wish};

const MAX_RULES_ON_SHARED_IP: usize = 10;

pub(crate) fn is_udp(rule: &ForwardingRule) -> bool {
    rule.protocol == Some(IpProtocol::Udp)
}

pub(crate) fn has_all_protocols(rule: &ForwardingRule) -> bool {
    rule.protocol == Some(IpProtocol::L3Default)
}

/// `None` is all.
pub(crate) fn ports_of(rule: &ForwardingRule) -> Option<BTreeSet<u16>> {
    (!rule.all_ports).then(|| rule.ports.iter().flat_map(|ports| ports.first()..=ports.last()).collect())
}

impl Wish {
    /// The ports of the one rule that it has for a protocol, unless it is additive.
    pub(crate) fn ports_of_single_rule(&self, is_udp: bool) -> Option<BTreeSet<u16>> {
        self.port_numbers(is_udp)
            .filter(|ports| self.forwarding == Forwarding::Exact && ports.len() <= MAX_RULE_PORTS)
    }

    /// `own` are all of the balancer's rules.
    pub(crate) fn must_replace(
        &self,
        cloud: &FakeCloud,
        rule: &ForwardingRule,
        own: &[ForwardingRule],
    ) -> bool {
        if rule.service_label.as_deref() != self.service_label {
            return true;
        }
        if !self.all_protocols && !has_all_protocols(rule) && self.forwarding != Forwarding::Additive {
            return ports_of(rule) != self.ports_of_single_rule(is_udp(rule));
        }
        let address: Address =
            cloud.holders(rule.ip.unwrap()).iter().find_map(|link| cloud.find(link)).unwrap();
        let own: Vec<_> = own.iter().filter(|own| own.ip == rule.ip).collect();
        let needed: usize = [false, true].map(|udp| self.rules_needed(udp, &own)).iter().sum();
        let room =
            if address.is_shared() { MAX_RULES_ON_SHARED_IP + own.len() - address.users.len() } else { 1 };
        if self.all_protocols || has_all_protocols(rule) {
            // A rule for all protocols can serve beside the others, if the address has room for both.
            let coming = if self.all_protocols { 1 } else { self.ports_by_protocol().len().max(needed) };
            return self.all_protocols != has_all_protocols(rule) && own.len() + coming > room;
        }
        !rule.all_ports && (self.port_numbers(is_udp(rule)).is_none() || needed > room)
    }

    /// How many rules a protocol takes if none that has a wanted port is deleted.
    fn rules_needed(&self, udp: bool, own: &[&ForwardingRule]) -> usize {
        let Some(mut missing) = self.port_numbers(udp) else { return 1 };
        let mut kept = 0;
        for ports in
            own.iter().filter(|own| is_udp(own) == udp && !has_all_protocols(own)).map(|own| ports_of(own))
        {
            let before = missing.len();
            missing.retain(|port| ports.as_ref().is_some_and(|ports| !ports.contains(port)));
            kept += usize::from(missing.len() < before);
        }
        kept + missing.len().div_ceil(MAX_RULE_PORTS)
    }
}
