//! Updates that hold a whole resource.

use std::time::Duration;

use lbaddr::compute::{
    BackendService, Client, ComputeService, Firewall, HealthCheck, HealthCheckType, Kind, Link, Probe, Update,
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, sample};
use serde_json::{Value, json};

use crate::{
    support::Rest,
    trace::{VMS, balancer, group_of, vm},
};

/// A balancer with values that someone set by hand, some of which the library has no type for.
fn edited_by_hand() -> FakeCloud {
    let cloud = balancer();
    let service: BackendService = cloud.find(&sample::link(Kind::BackendService, "web")).unwrap();
    let backends = [(0, false), (1, true)].map(|(index, failover)| json!({ "group": group_of(&vm(VMS[index])), "failover": failover, "novel": "backend" }));
    for (kind, patch) in [
        (
            Kind::BackendService,
            json!({
                "fingerprint": service.fingerprint, "backends": backends, "novel": { "deep": [1] }, "timeoutSec": 99,
                "logConfig": { "enable": true, "sampleRate": 0.25, "novel": "block" },
                "failoverPolicy": { "failoverRatio": 0.1, "dropTrafficIfUnhealthy": true },
            }),
        ),
        (
            Kind::HealthCheck,
            json!({
                "type": "HTTPS", "tcpHealthCheck": null, "httpsHealthCheck": { "host": "db" }, "novel": 1, "checkIntervalSec": 9,
            }),
        ),
        (
            Kind::Firewall,
            json!({
                "description": "old", "priority": 7, "targetServiceAccounts": ["a@demo.example"], "logConfig": { "enable": true },
            }),
        ),
    ] {
        cloud.write_json("PATCH", &sample::link(kind, "web").to_string(), &patch).unwrap();
    }
    cloud
}

/// Each only takes values out, which is what a PATCH would otherwise keep.
fn replacements(cloud: &FakeCloud) -> [(Link, Update); 3] {
    let service: BackendService = cloud.find(&sample::link(Kind::BackendService, "web")).unwrap();
    let mut new_service = service.clone();
    (new_service.log_config.sample_rate, new_service.failover_policy.drop_traffic_if_unhealthy) =
        (None, false);
    let check: HealthCheck = cloud.find(&sample::link(Kind::HealthCheck, "web")).unwrap();
    let mut probe = Probe::default();
    probe.port = Some(80);
    let mut new_check = HealthCheck::new(check.link.clone());
    new_check.set_probe(HealthCheckType::Http, probe);
    let firewall: Firewall = cloud.find(&sample::link(Kind::Firewall, "web")).unwrap();
    let mut new_firewall = firewall.clone();
    (new_firewall.description, new_firewall.priority, new_firewall.target_service_accounts) =
        Default::default();
    [
        (service.link.clone(), Update::replace_backend_service(&service, &new_service)),
        (check.link.clone(), Update::replace_health_check(&check, &new_check)),
        (firewall.link.clone(), Update::replace_firewall(&firewall, &new_firewall)),
    ]
}

fn path(link: &Link) -> String {
    link.to_string().replacen("projects/", "", 1)
}

#[tokio::test]
async fn a_replacement_means_the_same_as_put_and_as_patch_and_keeps_what_it_does_not_know() {
    for method in ["PUT", "PATCH"] {
        let rest = Rest::serving(edited_by_hand()).await;
        let mut results = Vec::new();
        for (link, update) in replacements(&rest.cloud) {
            let body = json!(update);
            for output_only in ["kind", "id", "selfLink", "region", "creationTimestamp", "usedBy"] {
                assert!(body.get(output_only).is_none(), "{body}");
            }
            assert_eq!(rest.outcome(&format!("{method} {}", path(&link)), body).await, "done");
            results.push(rest.get(&path(&link)).await);
        }
        let results = Value::from(results);
        for (pointer, expected) in [
            ("/0/novel/deep/0", json!(1)),
            ("/0/timeoutSec", json!(99)),
            ("/0/backends/1/novel", json!("backend")),
            ("/0/backends/1/failover", json!(true)),
            ("/0/logConfig/novel", json!("block")),
            ("/0/logConfig/sampleRate", json!(1.0)),
            ("/0/failoverPolicy", json!({ "failoverRatio": 0.1, "dropTrafficIfUnhealthy": false })),
            ("/1/novel", json!(1)),
            ("/1/checkIntervalSec", json!(5)),
            ("/1/httpsHealthCheck", Value::Null),
            ("/2/logConfig/enable", json!(true)),
            ("/2/description", json!("")),
            ("/2/priority", json!(1000)),
            ("/2/targetServiceAccounts", Value::Null),
        ] {
            assert_eq!(results.pointer(pointer).unwrap_or(&Value::Null), &expected, "{method} {pointer}");
        }
    }
}

#[tokio::test]
async fn a_replacement_is_settled_by_reading() {
    let Rest { cloud, emulator, .. } = Rest::serving(edited_by_hand()).await;
    let client =
        Client::builder().endpoint(emulator.endpoint()).retry_deadline(Duration::ZERO).build().unwrap();
    for (link, update) in replacements(&cloud) {
        for (fault, expected) in [(Fault::Refuse, Err(true)), (Fault::LoseReply, Ok(()))] {
            cloud.fail_call(0, fault);
            assert_eq!(
                client.update(&link, &update).await.map_err(|error| error.is_outcome_unknown()),
                expected,
                "{link}"
            );
        }
    }
}

#[tokio::test]
async fn a_reset_is_spelled_as_the_default_so_it_holds_whatever_a_put_keeps() {
    for keeps_every_policy in [false, true] {
        let Rest { cloud, emulator, .. } = Rest::serving(balancer()).await;
        let client =
            Client::builder().endpoint(emulator.endpoint()).retry_deadline(Duration::ZERO).build().unwrap();
        cloud.set_quirk(Quirk::PutKeepsEveryPolicy, keeps_every_policy);
        let plain: BackendService = cloud.find(&sample::link(Kind::BackendService, "web")).unwrap();
        let zonal = json!({ "spillover": "ZONAL_AFFINITY_SPILL_CROSS_ZONE", "spilloverRatio": 0.5 });
        for (policy, set, reset) in [
            ("subsetting", json!({ "policy": "CONSISTENT_HASH_SUBSETTING" }), json!({ "policy": "NONE" })),
            ("connectionDraining", json!({ "drainingTimeoutSec": 30 }), json!({ "drainingTimeoutSec": 0 })),
            ("logConfig", json!({ "enable": true, "sampleRate": 0.5 }), json!({ "enable": false })),
            ("localityLbPolicy", json!("WEIGHTED_GCP_RENDEZVOUS"), json!("GCP_RENDEZVOUS")),
            (
                "failoverPolicy",
                json!({ "failoverRatio": 0.5, "dropTrafficIfUnhealthy": true }),
                json!({ "failoverRatio": 0.0, "dropTrafficIfUnhealthy": false }),
            ),
            (
                "connectionTrackingPolicy",
                json!({ "connectionPersistenceOnUnhealthyBackends": "NEVER_PERSIST", "idleTimeoutSec": 60 }),
                json!({ "connectionPersistenceOnUnhealthyBackends": "DEFAULT_FOR_PROTOCOL", "idleTimeoutSec": 600 }),
            ),
            (
                "networkPassThroughLbTrafficPolicy",
                json!({ "zonalAffinity": zonal }),
                json!({ "zonalAffinity": { "spillover": "ZONAL_AFFINITY_DISABLED", "spilloverRatio": 0.0 } }),
            ),
        ] {
            let current = || cloud.find::<BackendService>(&plain.link).unwrap();
            let patch = json!({ "fingerprint": current().fingerprint, policy: set });
            cloud.write_json("PATCH", &plain.link.to_string(), &patch).unwrap();
            let update = Update::replace_backend_service(&current(), &plain);
            assert_eq!(json!(update)[policy], reset);
            // With the reply lost, the client succeeds only if it reads the reset back.
            cloud.fail_call(0, Fault::LoseReply);
            assert_eq!(client.update(&plain.link, &update).await, Ok(()), "{policy}");
        }
    }
}
