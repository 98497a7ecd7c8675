//! Reserved IPs.

use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

use super::Labels;
use crate::compute::{Kind, Link};

resource! {
    /// A reservation of one IP in a region.
    Address {
        /// The IP. Leave it out of an insert to let the cloud pick.
        #[serde(rename = "address", deserialize_with = "super::wire::ip")]
        ip: Option<IpAddr>,
        /// The API takes `None` as external.
        address_type: Option<AddressType>,
        /// Needed to have the cloud pick an IPv6 range.
        ip_version: Option<IpFamily>,
        /// 96, when an IPv6 range is promoted.
        prefix_length: Option<u8>,
        /// `NETLB` for an external IPv6 range that a load balancer will use.
        ipv6_endpoint_type: Option<String>,
        /// The subnet that the IP comes from.
        subnetwork: Option<Link>,
        /// What may use it. External addresses have none.
        purpose: Option<Purpose>,
        /// An internal address reads back as premium, but must be inserted with none.
        network_tier: Option<NetworkTier>,
        /// Set by the cloud.
        #[serde(skip_serializing)]
        status: Option<AddressStatus>,
        /// The resources that are using the IP. Set by the cloud.
        #[serde(skip_serializing)]
        users: Vec<User>,
        /// An insert may drop these; [`Update::labels`](crate::compute::Update::labels) sets them.
        labels: Labels,
        /// Set by the cloud.
        #[serde(skip_serializing)]
        label_fingerprint: Option<String>,
    }
}

impl Address {
    /// The type, with the API's default filled in.
    pub fn effective_type(&self) -> AddressType {
        self.address_type.clone().unwrap_or(AddressType::External)
    }

    /// The family of the IP, or of the one that is asked for.
    pub fn family(&self) -> IpFamily {
        self.ip.map(IpFamily::of).or(self.ip_version).unwrap_or(IpFamily::V4)
    }

    /// Whether several forwarding rules can use it at once.
    pub fn is_shared(&self) -> bool {
        self.purpose == Some(Purpose::SharedLoadBalancerVip)
    }
}

open_enum! {
    /// Where an address can be reached from.
    AddressType {
        /// From inside its VPC.
        Internal = "INTERNAL",
        /// From the internet.
        External = "EXTERNAL",
    }
}

open_enum! {
    /// What an internal address is for.
    Purpose {
        /// One VM or one forwarding rule.
        GceEndpoint = "GCE_ENDPOINT",
        /// Up to ten forwarding rules. IPv4 only.
        SharedLoadBalancerVip = "SHARED_LOADBALANCER_VIP",
    }
}

open_enum! {
    /// The network service tier.
    NetworkTier {
        /// Google's own network.
        Premium = "PREMIUM",
        /// The public internet.
        Standard = "STANDARD",
    }
}

open_enum! {
    /// How far a reservation has come.
    AddressStatus {
        /// Its insert is still running, and may fail.
        Reserving = "RESERVING",
        /// Nothing uses it.
        Reserved = "RESERVED",
        /// Something uses it.
        InUse = "IN_USE",
    }
}

/// IPv4 or IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum IpFamily {
    /// IPv6.
    #[serde(rename = "IPV6")]
    V6 = 6,
    /// IPv4, which is also what the API means when it does not say.
    #[serde(rename = "IPV4", other)]
    V4 = 4,
}

impl IpFamily {
    /// The family of `ip`.
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for IpFamily {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

/// Something that is using an address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
#[non_exhaustive]
pub enum User {
    /// A Compute Engine resource.
    Resource(Link),
    /// Something of another service, as the API names it.
    Other(String),
}

impl User {
    /// The user's link, if it is a forwarding rule.
    pub fn as_rule(&self) -> Option<&Link> {
        match self {
            Self::Resource(link) if *link.kind() == Kind::ForwardingRule => Some(link),
            _ => None,
        }
    }
}

impl From<String> for User {
    fn from(text: String) -> Self {
        text.parse().map_or(Self::Other(text), Self::Resource)
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource(link) => f.write_str(&link.describe()),
            Self::Other(text) => write!(f, "{text:?}"),
        }
    }
}
