//! Backend services: which policies they take, and what an update keeps.

use lbaddr::{
    compute::{ErrorKind, Link, Result},
    internal::RawRequest,
};
use lbaddr_fakes::{
    Assumption::{self, Guess as G, Quirk as Q},
    Guess, Quirk,
};
use serde_json::{Value, json};

use super::{Bench, accepted};
use crate::selftest::{report::Finding, scratch::Draft, wire::Written};

pub(super) const SETTLES: &[Assumption] = &[
    Q(Quirk::ShowDefaultLocalityPolicy),
    Q(Quirk::RefuseUdpDraining),
    Q(Quirk::RefuseUdpNoFailoverDrain),
    Q(Quirk::ZeroLogRateReadsAsOne),
    Q(Quirk::PutKeepsEveryPolicy),
    Q(Quirk::NullClearsPolicies),
    Q(Quirk::InUseInOperation),
    G(Guess::PutKeepsDraining),
    G(Guess::StaleFingerprint),
    G(Guess::EmptyFailoverGroup),
    G(Guess::SwapGroupKinds),
];

const SUBSETTING: &str = "CONSISTENT_HASH_SUBSETTING";

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    let parts = bench.parts("policies");
    let (check, tcp, udp) = (parts.health_check(), parts.service("TCP"), parts.service("UDP"));
    bench.wire.create(&check).await?;
    let new = bench.wire.create(&tcp).await?;
    let policy = &new["localityLbPolicy"];
    bench.settle(
        Quirk::ShowDefaultLocalityPolicy,
        Finding::of(policy.is_null(), format!("it read as {policy}")),
    );
    bench.probe(Quirk::ZeroLogRateReadsAsOne, log_nothing(bench, &tcp.link)).await;
    bench.probe(Guess::StaleFingerprint, send_a_stale_fingerprint(bench, &tcp.link)).await;

    bench.wire.create(&udp).await?;
    bench.probe(Quirk::RefuseUdpDraining, drain_udp(bench, &udp.link)).await;
    bench.probe(Quirk::RefuseUdpNoFailoverDrain, fail_over_udp(bench, &udp.link)).await;

    let groups = parts.endpoint_groups();
    for group in &groups {
        bench.wire.insert(group).await?.required()?;
    }
    bench.probe(Guess::SwapGroupKinds, swap_group_kinds(bench, &tcp.link, &groups[0].link)).await;
    bench.probe(Guess::EmptyFailoverGroup, fail_over_to_nobody(bench, &udp.link, &groups)).await;
    bench.probe(Quirk::InUseInOperation, delete_what_is_used(bench, &check.link)).await;
    leave_policies_out(bench, &tcp.link).await
}

async fn log_nothing(bench: &Bench<'_>, service: &Link) -> Result<Finding> {
    let written =
        bench.wire.patch(service, json!({ "logConfig": { "enable": true, "sampleRate": 0.0 } })).await?;
    if !written.is_done() {
        return Ok(Finding::of(false, format!("a rate of 0 {written}")));
    }
    let rate = &bench.wire.get(service).await?["logConfig"]["sampleRate"];
    Ok(Finding::of(rate.as_f64().is_none_or(|rate| rate == 0.0), format!("it read back as {rate}")))
}

async fn send_a_stale_fingerprint(bench: &Bench<'_>, service: &Link) -> Result<Finding> {
    let draining = |seconds| json!({ "connectionDraining": { "drainingTimeoutSec": seconds } });
    let mut late = draining(2);
    late["fingerprint"] = bench.wire.get(service).await?["fingerprint"].clone();
    bench.wire.patch(service, draining(1)).await?.required()?;
    let written = bench.wire.write(&RawRequest::new("PATCH", service, late)).await?;
    Ok(Finding::of(written.is(ErrorKind::ConditionNotMet), format!("the late update {written}")))
}

async fn drain_udp(bench: &Bench<'_>, service: &Link) -> Result<Finding> {
    let written =
        bench.wire.patch(service, json!({ "connectionDraining": { "drainingTimeoutSec": 30 } })).await?;
    Ok(accepted("a timeout of 30s", &written))
}

async fn fail_over_udp(bench: &Bench<'_>, service: &Link) -> Result<Finding> {
    let with = |field: &str| json!({ "failoverPolicy": { field: true } });
    let control = bench.wire.patch(service, with("dropTrafficIfUnhealthy")).await?;
    if !control.is_done() {
        return Ok(Finding::not_probed(format!("any failover policy without a failover group {control}")));
    }
    const FIELD: &str = "disableConnectionDrainOnFailover";
    Ok(accepted(FIELD, &bench.wire.patch(service, with(FIELD)).await?))
}

async fn swap_group_kinds(bench: &Bench<'_>, service: &Link, endpoint_group: &Link) -> Result<Finding> {
    if let Some(finding) = bench.unless_permitted(&["instanceGroups.create", "instanceGroups.delete"]).await {
        return Ok(finding);
    }
    let instance_group = bench.unmarked_parts("instances").instance_group();
    match bench.wire.insert(&instance_group).await {
        Err(error) if error.kind() == ErrorKind::QuotaExceeded => return Ok(Finding::not_probed(error)),
        written => written?.required()?,
    }
    let only = |group: &Link| json!({ "backends": [backend(group, false)] });
    bench.wire.patch(service, only(&instance_group.link)).await?.required()?;
    let written = bench.wire.patch(service, only(endpoint_group)).await?;
    // Now, since a sweep takes no instance group.
    bench.wire.patch(service, json!({ "backends": [] })).await?.required()?;
    bench.wire.delete(&instance_group.link).await?.required()?;
    Ok(accepted("with empty groups, the swap", &written))
}

async fn fail_over_to_nobody(bench: &Bench<'_>, service: &Link, groups: &[Draft; 2]) -> Result<Finding> {
    let backends = [backend(&groups[0].link, false), backend(&groups[1].link, true)];
    let fields = json!({ "backends": backends, "failoverPolicy": { "failoverRatio": 0.5 } });
    Ok(accepted("the update", &bench.wire.patch(service, fields).await?))
}

pub(super) fn backend(group: &Link, is_failover: bool) -> Value {
    json!({ "group": group, "balancingMode": "CONNECTION", "failover": is_failover })
}

async fn delete_what_is_used(bench: &Bench<'_>, check: &Link) -> Result<Finding> {
    let written = bench.wire.delete(check).await?;
    let is_as_assumed = matches!(written, Written::Refused(_)) && written.is(ErrorKind::InUse);
    Ok(Finding::of(is_as_assumed, format!("deleting a health check {written}")))
}

async fn leave_policies_out(bench: &Bench<'_>, service: &Link) -> Result<()> {
    let omitted = kept_by_put(bench, service, false).await?;
    let observed = format!("of logging, draining and subsetting, a PUT kept {omitted:?}");
    bench.settle(Quirk::PutKeepsEveryPolicy, Finding::of(!omitted.contains(&"logging"), &observed));
    let keeps_both = omitted.contains(&"draining") && omitted.contains(&"subsetting");
    bench.settle(Guess::PutKeepsDraining, Finding::of(keeps_both, &observed));
    let nulled = kept_by_put(bench, service, true).await?;
    bench.settle(
        Quirk::NullClearsPolicies,
        Finding::of(nulled == omitted, format!("with nulls it kept {nulled:?}")),
    );
    Ok(())
}

/// Sets three policies, and then sends a PUT that leaves them out or has them as null.
async fn kept_by_put(bench: &Bench<'_>, service: &Link, sends_null: bool) -> Result<Vec<&'static str>> {
    const FIELDS: [&str; 3] = ["logConfig", "connectionDraining", "subsetting"];
    let policies = json!({
        "logConfig": { "enable": true, "sampleRate": 0.5 },
        "connectionDraining": { "drainingTimeoutSec": 30 },
        "subsetting": { "policy": SUBSETTING },
    });
    bench.wire.patch(service, policies).await?.required()?;
    let Value::Object(mut body) = bench.wire.get(service).await? else { return Ok(Vec::new()) };
    body.retain(|field, _| !FIELDS.contains(&field.as_str()));
    if sends_null {
        body.extend(FIELDS.map(|field| (field.into(), Value::Null)));
    }
    bench.wire.write(&RawRequest::new("PUT", service, body.into())).await?.required()?;
    let after = bench.wire.get(service).await?;
    let kept = [
        ("logging", after["logConfig"]["enable"] == true),
        ("draining", after["connectionDraining"]["drainingTimeoutSec"] == 30),
        ("subsetting", after["subsetting"]["policy"] == SUBSETTING),
    ];
    Ok(kept.into_iter().filter(|(_, is_kept)| *is_kept).map(|(name, _)| name).collect())
}
