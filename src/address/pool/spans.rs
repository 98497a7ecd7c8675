//! Sets of IPs as runs of numbers, so that a pool of 2^32 ranges costs no more than one of six. No I/O.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

use crate::compute::{IPV6_PREFIX_LEN, IpFamily};

const IPV6_HOST_BITS: u8 = 128 - IPV6_PREFIX_LEN;
const FIRST_IPV6_SLOT: u128 = 1 << IPV6_PREFIX_LEN;

/// A number for each IPv4 address, and above those one for each IPv6 /96.
pub(super) fn slot(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => FIRST_IPV6_SLOT + (ip.to_bits() >> IPV6_HOST_BITS),
    }
}

pub(super) fn ip_at(slot: u128) -> IpAddr {
    match slot.checked_sub(FIRST_IPV6_SLOT) {
        None => Ipv4Addr::from_bits(slot as u32).into(),
        Some(prefix) => Ipv6Addr::from_bits(prefix << IPV6_HOST_BITS).into(),
    }
}

/// The slots from `first` to `last`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Span {
    pub first: u128,
    pub last: u128,
}

impl Span {
    pub(super) fn of_cidr(cidr: IpNet) -> Self {
        Self { first: slot(cidr.network()), last: slot(cidr.broadcast()) }
    }

    /// The cloud keeps two IPv4 addresses, or one /96, at each end. What is left may be empty.
    pub(super) fn usable_in_subnet(range: IpNet) -> Self {
        let (Self { first, last }, kept) = (Self::of_cidr(range), if range.addr().is_ipv4() { 2 } else { 1 });
        Self { first: first + kept, last: last.saturating_sub(kept) }
    }

    pub(super) fn family(self) -> IpFamily {
        IpFamily::of(ip_at(self.first))
    }

    pub(super) fn contains(self, slot: u128) -> bool {
        (self.first..=self.last).contains(&slot)
    }

    pub(super) fn overlap(self, other: Self) -> Option<Self> {
        let (first, last) = (self.first.max(other.first), self.last.min(other.last));
        (first <= last).then_some(Self { first, last })
    }

    fn len(self) -> u128 {
        self.last - self.first + 1
    }
}

/// As a CIDR if it is one.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, narrowest) =
            (ip_at(self.first), if self.family() == IpFamily::V4 { 32 } else { IPV6_PREFIX_LEN });
        match IpNet::new(first, narrowest - self.len().ilog2() as u8) {
            Ok(cidr) if Self::of_cidr(cidr) == *self => cidr.fmt(f),
            _ => write!(f, "{first}-{}", ip_at(self.last)),
        }
    }
}

/// Rising, with a gap between each and the next.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Spans(Vec<Span>);

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans = Vec::from_iter(spans);
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let touches = next.first <= kept.last + 1;
            if touches {
                kept.last = kept.last.max(next.last);
            }
            touches
        });
        Self(spans)
    }
}

impl Spans {
    pub(super) fn iter(&self) -> impl Iterator<Item = Span> {
        self.0.iter().copied()
    }

    /// The number of slots.
    pub(super) fn len(&self) -> u128 {
        self.iter().map(Span::len).sum()
    }

    pub(super) fn nth(&self, mut index: u128) -> Option<u128> {
        for span in self.iter() {
            match index.checked_sub(span.len()) {
                Some(rest) => index = rest,
                None => return Some(span.first + index),
            }
        }
        None
    }

    pub(super) fn overlapping(&self, span: Span) -> impl Iterator<Item = Span> {
        let from = self.0.partition_point(|own| own.last < span.first);
        self.0[from..].iter().map_while(move |own| own.overlap(span))
    }

    pub(super) fn without(&self, taken: &Self) -> Self {
        let mut left = Vec::new();
        for Span { mut first, last } in self.iter() {
            for cut in taken.overlapping(Span { first, last }) {
                left.extend((first < cut.first).then(|| Span { first, last: cut.first - 1 }));
                first = cut.last + 1;
            }
            left.extend((first <= last).then_some(Span { first, last }));
        }
        Self(left)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::{Span, Spans};

    fn runs() -> impl Strategy<Value = Vec<(u128, u128)>> {
        prop::collection::vec((0..60_u128, 0..9_u128), 0..6)
    }

    proptest! {
        #[test]
        fn spans_subtract_as_plain_sets_do(all in runs(), taken in runs()) {
            let spans = |runs: &[_]| Spans::from_iter(runs.iter().map(|&(first, more)| Span { first, last: first + more }));
            let set = |runs: &[(u128, u128)]| BTreeSet::from_iter(runs.iter().flat_map(|&(first, more)| first..=first + more));
            let (left, expected) = (spans(&all).without(&spans(&taken)), Vec::from_iter(&set(&all) - &set(&taken)));
            prop_assert_eq!(left.len(), expected.len() as u128);
            prop_assert_eq!(Vec::from_iter((0..).map_while(|index| left.nth(index))), expected);
        }
    }
}
