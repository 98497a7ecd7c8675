//! What a sweep would do, or did, with each resource.

use std::{net::IpAddr, time::Duration};

use serde::{Serialize, Serializer};

use crate::{
    address::{Owner, ServiceName},
    audit::report::seconds,
    compute::{self, ErrorKind, Link},
    ilb::{self, model::Version},
    text::listed,
};

/// What a sweep would do, or did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sweep {
    /// The owner that is swept.
    pub owner: Owner,
    /// That owner's resources, other than those of load balancers that are wanted. What is to be deleted
    /// comes first, each after its users.
    pub resources: Vec<Item>,
    /// The reads that were denied, each as a sentence. Nothing that is deleted depends on them.
    pub denied: Vec<String>,
}

impl Sweep {
    /// The resources that are to be deleted.
    pub fn planned(&self) -> impl Iterator<Item = &Item> {
        self.resources.iter().filter(|item| item.outcome == Outcome::Planned)
    }

    /// The resources that could not be deleted.
    pub fn failed(&self) -> impl Iterator<Item = &Item> {
        self.resources.iter().filter(|item| matches!(item.outcome, Outcome::Failed { .. }))
    }
}

/// One resource of the owner that is swept.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Item {
    /// The resource.
    pub resource: Link,
    /// The service that it is for.
    pub service: ServiceName,
    /// Its IP, if it is an address or a forwarding rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ip: Option<IpAddr>,
    /// Its age, if the cloud tells it.
    #[serde(rename = "ageSeconds", serialize_with = "seconds")]
    pub age: Option<Duration>,
    /// What becomes of it.
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(skip)]
    pub(crate) seen: Version,
}

/// What becomes of one resource.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Outcome {
    /// It is to be deleted. Only a plan has these.
    Planned,
    /// It is gone.
    Deleted,
    /// It is left alone.
    #[non_exhaustive]
    Spared {
        /// Why.
        reason: Reason,
        /// Why, as a sentence.
        detail: String,
    },
    /// Reading or deleting it failed.
    #[non_exhaustive]
    Failed {
        /// The cloud's error.
        #[serde(rename = "detail", serialize_with = "as_text")]
        error: compute::Error,
    },
}

impl Outcome {
    pub(crate) fn spared(reason: Reason, detail: impl Into<String>) -> Self {
        Self::Spared { reason, detail: detail.into() }
    }

    /// What an error of the planner or of a write means for a resource.
    pub(super) fn of_error(error: &ilb::Error) -> Self {
        match (error, error.cloud_error()) {
            (ilb::Error::Referenced { referrers, .. }, _) => {
                Self::used_by(referrers.iter().map(Link::describe))
            }
            (ilb::Error::Protected { .. }, _) => {
                Self::spared(Reason::Protected, "its load balancer is protected")
            }
            (ilb::Error::WouldInterrupt { cuts }, _) => {
                Self::has_consumers(listed(cuts.iter().map(|cut| &cut.description)))
            }
            (ilb::Error::Changed { .. }, _) => Self::spared(Reason::Changed, error.to_string()),
            (ilb::Error::FirewallDenied { commands, cause, .. }, _) => {
                let note = format!("the network's administrator can run: {}", commands.join(" && "));
                Self::Failed { error: cause.clone().with_note(note) }
            }
            (_, Some(cause)) if cause.kind() == ErrorKind::InUse => {
                Self::spared(Reason::InUse, cause.to_string())
            }
            (_, Some(cause)) => Self::Failed { error: cause.clone() },
            (ilb::Error::DamagedRecord { .. }, _) => Self::spared(Reason::NotCovered, error.to_string()),
            (_, None) => Self::Failed { error: compute::Error::new(ErrorKind::Other, error.to_string()) },
        }
    }

    pub(super) fn blocked_by(first: &Link) -> Self {
        Self::spared(Reason::Blocked, format!("{} must go first", first.describe()))
    }

    pub(super) fn has_consumers(harm: String) -> Self {
        Self::spared(
            Reason::InUse,
            format!("{harm}; only `lbaddr ilb delete --allow-interruption` cuts them"),
        )
    }

    pub(super) fn retained() -> Self {
        Self::spared(Reason::Retained, "it is retained")
    }

    pub(super) fn used_by(users: impl IntoIterator<Item: ToString>) -> Self {
        Self::spared(Reason::InUse, format!("it is used by {}", listed(users)))
    }
}

/// Why a resource is spared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Reason {
    /// It, or another part of its load balancer or hold, is younger than the minimum age.
    TooYoung,
    /// It is an address that is labelled as retained.
    Retained,
    /// Its load balancer has `protect`.
    Protected,
    /// Something that stays uses it, or a wanted load balancer names it.
    InUse,
    /// The selection does not speak for it.
    NotCovered,
    /// It, or another part of its load balancer, is no longer what the plan saw.
    Changed,
    /// Something that must go first could not be deleted.
    Blocked,
}

fn as_text<S: Serializer>(error: &compute::Error, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(error)
}
