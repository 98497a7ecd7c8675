//! All resources of one kind, indexed so that each balancer of a batch finds its own few with no search.

use std::{collections::HashMap, net::IpAddr};

use crate::{
    compute::{Link, NextHop, Resource, Typed, ingress},
    ilb::model::references,
};

pub(crate) struct Catalog {
    resources: Vec<Resource>,
    positions: HashMap<Key, Vec<usize>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// The resource has this IP, routes to it, or is a firewall rule for it.
    Ip(IpAddr),
    /// It is a firewall rule for more than single IPs.
    ManyIps,
    RefersTo(Link),
}

impl Catalog {
    pub(super) fn new(mut resources: Vec<Resource>) -> Self {
        let mut positions: HashMap<Key, Vec<usize>> = HashMap::new();
        resources.sort_by(|one, other| one.link().cmp(other.link()));
        for (position, resource) in resources.iter().enumerate() {
            for key in keys(resource) {
                positions.entry(key).or_default().push(position);
            }
        }
        Self { resources, positions }
    }

    /// By link.
    pub(crate) fn all(&self) -> &[Resource] {
        &self.resources
    }

    pub(crate) fn find(&self, key: &Key) -> impl Iterator<Item = &Resource> + use<'_> {
        self.positions.get(key).into_iter().flatten().map(|position| &self.resources[*position])
    }

    pub(crate) fn find_typed<'a, T: Typed + 'a>(
        &'a self,
        key: &Key,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.find(key).filter_map(T::of)
    }
}

fn keys(resource: &Resource) -> Vec<Key> {
    let mut keys: Vec<Key> = references(resource).into_iter().cloned().map(Key::RefersTo).collect();
    match resource {
        Resource::ForwardingRule(rule) => keys.extend(rule.ip.map(Key::Ip)),
        Resource::Instance(vm) => {
            keys.extend(
                vm.network_interfaces.iter().flat_map(|nic| [nic.ip, nic.ipv6]).flatten().map(Key::Ip),
            );
        }
        Resource::Firewall(rule) => {
            let ranges = &rule.destination_ranges;
            if !ranges.is_empty() && ranges.iter().all(|range| *range == ingress::only(range.network())) {
                keys.extend(ranges.iter().map(|range| Key::Ip(range.network())));
            } else {
                keys.push(Key::ManyIps);
            }
        }
        Resource::Route(route) => {
            if let Some(NextHop::Ip(ip)) = route.next_hop_ilb {
                keys.push(Key::Ip(ip));
            }
        }
        _ => {}
    }
    keys
}
