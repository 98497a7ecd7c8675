//! A limit on the rate of requests.

use std::{
    num::NonZeroU32,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};

use crate::compute::{Priority, PriorityQueue, SharedPriority};

/// How many seconds' worth of requests may go at once after a quiet spell.
const BURST: Duration = Duration::from_secs(2);
const DEFAULT_INTERVAL: Duration = Duration::from_millis(50);

/// A limit on requests per second, retries and waits included. Clones share it.
///
/// The default is 20 a second each for reads, writes and Operations, since Google has a quota for each. After a
/// quiet spell, two seconds' worth may go at once. Requests that must
/// wait go in order of arrival, but the repair of an outage and a controller's urgent work go first.
#[derive(Clone, Debug)]
pub struct RateLimit(Option<[Arc<Mutex<Limiter>>; 3]>);

/// Which of Google's rate quotas a request counts against.
#[derive(Clone, Copy, Debug)]
pub(super) enum QuotaGroup {
    Reads,
    Writes,
    Operations,
}

#[derive(Debug)]
struct Limiter {
    interval: Duration,
    /// When the requests so far would have ended, had they been evenly spaced.
    busy_until: Instant,
    /// Only the first watches the clock. Whoever leaves wakes the new first.
    waiting: PriorityQueue<Arc<Notify>>,
}

enum Admission {
    Now,
    NotBefore(Instant),
    BehindOthers,
}

impl RateLimit {
    /// At most this many requests a second, of all kinds together.
    pub fn per_second(requests: NonZeroU32) -> Self {
        let limiter = Limiter::every(Duration::from_secs(1) / requests.get());
        Self(Some([limiter.clone(), limiter.clone(), limiter]))
    }

    /// No limit.
    pub fn unlimited() -> Self {
        Self(None)
    }

    /// A caller that gives up while it waits costs the others nothing.
    pub(super) async fn admit(&self, group: QuotaGroup) {
        let Some(limiters) = &self.0 else { return };
        let limiter = &limiters[group as usize];
        let mut priority = SharedPriority::watch_current();
        loop {
            let waiter = Waiter::join(limiter, *priority.borrow_and_update());
            tokio::select! {
                biased;
                () = waiter.wait() => return,
                Ok(()) = priority.changed() => {}
            }
        }
    }
}

impl Default for RateLimit {
    fn default() -> Self {
        Self(Some([DEFAULT_INTERVAL; 3].map(Limiter::every)))
    }
}

/// A place in the queue, which is given up on drop.
struct Waiter<'a> {
    limiter: &'a Mutex<Limiter>,
    wake: Arc<Notify>,
    is_admitted: bool,
}

impl<'a> Waiter<'a> {
    fn join(limiter: &'a Mutex<Limiter>, priority: Priority) -> Self {
        let waiter = Self { limiter, wake: Arc::default(), is_admitted: false };
        waiter.lock().waiting.push(priority, waiter.wake.clone());
        waiter.lock().wake_first();
        waiter
    }

    async fn wait(mut self) {
        loop {
            match self.try_admit() {
                Admission::Now => return,
                Admission::NotBefore(time) => tokio::time::sleep_until(time).await,
                Admission::BehindOthers => self.wake.notified().await,
            }
        }
    }

    fn lock(&self) -> MutexGuard<'a, Limiter> {
        self.limiter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn try_admit(&mut self) -> Admission {
        let mut limiter = self.lock();
        if !limiter.waiting.peek().is_some_and(|first| Arc::ptr_eq(first, &self.wake)) {
            return Admission::BehindOthers;
        }
        let now = Instant::now();
        let busy_until = now.max(limiter.busy_until) + limiter.interval;
        if busy_until > now + BURST {
            return Admission::NotBefore(busy_until - BURST);
        }
        limiter.busy_until = busy_until;
        limiter.waiting.pop();
        self.is_admitted = true;
        Admission::Now
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let mut limiter = self.lock();
        if !self.is_admitted {
            limiter.waiting.retain(|other| !Arc::ptr_eq(other, &self.wake));
        }
        limiter.wake_first();
    }
}

impl Limiter {
    fn every(interval: Duration) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { interval, busy_until: Instant::now(), waiting: PriorityQueue::default() }))
    }

    fn wake_first(&self) {
        if let Some(first) = self.waiting.peek() {
            first.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    fn ten_a_second() -> RateLimit {
        RateLimit::per_second(NonZeroU32::new(10).unwrap())
    }

    /// When each of `count` requests that arrive together is admitted.
    async fn admit_many(limit: &RateLimit, count: usize, start: Instant) -> Vec<Duration> {
        join_all((0..count).map(async |_| {
            limit.clone().admit(QuotaGroup::Reads).await;
            start.elapsed()
        }))
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn by_default_reads_hold_up_no_write_but_a_given_limit_is_for_all_requests() {
        for (limit, waits) in [(RateLimit::default(), false), (ten_a_second(), true)] {
            admit_many(&limit, 50, Instant::now()).await;
            let start = Instant::now();
            limit.admit(QuotaGroup::Writes).await;
            assert_eq!(!start.elapsed().is_zero(), waits);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn clones_share_a_burst_and_then_a_steady_rate() {
        let admitted = admit_many(&ten_a_second(), 50, Instant::now()).await;
        assert_eq!(admitted.iter().filter(|at| at.is_zero()).count(), 20);
        assert_eq!(admitted[49], Duration::from_secs(3));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_takes_the_next_turn_however_many_wait() {
        let (limit, start) = (ten_a_second(), Instant::now());
        let (backlog, outage) = tokio::join!(Priority::Urgent.scope(admit_many(&limit, 200, start)), async {
            tokio::time::sleep(Duration::from_millis(1050)).await;
            Priority::Outage.scope(admit_many(&limit, 3, start)).await
        });
        assert_eq!(outage, [1100, 1200, 1300].map(Duration::from_millis));
        assert_eq!(backlog[199], Duration::from_millis(18_300), "no turn is lost");
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_waits_already_moves_up_when_its_work_becomes_urgent() {
        let (limit, start, priority) =
            (ten_a_second(), Instant::now(), SharedPriority::new(Priority::Normal));
        admit_many(&limit, 20, start).await;
        let backlog = admit_many(&limit, 100, start);
        let (_, raised, ()) = tokio::join!(biased; backlog, priority.scope(admit_many(&limit, 1, start)), async {
            tokio::time::sleep(Duration::from_millis(250)).await;
            priority.set(Priority::Urgent);
        });
        assert_eq!(raised, [Duration::from_millis(300)]);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_that_give_up_cost_the_others_nothing() {
        let (limit, start) = (ten_a_second(), Instant::now());
        admit_many(&limit, 20, start).await;
        let impatient = Priority::Urgent.scope(admit_many(&limit, 5, start));
        let (gave_up, patient) = tokio::join!(
            tokio::time::timeout(Duration::from_millis(50), impatient),
            admit_many(&limit, 1, start)
        );
        assert_eq!((gave_up.is_err(), patient), (true, vec![Duration::from_millis(100)]));
    }
}
