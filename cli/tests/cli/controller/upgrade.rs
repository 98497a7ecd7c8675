//! Services that the released controller served.

use std::collections::BTreeSet;

use lbaddr::compute::{BackendService, IpProtocol, Resource};
use lbaddr_fakes::sample;
use serde_json::json;

use super::{
    annotated,
    rig::{Replica, Rig},
};
use crate::upgrade::Binary;

/// The name and type of each metric.
fn metrics(replica: &Replica) -> BTreeSet<String> {
    let text = replica.http("/metrics").1;
    text.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(String::from).collect()
}

#[test]
#[ignore = "needs kube-apiserver and the released binary; run scripts/compat"]
fn the_releases_services_are_taken_over_with_only_their_draining_raised_and_deleted_cleanly() {
    let rig = Rig::start(&["--service-cluster-ip-range=10.0.0.0/24,fd00::/112"]);
    rig.cloud.add(sample::internal_address("vip", Some("10.128.1.2"))).unwrap();
    let users_resources = rig.cloud.all::<Resource>();
    let both = json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}]);
    let many = Vec::from_iter((80..87).map(|port| json!({"name": format!("p{port}"), "port": port})));
    let services = [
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
    let flags = ["--node-tag=workers", "--resync-period=2s"];
    let released = Replica::start(Binary::Released.command(rig.command(&flags)));
    services.iter().for_each(|(name, changes)| rig.create(name, changes.clone()));
    let ips = || services.each_ref().map(|(name, _)| rig.served(name));
    let ips_before = ips();
    released.wait_for_metric("resyncs_total", released.metric("resyncs_total") + 2.0);
    let metrics_before = metrics(&released);
    released.stop();
    rig.cloud.clear_calls();

    let current = rig.replica(&flags);
    current.wait_for_metric("resyncs_total", 3.0);
    current.wait_until_idle();
    let mut tcp = rig.cloud.all::<BackendService>();
    tcp.retain(|service| service.protocol == Some(IpProtocol::Tcp));
    assert!(tcp.iter().all(|service| service.connection_draining.draining_timeout_sec == 30));
    let mut written = Vec::from_iter(rig.cloud.writes().into_iter().filter_map(|call| call.link));
    written.sort();
    assert_eq!((ips(), written), (ips_before, Vec::from_iter(tcp.into_iter().map(|service| service.link))));
    assert_eq!([current.http("/healthz").0, current.http("/readyz").0], [200; 2]);

    rig.patch("retained", annotated("lbaddr/retain-address", "false"));
    services.iter().for_each(|(name, _)| rig.delete(name));
    services.iter().for_each(|(name, _)| rig.wait_gone(name));
    assert_eq!(rig.cloud.all::<Resource>(), users_resources);
    assert_eq!(&metrics_before - &metrics(&current), BTreeSet::new());
}
