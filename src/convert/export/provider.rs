//! How Google's Terraform provider names the API's kinds and fields.

use crate::compute::{Kind, Link, Scope};

/// A resource type, and the API's fields that it has an argument or a block for.
pub(super) struct ResourceType {
    pub name: &'static str,
    pub fields: Fields,
}

/// In the order in which they are written.
pub(super) type Fields = &'static [Field];

pub(super) enum Field {
    /// An argument whose name is the field's in snake case.
    Same(&'static str),
    /// The field, and its argument.
    Renamed(&'static str, &'static str),
    /// An object, or a list of them, and the name of its block.
    Block(&'static str, &'static str, Fields),
    /// A field that is dealt with apart, or that follows from the others.
    Implied(&'static str),
}

use Field::{Block, Implied, Renamed, Same};

pub(super) fn resource_type(link: &Link) -> Option<ResourceType> {
    let (name, fields) = match (link.kind(), link.scope()) {
        (Kind::Address, _) => ("google_compute_address", ADDRESS),
        (Kind::ForwardingRule, _) => ("google_compute_forwarding_rule", RULE),
        (Kind::BackendService, _) => ("google_compute_region_backend_service", SERVICE),
        (Kind::HealthCheck, Scope::Global) => ("google_compute_health_check", CHECK),
        (Kind::HealthCheck, _) => ("google_compute_region_health_check", CHECK),
        (Kind::Firewall, _) => ("google_compute_firewall", FIREWALL),
        (Kind::EndpointGroup, _) => ("google_compute_network_endpoint_group", GROUP),
        (Kind::ServiceAttachment, _) => ("google_compute_service_attachment", ATTACHMENT),
        (Kind::Route, _) => ("google_compute_route", ROUTE),
        _ => return None,
    };
    Some(ResourceType { name, fields })
}

const ADDRESS: Fields = &[
    Same("address"),
    Same("addressType"),
    Same("ipVersion"),
    Same("purpose"),
    Same("subnetwork"),
    Implied("prefixLength"),
    Implied("networkTier"),
];

const RULE: Fields = &[
    Same("loadBalancingScheme"),
    Renamed("IPAddress", "ip_address"),
    Same("ipVersion"),
    Renamed("IPProtocol", "ip_protocol"),
    Same("ports"),
    Same("allPorts"),
    Same("backendService"),
    Same("network"),
    Same("subnetwork"),
    Same("allowGlobalAccess"),
    Same("serviceLabel"),
    Same("isMirroringCollector"),
    Implied("networkTier"),
];

const SERVICE: Fields = &[
    Same("loadBalancingScheme"),
    Same("protocol"),
    Same("network"),
    Same("healthChecks"),
    Same("sessionAffinity"),
    Same("localityLbPolicy"),
    Same("connectionDrainingTimeoutSec"),
    Same("timeoutSec"),
    Same("portName"),
    Block(
        "backends",
        "backend",
        &[Same("group"), Same("balancingMode"), Same("failover"), Same("description")],
    ),
    Block(
        "logConfig",
        "log_config",
        &[Same("enable"), Same("sampleRate"), Same("optionalMode"), Same("optionalFields")],
    ),
    Block(
        "connectionTrackingPolicy",
        "connection_tracking_policy",
        &[Same("trackingMode"), Same("connectionPersistenceOnUnhealthyBackends"), Same("idleTimeoutSec")],
    ),
    Block(
        "failoverPolicy",
        "failover_policy",
        &[Same("failoverRatio"), Same("dropTrafficIfUnhealthy"), Same("disableConnectionDrainOnFailover")],
    ),
    Block(
        "networkPassThroughLbTrafficPolicy",
        "network_pass_through_lb_traffic_policy",
        &[Block("zonalAffinity", "zonal_affinity", &[Same("spillover"), Same("spilloverRatio")])],
    ),
];

const PROBE: Fields = &[
    Same("port"),
    Same("portName"),
    Same("portSpecification"),
    Same("host"),
    Same("requestPath"),
    Same("request"),
    Same("response"),
    Same("proxyHeader"),
    Same("grpcServiceName"),
];

const CHECK: Fields = &[
    Implied("type"),
    Same("checkIntervalSec"),
    Same("timeoutSec"),
    Same("healthyThreshold"),
    Same("unhealthyThreshold"),
    Block("tcpHealthCheck", "tcp_health_check", PROBE),
    Block("sslHealthCheck", "ssl_health_check", PROBE),
    Block("httpHealthCheck", "http_health_check", PROBE),
    Block("httpsHealthCheck", "https_health_check", PROBE),
    Block("http2HealthCheck", "http2_health_check", PROBE),
    Block("grpcHealthCheck", "grpc_health_check", PROBE),
    Block("grpcTlsHealthCheck", "grpc_tls_health_check", PROBE),
    Block("logConfig", "log_config", &[Same("enable")]),
];

const PROTOCOL_AND_PORTS: Fields = &[Renamed("IPProtocol", "protocol"), Same("ports")];

const FIREWALL: Fields = &[
    Same("network"),
    Same("direction"),
    Same("priority"),
    Same("disabled"),
    Same("sourceRanges"),
    Same("sourceTags"),
    Same("sourceServiceAccounts"),
    Same("destinationRanges"),
    Same("targetTags"),
    Same("targetServiceAccounts"),
    Block("allowed", "allow", PROTOCOL_AND_PORTS),
    Block("denied", "deny", PROTOCOL_AND_PORTS),
    Block("logConfig", "log_config", &[Same("metadata"), Implied("enable")]),
];

const GROUP: Fields = &[Same("networkEndpointType"), Same("network"), Same("subnetwork")];

const ATTACHMENT: Fields = &[
    Same("targetService"),
    Same("natSubnets"),
    Same("connectionPreference"),
    Same("consumerRejectLists"),
    Same("reconcileConnections"),
    Same("enableProxyProtocol"),
    Same("domainNames"),
    Same("propagatedConnectionLimit"),
    Block(
        "consumerAcceptLists",
        "consumer_accept_lists",
        &[Same("projectIdOrNum"), Same("networkUrl"), Same("endpointUrl"), Same("connectionLimit")],
    ),
    Implied("producerForwardingRule"),
];

const ROUTE: Fields =
    &[Same("network"), Same("destRange"), Same("priority"), Same("tags"), Same("nextHopIlb")];
