//! The state of a range, and the rules by which it changes.

use std::fmt;

use rand::{Rng, RngExt};

use super::{Error, Range, Result, Value, bitmap::Bitmap};

/// Which values of a range were allocated at one instant. It is stored as Kubernetes' `RangeAllocation`.
///
/// ```
/// use lbaddr::range::Snapshot;
///
/// let json = r#"{"kind":"RangeAllocation","apiVersion":"v1","range":"10.0.0.0/24","data":"AQE="}"#;
/// let snapshot = Snapshot::decode(json.as_bytes())?;
/// let held: Vec<_> = snapshot.values().map(|ip| ip.to_string()).collect();
/// assert_eq!(held, ["10.0.0.1", "10.0.0.9"]);
/// assert_eq!(Snapshot::decode(&snapshot.to_protobuf())?, snapshot);
/// # Ok::<(), lbaddr::range::Error>(())
/// ```
#[derive(Clone)]
pub struct Snapshot {
    pub(super) range: Range,
    pub(super) bitmap: Bitmap,
    /// Kubernetes spells "nothing allocated" as empty data or as none. The spelling that was read is kept.
    pub(super) omits_empty_data: bool,
}

impl Snapshot {
    /// The range with nothing allocated.
    pub fn new(range: Range) -> Self {
        Self { range, bitmap: Bitmap::new(range.size()), omits_empty_data: false }
    }

    /// The range.
    pub fn range(&self) -> Range {
        self.range
    }

    /// Whether `value` is allocated.
    pub fn has(&self, value: impl Into<Value>) -> bool {
        self.range.offset_of(value.into()).is_some_and(|offset| self.bitmap.is_taken(offset))
    }

    /// The allocated values, rising.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.bitmap.taken().map(|offset| self.range.value_at(offset))
    }

    /// How many values are allocated.
    pub fn used(&self) -> usize {
        self.bitmap.used()
    }

    /// How many are not.
    pub fn free(&self) -> usize {
        self.range.size() - self.used()
    }

    pub(super) fn check_range(&self, expected: Range) -> Result<()> {
        if self.range == expected {
            Ok(())
        } else {
            Err(Error::MismatchedRange { expected, found: self.range })
        }
    }

    fn full(&self, wanted: usize) -> Error {
        Error::Full { range: self.range, further: Vec::new(), wanted, free: self.free() }
    }

    pub(super) fn take(&mut self, value: Value) -> Result<()> {
        let outside = || Error::NotInRange { value, range: self.range, further: Vec::new() };
        let offset = self.range.offset_of(value).ok_or_else(outside)?;
        if self.bitmap.take(offset) { Ok(()) } else { Err(Error::AlreadyAllocated(value)) }
    }

    /// Scans upward from a random start, wrapping: first above the static band, then inside it.
    #[inline]
    pub(super) fn take_next_offset(&mut self, rng: &mut impl Rng) -> Option<usize> {
        // The span is never empty, so that an empty range is found full like any other.
        let start =
            rng.random_range(self.range.static_band() as u32..self.range.size().max(1) as u32) as usize;
        let offset = self.bitmap.next_free(start).or_else(|| self.pick_after_wrapping(rng))?;
        self.bitmap.take(offset);
        Some(offset)
    }

    pub(super) fn take_next(&mut self, rng: &mut impl Rng) -> Result<Value> {
        self.take_next_offset(rng).map(|offset| self.range.value_at(offset)).ok_or_else(|| self.full(1))
    }

    fn pick_after_wrapping(&self, rng: &mut impl Rng) -> Option<usize> {
        let (band, from) = (self.range.static_band(), |start| self.bitmap.next_free(start));
        from(band).or_else(|| from(rng.random_range(0..band.max(1)))).or_else(|| from(0))
    }

    pub(super) fn take_many(&mut self, count: usize, rng: &mut impl Rng) -> Result<Vec<Value>> {
        if count > self.free() {
            return Err(self.full(count));
        }
        (0..count).map(|_| self.take_next(rng)).collect()
    }

    /// Returns whether the value was allocated.
    pub(super) fn release(&mut self, value: Value) -> bool {
        self.range.offset_of(value).is_some_and(|offset| self.bitmap.release(offset))
    }
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.range == other.range && self.bitmap == other.bitmap
    }
}

impl Eq for Snapshot {}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Snapshot({}, {} used)", self.range, self.used())
    }
}
