//! A Service takes over the load balancer of another.

use std::net::IpAddr;

use lbaddr::compute::{Address, BackendService, ForwardingRule, Kind, Resource, Scope};
use lbaddr_fakes::Verb;
use serde_json::{Value, json};

use super::{
    annotated, ip,
    rig::{Replica, Rig, eventually, manifest},
};
use crate::migration::watch_every_rule;

fn saying(settings: &str) -> Value {
    annotated("lbaddr/settings", settings)
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_load_balancer_moves_only_when_both_services_say_so() {
    let rig = Rig::start(&[]);
    let users_resources = rig.cloud.all::<Resource>();
    let replica = rig.replica(&[]);
    rig.create("cart", json!({}));
    let vip = rig.served("cart");
    let watch = watch_every_rule(&rig.cloud);

    one_service_alone_moves_nothing(&rig, &replica);
    with_consent_the_ip_moves_and_the_old_service_can_go(&rig, &replica, vip);
    a_stalled_move_is_undone_when_its_taker_goes(&rig, vip);
    a_delete_waits_for_a_move_that_has_stalled(&rig, vip);
    a_move_into_a_namespace_keeps_to_its_pool(&rig, vip);
    watch.assert_no_cut(&rig.cloud);
    rig.cloud.clear_hooks();

    let replica = the_groups_follow_the_nodes_for_their_new_service(&rig, replica);
    let replica = a_zone_outage_costs_it_no_group(&rig, replica);
    rig.kubectl(&["delete", "service", "--namespace=store", "last"]);
    a_delete_waits_for_a_taker_that_cannot_take_it(&rig);
    a_shared_ip_moves_and_goes_with_its_last_service(&rig);
    replica.stop();
    let mut left = rig.cloud.all::<Resource>();
    left.retain(|resource| *resource.link().kind() != Kind::Instance && !users_resources.contains(resource));
    assert_eq!(left, []);
}

fn one_service_alone_moves_nothing(rig: &Rig, replica: &Replica) {
    replica.wait_until_idle();
    rig.cloud.clear_calls();
    rig.create("basket", saying("movedFrom: cart"));
    rig.wait("basket", |shown| shown.message.contains("must agree, with `movedTo: default/basket`"));
    rig.create("lost", saying("movedFrom: nowhere/cart"));
    rig.wait("lost", |shown| shown.message.contains("serves no Service nowhere/cart"));
    rig.delete("lost");
    rig.wait_gone("lost");

    let syncs = replica.metric(r#"syncs_total{outcome="served"}"#);
    rig.patch("cart", saying("movedTo: another"));
    replica.wait_for_metric(r#"syncs_total{outcome="served"}"#, syncs + 1.0);
    assert_eq!((rig.get("basket").unwrap().ips, rig.cloud.writes()), (vec![], vec![]));
    assert_eq!(rig.get("cart").unwrap().reason, "Serving");
}

fn with_consent_the_ip_moves_and_the_old_service_can_go(rig: &Rig, replica: &Replica, vip: IpAddr) {
    rig.patch("cart", saying("movedTo: basket"));
    assert_eq!(rig.served("basket"), vip);
    rig.wait("cart", |shown| shown.reason == "Moved" && shown.ips.is_empty());
    replica.wait_until_idle();
    rig.cloud.clear_calls();
    rig.patch("cart", annotated("lbaddr/retain-address", "false"));
    rig.delete("cart");
    rig.wait_gone("cart");
    assert_eq!(rig.cloud.writes(), []);
}

fn a_stalled_move_is_undone_when_its_taker_goes(rig: &Rig, vip: IpAddr) {
    rig.cloud.deny(rig.cloud.region().project(), Kind::HealthCheck, &[Verb::Insert]);
    rig.patch("basket", saying("movedTo: sack"));
    rig.create("sack", saying("movedFrom: basket"));
    rig.wait("sack", |shown| shown.reason == "PermissionDenied");
    rig.delete("sack");
    rig.wait_gone("sack");
    rig.cloud.allow_all();
    rig.patch("basket", saying("{movedTo: sack, logging: true}"));
    let services = || rig.parts_of::<BackendService>("basket");
    eventually(services, |services| services.iter().any(|service| service.log_config.enable));
    assert_eq!(rig.served("basket"), vip);
}

fn a_delete_waits_for_a_taker_that_cannot_take_it(rig: &Rig) {
    rig.create("early", json!({}));
    rig.create("late", json!({}));
    let (vip, _) = (rig.served("early"), rig.served("late"));
    rig.patch("early", saying("movedTo: late"));
    rig.patch("late", saying("movedFrom: early"));
    eventually(|| rig.events("late"), |events| events.contains("has a load balancer already"));
    for name in ["late", "early"] {
        rig.delete(name);
    }
    rig.wait_gone("late");
    assert_eq!(rig.wait("early", |shown| shown.reason == "MovePending").ips, [vip]);
    rig.create("late", saying("movedFrom: early"));
    assert_eq!(rig.served("late"), vip);
    rig.wait_gone("early");
    rig.delete("late");
    rig.wait_gone("late");
}

/// Only the record says that they are its own.
fn a_zone_outage_costs_it_no_group(rig: &Rig, replica: Replica) -> Replica {
    replica.stop();
    let zone = || Scope::Zone("us-central1-c".parse().unwrap());
    rig.cloud.set_unreachable(zone(), true);
    rig.cloud.clear_calls();
    let replica = rig.replica(&["--resync-period=1s"]);
    replica.wait_for_metric("resyncs_total", 2.0);
    rig.cloud.set_unreachable(zone(), false);
    eventually(|| replica.metric("zones_unreachable"), |zones| *zones == 0.0);
    replica.wait_for_metric("resyncs_total", replica.metric("resyncs_total") + 2.0);
    replica.stop();
    assert_eq!(rig.cloud.writes(), []);
    rig.replica(&[])
}

fn a_delete_waits_for_a_move_that_has_stalled(rig: &Rig, vip: IpAddr) {
    rig.cloud.deny(rig.cloud.region().project(), Kind::HealthCheck, &[Verb::Insert]);
    rig.patch("basket", saying("{movedFrom: cart, movedTo: bag}"));
    rig.create("bag", saying("movedFrom: basket"));
    rig.wait("bag", |shown| shown.reason == "PermissionDenied");
    rig.delete("basket");
    assert_eq!(rig.wait("basket", |shown| shown.reason == "MovePending").ips, [vip]);
    rig.cloud.allow_all();
    assert_eq!(rig.served("bag"), vip);
    rig.wait_gone("basket");
}

fn a_move_into_a_namespace_keeps_to_its_pool(rig: &Rig, vip: IpAddr) {
    let set_pool = |pool| {
        rig.kubectl(&["annotate", "--overwrite", "namespace", "store", &format!("lbaddr/ip-from={pool}")])
    };
    let status = || rig.kubectl(&["get", "service", "--namespace=store", "last", "-o=jsonpath={.status}"]);
    rig.kubectl(&["create", "namespace", "store"]);
    set_pool(ip("10.128.4.1"));
    rig.patch("bag", saying("movedTo: store/last"));
    let services = kube::Api::namespaced(rig.client.clone(), "store");
    rig.runtime
        .block_on(services.create(&Default::default(), &manifest("last", saying("movedFrom: default/bag"))))
        .unwrap();
    eventually(status, |status| status.contains("is not in the pool"));
    assert_eq!(rig.get("bag").unwrap().ips, [vip]);

    set_pool(vip);
    eventually(status, |status| {
        status.contains(r#""reason":"Serving""#) && status.contains(&vip.to_string())
    });
    rig.wait("bag", |shown| shown.reason == "Moved" && shown.ips.is_empty());
}

/// The groups still have the marker of the first Service, and a new leader must not go by that.
fn the_groups_follow_the_nodes_for_their_new_service(rig: &Rig, replica: Replica) -> Replica {
    let joins = |replica: &Replica, vm: &str| {
        replica.wait_until_idle();
        rig.cloud.clear_calls();
        rig.add_machine(&format!("us-central1-a/{vm}"));
        eventually(|| rig.members("store/last"), |members| members.contains(vm));
        replica.wait_until_idle();
        assert_eq!(Vec::from_iter(rig.cloud.writes().iter().map(|call| call.verb)), [Verb::Attach]);
    };
    joins(&replica, "vm-4");
    replica.stop();
    rig.cloud.clear_calls();
    let replica = rig.replica(&[]);
    replica.wait_for_metric(r#"resyncs_total{outcome="ok"}"#, 1.0);
    replica.wait_until_idle();
    assert_eq!((rig.cloud.writes(), replica.metric("services_down")), (vec![], 0.0));
    joins(&replica, "vm-5");
    replica
}

fn a_shared_ip_moves_and_goes_with_its_last_service(rig: &Rig) {
    let sharing = |port: u16, settings| {
        let mut changes = saying(settings);
        changes["spec"] = json!({"loadBalancerIP": "10.128.6.1", "ports": [{"port": port}]});
        changes
    };
    for (name, port, settings) in
        [("one", 80, "movedTo: two"), ("two", 80, "movedFrom: one"), ("three", 81, "")]
    {
        rig.create(name, sharing(port, settings));
        if name == "one" {
            // A Service that says movedTo gets no load balancer.
            rig.wait(name, |shown| shown.reason == "Moved");
            rig.patch(name, saying(""));
            rig.served(name);
            rig.patch(name, saying(settings));
        }
        assert_eq!(rig.served(name), ip("10.128.6.1"));
    }
    for name in ["one", "two"] {
        rig.delete(name);
        rig.wait_gone(name);
    }
    assert_eq!((rig.cloud.all::<Address>().len(), rig.cloud.all::<ForwardingRule>().len()), (1, 1));
    rig.delete("three");
    rig.wait_gone("three");
}
