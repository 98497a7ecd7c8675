//! What an audit found.

use std::{fmt, net::IpAddr, time::Duration};

use ipnet::IpNet;
use serde::{Serialize, Serializer};

use crate::{
    address::{Identity, Owner, Pool, ServiceName},
    compute::{Link, ProjectId, ResourceName},
};

/// What is in one region, whose it is, and what is wrong.
///
/// Text in it may be other people's, with any content. Escape it before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The project.
    pub project: ProjectId,
    /// The region.
    pub region: ResourceName,
    /// Every address and forwarding rule, and every part of our load balancers, by owner and service.
    pub groups: Vec<Group>,
    /// What is wrong or idle, in the order of the groups.
    pub findings: Vec<Finding>,
    /// The project's subnets, and those of host projects that it uses.
    pub subnets: Vec<SubnetUsage>,
    /// The pools that the audit was told of, once for each family.
    pub pools: Vec<PoolUsage>,
    /// The region's quotas on addresses, and the region's and the project's on other parts of load balancers.
    pub quotas: Vec<QuotaUsage>,
    /// The reads that were denied, each as a sentence. The report lacks what they would have shown.
    pub denied: Vec<String>,
}

impl Report {
    /// Whether any finding calls for action.
    pub fn needs_action(&self) -> bool {
        self.findings.iter().any(|finding| finding.needs_action)
    }
}

/// Who made a resource, and for what.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(tag = "origin", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Origin {
    /// An installation of lbaddr.
    #[non_exhaustive]
    Lbaddr {
        /// The installation.
        owner: Owner,
        /// The service.
        service: ServiceName,
    },
    /// One of Kubernetes' own controllers, which do not say of which cluster.
    #[non_exhaustive]
    Kubernetes {
        /// The Service, as the description spells it.
        service: String,
    },
    /// A person or another tool.
    User,
}

impl Origin {
    /// The service that it is for. The user's resources name none.
    pub fn service(&self) -> Option<&str> {
        match self {
            Self::Lbaddr { service, .. } => Some(service.as_str()),
            Self::Kubernetes { service } => Some(service),
            Self::User => None,
        }
    }

    pub(crate) fn of(identity: &Identity) -> Self {
        Self::Lbaddr { owner: identity.owner.clone(), service: identity.service.clone() }
    }
}

/// Prints as `owner prod-1, service shop/cart`.
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lbaddr { owner, service } => write!(f, "owner {owner}, service {service}"),
            Self::Kubernetes { service } => write!(f, "Kubernetes' own controllers, service {service}"),
            Self::User => f.write_str("the user's"),
        }
    }
}

/// The resources of one origin.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// Who made them.
    #[serde(flatten)]
    pub origin: Origin,
    /// The resources.
    pub resources: Vec<Entry>,
}

/// One resource of a group.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Entry {
    /// The resource.
    pub resource: Link,
    /// Its IP, if it is an address or a forwarding rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<IpAddr>,
    /// The load balancer that it is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balancer: Option<ResourceName>,
    /// For an address or a forwarding rule, what uses it, spelled for people.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<String>,
    /// Its description, if it is the user's and has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Its age, if the cloud tells it.
    #[serde(rename = "ageSeconds", serialize_with = "seconds")]
    pub age: Option<Duration>,
}

/// Something that is wrong or idle.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    /// What was found.
    pub kind: FindingKind,
    /// Whether it is a fault, and not a reservation that someone may be keeping on purpose.
    pub needs_action: bool,
    /// Whose it is.
    #[serde(flatten)]
    pub origin: Origin,
    /// What it is about: an address, the forwarding rules on one IP, all parts of a load balancer, or a route or a
    /// service attachment with its rule.
    pub resources: Vec<Link>,
    /// The age of the youngest of them, if the cloud tells it.
    #[serde(rename = "ageSeconds", serialize_with = "seconds")]
    pub age: Option<Duration>,
    /// What was found, as a sentence.
    pub detail: String,
    /// What to do, and when to run the command.
    pub advice: String,
    /// The command that mends it, quoted for a POSIX shell. There is none if a controller is due to. Without a
    /// file to go by, it has the word `FILE` for the user to fill in.
    pub command: Option<String>,
    /// Another way, for when the advice does not apply. It may give up an IP or cut traffic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternative: Option<Alternative>,
}

/// The second way to deal with a [`Finding`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Alternative {
    /// When to take it.
    pub advice: String,
    /// The command, quoted for a POSIX shell.
    pub command: Option<String>,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum FindingKind {
    /// A load balancer of ours whose Service or file entry is gone.
    Orphaned,
    /// A load balancer of ours that lacks a part.
    Incomplete,
    /// An address that an unfinished change of IP left.
    UnfinishedChange,
    /// Internal forwarding rules, anyone's, whose IP no reservation protects.
    Unprotected,
    /// An idle address that is labelled as retained.
    IdleRetained,
    /// An idle hold of ours.
    IdleHold,
    /// An idle address that one of Kubernetes' own controllers left.
    IdleKubernetes,
    /// An idle address of the user's.
    IdleUser,
    /// A load balancer of ours that has all its parts, and no VM behind it.
    NoBackends,
    /// A load balancer whose adoption or move has begun, and is not done.
    UnfinishedTransfer,
    /// A firewall rule of ours that admits everyone ahead of a deny rule of the network.
    OverridesDeny,
    /// A part whose description is no longer a record that lbaddr can read.
    DamagedRecord,
    /// A route, anyone's, whose traffic the cloud drops: its next hop is on a shared address, or is for all protocols.
    DroppedRoute,
    /// A service attachment, anyone's, with a NAT range that the firewall's sources leave out.
    ConsumersShutOut,
}

impl FindingKind {
    pub(super) fn needs_action(self) -> bool {
        !matches!(self, Self::IdleRetained | Self::IdleHold | Self::IdleUser)
    }
}

/// How full a subnet's primary IPv4 range is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SubnetUsage {
    /// The subnet.
    pub subnet: Link,
    /// The range.
    pub range: IpNet,
    /// The IPs of this project's addresses, forwarding rules, VMs and attachments' consumers. Alias IPs and other
    /// projects are not seen.
    pub used: u64,
    /// The IPs that can be used: all but the four that the cloud keeps.
    pub limit: u64,
}

/// How full a pool is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PoolUsage {
    /// Its blocks of one family.
    pub pool: Pool,
    /// The subnet that it is inside, if any is. Subnets of several VPCs give one report each.
    pub subnet: Option<Link>,
    /// The IPs, or IPv6 /96s, of this project's addresses, forwarding rules and VMs.
    pub used: u64,
    /// How many it can give.
    pub limit: u64,
}

/// How much of a quota is spent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QuotaUsage {
    /// What is counted, such as `INTERNAL_ADDRESSES`.
    pub metric: String,
    /// How many there are.
    pub used: u64,
    /// How many are allowed, if there is a limit.
    pub limit: Option<u64>,
    /// Where they are counted.
    pub scope: QuotaScope,
}

/// What a quota spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum QuotaScope {
    /// The region.
    Region,
    /// All regions of the project.
    Project,
}

pub(super) fn seconds<S: Serializer>(age: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    age.map(|age| age.as_secs()).serialize(serializer)
}
