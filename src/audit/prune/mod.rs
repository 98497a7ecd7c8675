//! Deletes the load balancers that an owner's files no longer have, in whichever region they are.

pub(crate) mod candidates;
mod pruner;
mod report;
mod search;

pub use pruner::Pruner;
pub use report::{Prune, Pruned};
