//! Shows steps as they finish: above a bar on a terminal, and as plain lines elsewhere.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use lbaddr::ilb::{Event, ProvisionerBuilder, Wait};
use tokio::time::Instant;

use crate::{fleet::Naming, output, streams};

/// How often a wait that goes on is shown again.
const REMINDER: Duration = Duration::from_secs(30);

/// Clones share their tally.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<Mutex<Tally>>);

/// Balancers are named by their labels.
#[derive(Default)]
struct Tally {
    done: u64,
    steps: u64,
    /// The steps of each balancer's latest plan that have not ended.
    left: HashMap<String, u64>,
    /// The warnings that were shown. A balancer that is planned again has them again.
    warned: HashSet<String>,
    /// What each balancer waits for, and when that was last shown.
    waits: BTreeMap<String, (Wait, Instant)>,
    drained_at: Option<Instant>,
}

impl Progress {
    /// Has the provisioner report here.
    pub(crate) fn watch(&self, provisioner: ProvisionerBuilder, naming: &Naming) -> ProvisionerBuilder {
        let (progress, naming) = (self.clone(), naming.clone());
        provisioner.on_progress(move |event| progress.tally().hear(event, &naming))
    }

    /// A line for each balancer that is waiting.
    pub(crate) fn waits(&self) -> Vec<String> {
        self.tally().waits.iter().map(|(balancer, (wait, _))| format!("{balancer}: {wait}")).collect()
    }

    /// When the last drain that has begun is over at the latest.
    pub(crate) fn drained_at(&self) -> Option<Instant> {
        self.tally().drained_at
    }

    pub(crate) fn finish(&self) {
        streams::clear_bar();
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tally {
    fn hear(&mut self, event: Event<'_>, naming: &Naming) {
        match event {
            Event::Planned(plan) => {
                let (balancer, steps) = (naming.label(&plan.region, &plan.name), plan.steps.len() as u64);
                for warning in &plan.warnings {
                    let warning = format!("warning: {balancer}: {warning}");
                    if self.warned.insert(warning.clone()) {
                        output::note(warning);
                    }
                }
                self.waits.remove(&balancer);
                self.steps += steps;
                self.steps -= self.left.insert(balancer, steps).unwrap_or(0);
            }
            Event::Finished { region, balancer, step, error, kept, .. } => {
                let balancer = naming.label(region, balancer);
                match (error, kept) {
                    (Some(_), _) => output::note(format_args!("{balancer}: {step}: failed")),
                    (None, Some(why)) => output::note(format_args!("{balancer}: {step}: kept; {why}")),
                    (None, None) => output::note(format_args!("{balancer}: {step}: done")),
                }
                self.done += 1;
                let left = self.left.entry(balancer.clone()).or_default();
                *left = left.saturating_sub(1);
                if *left == 0 {
                    self.waits.remove(&balancer);
                }
            }
            Event::Waiting { region, balancer, wait, .. } => self.wait(naming.label(region, balancer), wait),
            _ => {}
        }
        streams::show_bar(self.done, self.steps);
    }

    fn wait(&mut self, balancer: String, wait: &Wait) {
        let now = Instant::now();
        if let Wait::Draining(time) = wait {
            self.drained_at = self.drained_at.max(Some(now + *time));
        }
        if self.waits.get(&balancer).is_none_or(|(shown, at)| shown != wait || now - *at >= REMINDER) {
            output::note(format_args!("{balancer}: {wait}"));
            self.waits.insert(balancer, (wait.clone(), now));
        }
    }
}
