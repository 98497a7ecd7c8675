//! What following connections through a load balancer found.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::Serialize;

use super::Summary;
use crate::{
    compute::{ConnectedEndpoint, IpProtocol, Link, PortRange},
    ilb::VmHealth,
};

/// One load balancer, and what becomes of connections to it.
///
/// Text in it may be other people's, with any content. Escape it before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Diagnosis {
    /// The load balancer, and whose it is.
    #[serde(flatten)]
    pub summary: Summary,
    /// What the health check says of each VM. It lacks those whose health could not be read.
    pub backends: Vec<VmHealth>,
    /// Whether the health of every group was read.
    pub health_known: bool,
    /// The internal DNS names of its forwarding rules.
    pub dns_names: Vec<String>,
    /// The connections that were followed.
    pub paths: Vec<Path>,
    /// The service attachments that publish it, whoever made them.
    pub attachments: Vec<Attachment>,
    /// The routes that lead to it, whoever made them.
    pub routes: Vec<IncomingRoute>,
    /// A failure for each service attachment or route that it was given, and that is gone.
    pub lost: Vec<Check>,
    /// The first hop that stops traffic; or else the first that failed. `None` if nothing is wrong.
    pub cause: Option<Check>,
    /// What may bear on the answer but was not read, each as a phrase.
    pub unseen: Vec<String>,
}

impl Diagnosis {
    /// All that was found: on each path, and of each service attachment and route.
    pub fn checks(&self) -> impl Iterator<Item = &Check> {
        let of_attachments = self.attachments.iter().flat_map(|attachment| &attachment.checks);
        let of_routes = self.routes.iter().flat_map(|route| &route.checks);
        self.paths.iter().flat_map(|path| &path.hops).chain(of_attachments).chain(of_routes).chain(&self.lost)
    }
}

/// A service attachment, and what becomes of its consumers.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attachment {
    /// What consumers connect to.
    pub link: Link,
    /// The forwarding rule that it publishes.
    pub rule: Link,
    /// Whether everyone who knows the link may connect.
    pub accepts_everyone: bool,
    /// The endpoints that have asked to connect, accepted or not.
    pub consumers: Vec<ConnectedEndpoint>,
    /// The subnets that consumers arrive from.
    pub nat_subnets: Vec<NatSubnet>,
    /// How many IPs of those subnets the consumers take.
    pub nat_ips_used: u64,
    /// How many they can give. `None` for IPv6, or if a subnet could not be read.
    pub nat_ips_limit: Option<u64>,
    /// What was found. It is empty if the question is about one client.
    pub checks: Vec<Check>,
}

/// A subnet that the consumers of a service attachment arrive from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NatSubnet {
    /// The subnet.
    pub subnet: Link,
    /// Its range, if it could be read.
    pub range: Option<IpNet>,
}

/// A route whose next hop is the load balancer, and what becomes of its packets.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct IncomingRoute {
    /// The route.
    pub link: Link,
    /// The destinations that it is for.
    pub to: Option<IpNet>,
    /// Its priority.
    pub priority: u32,
    /// The tags of the VMs that it applies to. Empty means all.
    pub tags: Vec<String>,
    /// What was found. It is empty if the question is about one client.
    pub checks: Vec<Check>,
}

/// The way that connections to one IP take, for ports that all fare alike.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Path {
    /// The IP. A load balancer of which little is left may have none.
    pub ip: Option<IpAddr>,
    /// The protocol.
    pub protocol: IpProtocol,
    /// The ports. Empty means that no port in particular is known to be wanted.
    pub ports: Vec<PortRange>,
    /// Each hop in order, up to one that leaves nothing further to look at.
    pub hops: Vec<Check>,
    /// The VMs that a new connection can reach, as far as was seen.
    pub reaches: Vec<Link>,
}

/// What was found at one hop.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Check {
    /// The hop.
    pub hop: Hop,
    /// Whether it is in order.
    pub state: State,
    /// Whether no connection gets past it. Some failures, such as a missing reservation, stop nothing yet.
    pub stops_traffic: bool,
    /// What was found, as a sentence.
    pub detail: String,
    /// For a failure, what to do.
    pub advice: Option<String>,
    /// The command that mends it, if there is one that cuts no traffic. It is quoted for a POSIX shell, and a
    /// word in capitals is for the user to fill in.
    pub command: Option<String>,
}

/// The steps of a connection's way, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Hop {
    /// An address reserves the IP.
    Reservation,
    /// A forwarding rule takes the protocol and port.
    Rule,
    /// No egress rule keeps the client, if it is a VM, from sending.
    Egress,
    /// The client is in the rule's region, or the rule has global access.
    Region,
    /// The rule's backend service has VMs.
    Backends,
    /// The firewall admits the probes to them.
    Probes,
    /// Some of them answer the probes.
    Health,
    /// The firewall admits the client to those that get traffic.
    Clients,
    /// A service attachment has let in its consumers, and has NAT IPs for them.
    Attachment,
    /// The firewall admits the NAT ranges of a service attachment.
    Consumers,
    /// The load balancer takes the packets of a route, and its VMs may have them.
    Route,
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Whether a hop is in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum State {
    /// It is.
    Ok,
    /// It works, and something about it may be on purpose or not.
    Warning,
    /// What it depends on could not be read.
    Unknown,
    /// It needs mending.
    Failed,
}

impl Check {
    pub(super) fn new(hop: Hop, state: State, detail: impl Into<String>) -> Self {
        Self { hop, state, stops_traffic: false, detail: detail.into(), advice: None, command: None }
    }
}
