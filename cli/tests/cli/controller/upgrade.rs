//! Services that a release's controller served.

use std::collections::BTreeSet;

use lbaddr::{
    compute::{BackendService, IpProtocol},
    store::Store,
};
use lbaddr_fakes::sample;
use serde_json::{Value, json};

use super::{
    annotated,
    rig::{Replica, Rig},
};
use crate::upgrade::{Binary, FIRST, RELEASES, Release, resources};

const DUAL_STACK: &str = "--service-cluster-ip-range=10.0.0.0/24,fd00::/112";
const FLAGS: [&str; 2] = ["--node-tag=workers", "--resync-period=2s"];

/// The name and type of each metric.
fn metrics(replica: &Replica) -> BTreeSet<String> {
    let text = replica.http("/metrics").1;
    text.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(String::from).collect()
}

/// A Service's name, its first IP, and the object as the release left it.
type Served = (String, std::net::IpAddr, Value);

fn delete_all(rig: &Rig, served: &[Served]) {
    rig.patch("retained", annotated("lbaddr/retain-address", "false"));
    served.iter().for_each(|(name, ..)| rig.delete(name));
    served.iter().for_each(|(name, ..)| rig.wait_gone(name));
}

fn object(rig: &Rig, what: &str, namespace: &str) -> Value {
    let text = rig.kubectl(&["get", what, "--namespace", namespace, "-o=json"]);
    let mut object: Value = serde_json::from_str(&text).unwrap();
    object["metadata"].as_object_mut().unwrap().remove("resourceVersion");
    object
}

/// Writes straight into etcd, since the API would choose another UID and time of creation.
fn restore(rig: &Rig, object: &Value) {
    let field = |name: &str| object["metadata"][name].as_str().unwrap();
    let key = match object["kind"].as_str().unwrap() {
        "Namespace" => format!("/registry/namespaces/{}", field("name")),
        "Lease" => format!("/registry/leases/{}/{}", field("namespace"), field("name")),
        _ => format!("/registry/services/specs/{}/{}", field("namespace"), field("name")),
    };
    rig.runtime.block_on(async {
        let etcd = rig.server.etcd.connect();
        let version = etcd.get(&key).await.unwrap().map(|entry| entry.version);
        etcd.put(&key, object.to_string().as_bytes(), version, None).await.unwrap();
    });
}

#[test]
#[ignore = "records a release; run scripts/record-release"]
fn record_release() {
    let (release, rig) = (Release::being_recorded(), Rig::start(&[DUAL_STACK]));
    rig.cloud.add(sample::internal_address("vip", Some("10.128.1.2"))).unwrap();
    let both = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let many = Vec::from_iter((80..87).map(|port| json!({"name": format!("p{port}"), "port": port})));
    let mut services = vec![
        ("plain", json!({})),
        ("both-protocols", json!({"spec": {"ports": both, "sessionAffinity": "ClientIP"}})),
        ("many-ports", json!({"spec": {"ports": many, "loadBalancerSourceRanges": ["10.0.0.0/8"]}})),
        ("dual-stack", json!({"spec": {"ipFamilyPolicy": "RequireDualStack"}})),
        ("local", json!({"spec": {"externalTrafficPolicy": "Local"}})),
        ("named-ip", json!({"spec": {"loadBalancerIP": "10.128.1.1"}})),
        ("users-address", annotated("networking.gke.io/load-balancer-ip-addresses", "vip")),
        ("global", annotated("networking.gke.io/internal-load-balancer-allow-global-access", "true")),
        ("retained", annotated("lbaddr/retain-address", "true")),
    ];
    if release != FIRST {
        let settings = |keys: &str| annotated("lbaddr/settings", keys);
        services
            .push(("settings", settings("{forwarding: additive, logging: true, labels: {team: ledger}}")));
        services.push(("former", json!({})));
    }
    let start = || Replica::start(Binary::Released.command(rig.command(&FLAGS)));
    let released = start();
    services.iter().for_each(|(name, changes)| rig.create(name, changes.clone()));
    let mut ips = Vec::from_iter(services.iter().map(|(name, _)| (*name, rig.served(name))));
    if release != FIRST {
        rig.patch("former", annotated("lbaddr/settings", "movedTo: renamed"));
        rig.create("renamed", annotated("lbaddr/settings", "movedFrom: former"));
        *ips.last_mut().unwrap() = ("renamed", rig.served("renamed"));
        rig.wait("former", |shown| shown.reason == "Moved");
        rig.delete("former");
        rig.wait_gone("former");
    }
    released.wait_for_metric("resyncs_total", released.metric("resyncs_total") + 2.0);
    release.save("controller-metrics.jsonl", metrics(&released));
    released.stop();

    let saved =
        |(name, ip): (&str, _)| (name.into(), ip, object(&rig, &format!("service/{name}"), "default"));
    let served: Vec<Served> = ips.into_iter().map(saved).collect();
    release.save("controller-services.jsonl", &served);
    let cluster = ["namespace/kube-system", "lease/lbaddr-controller"];
    release.save("controller-cluster.jsonl", cluster.map(|what| object(&rig, what, "kube-system")));
    let mut saved = resources::save(&rig.cloud);
    let _released = start();
    delete_all(&rig, &served);
    resources::note_survivors(&mut saved, &rig.cloud);
    release.save("controller-cloud.jsonl", saved);
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_releases_services_are_taken_over_with_no_needless_write_and_deleted_cleanly() {
    let mut rig = Rig::start(&[DUAL_STACK]);
    for release in RELEASES {
        rig.replace_cloud();
        let others = resources::restore(&release.load("controller-cloud.jsonl"), &rig.cloud);
        let served = release.load::<Served>("controller-services.jsonl");
        release.load("controller-cluster.jsonl").iter().for_each(|object| restore(&rig, object));
        served.iter().for_each(|(.., object)| restore(&rig, object));

        let current = rig.replica(&FLAGS);
        current.wait_for_metric("resyncs_total", 3.0);
        current.wait_until_idle();
        for (name, ip, _) in &served {
            let shown = rig.get(name).unwrap();
            let has_no_pod = name == "local" && shown.reason == "NoBackends";
            assert!(
                shown.ips[0] == *ip && (shown.reason.starts_with("Serving") || has_no_pod),
                "{name}: {shown:?}"
            );
        }
        assert_eq!([current.http("/healthz").0, current.http("/readyz").0], [200; 2]);

        let mut tcp = rig.cloud.all::<BackendService>();
        tcp.retain(|service| service.protocol == Some(IpProtocol::Tcp));
        assert!(tcp.iter().all(|service| service.connection_draining.draining_timeout_sec == 30));
        // The first release set no draining.
        let raised = if release == FIRST { tcp } else { Vec::new() };
        let writes = resources::writes_that_close_no_port(&rig.cloud);
        let mut written = Vec::from_iter(writes.into_iter().filter_map(|call| call.link));
        written.sort();
        assert_eq!(written, Vec::from_iter(raised.into_iter().map(|service| service.link)), "{release:?}");

        delete_all(&rig, &served);
        resources::assert_only(&rig.cloud, &others);
        let before = BTreeSet::from_iter(release.load("controller-metrics.jsonl"));
        assert_eq!(&before - &metrics(&current), BTreeSet::new());
        current.stop();
    }
}
