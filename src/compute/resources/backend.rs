//! Backend services, and the groups of VMs behind them.

use serde::{Deserialize, Serialize};

use super::{
    ConnectionDraining, ConnectionTracking, FailoverPolicy, IpProtocol, LocalityPolicy, LogConfig,
    OtherFields, Scheme, Subsetting, TrafficPolicy,
};
use crate::compute::{Link, ResourceName};

resource! {
    /// Spreads one protocol's connections over groups of VMs.
    BackendService {
        /// The kind of load balancer.
        load_balancing_scheme: Option<Scheme>,
        /// The protocol that it carries.
        protocol: Option<IpProtocol>,
        /// The VPC, which cannot change.
        network: Option<Link>,
        /// The one health check.
        health_checks: Vec<Link>,
        /// The groups.
        backends: Vec<Backend>,
        /// Which connections go to the same VM.
        session_affinity: Option<SessionAffinity>,
        /// Set by the cloud. An update must carry the current one.
        #[serde(skip_serializing)]
        fingerprint: Option<String>,
        /// What becomes of the connections of a VM that leaves its group.
        connection_draining: ConnectionDraining,
        /// Which connections are logged.
        log_config: LogConfig,
        /// How connections are remembered.
        connection_tracking_policy: ConnectionTracking,
        /// When traffic moves to the failover groups.
        failover_policy: FailoverPolicy,
        /// Zonal affinity.
        #[serde(rename = "networkPassThroughLbTrafficPolicy")]
        traffic_policy: TrafficPolicy,
        /// Whether VMs have weights.
        locality_lb_policy: Option<LocalityPolicy>,
        /// Whether each client reaches only some of the VMs.
        subsetting: Subsetting,
        /// What else the API returned, apart from what only it sets.
        #[serde(flatten, deserialize_with = "OtherFields::writable")]
        other: OtherFields,
    }
}

impl BackendService {
    pub(crate) fn groups(&self) -> impl Iterator<Item = &Link> {
        self.backends.iter().flat_map(|backend| &backend.group)
    }
}

/// One group of a backend service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Backend {
    /// An instance group or a network endpoint group. Backends of other products may have none.
    #[serde(default, deserialize_with = "super::wire::lenient")]
    pub group: Option<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    balancing_mode: Option<String>,
    /// Whether it gets traffic only when the other groups fail.
    #[serde(default, skip_serializing_if = "super::wire::is_default")]
    pub failover: bool,
    /// What else the API returned here.
    #[serde(flatten)]
    pub other: OtherFields,
}

impl Backend {
    /// A group balanced by connection, the only mode of a passthrough load balancer.
    pub fn new(group: Link) -> Self {
        Self {
            group: Some(group),
            balancing_mode: Some("CONNECTION".into()),
            failover: false,
            other: OtherFields::default(),
        }
    }
}

open_enum! {
    /// Which connections go to the same VM.
    SessionAffinity {
        /// Each connection is placed on its own.
        None = "NONE",
        /// All of one client's connections.
        ClientIp = "CLIENT_IP",
        /// One client's connections of one protocol.
        ClientIpProto = "CLIENT_IP_PROTO",
        /// The same as [`Self::None`].
        ClientIpPortProto = "CLIENT_IP_PORT_PROTO",
        /// All of one client's connections, whatever IP they are addressed to.
        ClientIpNoDestination = "CLIENT_IP_NO_DESTINATION",
    }
}

resource! {
    /// A network endpoint group: a set of VMs in one zone and subnet.
    EndpointGroup {
        /// What its endpoints are.
        network_endpoint_type: Option<EndpointType>,
        /// The VPC.
        network: Option<Link>,
        /// The subnet of its VMs.
        subnetwork: Option<Link>,
        /// How many endpoints it has. Set by the cloud.
        #[serde(skip_serializing)]
        size: u32,
    }
}

open_enum! {
    /// What the endpoints of a group are.
    EndpointType {
        /// VMs, with no port.
        GceVmIp = "GCE_VM_IP",
    }
}

/// A member of a network endpoint group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// A VM in the group's zone.
    #[serde(deserialize_with = "last_segment")]
    pub instance: ResourceName,
}

impl Endpoint {
    /// The primary IP of the VM with this name.
    pub fn new(instance: ResourceName) -> Self {
        Self { instance }
    }
}

/// The API gives an endpoint's VM as a name or as a link.
fn last_segment<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ResourceName, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.rsplit('/').next().unwrap_or_default().parse().map_err(serde::de::Error::custom)
}

resource! {
    /// A group of VMs in a zone or a region.
    InstanceGroup {
        /// The VPC of its VMs' first interface, once it has any.
        network: Option<Link>,
        /// The subnet of that interface. Set by the cloud.
        #[serde(skip_serializing, deserialize_with = "super::wire::lenient")]
        subnetwork: Option<Link>,
        /// How many VMs it has. Set by the cloud.
        #[serde(skip_serializing)]
        size: u32,
    }
}

/// What a backend service's health check says of one VM.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct BackendHealth {
    /// The VM.
    #[serde(deserialize_with = "super::wire::lenient")]
    pub instance: Option<Link>,
    /// Its state over IPv4.
    pub health_state: Option<HealthState>,
    /// Its state over IPv6.
    pub ipv6_health_state: Option<HealthState>,
}

open_enum! {
    /// Whether a VM answers its health check.
    HealthState {
        /// It answers.
        Healthy = "HEALTHY",
        /// It does not.
        Unhealthy = "UNHEALTHY",
    }
}
