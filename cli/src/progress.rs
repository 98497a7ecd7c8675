//! Shows steps as they finish: above a bar on a terminal, and as plain lines elsewhere.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lbaddr::{compute::ResourceName, ilb::Event};

use crate::output;

#[derive(Clone)]
pub(crate) struct Progress {
    bar: ProgressBar,
    /// The steps of each balancer's latest plan that have not ended.
    left: Arc<Mutex<HashMap<ResourceName, u64>>>,
}

impl Progress {
    pub(crate) fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {pos}/{len} steps {wide_bar} {elapsed}");
        let bar = ProgressBar::new(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { bar: bar.with_finish(ProgressFinish::AndClear), left: Arc::default() }
    }

    pub(crate) fn report(&self, event: Event<'_>) {
        let mut left = self.left.lock().unwrap_or_else(PoisonError::into_inner);
        match event {
            Event::Planned(plan) => {
                let steps = plan.steps.len() as u64;
                self.bar.inc_length(steps);
                self.bar.dec_length(left.insert(plan.name.clone(), steps).unwrap_or(0));
            }
            Event::Finished { balancer, step, error, .. } => {
                left.entry(balancer.clone()).and_modify(|steps| *steps = steps.saturating_sub(1));
                self.bar.inc(1);
                let outcome = if error.is_some() { "failed" } else { "done" };
                self.bar.suspend(|| output::note(format_args!("{balancer}: {step}: {outcome}")));
            }
            _ => {}
        }
    }

    pub(crate) fn finish(&self) {
        self.bar.finish_and_clear();
    }
}
