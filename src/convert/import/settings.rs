//! Reads a backend service and a health check back into settings. What has its default is left unsaid.

use std::time::Duration;

use super::live::Frontend;
use crate::{
    compute::{
        HealthCheck, HealthCheckType, Link, LocalityPolicy, OptionalLogFields, ProxyHeader, Ratio,
        SessionAffinity, SubsettingPolicy,
    },
    ilb::{
        Backends, Group, LogFields,
        spec::{Balancing, DEFAULT_PROBE_SECONDS, Payload, ProbeKind, ProbeSettings},
    },
};

/// The primary groups, or those to fail over to.
pub(super) fn groups(frontend: &Frontend<'_>, failover: bool) -> Vec<Group> {
    let backends = frontend.service.backends.iter().filter(|backend| backend.failover == failover);
    // A short name could stand for two kinds of group.
    let group = |link: &Link| link.to_string().parse().ok();
    let mut groups: Vec<Group> = backends.flat_map(|backend| &backend.group).filter_map(group).collect();
    groups.sort_unstable();
    groups
}

/// All but draining, in which one balancer's services for TCP and UDP may differ.
pub(super) fn balancing(frontend: &Frontend<'_>) -> Balancing {
    let service = frontend.service;
    let (log, tracking) = (&service.log_config, &service.connection_tracking_policy);
    let (zonal, policy) = (&service.traffic_policy.zonal_affinity, &service.failover_policy);
    let log_fields = match log.optional_mode {
        OptionalLogFields::IncludeAll => Some(LogFields::All),
        OptionalLogFields::Custom => Some(LogFields::Listed(log.optional_fields.iter().cloned().collect())),
        _ => None,
    };
    let failover = Some(groups(frontend, true)).filter(|groups| !groups.is_empty());
    let fails_over = failover.is_some();
    Balancing {
        affinity: service.session_affinity.clone().filter(|affinity| *affinity != SessionAffinity::None),
        logging: log.enable.then_some(true),
        log_sample_rate: log.sample_rate.filter(|rate| log.enable && *rate != Ratio::ONE),
        log_fields: log_fields.filter(|_| log.enable),
        tracking_mode: unless_default(&tracking.tracking_mode),
        persistence: unless_default(&tracking.persistence),
        idle_timeout: unless(tracking.idle_timeout_sec, 600).map(seconds),
        spillover: unless_default(&zonal.spillover),
        spillover_ratio: unless_default(&zonal.spillover_ratio),
        weighted: (service.locality_lb_policy == Some(LocalityPolicy::WeightedRendezvous)).then_some(true),
        subsetting: (service.subsetting.policy == SubsettingPolicy::ConsistentHash).then_some(true),
        failover: failover.map(Backends::groups),
        failover_ratio: unless_default(&policy.failover_ratio).filter(|_| fails_over),
        drop_traffic_if_unhealthy: policy.drop_traffic_if_unhealthy.then_some(true),
        drain_on_failover: (fails_over && policy.disable_connection_drain_on_failover).then_some(false),
        ..Balancing::default()
    }
}

pub(super) fn probe(check: &HealthCheck) -> ProbeSettings {
    let (protocol, probe) = (check.check_type.clone(), check.probe().cloned().unwrap_or_default());
    let is_http = protocol.as_ref().is_some_and(|protocol| ProbeKind::of(protocol) == ProbeKind::Http);
    let text = |text: Option<String>| text.filter(|text| !text.is_empty());
    ProbeSettings {
        // A path implies HTTP, and its absence TCP.
        protocol: protocol
            .filter(|protocol| ![HealthCheckType::Tcp, HealthCheckType::Http].contains(protocol)),
        path: is_http.then(|| text(probe.request_path).unwrap_or("/".into())),
        host: text(probe.host),
        request: text(probe.request).map(Payload),
        response: text(probe.response).map(Payload),
        proxy_header: (probe.proxy_header == ProxyHeader::ProxyV1).then_some(true),
        grpc_service: text(probe.grpc_service_name),
        interval: unless(check.check_interval_sec, DEFAULT_PROBE_SECONDS).map(seconds),
        timeout: unless(check.timeout_sec, DEFAULT_PROBE_SECONDS).map(seconds),
        healthy_threshold: unless(check.healthy_threshold, 2),
        unhealthy_threshold: unless(check.unhealthy_threshold, 2),
        logging: check.log_config.enable.then_some(true),
    }
}

pub(super) fn seconds(seconds: u32) -> Duration {
    Duration::from_secs(seconds.into())
}

fn unless(value: Option<u32>, default: u32) -> Option<u32> {
    value.filter(|value| *value != default)
}

fn unless_default<T: Clone + Default + PartialEq>(value: &T) -> Option<T> {
    (*value != T::default()).then(|| value.clone())
}
