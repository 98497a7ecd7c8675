//! The ports that a load balancer serves.

use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::compute::{IpProtocol, ParseError, PortRange};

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
    pub(super) const ALL: [Self; 2] = [Self::Tcp, Self::Udp];

    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }

    pub(super) fn in_api(self) -> IpProtocol {
        match self {
            Self::Tcp => IpProtocol::Tcp,
            Self::Udp => IpProtocol::Udp,
        }
    }
}

/// One port of one protocol, or all of its ports. It parses from `80`, `53/udp`, `all` and `all/udp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    protocol: Protocol,
    number: Option<u16>,
}

impl Port {
    /// A TCP port.
    pub fn tcp(number: u16) -> Self {
        Self { protocol: Protocol::Tcp, number: Some(number) }
    }

    /// A UDP port.
    pub fn udp(number: u16) -> Self {
        Self { protocol: Protocol::Udp, number: Some(number) }
    }

    /// Every port of a protocol.
    pub fn all(protocol: Protocol) -> Self {
        Self { protocol, number: None }
    }

    pub(super) fn number(self) -> Option<u16> {
        self.number
    }
}

impl FromStr for Port {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let protocol = Protocol::ALL
            .into_iter()
            .find(|known| protocol.trim().eq_ignore_ascii_case(known.as_str()))
            .ok_or_else(|| ParseError::new("port", text, "the protocol must be tcp or udp"))?;
        if number.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::all(protocol));
        }
        let invalid =
            || ParseError::new("port", text, "write a number from 1 to 65535, like 80 or 53/udp, or `all`");
        Ok(Self { protocol, number: Some(parse_number(number.trim()).ok_or_else(invalid)?) })
    }
}

/// A leading zero is refused, because some YAML tools read it as octal.
pub(super) fn parse_number(text: &str) -> Option<u16> {
    text.starts_with(|first| matches!(first, '1'..='9')).then(|| text.parse().ok())?
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = self.number.map_or("all".into(), |number| number.to_string());
        write!(f, "{number}/{}", self.protocol.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ports(pub BTreeSet<Port>);

impl Ports {
    pub(super) fn protocols(&self) -> impl Iterator<Item = Protocol> {
        Protocol::ALL.into_iter().filter(|protocol| self.0.iter().any(|port| port.protocol == *protocol))
    }

    /// The ports of one of the [`protocols`](Self::protocols). Empty means all, as it does in the API.
    pub(super) fn of(&self, protocol: Protocol) -> Vec<PortRange> {
        let ports = self.0.iter().filter(|port| port.protocol == protocol);
        ports.map(|port| port.number.map(PortRange::from)).collect::<Option<_>>().unwrap_or_default()
    }

    pub(super) fn lowest_tcp(&self) -> Option<u16> {
        self.0.iter().filter(|port| port.protocol == Protocol::Tcp).find_map(|port| port.number)
    }
}
