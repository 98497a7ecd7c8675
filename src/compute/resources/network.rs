//! What a load balancer is built on: networks, subnets, VMs and quotas.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::IpFamily;
use crate::compute::Link;

resource! {
    /// A VPC.
    Network {
        /// Whether the cloud gives it a subnet in every region.
        auto_create_subnetworks: Option<bool>,
    }
}

resource! {
    /// A VPC's ranges of IPs in one region.
    Subnetwork {
        /// The VPC.
        network: Option<Link>,
        /// The primary IPv4 range.
        #[serde(deserialize_with = "super::wire::lenient")]
        ip_cidr_range: Option<IpNet>,
        /// The internal IPv6 range.
        #[serde(deserialize_with = "super::wire::lenient")]
        internal_ipv6_prefix: Option<IpNet>,
        /// The external IPv6 range.
        #[serde(deserialize_with = "super::wire::lenient")]
        external_ipv6_prefix: Option<IpNet>,
    }
}

impl Subnetwork {
    /// The range that internal addresses of `family` come from.
    pub fn internal_range(&self, family: IpFamily) -> Option<IpNet> {
        match family {
            IpFamily::V4 => self.ip_cidr_range,
            IpFamily::V6 => self.internal_ipv6_prefix,
        }
    }
}

resource! {
    /// A VM.
    Instance {
        /// Its interfaces, the primary one first.
        network_interfaces: Vec<NetworkInterface>,
    }
}

/// A VM's place in one VPC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NetworkInterface {
    /// The VPC.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "super::wire::lenient")]
    pub network: Option<Link>,
    /// The subnet.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "super::wire::lenient")]
    pub subnetwork: Option<Link>,
    /// The primary IPv4 address.
    #[serde(
        rename = "networkIP",
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::wire::ip"
    )]
    pub ip: Option<IpAddr>,
}

/// A limit on a number of resources in a region.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Quota {
    /// What is counted, such as `INTERNAL_ADDRESSES`.
    pub metric: String,
    /// How many are allowed.
    pub limit: f64,
    /// How many there are.
    pub usage: f64,
}
