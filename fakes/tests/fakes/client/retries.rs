//! What is sent again, when, and for how long.

use std::{
    num::NonZeroU32,
    time::{Duration, Instant},
};

use lbaddr::compute::{AddressService, ErrorKind::*, RateLimit};
use lbaddr_fakes::{ApiError, Fault, sample};
use serde_json::json;

use super::script::{Reply, Script, address, error, link, text};
use crate::support::{Rest, fails};

const PAGE: &str = "<!DOCTYPE html>\n<html><title>Error</title></html>";

#[tokio::test]
async fn throttling_server_errors_and_broken_connections_are_retried() {
    let only_details = json!({ "error": { "code": 403, "details": [{ "links": [] }, { "reason": "RATE_LIMIT_EXCEEDED" }] } });
    let failures = [
        error(429, "tooManyRequests"),
        text(429, ""),
        error(403, "rateLimitExceeded"),
        text(403, only_details),
        error(400, "resourceNotReady"),
        error(500, "internalError"),
        error(503, "backendError"),
        text(502, PAGE),
        text(200, PAGE),
        text(200, r#"{"selfLink": "https://www.goo"#),
        text(200, ""),
        Reply::Dropped,
        Reply::CutShort,
    ];
    futures::future::join_all(failures.map(async |failure| {
        let script = Script::start([failure, address(json!({}))]).await;
        assert_eq!(script.client().get_address(&link()).await.unwrap().link, link());
        assert_eq!(script.summary(), "GET orders, GET orders");
    }))
    .await;
}

#[tokio::test]
async fn everything_else_fails_at_once_with_its_kind() {
    for (reply, kind, words) in [
        (error(403, "forbidden"), Denied, "scripted [forbidden]"),
        (error(403, "quotaExceeded"), QuotaExceeded, ""),
        (error(401, "authError"), Unauthenticated, ""),
        (error(404, "notFound"), NotFound, ""),
        (error(409, "somethingNew"), Other, "somethingNew"),
        (text(404, json!({ "error": { "code": 404, "message": "gone" } })), NotFound, "gone"),
        (text(404, PAGE), Other, "check the endpoint"),
        (text(403, PAGE), Denied, "<title>Error"),
        (text(200, "[]"), Other, "cannot read"),
        (text(302, "").with_header("location: /elsewhere"), Other, "302"),
    ] {
        let script = Script::start([reply]).await;
        fails(script.client().get_address(&link()).await, kind, words);
        assert_eq!(script.summary(), "GET orders");
    }
}

#[tokio::test]
async fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let in_three_seconds = jiff::Timestamp::now() + Duration::from_secs(3);
    let date =
        jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&in_three_seconds).unwrap();
    let start = Instant::now();
    futures::future::join_all(["1", &date].map(async |when| {
        let throttled = text(429, "").with_header(&format!("retry-after: {when}"));
        let script = Script::start([throttled, address(json!({}))]).await;
        script.client().get_address(&link()).await.unwrap();
        assert!(script.seen()[1].at - start >= Duration::from_secs(1), "{when}");
    }))
    .await;
}

#[tokio::test]
async fn retries_end_at_the_deadline_and_retry_after_cannot_extend_it() {
    let script = Script::start([error(503, "backendError")]).await;
    let client = script.builder().retry_deadline(Duration::from_secs(1)).build().unwrap();
    let error = fails(client.get_address(&link()).await, Unavailable, "gave up after");
    assert!(
        error.to_string().contains(&format!("after {} attempt", script.seen().len()))
            && !error.is_outcome_unknown()
    );

    let script = Script::start([text(429, "").with_header("retry-after: 86400")]).await;
    fails(script.client().get_address(&link()).await, RateLimited, "gave up after 1 attempt in");
}

#[tokio::test]
async fn an_endpoint_that_only_ever_sends_html_is_named_as_the_cause() {
    let script = Script::start([text(200, PAGE)]).await;
    let client = script.builder().retry_deadline(Duration::from_secs(1)).build().unwrap();
    fails(client.get_address(&link()).await, Unavailable, "check the endpoint and any proxy");
}

#[tokio::test]
async fn a_server_that_says_nothing_is_asked_again() {
    let script = Script::start([Reply::Silence, address(json!({}))]).await;
    let (client, link) = (script.client(), link());
    let (read, ()) = tokio::join!(client.get_address(&link), async {
        while script.seen().is_empty() {
            tokio::task::yield_now().await;
        }
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(61)).await;
        tokio::time::resume();
    });
    assert_eq!((read.is_ok(), script.seen().len()), (true, 2));
}

#[tokio::test]
async fn clients_that_share_a_rate_limit_are_held_to_it_together() {
    let script = Script::start([address(json!({}))]).await;
    let (start, limit) = (Instant::now(), RateLimit::per_second(NonZeroU32::new(10).unwrap()));
    let clients = [(); 2].map(|()| script.builder().rate_limit(limit.clone()).build().unwrap());
    let link = link();
    let reads = clients.iter().cycle().take(30).map(|client| client.get_address(&link));
    futures::future::try_join_all(reads).await.unwrap();
    // Either client alone would have stayed within the burst of 20.
    assert!(script.seen()[29].at - start >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_write_that_met_too_many_operations_is_sent_again() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    cloud.fail_call(0, Fault::RefuseWith(ApiError::too_many_operations()));
    emulator.client().unwrap().insert_address(&sample::internal_address("web", None)).await.unwrap();
    assert_eq!(cloud.writes().len(), 2);
}
