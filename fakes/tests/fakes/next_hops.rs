//! Routes, and the packets that follow them to a load balancer.

use lbaddr::compute::{Allowed, Endpoint, ForwardingRule, IpProtocol, Kind, Link, NextHop, Route, Update};
use lbaddr_fakes::{Connection, FakeCloud, Hop, Trace, sample};
use serde_json::json;

use crate::{
    support::{Rest, ip, refuses},
    trace::{VIP, VMS, balancer, group_of, set_firewall, vm},
};

const HOP: &str = "10.128.0.60";

fn add_hop(cloud: &FakeCloud, change: impl FnOnce(&mut ForwardingRule)) -> Link {
    let mut rule = sample::forwarding_rule("hop", "web", Some(HOP));
    cloud.remove(&rule.link).ok();
    change(&mut rule);
    cloud.add(rule).unwrap().link
}

fn add_route(cloud: &FakeCloud, name: &str, hop: &str, change: impl FnOnce(&mut Route)) -> Option<Link> {
    let mut route = sample::route(name, NextHop::Ip(ip(hop)));
    change(&mut route);
    Some(cloud.add(route).unwrap().link)
}

/// A cloud in which the firewall admits everything from the network, and whose rule on [`HOP`] forwards TCP port 80.
fn appliance() -> FakeCloud {
    let cloud = balancer();
    add_hop(&cloud, |_| {});
    set_firewall(&cloud, "web", |rule| rule.allowed = vec![Allowed::new("all", vec![])]);
    cloud.add(sample::vm("client", None)).unwrap();
    cloud
}

fn packet() -> Connection {
    Connection::udp(vm("client"), ip("192.168.1.1"), 53)
}

fn trace(cloud: &FakeCloud) -> Trace {
    cloud.trace(&packet())
}

#[tokio::test]
async fn a_route_is_refused_for_the_field_that_is_wrong_and_cannot_change() {
    let rest = Rest::serving(appliance()).await;
    add_route(&rest.cloud, "first", HOP, |_| {});
    let valid = json!({ "name": "out", "destRange": "192.168.0.0/16", "nextHopIlb": HOP, "priority": 5 });
    let changes = [
        ("destRange", json!({ "destRange": "192.168.0.1/16" })),
        ("destRange", json!({ "destRange": "10.128.0.0/20" })),
        ("destRange", json!({ "destRange": "10.128.1.0/24" })),
        ("nextHopIlb", json!({ "destRange": "::/0" })),
        ("nextHopIlb", json!({ "priority": 1000 })),
        ("nextHopIlb", json!({ "nextHopIp": HOP })),
    ];
    refuses(&rest, "POST demo/global/routes", valid, &changes).await;
    add_route(&rest.cloud, "tagged", HOP, |route| route.tags = vec!["inside".into()]);
    assert_eq!(
        rest.outcome("PATCH demo/global/routes/out", json!({ "priority": 6 })).await,
        "sync 400 invalid"
    );
}

#[test]
fn a_packet_takes_the_narrowest_route_that_applies_and_then_the_lowest_priority() {
    let cloud = appliance();
    assert_eq!(trace(&cloud).stop(), Some(Hop::Rule));
    let default = add_route(&cloud, "default", HOP, |route| route.dest_range = "0.0.0.0/0".parse().ok());
    assert_eq!((trace(&cloud).route, trace(&cloud).reached().len()), (default, 3));
    assert_eq!(cloud.trace(&Connection::udp(vm("client"), ip("10.128.0.99"), 53)).route, None);

    let narrow = add_route(&cloud, "narrow", HOP, |route| route.priority = Some(2000));
    add_route(&cloud, "no-rule", "10.128.0.99", |_| {});
    let tagged = add_route(&cloud, "tagged", HOP, |route| route.tags = vec!["inside".into()]);
    assert_eq!(trace(&cloud).route, narrow);
    cloud.set_tags(&vm("client"), &["inside"]).unwrap();
    assert_eq!(trace(&cloud).route, tagged);
}

#[test]
fn the_cloud_takes_routes_whose_traffic_it_drops() {
    let shared = appliance();
    add_route(&shared, "out", VIP, |_| {});
    assert_eq!(trace(&shared).stop(), Some(Hop::NextHop));

    let cloud = appliance();
    add_route(&cloud, "out", HOP, |_| {});
    let from_afar = packet().from_region("europe-west1".parse().unwrap());
    assert_eq!(cloud.trace(&from_afar).stop(), Some(Hop::Region));
    set_firewall(&cloud, "web", |rule| {
        rule.allowed = vec![Allowed::new("all", vec![])];
        rule.destination_ranges = vec![ip(HOP).into()];
    });
    assert_eq!(trace(&cloud).stop(), Some(Hop::Firewall));
    add_hop(&cloud, |rule| {
        (rule.protocol, rule.ports, rule.all_ports) = (Some(IpProtocol::L3Default), vec![], true);
    });
    assert_eq!(trace(&cloud).stop(), Some(Hop::NextHop));
}

#[test]
fn a_backend_takes_a_routed_packet_only_if_it_may_forward() {
    let cloud = appliance();
    add_route(&cloud, "out", HOP, |_| {});
    VMS.map(vm).iter().for_each(|vm| cloud.remove(vm).unwrap());
    let plain = cloud.add(sample::vm("plain", None)).unwrap().link;
    cloud.edit(&group_of(&plain), &Update::attach(vec![Endpoint::new(plain.name().clone())])).unwrap();
    assert_eq!(trace(&cloud).stop(), Some(Hop::IpForwarding));
    assert_eq!(trace(&cloud).rule, Some(sample::link(Kind::ForwardingRule, "hop")));
    assert!(cloud.trace(&Connection::tcp(vm("client"), ip(HOP), 80)).is_served());
}
