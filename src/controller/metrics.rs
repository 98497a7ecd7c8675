//! What Prometheus is told.

use std::{fmt, time::Duration};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::sync::Outcome;
use crate::compute::Priority;

type Reading = fn(&Gauges) -> usize;
type Labels<const N: usize> = [(&'static str, String); N];

/// The leader's counts of Services. A follower's are zero.
#[derive(Default)]
pub(super) struct Gauges {
    pub services: usize,
    pub addresses: usize,
    pub waiting: usize,
    pub running: usize,
    pub failing: usize,
    pub down: usize,
    pub without_backends: usize,
    pub blocked: usize,
    pub zonal_tasks: usize,
    pub unreachable_zones: usize,
}

/// Each gauge's name, help and value.
const GAUGES: [(&str, &str, Reading); 10] = [
    ("services", "Services that are ours to serve", |all| all.services),
    ("addresses_held", "IPs that those Services have", |all| all.addresses),
    ("services_waiting", "Services that wait for a worker", |all| all.waiting),
    ("syncs_running", "Services that are being synced", |all| all.running),
    ("services_failing", "Services whose last sync failed, or whose backends cannot be changed", |all| {
        all.failing
    }),
    ("services_down", "Services that lack a forwarding rule, or have no wanted Node attached", |all| {
        all.down
    }),
    ("services_without_backends", "Services for which no Node can be a backend", |all| all.without_backends),
    (
        "services_blocked",
        "Services that ask for us but are left to another controller, cluster or Service",
        |all| all.blocked,
    ),
    ("backend_tasks", "Reads, attaches and detaches of backends that wait or run", |all| all.zonal_tasks),
    ("zones_unreachable", "Zones whose part of the API does not answer", |all| all.unreachable_zones),
];

pub(super) struct Metrics {
    registry: Registry,
    syncs: Family<Labels<1>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    resyncs: Family<Labels<1>, Counter>,
    cloud_calls: Family<Labels<3>, Counter>,
    leader: Gauge,
    gauges: [(Gauge, Reading); GAUGES.len()],
    task_waits: Family<Labels<1>, Histogram>,
    task_latencies: Family<Labels<1>, Histogram>,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(super) fn new() -> Self {
        let mut registry = Registry::with_prefix("lbaddr");
        let into = &mut registry;
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.125, 2.0, 14));
        let histograms = || Family::new_with_constructor(histogram);
        Self {
            syncs: register(into, "syncs", "Syncs of one Service", Family::default()),
            durations: register(into, "sync_duration_seconds", "How long syncs took", histograms()),
            resyncs: register(into, "resyncs", "Checks of all Services for drift", Family::default()),
            cloud_calls: register(into, "cloud_calls", "Calls to Compute Engine", Family::default()),
            leader: register(into, "leader", "Whether this replica leads", Gauge::default()),
            gauges: GAUGES
                .map(|(name, help, reading)| (register(into, name, help, Gauge::default()), reading)),
            task_waits: register(
                into,
                "task_wait_seconds",
                "How long tasks waited for a worker",
                histograms(),
            ),
            task_latencies: register(
                into,
                "task_latency_seconds",
                "From when tasks were due until they ended, the wait for the rate limit included",
                histograms(),
            ),
            registry,
        }
    }

    pub(super) fn count_sync(&self, outcome: &Outcome, took: Duration) {
        let outcome = match outcome {
            Outcome::Served(_) => "served",
            Outcome::Deleted => "deleted",
            Outcome::Skipped | Outcome::Paused(_) | Outcome::Withdrawn => "skipped",
            Outcome::Failed => "failed",
        };
        let labels = [("outcome", outcome.into())];
        self.syncs.get_or_create(&labels).inc();
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(super) fn count_task(&self, priority: Priority, waited: Duration, latency: Duration) {
        let labels = [("priority", snake_case(priority))];
        self.task_waits.get_or_create(&labels).observe(waited.as_secs_f64());
        self.task_latencies.get_or_create(&labels).observe(latency.as_secs_f64());
    }

    pub(super) fn count_resync(&self, is_complete: bool) {
        let outcome = if is_complete { "ok" } else { "failed" };
        self.resyncs.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    pub(super) fn count_cloud_call(&self, verb: &str, kind: &str, outcome: String) {
        self.cloud_calls
            .get_or_create(&[("verb", verb.into()), ("kind", kind.into()), ("outcome", outcome)])
            .inc();
    }

    pub(super) fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
        self.set_gauges(Gauges::default());
    }

    pub(super) fn set_gauges(&self, values: Gauges) {
        for (gauge, reading) in &self.gauges {
            gauge.set(reading(&values).try_into().unwrap_or(i64::MAX));
        }
    }

    pub(super) fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry).map(|()| text)
    }
}

/// A variant's name as a label's value.
pub(super) fn snake_case(variant: impl fmt::Debug) -> String {
    let mut label = String::new();
    for letter in format!("{variant:?}").chars() {
        label.extend((letter.is_ascii_uppercase() && !label.is_empty()).then_some('_'));
        label.push(letter.to_ascii_lowercase());
    }
    label
}
