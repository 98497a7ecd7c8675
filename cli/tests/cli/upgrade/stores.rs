//! Ranges and Services that a release stored.

use std::fs;

use lbaddr::store::{SqliteStore, Store};
use serde_json::{Value, json};

use super::{
    Binary::{self, Current, Released},
    FIRST, LAST, RELEASES, Release,
};
use crate::{loopback::Etcd, range::scratch_store, range_resize::node_port_manifest};

const SERVICES: &str = "\
{apiVersion: v1, kind: ServiceList, items: [
  {metadata: {name: plain}, spec: {ports: [{port: 80}]}},
  {metadata: {name: headless}, spec: {clusterIP: None}},
  {metadata: {name: alias}, spec: {type: ExternalName, externalName: db}},
  {metadata: {name: dns, namespace: shop}, spec: {type: NodePort, ipFamilyPolicy: RequireDualStack,
    ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}},
  {metadata: {name: local, finalizers: [example.com/dns]},
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]}}]}";
const SETUP: [(&str, &str); 5] = [
    ("range init v4 10.0.0.0/24", ""),
    ("range init v6 fd00::/118", ""),
    ("range init ports 100-199", ""),
    ("service init --cidr 10.96.0.0/22,fd01::/118", ""),
    ("service apply -f -", SERVICES),
];
/// The first release had none of these.
const RESIZES: [&str; 4] = [
    "range resize v4 10.0.0.0/23",
    "range resize ports 50-199",
    "service resize 29000-32767",
    "service add-cidr 10.97.0.0/24",
];
const READS: [&str; 5] =
    ["range status", "range list v4", "range list v6", "range list ports", "service get -o json"];
const OBJECTS: &str = "/lbaddr/objects/services/default/";

/// Each key, with its value in hexadecimal.
async fn contents(store: &dyn Store) -> Vec<(String, String)> {
    let entries = store.list("").await.unwrap();
    entries.into_iter().map(|entry| (entry.key, hex::encode(entry.value))).collect()
}

fn answers(binary: Binary, place: &str) -> Vec<Value> {
    let repair = binary.on_store(place, "service repair", "");
    let reads = READS.iter().map(|read| json!([read, binary.on_store(place, read, "").ok()]));
    reads.chain([json!(["service repair", repair.status, repair.stdout])]).collect()
}

/// Fills a store, and returns what the release then says of it.
async fn fill(release: Release, place: &str, store: &dyn Store) -> Vec<Value> {
    for (arguments, input) in SETUP {
        Released.on_store(place, arguments, input).ok();
    }
    for name in ["v4", "v6", "ports"] {
        Released.on_store(place, &format!("range allocate {name} --count 20"), "").ok();
    }
    if release != FIRST {
        for resize in RESIZES {
            Released.on_store(place, resize, "").ok();
        }
        // As after a restore from a backup, two Services have one IP. Repair notes that.
        let plain = store.get(&format!("{OBJECTS}plain")).await.unwrap().unwrap().value;
        let twin = str::from_utf8(&plain).unwrap().replace("plain", "twin");
        store.put(&format!("{OBJECTS}twin"), twin.as_bytes(), None, None).await.unwrap();
    }
    answers(Released, place)
}

#[tokio::test]
#[ignore = "records a release; run scripts/record-release"]
async fn record_release() {
    let (release, (_folder, path), etcd) = (Release::being_recorded(), scratch_store(), Etcd::start());
    release.save("store-answers.jsonl", fill(release, &path, &SqliteStore::open(&path).await.unwrap()).await);
    // The last process to close the file moves the log into it.
    Released.on_store(&path, "range status", "").ok();
    fs::copy(&path, release.path("store.db")).unwrap();

    release.save("etcd-answers.jsonl", fill(release, &etcd.store(), &*etcd.connect()).await);
    release.save("etcd.jsonl", contents(&*etcd.connect()).await);
    if release == LAST {
        release.save("written.jsonl", written_by(Released).await);
    }
}

/// The store assigns these anew when its values are copied into it.
fn without_versions(answers: Vec<Value>) -> String {
    let text = json!(answers).to_string();
    Vec::from_iter(text.split(r"\n").filter(|line| !line.contains("resourceVersion"))).join("\n")
}

async fn is_read_left_alone_and_deleted(release: Release, said: Vec<Value>, place: &str, store: &dyn Store) {
    let stored = store.list("").await.unwrap();
    let current = |arguments: &str, input: &str| Current.on_store(place, arguments, input).ok().to_owned();
    current("service apply -f -", SERVICES);
    if release == FIRST {
        SETUP.iter().for_each(|(arguments, input)| _ = current(arguments, input));
    } else {
        RESIZES.iter().for_each(|resize| _ = current(resize, ""));
    }
    assert_eq!(without_versions(answers(Current, place)), without_versions(said), "{release:?}");
    assert_eq!(store.list("").await.unwrap(), stored, "{release:?}");

    current("service apply -f -", &node_port_manifest("new"));
    current("range allocate v4", "");
    for name in ["v4", "v6", "ports"] {
        current(&format!("range release {name} {}", current(&format!("range list {name}"), "")), "");
    }
    current("service apply -f -", &SERVICES.replace("example.com/dns", ""));
    for name in ["plain", "headless", "alias", "shop/dns", "local", "new"] {
        current(&format!("service delete {name}"), "");
    }
    if release != FIRST {
        assert_eq!(current("range list serviceips", "").lines().count(), 1, "the twin keeps the shared IP");
        current("service delete twin", "");
        current("service repair --grace 0s", "");
    }
    let ranges = Current.on_store(place, "range status -o json", "").json();
    assert!(ranges.as_array().unwrap().iter().all(|range| range["used"] == 0), "{ranges}");
    assert_eq!(store.list("/lbaddr/objects/").await.unwrap(), []);
}

#[tokio::test]
async fn a_sqlite_file_of_a_release_is_taken_over() {
    for release in RELEASES {
        let (_folder, path) = scratch_store();
        fs::copy(release.path("store.db"), &path).unwrap();
        let store = SqliteStore::open(&path).await.unwrap();
        is_read_left_alone_and_deleted(release, release.load("store-answers.jsonl"), &path, &store).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/interop"]
async fn an_etcd_of_a_release_is_taken_over() {
    for release in RELEASES {
        let etcd = Etcd::start();
        let store = etcd.connect();
        for (key, value) in release.load::<(String, String)>("etcd.jsonl") {
            store.put(&key, &hex::decode(value).unwrap(), None, None).await.unwrap();
        }
        is_read_left_alone_and_deleted(release, release.load("etcd-answers.jsonl"), &etcd.store(), &*store)
            .await;
    }
}

/// What is in a store after each of some commands that leave nothing to chance.
async fn written_by(binary: Binary) -> Vec<Value> {
    let web = "{apiVersion: v1, kind: Service, metadata: {name: web, finalizers: [example.com/dns]},
        spec: {type: NodePort, clusterIP: 10.0.0.9, ports: [{port: 80, nodePort: 30011}]}}";
    let (_folder, path) = scratch_store();
    let mut written = Vec::new();
    for arguments in [
        "range init vips 192.0.2.80/28",
        "range allocate vips 192.0.2.85",
        "range resize vips 192.0.2.64/27",
        "service init --cidr 10.0.0.8/29 --node-ports 30010-30015",
        "service apply -f -",
        "service resize 10.0.0.0/28",
        "service resize 30000-30015",
        "service add-cidr 10.1.0.0/24",
        "service remove-cidr 10.1.0.0/24",
    ] {
        binary.on_store(&path, arguments, web).ok();
        let entries = SqliteStore::open(&path).await.unwrap().list("").await.unwrap();
        let values = entries.into_iter().map(|entry| match serde_json::from_slice::<Value>(&entry.value) {
            Ok(mut object) => {
                object["metadata"]["uid"].take();
                object["metadata"]["creationTimestamp"].take();
                (entry.key, object)
            }
            Err(_) => (entry.key, hex::encode(entry.value).into()),
        });
        written.push(json!([arguments, Vec::from_iter(values)]));
    }
    written
}

/// So an older program on the same store reads, serves or refuses our values exactly as it does the release's.
#[tokio::test]
async fn stores_get_the_same_bytes_as_from_the_last_release() {
    assert_eq!(written_by(Current).await, LAST.load::<Value>("written.jsonl"));
}
