//! When work is done, and in which order.

mod drift;
mod leader;
mod queue;
mod scheduler;
mod state;
mod turns;

pub(super) use self::{leader::Leader, scheduler::Options};
