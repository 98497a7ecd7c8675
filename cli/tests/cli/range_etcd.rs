//! The etcd store and `lbaddr range`, against real etcd and kube-apiserver.

#[path = "../../../tests/cluster/conformance.rs"]
mod conformance;

use std::{
    net::TcpListener,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use lbaddr::{
    range::StoredAllocator,
    store::{ErrorKind, EtcdStore, Store},
};
use serde_json::json;

use crate::{
    loopback::{ApiServer, Etcd, capture},
    range::{self, assert_sound, command_on, on},
    support::{lbaddr, run},
};

const NODE_PORTS: &str = "/registry/ranges/servicenodeports";

#[tokio::test]
#[ignore = "needs etcd; run scripts/interop"]
async fn etcd_conforms() {
    let etcd = Etcd::start();
    conformance::check(etcd.connect(), etcd.connect()).await;
}

#[test]
#[ignore = "needs etcd; run scripts/interop"]
fn processes_share_an_etcd_even_when_they_are_killed() {
    let etcd = Etcd::start();
    range::processes_drain_a_range_without_a_duplicate(&etcd.store());
    range::processes_killed_at_random_lose_and_repeat_nothing(&etcd.store());
    let keys = capture(etcd.etcdctl(0).args(["get", "--prefix", "", "--keys-only"])).unwrap();
    assert_eq!(Vec::from_iter(keys.split_whitespace()), ["/lbaddr/ranges/drained", "/lbaddr/ranges/killed"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd; run scripts/interop"]
async fn losing_the_leader_loses_and_repeats_no_allocation() {
    let mut etcd = Etcd::with_members(3);
    on(&etcd.store(), "range init ips 10.0.0.0/16").ok();
    let (taken, stop) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let mut callers = tokio::task::JoinSet::new();
    for _ in 0..4 {
        let allocator = StoredAllocator::open(etcd.connect(), "/lbaddr/ranges/ips").await.unwrap();
        let (taken, stop) = (taken.clone(), stop.clone());
        callers.spawn(async move {
            while !stop.load(Ordering::Relaxed) {
                match allocator.allocate_next().await {
                    Ok(ip) => taken.lock().unwrap().push(ip.to_string()),
                    Err(error) => assert!(matches!(error, lbaddr::range::Error::Store(_)), "{error}"),
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        });
    }
    let allocations_go_on = async || {
        let goal = taken.lock().unwrap().len() + 100;
        let wait = async {
            while taken.lock().unwrap().len() < goal {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(120), wait).await.expect("allocation has stopped");
    };

    for _ in 0..2 {
        allocations_go_on().await;
        let leader = etcd.leader();
        etcd.kill(leader);
        allocations_go_on().await;
        let by_new_process = on(&etcd.store(), "range allocate ips").ok().to_owned();
        taken.lock().unwrap().push(by_new_process);
        etcd.restart(leader);
    }
    stop.store(true, Ordering::Relaxed);
    callers.join_all().await;
    assert_sound(&taken.lock().unwrap(), on(&etcd.store(), "range list ips").ok());
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/interop"]
async fn a_write_that_was_sent_is_told_from_one_that_was_not() {
    let mut etcd = Etcd::with_members(2);
    let (leader, silent) = (etcd.leader(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoints = [silent.local_addr().unwrap().to_string(), etcd.endpoints()[leader].clone()];
    let store = EtcdStore::builder(endpoints).timeout(Duration::from_secs(4)).build().unwrap();
    store.put("/past-a-silent-member", b"", None, None).await.unwrap();

    // The leader accepts the write, but has no quorum to commit it.
    etcd.kill(1 - leader);
    assert_eq!(store.put("/sent", b"", None, None).await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    assert_eq!(store.put("/held-back", b"", None, None).await.unwrap_err().kind(), ErrorKind::Unavailable);

    etcd.restart(1 - leader);
    assert_eq!(etcd.connect().get("/held-back").await.unwrap(), None);
    etcd.kill(leader);
    tokio::time::sleep(Duration::from_millis(500)).await;
    let error = store.put("/refused", b"", None, None).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unavailable && error.to_string().contains("cannot connect"),
        "{error}"
    );
}

#[test]
#[ignore = "needs etcd and openssl; run scripts/interop"]
fn tls_takes_etcdctls_flags_and_variables() {
    let etcd = Etcd::with_tls();
    let with = |arguments: &str| run(command_on(&etcd.store(), arguments).current_dir(etcd.file("")));
    let (trust, identity) = ("--cacert ca.crt", "--cert client.crt --key client.key");
    with(&format!("range init a 1-9 {trust} {identity}")).ok();

    let inspect = "range inspect --key /lbaddr/ranges/a -o json";
    assert_eq!(with(&format!("{trust} {identity} {inspect}")).json()["free"], 9);
    assert_eq!(with(&format!("{inspect} {trust} --cert client.crt --key-file client.key")).json()["free"], 9);
    let variables =
        [("ETCDCTL_CACERT", "ca.crt"), ("ETCDCTL_CERT", "client.crt"), ("ETCDCTL_KEY", "client.key")];
    run(command_on(&etcd.store(), inspect).envs(variables.map(|(name, file)| (name, etcd.file(file))))).ok();

    for flags in [trust, "--cacert client.crt --cert client.crt --key client.key", "-v"] {
        let ran = with(&format!("range allocate a {flags}"));
        ran.fails(1, &["etcd at 127.0.0.1", "--cacert"]);
        assert!(!ran.stderr.contains("may have been"), "{ran:?}");
    }
    with(&format!("range status {trust} --cert client.crt --key server.key")).fails(2, &["cannot be used"]);
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl; run scripts/interop"]
async fn we_and_kube_apiserver_honour_each_others_node_ports() {
    let server = ApiServer::start(&[]);
    let create = |name: &str, port: u16| {
        let node_port = format!("--node-port={port}");
        capture(server.kubectl().args(["create", "service", "nodeport", name, "--tcp=80", &node_port]))
    };
    let inspect = |key| {
        run(lbaddr().args(["--store", &server.etcd.store(), "range", "inspect", "-ojson", "--key", key]))
    };
    create("theirs", 30080).unwrap();
    assert_eq!(
        inspect(NODE_PORTS).json(),
        json!({"range": "30000-32767", "used": 1, "free": 2767, "allocated": [30080]})
    );
    inspect("/registry/ranges/serviceips").fails(1, &["keeps no IP bitmap by default"]);
    inspect("/registry/services/specs/default/theirs").fails(1, &["it is a \"Service\""]);

    let allocator = StoredAllocator::open(server.etcd.connect(), NODE_PORTS).await.unwrap();
    allocator.allocate(30080).await.unwrap_err();
    allocator.allocate(30081).await.unwrap();
    assert!(create("late", 30081).unwrap_err().contains("already allocated"));
    allocator.release(30081).await.unwrap();
    create("late", 30081).unwrap();
}

#[tokio::test]
#[ignore = "needs etcd; run scripts/interop"]
async fn an_etcd_that_is_out_of_space_says_so_and_its_advice_works() {
    let etcd = Etcd::with_flags(&["--quota-backend-bytes=4000000"]);
    on(&etcd.store(), "range init a 1-9").ok();
    let (store, mut version) = (etcd.connect(), None);
    let error = loop {
        match store.put("/ballast", &[7; 200_000], version, None).await {
            Ok(written) => version = Some(written),
            Err(error) => break error,
        }
    };
    assert!(std::error::Error::source(&error).unwrap().to_string().contains("database space exceeded"));
    on(&etcd.store(), "range allocate a").fails(1, &["out of space", "etcdctl compaction", "alarm disarm"]);
    on(&etcd.store(), "range list a").ok();

    for advice in [&["compaction", &etcd.revision().to_string()][..], &["defrag"], &["alarm", "disarm"]] {
        capture(etcd.etcdctl(0).args(advice)).unwrap();
    }
    on(&etcd.store(), "range allocate a").ok();
}
