//! VMs.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::compute::Link;

resource! {
    /// A VM.
    Instance {
        /// Its interfaces, the primary one first.
        network_interfaces: Vec<NetworkInterface>,
        /// Its network tags.
        tags: Tags,
        /// The account that it runs as, if any. The API allows one.
        service_accounts: Vec<ServiceAccount>,
        /// Whether it takes packets that are addressed to others, as a next hop must.
        can_ip_forward: bool,
        /// Set by the cloud.
        #[serde(skip_serializing)]
        status: Option<InstanceStatus>,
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
    /// Its IP families. The API takes `None` as only IPv4.
    #[serde(rename = "stackType", skip_serializing_if = "Option::is_none")]
    pub stack_type: Option<StackType>,
    /// The start of its internal IPv6 range.
    #[serde(
        rename = "ipv6Address",
        skip_serializing_if = "Option::is_none",
        deserialize_with = "super::wire::ip"
    )]
    pub ipv6: Option<IpAddr>,
    /// Further IPv4 ranges that are routed to it, such as those of a node's Pods.
    #[serde(rename = "aliasIpRanges", skip_serializing_if = "Vec::is_empty")]
    pub alias_ranges: Vec<AliasRange>,
}

/// A further range of an interface.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct AliasRange {
    /// The range.
    #[serde(deserialize_with = "super::wire::lenient")]
    pub ip_cidr_range: Option<IpNet>,
}

open_enum! {
    /// The IP families of an interface.
    StackType {
        /// Only IPv4.
        Ipv4Only = "IPV4_ONLY",
        /// Both.
        DualStack = "IPV4_IPV6",
        /// Only IPv6.
        Ipv6Only = "IPV6_ONLY",
    }
}

/// The network tags by which firewall rules and routes pick a VM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Tags {
    /// The tags.
    pub items: Vec<String>,
}

/// The identity of a VM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServiceAccount {
    /// The account's address.
    pub email: String,
}

impl ServiceAccount {
    /// The account with this address.
    pub fn new(email: impl Into<String>) -> Self {
        Self { email: email.into() }
    }
}

open_enum! {
    /// Where a VM is in its life.
    InstanceStatus {
        /// It runs.
        Running = "RUNNING",
        /// It is stopped.
        Terminated = "TERMINATED",
    }
}

/// A member of an instance group.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct GroupMember {
    /// The VM.
    pub instance: Link,
    /// Whether it runs.
    pub status: Option<InstanceStatus>,
}

impl GroupMember {
    /// A member with this status.
    pub fn new(instance: Link, status: InstanceStatus) -> Self {
        Self { instance, status: Some(status) }
    }
}
