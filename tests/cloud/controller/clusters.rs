//! Two clusters in one project, and Leases that are restored, forged or lost.

use std::time::Duration;

use lbaddr::{
    compute::{HealthCheck, Resource},
    controller::Error,
};
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, LEASE, Replica, eventually, pass},
    on_ports, plain, saying,
};

const OLD_VMS: [&str; 3] = ["vm-1", "vm-2", "vm-3"];

fn beside(cluster: &Cluster) -> Cluster {
    Cluster::in_cloud(&cluster.cloud, "drill", &["us-central1-a/new-1"])
}

fn inheriting(from: &Cluster) -> Value {
    saying(&format!("inheritFrom: {}", from.uid()))
}

fn owner_on_lease(cluster: &Cluster) -> Value {
    cluster.api.lock().get(LEASE).unwrap()["metadata"]["annotations"]["lbaddr/owner"].take()
}

/// Leaves the load balancer as version 0.1.0 made it, an hour ago.
fn forget_the_cluster(cluster: &Cluster, name: &str) {
    let check = cluster.parts::<HealthCheck>(name).remove(0);
    let mut record: Value = serde_json::from_str(&check.description).unwrap();
    record.as_object_mut().unwrap().remove("lbaddr/cluster").unwrap();
    let description = json!({"description": record.to_string()});
    cluster.cloud.write_json("PATCH", &check.link.to_string(), &description).unwrap();
    cluster.cloud.backdate(&check.link, Duration::from_secs(3600)).unwrap();
}

fn made_long_ago() -> Value {
    json!({"metadata": {"creationTimestamp": "2001-01-01T00:00:00Z"}})
}

#[tokio::test(start_paused = true)]
async fn a_restored_backup_takes_nothing_and_deletes_nothing() {
    for names_the_owner in [false, true] {
        let prod = Cluster::new();
        let _prod = prod.start_as("prod");
        prod.serve("a/web", plain()).await;
        prod.serve("a/old", made_long_ago()).await;
        forget_the_cluster(&prod, "a/old");
        let (drill, before) = (beside(&prod), prod.cloud.all::<Resource>());
        drill.restore_from(&prod);
        let _drill = if names_the_owner { drill.start_as("prod") } else { drill.start() };
        for (name, holder) in [("a/web", prod.uid()), ("a/old", "unrecorded".into())] {
            let shown = drill.wait(name, |shown| !shown.is_ready).await;
            if names_the_owner {
                assert!(
                    shown.reason == "OtherCluster"
                        && shown.message.contains(&format!("inheritFrom: {holder}"))
                );
            } else {
                assert_eq!(
                    (&*shown.reason, owner_on_lease(&drill)),
                    ("AddressUnavailable", drill.uid().into())
                );
            }
            drill.delete(name).await;
        }
        pass(700).await;
        assert_eq!(prod.cloud.all::<Resource>(), before);
        assert!(prod.get("a/web").unwrap().is_ready && prod.get("a/old").unwrap().is_ready);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_inherits_from_a_dead_one_when_told_and_finds_its_owner() {
    let old = Cluster::new();
    let replica = old.start();
    let vip = old.serve("a/web", plain()).await;
    drop(replica);
    let new = beside(&old);
    new.restore_from(&old);
    let _replica = Replica::start(new.builder().inherit_from(old.uid().parse().unwrap()));
    new.wait_for_members("a/web", &["new-1"]).await;
    assert_eq!((new.served("a/web").await, owner_on_lease(&new)), (vip, old.uid().into()));
}

#[tokio::test(start_paused = true)]
async fn the_cluster_that_loses_notices_within_a_minute_and_writes_nothing() {
    let old = Cluster::new();
    let (new, _old) = (beside(&old), old.start());
    let _new = new.start_as(&old.uid());
    let vip = old.serve("a/web", plain()).await;
    new.create("a/web", plain());
    new.shows("a/web", "OtherCluster").await;
    new.patch("a/web", inheriting(&old));
    new.wait_for_members("a/web", &["new-1"]).await;
    old.cloud.clear_calls();
    pass(60).await;
    let shown = old.get("a/web").unwrap();
    assert!(shown.reason == "OtherCluster" && shown.message.contains(&new.uid()), "{shown:?}");

    old.patch("a/web", saying("logging: maybe"));
    old.shows("a/web", "InvalidService").await;
    old.patch("a/web", on_ports(&[81]));
    old.add_node("us-central1-a/old-4");
    pass(700).await;
    old.patch("a/web", saying(""));
    old.delete("a/web").await;
    assert!(old.events("a/web").concat().contains("Left load balancer"));
    assert_eq!((old.cloud.writes(), new.served("a/web").await), (vec![], vip));
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_is_taken_back_stays_though_the_other_cluster_still_has_its_flag() {
    let old = Cluster::new();
    let (new, _old) = (beside(&old), old.start_as("prod"));
    let vip = old.serve("a/web", plain()).await;
    let _new = Replica::start(new.builder().inherit_from(old.uid().parse().unwrap()));
    assert_eq!(new.serve("a/web", plain()).await, vip);
    new.wait_for_members("a/web", &["new-1"]).await;

    old.patch("a/web", inheriting(&new));
    old.wait_for_members("a/web", &OLD_VMS).await;
    new.shows("a/web", "OtherCluster").await;
    old.cloud.clear_calls();
    pass(1300).await;
    assert_eq!((old.cloud.writes(), old.served("a/web").await), (vec![], vip));
}

#[tokio::test(start_paused = true)]
async fn a_balancer_with_no_recorded_cluster_is_inherited_when_told_and_otherwise_not_written() {
    let old = Cluster::new();
    let replica = old.start_as("prod");
    let vip = old.serve("a/web", made_long_ago()).await;
    replica.stop().await;
    forget_the_cluster(&old, "a/web");
    old.cloud.clear_calls();
    let _old = old.start_as("prod");
    pass(60).await;
    assert_eq!(old.cloud.writes(), []);

    let new = beside(&old);
    let _new = new.start_as("prod");
    assert_eq!(new.serve("a/web", saying("inheritFrom: unrecorded")).await, vip);
    old.shows("a/web", "OtherCluster").await;
}

#[tokio::test(start_paused = true)]
async fn a_tenants_lease_stops_nothing_and_gives_no_owner() {
    let cluster = Cluster::new();
    let forged = json!({"annotations": {"lbaddr/owner": "victim", "lbaddr/cluster": cluster.uid()}});
    cluster.api.lock().create(("leases", "a", LEASE.2), plain());
    cluster.api.lock().create(("leases", "b", LEASE.2), json!({"metadata": forged}));
    let _replica = cluster.start();
    cluster.serve("a/web", plain()).await;
    let wanted = lbaddr::internal::wanted_balancers(&cluster.api.client()).await.unwrap();
    assert_eq!((owner_on_lease(&cluster), wanted.owner.to_string()), (cluster.uid().into(), cluster.uid()));
}

#[tokio::test(start_paused = true)]
async fn a_second_installation_is_refused() {
    let cluster = Cluster::new();
    cluster.api.lock().installed_in.insert("c");
    let _first = Replica::start(cluster.builder().lease_namespace("c"));
    cluster.serve("a/web", plain()).await;
    assert!(
        matches!(cluster.start().error().await, Error::OtherInstallation { namespace, .. } if namespace == "c")
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_orphans_nothing() {
    for is_recorded in [true, false] {
        let cluster = Cluster::new();
        let (replica, untouched) = (cluster.start_as("prod"), cluster.cloud.all::<Resource>());
        cluster.serve("a/web", made_long_ago()).await;
        replica.stop().await;
        if !is_recorded {
            forget_the_cluster(&cluster, "a/web");
        }
        cluster.api.lock().delete(LEASE);
        assert!(matches!(cluster.start_as("other").error().await, Error::OwnerChanged { .. }));
        let _replica = cluster.start();
        cluster.delete("a/web").await;
        eventually(|| cluster.cloud.all::<Resource>(), |all| *all == untouched).await;
    }
}
