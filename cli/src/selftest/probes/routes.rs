//! Routes to a forwarding rule. Each leads to a range that is reserved for documentation.

use std::net::{IpAddr, Ipv4Addr};

use lbaddr::{
    compute::{AddressService, Link, Region, Result, Route},
    ipnet::IpNet,
};
use serde_json::json;

use super::{Bench, accepted};
use crate::selftest::{
    report::Finding,
    scratch::{Draft, Parts, RunId},
};

/// Where routes with no tag lead: one IP that is reserved for documentation.
const NOWHERE: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);

pub(super) async fn insert_with_host_bits(bench: &Bench<'_>, route: Draft) -> Result<Finding> {
    let route = route.with(json!({ "destRange": "192.0.2.1/24" }));
    let written = bench.wire.insert(&route).await?;
    if written.is_done() {
        bench.wire.delete(&route.link).await?.required()?;
    }
    Ok(Finding::of(!written.is_done(), format!("its insert {written}")))
}

pub(super) async fn delete_a_next_hop(bench: &Bench<'_>, route: &Draft, rule: &Link) -> Result<Finding> {
    bench.wire.insert(route).await?.required()?;
    let written = bench.wire.delete(rule).await?;
    bench.wire.delete(&route.link).await?.required()?;
    Ok(accepted("deleting the rule", &written))
}

/// The cloud refuses twins only among routes with no tag, and those apply to every VM.
pub(super) async fn make_twins(
    bench: &Bench<'_>,
    parts: &Parts<'_>,
    rule: &Link,
    ip: IpAddr,
) -> Result<Finding> {
    if is_routed_somewhere(bench).await? {
        return Ok(Finding::not_probed("its routes would take traffic from one of yours"));
    }
    let [by_url, by_ip] = parts.twin_routes(NOWHERE, rule, ip);
    bench.wire.insert(&by_url).await?.required()?;
    let written = bench.wire.insert(&by_ip).await?;
    if written.is_done() {
        bench.wire.delete(&by_ip.link).await?.required()?;
    }
    bench.wire.delete(&by_url.link).await?.required()?;
    Ok(accepted("beside a route by URL, its twin by IP", &written))
}

/// Some networks do use the ranges for documentation. A default route is no sign of that.
async fn is_routed_somewhere(bench: &Bench<'_>) -> Result<bool> {
    let site = &bench.site;
    let covers_it = |range: IpNet| range.prefix_len() > 0 && range.contains(&IpAddr::V4(NOWHERE));
    let leads_there = |route: &Route| {
        route.network.as_ref() == Some(&site.network)
            && route.dest_range.is_some_and(covers_it)
            && RunId::in_name(route.link.name().as_str()).is_none()
    };
    let host = Region::new(site.host().clone(), site.region.name().clone());
    Ok(covers_it(site.range) || bench.wire.client.list_routes(&host).await?.iter().any(leads_there))
}
