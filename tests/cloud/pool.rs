//! Holds that take their IPs from a pool.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use futures::future::join_all;
use lbaddr::{
    AddressManager,
    address::{Error, Pool, hold_all},
    compute::{AddressService, AddressType, Instance, IpFamily, Kind, Subnetwork},
};
use lbaddr_fakes::{ApiError, FakeCloud, Fault, Quirk, Verb, sample};

use crate::{each_fault::each_fault_at_each_call, promises::Promises, support::*};

/// Six IPs.
const SMALL: &str = "10.128.4.1-10.128.4.6";
/// The cloud keeps .0 and .1, and the three VMs have .2 to .4.
const AMONG_VMS: &str = "10.128.0.0-10.128.0.5";

fn from(cloud: &FakeCloud, name: &str, pool: &str) -> AddressManager {
    manager(cloud, name).ip_from(parse(pool)).build().unwrap()
}

fn inserts(cloud: &FakeCloud) -> usize {
    cloud.calls().iter().filter(|call| call.verb == Verb::Insert).count()
}

fn hide_vms(cloud: &FakeCloud) {
    cloud.deny(cloud.region().project(), Kind::Instance, Verb::READS);
}

#[test]
fn a_pool_is_read_as_people_write_it() {
    for (text, meaning) in [
        (" 10.0.0.8/30 ,", "10.0.0.8/30"),
        ("10.0.0.4 - 10.0.0.7,10.0.0.0/30, 10.0.0.2", "10.0.0.0/29"),
        ("fd20::/95, 10.0.0.1-10.0.0.2", "10.0.0.1-10.0.0.2, fd20::/95"),
        ("fd20::1:0:0-fd20::2:ffff:ffff", "fd20::1:0:0-fd20::2:0:0"),
        ("0.0.0.0/0, ::/0", "0.0.0.0/0, ::/0"),
    ] {
        assert_eq!((parse::<Pool>(text).to_string(), parse::<Pool>(text)), (meaning.into(), parse(meaning)));
    }
    for (text, words) in [
        ("", "write it like"),
        ("10.0.0.0/30,,10.0.1.0/30", "write it like"),
        ("10.0.0.1-9", "write it like"),
        ("10.0.0.9/30", "10.0.0.9/32 for that one IP, or 10.0.0.8/30"),
        ("10.0.0.9-10.0.0.1", "ends before"),
        ("10.0.0.1-fd20::", "two families"),
        ("fd20::/112", "/96 or wider"),
        ("fd20::1-fd20::2:0:0", "starts where one does"),
    ] {
        refused(text.parse::<Pool>(), &[words]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pick_avoids_all_that_is_seen_and_a_full_pool_names_it() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.0.5");
    cloud.add_rule("theirs", Some("10.128.0.6")).unwrap();
    // The same IP in another VPC is not in the way.
    let mut elsewhere = sample::internal_address("elsewhere", Some("10.128.0.7"));
    elsewhere.subnetwork = Some(add_lab_network(&cloud, "10.128.0.0/24"));
    cloud.add(elsewhere).unwrap();

    assert_eq!(from(&cloud, "a", "10.128.0.0/29").hold().await.unwrap().ip, ip("10.128.0.7"));
    assert_eq!(inserts(&cloud), 1);
    let named = [
        "10.128.0.0/29 is full",
        "vm-1)",
        "10.128.0.5 (address vip)",
        "(forwarding rule theirs)",
        "(address a)",
    ];
    let late = from(&cloud, "b", "10.128.0.0/29");
    refused(without_writes(&cloud, late.hold()).await, &named);
    refused(late.plan_hold().await, &named);
    refused(from(&cloud, "b", "10.128.0.0/31").hold().await, &["the cloud keeps"]);
}

#[tokio::test(start_paused = true)]
async fn an_unseen_vms_ip_is_never_kept() {
    for shared in [false, true] {
        let cloud = FakeCloud::new();
        hide_vms(&cloud);
        let hold =
            async |name| manager(&cloud, name).ip_from(parse(AMONG_VMS)).shared(shared).build()?.hold().await;
        assert_eq!(hold("a").await.unwrap().ip, ip("10.128.0.5"));
        cloud.clear_calls();
        refused(hold("b").await, &["is full", "10.128.0.2 (in another project, or not listed yet)"]);
        assert_eq!((addresses(&cloud), inserts(&cloud)), (vec!["a=10.128.0.5".into()], 3));
    }
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_range_of_an_unseen_vm_is_passed_over() {
    for name in ["a", "b", "c", "d"] {
        let cloud = FakeCloud::new();
        cloud.set_quirk(Quirk::StrictIpv6Forms, true);
        hide_vms(&cloud);
        let taken = cloud.all::<Instance>().into_iter().filter_map(|vm| vm.network_interfaces[0].ipv6);
        let taken = Vec::from_iter(taken.map(|ip| format!("{ip}/96"))).join(",");
        let held = from(&cloud, name, &format!("{taken}, fd20::1:0:9:0:0/96")).hold().await;
        assert_eq!(held.unwrap().ip, ip("fd20::1:0:9:0:0"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_refuses_every_ipv6_range_is_not_called_a_full_pool() {
    let cloud = FakeCloud::new();
    let policy = ApiError::new(412, "conditionNotMet", "Constraint violated");
    cloud.fail_when(|call| call.verb == Verb::Insert, Fault::RefuseWith(policy));
    for pool in ["fd20::1:0:8:0:0/95", "fd20::1:1:0:0:0/88"] {
        refused(from(&cloud, "a", pool).hold().await, &["Constraint violated"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_fault_at_any_call_makes_a_hold_report_an_unseen_vms_ip() {
    let hold = async |cloud: &mut FakeCloud| from(cloud, "a", "10.128.0.2-10.128.0.3").hold().await;
    let start = async || {
        let cloud = FakeCloud::new();
        hide_vms(&cloud);
        cloud
    };
    each_fault_at_each_call(start, hold, async |mut cloud, held| {
        assert!(!matches!(held, Some(Ok(_))));
        // After a crash between the insert and its undoing, the rerun names the way out.
        if let Error::HasUsers { .. } = hold(&mut cloud).await.unwrap_err() {
            manager(&cloud, "a").force(true).build().unwrap().release().await.unwrap();
        }
        assert_eq!(addresses(&cloud), [""; 0]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn eight_racers_for_six_ips_get_six_and_two_refusals() {
    for quirk in [None, Some(Quirk::HideUnfinished), Some(Quirk::LaggingListings)] {
        for stagger in [0, 1, 4] {
            let cloud = FakeCloud::new();
            quirk.into_iter().for_each(|quirk| cloud.set_quirk(quirk, true));
            cloud.set_operation_delay(3 * SECOND);
            let promises = Promises::watch(&cloud);
            let race = async |place: u32| {
                tokio::time::sleep(place * stagger * SECOND).await;
                let name = format!("racer-{place}");
                from(&cloud, &name, SMALL).hold().await.inspect(|held| promises.reported(&name, held.ip))
            };
            let (won, lost): (Vec<_>, Vec<_>) =
                join_all((0..8).map(race)).await.into_iter().partition(Result::is_ok);
            let ips = BTreeSet::from_iter(won.into_iter().map(|held| held.unwrap().ip));
            assert_eq!(ips, (1..=6).map(|last| IpAddr::from([10, 128, 4, last])).collect());
            assert!(
                lost.len() == 2 && lost.iter().all(|lost| matches!(lost, Err(Error::PoolFull { .. }))),
                "{lost:?}"
            );
            promises.assert_kept(format!("{quirk:?} {stagger}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn equal_holds_that_race_for_the_last_ip_all_get_it() {
    for stagger in [0, 1, 2] {
        let cloud = FakeCloud::new();
        cloud.set_quirk(Quirk::HideUnfinished, true);
        cloud.set_operation_delay(3 * SECOND);
        let race = async |place: u32| {
            tokio::time::sleep(place * stagger * SECOND).await;
            from(&cloud, "a", "10.128.4.1").hold().await.unwrap().ip
        };
        assert_eq!(join_all((0..4).map(race)).await, [ip("10.128.4.1"); 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_ip_that_was_just_released_is_found_though_listings_lag() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::LaggingListings, true);
    from(&cloud, "a", "10.128.4.1").hold().await.unwrap();
    tokio::time::sleep(60 * SECOND).await;
    plain(&cloud, "a").release().await.unwrap();
    assert_eq!(from(&cloud, "b", "10.128.4.1").hold().await.unwrap().ip, ip("10.128.4.1"));
}

#[tokio::test(start_paused = true)]
async fn a_pool_applies_only_when_an_ip_is_chosen() {
    let cloud = FakeCloud::new();
    let held = asking(&cloud, "a", "10.128.0.20").hold().await.unwrap();
    let naming = |name, named| manager(&cloud, name).ip(ip(named)).ip_from(parse(SMALL)).build().unwrap();
    for manager in [from(&cloud, "a", SMALL), from(&cloud, "a", "192.0.2.0/24"), naming("a", "10.128.0.20")] {
        assert_eq!(without_writes(&cloud, manager.hold()).await.unwrap(), held);
    }
    for (manager, words) in [
        (naming("a", "10.128.0.21"), "10.128.0.21 is not in the pool"),
        (from(&cloud, "b", "10.128.15.0/24, 10.128.16.0/24"), "is not inside subnet"),
        (
            manager(&cloud, "b").family(IpFamily::V6).ip_from(parse(SMALL)).build().unwrap(),
            "has no IPv6 block",
        ),
    ] {
        refused(without_writes(&cloud, manager.hold()).await, &[words]);
    }
    refused(
        manager(&cloud, "b").address_type(AddressType::External).ip_from(parse(SMALL)).build(),
        &["internal"],
    );
    assert_eq!(naming("a", "10.128.4.2").hold().await.unwrap().ip, ip("10.128.4.2"));
}

#[tokio::test(start_paused = true)]
async fn an_ipv6_pool_counts_in_96s_however_wide_it_is() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::Ipv6ConflictIs412, true);
    cloud.set_operation_delay(SECOND);
    let subnet: Subnetwork = cloud.find(&sample::subnet_link("default")).unwrap();
    let whole = subnet.internal_ipv6_prefix.unwrap();
    let four = whole.subnets(94).unwrap().nth(9).unwrap().to_string();
    let held =
        join_all((0..5).map(async |index| from(&cloud, &format!("a{index}"), &four).hold().await)).await;
    let ips = BTreeSet::from_iter(held.iter().flatten().map(|held| held.ip));
    assert!(ips.len() == 4 && ips.iter().all(|ip| parse::<Pool>(&four).contains(*ip)), "{held:?}");
    assert!(held.iter().any(|held| matches!(held, Err(Error::PoolFull { .. }))), "{held:?}");
    assert!(whole.contains(&from(&cloud, "b", &whole.to_string()).hold().await.unwrap().ip));
}

/// The inserts of 200 holds in a pool of 250, split between batches that know nothing of each other.
async fn inserts_of_200_holds(batches: usize) -> usize {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::HideUnfinished, true);
    cloud.set_operation_delay(SECOND);
    let service: Arc<dyn AddressService> = Arc::new(cloud.clone());
    let manager = |index| {
        let manager = AddressManager::builder(service.clone(), cloud.region(), parse(&format!("h{index}")));
        manager.ip_from(parse("10.128.4.1-10.128.4.250")).build().unwrap()
    };
    let managers: Vec<_> = (0..200).map(manager).collect();
    let held = join_all(managers.chunks(200 / batches).map(|batch| hold_all(batch, 200))).await.concat();
    assert_eq!(BTreeSet::from_iter(held.into_iter().map(|held| held.unwrap().ip)).len(), 200);
    inserts(&cloud)
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_one_insert_for_each_hold_and_eight_take_at_most_half_as_many_again() {
    assert_eq!(inserts_of_200_holds(1).await, 200);
    let racing = inserts_of_200_holds(8).await;
    assert!(racing <= 300, "{racing}");
}
