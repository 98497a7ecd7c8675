//! Failures that people have met with other tools, each with its right outcome.

use lbaddr::{
    address::{Error, Ownership},
    compute::{ForwardingRule, IpFamily, Kind, parse_ip},
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, sample};

use crate::support::*;

#[tokio::test]
async fn the_users_reservation_is_used_and_survives_even_if_it_appears_during_the_hold() {
    for appears_late in [false, true] {
        let cloud = FakeCloud::new();
        cloud.before_call(move |cloud, call| {
            if (call.is_write() || !appears_late) && address(cloud, "dns-front").is_none() {
                add_users_address(cloud, "dns-front", "10.128.0.53");
            }
        });
        let manager = asking(&cloud, "dns", "10.128.0.53");
        assert_eq!(manager.hold().await.unwrap().ownership, Ownership::User);
        assert_eq!(cloud.writes().len(), usize::from(appears_late));
        manager.release().await.unwrap();
        assert_eq!(addresses(&cloud), ["dns-front=10.128.0.53"]);
    }
}

#[tokio::test]
async fn the_users_address_with_our_name_is_never_replaced_or_released() {
    for description in ["", "for the DNS servers"] {
        let cloud = FakeCloud::new();
        let mut users = sample::internal_address("dns", Some("10.128.0.53"));
        users.description = description.into();
        cloud.add(users).unwrap();
        let manager = asking(&cloud, "dns", "10.128.0.54");
        refused(without_writes(&cloud, manager.hold()).await, &["address dns"]);
        refused(without_writes(&cloud, manager.release()).await, &["address dns"]);
        assert_eq!(plain(&cloud, "dns").hold().await.unwrap().ownership, Ownership::User);
    }
}

#[tokio::test]
async fn a_forgotten_subnet_does_not_move_the_ip() {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    let held = manager(&cloud, "a").subnet(parse("prod")).build().unwrap().hold().await.unwrap();
    assert_eq!(without_writes(&cloud, plain(&cloud, "a").hold()).await.unwrap(), held);
}

#[tokio::test]
async fn a_replacement_that_cannot_be_had_leaves_the_old_ip_held() {
    let cloud = FakeCloud::new();
    asking(&cloud, "a", "10.128.0.20").hold().await.unwrap();
    cloud.add(sample::vm("batch-7", Some("10.128.0.21"))).unwrap();
    for (wanted, named) in [("10.128.0.21", "VM us-central1-a/batch-7"), ("10.99.0.1", "10.128.0.0/20")] {
        refused(asking(&cloud, "a", wanted).hold().await, &[named]);
        assert_eq!(addresses(&cloud), ["a=10.128.0.20"]);
    }
}

#[tokio::test]
async fn the_same_ip_in_another_vpc_is_ignored() {
    let cloud = FakeCloud::new();
    let mut elsewhere = sample::internal_address("elsewhere", Some("10.128.0.30"));
    elsewhere.subnetwork = Some(add_lab_network(&cloud, "10.128.0.0/24"));
    cloud.add(elsewhere).unwrap();
    assert_eq!(asking(&cloud, "a", "10.128.0.30").hold().await.unwrap().ownership, Ownership::Managed);
    assert_eq!(addresses(&cloud), ["a=10.128.0.30", "elsewhere=10.128.0.30"]);
}

#[tokio::test]
async fn another_services_ip_is_refused_by_name() {
    let cloud = FakeCloud::new();
    let theirs = manager(&cloud, "cart").service(parse("shop/cart")).ip(ip("10.128.0.31"));
    theirs.build().unwrap().hold().await.unwrap();
    let held = without_writes(&cloud, asking(&cloud, "a", "10.128.0.31").hold()).await;
    assert!(matches!(refused(held, &["shop/cart"]), Error::Taken { .. }));
}

#[tokio::test]
async fn our_rules_ephemeral_ip_is_promoted_without_touching_the_rule() {
    for (wanted, strict) in [("10.128.0.32", false), ("fd20:0:0:1:0:9::", false), ("fd20:0:0:1:0:9::", true)]
    {
        let cloud = FakeCloud::new();
        cloud.set_quirk(Quirk::StrictIpv6Forms, strict);
        let rule = cloud.add_rule("a", Some(wanted)).unwrap();
        asking(&cloud, "a", wanted).hold().await.unwrap();
        assert_eq!(address(&cloud, "a").unwrap().users[0].as_rule(), Some(&rule.link));
        assert_eq!(cloud.find::<ForwardingRule>(&rule.link), Some(rule));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rerun_after_a_lost_reply_or_a_death_ends_with_one_address() {
    for fault in [Fault::LoseReply, Fault::LoseTrack, Fault::ApplyAndHang] {
        for hidden in [false, true] {
            let cloud = FakeCloud::new();
            cloud.set_quirk(Quirk::HideUnfinished, hidden);
            cloud.set_operation_delay(10 * SECOND);
            cloud.fail_once(|call| call.is(Verb::Insert, Kind::Address), fault.clone());
            let _died = tokio::time::timeout(SECOND, plain(&cloud, "a").hold()).await;
            let held = plain(&cloud, "a").hold().await.unwrap();
            assert_eq!(addresses(&cloud), [format!("a={}", held.ip)]);
        }
    }
}

#[tokio::test]
async fn both_spellings_of_an_ipv6_range_are_one_address() {
    let cloud = FakeCloud::new();
    let first = asking(&cloud, "a", "fd20:0:0:1:0:5::").hold().await.unwrap();
    cloud.add_rule("a", Some("fd20:0:0:1:0:5::")).unwrap();
    for spelling in ["fd20:0:0:1:0:5::", "fd20:0:0:1:0:5:0:0/96"] {
        let manager =
            manager(&cloud, "a").ip(parse_ip(spelling).unwrap()).family(IpFamily::V6).build().unwrap();
        assert_eq!(without_writes(&cloud, manager.hold()).await.unwrap(), first);
    }
}

#[tokio::test]
async fn in_a_shared_vpc_the_address_is_ours_and_the_subnet_the_hosts() {
    let cloud = FakeCloud::new();
    let subnet = add_shared_vpc(&cloud);
    manager(&cloud, "a")
        .subnet(parse(HOST_SUBNET))
        .ip(ip("10.20.0.9"))
        .build()
        .unwrap()
        .hold()
        .await
        .unwrap();
    assert_eq!(address(&cloud, "a").unwrap().subnetwork, Some(subnet.clone()));
    let in_host = cloud.calls().into_iter().filter(|call| call.project.as_str() == "host");
    assert_eq!(in_host.map(|call| (call.verb, call.link)).collect::<Vec<_>>(), [(Verb::Get, Some(subnet))]);
}
