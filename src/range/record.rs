//! What is stored for a range, and the changes that can be made to it. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Error, Holding, Range, Result, Snapshot, Value,
    set::{RangeSet, Resize},
};

/// Keeps the stored value below a store's limit. Further leaks and duplicates wait for a later repair.
const MAX_NOTES: usize = 10_000;
const MAX_EARLIER_RANGES: usize = 100;

/// Repair's notes are stored with the bitmap, so that the write that frees a value clears its notes too, and a
/// later holder never inherits one.
#[derive(Clone)]
pub(super) struct Record {
    pub ranges: RangeSet,
    /// Values that repair found without an owner, each with the time of that, in Unix milliseconds.
    pub unowned_since: BTreeMap<Value, i64>,
    /// Values that repair found with several owners. A release leaves them allocated.
    pub shared: BTreeSet<Value>,
    /// What the first range was before each resize, oldest first. It tells a resize from a wrong setting.
    pub earlier: Vec<Range>,
}

/// One caller's request. It is applied afresh each time that the write loses a race.
pub(super) enum Change {
    Take(Vec<Option<Value>>),
    TakeMany(usize),
    Release(Vec<Value>),
    /// The values have an owner now, whatever repair noted before, and that owner is about to let them go.
    PrepareRelease(Vec<Value>),
    Repair(Corrections),
    /// With the owners that the caller knows of, who may hold values that the bitmap lacks.
    Resize(Resize, Vec<Holding>),
}

/// What a repair decided, from an earlier state than the one that it is applied to.
#[derive(Default)]
pub(super) struct Corrections {
    pub missing: Vec<Value>,
    pub owned_again: Vec<Value>,
    pub unowned: Vec<Value>,
    /// Past their grace, each with the note that it must still have, if any is needed.
    pub leaked: Vec<(Value, Option<i64>)>,
    pub shared: Vec<Value>,
    pub no_longer_shared: Vec<Value>,
}

/// What a change did.
#[derive(Default)]
pub(super) struct Applied {
    pub taken: Vec<Value>,
    pub freed: Vec<Value>,
    pub waiting: Vec<Value>,
    /// Of the values that were prepared for release, those that are allocated and not shared.
    pub releasable: Vec<Value>,
    pub is_resized: bool,
    notes_changed: bool,
}

impl Applied {
    pub(super) fn needs_write(&self) -> bool {
        !self.taken.is_empty() || !self.freed.is_empty() || self.is_resized || self.notes_changed
    }
}

impl Record {
    pub(super) fn new(snapshot: Snapshot) -> Self {
        let ranges = RangeSet::new(snapshot);
        Self { ranges, unowned_since: BTreeMap::new(), shared: BTreeSet::new(), earlier: Vec::new() }
    }

    /// The first range.
    pub(super) fn range(&self) -> Range {
        self.ranges.first().range
    }

    pub(super) fn is_or_was(&self, range: Range) -> bool {
        self.range() == range || self.earlier.contains(&range)
    }

    /// A refused change leaves the record as it was.
    pub(super) fn apply(&mut self, change: &Change) -> Result<Applied> {
        let mut applied = Applied::default();
        match change {
            Change::Take(wanted) => applied.taken = self.ranges.take_each(wanted, &mut rand::rng())?,
            Change::TakeMany(count) => applied.taken = self.ranges.take_many(*count, &mut rand::rng())?,
            Change::Release(values) => {
                applied.freed = values.to_vec();
                applied.freed.retain(|value| !self.shared.contains(value) && self.free(*value));
            }
            Change::PrepareRelease(values) => {
                applied.notes_changed = self.forget_unowned(values);
                applied.releasable = values.to_vec();
                applied.releasable.retain(|value| self.ranges.has(*value) && !self.shared.contains(value));
            }
            Change::Repair(corrections) => applied = self.correct(corrections),
            Change::Resize(resize, holdings) => applied.is_resized = self.resize(*resize, holdings)?,
        }
        Ok(applied)
    }

    /// Returns whether the value was allocated.
    fn free(&mut self, value: Value) -> bool {
        self.unowned_since.remove(&value);
        self.shared.remove(&value);
        self.ranges.release(value)
    }

    /// Returns whether any had a note.
    fn forget_unowned(&mut self, values: &[Value]) -> bool {
        values.iter().filter_map(|value| self.unowned_since.remove(value)).count() > 0
    }

    /// Returns whether the note is new.
    fn note_shared(&mut self, value: Value) -> bool {
        self.ranges.has(value) && self.shared.len() < MAX_NOTES && self.shared.insert(value)
    }

    pub(super) fn correct(&mut self, corrections: &Corrections) -> Applied {
        let taken = corrections.missing.iter().copied().filter(|value| self.ranges.take(*value)).collect();
        let notes_changed = self.forget_unowned(&corrections.owned_again);
        let mut applied = Applied { taken, notes_changed, ..Applied::default() };
        for value in &corrections.no_longer_shared {
            applied.notes_changed |= self.shared.remove(value);
        }
        for &value in &corrections.shared {
            applied.notes_changed |= self.note_shared(value);
        }
        for &(value, since) in &corrections.leaked {
            if self.unowned_since.get(&value).copied() == since && self.free(value) {
                applied.freed.push(value);
            }
        }
        let now = jiff::Timestamp::now().as_millisecond();
        for &value in corrections.unowned.iter().filter(|value| self.ranges.has(**value)) {
            if self.unowned_since.len() < MAX_NOTES && !self.unowned_since.contains_key(&value) {
                self.unowned_since.insert(value, now);
                applied.notes_changed = true;
            }
            applied.waiting.push(value);
        }
        applied
    }

    /// Returns whether anything changed.
    fn resize(&mut self, resize: Resize, holdings: &[Holding]) -> Result<bool> {
        let Some(mut resized) = self.ranges.resized(resize)? else { return Ok(false) };
        let (inside, strays): (Vec<_>, Vec<_>) =
            holdings.iter().partition(|held| self.ranges.contains(held.value));
        let in_use = self.ranges.values().chain(inside.iter().map(|held| held.value));
        let left_out: BTreeSet<_> = in_use.filter(|value| !resized.contains(*value)).collect();
        if !left_out.is_empty() {
            return Err(Error::InUse { range: self.range(), values: left_out.into_iter().collect() });
        }
        // A value that was held outside the old ranges must not come into the new ones as free.
        for value in self.ranges.values().chain(strays.iter().map(|held| held.value)) {
            resized.take(value);
        }
        let before = self.range();
        self.ranges = resized;
        for held in strays.iter().filter(|held| held.owners.len() > 1) {
            self.note_shared(held.value);
        }
        if self.range() != before && !self.earlier.contains(&before) {
            // The oldest stays, since programs' settings are likely to name it.
            if self.earlier.len() >= MAX_EARLIER_RANGES {
                self.earlier.remove(1);
            }
            self.earlier.push(before);
        }
        Ok(true)
    }
}
