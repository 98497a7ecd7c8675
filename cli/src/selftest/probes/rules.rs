//! Forwarding rules, and the addresses, services and routes around them.

use lbaddr::compute::{ErrorKind, Link, Result};
use lbaddr_fakes::{
    Assumption::{self, Guess as G, Quirk as Q},
    Guess, Quirk,
};
use serde_json::json;

use super::{Bench, accepted, routes};
use crate::selftest::{
    permissions::FOR_A_ROUTE,
    report::Finding,
    scratch::{Draft, ip_of},
};

pub(super) const SETTLES: &[Assumption] = &[
    Q(Quirk::StandardTierByDefault),
    Q(Quirk::RefuseDeleteInUse),
    Q(Quirk::WidenProtocolInPlace),
    G(Guess::Promotion),
    G(Guess::LabelOnSharedIp),
    G(Guess::RouteByIp),
    G(Guess::RouteHostBits),
    G(Guess::RouteTwins),
];

pub(super) async fn run(bench: &Bench<'_>, makes_untagged_routes: bool) -> Result<()> {
    let parts = bench.parts("rules");
    let (service, rule) = (parts.service("TCP"), parts.rule("tcp-2"));
    bench.wire.create(&parts.health_check_for_routes()).await?;
    bench.wire.create(&service).await?;

    let with_no_tier = bench.wire.insert(&rule.clone().with(json!({ "networkTier": null }))).await?;
    if !with_no_tier.is_done() {
        bench.wire.create(&rule).await?;
    }
    bench.settle(Quirk::StandardTierByDefault, accepted("an internal rule with no tier", &with_no_tier));
    let ip = ip_of(&bench.wire.get(&rule.link).await?)?;
    let promoted = bench.address("promoted").with(json!({ "address": ip }));
    bench.probe(Guess::Promotion, promote(bench, &promoted, &rule.link)).await;

    let shared = bench.address("shared").with(json!({ "purpose": "SHARED_LOADBALANCER_VIP" }));
    let on_shared =
        parts.rule("tcp-3").with(json!({ "IPAddress": ip_of(&bench.wire.create(&shared).await?)? }));
    let with_a_label =
        bench.wire.insert(&on_shared.clone().with(json!({ "serviceLabel": "selftest" }))).await?;
    if !with_a_label.is_done() {
        bench.wire.create(&on_shared).await?;
    }
    bench.settle(Guess::LabelOnSharedIp, accepted("its insert", &with_a_label));

    let by_url = bench.address("by-url");
    let next_hop = parts.rule("tcp-4").with(json!({ "IPAddress": by_url.link }));
    let next_hop_ip = ip_of(&bench.wire.create(&by_url).await?)?;
    bench.wire.create(&next_hop).await?;
    let no_routes = bench.unless_permitted(FOR_A_ROUTE).await;
    if !makes_untagged_routes {
        bench.settle(Guess::RouteTwins, Finding::not_probed("it needs --untagged-routes"));
    } else if no_routes.is_none() {
        // These routes are for every VM, so they come and go while their IP is still reserved.
        bench.probe(Guess::RouteTwins, routes::make_twins(bench, &parts, &next_hop.link, next_hop_ip)).await;
    }
    let addresses = [("promoted", &promoted), ("shared", &shared), ("named by URL", &by_url)];
    bench.probe(Quirk::RefuseDeleteInUse, delete_in_use(bench, &addresses)).await;
    if let Some(finding) = no_routes {
        bench.settle_all(&[G(Guess::RouteHostBits), G(Guess::RouteByIp), G(Guess::RouteTwins)], &finding);
    } else {
        bench.probe(Guess::RouteHostBits, routes::insert_with_host_bits(bench, parts.route(ip))).await;
        bench.probe(Guess::RouteByIp, routes::delete_a_next_hop(bench, &parts.route(ip), &rule.link)).await;
    }

    let widened = bench.wire.patch(&service.link, json!({ "protocol": "UNSPECIFIED" })).await?;
    bench.settle(
        Quirk::WidenProtocolInPlace,
        Finding::of(!widened.is_done(), format!("TCP to UNSPECIFIED {widened}")),
    );
    Ok(())
}

async fn promote(bench: &Bench<'_>, address: &Draft, rule: &Link) -> Result<Finding> {
    let written = bench.wire.insert(address).await?;
    if !written.is_done() {
        return Ok(accepted("the reservation", &written));
    }
    let found = bench.wire.get(&address.link).await?;
    let mut users =
        found["users"].as_array().into_iter().flatten().filter_map(|user| user.as_str()?.parse().ok());
    let names_it = users.any(|user: Link| user == *rule);
    Ok(Finding::of(
        names_it,
        format!("the first read {} the rule", if names_it { "named" } else { "did not name" }),
    ))
}

async fn delete_in_use(bench: &Bench<'_>, addresses: &[(&str, &Draft)]) -> Result<Finding> {
    let mut refused = Vec::new();
    for (how, address) in addresses {
        let written = bench.wire.delete(&address.link).await?;
        if written.is(ErrorKind::InUse) {
            refused.push(*how);
        } else {
            written.required()?;
        }
    }
    Ok(match refused.as_slice() {
        [] => Finding::of(true, "it deleted a promoted one, a shared one, and one that a rule named by URL"),
        _ => Finding::of(false, format!("it kept these: {}", refused.join(", "))),
    })
}
