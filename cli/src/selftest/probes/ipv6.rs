//! IPv6 ranges and rules.

use std::net::{IpAddr, Ipv6Addr};

use lbaddr::{
    compute::{ErrorKind, Result},
    ipnet::IpNet,
};
use lbaddr_fakes::{
    Assumption::{self, Quirk as Q},
    Quirk,
};
use serde_json::json;

use super::{Bench, accepted};
use crate::selftest::{
    report::Finding,
    scratch::{Parts, ip_of},
    wire::Written,
};

pub(super) const SETTLES: &[Assumption] =
    &[Q(Quirk::Ipv6ConflictIs412), Q(Quirk::StrictIpv6Forms), Q(Quirk::RefuseL3DefaultOnIpv6)];

pub(super) async fn run(bench: &Bench<'_>, range: IpNet) -> Result<()> {
    bench.probe(Quirk::Ipv6ConflictIs412, reserve_twice(bench)).await;
    let parts = bench.parts("ipv6");
    bench.wire.create(&parts.health_check()).await?;
    bench.wire.create(&parts.service("TCP")).await?;
    let rule = bench.wire.create(&parts.rule("tcp6").with(json!({ "ipVersion": "IPV6" }))).await?;
    bench.probe(Quirk::StrictIpv6Forms, use_the_other_forms(bench, range, ip_of(&rule)?)).await;
    bench.probe(Quirk::RefuseL3DefaultOnIpv6, forward_all_protocols(bench, &parts)).await;
    Ok(())
}

async fn reserve_twice(bench: &Bench<'_>) -> Result<Finding> {
    let ip =
        ip_of(&bench.wire.create(&bench.address("v6-first").with(json!({ "ipVersion": "IPV6" }))).await?)?;
    let again = bench.address("v6-again").with(json!({ "ipVersion": "IPV6", "address": ip }));
    let written = bench.wire.insert(&again).await?;
    let is_as_assumed = matches!(written, Written::Failed(_)) && written.is(ErrorKind::IpInUse);
    Ok(Finding::of(is_as_assumed, format!("the second reservation {written}")))
}

/// lbaddr sends `prefixLength` to promote a range, and `ipVersion` to reserve a free one.
async fn use_the_other_forms(bench: &Bench<'_>, range: IpNet, used: IpAddr) -> Result<Finding> {
    let promotion = bench.address("v6-promoted").with(json!({ "address": used, "ipVersion": "IPV6" }));
    let promoted = bench.wire.insert(&promotion).await?;
    let IpAddr::V6(start) = range.network() else { return Ok(Finding::not_probed("the range is not IPv6")) };
    // A random one of four billion, and neither the first nor the last, which are reserved.
    let free = Ipv6Addr::from(u128::from(start) | u128::from(bench.run.0.clamp(1, u32::MAX - 1)) << 32);
    let reservation = bench.address("v6-chosen").with(json!({ "address": free, "prefixLength": 96 }));
    let reserved = bench.wire.insert(&reservation).await?;
    let observed = format!("promoting with ipVersion {promoted}; reserving with prefixLength {reserved}");
    Ok(Finding::of(promoted.is_done() && reserved.is_done(), observed))
}

async fn forward_all_protocols(bench: &Bench<'_>, parts: &Parts<'_>) -> Result<Finding> {
    let service = parts.service("UNSPECIFIED");
    bench.wire.create(&service).await?;
    let rule = parts.rule("l3-6").with(json!({
        "ipVersion": "IPV6",
        "IPProtocol": "L3_DEFAULT",
        "ports": null,
        "allPorts": true,
        "backendService": service.link,
    }));
    Ok(accepted("its insert", &bench.wire.insert(&rule).await?))
}
