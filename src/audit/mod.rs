//! Shows whose every address in a region is and what is wrong, and removes what one owner left behind.
//!
//! An [`Auditor`] only reads, and returns a [`Report`]. A [`Sweeper`] deletes. Neither guesses which load
//! balancers are still wanted: [`Expected`] tells them.

mod auditor;
mod commands;
mod error;
mod expected;
mod findings;
mod groups;
mod overrides;
mod owners;
pub(crate) mod prune;
mod referrers;
mod report;
mod survey;
mod sweep;
mod transfers;
mod usage;

pub use auditor::Auditor;
pub use error::Error;
pub use expected::Expected;
pub use prune::{Prune, Pruned, Pruner};
pub use report::{
    Alternative, Entry, Finding, FindingKind, Group, Origin, PoolUsage, QuotaScope, QuotaUsage, Report,
    SubnetUsage,
};
pub use sweep::{Item, Outcome, Reason, Selection, Sweep, Sweeper};

pub(crate) use commands::{CONTROLLER_MENDS, Commands, NEEDS_A_NODE, Remedy, SEVERAL_RULES};
pub(crate) use owners::{OwnerIndex, origin_of, reservation_of};
pub(crate) use referrers::{
    DroppedRoute, keep_referrers, listing_of, lost_referrers, nat_range, nat_subnet_needs,
};
pub(crate) use usage::usable_ips;
