//! Probes and metrics.

mod metrics;
pub(super) mod probes;

pub(super) use self::{
    metrics::{Gauges, Metrics},
    probes::Readiness,
};
