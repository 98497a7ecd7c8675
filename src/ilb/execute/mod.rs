//! Carries out plans. Every write to a load balancer is made here.

mod batch;
mod driver;
mod event;
mod gaps;
mod gcloud;
mod graph;
mod health;
mod operations;
mod run;
mod send;
mod shutdown;

pub use self::{
    driver::Applied,
    event::{Event, Wait},
    shutdown::Shutdown,
};
pub(crate) use self::{driver::Driver, gcloud::shell_word};
