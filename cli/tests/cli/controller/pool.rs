//! The pool that a Namespace gives its Services.

use lbaddr_fakes::sample;
use serde_json::json;

use super::{annotated, ip, on_port, rig::Rig};
use crate::support::{lbaddr, run};

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_namespace_gives_its_services_a_pool_that_they_cannot_leave() {
    let rig = Rig::start(&[]);
    rig.cloud.add(sample::internal_address("vip", Some("10.128.9.9"))).unwrap();
    let set_pool = |pool: &str| {
        rig.kubectl(&["annotate", "--overwrite", "namespace", "default", &format!("lbaddr/ip-from={pool}")])
    };
    set_pool("10.128.4.1");
    let _replica = rig.replica(&["--resync-period=2s"]);
    rig.create("first", json!({}));
    assert_eq!(rig.served("first"), ip("10.128.4.1"));

    for (name, changes, words) in [
        ("second", json!({}), "is full"),
        ("by-ip", json!({"spec": {"loadBalancerIP": "10.128.9.8"}}), "not in the pool"),
        ("by-name", annotated("networking.gke.io/load-balancer-ip-addresses", "vip"), "not in the pool"),
        ("by-setting", annotated("lbaddr/settings", "ip: 10.128.9.8"), "not in the pool"),
        ("by-pool", annotated("lbaddr/settings", "ipFrom: 10.128.9.0/24"), "ipFrom"),
    ] {
        rig.create(name, changes);
        assert!(rig.wait(name, |shown| shown.message.contains(words)).ips.is_empty());
    }

    // A typo holds up only what needs a new IP.
    set_pool("10.128.5.0/266");
    rig.patch("first", on_port(81));
    rig.wait_for_rule("first", ip("10.128.4.1"), 81);
    rig.patch("first", json!({"spec": {"loadBalancerIP": "10.128.5.2"}}));
    for name in ["first", "second"] {
        rig.wait(name, |shown| shown.message.contains("lbaddr/ip-from"));
    }
    rig.patch("first", json!({"spec": {"loadBalancerIP": null}}));

    set_pool("10.128.5.1");
    assert_eq!((rig.served("second"), rig.served("first")), (ip("10.128.5.1"), ip("10.128.4.1")));
    let emulator = rig.runtime.block_on(rig.cloud.serve_on_free_port()).unwrap();
    let audit =
        run(lbaddr().envs(emulator.env()).args(["audit", "--kubeconfig"]).arg(rig.server.kubeconfig()));
    assert!(audit.ok().contains("10.128.5.1/32  default  [####################] 100%  1 of 1"), "{audit:#?}");
}
