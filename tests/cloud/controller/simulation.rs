//! Two clusters of one owner, several namespaces, and users who do things at random. `LBADDR_SEEDS` sets how many
//! stories are told.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use lbaddr::{
    address::Marker,
    compute::{Address, ForwardingRule, HealthCheck, Resource, ResourceId, ServiceAttachment},
};
use lbaddr_fakes::{Connection, FakeCloud, Fault, sample};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    annotated, both,
    cluster::{Cluster, Replica, eventually, pass, service_path},
    ip, on_ip, on_ports, plain,
    publishing::PUBLISH,
    saying,
};

/// Each with ports of its own. The last two pass one load balancer between them, and never consent to share it.
const SERVICES: [(&str, u16); 6] =
    [("a/web", 100), ("a/api", 200), ("b/web", 300), ("c/x", 400), ("a/old", 500), ("a/new", 500)];
/// The only Service whose namespace may publish.
const PUBLISHED: &str = "c/x";
const NODES: [&[&str]; 2] = [&["us-central1-a/vm-1", "us-central1-b/vm-2"], &["us-central1-a/new-1"]];
const MAX_CALLS_AT_ONCE: usize = 1000;
const STEPS: usize = 30;
/// A change of leader, and then the minute in which a cluster notices a loss.
const SETTLING_SECONDS: u64 = 100;

/// Judges the cloud after each change, by what the users have said.
#[derive(Default)]
struct Judge {
    /// Each Service that has shared its IP, with the namespace.
    shared: BTreeSet<(String, String)>,
    /// Each Service and cluster that has been told to inherit.
    told: BTreeSet<(String, String)>,
    /// The cluster of each health check, by the check's id.
    holders: BTreeMap<String, Value>,
    /// The attachment that a consumer is connected to, until its Service consents to losing it.
    consumed: Option<ResourceId>,
    faults: Vec<String>,
}

fn service_of(description: &str) -> String {
    Marker::parse(description).unwrap().service().unwrap().into()
}

fn namespace_of(service: &str) -> &str {
    service_path(service).1
}

impl Judge {
    fn see(&mut self, cloud: &FakeCloud) {
        let addresses = cloud.all::<Address>();
        for rule in cloud.all::<ForwardingRule>() {
            let guest = service_of(&rule.description);
            let Some(address) = addresses.iter().find(|address| address.ip == rule.ip) else {
                self.faults.push(format!("{guest} serves on an IP that is not reserved"));
                continue;
            };
            let (holder, namespace) = (service_of(&address.description), namespace_of(&guest));
            if namespace_of(&holder) != namespace
                && !self.shared.contains(&(holder.clone(), namespace.into()))
            {
                self.faults.push(format!("{guest} serves on the IP of {holder} without consent"));
            }
        }
        let attachments = cloud.all::<ServiceAttachment>();
        if attachments.iter().any(|attachment| service_of(&attachment.description) != PUBLISHED) {
            self.faults.push("a Service is published without permission".into());
        }
        if self.consumed.is_some() && attachments.iter().all(|attachment| attachment.id != self.consumed) {
            self.faults.push("a consumer has lost its attachment".into());
        }
        for check in cloud.all::<HealthCheck>() {
            let cluster =
                serde_json::from_str::<Value>(&check.description).unwrap()["lbaddr/cluster"][0].take();
            let taker = (service_of(&check.description), cluster.as_str().unwrap_or_default().to_owned());
            let earlier = self.holders.insert(format!("{:?}", check.id), cluster.clone());
            if earlier.is_some_and(|earlier| earlier != cluster) && !self.told.contains(&taker) {
                self.faults.push(format!("{taker:?} has inherited without being told"));
            }
        }
    }
}

struct World {
    random: StdRng,
    clusters: [Cluster; 2],
    replicas: [Option<Replica>; 2],
    judge: Arc<Mutex<Judge>>,
    story: Vec<String>,
}

fn start(cluster: &Cluster) -> Replica {
    Replica::start(cluster.builder().owner("prod".parse().unwrap()).allow_publish(namespace_of(PUBLISHED)))
}

impl World {
    fn new(seed: u64) -> Self {
        let (cloud, judge) = (FakeCloud::new(), Arc::<Mutex<Judge>>::default());
        cloud.set_operation_delay(Duration::from_secs(1));
        cloud.add(sample::nat_subnet("nat", "10.200.0.0/24")).unwrap();
        let clusters =
            [Cluster::in_cloud(&cloud, "prod", NODES[0]), Cluster::in_cloud(&cloud, "drill", NODES[1])];
        let watching = judge.clone();
        cloud.after_change(move |cloud, _| watching.lock().unwrap().see(cloud));
        let moment = Mutex::new((Instant::now(), Vec::new()));
        let watching = judge.clone();
        cloud.before_call(move |_, call| {
            let mut moment = moment.lock().unwrap_or_else(PoisonError::into_inner);
            if moment.0 != call.at {
                *moment = (call.at, Vec::new());
            }
            moment.1.push(call.to_string());
            if moment.1.len() > MAX_CALLS_AT_ONCE {
                watching
                    .lock()
                    .unwrap()
                    .faults
                    .push(format!("it spins: {:?}", &moment.1[MAX_CALLS_AT_ONCE - 60..]));
                panic!("a paused clock would never move on");
            }
        });
        let replicas = clusters.each_ref().map(|cluster| Some(start(cluster)));
        Self {
            random: StdRng::seed_from_u64(seed),
            clusters,
            replicas,
            judge,
            story: vec![format!("seed {seed}")],
        }
    }

    /// A Service's way to ask for an IP that someone has, or for a free one.
    fn some_ip(&mut self, port: u16) -> Value {
        match (
            self.clusters[0].cloud.all::<Address>().choose(&mut self.random),
            self.random.random_range(0..3),
        ) {
            (Some(address), 0) => on_ip(address.ip.unwrap(), port),
            (Some(address), 1) => {
                annotated("networking.gke.io/load-balancer-ip-addresses", address.link.name().as_str())
            }
            _ => on_ip(ip(&format!("10.128.9.{}", self.random.random_range(1..4))), port),
        }
    }

    /// Every story starts with a Service that has a consumer.
    async fn publish(&self) {
        let cluster = &self.clusters[0];
        cluster.serve(PUBLISHED, both(saying(PUBLISH), on_ports(&[400]))).await;
        let attachment = cluster.cloud.all::<ServiceAttachment>().remove(0);
        cluster.cloud.connect(&attachment.link, &sample::consumer_network("partner")).unwrap();
        self.judge.lock().unwrap().consumed = attachment.id;
    }

    async fn step(&mut self) {
        let side = usize::from(self.random.random_bool(0.2));
        let (cluster, other) = (self.clusters[side].clone(), self.clusters[1 - side].clone());
        let (name, port) = *SERVICES[..5].choose(&mut self.random).unwrap();
        let (found, action) = (cluster.api.lock().get(service_path(name)), self.random.random_range(0..13));
        let mut said = Value::Null;
        let done = match (found, action) {
            (_, 0) => {
                self.replicas[side] = None;
                self.replicas[side] = Some(start(&cluster));
                "the leader is killed"
            }
            (_, 1) => {
                let fault =
                    [Fault::Refuse, Fault::FailOperation, Fault::LoseReply].choose(&mut self.random).cloned();
                cluster
                    .cloud
                    .fail_call(cluster.cloud.calls().len() + self.random.random_range(0..40), fault.unwrap());
                "a call is going to fail"
            }
            (None, 2) if side == 1 => {
                cluster.restore_from(&other);
                "a backup is restored"
            }
            (None, _) => {
                said = if self.random.random_bool(0.3) { self.some_ip(port) } else { plain() };
                cluster.create(name, both(said.clone(), on_ports(&[port])));
                "is created"
            }
            (Some(_), 12) if name == PUBLISHED && self.random.random_bool(0.3) => {
                self.judge.lock().unwrap().consumed = None;
                cluster.patch(name, saying("allowInterruption: true"));
                "gives up its consumer"
            }
            (Some(found), _) if !found["metadata"]["deletionTimestamp"].is_null() => "is still being deleted",
            (Some(_), 2 | 3) => {
                cluster.api.lock().delete(service_path(name));
                "is deleted"
            }
            (Some(_), 4 | 5) if name == "a/old" => {
                cluster.patch(name, saying("movedTo: new"));
                if cluster.get("a/new").is_none() {
                    cluster.create("a/new", both(saying("movedFrom: old"), on_ports(&[port])));
                }
                "moves"
            }
            (Some(_), 4) if name != PUBLISHED => return self.replace(&cluster, name).await,
            (Some(_), action) => {
                let mut judge = self.judge.lock().unwrap();
                said = match action {
                    5 | 6 if name != "a/old" => {
                        let namespace = *["a", "b"].choose(&mut self.random).unwrap();
                        judge.shared.insert((name.into(), namespace.into()));
                        saying(&format!("shareWith: [{namespace}]"))
                    }
                    7 => {
                        judge.told.insert((name.into(), cluster.uid()));
                        saying(&format!("inheritFrom: {}", other.uid()))
                    }
                    12 => saying(PUBLISH),
                    8 | 9 => {
                        drop(judge);
                        self.some_ip(port)
                    }
                    _ => on_ports(&[port + self.random.random_range(0..4)]),
                };
                cluster.patch(name, said.clone());
                "is edited"
            }
        };
        self.story.push(format!("in {}, {name}: {done} {said}", cluster.uid()));
    }

    /// `kubectl replace --force`, which must not cost a served Service an IP of its own.
    async fn replace(&mut self, cluster: &Cluster, name: &str) {
        self.story.push(format!("in {}, {name}: is replaced", cluster.uid()));
        self.settle().await;
        let (before, service) =
            (cluster.get(name).unwrap(), cluster.api.lock().get(service_path(name)).unwrap());
        let is_its_own =
            cluster.parts::<Address>(name).iter().any(|address| address.ip == before.ips.first().copied());
        cluster.delete(name).await;
        cluster.create(
            name,
            json!({"metadata": {"annotations": service["metadata"]["annotations"]}, "spec": service["spec"]}),
        );
        self.settle().await;
        let after = cluster.get(name).unwrap();
        if before.is_ready && is_its_own && after.is_ready && after.ips != before.ips {
            self.judge.lock().unwrap().faults.push(format!("{name} was {before:?}, and is {after:?}"));
        }
    }

    async fn settle(&self) {
        self.clusters[0].cloud.clear_faults();
        pass(SETTLING_SECONDS).await;
        self.check_serving();
    }

    /// A Service that says that it is ready answers on each port, and only from its own cluster's Nodes.
    fn check_serving(&self) {
        for (cluster, nodes) in self.clusters.iter().zip(NODES) {
            for (name, _) in SERVICES {
                let Some(shown) = cluster.get(name).filter(|shown| shown.is_ready) else { continue };
                let port =
                    cluster.api.lock().get(service_path(name)).unwrap()["spec"]["ports"][0]["port"].take();
                let connection =
                    Connection::tcp(ip("10.128.15.200"), shown.ips[0], serde_json::from_value(port).unwrap());
                let trace = cluster.cloud.trace(&connection);
                let is_own = |vm: &str| nodes.iter().any(|node| node.ends_with(vm));
                if !trace.is_served() || !trace.reached().iter().all(|vm| is_own(vm.name().as_str())) {
                    self.judge
                        .lock()
                        .unwrap()
                        .faults
                        .push(format!("{name} of {} is not served as it says: {trace}", cluster.uid()));
                }
            }
        }
    }

    fn faults(&self) -> Vec<String> {
        self.judge.lock().unwrap().faults.clone()
    }

    /// Deletes every Service, after which the cloud must come to be as it was.
    async fn wind_up(&self, untouched: &[Resource]) {
        self.judge.lock().unwrap().consumed = None;
        for cluster in &self.clusters {
            for (name, _) in SERVICES.iter().filter(|(name, _)| cluster.get(name).is_some()) {
                cluster.patch(name, saying(if *name == PUBLISHED { "allowInterruption: true" } else { "" }));
                if cluster.get(name).is_some() {
                    cluster.api.lock().delete(service_path(name));
                }
            }
        }
        let left = || {
            let parts =
                self.clusters[0].cloud.all::<Resource>().into_iter().filter(|part| !untouched.contains(part));
            let services = self
                .clusters
                .iter()
                .flat_map(|cluster| SERVICES.map(|(name, _)| cluster.get(name)))
                .flatten();
            (Vec::from_iter(parts), Vec::from_iter(services), &self.story)
        };
        eventually(left, |(parts, services, _)| parts.is_empty() && services.is_empty()).await;
    }
}

#[test]
fn no_story_shares_an_ip_without_consent_or_shows_a_false_serving_or_leaks() {
    let seeds = std::env::var("LBADDR_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            let mut world = World::new(seed);
            let untouched = world.clusters[0].cloud.all::<Resource>();
            world.publish().await;
            for _ in 0..STEPS {
                world.step().await;

                match *[0, 0, 1, 2, 5, 20, SETTLING_SECONDS].choose(&mut world.random).unwrap() {
                    SETTLING_SECONDS => world.settle().await,
                    seconds => pass(seconds).await,
                }
                assert_eq!(world.faults(), [""; 0], "{:#?}", world.story);
            }
            world.settle().await;
            world.wind_up(&untouched).await;
            assert_eq!(world.faults(), [""; 0], "{:#?}", world.story);
        });
    }
}

#[tokio::test(start_paused = true)]
async fn the_judge_catches_what_a_wrong_controller_would_do() {
    let mut world = World::new(0);
    let [prod, drill] = world.clusters.clone();
    let vip = prod.serve("a/web", saying("shareWith: [b]")).await;
    prod.serve("b/web", on_ip(vip, 81)).await;
    drill.serve("a/web", saying(&format!("inheritFrom: {}", prod.uid()))).await;
    world.publish().await;
    prod.patch(PUBLISHED, saying("allowInterruption: true"));
    pass(10).await;
    world.replicas[0] = None;
    pass(10).await;
    world.check_serving();
    let faults = world.faults().concat();
    for words in ["without consent", "without being told", "lost its attachment", "not served as it says"] {
        assert!(faults.contains(words), "{words}: {faults}");
    }
}
