//! Which of a Service's fields and annotations win over a key of its settings.

use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use super::{
    subnets::named_subnets,
    values::{client_ip_affinity, is_weighted, items, prefers_same_zone},
};
use crate::controller::service::{
    annotations::{ADDRESSES, CONFIG, GLOBAL_ACCESS, RETAIN, SOURCE_RANGES, WEIGHTED, find},
    fields::{is_local, requested_ip},
};

/// What a probe asks, as against how often.
const PROBE_KEYS: [&str; 8] = [
    "healthCheck.protocol",
    "healthCheck.port",
    "healthCheck.path",
    "healthCheck.host",
    "healthCheck.request",
    "healthCheck.response",
    "healthCheck.proxyHeader",
    "healthCheck.grpcService",
];

/// The keys of `lbaddr/settings` that a field or another annotation overrides, each with that one's name.
pub(super) fn overridden_keys(service: &Service) -> Vec<(&'static str, &'static str)> {
    let annotation =
        |keys| find(service, keys).filter(|(_, value)| items(value).next().is_some()).map(|(key, _)| key);
    let field =
        |name, is_set: fn(&ServiceSpec) -> bool| service.spec.as_ref().is_some_and(is_set).then_some(name);
    let ip = annotation(ADDRESSES).or(requested_ip(service).map(|_| "loadBalancerIP"));
    let has_sources =
        |fields: &ServiceSpec| fields.load_balancer_source_ranges.iter().flatten().next().is_some();
    let local = is_local(service).then_some("healthCheckNodePort");
    let overridden = [
        ("ip", ip),
        ("address", ip),
        ("subnet", named_subnets(service).next().map(|(key, _)| key)),
        ("sourceRanges", field("loadBalancerSourceRanges", has_sources).or(annotation(SOURCE_RANGES))),
        ("globalAccess", annotation(GLOBAL_ACCESS)),
        ("retainAddress", annotation(RETAIN)),
        ("sessionAffinity", field("sessionAffinity", |fields| client_ip_affinity(fields) == Ok(true))),
        ("weighted", annotation(WEIGHTED).filter(|_| is_weighted(service))),
        ("zonalAffinity", field("trafficDistribution", prefers_same_zone)),
        ("logging", annotation(CONFIG)),
    ];
    overridden
        .into_iter()
        .chain(PROBE_KEYS.map(|key| (key, local)))
        .filter_map(|(key, winner)| Some((key, winner?)))
        .collect()
}
