//! Ties allocations and releases to the write that records their owner.

use std::mem::take;

use super::{Result, StoredAllocator, Value, record::Change};

/// Multi-step work on a [`StoredAllocator`]. Allocations take effect at once, and are undone unless the work is
/// committed. Releases wait for the commit.
///
/// ```
/// # use std::sync::Arc;
/// # use lbaddr::{range::StoredAllocator, store::{MemoryStore, Store}};
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let store = Arc::new(MemoryStore::new());
/// # let ports = StoredAllocator::new(store.clone(), "/ports", "30000-32767".parse()?);
/// # ports.initialize().await?;
/// let mut operation = ports.operation();
/// let port = operation.allocate_next().await?;
///
/// operation.keep_if_dropped();
/// match store.put("/owners/web", port.to_string().as_bytes(), None, None).await {
///     Ok(_) => operation.commit().await?,
///     // The owner may exist, so the port stays taken. If it does not, repair frees the port.
///     Err(error) if error.is_outcome_unknown() => drop(operation),
///     Err(_) => operation.roll_back().await?,
/// }
/// # assert!(ports.has(port).await?);
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping an operation undoes its allocations"]
pub struct Operation {
    allocator: StoredAllocator,
    allocated: Vec<Value>,
    to_release: Vec<Value>,
    keeps_if_dropped: bool,
}

impl Operation {
    pub(super) fn new(allocator: StoredAllocator) -> Self {
        Self { allocator, allocated: Vec::new(), to_release: Vec::new(), keeps_if_dropped: false }
    }

    /// Takes this value now.
    pub async fn allocate(&mut self, value: impl Into<Value>) -> Result<()> {
        self.allocate_each(&[Some(value.into())]).await.map(drop)
    }

    /// Takes a random free value now.
    pub async fn allocate_next(&mut self) -> Result<Value> {
        Ok(self.allocate_each(&[None]).await?[0])
    }

    /// Takes each named value, and a random one for each `None`, in one write: all or none.
    pub async fn allocate_each(&mut self, wanted: &[Option<Value>]) -> Result<Vec<Value>> {
        let values = self.allocator.take(Change::Take(wanted.into())).await?;
        self.allocated.extend(&values);
        Ok(values)
    }

    /// Queues values to be freed by the commit. Call it while their owner still holds them.
    ///
    /// It reads the range and withdraws repair's note that one has no owner. Otherwise repair could free it
    /// between the owner's write and the commit, and the commit would then free it under its next holder.
    /// A value that is not allocated, or that repair found with several owners, is not queued.
    pub async fn release(&mut self, values: impl IntoIterator<Item: Into<Value>>) -> Result<()> {
        let change = Change::PrepareRelease(values.into_iter().map(Into::into).collect());
        self.to_release.extend(self.allocator.writer.submit(change).await?.releasable);
        Ok(())
    }

    /// The values taken so far.
    pub fn allocated(&self) -> &[Value] {
        &self.allocated
    }

    /// The values that the commit will free.
    pub fn to_release(&self) -> &[Value] {
        &self.to_release
    }

    /// From now on, dropping the operation frees nothing.
    ///
    /// Call it just before the owner is written: if the task is cancelled during that write, it may still land.
    pub fn keep_if_dropped(&mut self) {
        self.keeps_if_dropped = true;
    }

    /// Keeps the allocations and performs the releases. The allocations stay even if that fails.
    pub async fn commit(mut self) -> Result<()> {
        self.keep_if_dropped();
        let values = take(&mut self.to_release);
        self.free(values).await
    }

    /// Frees the allocations and forgets the releases. Dropping does the same in the background.
    pub async fn roll_back(mut self) -> Result<()> {
        let values = take(&mut self.allocated);
        self.free(values).await
    }

    async fn free(&self, values: Vec<Value>) -> Result<()> {
        if values.is_empty() { Ok(()) } else { self.allocator.release_many(values).await.map(drop) }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.keeps_if_dropped || self.allocated.is_empty() {
            return;
        }
        let values = take(&mut self.allocated);
        let released = self.allocator.writer.submit(Change::Release(values.clone()));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                if let Err(error) = released.await {
                    tracing::warn!(?values, "values may stay allocated until a repair: {error}");
                }
            });
        }
    }
}
