//! The record of what was applied.

use std::{fmt, sync::Arc};

use lbaddr::compute::{Link, Resource, ResourceId};
use tokio::time::Instant;

use crate::{Verb, model::Record};

/// Which way a change came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Through the service traits or HTTP: the code under test made it.
    Api,
    /// Through a test control, such as [`FakeCloud::add`](crate::FakeCloud::add).
    Direct,
}

/// One write that took effect. What follows from it, such as an address's new `users`, is not listed apart.
#[derive(Clone)]
pub struct Change {
    pub(crate) verb: Verb,
    pub(crate) origin: Origin,
    pub(crate) at: Instant,
    pub(crate) before: Option<Arc<Record>>,
    pub(crate) latest: Arc<Record>,
}

impl Change {
    /// What was done.
    pub fn verb(&self) -> Verb {
        self.verb
    }

    /// Which way it came.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// When it took effect.
    pub fn at(&self) -> Instant {
        self.at
    }

    /// What it was done to.
    pub fn link(&self) -> &Link {
        self.latest.link()
    }

    /// Which incarnation of that name it was done to.
    pub fn id(&self) -> ResourceId {
        self.latest.id
    }

    /// The resource as the change left it, or as it was when it was deleted.
    pub fn resource(&self) -> &Resource {
        &self.latest.resource
    }

    /// The resource as it was, unless this change created it.
    pub fn before(&self) -> Option<&Resource> {
        self.before.as_ref().map(|record| &record.resource)
    }
}

impl fmt::Debug for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {} (id {}, {:?})", self.verb, self.link(), self.id().0, self.origin)
    }
}
