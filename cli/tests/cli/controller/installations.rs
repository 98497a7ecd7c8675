//! The Lease's namespace, and a second installation.

use serde_json::json;

use super::rig::{Replica, Rig};
use crate::support::run;

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_lease_can_be_in_any_namespace_and_a_second_installation_is_refused() {
    let rig = Rig::start(&[]);
    let in_default =
        || rig.command_as(&rig.server.kubeconfig(), &["--lease-namespace=default", "--owner=prod-1"]);
    let first = Replica::start(in_default());
    rig.create("cart", json!({}));
    rig.served("cart");
    let wanted = rig.runtime.block_on(lbaddr::internal::wanted_balancers(&rig.client)).unwrap();
    assert_eq!(wanted.owner.as_str(), "prod-1");

    run(&mut rig.command(&["--listen=127.0.0.1:0"])).fails(1, &["namespace default", "--lease-namespace"]);
    first.stop();
    rig.kubectl(&["delete", "lease", "lbaddr-controller"]);

    // An account that may read Leases only in kube-system still leads there, and still comes first.
    let only_get = r#"[{"op": "replace", "path": "/rules/0/verbs", "value": ["get"]}]"#;
    rig.kubectl(&["patch", "clusterrole", "lbaddr-controller", "--type=json", "--patch", only_get]);
    let second = rig.replica(&["--owner=prod-1"]);
    second.wait_for_metric("resyncs_total", 1.0);
    run(in_default().arg("--listen=127.0.0.1:0")).fails(1, &["namespace kube-system"]);
}
