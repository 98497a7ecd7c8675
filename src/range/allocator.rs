//! The allocator in memory.

use std::sync::Mutex;

use rand::rngs::SmallRng;

use super::{Error, Range, Result, Snapshot, Value};
use crate::store::lock;

/// Allocates the values of one range in memory. It can be shared between threads.
///
/// Finding a free value takes a few steps however full the range is. See the [module](super) for an example.
#[derive(Debug)]
pub struct Allocator {
    /// A copy outside the lock, so that values and offsets are converted without holding it.
    range: Range,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    values: Snapshot,
    rng: SmallRng,
}

impl Allocator {
    /// An allocator with every value free.
    pub fn new(range: Range) -> Self {
        Self::from_snapshot(Snapshot::new(range))
    }

    /// An allocator with the snapshot's range and values.
    pub fn from_snapshot(snapshot: Snapshot) -> Self {
        Self { range: snapshot.range(), state: Mutex::new(State { values: snapshot, rng: rand::make_rng() }) }
    }

    /// The range.
    pub fn range(&self) -> Range {
        self.range
    }

    /// Takes this value, from anywhere in the range.
    pub fn allocate(&self, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        lock(&self.state).values.take(value)
    }

    /// Takes a random free value, from the [static band](Range::static_band) only if no other is left.
    #[inline]
    pub fn allocate_next(&self) -> Result<Value> {
        let offset = {
            let State { values, rng } = &mut *lock(&self.state);
            values.take_next_offset(rng)
        };
        let Some(offset) = offset else {
            return Err(Error::Full { range: self.range, further: Vec::new(), wanted: 1, free: 0 });
        };
        Ok(self.range.value_at(offset))
    }

    /// Takes `count` random free values, or none.
    pub fn allocate_many(&self, count: usize) -> Result<Vec<Value>> {
        let State { values, rng } = &mut *lock(&self.state);
        values.take_many(count, rng)
    }

    /// Frees a value, and returns whether it was allocated. One that is free or out of range is left alone.
    #[inline]
    pub fn release(&self, value: impl Into<Value>) -> bool {
        self.range
            .offset_of(value.into())
            .is_some_and(|offset| lock(&self.state).values.bitmap.release(offset))
    }

    /// Whether `value` is allocated.
    pub fn has(&self, value: impl Into<Value>) -> bool {
        let value = value.into();
        lock(&self.state).values.has(value)
    }

    /// The allocated values, rising.
    pub fn values(&self) -> Vec<Value> {
        self.snapshot().values().collect()
    }

    /// How many values are allocated.
    pub fn used(&self) -> usize {
        lock(&self.state).values.used()
    }

    /// How many are not.
    pub fn free(&self) -> usize {
        lock(&self.state).values.free()
    }

    /// A copy of the state.
    pub fn snapshot(&self) -> Snapshot {
        lock(&self.state).values.clone()
    }

    /// Replaces the state with a snapshot of the same range.
    pub fn restore(&self, snapshot: Snapshot) -> Result<()> {
        snapshot.check_range(self.range)?;
        lock(&self.state).values = snapshot;
        Ok(())
    }
}
