//! The changes that can be made to a resource in place.

use ipnet::IpNet;
use serde::Serialize;

use super::{
    Allowed, Backend, BackendService, Endpoint, Firewall, HealthCheck, HealthCheckType, Labels, Link, Probe,
    Resource, SessionAffinity,
};

/// A change to an existing resource. It serializes as the request's body.
///
/// A patch spells out empty lists and absent blocks, because the API keeps whatever is left out.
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
        tcp_health_check: Option<Probe>,
        http_health_check: Option<Probe>,
    },
    Firewall {
        allowed: Vec<Allowed>,
        source_ranges: Vec<IpNet>,
        source_tags: Vec<String>,
        source_service_accounts: Vec<String>,
        destination_ranges: Vec<IpNet>,
        target_tags: Vec<String>,
        disabled: bool,
    },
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
        Self(Body::HealthCheck {
            description: check.description.clone(),
            r#type: check.check_type.clone(),
            tcp_health_check: check.tcp_health_check.clone(),
            http_health_check: check.http_health_check.clone(),
        })
    }

    /// Sets what a firewall rule allows, from where, to where, and whether it is disabled.
    pub fn firewall(firewall: &Firewall) -> Self {
        Self(Body::Firewall {
            allowed: firewall.allowed.clone(),
            source_ranges: firewall.source_ranges.clone(),
            source_tags: firewall.source_tags.clone(),
            source_service_accounts: firewall.source_service_accounts.clone(),
            destination_ranges: firewall.destination_ranges.clone(),
            target_tags: firewall.target_tags.clone(),
            disabled: firewall.disabled,
        })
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

    /// The endpoints that it names, and whether it makes them members.
    pub(super) fn membership(&self) -> Option<(&[Endpoint], bool)> {
        match &self.0 {
            Body::Attach { network_endpoints } => Some((network_endpoints, true)),
            Body::Detach { network_endpoints } => Some((network_endpoints, false)),
            _ => None,
        }
    }

    /// Whether `resource` is as this update would leave it. A default that the API filled in counts as "no".
    pub(super) fn shows_in(&self, resource: &Resource) -> bool {
        let restated = match (&self.0, resource) {
            (Body::Labels { labels, .. }, Resource::Address(address)) => return *labels == address.labels,
            (Body::Labels { labels, .. }, Resource::ForwardingRule(rule)) => return *labels == rule.labels,
            (_, Resource::ForwardingRule(rule)) => Self::global_access(rule.allow_global_access),
            (_, Resource::BackendService(service)) => Self::backend_service(service),
            (_, Resource::HealthCheck(check)) => Self::health_check(check),
            (_, Resource::Firewall(firewall)) => Self::firewall(firewall),
            _ => return false,
        };
        restated.0.comparable() == self.0.clone().comparable()
    }
}

impl Body {
    /// Without what the API may reorder or renew.
    fn comparable(mut self) -> Self {
        match &mut self {
            Self::BackendService { backends, fingerprint, .. } => {
                backends.sort_by(|left, right| left.group.cmp(&right.group));
                *fingerprint = None;
            }
            Self::Firewall { allowed, source_ranges, destination_ranges, target_tags, .. } => {
                allowed.iter_mut().for_each(|entry| entry.ports.sort());
                allowed.sort();
                source_ranges.sort();
                destination_ranges.sort();
                target_tags.sort();
            }
            _ => {}
        }
        self
    }
}
