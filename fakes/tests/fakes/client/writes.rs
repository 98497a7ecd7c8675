//! Operations, request ids, and writes whose outcome is unknown.

use std::time::Duration;

use lbaddr::compute::{
    Address, AddressService, Allowed, Backend, ComputeService, Endpoint, ErrorKind::*, Labels, ResourceId,
    Update,
};
use lbaddr_fakes::{Fault, Verb, sample};
use serde_json::{Value, json};

use super::script::{Reply, Script, address, error, link, ok, text};
use crate::support::{Rest, fails};

const ID: Option<ResourceId> = Some(ResourceId(u64::MAX));

fn operation(status: &str) -> Value {
    // The link leads to a port where nothing listens, and must not be followed.
    let link = "http://127.0.0.1:1/compute/v1/projects/demo/global/operations/op";
    json!({ "name": "op", "status": status, "targetId": u64::MAX.to_string(), "selfLink": link, "novel": [1] })
}

fn running() -> Reply {
    ok(operation("RUNNING"))
}

fn done() -> Reply {
    ok(operation("DONE"))
}

fn failed(status: u16, code: Option<&str>) -> Reply {
    let mut operation = operation("DONE");
    operation["httpErrorStatusCode"] = status.into();
    if let Some(code) = code {
        operation["error"] = json!({ "errors": [{ "code": code, "message": "it failed" }] });
    }
    ok(operation)
}

fn marked() -> Address {
    let mut address = sample::internal_address("orders", Some("10.128.0.50"));
    address.description = "ours".into();
    address
}

fn request_ids(script: &Script) -> Vec<String> {
    script.seen().into_iter().filter_map(|mut seen| seen.query.remove("requestId")).collect()
}

#[tokio::test]
async fn an_operation_is_awaited_until_it_is_done_whatever_the_waits_say() {
    let script =
        Script::start([ok(operation("PENDING")), ok(operation("NOVEL")), Reply::Dropped, done()]).await;
    assert_eq!(script.client().insert_address(&marked()).await, Ok(ID));
    assert_eq!(script.summary(), "POST addresses, POST wait, POST wait, POST wait");
    let wait = &script.seen()[1];
    assert_eq!(wait.line, "POST demo/regions/us-central1/operations/op/wait");
    assert_eq!(wait.headers["content-length"], "0");

    let script = Script::start([done()]).await;
    script.client().delete_address(&link()).await.unwrap();
    assert_eq!(script.summary(), "DELETE orders");
}

#[tokio::test]
async fn an_error_inside_an_operation_is_classified_like_any_other() {
    for (reply, kind) in [
        (failed(409, Some("IP_IN_USE_BY_ANOTHER_RESOURCE")), IpInUse),
        (failed(400, Some("IP_SPACE_EXHAUSTED_WITH_DETAILS")), SubnetFull),
        (failed(403, Some("QUOTA_EXCEEDED")), QuotaExceeded),
        (failed(412, None), ConditionNotMet),
    ] {
        let script = Script::start([running(), reply]).await;
        assert!(!fails(script.client().insert_address(&marked()).await, kind, "").is_outcome_unknown());
        assert_eq!(script.summary(), "POST addresses, POST wait");
    }
}

#[tokio::test]
async fn a_resend_keeps_its_request_id_and_a_new_attempt_takes_another() {
    let replies = [Reply::Dropped, text(503, ""), failed(503, Some("INTERNAL_ERROR")), done(), done()];
    let script = Script::start(replies).await;
    let client = script.client();
    client.insert_address(&marked()).await.unwrap();
    client.insert_address(&marked()).await.unwrap();
    let ids = request_ids(&script);
    assert!(ids[0] == ids[1] && ids[1] == ids[2] && ids[2] != ids[3] && ids[3] != ids[4], "{ids:?}");
    assert!(ids.iter().all(|id| uuid::Uuid::parse_str(id).is_ok_and(|id| !id.is_nil())));
    assert!(script.seen().iter().all(|seen| seen.body == serde_json::to_string(&marked()).unwrap()));
}

#[tokio::test]
async fn an_insert_whose_reply_was_lost_counts_only_if_the_read_shows_it() {
    let found = |description, ip, status| {
        address(json!({ "description": description, "address": ip, "status": status }))
    };
    let trials = [
        (marked(), found("ours", "10.128.0.50", "RESERVED"), true),
        (marked(), found("ours", "10.128.0.50", "RESERVING"), false),
        (marked(), found("ours", "10.128.0.51", "RESERVED"), false),
        (marked(), found("theirs", "10.128.0.50", "RESERVED"), false),
        (sample::internal_address("orders", None), found("", "10.128.0.50", "RESERVED"), false),
        (marked(), error(404, "notFound"), false),
    ];
    futures::future::join_all(trials.map(async |(sent, read, counts)| {
        let script = Script::start([Reply::Dropped, error(409, "alreadyExists"), read]).await;
        let inserted = script.client().insert_address(&sent).await;
        let expected = if counts { Ok(None) } else { Err((AlreadyExists, true)) };
        assert_eq!(inserted.map_err(|error| (error.kind(), error.is_outcome_unknown())), expected);
        assert_eq!(script.summary(), "POST addresses, POST addresses, GET orders");
    }))
    .await;
}

#[tokio::test]
async fn an_operation_that_expired_is_settled_by_the_id_of_its_target() {
    for (id, expected) in [(u64::MAX, Ok(ID)), (7, Err((Unavailable, true)))] {
        let read = address(json!({ "id": id.to_string(), "description": "ours", "address": "10.128.0.50" }));
        let script = Script::start([running(), error(404, "notFound"), read]).await;
        let inserted = script.client().insert_address(&marked()).await;
        assert_eq!(inserted.map_err(|error| (error.kind(), error.is_outcome_unknown())), expected);
    }
}

#[tokio::test]
async fn an_insert_that_outlasts_the_deadline_stays_unknown_though_its_resource_shows() {
    let rest = Rest::start().await;
    rest.cloud.set_operation_delay(Duration::from_secs(3600));
    let client = lbaddr::compute::Client::builder().endpoint(rest.emulator.endpoint());
    let client = client.operation_deadline(Duration::from_millis(50)).build().unwrap();
    let mut check = sample::health_check("web");
    check.description = "ours".into();
    assert!(fails(client.insert(&check.into()).await, Unavailable, "did not finish").is_outcome_unknown());
}

#[tokio::test]
async fn a_detach_may_drain_for_longer_than_the_deadline() {
    let rest = Rest::start().await;
    let group = rest.cloud.add(sample::endpoint_group("web")).unwrap().link;
    let vm = || vec![Endpoint::new("vm-1".parse().unwrap())];
    rest.cloud.edit(&group, &Update::attach(vm())).unwrap();
    rest.cloud.set_operation_delay(Duration::from_millis(300));
    let client = lbaddr::compute::Client::builder().endpoint(rest.emulator.endpoint());
    let client = client.operation_deadline(Duration::from_millis(50)).build().unwrap();
    client.update(&group, &Update::detach(vm())).await.unwrap();
    assert_eq!(rest.cloud.endpoints(&group), []);
}

#[tokio::test]
async fn a_refusal_with_no_lost_reply_before_it_needs_no_read() {
    let script = Script::start([error(403, "rateLimitExceeded"), error(409, "alreadyExists")]).await;
    assert!(!fails(script.client().insert_address(&marked()).await, AlreadyExists, "").is_outcome_unknown());
    assert_eq!(script.summary(), "POST addresses, POST addresses");
}

#[tokio::test]
async fn a_delete_whose_reply_was_lost_counts_only_if_the_resource_is_gone() {
    let trials = [(error(404, "notFound"), true), (address(json!({})), false), (text(404, "<html>"), false)];
    futures::future::join_all(trials.map(async |(read, counts)| {
        let script = Script::start([Reply::CutShort, error(404, "notFound"), read]).await;
        let deleted = script.client().delete_address(&link()).await;
        assert_eq!(
            deleted.map_err(|error| error.is_outcome_unknown()),
            if counts { Ok(()) } else { Err(true) }
        );
    }))
    .await;
}

#[tokio::test]
async fn every_update_is_settled_by_reading() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let client = lbaddr::compute::Client::builder().endpoint(emulator.endpoint());
    let client = client.retry_deadline(Duration::ZERO).build().unwrap();
    let rule = cloud.add_rule("web", None).unwrap();
    let group = cloud.add(sample::endpoint_group("web")).unwrap().link;
    let mut service = cloud.add(sample::backend_service("web", "sample")).unwrap();
    service.backends = vec![Backend::new(group.clone())];
    let mut check = cloud.add(sample::health_check("web")).unwrap();
    check.description = "edited".into();
    let mut firewall = cloud.add(sample::firewall("web")).unwrap();
    firewall.allowed = vec![Allowed::new("tcp", vec![80.into(), 443.into()])];
    let vm = vec![Endpoint::new("vm-1".parse().unwrap())];

    for (link, update) in [
        (&rule.link, Update::global_access(true)),
        (
            &rule.link,
            Update::labels(Labels::from([("a".into(), "b".into())]), rule.label_fingerprint.clone()),
        ),
        (&service.link, Update::replace_backend_service(&service, &service)),
        (&check.link, Update::replace_health_check(&check, &check)),
        (&firewall.link, Update::replace_firewall(&firewall, &firewall)),
        (&group, Update::attach(vm.clone())),
        (&group, Update::detach(vm)),
    ] {
        for (fault, expected) in [(Fault::Refuse, Err(true)), (Fault::LoseReply, Ok(()))] {
            cloud.clear_calls();
            cloud.fail_call(0, fault);
            assert_eq!(
                client.update(link, &update).await.map_err(|e| e.is_outcome_unknown()),
                expected,
                "{update:?}"
            );
            assert!(matches!(cloud.calls()[1].verb, Verb::Get | Verb::ListEndpoints));
        }
    }
}
