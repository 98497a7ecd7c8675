//! A plan: the writes that bring one load balancer to its request, and the order between them.

use std::{collections::BTreeMap, fmt, net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    batch::Claim, drift::Drift, health_gate::HealthGate, outputs::Outputs, teardown::Kept, write::Write,
};
use crate::{
    address::Identity,
    compute::{ForwardingRule, Kind, Link, Region, ResourceId, ResourceName},
    ilb::{Cut, Error, Harm, Warning},
};

/// The writes that bring one load balancer to its request.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Plan {
    /// The load balancer's name.
    pub name: ResourceName,
    /// Its region.
    #[serde(skip)]
    pub region: Region,
    /// The IPs that it has afterwards, IPv4 first, without those that the cloud has yet to pick.
    pub ips: Vec<IpAddr>,
    /// The IPs that it stops serving on.
    pub gives_up: Vec<IpAddr>,
    /// The writes. Each comes later in the list than those that it waits for.
    pub steps: Vec<Step>,
    /// What the user should know about it.
    pub warnings: Vec<Warning>,
    /// What was set by hand, and stays.
    pub drift: Vec<Drift>,
    /// What it needs consent for.
    #[serde(skip)]
    pub(crate) harms: Vec<Harm>,
    #[serde(skip)]
    pub(crate) claims: Vec<Claim>,
    /// The parts that it has before the first step, with their IDs.
    #[serde(skip)]
    pub(crate) found: BTreeMap<Link, Option<ResourceId>>,
    /// The addresses and forwarding rules that must be there after the last.
    #[serde(skip)]
    pub(crate) frontend: Vec<Link>,
    #[serde(skip)]
    pub(crate) outputs: Outputs,
    #[serde(skip)]
    pub(crate) health_gate: Option<HealthGate>,
    /// How long the connections of VMs that leave may last.
    #[serde(skip)]
    pub(crate) draining: Duration,
    /// The parts that a delete leaves.
    #[serde(skip)]
    pub(crate) kept: Vec<(Link, Kept)>,
    /// Why the request is not reached even when every step is done.
    #[serde(skip)]
    pub(crate) incomplete: Option<Error>,
}

impl Plan {
    pub(crate) fn new(balancer: &Identity, steps: Vec<Step>) -> Self {
        Self {
            name: balancer.name.clone(),
            region: balancer.region.clone(),
            ips: Vec::new(),
            gives_up: Vec::new(),
            steps,
            warnings: Vec::new(),
            drift: Vec::new(),
            harms: Vec::new(),
            claims: Vec::new(),
            outputs: Outputs::default(),
            found: BTreeMap::new(),
            frontend: Vec::new(),
            health_gate: None,
            draining: Duration::ZERO,
            kept: Vec::new(),
            incomplete: None,
        }
    }

    pub(crate) fn deleted_addresses(&self) -> impl Iterator<Item = &Link> {
        let deletes = self.steps.iter().filter(|step| step.action == Action::Delete);
        deletes.map(|step| &step.resource).filter(|link| *link.kind() == Kind::Address)
    }

    /// Every balancer has a health check, from its first step to its last.
    pub(crate) fn begins_a_balancer(&self) -> bool {
        self.steps
            .iter()
            .any(|step| step.action == Action::Create && *step.resource.kind() == Kind::HealthCheck)
    }

    /// For a balancer that keeps its IPs: a reservation then waits for no other write.
    pub(crate) fn only_reservations(mut self) -> Self {
        self.steps.retain(|step| matches!(step.write, Write::Reserve { .. }));
        self.frontend.retain(|link| *link.kind() == Kind::Address);
        self.steps.iter_mut().for_each(|step| (step.after, step.gap) = (Vec::new(), GapRole::None));
        self
    }

    /// The cuts of traffic that is still wanted, each once.
    pub(crate) fn side_effects(&self) -> Vec<Cut> {
        let mut cuts = Vec::new();
        for cut in self.steps.iter().flat_map(|step| &step.cuts) {
            if cut.still_wanted && !cuts.contains(cut) {
                cuts.push(cut.clone());
            }
        }
        cuts
    }

    /// How many of its IPs are picked only during the apply.
    #[doc(hidden)]
    pub fn unknown_ips(&self) -> usize {
        let picks =
            |step: &&Step| matches!(&step.write, Write::Reserve { address, .. } if address.ip.is_none());
        self.steps.iter().filter(picks).count()
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether a hand edit that it leaves stops wanted traffic, or admits more.
    pub fn has_harmful_drift(&self) -> bool {
        self.drift.iter().any(|drift| drift.harm.is_some())
    }

    /// The longest run of slow Operations of which each waits for the one before. It bounds how long an apply takes.
    pub fn longest_chain(&self) -> usize {
        let mut depths: Vec<usize> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            // Labels are set at once.
            let own = usize::from(!matches!(step.write, Write::Label(_)));
            depths.push(own + step.after.iter().filter_map(|index| depths.get(*index)).max().unwrap_or(&0));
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
    pub(crate) write: Write,
    #[serde(skip)]
    pub(crate) gap: GapRole,
    /// The id that its resource had when it was read, so that the write cannot hit a successor.
    #[serde(skip)]
    pub(crate) id: Option<ResourceId>,
    /// If it opens a gap, the rule to make should that not close.
    #[serde(skip)]
    pub(crate) undo: Option<Box<ForwardingRule>>,
    /// Whether it takes backends away, and so waits at the plan's health gate.
    #[serde(skip)]
    pub(crate) awaits_health: bool,
}

/// A step's part in the time for which a forwarding rule is deleted and its successor is not there yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GapRole {
    None,
    /// It deletes a rule, and a new one waits for that.
    Opens,
    /// A new rule waits for it.
    Prepares,
    /// It makes a rule.
    Closes,
}

impl Step {
    /// Whether all that it changes is lbaddr's own record.
    #[doc(hidden)]
    pub fn is_bookkeeping(&self) -> bool {
        self.action == Action::Update
            && self.cuts.is_empty()
            && !self.changes.is_empty()
            && self.changes.iter().all(FieldChange::is_bookkeeping)
    }
}

/// Prints as `create address orders`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.action.verb(), self.resource.describe())
    }
}

/// What a step does to its resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub(crate) fn verb(self) -> &'static str {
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

impl FieldChange {
    /// Whether the field is one of lbaddr's own record. Their names start with `noted`.
    #[doc(hidden)]
    pub fn is_bookkeeping(&self) -> bool {
        self.field.starts_with("noted")
    }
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
