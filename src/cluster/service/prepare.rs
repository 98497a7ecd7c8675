//! Completes a request: defaults, values that an update left blank, and fields that a new type has no use for.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{ClientIPConfig, Service, ServiceSpec, ServiceStatus, SessionAffinityConfig},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::spec::{Spec, Type, spec_of};
use crate::cluster::{Strategy, items, syntax, tidy};

const DEFAULT_AFFINITY_SECONDS: i32 = 3 * 3600;

/// Validation needs the values that are about to be allocated, so it is done where they are.
pub(super) struct ServiceStrategy;

impl Strategy<Service> for ServiceStrategy {
    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn allows_unconditional_update(&self) -> bool {
        true
    }

    fn validate_name(&self, name: &str) -> Result<(), String> {
        syntax::service_name(name)
    }

    fn prepare_for_create(&self, service: &mut Service) {
        let spec = service.spec.get_or_insert_default();
        set_defaults(spec);
        if spec.cluster_ips.is_none() {
            list_only_the_primary_ip(spec);
        }
        service.status =
            Some(ServiceStatus { load_balancer: Some(Default::default()), ..Default::default() });
    }

    fn prepare_for_update(&self, service: &mut Service, old: &Service) {
        service.status.clone_from(&old.status);
        let (spec, old) = (service.spec.get_or_insert_default(), spec_of(old));
        set_defaults(spec);
        keep_ips(spec, old);
        keep_ports(spec, old);
        drop_what_the_new_type_lacks(spec, old);
        if spec.kind() != Type::LoadBalancer {
            service.status.get_or_insert_default().load_balancer = Some(Default::default());
        }
    }
}

pub(super) fn set_defaults(spec: &mut ServiceSpec) {
    drop_blank_fields(spec);
    spec.type_.get_or_insert("ClusterIP".into());
    for entry in spec.ports.iter_mut().flatten() {
        tidy(&mut entry.name);
        tidy(&mut entry.node_port);
        tidy(&mut entry.protocol);
        entry.protocol.get_or_insert("TCP".into());
        entry
            .target_port
            .take_if(|target| [IntOrString::Int(0), IntOrString::String(String::new())].contains(target));
        entry.target_port.get_or_insert(IntOrString::Int(entry.port));
    }

    let affinity = spec.session_affinity_config.take().and_then(|config| config.client_ip?.timeout_seconds);
    if spec.session_affinity.get_or_insert("None".into()) == "ClientIP" {
        let client_ip = ClientIPConfig { timeout_seconds: affinity.or(Some(DEFAULT_AFFINITY_SECONDS)) };
        spec.session_affinity_config = Some(SessionAffinityConfig { client_ip: Some(client_ip) });
    }
    if spec.is_reached_from_outside() {
        spec.external_traffic_policy.get_or_insert("Cluster".into());
    }
    if spec.has_ip_fields() {
        spec.internal_traffic_policy.get_or_insert("Cluster".into());
    } else {
        spec.internal_traffic_policy.take_if(|policy| matches!(policy.as_str(), "Cluster" | "Local"));
    }
    if spec.kind() == Type::LoadBalancer {
        spec.allocate_load_balancer_node_ports.get_or_insert(true);
    }
}

fn drop_blank_fields(spec: &mut ServiceSpec) {
    let texts = [
        &mut spec.type_,
        &mut spec.cluster_ip,
        &mut spec.external_name,
        &mut spec.external_traffic_policy,
        &mut spec.load_balancer_ip,
        &mut spec.session_affinity,
    ];
    texts.into_iter().for_each(tidy);
    let lists = [
        &mut spec.cluster_ips,
        &mut spec.external_ips,
        &mut spec.ip_families,
        &mut spec.load_balancer_source_ranges,
    ];
    lists.into_iter().for_each(tidy);
    tidy(&mut spec.ports);
    tidy(&mut spec.selector);
    tidy(&mut spec.health_check_node_port);
    tidy(&mut spec.publish_not_ready_addresses);
}

fn list_only_the_primary_ip(spec: &mut ServiceSpec) {
    spec.cluster_ips = spec.cluster_ip.clone().map(|ip| vec![ip]);
}

fn keep_ips(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if spec.has_ip_fields() && spec.cluster_ip.is_none() {
        spec.cluster_ip.clone_from(&old.cluster_ip);
    }
    if spec.cluster_ips.is_none() && (spec.has_ip_fields() || spec.cluster_ip == old.cluster_ip) {
        spec.cluster_ips.clone_from(&old.cluster_ips);
    }
    // A client that knows only `clusterIP` changes that and leaves the list.
    if spec.cluster_ip != old.cluster_ip && spec.cluster_ips == old.cluster_ips {
        list_only_the_primary_ip(spec);
    }
}

/// An entry keeps the node port of the old entry with its name, unless another entry now names that port.
fn keep_ports(spec: &mut ServiceSpec, old: &ServiceSpec) {
    if old.picks_node_ports() && spec.picks_node_ports() {
        let named = spec.node_ports();
        let by_name: BTreeMap<_, _> =
            items(&old.ports).iter().map(|entry| (&entry.name, entry.node_port)).collect();
        for entry in spec.ports.iter_mut().flatten().filter(|entry| entry.node_port.is_none()) {
            entry.node_port =
                by_name.get(&entry.name).copied().flatten().filter(|port| !named.contains(port));
        }
    }
    if spec.needs_health_check() && spec.health_check_node_port.is_none() {
        spec.health_check_node_port = old.health_check_node_port;
    }
}

/// Only what the request left as it was is dropped. What it changed is kept, for validation to refuse.
fn drop_what_the_new_type_lacks(spec: &mut ServiceSpec, old: &ServiceSpec) {
    fn drop_if_same<T: PartialEq>(field: &mut Option<T>, old: &Option<T>) {
        field.take_if(|value| Some(&*value) == old.as_ref());
    }

    if !spec.has_ip_fields() {
        if (&spec.cluster_ip, &spec.cluster_ips) == (&old.cluster_ip, &old.cluster_ips) {
            (spec.cluster_ip, spec.cluster_ips) = (None, None);
        }
        drop_if_same(&mut spec.ip_families, &old.ip_families);
        drop_if_same(&mut spec.ip_family_policy, &old.ip_family_policy);
    }
    if old.may_have_node_ports()
        && !spec.may_have_node_ports()
        && spec.node_ports().is_subset(&old.node_ports())
    {
        spec.ports.iter_mut().flatten().for_each(|entry| entry.node_port = None);
    }
    if !spec.needs_health_check() {
        drop_if_same(&mut spec.health_check_node_port, &old.health_check_node_port);
    }
    if spec.kind() != Type::LoadBalancer {
        drop_if_same(&mut spec.allocate_load_balancer_node_ports, &old.allocate_load_balancer_node_ports);
        drop_if_same(&mut spec.load_balancer_class, &old.load_balancer_class);
    }
    if !spec.is_reached_from_outside() {
        drop_if_same(&mut spec.external_traffic_policy, &old.external_traffic_policy);
    }
}
