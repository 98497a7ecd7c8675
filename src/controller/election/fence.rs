//! Stops a leader's work the moment that its Lease may have run out.

use std::{
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Poll,
};

use tokio::time::Instant;

/// Open until a deadline that each renewal moves. Once closed, it stays so.
#[derive(Clone)]
pub(crate) struct Fence(Arc<Mutex<Instant>>);

impl Fence {
    pub(crate) fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(deadline)))
    }

    fn lock(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn deadline(&self) -> Instant {
        *self.lock()
    }

    pub(crate) fn is_open(&self) -> bool {
        *self.lock() > Instant::now()
    }

    pub(crate) fn extend(&self, deadline: Instant) {
        let mut current = self.lock();
        if *current > Instant::now() {
            *current = deadline;
        }
    }

    pub(crate) fn close(&self) {
        *self.lock() = Instant::now();
    }

    /// Never polls `work` again once the fence has closed, so it sends nothing more, not even a retry.
    ///
    /// Cancelling is not enough: a process that wakes from a pause may run `work` before it notices.
    pub(crate) fn guard<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let (fence, mut work) = (self.clone(), Box::pin(work));
        poll_fn(move |context| if fence.is_open() { work.as_mut().poll(context) } else { Poll::Pending })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn work_stops_at_the_deadline_and_a_late_renewal_does_not_revive_it() {
        let fence = Fence::until(Instant::now() + 2 * SECOND);
        fence.extend(Instant::now() + 5 * SECOND);
        let mut writes = 0;
        let work = async {
            loop {
                writes += 1;
                sleep(2 * SECOND).await;
            }
        };
        assert!(timeout(60 * SECOND, fence.guard(work)).await.is_err());
        assert_eq!(writes, 3);

        fence.extend(Instant::now() + 5 * SECOND);
        assert!(!fence.is_open());
    }
}
