//! A fault at each store call, and replicas that race.

use std::time::Duration;

use futures::future::join_all;
use lbaddr::cluster::{ErrorKind, MasterService, Result, Services};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    plane::*,
    support::{Fault, LATENCY, range},
};

const ACTIONS: [&str; 10] = [
    "create",
    "refused create",
    "grow",
    "move port",
    "shrink",
    "delete",
    "finalize",
    "master",
    "resize",
    "add CIDR",
];

async fn act(plane: &Plane, action: &str) -> Result<()> {
    let written = match action {
        "create" => plane.create(greedy("new")).await,
        "refused create" => plane.create(greedy("small")).await,
        "grow" => plane.apply(greedy("small")).await,
        "move port" => plane.update(node_port_service("small", &[(80, "TCP", 0), (81, "TCP", 0)])).await,
        "shrink" => plane.update(service("big", json!({"type": "ExternalName", "externalName": "db"}))).await,
        "delete" => plane.delete(&name("big")).await,
        "finalize" => plane.update(greedy("leaving")).await,
        "master" => return MasterService::new("fd00::1".parse().unwrap()).ensure(plane).await.map(drop),
        "resize" => return plane.resize(range("29998-30011")).await.map(drop),
        "add CIDR" => return plane.add_cidr(range("10.1.0.0/29")).await.map(drop),
        _ => return plane.repair(Duration::ZERO).await.map(drop),
    };
    written.map(drop)
}

async fn populated() -> Plane {
    let plane = Plane::with(&["10.0.0.0/28", "fd00::/120"]).await;
    plane.create(node_port_service("small", &[(8080, "TCP", 0)])).await.unwrap();
    plane.create(greedy("big")).await.unwrap();
    plane.create(with_finalizers(greedy("leaving"), &["example.com/a"])).await.unwrap();
    plane.delete(&name("leaving")).await.unwrap();
    plane
}

/// Returns the number of calls that were made to fail.
async fn fail_each_call(action: &str, fault: Fault) -> usize {
    for call in 0.. {
        let plane = populated().await;
        plane.link.fail_after(call, fault);
        // The action may succeed, fail or hang, in which case it is dropped.
        let _ = timeout(Duration::from_secs(60), act(&plane, action)).await;
        sleep(100 * LATENCY).await;
        if plane.link.has_fault_left() {
            return call;
        }
        plane.assert_no_duplicate().await;

        let survivor = plane.peer();
        for index in 0.. {
            if let Err(error) =
                survivor.create(node_port_service(&format!("s{index}"), &[(80, "TCP", 0)])).await
            {
                assert_eq!(error.kind(), ErrorKind::Full);
                break;
            }
        }
        survivor.assert_no_duplicate().await;
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis(2));
            survivor.repair(Duration::from_millis(1)).await.unwrap();
        }
        survivor.assert_no_duplicate_or_leak().await;
    }
    unreachable!()
}

#[tokio::test(start_paused = true)]
async fn a_fault_at_any_call_gives_no_duplicate_and_repair_leaves_no_leak() {
    for action in ACTIONS.into_iter().chain(["repair"]) {
        for fault in [Fault::Refused, Fault::Lost, Fault::Unacknowledged, Fault::Crash] {
            assert!(fail_each_call(action, fault).await >= 3, "{action}");
        }
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "a held value is free")]
async fn the_checker_catches_a_rollback_of_a_write_that_landed() {
    fail_each_call("create", Fault::Denied).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "a value has leaked")]
async fn the_checker_catches_a_leak() {
    let plane = Plane::new().await;
    plane.link.fail_after(1, Fault::Lost);
    plane.create(service("a", json!({}))).await.unwrap_err();
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_write_timed_out_but_landed_keeps_its_values() {
    let plane = Plane::new().await;
    plane.link.fail_after(3, Fault::Unacknowledged);
    assert_eq!(kind(plane.create(greedy("a")).await), ErrorKind::OutcomeUnknown);
    sleep(100 * LATENCY).await;
    assert_eq!(plane.assert_no_duplicate().await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_at_any_moment_gives_no_duplicate() {
    for (action, patience) in ACTIONS.into_iter().flat_map(|action| (0..14).map(move |ms| (action, ms))) {
        let plane = populated().await;
        let _ = timeout(Duration::from_millis(patience), act(&plane, action)).await;
        sleep(100 * LATENCY).await;
        plane.assert_no_duplicate().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_fails_is_reported() {
    let plane = Plane::new().await;
    let at = |name, ip| service(name, json!({"clusterIP": ip}));
    plane.create(at("a", "10.0.0.1")).await.unwrap();

    plane.link.fail_after(2, Fault::Refused);
    let refused = plane.create(at("a", "10.0.0.2")).await.unwrap_err();
    assert_eq!((refused.kind(), json!(refused.leaked())), (ErrorKind::AlreadyExists, json!(["10.0.0.2"])));
    plane.link.fail_after(4, Fault::Refused);
    assert_eq!(json!(plane.delete(&name("a")).await.unwrap().leaked), json!(["10.0.0.1"]));
}

#[tokio::test(start_paused = true)]
async fn replicas_that_race_beside_repair_and_resizes_neither_duplicate_nor_leak() {
    let plane = Plane::new().await;
    let churn = async |seed| {
        let (replica, mut rng, mut accepted) = (plane.peer(), StdRng::seed_from_u64(seed), 0);
        for _ in 0..150 {
            let target = format!("s{}", rng.random_range(0..5));
            let written = match rng.random_range(0..4) {
                0 => replica.apply(greedy(&target)).await,
                1 => {
                    replica
                        .update(node_port_service(&target, &[(80, "TCP", rng.random_range(30000..30010))]))
                        .await
                }
                2 => replica.create(service(&target, json!({}))).await,
                _ => replica.delete(&name(&target)).await,
            };
            accepted += usize::from(written.is_ok());
        }
        accepted
    };
    let repair_for_ever = async {
        loop {
            // These are refused whenever a Service is in the way.
            let _ = plane.resize(range(["30000-30009", "29995-30007"][rand::random_range(0..2)])).await;
            let _ = plane.resize(range(["10.0.0.0/29", "10.0.0.0/27"][rand::random_range(0..2)])).await;
            for (_, report) in plane.repair(Services::DEFAULT_GRACE).await.unwrap() {
                assert_eq!((report.duplicates, report.freed), (vec![], vec![]));
            }
        }
    };
    let accepted = tokio::select! { accepted = join_all((0..4).map(churn)) => accepted, never = repair_for_ever => never };
    assert!(accepted.iter().all(|accepted| *accepted > 30), "{accepted:?}");
    sleep(1000 * LATENCY).await;
    plane.assert_no_duplicate().await;
    plane.repair(Duration::ZERO).await.unwrap();
    plane.assert_no_duplicate_or_leak().await;
}
