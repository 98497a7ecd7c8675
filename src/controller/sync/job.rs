//! What a sync is asked to do, and how it ended.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use crate::{
    compute::Link,
    controller::service::{Findings, Key, Reason},
    ilb::{Backends, Plan, model::Removal},
};

/// How much a sync does for a Service that it serves. The greater takes the place of the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Work {
    /// The cloud is known to be right, and only the status is written.
    Status,
    /// Endpoint groups are made or deleted.
    Groups,
    Full,
}

pub(crate) struct SyncJob {
    pub key: Key,
    pub is_retry: bool,
    pub duty: Duty,
}

/// What the Service's state called for when it was last seen.
pub(crate) enum Duty {
    Serve(Box<Serve>),
    /// Says why it is not served.
    Explain,
    ClearCondition,
    Delete,
    /// Deletes the load balancer of this Service, which went without our finalizer.
    DeleteOrphan(Box<Service>),
}

pub(crate) struct Serve {
    pub key: Key,
    /// When it was asked for. A shared read that began earlier may miss the cause.
    pub due: Instant,
    /// In a burst of new Services, it may use the shared reads that began after this.
    pub shares_reads_since: Option<Instant>,
    pub work: Work,
    /// VMs that may need a new group. A sync detaches none, so it never waits for a drain.
    pub vms: Backends,
    /// All that it should have, for a move to another network.
    pub wanted_vms: Backends,
    pub removal: Removal,
    pub status: Findings,
    pub confirmed_ips: Vec<IpAddr>,
    pub oldest_nodes: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Served(Vec<IpAddr>),
    Deleted,
    /// Our condition is off a Service that we do not serve, and the cloud was not touched.
    Withdrawn,
    /// It is not ours to serve, or it has changed and its watch will say how.
    Skipped,
    /// It has no load balancer to keep for now, and its condition says why.
    Paused(Reason),
    Failed,
}

impl Outcome {
    /// As metrics have it.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Served(_) => "served",
            Self::Deleted => "deleted",
            Self::Skipped | Self::Paused(_) | Self::Withdrawn => "skipped",
            Self::Failed => "failed",
        }
    }
}

/// What a resync finds for one Service.
pub(crate) struct Checked {
    pub plan: Plan,
    pub warnings: Vec<String>,
    /// Whether a late sync of Google's controller has put back a firewall rule that the adoption removed.
    pub has_late_firewall: bool,
}
