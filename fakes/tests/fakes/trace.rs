//! A connection is followed through rule, backend service, members and firewall.

use std::net::IpAddr;

use lbaddr::compute::{
    Allowed, Backend, BackendService, ComputeService, Direction, Endpoint, Firewall, HealthState, IpProtocol,
    Kind, Link, Purpose, Region, ServiceAccount, Spillover, Update,
};
use lbaddr_fakes::{Connection, FakeCloud, Hop, Source, Trace, Verdict, sample};

use crate::support::ip;

pub(crate) const VIP: &str = "10.128.0.50";
pub(crate) const VMS: [&str; 3] = ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-c/vm-3"];

pub(crate) fn vm(name: &str) -> Link {
    sample::link(Kind::Instance, name)
}

/// The endpoint group of the balancer in a VM's zone.
pub(crate) fn group_of(vm: &Link) -> Link {
    Link::new(vm.project().clone(), vm.scope().clone(), Kind::EndpointGroup, "web".parse().unwrap())
}

pub(crate) fn endpoint(vm: &Link) -> Vec<Endpoint> {
    vec![Endpoint::new(vm.name().clone())]
}

/// A cloud whose balancer `web` serves TCP port 80 from its three VMs, with the firewall rules `web` and `probes`.
pub(crate) fn balancer() -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.add(sample::health_check("web")).unwrap();
    let mut service = sample::backend_service("web", "web");
    service.protocol = Some(IpProtocol::Unspecified);
    for vm in VMS.map(vm) {
        let mut group = sample::endpoint_group("web");
        group.link = group_of(&vm);
        cloud.edit(&cloud.add(group).unwrap().link, &Update::attach(endpoint(&vm))).unwrap();
        service.backends.push(Backend::new(group_of(&vm)));
    }
    cloud.add(service).unwrap();
    let mut address = sample::internal_address("web", Some(VIP));
    address.purpose = Some(Purpose::SharedLoadBalancerVip);
    cloud.add(address).unwrap();
    cloud.add(sample::forwarding_rule("web", "web", Some(VIP))).unwrap();
    set_firewall(&cloud, "web", |_| {});
    set_firewall(&cloud, "probes", |rule| rule.source_ranges = vec!["35.191.0.0/16".parse().unwrap()]);
    cloud
}

/// Makes the firewall rule with that name anew, from the sample.
pub(crate) fn set_firewall(cloud: &FakeCloud, name: &str, change: impl FnOnce(&mut Firewall)) -> Link {
    let mut rule = sample::firewall(name);
    cloud.remove(&rule.link).ok();
    change(&mut rule);
    cloud.add(rule).unwrap().link
}

fn deny(rule: &mut Firewall) {
    rule.denied = std::mem::take(&mut rule.allowed);
}

pub(crate) fn edit_service(cloud: &FakeCloud, change: impl FnOnce(&mut BackendService)) {
    let found: BackendService = cloud.find(&sample::link(Kind::BackendService, "web")).unwrap();
    let mut wanted = found.clone();
    change(&mut wanted);
    cloud.edit(&found.link, &Update::replace_backend_service(&found, &wanted)).unwrap();
}

fn client() -> IpAddr {
    ip("10.0.0.9")
}

/// Adds a VM in the zone of `vm-1` that is no backend.
fn add_client(cloud: &FakeCloud, ip: &str) -> Link {
    let name = format!("client-{}", ip.replace('.', "-"));
    cloud.add(sample::vm(&name, Some(ip))).unwrap().link
}

fn from(cloud: &FakeCloud, source: impl Into<Source>) -> Trace {
    cloud.trace(&Connection::tcp(source, ip(VIP), 80))
}

pub(crate) fn outcome(cloud: &FakeCloud) -> String {
    from(cloud, client()).to_string()
}

#[test]
fn a_rule_takes_its_own_protocol_and_ports_and_l3_default_takes_the_rest() {
    let cloud = balancer();
    assert_eq!(outcome(&cloud), "reaches vm-1, vm-2, vm-3");
    assert_eq!(from(&cloud, client()).served_by(), VMS.map(vm).each_ref());
    let others = [
        Connection::tcp(client(), ip(VIP), 81),
        Connection::udp(client(), ip(VIP), 80),
        Connection::new(client(), ip(VIP), 1, None),
    ];
    assert!(others.iter().all(|other| cloud.trace(other).stop() == Some(Hop::Rule)));

    let mut rest = sample::forwarding_rule("a-rest", "web", Some(VIP));
    (rest.protocol, rest.ports, rest.all_ports) = (Some(IpProtocol::L3Default), Vec::new(), true);
    let rest = cloud.add(rest).unwrap().link;
    assert_eq!(from(&cloud, client()).rule, Some(sample::link(Kind::ForwardingRule, "web")));
    for other in &others {
        let trace = cloud.trace(other);
        assert_eq!((trace.stop(), trace.rule), (Some(Hop::Firewall), Some(rest.clone())), "{other}");
    }
    set_firewall(&cloud, "web", |rule| {
        rule.allowed = vec![Allowed::new("icmp", vec![]), Allowed::new("17", vec![])]
    });
    assert_eq!(others.each_ref().map(|other| cloud.trace(other).is_served()), [false, true, true]);
}

#[test]
fn the_lowest_priority_decides_and_a_denial_wins_a_tie() {
    let cloud = balancer();
    for (priority, is_denied) in [(999, true), (1000, true), (1001, false)] {
        let denial = set_firewall(&cloud, "z-deny", |rule| {
            deny(rule);
            rule.priority = Some(priority);
        });
        let trace = from(&cloud, client());
        assert_eq!(trace.members[0].client == Verdict::DeniedBy(denial), is_denied);
        assert_eq!(trace.why_not_served(), is_denied.then_some(Hop::Firewall));
    }
}

#[test]
fn a_firewall_rule_must_be_enabled_and_match_in_every_field() {
    let cloud = balancer();
    cloud.add(sample::network("other")).unwrap();
    let misses: [fn(&mut Firewall); 7] = [
        |rule| rule.disabled = true,
        |rule| rule.source_ranges = vec!["10.1.0.0/16".parse().unwrap()],
        |rule| rule.destination_ranges = vec!["10.128.0.2/32".parse().unwrap()],
        |rule| rule.allowed = vec![Allowed::new("tcp", vec!["81-90".parse().unwrap()])],
        |rule| rule.target_tags = vec!["web".into()],
        |rule| rule.network = Some(sample::link(Kind::Network, "other")),
        |rule| rule.direction = Direction::Egress,
    ];
    for miss in misses {
        set_firewall(&cloud, "web", miss);
        let trace = from(&cloud, client());
        assert_eq!((trace.stop(), &trace.members[0].client), (Some(Hop::Firewall), &Verdict::ImpliedDeny));
    }
}

#[test]
fn tags_and_service_accounts_pick_targets_and_sources() {
    let cloud = balancer();
    set_firewall(&cloud, "web", |rule| {
        (rule.source_ranges, rule.source_tags, rule.target_tags) =
            (vec![], vec!["app".into()], vec!["web".into()]);
    });
    cloud.set_tags(&vm(VMS[1]), &["web"]).unwrap();
    let (tagged, untagged) = (add_client(&cloud, "10.128.0.70"), add_client(&cloud, "10.128.0.71"));
    cloud.set_tags(&tagged, &["app"]).unwrap();
    assert_eq!(from(&cloud, tagged).to_string(), "reaches vm-2");
    assert_eq!(from(&cloud, ip("10.128.0.70")).to_string(), "reaches vm-2");
    assert_eq!(from(&cloud, untagged).stop(), Some(Hop::Firewall));

    let account = "app@demo.iam.gserviceaccount.com";
    let mut app = sample::vm("app", None);
    app.service_accounts = vec![ServiceAccount::new(account)];
    let app = cloud.add(app).unwrap().link;
    cloud.edit(&group_of(&app), &Update::attach(endpoint(&app))).unwrap();
    set_firewall(&cloud, "web", |rule| {
        (rule.source_service_accounts, rule.target_service_accounts) =
            (vec![account.into()], vec![account.into()]);
    });
    assert_eq!(outcome(&cloud), "reaches app", "the ranges are ORed with the accounts");
    set_firewall(&cloud, "web", |rule| {
        (rule.source_ranges, rule.source_service_accounts) = (vec![], vec![account.into()])
    });
    assert!(from(&cloud, app).is_served() && !from(&cloud, vm(VMS[0])).is_served());
}

#[test]
fn an_egress_denial_stops_only_a_vm() {
    let cloud = balancer();
    set_firewall(&cloud, "egress", |rule| {
        deny(rule);
        rule.direction = Direction::Egress;
    });
    let vm = add_client(&cloud, "10.128.0.70");
    assert_eq!((from(&cloud, vm).stop(), from(&cloud, client()).stop()), (Some(Hop::Egress), None));
}

#[test]
fn a_backend_answers_its_own_connection_healthy_or_not() {
    let cloud = balancer();
    cloud.set_healthy(&vm(VMS[0]), false);
    assert_eq!(from(&cloud, vm(VMS[0])).to_string(), "reaches vm-1");
    set_firewall(&cloud, "web", deny);
    let trace = from(&cloud, vm(VMS[0]));
    assert_eq!((trace.reached(), trace.why_not_served()), (vec![&vm(VMS[0])], Some(Hop::Firewall)));
}

#[tokio::test]
async fn blocked_probes_fail_open_and_are_not_served() {
    let cloud = balancer();
    let unprobed = "reaches vm-1, vm-2, vm-3, but the firewall does not admit the probes";
    for (ranges, expected) in [
        (vec!["35.191.0.0/17"], unprobed),
        (vec!["35.191.128.0/17"], unprobed),
        (vec!["35.191.0.0/17", "35.191.128.0/17"], "reaches vm-1, vm-2, vm-3"),
    ] {
        set_firewall(&cloud, "probes", |rule| {
            rule.source_ranges = ranges.iter().map(|range| range.parse().unwrap()).collect()
        });
        assert_eq!(outcome(&cloud), expected);
    }
    let mut moved = sample::health_check("web");
    moved.tcp_health_check.as_mut().unwrap().port = Some(8080);
    cloud.edit(&moved.link, &Update::replace_health_check(&sample::health_check("web"), &moved)).unwrap();
    assert_eq!(outcome(&cloud), unprobed);

    let health =
        cloud.backend_health(&sample::link(Kind::BackendService, "web"), &group_of(&vm(VMS[0]))).await;
    assert_eq!(health.unwrap()[0].health_state, Some(HealthState::Healthy), "getHealth ignores the firewall");
}

#[test]
fn a_client_in_another_region_needs_global_access() {
    let cloud = balancer();
    let europe: Region = "demo/europe-west1".parse().unwrap();
    let mut subnet = sample::subnet("far", "default", "10.132.0.0/20");
    subnet.link = europe.link(Kind::Subnetwork, subnet.link.name());
    cloud.add(subnet).unwrap();
    let far = [
        Connection::tcp(ip("10.132.0.9"), ip(VIP), 80),
        Connection::tcp(client(), ip(VIP), 80).from_region(europe.name().clone()),
    ];
    for (is_global, stop) in [(false, Some(Hop::Region)), (true, None)] {
        cloud.edit(&sample::link(Kind::ForwardingRule, "web"), &Update::global_access(is_global)).unwrap();
        assert_eq!(far.each_ref().map(|far| cloud.trace(far).stop()), [stop; 2]);
    }
}

#[test]
fn health_and_failover_pick_the_vms_and_leave_it_served() {
    let cloud = balancer();
    let with_down = |down: &[usize]| {
        (0..3).for_each(|index| cloud.set_healthy(&vm(VMS[index]), !down.contains(&(index + 1))));
        assert!(from(&cloud, client()).is_served());
        outcome(&cloud)
    };
    assert_eq!(with_down(&[1]), "reaches vm-2, vm-3");
    assert_eq!(with_down(&[1, 2, 3]), "reaches vm-1, vm-2, vm-3");

    edit_service(&cloud, |service| service.backends[2].failover = true);
    assert_eq!(with_down(&[1]), "reaches vm-2");
    assert_eq!(with_down(&[1, 2]), "reaches vm-3");
    assert_eq!(with_down(&[1, 2, 3]), "reaches vm-1, vm-2");
    for (ratio, expected) in [("0.5", "reaches vm-2"), ("0.6", "reaches vm-3")] {
        edit_service(&cloud, |service| service.failover_policy.failover_ratio = ratio.parse().unwrap());
        assert_eq!(with_down(&[1]), expected);
    }
    assert_eq!(with_down(&[1, 3]), "reaches vm-2");
    edit_service(&cloud, |service| service.failover_policy.drop_traffic_if_unhealthy = true);
    assert_eq!(with_down(&[1, 2, 3]), "stops: no VM is healthy");
}

#[test]
fn zonal_affinity_keeps_a_vm_in_its_zone() {
    let cloud = balancer();
    let near = add_client(&cloud, "10.128.0.70");
    for (spillover, is_healthy, expected) in [
        (Spillover::SpillCrossZone, true, "reaches vm-1"),
        (Spillover::SpillCrossZone, false, "reaches vm-2, vm-3"),
        (Spillover::StayWithinZone, false, "reaches vm-1"),
    ] {
        edit_service(&cloud, |service| service.traffic_policy.zonal_affinity.spillover = spillover);
        cloud.set_healthy(&vm(VMS[0]), is_healthy);
        assert_eq!(from(&cloud, near.clone()).to_string(), expected);
    }
    assert_eq!(outcome(&cloud), "reaches vm-2, vm-3");
}

#[test]
fn only_running_vms_of_the_family_take_connections() {
    let cloud = balancer();
    let old = cloud.add(sample::vm("old", None)).unwrap().link;
    cloud.edit(&group_of(&old), &Update::attach(endpoint(&old))).unwrap();
    cloud.add(sample::forwarding_rule("six", "web", Some("fd20:0:0:1:0:b::"))).unwrap();
    cloud.add(sample::dual_stack_vm("client")).unwrap();
    let six = |source| cloud.trace(&Connection::tcp(vm(source), ip("fd20:0:0:1:0:b:0:7"), 80));
    assert_eq!((six("client").stop(), six("old").stop()), (Some(Hop::Firewall), Some(Hop::Source)));
    set_firewall(&cloud, "six", |rule| rule.source_ranges = vec!["::/0".parse().unwrap()]);
    assert_eq!(six("client").to_string(), "reaches vm-1, vm-2, vm-3");

    VMS.iter().for_each(|name| cloud.set_running(&vm(name), false).unwrap());
    assert_eq!((outcome(&cloud).as_str(), six("client").stop()), ("reaches old", Some(Hop::Backends)));
}

#[test]
fn an_ip_that_two_networks_have_is_traced_in_the_clients() {
    let cloud = balancer();
    let network = cloud.add(sample::network("lab")).unwrap().link;
    let subnet = cloud.add(sample::subnet("lab", "lab", "10.128.0.0/16")).unwrap().link;
    cloud.add(sample::backend_service("lab", "web")).unwrap();
    let mut rule = sample::forwarding_rule("lab", "lab", Some(VIP));
    rule.subnetwork = Some(subnet);
    cloud.add(rule).unwrap();
    assert!(from(&cloud, vm(VMS[0])).is_served());
    assert_eq!(from(&cloud, ip("10.128.99.1")).stop(), Some(Hop::Backends));
    assert_eq!(
        cloud.trace(&Connection::tcp(vm(VMS[0]), ip(VIP), 80).in_network(network)).stop(),
        Some(Hop::Source)
    );
}
