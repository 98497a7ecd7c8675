//! The Lease's namespace, a second installation, and a tenant's Lease.

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::PostParams};
use serde_json::json;

use super::rig::{Replica, Rig};
use crate::support::run;

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_second_installation_is_refused_but_a_tenants_lease_stops_nothing() {
    let rig = Rig::start(&[]);
    let rights = ["--clusterrole=lbaddr-controller", "--serviceaccount=default:lbaddr-controller"];
    rig.kubectl(&["create", "clusterrolebinding", "in-default", rights[0], rights[1]]);
    let in_default =
        || rig.command_as(&rig.server.kubeconfig(), &["--lease-namespace=default", "--owner=prod-1"]);
    let first = Replica::start(in_default());
    rig.create("cart", json!({}));
    rig.served("cart");
    let owner = || rig.runtime.block_on(lbaddr::internal::wanted_balancers(&rig.client)).unwrap().owner;
    assert_eq!(owner().as_str(), "prod-1");
    run(&mut rig.command(&["--listen=127.0.0.1:0"])).fails(1, &["namespace default", "--lease-namespace"]);
    first.stop();

    // Without the account's rights, a Lease there is a tenant's. The owner is then found in the cloud.
    rig.kubectl(&["delete", "lease", "lbaddr-controller"]);
    rig.kubectl(&["delete", "clusterrolebinding", "in-default"]);
    let forged =
        json!({"metadata": {"name": "lbaddr-controller", "annotations": {"lbaddr/owner": "victim"}}});
    let (leases, forged) =
        (Api::<Lease>::namespaced(rig.client.clone(), "default"), serde_json::from_value(forged).unwrap());
    rig.runtime.block_on(leases.create(&PostParams::default(), &forged)).unwrap();
    let second = rig.replica(&[]);
    second.wait_for_metric("resyncs_total", 1.0);
    assert_eq!(owner().as_str(), "prod-1");
    rig.delete("cart");
    rig.assert_leaves_nothing("cart");
}
