//! Removes what one owner left behind.

mod item;
mod ledger;
mod select;
mod sweeper;

pub use item::{Item, Outcome, Reason, Sweep};
pub use sweeper::{Selection, Sweeper};
