//! The merge patches by which a Service changes controllers.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::controller::service::{
    AnnotationChanges, CLASS, FINALIZER, HANDOVER, Handover, SOURCE_RANGES, SetAside, TYPE, class,
    googles::{NOT_CLOUD_PROVIDERS, is_ingress_gces, marked_internal},
    is_stock_finalizer,
};

pub(super) fn set_aside(service: &Service) -> SetAside {
    let fields = service.spec.clone().unwrap_or_default();
    SetAside {
        health_check_node_port: fields.health_check_node_port,
        allocate_node_ports: fields.allocate_load_balancer_node_ports,
        source_ranges: fields.load_balancer_source_ranges,
        source_ranges_annotation: service.annotations().get(SOURCE_RANGES[0]).cloned(),
    }
}

fn our_annotations(handover: &Handover) -> Value {
    let mut annotations =
        json!({HANDOVER[0]: handover.annotation(), NOT_CLOUD_PROVIDERS.0: NOT_CLOUD_PROVIDERS.1});
    TYPE.iter().for_each(|key| annotations[key] = Value::Null);
    annotations
}

/// As near as a dry run gets to the outcome of [`arrive`], since a LoadBalancer cannot change its class.
pub(super) fn annotate(handover: &Handover) -> Value {
    json!({"metadata": {"annotations": our_annotations(handover)}})
}

/// All in one patch: each of these changes alone makes one of Google's controllers, or ours, delete or rebuild.
/// ingress-gce deletes only under its finalizer, and only a change of type admits another class.
pub(super) fn leave(service: &Service, handover: &Handover, rule_annotations: &AnnotationChanges) -> Value {
    let mut annotations = our_annotations(handover);
    rule_annotations.iter().for_each(|(key, name)| annotations[key] = json!(name));
    let mut patch = as_node_port(service, annotations);
    let kept = service.finalizers().iter().map(String::as_str);
    let kept = kept.filter(|finalizer| !is_stock_finalizer(finalizer) && *finalizer != FINALIZER);
    patch["metadata"]["finalizers"] = json!(Vec::from_iter(kept.chain([FINALIZER])));
    patch
}

/// It loses its class, and all that is [set aside](set_aside).
pub(super) fn as_node_port(service: &Service, mut annotations: Value) -> Value {
    annotations[SOURCE_RANGES[0]] = Value::Null;
    json!({
        "metadata": {
            "resourceVersion": service.resource_version(),
            "annotations": annotations,
        },
        "spec": {
            "type": "NodePort",
            "loadBalancerClass": null,
            "loadBalancerSourceRanges": null,
            "allocateLoadBalancerNodePorts": null,
            "healthCheckNodePort": null,
        },
    })
}

/// It holds for any version, since controllers write the status meanwhile. If a manifest has made the Service a
/// LoadBalancer again, the API server refuses the class.
pub(super) fn arrive(service: &Service, set_aside: &SetAside) -> Value {
    as_load_balancer(service, Some(CLASS), set_aside)
}

/// Undoes [`leave`], which was applied to `original`.
pub(super) fn go_back(
    original: &Service,
    set_aside: &SetAside,
    rule_annotations: &AnnotationChanges,
) -> Value {
    let mut patch = as_load_balancer(original, class(original), set_aside);
    patch["metadata"]["finalizers"] = json!(original.finalizers());
    for key in TYPE.iter().chain([&HANDOVER[0], &NOT_CLOUD_PROVIDERS.0]).chain(rule_annotations.keys()) {
        patch["metadata"]["annotations"][key] = json!(original.annotations().get(*key));
    }
    patch
}

pub(super) fn as_load_balancer(service: &Service, class: Option<&str>, set_aside: &SetAside) -> Value {
    json!({
        "metadata": {"uid": service.uid(), "annotations": {SOURCE_RANGES[0]: set_aside.source_ranges_annotation}},
        "spec": {
            "type": "LoadBalancer",
            "loadBalancerClass": class,
            "loadBalancerSourceRanges": set_aside.source_ranges,
            "allocateLoadBalancerNodePorts": set_aside.allocate_node_ports,
            "healthCheckNodePort": set_aside.health_check_node_port,
        },
    })
}

pub(super) fn publish(service: &Service, ips: &[IpAddr]) -> Value {
    let ingress = Vec::from_iter(ips.iter().map(|ip| json!({"ip": ip})));
    json!({"metadata": {"uid": service.uid()}, "status": {"loadBalancer": {"ingress": ingress}}})
}

pub(super) fn record(service: &Service, handover: &Handover) -> Value {
    json!({"metadata": {"uid": service.uid(), "annotations": {HANDOVER[0]: handover.annotation()}}})
}

/// Takes the record away. What cloud-provider-gcp made is marked as internal later, by the controller.
pub(super) fn finish(service: &Service, handover: &Handover) -> Value {
    let mut annotations = AnnotationChanges::from([(HANDOVER[0], None)]);
    if !handover.rules.is_empty() && handover.rules.iter().all(is_ingress_gces) {
        annotations.extend(marked_internal(service));
    }
    json!({"metadata": {"uid": service.uid(), "annotations": annotations}})
}
