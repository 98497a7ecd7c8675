//! What a plan says of one load balancer.

use std::net::IpAddr;

use lbaddr::{
    audit::{Item, Pruned},
    compute::Kind,
    ilb::{Cut, Error, Plan},
};

use crate::ilb::batch::About;

/// What a prune cuts.
pub(super) const PRUNED: &str = "all of its traffic, because it is pruned";

/// How a plan is shown.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// With unchanged load balancers, and lbaddr's own records.
    pub is_verbose: bool,
    /// A saved plan is its own consent, so its apply needs no flag.
    pub is_saved: bool,
}

impl Style {
    /// Completes a sentence about a harm.
    pub(super) fn needs(self, flag: &str) -> String {
        if self.is_saved { String::new() } else { format!(", so apply needs {flag}") }
    }
}

pub(super) enum Proposal {
    Change(Box<Plan>),
    Prune(Pruned),
    Failed(Error),
}

impl Proposal {
    pub(super) fn writes(&self) -> bool {
        match self {
            Self::Change(plan) => !plan.is_empty(),
            Self::Prune(pruned) => pruned.planned().next().is_some(),
            Self::Failed(_) => false,
        }
    }

    pub(super) fn has_harmful_drift(&self) -> bool {
        matches!(self, Self::Change(plan) if plan.has_harmful_drift())
    }

    /// Each once, with side effects first.
    pub(super) fn cuts(&self) -> Vec<&Cut> {
        let mut cuts: Vec<&Cut> = match self {
            Self::Change(plan) => plan.steps.iter().flat_map(|step| &step.cuts).collect(),
            Self::Failed(Error::WouldInterrupt { cuts, .. }) => cuts.iter().collect(),
            _ => Vec::new(),
        };
        cuts.sort_by_key(|cut| (!cut.still_wanted, &cut.description));
        cuts.dedup();
        cuts
    }

    pub(super) fn gives_up(&self) -> Vec<IpAddr> {
        match self {
            Self::Change(plan) => plan.gives_up.clone(),
            Self::Prune(pruned) => pruned.gives_up(),
            Self::Failed(_) => Vec::new(),
        }
    }
}

/// Such as `2 to change, 197 up to date`.
pub(super) fn totals(proposals: &[About<Proposal>]) -> String {
    let state = |proposal: &Proposal| match (proposal, proposal.writes()) {
        (Proposal::Change(_), true) => "to change",
        (Proposal::Change(_), false) if proposal.has_harmful_drift() => "drifted",
        (Proposal::Change(_), false) => "up to date",
        (Proposal::Prune(_), true) => "to prune",
        (Proposal::Prune(_), false) => "spared",
        (Proposal::Failed(_), _) => "failed",
    };
    let mut totals = Vec::new();
    for wanted in ["to change", "to prune", "drifted", "failed", "spared", "up to date"] {
        let count = proposals.iter().filter(|one| state(&one.result) == wanted).count();
        if count > 0 {
            totals.push(format!("{count} {wanted}"));
        }
    }
    totals.join(", ")
}

/// Whether pruning this part stops traffic. Both kinds go first, so either may be the one that does.
pub(super) fn carries_traffic(part: &Item) -> bool {
    matches!(part.resource.kind(), Kind::ForwardingRule | Kind::Firewall)
}
