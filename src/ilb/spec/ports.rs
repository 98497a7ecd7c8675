//! The ports that a load balancer serves.

use std::{collections::BTreeSet, fmt, ops::RangeInclusive, str::FromStr};

use crate::compute::{IpProtocol, ParseError, PortRange};

/// What a firewall rule takes, a range counting as one.
pub(crate) const MAX_PORTS: usize = 256;

/// A protocol that a load balancer can carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

impl Protocol {
    pub(crate) const ALL: [Self; 2] = [Self::Tcp, Self::Udp];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }

    pub(crate) fn in_api(self) -> IpProtocol {
        match self {
            Self::Tcp => IpProtocol::Tcp,
            Self::Udp => IpProtocol::Udp,
        }
    }
}

/// One port of one protocol, a range of them, or all. It parses from `80`, `53/udp`, `8000-8100`, `all` and
/// `all/udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    protocol: Protocol,
    /// The first and the last. `None` is all.
    ends: Option<(u16, u16)>,
}

impl Port {
    /// A TCP port.
    pub fn tcp(number: u16) -> Self {
        Self::tcp_range(number..=number)
    }

    /// A UDP port.
    pub fn udp(number: u16) -> Self {
        Self::udp_range(number..=number)
    }

    /// A range of TCP ports.
    pub fn tcp_range(numbers: RangeInclusive<u16>) -> Self {
        Self { protocol: Protocol::Tcp, ends: Some(numbers.into_inner()) }
    }

    /// A range of UDP ports.
    pub fn udp_range(numbers: RangeInclusive<u16>) -> Self {
        Self { protocol: Protocol::Udp, ends: Some(numbers.into_inner()) }
    }

    /// Every port of a protocol.
    pub fn all(protocol: Protocol) -> Self {
        Self { protocol, ends: None }
    }

    /// Its protocol.
    pub fn protocol(self) -> Protocol {
        self.protocol
    }

    /// Its numbers. `None` is all.
    pub fn range(self) -> Option<PortRange> {
        self.ends.and_then(|(first, last)| PortRange::new(first.min(last), last))
    }

    pub(crate) fn is_valid(self) -> bool {
        self.ends.is_none_or(|(first, last)| 0 < first && first <= last)
    }
}

impl FromStr for Port {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |rule| ParseError::new("port", text, rule);
        let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let protocol = Protocol::ALL
            .into_iter()
            .find(|known| protocol.trim().eq_ignore_ascii_case(known.as_str()))
            .ok_or_else(|| invalid("the protocol must be tcp or udp"))?;
        if numbers.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::all(protocol));
        }
        let (first, last) = numbers.split_once('-').unwrap_or((numbers, numbers));
        match parse_number(first.trim()).zip(parse_number(last.trim())) {
            None => Err(invalid("write numbers from 1 to 65535, like 80, 53/udp or 8000-8100, or `all`")),
            Some((first, last)) if first > last => Err(invalid("write the lower number first")),
            ends => Ok(Self { protocol, ends }),
        }
    }
}

/// A leading zero is refused, because some YAML tools read it as octal.
pub(crate) fn parse_number(text: &str) -> Option<u16> {
    text.starts_with(|first| matches!(first, '1'..='9')).then(|| text.parse().ok())?
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = self.range().map_or("all".into(), |range| range.to_string());
        write!(f, "{numbers}/{}", self.protocol.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ports(pub BTreeSet<Port>);

impl Ports {
    /// With no overlaps. Neighbours are joined only if there are too many, so a firewall rule lists what was written.
    pub(crate) fn tidied(&self) -> Self {
        let distinct = self.joined(0);
        if distinct.0.len() <= MAX_PORTS { distinct } else { self.joined(1) }
    }

    /// Joins each range to the one before, if it starts at most `reach` after that one's end.
    fn joined(&self, reach: u16) -> Self {
        let mut runs: Vec<Port> = Vec::new();
        for port in &self.0 {
            match (runs.last_mut(), port.ends) {
                (Some(Port { protocol, ends: Some((_, end)) }), Some((first, last)))
                    if *protocol == port.protocol && first <= end.saturating_add(reach) =>
                {
                    *end = last.max(*end);
                }
                _ => runs.push(*port),
            }
        }
        Self(runs.into_iter().collect())
    }

    pub(crate) fn protocols(&self) -> impl Iterator<Item = Protocol> {
        Protocol::ALL.into_iter().filter(|protocol| self.0.iter().any(|port| port.protocol == *protocol))
    }

    /// The ports of one of the [`protocols`](Self::protocols), for a firewall rule. Empty means all, as it does in
    /// the API.
    pub(crate) fn of(&self, protocol: Protocol) -> Vec<PortRange> {
        let ports = self.0.iter().filter(|port| port.protocol == protocol);
        ports.map(|port| port.range()).collect::<Option<_>>().unwrap_or_default()
    }

    pub(crate) fn lowest_tcp(&self) -> Option<u16> {
        self.0.iter().filter(|port| port.protocol == Protocol::Tcp).find_map(|port| Some(port.ends?.0))
    }
}

/// How ports are spread over forwarding rules, whose ports cannot change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Forwarding {
    /// One rule for each protocol, with just its ports, or all if they are more than five. An edit of the ports makes
    /// the rule again, which interrupts traffic. To choose this is to consent to that.
    Exact,
    /// A new port gets a further rule on the same IP. A dropped port is closed at the firewall, and its rule goes
    /// when none of its ports is wanted.
    #[default]
    Additive,
    /// One rule for all ports of each protocol. The firewall admits those listed.
    All,
}
