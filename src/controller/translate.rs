//! From a Service to the spec of its load balancer. No I/O.

use std::{fmt::Display, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::ResourceExt;

use super::{
    annotations::{self, ADDRESSES, GLOBAL_ACCESS, Keys, RETAIN, SOURCE_RANGES, SUBNET, TYPE, find},
    key::Key,
    problem::Problem,
};
use crate::{
    address::Owner,
    compute::{IpFamily, Kind, Region, ResourceName, SubnetRef},
    ilb::{Backends, Id, Port, Retention, Spec, SpecBuilder},
};

const KUBE_PROXY_PORT: u16 = 10256;
const HEALTH_PATH: &str = "/healthz";
/// What the API server fills in.
const DEFAULT_AFFINITY_SECONDS: i32 = 10800;
const MAX_WARNINGS: usize = 8;

/// What is the same for every Service.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub region: Region,
    pub owner: Owner,
    pub subnet: Option<SubnetRef>,
    pub node_tags: Vec<ResourceName>,
    pub manage_firewall: bool,
    pub serve_annotated: bool,
}

impl Settings {
    pub(super) fn new(region: Region) -> Self {
        let (owner, node_tags) = Default::default();
        Self { region, owner, subnet: None, node_tags, manage_firewall: true, serve_annotated: false }
    }

    pub(super) fn id(&self, key: &Key) -> Result<Id, Problem> {
        key.balancer(&self.owner).map_err(|error| Problem::invalid("name", error))
    }
}

/// `last_known` are the IPs to take again if the cloud has lost them.
pub(super) fn spec(
    service: &Service,
    settings: &Settings,
    backends: Backends,
    last_known: &[IpAddr],
) -> Result<Spec, Problem> {
    let fields = service.spec.as_ref().ok_or_else(|| Problem::invalid("spec", "it is missing"))?;
    if let Some((key, value)) = find(service, TYPE).filter(|(_, value)| !annotations::says_internal(value)) {
        return Err(refuse(key, value, "only Internal can be served"));
    }
    let ports = fields.ports.iter().flatten().map(port).collect::<Result<Vec<_>, _>>()?;
    let mut spec = Spec::builder(settings.id(&Key::of(service))?, ports, backends)
        .skip_missing_instances(true)
        .health_check_port(health_check_port(service, fields)?)
        .health_check_path(HEALTH_PATH)
        .global_access(switch(service, GLOBAL_ACCESS)?.unwrap_or(false))
        .retain_address(switch(service, RETAIN)?.unwrap_or(false))
        .client_ip_affinity(client_ip_affinity(fields)?)
        .manage_firewall(settings.manage_firewall);
    spec = settings.node_tags.iter().cloned().fold(spec, SpecBuilder::target_tag);
    spec = last_known.iter().copied().fold(spec, SpecBuilder::last_known_ip);
    spec = subnet(service, settings)?.into_iter().fold(spec, SpecBuilder::subnet);
    spec = families(fields)?.into_iter().fold(spec, SpecBuilder::family);
    spec = source_ranges(service, fields)?.into_iter().fold(spec, SpecBuilder::source_range);

    let addresses: Vec<ResourceName> = list(service, ADDRESSES, "the name of an address")?;
    if let Some(ip) = requested_ip(fields).filter(|_| addresses.is_empty()) {
        spec = spec.ip(parse("loadBalancerIP", ip, "an IP")?);
    }
    Ok(addresses.into_iter().fold(spec, SpecBuilder::address).build()?)
}

/// What a Service asks for in vain, though it can be served without.
pub(super) fn warnings(service: &Service, backends: &Backends) -> Vec<String> {
    let keys = service.annotations().keys();
    let unknown = keys.filter(|key| annotations::is_addressed_to_us(key) && !annotations::is_honoured(key));
    let mut warnings: Vec<_> =
        unknown.take(MAX_WARNINGS).map(|key| format!("{key}: this annotation is not supported")).collect();
    let Some(fields) = &service.spec else { return warnings };

    if let (Some(ip), Some((key, names))) = (requested_ip(fields), find(service, ADDRESSES))
        && items(names).next().is_some()
    {
        warnings.push(format!("loadBalancerIP: {} is ignored, because {key} is set", quoted(ip)));
    }
    if let [(winner, subnet), (loser, other)] = named_subnets(service).collect::<Vec<_>>()[..]
        && subnet != other
    {
        warnings.push(format!("{loser}: {} is ignored, because {winner} is set", quoted(other)));
    }
    let affinity = fields.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref());
    if let Some(seconds) = affinity.and_then(|affinity| affinity.timeout_seconds)
        && seconds != DEFAULT_AFFINITY_SECONDS
    {
        warnings
            .push(format!("sessionAffinityConfig: the load balancer has no timeout to set to {seconds} s"));
    }
    if !is_local(service) && *backends == Backends::instances([]) {
        warnings.push("no Node can be a backend; each needs a providerID in the project and region".into());
    }
    warnings
}

/// What a delete does with the IP. A value that cannot be read keeps it, and is a problem to report.
pub(super) fn retention(service: &Service) -> (Retention, Option<Problem>) {
    match switch(service, RETAIN) {
        Ok(Some(true)) => (Retention::Keep, None),
        Ok(Some(false)) => (Retention::Delete, None),
        Ok(None) => (Retention::ByLabel, None),
        Err(problem) => (Retention::Keep, Some(problem)),
    }
}

pub(super) fn is_local(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.external_traffic_policy.as_deref() == Some("Local"))
}

fn port(port: &ServicePort) -> Result<Port, Problem> {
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

fn health_check_port(service: &Service, fields: &ServiceSpec) -> Result<u16, Problem> {
    if is_local(service) {
        return port_number("healthCheckNodePort", fields.health_check_node_port.unwrap_or(0));
    }
    match fields.external_traffic_policy.as_deref() {
        None | Some("Cluster") => Ok(KUBE_PROXY_PORT),
        Some(other) => Err(refuse("externalTrafficPolicy", other, "write Cluster or Local")),
    }
}

fn client_ip_affinity(fields: &ServiceSpec) -> Result<bool, Problem> {
    match fields.session_affinity.as_deref() {
        None | Some("None") => Ok(false),
        Some("ClientIP") => Ok(true),
        Some(other) => Err(refuse("sessionAffinity", other, "write None or ClientIP")),
    }
}

fn families(fields: &ServiceSpec) -> Result<Vec<IpFamily>, Problem> {
    let family = |family: &String| match family.as_str() {
        "IPv4" => Ok(IpFamily::V4),
        "IPv6" => Ok(IpFamily::V6),
        other => Err(refuse("ipFamilies", other, "write IPv4 or IPv6")),
    };
    fields.ip_families.iter().flatten().map(family).collect()
}

fn requested_ip(fields: &ServiceSpec) -> Option<&str> {
    fields.load_balancer_ip.as_deref().map(str::trim).filter(|ip| !ip.is_empty())
}

fn named_subnets(service: &Service) -> impl Iterator<Item = (&'static str, &str)> {
    SUBNET.chunks(1).filter_map(|key| find(service, key)).filter(|(_, value)| !value.is_empty())
}

/// A bare name is in the project of the controller's subnet, which in a Shared VPC is the host.
fn subnet(service: &Service, settings: &Settings) -> Result<Option<SubnetRef>, Problem> {
    let Some((key, value)) = named_subnets(service).next() else {
        return Ok(None);
    };
    let default = settings.subnet.as_ref().and_then(|subnet| subnet.resolve(&settings.region).ok());
    let value = match (value.parse::<ResourceName>(), default) {
        (Ok(name), Some(default)) => {
            let host = Region::new(default.project().clone(), settings.region.name().clone());
            host.link(Kind::Subnetwork, &name).to_string()
        }
        _ => value.to_owned(),
    };
    let subnet: SubnetRef = value.parse().map_err(|error| Problem::invalid(key, error))?;
    subnet.resolve(&settings.region).map_err(|error| Problem::invalid(key, error))?;
    Ok(Some(subnet))
}

fn source_ranges(service: &Service, fields: &ServiceSpec) -> Result<Vec<IpNet>, Problem> {
    const RANGE: &str = "a range like 10.0.0.0/8";
    match fields.load_balancer_source_ranges.as_deref() {
        None | Some([]) => list(service, SOURCE_RANGES, RANGE),
        Some(ranges) => {
            ranges.iter().map(|range| parse("loadBalancerSourceRanges", range.trim(), RANGE)).collect()
        }
    }
}

fn switch(service: &Service, keys: Keys) -> Result<Option<bool>, Problem> {
    find(service, keys).map(|(key, value)| parse(key, value, r#""true" or "false""#)).transpose()
}

fn list<T: FromStr>(service: &Service, keys: Keys, expected: &str) -> Result<Vec<T>, Problem> {
    let Some((key, value)) = find(service, keys) else { return Ok(Vec::new()) };
    items(value).map(|item| parse(key, item, expected)).collect()
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn parse<T: FromStr>(setting: &str, value: &str, expected: &str) -> Result<T, Problem> {
    value.parse().map_err(|_| refuse(setting, value, format_args!("write {expected}")))
}

fn refuse(setting: &str, value: &str, advice: impl Display) -> Problem {
    Problem::invalid(setting, format_args!("{} cannot be used; {advice}", quoted(value)))
}

fn quoted(value: &str) -> String {
    format!("{:?}", value.chars().take(100).collect::<String>())
}

#[cfg(test)]
mod tests;
