//! Sets of port numbers.

use std::fmt;

use crate::{
    compute::{Firewall, ForwardingRule, IpProtocol, PortRange, ingress},
    text::listed,
};

/// Sorted runs, none touching another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PortSet(Vec<(u16, u16)>);

impl PortSet {
    /// As the API reads a list of ports: empty means all.
    pub(crate) fn of(ranges: &[PortRange]) -> Self {
        match ranges {
            [] => Self(vec![(1, u16::MAX)]),
            ranges => Self::joined(ranges.iter().map(|range| (range.first(), range.last())).collect()),
        }
    }

    pub(crate) fn union(sets: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(sets.into_iter().flat_map(|set| set.0).collect())
    }

    fn joined(mut runs: Vec<(u16, u16)>) -> Self {
        runs.sort_unstable();
        runs.dedup_by(|next, run| {
            let touches = next.0 <= run.1.saturating_add(1);
            run.1 = if touches { run.1.max(next.1) } else { run.1 };
            touches
        });
        Self(runs)
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        let pairs = self
            .0
            .iter()
            .flat_map(|one| other.0.iter().map(|other| (one.0.max(other.0), one.1.min(other.1))));
        Self(pairs.filter(|(first, last)| first <= last).collect())
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        let starts = [Some(0)].into_iter().chain(other.0.iter().map(|run| run.1.checked_add(1)));
        let ends = other.0.iter().map(|run| run.0.checked_sub(1)).chain([Some(u16::MAX)]);
        self.and(&Self(starts.zip(ends).filter_map(|(start, end)| start.zip(end)).collect()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|(first, last)| (*first..=*last).contains(&port))
    }

    /// As the API takes a set that is not empty: no range means all.
    pub(crate) fn ranges(&self) -> Vec<PortRange> {
        match self.0.as_slice() {
            [(1, u16::MAX)] => Vec::new(),
            runs => runs.iter().filter_map(|(first, last)| PortRange::new(*first, *last)).collect(),
        }
    }

    /// The ports of a protocol that a firewall rule admits or denies.
    pub(crate) fn of_firewall(rule: &Firewall, protocol: &str) -> Self {
        if rule.disabled {
            return Self::default();
        }
        let entries = ingress::entries(rule).filter(|entry| ingress::covers_protocol(entry, protocol));
        Self::union(entries.map(|entry| Self::of(&entry.ports)))
    }

    /// The ports of a protocol, spelled as in a firewall rule, that these forwarding rules take.
    pub(crate) fn forwarded<'a>(rules: impl IntoIterator<Item = &'a ForwardingRule>, protocol: &str) -> Self {
        let carries = |rule: &&ForwardingRule| match rule.protocol.as_ref().unwrap_or(&IpProtocol::Tcp) {
            IpProtocol::L3Default => true,
            its => its.as_str().eq_ignore_ascii_case(protocol),
        };
        Self::union(rules.into_iter().filter(carries).map(|rule| Self::of(&rule.ports)))
    }

    pub(crate) fn ports(&self) -> impl Iterator<Item = u16> {
        self.0.iter().flat_map(|(first, last)| *first..=*last)
    }
}

/// Prints as `port 80`, `ports 80, 8000-8100` or `all ports`.
impl fmt::Display for PortSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let run = |(first, last): &(u16, u16)| {
            if first == last { first.to_string() } else { format!("{first}-{last}") }
        };
        match self.0.as_slice() {
            [(1, u16::MAX)] => f.write_str("all ports"),
            [(first, last)] if first == last => write!(f, "port {first}"),
            runs => {
                let more = if runs.len() > SHOWN { " and more" } else { "" };
                write!(f, "ports {}{more}", listed(runs.iter().take(SHOWN).map(run)))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn sets() -> impl Strategy<Value = PortSet> {
        let run = (prop_oneof![0..20u16, 65_520..=u16::MAX], 0..5u16)
            .prop_map(|(first, more)| (first, first.saturating_add(more)));
        prop::collection::vec(run, 0..5).prop_map(PortSet::joined)
    }

    proptest! {
        #[test]
        fn it_agrees_with_a_plain_set(one in sets(), other in sets()) {
            let plain = |set: &PortSet| set.ports().collect::<BTreeSet<_>>();
            prop_assert_eq!(plain(&one.and(&other)), &plain(&one) & &plain(&other));
            prop_assert_eq!(plain(&one.without(&other)), &plain(&one) - &plain(&other));
            prop_assert_eq!(plain(&PortSet::union([one.clone(), other.clone()])), &plain(&one) | &plain(&other));
        }
    }
}
