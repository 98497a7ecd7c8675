//! What users do with Services, and what they see.

use lbaddr::compute::{Address, BackendService, Firewall, ForwardingRule, Kind, SessionAffinity};
use lbaddr_fakes::{Verb, sample};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    annotated, ip, on_port,
    rig::{FINALIZER, Rig, eventually, manifest, repository},
};

const ADDRESSES: &str = "networking.gke.io/load-balancer-ip-addresses";
const RETAIN: &str = "lbaddr/retain-address";
const TYPE: &str = "networking.gke.io/load-balancer-type";

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_service_gets_an_ip_keeps_it_through_edits_and_leaves_nothing() {
    let rig = Rig::start(&[]);
    let replica = rig.replica(&["--log-format=json", "--node-tag=workers"]);
    let untouched = rig.cloud.all::<lbaddr::compute::Resource>();

    replica.wait_for_metric("resyncs_total", 1.0);
    rig.kubectl(&["apply", "-f", &repository("examples/service.yaml")]);
    rig.kubectl(&["wait", "--for=condition=lbaddr/Ready", "service/cart", "--timeout=120s"]);
    let first = rig.served("cart");
    assert!(rig.kubectl(&["get", "svc", "cart"]).contains(&first.to_string()));
    rig.wait_for_rule("cart", first, 80);

    let ports = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let mut edit = annotated("networking.gke.io/internal-load-balancer-allow-global-access", "true");
    edit["spec"] =
        json!({"ports": ports, "sessionAffinity": "ClientIP", "loadBalancerSourceRanges": ["10.0.0.0/8"]});
    rig.patch("cart", edit);
    replica.wait_for_metric(r#"syncs_total{outcome="served"}"#, 2.0);
    let rules = rig.parts_of::<ForwardingRule>("cart");
    assert_eq!(
        Vec::from_iter(rules.iter().map(|rule| (rule.ip, rule.allow_global_access))),
        [(Some(first), true); 2]
    );
    assert_eq!(rig.parts_of::<BackendService>("cart")[0].session_affinity, Some(SessionAffinity::ClientIp));
    let is_narrow = |rule: &Firewall| {
        rule.source_ranges == ["10.0.0.0/8".parse().unwrap()] && rule.target_tags == ["workers"]
    };
    assert!(rig.parts_of::<Firewall>("cart").iter().any(is_narrow));

    let mut edit = on_port(443);
    edit["spec"]["ipFamilyPolicy"] = "RequireDualStack".into();
    rig.patch("cart", edit);
    let shown = rig.wait("cart", |shown| shown.ips.len() == 2);
    assert!(shown.ips[0] == first && shown.ips[1].is_ipv6(), "{shown:?}");

    replica.wait_for_metric("addresses_held", 2.0);
    assert_eq!(replica.metric(r#"cloud_calls_total{verb="insert",kind="addresses",outcome="ok"}"#), 2.0);
    assert!(replica.metric("sync_duration_seconds_count") >= 2.0);
    assert_eq!([replica.http("/healthz").0, replica.http("/readyz").0], [200; 2]);

    rig.kubectl(&["delete", "-f", &repository("examples/service.yaml"), "--timeout=120s"]);
    assert_eq!(rig.cloud.all::<lbaddr::compute::Resource>(), untouched);
    let events = rig.events("cart");
    for verb in ["Ensuring", "Ensured", "Deleting", "Deleted"] {
        assert!(events.contains(&format!("Normal {verb}LoadBalancer")), "{events}");
    }
    for line in replica.stop().lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["level"], "INFO", "{line}");
    }
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn addresses_are_retained_awaited_and_never_swapped_silently() {
    let rig = Rig::start(&[]);
    let _replica = rig.replica(&["--resync-period=2s"]);
    a_retained_ip_comes_back_with_the_service(&rig);
    a_service_is_pending_until_its_address_exists(&rig);
    a_bad_value_is_named_and_changes_nothing(&rig);
    a_subnet_is_kept_when_its_annotation_goes(&rig);
    the_finalizer_stays_until_the_last_delete_has_succeeded(&rig);
    a_denied_firewall_is_reported_beside_the_ip(&rig);
}

fn a_retained_ip_comes_back_with_the_service(rig: &Rig) {
    rig.create("kept", annotated(RETAIN, "true"));
    let kept = rig.served("kept");
    rig.delete("kept");
    rig.wait_gone("kept");
    assert_eq!((rig.parts("kept").len(), rig.parts_of::<Address>("kept")[0].ip), (1, Some(kept)));

    rig.create("kept", annotated(RETAIN, "true"));
    assert_eq!(rig.served("kept"), kept);
    rig.patch("kept", annotated(RETAIN, "false"));
    rig.delete("kept");
    rig.assert_leaves_nothing("kept");
}

fn a_service_is_pending_until_its_address_exists(rig: &Rig) {
    rig.create("late", annotated(ADDRESSES, "late-vip"));
    let shown = rig.wait("late", |shown| shown.reason == "ResourceMissing");
    assert!(shown.message.contains("late-vip") && shown.ips.is_empty() && rig.parts("late").is_empty());

    let address = rig.cloud.add(sample::internal_address("late-vip", Some("10.128.0.53"))).unwrap();
    assert_eq!(rig.served("late"), ip("10.128.0.53"));
    rig.delete("late");
    rig.assert_leaves_nothing("late");
    assert!(rig.cloud.find::<Address>(&address.link).is_some());
}

fn a_bad_value_is_named_and_changes_nothing(rig: &Rig) {
    rig.create("typo", annotated("networking.gke.io/tier", "Premium"));
    let first = rig.served("typo");
    assert!(rig.events("typo").contains("Warning SettingIgnored networking.gke.io/tier"));

    rig.cloud.clear_calls();
    rig.patch("typo", json!({"spec": {"loadBalancerIP": "10.128.0.999", "ports": [{"port": 81}]}}));
    assert_eq!(rig.wait("typo", |shown| shown.reason == "InvalidService").ips, [first]);
    assert!(rig.events("typo").contains(r#"Warning SyncLoadBalancerFailed loadBalancerIP: "10.128.0.999""#));
    assert_eq!(rig.cloud.writes(), []);

    rig.patch("typo", json!({"spec": {"loadBalancerIP": "10.128.0.99"}}));
    assert_eq!(rig.served("typo"), ip("10.128.0.99"));
    assert_eq!(rig.cloud.holders(first), []);
}

fn a_subnet_is_kept_when_its_annotation_goes(rig: &Rig) {
    const SUBNET: &str = "networking.gke.io/load-balancer-subnet";
    rig.cloud.add(sample::subnet("lab", "default", "10.9.0.0/24")).unwrap();
    rig.create("lab", annotated(SUBNET, "lab"));
    let first = rig.served("lab");
    assert!(first.to_string().starts_with("10.9.0."), "{first}");
    rig.patch("lab", annotated(SUBNET, Value::Null));
    rig.patch("lab", on_port(81));
    rig.wait_for_rule("lab", first, 81);
}

fn the_finalizer_stays_until_the_last_delete_has_succeeded(rig: &Rig) {
    rig.cloud.deny(rig.cloud.region().project(), Kind::Address, &[Verb::Delete]);
    rig.delete("lab");
    assert!(rig.wait("lab", |shown| shown.reason == "PermissionDenied").is_claimed);
    rig.cloud.allow_all();
    rig.assert_leaves_nothing("lab");
}

fn a_denied_firewall_is_reported_beside_the_ip(rig: &Rig) {
    rig.cloud.deny(rig.cloud.region().project(), Kind::Firewall, Verb::WRITES);
    rig.create("hosted", json!({}));
    let shown = rig.wait("hosted", |shown| shown.reason == "FirewallDenied");
    assert!(shown.message.contains("gcloud compute firewall-rules create"), "{shown:?}");
    rig.cloud.allow_all();
    assert_eq!(shown.ips, [rig.served("hosted")]);
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn an_ip_outlives_a_forced_replace_is_kept_from_other_namespaces_and_is_then_released() {
    let rig = Rig::start(&[]);
    let replica = rig.replica(&["--release-after=5m"]);
    rig.kubectl(&["apply", "-f", &repository("examples/service.yaml")]);
    let first = rig.served("cart");
    rig.kubectl(&["replace", "--force", "-f", &repository("examples/service.yaml")]);
    assert_eq!(rig.served("cart"), first);
    rig.patch("cart", json!({"spec": {"type": "ClusterIP"}}));
    rig.wait("cart", |shown| !shown.is_claimed);

    let guest = manifest("guest", json!({"spec": {"loadBalancerIP": first}}));
    let elsewhere = kube::Api::namespaced(rig.client.clone(), "kube-public");
    rig.runtime.block_on(elsewhere.create(&Default::default(), &guest)).unwrap();
    let status =
        || rig.kubectl(&["get", "service", "--namespace=kube-public", "guest", "-o=jsonpath={.status}"]);
    eventually(status, |status| status.contains("shareWith"));
    rig.kubectl(&["delete", "service", "--namespace=kube-public", "guest"]);

    replica.signal(Signal::HUP);
    replica.wait_for_log("stopped");
    assert_eq!(rig.cloud.holders(first).len(), 1);
    let _replica = rig.replica(&["--release-after=1s"]);
    eventually(|| rig.cloud.holders(first), Vec::is_empty);
}

fn classless(finalizers: &[&str]) -> Value {
    json!({"metadata": {"annotations": {TYPE: "Internal"}, "finalizers": finalizers}, "spec": {"loadBalancerClass": null}})
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn only_our_services_are_touched_and_only_while_they_are_ours() {
    let rig = Rig::start(&[]);
    let theirs = [
        (
            "other-class",
            json!({"metadata": {"annotations": {TYPE: "Internal"}}, "spec": {"loadBalancerClass": "example.com/lb"}}),
        ),
        ("stock-v1", classless(&["gke.networking.io/l4-ilb-v1"])),
        ("external", json!({"spec": {"loadBalancerClass": null}})),
    ];
    theirs.iter().for_each(|(name, changes)| rig.create(name, changes.clone()));
    rig.delete("stock-v1");
    rig.create("annotated", classless(&[]));
    let before = theirs.each_ref().map(|(name, _)| rig.get(name));

    let replica = rig.replica(&[]);
    rig.create("ours", json!({}));
    rig.served("ours");
    replica.stop();
    assert!(!rig.get("annotated").unwrap().is_claimed);

    let replica = rig.replica(&["--serve-annotated"]);
    let first = rig.served("annotated");
    replica.stop();

    // A forgotten flag deletes nothing.
    let _replica = rig.replica(&[]);
    rig.patch("annotated", on_port(81));
    rig.wait_for_rule("annotated", first, 81);

    rig.patch("annotated", annotated(TYPE, Value::Null));
    rig.patch("ours", json!({"spec": {"type": "ClusterIP", "loadBalancerClass": null}}));
    for name in ["annotated", "ours"] {
        let shown = rig.wait(name, |shown| !shown.is_claimed);
        assert!(shown.ips.is_empty() && shown.reason.is_empty() && rig.parts(name).is_empty(), "{shown:?}");
    }

    a_service_whose_finalizer_is_forced_off_is_still_cleaned_up(&rig);
    assert_eq!(theirs.each_ref().map(|(name, _)| rig.get(name)), before);
    assert!(theirs.iter().all(|(name, _)| rig.parts(name).is_empty() && rig.events(name).is_empty()));
}

fn a_service_whose_finalizer_is_forced_off_is_still_cleaned_up(rig: &Rig) {
    rig.create("forced", json!({"metadata": {"finalizers": [FINALIZER]}}));
    rig.served("forced");
    rig.cloud.deny(rig.cloud.region().project(), Kind::Address, &[Verb::Delete]);
    rig.delete("forced");
    rig.wait("forced", |shown| shown.reason == "PermissionDenied");
    rig.patch("forced", json!({"metadata": {"finalizers": null}}));
    rig.wait_gone("forced");
    rig.cloud.allow_all();
    eventually(|| rig.parts("forced"), Vec::is_empty);
}
