//! `lbaddr service`, and the master endpoints on a real API server.

use std::{fs, sync::Arc};

use lbaddr::{
    cluster::{Effect, EndpointsApi, ErrorKind, MasterCountReconciler},
    range::StoredAllocator,
    store::{SqliteStore, Store},
};
use serde_json::json;

use crate::{
    loopback::{self, ApiServer, Etcd, capture},
    range::{assert_sound, command_on, from_workers, on, scratch_store},
    support::{Ran, run, run_with_input},
};

const INIT: &str = "service init --cidr 10.0.0.0/24,fd00::/120 --node-ports 30000-30099";
const APP: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop, finalizers: [example.com/dns]}
spec: {type: NodePort, clusterIP: 10.0.0.5, ports: [{port: 80, nodePort: 30005}]}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {ipFamilyPolicy: RequireDualStack, ports: [{port: 5432}]}
";

fn apply(store: &str, flags: &str, manifest: &str) -> Ran {
    run_with_input(&mut command_on(store, &format!("service apply -f -{flags}")), manifest.as_bytes())
}

fn manifest(name: &str, node_port: u16) -> String {
    let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": node_port}]});
    format!(
        "---\n{}\n",
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    )
}

async fn services_are_applied_repaired_and_deleted(place: &str, store: Arc<dyn Store>) {
    let everything = async || store.list("").await.unwrap();
    apply(place, "", APP).fails(1, &["lbaddr service init"]);
    on(place, INIT).ok();
    let empty = everything().await;
    on(place, INIT).ok();
    on(place, "service init --cidr 10.1.0.0/24").fails(1, &["serviceips is 10.0.0.0/24, not 10.1.0.0/24"]);
    assert!(
        apply(place, " --dry-run", APP)
            .ok()
            .starts_with("shop/web created 10.0.0.5 80:30005/TCP (dry run)\n")
    );
    assert_eq!(everything().await, empty);

    let created = apply(place, " -o json", APP);
    assert!(created.stderr.contains("skipped Deployment web (apps/v1)"));
    assert_eq!(created.json()["items"][0], on(place, "service get shop/web -o json").json());
    assert_eq!(on(place, "service get db -o json").json()["spec"]["ipFamilies"], json!(["IPv4", "IPv6"]));
    let before = everything().await;
    for again in [APP, on(place, "service get -o json").ok()] {
        assert_eq!(apply(place, "", again).ok().matches(" unchanged ").count(), 2);
    }
    assert_eq!(everything().await, before);

    let partly = apply(place, "", &(manifest("clash", 30005) + &manifest("fine", 30006)));
    partly.fails(1, &["Service default/clash: spec.ports[0].nodePort: 30005 is already allocated"]);
    assert!(partly.stdout.starts_with("default/fine created"));

    let ports = StoredAllocator::open(store.clone(), "/lbaddr/ranges/servicenodeports").await.unwrap();
    ports.allocate(30001).await.unwrap();
    ports.release(30006).await.unwrap();
    let repair =
        |flags: &str| on(place, &format!("service repair -o json{flags}")).json()["servicenodeports"].take();
    let first = repair(" --grace 1ms");
    assert_eq!((&first["restored"], &first["waiting"]), (&json!([30006]), &json!([30001])));
    assert_eq!(repair("")["waiting"], json!([30001]));
    assert_eq!(repair(" --grace 1ms")["freed"], json!([30001]));

    assert_eq!(on(place, "service delete fine").ok(), "default/fine deleted");
    assert_eq!(on(place, "service delete shop/web").ok(), "shop/web terminating, held by example.com/dns");
    assert!(
        on(place, "service get shop/web")
            .ok()
            .ends_with("shop/web  NodePort (terminating)  10.0.0.5    80:30005/TCP")
    );
    on(place, "range release servicenodeports 30005").fails(1, &["belongs to Services"]);
    assert_eq!(on(place, "range list servicenodeports").ok(), "30005");
    assert!(
        apply(place, "", &APP.replace(", finalizers: [example.com/dns]", ""))
            .ok()
            .starts_with("shop/web deleted")
    );
    assert_eq!(on(place, "range list servicenodeports").ok(), "");
    on(place, "service get shop/web").fails(1, &["Service shop/web: not found"]);

    let taken = from_workers(4, || {
        let created =
            |_| apply(place, " -o json", &manifest(&format!("s{}", rand::random::<u64>()), 0)).json();
        (0..5).map(created).map(|service| service["spec"]["ports"][0]["nodePort"].to_string()).collect()
    });
    assert_sound(&taken, on(place, "range list servicenodeports").ok());
}

#[tokio::test]
async fn services_live_in_sqlite() {
    let (_folder, path) = scratch_store();
    services_are_applied_repaired_and_deleted(&path, Arc::new(SqliteStore::open(&path).await.unwrap())).await;
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/interop"]
async fn services_live_in_etcd() {
    let etcd = Etcd::start();
    services_are_applied_repaired_and_deleted(&etcd.store(), etcd.connect()).await;
}

#[test]
fn a_mistake_in_any_file_stops_everything() {
    let (folder, store) = scratch_store();
    on(&store, INIT).ok();
    let apply_folder = || run(command_on(&store, "service apply -f .").current_dir(folder.path()));
    apply_folder().fails(2, &["nothing to apply"]);
    fs::write(folder.path().join("a.yaml"), manifest("a", 30001) + &manifest("a", 30002)).unwrap();
    fs::write(folder.path().join("b.yml"), manifest("b", 0).replace("nodePort", "nodeport")).unwrap();
    apply_folder().fails(2, &["b.yml:2: spec.ports[0].nodeport is not a field"]);
    assert_eq!(on(&store, "service get -o json").json()["items"], json!([]));

    fs::remove_file(folder.path().join("b.yml")).unwrap();
    apply_folder().fails(0, &["default/a is given more than once"]);
    assert!(apply_folder().ok().ends_with("80:30002/TCP") && apply_folder().ok().contains("unchanged"));
    on(&store, "service get a/b/c").fails(2, &["metadata.name"]);
    on(&store, "service init --cidr 10.0.0.0/30").fails(2, &["at least 8 addresses"]);
    assert!(!apply(&store, "", &manifest("\u{1b}[2J", 0)).stderr.contains('\u{1b}'));
}

#[tokio::test]
async fn repair_fails_while_two_services_share_a_value() {
    let (_folder, path) = scratch_store();
    on(&path, INIT).ok();
    apply(&path, "", &manifest("a", 30001)).ok();
    let store = Arc::new(SqliteStore::open(&path).await.unwrap());
    StoredAllocator::open(store, "/lbaddr/ranges/servicenodeports")
        .await
        .unwrap()
        .release(30001)
        .await
        .unwrap();
    apply(&path, "", &manifest("b", 30001)).ok();

    let repaired = on(&path, "service repair");
    repaired.fails(1, &["shared"]);
    assert!(repaired.stdout.contains("servicenodeports: 30001 is shared by default/a, default/b"));
}

#[test]
#[ignore = "needs etcd, kube-apiserver and kubectl; run scripts/interop"]
fn what_kubectl_prints_is_applied_with_the_same_values() {
    let (server, (_folder, store)) = (ApiServer::start(&[]), scratch_store());
    capture(server.kubectl().args([
        "create",
        "service",
        "loadbalancer",
        "web",
        "--tcp=80:http,443",
        "--save-config",
    ]))
    .unwrap();
    let export = |format| {
        capture(server.kubectl().args(["get", "services", "--show-managed-fields", "-o", format])).unwrap()
    };
    on(&store, "service init --cidr 10.0.0.0/24").ok();

    let ours = apply(&store, " -o json", &export("yaml")).json();
    let theirs: serde_json::Value = serde_json::from_str(&export("json")).unwrap();
    for index in 0..2 {
        assert!(ours["items"][index]["spec"].is_object());
        assert_eq!(ours["items"][index]["spec"], theirs["items"][index]["spec"]);
    }
    assert_eq!(apply(&store, "", &export("json")).ok().matches(" unchanged ").count(), 2);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl; run scripts/interop"]
async fn replicas_announce_themselves_on_a_real_api_server() {
    let mut server = ApiServer::start(&[]);
    let client = server.client().await;
    let replica = |ip: [u8; 4]| {
        MasterCountReconciler::new(client.clone(), ip.into(), 3.try_into().unwrap()).name("ours")
    };
    let announced = async || {
        let subsets = client.get_endpoints(&"ours".parse().unwrap()).await.unwrap().unwrap().subsets;
        Vec::from_iter(
            subsets
                .into_iter()
                .flatten()
                .flat_map(|subset| subset.addresses.unwrap())
                .map(|address| address.ip),
        )
    };
    let [a, b, c, dead] = [2, 3, 10, 99].map(|octet| replica([10, 128, 0, octet]));
    tokio::try_join!(a.reconcile(), dead.reconcile()).unwrap();
    for _ in 0..3 {
        tokio::try_join!(a.reconcile(), b.reconcile(), c.reconcile()).unwrap();
    }
    assert_eq!(announced().await, ["10.128.0.10", "10.128.0.2", "10.128.0.3"]);
    assert_eq!(a.reconcile().await, Ok(Effect::Unchanged));
    assert_eq!(replica([127, 0, 0, 1]).reconcile().await.unwrap_err().kind(), ErrorKind::Invalid);

    capture(server.kubectl().args(["create", "serviceaccount", "idle"])).unwrap();
    let token = capture(server.kubectl().args(["create", "token", "idle"])).unwrap();
    let without_rights = loopback::client_for(&server.kubeconfig_for("idle", token.trim())).await;
    let denied = without_rights.get_endpoints(&"ours".parse().unwrap()).await.unwrap_err();
    assert!(denied.to_string().contains("forbidden"), "{denied}");

    server.kill();
    assert_eq!(a.reconcile().await.unwrap_err().kind(), ErrorKind::Unavailable);
    server.restart();
    tokio::try_join!(a.remove_own_address(), b.remove_own_address(), c.remove_own_address()).unwrap();
    assert_eq!(announced().await, [""; 0]);
}
