//! Names and markers live in users' clouds, so every release must write these and understand them.

use std::collections::BTreeSet;

use lbaddr::compute::Kind;
use lbaddr_fakes::{FakeCloud, Verb, sample};

use crate::{
    support::*,
    wish::{ORDERS, Wish},
};

const FROZEN: &str = include_str!("fixtures/names-and-markers.txt");
const ADDED_IN_0_2: &str = r#","lbaddr/made-by":"file""#;

#[tokio::test]
async fn every_name_and_marker_is_as_it_was_released() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.0.60");
    for wanted in ["10.128.0.20", "10.128.0.21"] {
        let hold = manager(&cloud, "cart").service(parse("shop/cart")).owner(parse("prod-1")).ip(ip(wanted));
        hold.build().unwrap().hold().await.unwrap();
    }
    let probed = Wish { probe: Some((80, None)), instances: &["us-central1-a/vm-1"], ..ORDERS };
    for wish in [
        Wish { families: &["IPv4", "IPv6"], ..probed },
        Wish { ports: &["53/udp"], ip: Some("10.128.0.50"), retain: true, ..probed },
        Wish { address: Some("vip"), ip: None, firewall: false, ..probed },
        Wish { name: "a-name-that-is-as-long-as-names-get-and-has-to-be-cut-for-parts", ..probed },
    ] {
        wish.apply(&cloud).await;
    }

    let written = changes_by_steps(&cloud).into_iter().filter(|change| change.verb() != Verb::Delete);
    let written = written
        .filter(|change| *change.link().kind() != Kind::Address || change.link().name().as_str() != "vip");
    let lines: BTreeSet<String> =
        written.map(|change| format!("{} {}", change.link(), change.resource().description())).collect();
    assert!(lines.iter().any(|line| line.contains(ADDED_IN_0_2)));
    let as_released: BTreeSet<String> =
        lines.iter().map(|line| line.replace(ADDED_IN_0_2, "") + "\n").collect();
    assert_eq!(String::from_iter(as_released), FROZEN);
}

/// The name and the description of the frozen line that has `words`.
fn frozen(words: &str) -> (&'static str, String) {
    let (link, description) =
        FROZEN.lines().find(|line| line.contains(words)).unwrap().split_once(' ').unwrap();
    (link.rsplit('/').next().unwrap(), description.into())
}

#[tokio::test]
async fn what_a_release_left_halfway_is_understood() {
    let cloud = FakeCloud::new();
    for (words, held) in [
        ("addresses/cart ", "10.128.0.20"),
        ("second-name-of", "10.128.0.21"),
        ("addresses/orders-ip-2", "10.128.0.50"),
    ] {
        let (name, description) = frozen(words);
        let mut address = sample::internal_address(name, Some(held));
        address.description = description;
        cloud.add(address).unwrap();
    }
    let (name, description) = frozen("lbaddr/borrowed");
    let mut check = sample::health_check(name);
    check.description = description;
    cloud.add(check).unwrap();
    add_users_address(&cloud, "vip", "10.128.0.60");

    let hold = manager(&cloud, "cart").service(parse("shop/cart")).owner(parse("prod-1")).build().unwrap();
    hold.hold().await.unwrap();
    assert_eq!(ORDERS.apply(&cloud).await, ip("10.128.0.60"));
    assert_eq!(addresses(&cloud), ["cart=10.128.0.20", "vip=10.128.0.60"]);
}
