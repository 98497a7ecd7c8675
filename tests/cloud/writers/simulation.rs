//! Two or three random runs at once, interleaved at every call, with kills, pauses longer than the lease, lagging
//! listings and Operations that land late. The end must be that of some order of them.
//!
//! `LBADDR_SEEDS` chooses the seeds, as in the other simulation.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use lbaddr::{
    audit::{Outcome, Pruner, Selection},
    compute::Kind,
    ilb::{Backends, Id, Retention},
    internal::Amendment,
};
use lbaddr_fakes::{FakeCloud, Quirk, Verb};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tokio::time::{Instant, sleep};

use super::{
    amendments::amend,
    model::{Action, Ending, HOLD, Run, State, Way},
    pace::Pace,
    spec, unreserved_rules, writer,
};
use crate::{
    audit_support::{file, sweeper},
    support::*,
    wish::{ORDERS, Wish},
};

const VMS: [&str; 3] = ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-c/vm-3"];

/// How a run ends that may have left its work half done. Another run follows it.
const CUT_SHORT: [&str; 3] = ["killed", "in the middle of this one", "while another run was making"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Theme {
    OwnAddress,
    UsersAddress,
    /// `b` is on the address of `a`.
    Guest,
    Holds,
    /// Some runs only narrow the sources.
    Amendments,
}

impl Theme {
    fn of(seed: u64) -> Self {
        [Self::OwnAddress, Self::Guest, Self::OwnAddress, Self::Holds, Self::UsersAddress][seed as usize % 5]
    }
}

struct Dice {
    random: StdRng,
    theme: Theme,
    way: Way,
}

impl Dice {
    fn some_of<T: Ord + Copy>(&mut self, items: &[T]) -> BTreeSet<T> {
        let count = self.random.random_range(1..=2);
        items.sample(&mut self.random, count).copied().collect()
    }

    fn new_ip(&mut self, chance: f64) -> Option<std::net::IpAddr> {
        self.random
            .random_bool(chance)
            .then(|| ip(["10.128.0.51", "10.128.0.52"].choose(&mut self.random).unwrap()))
    }

    fn ensure(&mut self, name: &'static str) -> Action {
        let (ports, keys, ip) = match (name, self.theme) {
            ("b", _) => (self.some_of(&[443, 444]), "address: a", None),
            (_, Theme::UsersAddress) => (self.some_of(&[80, 81, 82]), "address: users", None),
            _ => (self.some_of(&[80, 81, 82]), "", self.new_ip(0.3)),
        };
        Action::Ensure { name, ports, vms: self.some_of(&VMS), ip, keys }
    }

    fn action(&mut self) -> Action {
        let name = if self.theme == Theme::Guest && self.random.random() { "b" } else { "a" };
        match (self.theme, self.random.random_range(0..10)) {
            (Theme::Holds, 0..3) => Action::Release,
            (Theme::Holds, _) => Action::Hold(self.new_ip(0.6)),
            (Theme::Amendments, 6..) => Action::Narrow,
            (_, 0..2) => Action::Delete(name, self.way),
            (_, 2) => Action::SetBackends { name, vms: self.some_of(&VMS) },
            _ => self.ensure(name),
        }
    }

    /// What decides all that a killed run of `action` may have left half done.
    fn successor(&mut self, action: &Action) -> Action {
        match action {
            _ if self.random.random() => match action {
                // A prune or a sweep may spare what it sees changing.
                Action::Delete(name, _) => Action::Delete(name, Way::ByName),
                _ => action.clone(),
            },
            Action::Hold(_) | Action::Release => Action::Hold(self.new_ip(1.0)),
            Action::Ensure { name: "b", .. }
            | Action::SetBackends { name: "b", .. }
            | Action::Delete("b", _) => Action::Delete("b", Way::ByName),
            _ if self.random.random_bool(0.3) => Action::Delete("a", Way::ByName),
            _ => self.ensure("a"),
        }
    }

    fn pace(&mut self) -> Pace {
        let at = self.random.random_range(2..40);
        let (seed, mishap) = (Some(self.random.random()), self.random.random_range(0..6));
        Pace {
            seed,
            freeze: (mishap == 0).then_some((at, 70 * SECOND)),
            killed_at: (mishap == 1).then_some(at),
        }
    }
}

async fn perform(cloud: &FakeCloud, action: &Action) -> Result<Option<std::net::IpAddr>, String> {
    let (ours, id) =
        (writer(cloud).build(), |name: &str| Id::from(parse::<lbaddr::compute::ResourceName>(name)));
    let hold = manager(cloud, HOLD).owner(parse("shop"));
    let applied = match action {
        Action::Ensure { name, ports, vms, ip, keys } => {
            let (ports, vms, ip) =
                (Vec::from_iter(ports), Vec::from_iter(vms), ip.map(|ip| format!("ip: {ip}")));
            let keys = format!(
                "name: {name}\nports: {ports:?}\nbackends: {{instances: {vms:?}}}\n{keys}\n{}",
                ip.unwrap_or_default()
            );
            ours.ensure(&spec(&keys)).await
        }
        Action::SetBackends { name, vms } => {
            ours.update_backends(&id(name), &Backends::instances(vms.iter().map(|vm| parse(vm)))).await
        }
        Action::Delete(name, way @ (Way::Prune | Way::Sweep)) => {
            return take_out_of_the_file(cloud, name, *way).await.map(|()| None);
        }
        Action::Delete(name, Way::ByName) => {
            return ours
                .delete(&id(name), Retention::ByLabel)
                .await
                .map(|_| None)
                .map_err(|error| error.to_string());
        }
        Action::Hold(ip) => {
            let held = if let Some(ip) = ip { hold.ip(*ip) } else { hold }.build().unwrap().hold().await;
            return held.map(|held| Some(held.ip)).map_err(|error| error.to_string());
        }
        Action::Narrow => amend(cloud, Amendment::NarrowSources(&[parse("10.128.0.0/16")])).await,
        Action::Release => {
            return hold.build().unwrap().release().await.map(|_| None).map_err(|error| error.to_string());
        }
    };
    applied.map(|applied| applied.ips.first().copied()).map_err(|error| error.to_string())
}

/// Succeeds if it reports no failure, and the balancer's health check, its last part, as deleted.
async fn take_out_of_the_file(cloud: &FakeCloud, name: &str, way: Way) -> Result<(), String> {
    let other = Wish { name: if name == "a" { "b" } else { "a" }, ..ORDERS };
    let items = async {
        if way == Way::Prune {
            let pruner =
                Pruner::new(Arc::new(cloud.clone()), parse("shop"), [(cloud.region(), other.spec())])?;
            let pruned = pruner.run(&pruner.plan().await?).await?;
            return Ok(Vec::from_iter(pruned.balancers.into_iter().flat_map(|one| one.resources)));
        }
        let (sweeper, selection) = (sweeper(cloud, "shop"), Selection::Except(file("shop", &[other])));
        sweeper.run(&selection, &sweeper.plan(&selection).await?).await.map(|swept| swept.resources)
    };
    let items = items.await.map_err(|error| error.to_string())?;
    let has_failed = items.iter().any(|item| matches!(item.outcome, Outcome::Failed { .. }));
    match !has_failed
        && items
            .iter()
            .any(|item| *item.resource.kind() == Kind::HealthCheck && item.outcome == Outcome::Deleted)
    {
        true => Ok(()),
        false => Err(format!("{:?}", Vec::from_iter(items.iter().map(|item| &item.outcome)))),
    }
}

async fn run(cloud: &FakeCloud, action: Action, pace: Pace) -> Run {
    let started = Instant::now();
    let ending = match pace.run(Box::pin(perform(cloud, &action))).await {
        Some(Ok(ip)) => Ending::Succeeded(ip),
        Some(Err(error)) => Ending::InDoubt(error),
        None => Ending::InDoubt("killed".into()),
    };
    // What a run in doubt has begun may take effect at any later time.
    let ended =
        Instant::now() + if matches!(ending, Ending::InDoubt(_)) { 3600 * SECOND } else { Duration::ZERO };
    Run { action, ending, started, ended }
}

/// Returns how many runs succeeded, or the story of what went wrong.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64, theme: Theme, may_lock: bool) -> Result<usize, String> {
    let way = [Way::Prune, Way::ByName, Way::Sweep][seed as usize / 5 % 3];
    let (cloud, mut dice) = (FakeCloud::new(), Dice { random: StdRng::seed_from_u64(seed), theme, way });
    add_shared_address(&cloud, "users", "10.128.0.60");
    let first = if theme == Theme::Holds { Action::Hold(None) } else { dice.ensure("a") };
    if dice.random.random_bool(0.8) {
        perform(&cloud, &first).await?;
    }
    let start = State::of(&cloud);
    let quirks =
        [Quirk::LaggingListings, Quirk::HideUnfinished, Quirk::KeepLabelsOnInsert, Quirk::LabelWhileBusy];
    let quirks: Vec<_> = quirks.into_iter().filter(|_| dice.random.random_bool(0.3)).collect();
    quirks.iter().for_each(|quirk| cloud.set_quirk(*quirk, true));
    sleep(5 * SECOND).await;
    cloud.set_operation_delay(dice.random.random_range(0..4) * SECOND);
    if dice.random.random_bool(0.3) {
        let (kind, verbs) = match theme {
            Theme::Holds => (Kind::Address, [Verb::Insert, Verb::Delete]),
            _ => (Kind::EndpointGroup, [Verb::Attach, Verb::Detach]),
        };
        cloud.set_operation_delay_of(kind, *verbs.choose(&mut dice.random).unwrap(), 80 * SECOND);
    }
    if !may_lock {
        for kind in [Kind::Address, Kind::ForwardingRule] {
            cloud.deny(&parse("demo"), kind, &[Verb::SetLabels]);
        }
    }
    let bare_rules = Arc::<Mutex<BTreeSet<String>>>::default();
    let sink = bare_rules.clone();
    cloud.after_change(move |cloud, change| {
        if [Kind::Address, Kind::ForwardingRule].contains(change.link().kind())
            && change.verb() != Verb::SetLabels
        {
            sink.lock().unwrap().extend(unreserved_rules(cloud));
        }
    });
    cloud.clear_calls();

    let began = Instant::now();
    let writers: Vec<_> = (0..dice.random.random_range(2..=3))
        .map(|_| {
            let (action, pace, delay) = (dice.action(), dice.pace(), dice.random.random_range(0..5000));
            let (successor, cloud) = (dice.successor(&action), &cloud);
            async move {
                sleep(Duration::from_millis(delay * delay / 5000)).await;
                let mut runs = vec![run(cloud, action, pace).await];
                if matches!(&runs[0].ending, Ending::InDoubt(why) if CUT_SHORT.iter().any(|words| why.contains(words))) {
                    runs.push(run(cloud, successor, Pace { seed: pace.seed, ..Pace::default() }).await);
                }
                runs
            }
        })
        .collect();
    let runs: Vec<Run> = join_all(writers).await.into_iter().flatten().collect();
    cloud.settle();

    let (end, bare_rules) = (State::of(&cloud), bare_rules.lock().unwrap().clone());
    if bare_rules.is_empty() && start.can_become(&end, &runs) {
        return Ok(runs.iter().filter(|run| matches!(run.ending, Ending::Succeeded(_))).count());
    }
    let runs =
        runs.iter().map(|run| format!("  {:?} at {:?}: {:?}\n", run.action, run.started - began, run.ending));
    let writes = cloud.writes().into_iter().map(|call| format!("    {:?} {call}\n", call.at - began));
    let (runs, writes) = (String::from_iter(runs), String::from_iter(writes));
    Err(format!(
        "seed {seed}: {theme:?} {quirks:?}, unreserved {bare_rules:?}\n  from {start:?}\n{runs}  to {end:?}\n{writes}"
    ))
}

fn check_all_pass(results: &[Result<usize, String>]) {
    let failures: Vec<&String> = results.iter().filter_map(|result| result.as_ref().err()).collect();
    failures.iter().take(100).for_each(|story| println!("{story}"));
    assert!(failures.is_empty(), "{} of {} seeds failed", failures.len(), results.len());
    let succeeded: usize = results.iter().flatten().sum();
    println!("{succeeded} runs succeeded in {} seeds", results.len());
    assert!(results.len() < 100 || succeeded > 2 * results.len(), "only {succeeded} runs succeeded");
}

#[test]
fn runs_at_once_end_as_they_would_in_some_order() {
    check_all_pass(&each_seed(120, |seed| simulate(seed, Theme::of(seed), true)));
}

#[test]
fn amendments_take_turns_with_other_runs() {
    check_all_pass(&each_seed(30, |seed| simulate(seed, Theme::Amendments, true)));
}

#[test]
fn the_seeds_that_have_found_a_fault_pass() {
    for seed in [
        411, 1119, 1642, 1702, 1916, 2351, 2626, 2817, 2984, 4409, 9459, 15474, 16083, 17629, 20259, 55199,
        81337, 85364, 137038, 141659, 146943, 160377, 229494, 245417, 246632, 852930,
    ] {
        if let Err(story) = simulate(seed, Theme::of(seed), true) {
            panic!("{story}");
        }
    }
}

#[test]
fn the_judge_catches_runs_that_do_not_lock() {
    assert!((0..200).any(|seed| simulate(seed, Theme::of(seed), false).is_err()));
}
