//! Addresses: labels, links, ids, and what two writers can rely on.

use futures::future::try_join;
use lbaddr::{
    compute::{ErrorKind, Result},
    internal::RawRequest,
};
use lbaddr_fakes::{
    Assumption::{self, Guess as G, Quirk as Q},
    Guess, Quirk,
};
use serde_json::{Value, json};

use super::Bench;
use crate::selftest::{
    report::Finding,
    scratch::{Draft, ip_of},
    wire::{Written, labelling},
};

pub(super) const SETTLES: &[Assumption] = &[
    Q(Quirk::KeepLabelsOnInsert),
    Q(Quirk::BetaLinks),
    Q(Quirk::NoIdsInPaths),
    G(Guess::OneInsertWins),
    G(Guess::OneLabelWriteWins),
    G(Guess::ReservedIpIsTaken),
    G(Guess::ForeignExternalIp),
    G(Guess::OldIdMisses),
];

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    let draft = bench.address("first").with(json!({ "labels": { "sent": "with-the-insert" } }));
    let (one, other) = try_join(bench.wire.insert(&draft), bench.wire.insert(&draft)).await?;
    let first = bench.wire.get(&draft.link).await?;
    bench.settle(Guess::OneInsertWins, one_wins(&one, &other, ErrorKind::AlreadyExists));

    let kept = first["labels"]["sent"].is_string();
    bench.settle(
        Quirk::KeepLabelsOnInsert,
        Finding::of(!kept, if kept { "it kept them" } else { "it dropped them" }),
    );
    let version =
        first["selfLink"].as_str().and_then(|link| link.split("/projects/").next()).unwrap_or_default();
    bench.settle(
        Quirk::BetaLinks,
        Finding::of(version.ends_with("/v1"), format!("a link starts with {version}")),
    );

    bench.probe(Guess::OneLabelWriteWins, race_labels(bench, &draft, &first)).await;
    bench.probe(Guess::ReservedIpIsTaken, reserve_again(bench, &first)).await;
    bench.probe(Guess::ForeignExternalIp, reserve_a_foreign_ip(bench)).await;
    let by_id = format!("{}/{}", draft.insert().path, first["id"].as_str().unwrap_or_default());
    bench.probe(Quirk::NoIdsInPaths, use_the_id(bench, &by_id)).await;
    bench.probe(Guess::OldIdMisses, use_the_old_id(bench, &draft, &by_id)).await;
    Ok(())
}

fn one_wins(one: &Written, other: &Written, losing: ErrorKind) -> Finding {
    let (winner, loser) = if one.is_done() { (one, other) } else { (other, one) };
    Finding::of(winner.is_done() && loser.is(losing), format!("one {winner}, and the other {loser}"))
}

async fn race_labels(bench: &Bench<'_>, draft: &Draft, seen: &Value) -> Result<Finding> {
    let [one, other] = ["one", "other"].map(|writer| labelling(&draft.link, seen, "writer", writer));
    let (one, other) = try_join(bench.wire.write(&one), bench.wire.write(&other)).await?;
    Ok(one_wins(&one, &other, ErrorKind::ConditionNotMet))
}

async fn reserve_again(bench: &Bench<'_>, first: &Value) -> Result<Finding> {
    let written =
        bench.wire.insert(&bench.address("again").with(json!({ "address": ip_of(first)? }))).await?;
    Ok(Finding::of(written.is(ErrorKind::IpInUse), format!("the second reservation {written}")))
}

async fn reserve_a_foreign_ip(bench: &Bench<'_>) -> Result<Finding> {
    let fields = json!({ "addressType": "EXTERNAL", "subnetwork": null, "address": "192.0.2.1" });
    let written = bench.wire.insert(&bench.address("foreign").with(fields)).await?;
    let is_as_assumed = matches!(written, Written::Refused(_)) && written.is(ErrorKind::Invalid);
    Ok(Finding::of(is_as_assumed, format!("its reservation {written}")))
}

async fn use_the_id(bench: &Bench<'_>, by_id: &str) -> Result<Finding> {
    let seen = match bench.wire.ask(&RawRequest::get(by_id)).await? {
        Ok(seen) => seen,
        Err(refusal) => return Ok(Finding::of(false, format!("a GET by id was refused: {refusal}"))),
    };
    let labelled = bench.wire.write(&labelling(by_id, &seen, "writer", "by-id")).await?;
    let deleted = bench.wire.delete(by_id).await?;
    let observed = format!("setLabels by id {labelled}, and a delete by id {deleted}");
    Ok(Finding::of(labelled.is_done() && deleted.is_done(), observed))
}

async fn use_the_old_id(bench: &Bench<'_>, draft: &Draft, by_id: &str) -> Result<Finding> {
    if bench.wire.find(&draft.link).await?.is_some() {
        bench.wire.delete(&draft.link).await?.required()?;
    }
    bench.wire.create(draft).await?;
    let written = bench.wire.delete(by_id).await?;
    let survives = bench.wire.find(&draft.link).await?.is_some();
    let fate = if survives { "stayed" } else { "went" };
    Ok(Finding::of(survives, format!("the successor {fate}; a delete by the old id {written}")))
}
