//! A Service with `protect` keeps its load balancer.

use super::{
    cluster::{Cluster, eventually, pass, service_path},
    saying,
};

#[tokio::test(start_paused = true)]
async fn the_finalizer_of_a_protected_service_waits_until_the_key_is_taken_out() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/cart", saying("protect: true")).await;
    cluster.api.lock().delete(service_path("a/cart"));
    cluster.wait("a/cart", |shown| shown.message.contains("is protected")).await;
    pass(60).await;
    assert!(cluster.answers(vip, 80));

    cluster.patch("a/cart", saying(""));
    eventually(|| cluster.get("a/cart"), Option::is_none).await;
    pass(400).await;
    assert_eq!(cluster.cloud.holders(vip), []);
}
