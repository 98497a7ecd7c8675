//! Which values a range has, and the offset of each.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use super::{ParseError, Value, value::decimal};

const MAX_HOST_BITS: u8 = 20;
/// Kubernetes uses no more of an IPv6 range, however wide.
const MAX_IPV6_ADDRESSES: usize = 1 << 16;
const SMALLEST_BAND: usize = 16;

/// A CIDR or a span of ports.
///
/// | Text | Values |
/// |---|---|
/// | `10.0.0.0/24`, from /12 to /30 | All but the network and broadcast addresses |
/// | `fd00::/112`, from /108 to /127 | All but the network address, and at most the first 65,535 |
/// | `30000-32767`, `30000+2767`, `30080` | Those ports |
/// | empty | None |
///
/// ```
/// let range: lbaddr::range::Range = "10.0.0.7/24".parse()?;
/// assert_eq!((range.to_string().as_str(), range.size()), ("10.0.0.0/24", 254));
/// # Ok::<(), lbaddr::range::ParseError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Range {
    base: Base,
    size: usize,
    band: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Base {
    Cidr(IpNet),
    LowestPort(u16),
}

impl Range {
    fn new(base: Base, size: usize) -> Self {
        let (span, share, largest) = match base {
            Base::Cidr(IpNet::V4(_)) => (size + 2, 16, 256),
            Base::Cidr(IpNet::V6(_)) => (size + 1, 16, 256),
            Base::LowestPort(_) => (size, 32, 128),
        };
        let band = if span <= SMALLEST_BAND { 0 } else { (span / share).clamp(SMALLEST_BAND, largest) };
        Self { base, size, band }
    }

    /// The number of values.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The CIDR, unless this is a range of ports.
    pub fn cidr(&self) -> Option<IpNet> {
        if let Base::Cidr(cidr) = self.base { Some(cidr) } else { None }
    }

    /// Whether `value` can be allocated from this range.
    pub fn contains(&self, value: impl Into<Value>) -> bool {
        self.offset_of(value.into()).is_some()
    }

    /// The lowest value, unless the range is empty.
    pub fn first(&self) -> Option<Value> {
        (self.size > 0).then(|| self.value_at(0))
    }

    /// The highest value, unless the range is empty.
    pub fn last(&self) -> Option<Value> {
        self.size.checked_sub(1).map(|offset| self.value_at(offset))
    }

    /// How many of the lowest values are left for callers who name them, until all the others are taken.
    pub fn static_band(&self) -> usize {
        self.band
    }

    /// What it hands out, in words.
    pub(super) fn kind(&self) -> &'static str {
        match self.base {
            Base::Cidr(IpNet::V4(_)) => "IPv4 addresses",
            Base::Cidr(IpNet::V6(_)) => "IPv6 addresses",
            Base::LowestPort(_) => "ports",
        }
    }

    /// CIDRs are compared whole, with the addresses that are never handed out.
    pub(super) fn overlaps(&self, other: Self) -> bool {
        match self.cidr().zip(other.cidr()) {
            Some((own, other)) => own.contains(&other) || other.contains(&own),
            None => self.first() <= other.last() && other.first() <= self.last(),
        }
    }

    #[inline]
    pub(super) fn offset_of(&self, value: Value) -> Option<usize> {
        let offset = match (self.base, value) {
            (Base::LowestPort(lowest), Value::Port(port)) => port.checked_sub(lowest)?.into(),
            (Base::Cidr(IpNet::V4(cidr)), Value::Ip(IpAddr::V4(ip))) => {
                ip.to_bits().checked_sub(cidr.addr().to_bits() + 1)?.try_into().ok()?
            }
            (Base::Cidr(IpNet::V6(cidr)), Value::Ip(IpAddr::V6(ip))) => {
                ip.to_bits().checked_sub(cidr.addr().to_bits() + 1)?.try_into().ok()?
            }
            _ => return None,
        };
        (offset < self.size).then_some(offset)
    }

    /// `offset` is below the size.
    #[inline]
    pub(super) fn value_at(&self, offset: usize) -> Value {
        match self.base {
            Base::LowestPort(lowest) => Value::Port(lowest + offset as u16),
            Base::Cidr(IpNet::V4(cidr)) => {
                Ipv4Addr::from_bits(cidr.addr().to_bits() + 1 + offset as u32).into()
            }
            Base::Cidr(IpNet::V6(cidr)) => {
                Ipv6Addr::from_bits(cidr.addr().to_bits() + 1 + offset as u128).into()
            }
        }
    }

    /// For a CIDR, whose usable part is not obvious.
    pub(super) fn describe_bounds(&self) -> String {
        match (self.base, self.first(), self.last()) {
            (Base::Cidr(_), Some(first), Some(last)) => format!(" ({first} to {last})"),
            _ => String::new(),
        }
    }

    fn parse_ports(text: &str) -> Result<Self, ParseError> {
        let bounds = if let Some((low, high)) = text.split_once('-') {
            decimal(low).zip(decimal(high))
        } else if let Some((low, more)) = text.split_once('+') {
            decimal(low).zip(decimal(more)).map(|(low, more): (u64, u64)| (low, low.saturating_add(more)))
        } else {
            decimal(text).map(|port| (port, port))
        };
        let cause = match bounds.map(|(low, high)| (u16::try_from(low), u16::try_from(high))) {
            Some((Ok(low), Ok(high))) if low <= high => {
                return Ok(Self::new(Base::LowestPort(low), usize::from(high - low) + 1));
            }
            Some((Ok(_), Ok(_))) => "ends before it starts",
            Some(_) => "goes past port 65535",
            None => "is neither a CIDR, such as 10.0.0.0/24, nor a port range, such as 30000-32767",
        };
        Err(ParseError::new(format!("{text:?} {cause}")))
    }
}

impl TryFrom<IpNet> for Range {
    type Error = ParseError;

    /// Host bits are cleared.
    fn try_from(cidr: IpNet) -> Result<Self, ParseError> {
        let (cidr, host_bits) = (cidr.trunc(), cidr.max_prefix_len() - cidr.prefix_len());
        if host_bits > MAX_HOST_BITS {
            let widest = cidr.max_prefix_len() - MAX_HOST_BITS;
            return Err(ParseError::new(format!("{cidr} is too wide: the limit is /{widest}")));
        }
        if cidr.addr().to_canonical() != cidr.addr() {
            return Err(ParseError::new(format!("{cidr} is IPv4 written as IPv6; write it as IPv4")));
        }
        let size = match cidr {
            IpNet::V4(_) => (1_usize << host_bits).saturating_sub(2),
            IpNet::V6(_) => MAX_IPV6_ADDRESSES.min(1 << host_bits) - 1,
        };
        if size == 0 {
            return Err(ParseError::new(format!("{cidr} is too narrow: it has no address to allocate")));
        }
        Ok(Self::new(Base::Cidr(cidr), size))
    }
}

impl FromStr for Range {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = text.trim();
        match text.split_once('/') {
            None if text.is_empty() => Ok(Self::new(Base::LowestPort(0), 0)),
            None => Self::parse_ports(text),
            Some((ip, prefix)) => {
                let cidr =
                    ip.parse().ok().zip(decimal(prefix)).and_then(|(ip, prefix)| IpNet::new(ip, prefix).ok());
                cidr.ok_or_else(|| ParseError::new(format!("{text:?} is not a CIDR, such as 10.0.0.0/24")))?
                    .try_into()
            }
        }
    }
}

/// The spelling that Kubernetes stores.
impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.base, self.last()) {
            (Base::Cidr(cidr), _) => cidr.fmt(f),
            (Base::LowestPort(lowest), Some(highest)) => write!(f, "{lowest}-{highest}"),
            (Base::LowestPort(_), None) => Ok(()),
        }
    }
}

impl Serialize for Range {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
