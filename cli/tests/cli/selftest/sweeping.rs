//! What `lbaddr sweep` makes of a killed run.

use std::net::IpAddr;

use lbaddr::compute::{
    Address, Allowed, Firewall, ForwardingRule, Kind, NextHop, Resource, Route, ServiceAttachment,
};
use lbaddr_fakes::{ApiError, Call, Connection, FakeCloud, Fault, Verb, sample};
use serde_json::json;

use super::{
    FULL_RUN, begins_another_story,
    cleanup::{WRITES, killed, killed_at, nth_write, places_to_fail},
    everything, is_named, on_each, with_nat_subnets,
};
use crate::{cloud::ServedCloud, support::Ran};

/// The owner of the one run that has left something.
fn owner(cloud: &FakeCloud) -> String {
    let addresses = cloud.all::<Address>();
    addresses.iter().find_map(|address| address.link.name().as_str().strip_suffix("-alive")).unwrap().into()
}

fn sweep(served: &ServedCloud, owner: &str) -> Ran {
    // A lock that the killed run holds would make the sweep wait for most of a minute.
    for locked in everything(&served.cloud) {
        let (mut labels, fingerprint) = match &locked {
            Resource::Address(address) => (address.labels.clone(), &address.label_fingerprint),
            Resource::ForwardingRule(rule) => (rule.labels.clone(), &rule.label_fingerprint),
            _ => continue,
        };
        labels.retain(|key, _| !key.starts_with("lbaddr-lock"));
        let body = json!({ "labels": labels, "labelFingerprint": fingerprint });
        served.cloud.write_json("POST", &format!("{}/setLabels", locked.link()), &body).unwrap();
    }
    served.lbaddr(&format!("sweep --owner {owner} --all --include-retained --min-age 0s --yes"))
}

/// Kills a run that has got to `stops`, and has begun nothing that a sweep must spare.
fn killed_with_no_stand_in(served: ServedCloud, stops: &[fn(&Call) -> bool]) -> ServedCloud {
    let is_held =
        |call: &Call| begins_another_story(call) || call.verb == Verb::Insert && is_named(call, "-policies");
    served.cloud.fail_when(is_held, Fault::Hang);
    killed_at(served, stops)
}

/// No firewall rule, and no route for every VM, names an IP that is not reserved; and no client reaches a VM.
fn check_is_harmless(cloud: &FakeCloud) {
    let addresses = cloud.all::<Address>();
    let is_reserved = |ip| addresses.iter().any(|address| address.ip == Some(ip));
    for rule in cloud.all::<Firewall>() {
        let mut ips = rule.destination_ranges.iter().filter(|range| range.prefix_len() == 32);
        assert!(ips.all(|ip| is_reserved(ip.addr())), "{} outlives its IP", rule.link);
    }
    for route in cloud.all::<Route>().iter().filter(|route| route.tags.is_empty()) {
        let is_astray = matches!(route.next_hop_ilb, Some(NextHop::Ip(ip)) if !is_reserved(ip));
        assert!(!is_astray, "{} outlives its IP", route.link);
    }
    let client: IpAddr = "10.128.9.9".parse().unwrap();
    for rule in cloud.all::<ForwardingRule>() {
        for (ip, ports) in rule.ip.into_iter().flat_map(|ip| rule.ports.iter().map(move |ports| (ip, ports)))
        {
            let trace = cloud.trace(&Connection::tcp(client, ip, ports.first()));
            assert!(trace.reached().is_empty(), "{trace}");
        }
    }
}

#[test]
fn the_deny_rule_goes_after_its_forwarding_rules_and_before_its_ip() {
    let served = with_nat_subnets();
    let mut open = sample::firewall("everyone");
    (open.priority, open.source_ranges) = (Some(0), vec!["0.0.0.0/0".parse().unwrap()]);
    open.allowed = vec![Allowed::new("all", Vec::new())];
    served.cloud.add(open).unwrap();
    let before = everything(&served.cloud);
    let served = killed_with_no_stand_in(
        served,
        &[
            |call| call.verb == Verb::GetHealth && is_named(call, "-vm-"),
            |call| call.verb == Verb::Delete && is_named(call, "-route-00000002"),
            |call| call.is(Verb::Update, Kind::ServiceAttachment),
        ],
    );
    let (cloud, owner) = (&served.cloud, owner(&served.cloud));
    let denies = || cloud.all::<Firewall>().iter().any(|rule| rule.link.name().as_str().contains("-vm-deny"));
    assert!(denies());
    cloud.after_change(|cloud, change| {
        if change.verb() == Verb::Delete {
            check_is_harmless(cloud);
        }
    });

    let denial = Fault::RefuseWith(ApiError::new(403, "forbidden", "Denied."));
    cloud.fail_when(|call| call.verb == Verb::Delete && is_named(call, "-vm-deny"), denial);
    sweep(&served, &owner).fails(1, &["-vm-deny"]);
    assert!(denies());
    cloud.clear_faults();
    let swept = sweep(&served, &owner);
    assert_eq!((swept.status, everything(cloud)), (Some(0), before), "{swept:#?}");
}

#[test]
fn an_attachment_goes_in_the_sweep_after_the_one_that_took_its_endpoints() {
    let served = with_nat_subnets();
    let before = everything(&served.cloud);
    let served = killed_with_no_stand_in(
        served,
        &[
            |call| call.is(Verb::Delete, Kind::ForwardingRule) && is_named(call, "-guest-"),
            |call| call.verb == Verb::Delete && is_named(call, "-route-00000000"),
        ],
    );
    let owner = owner(&served.cloud);
    assert!(sweep(&served, &owner).ok().contains("has consumers"));
    assert_eq!(served.cloud.all::<ServiceAttachment>()[0].connected_endpoints, []);
    let swept = sweep(&served, &owner);
    assert_eq!((swept.status, everything(&served.cloud)), (Some(0), before), "{swept:#?}");
}

#[test]
fn a_sweep_removes_all_but_harmless_stand_ins() {
    // A sweep spares what is changing hands, and chance decides whether a kill meets that.
    let may_change_hands = |left: &Resource| {
        let stories = ["-by-hand", "-adoption", "-ips", "-renamed", "-next"];
        stories.iter().any(|story| left.link().name().as_str().contains(story))
    };
    let samples = places_to_fail(2);
    on_each(&Vec::from_iter(1..=samples), |&sample| {
        let (served, nth) = (ServedCloud::start(), 2 + sample * WRITES / (samples + 1));
        let before = everything(&served.cloud);
        let served = killed(served, FULL_RUN, nth_write(nth));
        let swept = sweep(&served, &owner(&served.cloud));
        swept.ok();
        check_is_harmless(&served.cloud);
        let left = everything(&served.cloud).into_iter().filter(|each| !before.contains(each));
        for left in left.filter(|left| !may_change_hands(left)) {
            let is_inert = !matches!(left.link().kind(), Kind::Firewall | Kind::Route);
            assert!(
                is_inert && left.description().starts_with("Made by"),
                "at write {nth}: {} {swept:#?}",
                left.link()
            );
        }
    });
}
