//! What quotas count.

use lbaddr::compute::{AddressType, IpFamily, Link, ProjectId, Resource, ResourceName, Scheme};

use super::region_of;

macro_rules! metrics {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// What a quota counts.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Metric {
            $($(#[$doc])* $variant,)*
        }

        impl Metric {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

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
    /// Endpoint groups in a region. The project shows it too, with the limit that was last set.
    EndpointGroups = "NETWORK_ENDPOINT_GROUPS",
    /// Instance groups in a region.
    InstanceGroups = "INSTANCE_GROUPS",
    /// VMs in a region.
    Instances = "INSTANCES",
    /// Service attachments in a region.
    ServiceAttachments = "SERVICE_ATTACHMENTS",
    /// External forwarding rules in a project. Setting it sets [`Self::InternalForwardingRules`] too.
    ForwardingRules = "FORWARDING_RULES",
    /// Health checks in a project.
    HealthChecks = "HEALTH_CHECKS",
    /// Firewall rules in a project.
    Firewalls = "FIREWALLS",
    /// Static routes in a project.
    Routes = "ROUTES",
    /// Networks in a project.
    Networks = "NETWORKS",
    /// Subnets in a project.
    Subnetworks = "SUBNETWORKS",
    /// Internal forwarding rules in each network of a project. No call of the API shows it.
    InternalForwardingRules = "INTERNAL_FORWARDING_RULES_PER_NETWORK",
}

impl Metric {
    pub(super) fn is_regional(self) -> bool {
        use Metric::*;
        !matches!(
            self,
            ForwardingRules
                | HealthChecks
                | Firewalls
                | Routes
                | Networks
                | Subnetworks
                | InternalForwardingRules
        )
    }
}

/// One metric in one place.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Meter {
    pub metric: Metric,
    pub project: ProjectId,
    pub region: Option<ResourceName>,
    pub network: Option<Link>,
}

impl Meter {
    pub(super) fn new(metric: Metric, project: &ProjectId, region: Option<ResourceName>) -> Self {
        Self {
            metric,
            project: project.clone(),
            region: if metric.is_regional() { region } else { None },
            network: None,
        }
    }

    pub(super) fn of(resource: &Resource) -> Option<Self> {
        let metric = match resource {
            Resource::Address(address) => match (address.effective_type(), address.family()) {
                (AddressType::Internal, _) => Metric::InternalAddresses,
                (_, IpFamily::V4) => Metric::StaticAddresses,
                (_, IpFamily::V6) => Metric::ExternalIpv6Ranges,
            },
            Resource::ForwardingRule(rule) if rule.load_balancing_scheme == Some(Scheme::Internal) => {
                let meter =
                    Self::new(Metric::InternalForwardingRules, rule.network.as_ref()?.project(), None);
                return Some(Self { network: rule.network.clone(), ..meter });
            }
            Resource::ForwardingRule(_) => Metric::ForwardingRules,
            Resource::BackendService(_) => Metric::BackendServices,
            Resource::HealthCheck(_) => Metric::HealthChecks,
            Resource::Firewall(_) => Metric::Firewalls,
            Resource::EndpointGroup(_) => Metric::EndpointGroups,
            Resource::InstanceGroup(_) => Metric::InstanceGroups,
            Resource::Instance(_) => Metric::Instances,
            Resource::Network(_) => Metric::Networks,
            Resource::Subnetwork(_) => Metric::Subnetworks,
            Resource::Route(_) => Metric::Routes,
            Resource::ServiceAttachment(_) => Metric::ServiceAttachments,
            _ => return None,
        };
        Some(Self::new(metric, resource.link().project(), region_of(resource.link().scope())))
    }
}
