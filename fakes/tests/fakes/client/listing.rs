//! Pages, partial listings, and what a later API may add.

use lbaddr::compute::{AddressService, ComputeService, ErrorKind::*, Filter, Kind, Purpose, User};
use lbaddr_fakes::sample;
use serde_json::json;

use super::script::{Script, address, error, link, ok, text};
use crate::support::{fails, ip};

#[tokio::test]
async fn only_a_missing_token_ends_a_listing_and_a_failed_page_is_asked_for_again() {
    let item = |name| json!([{ "selfLink": sample::link(Kind::Address, name) }]);
    let script = Script::start([
        ok(json!({ "items": item("a"), "nextPageToken": "a+b/c=&d" })),
        ok(json!({ "nextPageToken": "third" })),
        text(503, ""),
        ok(json!({ "items": item("b") })),
    ])
    .await;
    let listed =
        script.client().list_addresses(&sample::region(), &Filter::all().ips([ip("10.0.0.5")])).await;
    assert_eq!(
        listed.unwrap().iter().map(|address| address.link.name().as_str()).collect::<Vec<_>>(),
        ["a", "b"]
    );
    let seen = script.seen();
    let tokens: Vec<_> = seen.iter().map(|seen| seen.query.get("pageToken").map(String::as_str)).collect();
    assert_eq!(tokens, [None, Some("a+b/c=&d"), Some("third"), Some("third")]);
    assert!(seen.iter().all(|seen| seen.query["filter"] == r#"address eq "10\.0\.0\.5""#));
}

#[tokio::test]
async fn a_listing_that_is_not_whole_is_an_error() {
    let more = || ok(json!({ "nextPageToken": "same" }));
    let unreachable = json!({ "warning": { "code": "UNREACHABLE" } });
    for (kind, replies, error, words) in [
        (Kind::Address, vec![more()], Other, "circle"),
        (Kind::Address, vec![more(), error(403, "forbidden")], Denied, ""),
        (Kind::Address, vec![ok(unreachable.clone())], Incomplete, "regions/us-central1"),
        (
            Kind::Instance,
            vec![ok(json!({ "unreachables": ["zones/us-central1-f"] }))],
            Incomplete,
            "us-central1-f",
        ),
        (
            Kind::Instance,
            vec![ok(json!({ "items": { "zones/us-central1-f": unreachable } }))],
            Incomplete,
            "1-f",
        ),
    ] {
        let script = Script::start(replies).await;
        fails(script.client().list(&kind, &sample::region(), &Filter::all()).await, error, words);
    }
}

#[tokio::test]
async fn unknown_fields_values_and_users_are_tolerated() {
    let script = Script::start([address(json!({
        "address": "10.0.0.5", "purpose": "NOVEL", "status": "NOVEL", "addressType": "NOVEL", "ipVersion": "NOVEL",
        "creationTimestamp": "lately", "users": ["//elsewhere.example/things/1"], "novel": { "deep": [null] },
    }))])
    .await;
    let read = script.client().get_address(&link()).await.unwrap();
    assert_eq!((read.ip, read.purpose), (Some(ip("10.0.0.5")), Some(Purpose::Other("NOVEL".into()))));
    assert_eq!(read.users, [User::Other("//elsewhere.example/things/1".into())]);
}
