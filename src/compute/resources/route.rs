//! Static routes, whose next hop may be a load balancer.

use std::{net::IpAddr, str::FromStr};

use ipnet::IpNet;
use serde::Serialize;

use crate::compute::{Link, ParseError};

resource! {
    /// A route of a VPC. It lives in the VPC's project, and cannot change.
    Route {
        /// The VPC.
        #[serde(deserialize_with = "super::wire::lenient")]
        network: Option<Link>,
        /// The destinations that it is for.
        #[serde(deserialize_with = "super::wire::lenient")]
        dest_range: Option<IpNet>,
        /// The lowest number wins among routes to one range. The API takes `None` as 1000.
        priority: Option<u32>,
        /// The VMs that it applies to. Empty means all.
        tags: Vec<String>,
        /// The load balancer that gets the traffic, if its next hop is one.
        #[serde(deserialize_with = "super::wire::lenient")]
        next_hop_ilb: Option<NextHop>,
    }
}

impl Route {
    /// The priority, with the API's default filled in.
    pub fn effective_priority(&self) -> u32 {
        self.priority.unwrap_or(1000)
    }
}

/// How a route names a load balancer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum NextHop {
    /// By its forwarding rule, which then cannot be deleted.
    Rule(Link),
    /// By its IP. While no rule has that IP, traffic takes another route.
    Ip(IpAddr),
}

impl FromStr for NextHop {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        text.trim_end_matches("/96").parse().map(Self::Ip).or_else(|_| text.parse().map(Self::Rule))
    }
}
