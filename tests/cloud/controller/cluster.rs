//! A cluster on the fake API server, and the controller that serves it. Time is paused, so waiting costs nothing.

use std::{collections::BTreeSet, fmt::Debug, net::IpAddr, sync::Arc, time::Duration};

use lbaddr::{
    address::Marker,
    compute::{BackendService, ComputeService, Instance, Resource},
    controller::{self, Controller, ControllerBuilder},
    internal::Installation,
};
use lbaddr_fakes::{Connection, FakeCloud, ResourceType, sample};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::api_server::{ApiServer, Path, merge};

pub(crate) const NODES: [&str; 3] = ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-c/vm-3"];
pub(crate) const LEASE: Path<'static> = ("leases", "kube-system", "lbaddr-controller");
const PATIENCE: Duration = Duration::from_secs(20 * 60);

pub(crate) async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// Polls until `look` gives something that `is_right` accepts, and returns that.
pub(crate) async fn eventually<T: Debug>(look: impl Fn() -> T, is_right: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if is_right(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting; last saw {seen:#?}");
        sleep(Duration::from_millis(250)).await;
    }
}

/// `name` is `NAMESPACE/NAME`.
pub(crate) fn service_path(name: &str) -> Path<'_> {
    let (namespace, name) = name.split_once('/').unwrap();
    ("services", namespace, name)
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub api: ApiServer,
    pub cloud: FakeCloud,
}

/// What the controller may have written on a Service.
#[derive(Debug, PartialEq)]
pub(crate) struct Shown {
    pub is_ready: bool,
    pub ips: Vec<IpAddr>,
    pub reason: String,
    pub message: String,
}

/// A running controller. Dropping it is `kill -9`.
pub(crate) struct Replica {
    task: JoinHandle<Result<(), controller::Error>>,
    stop: Option<oneshot::Sender<()>>,
}

impl Cluster {
    /// With a cloud of its own, and a Node for each of the three VMs there.
    pub(crate) fn new() -> Self {
        Self::in_cloud(&FakeCloud::new(), "prod", &NODES)
    }

    /// Each of `vms` is `ZONE/NAME`, and is made if the cloud lacks it.
    pub(crate) fn in_cloud(cloud: &FakeCloud, id: &str, vms: &[&str]) -> Self {
        let cluster = Self { api: ApiServer::default(), cloud: cloud.clone() };
        cluster.api.lock().id = id.into();
        for namespace in ["kube-system", "default", "a", "b", "c"] {
            cluster.api.lock().create(("namespaces", "", namespace), json!({}));
        }
        vms.iter().for_each(|vm| cluster.add_node(vm));
        cluster
    }

    /// The UID of `kube-system`.
    pub(crate) fn uid(&self) -> String {
        let system = self.api.lock().get(("namespaces", "", "kube-system")).unwrap();
        system["metadata"]["uid"].as_str().unwrap().into()
    }

    pub(crate) fn builder_on(&self, cloud: Arc<dyn ComputeService>) -> ControllerBuilder {
        Controller::builder(self.api.client(), cloud, self.cloud.region())
    }

    pub(crate) fn builder(&self) -> ControllerBuilder {
        self.builder_on(Arc::new(self.cloud.clone()))
    }

    /// With no flag.
    pub(crate) fn start(&self) -> Replica {
        Replica::start(self.builder())
    }

    pub(crate) fn start_as(&self, owner: &str) -> Replica {
        Replica::start(self.builder().owner(owner.parse().unwrap()))
    }

    pub(crate) fn add_node(&self, vm: &str) {
        let instance = sample::vm(vm, None);
        if self.cloud.find::<Instance>(&instance.link).is_none() {
            self.cloud.add(instance).unwrap();
        }
        let node = json!({"spec": {"providerID": format!("gce://demo/{vm}")}});
        self.api.lock().create(("nodes", "", vm.split('/').nth(1).unwrap()), node);
    }

    /// Sets the status of a Node's condition `Ready`.
    pub(crate) fn set_ready(&self, node: &str, status: &str) {
        let conditions = json!([{"type": "Ready", "status": status}]);
        self.api.lock().patch(("nodes", "", node), json!({"status": {"conditions": conditions}}));
    }

    /// Gives the Service a pod on each of these Nodes, ready or not.
    pub(crate) fn set_pods(&self, service: &str, pods: &[(&str, bool)]) {
        let (_, namespace, name) = service_path(service);
        let endpoint = |(node, is_ready): &(&str, bool)| {
            let conditions = json!({"ready": is_ready, "serving": is_ready});
            json!({"addresses": ["10.4.0.1"], "nodeName": node, "conditions": conditions})
        };
        let slice = json!({
            "metadata": {"labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "endpoints": Vec::from_iter(pods.iter().map(endpoint)),
        });
        let (path, mut api) = (("endpointslices", namespace, name), self.api.lock());
        if api.get(path).is_some() {
            api.patch(path, slice);
        } else {
            api.create(path, slice);
        }
    }

    pub(crate) fn annotate_namespace(&self, namespace: &str, key: &str, value: impl Into<Value>) {
        self.api.lock().patch(("namespaces", "", namespace), super::annotated(key, value));
    }

    /// Creates a Service with our class and port 80, after `changes` are merged into it.
    pub(crate) fn create(&self, name: &str, changes: Value) {
        let spec =
            json!({"type": "LoadBalancer", "loadBalancerClass": "lbaddr/internal", "ports": [{"port": 80}]});
        let mut service = json!({"spec": spec});
        merge(&mut service, changes);
        self.api.lock().create(service_path(name), service);
    }

    /// Creates a Service, and returns its IP once it is served.
    pub(crate) async fn serve(&self, name: &str, changes: Value) -> IpAddr {
        self.create(name, changes);
        self.served(name).await
    }

    pub(crate) fn patch(&self, name: &str, patch: Value) {
        self.api.lock().patch(service_path(name), patch);
    }

    /// Deletes a Service, and waits until it is gone.
    pub(crate) async fn delete(&self, name: &str) {
        self.api.lock().delete(service_path(name));
        eventually(|| self.get(name), Option::is_none).await;
    }

    pub(crate) fn object(&self, name: &str) -> Value {
        self.api.lock().get(service_path(name)).expect("the Service exists")
    }

    pub(crate) fn annotation(&self, name: &str, key: &str) -> Option<String> {
        self.object(name)["metadata"]["annotations"][key].as_str().map(Into::into)
    }

    /// What a command finds of the controller.
    pub(crate) async fn installation(&self) -> Arc<Installation> {
        let fallback = Some((self.cloud.region(), None));
        Installation::find(self.api.admin_client(), Arc::new(self.cloud.clone()), fallback).await.unwrap()
    }

    pub(crate) fn get(&self, name: &str) -> Option<Shown> {
        let status = self.api.lock().get(service_path(name))?["status"].take();
        let ingress = status["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        let text = |field: &str| status["conditions"][0][field].as_str().unwrap_or_default().to_owned();
        Some(Shown {
            is_ready: text("status") == "True",
            ips: ingress.map(|entry| entry["ip"].as_str().unwrap().parse().unwrap()).collect(),
            reason: text("reason"),
            message: text("message"),
        })
    }

    pub(crate) async fn wait(&self, name: &str, is_right: impl Fn(&Shown) -> bool) -> Shown {
        eventually(|| self.get(name).expect("the Service exists"), is_right).await
    }

    pub(crate) async fn shows(&self, name: &str, reason: &str) -> Shown {
        self.wait(name, |shown| shown.reason == reason).await
    }

    pub(crate) async fn served(&self, name: &str) -> IpAddr {
        self.wait(name, |shown| shown.is_ready).await.ips[0]
    }

    /// What the cloud has that is marked for the Service.
    pub(crate) fn parts<T: ResourceType>(&self, name: &str) -> Vec<T> {
        let is_for_it = |part: &&Resource| {
            Marker::parse(part.description()).is_some_and(|marker| marker.service() == Some(name))
        };
        self.cloud.all::<Resource>().iter().filter(is_for_it).filter_map(T::of).cloned().collect()
    }

    /// The VMs behind the Service's backend services.
    pub(crate) fn members(&self, name: &str) -> BTreeSet<String> {
        let backends = self.parts::<BackendService>(name).into_iter().flat_map(|service| service.backends);
        let groups = backends.filter_map(|backend| backend.group);
        groups.flat_map(|group| self.cloud.endpoints(&group)).map(|vm| vm.instance.to_string()).collect()
    }

    pub(crate) async fn wait_for_members(&self, name: &str, expected: &[&str]) {
        eventually(|| self.members(name), |members| members.iter().eq(BTreeSet::from_iter(expected))).await;
    }

    /// Whether a client in the subnet gets an answer.
    pub(crate) fn answers(&self, ip: IpAddr, port: u16) -> bool {
        self.cloud.trace(&Connection::tcp(super::ip("10.128.15.200"), ip, port)).is_served()
    }

    pub(crate) async fn wait_until_it_answers(&self, ip: IpAddr, port: u16) {
        eventually(|| self.answers(ip, port), |answers| *answers).await;
    }

    /// A Service's events, each as `REASON NOTE`.
    pub(crate) fn events(&self, name: &str) -> Vec<String> {
        let (_, namespace, name) = service_path(name);
        let mut events = self.api.lock().all("events");
        events.retain(|event| {
            event["regarding"]["name"] == name && event["regarding"]["namespace"] == namespace
        });
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        events.iter().map(|event| format!("{} {}", text(&event["reason"]), text(&event["note"]))).collect()
    }

    /// Restores the Lease and the Services of `other`, as a backup tool does: each object gets a new UID.
    pub(crate) fn restore_from(&self, other: &Self) {
        for plural in ["leases", "services"] {
            let objects = other.api.lock().all(plural);
            for mut object in objects {
                let [namespace, name] =
                    ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap().to_owned());
                object["metadata"]["creationTimestamp"].take();
                let (path, mut api) = ((plural, &*namespace, &*name), self.api.lock());
                if api.get(path).is_none() {
                    api.create(path, object);
                }
            }
        }
    }
}

impl Replica {
    pub(crate) fn start(builder: ControllerBuilder) -> Self {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(builder.build().unwrap().run(async { _ = stopped.await }));
        Self { task, stop: Some(stop) }
    }

    pub(crate) async fn stop(mut self) {
        self.stop.take();
        (&mut self.task).await.unwrap().unwrap();
    }

    /// Waits until it gives up by itself.
    pub(crate) async fn error(mut self) -> controller::Error {
        tokio::time::timeout(PATIENCE, &mut self.task).await.expect("it goes on").unwrap().unwrap_err()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.task.abort();
    }
}
