//! A Deployment rolls and every Node is replaced, judged by the fake cloud's trace.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, Mutex},
};

use lbaddr::compute::Instance;
use lbaddr_fakes::{Connection, FakeCloud, sample};
use serde_json::json;

use super::{
    cluster::Pod,
    ip,
    rig::{Replica, Rig, eventually},
};

const SHORT_LEASE: &str = "--lease-duration=4s";

/// The Nodes that would answer a client, and what the trace has shown that it should not.
#[derive(Default)]
struct Verdicts {
    serving: BTreeSet<String>,
    traces: usize,
    failures: Vec<String>,
}

impl Verdicts {
    fn judge(&mut self, cloud: &FakeCloud, balancer: IpAddr) {
        let trace = cloud.trace(&Connection::tcp(ip("10.128.15.200"), balancer, 80));
        let reached = trace.reached();
        if reached.is_empty() || reached.iter().any(|vm| !self.serving.contains(vm.name().as_str())) {
            self.failures.push(format!("with {:?} serving: {trace}", self.serving));
        }
        self.traces += 1;
    }
}

/// One Service with two pods, whose Nodes answer probes as kube-proxy would.
struct Deployment<'a> {
    rig: &'a Rig,
    name: &'static str,
    is_local: bool,
    ip: IpAddr,
    nodes: BTreeSet<String>,
    pods: Vec<(String, Pod)>,
    verdicts: Arc<Mutex<Verdicts>>,
}

impl<'a> Deployment<'a> {
    fn start(rig: &'a Rig, name: &'static str, policy: &str, nodes: &[String]) -> Self {
        let pods = Vec::from_iter(nodes[..2].iter().map(|node| (node.clone(), Pod::Ready)));
        rig.set_pods(name, &[(&nodes[0], Pod::Ready), (&nodes[1], Pod::Ready)]);
        rig.create(name, json!({"spec": {"externalTrafficPolicy": policy}}));
        let (ip, is_local, nodes) = (rig.served(name), policy == "Local", nodes.iter().cloned().collect());
        let deployment = Self { rig, name, is_local, ip, nodes, pods, verdicts: Arc::default() };
        deployment.wait_for(&deployment.pods[1].0, true);
        deployment.publish();
        let verdicts = deployment.verdicts.clone();
        rig.cloud.after_change(move |cloud, _| verdicts.lock().unwrap().judge(cloud, ip));
        deployment
    }

    /// Tells the cloud's probes and the cluster how things are, and traces a connection.
    fn publish(&self) {
        let has_pod =
            |node: &&String| self.pods.iter().any(|(host, pod)| host == *node && *pod != Pod::Unready);
        let mut verdicts = self.verdicts.lock().unwrap();
        verdicts.serving =
            self.nodes.iter().filter(|node| !self.is_local || has_pod(node)).cloned().collect();
        for vm in self.rig.cloud.all::<Instance>() {
            self.rig.cloud.set_healthy(&vm.link, verdicts.serving.contains(vm.link.name().as_str()));
        }
        verdicts.judge(&self.rig.cloud, self.ip);
        drop(verdicts);
        self.rig
            .set_pods(self.name, &Vec::from_iter(self.pods.iter().map(|(node, pod)| (node.as_str(), *pod))));
    }

    fn wait_for(&self, node: &str, is_member: bool) {
        eventually(|| self.rig.members(self.name), |members| members.contains(node) == is_member);
    }

    /// The new pod gets ready only once its Node has joined, so that must happen before it is ready.
    fn move_pod(&mut self, from: &str, to: &str) {
        self.pods.push((to.into(), Pod::Unready));
        self.publish();
        self.wait_for(to, true);
        let old = self.pods.iter().position(|(node, _)| node == from).unwrap();
        (self.pods[2].1, self.pods[old].1) = (Pod::Ready, Pod::Ending);
        self.publish();
        self.pods.remove(old);
        self.publish();
    }

    fn replace_node(&mut self, old: &str, new: &str) {
        let (vm, name) = (self.rig.vm(old), new.split('/').nth(1).unwrap());
        self.rig.cloud.add(sample::vm(new, None)).unwrap();
        self.nodes.insert(name.into());
        self.publish();
        self.rig.add_node(new);
        self.rig.retire(old);
        while self.pods.iter().any(|(node, _)| node == old) {
            self.move_pod(old, name);
        }
        self.wait_for(old, false);
        self.nodes.remove(old);
        self.publish();
        self.rig.cloud.remove(&vm).unwrap();
        self.rig.kubectl(&["delete", "node", old]);
    }
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_serving_node_is_reached_throughout_a_rollout_an_upgrade_and_a_change_of_leader() {
    let rig = Rig::start(&[]);
    let mut leader: Replica = rig.replica(&[SHORT_LEASE]);
    let mut nodes = ["vm-1", "vm-2", "vm-3"].map(String::from);
    for (name, policy, zones) in
        [("local", "Local", ['b', 'b', 'a']), ("cluster", "Cluster", ['c', 'c', 'f'])]
    {
        let mut deployment = Deployment::start(&rig, name, policy, &nodes);
        deployment.move_pod(&nodes[0], &nodes[2]);
        deployment.move_pod(&nodes[1], &nodes[0]);
        for (number, (node, zone)) in nodes.iter_mut().zip(zones).enumerate() {
            if number == 1 {
                // The next Node comes and the last is tainted while nobody leads.
                drop(leader);
                leader = rig.replica(&[SHORT_LEASE]);
            }
            let new = format!("{name}-{number}");
            deployment.replace_node(node, &format!("us-central1-{zone}/{new}"));
            *node = new;
        }
        let hosts = deployment.pods.iter().map(|(node, _)| node);
        let expected = if deployment.is_local { Vec::from_iter(hosts) } else { Vec::from_iter(&nodes) };
        rig.wait_for_members(name, &Vec::from_iter(expected.into_iter().map(String::as_str)));
        rig.cloud.clear_hooks();
        let verdicts = deployment.verdicts.lock().unwrap();
        assert_eq!(verdicts.failures, [""; 0]);
        assert!(verdicts.traces > 25 && rig.served(name) == deployment.ip, "{}", verdicts.traces);
        rig.delete(name);
        rig.assert_leaves_nothing(name);
    }
}
