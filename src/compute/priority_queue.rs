//! A queue in which higher priorities go first and none starves.

use std::collections::VecDeque;

use super::Priority;

/// A priority gets a turn once this many items of higher ones have gone before it.
const MAX_OVERTAKEN: u32 = 15;
/// The same, while something waits at [`Priority::Outage`].
const MAX_OVERTAKEN_IN_OUTAGE: u32 = 60;

#[derive(Debug)]
pub(crate) struct PriorityQueue<T> {
    /// In the order of [`Priority::ALL`].
    levels: [Level<T>; Priority::ALL.len()],
}

#[derive(Debug)]
struct Level<T> {
    priority: Priority,
    items: VecDeque<T>,
    overtaken: u32,
}

impl<T> Default for PriorityQueue<T> {
    fn default() -> Self {
        Self {
            levels: Priority::ALL.map(|priority| Level { priority, items: VecDeque::new(), overtaken: 0 }),
        }
    }
}

impl<T> PriorityQueue<T> {
    pub(crate) fn push(&mut self, priority: Priority, item: T) {
        if let Some(level) = self.levels.iter_mut().find(|level| level.priority == priority) {
            level.items.push_back(item);
        }
    }

    /// What [`Self::pop`] would return.
    pub(crate) fn peek(&self) -> Option<&T> {
        self.levels[self.next_level()?].items.front()
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let next = self.next_level()?;
        for lower in &mut self.levels[next + 1..] {
            lower.overtaken = if lower.items.is_empty() { 0 } else { lower.overtaken + 1 };
        }
        self.levels[next].overtaken = 0;
        self.levels[next].items.pop_front()
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.levels.iter_mut().for_each(|level| level.items.retain(&mut keep));
    }

    fn next_level(&self) -> Option<usize> {
        let waiting = || self.levels.iter().enumerate().filter(|(_, level)| !level.items.is_empty());
        let (highest, Level { priority, .. }) = waiting().next()?;
        let limit = if *priority == Priority::Outage { MAX_OVERTAKEN_IN_OUTAGE } else { MAX_OVERTAKEN };
        Some(waiting().find(|(_, level)| level.overtaken >= limit).map_or(highest, |(index, _)| index))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the first `turns` go to each priority, highest first, when all of these have a backlog.
    fn shares(waiting: &[Priority], turns: usize) -> [usize; 4] {
        let mut queue = PriorityQueue::default();
        waiting.iter().for_each(|&priority| (0..turns).for_each(|_| queue.push(priority, priority)));
        let order: Vec<Priority> = (0..turns).filter_map(|_| queue.pop()).collect();
        Priority::ALL.map(|priority| order.iter().filter(|popped| **popped == priority).count())
    }

    #[test]
    fn the_highest_priority_gets_most_turns_and_every_other_gets_some() {
        assert_eq!(shares(&Priority::ALL, 60), [60, 0, 0, 0]);
        assert_eq!(shares(&Priority::ALL, 63), [60, 1, 1, 1]);
        assert_eq!(shares(&Priority::ALL[1..], 17), [0, 15, 1, 1]);
        assert_eq!(shares(&Priority::ALL[2..], 160), [0, 0, 150, 10]);
    }
}
