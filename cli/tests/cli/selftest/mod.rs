//! `lbaddr selftest`, on the emulator.

mod cleanup;
mod findings;
mod pages;
mod reading;
mod recording;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use lbaddr::compute::{Kind, Resource};
use lbaddr_fakes::{Call, FakeCloud, Verb};
use serde_json::Value;

use crate::{cloud::ServedCloud, support::Ran};

const FULL_RUN: &str = "selftest --yes --backend us-central1-a/vm-1 -o json";
/// It makes a fraction of the calls.
const PROBES: &str = "selftest --yes --probes-only --backend us-central1-a/vm-1 -o json";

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

fn is_named(call: &Call, part: &str) -> bool {
    call.link.as_ref().is_some_and(|link| link.name().as_str().contains(part))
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
    let served = ServedCloud::start();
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
