//! The load balancers of a region, whoever made them. No I/O.

use std::{collections::BTreeSet, fmt, net::IpAddr, str::FromStr};

use serde::Serialize;

use crate::{
    address::ServiceName,
    audit::{Origin, OwnerIndex, reservation_of},
    compute::{
        ForwardingRule, Kind, Link, ParseError, ProjectId, Region, ResourceName, Scheme, Typed, parse_ip,
    },
    ilb::{
        Balancer, Frontend,
        observe::{Snapshot, describe, group_rules, is_retained},
    },
};

/// An internal passthrough load balancer, and whose it is.
///
/// One that lbaddr did not make has the name of its first forwarding rule, and its rules and backend service as
/// its parts.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// Its name, IPs and forwarding rules.
    #[serde(flatten)]
    pub balancer: Balancer,
    /// Who made it, and for what.
    #[serde(flatten)]
    pub origin: Origin,
    /// Its project.
    pub project: ProjectId,
    /// Its region.
    pub region: ResourceName,
}

impl Summary {
    fn new(balancer: Balancer, origin: Origin, region: &Region) -> Self {
        Self { balancer, origin, project: region.project().clone(), region: region.name().clone() }
    }

    pub(super) fn rules<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a ForwardingRule> {
        let link = |frontend: &Frontend| snapshot.region.link(Kind::ForwardingRule, &frontend.name);
        self.balancer.frontends.iter().map(link).filter_map(|link| snapshot.get(&link))
    }

    /// In an unfinished change of IP its rules may have one that it does not report.
    pub(super) fn ips(&self) -> Vec<IpAddr> {
        let served = self.balancer.frontends.iter().map(|frontend| frontend.ip);
        let mut ips: Vec<IpAddr> = served.chain(self.balancer.ips.iter().copied()).collect();
        ips.sort_unstable();
        ips.dedup();
        ips
    }
}

/// How someone names a load balancer. It parses from an IP, from `NS/NAME`, or from a name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// Its name, or that of one of its forwarding rules.
    Name(ResourceName),
    /// One of its IPs.
    Ip(IpAddr),
    /// The service that it is for.
    Service(ServiceName),
}

impl Target {
    /// Whether this names the load balancer.
    pub fn matches(&self, summary: &Summary) -> bool {
        let Balancer { name, frontends, .. } = &summary.balancer;
        match self {
            Self::Name(asked) => asked == name || frontends.iter().any(|frontend| frontend.name == *asked),
            Self::Ip(ip) => summary.ips().iter().any(|own| is_within(*ip, *own)),
            Self::Service(service) => summary.origin.service() == Some(service.as_str()),
        }
    }
}

/// Whether `ip` is `start`, or for IPv6 in the /96 that a load balancer or a VM has from there.
pub(super) fn is_within(ip: IpAddr, start: IpAddr) -> bool {
    match (ip, start) {
        (IpAddr::V6(ip), IpAddr::V6(start)) => ip.segments()[..6] == start.segments()[..6],
        _ => ip == start,
    }
}

impl FromStr for Target {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // No name has a dot or a colon, and no namespace either.
        match text.split('/').next() {
            Some(start) if start.contains(['.', ':']) => parse_ip(text).map(Self::Ip),
            _ if text.contains('/') => text.parse().map(Self::Service),
            _ => text.parse().map(Self::Name),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Ip(ip) => ip.fmt(f),
            Self::Service(service) => service.fmt(f),
        }
    }
}

/// By name.
pub(super) fn balancers(owners: &OwnerIndex<'_>) -> Vec<Summary> {
    let region = &owners.snapshot.region;
    let ours =
        owners.balancers.iter().filter_map(|owned| Some((describe(owned)?, Origin::of(owned.identity))));
    let mut all: Vec<Summary> = ours
        .chain(of_others(owners))
        .map(|(balancer, origin)| Summary::new(balancer, origin, region))
        .collect();
    all.sort_by(|one, other| (&one.balancer.name, &one.origin).cmp(&(&other.balancer.name, &other.origin)));
    all
}

fn of_others(owners: &OwnerIndex<'_>) -> impl Iterator<Item = (Balancer, Origin)> {
    let rules = owners.others.iter().filter_map(|(_, resource)| ForwardingRule::of(resource));
    let rules = rules.filter(|rule| {
        rule.load_balancing_scheme == Some(Scheme::Internal) && rule.backend_service.is_some()
    });
    group_rules(owners.snapshot, rules.collect()).into_iter().filter_map(|mut rules| {
        let frontends = rules.iter().copied().filter_map(Frontend::of).collect();
        let services: BTreeSet<&Link> = rules.iter().flat_map(|rule| &rule.backend_service).collect();
        let parts = rules.iter().map(|rule| &rule.link).chain(services).cloned().collect();
        rules.dedup_by_key(|rule| rule.ip);
        let addresses = || rules.iter().filter_map(|rule| reservation_of(owners.snapshot, rule));
        let first = &rules.first()?.link;
        let balancer = Balancer {
            name: first.name().clone(),
            ips: rules.iter().filter_map(|rule| rule.ip).collect(),
            addresses: addresses().map(|address| address.link.clone()).collect(),
            retained: addresses().any(is_retained),
            frontends,
            parts,
        };
        Some((balancer, owners.origin(owners.snapshot.resource(first)?)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_told_by_its_spelling() {
        let kind = |text: &str| match text.parse::<Target>() {
            Ok(target) => format!("{target:?}"),
            Err(error) => error.to_string(),
        };
        for (text, expected) in [
            ("orders", "Name"),
            ("shop/cart", "Service"),
            ("10.128.0.5", "Ip"),
            ("fd20::1:0:0/96", "Ip"),
            ("10.128.0.256", "not a valid IP"),
            ("10.128.0.0/24", "not a valid IP"),
            ("10.128.0.5:80", "not a valid IP"),
            ("Orders", "not a valid name"),
        ] {
            assert!(kind(text).contains(expected), "{text}: {}", kind(text));
        }
    }
}
