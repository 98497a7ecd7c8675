//! The controller's amendments are made under the load balancer's lock too.

use std::sync::{Arc, Mutex};

use lbaddr::compute::{Address, Kind};
use serde_json::json;

use super::{
    both,
    cluster::{Cluster, pass},
    on_ip, plain, saying,
};

fn is_locked(address: &Address) -> bool {
    address.labels.contains_key("lbaddr-lock-by")
}

#[tokio::test(start_paused = true)]
async fn sources_are_narrowed_under_the_lock() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/web", plain()).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    cluster.cloud.before_call(move |cloud, call| {
        if call.is(lbaddr_fakes::Verb::Update, Kind::Firewall) {
            record.lock().unwrap().push(cloud.all::<Address>().iter().all(is_locked));
        }
    });
    let narrower = json!({"spec": {"loadBalancerSourceRanges": ["10.9.0.0/16"]}});
    cluster.patch("a/web", both(narrower, saying("loging: true")));
    cluster.shows("a/web", "InvalidService").await;
    assert_eq!((cluster.answers(vip, 80), seen.lock().unwrap().clone()), (false, vec![true]));

    // The lock is given back, and the retries take none.
    cluster.cloud.clear_calls();
    pass(600).await;
    assert!(!cluster.cloud.all::<Address>().iter().any(is_locked) && cluster.cloud.writes().is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_wait_of_a_borrowed_address_is_ended_under_the_lock() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/old", plain()).await;
    cluster.delete("a/old").await;
    let is_waiting = |address: &Address| address.labels.contains_key("lbaddr-unused-since");
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    cluster.cloud.after_change(move |cloud, _| {
        record
            .lock()
            .unwrap()
            .extend(cloud.all::<Address>().iter().map(|address| (is_waiting(address), is_locked(address))));
    });
    cluster.serve("a/new", on_ip(vip, 80)).await;
    let seen = seen.lock().unwrap();
    assert_eq!(
        (seen.iter().find(|(waits, _)| !waits), seen.last()),
        (Some(&(false, true)), Some(&(false, false)))
    );
}
