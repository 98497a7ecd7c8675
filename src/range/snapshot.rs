//! The state of a range, and the rules by which it changes.

use std::fmt;

use rand::{Rng, RngExt};

use super::{Error, Range, Result, Value, bitmap::Bitmap, codec};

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

    /// Reads a `RangeAllocation` in protobuf or JSON. Anything else is [`Error::Damaged`].
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        codec::decode(bytes).map(|(snapshot, _)| snapshot).map_err(|cause| Error::damaged(None, cause))
    }

    /// The bytes that kube-apiserver would store.
    pub fn to_protobuf(&self) -> Vec<u8> {
        codec::to_protobuf(self, &Default::default())
    }

    /// The text that kube-apiserver would store if it were set to JSON.
    pub fn to_json(&self) -> String {
        codec::to_json(self)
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
        Error::Full { range: self.range, wanted, free: self.free() }
    }

    fn offset_if_free(&self, value: Value) -> Result<usize> {
        let offset = self.range.offset_of(value).ok_or(Error::NotInRange { value, range: self.range })?;
        if self.bitmap.is_taken(offset) { Err(Error::AlreadyAllocated(value)) } else { Ok(offset) }
    }

    pub(super) fn take(&mut self, value: Value) -> Result<()> {
        self.bitmap.take(self.offset_if_free(value)?);
        Ok(())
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

    fn take_next(&mut self, rng: &mut impl Rng) -> Result<Value> {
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

    /// Takes each named value and picks one for each `None`, or else takes nothing and gives the first refusal.
    pub(crate) fn take_each(&mut self, wanted: &[Option<Value>], rng: &mut impl Rng) -> Result<Vec<Value>> {
        let mut named = std::collections::BTreeSet::new();
        for (earlier, wish) in wanted.iter().enumerate() {
            if let Some(value) = *wish
                && !named.insert(self.offset_if_free(value)?)
            {
                return Err(Error::AlreadyAllocated(value));
            }
            if earlier == self.free() {
                return Err(self.full(wanted.len()));
            }
        }
        // The named ones first, so that no pick lands on one.
        for offset in named {
            self.bitmap.take(offset);
        }
        wanted.iter().map(|wish| wish.map_or_else(|| self.take_next(rng), Ok)).collect()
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
