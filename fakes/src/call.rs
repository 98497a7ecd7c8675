//! The log of calls.

use std::fmt;

use lbaddr::compute::{Kind, Link, ProjectId, ResourceId, Scope};
use serde::Deserialize;
use tokio::time::Instant;

use crate::Fault;

/// What a call asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[non_exhaustive]
pub enum Verb {
    /// Reads a resource, an Operation, or a region with its quotas.
    Get,
    /// Reads one page of a listing.
    List,
    /// Reads one page of an endpoint group's members.
    ListEndpoints,
    /// Reads the health of a backend service's group.
    GetHealth,
    /// Waits for an Operation. It is sent only over HTTP.
    Wait,
    /// Creates a resource.
    Insert,
    /// Changes a resource, by PATCH or PUT.
    Update,
    /// Replaces a resource's labels.
    SetLabels,
    /// Adds endpoints or VMs to a group.
    Attach,
    /// Removes endpoints or VMs from a group.
    Detach,
    /// Deletes a resource.
    Delete,
    /// Reads one page of an instance group's members.
    ListInstances,
    /// Replaces a VM's network tags.
    SetTags,
}

impl Verb {
    /// The verbs that change nothing.
    pub const READS: &[Self] =
        &[Self::Get, Self::List, Self::ListEndpoints, Self::GetHealth, Self::Wait, Self::ListInstances];

    /// The verbs that start an Operation.
    pub const WRITES: &[Self] = &[
        Self::Insert,
        Self::Update,
        Self::SetLabels,
        Self::Attach,
        Self::Detach,
        Self::Delete,
        Self::SetTags,
    ];

    /// Whether it starts an Operation.
    pub fn is_write(self) -> bool {
        Self::WRITES.contains(&self)
    }
}

/// One call to the API. Over HTTP that is one request; in process, one write or one page of a read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// What it asks for.
    pub verb: Verb,
    /// The kind of its target. Operations and regions are [`Kind::Other`]: `operations`, `regions`.
    pub kind: Kind,
    /// The project of its target.
    pub project: ProjectId,
    /// The place of its target, unless it spans the project.
    pub scope: Option<Scope>,
    /// Its target, if that is one resource or Operation.
    pub link: Option<Link>,
    /// The id that stood in place of its target's name.
    pub id: Option<ResourceId>,
    /// The keys of the labels that a `setLabels` adds, changes or drops.
    pub changed_labels: Vec<String>,
    /// The `requestId` that came with it, over HTTP.
    pub request_id: Option<String>,
    /// The fault that it met. Hooks and predicates run before that is decided, and see `None`.
    pub fault: Option<Fault>,
    /// When it arrived.
    pub at: Instant,
}

impl Call {
    pub(crate) fn within(verb: Verb, kind: Kind, project: ProjectId, scope: Option<Scope>) -> Self {
        Self {
            verb,
            kind,
            project,
            scope,
            link: None,
            id: None,
            changed_labels: Vec::new(),
            request_id: None,
            fault: None,
            at: Instant::now(),
        }
    }

    pub(crate) fn on(verb: Verb, link: &Link) -> Self {
        let call =
            Self::within(verb, link.kind().clone(), link.project().clone(), Some(link.scope().clone()));
        Self { link: Some(link.clone()), ..call }
    }

    /// Whether it asks for a change, whatever came of that.
    pub fn is_write(&self) -> bool {
        self.verb.is_write()
    }

    /// Whether it has this verb and kind.
    pub fn is(&self, verb: Verb, kind: Kind) -> bool {
        self.verb == verb && self.kind == kind
    }

    /// The path of its target, from `projects/`.
    pub(crate) fn path(&self) -> String {
        match (&self.link, &self.scope) {
            (Some(link), _) => link.to_string(),
            (None, Some(scope)) => format!("projects/{}/{scope}", self.project),
            (None, None) => format!("projects/{}", self.project),
        }
    }
}

/// Prints like `Insert addresses/orders` or `List firewalls`.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.verb, self.kind)?;
        self.link.as_ref().map_or(Ok(()), |link| write!(f, "/{}", link.name()))
    }
}
