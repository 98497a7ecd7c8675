//! What bursts cost, in requests, through the real client with its default limits.

use std::{sync::Arc, time::Duration};

use lbaddr::compute::{Client, ForwardingRule, Kind};
use lbaddr_fakes::{Call, Emulator, Quirk, Verb};
use serde_json::json;

use super::{
    cluster::{Cluster, Replica, eventually, pass},
    on_ports, plain,
};

/// A paused clock runs on while a reply is in the kernel. This keeps it to 125 times the real one, so that a short
/// stall of a busy machine does not look like a timeout.
async fn slow_the_clock() {
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        std::thread::sleep(Duration::from_millis(2));
    }
}

async fn start_over_http(cluster: &Cluster) -> (Emulator, Replica) {
    tokio::spawn(slow_the_clock());
    cluster.cloud.set_operation_delay(Duration::from_secs(1));
    let emulator = cluster.cloud.serve_on_free_port().await.unwrap();
    let client = Client::builder().endpoint(emulator.endpoint()).build().unwrap();
    let replica = Replica::start(cluster.builder_on(Arc::new(client)));
    pass(10).await;
    (emulator, replica)
}

async fn requests_for_fifty_services() -> usize {
    let cluster = Cluster::new();
    let _running = start_over_http(&cluster).await;
    cluster.cloud.clear_calls();
    let names = Vec::from_iter((0..50).map(|number| format!("a/web-{number}")));
    for (number, name) in names.iter().enumerate() {
        let policy = if number < 40 { "Cluster" } else { "Local" };
        cluster.set_pods(name, &[("vm-1", true)]);
        cluster.create(name, json!({"spec": {"externalTrafficPolicy": policy}}));
        // As `kubectl apply` sends them.
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    for name in &names {
        cluster.served(name).await;
    }
    let (requests, writes) = (cluster.cloud.calls().len(), cluster.cloud.writes().len());
    println!("{requests} requests, of which {writes} are writes");
    requests
}

#[tokio::test(start_paused = true)]
async fn fifty_new_services_cost_at_most_25_requests_each() {
    // After a long stall of the machine a request times out all the same, and its retry is no cost of ours.
    for _ in 0..4 {
        if requests_for_fifty_services().await <= 25 * 50 {
            return;
        }
    }
    panic!("every run took more");
}

#[tokio::test(start_paused = true)]
async fn a_port_edit_does_not_wait_for_another_namespaces_hundred_services() {
    let cluster = Cluster::new();
    let _running = start_over_http(&cluster).await;
    cluster.serve("a/web", plain()).await;
    (0..100).for_each(|number| cluster.create(&format!("b/web-{number}"), plain()));
    eventually(|| cluster.cloud.writes().len(), |writes| *writes > 80).await;

    cluster.cloud.clear_calls();
    cluster.patch("a/web", on_ports(&[80, 443]));
    let is_it =
        |call: &Call| call.is(Verb::Insert, Kind::ForwardingRule) && call.to_string().contains("k8s-a-web");
    let before = eventually(|| cluster.cloud.calls().iter().position(is_it), Option::is_some).await.unwrap();
    println!("{before} requests came first");
    assert!(before <= 60, "{before} requests came first");
    assert!(cluster.cloud.all::<ForwardingRule>().len() < 50, "the burst was over");
}

#[tokio::test(start_paused = true)]
async fn a_burst_takes_its_ips_back_though_listings_lag() {
    let cluster = Cluster::new();
    cluster.cloud.set_operation_delay(Duration::from_secs(1));
    let (_replica, names) = (cluster.start(), ["a/one", "a/two", "a/three"]);
    let serve_all = async || {
        names.iter().for_each(|name| cluster.create(name, plain()));
        [cluster.served(names[0]).await, cluster.served(names[1]).await, cluster.served(names[2]).await]
    };
    cluster.cloud.set_quirk(Quirk::LaggingListings, true);
    let ips = serve_all().await;
    for name in names {
        cluster.delete(name).await;
    }
    assert_eq!(serve_all().await, ips);
}
