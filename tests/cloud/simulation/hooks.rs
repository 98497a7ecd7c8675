//! What runs after every change, beside the promise checker.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex},
};

use lbaddr::compute::{Firewall, Instance, Kind, Resource};
use lbaddr_fakes::{Change, FakeCloud, Origin, Verb, sample};

use crate::wish::Wish;

/// The rival leaves this one, so that a bare hold can move to it.
pub(super) const UNCONTESTED_IP: &str = "10.128.0.70";

/// Every wish so far, of every balancer.
pub(super) type Wishes = Arc<Mutex<Vec<Wish>>>;

pub(super) fn install(cloud: &FakeCloud) -> Wishes {
    cloud.after_change(grab_a_freed_ip);
    let wishes = Wishes::default();
    let so_far = wishes.clone();
    cloud.after_change(move |_, change| {
        if let (Origin::Api, Resource::Firewall(firewall)) = (change.origin(), change.resource()) {
            assert_opens_only_what_was_asked(firewall, &so_far.lock().unwrap());
        }
    });
    wishes
}

/// The rival: puts a VM on an IPv4 address the moment that we let go of it.
fn grab_a_freed_ip(cloud: &FakeCloud, change: &Change) {
    let (ip, subnet) = match change.resource() {
        Resource::Address(address) => (address.ip, &address.subnetwork),
        Resource::ForwardingRule(rule) => (rule.ip, &rule.subnetwork),
        _ => return,
    };
    let is_free =
        |ip: &IpAddr| ip.is_ipv4() && ip.to_string() != UNCONTESTED_IP && cloud.holders(*ip).is_empty();
    if (change.origin(), change.verb()) == (Origin::Api, Verb::Delete) && ip.as_ref().is_some_and(is_free) {
        let mut vm = Instance::new(sample::link(Kind::Instance, &format!("rival-{}", change.id().0)));
        vm.network_interfaces = sample::vm("rival", None).network_interfaces;
        (vm.network_interfaces[0].ip, vm.network_interfaces[0].subnetwork) = (ip, subnet.clone());
        cloud.add(vm).unwrap();
    }
}

/// Even between two steps, a port is open only to those whom some one wish opened it to. While backends change, the
/// rule needs the old targets beside the new ones, so each target may come from another wish.
fn assert_opens_only_what_was_asked(firewall: &Firewall, wishes: &[Wish]) {
    assert!(!firewall.destination_ranges.is_empty());
    if firewall.allowed.is_empty() {
        return;
    }
    let name = firewall.link.name().as_str();
    let own = || wishes.iter().filter(|wish| name.starts_with(wish.name));
    let was_a_target =
        |target: &String| own().any(|wish| [wish.tags, wish.accounts].concat().contains(&target.as_str()));
    // A rule cannot have tags beside accounts, so between the two it has neither.
    let may_target_all = own().any(|wish| wish.tags.is_empty()) && own().any(|wish| wish.accounts.is_empty());
    let targets = [&firewall.target_tags[..], &firewall.target_service_accounts].concat();
    assert!(
        if targets.is_empty() { may_target_all } else { targets.iter().all(was_a_target) },
        "{firewall:?}"
    );
    for allowed in firewall.allowed.iter().filter(|_| !name.contains("probes")) {
        let all = allowed.ports.is_empty().then_some(None);
        for port in allowed.ports.iter().map(|port| Some(port.to_string())).chain(all) {
            assert!(own().any(|wish| wish.opens(&allowed.protocol, port.clone(), firewall)), "{firewall:?}");
        }
    }
}
