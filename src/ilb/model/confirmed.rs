//! What a user was shown of a load balancer or a hold, and agreed to delete.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::holder::HeldBy;
use crate::compute::{Link, Resource, ResourceId};

/// It limits a delete: nothing else goes, and nothing at all if a part is not as it was shown.
#[derive(Clone, Debug)]
pub(crate) struct Confirmed {
    /// Every part.
    pub shown: HashMap<Link, Version>,
    /// Those that may go.
    pub going: BTreeSet<Link>,
}

/// What tells a resource from another of the same name, or from itself with another marker or holder.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Version {
    pub id: Option<ResourceId>,
    created: Option<Timestamp>,
    description: Box<str>,
    holder: Option<HeldBy>,
}

impl Version {
    pub(crate) fn of(resource: &Resource) -> Self {
        Self {
            id: resource.id(),
            created: resource.created(),
            description: resource.description().into(),
            holder: HeldBy::of(resource),
        }
    }
}
