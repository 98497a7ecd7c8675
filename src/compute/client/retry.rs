//! The delays between attempts. `backoff` supplies only the schedule: its own loop lets `Retry-After`
//! outlast the budget, and does not follow tokio's clock.

use std::time::Duration;

use backoff::{ExponentialBackoff, ExponentialBackoffBuilder, backoff::Backoff};
use tokio::time::Instant;

const FIRST_DELAY: Duration = Duration::from_millis(200);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// Growing, jittered delays that stop at a deadline.
pub(super) struct Retry {
    schedule: ExponentialBackoff,
    started: Instant,
    budget: Duration,
    attempts: u32,
}

impl Retry {
    pub(super) fn within(budget: Duration) -> Self {
        let schedule = ExponentialBackoffBuilder::new()
            .with_initial_interval(FIRST_DELAY)
            .with_multiplier(2.0)
            .with_max_interval(LONGEST_DELAY)
            .with_max_elapsed_time(None)
            .build();
        Self { schedule, started: Instant::now(), budget, attempts: 1 }
    }

    /// The delay before the next attempt, no less than `at_least`, or `None` if it would pass the deadline.
    pub(super) fn next_delay(&mut self, at_least: Duration) -> Option<Duration> {
        // Added to what the server asked for, so that throttled callers do not all return together.
        let delay = self.schedule.next_backoff()?.saturating_add(at_least);
        (delay <= self.remaining()).then(|| {
            self.attempts += 1;
            delay
        })
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub(super) fn remaining(&self) -> Duration {
        self.budget.saturating_sub(self.elapsed())
    }

    pub(super) fn summary(&self) -> String {
        let plural = if self.attempts == 1 { "" } else { "s" };
        format!("gave up after {} attempt{plural} in {:.0?}", self.attempts, self.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn delays_grow_span_a_minute_and_stop_at_the_deadline() {
        let mut retry = Retry::within(Duration::from_secs(150));
        let mut delays = Vec::new();
        while let Some(delay) = retry.next_delay(Duration::ZERO) {
            delays.push(delay);
            tokio::time::sleep(delay).await;
        }
        assert!(delays[0] < Duration::from_secs(1) && delays[8] > Duration::from_secs(5), "{delays:?}");
        assert!((120..=150).contains(&retry.elapsed().as_secs()), "{delays:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_honoured_but_never_past_the_deadline() {
        let mut retry = Retry::within(Duration::from_secs(60));
        assert!(retry.next_delay(Duration::from_secs(30)).unwrap() >= Duration::from_secs(30));
        assert_eq!(retry.next_delay(Duration::from_secs(61)), None);
        assert_eq!(retry.next_delay(Duration::MAX), None);
    }

    #[test]
    fn delays_are_jittered() {
        let first = || Retry::within(Duration::from_secs(60)).next_delay(Duration::ZERO);
        assert!((0..20).map(|_| first()).collect::<std::collections::HashSet<_>>().len() > 1);
    }
}
