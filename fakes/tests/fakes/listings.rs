//! Listings that lag or miss a zone, and the quotas of a project.

use std::{sync::Arc, time::Duration};

use lbaddr::{
    AddressManager,
    compute::{Address, AddressService, ComputeService, ErrorKind::*, Filter, Kind, Scope},
};
use lbaddr_fakes::{FakeCloud, Metric, Quirk, sample};
use tokio::time::sleep;

use crate::{
    support::{Rest, fails, ip, zone},
    trace::balancer,
};

#[tokio::test(start_paused = true)]
async fn a_lagging_listing_is_three_seconds_behind_and_a_get_is_not() {
    let cloud = FakeCloud::new();
    let old = cloud.add(sample::internal_address("old", Some("10.128.0.50"))).unwrap().link;
    let gone = cloud.add(sample::internal_address("gone", Some("10.128.0.51"))).unwrap().link;
    cloud.set_quirk(Quirk::LaggingListings, true);
    cloud.add_rule("web", Some("10.128.0.50")).unwrap();
    cloud.remove(&gone).unwrap();
    sleep(Duration::from_secs(1)).await;
    cloud.add(sample::internal_address("new", Some("10.128.0.52"))).unwrap();
    assert_eq!(cloud.get_address(&old).await.unwrap().users.len(), 1);

    let by_ip = Filter::all().ips(["10.128.0.50", "10.128.0.51", "10.128.0.52"].map(ip));
    for (wait, expected) in [(1999, "gone:0 old:0"), (1, "old:1"), (1000, "new:0 old:1")] {
        sleep(Duration::from_millis(wait)).await;
        for filter in [&Filter::all(), &by_ip] {
            let listed = cloud.list_addresses(&cloud.region(), filter).await.unwrap();
            let users = |address: &Address| format!("{}:{}", address.link.name(), address.users.len());
            assert_eq!(listed.iter().map(users).collect::<Vec<_>>().join(" "), expected);
        }
    }
}

#[tokio::test]
async fn a_missed_zone_is_named_and_a_missed_region_fails() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let (region, all, client) = (cloud.region(), Filter::all(), emulator.client().unwrap());
    let services: [&dyn ComputeService; 2] = [&cloud, &client];
    for service in services {
        cloud.set_unreachable(zone("us-central1-b"), true);
        let listing = service.list_reachable(&Kind::Instance, &region, &all).await.unwrap();
        assert_eq!((listing.resources.len(), listing.unreachable), (2, [zone("us-central1-b")].into()));
        fails(
            service.list_in_project(&Kind::Instance, region.project(), &all).await,
            Incomplete,
            "us-central1-b",
        );
        cloud.set_unreachable(zone("us-central1-b"), false);

        let whole = Scope::Region(region.name().clone());
        cloud.set_unreachable(whole.clone(), true);
        fails(
            service.list_reachable(&Kind::InstanceGroup, &region, &all).await,
            Incomplete,
            "regions/us-central1",
        );
        cloud.set_unreachable(whole, false);
        assert_eq!(service.list_in_project(&Kind::Instance, region.project(), &all).await.unwrap().len(), 3);
    }
}

#[tokio::test]
async fn a_project_shows_its_quotas_but_not_that_of_internal_rules() {
    let Rest { cloud, emulator, .. } = Rest::serving(balancer()).await;
    let region = cloud.region();
    for (metric, limit) in
        [(Metric::HealthChecks, 50), (Metric::EndpointGroups, 100), (Metric::InternalForwardingRules, 1)]
    {
        cloud.set_quota(&region, metric, limit);
    }
    let quotas = emulator.client().unwrap().project_quotas(region.project()).await.unwrap();
    let shown: Vec<String> =
        quotas.iter().map(|quota| format!("{} {}/{}", quota.metric, quota.usage, quota.limit)).collect();
    for expected in [
        "HEALTH_CHECKS 1/50",
        "FIREWALLS 2/100000",
        "NETWORK_ENDPOINT_GROUPS 3/100",
        "FORWARDING_RULES 0/100000",
    ] {
        assert!(shown.contains(&expected.to_owned()), "{shown:?}");
    }
    assert!(!shown.concat().contains("PER_NETWORK"));
    fails(cloud.add_rule("second", None), QuotaExceeded, "INTERNAL_FORWARDING_RULES_PER_NETWORK");

    cloud.add(sample::network("lab")).unwrap();
    let mut elsewhere = sample::forwarding_rule("second", "sample", None);
    elsewhere.subnetwork = Some(cloud.add(sample::subnet("lab", "lab", "10.9.0.0/24")).unwrap().link);
    cloud.add(elsewhere).unwrap();
}

#[tokio::test]
async fn a_listing_whose_filter_is_refused_goes_on_without_it() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let (region, client) = (cloud.region(), emulator.client().unwrap());
    let address = cloud.add(sample::internal_address("web", None)).unwrap();
    cloud.set_quirk(Quirk::RefuseFilters, true);
    let named = Filter::all().names([address.link.name().clone()]);
    let services: [&dyn ComputeService; 2] = [&cloud, &client];
    for service in services {
        cloud.clear_calls();
        assert_eq!(service.list(&Kind::Address, &region, &named).await.unwrap(), [address.clone().into()]);
        assert_eq!(service.list(&Kind::Instance, &region, &named).await.unwrap().len(), 3);
        assert_eq!(cloud.calls().len(), 4);
        assert_eq!(service.running_operations(region.project()).await, Ok(Some(Default::default())));
    }
}

#[tokio::test]
async fn a_strangers_resource_that_does_not_parse_is_a_named_gap_and_one_of_ours_is_an_error() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let (region, all, client) = (cloud.region(), Filter::all(), emulator.client().unwrap());
    let [plain, odd] = ["plain", "odd"].map(|name| cloud.add(sample::internal_address(name, None)).unwrap());
    let ours = AddressManager::builder(Arc::new(cloud.clone()), region.clone(), "ours".parse().unwrap());
    ours.owner("team".parse().unwrap()).build().unwrap().hold().await.unwrap();
    let ours = sample::link(Kind::Address, "ours");
    cloud.set_unreadable(&odd.link, true);
    let services: [&dyn ComputeService; 2] = [&cloud, &client];
    for service in services {
        let listing = service.list_reachable(&Kind::Address, &region, &all).await.unwrap();
        assert_eq!((listing.resources.len(), listing.unreadable.len()), (2, 1));
        assert!(service.list_addresses(&region, &all).await.unwrap().contains(&plain));
        fails(service.list(&Kind::Address, &region, &all).await, Incomplete, "addresses/odd");
        fails(
            service.list_in_project(&Kind::Address, region.project(), &all).await,
            Incomplete,
            "addresses/odd",
        );
        fails(service.get(&odd.link).await, Other, "addresses/odd");

        cloud.set_unreadable(&ours, true);
        fails(service.list_reachable(&Kind::Address, &region, &all).await, Other, "addresses/ours");
        cloud.set_unreadable(&ours, false);
    }
}
