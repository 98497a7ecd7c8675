//! A Service registry on small ranges, and the checks of its promises.

use std::{collections::BTreeSet, ops::Deref, sync::Arc};

use k8s_openapi::api::core::v1::Service;
use lbaddr::{
    cluster::{Error, ErrorKind, ObjectName, ServiceRanges, Services},
    range::RangeName,
};
use serde_json::{Value, json};

use crate::support::{Link, range};

pub(crate) struct Plane {
    pub services: Services,
    pub link: Arc<Link>,
}

impl Deref for Plane {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

pub(crate) fn ranges(cidrs: &[&str]) -> ServiceRanges {
    ServiceRanges::new(&Vec::from_iter(cidrs.iter().map(|cidr| range(cidr))), range("30000-30009")).unwrap()
}

impl Plane {
    /// 14 IPv4 addresses, 15 of IPv6, and 10 node ports.
    pub(crate) async fn new() -> Self {
        Self::with(&["10.0.0.0/28", "fd00::/124"]).await
    }

    pub(crate) async fn with(cidrs: &[&str]) -> Self {
        let link = Link::new();
        let services = Services::new(link.clone(), ranges(cidrs));
        assert!(services.initialize().await.unwrap());
        link.calls();
        Self { services, link }
    }

    /// Another replica.
    pub(crate) fn peer(&self) -> Self {
        let link = self.link.peer();
        Self { services: Services::new(link.clone(), self.ranges().clone()), link }
    }

    /// What the ranges have as taken.
    pub(crate) async fn allocated(&self) -> BTreeSet<String> {
        let ranges = RangeName::list(&*self.link.shared).await.unwrap();
        let values = ranges.into_iter().flat_map(|(_, snapshot)| Vec::from_iter(snapshot.unwrap().values()));
        values.map(|value| value.to_string()).collect()
    }

    /// No value has two holders, and none that is held is free to get a second. Returns the held ones.
    pub(crate) async fn assert_no_duplicate(&self) -> BTreeSet<String> {
        let all: Vec<String> = self.peer().list(None).await.unwrap().iter().flat_map(values_of).collect();
        let held = BTreeSet::from_iter(all.clone());
        assert_eq!(held.len(), all.len(), "a value has two holders: {all:?}");
        assert!(held.is_subset(&self.allocated().await), "a held value is free: {held:?}");
        held
    }

    pub(crate) async fn assert_no_duplicate_or_leak(&self) {
        assert_eq!(self.assert_no_duplicate().await, self.allocated().await, "a value has leaked");
    }
}

pub(crate) fn values_of(service: &Service) -> BTreeSet<String> {
    let spec = service.spec.clone().unwrap();
    let ports = node_ports(service).into_iter().chain(spec.health_check_node_port).filter(|port| *port != 0);
    let ips = spec.cluster_ips.into_iter().flatten().filter(|ip| ip != "None");
    ips.chain(ports.map(|port| port.to_string())).collect()
}

/// Zero for an entry that has none.
pub(crate) fn node_ports(service: &Service) -> Vec<i32> {
    service
        .spec
        .iter()
        .flat_map(|spec| spec.ports.iter().flatten())
        .map(|entry| entry.node_port.unwrap_or(0))
        .collect()
}

pub(crate) fn name(name: &str) -> ObjectName {
    name.parse().unwrap()
}

/// A Service with port 80 unless `spec` has its own.
pub(crate) fn service(name: &str, mut spec: Value) -> Service {
    spec.as_object_mut().unwrap().entry("ports").or_insert(json!([{"port": 80}]));
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

/// Entries from `(port, protocol, node port or zero)`, each named for its port and protocol.
pub(crate) fn entries(entries: &[(i32, &str, i32)]) -> Value {
    let entry = |&(port, protocol, node_port): &(i32, &str, i32)| json!({"name": format!("{}{port}", protocol.to_lowercase()), "port": port, "protocol": protocol, "nodePort": node_port});
    entries.iter().map(entry).collect()
}

pub(crate) fn node_port_service(name: &str, ports: &[(i32, &str, i32)]) -> Service {
    service(name, json!({"type": "NodePort", "ports": entries(ports)}))
}

/// Holds two IPs, a node port and a health-check port.
pub(crate) fn greedy(name: &str) -> Service {
    service(
        name,
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ipFamilyPolicy": "PreferDualStack"}),
    )
}

pub(crate) fn with_finalizers(mut service: Service, finalizers: &[&str]) -> Service {
    service.metadata.finalizers = Some(finalizers.iter().map(|name| name.to_string()).collect());
    service
}

/// The fields that an invalid request is refused for.
#[track_caller]
pub(crate) fn fields<T: std::fmt::Debug>(result: Result<T, Error>) -> Vec<String> {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    error.fields().iter().map(|field| field.field().into()).collect()
}

#[track_caller]
pub(crate) fn kind<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    result.unwrap_err().kind()
}
