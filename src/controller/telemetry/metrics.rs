//! What Prometheus is told.

use std::{collections::BTreeMap, fmt, time::Duration};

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

use crate::compute::{ErrorKind, Kind, Priority};

type Labels<const N: usize> = [(&'static str, String); N];

/// The name and help of each of the leader's counts. A follower's are zero.
const GAUGES: [(&str, &str); 10] = [
    ("services", "Services that are ours to serve"),
    ("addresses_held", "IPs that those Services have"),
    ("services_waiting", "Services that wait for a worker"),
    ("syncs_running", "Services that are being synced"),
    ("services_failing", "Services whose last sync failed, or whose backends cannot be changed"),
    ("services_down", "Services that lack a forwarding rule or a ready backend"),
    ("services_without_backends", "Services that have no ready Node, or under policy Local no ready pod"),
    ("services_blocked", "Services that ask for us but are left to another controller, cluster or Service"),
    ("backend_tasks", "Reads, attaches and detaches of backends that wait or run"),
    ("zones_unreachable", "Zones whose part of the API does not answer"),
];

/// Counts by the names of [`GAUGES`].
pub(crate) type Gauges = BTreeMap<&'static str, usize>;

pub(crate) struct Metrics {
    registry: Registry,
    syncs: Family<Labels<1>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    resyncs: Family<Labels<1>, Counter>,
    cloud_calls: Family<Labels<3>, Counter>,
    leader: Gauge,
    gauges: [(&'static str, Gauge); GAUGES.len()],
    task_waits: Family<Labels<1>, Histogram>,
    task_latencies: Family<Labels<1>, Histogram>,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub(crate) fn new() -> Self {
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
            gauges: GAUGES.map(|(name, help)| (name, register(into, name, help, Gauge::default()))),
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

    pub(crate) fn count_sync(&self, outcome: &'static str, took: Duration) {
        let labels = [("outcome", outcome.into())];
        self.syncs.get_or_create(&labels).inc();
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub(crate) fn count_task(&self, priority: Priority, waited: Duration, latency: Duration) {
        let priority = match priority {
            Priority::Outage => "outage",
            Priority::Urgent => "urgent",
            Priority::Normal => "normal",
            Priority::Background => "background",
        };
        let labels = [("priority", priority.into())];
        self.task_waits.get_or_create(&labels).observe(waited.as_secs_f64());
        self.task_latencies.get_or_create(&labels).observe(latency.as_secs_f64());
    }

    pub(crate) fn count_resync(&self, is_complete: bool) {
        let outcome = if is_complete { "ok" } else { "failed" };
        self.resyncs.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    pub(crate) fn count_cloud_call(&self, verb: &str, kind: &Kind, failure: Option<ErrorKind>) {
        let labels =
            [("verb", verb), ("kind", kind.as_str()), ("outcome", failure.map_or("ok", failure_label))];
        self.cloud_calls.get_or_create(&labels.map(|(name, value)| (name, value.into()))).inc();
    }

    pub(crate) fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
        self.set_gauges(Gauges::default());
    }

    pub(crate) fn set_gauges(&self, values: Gauges) {
        for (name, gauge) in &self.gauges {
            gauge.set(values.get(name).map_or(0, |count| i64::try_from(*count).unwrap_or(i64::MAX)));
        }
    }

    pub(crate) fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry).map(|()| text)
    }
}

fn failure_label(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::NotFound => "not_found",
        ErrorKind::AlreadyExists => "already_exists",
        ErrorKind::IpInUse => "ip_in_use",
        ErrorKind::SubnetFull => "subnet_full",
        ErrorKind::QuotaExceeded => "quota_exceeded",
        ErrorKind::RateLimited => "rate_limited",
        ErrorKind::Unauthenticated => "unauthenticated",
        ErrorKind::Denied => "denied",
        ErrorKind::NotReady => "not_ready",
        ErrorKind::InUse => "in_use",
        ErrorKind::ConditionNotMet => "condition_not_met",
        ErrorKind::Invalid => "invalid",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Incomplete => "incomplete",
        ErrorKind::Other => "other",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_spelled_as_alerts_match_them() {
        let metrics = Metrics::new();
        metrics.count_task(Priority::Outage, Duration::ZERO, Duration::ZERO);
        metrics.count_cloud_call("insert", &Kind::Address, Some(ErrorKind::QuotaExceeded));
        let text = metrics.text().unwrap();
        assert!(text.contains(r#"lbaddr_task_latency_seconds_count{priority="outage"} 1"#));
        assert!(text.contains(r#"calls_total{verb="insert",kind="addresses",outcome="quota_exceeded"} 1"#));
    }
}
