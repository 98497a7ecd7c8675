//! The memory and SQLite stores.

use std::{fs, sync::Arc, time::Duration};

use async_trait::async_trait;
use lbaddr::store::{Entry, ErrorKind, MemoryStore, Result, SqliteStore, Store, Version};

use crate::conformance;

#[tokio::test(start_paused = true)]
async fn memory_conforms() {
    let store = Arc::new(MemoryStore::new());
    conformance::check(store.clone(), store).await;
}

#[tokio::test]
async fn sqlite_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let open = || SqliteStore::open(folder.path().join("store.db"));
    let (first, second) = tokio::try_join!(open(), open()).unwrap();
    conformance::check(Arc::new(first), Arc::new(second)).await;
}

/// Checks that a key exists, but not which version it has.
#[derive(Debug, Default)]
struct LastWriterWins(MemoryStore);

#[async_trait]
impl Store for LastWriterWins {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        self.0.get(key).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.0.list(prefix).await
    }

    async fn put(
        &self,
        key: &str,
        value: &[u8],
        expected: Option<Version>,
        ttl: Option<Duration>,
    ) -> Result<Version> {
        let current = self.0.get(key).await?.map(|entry| entry.version);
        self.0.put(key, value, expected.map(|stale| current.unwrap_or(stale)), ttl).await
    }

    async fn delete(&self, key: &str, expected: Version) -> Result<()> {
        self.0.delete(key, expected).await
    }
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "a stale write")]
async fn the_suite_catches_a_store_that_ignores_versions() {
    let store = Arc::new(LastWriterWins::default());
    conformance::check(store.clone(), store).await;
}

#[tokio::test]
async fn a_file_that_is_not_ours_to_write_is_refused_and_left_alone() {
    // SQLite's header has the user version at byte 60 and the application id at byte 68.
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    SqliteStore::open(&path).await.unwrap().put("/k", b"v", None, None).await.unwrap();
    let good = fs::read(&path).unwrap();
    let with = |at: usize, number: u32| [&good[..at], &number.to_be_bytes(), &good[at + 4..]].concat();

    for (bytes, kind, words) in [
        (with(60, 2), ErrorKind::NewerFormat, "format 2, and this release knows only 1; upgrade lbaddr"),
        (with(68, 0), ErrorKind::Damaged, "not an lbaddr store"),
        (b"name: orders\n".to_vec(), ErrorKind::Damaged, "damaged or is not a store"),
        (b"x".to_vec(), ErrorKind::Damaged, "damaged or is not a store"),
        (good[..good.len() / 2].to_vec(), ErrorKind::Damaged, "damaged or is not a store"),
    ] {
        fs::write(&path, &bytes).unwrap();
        let error = SqliteStore::open(&path).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(words) && error.to_string().contains("store.db"), "{error}");
        assert!(fs::read(&path).unwrap() == bytes);
    }
}
