//! Shows steps as they finish: above a bar on a terminal, and as plain lines elsewhere.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
};

use lbaddr::{
    compute::{Region, ResourceName},
    ilb::{Event, ProvisionerBuilder},
};

use crate::{fleet::Naming, output, streams};

#[derive(Clone)]
pub(crate) struct Progress {
    /// What goes before a balancer's name.
    place: String,
    tally: Arc<Mutex<Tally>>,
}

#[derive(Default)]
struct Tally {
    done: u64,
    steps: u64,
    /// The steps of each balancer's latest plan that have not ended.
    left: HashMap<ResourceName, u64>,
    /// The warnings that were shown. A balancer that is planned again has them again.
    warned: HashSet<String>,
}

impl Progress {
    pub(crate) fn new(naming: &Naming, region: &Region) -> Self {
        Self { place: naming.label(region, ""), tally: Arc::default() }
    }

    /// Has the provisioner report here.
    pub(crate) fn watch(&self, provisioner: ProvisionerBuilder) -> ProvisionerBuilder {
        let progress = self.clone();
        provisioner.on_progress(move |event| progress.report(event))
    }

    fn report(&self, event: Event<'_>) {
        let mut tally = self.tally.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Planned(plan) => {
                let steps = plan.steps.len() as u64;
                tally.steps += steps;
                tally.steps -= tally.left.insert(plan.name.clone(), steps).unwrap_or(0);
                for warning in &plan.warnings {
                    let warning = format!("warning: {}{}: {warning}", self.place, plan.name);
                    if tally.warned.insert(warning.clone()) {
                        output::note(warning);
                    }
                }
            }
            Event::Finished { balancer, step, error, .. } => {
                tally.left.entry(balancer.clone()).and_modify(|steps| *steps = steps.saturating_sub(1));
                tally.done += 1;
                let outcome = if error.is_some() { "failed" } else { "done" };
                output::note(format_args!("{}{balancer}: {step}: {outcome}", self.place));
            }
            _ => {}
        }
        streams::show_bar(tally.done, tally.steps);
    }

    pub(crate) fn finish(&self) {
        streams::clear_bar();
    }
}
