//! An IP that a Service gives up stays reserved for five minutes.

use std::{sync::Arc, time::Duration};

use lbaddr::{
    audit::{Auditor, Expected, FindingKind, Selection, Sweeper},
    compute::{Address, Kind, Resource},
};
use lbaddr_fakes::{Fault, Verb};
use serde_json::json;

use super::{
    annotated,
    cluster::{Cluster, Replica, eventually, pass, service_path},
    ip, on_ip, plain,
};

#[tokio::test(start_paused = true)]
async fn a_service_that_is_replaced_or_retyped_gets_its_ip_back_and_keeps_it() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/web", plain()).await;
    cluster.delete("a/web").await;
    assert_ne!(cluster.serve("a/other", plain()).await, vip);
    assert_eq!(cluster.serve("a/web", plain()).await, vip);

    cluster.patch("a/web", json!({"spec": {"type": "ClusterIP"}}));
    pass(200).await;
    assert_eq!(cluster.parts::<Resource>("a/web").len(), 1);
    cluster.patch("a/web", json!({"spec": {"type": "LoadBalancer", "loadBalancerClass": "lbaddr/internal"}}));
    assert_eq!(cluster.served("a/web").await, vip);
    pass(700).await;
    let labels = crate::support::but_for_bookkeeping(&cluster.parts::<Address>("a/web")[0].labels);
    assert!(labels.is_empty() && cluster.answers(vip, 80));
}

#[tokio::test(start_paused = true)]
async fn an_address_is_released_after_five_minutes_though_the_leader_has_changed() {
    let cluster = Cluster::new();
    let (replica, untouched) = (cluster.start(), cluster.cloud.all::<Resource>());
    let vip = cluster.serve("a/web", plain()).await;
    cluster.delete("a/web").await;
    drop(replica);
    let _replica = cluster.start();
    pass(280).await;
    assert_eq!(cluster.cloud.holders(vip).len(), 1);
    pass(60).await;
    assert_eq!(cluster.cloud.all::<Resource>(), untouched);
}

#[tokio::test(start_paused = true)]
async fn each_ip_that_an_edit_leaves_waits_and_the_last_one_comes_back() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let ips = Vec::from_iter((1..=6).map(|last| ip(&format!("10.128.9.{last}"))));
    cluster.serve("a/web", on_ip(ips[0], 80)).await;
    for ip in &ips[1..] {
        cluster.patch("a/web", on_ip(*ip, 80));
        cluster.wait("a/web", |shown| shown.is_ready && shown.ips == [*ip]).await;
    }
    // A load balancer has four names for addresses.
    let reserved = || Vec::from_iter(ips.iter().map(|ip| !cluster.cloud.holders(*ip).is_empty()));
    assert_eq!(reserved(), [false, false, true, true, true, true]);
    cluster.delete("a/web").await;
    assert_eq!(cluster.serve("a/web", plain()).await, ips[5]);
    pass(320).await;
    assert_eq!(reserved(), [false, false, false, false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn only_its_own_namespace_may_name_an_ip_that_waits_and_the_wait_starts_anew_after_a_guest() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/web", plain()).await;
    cluster.delete("a/web").await;
    cluster.create("b/x", on_ip(vip, 80));
    cluster.shows("b/x", "AddressUnavailable").await;
    cluster.delete("b/x").await;
    assert_eq!(cluster.serve("a/renamed", on_ip(vip, 80)).await, vip);
    pass(400).await;
    assert_eq!(cluster.cloud.holders(vip).len(), 2);
    cluster.delete("a/renamed").await;
    pass(280).await;
    assert_eq!(cluster.cloud.holders(vip).len(), 1);
    pass(40).await;
    assert_eq!(cluster.cloud.holders(vip), []);
}

#[tokio::test(start_paused = true)]
async fn another_cluster_of_the_same_owner_does_not_take_an_ip_that_waits() {
    let prod = Cluster::new();
    let drill = Cluster::in_cloud(&prod.cloud, "drill", &["us-central1-a/new-1"]);
    let _replicas = [prod.start_as("prod"), drill.start_as("prod")];
    let vip = prod.serve("a/web", plain()).await;
    prod.delete("a/web").await;
    drill.create("a/web", plain());
    drill.shows("a/web", "OtherCluster").await;
    assert_eq!(prod.serve("a/web", plain()).await, vip);
}

#[tokio::test(start_paused = true)]
async fn with_no_grace_an_address_goes_at_once_and_a_retained_one_never_does() {
    let cluster = Cluster::new();
    let replica = Replica::start(cluster.builder().release_after(Duration::ZERO));
    let vip = cluster.serve("a/web", plain()).await;
    cluster.delete("a/web").await;
    assert_eq!(cluster.cloud.holders(vip), []);

    replica.stop().await;
    let _replica = cluster.start();
    let kept = cluster.serve("a/kept", annotated("lbaddr/retain-address", "true")).await;
    cluster.delete("a/kept").await;
    pass(700).await;
    assert_eq!(cluster.serve("a/kept", annotated("lbaddr/retain-address", "true")).await, kept);
    cluster.patch("a/kept", annotated("lbaddr/retain-address", "false"));
    cluster.delete("a/kept").await;
    eventually(|| cluster.cloud.holders(kept), Vec::is_empty).await;
}

#[tokio::test(start_paused = true)]
async fn a_fault_at_any_write_of_the_delete_or_the_release_neither_loses_nor_leaks_the_ip() {
    for fault in [Fault::Hang, Fault::ApplyAndHang] {
        for (verb, kind) in [
            (Verb::Delete, Kind::ForwardingRule),
            (Verb::Delete, Kind::HealthCheck),
            (Verb::SetLabels, Kind::Address),
            (Verb::Delete, Kind::Address),
        ] {
            let cluster = Cluster::new();
            let (replica, untouched) = (cluster.start(), cluster.cloud.all::<Resource>());
            let vip = cluster.serve("a/web", plain()).await;
            let is_release = (verb, &kind) == (Verb::Delete, &Kind::Address);
            cluster.cloud.fail_once(move |call| call.is(verb, kind.clone()), fault.clone());
            cluster.api.lock().delete(service_path("a/web"));
            eventually(|| cluster.cloud.calls(), |calls| calls.iter().any(|call| call.fault.is_some())).await;
            drop(replica);
            let _replica = cluster.start();
            eventually(|| cluster.get("a/web"), Option::is_none).await;
            assert!(is_release || cluster.cloud.holders(vip).len() == 1, "{verb:?}");
            eventually(|| cluster.cloud.all::<Resource>(), |all| *all == untouched).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn audit_knows_an_address_that_waits_and_a_sweep_takes_it() {
    let cluster = Cluster::new();
    let replica = cluster.start_as("prod");
    let vip = cluster.serve("a/web", plain()).await;
    cluster.delete("a/web").await;
    replica.stop().await;
    let (cloud, region) = (Arc::new(cluster.cloud.clone()), cluster.cloud.region());
    let expected = Expected::new("prod".parse().unwrap(), [], |_| true);
    let findings =
        Auditor::new(cloud.clone(), region.clone()).expected(expected.clone()).run().await.unwrap().findings;
    assert!(
        matches!(&findings[..], [found] if found.kind == FindingKind::IdleRetained && !found.needs_action && found.detail.contains("a/web gave it up")),
        "{findings:#?}"
    );

    let sweeper = Sweeper::new(cloud, region, "prod".parse().unwrap()).unwrap().min_age(Duration::ZERO);
    let selection = Selection::Except(expected);
    sweeper.run(&selection, &sweeper.plan(&selection).await.unwrap()).await.unwrap();
    assert_eq!(cluster.cloud.holders(vip), []);
}
