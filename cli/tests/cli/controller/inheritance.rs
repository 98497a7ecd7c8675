//! Two clusters with one owner: the one that is told to inherits, and the other yields.

use serde_json::json;

use super::{
    annotated,
    rig::{Rig, eventually},
};
use crate::support::run;

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_former_holder_writes_nothing_and_deletes_nothing() {
    let old = Rig::start_in(lbaddr_fakes::FakeCloud::new(), &["us-central1-a/vm-1"], &[]);
    let new = Rig::start_in(old.cloud.clone(), &[], &[]);
    new.add_machine("us-central1-a/new-1");
    let [old_uid, new_uid] = [&old, &new]
        .map(|rig| rig.kubectl(&["get", "namespace", "kube-system", "-o=jsonpath={.metadata.uid}"]));
    let (old_replica, names) = (old.replica(&["--owner=prod"]), ["kept", "deleted"]);
    names.iter().for_each(|name| old.create(name, json!({})));
    let ips = names.map(|name| old.served(name));

    let new_replica = new.replica(&["--inherit-from", &old_uid]);
    names.iter().for_each(|name| new.create(name, json!({})));
    assert_eq!(names.map(|name| new.served(name)), ips);
    names.iter().for_each(|name| new.wait_for_members(name, &["new-1"]));
    new_replica.wait_until_idle();
    old.cloud.clear_calls();

    old.delete("deleted");
    old.wait_gone("deleted");
    old.add_machine("us-central1-a/old-2");
    assert!(old.wait("kept", |shown| shown.reason == "OtherCluster").message.contains(&new_uid));
    eventually(
        || ["services_blocked", "services_down"].map(|name| old_replica.metric(name)),
        |gauges| *gauges == [1.0, 0.0],
    );
    let swept = run(old.subcommand("sweep", &old.server.kubeconfig()).args([
        "--owner=prod",
        "--min-age=0s",
        "--yes",
    ]));
    assert!(swept.ok().contains(&format!("is held by cluster {new_uid}")), "{swept:#?}");
    assert_eq!(old.cloud.writes(), []);

    // No group changes its size on the way back, so only a read of the members shows what to do.
    old.kubectl(&["delete", "node", "old-2"]);
    old.patch("kept", annotated("lbaddr/settings", format!("inheritFrom: {new_uid}")));
    assert_eq!(old.served("kept"), ips[0]);
    old.wait_for_members("kept", &["vm-1"]);
}
