//! Operations: repeated requests, and what can be done while one runs.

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
    wire::{Written, deletion, labelling, new_request_id},
};

pub(super) const SETTLES: &[Assumption] = &[
    Q(Quirk::HideUnfinished),
    Q(Quirk::LabelWhileBusy),
    Q(Quirk::ForgetRequestIds),
    G(Guess::RequestIdDecides),
    G(Guess::ReferWhileUpdating),
];

/// How often a second call tries to arrive while an Operation runs.
const TRIES: usize = 3;
const TOO_QUICK: &str = "each Operation ended before a second call could meet it";

pub(super) async fn run(bench: &Bench<'_>) -> Result<()> {
    bench.probe(Quirk::ForgetRequestIds, repeat_a_request(bench)).await;
    bench.probe(Guess::ReferWhileUpdating, refer_while_updating(bench)).await;
    let draft = bench.address("slow");
    let (mut unfinished, mut busy) = (None, None);
    for _ in 0..TRIES {
        unfinished = unfinished.or(read_while_inserting(bench, &draft).await?);
        busy = busy.or(label_while_deleting(bench, &draft).await?);
        if unfinished.is_some() && busy.is_some() {
            break;
        }
    }
    bench.settle(Quirk::HideUnfinished, unfinished.unwrap_or(Finding::not_probed(TOO_QUICK)));
    bench.settle(Quirk::LabelWhileBusy, busy.unwrap_or(Finding::not_probed(TOO_QUICK)));
    Ok(())
}

async fn read_while_inserting(bench: &Bench<'_>, draft: &Draft) -> Result<Option<Finding>> {
    let operation = bench.wire.start(&draft.insert()).await??;
    let found = bench.wire.find(&draft.link).await?;
    let was_running = bench.wire.is_running(&operation).await?;
    bench.wire.finish(Ok(operation)).await?.required()?;
    Ok(was_running.then(|| match found {
        Some(address) => Finding::of(true, format!("meanwhile an address read as {}", address["status"])),
        None => Finding::of(false, "meanwhile an address was not found"),
    }))
}

async fn label_while_deleting(bench: &Bench<'_>, draft: &Draft) -> Result<Option<Finding>> {
    let seen = bench.wire.get(&draft.link).await?;
    let operation = bench.wire.start(&deletion(&draft.link)).await??;
    let labelled = bench.wire.start(&labelling(&draft.link, &seen, "while", "deleting")).await?;
    let labelled = bench.wire.finish(labelled).await?;
    bench.wire.finish(Ok(operation)).await?.required()?;
    let finding = Finding::of(!labelled.is_done(), format!("during a delete, setLabels {labelled}"));
    Ok((!labelled.is(ErrorKind::NotFound)).then_some(finding))
}

async fn refer_while_updating(bench: &Bench<'_>) -> Result<Finding> {
    let parts = bench.parts("slow-check");
    let (check, service) = (parts.health_check(), parts.service("TCP"));
    bench.wire.create(&check).await?;
    for interval in (10..).take(TRIES) {
        let patch = RawRequest::new("PATCH", &check.link, json!({ "checkIntervalSec": interval }));
        let update = bench.wire.start(&patch).await??;
        let insert = bench.wire.start(&service.insert()).await?;
        let was_running = bench.wire.is_running(&update).await?;
        let written = bench.wire.finish(insert).await?;
        bench.wire.finish(Ok(update)).await?.required()?;
        if was_running || !written.is_done() {
            let observed = format!("while its health check was updated, a service's insert {written}");
            return Ok(Finding::of(written.is_done(), observed));
        }
        bench.wire.delete(&service.link).await?.required()?;
    }
    Ok(Finding::not_probed(TOO_QUICK))
}

async fn repeat_a_request(bench: &Bench<'_>) -> Result<Finding> {
    let (draft, id) = (bench.address("repeat"), new_request_id());
    let request = draft.insert().with("requestId", &id);
    let (first, written) = send(bench, &request).await?;
    written.required()?;
    let (second, written) = send(bench, &request).await?;
    if second != first {
        bench.settle(Guess::RequestIdDecides, Finding::not_probed("even an exact repeat is executed again"));
        return Ok(Finding::of(false, format!("the repeat was executed again, and {written}")));
    }
    bench.probe(Guess::RequestIdDecides, vary_a_request(bench, &draft, &id, &first)).await;
    Ok(Finding::of(true, "the repeat got the first Operation"))
}

async fn vary_a_request(bench: &Bench<'_>, done: &Draft, id: &str, operation: &Value) -> Result<Finding> {
    let (with_a_new_body, written) =
        send(bench, &bench.address("new-body").insert().with("requestId", id)).await?;
    if with_a_new_body != *operation {
        return Ok(Finding::of(false, format!("another body under the same id {written}")));
    }
    let taken = ip_of(&bench.wire.get(&done.link).await?)?;
    let doomed = bench
        .address("doomed")
        .with(json!({ "address": taken }))
        .insert()
        .with("requestId", new_request_id());
    let ((failed, _), (repeated, _)) = (send(bench, &doomed).await?, send(bench, &doomed).await?);
    Ok(match (failed.is_null(), failed == repeated) {
        (true, _) => {
            Finding::of(true, "another body got the first Operation; no Operation could be made to fail")
        }
        (_, true) => Finding::of(true, "another body, and a repeat after a failure, got the first Operation"),
        (_, false) => Finding::of(false, "a repeat after a failure was executed again"),
    })
}

/// Sends a write under the id that it has. Returns its Operation's name, which is null if it was refused.
pub(super) async fn send(bench: &Bench<'_>, request: &RawRequest) -> Result<(Value, Written)> {
    let started = bench.wire.ask(request).await?;
    let name = started.as_ref().map_or(Value::Null, |operation| operation["name"].clone());
    Ok((name, bench.wire.finish(started).await?))
}
