//! Writes that take time, on tokio's paused clock.

use std::time::Duration;

use lbaddr::compute::{
    Address, AddressService, AddressStatus, ComputeService, ErrorKind::*, ForwardingRule, Kind, Resource,
};
use lbaddr_fakes::{FakeCloud, Metric, Quirk, sample};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{Rest, fails, in_project, ip, zone};

const DELAY: Duration = Duration::from_secs(10);

fn slow_cloud() -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(DELAY);
    cloud
}

/// Starts a write, and drops its caller a second later.
async fn abandon<T: std::fmt::Debug>(write: impl Future<Output = T>) {
    timeout(Duration::from_secs(1), write).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn an_insert_shows_as_reserving_and_lands_though_its_caller_is_gone() {
    let (cloud, start) = (slow_cloud(), Instant::now());
    let address = sample::internal_address("orders", None);
    abandon(cloud.insert_address(&address)).await;

    let early = cloud.get_address(&address.link).await.unwrap();
    assert_eq!((early.status, early.ip), (Some(AddressStatus::Reserving), None));
    assert_eq!(cloud.find::<Address>(&address.link), None);
    fails(cloud.insert_address(&address).await, AlreadyExists, "");
    fails(cloud.remove(&address.link), NotReady, "");
    cloud.set_quirk(Quirk::HideUnfinished, true);
    fails(cloud.get_address(&address.link).await, NotFound, "");

    sleep(DELAY).await;
    let done: Address = cloud.find(&address.link).unwrap();
    assert_eq!((done.id, done.ip), (early.id, Some(ip("10.128.0.5"))));
    assert_eq!(cloud.changes()[0].at() - start, DELAY);
}

#[tokio::test(start_paused = true)]
async fn of_racers_for_one_ip_or_the_last_of_a_quota_the_first_wins() {
    let (cloud, start) = (slow_cloud(), Instant::now());
    cloud.set_quota(&cloud.region(), Metric::InternalAddresses, 2);
    let asked = [("a", Some("10.128.0.9")), ("b", Some("10.128.0.9")), ("c", None), ("d", None)]
        .map(|(name, ip)| sample::internal_address(name, ip));
    let results = futures::future::join_all(asked.iter().map(|address| cloud.insert_address(address))).await;
    let reasons: Vec<_> =
        results.iter().map(|result| result.as_ref().err().and_then(|error| error.reason())).collect();
    assert_eq!(reasons, [None, Some("IP_IN_USE_BY_ANOTHER_RESOURCE"), None, Some("QUOTA_EXCEEDED")]);
    assert_eq!((start.elapsed(), cloud.all::<Address>().len()), (DELAY, 2));
}

#[tokio::test(start_paused = true)]
async fn an_ip_is_taken_only_when_the_operation_ends() {
    let cloud = slow_cloud();
    cloud.add_rule("first", None).unwrap();
    abandon(cloud.insert(&sample::forwarding_rule("web", "sample", Some("10.128.0.14")).into())).await;
    let rival = cloud.add(sample::vm("rival", Some("10.128.0.14"))).unwrap();
    cloud.settle();
    assert_eq!(cloud.holders(ip("10.128.0.14")), [rival.link]);
    fails(cloud.get(&sample::link(Kind::ForwardingRule, "web")).await, NotFound, "");
}

#[tokio::test(start_paused = true)]
async fn a_write_in_process_waits_for_what_is_not_ready() {
    let (cloud, start) = (slow_cloud(), Instant::now());
    let check = Resource::from(sample::health_check("web"));
    let service = Resource::from(sample::backend_service("web", "web"));
    abandon(cloud.insert(&check)).await;
    cloud.insert(&service).await.unwrap();
    assert_eq!((start.elapsed(), cloud.writes().len()), (2 * DELAY, 3));

    abandon(cloud.delete(service.link())).await;
    fails(cloud.delete(check.link()).await, InUse, "backendServices/web");
    fails(
        cloud.insert(&sample::forwarding_rule("web", "web", None).into()).await,
        NotFound,
        "backendServices/web",
    );
    assert_eq!(cloud.all::<ForwardingRule>(), []);
}

#[tokio::test(start_paused = true)]
async fn settling_ends_operations_at_once_and_wakes_their_callers() {
    let (cloud, start) = (slow_cloud(), Instant::now());
    let address = sample::internal_address("orders", None);
    let (inserted, ()) = tokio::join!(cloud.insert_address(&address), async {
        sleep(Duration::from_secs(1)).await;
        cloud.settle();
    });
    assert_eq!(inserted.unwrap(), cloud.find::<Address>(&address.link).unwrap().id);
    assert_eq!(start.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn the_same_calls_give_the_same_ids_and_ips() {
    let run = async || {
        let cloud = slow_cloud();
        let asked: Vec<_> =
            (0..40).map(|index| sample::internal_address(&format!("a-{}", index % 30), None)).collect();
        futures::future::join_all(asked.iter().map(|address| cloud.insert_address(address))).await;
        cloud
            .all::<Address>()
            .into_iter()
            .map(|address| (address.link, address.id, address.ip))
            .collect::<Vec<_>>()
    };
    let first = run().await;
    assert_eq!(first.len(), 30);
    assert_eq!(first, run().await);
}

#[tokio::test]
async fn running_operations_are_those_of_the_project_in_every_scope_that_is_within_reach() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let (client, region) = (emulator.client().unwrap(), cloud.region());
    cloud.insert(&sample::health_check("finished").into()).await.unwrap();
    cloud.set_operation_delay(Duration::from_secs(3600));
    cloud.set_page_size(1);
    let mut elsewhere = sample::health_check("elsewhere");
    elsewhere.link = in_project("other", &elsewhere.link);
    let inserts: [Resource; 4] = [
        sample::endpoint_group("web").into(),
        sample::health_check("web").into(),
        sample::firewall("web").into(),
        elsewhere.into(),
    ];
    for resource in &inserts {
        cloud.fail_call(0, lbaddr_fakes::Fault::LoseTrack);
        assert!(cloud.insert(resource).await.unwrap_err().is_outcome_unknown());
    }
    let links = |resources: &[Resource]| resources.iter().map(|each| each.link().clone()).collect();

    let services: [&dyn ComputeService; 2] = [&cloud, &client];
    for service in services {
        let running = service.running_operations(region.project()).await.unwrap().unwrap();
        assert_eq!((running.targets, running.unreachable.len()), (links(&inserts[..3]), 0));
        assert!(running.target_ids.contains(&cloud.get(inserts[1].link()).await.unwrap().id().unwrap()));

        cloud.set_unreachable(zone("us-central1-a"), true);
        let running = service.running_operations(region.project()).await.unwrap().unwrap();
        assert_eq!(
            (running.targets, running.unreachable),
            (links(&inserts[1..3]), [zone("us-central1-a")].into())
        );
        cloud.set_unreachable(zone("us-central1-a"), false);
    }
    cloud.settle();
    for service in services {
        assert_eq!(service.running_operations(region.project()).await, Ok(Some(Default::default())));
    }
    cloud.deny(region.project(), "operations".into(), &[lbaddr_fakes::Verb::List]);
    for service in services {
        fails(service.running_operations(region.project()).await, Denied, "compute.globalOperations.list");
    }
}
