//! Picks the static route that a packet takes.

use std::{cmp::Reverse, net::IpAddr};

use lbaddr::compute::{
    Address, ForwardingRule, Instance, IpFamily, IpProtocol, Kind, Link, NextHop, Route, Scheme, Subnetwork,
};

use super::{Client, Connection, Source};
use crate::model::World;

/// The route that applies, and its rule if its next hop is a load balancer.
pub(super) fn find<'a>(
    world: &'a World,
    connection: &Connection,
) -> Option<(&'a Route, Option<&'a ForwardingRule>)> {
    let network = network_of(world, connection)?;
    let mut subnets = world.store.finished_in::<Subnetwork>(network.project(), &Kind::Subnetwork);
    if subnets.any(|subnet| subnet.network.as_ref() == Some(&network) && has(subnet, connection.ip)) {
        return None;
    }
    let vm = Client::find(world, connection, &network).and_then(|client| client.vm);
    let applies = |route: &&Route| {
        route.network.as_ref() == Some(&network)
            && route.dest_range.is_some_and(|range| range.contains(&connection.ip))
            && (route.tags.is_empty()
                || vm.is_some_and(|vm| vm.tags.items.iter().any(|tag| route.tags.contains(tag))))
    };
    let routes = world.store.finished_in::<Route>(network.project(), &Kind::Route).filter(applies);
    routes
        .map(|route| (route, rule_of(world, route)))
        // One whose next hop is an IP with no rule is passed over.
        .filter(|(route, rule)| route.next_hop_ilb.is_none() || rule.is_some())
        .min_by_key(|(route, _)| {
            (Reverse(route.dest_range.map(|range| range.prefix_len())), route.effective_priority())
        })
}

/// Whether the cloud drops what is routed to `rule`, although it took the route.
pub(super) fn is_dropped_by(world: &World, rule: &ForwardingRule) -> bool {
    let mut addresses = rule.ip.into_iter().flat_map(|ip| world.store.finished_on_ip::<Address>(ip));
    rule.protocol == Some(IpProtocol::L3Default)
        || addresses.any(|address| address.is_shared() && address.subnetwork == rule.subnetwork)
}

fn rule_of<'a>(world: &'a World, route: &Route) -> Option<&'a ForwardingRule> {
    match route.next_hop_ilb.as_ref()? {
        NextHop::Rule(link) => world.store.typed(link),
        NextHop::Ip(ip) => world.store.finished_on_ip::<ForwardingRule>(*ip).find(|rule| {
            rule.network == route.network && rule.load_balancing_scheme == Some(Scheme::Internal)
        }),
        _ => None,
    }
}

/// The network that the packet starts in.
fn network_of(world: &World, connection: &Connection) -> Option<Link> {
    connection.network.clone().or_else(|| match &connection.source {
        Source::Vm(vm) => world.store.typed::<Instance>(vm)?.network_interfaces.first()?.network.clone(),
        Source::Ip(ip) => {
            let subnets = world.store.all().filter_map(|record| record.typed::<Subnetwork>());
            let own = subnets.filter(|subnet| has(subnet, *ip)).find_map(|subnet| subnet.network.clone());
            own.or_else(|| world.store.all().find_map(|record| record.typed::<Route>()?.network.clone()))
        }
        Source::Consumer(_) => None,
    })
}

fn has(subnet: &Subnetwork, ip: IpAddr) -> bool {
    subnet.internal_range(IpFamily::of(ip)).is_some_and(|range| range.contains(&ip))
}
