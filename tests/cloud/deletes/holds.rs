//! A hold finds the IP that it serves on, and a release spares what is relied on.

use std::sync::Arc;

use lbaddr::{
    AddressManager,
    address::{Error, Ownership},
    compute::{ErrorKind, Kind, Link, NextHop},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};

use crate::{
    audit_support::{apply_keys, hold, part},
    each_fault::each_fault_at_each_call,
    six_methods::SixMethods,
    support::*,
};

const X: &str = "10.128.0.53";

fn add_route(cloud: &FakeCloud, to: &str) -> Link {
    cloud.add(sample::route("to-nat", NextHop::Ip(ip(to)))).unwrap().link
}

fn is_denied<T>(result: &Result<T, Error>) -> bool {
    result
        .as_ref()
        .is_err_and(|error| error.cloud_error().is_some_and(|cause| cause.kind() == ErrorKind::Denied))
}

/// The owners that the labels of an address name.
fn shares(cloud: &FakeCloud, name: &str) -> Vec<String> {
    let labels = address(cloud, name).unwrap().labels.into_iter();
    let mut owners: Vec<_> =
        labels.filter(|(key, _)| key.starts_with("lbaddr-share-")).map(|(_, owner)| owner).collect();
    owners.sort();
    owners
}

#[tokio::test]
async fn a_hold_with_no_ip_finds_the_users_reservation_under_its_rule() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "dns-front", X);
    asking(&cloud, "dns", X).hold().await.unwrap();
    cloud.add_rule("dns", Some(X)).unwrap();
    let held = without_writes(&cloud, plain(&cloud, "dns").hold()).await.unwrap();
    assert_eq!((held.ip, held.ownership), (ip(X), Ownership::User));
}

#[tokio::test]
async fn a_hold_with_no_ip_promotes_its_rules_ephemeral_ip_even_outside_its_pool() {
    for rule in ["dns", "legacy"] {
        let cloud = FakeCloud::new();
        cloud.add_rule(rule, Some(X)).unwrap();
        let hold = manager(&cloud, "dns").used_by(parse("legacy")).ip_from(parse("10.128.4.0/26"));
        assert_eq!(hold.build().unwrap().hold().await.unwrap().ip, ip(X));
        assert_eq!(addresses(&cloud), [format!("dns={X}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hold_passes_over_a_rule_that_is_anothers_or_is_not_what_it_asks_for() {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    cloud.add_rule("dns", Some(X)).unwrap();
    let in_prod = manager(&cloud, "dns").subnet(parse("prod")).build().unwrap().hold().await.unwrap();
    assert!(in_prod.ip.to_string().starts_with("10.10."));

    add_users_address(&cloud, "front", "10.128.0.54");
    apply_keys(&cloud, "other", "name: web, ports: [80], address: front").await;
    assert_eq!(plain(&cloud, "web").hold().await.unwrap().ownership, Ownership::Managed);
}

#[tokio::test]
async fn a_hold_that_a_route_names_is_neither_released_nor_replaced() {
    let cloud = FakeCloud::new();
    asking(&cloud, "nat", X).hold().await.unwrap();
    let route = add_route(&cloud, X);
    let released = without_writes(&cloud, plain(&cloud, "nat").release()).await;
    assert!(
        matches!(refused(released, &["route to-nat"]), Error::NextHop { routes, .. } if routes == [route])
    );
    let replaced = without_writes(&cloud, asking(&cloud, "nat", "10.128.0.54").hold()).await;
    assert!(matches!(replaced, Err(Error::NextHop { .. })));

    manager(&cloud, "nat").force(true).build().unwrap().release().await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}

#[tokio::test]
async fn a_route_to_the_same_ip_in_another_vpc_spares_nothing() {
    let cloud = FakeCloud::new();
    add_lab_network(&cloud, "10.128.0.0/24");
    asking(&cloud, "nat", X).hold().await.unwrap();
    let mut route = sample::route("in-lab", NextHop::Ip(ip(X)));
    route.network = Some(sample::link(Kind::Network, "lab"));
    cloud.add(route).unwrap();
    plain(&cloud, "nat").release().await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_a_balancer_with_no_rule_records_is_not_released_even_by_force() {
    let cloud = FakeCloud::new();
    hold(&cloud, "team", "vip").await;
    apply_keys(&cloud, "team", "name: web, ports: [80], address: vip").await;
    cloud.remove(&part(&cloud, Kind::ForwardingRule, "web")).unwrap();
    let of_team = || manager(&cloud, "vip").owner(parse("team"));
    for force in [false, true] {
        let released = without_writes(&cloud, of_team().force(force).build().unwrap().release()).await;
        assert!(
            matches!(released, Err(Error::UsedByBalancer { balancer, .. }) if balancer.as_str() == "web")
        );
    }
    let replaced = without_writes(&cloud, of_team().ip(ip(X)).build().unwrap().hold()).await;
    assert!(matches!(replaced, Err(Error::UsedByBalancer { .. })));
}

#[tokio::test]
async fn a_release_that_may_not_look_for_dependents_is_refused_and_names_the_permission() {
    for (kind, shared, permission) in [
        (Kind::Route, false, Some("compute.routes.list")),
        (Kind::Route, true, None),
        (Kind::HealthCheck, true, Some("compute.regionHealthChecks.list")),
    ] {
        let cloud = FakeCloud::new();
        let hold = manager(&cloud, "nat").shared(shared);
        hold.clone().build().unwrap().hold().await.unwrap();
        cloud.deny(cloud.region().project(), kind, &[Verb::List]);
        let released = hold.clone().build().unwrap().release().await;
        if let Some(permission) = permission {
            assert!(is_denied(&released));
            refused(released, &[permission]);
            assert_eq!(addresses(&cloud).len(), 1);
            hold.force(true).build().unwrap().release().await.unwrap();
        }
        assert_eq!(addresses(&cloud), [""; 0]);
    }
}

#[tokio::test]
async fn sharing_is_set_kept_through_a_change_of_ip_and_taken_back() {
    let cloud = FakeCloud::new();
    let sharing = |owners: &[&str]| {
        manager(&cloud, "vip").share_with(owners.iter().map(|owner| parse(owner))).build().unwrap()
    };
    sharing(&["payments", "Team B"]).hold().await.unwrap();
    assert_eq!(shares(&cloud, "vip"), ["payments", "team-b"]);
    without_writes(&cloud, sharing(&["Team B", "payments"]).hold()).await.unwrap();
    without_writes(&cloud, plain(&cloud, "vip").hold()).await.unwrap();

    asking(&cloud, "vip", X).hold().await.unwrap();
    assert_eq!(shares(&cloud, "vip"), ["payments", "team-b"]);
    let plan = without_writes(&cloud, sharing(&[]).plan_hold()).await.unwrap();
    assert_eq!(plan.changes[0].to_string(), "share address vip with nobody");
    sharing(&[]).hold().await.unwrap();
    assert_eq!(shares(&cloud, "vip"), [""; 0]);

    let crowd = (0..17).map(|index| parse(&format!("team-{index}")));
    assert!(matches!(manager(&cloud, "vip").share_with(crowd).build(), Err(Error::Invalid { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_shares_is_finished_by_a_rerun_after_any_fault() {
    let hold = async |cloud: &mut FakeCloud| {
        manager(cloud, "vip").share_with([parse("payments")]).build().unwrap().hold().await
    };
    each_fault_at_each_call(
        async || FakeCloud::new(),
        hold,
        async |mut cloud, held| {
            if let Some(Ok(_)) = held {
                assert_eq!(shares(&cloud, "vip"), ["payments"]);
            }
            hold(&mut cloud).await.unwrap();
            assert_eq!((addresses(&cloud).len(), shares(&cloud, "vip")), (1, vec!["payments".into()]));
        },
    )
    .await;
}

#[tokio::test]
async fn a_service_with_six_methods_finds_its_ip_releases_and_is_told_that_it_cannot_share() {
    let cloud = FakeCloud::new();
    let hold = AddressManager::builder(Arc::new(SixMethods(cloud.clone())), cloud.region(), parse("dns"));
    cloud.add_rule("dns", Some(X)).unwrap();
    assert_eq!(hold.clone().build().unwrap().hold().await.unwrap().ip, ip(X));
    let shared = hold.clone().share_with([parse("payments")]).build().unwrap().hold().await;
    assert!(matches!(shared, Err(Error::Invalid { .. })));
    hold.build().unwrap().release().await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}
