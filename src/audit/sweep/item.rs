//! What a sweep would do, or did, with each resource.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::{
    address::{Owner, ServiceName},
    audit::report::seconds,
    compute::{self, Link, Resource, ResourceId},
    ilb::model::HeldBy,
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
    pub(super) seen: ResourceVersion,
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
    pub(super) fn spared(reason: Reason, detail: impl Into<String>) -> Self {
        Self::Spared { reason, detail: detail.into() }
    }

    pub(super) fn retained() -> Self {
        Self::spared(Reason::Retained, "it is retained")
    }

    pub(super) fn used_by(users: impl IntoIterator<Item: ToString>) -> Self {
        Self::spared(Reason::InUse, format!("it is used by {}", crate::text::listed(users)))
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

/// What tells a resource from another of the same name, or from itself with another marker or holder.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ResourceVersion {
    id: Option<ResourceId>,
    created: Option<Timestamp>,
    description: Box<str>,
    holder: Option<HeldBy>,
}

impl ResourceVersion {
    pub(super) fn of(resource: &Resource) -> Self {
        Self {
            id: resource.id(),
            created: resource.created(),
            description: resource.description().into(),
            holder: HeldBy::of(resource),
        }
    }
}
