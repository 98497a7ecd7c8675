//! Waiting for a lock, and taking one over from a run that was killed or has frozen.

use futures::future::LocalBoxFuture;
use lbaddr::{compute::Kind, ilb::Shutdown};
use lbaddr_fakes::{Fault, Verb};
use tokio::time::timeout;

use super::*;
use crate::each_fault::each_fault_at_each_call;

const MINUTE: Duration = Duration::from_secs(60);

async fn killed_halfway(cloud: &FakeCloud) {
    timeout(SECOND * 3 / 2, apply(cloud, ON_VM_2)).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn the_second_writer_says_who_has_the_lock_and_gives_up_at_the_timeout() {
    let cloud = serving("").await;
    cloud.set_operation_delay_of(Kind::EndpointGroup, Verb::Detach, 10 * MINUTE);
    let (second, waits) = watched(&cloud);
    let second = async { second.timeout(3 * MINUTE).build().ensure(&spec("ports: [80, 443]")).await };
    let (first, (second, took)) = tokio::join!(apply(&cloud, ON_VM_2), after(SECOND, timed(second)));
    first.unwrap();
    let error = refused(second, &["address a is still locked by a run for a of owner \"shop\", since 2"]);
    assert!(matches!(error, Error::Locked { .. }) && (3 * MINUTE..4 * MINUTE).contains(&took));
    assert!(waits.lock().unwrap().iter().all(|wait| matches!(wait, Wait::Lock { .. })));
}

#[tokio::test(start_paused = true)]
async fn after_a_kill_the_same_request_goes_on_at_once_and_another_within_a_minute() {
    for (keys, expected, longest) in [(ON_VM_2, "vm-2", 10 * SECOND), ("", "vm-1", MINUTE)] {
        let cloud = serving("ipFamilies: [IPv4]").await;
        killed_halfway(&cloud).await;
        let (applied, took) = timed(apply(&cloud, keys)).await;
        applied.unwrap();
        assert!(took < longest, "{took:?}");
        assert_eq!(members(&cloud), [expected]);
    }
}

#[tokio::test(start_paused = true)]
async fn another_request_waits_for_the_operations_that_a_killed_or_stopped_run_left() {
    for is_killed in [true, false] {
        let cloud = serving("").await;
        cloud.set_operation_delay_of(Kind::EndpointGroup, Verb::Detach, 5 * MINUTE);
        let shutdown = Shutdown::new();
        let (first, swapped) = (writer(&cloud).shutdown(shutdown.clone()).build(), spec(ON_VM_2));
        if is_killed {
            timeout(10 * SECOND, first.ensure(&swapped)).await.unwrap_err();
        } else {
            tokio::join!(first.ensure(&swapped), after(10 * SECOND, async { shutdown.request() }))
                .0
                .unwrap_err();
        }
        cloud.set_operation_delay_of(Kind::EndpointGroup, Verb::Detach, SECOND);

        let (second, waits) = watched(&cloud);
        second.build().ensure(&spec("")).await.unwrap();
        cloud.settle();
        assert_eq!(members(&cloud), ["vm-1"]);
        let waits = waits.lock().unwrap();
        assert!(waits.iter().any(|wait| matches!(wait, Wait::Operation(_))));
        assert_eq!(waits.iter().any(|wait| matches!(wait, Wait::Lock { .. })), is_killed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_ends_an_outage_before_it_waits_for_the_killed_runs_operations() {
    for (other_ports, rule_count) in [("", 1), (", 53/udp", 2)] {
        let cloud = serving(&format!("forwarding: exact\nports: [80{other_ports}]")).await;
        let edit = format!("forwarding: exact\nports: [80, 443{other_ports}]");
        let rules = async || cloud.all::<ForwardingRule>().len();
        cloud.set_operation_delay_of(Kind::Firewall, Verb::Update, 5 * MINUTE);
        cloud.fail_once(|call| call.is(Verb::Insert, Kind::ForwardingRule), Fault::Hang);
        timeout(10 * SECOND, apply(&cloud, &edit)).await.unwrap_err();
        assert_eq!(rules().await, rule_count - 1);
        let (applied, soon_after) = tokio::join!(apply(&cloud, &edit), after(10 * SECOND, rules()));
        applied.unwrap();
        assert_eq!(soon_after, rule_count);
    }
}

/// A run that has begun to swap the backends, and stands still until it is awaited.
async fn frozen_halfway(cloud: &FakeCloud) -> LocalBoxFuture<'static, Result<Applied, Error>> {
    let provisioner = writer(cloud).build();
    let mut run = Box::pin(async move { provisioner.ensure(&spec(ON_VM_2)).await });
    timeout(SECOND / 2, &mut run).await.unwrap_err();
    run
}

#[tokio::test(start_paused = true)]
async fn a_run_that_froze_past_its_lease_goes_on_only_if_no_other_has_had_a_turn() {
    for is_overtaken in [true, false] {
        let cloud = serving("").await;
        let first = frozen_halfway(&cloud).await;
        if is_overtaken {
            apply(&cloud, "ports: [80, 443]").await.unwrap();
            assert!(matches!(without_writes(&cloud, first).await, Err(Error::Overtaken { .. })));
            assert_eq!(members(&cloud), ["vm-1"]);
        } else {
            sleep(70 * SECOND).await;
            cloud.clear_calls();
            first.await.unwrap();
            assert!(cloud.writes()[0].is(Verb::SetLabels, Kind::Address));
            assert_eq!(members(&cloud), ["vm-2"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_fault_lets_a_run_that_froze_undo_anothers_turn() {
    let start = async || {
        let cloud = serving("").await;
        let first = frozen_halfway(&cloud).await;
        apply(&cloud, "ports: [80, 443]").await.unwrap();
        (cloud, first)
    };
    each_fault_at_each_call(
        start,
        async |(_, first)| first.await,
        async |(cloud, _), result| {
            assert!(!matches!(result, Some(Ok(_))));
            assert!(cloud.writes().is_empty());
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_run_that_froze_alone_writes_only_under_its_lease_whatever_fails() {
    let start = async || {
        let cloud = serving("").await;
        let first = frozen_halfway(&cloud).await;
        sleep(70 * SECOND).await;
        (cloud, first)
    };
    each_fault_at_each_call(
        start,
        async |(_, first)| first.await,
        async |(cloud, _), result| {
            assert!(cloud.writes().first().is_none_or(|write| write.is(Verb::SetLabels, Kind::Address)));
            if !matches!(result, Some(Ok(_))) {
                apply(&cloud, ON_VM_2).await.unwrap();
            }
            assert_eq!(members(&cloud), ["vm-2"]);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lock_shows_in_no_plan_or_export_and_a_run_with_nothing_to_write_takes_none() {
    let cloud = serving("labels: {team: shop}").await;
    let keys = format!("labels: {{team: shop}}\n{ON_VM_2}");
    let (ours, edited) = (writer(&cloud).build(), spec(&keys));
    let look = after(SECOND / 2, async {
        assert!(address(&cloud, "a").unwrap().labels.contains_key("lbaddr-lock-by"));
        let (plan, export) = (ours.plan(&edited).await.unwrap(), ours.export(edited.id()).await.unwrap());
        format!("{} {export:?}", serde_json::to_string(&plan).unwrap())
    });
    let (applied, shown) = tokio::join!(ours.ensure(&edited), look);
    assert!(applied.is_ok() && !shown.contains("lbaddr-lock"), "{shown}");
    assert!(!without_writes(&cloud, ours.ensure(&edited)).await.unwrap().changed);
}
