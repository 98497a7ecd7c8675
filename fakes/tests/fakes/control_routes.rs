//! The controls that the emulator gives any client.

use serde_json::{Value, json};

use crate::{
    support::{REGION, Rest},
    trace::{VIP, balancer},
};

impl Rest {
    fn control_url(&self, route: &str) -> String {
        let (_, url) = self.emulator.env().into_iter().find(|(name, _)| *name == "LBADDR_EMULATOR").unwrap();
        format!("{url}/{route}")
    }

    /// Sends no content type, as a hurried script would.
    async fn control(&self, route: &str, body: Value) -> Result<Value, String> {
        let response = self.http.post(self.control_url(route)).body(body.to_string()).send().await.unwrap();
        let (is_ok, reply) = (response.status().is_success(), response.json::<Value>().await.unwrap());
        if is_ok { Ok(reply) } else { Err(reply["error"]["message"].as_str().unwrap().into()) }
    }

    async fn reserve(&self, name: &str) -> String {
        self.outcome(&format!("POST {REGION}/addresses"), json!({ "name": name })).await
    }
}

#[tokio::test]
async fn a_fault_meets_the_calls_that_it_names_once_or_until_it_is_cleared() {
    let rest = Rest::start().await;
    let once = json!({ "fault": "FailOperation", "verb": "Insert", "kind": "addresses", "name": "b" });
    rest.control("faults", once).await.unwrap();
    assert_eq!(
        [rest.reserve("a").await, rest.reserve("b").await, rest.reserve("b").await],
        ["done", "op 503 INTERNAL_ERROR", "done"]
    );

    rest.control("faults", json!({ "fault": "Throttle", "always": true })).await.unwrap();
    assert_eq!([rest.reserve("c").await, rest.reserve("c").await], ["sync 403 rateLimitExceeded"; 2]);
    rest.http.delete(rest.control_url("faults")).send().await.unwrap().error_for_status().unwrap();
    assert_eq!(rest.reserve("c").await, "done");
}

#[tokio::test]
async fn quotas_and_quirks_can_be_set() {
    let rest = Rest::start().await;
    rest.control("quotas", json!({ "metric": "STATIC_ADDRESSES", "limit": 0, "region": "demo/us-central1" }))
        .await
        .unwrap();
    assert_eq!(rest.reserve("a").await, "sync 403 quotaExceeded");
    rest.control("quirks", json!({ "quirk": "QuotaInOperation", "on": true })).await.unwrap();
    assert_eq!(rest.reserve("a").await, "op 403 QUOTA_EXCEEDED");
}

#[tokio::test]
async fn a_trace_follows_the_health_that_was_set() {
    let rest = Rest::serving(balancer()).await;
    rest.control("health", json!({ "vm": "us-central1-b/vm-2", "healthy": false })).await.unwrap();
    rest.cloud.add(lbaddr_fakes::sample::vm("client", None)).unwrap();
    let trace = rest
        .control("trace", json!({ "from": "us-central1-a/client", "ip": VIP, "port": 80 }))
        .await
        .unwrap();
    assert_eq!((&trace["summary"], &trace["served"]), (&json!("reaches vm-1, vm-3"), &json!(true)));
    assert_eq!(
        trace["members"][1]["client"],
        json!({ "allowed": true, "rule": "projects/demo/global/firewalls/web" })
    );
    for (request, stop) in [
        (json!({ "from": "10.0.0.9", "ip": VIP, "port": 80, "protocol": "UDP" }), "Rule"),
        (json!({ "from": "10.0.0.9", "ip": VIP, "port": 80, "region": "europe-west1" }), "Region"),
        (json!({ "from": "192.168.0.9", "ip": VIP, "port": 80 }), "Firewall"),
    ] {
        assert_eq!(rest.control("trace", request).await.unwrap()["stop"], stop);
    }
}

#[tokio::test]
async fn a_mistake_is_refused_with_its_cause() {
    let rest = Rest::start().await;
    for (route, request, cause) in [
        ("faults", json!({ "fault": "Explode" }), "LoseReply"),
        ("faults", json!({ "fault": "Refuse", "kind": "rules" }), "forwardingRules"),
        ("faults", json!({ "fault": "Refuse", "verbs": ["Get"] }), "unknown field `verbs`"),
        ("health", json!({ "vm": "vm-1", "healthy": true }), "us-central1-a/vm-1"),
        ("health", json!({ "vm": "us-central1-a/vm-9", "healthy": true }), "was not found"),
        ("quirks", json!({ "quirk": "Odd", "on": true }), "LaggingListings"),
        ("quotas", json!({ "metric": "CPUS", "limit": 1 }), "HEALTH_CHECKS"),
        ("trace", json!({ "from": "10.0.0.9", "ip": VIP }), "need a port"),
    ] {
        let message = rest.control(route, request).await.unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}
