//! What a plan says of one load balancer.

use std::net::IpAddr;

use lbaddr::{
    audit::{Item, Pruned},
    compute::Kind,
    ilb::{Cut, Error, Plan},
};

/// What a prune cuts.
pub(super) const PRUNED: &str = "all of its traffic, because it is pruned";

pub(super) enum Proposal {
    Change(Plan),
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

/// Whether pruning this part stops traffic. Both kinds go first, so either may be the one that does.
pub(super) fn carries_traffic(part: &Item) -> bool {
    matches!(part.resource.kind(), Kind::ForwardingRule | Kind::Firewall)
}
