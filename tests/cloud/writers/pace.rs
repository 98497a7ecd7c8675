//! Runs work as a process that is slow at random moments, freezes, or is killed.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::time::{Instant, sleep};

/// Every call to the fake cloud wakes its task, so counting wake-ups can stop a run at any call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Pace {
    /// With one, a run is held up for a moment at some of its wake-ups.
    pub seed: Option<u64>,
    pub freeze: Option<(usize, Duration)>,
    pub killed_at: Option<usize>,
}

impl Pace {
    /// `None` if it was killed.
    pub(super) async fn run<T>(self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut stall) = (pin!(work), pin!(sleep(Duration::ZERO)));
        let (mut random, mut wake_ups, mut is_stalled) = (self.seed.map(StdRng::seed_from_u64), 0, false);
        poll_fn(|context| {
            if !is_stalled {
                wake_ups += 1;
                if self.killed_at == Some(wake_ups) {
                    return Poll::Ready(None);
                }
                let hiccup = random.as_mut().and_then(|random| {
                    random.random_bool(0.3).then(|| Duration::from_millis(random.random_range(1..400)))
                });
                let freeze = self.freeze.filter(|(at, _)| *at == wake_ups).map(|(_, time)| time);
                if let Some(time) = freeze.or(hiccup) {
                    stall.as_mut().reset(Instant::now() + time);
                    is_stalled = true;
                }
            }
            if is_stalled && stall.as_mut().poll(context).is_pending() {
                return Poll::Pending;
            }
            is_stalled = false;
            work.as_mut().poll(context).map(Some)
        })
        .await
    }
}
