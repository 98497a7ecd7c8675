//! The fake on the wire.

use std::time::Duration;

use lbaddr::compute::{Address, AddressService, Kind};
use lbaddr_fakes::{FakeCloud, Fault, Metric, Quirk, Verb, sample};
use serde_json::{Value, json};

use crate::support::{REGION, Rest, zone};

const INSERT: &str = "POST demo/regions/us-central1/addresses";
const REQUEST_ID: &str = "0b9a43f4-7f0e-4a34-9d6c-2f4b1c5a7e10";

fn internal(name: &str, ip: &str) -> Value {
    json!({ "name": name, "addressType": "INTERNAL", "address": ip, "subnetwork": "regions/us-central1/subnetworks/default" })
}

fn names(items: &Value) -> Vec<&str> {
    items.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn each_error_has_its_path_status_and_reason() {
    let rest = Rest::start().await;
    let cloud = &rest.cloud;
    cloud.add(sample::external_address("public", Some("1.1.1.1"))).unwrap();
    cloud.add_rule("web", None).unwrap();
    cloud.add(sample::subnet("full", "default", "10.9.0.0/29")).unwrap();
    cloud.set_quota(&cloud.region(), Metric::StaticAddresses, 1);
    cloud.deny(cloud.region().project(), Kind::Firewall, &[Verb::Delete]);
    let in_full =
        |name| json!({ "name": name, "addressType": "INTERNAL", "subnetwork": sample::subnet_link("full") });
    for name in ["a", "b", "c", "d"] {
        assert_eq!(rest.outcome(INSERT, in_full(name)).await, "done");
    }
    let delete_used = format!("DELETE {REGION}/backendServices/sample");
    for (request, body, expected) in [
        (INSERT, internal("dns", "10.128.0.9"), "done"),
        (INSERT, internal("dns", "10.128.0.10"), "sync 409 alreadyExists"),
        (INSERT, internal("twin", "10.128.0.9"), "op 409 IP_IN_USE_BY_ANOTHER_RESOURCE"),
        (INSERT, internal("far", "10.200.0.9"), "sync 400 invalid"),
        (INSERT, internal("Bad_Name", "10.128.0.11"), "sync 400 invalid"),
        (INSERT, json!({ "name": "typed", "addressType": 7 }), "sync 400 invalid"),
        (INSERT, json!(["no object"]), "sync 400 parseError"),
        (INSERT, json!({ "name": "twin", "address": "1.1.1.1" }), "sync 400 invalid"),
        (INSERT, json!({ "name": "more" }), "sync 403 quotaExceeded"),
        (INSERT, in_full("e"), "op 400 IP_SPACE_EXHAUSTED"),
        (&format!("DELETE {REGION}/addresses/none"), Value::Null, "sync 404 notFound"),
        (&format!("PATCH {REGION}/addresses/dns"), json!({}), "sync 400 invalid"),
        (&format!("POST {REGION}/addresses/dns/setLabels"), json!({}), "sync 412 conditionNotMet"),
        (&delete_used, Value::Null, "sync 400 resourceInUseByAnotherResource"),
        ("DELETE demo/global/firewalls/any", Value::Null, "sync 403 forbidden"),
        ("GET demo/zones/us-central1-a/disks", Value::Null, "sync 404 notFound"),
        (&format!("GET {REGION}/targetPools/web"), Value::Null, "sync 404 notFound"),
        ("DELETE demo/global/httpHealthChecks/web", Value::Null, "sync 404 notFound"),
        ("GET demo/global/backendServices/web", Value::Null, "sync 404 notFound"),
        (&format!("POST {REGION}/addresses/dns/move"), json!({}), "sync 400 badRequest"),
    ] {
        assert_eq!(rest.outcome(request, body.clone()).await, expected, "{request} {body}");
    }

    cloud.set_quirk(Quirk::QuotaInOperation, true);
    cloud.set_quirk(Quirk::InUseInOperation, true);
    assert_eq!(rest.outcome(INSERT, json!({ "name": "more" })).await, "op 403 QUOTA_EXCEEDED");
    assert_eq!(rest.outcome(&delete_used, Value::Null).await, "op 400 RESOURCE_IN_USE_BY_ANOTHER_RESOURCE");
    for (fault, expected) in [
        (Fault::Throttle, "sync 403 rateLimitExceeded"),
        (Fault::Refuse, "sync 503 backendError"),
        (Fault::FailOperation, "op 503 INTERNAL_ERROR"),
    ] {
        cloud.fail_call(0, fault);
        assert_eq!(rest.outcome(INSERT, internal("fine", "10.128.0.12")).await, expected);
    }
}

#[tokio::test]
async fn an_operation_runs_ends_and_expires_in_the_scope_of_its_target() {
    let rest = Rest::start().await;
    rest.cloud.set_operation_delay(Duration::from_secs(3600));
    rest.cloud.set_quirk(Quirk::EarlyWaits, true);
    let (_, started) = rest.send(INSERT, internal("dns", "10.128.0.9")).await;
    assert_eq!(rest.wait(&started).await["status"], "RUNNING");
    let busy = rest.outcome(&format!("DELETE {REGION}/addresses/dns"), Value::Null).await;
    assert_eq!(busy, "sync 400 resourceNotReady");

    rest.cloud.settle();
    let name = started["name"].as_str().unwrap();
    let done = rest.get(&format!("{REGION}/operations/{name}")).await;
    let address = rest.get(&format!("{REGION}/addresses/dns")).await;
    assert_eq!((&done["status"], &done["operationType"]), (&json!("DONE"), &json!("insert")));
    assert_eq!((&done["targetId"], &done["targetLink"]), (&address["id"], &address["selfLink"]));
    assert_eq!(
        address["selfLink"],
        format!("https://www.googleapis.com/compute/v1/projects/{REGION}/addresses/dns")
    );
    assert_eq!(names(&rest.get(&format!("{REGION}/operations")).await["items"]), [name]);
    assert_eq!(rest.send(&format!("GET demo/global/operations/{name}"), Value::Null).await.0, 404);
    rest.cloud.expire_operations();
    assert_eq!(rest.wait(&started).await["error"]["code"], 404);
}

#[tokio::test]
async fn a_repeated_request_id_is_not_executed_again() {
    let rest = Rest::start().await;
    let (request, body) = (format!("{INSERT}?requestId={REQUEST_ID}"), json!({ "name": "web" }));
    let (_, first) = rest.send(&request, body.clone()).await;
    assert_eq!(first["clientOperationId"], REQUEST_ID);
    assert_eq!(rest.send(&request, body.clone()).await, (200, first));
    assert_eq!(
        (rest.cloud.changes().len(), rest.cloud.calls()[1].request_id.as_deref()),
        (1, Some(REQUEST_ID))
    );

    rest.cloud.set_quirk(Quirk::ForgetRequestIds, true);
    assert_eq!(rest.outcome(&request, body.clone()).await, "sync 409 alreadyExists");
    for bad in ["7", "00000000-0000-0000-0000-000000000000"] {
        assert_eq!(
            rest.outcome(&format!("{INSERT}?requestId={bad}"), body.clone()).await,
            "sync 400 invalid"
        );
    }
}

#[tokio::test]
async fn a_listing_is_sorted_paged_and_trimmed() {
    let rest = Rest::start().await;
    let path = format!("{REGION}/addresses");
    assert_eq!(rest.get(&path).await.get("items"), None);
    for name in ["b", "c", "a"] {
        rest.cloud.add(sample::internal_address(name, None)).unwrap();
    }
    let first = rest.get(&format!("{path}?maxResults=2&fields=items(name),nextPageToken")).await;
    assert_eq!(first["items"], json!([{ "name": "a" }, { "name": "b" }]));
    rest.cloud.remove(&sample::link(Kind::Address, "a")).unwrap();
    let token = first["nextPageToken"].as_str().unwrap();
    let second = rest.get(&format!("{path}?maxResults=2&pageToken={}", token.replace('+', "%2B"))).await;
    assert_eq!((names(&second["items"]), second.get("nextPageToken")), (vec!["c"], None));
    assert_eq!(
        names(&rest.get(&format!("{path}?orderBy=creationTimestamp desc")).await["items"]),
        ["c", "b"]
    );

    let unescaped = format!("pageToken={token}");
    for bad in ["maxResults=501", "filter=name", "filter=name=b&orderBy=name", "fields=items(", &unescaped] {
        assert_eq!(
            rest.outcome(&format!("GET {path}?{bad}"), Value::Null).await,
            "sync 400 invalid",
            "{bad}"
        );
    }
}

#[tokio::test]
async fn an_aggregated_listing_marks_empty_and_unreachable_places() {
    let rest = Rest::start().await;
    let path = "demo/aggregated/instances?filter=name ne vm-2&fields=items/*/instances/name,items/*/warning/code,unreachables";
    rest.cloud.set_unreachable(zone("us-central1-c"), true);
    assert_eq!(rest.outcome(&format!("GET {path}"), Value::Null).await, "sync 503 backendError");
    let expected = json!({
        "items": {
            "zones/us-central1-a": { "instances": [{ "name": "vm-1" }] },
            "zones/us-central1-b": { "warning": { "code": "NO_RESULTS_ON_PAGE" } },
            "zones/us-central1-c": { "warning": { "code": "UNREACHABLE" } },
        },
        "unreachables": ["zones/us-central1-c"],
    });
    for opt_in in ["returnPartialSuccess=true", "$apiVersion=2026-11-01"] {
        assert_eq!(rest.get(&format!("{path}&{opt_in}")).await, expected);
    }
}

#[tokio::test]
async fn quirks_change_the_shape_of_replies() {
    let rest = Rest::start().await;
    assert_eq!(rest.send(INSERT, json!({ "name": "one" })).await.1["status"], "RUNNING");
    for quirk in [Quirk::DoneAtOnce, Quirk::BetaLinks, Quirk::EmptyItems] {
        rest.cloud.set_quirk(quirk, true);
    }
    let (_, operation) = rest.send(INSERT, json!({ "name": "two" })).await;
    assert!(
        operation["status"] == "DONE" && operation["targetLink"].as_str().unwrap().contains("/compute/beta/")
    );
    assert_eq!(rest.get("demo/global/firewalls").await["items"], json!([]));
}

#[tokio::test]
async fn a_batch_is_answered_part_by_part() {
    let rest = Rest::start().await;
    let part =
        |id, request, body| format!("--x\r\nContent-ID: <{id}>\r\n\r\n{request} HTTP/1.1\r\n\r\n{body}\r\n");
    let addresses = format!("/compute/v1/projects/{REGION}/addresses");
    let insert = part("a", format!("POST {addresses}"), r#"{"name": "web"}"#);
    let body = insert + &part("b", format!("GET {addresses}/none"), "") + "--x--";
    let request = rest.http.post(format!("http://{}/batch/compute/v1", rest.emulator.address()));
    let response =
        request.header("content-type", "multipart/mixed; boundary=x").body(body).send().await.unwrap();
    let reply = response.text().await.unwrap();
    for expected in ["<response-a>\r\n\r\nHTTP/1.1 200", "<response-b>\r\n\r\nHTTP/1.1 404"] {
        assert!(reply.contains(expected), "{reply}");
    }
    assert_eq!(rest.cloud.all::<Address>().len(), 1);
}

#[tokio::test]
async fn the_client_comes_through_each_fault_at_each_request_with_one_address() {
    let trials = Fault::ALL.iter().filter(|fault| !fault.hangs()).flat_map(|fault| [(0, fault), (1, fault)]);
    futures::future::join_all(trials.map(async |(k, fault)| {
        let rest = Rest::start().await;
        rest.cloud.fail_call(k, fault.clone());
        let id = rest.emulator.client().unwrap().insert_address(&sample::internal_address("web", None)).await;
        let [change] = rest.cloud.changes().try_into().unwrap();
        assert_eq!(id, Ok(Some(change.id())), "{fault:?} at {k}");
        assert!(rest.cloud.calls().len() > 2 && rest.cloud.calls()[k].fault.is_some());
    }))
    .await;
}

#[tokio::test]
async fn the_server_keeps_to_loopback_and_ends_with_its_handle() {
    let refusal = FakeCloud::new().serve("0.0.0.0:0".parse().unwrap()).await.unwrap_err();
    assert!(refusal.to_string().contains("only on loopback"));

    let Rest { cloud, emulator, http } = Rest::start().await;
    let metadata =
        http.get(format!("http://{}/computeMetadata/v1/", emulator.address())).send().await.unwrap();
    assert_eq!(metadata.status(), 404);
    cloud.fail_call(0, Fault::Hang);
    let request = http.get(format!("{}projects/demo", emulator.endpoint())).send();
    let hung = tokio::spawn(async { request.await?.bytes().await });
    while cloud.calls().is_empty() {
        tokio::task::yield_now().await;
    }
    drop(emulator);
    hung.await.unwrap().unwrap_err();
}
