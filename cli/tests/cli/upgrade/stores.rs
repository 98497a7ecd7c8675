//! Ranges and Services, in stores that both binaries use.

use std::sync::Arc;

use lbaddr::store::{SqliteStore, Store};

use super::Binary::{Current, Released};
use crate::{
    loopback::Etcd,
    range::{assert_sound, scratch_store},
    range_resize::node_port_manifest,
};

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
    ("range init v6 fd00::/112", ""),
    ("range init ports 100-199", ""),
    ("service init --cidr 10.96.0.0/16,fd01::/112", ""),
    ("service apply -f -", SERVICES),
];
const READS: [&str; 6] = [
    "range status",
    "range list v4",
    "range list v6",
    "range list ports",
    "service get -o json",
    "service repair",
];

async fn what_the_release_stored_is_read_left_alone_and_deleted(
    place: &str,
    open: impl AsyncFn() -> Arc<dyn Store>,
) {
    for (arguments, input) in SETUP {
        Released.on_store(place, arguments, input).ok();
    }
    for name in ["v4", "v6", "ports"] {
        Released.on_store(place, &format!("range allocate {name} --count 20"), "").ok();
    }
    let store = open().await;
    let stored = store.list("").await.unwrap();
    let current = |arguments: &str, input: &str| Current.on_store(place, arguments, input).ok().to_owned();
    let assert_both_read_the_same = || {
        for read in READS {
            assert_eq!(current(read, ""), Released.on_store(place, read, "").ok(), "{read}");
        }
    };
    for (arguments, input) in SETUP {
        current(arguments, input);
    }
    assert_both_read_the_same();
    assert_eq!(store.list("").await.unwrap(), stored);

    // Without the newer commands, the release can still read what this binary writes.
    current("service apply -f -", &node_port_manifest("new"));
    current("range allocate v4", "");
    assert_both_read_the_same();

    for name in ["v4", "v6", "ports"] {
        current(&format!("range release {name} {}", current(&format!("range list {name}"), "")), "");
    }
    current("service apply -f -", &SERVICES.replace("example.com/dns", ""));
    for name in ["plain", "headless", "alias", "shop/dns", "local", "new"] {
        current(&format!("service delete {name}"), "");
    }
    let ranges = Current.on_store(place, "range status -o json", "").json();
    assert!(ranges.as_array().unwrap().iter().all(|range| range["used"] == 0), "{ranges}");
    assert_eq!(store.list("/lbaddr/objects/").await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs the released binary; run scripts/compat"]
async fn a_sqlite_file_of_the_release_is_taken_over() {
    let (_folder, path) = scratch_store();
    let open = async || Arc::new(SqliteStore::open(&path).await.unwrap()) as _;
    what_the_release_stored_is_read_left_alone_and_deleted(&path, open).await;
}

#[tokio::test]
#[ignore = "needs etcd and the released binary; run scripts/compat"]
async fn an_etcd_of_the_release_is_taken_over() {
    let etcd = Etcd::start();
    what_the_release_stored_is_read_left_alone_and_deleted(&etcd.store(), async || etcd.connect() as _).await;
}

#[test]
#[ignore = "needs the released binary; run scripts/compat"]
fn the_release_hands_out_only_the_free_values_of_a_resized_range() {
    let (_folder, store) = scratch_store();
    let released = |arguments| Released.on_store(&store, arguments, "");
    released("range init vips 192.0.2.80/28").ok();
    let first = released("range allocate vips --count 10");
    Current.on_store(&store, "range resize vips 192.0.2.64/27", "").ok();
    let rest = released("range allocate vips --count 20");
    released("range allocate vips").fails(1, &["is full"]);
    let taken: Vec<_> = first.ok().lines().chain(rest.ok().lines()).map(String::from).collect();
    assert_sound(&taken, Current.on_store(&store, "range list vips", "").ok());
    released("range init vips 192.0.2.80/28").fails(1, &["exists as 192.0.2.64/27"]);
}

#[test]
#[ignore = "needs the released binary; run scripts/compat"]
fn the_release_serves_resized_service_ranges_and_refuses_added_cidrs() {
    let (_folder, store) = scratch_store();
    let current = |arguments| Current.on_store(&store, arguments, "").ok().to_owned();
    let create = |names: std::ops::Range<u8>| {
        let manifests: String = names.map(|index| node_port_manifest(&format!("s{index}"))).collect();
        Released.on_store(&store, "service apply -f -", &manifests)
    };
    Released.on_store(&store, "service init --cidr 10.0.0.8/29 --node-ports 30010-30015", "").ok();
    create(0..6).ok();
    current("service resize 10.0.0.0/28");
    current("service resize 30000-30015");
    create(6..13).ok();

    current("service add-cidr 10.1.0.0/24");
    let ranges = current("range status");
    create(13..14).fails(1, &["lbaddr/v2", "this release reads only"]);
    for arguments in ["service delete s0", "service repair", "service init --cidr 10.0.0.0/28"] {
        Released.on_store(&store, arguments, "").fails(1, &["this release reads only"]);
    }
    assert_eq!(current("range status"), ranges);

    current("service remove-cidr 10.1.0.0/24");
    create(13..14).ok();
    create(14..15).fails(1, &["is full"]);
    assert_eq!(current("service repair"), "serviceips: in order\nservicenodeports: in order");
}
