//! Decides on a packet by a network's firewall rules.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpAdd, IpNet, Ipv4Net, Ipv6Net};
use lbaddr::compute::{Allowed, Direction, Firewall, Instance, Kind, Link};

use super::{connection::protocol_number, report::Verdict};
use crate::model::World;

const IPV4_PROBERS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(35, 191, 0, 0), 16);
const IPV6_PROBERS: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2600, 0x2d00, 1, 0xb029, 0, 0, 0, 0), 64);

/// The rules that could match packets to one IP, protocol and port, in the order in which they decide.
pub(super) struct Rules<'a> {
    rules: Vec<&'a Firewall>,
    destination: IpAddr,
}

impl<'a> Rules<'a> {
    pub(super) fn new(
        world: &'a World,
        network: &Link,
        destination: IpAddr,
        protocol: u8,
        port: Option<u16>,
    ) -> Self {
        let covers = |entry: &Allowed| {
            (entry.ports.is_empty()
                || port.is_some_and(|port| entry.ports.iter().any(|ports| ports.contains(port))))
                && (entry.protocol == "all" || protocol_number(&entry.protocol) == Some(protocol))
        };
        let mut rules: Vec<&Firewall> = world
            .store
            .finished_in::<Firewall>(network.project(), &Kind::Firewall)
            .filter(|rule| !rule.disabled && is_within(&rule.destination_ranges, destination))
            .filter(|rule| rule.allowed.iter().chain(&rule.denied).any(covers))
            .filter(|rule| rule.network.as_ref() == Some(network))
            .collect();
        rules.sort_by_key(|rule| (rule.effective_priority(), rule.denied.is_empty()));
        Self { rules, destination }
    }

    fn first(
        &self,
        direction: &Direction,
        vm: &Instance,
        matches: impl Fn(&Firewall) -> bool,
    ) -> Option<&Firewall> {
        let applies = |rule: &Firewall| {
            rule.target_tags.is_empty() && rule.target_service_accounts.is_empty()
                || is_named(vm, &rule.target_tags, &rule.target_service_accounts)
        };
        self.rules.iter().copied().find(|rule| rule.direction == *direction && applies(rule) && matches(rule))
    }

    /// `sender` is the VM that has `source`, if one does.
    pub(super) fn ingress(&self, target: &Instance, source: IpAddr, sender: Option<&Instance>) -> Verdict {
        let matches = |rule: &Firewall| {
            rule.source_ranges.iter().any(|range| range.contains(&source))
                || sender.is_some_and(|vm| is_named(vm, &rule.source_tags, &rule.source_service_accounts))
        };
        match self.first(&Direction::Ingress, target, matches) {
            Some(rule) if rule.denied.is_empty() => Verdict::AllowedBy(rule.link.clone()),
            Some(rule) => Verdict::DeniedBy(rule.link.clone()),
            None => Verdict::ImpliedDeny,
        }
    }

    pub(super) fn allow_egress(&self, sender: &Instance, source: IpAddr) -> bool {
        // A rule that names no range at all is for IPv4.
        let matches = |rule: &Firewall| {
            is_within(&rule.source_ranges, source)
                && (source.is_ipv4() || rule.source_ranges.len() + rule.destination_ranges.len() > 0)
        };
        self.first(&Direction::Egress, sender, matches).is_none_or(|rule| rule.denied.is_empty())
    }

    /// An IP from each run of probers that the rules could tell apart.
    pub(super) fn probers(&self) -> Vec<IpAddr> {
        let all: IpNet = if self.destination.is_ipv4() { IPV4_PROBERS.into() } else { IPV6_PROBERS.into() };
        let after = |range: &IpNet| match range.broadcast() {
            IpAddr::V4(last) => IpAddr::V4(last.saturating_add(1)),
            IpAddr::V6(last) => IpAddr::V6(last.saturating_add(1)),
        };
        let ranges = self.rules.iter().flat_map(|rule| &rule.source_ranges);
        let edges = ranges.flat_map(|range| [range.network(), after(range)]);
        let mut probers: Vec<IpAddr> = edges.filter(|ip| all.contains(ip)).chain([all.network()]).collect();
        probers.sort();
        probers.dedup();
        probers
    }
}

/// No range at all means any IP.
fn is_within(ranges: &[IpNet], ip: IpAddr) -> bool {
    ranges.is_empty() || ranges.iter().any(|range| range.contains(&ip))
}

fn is_named(vm: &Instance, tags: &[String], accounts: &[String]) -> bool {
    vm.tags.items.iter().any(|tag| tags.contains(tag))
        || vm.service_accounts.iter().any(|account| accounts.contains(&account.email))
}
