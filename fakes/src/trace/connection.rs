//! What is traced.

use std::{fmt, net::IpAddr};

use lbaddr::compute::{Link, ResourceName};

pub(super) const TCP: u8 = 6;
pub(super) const UDP: u8 = 17;

/// The number of a protocol, from its name as a firewall rule spells it, or from that number.
pub(crate) fn protocol_number(text: &str) -> Option<u8> {
    match text {
        "tcp" => Some(TCP),
        "udp" => Some(UDP),
        "icmp" => Some(1),
        "esp" => Some(50),
        "ah" => Some(51),
        "ipip" => Some(94),
        "sctp" => Some(132),
        number => number.parse().ok(),
    }
}

/// Where a connection comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// An IP. If a VM of the balancer's network has it, that VM is the client.
    Ip(IpAddr),
    /// A VM, through its interface in the balancer's network.
    Vm(Link),
    /// An endpoint that [`FakeCloud::connect`](crate::FakeCloud::connect) made. Give the published rule's IP as
    /// the destination.
    Consumer(Link),
}

impl From<IpAddr> for Source {
    fn from(ip: IpAddr) -> Self {
        Self::Ip(ip)
    }
}

impl From<Link> for Source {
    fn from(vm: Link) -> Self {
        Self::Vm(vm)
    }
}

/// A new connection to an internal load balancer, for [`FakeCloud::trace`](crate::FakeCloud::trace).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub(super) source: Source,
    pub(super) ip: IpAddr,
    pub(super) protocol: u8,
    pub(super) port: Option<u16>,
    pub(super) region: Option<ResourceName>,
    pub(super) network: Option<Link>,
}

impl Connection {
    /// One to a TCP port.
    pub fn tcp(source: impl Into<Source>, ip: IpAddr, port: u16) -> Self {
        Self::new(source, ip, TCP, Some(port))
    }

    /// One to a UDP port.
    pub fn udp(source: impl Into<Source>, ip: IpAddr, port: u16) -> Self {
        Self::new(source, ip, UDP, Some(port))
    }

    /// One of the IP protocol with this number, such as 1 for ICMP.
    pub fn new(source: impl Into<Source>, ip: IpAddr, protocol: u8, port: Option<u16>) -> Self {
        Self { source: source.into(), ip, protocol, port, region: None, network: None }
    }

    /// Puts the client in a region. Otherwise it is in that of its subnet, or with none, in the balancer's.
    #[must_use]
    pub fn from_region(self, region: ResourceName) -> Self {
        Self { region: Some(region), ..self }
    }

    /// Says which network is meant, where several have the IP. Otherwise it is one that has the client too.
    #[must_use]
    pub fn in_network(self, network: Link) -> Self {
        Self { network: Some(network), ..self }
    }
}

/// Prints like `10.0.0.9 to 10.128.0.50, TCP port 80`.
impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Ip(ip) => write!(f, "{ip}"),
            Source::Vm(vm) => f.write_str(&vm.describe()),
            Source::Consumer(endpoint) => write!(f, "{endpoint}"),
        }?;
        self.region.as_ref().map_or(Ok(()), |region| write!(f, " in {region}"))?;
        match self.protocol {
            TCP => write!(f, " to {}, TCP", self.ip),
            UDP => write!(f, " to {}, UDP", self.ip),
            number => write!(f, " to {}, protocol {number}", self.ip),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, " port {port}"))
    }
}
