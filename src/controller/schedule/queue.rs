//! Which task runs next. No I/O; time is an argument.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

use crate::compute::{Priority, SharedPriority};

const FIRST_DELAY: Duration = Duration::from_secs(1);
/// After this many failures in a row a task is not urgent, since haste is unlikely to help.
const URGENT_FAILURES: u32 = 3;

/// Each has workers of its own, so no lane waits for another. The rate limiter ranks their requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Retries,
    FirstAttempts(Priority),
}

/// When a task may start, and its number in order of arrival.
type Turn = (Instant, u64);

struct Slot {
    lane: Lane,
    priority: SharedPriority,
    /// `None` while it runs.
    turn: Option<Turn>,
}

/// A task that has been given a worker.
pub(crate) struct Started<T> {
    pub task: T,
    pub is_retry: bool,
    /// It rises if something more urgent comes to depend on the task.
    pub priority: SharedPriority,
    /// When it could first have started.
    pub due: Instant,
}

/// Holds each task at most once, and retries those that fail.
pub(crate) struct Queue<T> {
    workers: usize,
    longest_delay: Duration,
    slots: HashMap<T, Slot>,
    waiting: BTreeMap<Lane, BTreeSet<(Turn, T)>>,
    running: BTreeMap<Lane, usize>,
    /// How many attempts in a row have failed.
    failures: HashMap<T, u32>,
    arrivals: u64,
}

impl<T: Clone + Ord + Hash> Queue<T> {
    /// Each priority gets `workers`, and retries get half as many.
    pub(crate) fn new(workers: usize, longest_delay: Duration) -> Self {
        let (slots, waiting, running, failures) = Default::default();
        Self { workers, longest_delay, slots, waiting, running, failures, arrivals: 0 }
    }

    /// Queues a task. One that waits or runs already is only raised to `priority`.
    pub(crate) fn push(&mut self, task: &T, priority: Priority, now: Instant) {
        match self.slots.get(task) {
            None => self.enqueue(task, priority, now),
            Some(slot) if slot.priority.get() >= priority => {}
            Some(Slot { turn: None, priority: current, .. }) => current.set(priority),
            Some(Slot { turn: Some((due, _)), .. }) => self.enqueue(task, priority, *due),
        }
    }

    /// Ends a task's wait for its retry.
    pub(crate) fn expedite(&mut self, task: &T, now: Instant) {
        if let Some(Slot { turn: Some((due, _)), priority, .. }) = self.slots.get(task) {
            self.enqueue(task, priority.get(), now.min(*due));
        }
    }

    /// The same, and the task counts as one that has never failed.
    pub(crate) fn reset(&mut self, task: &T, now: Instant) {
        if self.failures.remove(task).is_some() {
            self.expedite(task, now);
        }
    }

    fn enqueue(&mut self, task: &T, priority: Priority, due: Instant) {
        let lane =
            if self.failures.contains_key(task) { Lane::Retries } else { Lane::FirstAttempts(priority) };
        self.arrivals += 1;
        let turn = (due, self.arrivals);
        let slot = Slot { lane, priority: SharedPriority::new(priority), turn: Some(turn) };
        if let Some(Slot { lane, turn: Some(turn), .. }) = self.slots.insert(task.clone(), slot) {
            self.waiting.entry(lane).or_default().remove(&(turn, task.clone()));
        }
        self.waiting.entry(lane).or_default().insert((turn, task.clone()));
    }

    /// Takes the most urgent task of at least `lowest` for which a worker is free.
    pub(crate) fn start(&mut self, lowest: Priority, now: Instant) -> Option<Started<T>> {
        let (lane, waiting) = self.waiting.iter_mut().rev().find(|(lane, waiting)| {
            let (workers, priority) = match lane {
                Lane::Retries => ((self.workers / 2).max(1), Priority::Normal),
                Lane::FirstAttempts(priority) => (self.workers, *priority),
            };
            priority >= lowest
                && self.running.get(lane).is_none_or(|running| *running < workers)
                && waiting.first().is_some_and(|((due, _), _)| *due <= now)
        })?;
        let ((due, _), task) = waiting.pop_first()?;
        let slot = self.slots.get_mut(&task)?;
        slot.turn = None;
        *self.running.entry(*lane).or_default() += 1;
        Some(Started { task, is_retry: *lane == Lane::Retries, priority: slot.priority.clone(), due })
    }

    pub(crate) fn finish(&mut self, task: &T, has_failed: bool, now: Instant) {
        let Some(priority) = self.free_worker(task) else { return };
        if !has_failed {
            self.failures.remove(task);
            return;
        }
        let earlier = self.failures(task);
        self.failures.insert(task.clone(), earlier.saturating_add(1));
        let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest_delay);
        let ceiling = if earlier < URGENT_FAILURES { Priority::Outage } else { Priority::Normal };
        self.enqueue(task, priority.min(ceiling), now + delay);
    }

    /// Puts back a task that was started and cannot run yet. That is neither a success nor a failure.
    pub(crate) fn postpone(&mut self, task: &T, now: Instant) {
        if let Some(priority) = self.free_worker(task) {
            self.enqueue(task, priority, now + FIRST_DELAY);
        }
    }

    fn free_worker(&mut self, task: &T) -> Option<Priority> {
        let Slot { lane, priority, .. } = self.slots.remove(task)?;
        self.running.entry(lane).and_modify(|running| *running -= 1);
        Some(priority.get())
    }

    pub(crate) fn contains(&self, task: &T) -> bool {
        self.slots.contains_key(task)
    }

    pub(crate) fn failures(&self, task: &T) -> u32 {
        self.failures.get(task).copied().unwrap_or(0)
    }

    /// Whether a first attempt at this priority waits or runs.
    pub(crate) fn is_busy_at(&self, priority: Priority) -> bool {
        let lane = Lane::FirstAttempts(priority);
        self.running.get(&lane).is_some_and(|running| *running > 0)
            || self.waiting.get(&lane).is_some_and(|waiting| !waiting.is_empty())
    }

    /// How many tasks wait or run.
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// How many first attempts wait for a worker.
    pub(crate) fn waiting(&self) -> usize {
        self.waiting.iter().filter(|(lane, _)| **lane != Lane::Retries).map(|(_, tasks)| tasks.len()).sum()
    }

    pub(crate) fn failing(&self) -> usize {
        self.failures.len()
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::{Priority::*, *};

    const MINUTE: Duration = Duration::from_secs(60);

    fn start_all(queue: &mut Queue<u32>, now: Instant) -> Vec<u32> {
        iter::from_fn(|| queue.start(Background, now)).map(|started| started.task).collect()
    }

    /// A queue in which `count` tasks have failed once.
    fn after_failures(workers: usize, count: u32, now: Instant) -> Queue<u32> {
        let mut queue = Queue::new(workers, MINUTE);
        for task in 0..count {
            queue.push(&task, Urgent, now);
            start_all(&mut queue, now);
            queue.finish(&task, true, now);
        }
        queue
    }

    #[test]
    fn no_priority_waits_for_the_workers_of_another() {
        let (mut queue, now) = (Queue::new(2, MINUTE), Instant::now());
        (0..10).for_each(|task| queue.push(&task, Normal, now));
        assert_eq!(start_all(&mut queue, now), [0, 1]);
        queue.push(&10, Background, now);
        queue.push(&7, Urgent, now);
        queue.push(&11, Outage, now);
        assert_eq!(start_all(&mut queue, now), [11, 7, 10]);
        queue.finish(&0, false, now);
        assert_eq!(start_all(&mut queue, now), [2]);
    }

    #[test]
    fn a_running_task_is_raised_and_never_started_twice() {
        let (mut queue, now) = (Queue::new(2, MINUTE), Instant::now());
        queue.push(&0, Background, now);
        let started = queue.start(Background, now).unwrap();
        queue.push(&0, Urgent, now);
        queue.push(&0, Normal, now);
        assert_eq!((started.priority.get(), start_all(&mut queue, now)), (Urgent, vec![]));
    }

    #[test]
    fn delays_double_up_to_the_limit_and_urgency_fades() {
        let mut now = Instant::now();
        let mut queue = after_failures(4, 1, now);
        for seconds in [1, 2, 4, 8, 16, 32].into_iter().chain([60; 40]) {
            now += Duration::from_secs(seconds);
            assert!(queue.start(Background, now - Duration::from_millis(1)).is_none());
            let started = queue.start(Background, now).unwrap();
            assert_eq!(
                (started.is_retry, started.priority.get()),
                (true, if seconds <= 4 { Urgent } else { Normal })
            );
            queue.finish(&0, true, now);
        }
        queue.expedite(&0, now);
        assert!(queue.start(Background, now).unwrap().is_retry);
        queue.finish(&0, true, now);
        queue.reset(&0, now);
        assert!(!queue.start(Background, now).unwrap().is_retry);
        queue.finish(&0, false, now);
        assert_eq!((queue.len(), queue.failing()), (0, 0));
    }

    #[test]
    fn retries_that_hang_hold_up_no_first_attempt() {
        let now = Instant::now();
        let mut queue = after_failures(4, 10, now);
        assert_eq!(start_all(&mut queue, now + MINUTE), [0, 1]);
        (10..20).for_each(|task| queue.push(&task, Urgent, now));
        assert_eq!(start_all(&mut queue, now + MINUTE), [10, 11, 12, 13]);
    }
}
