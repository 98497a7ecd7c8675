//! VPC firewall rules.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{OtherFields, PortRange};
use crate::compute::Link;

resource! {
    /// Admits or denies traffic to the VMs of a VPC. It lives in the VPC's project.
    Firewall {
        /// The VPC.
        network: Option<Link>,
        /// The protocols and ports that it admits.
        allowed: Vec<Allowed>,
        /// Where the traffic may come from. Empty means anywhere.
        #[serde(deserialize_with = "super::wire::ranges")]
        source_ranges: Vec<IpNet>,
        /// The tags of VMs that it also admits.
        source_tags: Vec<String>,
        /// The service accounts of VMs that it also admits.
        source_service_accounts: Vec<String>,
        /// Where the traffic may be addressed to. Empty means any IP of the VM.
        #[serde(deserialize_with = "super::wire::ranges")]
        destination_ranges: Vec<IpNet>,
        /// The VMs that it applies to. Empty means all.
        target_tags: Vec<String>,
        /// Whether it is switched off.
        disabled: bool,
        /// The service accounts of the VMs that it applies to. Excludes tags of either kind.
        target_service_accounts: Vec<String>,
        /// The protocols and ports that it denies. Excludes `allowed`.
        denied: Vec<Allowed>,
        /// The lowest number that matches decides, and on a tie a denial wins.
        priority: Option<u16>,
        /// Which way the traffic goes. It cannot change.
        direction: Direction,
        /// Whether the connections that it decides on are logged.
        log_config: FirewallLogConfig,
        /// What else the API returned, apart from what only it sets.
        #[serde(flatten, deserialize_with = "OtherFields::writable")]
        other: OtherFields,
    }
}

impl Firewall {
    /// The priority, with the API's default filled in.
    pub fn effective_priority(&self) -> u16 {
        self.priority.unwrap_or(1000)
    }
}

block! {
    /// What a firewall rule logs.
    FirewallLogConfig {
        /// Whether it logs.
        enable: bool,
    }
}

open_enum! {
    /// The traffic that a firewall rule applies to.
    Direction {
        /// What its VMs receive, which is the default.
        Ingress = "INGRESS",
        /// What its VMs send.
        Egress = "EGRESS",
    }
}

defaults!(Direction::Ingress);

/// One protocol that a firewall rule admits or denies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Allowed {
    /// The protocol's name in lowercase, or its number.
    #[serde(rename = "IPProtocol")]
    pub protocol: String,
    /// The ports. Empty means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortRange>,
}

impl Allowed {
    /// Admits `ports` of `protocol`.
    pub fn new(protocol: &str, ports: Vec<PortRange>) -> Self {
        Self { protocol: protocol.to_ascii_lowercase(), ports }
    }
}
