//! Blocks of a subnet that IPs are picked from. The cloud is the only record of which are taken.

mod occupants;
mod picker;
mod spans;

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::{Serialize, Serializer};

pub use self::occupants::Occupant;
use self::spans::{Span, Spans, slot};
pub(crate) use self::{occupants::Occupants, picker::Picker};
use crate::{
    compute::{
        IPV6_PREFIX_LEN, IpFamily, ParseError, Subnetwork, parse_cidr_with_host_bits, parse_ip,
        refuse_host_bits,
    },
    text::listed,
};

/// The IPs that a new address may get: CIDRs or `FIRST-LAST` spans inside one subnet, between commas.
///
/// Every IP of a block counts, but for those that the cloud keeps at each end of the subnet. IPv6 counts in /96s.
///
/// ```
/// let pool: lbaddr::address::Pool = "10.128.4.0/26, 10.128.5.10-10.128.5.19".parse()?;
/// assert!(pool.contains("10.128.4.0".parse()?) && !pool.contains("10.128.5.20".parse()?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pool(Spans);

impl Pool {
    pub(crate) const MAX_BLOCKS: usize = 1000;

    pub(crate) fn blocks(&self) -> usize {
        self.0.iter().count()
    }

    /// Whether `ip` is in one of its blocks.
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.iter().any(|span| span.contains(slot(ip)))
    }

    /// All the IPs of `pools`, unless there is no pool.
    pub(crate) fn union<'a>(pools: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        Self::of(pools.into_iter().flat_map(|pool| pool.0.iter()).collect())
    }

    #[cfg(feature = "controller")]
    pub(crate) fn of_ips(ips: &[IpAddr]) -> Option<Self> {
        Self::of(ips.iter().map(|ip| Span { first: slot(*ip), last: slot(*ip) }).collect())
    }

    /// The IPs of `subnet` that are not its own, in each family in which the subnet can give any. `None` if there
    /// is no such family.
    #[cfg(feature = "controller")]
    pub(crate) fn rest_of(&self, subnet: &Subnetwork) -> Option<Self> {
        let ranges =
            [IpFamily::V4, IpFamily::V6].into_iter().filter_map(|family| subnet.internal_range(family));
        Self::of(Spans::from_iter(ranges.map(Span::usable_in_subnet)).without(&self.0))
    }

    #[cfg(feature = "controller")]
    pub(crate) fn overlaps(&self, subnet: &Subnetwork) -> bool {
        [IpFamily::V4, IpFamily::V6].into_iter().any(|family| self.usable(subnet, family).len() > 0)
    }

    fn of(spans: Spans) -> Option<Self> {
        (spans.len() > 0).then_some(Self(spans))
    }

    pub(crate) fn of_family(&self, family: IpFamily) -> Option<Self> {
        Self::of(self.0.iter().filter(|span| span.family() == family).collect())
    }

    /// The family of a new address that names none.
    pub(crate) fn default_family(&self) -> IpFamily {
        if self.of_family(IpFamily::V4).is_some() { IpFamily::V4 } else { IpFamily::V6 }
    }

    /// Whether it has blocks of `range`'s family, and all of them are inside it.
    pub(crate) fn fits(&self, range: IpNet) -> bool {
        let whole = Span::of_cidr(range);
        self.of_family(whole.family())
            .is_some_and(|own| own.0.iter().all(|span| span.overlap(whole) == Some(span)))
    }

    /// Its IPs of `family` that `subnet` can give.
    fn usable(&self, subnet: &Subnetwork, family: IpFamily) -> Spans {
        let usable = subnet.internal_range(family).map(Span::usable_in_subnet);
        self.0.iter().filter_map(|span| span.overlap(usable?)).collect()
    }
}

fn parse_block(text: &str) -> Result<Span, ParseError> {
    let refuse = |rule: &str| ParseError::new("pool", text, rule);
    let malformed = |_| refuse("write it like 10.128.4.0/26 or 10.128.4.10-10.128.4.19");
    let (first, last) = match text.split_once('-') {
        Some((first, last)) => {
            (parse_ip(first.trim()).map_err(malformed)?, parse_ip(last.trim()).map_err(malformed)?)
        }
        None => {
            let cidr = parse_cidr_with_host_bits(text).map_err(malformed)?;
            refuse_host_bits(cidr)?;
            if text.contains('/') && cidr.prefix_len() > IPV6_PREFIX_LEN {
                return Err(refuse("IPv6 is handed out in /96s, so a block is a /96 or wider"));
            }
            (cidr.network(), cidr.broadcast())
        }
    };
    let span = Span { first: slot(first), last: slot(last) };
    if first.is_ipv4() != last.is_ipv4() {
        Err(refuse("its ends are of two families"))
    } else if first > last {
        Err(refuse("it ends before it starts"))
    } else if spans::ip_at(span.first) != first {
        Err(refuse("IPv6 is handed out in /96s, so a block starts where one does"))
    } else {
        Ok(span)
    }
}

impl FromStr for Pool {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let blocks = text.trim().trim_end_matches(',').split(',');
        if blocks.clone().count() > Self::MAX_BLOCKS {
            return Err(ParseError::new("pool", text, format!("the limit is {} blocks", Self::MAX_BLOCKS)));
        }
        blocks.map(|block| parse_block(block.trim())).collect::<Result<_, _>>().map(Self)
    }
}

/// Blocks are sorted, and joined where they touch.
impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&listed(self.0.iter()))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({self})")
    }
}

impl Serialize for Pool {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
