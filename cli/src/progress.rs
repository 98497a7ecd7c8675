//! Shows steps as they finish: above a bar on a terminal, and as plain lines elsewhere.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lbaddr::{
    compute::{Region, ResourceName},
    ilb::{Event, ProvisionerBuilder},
};

use crate::{fleet::Naming, output};

#[derive(Clone)]
pub(crate) struct Progress {
    bar: ProgressBar,
    /// What goes before a balancer's name.
    place: String,
    /// The steps of each balancer's latest plan that have not ended.
    left: Arc<Mutex<HashMap<ResourceName, u64>>>,
    /// The warnings that were shown. A balancer that is planned again has them again.
    warned: Arc<Mutex<HashSet<String>>>,
}

impl Progress {
    pub(crate) fn new(naming: &Naming, region: &Region) -> Self {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} steps {wide_bar} {elapsed}");
        let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            place: naming.label(region, ""),
            left: Arc::default(),
            warned: Arc::default(),
        }
    }

    /// Has the provisioner report here.
    pub(crate) fn watch(&self, provisioner: ProvisionerBuilder) -> ProvisionerBuilder {
        let progress = self.clone();
        provisioner.on_progress(move |event| progress.report(event))
    }

    fn report(&self, event: Event<'_>) {
        let mut left = self.left.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Planned(plan) => {
                let steps = plan.steps.len() as u64;
                self.bar.inc_length(steps);
                self.bar.dec_length(left.insert(plan.name.clone(), steps).unwrap_or(0));
                plan.warnings.iter().for_each(|warning| self.warn_once(format!("{}: {warning}", plan.name)));
            }
            Event::Finished { balancer, step, error, .. } => {
                left.entry(balancer.clone()).and_modify(|steps| *steps = steps.saturating_sub(1));
                self.bar.inc(1);
                let outcome = if error.is_some() { "failed" } else { "done" };
                self.bar
                    .suspend(|| output::note(format_args!("{}{balancer}: {step}: {outcome}", self.place)));
            }
            _ => {}
        }
    }

    fn warn_once(&self, warning: String) {
        if self.warned.lock().unwrap_or_else(PoisonError::into_inner).insert(warning.clone()) {
            self.bar.suspend(|| output::note(format_args!("warning: {}{warning}", self.place)));
        }
    }

    pub(crate) fn finish(&self) {
        self.bar.finish_and_clear();
    }
}
