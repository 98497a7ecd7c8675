//! A plan: the writes that bring one load balancer to its goal, and the order between them.

use std::{fmt, net::IpAddr};

use serde::Serialize;

use super::{Error, admission::Query, plan::Claim, preflight::Exposure, write::Write};
use crate::compute::{Kind, Link, ResourceName};

/// The writes that bring one load balancer to its goal.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// The load balancer's name.
    pub name: ResourceName,
    /// The IPs that it has afterwards, IPv4 first, without those that the cloud has yet to pick.
    pub ips: Vec<IpAddr>,
    /// The IPs that it stops serving on.
    pub gives_up: Vec<IpAddr>,
    /// The writes. Each comes later in the list than those that it waits for.
    pub steps: Vec<Step>,
    /// What the user should know about it.
    pub warnings: Vec<Warning>,
    #[serde(skip)]
    pub(super) claims: Vec<Claim>,
    /// What must be read for its flags to be exact.
    #[serde(skip)]
    pub(super) query: Query,
    /// What a check that it can be reached needs, until that is made.
    #[serde(skip)]
    pub(super) exposure: Option<Box<Exposure>>,
    /// Why the goal is not reached even when every step is done.
    #[serde(skip)]
    pub(crate) shortfall: Option<Error>,
}

impl Plan {
    pub(super) fn new(name: ResourceName, steps: Vec<Step>) -> Self {
        Self {
            name,
            ips: Vec::new(),
            gives_up: Vec::new(),
            steps,
            warnings: Vec::new(),
            claims: Vec::new(),
            query: Query::default(),
            exposure: None,
            shortfall: None,
        }
    }

    pub(super) fn deleted_addresses(&self) -> impl Iterator<Item = &Link> {
        let deletes = self.steps.iter().filter(|step| step.action == Action::Delete);
        deletes.map(|step| &step.resource).filter(|link| *link.kind() == Kind::Address)
    }

    /// For a balancer that keeps its IPs: a reservation then waits for no other write.
    #[cfg(feature = "controller")]
    pub(super) fn only_reservations(mut self) -> Self {
        self.steps.retain(|step| matches!(step.write, Write::Reserve { .. }));
        self.steps.iter_mut().for_each(|step| (step.after, step.gap) = (Vec::new(), GapRole::None));
        self
    }

    /// Refuses a plan that cuts anything that is still wanted.
    pub(super) fn check_uninterrupted(&self) -> Result<(), Error> {
        let mut cuts: Vec<Cut> = Vec::new();
        for cut in self.steps.iter().flat_map(|step| &step.cuts).filter(|cut| cut.still_wanted) {
            cuts.extend((!cuts.contains(cut)).then(|| cut.clone()));
        }
        if cuts.is_empty() { Ok(()) } else { Err(Error::WouldInterrupt { cuts }) }
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// The longest run of steps of which each waits for the one before. It bounds how long an apply takes.
    pub fn longest_chain(&self) -> usize {
        let mut depths: Vec<usize> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            depths.push(1 + step.after.iter().filter_map(|index| depths.get(*index)).max().unwrap_or(&0));
        }
        depths.into_iter().max().unwrap_or(0)
    }
}

/// One write.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Step {
    /// What is done.
    pub action: Action,
    /// What it is done to.
    pub resource: Link,
    /// The fields that it sets or changes.
    pub changes: Vec<FieldChange>,
    /// Whether some traffic stops, for a moment or for good.
    pub interrupts_traffic: bool,
    /// What stops, if anything does.
    pub cuts: Vec<Cut>,
    /// Whether it is a part of moving the load balancer off an IP.
    pub changes_ip: bool,
    /// The positions, in the plan, of the steps that must succeed first.
    pub after: Vec<usize>,
    #[serde(skip)]
    pub(super) write: Write,
    #[serde(skip)]
    pub(super) gap: GapRole,
}

/// A step's part in the time for which a forwarding rule is deleted and its successor is not there yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GapRole {
    None,
    /// It deletes a rule, and a new one waits for that.
    Opens,
    /// A new rule waits for it.
    Prepares,
    /// It makes a rule.
    Closes,
}

/// Connections that a step ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cut {
    /// Whether the new spec wants them. If so the cut is a side effect; if not, it was asked for.
    pub still_wanted: bool,
    /// Which they are, for people.
    pub description: String,
    /// How to do without a cut that is a side effect.
    pub remedy: Option<&'static str>,
}

impl Cut {
    pub(super) fn asked(description: impl Into<String>) -> Self {
        Self { still_wanted: false, description: description.into(), remedy: None }
    }

    pub(super) fn side_effect(description: impl Into<String>, remedy: &'static str) -> Self {
        Self { still_wanted: true, description: description.into(), remedy: Some(remedy) }
    }
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, " ({remedy})"))
    }
}

/// Prints as `create address orders`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action.verb(), self.resource.describe())
    }
}

/// What a step does to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Action {
    /// Inserts it.
    Create,
    /// Changes it in place.
    Update,
    /// Deletes it.
    Delete,
}

impl Action {
    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// A field's old and new value, spelled for people. An empty one is not set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// The field.
    pub field: &'static str,
    /// Its value before the step.
    pub from: String,
    /// Its value after the step.
    pub to: String,
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.from.as_str(), self.to.as_str()) {
            ("", to) => write!(f, "{}: {to}", self.field),
            (from, "") => write!(f, "{}: {from} -> (none)", self.field),
            (from, to) => write!(f, "{}: {from} -> {to}", self.field),
        }
    }
}

/// Something that the user should know, and that does not stop an apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Warning(pub(super) String);

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
