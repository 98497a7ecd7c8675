//! Which Service is synced next. No I/O; time is an argument.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::key::Key;

const FIRST_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Ready,
    Running { is_retry: bool, again: bool },
    BackingOff(Instant),
}

/// Runs each Service at most once at a time. Retries take turns with other work and get at most half of the
/// workers, so Services that fail slowly cannot crowd out the rest.
pub(super) struct Queue {
    workers: usize,
    longest_delay: Duration,
    states: HashMap<Key, State>,
    /// How many syncs in a row have failed, and when the last did.
    failures: HashMap<Key, (u32, Instant)>,
    ready: VecDeque<Key>,
    retries: BTreeSet<(Instant, Key)>,
    running: usize,
    retrying: usize,
    last_was_retry: bool,
}

impl Queue {
    pub(super) fn new(workers: usize, longest_delay: Duration) -> Self {
        let (states, failures, ready, retries) = Default::default();
        Self {
            workers,
            longest_delay,
            states,
            failures,
            ready,
            retries,
            running: 0,
            retrying: 0,
            last_was_retry: false,
        }
    }

    /// Asks for a sync that starts after now, cutting short any wait for a retry. A Service that is failing
    /// and has not been forgiven still counts as a retry.
    pub(super) fn push(&mut self, key: &Key) {
        match self.states.get_mut(key) {
            Some(State::Ready) => return,
            Some(State::Running { again, .. }) => return *again = true,
            Some(State::BackingOff(until)) => _ = self.retries.remove(&(*until, key.clone())),
            None => {}
        }
        if let Some(&(_, failed_at)) = self.failures.get(key) {
            self.retry_at(key, failed_at);
        } else {
            self.states.insert(key.clone(), State::Ready);
            self.ready.push_back(key.clone());
        }
    }

    fn retry_at(&mut self, key: &Key, due: Instant) {
        self.states.insert(key.clone(), State::BackingOff(due));
        self.retries.insert((due, key.clone()));
    }

    /// Starts the delays afresh, as after an edit.
    pub(super) fn forgive(&mut self, key: &Key) {
        self.failures.remove(key);
    }

    /// Takes the next Service, if a worker is free, and says whether this is a retry.
    pub(super) fn start(&mut self, now: Instant) -> Option<(Key, bool)> {
        if self.running >= self.workers {
            return None;
        }
        let is_retry = self.retries.first().is_some_and(|(until, _)| *until <= now)
            && self.retrying < (self.workers / 2).max(1)
            && (self.ready.is_empty() || !self.last_was_retry);
        let key = if is_retry { self.retries.pop_first()?.1 } else { self.ready.pop_front()? };
        self.states.insert(key.clone(), State::Running { is_retry, again: false });
        self.running += 1;
        self.retrying += usize::from(is_retry);
        self.last_was_retry = is_retry;
        Some((key, is_retry))
    }

    pub(super) fn finish(&mut self, key: &Key, failed: bool, now: Instant) {
        let Some(&State::Running { is_retry, again }) = self.states.get(key) else { return };
        self.states.remove(key);
        self.running -= 1;
        self.retrying -= usize::from(is_retry);
        if failed {
            let earlier = self.failures.get(key).map_or(0, |(count, _)| *count);
            self.failures.insert(key.clone(), (earlier.saturating_add(1), now));
            self.retry_at(
                key,
                now + FIRST_DELAY.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest_delay),
            );
        } else {
            self.forgive(key);
        }
        if again {
            self.push(key);
        }
    }

    pub(super) fn is_idle(&self, key: &Key) -> bool {
        !self.states.contains_key(key)
    }

    pub(super) fn waiting(&self) -> usize {
        self.ready.len()
    }

    pub(super) fn failing(&self) -> usize {
        self.failures.len()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn key(name: impl ToString) -> Key {
        Key { namespace: "shop".into(), name: name.to_string() }
    }

    /// A queue in which `count` Services have failed once.
    fn after_failures(workers: usize, count: usize, now: Instant) -> Queue {
        let mut queue = Queue::new(workers, MINUTE);
        for failing in (0..count).map(key) {
            queue.push(&failing);
            queue.start(now).unwrap();
            queue.finish(&failing, true, now);
        }
        queue
    }

    #[test]
    fn changes_during_a_sync_cause_one_more_after_it() {
        let (mut queue, now, cart) = (Queue::new(4, MINUTE), Instant::now(), key("cart"));
        queue.push(&cart);
        for changes in [3, 0] {
            assert_eq!(queue.start(now), Some((cart.clone(), false)));
            (0..changes).for_each(|_| queue.push(&cart));
            assert_eq!(queue.start(now), None);
            queue.finish(&cart, false, now);
        }
        assert!(queue.is_idle(&cart));
    }

    #[test]
    fn delays_double_up_to_the_limit_and_a_change_cuts_them_short() {
        let mut now = Instant::now();
        let mut queue = after_failures(4, 1, now);
        for seconds in [1, 2, 4, 8, 16, 32].into_iter().chain([60; 40]) {
            now += Duration::from_secs(seconds);
            assert_eq!(queue.start(now - Duration::from_millis(1)), None);
            assert_eq!(queue.start(now), Some((key(0), true)));
            queue.finish(&key(0), true, now);
        }
        queue.push(&key(0));
        assert_eq!(queue.start(now), Some((key(0), true)));
        queue.finish(&key(0), true, now);
        queue.forgive(&key(0));
        queue.push(&key(0));
        assert_eq!(queue.start(now), Some((key(0), false)));
        queue.finish(&key(0), false, now);
        assert_eq!((queue.start(now + MINUTE), queue.failing()), (None, 0));
    }

    #[test]
    fn retries_that_hang_leave_half_of_the_workers_free() {
        let now = Instant::now();
        let mut queue = after_failures(4, 10, now);
        // As when a Node comes or goes.
        (0..10).for_each(|failing| queue.push(&key(failing)));
        assert_eq!(iter::from_fn(|| queue.start(now + MINUTE)).count(), 2);
        ["a", "b", "c"].iter().for_each(|name| queue.push(&key(name)));
        let started: Vec<_> = iter::from_fn(|| queue.start(now + MINUTE)).collect();
        assert_eq!(started, [(key("a"), false), (key("b"), false)]);
    }

    #[test]
    fn a_single_worker_takes_retries_and_other_work_in_turn() {
        let now = Instant::now();
        let mut queue = after_failures(1, 2, now);
        ["a", "b"].iter().for_each(|name| queue.push(&key(name)));
        let run = || queue.start(now + MINUTE).inspect(|(key, _)| queue.finish(key, false, now));
        assert_eq!(iter::from_fn(run).map(|(key, _)| key.name).collect::<Vec<_>>(), ["0", "a", "1", "b"]);
    }
}
