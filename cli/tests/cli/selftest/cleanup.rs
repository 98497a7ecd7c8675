//! Nothing is left after a failure, a signal or a kill.

use std::{
    process::{Child, Stdio},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering},
        mpsc,
    },
    time::Duration,
};

use lbaddr::compute::Kind;
use lbaddr_fakes::{ApiError, Call, Fault, Quirk, Verb};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    FULL_RUN, FULL_RUN_WITH_NAT, PROBES, PROBES_WITH_NAT, begins_another_story, everything, is_named,
    on_each, report, rows, with_nat_subnets,
};
use crate::{cloud::ServedCloud, support::lbaddr};

/// A little less than a full run makes.
const CALLS: usize = 2000;
pub(super) const WRITES: usize = 380;

fn start(served: &ServedCloud, arguments: &str) -> Child {
    let mut command = served.aim(lbaddr());
    command.args(arguments.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Runs until the first call that `picks` accepts, and then signals. Returns the status and stderr.
fn signalled(
    served: &ServedCloud,
    command: &str,
    signal: Signal,
    picks: impl Fn(&Call) -> bool + Send + Sync + 'static,
) -> (Option<i32>, String) {
    let (process, has_fired) = (Arc::new(OnceLock::new()), AtomicBool::new(false));
    let target = process.clone();
    served.cloud.before_call(move |_, call| {
        if picks(call) && !has_fired.swap(true, Ordering::SeqCst) {
            kill_process(*target.wait(), signal).unwrap();
        }
    });
    let child = start(served, command);
    process.set(Pid::from_child(&child)).unwrap();
    let ended = child.wait_with_output().unwrap();
    served.cloud.clear_hooks();
    (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
}

/// Kills a run, and returns the cloud once none of that run's requests can land any more.
pub(super) fn killed(
    served: ServedCloud,
    command: &str,
    picks: impl Fn(&Call) -> bool + Send + Sync + 'static,
) -> ServedCloud {
    let (status, stderr) = signalled(&served, command, Signal::KILL, picks);
    assert_eq!(status, None, "it ended before the kill: {stderr}");
    served.restarted()
}

/// Holds a run at the calls that `stops` pick, and kills it once it has reached them all.
pub(super) fn killed_at(served: ServedCloud, stops: &[fn(&Call) -> bool]) -> ServedCloud {
    stops.iter().for_each(|stop| served.cloud.fail_when(*stop, Fault::Hang));
    let ahead = Mutex::new(stops.to_vec());
    let served = killed(served, FULL_RUN_WITH_NAT, move |call| {
        let mut ahead = ahead.lock().unwrap();
        ahead.retain(|stop| !stop(call));
        ahead.is_empty()
    });
    served.cloud.clear_faults();
    served
}

pub(super) fn nth_write(nth: usize) -> impl Fn(&Call) -> bool + Send + Sync {
    let writes = AtomicUsize::new(0);
    move |call| call.is_write() && writes.fetch_add(1, Ordering::SeqCst) + 1 == nth
}

/// `LBADDR_FAULTS=500` tries that many places in place of a few.
pub(super) fn places_to_fail(few: usize) -> usize {
    std::env::var("LBADDR_FAULTS").map_or(few, |count| count.parse().unwrap())
}

#[test]
fn a_fault_at_any_call_leaves_nothing_and_is_never_blamed_on_the_clouds_ways() {
    let denial = ApiError::new(403, "forbidden", "Denied.");
    let faults = [
        Fault::RefuseWith(denial.clone()),
        Fault::LoseReply,
        Fault::FailOperationWith(denial),
        Fault::FailOperation,
        Fault::Refuse,
    ];
    let samples = places_to_fail(5);
    on_each(&Vec::from_iter(0..samples), |&sample| {
        let served = with_nat_subnets();
        let (before, fault) = (everything(&served.cloud), faults[sample % faults.len()].clone());
        // Most calls are reads, so every other sample counts only writes.
        if sample % 2 == 0 {
            served.cloud.fail_once(nth_write(1 + sample * WRITES / samples), fault);
        } else {
            served.cloud.fail_call(sample * CALLS / samples, fault);
        }
        let ran = served.lbaddr(if sample % 4 == 2 { FULL_RUN_WITH_NAT } else { FULL_RUN });
        let hit = served.cloud.calls().into_iter().find(|call| call.fault.is_some());
        assert!(hit.is_some(), "sample {sample} met no fault");
        assert!(matches!(ran.status, Some(0 | 1)), "{hit:?}: {ran:#?}");
        assert_eq!(everything(&served.cloud), before, "{hit:?}");
    });
}

#[test]
fn a_signal_leaves_nothing_though_writes_are_under_way_and_hidden() {
    on_each(&[(Signal::INT, 1), (Signal::TERM, 30), (Signal::HUP, 120)], |&(signal, nth)| {
        let served = ServedCloud::start();
        served.cloud.set_operation_delay(Duration::from_millis(100));
        served.cloud.set_quirk(Quirk::HideUnfinished, true);
        served.cloud.set_quirk(Quirk::LaggingListings, true);
        let before = everything(&served.cloud);
        let (status, stderr) = signalled(&served, FULL_RUN, signal, nth_write(nth));
        assert!(status == Some(1) && stderr.contains("could not tell: interrupted"), "{stderr}");
        assert_eq!(everything(&served.cloud), before, "at write {nth}");
    });
}

#[test]
fn ctrl_c_leaves_no_attachment_and_no_endpoint() {
    let served = with_nat_subnets();
    let before = everything(&served.cloud);
    served
        .cloud
        .fail_when(begins_another_story, Fault::RefuseWith(ApiError::new(403, "forbidden", "Denied.")));
    let has_an_endpoint = |call: &Call| call.verb == Verb::Insert && is_named(call, "-guest-tcp-3");
    let (status, stderr) =
        signalled(&served, "selftest --yes --nat-subnet nat-1", Signal::INT, has_an_endpoint);
    assert!(status == Some(1) && stderr.contains("could not tell: interrupted"), "{stderr}");
    assert_eq!(everything(&served.cloud), before);
}

#[test]
fn a_call_that_hangs_ends_at_the_timeout_with_nothing_left() {
    let served = ServedCloud::start();
    let before = everything(&served.cloud);
    served.cloud.fail_once(|call| call.is(Verb::Insert, Kind::ForwardingRule), Fault::ApplyAndHang);
    served.lbaddr("selftest --yes --timeout 3s").fails(1, &["not done within --timeout 3s"]);
    assert_eq!(everything(&served.cloud), before);
}

#[test]
fn what_cannot_be_deleted_is_named_and_its_firewall_rules_and_ips_stay() {
    let served = ServedCloud::start();
    let denial = Fault::RefuseWith(ApiError::new(403, "forbidden", "Denied."));
    let is_stuck = |call: &Call| call.is(Verb::Delete, Kind::ForwardingRule) || call.verb == Verb::Detach;
    served.cloud.fail_when(move |call| is_stuck(call) && is_named(call, "-vm"), denial);
    served
        .lbaddr(FULL_RUN)
        .fails(1, &["was not cleaned up: Denied", "--clean-up", "/forwardingRules/lbaddr-selftest-"]);
    let left = everything(&served.cloud);
    let has = |kind, part| {
        left.iter().any(|each| *each.link().kind() == kind && each.link().name().as_str().contains(part))
    };
    assert!(has(Kind::Firewall, "-vm-deny") && has(Kind::Address, "-vm"), "{left:#?}");
}

#[test]
fn the_next_run_removes_what_killed_ones_left() {
    let served = with_nat_subnets();
    let before = everything(&served.cloud);
    let served = killed_at(
        served,
        &[
            |call| call.is(Verb::Update, Kind::BackendService) && is_named(call, "-by-hand"),
            |call| call.is(Verb::Update, Kind::ServiceAttachment),
        ],
    );
    let left = everything(&served.cloud);
    assert!(left.len() > before.len() + 10);

    assert!(served.lbaddr("selftest").ok().contains("if it is dead"));
    // Its firewall rules are global, and no run in another region may take them.
    let subnet = serde_json::json!({ "name": "default", "network": "global/networks/default", "ipCidrRange": "10.9.0.0/24" });
    served.cloud.write_json("POST", "projects/demo/regions/europe-west1/subnetworks", &subnet).unwrap();
    assert!(served.lbaddr("selftest --clean-up --region europe-west1").ok().contains("none has anything"));
    served.cloud.remove(&"projects/demo/regions/europe-west1/subnetworks/default".parse().unwrap()).unwrap();
    assert_eq!(everything(&served.cloud), left);

    // The dead run's attachment has the NAT subnet that this one needs.
    assert_eq!(rows(&served.lbaddr(PROBES_WITH_NAT).json(), "cleanUps").len(), 2);
    assert_eq!(everything(&served.cloud), before);
}

#[test]
fn two_runs_at_once_leave_each_other_alone() {
    let served = ServedCloud::start();
    let before = everything(&served.cloud);
    // The first run is held up in one write until the second has ended.
    let (is_held, held) = mpsc::channel();
    let is_first = AtomicBool::new(true);
    served.cloud.before_call(move |cloud, call| {
        let holds = call.is(Verb::Insert, Kind::ForwardingRule)
            && is_named(call, "-rules")
            && is_first.swap(false, Ordering::SeqCst);
        cloud.set_operation_delay(Duration::from_secs(if holds { 100 } else { 0 }));
        if holds {
            is_held.send(()).unwrap();
        }
    });
    let first = start(&served, PROBES);
    held.recv().unwrap();
    let second = served.lbaddr(PROBES);
    served.cloud.settle();

    assert!(second.ok().contains("is alive, and was left alone"));
    assert_eq!(rows(&report(&second), "cleanUps").len(), 1);
    let first = first.wait_with_output().unwrap();
    assert!(first.status.success(), "{}", String::from_utf8_lossy(&first.stdout));
    assert_eq!(everything(&served.cloud), before);
}
