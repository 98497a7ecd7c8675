//! What a load balancer is built on: networks, subnets and quotas.

use ipnet::IpNet;
use serde::Deserialize;

use super::IpFamily;
use crate::compute::Link;

resource! {
    /// A VPC.
    Network {
        /// Whether the cloud gives it a subnet in every region.
        auto_create_subnetworks: Option<bool>,
    }
}

resource! {
    /// A VPC's ranges of IPs in one region.
    Subnetwork {
        /// The VPC.
        network: Option<Link>,
        /// The primary IPv4 range.
        #[serde(deserialize_with = "super::wire::lenient")]
        ip_cidr_range: Option<IpNet>,
        /// The internal IPv6 range.
        #[serde(deserialize_with = "super::wire::lenient")]
        internal_ipv6_prefix: Option<IpNet>,
        /// The external IPv6 range.
        #[serde(deserialize_with = "super::wire::lenient")]
        external_ipv6_prefix: Option<IpNet>,
        /// What it is for. The API takes `None` as private.
        purpose: Option<SubnetPurpose>,
    }
}

impl Subnetwork {
    /// Whether its purpose lets VMs and load balancers have its IPs.
    pub fn is_private(&self) -> bool {
        matches!(self.purpose, None | Some(SubnetPurpose::Private | SubnetPurpose::PrivateRfc1918))
    }

    /// The range that internal addresses of `family` come from.
    pub fn internal_range(&self, family: IpFamily) -> Option<IpNet> {
        match family {
            IpFamily::V4 => self.ip_cidr_range,
            IpFamily::V6 => self.internal_ipv6_prefix,
        }
    }
}

open_enum! {
    /// What a subnet is for.
    SubnetPurpose {
        /// VMs and load balancers.
        Private = "PRIVATE",
        /// An older name of [`Self::Private`].
        PrivateRfc1918 = "PRIVATE_RFC_1918",
        /// The proxies of regional load balancers.
        RegionalManagedProxy = "REGIONAL_MANAGED_PROXY",
        /// The proxies of cross-region load balancers.
        GlobalManagedProxy = "GLOBAL_MANAGED_PROXY",
        /// An older name of [`Self::RegionalManagedProxy`].
        InternalHttpsLoadBalancer = "INTERNAL_HTTPS_LOAD_BALANCER",
        /// The source IPs of a service attachment's clients.
        PrivateServiceConnect = "PRIVATE_SERVICE_CONNECT",
        /// The source IPs of Private NAT.
        PrivateNat = "PRIVATE_NAT",
        /// Private Service Connect endpoints that replace a peered service.
        PeerMigration = "PEER_MIGRATION",
    }
}

/// A limit on a number of resources in a region or a project.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Quota {
    /// What is counted, such as `INTERNAL_ADDRESSES`.
    pub metric: String,
    /// How many are allowed.
    pub limit: f64,
    /// How many there are.
    pub usage: f64,
}
