//! What every store must do. The command line's tests run this same file on etcd.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use lbaddr::store::{Entry, ErrorKind, Result, Store, Version};

const HOUR: Duration = Duration::from_secs(3600);

/// `first` and `second` are two connections to one empty store.
pub(crate) async fn check(first: Arc<dyn Store>, second: Arc<dyn Store>) {
    writes_need_the_current_version(&*first).await;
    bytes_and_keys_are_kept_exactly(&*first, &*second).await;
    a_long_list_is_complete(&*first).await;
    limits_are_enforced(&*first).await;
    racing_writers_lose_no_update([&*first, &*second]).await;
    keys_expire(&*first, &*second).await;
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

async fn keys(store: &dyn Store, prefix: &str) -> Vec<String> {
    store.list(prefix).await.unwrap().into_iter().map(|entry| entry.key).collect()
}

async fn writes_need_the_current_version(store: &dyn Store) {
    const CONFLICT: Option<ErrorKind> = Some(ErrorKind::Conflict);
    assert_eq!(store.get("/k").await.unwrap(), None);
    for absent in [0, 1, u64::MAX].map(Version::from) {
        assert_eq!(kind(store.put("/k", b"x", Some(absent), None).await), CONFLICT);
        assert_eq!(kind(store.delete("/k", absent).await), CONFLICT);
    }

    let first = store.put("/k", b"1", None, None).await.unwrap();
    assert_eq!(kind(store.put("/k", b"x", None, None).await), CONFLICT);
    let second = store.put("/k", b"2", Some(first), None).await.unwrap();
    assert_eq!(kind(store.put("/k", b"x", Some(first), None).await), CONFLICT, "a stale write");
    assert_eq!(kind(store.delete("/k", first).await), CONFLICT);
    assert_eq!(store.get("/k").await.unwrap(), Some(Entry::new("/k", b"2".into(), second, None)));

    store.delete("/k", second).await.unwrap();
    assert_eq!(store.get("/k").await.unwrap(), None);
    assert_eq!(kind(store.put("/k", b"x", Some(second), None).await), CONFLICT);
    let third = store.put("/k", b"3", None, None).await.unwrap();
    assert!(first < second && second < third);
}

async fn bytes_and_keys_are_kept_exactly(writer: &dyn Store, reader: &dyn Store) {
    let names = ["/p", "/p/", "/p/%", "/p/'; --", "/p/A", "/p/a", "/p/a\0b", "/p/é", "/p/\u{10ffff}", "/p0"];
    let every_byte: Vec<u8> = (0..=255).collect();
    for (index, name) in names.iter().enumerate().rev() {
        writer.put(name, &every_byte[..index * 28], None, None).await.unwrap();
    }
    for (index, name) in names.iter().enumerate() {
        assert_eq!(reader.get(name).await.unwrap().unwrap().value, every_byte[..index * 28]);
    }
    assert_eq!(keys(reader, "/p/").await, names[1..9]);
    assert_eq!(keys(reader, "/p/%").await, ["/p/%"]);
    assert_eq!(keys(reader, "/p/a").await, ["/p/a", "/p/a\0b"]);
    assert_eq!(keys(reader, "/p/_").await, [""; 0]);
    assert_eq!(keys(reader, "").await[1..], names);
}

async fn a_long_list_is_complete(store: &dyn Store) {
    let names: Vec<_> = (0..1100).map(|index| format!("/many/{index:04}")).collect();
    for batch in names.chunks(100) {
        let written = join_all(batch.iter().map(|name| store.put(name, b"", None, None))).await;
        assert!(written.iter().all(Result::is_ok));
    }
    assert_eq!(keys(store, "/many/").await, names);
}

async fn limits_are_enforced(store: &dyn Store) {
    const INVALID: Option<ErrorKind> = Some(ErrorKind::Invalid);
    let (longest_key, largest_value) = ("k".repeat(1024), vec![7; 1 << 20]);
    store.put(&longest_key, &largest_value, None, None).await.unwrap();
    assert!(store.get(&longest_key).await.unwrap().unwrap().value == largest_value);

    assert_eq!(kind(store.get("").await), INVALID);
    assert_eq!(kind(store.put(&(longest_key + "k"), b"", None, None).await), INVALID);
    assert_eq!(kind(store.put("/big", &vec![7; (1 << 20) + 1], None, None).await), INVALID);
    assert_eq!(kind(store.put("/long", b"", None, Some(Duration::MAX)).await), INVALID);
}

async fn racing_writers_lose_no_update(stores: [&dyn Store; 2]) {
    let creators = join_all((0..8).map(|writer| stores[writer % 2].put("/log", b"", None, None))).await;
    assert_eq!(creators.iter().filter(|created| created.is_ok()).count(), 1);

    let append = async |writer: u8| {
        let store = stores[usize::from(writer % 2)];
        loop {
            let Entry { mut value, version, .. } = store.get("/log").await.unwrap().unwrap();
            tokio::task::yield_now().await;
            value.push(writer);
            match store.put("/log", &value, Some(version), None).await {
                Ok(_) => break,
                Err(error) => assert!(error.is_conflict(), "{error}"),
            }
        }
    };
    join_all((0..16).map(append)).await;
    let mut log = stores[0].get("/log").await.unwrap().unwrap().value;
    log.sort_unstable();
    assert_eq!(log, Vec::from_iter(0..16));
}

async fn keys_expire(writer: &dyn Store, reader: &dyn Store) {
    let brief = Some(Duration::from_secs(3));
    let pardoned = writer.put("/ttl/pardoned", b"", None, brief).await.unwrap();
    writer.put("/ttl/pardoned", b"", Some(pardoned), None).await.unwrap();
    writer.put("/ttl/zero", b"", None, Some(Duration::ZERO)).await.unwrap();
    writer.put("/ttl/hour", b"", None, Some(HOUR)).await.unwrap();
    let expired = writer.put("/ttl/brief", b"", None, brief).await.unwrap();

    for _ in 0..600 {
        if reader.get("/ttl/brief").await.unwrap().is_none() {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let left = reader.list("/ttl/").await.unwrap();
    assert_eq!(keys(reader, "/ttl/").await, ["/ttl/hour", "/ttl/pardoned", "/ttl/zero"]);
    assert!(left[0].ttl.is_some_and(|ttl| HOUR / 2 < ttl && ttl < HOUR), "{left:?}");
    assert_eq!((left[1].ttl, left[2].ttl), (None, None));

    assert_eq!(kind(writer.put("/ttl/brief", b"", Some(expired), None).await), Some(ErrorKind::Conflict));
    writer.put("/ttl/brief", b"", None, None).await.unwrap();
}
