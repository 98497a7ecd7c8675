//! The table of a load balancer's parts: their roles, kinds and names, and what each refers to. The names are in
//! users' clouds, so they never change.

use serde::{Deserialize, Serialize};

use self::{Admits::*, IpFamily::*, Protocol::*};
use crate::{
    compute::{
        ForwardingRule, IpFamily, IpProtocol, Kind, Link, NextHop, ProjectId, Region, Resource, ResourceName,
        Scope,
    },
    ilb::spec::{Protocol, StaticRoute},
    naming::{derived_name, may_have_role, short_hash},
    text::listed,
};

pub(crate) const FAMILIES: [IpFamily; 2] = [V4, V6];

/// The kinds of part, each before those that it uses.
pub(crate) const KINDS: [Kind; 8] = [
    Kind::ServiceAttachment,
    Kind::Route,
    Kind::ForwardingRule,
    Kind::Firewall,
    Kind::BackendService,
    Kind::EndpointGroup,
    Kind::HealthCheck,
    Kind::Address,
];

/// What a firewall rule lets in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admits {
    Traffic,
    Probes,
    /// What its routes bring, which is not addressed to its IP.
    Routed,
}

/// What tells a balancer's routes apart, in their names and in its record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct RouteId(String);

impl RouteId {
    const BYTES: usize = 4;

    pub(crate) fn of(StaticRoute { to, priority, tags }: &StaticRoute, next_hop: &Link) -> Self {
        Self(short_hash(&format!("{to}\n{priority}\n{}\n{next_hop}", listed(tags)), Self::BYTES))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RouteId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hash = text.len() == 2 * Self::BYTES
            && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_hash { Ok(Self(text)) } else { Err("a route's id must have eight hex digits") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Part {
    Address(IpFamily),
    Rule(IpFamily, Protocol),
    Service(Protocol),
    AllProtocolsRule(IpFamily),
    AllProtocolsService,
    HealthCheck,
    Firewall(IpFamily, Admits),
    /// The firewall rule that closes the ports which are forwarded and not listed.
    Denial(IpFamily),
    Attachment,
}

/// Each part's roles, in order of preference. An empty role is the balancer's own name. Endpoint groups are named
/// for their subnet instead, and routes for what they say.
const ROLES: &[(Part, &[&str])] = &[
    // A new IP needs a free name while the old one is reserved; a hold and an interrupted change may each have one.
    (Part::Address(V4), &["", "ip-2", "ip-3", "ip-4"]),
    (Part::Address(V6), &["ip6", "ip6-2", "ip6-3", "ip6-4"]),
    // Only a shared address, which is IPv4, takes further rules.
    (
        Part::Rule(V4, Tcp),
        &["", "tcp-2", "tcp-3", "tcp-4", "tcp-5", "tcp-6", "tcp-7", "tcp-8", "tcp-9", "tcp-10"],
    ),
    (
        Part::Rule(V4, Udp),
        &["udp", "udp-2", "udp-3", "udp-4", "udp-5", "udp-6", "udp-7", "udp-8", "udp-9", "udp-10"],
    ),
    (Part::Rule(V6, Tcp), &["tcp6"]),
    (Part::Rule(V6, Udp), &["udp6"]),
    (Part::Service(Tcp), &["be-tcp"]),
    (Part::Service(Udp), &["be-udp"]),
    (Part::AllProtocolsRule(V4), &["l3"]),
    (Part::AllProtocolsRule(V6), &["l3-6"]),
    (Part::AllProtocolsService, &["be-l3"]),
    (Part::HealthCheck, &["hc"]),
    (Part::Firewall(V4, Traffic), &["fw"]),
    (Part::Firewall(V4, Probes), &["probes"]),
    (Part::Firewall(V6, Traffic), &["fw6"]),
    (Part::Firewall(V6, Probes), &["probes6"]),
    (Part::Firewall(V4, Routed), &["routed"]),
    (Part::Firewall(V6, Routed), &["routed6"]),
    (Part::Attachment, &["psc"]),
    // Each is for one IP, so a change of IP needs a second.
    (Part::Denial(V4), &["deny", "deny-2"]),
    (Part::Denial(V6), &["deny6", "deny6-2"]),
];

impl Part {
    fn kind(self) -> Kind {
        match self {
            Self::Address(_) => Kind::Address,
            Self::Rule(..) | Self::AllProtocolsRule(_) => Kind::ForwardingRule,
            Self::Service(_) | Self::AllProtocolsService => Kind::BackendService,
            Self::HealthCheck => Kind::HealthCheck,
            Self::Attachment => Kind::ServiceAttachment,
            Self::Firewall(..) | Self::Denial(_) => Kind::Firewall,
        }
    }

    fn roles(self) -> &'static [&'static str] {
        ROLES.iter().find(|(part, _)| *part == self).map_or(&[], |(_, roles)| roles)
    }
}

/// What a part refers to, which the cloud will not delete before it.
pub(crate) fn references(part: &Resource) -> Vec<&Link> {
    match part {
        Resource::ForwardingRule(rule) => rule.backend_service.iter().collect(),
        Resource::BackendService(service) => service.health_checks.iter().chain(service.groups()).collect(),
        Resource::ServiceAttachment(attachment) => attachment.target().into_iter().collect(),
        Resource::Route(route) => match &route.next_hop_ilb {
            Some(NextHop::Rule(rule)) => vec![rule],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

pub(crate) fn protocol_of(rule: &ForwardingRule) -> IpProtocol {
    rule.protocol.clone().unwrap_or(IpProtocol::Tcp)
}

pub(crate) fn family_of(rule: &ForwardingRule) -> IpFamily {
    rule.ip.map(IpFamily::of).or(rule.ip_version).unwrap_or(V4)
}

#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    pub region: &'a Region,
    pub balancer: &'a ResourceName,
}

impl Names<'_> {
    fn name(self, role: &str) -> ResourceName {
        if role.is_empty() { self.balancer.clone() } else { derived_name(self.region, self.balancer, role) }
    }

    fn links(self, part: Part) -> impl Iterator<Item = Link> {
        part.roles().iter().map(move |role| self.region.link(part.kind(), &self.name(role)))
    }

    fn link(self, part: Part) -> Link {
        self.region.link(part.kind(), &self.name(part.roles()[0]))
    }

    pub(crate) fn addresses(self, family: IpFamily) -> impl Iterator<Item = Link> {
        self.links(Part::Address(family))
    }

    /// With no protocol, the one for all.
    pub(crate) fn rule(self, family: IpFamily, protocol: Option<Protocol>) -> Link {
        self.link(protocol.map_or(Part::AllProtocolsRule(family), |protocol| Part::Rule(family, protocol)))
    }

    pub(crate) fn rules_of(self, family: IpFamily, protocol: Protocol) -> impl Iterator<Item = Link> {
        self.links(Part::Rule(family, protocol))
    }

    pub(crate) fn rules(self) -> impl Iterator<Item = Link> {
        ROLES
            .iter()
            .filter(|(part, _)| part.kind() == Kind::ForwardingRule)
            .flat_map(move |(part, _)| self.links(*part))
    }

    pub(crate) fn backend_service(self, protocol: Option<Protocol>) -> Link {
        self.link(protocol.map_or(Part::AllProtocolsService, Part::Service))
    }

    pub(crate) fn health_check(self) -> Link {
        self.link(Part::HealthCheck)
    }

    pub(crate) fn firewall(self, project: &ProjectId, family: IpFamily, admits: Admits) -> Link {
        let name = self.name(Part::Firewall(family, admits).roles()[0]);
        Link::new(project.clone(), Scope::Global, Kind::Firewall, name)
    }

    /// Whether `rule` is the firewall rule for the clients of either family.
    pub(crate) fn is_for_traffic(self, rule: &Link) -> bool {
        FAMILIES.into_iter().any(|family| self.firewall(rule.project(), family, Admits::Traffic) == *rule)
    }

    pub(crate) fn denials(self, project: &ProjectId, family: IpFamily) -> Vec<Link> {
        let link = |role: &&str| Link::new(project.clone(), Scope::Global, Kind::Firewall, self.name(role));
        Part::Denial(family).roles().iter().map(link).collect()
    }

    pub(crate) fn attachment(self) -> Link {
        self.link(Part::Attachment)
    }

    pub(crate) fn route(self, project: &ProjectId, id: &RouteId) -> Link {
        Link::new(project.clone(), Scope::Global, Kind::Route, self.name(&format!("route-{}", id.as_str())))
    }

    /// `None` for a route that does not have one of these names.
    pub(crate) fn id_of_route(self, route: &Link) -> Option<RouteId> {
        let id = RouteId::try_from(route.name().as_str().rsplit('-').nth(1)?.to_owned()).ok()?;
        (self.route(route.project(), &id) == *route).then_some(id)
    }

    /// An endpoint group takes the VMs of only one subnet. The second is for where some of those are for failover.
    pub(crate) fn endpoint_groups(self, zone: &Scope, subnet: &Link) -> [Link; 2] {
        ["", "-2"].map(|suffix| {
            let name = self.name(&format!("neg-{}{suffix}", short_hash(&subnet.to_string(), 4)));
            Link::new(self.region.project().clone(), zone.clone(), Kind::EndpointGroup, name)
        })
    }

    /// Whether a resource that a part refers to is worth reading: it may be a part too.
    pub(crate) fn may_include(self, link: &Link) -> bool {
        *link.kind() != Kind::InstanceGroup
            && (*link.kind() != Kind::EndpointGroup || link.name().as_str().contains("-neg-"))
    }

    /// Whether the resource has one of these names. A copy of a part keeps the marker, but is the user's.
    pub(crate) fn include(self, resource: &Resource) -> bool {
        let link = resource.link();
        let fits = |part: Part| match (resource, part) {
            (Resource::Address(address), Part::Address(family)) => address.family() == family,
            (Resource::Firewall(_), Part::Firewall(..) | Part::Denial(_)) => true,
            _ => part.kind() == *link.kind() && *link == self.region.link(part.kind(), link.name()),
        };
        if *link.kind() == Kind::Route {
            return self.id_of_route(link).is_some();
        }
        if let Resource::EndpointGroup(group) = resource {
            return group
                .subnetwork
                .as_ref()
                .is_some_and(|subnet| self.endpoint_groups(link.scope(), subnet).contains(link));
        }
        let mut roles = ROLES.iter().filter(|(part, _)| fits(*part)).flat_map(|(_, roles)| *roles);
        roles.any(|role| {
            (role.is_empty() || may_have_role(link.name(), role)) && self.name(role) == *link.name()
        })
    }
}
