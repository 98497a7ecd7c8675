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

type Labels<const N: usize> = [(&'static str, String); N];

/// The leader's counts of Services. A follower's are zero.
#[derive(Default)]
pub(super) struct Tally {
    pub services: usize,
    pub addresses: usize,
    pub waiting: usize,
    pub failing: usize,
}

pub(super) struct Metrics {
    registry: Registry,
    syncs: Family<Labels<1>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    resyncs: Family<Labels<1>, Counter>,
    cloud_calls: Family<Labels<3>, Counter>,
    leader: Gauge,
    services: Gauge,
    addresses: Gauge,
    waiting: Gauge,
    failing: Gauge,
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
        let durations = Family::new_with_constructor(histogram);
        Self {
            syncs: register(into, "syncs", "Syncs of one Service", Family::default()),
            durations: register(into, "sync_duration_seconds", "How long syncs took", durations),
            resyncs: register(into, "resyncs", "Checks of all Services for drift", Family::default()),
            cloud_calls: register(into, "cloud_calls", "Calls to Compute Engine", Family::default()),
            leader: register(into, "leader", "Whether this replica leads", Gauge::default()),
            services: register(into, "services", "Services that are ours to serve", Gauge::default()),
            addresses: register(into, "addresses_held", "IPs that those Services have", Gauge::default()),
            waiting: register(into, "services_waiting", "Services that wait for a worker", Gauge::default()),
            failing: register(into, "services_failing", "Services whose last sync failed", Gauge::default()),
            registry,
        }
    }

    pub(super) fn count_sync(&self, outcome: Outcome, took: Duration) {
        let labels = [("outcome", snake_case(outcome))];
        self.syncs.get_or_create(&labels).inc();
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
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
        self.set_tally(Tally::default());
    }

    pub(super) fn set_tally(&self, Tally { services, addresses, waiting, failing }: Tally) {
        let gauges = [&self.services, &self.addresses, &self.waiting, &self.failing];
        for (gauge, count) in gauges.into_iter().zip([services, addresses, waiting, failing]) {
            gauge.set(count.try_into().unwrap_or(i64::MAX));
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
