//! The names of a load balancer's parts. They are in users' clouds, so they never change.

use super::Protocol;
use crate::{
    address::{derived_name, short_hash},
    compute::{IpFamily, Kind, Link, ProjectId, Region, Resource, ResourceName, Scope},
};

pub(crate) const FAMILIES: [IpFamily; 2] = [IpFamily::V4, IpFamily::V6];

/// What a firewall rule lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admits {
    Traffic,
    Probes,
}

#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    pub region: &'a Region,
    pub balancer: &'a ResourceName,
}

impl Names<'_> {
    /// An empty role is the balancer's own name.
    fn name(self, role: &str) -> ResourceName {
        if role.is_empty() { self.balancer.clone() } else { derived_name(self.region, self.balancer, role) }
    }

    fn link(self, kind: Kind, role: &str) -> Link {
        self.region.link(kind, &self.name(role))
    }

    /// In order of preference. A new IP needs a free name while the old one is still reserved; a hold, and an
    /// interrupted change, may each have taken another.
    pub(super) fn addresses(self, family: IpFamily) -> impl Iterator<Item = Link> {
        let roles = match family {
            IpFamily::V4 => ["", "ip-2", "ip-3", "ip-4"],
            IpFamily::V6 => ["ip6", "ip6-2", "ip6-3", "ip6-4"],
        };
        roles.into_iter().map(move |role| self.link(Kind::Address, role))
    }

    pub(super) fn rule(self, family: IpFamily, protocol: Protocol) -> Link {
        let role = match (family, protocol) {
            (IpFamily::V4, Protocol::Tcp) => "",
            (IpFamily::V4, Protocol::Udp) => "udp",
            (IpFamily::V6, Protocol::Tcp) => "tcp6",
            (IpFamily::V6, Protocol::Udp) => "udp6",
        };
        self.link(Kind::ForwardingRule, role)
    }

    pub(super) fn rules(self) -> impl Iterator<Item = Link> {
        FAMILIES.into_iter().flat_map(move |family| Protocol::ALL.map(|protocol| self.rule(family, protocol)))
    }

    pub(super) fn backend_service(self, protocol: Protocol) -> Link {
        self.link(Kind::BackendService, &format!("be-{}", protocol.as_str()))
    }

    pub(super) fn health_check(self) -> Link {
        self.link(Kind::HealthCheck, "hc")
    }

    pub(crate) fn firewall(self, project: &ProjectId, family: IpFamily, admits: Admits) -> Link {
        let role = match (family, admits) {
            (IpFamily::V4, Admits::Traffic) => "fw",
            (IpFamily::V4, Admits::Probes) => "probes",
            (IpFamily::V6, Admits::Traffic) => "fw6",
            (IpFamily::V6, Admits::Probes) => "probes6",
        };
        Link::new(project.clone(), Scope::Global, Kind::Firewall, self.name(role))
    }

    /// An endpoint group takes the VMs of only one subnet.
    pub(super) fn endpoint_group(self, zone: &Scope, subnet: &Link) -> Link {
        let name = self.name(&format!("neg-{}", short_hash(&subnet.to_string(), 4)));
        Link::new(self.region.project().clone(), zone.clone(), Kind::EndpointGroup, name)
    }

    /// Whether the resource has one of these names. A copy of a part keeps the marker, but is the user's.
    pub(crate) fn include(self, resource: &Resource) -> bool {
        let link = resource.link();
        match resource {
            Resource::Address(address) => self.addresses(address.family()).any(|ours| ours == *link),
            Resource::ForwardingRule(_) => self.rules().any(|ours| ours == *link),
            Resource::BackendService(_) => Protocol::ALL.iter().any(|p| self.backend_service(*p) == *link),
            Resource::HealthCheck(_) => self.health_check() == *link,
            Resource::Firewall(_) => FAMILIES.iter().any(|family| {
                let is_named = |admits| self.firewall(link.project(), *family, admits) == *link;
                is_named(Admits::Traffic) || is_named(Admits::Probes)
            }),
            Resource::EndpointGroup(group) => group
                .subnetwork
                .as_ref()
                .is_some_and(|subnet| self.endpoint_group(link.scope(), subnet) == *link),
            _ => false,
        }
    }
}
