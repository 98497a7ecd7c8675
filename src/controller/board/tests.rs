use std::{iter, time::Duration};

use serde_json::{Value, json};

use super::*;
use crate::{
    compute::{self, ErrorKind},
    controller::{
        role::FINALIZER,
        samples::{node, service, settings, slice},
    },
    ilb::Retention,
};

fn claimed(changes: Value) -> Service {
    let mut service = service(changes);
    service.finalizers_mut().push(FINALIZER.into());
    service
}

/// A board as a new leader has it, with two Nodes.
fn board_with(service: Service) -> Board {
    let mut board = Board::new(Arc::new(settings()), Queue::new(4, Duration::from_secs(60)));
    board.see_node(Seen::Put(node('a', "vm-1")));
    board.see_node(Seen::Put(node('b', "vm-2")));
    let keys = [Key::of(&service)].into();
    board.see_service(Seen::Put(service));
    board.see_service(Seen::Listed(keys));
    board
}

fn run_all(board: &mut Board, outcome: Outcome) -> Vec<Job> {
    board.follow_backends();
    let run =
        || board.next_job(Instant::now()).inspect(|job| board.finish(&job.key, outcome, Instant::now()));
    iter::from_fn(run).collect()
}

fn synced_backends(board: &mut Board) -> Vec<Backends> {
    run_all(board, Outcome::Served).into_iter().map(|job| job.backends.unwrap()).collect()
}

fn vms(names: &[&str]) -> [Backends; 1] {
    [Backends::instances(names.iter().map(|name| format!("us-central1-{name}").parse().unwrap()))]
}

#[test]
fn only_an_edit_that_the_balancer_would_show_causes_a_sync() {
    let mut board = board_with(service(json!({})));
    assert_eq!(synced_backends(&mut board), vms(&["a/vm-1", "b/vm-2"]));
    for (edited, syncs) in [
        (claimed(json!({})), 0),
        (claimed(json!({"status": {"loadBalancer": {"ingress": [{"ip": "10.128.0.40"}]}}})), 0),
        (claimed(json!({})), 1),
        (claimed(json!({"metadata": {"annotations": {"team": "a"}}, "spec": {"selector": {"app": "b"}}})), 0),
        (service(json!({})), 1),
        (claimed(json!({"metadata": {"uid": "2"}})), 1),
        (claimed(json!({"metadata": {"uid": "2"}, "spec": {"ports": [{"port": 81}]}})), 1),
    ] {
        board.see_service(Seen::Put(edited.clone()));
        assert_eq!(synced_backends(&mut board).len(), syncs, "{edited:?}");
    }
}

#[test]
fn nodes_cause_a_sync_only_when_the_backends_change() {
    let mut board = board_with(claimed(json!({})));
    let mut heartbeat = node('a', "vm-1");
    heartbeat.status = Some(Default::default());
    board.see_node(Seen::Put(heartbeat));
    board.see_slice(Seen::Put(slice("cart-1", &[("vm-1", None)])));
    assert_eq!(synced_backends(&mut board), []);

    board.see_node(Seen::Listed([Key::of(&node('b', "vm-2"))].into()));
    assert_eq!(synced_backends(&mut board), vms(&["b/vm-2"]));
}

#[test]
fn policy_local_follows_the_ready_endpoints_of_all_slices() {
    let local = json!({"spec": {"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}});
    let mut board = board_with(claimed(local));
    board.see_slice(Seen::Put(slice("cart-1", &[("vm-1", None), ("vm-2", Some(false))])));
    assert_eq!(synced_backends(&mut board), vms(&["a/vm-1"]));

    let second = slice("cart-2", &[("vm-1", Some(true))]);
    board.see_slice(Seen::Put(second.clone()));
    board.see_slice(Seen::Listed([Key::of(&second)].into()));
    assert_eq!(synced_backends(&mut board), []);

    board.see_slice(Seen::Deleted(second));
    assert_eq!(synced_backends(&mut board), vms(&[]));
}

#[test]
fn a_service_that_is_forced_away_is_cleaned_up_but_one_missing_from_a_listing_is_not() {
    let retained = json!({"metadata": {"annotations": {"lbaddr/retain-address": "true"}}});
    let mut board = board_with(claimed(retained.clone()));
    board.see_service(Seen::Deleted(service(retained)));
    let jobs = run_all(&mut board, Outcome::Deleted);
    assert_eq!(jobs.iter().map(|job| job.abandoned).collect::<Vec<_>>(), [Some(Retention::Keep)]);
    assert!(board.entries.is_empty());

    let mut board = board_with(claimed(json!({})));
    board.see_service(Seen::Listed(HashSet::new()));
    assert!(run_all(&mut board, Outcome::Deleted).is_empty() && board.entries.is_empty());
}

#[test]
fn an_ordinary_delete_runs_once() {
    let terminating = claimed(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    let mut board = board_with(terminating.clone());
    assert_eq!(run_all(&mut board, Outcome::Deleted).len(), 1);
    board.see_service(Seen::Put(terminating.clone()));
    board.see_service(Seen::Deleted(terminating));
    assert!(run_all(&mut board, Outcome::Deleted).is_empty() && board.entries.is_empty());
}

#[test]
fn an_outage_during_a_resync_is_followed_up_only_the_first_time() {
    let cause = compute::Error::new(ErrorKind::Unavailable, "down");
    let outage = ilb::Error::Cloud { step: "list".into(), cause };
    for (is_first, syncs) in [(true, 1), (false, 0)] {
        let mut board = board_with(claimed(json!({})));
        let (keys, _) = board.start_resync();
        board.see_plan(&keys[0], Err(outage.clone()), is_first);
        assert_eq!(synced_backends(&mut board).len(), syncs);
    }
}

#[test]
fn a_plan_is_dropped_if_the_service_was_synced_while_it_was_made() {
    let mut board = board_with(claimed(json!({})));
    let (keys, _) = board.start_resync();
    board.see_service(Seen::Put(claimed(json!({"spec": {"loadBalancerIP": "10.128.0.41"}}))));
    assert_eq!(synced_backends(&mut board).len(), 1);
    board.see_plan(&keys[0], Err(ilb::Error::invalid("ip", "stale")), true);
    assert_eq!(synced_backends(&mut board), []);
}

#[test]
fn a_classless_service_that_lost_our_finalizer_is_still_cleaned_up() {
    let with = |finalizers: &[&str]| {
        let metadata = json!({"annotations": {"networking.gke.io/load-balancer-type": "Internal"}, "finalizers": finalizers});
        service(json!({"metadata": metadata, "spec": {"loadBalancerClass": null}}))
    };
    let mut board = Board::new(Arc::new(settings()), Queue::new(1, Duration::MAX));
    board.see_service(Seen::Put(with(&[FINALIZER])));
    board.see_service(Seen::Put(with(&[])));
    assert!(board.next_job(Instant::now()).is_none());
    board.see_service(Seen::Deleted(with(&[])));
    assert!(board.next_job(Instant::now()).unwrap().abandoned.is_some());
}
