//! The store on etcd v3.

mod builder;
mod members;
mod messages;

use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

pub use self::builder::EtcdStoreBuilder;
use self::{
    members::Members,
    messages::{
        Compare, Delete, GrantLease, KeyValue, Put, Range, ReadLease, TARGET_MOD_REVISION, Txn, Write,
    },
};
use super::{Entry, Error, Result, Store, Version, check_key, check_put};

const PAGE_KEYS: i64 = 1000;
const LEASE_READS_AT_ONCE: usize = 16;

/// A [`Store`] on an etcd cluster. A version is the key's mod revision.
///
/// Calls go to one member until it fails, and then to whichever other answers first. A read is repeated there.
/// A write is repeated only if it was never sent; otherwise its outcome is unknown.
///
/// ```
/// let store = lbaddr::store::EtcdStore::builder(["etcd-0:2379", "etcd-1:2379", "etcd-2:2379"])
///     .timeout(std::time::Duration::from_secs(5))
///     .build()?;
/// # Ok::<(), lbaddr::store::Error>(())
/// ```
#[derive(Debug)]
pub struct EtcdStore {
    members: Members,
}

impl EtcdStore {
    /// Starts from the members' addresses, each `HOST:PORT`.
    pub fn builder(endpoints: impl IntoIterator<Item: Into<String>>) -> EtcdStoreBuilder {
        EtcdStoreBuilder::new(endpoints.into_iter().map(Into::into).collect())
    }

    async fn entry(&self, stored: KeyValue) -> Result<Entry> {
        let mut ttl = None;
        if stored.lease != 0 {
            let lease = self.members.call(&stored.key, ReadLease { id: stored.lease }).await?;
            // etcd rounds down, and says -1 of a lease that has just run out.
            ttl = Some(Duration::from_secs(lease.seconds.max(1).unsigned_abs()));
        }
        let version = Version(stored.mod_revision.cast_unsigned());
        Ok(Entry::new(String::from_utf8_lossy(&stored.key), stored.value, version, ttl))
    }

    async fn swap(&self, key: &str, expected: Option<Version>, write: Write) -> Result<Version> {
        // To etcd, revision zero means an absent key; to us it is a version that no key has.
        if expected == Some(Version(0)) {
            return Err(Error::conflict(key));
        }
        let mod_revision = Some(expected.map_or(0, u64::from));
        let compare = Compare { target: TARGET_MOD_REVISION, key: key.into(), mod_revision };
        let reply = self.members.call(key.as_bytes(), Txn { compare, success: write }).await?;
        if reply.succeeded {
            Ok(Version(reply.header.revision.cast_unsigned()))
        } else {
            Err(Error::conflict(key))
        }
    }
}

#[async_trait]
impl Store for EtcdStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        check_key(key)?;
        let mut reply =
            self.members.call(key.as_bytes(), Range { key: key.into(), ..Range::default() }).await?;
        match reply.kvs.pop() {
            Some(stored) => self.entry(stored).await.map(Some),
            None => Ok(None),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        // etcd has no empty key, and no UTF-8 text has the byte 0xff.
        let key = if prefix.is_empty() { vec![0] } else { prefix.into() };
        let range_end = [prefix.as_bytes(), &[0xff]].concat();
        let mut request = Range { key, range_end, limit: PAGE_KEYS, ..Range::default() };
        let mut found = Vec::new();
        loop {
            let page = self.members.call(&request.key, request.clone()).await?;
            let next = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
            found.extend(page.kvs);
            let Some(next) = next else { break };
            request.key = next;
            if request.revision == 0 {
                request.revision = page.header.revision;
            }
        }
        stream::iter(found).map(|stored| self.entry(stored)).buffered(LEASE_READS_AT_ONCE).try_collect().await
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<Version>,
        ttl: Option<Duration>,
    ) -> Result<Version> {
        let mut put = Put { key: key.into(), value: value.into(), lease: 0 };
        if let Some(ttl) = check_put(key, value, ttl)? {
            let seconds = ttl.as_nanos().div_ceil(1_000_000_000) as i64;
            put.lease = self.members.call(key.as_bytes(), GrantLease { seconds }).await?.id;
        }
        self.swap(key, expected, Write { put: Some(put), delete: None }).await
    }

    async fn delete(&self, key: &str, expected: Version) -> Result<()> {
        check_key(key)?;
        let write = Write { put: None, delete: Some(Delete { key: key.into() }) };
        self.swap(key, Some(expected), write).await.map(drop)
    }
}
