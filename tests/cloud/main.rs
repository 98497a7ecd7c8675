//! The library against the fake cloud.

mod hold;
mod hold_batch;
mod hold_faults;
mod hold_scenarios;
mod promises;
mod promises_fail;
mod support;
