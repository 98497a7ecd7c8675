//! Processes that die, pause or lose the API server.

use std::{thread, time::Duration};

use lbaddr::compute::{Address, BackendService, ForwardingRule, Kind};
use lbaddr_fakes::{FakeCloud, Fault, Verb};
use rustix::process::Signal;
use serde_json::json;

use super::{
    annotated, on_port,
    rig::{Replica, Rig, eventually},
};

const HOUR: Duration = Duration::from_secs(3600);
const SHORT_LEASE: &str = "--lease-duration=3s";
/// For a leader that must keep its term through a busy moment of the machine.
const STEADY_LEASE: &str = "--lease-duration=9s";

/// Does `act`, kills the controller once the cloud has applied that write, and starts another.
fn kill_at(rig: &Rig, replica: Replica, verb: Verb, kind: Kind, act: impl FnOnce()) -> Replica {
    rig.cloud.clear_calls();
    rig.cloud.fail_once(move |call| call.is(verb, kind.clone()), Fault::ApplyAndHang);
    act();
    eventually(|| rig.cloud.calls(), |calls| calls.iter().any(|call| call.fault.is_some()));
    drop(replica);
    assert!(rig.get("cart").unwrap().is_claimed);
    rig.replica(&[SHORT_LEASE])
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_kill_in_the_middle_of_create_edit_or_delete_loses_and_leaks_nothing() {
    let rig = Rig::start(&[]);
    let mut replica = rig.replica(&[SHORT_LEASE]);
    for (created, edited, deleted) in [
        (Kind::Address, Verb::Delete, Kind::ForwardingRule),
        (Kind::ForwardingRule, Verb::Insert, Kind::Address),
    ] {
        rig.cloud.clear_changes();
        replica = kill_at(&rig, replica, Verb::Insert, created, || {
            rig.create("cart", annotated("lbaddr/settings", "forwarding: exact"))
        });
        let first = rig.served("cart");

        replica = kill_at(&rig, replica, edited, Kind::ForwardingRule, || rig.patch("cart", on_port(81)));
        replica.wait_for_metric("resyncs_total", 1.0);
        rig.wait_for_rule("cart", first, 81);
        assert_eq!(rig.served("cart"), first);
        let mut changes = rig.cloud.changes();
        changes.retain(|change| change.verb() != Verb::SetLabels);
        let of_addresses = changes.iter().filter(|change| *change.link().kind() == Kind::Address);
        assert_eq!(Vec::from_iter(of_addresses.map(|change| change.verb())), [Verb::Insert]);

        replica = kill_at(&rig, replica, Verb::Delete, deleted, || rig.delete("cart"));
        rig.assert_leaves_nothing("cart");
    }
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn once_the_grace_of_a_sigterm_is_over_only_deleted_rules_are_put_back() {
    let rig = Rig::start(&[]);
    let replica = rig.replica(&[]);
    rig.create("cart", annotated("lbaddr/settings", "forwarding: exact"));
    let ip = rig.served("cart");

    // These end in the middle of the 10 s that follow the grace.
    let slow = [(Kind::ForwardingRule, Verb::Delete), (Kind::HealthCheck, Verb::Insert)];
    for (kind, verb) in slow.clone() {
        rig.cloud.set_operation_delay_of(kind, verb, Duration::from_secs(15));
    }
    rig.cloud.clear_calls();
    rig.patch("cart", on_port(81));
    rig.create("new", json!({}));
    for (kind, verb) in slow {
        eventually(|| rig.cloud.calls(), |calls| calls.iter().any(|call| call.is(verb, kind.clone())));
    }
    replica.stop();
    rig.cloud.settle();

    let rules = rig.parts_of::<ForwardingRule>("cart");
    assert!(matches!(&rules[..], [rule] if rule.ip == Some(ip) && rule.ports == [81.into()]), "{rules:?}");
    assert_eq!(rig.parts_of::<BackendService>("new"), []);
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn one_replica_leads_at_a_time() {
    let mut rig = Rig::start(&[]);
    sigterm_finishes_the_running_sync_and_hands_over(&rig);
    a_follower_takes_over_from_a_killed_leader(&rig);
    a_leader_that_wakes_from_a_pause_writes_nothing(&rig);
    a_leader_stops_without_the_api_server_and_goes_on_after_its_restart(&mut rig);
}

fn leader_and_follower(rig: &Rig, lease: &str) -> (Replica, Replica) {
    let leader = rig.replica(&[lease]);
    leader.wait_for_metric("resyncs_total", 1.0);
    let follower = rig.replica(&[lease]);
    follower.wait_for_log("standing by");
    (leader, follower)
}

/// Starts a create, and returns when its first writes, and no later ones, have been sent.
fn start_slow_create(rig: &Rig, cloud: &FakeCloud, name: &str, operations: Duration) {
    cloud.set_operation_delay(operations);
    cloud.clear_calls();
    rig.create(name, json!({}));
    // The address, the health check and three endpoint groups.
    eventually(|| cloud.calls(), |calls| calls.iter().filter(|call| call.verb == Verb::Wait).count() >= 5);
    cloud.set_operation_delay(Duration::ZERO);
    cloud.clear_calls();
}

fn sigterm_finishes_the_running_sync_and_hands_over(rig: &Rig) {
    let (leader, follower) = leader_and_follower(rig, "--lease-duration=15s");
    start_slow_create(rig, &rig.cloud, "first", Duration::from_secs(1));
    assert_eq!(
        (follower.http("/readyz").0, follower.metric("leader"), follower.metric("cloud_calls")),
        (200, 0.0, 0.0)
    );
    leader.stop();
    assert_eq!(rig.get("first").unwrap().reason, "Serving");
    follower.wait_for_metric("leader", 1.0);
    follower.stop();

    let lease =
        "-o=jsonpath={.spec.holderIdentity}|{.spec.leaseTransitions}|{.metadata.annotations.lbaddr/owner}";
    let uid = rig.kubectl(&["get", "namespace", "kube-system", "-o=jsonpath={.metadata.uid}"]);
    assert_eq!(
        rig.kubectl(&["get", "lease", "lbaddr-controller", "-n=kube-system", lease]),
        format!("|1|{uid}")
    );
}

fn a_follower_takes_over_from_a_killed_leader(rig: &Rig) {
    let (leader, follower) = leader_and_follower(rig, SHORT_LEASE);
    start_slow_create(rig, &rig.cloud, "second", Duration::from_secs(1));
    drop(leader);
    let served = rig.served("second");
    assert_eq!(
        Vec::from_iter(rig.parts_of::<Address>("second").iter().map(|address| address.ip)),
        [Some(served)]
    );
    follower.stop();
}

fn a_leader_that_wakes_from_a_pause_writes_nothing(rig: &Rig) {
    for name in ["first", "second"] {
        rig.patch(name, json!({"metadata": {"finalizers": null}}));
        rig.delete(name);
    }
    // A cloud of its own tells the old leader's writes from the new one's.
    let cloud = FakeCloud::new();
    let emulator = rig.runtime.block_on(cloud.serve_on_free_port()).unwrap();
    let mut command = rig.command(&[STEADY_LEASE]);
    command.envs(emulator.env());
    let leader = Replica::start(command);
    start_slow_create(rig, &cloud, "third", HOUR);
    leader.signal(Signal::STOP);

    let follower = rig.replica(&[SHORT_LEASE]);
    rig.served("third");
    cloud.settle();
    leader.signal(Signal::CONT);
    leader.wait_for_log("standing by");
    assert_eq!((cloud.writes(), leader.metric("leader")), (vec![], 0.0));
    leader.stop();
    follower.stop();
}

fn a_leader_stops_without_the_api_server_and_goes_on_after_its_restart(rig: &mut Rig) {
    let leader = rig.replica(&[STEADY_LEASE]);
    leader.wait_for_metric("resyncs_total", 1.0);
    start_slow_create(rig, &rig.cloud, "fourth", HOUR);
    rig.server.kill();
    eventually(|| leader.metric("leader"), |leads| *leads == 0.0);
    rig.cloud.settle();
    eventually(|| leader.http("/readyz").0, |status| *status == 503);
    // Time for a write that must not come.
    thread::sleep(Duration::from_secs(1));
    assert_eq!(rig.cloud.writes(), []);
    assert_eq!([leader.http("/healthz").0, leader.http("/readyz").0], [200, 503]);

    rig.server.restart();
    rig.served("fourth");
    rig.delete("third");
    rig.assert_leaves_nothing("third");
}
