//! What is stored for a range, and the changes that can be made to it. There is no I/O here.

use super::{
    Error, Result, Snapshot, Value,
    codec::{self, Suspects},
};
use crate::store::Entry;

/// Keeps the stored value far below a store's limit. Further leaks wait for a later repair.
const MAX_SUSPECTS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Record {
    pub snapshot: Snapshot,
    pub suspects: Suspects,
}

/// One caller's request. It is applied afresh each time that the write loses a race.
pub(super) enum Change {
    Take(Vec<Option<Value>>),
    TakeMany(usize),
    Release(Vec<Value>),
    /// The values have an owner now, whatever repair thought before.
    Vouch(Vec<Value>),
    Repair(Mending),
}

/// What a repair decided, by offset, from an earlier state than the one that it is applied to.
#[derive(Default)]
pub(super) struct Mending {
    pub missing: Vec<usize>,
    pub cleared: Vec<usize>,
    pub unowned: Vec<usize>,
    /// Past their grace, each with the suspicion that it must still be under, if any is needed.
    pub leaked: Vec<(usize, Option<i64>)>,
}

/// What a change did.
#[derive(Default)]
pub(super) struct Applied {
    pub taken: Vec<Value>,
    pub freed: Vec<Value>,
    pub waiting: Vec<Value>,
    suspects_changed: bool,
}

impl Applied {
    pub(super) fn needs_write(&self) -> bool {
        !self.taken.is_empty() || !self.freed.is_empty() || self.suspects_changed
    }
}

impl Record {
    pub(super) fn new(snapshot: Snapshot, mut suspects: Suspects) -> Self {
        suspects.retain(|offset, _| *offset < snapshot.range.size() && snapshot.bitmap.is_taken(*offset));
        Self { snapshot, suspects }
    }

    pub(super) fn from_entry(entry: &Entry) -> Result<Self> {
        let (snapshot, suspects) =
            codec::decode(&entry.value).map_err(|cause| Error::damaged(Some(&entry.key), cause))?;
        Ok(Self::new(snapshot, suspects))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        codec::to_protobuf(&self.snapshot, &self.suspects)
    }

    /// A refused change leaves the record as it was.
    pub(super) fn apply(&mut self, change: &Change) -> Result<Applied> {
        let mut applied = Applied::default();
        match change {
            Change::Take(wanted) => applied.taken = self.snapshot.take_each(wanted, &mut rand::rng())?,
            Change::TakeMany(count) => applied.taken = self.snapshot.take_many(*count, &mut rand::rng())?,
            Change::Release(values) => {
                self.acquit(values);
                applied.freed =
                    values.iter().copied().filter(|value| self.snapshot.release(*value)).collect();
            }
            Change::Vouch(values) => applied.suspects_changed = self.acquit(values),
            Change::Repair(mending) => self.mend(mending, &mut applied),
        }
        Ok(applied)
    }

    /// Returns whether any was a suspect.
    fn acquit(&mut self, values: &[Value]) -> bool {
        let before = self.suspects.len();
        for offset in values.iter().filter_map(|value| self.snapshot.range.offset_of(*value)) {
            self.suspects.remove(&offset);
        }
        self.suspects.len() < before
    }

    fn mend(&mut self, mending: &Mending, applied: &mut Applied) {
        let (Snapshot { range, bitmap, .. }, suspects) = (&mut self.snapshot, &mut self.suspects);
        for &offset in &mending.missing {
            if bitmap.take(offset) {
                applied.taken.push(range.value_at(offset));
            }
        }
        for offset in &mending.cleared {
            applied.suspects_changed |= suspects.remove(offset).is_some();
        }
        for &(offset, since) in &mending.leaked {
            if suspects.get(&offset).copied() == since && bitmap.release(offset) {
                suspects.remove(&offset);
                applied.freed.push(range.value_at(offset));
            }
        }
        let now = jiff::Timestamp::now().as_millisecond();
        for &offset in mending.unowned.iter().filter(|offset| bitmap.is_taken(**offset)) {
            if suspects.len() < MAX_SUSPECTS && !suspects.contains_key(&offset) {
                suspects.insert(offset, now);
                applied.suspects_changed = true;
            }
            applied.waiting.push(range.value_at(offset));
        }
    }
}
