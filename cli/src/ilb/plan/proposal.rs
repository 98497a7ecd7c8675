//! What a plan says of one load balancer.

use std::net::IpAddr;

use lbaddr::{
    audit::{Item, Pruned},
    compute::Kind,
    ilb::Plan,
};

use crate::failure::Failure;

pub(super) enum Proposal {
    Change(Plan),
    Prune(Pruned),
    Failed(Failure),
}

impl Proposal {
    pub(super) fn writes(&self) -> bool {
        match self {
            Self::Change(plan) => !plan.is_empty(),
            Self::Prune(pruned) => pruned.planned().next().is_some(),
            Self::Failed(_) => false,
        }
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
