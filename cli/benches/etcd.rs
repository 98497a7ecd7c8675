//! Stored allocations and Service creates on a real etcd, each beside its baseline. It starts its own servers.
//!
//!     source scripts/tools.sh
//!     cargo bench --workspace --bench etcd [-- ranges | services]

#[path = "../tests/cli/loopback.rs"]
mod loopback;

use std::time::{Duration, Instant};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use lbaddr::{
    cluster::{ServiceRanges, Services},
    range::StoredAllocator,
    store::Store,
};
use serde_json::json;
use tokio::sync::Mutex;

use crate::loopback::{ApiServer, Etcd};

const ROUNDS: usize = 5;
const CIDR: &str = "10.96.0.0/16";
const NODE_PORTS: &str = "20000-32767";

/// The sum of several rounds. The two sides of a comparison take turns, so that both meet the same noise.
#[derive(Default)]
struct Tally {
    calls: usize,
    writes: u64,
    time: Duration,
}

impl Tally {
    /// Each caller is a task of its own, and makes its calls one after another.
    async fn run<F>(
        &mut self,
        etcd: &Etcd,
        callers: usize,
        calls_each: usize,
        call: impl Fn() -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        let (revision, started) = (etcd.revision(), Instant::now());
        let caller = |_| {
            let call = call.clone();
            tokio::spawn(async move {
                for _ in 0..calls_each {
                    call().await;
                }
            })
        };
        join_all((0..callers).map(caller)).await.into_iter().for_each(Result::unwrap);
        self.time += started.elapsed();
        self.calls += callers * calls_each;
        self.writes += etcd.revision() - revision;
    }

    fn rate(&self) -> f64 {
        self.calls as f64 / self.time.as_secs_f64()
    }
}

fn report(title: &str, ours: &Tally, baseline_name: &str, baseline: &Tally) {
    println!("{title}");
    for (name, tally) in [("lbaddr", ours), (baseline_name, baseline)] {
        let writes = tally.writes as f64 / tally.calls as f64;
        println!("  {name:<26} {:>7.0} a second, {writes:.3} etcd writes each", tally.rate());
    }
    println!("  {:.2} times the baseline's rate", ours.rate() / baseline.rate());
}

/// Lends a value to tasks for the rest of the run.
fn shared<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

async fn ranges() {
    let etcd = Etcd::start();
    let store = shared(etcd.connect());
    let allocator = shared(StoredAllocator::new(store.clone(), "/bench/range", CIDR.parse().unwrap()));
    allocator.initialize().await.unwrap();
    // From here on the stored value has its full size.
    allocator.allocate(allocator.range().last().unwrap()).await.unwrap();
    let allocate = move || async move { assert!(allocator.allocate_next().await.is_ok()) };

    let bytes = shared(allocator.snapshot().await.unwrap().0.to_protobuf());
    let version = shared(Mutex::new(None));
    let swap = move || async move {
        let mut version = version.lock().await;
        *version = Some(store.put("/bench/raw", bytes, *version, None).await.unwrap());
    };
    let (mut ours, mut baseline) = Default::default();
    for _ in 0..4 * ROUNDS {
        Tally::run(&mut ours, &etcd, 1, 150, allocate).await;
        Tally::run(&mut baseline, &etcd, 1, 150, swap).await;
    }
    report(&format!("Allocations from {CIDR}, 1 caller"), &ours, "bare compare-and-swap", &baseline);

    let turn = shared(Mutex::new(()));
    let allocate_in_turn = move || async move {
        let _turn = turn.lock().await;
        allocate().await;
    };
    let (mut ours, mut baseline) = Default::default();
    for _ in 0..ROUNDS {
        Tally::run(&mut ours, &etcd, 64, 150, allocate).await;
        Tally::run(&mut baseline, &etcd, 64, 6, allocate_in_turn).await;
    }
    report(&format!("Allocations from {CIDR}, 64 callers"), &ours, "one write per allocation", &baseline);
}

fn node_port_service() -> Service {
    let (name, spec) =
        (format!("s{}", rand::random::<u64>()), json!({"type": "NodePort", "ports": [{"port": 80}]}));
    serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

async fn services() {
    let server = ApiServer::start(&[
        &format!("--service-cluster-ip-range={CIDR}"),
        &format!("--service-node-port-range={NODE_PORTS}"),
    ]);
    let api = shared(kube::Api::<Service>::default_namespaced(server.client().await));
    let ranges = ServiceRanges::new(&[CIDR.parse().unwrap()], NODE_PORTS.parse().unwrap()).unwrap();
    let services = shared(Services::new(server.etcd.connect(), ranges));
    services.initialize().await.unwrap();

    let create_ours = move || async move { drop(services.create(node_port_service()).await.unwrap()) };
    let create_theirs =
        move || async move { drop(api.create(&Default::default(), &node_port_service()).await.unwrap()) };
    tokio::join!(create_ours(), create_theirs());
    for (callers, calls_each) in [(1, 60), (64, 8)] {
        let (mut ours, mut baseline) = Default::default();
        for _ in 0..ROUNDS {
            Tally::run(&mut ours, &server.etcd, callers, calls_each, create_ours).await;
            Tally::run(&mut baseline, &server.etcd, callers, calls_each, create_theirs).await;
        }
        report(&format!("NodePort creates, {callers} at a time"), &ours, "kube-apiserver", &baseline);
    }
    println!(
        "kube-apiserver does more for each request: HTTPS, authentication, admission, managed fields and watches."
    );
}

#[tokio::main]
async fn main() {
    let is_left_out_by = |other: &str| std::env::args().any(|argument| argument == other);
    if !is_left_out_by("services") {
        ranges().await;
    }
    if !is_left_out_by("ranges") {
        services().await;
    }
}
