//! Reads, named as plain data.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use crate::compute::{Filter, Kind, Link, ProjectId, Region, ResourceName};

pub(crate) type Needs = BTreeSet<Need>;

/// One read. A [`Reader`](super::Reader) makes it, and a [`Snapshot`](super::Snapshot) keeps its result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Need {
    Get(Link),
    /// Resources of one kind, in the snapshot's region of this project. A listing may lag.
    List(Kind, ProjectId, Selection),
    /// All of one kind, to look things up in. One listing serves a whole run.
    Catalog(Source),
    /// A VM. One listing serves all that are needed together.
    Vm(Link),
    /// The members of an endpoint group of ours, as they are now.
    Members(Link),
    /// The VMs of someone else's group. One listing serves a whole run.
    GroupVms(Link),
    Health {
        service: Link,
        group: Link,
    },
    /// The addresses and forwarding rules that have this IP.
    HoldersOf(IpAddr),
    /// The health checks whose record has borrowed or adopted a resource of this name.
    ClaimantsOf(ResourceName),
    /// Those of one region of the project, or those that span it.
    Quotas(ProjectId, Option<ResourceName>),
}

/// Which resources a listing is for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Selection {
    All,
    Named(BTreeSet<ResourceName>),
    /// Those whose marker has one of these names as a value.
    Mentioning(BTreeSet<ResourceName>),
    WithIps(BTreeSet<IpAddr>),
}

/// What a catalog has.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    /// A global kind, or what is in the snapshot's region.
    Here(Kind, ProjectId),
    AllRegions(Kind, ProjectId),
    /// What is marked as a part of a load balancer, wherever in the project it is.
    Parts(Kind, ProjectId),
}

/// What a pure function makes of a snapshot.
pub(crate) enum Answer<T> {
    Ready(T),
    /// Read these, and ask again.
    Needs(Needs),
}

impl Selection {
    pub(super) fn filter(&self) -> Filter {
        match self {
            Self::All => Filter::all(),
            Self::Named(names) => Filter::all().names(names.iter().cloned()),
            Self::Mentioning(names) => Filter::mentioning(names.iter().cloned()),
            Self::WithIps(ips) => Filter::all().ips(ips.iter().copied()),
        }
    }
}

impl Need {
    /// Whether it is a listing of this kind.
    pub(crate) fn lists(&self, kind: &Kind) -> bool {
        matches!(
            self,
            Self::List(listed, ..) | Self::Catalog(Source::Here(listed, _) | Source::AllRegions(listed, _) | Source::Parts(listed, _))
                if listed == kind
        )
    }

    /// The read as a step that can fail, such as `read address orders`.
    pub(crate) fn step<'a>(&'a self, region: &'a Region) -> impl fmt::Display + 'a {
        fmt::from_fn(move |f| match self {
            Self::Get(link) | Self::Vm(link) => write!(f, "read {}", link.describe()),
            Self::List(kind, project, _) | Self::Catalog(Source::Here(kind, project)) => match kind {
                Kind::Firewall => write!(f, "list the firewall rules of project {project}"),
                Kind::Route => write!(f, "list the routes of project {project}"),
                _ => write!(f, "list the {kind} of {project}/{}", region.name()),
            },
            Self::Catalog(Source::Parts(Kind::Firewall, project)) => {
                write!(f, "list the firewall rules of project {project}")
            }
            Self::Catalog(Source::AllRegions(kind, project) | Source::Parts(kind, project)) => {
                write!(f, "list the {kind} of project {project}")
            }
            Self::Members(group) | Self::GroupVms(group) => write!(f, "list the VMs of {}", group.describe()),
            Self::Health { group, .. } => write!(f, "read the health of {}", group.describe()),
            Self::HoldersOf(ip) => write!(f, "look for what has {ip} in {region}"),
            Self::ClaimantsOf(name) => write!(f, "look for load balancers that rely on {name} in {region}"),
            Self::Quotas(project, Some(name)) => write!(f, "read the quotas of {project}/{name}"),
            Self::Quotas(project, None) => write!(f, "read the quotas of project {project}"),
        })
    }
}
