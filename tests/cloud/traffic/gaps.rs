//! The time between a rule's delete and its insert, in a batch of `exact` port edits and at a shutdown.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use lbaddr::{
    compute::{Client, RateLimit},
    ilb::{Provisioner, ProvisionerBuilder, Shutdown, Spec},
};
use lbaddr_fakes::{Call, Emulator, Fault, Verb};

use super::*;

const EDITED: Wish = Wish { ports: &["80", "443"], ..ORDERS };

fn specs(count: usize, ports: Texts) -> Vec<Spec> {
    let shape = Wish { ports, instances: &[], groups: &["us-central1-a/workers"], ..ORDERS };
    (0..count).map(|index| Wish { name: format!("lb-{index:02}").leak(), ..shape }.spec()).collect()
}

async fn serving(count: usize) -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.add(sample::instance_group("workers")).unwrap();
    assert!(
        provisioner(&cloud).build().ensure_all(&specs(count, ORDERS.ports)).await.iter().all(Result::is_ok)
    );
    cloud.clear_calls();
    cloud
}

fn at_twenty_a_second(emulator: &Emulator) -> ProvisionerBuilder {
    let client = Client::builder()
        .endpoint(emulator.endpoint())
        .rate_limit(RateLimit::per_second(parse("20")))
        .build();
    Provisioner::builder(Arc::new(client.unwrap()), sample::region())
}

/// Requests a shutdown as the call arrives that is the `nth`, from 0, that `picks` accepts.
fn shutdown_at(cloud: &FakeCloud, nth: usize, picks: fn(&Call) -> bool) -> Shutdown {
    let (shutdown, seen) = (Shutdown::new(), AtomicUsize::new(0));
    let handle = shutdown.clone();
    cloud.before_call(move |_, call| {
        if picks(call) && seen.fetch_add(1, Relaxed) == nth {
            handle.request();
        }
    });
    shutdown
}

fn deletes_a_rule(call: &Call) -> bool {
    call.is(Verb::Delete, Kind::ForwardingRule)
}

/// For each deleted rule, the number of requests between its delete and its insert.
fn requests_in_gaps(calls: &[Call]) -> Vec<usize> {
    let gap = |(index, delete): (usize, &Call)| {
        calls[index + 1..]
            .iter()
            .position(|call| call.verb == Verb::Insert && call.link == delete.link)
            .unwrap()
    };
    calls.iter().enumerate().filter(|(_, call)| deletes_a_rule(call)).map(gap).collect()
}

#[tokio::test]
async fn in_a_rate_limited_batch_each_rule_is_back_within_twenty_requests() {
    let cloud = serving(40).await;
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let results = at_twenty_a_second(&emulator).build().ensure_all(&specs(40, EDITED.ports)).await;
    assert!(results.iter().all(Result::is_ok));
    let gaps = requests_in_gaps(&cloud.calls());
    println!("requests inside each gap: {gaps:?}");
    assert!(gaps.len() == 40 && gaps.iter().all(|requests| *requests <= 20));
}

#[tokio::test]
async fn a_shutdown_halfway_through_a_rate_limited_batch_leaves_no_rule_deleted() {
    let cloud = serving(40).await;
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let shutdown = shutdown_at(&cloud, 19, deletes_a_rule);
    let stopping = at_twenty_a_second(&emulator).shutdown(shutdown.clone()).build();
    let results = stopping.ensure_all(&specs(40, EDITED.ports)).await;

    assert_eq!((cloud.all::<ForwardingRule>().len(), shutdown.missing_rules()), (40, vec![]));
    let edited = cloud.all::<ForwardingRule>().iter().filter(|rule| rule.ports.len() == 2).count();
    assert!((20..40).contains(&edited) && results.iter().flatten().count() <= edited, "{edited}");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_at_any_call_starts_nothing_new_and_leaves_every_kept_port_served() {
    let first = Wish { ports: &["80", "443", "53/udp"], ..ORDERS };
    for (edited, kept) in [
        (Wish { ports: &["443", "8443", "53/udp", "54/udp"], ..first }, ["443", "53/udp"]),
        (Wish { instances: &["us-central1-c/vm-3"], forwarding: Forwarding::All, ..first }, ["80", "53/udp"]),
    ] {
        let undisturbed = Live::new(first).await;
        undisturbed.try_edit(edited).await.unwrap();
        for nth in 0..undisturbed.cloud.calls().len() {
            let live = Live::new(first).await;
            let shutdown = shutdown_at(&live.cloud, nth, |_| true);
            let result =
                live.promises.provisioner(&[edited]).shutdown(shutdown).build().ensure(&edited.spec()).await;
            assert!(kept.iter().all(|port| live.serves(port)), "at {nth}");
            assert_eq!(result.is_ok(), live.plan(edited).await.is_empty(), "at {nth}: {result:?}");

            let requested = live.cloud.calls()[nth].at;
            let mut later = steps(&live.cloud).into_iter().filter(|call| call.at > requested);
            assert!(later.all(|call| call.is(Verb::Insert, Kind::ForwardingRule)), "at {nth}");
            live.edit(edited).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_at_any_moment_of_a_move_to_another_network_leaves_a_rule() {
    let moved = Wish { subnet: Some("lab"), instances: &["us-central1-a/lab-1"], ..ORDERS };
    for half_seconds in 0..16 {
        let (live, shutdown) = (Live::new(ORDERS).await, Shutdown::new());
        add_vm_in(&live.cloud, "lab-1", &add_lab_network(&live.cloud, "10.30.0.0/24"));
        let (stopping, spec) = (provisioner(&live.cloud).shutdown(shutdown.clone()).build(), moved.spec());
        let request = async {
            tokio::time::sleep(half_seconds * SECOND / 2).await;
            shutdown.request();
        };
        let _stopped = tokio::join!(stopping.ensure(&spec), request);
        live.cloud.settle();
        assert_eq!((live.rules().len(), shutdown.missing_rules()), (1, vec![]), "after {half_seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_closed_after_a_shutdown_even_if_the_reply_to_the_delete_is_lost() {
    for fault in [Fault::LoseReply, Fault::LoseTrack] {
        let live = Live::new(ORDERS).await;
        let shutdown = shutdown_at(&live.cloud, 0, deletes_a_rule);
        live.cloud.fail_once(deletes_a_rule, fault.clone());
        let _stopped =
            provisioner(&live.cloud).shutdown(shutdown.clone()).build().ensure(&EDITED.spec()).await;
        live.cloud.settle();
        assert!(live.serves("80") && shutdown.missing_rules().is_empty(), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_ends_inside_a_gap_names_the_missing_rule() {
    for fault in [Fault::Hang, Fault::Refuse] {
        let (live, shutdown) = (Live::new(ORDERS).await, Shutdown::new());
        live.cloud.fail_when(|call| call.is(Verb::Insert, Kind::ForwardingRule), fault);
        unless_it_hangs(provisioner(&live.cloud).shutdown(shutdown.clone()).build().ensure(&EDITED.spec()))
            .await;
        assert_eq!(shutdown.missing_rules(), [sample::link(Kind::ForwardingRule, "orders")]);
    }
}
