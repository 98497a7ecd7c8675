//! A limit on the rate of requests.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

/// How many seconds' worth of requests may go at once after a quiet spell.
const BURST: Duration = Duration::from_secs(2);
const DEFAULT_INTERVAL: Duration = Duration::from_millis(50);

/// A limit on requests per second, retries and waits included. Clones share it.
///
/// The default is 20 a second. After a quiet spell, two seconds' worth may go at once.
#[derive(Clone, Debug)]
pub struct RateLimit(Option<Arc<Pace>>);

#[derive(Debug)]
struct Pace {
    interval: Duration,
    /// When the requests so far would have ended, had they been evenly spaced.
    paid_until: Mutex<Instant>,
}

impl RateLimit {
    /// At most this many requests a second.
    pub fn per_second(requests: NonZeroU32) -> Self {
        Self::every(Duration::from_secs(1) / requests.get())
    }

    /// No limit.
    pub fn unlimited() -> Self {
        Self(None)
    }

    fn every(interval: Duration) -> Self {
        Self(Some(Arc::new(Pace { interval, paid_until: Mutex::new(Instant::now()) })))
    }

    /// Callers go in order of arrival, and one that gives up while it waits costs the others nothing.
    pub(super) async fn admit(&self) {
        let Some(pace) = &self.0 else { return };
        let mut paid_until = pace.paid_until.lock().await;
        let now = Instant::now();
        let next = now.max(*paid_until) + pace.interval;
        if next > now + BURST {
            tokio::time::sleep_until(next - BURST).await;
        }
        *paid_until = next;
    }
}

impl Default for RateLimit {
    fn default() -> Self {
        Self::every(DEFAULT_INTERVAL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn clones_share_a_burst_and_then_a_steady_rate() {
        let limit = RateLimit::per_second(NonZeroU32::new(10).unwrap());
        let start = Instant::now();
        let admitted = futures::future::join_all((0..50).map(|_| {
            let limit = limit.clone();
            async move {
                limit.admit().await;
                start.elapsed()
            }
        }))
        .await;
        assert_eq!(admitted.iter().filter(|at| at.is_zero()).count(), 20);
        assert_eq!(admitted[49], Duration::from_secs(3));
    }
}
