//! A Service takes over the load balancer of another.

use lbaddr::compute::{Address, BackendService, ForwardingRule, Kind, Resource, Scope};
use lbaddr_fakes::Verb;

use super::{
    both,
    cluster::{Cluster, eventually, pass, service_path},
    ip, on_ip, plain, saying,
};

fn stall_moves(cluster: &Cluster) {
    cluster.cloud.deny(cluster.cloud.region().project(), Kind::HealthCheck, &[Verb::Insert]);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_moves_only_when_both_services_say_so() {
    let cluster = Cluster::new();
    let (_replica, untouched) = (cluster.start(), cluster.cloud.all::<Resource>());
    let vip = cluster.serve("a/cart", plain()).await;
    cluster.cloud.clear_calls();
    cluster.create("a/basket", saying("movedFrom: cart"));
    cluster.wait("a/basket", |shown| shown.message.contains("must agree, with `movedTo: a/basket`")).await;
    cluster.create("a/lost", saying("movedFrom: nowhere/cart"));
    cluster.wait("a/lost", |shown| shown.message.contains("serves no Service nowhere/cart")).await;
    cluster.delete("a/lost").await;
    cluster.patch("a/cart", saying("movedTo: another"));
    pass(10).await;
    assert_eq!((cluster.get("a/basket").unwrap().ips, cluster.cloud.writes()), (vec![], vec![]));

    cluster.cloud.after_change(move |cloud, _| assert!(!cloud.all::<ForwardingRule>().is_empty()));
    cluster.patch("a/cart", saying("movedTo: basket"));
    assert_eq!(cluster.served("a/basket").await, vip);
    cluster.wait("a/cart", |shown| shown.reason == "Moved" && shown.ips.is_empty()).await;
    cluster.cloud.clear_calls();
    cluster.delete("a/cart").await;
    assert!(cluster.cloud.writes().is_empty() && cluster.answers(vip, 80));

    cluster.cloud.clear_hooks();
    cluster.delete("a/basket").await;
    eventually(|| cluster.cloud.all::<Resource>(), |all| *all == untouched).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_move_is_undone_when_its_taker_goes_and_the_pool_holds() {
    let cluster = Cluster::new();
    cluster.annotate_namespace("a", "lbaddr/ip-from", "10.128.4.0/28");
    let _replica = cluster.start();
    let vip = cluster.serve("a/basket", plain()).await;
    stall_moves(&cluster);
    cluster.patch("a/basket", saying("movedTo: sack"));
    cluster.create("a/sack", saying("movedFrom: basket"));
    cluster.shows("a/sack", "PermissionDenied").await;
    cluster.patch("a/basket", on_ip(ip("10.128.9.9"), 80));
    cluster.delete("a/sack").await;
    cluster.cloud.allow_all();
    cluster.patch("a/basket", saying("logging: true"));
    cluster.wait("a/basket", |shown| shown.message.contains("not in the pool")).await;
    assert_eq!(cluster.cloud.holders(ip("10.128.9.9")), []);

    cluster.patch("a/basket", on_ip(vip, 80));
    assert_eq!(cluster.served("a/basket").await, vip);
    assert!(cluster.parts::<BackendService>("a/basket")[0].log_config.enable);
}

#[tokio::test(start_paused = true)]
async fn a_delete_waits_for_a_move_that_has_stalled() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/basket", plain()).await;
    stall_moves(&cluster);
    cluster.patch("a/basket", saying("movedTo: bag"));
    cluster.create("a/bag", saying("movedFrom: basket"));
    cluster.shows("a/bag", "PermissionDenied").await;
    cluster.api.lock().delete(service_path("a/basket"));
    assert_eq!(cluster.shows("a/basket", "MovePending").await.ips, [vip]);
    cluster.cloud.allow_all();
    assert_eq!(cluster.served("a/bag").await, vip);
    eventually(|| cluster.get("a/basket"), Option::is_none).await;
}

#[tokio::test(start_paused = true)]
async fn a_delete_waits_for_a_taker_that_cannot_take_it() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let (vip, _) = (cluster.serve("a/early", plain()).await, cluster.serve("a/late", plain()).await);
    cluster.patch("a/early", saying("movedTo: late"));
    cluster.patch("a/late", saying("movedFrom: early"));
    eventually(|| cluster.events("a/late").concat(), |events| events.contains("has a load balancer already"))
        .await;
    cluster.delete("a/late").await;
    cluster.api.lock().delete(service_path("a/early"));
    assert_eq!(cluster.shows("a/early", "MovePending").await.ips, [vip]);
    assert_eq!(cluster.serve("a/late", saying("movedFrom: early")).await, vip);
    eventually(|| cluster.get("a/early"), Option::is_none).await;
}

#[tokio::test(start_paused = true)]
async fn a_move_into_a_namespace_keeps_to_its_pool() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/bag", plain()).await;
    cluster.annotate_namespace("b", "lbaddr/ip-from", "10.128.4.1");
    cluster.patch("a/bag", saying("movedTo: b/last"));
    cluster.create("b/last", saying("movedFrom: a/bag"));
    cluster.wait("b/last", |shown| shown.message.contains("is not in the pool")).await;
    assert_eq!(cluster.get("a/bag").unwrap().ips, [vip]);

    cluster.annotate_namespace("b", "lbaddr/ip-from", vip.to_string());
    assert_eq!(cluster.served("b/last").await, vip);
    cluster.wait("a/bag", |shown| shown.reason == "Moved" && shown.ips.is_empty()).await;
}

/// The groups still have the marker of the first Service, and only the record says that they are the second's.
#[tokio::test(start_paused = true)]
async fn moved_groups_follow_the_nodes_and_outlast_a_restart_in_a_zone_outage() {
    let cluster = Cluster::new();
    let mut replica = cluster.start();
    cluster.serve("a/cart", plain()).await;
    cluster.patch("a/cart", saying("movedTo: b/last"));
    cluster.serve("b/last", saying("movedFrom: a/cart")).await;
    for vm in ["vm-4", "vm-5"] {
        pass(30).await;
        cluster.cloud.clear_calls();
        cluster.add_node(&format!("us-central1-a/{vm}"));
        eventually(|| cluster.members("b/last"), |members| members.contains(vm)).await;

        replica.stop().await;
        let zone = || Scope::Zone("us-central1-c".parse().unwrap());
        cluster.cloud.set_unreachable(zone(), true);
        replica = cluster.start();
        pass(700).await;
        cluster.cloud.set_unreachable(zone(), false);
        pass(700).await;
        assert_eq!(
            Vec::from_iter(crate::support::steps(&cluster.cloud).iter().map(|call| call.verb)),
            [Verb::Attach]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_ip_moves_and_goes_with_its_last_service() {
    let (cluster, vip) = (Cluster::new(), ip("10.128.6.1"));
    let (_replica, untouched) = (cluster.start(), cluster.cloud.all::<Resource>());
    cluster.create("a/one", both(on_ip(vip, 80), saying("movedTo: two")));
    cluster.shows("a/one", "Moved").await;
    cluster.patch("a/one", saying(""));
    cluster.served("a/one").await;
    cluster.patch("a/one", saying("movedTo: two"));
    assert_eq!(cluster.serve("a/two", both(on_ip(vip, 80), saying("movedFrom: one"))).await, vip);
    assert_eq!(cluster.serve("a/three", on_ip(vip, 81)).await, vip);
    cluster.delete("a/one").await;
    cluster.delete("a/two").await;
    assert_eq!((cluster.cloud.all::<Address>().len(), cluster.cloud.all::<ForwardingRule>().len()), (1, 1));
    cluster.delete("a/three").await;
    eventually(|| cluster.cloud.all::<Resource>(), |all| *all == untouched).await;
}
