//! A versioned key-value store, under the range allocators and the object registry.
//!
//! [`MemoryStore`] is for tests. `SqliteStore` (feature `sqlite`) serves the processes of one machine, and
//! `EtcdStore` (feature `etcd`) those of many.
//!
//! ```
//! use lbaddr::store::{ErrorKind, MemoryStore, Store};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> lbaddr::store::Result<()> {
//! let store = MemoryStore::new();
//! let first = store.put("/leader", b"a", None, None).await?;
//! store.put("/leader", b"b", Some(first), None).await?;
//!
//! let late = store.put("/leader", b"c", Some(first), None).await;
//! assert_eq!(late.unwrap_err().kind(), ErrorKind::Conflict);
//! # Ok(()) }
//! ```

mod contention;
mod error;
#[cfg(feature = "etcd")]
mod etcd;
mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::{
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;

pub(crate) use self::contention::Contention;
#[cfg(feature = "etcd")]
pub use self::etcd::{EtcdStore, EtcdStoreBuilder};
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteStore;
pub use self::{
    error::{Error, ErrorKind, Result},
    memory::MemoryStore,
};

const MAX_KEY_BYTES: usize = 1024;
/// etcd refuses requests over 1.5 MiB unless it is told otherwise.
const MAX_VALUE_BYTES: usize = 1024 * 1024;
const MAX_TTL_DAYS: u64 = 3650;

/// Keys and values, changed only by compare-and-swap.
///
/// Every read sees every write that was acknowledged before it began. A key has 1 to 1,024 bytes, a value at
/// most 1 MiB, and a TTL is at most ten years. A write whose future is dropped may still land.
#[async_trait]
pub trait Store: fmt::Debug + Send + Sync {
    /// Reads one key.
    async fn get(&self, key: &str) -> Result<Option<Entry>>;

    /// Reads the keys that start with `prefix`, in byte order, as they all were at one instant.
    async fn list(&self, prefix: &str) -> Result<Vec<Entry>>;

    /// Writes `value` if the key has the `expected` version, or is absent and none is expected.
    ///
    /// The key is deleted once `ttl` has passed, which a store may round up. With no TTL, or zero, it stays.
    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<Version>,
        ttl: Option<Duration>,
    ) -> Result<Version>;

    /// Deletes the key if it has the `expected` version.
    async fn delete(&self, key: &str, expected: Version) -> Result<()>;
}

/// Names one write. A store never uses a version twice, even for a key that was deleted in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(u64);

impl From<u64> for Version {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Version> for u64 {
    fn from(version: Version) -> Self {
        version.0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A key and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The whole key.
    pub key: String,
    /// The stored bytes.
    pub value: Vec<u8>,
    /// The write that stored them.
    pub version: Version,
    /// The time left, which is never zero, if the key expires.
    pub ttl: Option<Duration>,
}

impl Entry {
    /// An entry, for implementations of [`Store`] to return.
    pub fn new(key: impl Into<String>, value: Vec<u8>, version: Version, ttl: Option<Duration>) -> Self {
        Self { key: key.into(), value, version, ttl }
    }
}

fn check_key(key: &str) -> Result<()> {
    if (1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Invalid, format!("a key has 1 to {MAX_KEY_BYTES} bytes, not {}", key.len())))
}

/// Applies the limits that all stores share, and returns the TTL that counts.
pub(crate) fn check_put(key: &str, value: &[u8], ttl: Option<Duration>) -> Result<Option<Duration>> {
    check_key(key)?;
    let excess = if value.len() > MAX_VALUE_BYTES {
        format!("the value of {key} is larger than {} MiB", MAX_VALUE_BYTES >> 20)
    } else if ttl > Some(Duration::from_hours(24 * MAX_TTL_DAYS)) {
        format!("the TTL of {key} is longer than {MAX_TTL_DAYS} days")
    } else {
        return Ok(ttl.filter(|ttl| !ttl.is_zero()));
    };
    Err(Error::new(ErrorKind::Invalid, excess))
}

/// Locks state that no panic can leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
