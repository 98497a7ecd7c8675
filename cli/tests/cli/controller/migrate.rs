//! `lbaddr migrate`. Google's controllers do not run here: the tests leave what they would, and do what they might.

use std::{
    fs::{self, File},
    net::IpAddr,
    path::Path,
    process::{Child, Command, Stdio},
};

use k8s_openapi::api::core::v1::Service;
use kube::{ResourceExt, api::PostParams};
use lbaddr::compute::{Address, BackendService, Kind, Link, Resource};
use lbaddr_fakes::{Connection, Fault, Verb, sample};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    annotated,
    cluster::{Pod, local},
    googles::INTERNAL,
    ip,
    relay::{Relay, is_write},
    rig::{FINALIZER, Rig, eventually, manifest},
};
use crate::{
    gke::Capture,
    migration::watch_every_rule,
    support::{Ran, lbaddr, run},
};

const HANDOVER: &str = "lbaddr/handover";
const AS_USUAL: [Value; 2] = [Value::Null, Value::Null];
const NODES: [&str; 3] = ["vm-1", "vm-2", "vm-3"];

impl Rig {
    fn migrate_command(&self, kubeconfig: &Path, name: &str, flags: &[&str]) -> Command {
        let mut command = self.subcommand("migrate", kubeconfig);
        command.args([&format!("default/{name}"), "--watch=0s", "--timeout=2m"]).args(flags);
        command
    }

    fn migrate(&self, name: &str, flags: &[&str]) -> Ran {
        run(&mut self.migrate_command(&self.server.kubeconfig(), name, flags))
    }

    pub(super) fn service(&self, name: &str) -> Service {
        self.runtime.block_on(self.services.get(name)).unwrap()
    }

    fn run_pods_everywhere(&self, name: &str) {
        self.set_pods(name, &NODES.map(|node| (node, Pod::Ready)));
    }

    /// Asserts that it is ours on `ips`, which are reserved, and that Google's controllers have no hold on it.
    #[track_caller]
    pub(super) fn assert_migrated(&self, name: &str, ips: &[IpAddr]) {
        let (service, shown) = (self.service(name), self.wait(name, |shown| shown.reason == "Serving"));
        assert_eq!((&shown.ips[..], service.finalizers()), (ips, &[FINALIZER.to_owned()][..]));
        let annotation = |key| service.annotations().get(key).map(String::as_str);
        let rule = ["tcp", "udp"].map(|protocol| format!("service.kubernetes.io/{protocol}-forwarding-rule"));
        let rule = rule.iter().find_map(|key| service.annotations().get(key)).unwrap();
        assert_eq!(
            [INTERNAL, HANDOVER, "cloud.google.com/l4-rbs"].map(annotation),
            [rule.starts_with("k8s2-").then_some("Internal"), None, Some("enabled")]
        );
        let reserved =
            Vec::from_iter(self.cloud.all::<Address>().into_iter().filter_map(|address| address.ip));
        assert!(ips.iter().all(|ip| reserved.contains(ip)), "{reserved:?}");
        let services = self.parts_of::<BackendService>(name);
        let used = services.iter().flat_map(|service| &service.backends).flat_map(|backend| &backend.group);
        assert!(
            used.into_iter().all(|group| group.name().as_str().starts_with("k8s-default-")),
            "{services:#?}"
        );
        self.wait_for_members(name, &NODES);
    }

    /// Asserts that `migrate` fails with these words, and changes neither the Service nor the cloud.
    #[track_caller]
    fn assert_refused(&self, name: &str, flags: &[&str], words: &[&str]) {
        let before = self.get(name);
        self.cloud.clear_calls();
        self.migrate(name, flags).fails(1, words);
        assert_eq!((self.get(name), self.cloud.writes()), (before, vec![]));
    }
}

/// A `migrate` that runs beside the test. Dropping it is `kill -9`.
struct Running {
    child: Child,
    stderr: NamedTempFile,
}

impl Running {
    fn start(rig: &Rig, relay: &Relay, name: &str) -> Self {
        let (mut command, stderr) =
            (rig.migrate_command(&relay.kubeconfig, name, &["--yes"]), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&stderr).unwrap());
        Self { child: command.spawn().unwrap(), stderr }
    }

    /// Runs it until it sends this write, counting from 1, which the relay holds.
    #[track_caller]
    fn until_write(rig: &Rig, relay: &Relay, name: &str, write: usize) -> Self {
        relay.hold_write(write);
        let running = Self::start(rig, relay, name);
        eventually(|| (relay.is_holding(), running.stderr()), |(is_holding, _)| *is_holding);
        running
    }

    fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    fn end(mut self) -> Ran {
        let status = eventually(|| self.child.try_wait().unwrap(), Option::is_some).unwrap().code();
        Ran { status, stdout: String::new(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn bad_arguments_are_refused_before_any_request() {
    let migrate = |arguments: &[&str]| run(lbaddr().arg("migrate").args(arguments));
    migrate(&["web", "--kubeconfig=k"]).fails(2, &["NAMESPACE/NAME"]);
    migrate(&["--kubeconfig=k"]).fails(2, &["--all", "--namespace"]);
    migrate(&["default/web", "--all", "--kubeconfig=k"]).fails(2, &["cannot be used with"]);
    migrate(&["--all", "--rebuild", "--kubeconfig=k"]).fails(2, &["--back"]);
    migrate(&["--all", "--at-once=0", "--kubeconfig=k"]).fails(2, &["--at-once"]);
    run(lbaddr().args(["uninstall", "--kubeconfig=k"])).fails(2, &["--delete-balancers", "--keep-balancers"]);
    migrate(&["default/web"]).fails(2, &["--kubeconfig"]);
    migrate(&["default/web", "--kubeconfig=k", "--watch=10m"]).fails(2, &["--watch", "--timeout"]);
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn the_services_of_both_of_googles_controllers_are_handed_over() {
    let mut rig = Rig::start(&[]);
    for capture in Capture::all() {
        rig.replace_cloud();
        let names = rig.replay(&capture);
        let (watch, replica) = (watch_every_rule(&rig.cloud), rig.replica(&["--node-tag=gke-demo-node"]));
        replica.wait_for_log("leading");
        let mut left = Vec::new();
        for name in &names {
            rig.run_pods_everywhere(name);
            let (before, ips) = (rig.service(name).spec.unwrap(), rig.get(name).unwrap().ips);
            let document = rig.migrate(name, &["--yes", "-o=json"]).json();
            assert_eq!(
                (&document["migrated"], &document["ips"]),
                (&json!(true), &json!(ips)),
                "{}",
                capture.name
            );
            rig.assert_migrated(name, &ips);
            let mut after = rig.service(name).spec.unwrap();
            assert_eq!(
                (after.load_balancer_class.take().unwrap().as_str(), after),
                ("lbaddr/internal", before)
            );
            for part in document["left"].as_array().unwrap() {
                let link: Link = part["resource"].as_str().unwrap().parse().unwrap();
                assert_eq!(part["shared"], *link.kind() != Kind::EndpointGroup, "{link}");
                left.push(link);
            }
        }
        watch.assert_no_cut(&rig.cloud);

        // Once the Services are deleted, exactly what was listed is left.
        rig.cloud.clear_hooks();
        names.iter().for_each(|name| rig.delete(name));
        names.iter().for_each(|name| rig.wait_gone(name));
        let mut remaining =
            Vec::from_iter(rig.cloud.all::<Resource>().iter().map(|part| part.link().clone()));
        remaining.retain(|link| !matches!(link.kind(), Kind::Instance | Kind::Network | Kind::Subnetwork));
        for links in [&mut left, &mut remaining] {
            links.sort();
            links.dedup();
        }
        assert_eq!(remaining, left, "{}", capture.name);
        replica.stop();
    }
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn other_shapes_are_handed_over_or_refused_untouched() {
    let rig = Rig::start(&[]);
    rig.share_as_cloud_provider();
    rig.create_googles("first", json!({}), AS_USUAL);
    rig.assert_refused("first", &["--yes"], &["no lbaddr controller"]);
    let replica = rig.replica(&[]);
    replica.wait_for_log("leading");

    nothing_changes_without_a_yes(&rig);
    what_cannot_be_adopted_in_place_is_refused(&rig);
    no_annotation_adopts_anothers_rule(&rig);
    every_shape_keeps_its_rule_and_its_settings(&rig);

    // A leader that has stopped, or is of a release that says nothing of itself, would not adopt.
    replica.stop();
    rig.assert_refused("first", &["--yes"], &["no lbaddr controller"]);
    let earlier = json!({"spec": {"holderIdentity": "earlier-release"}}).to_string();
    rig.kubectl(&["patch", "lease", "lbaddr-controller", "--namespace=kube-system", "--patch", &earlier]);
    rig.assert_refused("first", &["--yes"], &["no lbaddr controller"]);
}

fn nothing_changes_without_a_yes(rig: &Rig) {
    let before = rig.get("first");
    rig.assert_refused("first", &[], &["no terminal", "--yes"]);
    let listed = rig.migrate("first", &["--dry-run"]);
    for words in ["+ create address k8s-default-first-", "cuts, as a side effect", "three calls in a row"] {
        assert!(listed.ok().contains(words), "{words}: {listed:#?}");
    }
    assert!(listed.stderr.contains("instance groups") && !listed.stderr.contains("let go"), "{listed:#?}");
    let document = rig.migrate("first", &["--dry-run", "-o=json"]).json();
    let shown = ["stage", "migrated", "rules"].map(|field| document[field].clone());
    assert_eq!(shown, [json!("notStarted"), json!(false), json!(["a-first"])]);
    assert_eq!((rig.get("first"), rig.cloud.writes()), (before, vec![]));
}

fn what_cannot_be_adopted_in_place_is_refused(rig: &Rig) {
    let another = json!({"description": r#"{"kubernetes.io/service-name":"other/web"}"#});
    let external = json!({"metadata": {"finalizers": ["gke.networking.io/l4-netlb-v2"]}});
    let exact = annotated("lbaddr/settings", "forwarding: exact");
    let moving = annotated("lbaddr/settings", "ip: 10.128.7.7");
    rig.cloud.add(sample::internal_address("a-syncing", Some("10.128.7.1"))).unwrap();
    for (name, changes, differences, words) in [
        ("shared", json!({}), [Value::Null, json!({"description": ""})], "load-balancer-backend-share"),
        ("stale-ports", exact, [json!({"ports": ["79", "80"]}), Value::Null], "`additive`"),
        ("anothers", json!({}), [another, Value::Null], "no forwarding rule"),
        ("syncing", json!({}), [json!({"IPAddress": "10.128.7.1"}), Value::Null], "is syncing it"),
        ("external", external, AS_USUAL, "external load balancer"),
        ("moving", moving, AS_USUAL, "would take it off"),
        ("misspelt", annotated("lbaddr/settings", "loging: true"), AS_USUAL, "lbaddr cannot serve it"),
        ("no-pods", local(), AS_USUAL, "start a pod"),
    ] {
        rig.create_googles(name, changes, differences);
        rig.assert_refused(name, &["--yes"], &[words]);
    }
    rig.patch("stale-ports", annotated("lbaddr/settings", "forwarding: additive"));
    rig.migrate("stale-ports", &["--dry-run"]).ok();
    rig.assert_refused("kubernetes", &["--yes"], &["not a Service of type LoadBalancer"]);
    rig.assert_refused("nothing", &["--yes"], &["no such Service"]);
    rig.assert_refused("first", &["--yes", "--owner=other"], &["the controller's owner"]);
    rig.migrate("../secrets", &["--yes"]).fails(2, &["lowercase letters"]);

    // An account that could take the IP out of the status, but not put it back.
    rig.kubectl(&["create", "serviceaccount", "editor"]);
    let resources = "--resource=services,nodes,namespaces,leases";
    rig.kubectl(&["create", "clusterrole", "editor", "--verb=get,list,patch", resources]);
    rig.kubectl(&[
        "create",
        "clusterrolebinding",
        "editor",
        "--clusterrole=editor",
        "--serviceaccount=default:editor",
    ]);
    let editor = rig.server.kubeconfig_for("editor", rig.kubectl(&["create", "token", "editor"]).trim());
    let before = rig.get("first");
    // The new rights take a moment to apply.
    let refused = eventually(
        || run(&mut rig.migrate_command(&editor, "first", &["--yes"])),
        |ran| ran.stderr.contains("write the status"),
    );
    assert_eq!((refused.status, rig.get("first"), rig.cloud.writes()), (Some(1), before, vec![]));
}

fn no_annotation_adopts_anothers_rule(rig: &Rig) {
    let victim = rig.get("first").unwrap().ips[0];
    let claim = |rule: &str, ip| annotated(HANDOVER, json!({"rules": [rule], "ips": [ip]}).to_string());
    rig.cloud.clear_calls();
    rig.create("thief", claim("a-first", victim));
    rig.wait("thief", |shown| shown.reason == "HandoverPending" && shown.ips.is_empty());
    rig.migrate("thief", &["--yes"]).fails(1, &["did not make it for default/thief"]);
    rig.publish("thief", victim);
    rig.wait("thief", |shown| shown.message.contains("did not make it for default/thief"));

    // The rule of a Service of the same name in another cluster.
    let namesakes = json!({"description": r#"{"kubernetes.io/service-name":"default/namesake"}"#});
    let mut other_nodes = namesakes.clone();
    other_nodes["backends"] = json!([]);
    let elsewhere = rig.create_googles("elsewhere", json!({}), [namesakes, other_nodes]);
    rig.create("namesake", claim("a-elsewhere", elsewhere));
    rig.wait("namesake", |shown| shown.reason == "HandoverPending");
    rig.migrate("namesake", &["--yes"]).fails(1, &["names no IP of its load balancer"]);
    rig.publish("namesake", ip("10.128.7.2"));
    rig.wait("namesake", |shown| shown.message.contains("its IP is not in the status"));
    for name in ["thief", "namesake"] {
        rig.delete(name);
        rig.wait_gone(name);
    }
    assert_eq!(rig.cloud.writes(), []);
    rig.cloud.remove(&sample::link(Kind::ForwardingRule, "a-elsewhere")).unwrap();
}

fn every_shape_keeps_its_rule_and_its_settings(rig: &Rig) {
    const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
    let vip = rig.cloud.add(sample::internal_address("vip", Some("10.128.7.3"))).unwrap();
    let many = Vec::from_iter((80..87).map(|port| json!({"name": format!("p{port}"), "port": port})));
    let classed = json!({
        "metadata": {"finalizers": ["gke.networking.io/l4-netlb-v1"]},
        "spec": {"loadBalancerClass": "networking.gke.io/l4-regional-internal-legacy"},
    });
    let shapes = [
        ("udp", json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}})),
        ("local", local()),
        ("all-ports", json!({"spec": {"ports": many}})),
        ("reserved", json!({"spec": {"loadBalancerIP": vip.ip}})),
        ("ranges", json!({"spec": {"loadBalancerSourceRanges": ["10.128.0.0/24"]}})),
        ("annotated-ranges", annotated(RANGES, "10.128.0.0/24")),
        ("no-node-ports", json!({"spec": {"allocateLoadBalancerNodePorts": false}})),
        ("classed", classed),
    ];
    let ips = shapes.each_ref().map(|(name, changes)| rig.create_googles(name, changes.clone(), AS_USUAL));
    let watch = watch_every_rule(&rig.cloud);
    for ((name, _), ip) in shapes.iter().zip(ips) {
        rig.run_pods_everywhere(name);
        let settings = || {
            let service = rig.service(name);
            let (ranges, fields) = (service.annotations().get(RANGES).cloned(), service.spec.unwrap());
            (
                ranges,
                fields.load_balancer_source_ranges,
                fields.health_check_node_port,
                fields.allocate_load_balancer_node_ports,
            )
        };
        let before = settings();
        let ran = rig.migrate(name, &["--yes"]);
        assert!(ran.ok().contains("left, and shared") && ran.stderr.contains("three calls"), "{ran:#?}");
        rig.assert_migrated(name, &[ip]);
        assert_eq!(settings(), before);
        if name.contains("ranges") {
            assert!(!rig.cloud.trace(&Connection::tcp(super::ip("10.128.1.200"), ip, 80)).is_served());
        }
    }
    assert!(rig.migrate("udp", &[]).ok().contains("lbaddr's already"));
    watch.assert_no_cut(&rig.cloud);

    rig.cloud.clear_hooks();
    rig.patch("all-ports", json!({"spec": {"type": "ClusterIP"}}));
    rig.delete("reserved");
    rig.wait("all-ports", |shown| !shown.is_claimed);
    rig.assert_leaves_nothing("reserved");
    assert_eq!((rig.cloud.holders(ips[2]), rig.cloud.holders(ips[3])), (vec![], vec![vip.link]));
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_handover_survives_a_crash_at_each_step_and_whatever_comes_between() {
    let rig = Rig::start(&[]);
    rig.share_as_cloud_provider();
    let ranged =
        json!({"spec": {"externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["10.128.0.0/24"]}});
    for name in ["before-1", "before-2", "before-3", "before-4", "port-taken"] {
        rig.create_googles(name, ranged.clone(), AS_USUAL);
        rig.run_pods_everywhere(name);
    }
    for name in ["reserving", "calm", "lost-call", "handed-back", "edited", "late", "no-swap", "policed"] {
        rig.create_googles(name, json!({}), AS_USUAL);
    }
    let (watch, relay, replica) = (watch_every_rule(&rig.cloud), Relay::start(&rig), rig.replica(&[]));
    replica.wait_for_log("leading");
    let story = |name: &str, tell: &dyn Fn(&Rig, &Relay, &str)| {
        let ips = rig.get(name).unwrap().ips;
        tell(&rig, &relay, name);
        rig.migrate(name, &["--yes"]).ok();
        rig.assert_migrated(name, &ips);
        watch.assert_no_cut(&rig.cloud);
    };
    story("reserving", &a_crash_while_the_ip_is_reserved);
    for write in 1..=4 {
        story(&format!("before-{write}"), &|rig, relay, name| {
            a_crash_before_a_write(rig, relay, name, write)
        });
        let fields = rig.service(&format!("before-{write}")).spec.unwrap();
        assert_eq!(fields.load_balancer_source_ranges.unwrap(), ["10.128.0.0/24"]);
    }
    story("calm", &the_gap_is_three_calls_which_a_signal_does_not_part);
    story("lost-call", &a_call_that_is_lost_is_made_again);
    story("port-taken", &another_service_takes_the_freed_port);
    story("handed-back", &the_old_manifest_is_applied_in_the_gap);
    story("edited", &an_edit_after_the_check_stops_it);
    story("late", &late_syncs_of_googles_are_undone);
    story("no-swap", &the_cloud_refuses_the_new_groups);
    story("policed", &a_policy_refuses_our_class);
    rig.cloud.clear_hooks();
    a_delete_before_the_adoption_takes_googles_parts(&rig, &relay);

    replica.stop();
    rig.create_googles("own-firewall", json!({}), AS_USUAL);
    let replica = rig.replica(&["--no-firewall"]);
    replica.wait_for_log("leading");
    let ran = rig.migrate("own-firewall", &["--yes"]);
    assert!(ran.ok().contains("left, and shared") && !ran.stdout.contains("firewalls"), "{ran:#?}");
}

fn a_policy_refuses_our_class(rig: &Rig, _: &Relay, name: &str) {
    let api = "admissionregistration.k8s.io/v1";
    let services =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["services"]});
    let policy = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"apiVersion": api, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "no-class"}, "spec": {
            "matchConstraints": {"resourceRules": [services]},
            "validations": [{"expression": "!has(object.spec.loadBalancerClass)"}],
        }},
        {"apiVersion": api, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "no-class"},
         "spec": {"policyName": "no-class", "validationActions": ["Deny"]}},
    ]});
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, policy.to_string()).unwrap();
    let set_policy = |verb, applies: bool| {
        rig.kubectl(&[verb, "-f", file.path().to_str().unwrap()]);
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        let create = || rig.runtime.block_on(rig.services.create(&dry_run, &manifest("trial", json!({}))));
        eventually(create, |created| created.is_err() == applies).ok();
    };
    set_policy("create", true);
    let state = || {
        let service = rig.service(name);
        (
            service.annotations().clone(),
            service.finalizers().to_vec(),
            service.spec,
            rig.get(name).unwrap().ips,
        )
    };
    let before = state();
    rig.migrate(name, &["--yes"]).fails(1, &["back with Google's controller", "no-class"]);
    assert_eq!(state(), before);
    set_policy("delete", false);
}

fn a_delete_before_the_adoption_takes_googles_parts(rig: &Rig, relay: &Relay) {
    let ip = rig.create_googles("doomed", json!({}), AS_USUAL);
    rig.cloud.deny(rig.cloud.region().project(), Kind::HealthCheck, &[Verb::Insert]);
    let running = Running::start(rig, relay, "doomed");
    eventually(|| running.stderr(), |stderr| stderr.contains("PermissionDenied"));
    drop(running);
    rig.delete("doomed");
    rig.cloud.allow_all();
    rig.assert_leaves_nothing("doomed");
    assert_eq!(rig.cloud.holders(ip), []);
}

fn a_crash_while_the_ip_is_reserved(rig: &Rig, relay: &Relay, name: &str) {
    let before = rig.get(name).unwrap();
    rig.cloud.fail_once(|call| call.is(Verb::Insert, Kind::Address), Fault::ApplyAndHang);
    let running = Running::start(rig, relay, name);
    eventually(|| rig.parts_of::<Address>(name).len(), |count| *count == 1);
    drop(running);
    assert_eq!(rig.get(name).unwrap(), before);
}

fn a_crash_before_a_write(rig: &Rig, relay: &Relay, name: &str, write: usize) {
    let ip = rig.get(name).unwrap().ips[0];
    drop(Running::until_write(rig, relay, name, write));
    relay.release(false);
    if write == 2 || write == 3 {
        // The controller has seen it in the gap, and has neither deleted nor built anything.
        assert_eq!(rig.wait(name, |shown| shown.reason == "HandoverPending").ips, [] as [IpAddr; 0]);
    }
    assert_eq!(Vec::from_iter(rig.parts_of::<Address>(name).iter().map(|address| address.ip)), [Some(ip)]);
    let stage = rig.migrate(name, &["--dry-run", "-o=json"]).json()["stage"].take();
    assert_eq!(stage, ["notStarted", "interrupted", "interrupted", "handedOver"][write - 1]);
}

fn the_gap_is_three_calls_which_a_signal_does_not_part(rig: &Rig, relay: &Relay, name: &str) {
    // So that it cannot be done before it heeds the signal.
    rig.cloud.deny(rig.cloud.region().project(), Kind::HealthCheck, &[Verb::Insert]);
    let running = Running::until_write(rig, relay, name, 2);
    let between = rig.service(name);
    assert_eq!(between.finalizers(), [FINALIZER]);
    assert!(
        !between.annotations().contains_key(INTERNAL)
            && between.annotations().contains_key("cloud.google.com/l4-rbs")
    );
    kill_process(Pid::from_child(&running.child), Signal::TERM).unwrap();
    relay.release(true);
    running.end().fails(1, &["interrupted", "run the command again"]);
    let requests = relay.requests();
    let gap = &requests[requests.iter().position(|request| is_write(request)).unwrap()..][..3];
    assert!(gap.iter().all(|request| is_write(request)) && gap[2].contains("/status"), "{requests:#?}");
    assert_eq!(rig.get(name).unwrap().ips.len(), 1);
    rig.cloud.allow_all();
}

fn a_call_that_is_lost_is_made_again(rig: &Rig, relay: &Relay, name: &str) {
    let running = Running::until_write(rig, relay, name, 2);
    relay.release(false);
    running.end().ok();
}

fn another_service_takes_the_freed_port(rig: &Rig, relay: &Relay, name: &str) {
    let port = rig.service(name).spec.unwrap().health_check_node_port;
    let running = Running::until_write(rig, relay, name, 2);
    rig.create("squatter", json!({"spec": {"type": "NodePort", "loadBalancerClass": null, "ports": [{"port": 80, "nodePort": port}]}}));
    relay.release(true);
    running.end().fails(0, &["another healthCheckNodePort"]);
    assert_ne!(rig.service(name).spec.unwrap().health_check_node_port, port);
}

fn the_old_manifest_is_applied_in_the_gap(rig: &Rig, relay: &Relay, name: &str) {
    let running = Running::until_write(rig, relay, name, 2);
    rig.patch(
        name,
        json!({"metadata": {"annotations": {INTERNAL: "Internal"}}, "spec": {"type": "LoadBalancer"}}),
    );
    relay.release(true);
    running.end().fails(1, &["hands it back", "pause whatever applies"]);
    rig.wait(name, |shown| shown.reason == "HandoverPending");
    assert_eq!(rig.parts_of::<BackendService>(name).len(), 1);
}

fn an_edit_after_the_check_stops_it(rig: &Rig, relay: &Relay, name: &str) {
    let running = Running::until_write(rig, relay, name, 1);
    rig.patch(name, json!({"spec": {"sessionAffinity": "ClientIP"}}));
    relay.release(true);
    running.end().fails(1, &["has changed since it was checked"]);
    assert!(!rig.get(name).unwrap().is_claimed);
}

fn late_syncs_of_googles_are_undone(rig: &Rig, relay: &Relay, name: &str) {
    let clear_status_and_wait = || {
        rig.patch_status(name, json!({"loadBalancer": {"ingress": null}}));
        rig.wait(name, |shown| !shown.ips.is_empty());
    };
    // Before the adoption only the command can put the IP back; after it, the controller does.
    rig.cloud.deny(rig.cloud.region().project(), Kind::HealthCheck, &[Verb::Insert]);
    let running = Running::start(rig, relay, name);
    eventually(|| running.stderr(), |stderr| stderr.contains("PermissionDenied"));
    clear_status_and_wait();
    drop(running);
    rig.cloud.allow_all();
    rig.served(name);
    clear_status_and_wait();
    rig.put_googles_backends_back(name);
}

fn the_cloud_refuses_the_new_groups(rig: &Rig, relay: &Relay, name: &str) {
    rig.cloud.deny(rig.cloud.region().project(), Kind::BackendService, &[Verb::Update]);
    let running = Running::start(rig, relay, name);
    eventually(|| running.stderr(), |stderr| stderr.contains("PermissionDenied"));
    assert_eq!(rig.get(name).unwrap().ips.len(), 1);
    drop(running);
    rig.cloud.allow_all();
}
