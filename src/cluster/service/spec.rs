//! Typed answers about a Service, whose generated type has only strings.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::LazyLock};

use k8s_openapi::api::core::v1::{Service, ServiceSpec};

use crate::{
    cluster::{items, syntax},
    range::Value,
};

pub(super) const HEADLESS: &str = "None";
pub(super) const SINGLE_STACK: &str = "SingleStack";
pub(super) const PREFER_DUAL_STACK: &str = "PreferDualStack";
pub(super) const REQUIRE_DUAL_STACK: &str = "RequireDualStack";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Type {
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    V4,
    V6,
}

impl Family {
    pub(super) fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        [Self::V4, Self::V6].into_iter().find(|family| family.to_string() == text)
    }

    pub(super) fn other(self) -> Self {
        if self == Self::V4 { Self::V6 } else { Self::V4 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

pub(super) fn spec_of(service: &Service) -> &ServiceSpec {
    static BLANK: LazyLock<ServiceSpec> = LazyLock::new(ServiceSpec::default);
    service.spec.as_ref().unwrap_or(&BLANK)
}

pub(super) trait Spec {
    fn kind(&self) -> Type;
    fn is_headless(&self) -> bool;
    fn has_policy(&self, policy: &str) -> bool;
    /// Whether its type has IP families: all but ExternalName do, even if headless.
    fn has_ip_fields(&self) -> bool;
    fn may_have_node_ports(&self) -> bool;
    /// Whether an entry that names no node port gets one.
    fn picks_node_ports(&self) -> bool;
    fn needs_health_check(&self) -> bool;
    fn is_reached_from_outside(&self) -> bool;
    /// The node ports that its entries name, whatever its type.
    fn node_ports(&self) -> BTreeSet<i32>;
    /// Every value that is allocated to it.
    fn held(&self) -> BTreeSet<Value>;
}

impl Spec for ServiceSpec {
    fn kind(&self) -> Type {
        match self.type_.as_deref() {
            None | Some("" | "ClusterIP") => Type::ClusterIp,
            Some("NodePort") => Type::NodePort,
            Some("LoadBalancer") => Type::LoadBalancer,
            Some("ExternalName") => Type::ExternalName,
            Some(_) => Type::Unknown,
        }
    }

    fn is_headless(&self) -> bool {
        items(&self.cluster_ips) == [HEADLESS]
    }

    fn has_policy(&self, policy: &str) -> bool {
        self.ip_family_policy.as_deref() == Some(policy)
    }

    fn has_ip_fields(&self) -> bool {
        self.kind() != Type::ExternalName
    }

    fn may_have_node_ports(&self) -> bool {
        matches!(self.kind(), Type::NodePort | Type::LoadBalancer)
    }

    fn picks_node_ports(&self) -> bool {
        self.kind() == Type::NodePort
            || self.kind() == Type::LoadBalancer && self.allocate_load_balancer_node_ports != Some(false)
    }

    fn needs_health_check(&self) -> bool {
        self.kind() == Type::LoadBalancer && self.external_traffic_policy.as_deref() == Some("Local")
    }

    fn is_reached_from_outside(&self) -> bool {
        self.may_have_node_ports() || self.kind() == Type::ClusterIp && !items(&self.external_ips).is_empty()
    }

    fn node_ports(&self) -> BTreeSet<i32> {
        items(&self.ports).iter().filter_map(|entry| entry.node_port).collect()
    }

    fn held(&self) -> BTreeSet<Value> {
        // The first is in both fields, unless one of them has been damaged.
        let ips = items(&self.cluster_ips)
            .iter()
            .chain(&self.cluster_ip)
            .filter_map(|text| syntax::ip(text).ok())
            .map(Value::Ip);
        let ports = self.node_ports().into_iter().chain(self.health_check_node_port);
        // An ExternalName Service may name node ports, but they are never allocated to it.
        let ports =
            ports.filter(|_| self.may_have_node_ports()).filter_map(|port| syntax::port_number(port).ok());
        ips.chain(ports.map(Value::Port)).collect()
    }
}
