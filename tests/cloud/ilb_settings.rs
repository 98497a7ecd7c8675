//! What each setting makes in the cloud.

use lbaddr::{
    compute::{BackendService, Firewall, ForwardingRule, Kind, ResourceName},
    ilb::{Applied, Backends, Error, Port, Spec},
};
use lbaddr_fakes::{FakeCloud, sample};
use serde_json::{Value, json};

use crate::{support::*, wish::provisioner};

/// The balancer `db`, on port 80 of one VM unless `keys` say otherwise.
fn file(keys: &str) -> String {
    format!("<<: {{name: db, ports: [80], backends: {{instances: [us-central1-a/vm-1]}}}}\n{keys}")
}

#[track_caller]
fn spec(keys: &str) -> Spec {
    Spec::parse(file(keys).as_bytes()).unwrap().remove(0)
}

async fn try_apply(cloud: &FakeCloud, keys: &str) -> Result<Applied, Error> {
    provisioner(cloud).build().ensure(&spec(keys)).await
}

/// Applies twice, and asserts that the second time writes nothing.
async fn apply(cloud: &FakeCloud, keys: &str) -> Applied {
    let applied = try_apply(cloud, keys).await.unwrap();
    without_writes(cloud, try_apply(cloud, keys)).await.unwrap();
    applied
}

fn service(cloud: &FakeCloud) -> BackendService {
    cloud.all().remove(0)
}

/// The IPv4 firewall rule for traffic.
fn firewall(cloud: &FakeCloud) -> Firewall {
    cloud.all::<Firewall>().into_iter().find(|rule| rule.link.name().as_str().starts_with("db-fw-")).unwrap()
}

/// The ports of the forwarding rule, where none means all, and those that the firewall admits.
fn ports(cloud: &FakeCloud) -> Value {
    let mut ports = [cloud.all::<ForwardingRule>().remove(0).ports, firewall(cloud).allowed.remove(0).ports];
    ports.iter_mut().for_each(|ports| ports.sort());
    json!(ports)
}

#[tokio::test]
async fn the_rule_lists_up_to_five_ports_and_the_firewall_admits_what_was_written() {
    for (written, expected) in [
        ("80, 81, 82", json!([["80", "81", "82"], ["80", "81", "82"]])),
        ("80 - 82, 81, 443", json!([["80", "81", "82", "443"], ["80-82", "443"]])),
        ("10000-10299, 10200-10400, 22", json!([[], ["22", "10000-10400"]])),
    ] {
        let cloud = FakeCloud::new();
        apply(&cloud, &format!("ports: [{written}]")).await;
        assert_eq!(ports(&cloud), expected);
    }
}

#[tokio::test]
async fn consecutive_ports_count_as_one_against_the_limit() {
    let cloud = FakeCloud::new();
    let numbers = (65136..=65535).chain([21]).map(Port::tcp);
    let ftp = Spec::builder(parse::<ResourceName>("db"), numbers, Backends::instances([])).build().unwrap();
    provisioner(&cloud).build().ensure(&ftp).await.unwrap();
    assert_eq!(ports(&cloud), json!([[], ["21", "65136-65535"]]));
}

#[tokio::test]
async fn a_regional_managed_group_is_named_by_its_region_or_its_manager() {
    let cloud = FakeCloud::new();
    let mut pool = sample::instance_group("pool");
    pool.link = cloud.region().link(Kind::InstanceGroup, &parse("pool"));
    let pool = cloud.add(pool).unwrap().link;
    apply(&cloud, "backends: {groups: [us-central1/pool]}").await;
    assert_eq!(service(&cloud).backends[0].group, Some(pool));

    let manager =
        "https://www.googleapis.com/compute/v1/projects/demo/regions/us-central1/instanceGroupManagers/pool";
    without_writes(&cloud, try_apply(&cloud, &format!("backends: {{groups: ['{manager}']}}"))).await.unwrap();
    refused(try_apply(&cloud, "backends: {groups: [europe-west1/pool]}").await, &["is not in"]);
}
