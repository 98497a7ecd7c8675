//! The ranges that are stored under one key. Only Services have more than one. There is no I/O here.

use std::collections::BTreeSet;

use rand::Rng;

use super::{Error, Range, Result, Snapshot, Value};

/// These two keep a stored value within a store's limit.
const MAX_RANGES: usize = 16;
const MAX_VALUES: usize = 1 << 22;

/// Disjoint ranges of one kind, at least one, in the order in which picks use them.
#[derive(Clone, PartialEq)]
pub(super) struct RangeSet(Vec<Snapshot>);

/// A change of which ranges a key has.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only Services have several ranges"))]
pub(crate) enum Resize {
    /// Takes the place of the ranges that it overlaps, or else of the first.
    To(Range),
    Add(Range),
    Remove(Range),
}

impl RangeSet {
    pub(super) fn new(first: Snapshot) -> Self {
        Self(vec![first])
    }

    /// The error is the cause, in words.
    pub(super) fn push(&mut self, next: Snapshot) -> Result<(), String> {
        self.check_kind(next.range)?;
        if let Some(other) = self.ranges().find(|other| other.overlaps(next.range)) {
            return Err(format!("{} overlaps {other}", next.range));
        }
        let size: usize = self.ranges().chain([next.range]).map(|range| range.size()).sum();
        if self.0.len() == MAX_RANGES || size > MAX_VALUES {
            return Err(format!("the limit is {MAX_RANGES} CIDRs of a family, with {MAX_VALUES} IPs in all"));
        }
        self.0.push(next);
        Ok(())
    }

    fn check_kind(&self, other: Range) -> Result<(), String> {
        let (own, theirs) = (self.first().range.kind(), other.kind());
        if own == theirs { Ok(()) } else { Err(format!("it has {own}, and {other} has {theirs}")) }
    }

    pub(super) fn first(&self) -> &Snapshot {
        &self.0[0]
    }

    pub(super) fn further(&self) -> &[Snapshot] {
        &self.0[1..]
    }

    pub(super) fn into_snapshots(self) -> Vec<Snapshot> {
        self.0
    }

    /// The same ranges, with nothing allocated.
    pub(super) fn emptied(&self) -> Self {
        Self(self.ranges().map(Snapshot::new).collect())
    }

    /// `snapshot` is of the first range.
    pub(super) fn restore_first(&mut self, snapshot: Snapshot) {
        self.0[0] = snapshot;
    }

    fn ranges(&self) -> impl Iterator<Item = Range> {
        self.0.iter().map(Snapshot::range)
    }

    pub(super) fn contains(&self, value: Value) -> bool {
        self.ranges().any(|range| range.contains(value))
    }

    pub(super) fn has(&self, value: Value) -> bool {
        self.0.iter().any(|snapshot| snapshot.has(value))
    }

    /// The allocated values, rising.
    pub(super) fn values(&self) -> impl Iterator<Item = Value> {
        let mut rising: Vec<_> = self.0.iter().collect();
        rising.sort_by_key(|snapshot| snapshot.range.first());
        rising.into_iter().flat_map(Snapshot::values)
    }

    pub(super) fn used(&self) -> usize {
        self.0.iter().map(Snapshot::used).sum()
    }

    pub(super) fn free(&self) -> usize {
        self.0.iter().map(Snapshot::free).sum()
    }

    /// Counts through the ranges in order.
    pub(super) fn offset_of(&self, value: Value) -> Option<usize> {
        let index = self.ranges().position(|range| range.contains(value))?;
        let before: usize = self.ranges().take(index).map(|range| range.size()).sum();
        Some(before + self.0[index].range.offset_of(value)?)
    }

    pub(super) fn value_at(&self, mut offset: usize) -> Option<Value> {
        for range in self.ranges() {
            match offset.checked_sub(range.size()) {
                Some(rest) => offset = rest,
                None => return Some(range.value_at(offset)),
            }
        }
        None
    }

    /// Returns whether the value was in a range, and free.
    pub(super) fn take(&mut self, value: Value) -> bool {
        self.0.iter_mut().any(|snapshot| snapshot.take(value).is_ok())
    }

    /// Returns whether the value was allocated.
    pub(super) fn release(&mut self, value: Value) -> bool {
        self.0.iter_mut().any(|snapshot| snapshot.release(value))
    }

    /// No static band is used while any range has another value.
    fn take_next(&mut self, rng: &mut impl Rng) -> Result<Value> {
        let above_band =
            |snapshot: &Snapshot| snapshot.bitmap.next_free(snapshot.range.static_band()).is_some();
        let index = self.0.iter().position(above_band);
        let index = index.or_else(|| self.0.iter().position(|snapshot| snapshot.free() > 0));
        let index = index.ok_or_else(|| self.full(1))?;
        self.0[index].take_next(rng)
    }

    pub(super) fn take_many(&mut self, count: usize, rng: &mut impl Rng) -> Result<Vec<Value>> {
        if count > self.free() {
            return Err(self.full(count));
        }
        (0..count).map(|_| self.take_next(rng)).collect()
    }

    /// Takes each named value and picks one for each `None`, or else takes nothing and gives the first refusal.
    pub(super) fn take_each(&mut self, wanted: &[Option<Value>], rng: &mut impl Rng) -> Result<Vec<Value>> {
        let mut named = BTreeSet::new();
        for (earlier, &value) in wanted.iter().enumerate() {
            match value {
                Some(value) if !self.contains(value) => {
                    return Err(Error::NotInRange {
                        value,
                        range: self.first().range,
                        further: self.further_ranges(),
                    });
                }
                Some(value) if self.has(value) || !named.insert(value) => {
                    return Err(Error::AlreadyAllocated(value));
                }
                _ if earlier == self.free() => return Err(self.full(wanted.len())),
                _ => {}
            }
        }
        // The named ones first, so that no pick lands on one.
        for value in named {
            self.take(value);
        }
        wanted.iter().map(|value| value.map_or_else(|| self.take_next(rng), Ok)).collect()
    }

    fn full(&self, wanted: usize) -> Error {
        Error::Full { range: self.first().range, further: self.further_ranges(), wanted, free: self.free() }
    }

    fn further_ranges(&self) -> Vec<Range> {
        self.ranges().skip(1).collect()
    }

    /// The ranges after `resize`, with nothing allocated, or `None` if they are the same.
    pub(super) fn resized(&self, resize: Resize) -> Result<Option<Self>> {
        let refuse = |cause| Error::InvalidResize { range: self.first().range, cause };
        let mut ranges: Vec<_> = self.ranges().collect();
        match resize {
            Resize::To(new) => {
                self.check_kind(new).map_err(refuse)?;
                let index = ranges.iter().position(|old| old.overlaps(new)).unwrap_or(0);
                ranges.remove(index);
                ranges.retain(|old| !old.overlaps(new));
                ranges.insert(index, new);
            }
            Resize::Add(new) if ranges.contains(&new) => {}
            Resize::Add(new) => ranges.push(new),
            Resize::Remove(old) => {
                ranges.retain(|range| *range != old);
                if let Some(other) = ranges.iter().find(|other| other.overlaps(old)) {
                    return Err(refuse(format!("it has {other}, not {old}; remove that, or resize it")));
                }
            }
        }
        if self.ranges().eq(ranges.iter().copied()) {
            return Ok(None);
        }
        let mut snapshots = ranges.into_iter().map(Snapshot::new);
        let mut set =
            Self::new(snapshots.next().ok_or_else(|| refuse("it is the only CIDR of its family".into()))?);
        snapshots.try_for_each(|next| set.push(next)).map_err(refuse)?;
        Ok(Some(set))
    }
}
