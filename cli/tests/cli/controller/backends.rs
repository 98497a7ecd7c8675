//! Nodes and endpoints that come and go.

use std::time::Duration;

use lbaddr::compute::{EndpointGroup, HealthCheck, Kind, Scope};
use lbaddr_fakes::{Call, Verb, sample};
use serde_json::json;

use super::{
    annotated,
    cluster::{Pod::*, local},
    figures::LargeCluster,
    on_port,
    rig::{Replica, Rig, eventually},
};

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn backends_follow_nodes_and_endpoints() {
    let rig = Rig::start(&[]);
    let replica = rig.replica(&[]);
    replica.wait_for_metric("resyncs_total", 1.0);
    // The API server picks node ports at random, but none of the lowest while others are free.
    rig.create("local", json!({"spec": {"externalTrafficPolicy": "Local", "healthCheckNodePort": 30009}}));
    rig.create("web", json!({}));
    it_is_not_ready_until_a_pod_starts(&rig, &replica);
    rig.wait_for_members("web", &["vm-1", "vm-2", "vm-3"]);
    let probed = |name| rig.parts_of::<HealthCheck>(name).remove(0).http_health_check.unwrap().port;
    assert_eq!([probed("web"), probed("local")], [Some(10256), Some(30009)]);

    heartbeats_and_readiness_cause_no_call_and_a_pod_that_returns_causes_no_listing(&rig, &replica);
    a_vm_that_is_made_again_is_attached_again(&rig);
    an_attach_that_keeps_failing_is_reported(&rig);
    rig.kubectl(&["label", "node", "vm-2", "node.kubernetes.io/exclude-from-external-load-balancers="]);
    rig.wait_for_members("local", &["vm-1", "vm-3"]);
    rig.wait_for_members("web", &["vm-1", "vm-3"]);

    // A Service with a bad edit still follows the Nodes, into a new zone too.
    rig.patch("web", annotated("lbaddr/retain-address", "maybe"));
    rig.wait("web", |shown| shown.reason == "InvalidService");
    rig.kubectl(&["delete", "node", "vm-1"]);
    rig.add_machine("us-central1-f/far");
    rig.wait_for_members("web", &["far", "vm-3"]);
    rig.patch("web", annotated("lbaddr/retain-address", "false"));

    a_subnet_that_the_nodes_are_not_in_is_refused(&rig);

    // A Node whose VM is gone is skipped, and one in another subnet gets a group of its own.
    rig.add_node("us-central1-a/gone");
    rig.cloud.add(sample::subnet("pool", "default", "10.9.0.0/24")).unwrap();
    let mut pooled = sample::vm("us-central1-c/pooled", None);
    pooled.network_interfaces[0].subnetwork = Some(sample::subnet_link("pool"));
    rig.cloud.add(pooled).unwrap();
    rig.add_node("us-central1-c/pooled");
    rig.wait_for_members("web", &["far", "pooled", "vm-3"]);
    replica.stop();

    // The groups of zones a and b have been empty, and go after three resync periods.
    assert_eq!(rig.parts_of::<EndpointGroup>("web").len(), 5);
    let _replica = rig.replica(&["--resync-period=1s"]);
    eventually(|| rig.parts_of::<EndpointGroup>("web").len(), |groups| *groups == 3);
    rig.wait_for_members("web", &["far", "pooled", "vm-3"]);
}

fn a_subnet_that_the_nodes_are_not_in_is_refused(rig: &Rig) {
    const SUBNET: &str = "networking.gke.io/load-balancer-subnet";
    rig.cloud.add(sample::network("lab")).unwrap();
    rig.cloud.add(sample::subnet("lab", "lab", "10.30.0.0/24")).unwrap();
    let (ip, parts) = (rig.served("web"), rig.parts("web"));
    rig.patch("web", annotated(SUBNET, "lab"));
    let shown = rig.wait("web", |shown| shown.message.contains("it is not in network lab"));
    assert_eq!((shown.ips, rig.parts("web")), (vec![ip], parts));
    rig.patch("web", annotated(SUBNET, "default"));
    assert_eq!(rig.served("web"), ip);
}

fn it_is_not_ready_until_a_pod_starts(rig: &Rig, replica: &Replica) {
    let shown = rig.wait("local", |shown| shown.reason == "NoBackends");
    assert!(shown.ips.len() == 1 && rig.events("local").contains("Warning NoBackends"));
    replica.wait_for_metric("services_without_backends", 1.0);
    replica.wait_for_metric("services_down", 1.0);
    rig.set_pods("local", &[("vm-1", Ready), ("vm-2", Unready)]);
    rig.wait_for_members("local", &["vm-1", "vm-2"]);
    rig.wait("local", |shown| shown.reason == "Serving");
}

fn heartbeats_and_readiness_cause_no_call_and_a_pod_that_returns_causes_no_listing(
    rig: &Rig,
    replica: &Replica,
) {
    replica.wait_until_idle();
    rig.cloud.clear_calls();
    let beat = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}]}});
    rig.kubectl(&["patch", "node", "vm-1", "--subresource=status", "--patch", &beat.to_string()]);
    rig.set_pods("web", &[("vm-1", Ready)]);
    rig.set_pods("local", &[("vm-1", Unready), ("vm-2", Ending)]);
    for pods in [&[("vm-1", Ready)][..], &[("vm-1", Ready), ("vm-2", Unready)]] {
        rig.set_pods("local", pods);
        rig.wait_for_members("local", &Vec::from_iter(pods.iter().map(|(node, _)| *node)));
        replica.wait_until_idle();
    }
    // The looks for other clusters, for missing rules and for addresses to release go by the clock.
    let timed = [Kind::HealthCheck, Kind::ForwardingRule, Kind::Address];
    let is_timed = |call: &Call| call.verb == Verb::List && timed.contains(&call.kind);
    let calls = rig.cloud.calls().into_iter().filter(|call| !is_timed(call));
    let verbs = Vec::from_iter(calls.map(|call| call.verb));
    assert_eq!(verbs, [Verb::Detach, Verb::Wait, Verb::Attach, Verb::Wait]);
}

fn a_vm_that_is_made_again_is_attached_again(rig: &Rig) {
    rig.cloud.remove(&rig.vm("vm-1")).unwrap();
    rig.cloud.add(sample::vm("us-central1-a/vm-1", None)).unwrap();
    assert!(!rig.members("web").contains("vm-1"));
    let booted = json!({"status": {"nodeInfo": {"bootID": "second"}}});
    rig.kubectl(&["patch", "node", "vm-1", "--subresource=status", "--patch", &booted.to_string()]);
    rig.wait_for_members("web", &["vm-1", "vm-2", "vm-3"]);
    rig.wait_for_members("local", &["vm-1", "vm-2"]);
}

fn an_attach_that_keeps_failing_is_reported(rig: &Rig) {
    rig.set_pods("local", &[("vm-2", Ready), ("vm-3", Ready)]);
    rig.wait_for_members("local", &["vm-2", "vm-3"]);
    rig.cloud.deny(rig.cloud.region().project(), Kind::EndpointGroup, &[Verb::Attach]);
    rig.set_pods("local", &[("vm-1", Ready), ("vm-2", Ready), ("vm-3", Ready)]);
    assert!(rig.wait("local", |shown| shown.reason == "PermissionDenied").message.contains("attach"));
    rig.cloud.allow_all();
    rig.wait_for_members("local", &["vm-1", "vm-2", "vm-3"]);
    rig.wait("local", |shown| shown.reason == "Serving");
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn neither_new_nodes_nor_a_restart_evict_anyone_but_a_retiring_node_drains() {
    let rig = Rig::start(&[]);
    let add = |numbers: std::ops::Range<usize>| {
        numbers.for_each(|number| {
            rig.add_machine(&format!("us-central1-{}/n{number}", ["a", "b", "c"][number % 3]))
        });
    };
    add(3..48);
    let replica = rig.replica(&[]);
    rig.create("web", json!({}));
    rig.served("web");
    let before = rig.members("web");
    rig.cloud.clear_calls();
    add(48..78);
    replica.wait_until_idle();
    replica.stop();
    let replica = rig.replica(&[]);
    replica.wait_for_metric("resyncs_total", 1.0);
    replica.wait_until_idle();
    assert_eq!((before.len(), rig.cloud.writes()), (25, vec![]));

    // While it drains, for an hour here, its Service can still be edited.
    rig.cloud.set_operation_delay_of(Kind::EndpointGroup, Verb::Detach, Duration::from_secs(3600));
    let retiring = before.first().unwrap();
    rig.retire(retiring);
    let writes = eventually(|| crate::support::steps(&rig.cloud), |writes| writes.len() == 2);
    assert_eq!([writes[0].verb, writes[1].verb], [Verb::Attach, Verb::Detach]);
    rig.patch("web", on_port(81));
    rig.wait_for_rule("web", rig.served("web"), 81);
    rig.cloud.settle();
    let after = rig.members("web");
    assert_eq!((after.len(), Vec::from_iter(before.difference(&after))), (25, vec![retiring]));
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn an_unreachable_zone_holds_up_only_the_work_that_needs_it() {
    let rig = Rig::start(&[]);
    let replica = rig.replica(&[]);
    rig.set_pods("local", &[("vm-3", Ready)]);
    rig.create("local", local());
    ["web", "old"].iter().for_each(|name| rig.create(name, json!({})));
    let [_, web, _] = ["local", "web", "old"].map(|name| rig.served(name));
    rig.add_machine("us-central1-c/other");
    rig.wait_for_members("web", &["other", "vm-1", "vm-2", "vm-3"]);

    // The controller learns of it only from calls that hang.
    let zone = Scope::Zone("us-central1-c".parse().unwrap());
    rig.cloud.set_unreachable(zone.clone(), true);
    rig.kubectl(&["delete", "node", "other"]);
    rig.add_machine("us-central1-a/rescue");
    rig.set_pods("local", &[("rescue", Unready)]);
    for name in ["local", "web"] {
        eventually(|| rig.members(name), |members| members.contains("rescue"));
    }
    replica.stop();

    // A new leader has never seen the zone's groups, and leaves them as they are.
    let replica = rig.replica(&[]);
    rig.patch("web", on_port(81));
    rig.create("new", json!({}));
    rig.delete("old");
    rig.wait_for_rule("web", web, 81);
    rig.wait_for_members("web", &["other", "rescue", "vm-1", "vm-2", "vm-3"]);
    assert!(rig.wait("new", |shown| shown.reason == "ServingWithWarnings").message.contains("us-central1-c"));
    rig.wait("old", |shown| shown.reason == "CloudUnavailable");
    assert_eq!(Vec::from_iter(rig.parts("old").iter().map(|part| part.link().scope())), [&zone]);
    replica.wait_for_metric("zones_unreachable", 1.0);

    rig.cloud.set_unreachable(zone, false);
    ["web", "new"].iter().for_each(|name| rig.wait_for_members(name, &["rescue", "vm-1", "vm-2", "vm-3"]));
    rig.wait_for_members("local", &["rescue"]);
    rig.wait("new", |shown| shown.reason == "Serving");
    rig.assert_leaves_nothing("old");
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn urgent_work_goes_first_and_routine_work_is_cheap_among_100_services() {
    let (cluster, leader) = LargeCluster::start(100, 3);
    let (requests, services) = cluster.node_joins(&leader, None);
    println!("a Node joins: {requests} requests");
    assert!(services == 100 && requests <= 3 * services, "{requests} requests for {services} Services");
    leader.stop();
    let (_, resync, leader) = cluster.restart_and_resync();
    println!("a resync: {resync} requests");
    assert!(resync <= 40, "a resync took {resync} requests");
    leader.stop();
    let (requests, writes) = cluster.missing_rule();
    println!("a missing rule: {requests} requests");
    assert!(requests <= 60 && writes == 0, "{requests} requests and {writes} writes came before the rule");
    // It asserts that no resync was needed.
    println!("a late delete: {:.1?}", cluster.late_delete());
    // Zone a has a group, and zone b needs one.
    for zone in ['a', 'b'] {
        let requests = cluster.pod_moves(zone, None);
        println!("a pod moves to zone {zone}: {requests} requests");
        // Several hundred wait, and 20 go with each second that the API server takes to tell of the pod.
        assert!(requests <= 100, "{requests} requests came before the attach in zone {zone}");
    }
}
