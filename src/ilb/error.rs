//! Why a load balancer could not be planned, applied or deleted.

use std::net::IpAddr;

use crate::{
    address::{self, Holder, Owner},
    compute::{self, Link, ProjectId, ResourceName, User},
    converge::{Recoverable, Recovery},
    ilb::{Cut, Warning},
    text::{first_few, listed},
};

/// Why a load balancer could not be planned, applied or deleted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are explained by their variant")]
pub enum Error {
    /// The spec is wrong. `field` is spelled as in a file.
    #[error("{field}: {reason}")]
    #[non_exhaustive]
    Invalid { field: &'static str, reason: String },

    /// The IP cannot be had, or its address does not fit.
    #[error(transparent)]
    Address(address::Error),

    /// Something that the spec names does not exist.
    #[error("{} does not exist in project {}", resource.describe(), resource.project())]
    #[non_exhaustive]
    Missing { resource: Link },

    /// Something that the spec names cannot serve this load balancer.
    #[error("{} cannot be used: {reason}", resource.describe())]
    #[non_exhaustive]
    Unusable { resource: Link, reason: String },

    /// A resource has one of our names, but is someone else's.
    #[error("{} is not ours: it is {holder}", resource.describe())]
    #[non_exhaustive]
    NotOurs { resource: Link, holder: Holder },

    /// `movedFrom` names another owner's load balancer, and that owner has not agreed.
    #[error("load balancer {name} belongs to owner {owner:?}, who has not given it to {:?}", taker.as_str())]
    #[non_exhaustive]
    NotGiven { name: ResourceName, owner: String, taker: Owner },

    /// The spec's `adopt` may be from before its load balancer was abandoned. `reclaim` would take that back.
    #[error("load balancer {name} was abandoned after it was adopted, so `adopt` does not take it again")]
    #[non_exhaustive]
    Abandoned { name: ResourceName, reclaim: u32 },
    /// The spec names another owner's address, and that owner has not agreed.
    #[error("{} belongs to owner {owner:?}, who has not shared it with {:?}", address.describe(), guest.as_str())]
    #[non_exhaustive]
    NotShared { address: Link, owner: String, guest: Owner },

    /// A new entry of a file names the IP of another of its owner's load balancers, as after a rename.
    #[error("{ip} is the IP of load balancer {balancer}")]
    #[non_exhaustive]
    IpOfAnother { ip: IpAddr, address: Link, balancer: ResourceName },

    /// The Service of another Kubernetes cluster has the load balancer. `cluster` is the UID of its `kube-system`.
    #[error("load balancer {name} is held by cluster {cluster}")]
    #[non_exhaustive]
    OtherCluster { name: ResourceName, cluster: String },

    /// A part's record cannot be read, so nothing says whose the load balancer is or what relies on it.
    #[error(
        "the description of {} is damaged: {reason}; it is lbaddr's record, so put back the JSON that it had before it \
         was edited, which the project's audit log has, or use the later release of lbaddr that wrote it",
        resource.describe()
    )]
    #[non_exhaustive]
    DamagedRecord { resource: Link, reason: String },

    /// Another forwarding rule has one of the ports on the same IP.
    #[error("{} already serves some of these ports on {ip}", rule.describe())]
    #[non_exhaustive]
    PortConflict { ip: IpAddr, rule: Link },

    /// Someone's routes, service attachments or forwarding rules point at a part that would be deleted.
    #[error("{} cannot be deleted or made again: it is the target of {}", rule.describe(), listed(referrers.iter().map(Link::describe)))]
    #[non_exhaustive]
    Referenced { rule: Link, referrers: Vec<Link> },

    /// The cloud refused a forwarding rule for all protocols on IPv6, which Google's documents disagree on.
    #[error("the cloud refuses all protocols on IPv6, so {} cannot be made; leave out `allProtocols`, and serve TCP and UDP from two load balancers: {cause}", rule.describe())]
    #[non_exhaustive]
    AllProtocolsRefused { rule: Link, cause: compute::Error },

    /// The spec would take the load balancer off `ips`, and the provisioner may not replace IPs.
    #[error("it would have to give up {}", listed(ips))]
    #[non_exhaustive]
    ReplaceNeeded { ips: Vec<IpAddr> },

    /// The load balancer's address was deleted with all that told its IP, and the provisioner may not replace IPs.
    #[error("{} is gone, and no part tells its IP, so the load balancer would get another", address.describe())]
    #[non_exhaustive]
    IpLost { address: Link },
    /// The load balancer would be deleted or lose an IP, and its record says `protect`.
    #[error("load balancer {name} is protected; to delete it or change its IP, first take `protect` off")]
    #[non_exhaustive]
    Protected { name: ResourceName },

    /// The spec would take the load balancer off `ips`, and still retains them.
    #[error("it would give up {}, which `retainAddress` keeps", listed(ips))]
    #[non_exhaustive]
    Retained { ips: Vec<IpAddr> },

    /// The spec names no source, and the load balancer does not admit everyone now. `admitted` are its sources, as far
    /// as firewall rules of its own tell them.
    #[error(
        "it names no source, so it would admit everyone, where {}",
        if admitted.is_empty() { "other firewall rules decide now".into() } else { format!("it now admits {}", first_few(admitted.iter())) }
    )]
    #[non_exhaustive]
    WouldAdmitEveryone { admitted: Vec<String> },

    /// Firewall rules could not be written, though all that does not wait for them was. The network's
    /// administrator can run `commands` instead.
    #[error("cannot write firewall rules in project {project}: {cause}; its network's administrator can run: {}", commands.join(" && "))]
    #[non_exhaustive]
    FirewallDenied {
        project: ProjectId,
        commands: Vec<String>,
        #[source]
        cause: compute::Error,
    },

    /// All else was deleted, but others are serving on our address.
    #[error("{} remains, because it is in use by {}", address.describe(), listed(users))]
    #[non_exhaustive]
    Remains { address: Link, users: Vec<User> },

    /// A resource is no longer what the user was shown, so no more of its load balancer is deleted.
    #[error("{} has changed since it was listed", resource.describe())]
    #[non_exhaustive]
    Changed { resource: Link },

    /// There is no such load balancer to update.
    #[error("load balancer {name} does not exist")]
    #[non_exhaustive]
    NotFound { name: ResourceName },

    /// A call to the cloud failed. `step` says which, such as `create forwarding rule orders`.
    #[error("cannot {step}: {cause}")]
    #[non_exhaustive]
    Cloud {
        step: String,
        #[source]
        cause: compute::Error,
    },

    /// The plan would cut traffic that the spec still wants, and nobody has consented to that.
    #[error("it would interrupt traffic that is still wanted: {}", cuts.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))]
    #[non_exhaustive]
    WouldInterrupt { cuts: Vec<Cut> },

    /// The load balancer now needs other writes than its saved plan shows. Each difference is a clause.
    #[error("it has changed since the plan was saved: {}", differences.join("; "))]
    #[non_exhaustive]
    PlanChanged { differences: Vec<String> },

    /// A prune or a sweep would delete more load balancers than anyone has consented to.
    #[error("it would delete {deleted} load balancers, and may delete only {limit}")]
    #[non_exhaustive]
    TooManyDeletes { deleted: usize, limit: usize },

    /// The load balancer would need more of a quota than is left, so it was not begun.
    #[error("{warning}")]
    #[non_exhaustive]
    QuotaExceeded { warning: Warning },

    /// None of the backends that were to take over became healthy in time, so the old ones stay.
    #[error("the old backends stay, since none of {} is healthy; apply again once one is", first_few(backends.iter().map(Link::describe)))]
    #[non_exhaustive]
    NotHealthy { backends: Vec<Link> },

    /// Forwarding rules were deleted, and could be made again neither in their new form nor in their old one.
    #[error("{} {} down: {cause}", listed(rules.iter().map(Link::describe)), if rules.len() == 1 { "is" } else { "are" })]
    #[non_exhaustive]
    Down {
        rules: Vec<Link>,
        #[source]
        cause: Box<Error>,
    },

    /// Forwarding rules were deleted and could not be made in their new form, so they serve as before.
    #[error("{} had to be put back as before: {cause}", listed(rules.iter().map(Link::describe)))]
    #[non_exhaustive]
    PutBack {
        rules: Vec<Link>,
        #[source]
        cause: Box<Error>,
    },

    /// A forwarding rule was not deleted to be made again, because that has failed for another.
    #[error("{} stays as it is, since another could not be made again; mend that, and apply again", rule.describe())]
    #[non_exhaustive]
    NotAttempted { rule: Link },

    /// Another run had its turn for longer than the timeout.
    #[error("{} is still locked by {holder}; try again when that has ended", resource.describe())]
    #[non_exhaustive]
    Locked { resource: Link, holder: String },

    /// Another run has had its turn in the middle of this one, which stalled or had nothing to lock yet.
    #[error("another run has had its turn on {} in the middle of this one; run it again if it is still wanted", resource.describe())]
    #[non_exhaustive]
    Overtaken { resource: Link },
    /// A [`Shutdown`](super::Shutdown) was requested before the work was done.
    #[error("stopped before load balancer {name} was done; run it again to finish")]
    #[non_exhaustive]
    Stopped { name: ResourceName },
}

impl Error {
    /// The cloud's own error, if a call failed.
    pub fn cloud_error(&self) -> Option<&compute::Error> {
        match self {
            Self::Cloud { cause, .. }
            | Self::FirewallDenied { cause, .. }
            | Self::AllProtocolsRefused { cause, .. } => Some(cause),
            Self::Address(error) => error.cloud_error(),
            Self::Down { cause, .. } | Self::PutBack { cause, .. } => cause.cloud_error(),
            _ => None,
        }
    }

    /// For a caller that only reads, and whose own error has the same two fields.
    pub(crate) fn into_step_and_cause(self) -> (String, compute::Error) {
        match self {
            Self::Cloud { step, cause } => (step, cause),
            other => {
                ("read the region".into(), compute::Error::new(compute::ErrorKind::Other, other.to_string()))
            }
        }
    }

    pub(crate) fn invalid(field: &'static str, reason: impl ToString) -> Self {
        Self::Invalid { field, reason: reason.to_string() }
    }

    pub(crate) fn cloud(verb: &str, resource: &Link, cause: compute::Error) -> Self {
        address::Error::cloud(verb, resource, cause).into()
    }

    pub(crate) fn unusable(resource: &Link, reason: impl ToString) -> Self {
        Self::Unusable { resource: resource.clone(), reason: reason.to_string() }
    }
}

impl Recoverable for Error {
    fn recovery(&self) -> Recovery {
        match self {
            Self::Cloud { cause, .. } => Recovery::after(cause),
            // Once all else is done, what is left for the administrator is the final state, not a step towards it.
            Self::FirewallDenied { .. } => Recovery::Replan,
            _ => Recovery::None,
        }
    }
}

impl From<address::Error> for Error {
    fn from(error: address::Error) -> Self {
        match error {
            address::Error::Cloud { step, cause } => Self::Cloud { step, cause },
            address::Error::Locked { resource, holder } => Self::Locked { resource, holder },
            error => Self::Address(error),
        }
    }
}
