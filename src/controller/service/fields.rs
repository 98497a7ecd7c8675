//! Reads single fields of a Service.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Service, ServicePort};

pub(crate) fn is_local(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.external_traffic_policy.as_deref() == Some("Local"))
}

pub(crate) fn ports(service: &Service) -> impl Iterator<Item = &ServicePort> {
    service.spec.iter().flat_map(|spec| &spec.ports).flatten()
}

pub(crate) fn is_udp(port: &ServicePort) -> bool {
    port.protocol.as_deref() == Some("UDP")
}

pub(crate) fn requested_ip(service: &Service) -> Option<&str> {
    service.spec.as_ref()?.load_balancer_ip.as_deref().map(str::trim).filter(|ip| !ip.is_empty())
}

pub(crate) fn published_ips(service: &Service) -> Vec<IpAddr> {
    ingress(service).flatten().collect()
}

pub(crate) fn ingress(service: &Service) -> impl Iterator<Item = Option<IpAddr>> {
    let entries = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
    entries.into_iter().flatten().map(|entry| entry.ip.as_ref()?.parse().ok())
}

pub(crate) fn is_load_balancer(service: &Service) -> bool {
    service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"))
}
