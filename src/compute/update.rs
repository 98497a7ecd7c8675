//! The changes that can be made to a resource in place.

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{
    Backend, BackendService, Endpoint, Firewall, HealthCheck, Labels, Resource, ServiceAttachment,
    merge_patch::{changes_nothing, fields, replacement},
};

/// A change to an existing resource. It serializes as the request's body.
///
/// A replacement spells out the default of each field that it drops, since the API keeps some that are left out.
/// It means the same as a PUT and as a PATCH.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct Update(Body);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Body {
    GlobalAccess { allow_global_access: bool },
    Replace(Map<String, Value>),
    Patch(Map<String, Value>),
    Labels { labels: Labels, label_fingerprint: Option<String> },
    Attach { network_endpoints: Vec<Endpoint> },
    Detach { network_endpoints: Vec<Endpoint> },
}

impl Update {
    /// Lets clients in other regions reach a forwarding rule, or stops them.
    pub fn global_access(allow: bool) -> Self {
        Self(Body::GlobalAccess { allow_global_access: allow })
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

    /// Makes a service attachment that was read as `found` into `wanted`, on condition of `found`'s fingerprint.
    ///
    /// Start `wanted` as a clone of `found`: a list that it lacks is emptied.
    pub fn patch_service_attachment(found: &ServiceAttachment, wanted: &ServiceAttachment) -> Self {
        let sendable = |attachment: &ServiceAttachment| ServiceAttachment {
            target_service: attachment.target().cloned(),
            producer_forwarding_rule: None,
            other: found.other.clone(),
            ..attachment.clone()
        };
        let mut body = replacement(&sendable(found), &sendable(wanted));
        body.insert("fingerprint".into(), json!(found.fingerprint));
        Self(Body::Patch(body))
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
