//! Gives Kubernetes Services internal load balancers.
//!
//! Start at [`Controller`]. [`Translator`] turns a Service into a spec, for a loop of your own.
//! [`wanted_balancers`] tells other tools which load balancers a cluster still wants. [`Migration`] hands over a
//! live Service from Google's controller.

mod annotations;
mod api;
mod builder;
mod caching;
mod cluster_guard;
mod drift;
mod election;
mod endpoints;
mod error;
mod events;
mod fence;
mod group_cache;
mod handover;
mod key;
mod leader;
mod leader_settings;
mod lease;
mod logging_config;
mod membership;
mod metered;
mod metrics;
mod migration;
mod moves;
mod nodes;
mod pool;
mod probes;
mod problem;
mod queue;
mod role;
mod run;
#[cfg(test)]
mod samples;
mod scheduler;
mod service_api;
mod state;
mod status;
mod subset;
mod sync;
mod translate;
mod wanted;
mod watch;
mod zonal;

pub use builder::ControllerBuilder;
pub use error::Error;
pub use key::balancer_id;
pub use migration::{Leftover, Migration, MigrationError, MigrationPlan, MigrationStage};
pub use pool::namespace_pools;
pub use run::Controller;
pub use translate::Translator;
#[allow(deprecated, reason = "it is still exported")]
pub use wanted::{Survey, survey};
pub use wanted::{WantedBalancers, wanted_balancers};
