//! Two clusters with one owner: the newer inherits, and the older yields.

use lbaddr::compute::HealthCheck;
use serde_json::{Value, json};

use super::{
    on_port,
    rig::{Rig, eventually},
};
use crate::support::run;

const OLD_NODES: [&str; 2] = ["us-central1-a/vm-1", "us-central1-b/vm-2"];
const NAMES: [&str; 5] = ["followed", "edited", "deleted", "resynced", "unrecorded"];

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_former_holder_writes_nothing_and_deletes_nothing() {
    let old = Rig::start_in(lbaddr_fakes::FakeCloud::new(), &OLD_NODES, &[]);
    let old_replica = old.replica(&["--owner=prod"]);
    NAMES.iter().for_each(|name| old.create(name, json!({})));
    let ips = NAMES.map(|name| old.served(name));
    old_replica.stop();
    forget_the_cluster(&old, "unrecorded");
    old.cloud.clear_calls();
    let old_replica = old.replica(&["--owner=prod"]);
    old_replica.wait_for_metric("resyncs_total", 1.0);
    old_replica.wait_until_idle();
    assert_eq!(old.cloud.writes(), []);

    let new = Rig::start_in(old.cloud.clone(), &["us-central1-c/vm-3"], &[]);
    new.add_machine("us-central1-a/new-1");
    let new_replica = new.replica(&["--owner=prod"]);
    NAMES.iter().for_each(|name| new.create(name, json!({})));
    assert_eq!(NAMES.map(|name| new.served(name)), ips);
    NAMES.iter().for_each(|name| new.wait_for_members(name, &["new-1", "vm-3"]));
    new_replica.wait_until_idle();
    old.cloud.clear_calls();

    // Each is the old controller's first sign of the new cluster for that Service.
    let yields = |name| old.wait(name, |shown| shown.reason == "OtherCluster");
    old.patch("edited", on_port(81));
    assert_eq!(yields("edited").ips, [ips[1]]);
    old.delete("deleted");
    old.wait_gone("deleted");
    assert!(old.events("deleted").contains("Left load balancer"));
    old.add_machine("us-central1-a/old-3");
    old.retire("vm-1");
    let new_cluster = new.kubectl(&["get", "namespace", "kube-system", "-o=jsonpath={.metadata.uid}"]);
    for name in ["followed", "resynced", "unrecorded"] {
        assert!(yields(name).message.contains(&new_cluster));
    }
    old_replica.stop();

    // As if it had been down all along.
    old.patch_status("resynced", json!({"conditions": null}));
    let old_replica = old.replica(&["--owner=prod", "--resync-period=1s"]);
    yields("resynced");
    old_replica.wait_for_metric(r#"resyncs_total{outcome="ok"}"#, 2.0);
    eventually(
        || ["services_blocked", "services_down"].map(|name| old_replica.metric(name)),
        |gauges| *gauges == [4.0, 0.0],
    );
    let swept = run(old.subcommand("sweep", &old.server.kubeconfig()).args([
        "--owner=prod",
        "--min-age=0s",
        "--yes",
    ]));
    assert!(swept.ok().contains(&format!("is held by cluster {new_cluster}")), "{swept:#?}");
    assert_eq!(old.cloud.writes(), []);

    // The way back: the Service is made again in the old cluster, and so is the newer one.
    old.create("deleted", json!({}));
    assert_eq!(old.served("deleted"), ips[2]);
    old.wait_for_members("deleted", &["old-3", "vm-2"]);
    new.delete("deleted");
    new.wait_gone("deleted");
    old.wait_for_members("deleted", &["old-3", "vm-2"]);

    // Once the holder has deleted it, the Service that is left gets a load balancer again.
    old_replica.stop();
    new.delete("followed");
    new.assert_leaves_nothing("followed");
    let _old_replica = old.replica(&["--owner=prod"]);
    assert_eq!(old.served("followed"), ips[0]);
    old.wait_for_members("followed", &["old-3", "vm-2"]);
}

/// Leaves the record as the released controller wrote it.
fn forget_the_cluster(rig: &Rig, name: &str) {
    let check = rig.parts_of::<HealthCheck>(name).remove(0);
    let mut record: Value = serde_json::from_str(&check.description).unwrap();
    record.as_object_mut().unwrap().remove("lbaddr/cluster").unwrap();
    rig.cloud
        .write_json("PATCH", &check.link.to_string(), &json!({"description": record.to_string()}))
        .unwrap();
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn going_back_attaches_the_old_nodes_though_no_group_has_changed_its_size() {
    let old = Rig::start_in(lbaddr_fakes::FakeCloud::new(), &["us-central1-a/vm-1"], &[]);
    let new = Rig::start_in(old.cloud.clone(), &[], &[]);
    new.add_machine("us-central1-a/new-1");
    let replicas = [&old, &new].map(|rig| rig.replica(&["--owner=prod"]));
    old.create("cart", json!({}));
    let ip = old.served("cart");
    replicas[0].wait_until_idle();
    new.create("cart", json!({}));
    new.wait_for_members("cart", &["new-1"]);
    old.delete("cart");
    old.wait_gone("cart");
    old.create("cart", json!({}));
    assert_eq!(old.served("cart"), ip);
    old.wait_for_members("cart", &["vm-1"]);
}
