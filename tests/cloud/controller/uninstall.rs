//! Taking a stopped controller out of its cluster.

use std::{net::IpAddr, sync::Arc};

use lbaddr::{
    compute::{Address, Kind, Resource},
    ilb::Settings,
    internal::{Departure, Installation, MigrationError, Uninstall},
};
use lbaddr_fakes::{Call, FakeCloud, Verb};
use serde_json::json;

use super::{
    annotated,
    api_server::PatchFault,
    cluster::{Cluster, LEASE, Replica, pass, service_path},
    on_ip, plain, saying,
};
use crate::each_fault::each_fault_at;

async fn uninstall(cluster: &Cluster, deletes: bool) -> Result<Vec<Departure>, MigrationError> {
    Uninstall::check(&cluster.installation().await, deletes).await?.run().await
}

fn with_finalizer(cluster: &Cluster) -> usize {
    let services = cluster.api.lock().all("services");
    services.iter().filter(|service| service["metadata"]["finalizers"].to_string().contains("lbaddr")).count()
}

fn made(cluster: &Cluster) -> Vec<Resource> {
    let mut parts = cluster.cloud.all::<Resource>();
    parts.retain(|part| part.description().contains("lbaddr"));
    parts
}

/// A holder and its guest, a retained IP, one that waits for its release, and a Service that is being deleted.
async fn abandoned_cluster() -> (Cluster, [IpAddr; 2]) {
    let cluster = Cluster::new();
    let replica = cluster.start();
    let shared = cluster.serve("a/holder", saying("shareWith: [b]")).await;
    cluster.serve("b/guest", on_ip(shared, 81)).await;
    let retained = cluster.serve("a/retained", annotated("lbaddr/retain-address", "true")).await;
    cluster.serve("a/gone", plain()).await;
    cluster.serve("a/going", plain()).await;
    cluster.delete("a/gone").await;
    replica.stop().await;
    cluster.api.lock().delete(service_path("a/going"));
    (cluster, [shared, retained])
}

#[tokio::test(start_paused = true)]
async fn deleting_leaves_only_what_is_retained() {
    for has_lease in [true, false] {
        let (cluster, [_, retained]) = abandoned_cluster().await;
        if !has_lease {
            cluster.api.lock().delete(LEASE);
        }
        let done = uninstall(&cluster, true).await.unwrap();
        assert!(done.len() == 5 && done.iter().all(|each| each.deletes && each.error.is_none()), "{done:#?}");
        assert!(
            matches!(&made(&cluster)[..], [Resource::Address(kept)] if kept.ip == Some(retained)),
            "{:#?}",
            made(&cluster)
        );
        let (shown, annotations) =
            (cluster.get("b/guest").unwrap(), cluster.object("b/guest")["metadata"]["annotations"].take());
        assert_eq!(
            (with_finalizer(&cluster), cluster.get("a/going"), shown.ips, shown.reason),
            (0, None, vec![], String::new())
        );
        assert_eq!(annotations, json!({}));
    }
}

#[tokio::test(start_paused = true)]
async fn keeping_writes_nothing_to_the_cloud_and_a_later_controller_goes_on() {
    let (cluster, [shared, _]) = abandoned_cluster().await;
    cluster.cloud.clear_calls();
    let done = uninstall(&cluster, false).await.unwrap();
    assert!(done.len() == 4 && done.iter().all(|each| !each.deletes && each.error.is_none()), "{done:#?}");
    assert_eq!((with_finalizer(&cluster), cluster.cloud.writes()), (0, vec![]));
    assert!(cluster.get("b/guest").unwrap().ips == [shared] && cluster.answers(shared, 81));

    let before = made(&cluster);
    let replica = cluster.start();
    assert_eq!((cluster.served("a/holder").await, cluster.served("b/guest").await), (shared, shared));
    assert_eq!((with_finalizer(&cluster), made(&cluster)), (3, before));

    // Those that were kept can be deleted later.
    replica.stop().await;
    uninstall(&cluster, false).await.unwrap();
    uninstall(&cluster, true).await.unwrap();
    assert_eq!(cluster.cloud.holders(shared), []);
}

#[tokio::test(start_paused = true)]
async fn one_refusal_stops_it_all() {
    let cluster = Cluster::new();
    let replica =
        Replica::start(cluster.builder().default_settings(Settings::parse(b"protect: true").unwrap()));
    cluster.serve("a/plain", saying("protect: false")).await;
    cluster.serve("a/protected", plain()).await;
    let assert_refused = async |deletes, words| {
        cluster.cloud.clear_calls();
        let error = uninstall(&cluster, deletes).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!((with_finalizer(&cluster), cluster.cloud.writes()), (2, vec![]));
    };
    assert_refused(false, "still leads").await;
    replica.stop().await;
    assert_refused(true, "is protected").await;
    // The defaults went with the Lease.
    cluster.api.lock().delete(LEASE);
    assert_refused(true, "is protected").await;
    cluster.patch("a/plain", annotated("lbaddr/handover", "{}"));
    assert_refused(false, "`lbaddr migrate` has yet to finish").await;

    let elsewhere = Some(("demo/europe-west1".parse().unwrap(), None));
    let found =
        Installation::find(cluster.api.admin_client(), Arc::new(cluster.cloud.clone()), elsewhere).await;
    assert!(found.err().unwrap().to_string().contains("none of the cluster's Nodes"));

    cluster.patch("a/plain", annotated("lbaddr/handover", serde_json::Value::Null));
    cluster.patch("a/protected", saying("protect: false"));
    uninstall(&cluster, true).await.unwrap();
    assert_eq!(made(&cluster), []);
}

#[tokio::test(start_paused = true)]
async fn a_load_balancer_that_another_cluster_has_inherited_stays() {
    let cloud = FakeCloud::new();
    let [old, new] = [("old", "us-central1-a/vm-1"), ("new", "us-central1-b/vm-2")]
        .map(|(id, vm)| Cluster::in_cloud(&cloud, id, &[vm]));
    let (replica, _heir) = (old.start_as("prod"), new.start_as("prod"));
    let vip = old.serve("a/web", plain()).await;
    replica.stop().await;
    new.serve("a/web", saying(&format!("inheritFrom: {}", old.uid()))).await;
    pass(120).await;
    assert!(!uninstall(&old, true).await.unwrap()[0].deletes);
    assert!(with_finalizer(&old) == 0 && new.answers(vip, 80));
    assert_eq!(old.get("a/web").unwrap().ips, [vip]);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_goes_only_after_its_load_balancer_whatever_fails() {
    let one_service = async || {
        let cluster = Cluster::new();
        let replica = cluster.start();
        cluster.serve("a/web", plain()).await;
        replica.stop().await;
        (cluster.cloud.clone(), cluster)
    };
    let finish = async |cluster: &Cluster| {
        assert!(with_finalizer(cluster) == 1 || made(cluster).is_empty());
        uninstall(cluster, true).await.unwrap();
        assert_eq!(
            (with_finalizer(cluster), made(cluster), cluster.cloud.all::<Address>()),
            (0, vec![], vec![])
        );
    };
    each_fault_at(
        |call: &Call| {
            call.is(Verb::Delete, Kind::ForwardingRule)
                || call.is(Verb::Delete, Kind::Address)
                || call.is(Verb::Delete, Kind::HealthCheck)
        },
        one_service,
        async |(_, cluster)| uninstall(cluster, true).await,
        async |(_, cluster), _| finish(&cluster).await,
    )
    .await;
    for patch in 0..3 {
        let (_, cluster) = one_service().await;
        cluster.api.lock().failing_patch = Some((patch, PatchFault::Refuse));
        assert!(uninstall(&cluster, true).await.unwrap()[0].error.is_some());
        finish(&cluster).await;
    }
}
