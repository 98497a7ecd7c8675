//! What a trace finds.

use std::fmt;

use lbaddr::compute::Link;
use serde::Serialize;

/// The way of one connection through a load balancer.
///
/// It answers two questions. [`Self::is_served`] asks whether the balancer is set up for the connection, whatever
/// the health of its VMs. [`Self::reached`] asks where the connection may arrive now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// The static route that it follows, if it is not for the balancer's own IP.
    pub route: Option<Link>,
    /// The forwarding rule that takes it.
    pub rule: Option<Link>,
    /// That rule's backend service.
    pub service: Option<Link>,
    /// The VMs of that service, if the connection gets so far.
    pub members: Vec<Member>,
    /// The client, if it is one of those VMs. It then answers the connection itself, healthy or not.
    pub answers_itself: Option<Link>,
    pub(super) stop_before_members: Option<Hop>,
}

/// A VM behind the backend service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The VM.
    pub vm: Link,
    /// The group that it is in.
    pub group: Link,
    /// Whether that is a failover group.
    pub is_failover: bool,
    /// Whether it is leaving, and so gets no new connection.
    pub is_draining: bool,
    /// Whether it runs, and has an interface of the connection's family in the network.
    pub is_up: bool,
    /// Whether it is up, and the probes reach it and are answered.
    pub is_healthy: bool,
    /// Whether the balancer may pick it, by health, failover and zonal affinity.
    pub is_eligible: bool,
    /// Whether it takes a packet with that destination. A routed one needs `canIpForward`.
    pub takes_destination: bool,
    /// What the firewall does with the client's packets to it.
    pub client: Verdict,
    /// What the firewall does with the probes to it. They are allowed only if they are from every prober.
    pub probes: Verdict,
}

impl Member {
    fn admits_client(&self) -> bool {
        self.takes_destination && self.client.is_allowed()
    }
}

/// What a network's firewall rules do with a packet to a VM.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// This rule admits it.
    AllowedBy(Link),
    /// This rule denies it.
    DeniedBy(Link),
    /// No rule matches it.
    ImpliedDeny,
}

impl Verdict {
    /// Whether the packet gets through.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::AllowedBy(_))
    }
}

/// Where a connection stops, in the order in which it meets them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[non_exhaustive]
pub enum Hop {
    /// The service attachment has not accepted the consumer's endpoint, or is gone.
    Consumer,
    /// No internal forwarding rule matches the IP, protocol and port, and no route leads to one.
    Rule,
    /// The route's next hop is on a shared IP or is for `L3_DEFAULT`, so the cloud drops the packet.
    NextHop,
    /// The client has no IP of that family in the rule's network.
    Source,
    /// A firewall rule keeps the client's VM from sending it.
    Egress,
    /// The client is in another region, and the rule has no global access.
    Region,
    /// The backend service has no VM that is up and not draining.
    Backends,
    /// The balancer picks no VM that is up, as when none is healthy and the failover policy drops traffic.
    Health,
    /// The packet was routed, and the VMs may not forward.
    IpForwarding,
    /// The firewall does not admit the client.
    Firewall,
    /// The firewall does not admit the probes. A balancer fails open, so this alone stops no connection.
    Probes,
}

impl Trace {
    /// Whether a rule matches, its service has a VM, and the firewall admits both the client and the probes to it.
    pub fn is_served(&self) -> bool {
        self.why_not_served().is_none()
    }

    /// The VMs to which the firewall admits both the client and the probes.
    pub fn served_by(&self) -> Vec<&Link> {
        vms(self.candidates().filter(|member| member.admits_client() && member.probes.is_allowed()))
    }

    /// The first thing that keeps it from being served.
    pub fn why_not_served(&self) -> Option<Hop> {
        self.first_empty([
            (Hop::IpForwarding, |member| member.takes_destination),
            (Hop::Firewall, Member::admits_client),
            (Hop::Probes, |member| member.admits_client() && member.probes.is_allowed()),
        ])
    }

    /// The VMs at which it may arrive.
    pub fn reached(&self) -> Vec<&Link> {
        if let Some(client) = &self.answers_itself {
            return vec![client];
        }
        vms(self.candidates().filter(|member| member.is_eligible && member.admits_client()))
    }

    /// Where it stops, if it can reach no VM.
    pub fn stop(&self) -> Option<Hop> {
        if self.answers_itself.is_some() {
            return None;
        }
        self.first_empty([
            (Hop::Health, |member| member.is_eligible),
            (Hop::IpForwarding, |member| member.is_eligible && member.takes_destination),
            (Hop::Firewall, |member| member.is_eligible && member.admits_client()),
        ])
    }

    fn candidates(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_up && !member.is_draining)
    }

    /// The first hop that leaves no VM.
    fn first_empty(&self, hops: [(Hop, Passes); 3]) -> Option<Hop> {
        let mut hops = [(Hop::Backends, (|_| true) as Passes)].into_iter().chain(hops);
        self.stop_before_members.or_else(|| Some(hops.find(|(_, passes)| !self.candidates().any(passes))?.0))
    }
}

type Passes = fn(&Member) -> bool;

fn vms<'a>(members: impl Iterator<Item = &'a Member>) -> Vec<&'a Link> {
    let mut vms: Vec<&Link> = members.map(|member| &member.vm).collect();
    vms.sort();
    vms.dedup();
    vms
}

impl fmt::Display for Hop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Consumer => "the service attachment has not accepted the endpoint",
            Self::Rule => "no forwarding rule matches",
            Self::NextHop => "the next hop is on a shared IP, or is for L3_DEFAULT",
            Self::IpForwarding => "the VMs may not forward packets",
            Self::Source => "the client has no IP of that family in the network",
            Self::Egress => "the firewall keeps the client from sending",
            Self::Region => "the client is in another region, and there is no global access",
            Self::Backends => "the backend service has no VM that can take it",
            Self::Health => "no VM is healthy",
            Self::Firewall => "the firewall does not admit the client",
            Self::Probes => "the firewall does not admit the probes",
        })
    }
}

/// Prints like `reaches vm-1, vm-2` or `stops: no forwarding rule matches`.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(hop) = self.stop() {
            return write!(f, "stops: {hop}");
        }
        let names: Vec<&str> = self.reached().iter().map(|vm| vm.name().as_str()).collect();
        write!(f, "reaches {}", names.join(", "))?;
        self.why_not_served().map_or(Ok(()), |hop| write!(f, ", but {hop}"))
    }
}
