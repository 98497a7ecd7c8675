//! A real API server with `deploy/` applied, a fake cloud, and the real binary under its service account.

// Tests and the benchmark share this file, and each uses a part of it.
#![allow(dead_code)]

use std::{
    fmt::Debug,
    fs::{self, File},
    io::{Read, Write},
    net::{IpAddr, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Node, Service};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use lbaddr::{address::Marker, compute::Resource};
use lbaddr_fakes::{Emulator, FakeCloud};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::runtime::Runtime;

use super::servers::{Lent, clear};
use crate::{
    loopback::{capture, free_ports},
    support::lbaddr,
};

pub(crate) const FINALIZER: &str = "lbaddr/load-balancer";
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) fn repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path).display().to_string()
}

/// Polls until `look` gives something that `is_right` accepts, and returns that.
#[track_caller]
pub(crate) fn eventually<T: Debug>(mut look: impl FnMut() -> T, is_right: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting; last saw {seen:#?}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// A Service with our class and port 80, after `changes` are merged into it.
pub(crate) fn manifest(name: &str, changes: Value) -> Service {
    let mut service = json!({
        "metadata": {"name": name},
        "spec": {"type": "LoadBalancer", "loadBalancerClass": "lbaddr/internal", "ports": [{"port": 80}]},
    });
    for (section, fields) in changes.as_object().unwrap() {
        for (field, value) in fields.as_object().unwrap() {
            service[section][field] = value.clone();
        }
    }
    serde_json::from_value(service).unwrap()
}

pub(crate) struct Rig {
    pub server: Lent,
    pub cloud: FakeCloud,
    pub services: Api<Service>,
    pub client: kube::Client,
    emulator: Emulator,
    /// The kubeconfig of the controller's service account.
    pub account: PathBuf,
    pub runtime: Runtime,
}

impl Rig {
    /// The cluster has a Node for each of the fake's three VMs.
    pub(crate) fn start(server_flags: &[&str]) -> Self {
        let vms = ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-c/vm-3"];
        Self::start_in(FakeCloud::new(), &vms, server_flags)
    }

    /// A cluster whose Nodes are these VMs of `cloud`.
    pub(crate) fn start_in(cloud: FakeCloud, vms: &[&str], server_flags: &[&str]) -> Self {
        let (server, runtime) = (Lent::with_flags(server_flags), Runtime::new().unwrap());
        let kubectl = |arguments: &[&str]| capture(server.kubectl().args(arguments)).unwrap();
        kubectl(&["apply", "-k", &repository("deploy")]);
        let token = kubectl(&["create", "token", "lbaddr-controller", "--namespace=kube-system"]);
        let account = server.kubeconfig_for("controller", token.trim());
        let (client, emulator) =
            runtime.block_on(async { (server.client().await, cloud.serve_on_free_port().await) });
        runtime.block_on(clear(&client)).unwrap();
        let services = Api::namespaced(client.clone(), "default");
        let rig = Self { server, cloud, services, client, emulator: emulator.unwrap(), account, runtime };
        vms.iter().for_each(|vm| rig.add_node(vm));
        rig
    }

    /// For the replicas that start from now on.
    pub(crate) fn replace_cloud(&mut self) {
        self.cloud = FakeCloud::new();
        self.emulator = self.runtime.block_on(self.cloud.serve_on_free_port()).unwrap();
    }

    pub(crate) fn command(&self, flags: &[&str]) -> Command {
        self.command_as(&self.account, flags)
    }

    pub(crate) fn command_as(&self, kubeconfig: &Path, flags: &[&str]) -> Command {
        let mut command = self.subcommand("controller", kubeconfig);
        command.args(flags);
        command
    }

    pub(crate) fn subcommand(&self, name: &str, kubeconfig: &Path) -> Command {
        let mut command = lbaddr();
        command.envs(self.emulator.env()).args([name, "--kubeconfig"]).arg(kubeconfig);
        command
    }

    /// Its deletes leave no address behind, unless the flags say otherwise.
    pub(crate) fn replica(&self, flags: &[&str]) -> Replica {
        let mut command = self.command(flags);
        if !flags.iter().any(|flag| flag.starts_with("--release-after")) {
            command.arg("--release-after=0");
        }
        Replica::start(command)
    }

    #[track_caller]
    pub(crate) fn kubectl(&self, arguments: &[&str]) -> String {
        capture(self.server.kubectl().args(arguments)).unwrap()
    }

    /// `vm` is `ZONE/NAME`.
    pub(crate) fn add_node(&self, vm: &str) {
        let node = json!({"metadata": {"name": vm.split('/').nth(1)}, "spec": {"providerID": format!("gce://demo/{vm}")}});
        let (nodes, node) = (Api::<Node>::all(self.client.clone()), serde_json::from_value(node).unwrap());
        self.runtime.block_on(nodes.create(&PostParams::default(), &node)).unwrap();
    }

    pub(crate) fn create(&self, name: &str, changes: Value) {
        self.runtime
            .block_on(self.services.create(&PostParams::default(), &manifest(name, changes)))
            .unwrap();
    }

    pub(crate) fn patch(&self, name: &str, patch: Value) {
        self.runtime
            .block_on(self.services.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
            .unwrap();
    }

    pub(crate) fn patch_status(&self, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.runtime.block_on(self.services.patch_status(name, &PatchParams::default(), &patch)).unwrap();
    }

    pub(crate) fn delete(&self, name: &str) {
        self.runtime.block_on(self.services.delete(name, &DeleteParams::default())).unwrap();
    }

    pub(crate) fn get(&self, name: &str) -> Option<Shown> {
        self.runtime.block_on(self.services.get_opt(name)).unwrap().map(Shown::of)
    }

    #[track_caller]
    pub(crate) fn wait(&self, name: &str, is_right: impl Fn(&Shown) -> bool) -> Shown {
        eventually(|| self.get(name).expect("the Service exists"), is_right)
    }

    /// Waits until its load balancer is as it asks, and returns its first IP.
    #[track_caller]
    pub(crate) fn served(&self, name: &str) -> IpAddr {
        self.wait(name, |shown| shown.reason.starts_with("Serving") || shown.reason == "NoBackends").ips[0]
    }

    #[track_caller]
    pub(crate) fn wait_gone(&self, name: &str) {
        eventually(|| self.get(name), Option::is_none);
    }

    /// What the cloud has that is marked for the Service.
    pub(crate) fn parts(&self, name: &str) -> Vec<Resource> {
        let service = if name.contains('/') { name.into() } else { format!("default/{name}") };
        let is_for_it = |marker: Marker| marker.service() == Some(&service);
        let mut parts = self.cloud.all::<Resource>();
        parts.retain(|part| Marker::parse(part.description()).is_some_and(is_for_it));
        parts
    }

    /// A Service's events, each as `TYPE REASON MESSAGE`.
    pub(crate) fn events(&self, name: &str) -> String {
        let format = r#"-o=jsonpath={range .items[*]}{.type} {.reason} {.message}{"\n"}{end}"#;
        self.kubectl(&["get", "events", &format!("--field-selector=involvedObject.name={name}"), format])
    }
}

/// What the controller may have written on a Service.
#[derive(Debug, PartialEq)]
pub(crate) struct Shown {
    pub version: String,
    pub is_claimed: bool,
    pub ips: Vec<IpAddr>,
    pub reason: String,
    pub message: String,
}

impl Shown {
    pub(crate) fn of(service: Service) -> Self {
        let status = service.status.clone().unwrap_or_default();
        let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
        let ours =
            status.conditions.into_iter().flatten().find(|condition| condition.type_ == "lbaddr/Ready");
        let (reason, message) =
            ours.map(|condition| (condition.reason, condition.message)).unwrap_or_default();
        Self {
            version: service.resource_version().unwrap(),
            is_claimed: service.finalizers().iter().any(|finalizer| finalizer == FINALIZER),
            ips: ingress.into_iter().map(|entry| entry.ip.unwrap().parse().unwrap()).collect(),
            reason,
            message,
        }
    }
}

/// One controller process. Dropping it is `kill -9`.
pub(crate) struct Replica {
    child: Child,
    port: u16,
    log: NamedTempFile,
}

impl Replica {
    pub(crate) fn start(mut command: Command) -> Self {
        let ([port], log) = (free_ports(), NamedTempFile::new().unwrap());
        command.arg(format!("--listen=127.0.0.1:{port}")).stdin(Stdio::null());
        let replica = Self { child: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), port, log };
        replica.wait_for_log("serving probes");
        replica
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, words: &str) {
        eventually(|| self.log(), |log| log.contains(words));
    }

    /// The status and the body.
    pub(crate) fn http(&self, path: &str) -> (u16, String) {
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The sum of the series that start with `lbaddr_` and `start`.
    pub(crate) fn metric(&self, start: &str) -> f64 {
        let (text, start) = (self.http("/metrics").1, format!("lbaddr_{start}"));
        let series = text.lines().filter(|line| line.starts_with(&start));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub(crate) fn wait_for_metric(&self, start: &str, at_least: f64) {
        eventually(|| self.metric(start), |value| *value >= at_least);
    }

    /// Waits until no task waits or runs. Gauges lag by a moment, so they must say so several times in a row.
    #[track_caller]
    pub(crate) fn wait_until_idle(&self) {
        let mut quiet_looks = 0;
        let look = || {
            let tasks: f64 = ["backend_tasks", "services_waiting", "syncs_running"]
                .map(|name| self.metric(name))
                .iter()
                .sum();
            quiet_looks = if tasks == 0.0 { quiet_looks + 1 } else { 0 };
            quiet_looks
        };
        eventually(look, |looks| *looks > 7);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM, asserts a clean exit, and returns the log.
    #[track_caller]
    pub(crate) fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        let status = eventually(|| self.child.try_wait().unwrap(), Option::is_some);
        assert_eq!(status.and_then(|status| status.code()), Some(0));
        self.log()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("The controller's log:\n{}", self.log());
        }
    }
}
