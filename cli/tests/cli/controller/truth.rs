//! What a Service is told, what it may set, and IPs that are not simply its own.

use std::fs;

use lbaddr::compute::{Address, BackendService, Firewall, ForwardingRule, HealthCheck, Resource, Update};
use lbaddr_fakes::{Connection, sample};
use serde_json::{Value, json};

use super::{
    annotated, ip,
    rig::{Rig, eventually},
};
use crate::loopback::capture;

const RIVAL: &str = "gke.networking.io/l4-ilb-v2";
const SETTINGS: &str = "lbaddr/settings";

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn services_are_told_the_truth_and_share_ips() {
    let rig = Rig::start(&[]);
    rig.create("moved-in", json!({}));
    rig.patch_status("moved-in", json!({"loadBalancer": {"ingress": [{"ip": "192.168.7.9"}]}}));
    let replica = rig.replica(&[]);
    assert!(rig.served("moved-in").to_string().starts_with("10.128."));
    assert!(rig.events("moved-in").contains("Warning AddressDropped Dropped 192.168.7.9"));

    a_rivals_finalizer_stops_all_writes_and_is_named(&rig);
    replica.wait_for_metric("services_blocked", 1.0);
    consecutive_ports_count_as_a_range(&rig);
    for lender_goes_first in [true, false] {
        an_ip_is_shared_until_the_last_service_goes(&rig, lender_goes_first);
    }
    // A Service that does not name its IP has not agreed to share it.
    rig.create(
        "uninvited",
        json!({"spec": {"loadBalancerIP": rig.served("contested"), "ports": [{"port": 81}]}}),
    );
    rig.wait("uninvited", |shown| shown.reason == "AddressUnavailable");
}

fn a_rivals_finalizer_stops_all_writes_and_is_named(rig: &Rig) {
    rig.cloud.clear_calls();
    rig.create("contested", json!({"metadata": {"finalizers": [RIVAL]}}));
    let edit = json!({"metadata": {"finalizers": [super::rig::FINALIZER, RIVAL]}, "spec": {"ports": [{"port": 81}]}});
    rig.patch("moved-in", edit);
    for name in ["contested", "moved-in"] {
        assert!(rig.wait(name, |shown| shown.reason == "OtherController").message.contains(RIVAL));
        assert!(rig.events(name).contains(&format!("Warning NotServed the finalizer {RIVAL}")));
    }
    assert_eq!(rig.cloud.writes(), []);
    rig.patch("contested", json!({"metadata": {"finalizers": null}}));
    rig.served("contested");
}

fn consecutive_ports_count_as_a_range(rig: &Rig) {
    let ports =
        Vec::from_iter((50_000..50_400).map(|port| json!({"name": format!("p{port}"), "port": port})));
    rig.create("ftp", json!({"spec": {"ports": ports, "allocateLoadBalancerNodePorts": false}}));
    let balancer = rig.served("ftp");
    let is_served = |port| rig.cloud.trace(&Connection::tcp(ip("10.128.15.200"), balancer, port)).is_served();
    assert_eq!([49_999, 50_000, 50_399, 50_400].map(is_served), [false, true, true, false]);
}

fn an_ip_is_shared_until_the_last_service_goes(rig: &Rig, lender_goes_first: bool) {
    let shared = ip("10.128.0.77");
    let create = |name, port: u16| {
        rig.create(name, json!({"spec": {"loadBalancerIP": shared, "ports": [{"port": port}]}}))
    };
    create("one", 80);
    create("two", 81);
    assert_eq!([rig.served("one"), rig.served("two")], [shared; 2]);
    let [first, second] = if rig.parts_of::<Address>("one").is_empty() == lender_goes_first {
        ["two", "one"]
    } else {
        ["one", "two"]
    };

    rig.delete(first);
    rig.wait_gone(first);
    create("three", 82);
    assert_eq!(rig.served("three"), shared);
    let holders = rig.cloud.holders(shared);
    assert_eq!((holders.len(), rig.served(second)), (3, shared), "two rules and the address: {holders:?}");
    [second, "three"].iter().for_each(|name| rig.delete(name));
    [second, "three"].iter().for_each(|name| rig.wait_gone(name));
    assert_eq!((rig.cloud.holders(shared), rig.parts(first)), (vec![], vec![]));
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn settings_come_from_the_cluster_the_annotation_and_the_nodes_network() {
    let rig = Rig::start(&[]);
    rig.kubectl(&["delete", "nodes", "--all"]);
    rig.cloud.add(sample::network("gke")).unwrap();
    rig.cloud.add(sample::subnet("nodes", "gke", "10.9.0.0/24")).unwrap();
    let mut vm = sample::vm("us-central1-a/node", None);
    let nic = &mut vm.network_interfaces[0];
    (nic.network, nic.subnetwork) = (None, Some(sample::subnet_link("nodes")));
    rig.cloud.add(vm).unwrap();
    rig.add_node("us-central1-a/node");

    let defaults = tempfile::NamedTempFile::new().unwrap();
    fs::write(&defaults, "healthCheck: {port: 9879}\nsourceRanges: [10.0.0.0/8]\nlabels: {cluster: a}\n")
        .unwrap();
    let _replica = rig.replica(&["--resync-period=2s", "--settings", defaults.path().to_str().unwrap()]);
    let mut cart = annotated(SETTINGS, r#"{"globalAccess": true, "labels": {"team": "shop"}}"#);
    cart["spec"] = json!({"loadBalancerSourceRanges": ["10.1.0.0/16"]});
    rig.create("cart", cart);
    assert!(rig.served("cart").to_string().starts_with("10.9.0."));
    assert_eq!(rig.parts_of::<HealthCheck>("cart")[0].effective_port(), Some(9879));
    let rule = &rig.parts_of::<ForwardingRule>("cart")[0];
    let labels = rule.labels.keys().filter(|key| !key.starts_with("lbaddr-"));
    assert!(rule.allow_global_access && labels.eq(["cluster", "team"]), "{rule:?}");
    let sources =
        Vec::from_iter(rig.parts_of::<Firewall>("cart").into_iter().flat_map(|rule| rule.source_ranges));
    assert!(
        sources.contains(&"10.1.0.0/16".parse().unwrap())
            && !sources.contains(&"10.0.0.0/8".parse().unwrap())
    );

    logging_comes_from_an_l4lbconfig_and_zero_draining_is_raised(&rig);

    // The last sync gives its lock back after its writes show.
    eventually(
        || rig.parts_of::<Address>("cart").remove(0),
        |address| !address.labels.contains_key("lbaddr-lock-by"),
    );
    rig.cloud.clear_calls();
    rig.patch("cart", annotated(SETTINGS, "globalAccess: true\ntargetTags: [databases]"));
    let shown = rig.wait("cart", |shown| shown.reason == "InvalidService");
    assert!(shown.message.contains("targetTags") && rig.cloud.writes().is_empty(), "{shown:?}");

    rig.patch("cart", annotated(SETTINGS, Value::from("retainAddress: true")));
    rig.delete("cart");
    rig.wait_gone("cart");
    assert_eq!(rig.parts("cart"), Vec::from_iter(rig.cloud.all::<Address>().into_iter().map(Resource::from)));
    assert_eq!(rig.parts("cart").len(), 1);
}

fn logging_comes_from_an_l4lbconfig_and_zero_draining_is_raised(rig: &Rig) {
    rig.patch("cart", annotated("networking.gke.io/l4lb-config", "logs"));
    eventually(|| rig.events("cart"), |events| events.contains(r#""logs" is ignored"#));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "l4lbconfigs.networking.gke.io"},
        "spec": {
            "group": "networking.gke.io", "scope": "Namespaced", "names": {"kind": "L4LBConfig", "plural": "l4lbconfigs"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    let config = json!({
        "apiVersion": "networking.gke.io/v1", "kind": "L4LBConfig", "metadata": {"name": "logs"},
        "spec": {"logging": {"enabled": true, "sampleRate": 250_000}},
    });
    for object in [definition, config] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, object.to_string()).unwrap();
        // kubectl finds a new kind only a moment after its definition is established.
        let arguments = ["apply", "--validate=false", "-f", file.path().to_str().unwrap()];
        eventually(|| capture(rig.server.kubectl().args(arguments)), Result::is_ok).unwrap();
        let status = || rig.kubectl(&["get", "crd/l4lbconfigs.networking.gke.io", "-o=jsonpath={.status}"]);
        eventually(status, |status| status.contains(r#""status":"True","type":"Established""#));
    }
    let service = || rig.parts_of::<BackendService>("cart").remove(0);
    let found = eventually(service, |service| service.log_config.sample_rate == "0.25".parse().ok());

    let mut released = found.clone();
    released.connection_draining.draining_timeout_sec = 0;
    rig.cloud.edit(&found.link, &Update::replace_backend_service(&found, &released)).unwrap();
    eventually(service, |service| {
        service.connection_draining.draining_timeout_sec == 30 && service.log_config.enable
    });
}
