//! Adoptions and moves that have begun and are not done. No I/O.

use std::fmt;

use crate::{
    address::Marker,
    compute::{Link, Resource, ResourceName},
    ilb::{
        model::{HeldBy, references},
        observe::Owned,
    },
};

#[derive(Debug, PartialEq)]
pub(super) enum Unfinished {
    Adoption,
    MoveFrom(ResourceName),
    /// The other load balancer has recorded nothing yet.
    MoveTo(ResourceName),
}

impl Unfinished {
    pub(super) fn of(owned: &Owned<'_>) -> Option<Self> {
        let record = owned.record?;
        if let Some(taker) = record.held_by.as_ref().and_then(HeldBy::name) {
            return Some(Self::MoveTo(taker));
        }
        Some(record.taken_from.as_ref()?.name().map_or(Self::Adoption, Self::MoveFrom))
    }
}

/// Prints as `adoption` or `move from orders`.
impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Adoption => f.write_str("adoption"),
            Self::MoveFrom(former) => write!(f, "move from {former}"),
            Self::MoveTo(taker) => write!(f, "move to {taker}"),
        }
    }
}

pub(super) fn is_adopted(owned: &Owned<'_>, link: &Link) -> bool {
    owned.adopted.iter().any(|part| part.link() == link)
}

/// Whether every adopted part is still as its maker left it, so that they serve on without what lbaddr has added.
pub(super) fn are_adopted_parts_untouched(owned: &Owned<'_>) -> bool {
    let is_touched = |part: &&Resource| {
        HeldBy::of(part).is_some()
            || Marker::parse_lbaddrs(part.description()).is_some()
            || references(part).into_iter().any(|used| owned.owns(used) && !is_adopted(owned, used))
    };
    owned.record.is_some_and(|record| record.adopted.len() == owned.adopted.len())
        && !owned.adopted.iter().any(is_touched)
}
