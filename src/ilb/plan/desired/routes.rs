//! The routes to a balancer. They name its forwarding rule, which the cloud then keeps from being deleted under them.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{DesiredAddress, Groups};
use crate::{
    compute::{EndpointGroup, ForwardingRule, InstanceGroup, Link, NextHop, Route, Subnetwork, ingress},
    ilb::{
        Error,
        model::{RouteId, family_of},
        observe::{Owned, leads_to},
        spec::{Spec, StaticRoute},
    },
};

pub(super) fn routes(
    owned: &Owned<'_>,
    spec: &Spec,
    network: &Link,
    frontends: &[DesiredAddress<'_>],
    rules: &[ForwardingRule],
) -> Result<Vec<Route>, Error> {
    let mut routes = Vec::new();
    for wanted in &spec.routes {
        let family = wanted.family();
        let frontend = frontends.iter().find(|frontend| frontend.family == family);
        let Some((frontend, rule)) = frontend.zip(rules.iter().find(|rule| family_of(rule) == family)) else {
            return Err(Error::invalid(
                "routes",
                format!("the one to {} needs {family} in `ipFamilies`", wanted.to),
            ));
        };
        if frontend.address.is_shared() {
            let reason = "it is shared, so the cloud would drop routed traffic; `routes` need another `ip`, or a load balancer of their own";
            return Err(Error::unusable(&frontend.address.link, reason));
        }
        match owned.all::<Route>().find(|found| wanted.describes(found) && leads_to(found, rule)) {
            Some(found) => routes.push(found.clone()),
            None => routes.push(new_route(owned, wanted, network, rule)?),
        }
    }
    Ok(routes)
}

/// A route cannot change, so its name follows from all that it says. Its successor can then be made beside it.
fn new_route(
    owned: &Owned<'_>,
    wanted: &StaticRoute,
    network: &Link,
    rule: &ForwardingRule,
) -> Result<Route, Error> {
    let link = owned.names.route(network.project(), &RouteId::of(wanted, &rule.link));
    if owned.claim::<Route>(&link)?.is_some() {
        return Err(Error::unusable(&link, "it was made again with other fields; delete it"));
    }
    let mut route = Route::new(link);
    route.description = owned.marker().description();
    (route.network, route.dest_range) = (Some(network.clone()), Some(wanted.to));
    (route.priority, route.tags) =
        (Some(wanted.priority.into()), wanted.tags.iter().map(ToString::to_string).collect());
    route.next_hop_ilb = Some(NextHop::Rule(rule.link.clone()));
    Ok(route)
}

/// The subnets of the balancer and of its backends. No packet for those is routed to it.
pub(crate) fn own_subnets(owned: &Owned<'_>, subnet: &Link, groups: &Groups) -> BTreeSet<Link> {
    let named = groups.named.iter().filter_map(|group| {
        let of_vms = || owned.snapshot.get::<InstanceGroup>(group)?.subnetwork.as_ref();
        owned.snapshot.get::<EndpointGroup>(group).map_or_else(of_vms, |group| group.subnetwork.as_ref())
    });
    let own = groups.own.values().filter_map(|(group, _)| group.subnetwork.as_ref());
    named.chain(own).chain([subnet]).cloned().collect()
}

/// What the firewall must let the backends receive: the routes' ranges, less the subnets where their own IPs are.
pub(super) fn routed_ranges(
    owned: &Owned<'_>,
    spec: &Spec,
    subnet: &Subnetwork,
    groups: &Groups,
) -> Result<Vec<IpNet>, Error> {
    let mut ranges = Vec::new();
    for route in &spec.routes {
        let mut left = vec![route.to];
        for link in own_subnets(owned, &subnet.link, groups) {
            let own = owned.snapshot.get::<Subnetwork>(&link).filter(|own| own.network == subnet.network);
            if let Some(hole) = own.and_then(|own| own.internal_range(route.family())) {
                left = left.into_iter().flat_map(|range| ingress::without(range, hole)).collect();
            }
        }
        if left.is_empty() {
            return Err(Error::invalid(
                "routes",
                format!("{} is within a subnet, whose own route always wins", route.to),
            ));
        }
        ranges.extend(left);
    }
    Ok(IpNet::aggregate(&ranges))
}
