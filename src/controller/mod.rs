//! Gives Kubernetes Services internal load balancers.
//!
//! Start at [`Controller`]. [`survey`] tells other tools which load balancers a cluster still wants.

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
mod metered;
mod metrics;
mod nodes;
mod owner;
mod probes;
mod problem;
mod queue;
mod role;
mod run;
#[cfg(test)]
mod samples;
mod status;
mod survey;
mod sync;
mod term;
mod translate;
mod watch;

pub use builder::ControllerBuilder;
pub use error::Error;
pub use key::balancer_id;
pub use run::Controller;
pub use survey::{Survey, survey};
