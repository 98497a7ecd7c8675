//! What is around a load balancer: subnets, interfaces, routes and service attachments.

use lbaddr::{
    compute::{ForwardingRule, Kind, NetworkInterface, NextHop},
    ilb::{Retention, Spec},
};
use lbaddr_fakes::{Connection, FakeCloud, sample};

use crate::{
    ilb_settings::{apply, spec, try_apply},
    support::*,
    wish::provisioner,
};

pub(crate) async fn warnings(cloud: &FakeCloud, keys: &str) -> String {
    let plan = provisioner(cloud).build().plan(&spec(keys)).await.unwrap();
    plan.warnings.iter().map(|warning| format!("{warning}\n")).collect()
}

#[tokio::test]
async fn a_subnet_that_is_set_aside_is_refused_before_any_write() {
    let cloud = FakeCloud::new();
    cloud.add(sample::nat_subnet("psc", "10.30.0.0/24")).unwrap();
    refused(
        without_writes(&cloud, try_apply(&cloud, "subnet: psc")).await,
        &["psc", "PRIVATE_SERVICE_CONNECT"],
    );
    let manager = manager(&cloud, "early").subnet(parse("psc")).build().unwrap();
    refused(without_writes(&cloud, manager.hold()).await, &["psc", "PRIVATE_SERVICE_CONNECT"]);
}

#[tokio::test]
async fn a_group_serves_through_a_second_interface_if_all_its_vms_have_one() {
    let cloud = FakeCloud::new();
    let inside = add_lab_network(&cloud, "10.40.0.0/24");
    let (mut appliance, mut interface) = (sample::vm("appliance", None), NetworkInterface::default());
    interface.subnetwork = Some(inside);
    appliance.network_interfaces.push(interface);
    let appliance = cloud.add(appliance).unwrap().link;
    for (group, vm) in [("appliances", appliance.clone()), ("plain", sample::link(Kind::Instance, "vm-1"))] {
        cloud.add_to_instance_group(&cloud.add(sample::instance_group(group)).unwrap().link, &vm).unwrap();
    }
    let plain = try_apply(&cloud, "subnet: lab\nbackends: {groups: us-central1-a/plain}");
    refused(without_writes(&cloud, plain).await, &["vm-1 is not in network lab"]);

    let served = apply(&cloud, "subnet: lab\nbackends: {groups: us-central1-a/appliances}").await.ips[0];
    assert!(cloud.trace(&Connection::tcp(ip("10.40.0.200"), served, 80)).is_served());
}

#[tokio::test]
async fn a_rule_that_is_pointed_at_is_neither_made_again_nor_deleted() {
    for referrer in ["by-url", "by-ip", "published"] {
        let cloud = FakeCloud::new();
        let served = apply(&cloud, "").await.ips[0];
        let rule = cloud.all::<ForwardingRule>().remove(0).link;
        cloud.add(sample::nat_subnet("psc", "10.30.0.0/24")).unwrap();
        match referrer {
            "by-url" => cloud.add(sample::route(referrer, NextHop::Rule(rule))).map(drop),
            "by-ip" => cloud.add(sample::route(referrer, NextHop::Ip(served))).map(drop),
            _ => cloud.add(sample::service_attachment(referrer, &rule, "psc")).map(drop),
        }
        .unwrap();
        let provisioner = provisioner(&cloud).build();
        refused(without_writes(&cloud, try_apply(&cloud, "ports: 81")).await, &[referrer]);
        refused(
            without_writes(&cloud, provisioner.delete(spec("").id(), Retention::Delete)).await,
            &[referrer],
        );
        let batch: Vec<Spec> =
            (0..9).map(|index| spec(&format!("name: lb-{index}"))).chain([spec("ports: 81")]).collect();
        refused(provisioner.plan_all(&batch).await.remove(9), &[referrer]);
        apply(&cloud, "globalAccess: true").await;
    }
}

#[tokio::test]
async fn a_route_to_a_shared_address_is_a_warning() {
    let cloud = FakeCloud::new();
    let served = apply(&cloud, "").await.ips[0];
    cloud.add(sample::route("egress", NextHop::Ip(served))).unwrap();
    assert!(warnings(&cloud, "").await.contains("route egress is dropped, because the address is shared"));
}

#[tokio::test]
async fn an_ipv6_balancer_warns_of_each_vm_that_has_only_ipv4() {
    let cloud = FakeCloud::new();
    let old = cloud.add(sample::vm("old", None)).unwrap().link;
    cloud.add_to_instance_group(&cloud.add(sample::instance_group("pool")).unwrap().link, &old).unwrap();
    for backends in [
        "backends: {instances: [us-central1-a/old, us-central1-a/vm-1]}",
        "backends: {groups: us-central1-a/pool}",
    ] {
        apply(&cloud, backends).await;
        assert_eq!(warnings(&cloud, backends).await, "");
        let warned = warnings(&cloud, &format!("{backends}\nipFamilies: [IPv4, IPv6]")).await;
        assert_eq!(warned, "IPv6 traffic cannot reach a VM that has only IPv4: VM us-central1-a/old\n");
    }
}
