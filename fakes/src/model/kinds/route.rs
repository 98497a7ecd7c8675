//! Static routes.

use std::net::IpAddr;

use ipnet::IpNet;
use lbaddr::compute::{ForwardingRule, IpFamily, Kind, Link, NextHop, ResourceName, Route, Subnetwork};

use crate::{
    error::Result,
    model::{Body, context::Context},
};

const RANGE: &str = "destRange";
const NEXT_HOP: &str = "nextHopIlb";
const NEXT_HOPS: [&str; 5] = [NEXT_HOP, "nextHopGateway", "nextHopInstance", "nextHopIp", "nextHopVpnTunnel"];

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    body.set_default("network", "global/networks/default");
    let network = context.network(body)?.filter(|network| network.project() == context.link.project());
    let network =
        network.ok_or_else(|| body.invalid("network", "A route must be in the project of its network."))?;
    let range = check_range(context, body, &network)?;
    let priority = body.number_or("priority", 0..=65535, 1000)?;
    let tags = body.list("tags", "lowercase names", |tag| tag.parse::<ResourceName>().ok())?;
    let hops = NEXT_HOPS.iter().filter(|field| body.has(field)).count();
    body.ensure(hops == 1, NEXT_HOP, "A route must have exactly one next hop.")?;
    let Some(hop) = check_balancer(context, body, &network, range)? else { return Ok(()) };

    let mut others = context.world.store.finished_in::<Route>(network.project(), &Kind::Route);
    let is_twin = |other: &Route| {
        other.tags.is_empty()
            && other.network.as_ref() == Some(&network)
            && other.dest_range == Some(range)
            && u64::from(other.effective_priority()) == priority
            && other.next_hop_ilb.as_ref() == Some(&hop)
    };
    body.ensure(
        !tags.is_empty() || !others.any(is_twin),
        NEXT_HOP,
        "Another route with no tags has the same destination, priority and next hop.",
    )
}

fn check_range(context: &Context, body: &mut Body, network: &Link) -> Result<IpNet> {
    let range: IpNet = body.parsed(RANGE, "a CIDR range")?.ok_or_else(|| body.missing(RANGE))?;
    body.ensure(range == range.trunc(), RANGE, "It must have no host bits set.")?;
    let subnets = context.world.store.finished_in::<Subnetwork>(network.project(), &Kind::Subnetwork);
    let hides = subnets
        .filter(|subnet| subnet.network.as_ref() == Some(network))
        .filter_map(|subnet| subnet.internal_range(IpFamily::of(range.addr())))
        .any(|subnet| subnet.contains(&range));
    body.ensure(!hides, RANGE, "It hides the address space of the network.")?;
    body.set(RANGE, range.to_string());
    Ok(range)
}

/// The load balancer that is the next hop, if one is.
fn check_balancer(
    context: &mut Context,
    body: &mut Body,
    network: &Link,
    range: IpNet,
) -> Result<Option<NextHop>> {
    let Some(text) = body.text(NEXT_HOP)? else { return Ok(None) };
    let (hop, ip) = if let Ok(ip) = text.parse::<IpAddr>() {
        // A route that names an IP needs no rule there, and keeps none from being deleted.
        (NextHop::Ip(ip), Some(ip))
    } else {
        let link = body.link(NEXT_HOP, &[Kind::ForwardingRule], context.link)?;
        let link = link.ok_or_else(|| body.missing(NEXT_HOP))?;
        let rule = context.refer(&link)?.typed::<ForwardingRule>();
        let is_here = rule.is_some_and(|rule| rule.network.as_ref() == Some(network));
        body.ensure(is_here, NEXT_HOP, "Must be an internal rule in the network of the route.")?;
        (NextHop::Rule(link), rule.and_then(|rule| rule.ip))
    };
    let is_same_family = ip.is_none_or(|ip| ip.is_ipv4() == range.addr().is_ipv4());
    body.ensure(is_same_family, NEXT_HOP, "It must have the IP version of the destination.")?;
    Ok(Some(hop))
}
