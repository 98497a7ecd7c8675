//! The allocator whose state is in a store.

use std::{fmt, sync::Arc};

use super::{
    Error, Holding, Operation, Range, Result, Snapshot, Value,
    batch::Writer,
    record::{Change, Record},
    set::Resize,
};
use crate::store::{Store, Version};

/// Allocates the values of one range that is kept under one key of a store.
///
/// A change is durable before its call returns, and any number of processes may share the key. Calls that arrive
/// together, on this value or its clones, share one write; unless another process has written since, that write
/// needs no read. A refusal always rests on what the store holds now.
///
/// It needs a tokio runtime with timers. A call that is dropped may still take effect; a dropped allocation is
/// then given back, or at worst left for [repair](Self::repair).
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::{range::StoredAllocator, store::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = Arc::new(MemoryStore::new());
/// let here = StoredAllocator::new(store.clone(), "/lbaddr/ranges/vips", "10.0.0.0/24".parse()?);
/// here.initialize().await?;
/// let ip = here.allocate_next().await?;
///
/// let elsewhere = StoredAllocator::open(store, "/lbaddr/ranges/vips").await?;
/// assert!(elsewhere.allocate(ip).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct StoredAllocator {
    pub(super) writer: Arc<Writer>,
}

impl StoredAllocator {
    /// An allocator that expects `range` at `key`, or what it was [resized](Self::resize) to. This does not call the store.
    pub fn new(store: Arc<dyn Store>, key: impl Into<String>, range: Range) -> Self {
        Self { writer: Writer::new(store, key.into(), range) }
    }

    /// An allocator for whichever range is stored at `key`.
    pub async fn open(store: Arc<dyn Store>, key: impl Into<String>) -> Result<Self> {
        let key = key.into();
        let Some(entry) = store.get(&key).await? else { return Err(Error::NotInitialized { key }) };
        let record = Record::from_entry(&entry)?;
        let allocator = Self::new(store, key, record.range());
        allocator.writer.remember(record, entry.version);
        Ok(allocator)
    }

    /// The range, as this allocator last saw it.
    pub fn range(&self) -> Range {
        self.writer.range()
    }

    /// Stores the range with every value free unless it is there already, and returns whether it did.
    ///
    /// If its values may have owners, use [`repair`](Self::repair), which starts from what they hold.
    pub async fn initialize(&self) -> Result<bool> {
        self.initialize_with(self.writer.empty_record()).await
    }

    pub(super) async fn initialize_with(&self, record: Record) -> Result<bool> {
        match self.refresh().await {
            Err(Error::NotInitialized { .. }) => match self.put(record, None).await {
                Err(Error::Conflict { .. }) => self.refresh().await.map(|()| false),
                created => created.map(|_| true),
            },
            found => found.map(|()| false),
        }
    }

    /// Widens, shrinks or moves the range in one compare-and-swap, and returns whether it changed.
    ///
    /// Every holder keeps its value, so leaving one out is [refused](Error::InUse). Other callers, in any process,
    /// follow without a restart, and so does a program that is started with the earlier range.
    ///
    /// If repair has reported values outside the range that `range` takes in, allocate them before others can.
    pub async fn resize(&self, range: Range) -> Result<bool> {
        self.resize_with(Resize::To(range), Vec::new()).await
    }

    pub(crate) async fn resize_with(&self, resize: Resize, holdings: Vec<Holding>) -> Result<bool> {
        Ok(self.writer.submit(Change::Resize(resize, holdings)).await?.is_resized)
    }

    /// What [`Operation::allocate_each`] would answer now.
    #[cfg(feature = "cluster")]
    pub(crate) async fn dry_run(&self, wanted: &[Option<Value>]) -> Result<Vec<Value>> {
        self.writer.load().await?.0.ranges.take_each(wanted, &mut rand::rng())
    }

    /// Takes this value, from anywhere in the range.
    pub async fn allocate(&self, value: impl Into<Value>) -> Result<()> {
        self.take(Change::Take(vec![Some(value.into())])).await.map(drop)
    }

    /// Takes a random free value, from the [static band](Range::static_band) only if no other is left.
    pub async fn allocate_next(&self) -> Result<Value> {
        Ok(self.allocate_many(1).await?[0])
    }

    /// Takes `count` random free values, or none.
    pub async fn allocate_many(&self, count: usize) -> Result<Vec<Value>> {
        self.take(Change::TakeMany(count)).await
    }

    pub(super) async fn take(&self, change: Change) -> Result<Vec<Value>> {
        Ok(self.writer.submit(change).await?.taken)
    }

    /// Frees a value, and returns whether it did. One that is free or out of range is left alone, and so is one
    /// that the last repair found with several owners.
    ///
    /// Do not repeat a release whose [outcome is unknown](Error::is_outcome_unknown).
    pub async fn release(&self, value: impl Into<Value>) -> Result<bool> {
        Ok(!self.release_many([value.into()]).await?.is_empty())
    }

    /// Frees several values in one write, and returns those that it freed.
    pub async fn release_many(&self, values: impl IntoIterator<Item: Into<Value>>) -> Result<Vec<Value>> {
        let change = Change::Release(values.into_iter().map(Into::into).collect());
        Ok(self.writer.submit(change).await?.freed)
    }

    /// Starts work whose allocations are undone unless it is committed.
    pub fn operation(&self) -> Operation {
        Operation::new(self.clone())
    }

    /// Whether the store has `value` as allocated.
    pub async fn has(&self, value: impl Into<Value>) -> Result<bool> {
        let value = value.into();
        Ok(self.writer.load().await?.0.ranges.has(value))
    }

    /// The values that the store has as allocated, rising.
    pub async fn values(&self) -> Result<Vec<Value>> {
        Ok(self.writer.load().await?.0.ranges.values().collect())
    }

    /// How many values the store has as allocated.
    pub async fn used(&self) -> Result<usize> {
        Ok(self.writer.load().await?.0.ranges.used())
    }

    /// How many it has as free.
    pub async fn free(&self) -> Result<usize> {
        Ok(self.writer.load().await?.0.ranges.free())
    }

    /// Reads the range again, so that the next change starts from what other processes have written.
    pub async fn refresh(&self) -> Result<()> {
        self.writer.load().await.map(drop)
    }

    /// The stored state, and the version to pass to [`create_or_update`](Self::create_or_update).
    pub async fn snapshot(&self) -> Result<(Snapshot, Version)> {
        self.writer.load().await.map(|(record, version)| (record.ranges.first().clone(), version))
    }

    /// The stored state, followed by that of each CIDR that Services have added.
    pub async fn snapshots(&self) -> Result<Vec<Snapshot>> {
        Ok(self.writer.load().await?.0.ranges.into_snapshots())
    }

    /// Restores `snapshot`, which must be of this allocator's range.
    ///
    /// It is a [conflict](Error::Conflict) if the key does not have the `expected` version, even because it was
    /// deleted, or if none is expected and another caller initialized it first.
    pub async fn create_or_update(&self, snapshot: &Snapshot, expected: Option<Version>) -> Result<Version> {
        // What a snapshot does not cover stays: further CIDRs, earlier sizes and shared values.
        let mut record = match self.writer.load().await {
            Ok((record, _)) => record,
            Err(Error::Store(error)) => return Err(error.into()),
            Err(_) => self.writer.empty_record(),
        };
        snapshot.check_range(record.range())?;
        record.ranges.restore_first(snapshot.clone());
        record.unowned_since.clear();
        record.shared.retain(|value| record.ranges.has(*value));
        self.put(record, expected).await
    }

    async fn put(&self, record: Record, expected: Option<Version>) -> Result<Version> {
        let writer = &self.writer;
        match writer.store.put(&writer.key, &record.to_bytes(), expected, None).await {
            Ok(version) => {
                writer.remember(record, version);
                Ok(version)
            }
            Err(error) if error.is_conflict() => Err(Error::Conflict { key: writer.key.clone() }),
            Err(error) => Err(error.into()),
        }
    }
}

impl fmt::Debug for StoredAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredAllocator({} at {})", self.range(), self.writer.key)
    }
}
