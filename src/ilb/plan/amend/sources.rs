//! What a firewall rule admits once its sources are narrowed, and nothing else of an edit is done.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::compute::Firewall;

/// The rule with only those of its sources that are still wanted, or `None` if that is all of them. If none is, it gets
/// the wanted sources of its family instead, and with no source of any kind it is disabled.
///
/// The consumers of its attachment, who come from `nat_ranges`, are not among the sources, and stay.
pub(super) fn narrowed(rule: &Firewall, wanted: &[IpNet], nat_ranges: &[IpNet]) -> Option<Firewall> {
    let is_wanted = |range: &IpNet| wanted.iter().any(|wanted| wanted.contains(range));
    if rule.disabled || rule.source_ranges.iter().all(|range| is_wanted(range) || nat_ranges.contains(range))
    {
        return None;
    }
    let is_admitted = |range: &&IpNet| rule.source_ranges.iter().any(|admitted| admitted.contains(*range));
    let kept = rule.source_ranges.iter().filter(|range| is_wanted(range));
    let mut ranges = BTreeSet::from_iter(kept.chain(wanted.iter().filter(is_admitted)).copied());
    if ranges.is_empty() {
        // All sources were swapped. To admit neither would cut everyone off.
        let is_ipv4 = rule.source_ranges[0].addr().is_ipv4();
        ranges.extend(wanted.iter().filter(|range| range.addr().is_ipv4() == is_ipv4));
    }
    ranges.extend(nat_ranges.iter().filter(is_admitted).filter(|range| !is_wanted(range)));
    // To the API no sources mean all.
    let has_other_sources = !rule.source_tags.is_empty() || !rule.source_service_accounts.is_empty();
    Some(match ranges.is_empty() && !has_other_sources {
        true => Firewall { disabled: true, ..rule.clone() },
        false => Firewall { source_ranges: Vec::from_iter(ranges), ..rule.clone() },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_with_no_range_left_still_admits_its_tags() {
        let mut rule = Firewall::new("projects/demo/global/firewalls/web".parse().unwrap());
        (rule.source_ranges, rule.source_tags) = (vec!["::/0".parse().unwrap()], vec!["client".into()]);
        let found = narrowed(&rule, &["10.2.0.0/16".parse().unwrap()], &[]);
        assert_eq!(found, Some(Firewall { source_ranges: Vec::new(), ..rule }));
    }

    #[test]
    fn a_rule_loses_what_is_not_wanted_and_gains_nothing_while_any_source_stays() {
        let ranges = |text: &str| Vec::from_iter(text.split_whitespace().map(|range| range.parse().unwrap()));
        for (admitted, wanted, expected) in [
            ("0.0.0.0/0", "10.1.0.0/16 fd20::/20", Some(("10.1.0.0/16", false))),
            ("10.1.0.0/16 10.2.0.0/16", "10.0.0.0/15 10.3.0.0/16", Some(("10.1.0.0/16", false))),
            ("10.1.0.0/16", "10.2.0.0/16", Some(("10.2.0.0/16", false))),
            ("::/0", "10.2.0.0/16", Some(("::/0", true))),
            ("10.1.0.0/16", "10.0.0.0/8", None),
        ] {
            let mut rule = Firewall::new("projects/demo/global/firewalls/web".parse().unwrap());
            rule.source_ranges = ranges(admitted);
            let found = narrowed(&rule, &ranges(wanted), &[]).map(|rule| (rule.source_ranges, rule.disabled));
            assert_eq!(found, expected.map(|(text, is_disabled)| (ranges(text), is_disabled)), "{admitted}");
        }
    }
}
