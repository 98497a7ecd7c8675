//! Networks and subnets.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use lbaddr::compute::{Kind, Subnetwork};
use serde_json::json;

use crate::{
    error::Result,
    model::{Body, context::Context},
};

const PURPOSES: &[&str] = &[
    "PRIVATE",
    "PRIVATE_RFC_1918",
    "REGIONAL_MANAGED_PROXY",
    "GLOBAL_MANAGED_PROXY",
    "INTERNAL_HTTPS_LOAD_BALANCER",
    "PRIVATE_SERVICE_CONNECT",
    "PRIVATE_NAT",
    "PEER_MIGRATION",
];

pub(super) fn check_network(body: &mut Body) -> Result<()> {
    body.set("autoCreateSubnetworks", body.flag("autoCreateSubnetworks")?);
    body.set_default("routingConfig", json!({ "routingMode": "REGIONAL" }));
    body.remove("subnetworks");
    Ok(())
}

pub(super) fn check_subnet(context: &mut Context, body: &mut Body) -> Result<()> {
    const RANGE: &str = "ipCidrRange";
    let network = context.network(body)?.ok_or_else(|| body.missing("network"))?;
    let is_here = network.project() == context.link.project();
    body.ensure(is_here, "network", "A subnetwork must be in the project of its network.")?;
    let range: Ipv4Net = body.parsed(RANGE, "an IPv4 CIDR range")?.ok_or_else(|| body.missing(RANGE))?;
    let is_usable = range == range.trunc() && (4..=29).contains(&range.prefix_len());
    body.ensure(is_usable, RANGE, "Must be from /4 to /29, with no host bits set.")?;
    body.set("gatewayAddress", Ipv4Addr::from(u32::from(range.network()) + 1).to_string());
    body.choice_or_first("purpose", PURPOSES)?;

    let subnets = context.world.store.collection(context.link.project(), &Kind::Subnetwork);
    let others: Vec<&Subnetwork> = subnets
        .into_iter()
        .flat_map(|subnets| subnets.values().filter_map(|record| record.typed::<Subnetwork>()))
        .filter(|other| other.link != *context.link && other.network.as_ref() == Some(&network))
        .collect();
    let range = IpNet::from(range);
    let overlaps = others
        .iter()
        .filter_map(|other| other.ip_cidr_range)
        .any(|o| o.contains(&range) || range.contains(&o));
    body.ensure(!overlaps, RANGE, "It overlaps another subnetwork of the network.")?;
    check_ipv6(context, body, &others)
}

/// The subnet gets the /64 that it asks for, or for a dual stack, the first free one.
fn check_ipv6(context: &Context, body: &mut Body, neighbours: &[&Subnetwork]) -> Result<()> {
    const INTERNAL: &str = "internalIpv6Prefix";
    const EXTERNAL: &str = "externalIpv6Prefix";
    if let Some(field) = [INTERNAL, EXTERNAL].into_iter().find(|field| body.has(field)) {
        body.set_default("stackType", "IPV4_IPV6");
        body.set_default("ipv6AccessType", if field == INTERNAL { "INTERNAL" } else { "EXTERNAL" });
    }
    if body.choice_or_first("stackType", &["IPV4_ONLY", "IPV4_IPV6"])? == "IPV4_ONLY" {
        return ["ipv6AccessType", INTERNAL, EXTERNAL]
            .iter()
            .try_for_each(|field| body.forbid(field, "An IPV4_ONLY subnetwork has no IPv6."));
    }
    let access = body.choice("ipv6AccessType", &["INTERNAL", "EXTERNAL"])?;
    let (field, other_field, [first, second], taken): (_, _, _, Vec<IpNet>) = match access {
        Some("INTERNAL") => (
            INTERNAL,
            EXTERNAL,
            [0xfd20, 0],
            neighbours.iter().filter_map(|n| n.internal_ipv6_prefix).collect(),
        ),
        Some(_) => {
            let all = context.world.store.all().filter(|record| record.link() != context.link);
            let taken = all.filter_map(|record| record.typed::<Subnetwork>()?.external_ipv6_prefix);
            (EXTERNAL, INTERNAL, [0x2001, 0xdb8], taken.collect())
        }
        None => return Err(body.missing("ipv6AccessType")),
    };
    body.forbid(other_field, "A subnetwork has internal or external IPv6, not both.")?;
    let is_free = |range: &Ipv6Net| !taken.contains(&IpNet::V6(*range));
    let nth = |index| Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, index, 0, 0, 0, 0), 64);
    let range = body.parsed(field, "an IPv6 /64")?.or_else(|| (1..=u16::MAX).map(nth).find(is_free));
    let range = range.filter(|range| range.prefix_len() == 64 && *range == range.trunc() && is_free(range));
    let range = range.ok_or_else(|| body.invalid(field, "Must be a free /64."))?;
    body.set(field, range.to_string());
    Ok(())
}
