//! What is seen to have the IPs of one subnet. No I/O.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use ipnet::IpNet;

use super::{
    Pool,
    spans::{Span, Spans, ip_at},
};
use crate::compute::{IpFamily, Kind, Link, Resource, Subnetwork};

/// What has an IP of a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupant {
    /// The IP, or the first of a range.
    pub ip: IpAddr,
    /// The address, forwarding rule or VM. `None` if only a refused insert showed that the IP is taken.
    pub resource: Option<Link>,
}

impl fmt::Display for Occupant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.resource {
            Some(resource) => write!(f, "{} ({})", self.ip, resource.describe()),
            None => write!(f, "{} (in another project, or not listed yet)", self.ip),
        }
    }
}

#[derive(Default)]
pub(crate) struct Occupants(BTreeMap<Span, Option<Link>>);

impl Occupants {
    pub(crate) fn of<'a>(subnet: &Link, resources: impl IntoIterator<Item = &'a Resource>) -> Self {
        let mut occupants = Self::default();
        let one = |ip: Option<IpAddr>| ip.map(IpNet::from);
        for resource in resources {
            let blocks = match resource {
                Resource::Address(address) if address.subnetwork.as_ref() == Some(subnet) => {
                    let range = address
                        .ip
                        .zip(address.prefix_length)
                        .and_then(|(ip, bits)| IpNet::new(ip, bits).ok());
                    vec![range.or(one(address.ip))]
                }
                Resource::ForwardingRule(rule) if rule.subnetwork.as_ref() == Some(subnet) => {
                    vec![one(rule.ip)]
                }
                Resource::Instance(vm) => {
                    let nics =
                        vm.network_interfaces.iter().filter(|nic| nic.subnetwork.as_ref() == Some(subnet));
                    let aliases =
                        nics.clone().flat_map(|nic| &nic.alias_ranges).map(|alias| alias.ip_cidr_range);
                    nics.flat_map(|nic| [one(nic.ip), one(nic.ipv6)]).chain(aliases).collect()
                }
                _ => continue,
            };
            blocks.into_iter().flatten().for_each(|block| occupants.add(block, Some(resource.link())));
        }
        occupants
    }

    /// A reservation is named rather than whatever uses it.
    pub(super) fn add(&mut self, block: IpNet, resource: Option<&Link>) {
        let known = self.0.entry(Span::of_cidr(block)).or_default();
        if known.is_none() || resource.is_some_and(|link| *link.kind() == Kind::Address) {
            *known = resource.cloned();
        }
    }

    pub(super) fn remove(&mut self, ip: IpAddr) {
        self.0.remove(&Span::of_cidr(ip.into()));
    }

    pub(super) fn has(&self, ip: IpAddr) -> bool {
        self.0.contains_key(&Span::of_cidr(ip.into()))
    }

    pub(super) fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.keys().copied()
    }

    /// Those of both that are inside `pool`, rising. What `self` says of an IP wins.
    pub(super) fn inside(&self, others: &Self, pool: &Spans) -> Vec<Occupant> {
        let all = BTreeMap::from_iter(others.0.iter().chain(&self.0));
        let inside = all.into_iter().filter(|(span, _)| pool.overlapping(**span).next().is_some());
        inside
            .map(|(span, resource)| Occupant { ip: ip_at(span.first), resource: resource.clone() })
            .collect()
    }

    /// How many IPs of `family` are taken of those that `pool` has in `subnet`, and how many it has.
    pub(crate) fn count(&self, pool: &Pool, subnet: &Subnetwork, family: IpFamily) -> (u64, u64) {
        let usable = pool.usable(subnet, family);
        let [size, free] = [usable.len(), usable.without(&self.spans().collect()).len()];
        [size - free, size].map(|count| count.try_into().unwrap_or(u64::MAX)).into()
    }
}
