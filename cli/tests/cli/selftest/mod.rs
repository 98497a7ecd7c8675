//! `lbaddr selftest`, on the emulator.

mod cleanup;
mod findings;
mod pages;
mod publishing;
mod reading;
mod recording;
mod sweeping;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use lbaddr::compute::{Kind, Resource};
use lbaddr_fakes::{Call, FakeCloud, Verb, sample};
use serde_json::{Value, json};

use crate::{cloud::ServedCloud, support::Ran};

const FULL_RUN: &str = "selftest --yes --backend us-central1-a/vm-1 --untagged-routes -o json";
const FULL_RUN_WITH_NAT: &str = "selftest --yes --backend us-central1-a/vm-1 --nat-subnet nat-1 --nat-subnet nat-2 --untagged-routes -o json";
/// It makes a fraction of the calls.
const PROBES: &str = "selftest --yes --probes-only --backend us-central1-a/vm-1 --untagged-routes -o json";

const PROBES_WITH_NAT: &str = "selftest --yes --probes-only --nat-subnet nat-1 --nat-subnet nat-2 -o json";

/// A cloud with all that [`FULL_RUN_WITH_NAT`] needs.
fn with_nat_subnets() -> ServedCloud {
    let served = ServedCloud::start();
    served.cloud.set_consumer_rules(true);
    served.cloud.add(sample::nat_subnet("nat-1", "10.201.0.0/29")).unwrap();
    served.cloud.add(sample::nat_subnet("nat-2", "10.202.0.0/29")).unwrap();
    served
}

/// What a run printed with `-o json`, whatever its status.
fn report(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{error}: {ran:#?}"))
}

fn rows<'a>(report: &'a Value, list: &str) -> &'a [Value] {
    report[list].as_array().unwrap()
}

/// The names of the assumptions with this verdict.
fn assumptions<'a>(report: &'a Value, verdict: &str) -> BTreeSet<&'a str> {
    let with_it = rows(report, "assumptions").iter().filter(|row| row["verdict"] == verdict);
    with_it.map(|row| row["name"].as_str().unwrap()).collect()
}

/// A run writes only under its own name, and announces all that it inserts.
fn check_footprint(cloud: &FakeCloud, report: &Value) {
    let prefix = format!("{}-", report["run"].as_str().unwrap());
    for write in cloud.writes() {
        assert!(write.link.as_ref().unwrap().name().as_str().starts_with(&prefix), "{write}");
    }
    // Another cloud might take the inserts that this one refuses.
    let inserts = cloud.writes().into_iter().filter(|call| call.verb == Verb::Insert);
    let made = BTreeSet::from_iter(inserts.filter_map(|call| call.link));
    let count = |kind: &str| made.iter().filter(|link| link.kind().as_str() == kind).count();
    let kinds = BTreeSet::from_iter(made.iter().map(|link| link.kind().as_str()));
    let mut announced = rows(report, "creates").to_vec();
    announced.sort_by_key(|row| row["kind"].to_string());
    assert_eq!(
        announced,
        Vec::from_iter(kinds.iter().map(|kind| json!({ "kind": kind, "atMost": count(kind) })))
    );
}

fn is_named(call: &Call, part: &str) -> bool {
    call.link.as_ref().is_some_and(|link| link.name().as_str().contains(part))
}

/// Whether it inserts for a story other than those that publish or have a VM. Such stories are most of a run's calls.
fn begins_another_story(call: &Call) -> bool {
    let stories = ["-ports", "-settings", "-ips", "-writers", "-by-hand", "-routes"];
    call.verb == Verb::Insert && stories.iter().any(|story| is_named(call, story))
}

fn everything(cloud: &FakeCloud) -> Vec<Resource> {
    cloud.settle();
    cloud.all()
}

/// The writes that a probe must catch in the act last until a second after it has looked. All others take no time.
fn with_slow_probes() -> ServedCloud {
    with_slow_probes_and_a_drain_of(Duration::ZERO)
}

/// Ending the slow Operations would also end a drain, so it is put off until `drain` after the last detach.
fn with_slow_probes_and_a_drain_of(drain: Duration) -> ServedCloud {
    let served = with_nat_subnets();
    served.cloud.set_real_draining(!drain.is_zero());
    let drained = Arc::new(Mutex::new(Instant::now()));
    served.cloud.before_call(move |cloud, call| {
        if call.verb == Verb::Detach && is_named(call, "-neg-") {
            *drained.lock().unwrap() = Instant::now() + drain;
        }
        let is_watched = is_named(call, "-slow");
        let is_slow = is_watched && (call.kind == Kind::Address || call.verb == Verb::Update);
        cloud.set_operation_delay(Duration::from_secs(if is_slow { 100 } else { 0 }));
        if call.is(Verb::Get, "operations".into()) || (is_watched && call.verb == Verb::SetLabels) {
            let (cloud, drained) = (cloud.clone(), drained.clone());
            std::thread::spawn(move || {
                loop {
                    std::thread::sleep(Duration::from_secs(1));
                    // The lock keeps a detach from starting between the check and `settle`.
                    let until = drained.lock().unwrap();
                    if Instant::now() >= *until {
                        cloud.settle();
                        break;
                    }
                }
            });
        }
    });
    served
}

/// Runs `test` on each case, a few at once, since they mostly wait.
fn on_each<T: Sync>(cases: &[T], test: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for some in cases.chunks(cases.len().div_ceil(4)) {
            scope.spawn(|| some.iter().for_each(&test));
        }
    });
}
