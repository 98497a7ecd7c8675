//! Gives Kubernetes Services internal load balancers.
//!
//! Start at [`Controller`]. [`wanted_balancers`] tells other tools which load balancers a cluster still wants.

mod annotations;
mod api;
mod board;
mod builder;
mod election;
mod endpoints;
mod error;
mod events;
mod fence;
mod key;
mod lease;
mod metered;
mod metrics;
mod nodes;
mod probes;
mod problem;
mod queue;
mod role;
mod run;
#[cfg(test)]
mod samples;
mod status;
mod sync;
mod term;
mod translate;
mod wanted;
mod watch;

pub use builder::ControllerBuilder;
pub use error::Error;
pub use key::balancer_id;
pub use run::Controller;
pub use wanted::{Survey, survey};
pub use wanted::{WantedBalancers, wanted_balancers};
