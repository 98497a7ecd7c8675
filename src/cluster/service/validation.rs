//! What makes a Service invalid. Fields are named as kube-apiserver names them.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{Service, ServiceSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    families,
    spec::{Spec, Type, spec_of},
};
use crate::cluster::{error::Problems, items, syntax};

const TYPES: [&str; 4] = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"];
const SOURCE_RANGES_ANNOTATION: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const ONLY_LOAD_BALANCER: &str = "may be set only for type LoadBalancer";
const IMMUTABLE: &str = "may not change once it is set";
const MAX_AFFINITY_SECONDS: i32 = 86_400;

/// `service` has its defaults, and a value in every place that needs one.
pub(super) fn validate(service: &Service, old: Option<&ServiceSpec>, problems: &mut Problems) {
    let spec = spec_of(service);
    validate_type(spec, problems);
    validate_ports(spec, problems);
    validate_traffic(spec, problems);
    validate_load_balancer(service, problems);
    if let Some(old) = old {
        validate_change(spec, old, problems);
    }
}

fn validate_type(spec: &ServiceSpec, problems: &mut Problems) {
    problems.check("spec.type", syntax::one_of(spec.type_.as_deref().unwrap_or_default(), &TYPES));
    if spec.has_ip_fields() {
        problems.0.extend(families::check_form(spec).0);
        let message = "may not be None for type NodePort or LoadBalancer";
        problems.add_if(spec.is_headless() && spec.may_have_node_ports(), "spec.clusterIPs[0]", message);
        problems.add_if(!spec.is_headless() && spec.ports.is_none(), "spec.ports", "is required");
        return;
    }
    for (field, is_set) in [
        ("spec.clusterIPs", spec.cluster_ip.is_some() || spec.cluster_ips.is_some()),
        ("spec.ipFamilies", spec.ip_families.is_some()),
        ("spec.ipFamilyPolicy", spec.ip_family_policy.is_some()),
    ] {
        problems.add_if(is_set, field, "may not be set for type ExternalName");
    }
    let name = spec.external_name.as_deref().unwrap_or_default();
    problems.check("spec.externalName", syntax::dns_subdomain(name.strip_suffix('.').unwrap_or(name)));
}

fn validate_ports(spec: &ServiceSpec, problems: &mut Problems) {
    let entries = items(&spec.ports);
    let (mut names, mut ports, mut node_ports) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (index, entry) in entries.iter().enumerate() {
        let field = |name: &str| format!("spec.ports[{index}].{name}");
        match &entry.name {
            None => {
                problems.add_if(entries.len() > 1, field("name"), "is required when there are several ports")
            }
            Some(name) => {
                problems.check(field("name"), syntax::dns_label(name));
                problems.add_if(!names.insert(name), field("name"), format_args!("{name:?} is used twice"));
            }
        }
        let protocol = entry.protocol.as_deref().unwrap_or_default();
        problems.check(field("port"), syntax::port_number(entry.port));
        problems.check(field("protocol"), syntax::protocol(protocol));
        let target = match &entry.target_port {
            Some(IntOrString::Int(number)) => syntax::port_number(*number).map(drop),
            Some(IntOrString::String(name)) => syntax::port_name(name),
            None => Ok(()),
        };
        problems.check(field("targetPort"), target);
        problems.check(
            field("appProtocol"),
            entry.app_protocol.as_deref().map_or(Ok(()), syntax::qualified_name),
        );

        let twice = "has the same number and protocol as an earlier entry";
        problems.add_if(!ports.insert((entry.port, protocol)), format_args!("spec.ports[{index}]"), twice);
        if let Some(node_port) = entry.node_port {
            problems.add_if(
                spec.kind() == Type::ClusterIp,
                field("nodePort"),
                "may not be set for type ClusterIP",
            );
            problems.add_if(!node_ports.insert((node_port, protocol)), field("nodePort"), twice);
        }
    }
}

fn validate_traffic(spec: &ServiceSpec, problems: &mut Problems) {
    syntax::labels(&spec.selector, "spec.selector", problems);
    for (index, ip) in items(&spec.external_ips).iter().enumerate() {
        problems.check(format_args!("spec.externalIPs[{index}]"), syntax::reachable_ip(ip));
    }
    for (field, value, allowed) in [
        ("spec.sessionAffinity", &spec.session_affinity, &["None", "ClientIP"][..]),
        ("spec.externalTrafficPolicy", &spec.external_traffic_policy, &["Cluster", "Local"]),
        ("spec.internalTrafficPolicy", &spec.internal_traffic_policy, &["Cluster", "Local"]),
        (
            "spec.trafficDistribution",
            &spec.traffic_distribution,
            &["PreferClose", "PreferSameZone", "PreferSameNode"],
        ),
    ] {
        problems.check(field, value.as_ref().map_or(Ok(()), |value| syntax::one_of(value, allowed)));
    }
    let timeout =
        spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    problems.add_if(
        timeout.is_some_and(|seconds| !(1..=MAX_AFFINITY_SECONDS).contains(&seconds)),
        "spec.sessionAffinityConfig.clientIP.timeoutSeconds",
        format_args!("must be from 1 to {MAX_AFFINITY_SECONDS}"),
    );
    problems.add_if(
        spec.external_traffic_policy.is_some() && !spec.is_reached_from_outside(),
        "spec.externalTrafficPolicy",
        "may be set only for type NodePort or LoadBalancer, or with externalIPs",
    );
    problems.add_if(
        spec.health_check_node_port.is_some() && !spec.needs_health_check(),
        "spec.healthCheckNodePort",
        "may be set only for type LoadBalancer with externalTrafficPolicy Local",
    );
}

fn validate_load_balancer(service: &Service, problems: &mut Problems) {
    let spec = spec_of(service);
    let is_other_type = spec.kind() != Type::LoadBalancer;
    let allocates = spec.allocate_load_balancer_node_ports.is_some();
    problems.add_if(is_other_type && allocates, "spec.allocateLoadBalancerNodePorts", ONLY_LOAD_BALANCER);
    if let Some(class) = &spec.load_balancer_class {
        problems.add_if(is_other_type, "spec.loadBalancerClass", ONLY_LOAD_BALANCER);
        problems.check("spec.loadBalancerClass", syntax::qualified_name(class));
    }

    let annotated = service.metadata.annotations.as_ref().and_then(|all| all.get(SOURCE_RANGES_ANNOTATION));
    if let Some(ranges) = &spec.load_balancer_source_ranges {
        // The capital is kube-apiserver's.
        let field = "spec.LoadBalancerSourceRanges";
        problems.add_if(is_other_type, field, ONLY_LOAD_BALANCER);
        for (index, range) in ranges.iter().enumerate() {
            problems.check(format_args!("{field}[{index}]"), syntax::cidr(range.trim()));
        }
    } else if let Some(ranges) = annotated.map(|ranges| ranges.trim()) {
        let field = format!("metadata.annotations[{SOURCE_RANGES_ANNOTATION}]");
        problems.add_if(is_other_type, &field, ONLY_LOAD_BALANCER);
        for range in ranges.split(',').filter(|_| !ranges.is_empty()) {
            problems.check(&field, syntax::cidr(range.trim()));
        }
    }
}

fn validate_change(spec: &ServiceSpec, old: &ServiceSpec, problems: &mut Problems) {
    if spec.has_ip_fields() {
        let (ips, old_ips) = (items(&spec.cluster_ips), items(&old.cluster_ips));
        for (index, (ip, old_ip)) in ips.iter().zip(old_ips).enumerate() {
            let message = format_args!("is {old_ip}, and {IMMUTABLE}");
            problems.add_if(ip != old_ip, format_args!("spec.clusterIPs[{index}]"), message);
        }
        let is_changed =
            items(&spec.ip_families).iter().zip(items(&old.ip_families)).any(|(new, old)| new != old);
        problems.add_if(
            is_changed && !spec.is_headless() && !old.is_headless(),
            "spec.ipFamilies[0]",
            IMMUTABLE,
        );
    }
    if (spec.kind(), old.kind()) == (Type::LoadBalancer, Type::LoadBalancer) {
        let is_changed = spec.load_balancer_class != old.load_balancer_class;
        problems.add_if(
            is_changed,
            "spec.loadBalancerClass",
            "may not change while the type is LoadBalancer",
        );
    }
    if spec.needs_health_check() && old.needs_health_check() {
        let is_changed = spec.health_check_node_port != old.health_check_node_port;
        problems.add_if(is_changed, "spec.healthCheckNodePort", IMMUTABLE);
    }
}
