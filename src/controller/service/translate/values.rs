//! Parses a Service's fields and annotations, one at a time.

use std::{fmt::Display, str::FromStr};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};

use crate::{
    compute::IpFamily,
    controller::service::{
        annotations::{Keys, SOURCE_RANGES, WEIGHTED, find},
        fields::is_local,
        problem::Problem,
    },
    ilb::Port,
};

/// Only the probe of policy Local says how many pods a Node has.
pub(super) fn is_weighted(service: &Service) -> bool {
    is_local(service) && find(service, WEIGHTED).is_some_and(|(_, value)| value == "pods-per-node")
}

pub(super) fn prefers_same_zone(fields: &ServiceSpec) -> bool {
    matches!(fields.traffic_distribution.as_deref(), Some("PreferSameZone" | "PreferClose"))
}

pub(super) fn port(port: &ServicePort) -> Result<Port, Problem> {
    let number = port_number("ports", port.port)?;
    match port.protocol.as_deref() {
        None | Some("TCP") => Ok(Port::tcp(number)),
        Some("UDP") => Ok(Port::udp(number)),
        Some(other) => Err(refuse("ports", &format!("{number}/{other}"), "only TCP and UDP can be served")),
    }
}

fn port_number(field: &str, number: i32) -> Result<u16, Problem> {
    let port = u16::try_from(number).ok().filter(|port| *port > 0);
    port.ok_or_else(|| Problem::invalid(field, format!("{number} is not a port")))
}

/// The port on which a Node says whether it has endpoints, under policy Local.
pub(super) fn local_probe_port(service: &Service, fields: &ServiceSpec) -> Result<Option<u16>, Problem> {
    if is_local(service) {
        return port_number("healthCheckNodePort", fields.health_check_node_port.unwrap_or(0)).map(Some);
    }
    match fields.external_traffic_policy.as_deref() {
        None | Some("Cluster") => Ok(None),
        Some(other) => Err(refuse("externalTrafficPolicy", other, "write Cluster or Local")),
    }
}

pub(super) fn client_ip_affinity(fields: &ServiceSpec) -> Result<bool, Problem> {
    match fields.session_affinity.as_deref() {
        None | Some("None") => Ok(false),
        Some("ClientIP") => Ok(true),
        Some(other) => Err(refuse("sessionAffinity", other, "write None or ClientIP")),
    }
}

pub(super) fn families(fields: &ServiceSpec) -> Result<Vec<IpFamily>, Problem> {
    let family = |family: &String| match family.as_str() {
        "IPv4" => Ok(IpFamily::V4),
        "IPv6" => Ok(IpFamily::V6),
        other => Err(refuse("ipFamilies", other, "write IPv4 or IPv6")),
    };
    fields.ip_families.iter().flatten().map(family).collect()
}

/// Kubernetes ignores a range's host bits.
pub(crate) fn source_ranges(service: &Service) -> Result<Vec<IpNet>, Problem> {
    const RANGE: &str = "a range like 10.0.0.0/8";
    let ranges: Result<Vec<IpNet>, _> =
        match service.spec.as_ref().and_then(|fields| fields.load_balancer_source_ranges.as_deref()) {
            None | Some([]) => list(service, SOURCE_RANGES, RANGE),
            Some(ranges) => {
                ranges.iter().map(|range| parse("loadBalancerSourceRanges", range.trim(), RANGE)).collect()
            }
        };
    Ok(ranges?.iter().map(IpNet::trunc).collect())
}

pub(super) fn switch(service: &Service, keys: Keys) -> Result<Option<bool>, Problem> {
    find(service, keys).map(|(key, value)| parse(key, value, r#""true" or "false""#)).transpose()
}

pub(super) fn list<T: FromStr>(service: &Service, keys: Keys, expected: &str) -> Result<Vec<T>, Problem> {
    let Some((key, value)) = find(service, keys) else { return Ok(Vec::new()) };
    items(value).map(|item| parse(key, item, expected)).collect()
}

pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn parse<T: FromStr>(setting: &str, value: &str, expected: &str) -> Result<T, Problem> {
    value.parse().map_err(|_| refuse(setting, value, format_args!("write {expected}")))
}

pub(super) fn refuse(setting: &str, value: &str, advice: impl Display) -> Problem {
    Problem::invalid(setting, format_args!("{} cannot be used; {advice}", quoted(value)))
}

pub(super) fn quoted(value: &str) -> String {
    format!("{:?}", value.chars().take(100).collect::<String>())
}
