//! Limits on the number of resources.

use std::collections::HashMap;

use lbaddr::compute::{AddressType, IpFamily, ProjectId, Region, Resource, ResourceName};
use serde_json::{Value, json};

use super::{World, region_of};
use crate::error::{ApiError, Result};

/// High enough that only a test which sets a limit meets one.
const DEFAULT_LIMIT: u32 = 100_000;

macro_rules! metrics {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What a quota counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Metric {
            $($(#[$doc])* $variant,)*
        }

        impl Metric {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// The metric as the API spells it.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

metrics! {
    /// Internal addresses in a region.
    InternalAddresses = "INTERNAL_ADDRESSES",
    /// External IPv4 addresses in a region.
    StaticAddresses = "STATIC_ADDRESSES",
    /// External IPv6 addresses in a region.
    ExternalIpv6Ranges = "STATIC_EXTERNAL_IPV6_ADDRESS_RANGES",
    /// Backend services in a region.
    BackendServices = "REGIONAL_INTERNAL_LB_BACKEND_SERVICES",
    /// Endpoint groups in a region.
    EndpointGroups = "NETWORK_ENDPOINT_GROUPS",
    /// Instance groups in a region.
    InstanceGroups = "INSTANCE_GROUPS",
    /// VMs in a region.
    Instances = "INSTANCES",
    /// Forwarding rules in a project.
    ForwardingRules = "FORWARDING_RULES",
    /// Health checks in a project.
    HealthChecks = "HEALTH_CHECKS",
    /// Firewall rules in a project.
    Firewalls = "FIREWALLS",
    /// Networks in a project.
    Networks = "NETWORKS",
    /// Subnets in a project.
    Subnetworks = "SUBNETWORKS",
}

impl Metric {
    fn is_regional(self) -> bool {
        use Metric::*;
        !matches!(self, ForwardingRules | HealthChecks | Firewalls | Networks | Subnetworks)
    }
}

/// One metric in one place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Meter {
    metric: Metric,
    project: ProjectId,
    region: Option<ResourceName>,
}

pub(crate) type Limits = HashMap<Meter, u32>;

impl Meter {
    fn new(metric: Metric, project: &ProjectId, region: Option<ResourceName>) -> Self {
        Self { metric, project: project.clone(), region: region.filter(|_| metric.is_regional()) }
    }

    pub(super) fn of(resource: &Resource) -> Option<Self> {
        let metric = match resource {
            Resource::Address(address) => match (address.effective_type(), address.family()) {
                (AddressType::Internal, _) => Metric::InternalAddresses,
                (_, IpFamily::V4) => Metric::StaticAddresses,
                (_, IpFamily::V6) => Metric::ExternalIpv6Ranges,
            },
            Resource::ForwardingRule(_) => Metric::ForwardingRules,
            Resource::BackendService(_) => Metric::BackendServices,
            Resource::HealthCheck(_) => Metric::HealthChecks,
            Resource::Firewall(_) => Metric::Firewalls,
            Resource::EndpointGroup(_) => Metric::EndpointGroups,
            Resource::InstanceGroup(_) => Metric::InstanceGroups,
            Resource::Instance(_) => Metric::Instances,
            Resource::Network(_) => Metric::Networks,
            Resource::Subnetwork(_) => Metric::Subnetworks,
            _ => return None,
        };
        Some(Self::new(metric, resource.link().project(), region_of(resource.link().scope())))
    }
}

impl World {
    pub(crate) fn set_limit(&mut self, region: &Region, metric: Metric, limit: u32) {
        self.limits.insert(Meter::new(metric, region.project(), Some(region.name().clone())), limit);
    }

    fn limit(&self, meter: &Meter) -> u32 {
        self.limits.get(meter).copied().unwrap_or(DEFAULT_LIMIT)
    }

    pub(super) fn check_room_for(&self, resource: &Resource) -> Result<()> {
        let spent = Meter::of(resource).filter(|meter| self.store.usage(meter) >= self.limit(meter));
        let Some(meter) = spent else { return Ok(()) };
        let place = meter.region.as_ref().map_or("globally".into(), |region| format!("in region {region}"));
        let message =
            format!("Quota '{}' exceeded. Limit: {}.0 {place}.", meter.metric.as_str(), self.limit(&meter));
        Err(ApiError::new(403, "quotaExceeded", message))
    }

    /// The `quotas` of a region, or with none, of the project.
    pub(crate) fn quotas(&self, project: &ProjectId, region: Option<&ResourceName>) -> Value {
        let quota = |metric: &Metric| {
            let meter = Meter::new(*metric, project, region.cloned());
            let (limit, usage) = (f64::from(self.limit(&meter)), f64::from(self.store.usage(&meter)));
            json!({ "metric": metric.as_str(), "limit": limit, "usage": usage })
        };
        Metric::ALL.iter().filter(|metric| metric.is_regional() == region.is_some()).map(quota).collect()
    }
}
