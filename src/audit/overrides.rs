//! Finds our firewall rules that admit everyone ahead of a deny rule of the network. No I/O.

use crate::{
    address::Marker,
    compute::{Firewall, Link, Typed, ingress},
    ilb::{model::Record, observe::Snapshot},
};

/// Each such rule, with the first of the deny rules that it overrides.
pub(super) fn overridden_denials(snapshot: &Snapshot) -> Vec<(Link, Link)> {
    let enabled = || snapshot.resources().filter_map(Firewall::of).filter(|rule| !rule.disabled);
    let is_ours =
        |rule: &Firewall| Marker::parse(&rule.description).is_some_and(|marker| marker.owner().is_some());
    let mut denials: Vec<&Firewall> =
        enabled().filter(|rule| ingress::denies(rule) && !is_ours(rule)).collect();
    denials.sort_unstable_by_key(|rule| (rule.effective_priority(), &rule.link));

    let mut found = Vec::new();
    for rule in enabled().filter(|rule| ingress::admits_everyone(rule)) {
        if let Some(denial) = denials.iter().find(|denial| overrides(rule, denial))
            && is_ours(rule)
            // A priority that was written out is meant.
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
    let shares_a_target = !ingress::has_targets(rule)
        || !ingress::has_targets(denial)
        || rule.target_tags.iter().any(|tag| denial.target_tags.contains(tag))
        || rule
            .target_service_accounts
            .iter()
            .any(|account| denial.target_service_accounts.contains(account));
    rule.effective_priority() < denial.effective_priority()
        && shares_a_target
        && ips.any(|ip| ingress::covers_destination(denial, network, ip))
        && shares_a_port(rule, denial)
}

fn shares_a_port(rule: &Firewall, denial: &Firewall) -> bool {
    rule.allowed.iter().any(|allowed| {
        let mut denied = denial.denied.iter().filter(|denied| {
            ingress::covers_protocol(denied, &allowed.protocol)
                || ingress::covers_protocol(allowed, &denied.protocol)
        });
        let overlaps = |run: &_| allowed.ports.iter().any(|open| open.overlaps(*run));
        denied.any(|denied| {
            allowed.ports.is_empty() || denied.ports.is_empty() || denied.ports.iter().any(overlaps)
        })
    })
}
