//! Nodes and endpoints that come and go.

use std::collections::BTreeSet;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use lbaddr::compute::{EndpointGroup, HealthCheck};
use lbaddr_fakes::sample;
use serde_json::json;

use super::{
    annotated,
    rig::{Rig, eventually},
};

fn members(rig: &Rig, name: &str) -> BTreeSet<String> {
    let groups = rig.parts_of::<EndpointGroup>(name);
    groups
        .iter()
        .flat_map(|group| rig.cloud.endpoints(&group.link))
        .map(|member| member.instance.to_string())
        .collect()
}

#[track_caller]
fn wait_for_members(rig: &Rig, name: &str, expected: &[&str]) {
    eventually(|| members(rig, name), |members| members.iter().eq(expected));
}

fn set_endpoints(rig: &Rig, service: &str, nodes: &[(&str, bool)]) {
    let endpoint = |(node, ready): &(&str, bool)| json!({"addresses": ["10.4.0.1"], "nodeName": node, "conditions": {"ready": ready}});
    let slice = Patch::Apply(json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": service, "labels": {"kubernetes.io/service-name": service}},
        "addressType": "IPv4",
        "endpoints": nodes.iter().map(endpoint).collect::<Vec<_>>(),
    }));
    let slices = Api::<EndpointSlice>::namespaced(rig.client.clone(), "default");
    rig.runtime.block_on(slices.patch(service, &PatchParams::apply("test"), &slice)).unwrap();
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn backends_follow_nodes_and_endpoints() {
    let rig = Rig::start(&[]);
    let replica = rig.replica(&[]);
    set_endpoints(&rig, "local", &[("vm-1", true), ("vm-2", false)]);
    rig.create("local", json!({"spec": {"externalTrafficPolicy": "Local", "healthCheckNodePort": 30999}}));
    rig.create("web", json!({}));
    replica.wait_for_metric("syncs_total", 2.0);
    replica.wait_for_metric("resyncs_total", 1.0);
    wait_for_members(&rig, "web", &["vm-1", "vm-2", "vm-3"]);
    wait_for_members(&rig, "local", &["vm-1"]);
    let probed = |name| rig.parts_of::<HealthCheck>(name).remove(0).http_health_check.unwrap().port;
    assert_eq!([probed("web"), probed("local")], [Some(10256), Some(30999)]);

    // Neither a heartbeat nor an endpoint under policy Cluster causes a call. The wait spans several ticks.
    rig.cloud.clear_calls();
    let beat = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}]}});
    rig.kubectl(&["patch", "node", "vm-1", "--subresource=status", "--patch", &beat.to_string()]);
    set_endpoints(&rig, "web", &[("vm-1", true)]);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(rig.cloud.calls(), []);

    set_endpoints(&rig, "local", &[("vm-2", true), ("vm-3", true)]);
    wait_for_members(&rig, "local", &["vm-2", "vm-3"]);
    rig.kubectl(&["label", "node", "vm-2", "node.kubernetes.io/exclude-from-external-load-balancers="]);
    wait_for_members(&rig, "local", &["vm-3"]);
    wait_for_members(&rig, "web", &["vm-1", "vm-3"]);

    // A Service with a bad edit still follows the Nodes.
    rig.patch("web", annotated("lbaddr/retain-address", "maybe"));
    rig.wait("web", |shown| shown.reason == "InvalidService");
    rig.kubectl(&["delete", "node", "vm-1"]);
    wait_for_members(&rig, "web", &["vm-3"]);
    rig.patch("web", annotated("lbaddr/retain-address", "false"));

    // A Node whose VM is gone is skipped, and one in another subnet gets a group of its own.
    rig.add_node("us-central1-a/gone");
    rig.cloud.add(sample::subnet("pool", "default", "10.9.0.0/24")).unwrap();
    let mut pooled = sample::vm("us-central1-c/pooled", None);
    pooled.network_interfaces[0].subnetwork = Some(sample::subnet_link("pool"));
    rig.cloud.add(pooled).unwrap();
    rig.add_node("us-central1-c/pooled");
    wait_for_members(&rig, "web", &["pooled", "vm-3"]);

    rig.kubectl(&["delete", "node", "gone"]);
    for number in 0..40 {
        let vm = format!("us-central1-{}/extra-{number}", ["a", "b"][number % 2]);
        rig.cloud.add(sample::vm(&vm, None)).unwrap();
        rig.add_node(&vm);
    }
    let zone_sizes = || {
        let groups = rig.parts_of::<EndpointGroup>("web");
        let mut sizes = Vec::from_iter(groups.iter().map(|group| rig.cloud.endpoints(&group.link).len()));
        sizes.sort();
        sizes
    };
    eventually(zone_sizes, |sizes| *sizes == [1, 1, 11, 12]);
}
