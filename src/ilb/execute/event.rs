//! What a run reports while it works.

use std::{fmt, time::Duration};

use crate::{
    compute::{Link, Region, ResourceName},
    ilb::{
        Error,
        plan::{Plan, Step},
    },
    text::first_few,
};

/// Progress of an apply or a delete.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// This plan is about to be carried out. A load balancer has several if the cloud changes under it.
    Planned(&'a Plan),
    /// A step has ended. Those that wait for a failed one never start.
    #[non_exhaustive]
    Finished {
        /// The load balancer's region.
        region: &'a Region,
        /// The load balancer.
        balancer: &'a ResourceName,
        /// The step.
        step: &'a Step,
        /// Why it failed, if it did.
        error: Option<&'a Error>,
        /// Why the resource stays, if the step was to delete it only if nothing uses it.
        kept: Option<&'a str>,
    },
    /// The work on a load balancer has begun to wait, or still does.
    #[non_exhaustive]
    Waiting {
        /// The load balancer's region.
        region: &'a Region,
        /// The load balancer.
        balancer: &'a ResourceName,
        /// What for.
        wait: &'a Wait,
    },
}

/// What a run waits for. It prints as `waiting for …`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// The open connections of VMs that leave, for at most this long.
    Draining(Duration),
    /// One of these VMs or groups to become healthy, before the old ones leave.
    Health(Vec<Link>),
    /// Another run to end.
    #[non_exhaustive]
    Lock {
        /// The address or forwarding rule that it has locked.
        resource: Link,
        /// Which run it is, and since when it has had the lock.
        holder: String,
    },
    /// An Operation on this resource, which a run that was killed or stopped has left.
    Operation(Link),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Draining(time) => write!(f, "waiting up to {}s for connections to drain", time.as_secs()),
            Self::Lock { resource, holder } => {
                write!(f, "waiting for {}, which is locked by {holder}", resource.describe())
            }
            Self::Operation(target) => {
                write!(f, "waiting for an earlier run's Operation on {}", target.describe())
            }
            Self::Health(backends) => {
                let backends = first_few(backends.iter().map(Link::describe));
                write!(f, "waiting for {backends} to become healthy; the old backends stay until then")
            }
        }
    }
}
