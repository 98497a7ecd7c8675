//! What earlier releases stored must open and mean the same. Never regenerate these fixtures; add new ones.

use std::{fs, sync::Arc, time::Duration};

use lbaddr::{
    cluster::{Effect, Services},
    range::{Snapshot, StoredAllocator},
    store::{MemoryStore, SqliteStore, Store},
};
use serde_json::json;

use crate::{
    plane::{name, ranges, values_of},
    support::{fixture, value},
};

/// As they are in etcd, and in the SQLite file.
const VALUES: [(&str, &str); 5] = [
    ("/lbaddr/ranges/vips", "vips.bin"),
    ("/lbaddr/ranges/serviceips", "serviceips.bin"),
    ("/lbaddr/ranges/secondaryserviceips", "secondaryserviceips.bin"),
    ("/lbaddr/ranges/servicenodeports", "servicenodeports.bin"),
    ("/lbaddr/objects/services/shop/web", "web.json"),
];

fn frozen(file: &str) -> Vec<u8> {
    fs::read(fixture("values-v1").join(file)).unwrap()
}

async fn assert_means_the_same(store: Arc<dyn Store>) {
    let vips = StoredAllocator::open(store.clone(), "/lbaddr/ranges/vips").await.unwrap();
    assert_eq!(
        (vips.range().to_string(), vips.values().await),
        ("192.168.0.0/28".into(), Ok(vec![value("192.168.0.9")]))
    );

    let services = Services::open(store).await.unwrap();
    assert_eq!(*services.ranges(), ranges(&["10.0.0.0/28", "fd00::/124"]));
    let mut web = services.get(&name("shop/web")).await.unwrap();
    assert_eq!(Vec::from_iter(values_of(&web)), ["10.0.0.5", "30001", "30002", "fd00::5"]);
    assert_eq!(services.update(web.clone()).await.unwrap().effect, Effect::Unchanged);

    // A repair noted these leaks in 2023.
    let reports = services.repair(Duration::from_hours(24)).await.unwrap();
    let freed: Vec<_> = reports.iter().map(|(_, report)| &report.freed).collect();
    assert_eq!(json!(freed), json!([["10.0.0.6"], ["fd00::6"], [30008, 30009]]));
    assert!(reports.iter().all(|(_, report)| report.restored.is_empty()));

    // The finalizer is known to have come from a manifest.
    web.metadata.finalizers = None;
    assert_eq!(services.apply(web).await.unwrap().object.metadata.finalizers, None);
}

#[tokio::test]
async fn values_of_the_first_format() {
    let store = Arc::new(MemoryStore::new());
    for (key, file) in VALUES {
        store.put(key, &frozen(file), None, None).await.unwrap();
    }
    assert_means_the_same(store).await;
    assert_eq!(Snapshot::decode(&frozen("vips.bin")).unwrap().to_protobuf(), frozen("vips.bin"));
}

#[tokio::test]
async fn a_sqlite_file_of_the_first_format() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture("store-v1.db"), folder.path().join("store.db")).unwrap();
    let store = Arc::new(SqliteStore::open(folder.path().join("store.db")).await.unwrap());

    assert_eq!(store.get("/expired").await.unwrap(), None);
    assert!(store.get("/expires-in-2100").await.unwrap().unwrap().ttl.is_some());
    let newest = store.list("").await.unwrap().iter().map(|entry| entry.version).max();
    assert!(store.put("/new", b"", None, None).await.ok() > newest);
    assert_means_the_same(store).await;
}
