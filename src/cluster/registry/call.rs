//! Follows one call to a registry, and logs it if it is slow.

use std::time::Duration;

use tokio::time::Instant;

use super::Written;
use crate::{cluster::Result, range::Value};

const SLOW: Duration = Duration::from_secs(1);

pub(super) struct Call {
    verb: &'static str,
    subject: String,
    started: Instant,
    /// Each with the time that it took in all, over every retry.
    steps: Vec<(&'static str, Duration)>,
    current: Option<(&'static str, Instant)>,
    pub leaked: Vec<Value>,
}

impl Call {
    pub(super) fn start(verb: &'static str, subject: String) -> Self {
        Self { verb, subject, started: Instant::now(), steps: Vec::new(), current: None, leaked: Vec::new() }
    }

    /// Ends the current step, and begins the next.
    pub(super) fn step(&mut self, next: &'static str) {
        let Some((name, began)) = self.current.replace((next, Instant::now())) else { return };
        match self.steps.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += began.elapsed(),
            None => self.steps.push((name, began.elapsed())),
        }
    }

    pub(super) fn finish<T>(self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.about(&self.subject))
    }

    pub(super) fn finish_write<T>(mut self, mut result: Result<Written<T>>) -> Result<Written<T>> {
        match &mut result {
            Ok(written) => written.leaked.append(&mut self.leaked),
            Err(error) => error.leaked.append(&mut self.leaked),
        }
        self.finish(result)
    }
}

/// On drop, so that a call whose caller gave up on it is logged too.
impl Drop for Call {
    fn drop(&mut self) {
        let total = self.started.elapsed();
        if total > SLOW {
            self.step("");
            let steps: Vec<_> =
                self.steps.iter().map(|(name, time)| format!("{name} {}ms", time.as_millis())).collect();
            let (steps, total_ms) = (steps.join(", "), total.as_millis());
            tracing::warn!(subject = self.subject, total_ms, steps, "slow {}", self.verb);
        }
    }
}
