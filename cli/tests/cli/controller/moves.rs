//! A Service takes over the load balancer of another.

use lbaddr::compute::Resource;
use serde_json::json;

use super::{annotated, rig::Rig};
use crate::migration::watch_every_rule;

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_load_balancer_moves_only_when_both_services_say_so() {
    let rig = Rig::start(&[]);
    let (users_resources, _replica) = (rig.cloud.all::<Resource>(), rig.replica(&[]));
    rig.create("cart", json!({}));
    let (vip, watch) = (rig.served("cart"), watch_every_rule(&rig.cloud));
    rig.create("basket", annotated("lbaddr/settings", "movedFrom: cart"));
    rig.wait("basket", |shown| shown.message.contains("must agree, with `movedTo: default/basket`"));

    rig.patch("cart", annotated("lbaddr/settings", "movedTo: basket"));
    assert_eq!(rig.served("basket"), vip);
    rig.wait("cart", |shown| shown.reason == "Moved" && shown.ips.is_empty());
    rig.delete("cart");
    rig.wait_gone("cart");
    watch.assert_no_cut(&rig.cloud);

    rig.cloud.clear_hooks();
    rig.delete("basket");
    rig.wait_gone("basket");
    assert_eq!(rig.cloud.all::<Resource>(), users_resources);
}
