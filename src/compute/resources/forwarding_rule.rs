//! The front end of a load balancer.

use std::{fmt, net::IpAddr, str::FromStr};

use super::{IpFamily, Labels, NetworkTier, OtherFields};
use crate::compute::{Link, ParseError, serde_as_text};

resource! {
    /// Sends the traffic for one IP, protocol and set of ports to a backend service.
    ForwardingRule {
        /// The IP. Left out of an insert, the cloud picks an ephemeral one.
        #[serde(rename = "IPAddress", serialize_with = "super::wire::rule_ip", deserialize_with = "super::wire::ip")]
        ip: Option<IpAddr>,
        /// The IP's family.
        ip_version: Option<IpFamily>,
        /// The protocol that it forwards.
        #[serde(rename = "IPProtocol")]
        protocol: Option<IpProtocol>,
        /// At most five ports.
        ports: Vec<PortRange>,
        /// Forwards every port; excludes `ports`.
        all_ports: bool,
        /// The kind of load balancer.
        load_balancing_scheme: Option<Scheme>,
        /// Where the traffic goes.
        #[serde(deserialize_with = "super::wire::lenient")]
        backend_service: Option<Link>,
        /// The VPC.
        #[serde(deserialize_with = "super::wire::lenient")]
        network: Option<Link>,
        /// The subnet of the IP.
        subnetwork: Option<Link>,
        /// Must be premium for an internal rule, whatever the project's default.
        network_tier: Option<NetworkTier>,
        /// Whether clients in other regions can reach it.
        allow_global_access: bool,
        /// An insert may drop these; [`Update::labels`](crate::compute::Update::labels) sets them.
        labels: Labels,
        /// Set by the cloud.
        #[serde(skip_serializing)]
        label_fingerprint: Option<String>,
        /// The first label of its internal DNS name. It cannot change.
        service_label: Option<String>,
        /// Its internal DNS name, if it has a label. Set by the cloud.
        #[serde(skip_serializing)]
        service_name: Option<String>,
        /// What else the API returned, apart from what only it sets.
        #[serde(flatten, deserialize_with = "OtherFields::writable")]
        other: OtherFields,
    }
}

open_enum! {
    /// The protocol of a forwarding rule or a backend service.
    IpProtocol {
        /// TCP.
        Tcp = "TCP",
        /// UDP.
        Udp = "UDP",
        /// Every protocol, on a rule.
        L3Default = "L3_DEFAULT",
        /// Every protocol, on a backend service.
        Unspecified = "UNSPECIFIED",
    }
}

open_enum! {
    /// The kind of load balancer that a rule or a backend service belongs to.
    Scheme {
        /// Internal passthrough.
        Internal = "INTERNAL",
        /// Internal proxy.
        InternalManaged = "INTERNAL_MANAGED",
        /// External passthrough.
        External = "EXTERNAL",
    }
}

/// One port, or a run of ports, spelled `80` or `80-90`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    /// The ports from `first` to `last`, unless `last` is the lower.
    pub fn new(first: u16, last: u16) -> Option<Self> {
        (first <= last).then_some(Self { first, last })
    }

    /// The lowest port.
    pub fn first(self) -> u16 {
        self.first
    }

    /// The highest port.
    pub fn last(self) -> u16 {
        self.last
    }

    /// Whether `port` is one of them.
    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }

    /// Whether the two have a port in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

impl From<u16> for PortRange {
    fn from(port: u16) -> Self {
        Self { first: port, last: port }
    }
}

impl FromStr for PortRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(ParseError::new("port range", text, "write it like 80 or 80-90")),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "{}", self.first)
        } else {
            write!(f, "{}-{}", self.first, self.last)
        }
    }
}

serde_as_text!(PortRange);
