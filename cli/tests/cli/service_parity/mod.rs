//! Sends the same requests to our registry and to a real kube-apiserver, and compares the answers.

mod labels;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Api, ResourceExt};
use lbaddr::{
    cluster::{ErrorKind, MasterService, ObjectName, ServiceRanges, Services},
    range::{Range, StoredAllocator, Value},
    store::{MemoryStore, Store},
};
use serde_json::json;

use self::{
    labels::{Labels, values_in},
    requests::{Requests, Verb},
};
use crate::loopback::ApiServer;

const REQUESTS: usize = 1000;
const NODE_PORTS: &str = "30000-30019";

#[derive(Debug, PartialEq)]
enum Refusal {
    NotFound,
    AlreadyExists,
    Conflict,
    Full,
    Invalid(BTreeSet<String>),
    Other(String),
}

async fn ask_ours(services: &Services, verb: Verb, request: Service) -> Result<Service, Refusal> {
    let written = match verb {
        Verb::Create => services.create(request).await,
        Verb::Update => services.update(request).await,
        Verb::Delete => services.delete(&ObjectName::of(&request.metadata)).await,
    };
    written.map(|written| written.object).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Refusal::NotFound,
        ErrorKind::AlreadyExists => Refusal::AlreadyExists,
        ErrorKind::Conflict => Refusal::Conflict,
        ErrorKind::Full => Refusal::Full,
        ErrorKind::Invalid => {
            Refusal::Invalid(error.fields().iter().map(|field| field.field().into()).collect())
        }
        _ => Refusal::Other(error.to_string()),
    })
}

async fn ask_theirs(api: &Api<Service>, verb: Verb, request: Service) -> Result<(), Refusal> {
    let (name, plain) = (request.name_any(), Default::default());
    let written = match verb {
        Verb::Create => api.create(&plain, &request).await.map(drop),
        Verb::Update => api.replace(&name, &plain, &request).await.map(drop),
        Verb::Delete => api.delete(&name, &Default::default()).await.map(drop),
    };
    written.map_err(|error| match error {
        kube::Error::Api(status) if status.is_not_found() => Refusal::NotFound,
        kube::Error::Api(status) if status.is_already_exists() => Refusal::AlreadyExists,
        kube::Error::Api(status) if status.is_conflict() => Refusal::Conflict,
        kube::Error::Api(status) if status.is_invalid() => {
            Refusal::Invalid(status.details.unwrap().causes.into_iter().map(|cause| cause.field).collect())
        }
        kube::Error::Api(status) if status.message.contains("range is full") => Refusal::Full,
        error => Refusal::Other(error.to_string()),
    })
}

/// The differences that docs/services.md gives a reason for. In each, both sides refuse.
fn documented(request: &Service, ours: &Refusal, theirs: &Refusal) -> Option<&'static str> {
    let names = |refusal: &Refusal, end: &str| matches!(refusal, Refusal::Invalid(fields) if fields.iter().any(|field| field.ends_with(end)));
    let says = |words: &str| matches!(theirs, Refusal::Other(message) if message.contains(words));
    let is_about_an_ip = |refusal: &Refusal| *refusal == Refusal::Full || names(refusal, "spec.clusterIPs");
    let may_be_dual =
        request.spec.as_ref()?.ip_family_policy.as_ref().is_some_and(|policy| policy.ends_with("DualStack"));
    if says("requested HealthCheck NodePort") && names(ours, "spec.healthCheckNodePort") {
        Some("a health-check port that cannot be had")
    } else if says("duplicate nodePort") && names(ours, ".nodePort") {
        Some("a node port twice in an update")
    } else if request.metadata.resource_version.is_some() && names(ours, "metadata.resourceVersion") {
        Some("a create with a version")
    } else if may_be_dual && is_about_an_ip(ours) && is_about_an_ip(theirs) {
        Some("both families refused")
    } else {
        None
    }
}

/// Without what each side makes up for itself.
fn comparable(service: Service) -> Service {
    let ObjectMeta { name, labels, annotations, finalizers, deletion_grace_period_seconds, .. } =
        service.metadata;
    let metadata = ObjectMeta {
        name,
        labels,
        annotations,
        finalizers,
        deletion_grace_period_seconds,
        ..ObjectMeta::default()
    };
    Service { metadata, ..service }
}

/// One side's ranges, and its labels for their values.
struct Side {
    allocators: Vec<StoredAllocator>,
    labels: Labels,
}

impl Side {
    fn new(store: Arc<dyn Store>, prefix: &str, ranges: &ServiceRanges) -> Self {
        let open =
            |(name, range)| StoredAllocator::new(store.clone(), format!("{prefix}/ranges/{name}"), range);
        let allocators: Vec<_> = ranges.named().into_iter().map(open).collect();
        Self { labels: Labels::new(allocators.iter().map(StoredAllocator::range).collect()), allocators }
    }

    /// Asserts that every held value is allocated, and frees and counts any others.
    async fn leaks(&self, held: &BTreeSet<Value>) -> usize {
        let mut leaks = 0;
        for allocator in &self.allocators {
            let mut values = allocator.values().await.unwrap();
            let (allocated, owned) =
                (values.len(), held.iter().filter(|label| allocator.range().contains(**label)).count());
            values.retain(|value| !held.contains(&self.labels.label_of(*value)));
            assert_eq!(allocated - values.len(), owned, "{allocator:?} has a held value as free");
            if !values.is_empty() {
                leaks += allocator.release_many(values).await.unwrap().len();
            }
        }
        leaks
    }
}

async fn compare(cidrs: &[&str], seed: u64) {
    let seed = std::env::var("LBADDR_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let server = ApiServer::start(&[
        &format!("--service-cluster-ip-range={}", cidrs.join(",")),
        &format!("--service-node-port-range={NODE_PORTS}"),
        // With these it keeps its IPs in bitmaps, which can be read and are never behind.
        "--emulated-version=1.33",
        "--feature-gates=MultiCIDRServiceAllocator=false",
    ]);
    let api = Api::<Service>::default_namespaced(server.client().await);
    let cidrs: Vec<Range> = cidrs.iter().map(|cidr| cidr.parse().unwrap()).collect();
    let (ranges, store) =
        (ServiceRanges::new(&cidrs, NODE_PORTS.parse().unwrap()).unwrap(), Arc::new(MemoryStore::new()));
    let (mut our_side, mut their_side) = (
        Side::new(store.clone(), "/lbaddr", &ranges),
        Side::new(server.etcd.connect(), "/registry", &ranges),
    );
    let services = Services::new(store, ranges);
    services.initialize().await.unwrap();
    MasterService::new(cidrs[0].first().unwrap().ip().unwrap()).ensure(&services).await.unwrap();

    let mut stored = BTreeMap::from([("kubernetes".to_owned(), api.get("kubernetes").await.unwrap())]);
    let held_by =
        |stored: &BTreeMap<String, Service>| stored.values().flat_map(values_in).collect::<BTreeSet<_>>();
    let (mut requests, mut tally) = (Requests::new(seed), BTreeMap::<String, usize>::new());
    let mut fields = BTreeSet::new();
    for step in 0..REQUESTS {
        let held = held_by(&stored);
        let (verb, request) = requests.next(&stored, &held);
        let name = request.name_any();
        let context = format!(
            "seed {seed}, step {step}: {verb:?} {}\nover {}",
            json!(request),
            json!(stored.get(&name))
        );
        let ours = ask_ours(&services, verb, our_side.labels.request(&request)).await;
        let theirs = ask_theirs(&api, verb, their_side.labels.request(&request)).await;

        let outcome = match (&ours, &theirs) {
            (Ok(_), Ok(())) => format!("{verb:?} accepted"),
            (Err(Refusal::Invalid(ours)), Err(Refusal::Invalid(theirs))) if ours == theirs => {
                fields.extend(ours.iter().map(|field| field.replace(char::is_numeric, "")));
                "Invalid".into()
            }
            (Err(ours), Err(theirs)) if ours == theirs => format!("{ours:?}"),
            (Err(ours), Err(theirs)) if let Some(reason) = documented(&request, ours, theirs) => {
                format!("differs: {reason}")
            }
            _ => panic!("ours {:?}, theirs {theirs:?}\n{context}", ours.map(drop)),
        };
        *tally.entry(outcome).or_default() += 1;

        let known = &held | &values_in(&request);
        let ours = services
            .get(&name.parse().unwrap())
            .await
            .ok()
            .map(|found| comparable(our_side.labels.reply(&found, &known)));
        let theirs = api
            .get_opt(&name)
            .await
            .unwrap()
            .map(|found| comparable(their_side.labels.reply(&found, &known)));
        assert_eq!(json!(ours), json!(theirs), "{context}");
        match ours {
            Some(service) => stored.insert(name, service),
            None => stored.remove(&name),
        };
        assert_eq!(our_side.leaks(&held_by(&stored)).await, 0, "{context}");
        *tally.entry("values that kube-apiserver leaked".into()).or_default() +=
            their_side.leaks(&held_by(&stored)).await;
    }

    println!("{tally:#?}\n{} fields named: {fields:?}", fields.len());
    for outcome in ["Create accepted", "Update accepted", "Delete accepted", "Invalid", "Full"] {
        assert!(tally.get(outcome) >= Some(&20), "too few requests were {outcome}");
    }
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl; run scripts/interop"]
async fn we_answer_as_kube_apiserver_does_with_one_family() {
    compare(&["10.0.0.0/28"], 1).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl; run scripts/interop"]
async fn we_answer_as_kube_apiserver_does_with_two_families() {
    compare(&["10.0.0.0/28", "fd00::/124"], 2).await;
}

#[tokio::test]
#[ignore = "needs etcd, kube-apiserver and kubectl; run scripts/interop"]
async fn kube_apiserver_accepts_what_we_are_documented_to_refuse() {
    let server = ApiServer::start(&[]);
    let api = Api::<Service>::default_namespaced(server.client().await);
    let ranges = ServiceRanges::new(&["10.0.0.0/24".parse().unwrap()], "30000-32767".parse().unwrap());
    let services = Services::new(Arc::new(MemoryStore::new()), ranges.unwrap());
    services.initialize().await.unwrap();

    let node_port = |port: u16| json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]});
    let alias = json!({"type": "ExternalName", "externalName": "db", "ports": node_port(30001)["ports"]});
    for (name, spec, is_dry_run, we_accept) in [
        ("holder", node_port(30001), false, true),
        ("alias", alias, false, true),
        ("alias", node_port(30001), false, false),
        ("zeros", json!({"clusterIP": "10.0.0.05", "ports": [{"port": 80}]}), false, false),
        ("mapped", json!({"clusterIP": "::ffff:10.0.0.6", "ports": [{"port": 80}]}), false, false),
        ("outside", node_port(80), true, false),
    ] {
        let request: Service =
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        let options = kube::api::PostParams { dry_run: is_dry_run, ..Default::default() };
        api.replace(name, &options, &request).await.unwrap();
        let ours = if is_dry_run { services.dry_run() } else { services.clone() };
        assert_eq!(ours.update(request).await.is_ok(), we_accept, "{name}");
    }
}
