//! Gives Kubernetes Services internal load balancers.
//!
//! Start at [`Controller`]. [`Translator`] turns a Service into a spec, for a loop of your own.

// Each imports only those before it: telemetry, service, kube, election, backends, sync, schedule, migrate.
mod backends;
mod builder;
mod election;
mod error;
mod kube;
mod latest;
mod migrate;
mod reads;
mod run;
#[cfg(test)]
mod samples;
mod schedule;
mod service;
mod sync;
mod telemetry;
mod wanted;

pub use self::{builder::ControllerBuilder, error::Error, run::Controller, service::translate::Translator};

pub(crate) mod internal {
    pub use super::{
        kube::namespaces::namespace_pools,
        migrate::{
            Departure, Direction, Handback, Installation, Leftover, Migration, MigrationError, MigrationPlan,
            MigrationStage, Uninstall,
        },
        service::key::balancer_id,
        wanted::{WantedBalancers, wanted_balancers},
    };
}
