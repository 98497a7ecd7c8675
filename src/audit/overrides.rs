//! Finds our firewall rules that admit everyone ahead of a deny rule of the network. No I/O.

use crate::{
    address::Marker,
    compute::{Firewall, Link, Typed, ingress},
    ilb::{model::Record, observe::Snapshot},
};

/// Each such rule, with the first of the deny rules that it overrides.
pub(super) fn overridden_denials(snapshot: &Snapshot) -> Vec<(Link, Link)> {
    let enabled = || snapshot.resources().filter_map(Firewall::of).filter(|rule| !rule.disabled);
    let is_ours = |rule: &Firewall| Marker::parse_lbaddrs(&rule.description).is_some();
    let mut denials: Vec<&Firewall> =
        enabled().filter(|rule| ingress::denies(rule) && !is_ours(rule)).collect();
    denials.sort_unstable_by_key(|rule| (rule.effective_priority(), &rule.link));

    let mut found = Vec::new();
    for rule in enabled().filter(|rule| ingress::admits_everyone(rule)) {
        if let Some(denial) = denials.iter().find(|denial| overrides(rule, denial))
            && is_ours(rule)
            // A user who set the priority has chosen the order.
            && !Record::parse(&rule.description).keys.contains("firewallPriority")
        {
            found.push((rule.link.clone(), denial.link.clone()));
        }
    }
    found
}

fn overrides(rule: &Firewall, denial: &Firewall) -> bool {
    let Some(network) = &rule.network else { return false };
    let mut ips = rule.destination_ranges.iter().map(|range| range.network());
    rule.effective_priority() < denial.effective_priority()
        && ips.any(|ip| ingress::overlap(denial, rule, (network, ip)))
}
