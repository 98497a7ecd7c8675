//! The changes that can be made to a resource in place.

use ipnet::IpNet;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{
    Allowed, Backend, BackendService, Endpoint, Firewall, HealthCheck, HealthCheckType, Labels, Link, Probe,
    Resource, SessionAffinity,
    merge_patch::{changes_nothing, fields, replacement},
};

/// A change to an existing resource. It serializes as the request's body.
///
/// A patch spells out empty lists and absent blocks, because the API keeps whatever is left out. A replacement
/// has a null for each field that it drops, so it means the same as a PUT and as a PATCH.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Update(Body);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Body {
    GlobalAccess {
        allow_global_access: bool,
    },
    BackendService {
        backends: Vec<Backend>,
        health_checks: Vec<Link>,
        session_affinity: Option<SessionAffinity>,
        fingerprint: Option<String>,
    },
    HealthCheck {
        description: String,
        r#type: Option<HealthCheckType>,
        tcp_health_check: Option<Box<Probe>>,
        http_health_check: Option<Box<Probe>>,
        #[serde(flatten)]
        other_probes: Map<String, Value>,
    },
    Firewall {
        allowed: Vec<Allowed>,
        source_ranges: Vec<IpNet>,
        source_tags: Vec<String>,
        source_service_accounts: Vec<String>,
        destination_ranges: Vec<IpNet>,
        target_tags: Vec<String>,
        disabled: bool,
        #[serde(flatten)]
        if_set: Map<String, Value>,
    },
    Replace(Map<String, Value>),
    Labels {
        labels: Labels,
        label_fingerprint: Option<String>,
    },
    Attach {
        network_endpoints: Vec<Endpoint>,
    },
    Detach {
        network_endpoints: Vec<Endpoint>,
    },
}

impl Update {
    /// Lets clients in other regions reach a forwarding rule, or stops them.
    pub fn global_access(allow: bool) -> Self {
        Self(Body::GlobalAccess { allow_global_access: allow })
    }

    /// Sets a backend service's backends, health checks and affinity, on condition of its fingerprint.
    pub fn backend_service(service: &BackendService) -> Self {
        Self(Body::BackendService {
            backends: service.backends.clone(),
            health_checks: service.health_checks.clone(),
            session_affinity: service.session_affinity.clone(),
            fingerprint: service.fingerprint.clone(),
        })
    }

    /// Sets a health check's description, type and probe.
    pub fn health_check(check: &HealthCheck) -> Self {
        let blocks = [
            (HealthCheckType::Ssl, "sslHealthCheck"),
            (HealthCheckType::Https, "httpsHealthCheck"),
            (HealthCheckType::Http2, "http2HealthCheck"),
            (HealthCheckType::Grpc, "grpcHealthCheck"),
            (HealthCheckType::GrpcWithTls, "grpcTlsHealthCheck"),
        ];
        let other_probes = blocks.map(|(its_type, block)| {
            (block.to_owned(), json!(check.probe().filter(|_| check.check_type == Some(its_type))))
        });
        Self(Body::HealthCheck {
            other_probes: other_probes.into_iter().collect(),
            description: check.description.clone(),
            r#type: check.check_type.clone(),
            tcp_health_check: check.tcp_health_check.clone().map(Box::new),
            http_health_check: check.http_health_check.clone().map(Box::new),
        })
    }

    /// Sets what a firewall rule allows, from where, to where, and whether it is disabled.
    ///
    /// Its description, priority, denials and target accounts are sent only where they are set.
    /// [`Self::replace_firewall`] can also clear them.
    pub fn firewall(firewall: &Firewall) -> Self {
        let mut if_set = fields(firewall);
        if_set.retain(|field, _| {
            ["description", "priority", "denied", "targetServiceAccounts"].contains(&&**field)
        });
        Self(Body::Firewall {
            if_set,
            allowed: firewall.allowed.clone(),
            source_ranges: firewall.source_ranges.clone(),
            source_tags: firewall.source_tags.clone(),
            source_service_accounts: firewall.source_service_accounts.clone(),
            destination_ranges: firewall.destination_ranges.clone(),
            target_tags: firewall.target_tags.clone(),
            disabled: firewall.disabled,
        })
    }

    /// Like [`Self::firewall`], but no target accounts mean that it is to have none.
    pub(crate) fn firewall_with_targets(firewall: &Firewall) -> Self {
        let mut update = Self::firewall(firewall);
        if let Body::Firewall { if_set, .. } = &mut update.0 {
            if_set.insert("targetServiceAccounts".into(), json!(firewall.target_service_accounts));
        }
        update
    }

    /// Makes a backend service that was read as `found` into `wanted`, on condition of `found`'s fingerprint.
    ///
    /// Start `wanted` as a clone of `found`: a typed field that it lacks goes back to its default.
    pub fn replace_backend_service(found: &BackendService, wanted: &BackendService) -> Self {
        let mut body = replacement(found, &BackendService { other: found.other.clone(), ..wanted.clone() });
        body.insert("fingerprint".into(), json!(found.fingerprint));
        Self(Body::Replace(body))
    }

    /// Makes a health check that was read as `found` into `wanted`, which may have another type.
    ///
    /// Start `wanted` as a clone of `found`: a typed field that it lacks goes back to its default.
    pub fn replace_health_check(found: &HealthCheck, wanted: &HealthCheck) -> Self {
        Self(Body::Replace(replacement(found, &HealthCheck { other: found.other.clone(), ..wanted.clone() })))
    }

    /// Makes a firewall rule that was read as `found` into `wanted`.
    ///
    /// Start `wanted` as a clone of `found`: a typed field that it lacks goes back to its default.
    pub fn replace_firewall(found: &Firewall, wanted: &Firewall) -> Self {
        Self(Body::Replace(replacement(found, &Firewall { other: found.other.clone(), ..wanted.clone() })))
    }

    /// Replaces the labels of an address or a forwarding rule, on condition of their fingerprint.
    pub fn labels(labels: Labels, fingerprint: Option<String>) -> Self {
        Self(Body::Labels { labels, label_fingerprint: fingerprint })
    }

    /// Adds at most 500 endpoints to a network endpoint group.
    pub fn attach(endpoints: Vec<Endpoint>) -> Self {
        Self(Body::Attach { network_endpoints: endpoints })
    }

    /// Removes at most 500 endpoints from a network endpoint group.
    pub fn detach(endpoints: Vec<Endpoint>) -> Self {
        Self(Body::Detach { network_endpoints: endpoints })
    }

    /// The method to POST this to, below the resource's URL. `None` means PATCH the resource itself.
    pub fn custom_method(&self) -> Option<&'static str> {
        match self.0 {
            Body::Labels { .. } => Some("setLabels"),
            Body::Attach { .. } => Some("attachNetworkEndpoints"),
            Body::Detach { .. } => Some("detachNetworkEndpoints"),
            _ => None,
        }
    }

    /// Whether it holds the whole resource, and is best sent as a PUT.
    pub fn is_replacement(&self) -> bool {
        matches!(self.0, Body::Replace(_))
    }

    /// The endpoints that it names, and whether it makes them members.
    pub(crate) fn membership(&self) -> Option<(&[Endpoint], bool)> {
        match &self.0 {
            Body::Attach { network_endpoints } => Some((network_endpoints, true)),
            Body::Detach { network_endpoints } => Some((network_endpoints, false)),
            _ => None,
        }
    }

    /// The backends that it gives a backend service.
    #[cfg(feature = "controller")]
    pub(crate) fn backends(&self) -> Vec<Backend> {
        let backends = fields(self).remove("backends").unwrap_or_default();
        serde_json::from_value(backends).unwrap_or_default()
    }

    /// Whether `resource` is as this update would leave it. A default that we do not know counts as "no".
    pub(super) fn shows_in(&self, resource: &Resource) -> bool {
        match (&self.0, resource) {
            (Body::Labels { labels, .. }, Resource::Address(address)) => *labels == address.labels,
            (Body::Labels { labels, .. }, Resource::ForwardingRule(rule)) => *labels == rule.labels,
            _ => changes_nothing(fields(self), fields(resource)),
        }
    }
}
