//! Faults, hooks, logs and conditions.

use std::time::Duration;

use lbaddr::compute::{
    Address, AddressService, ComputeService, ErrorKind::*, Filter, Instance, Kind, Region,
};
use lbaddr_fakes::{ApiError, FakeCloud, Fault, Metric, Origin, Quirk, Verb, sample};
use tokio::time::{sleep, timeout};

use crate::support::{fails, ip, zone};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_effect_on_a_write() {
    let policy = ApiError::new(412, "conditionNotMet", "Constraint violated");
    let address = sample::internal_address("orders", None);
    // The error and whether its outcome is unknown; whether the write had landed by then, and in the end.
    for (fault, error, landed) in [
        (Fault::Refuse, Some((Unavailable, false)), [false, false]),
        (Fault::Throttle, Some((RateLimited, false)), [false, false]),
        (Fault::FailOperation, Some((Unavailable, false)), [false, false]),
        (Fault::LoseReply, Some((Unavailable, true)), [true, true]),
        (Fault::LoseTrack, Some((Unavailable, true)), [false, true]),
        (Fault::Hang, None, [false, false]),
        (Fault::ApplyAndHang, None, [true, true]),
        (Fault::RefuseWith(policy.clone()), Some((ConditionNotMet, false)), [false, false]),
        (Fault::FailOperationWith(policy), Some((ConditionNotMet, false)), [false, false]),
    ] {
        let cloud = FakeCloud::new();
        cloud.set_operation_delay(Duration::from_secs(1));
        cloud.fail_call(0, fault.clone());
        let seen = timeout(MINUTE, cloud.insert_address(&address)).await.ok().map(Result::unwrap_err);
        assert_eq!(seen.map(|seen| (seen.kind(), seen.is_outcome_unknown())), error, "{fault:?}");
        assert_eq!(fault.hangs(), error.is_none());
        let at_return = cloud.find::<Address>(&address.link).is_some();
        sleep(MINUTE).await;
        assert_eq!([at_return, cloud.get_address(&address.link).await.is_ok()], landed, "{fault:?}");
        assert_eq!(cloud.calls()[0].fault, Some(fault));
    }
}

#[tokio::test(start_paused = true)]
async fn every_fault_fails_a_read_too_and_leaves_nothing_in_doubt() {
    for fault in Fault::ALL {
        let cloud = FakeCloud::new();
        cloud.fail_call(0, fault.clone());
        match timeout(MINUTE, cloud.get(&sample::subnet_link("default"))).await {
            Ok(read) => {
                assert!(read.is_err_and(|error| error.kind().is_transient() && !error.is_outcome_unknown()))
            }
            Err(_) => assert!(fault.hangs()),
        }
    }
}

#[tokio::test]
async fn faults_are_aimed_by_number_or_by_predicate() {
    let cloud = FakeCloud::new();
    let read = async || cloud.get(&sample::subnet_link("default")).await.err().map(|error| error.kind());
    read().await;
    cloud.fail_call(1, Fault::Throttle);
    assert_eq!([read().await, read().await, read().await], [None, Some(RateLimited), None]);

    cloud.fail_when(|call| call.is_write(), Fault::Hang);
    cloud.fail_once(|call| call.is(Verb::Get, Kind::Subnetwork), Fault::Throttle);
    cloud.fail_when(|call| call.kind == Kind::Subnetwork, Fault::Refuse);
    assert_eq!([read().await, read().await, read().await], [RateLimited, Unavailable, Unavailable].map(Some));
    cloud.clear_faults();
    assert_eq!(read().await, None);
}

#[tokio::test]
async fn a_hook_can_grab_an_ip_the_moment_it_is_free() {
    let cloud = FakeCloud::new();
    let address = cloud.add(sample::internal_address("orders", Some("10.128.0.14"))).unwrap();
    cloud.after_change(|cloud, _| {
        if cloud.holders(ip("10.128.0.14")).is_empty() {
            cloud.add(sample::vm("rival", Some("10.128.0.14"))).unwrap();
        }
    });
    cloud.delete_address(&address.link).await.unwrap();

    let changes = cloud.changes();
    let summary: Vec<_> = changes.iter().map(|c| (c.verb(), c.link().name().as_str(), c.origin())).collect();
    let expected = [
        (Verb::Insert, "orders", Origin::Direct),
        (Verb::Delete, "orders", Origin::Api),
        (Verb::Insert, "rival", Origin::Direct),
    ];
    assert_eq!(summary, expected);
    assert_eq!((Some(changes[1].id()), changes[1].before()), (address.id, Some(&address.into())));
    assert_eq!(
        cloud.calls().iter().map(ToString::to_string).collect::<Vec<_>>(),
        ["Delete addresses/orders"]
    );
}

#[tokio::test]
async fn a_hook_can_get_in_just_before_a_call() {
    let cloud = FakeCloud::new();
    cloud.before_call(|cloud, _| drop(cloud.add(sample::internal_address("theirs", Some("10.128.0.53")))));
    fails(cloud.insert_address(&sample::internal_address("ours", Some("10.128.0.53"))).await, IpInUse, "");
}

#[tokio::test(start_paused = true)]
async fn one_kind_and_verb_can_have_a_delay_of_its_own() {
    let (cloud, started) = (FakeCloud::new(), tokio::time::Instant::now());
    cloud.set_operation_delay_of(Kind::HealthCheck, Verb::Delete, MINUTE);
    let check = sample::health_check("web").into();
    cloud.insert(&check).await.unwrap();
    assert_eq!(started.elapsed(), Duration::ZERO);
    cloud.delete(check.link()).await.unwrap();
    assert_eq!(started.elapsed(), MINUTE);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "a promise is broken")]
async fn a_hook_that_panics_on_a_task_of_its_own_still_fails_the_test() {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(MINUTE);
    cloud.after_change(|_, _| panic!("a promise is broken"));
    cloud.insert_address(&sample::internal_address("orders", None)).await.ok();
}

#[tokio::test]
async fn a_denial_holds_for_one_project_kind_and_verb() {
    let cloud = FakeCloud::new();
    cloud.deny(&"host".parse().unwrap(), Kind::Address, Verb::WRITES);
    cloud.deny(cloud.region().project(), Kind::HealthCheck, Verb::WRITES);
    let check = sample::health_check("web").into();
    fails(cloud.insert(&check).await, Denied, "'compute.regionHealthChecks.create' permission");
    fails(cloud.get(check.link()).await, NotFound, "");
    cloud.insert_address(&sample::internal_address("orders", None)).await.unwrap();
    cloud.allow_all();
    cloud.insert(&check).await.unwrap();
}

#[tokio::test]
async fn a_quota_counts_its_own_region_and_is_given_back() {
    let cloud = FakeCloud::new();
    cloud.set_quota(&cloud.region(), Metric::StaticAddresses, 1);
    let first = cloud.add(sample::external_address("first", None)).unwrap();
    fails(cloud.add(sample::external_address("second", None)), QuotaExceeded, "'STATIC_ADDRESSES' exceeded");
    let europe: Region = "demo/europe-west1".parse().unwrap();
    cloud.add(Address::new(europe.link(Kind::Address, first.link.name()))).unwrap();

    let quotas = cloud.quotas(&cloud.region()).await.unwrap();
    let quota = quotas.iter().find(|quota| quota.metric == "STATIC_ADDRESSES").unwrap();
    assert_eq!((quota.usage, quota.limit), (1.0, 1.0));
    cloud.remove(&first.link).unwrap();
    cloud.add(sample::external_address("second", None)).unwrap();
}

#[tokio::test]
async fn listings_page_filter_and_fail_alike_in_process_and_over_http() {
    let cloud = FakeCloud::new();
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let services: [&dyn ComputeService; 2] = [&cloud, &emulator.client().unwrap()];
    let (region, one) = (cloud.region(), Filter::all().names(["vm-3".parse().unwrap()]));
    cloud.set_page_size(2);
    for service in services {
        let count = async |filter: &Filter| {
            cloud.clear_calls();
            service
                .list(&Kind::Instance, &region, filter)
                .await
                .map(|found| (found.len(), cloud.calls().len()))
        };
        assert_eq!([count(&Filter::all()).await, count(&one).await], [Ok((3, 2)), Ok((1, 1))]);
        for (quirk, expected) in [(Quirk::IgnoreFilters, (3, 2)), (Quirk::SparsePages, (1, 2))] {
            cloud.set_quirk(quirk, true);
            assert_eq!(count(&one).await, Ok(expected));
            cloud.set_quirk(quirk, false);
        }
        cloud.set_unreachable(zone("europe-west1-b"), true);
        assert_eq!(count(&one).await, Ok((1, 1)));
        cloud.set_unreachable(zone("us-central1-b"), true);
        fails(count(&one).await, Incomplete, "us-central1-b");
        cloud.set_unreachable(zone("us-central1-b"), false);
    }
}

#[test]
fn a_resource_can_be_backdated_and_clouds_are_apart() {
    let (cloud, vm) = (FakeCloud::new(), sample::link(Kind::Instance, "vm-1"));
    cloud.backdate(&vm, 1000 * MINUTE).unwrap();
    let age = |cloud: &FakeCloud| {
        jiff::Timestamp::now().duration_since(cloud.find::<Instance>(&vm).unwrap().created.unwrap())
    };
    assert!(age(&cloud).as_mins() >= 1000 && age(&FakeCloud::new()).as_mins() < 1000);
}

#[tokio::test]
async fn recording_can_be_switched_off() {
    let cloud = FakeCloud::new();
    cloud.set_recording(false);
    cloud.insert_address(&sample::internal_address("orders", None)).await.unwrap();
    assert_eq!((cloud.calls().len(), cloud.changes().len(), cloud.all::<Address>().len()), (0, 0, 1));
}
