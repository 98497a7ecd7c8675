//! Reads a backend service and a health check back into settings. What has the API's default is left
//! unsaid, and so stays as it is found.

use std::time::Duration;

use crate::{
    compute::{
        HealthCheck, Link, LocalityPolicy, OptionalLogFields, ParseError, ProxyHeader, Ratio, Region,
        SessionAffinity, SubnetRef, SubsettingPolicy,
    },
    ilb::{
        Group, LogFields,
        observe::Adoptable,
        spec::{Balancing, DEFAULT_PROBE_SECONDS, Payload, ProbeKind, ProbeSettings},
    },
};

/// By its name alone, if it is in the load balancer's project.
pub(super) fn subnet(link: &Link, region: &Region) -> Result<SubnetRef, ParseError> {
    if link.project() == region.project() { Ok(link.name().clone().into()) } else { link.to_string().parse() }
}

/// The primary groups, or those to fail over to.
pub(super) fn groups(frontend: &Adoptable<'_>, failover: bool) -> Vec<Group> {
    let backends = frontend.service.backends.iter().filter(|backend| backend.failover == failover);
    // A short name could stand for two kinds of group.
    let group = |link: &Link| link.to_string().parse().ok();
    let mut groups: Vec<Group> = backends.flat_map(|backend| &backend.group).filter_map(group).collect();
    groups.sort_unstable();
    groups
}

/// All but the failover backends, and draining, in which one balancer's services for TCP and UDP may differ.
pub(super) fn balancing(frontend: &Adoptable<'_>) -> Balancing {
    let service = frontend.service;
    let (log, tracking) = (&service.log_config, &service.connection_tracking_policy);
    let (zonal, policy) = (&service.traffic_policy.zonal_affinity, &service.failover_policy);
    let log_fields = match log.optional_mode {
        OptionalLogFields::IncludeAll => Some(LogFields::All),
        OptionalLogFields::Custom => Some(LogFields::Listed(log.optional_fields.iter().cloned().collect())),
        _ => None,
    };
    let mut balancing = Balancing::default();
    if service.backends.iter().any(|backend| backend.failover) {
        balancing.failover_ratio = unless_default(&policy.failover_ratio);
        balancing.drop_traffic_if_unhealthy = policy.drop_traffic_if_unhealthy.then_some(true);
        balancing.drain_on_failover = policy.disable_connection_drain_on_failover.then_some(false);
    }
    if log.enable {
        (balancing.logging, balancing.log_fields) = (Some(true), log_fields);
        balancing.log_sample_rate = log.sample_rate.filter(|rate| *rate != Ratio::ONE);
    }
    Balancing {
        affinity: service.session_affinity.clone().filter(|affinity| *affinity != SessionAffinity::None),
        tracking_mode: unless_default(&tracking.tracking_mode),
        persistence: unless_default(&tracking.persistence),
        idle_timeout: unless(tracking.idle_timeout_sec, 600).map(seconds),
        spillover: unless_default(&zonal.spillover),
        spillover_ratio: unless_default(&zonal.spillover_ratio),
        weighted: (service.locality_lb_policy == Some(LocalityPolicy::WeightedRendezvous)).then_some(true),
        subsetting: (service.subsetting.policy == SubsettingPolicy::ConsistentHash).then_some(true),
        ..balancing
    }
}

pub(super) fn probe(check: &HealthCheck) -> ProbeSettings {
    let (protocol, probe) = (check.check_type.clone(), check.probe().cloned().unwrap_or_default());
    let is_http = protocol.as_ref().is_some_and(|protocol| ProbeKind::of(protocol) == ProbeKind::Http);
    let text = |text: Option<String>| text.filter(|text| !text.is_empty());
    ProbeSettings {
        protocol,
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
