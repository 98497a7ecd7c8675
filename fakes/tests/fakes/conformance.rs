//! One suite, on every implementation.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures::FutureExt;
use lbaddr::compute::{ComputeService, Kind, Resource};
use lbaddr_fakes::{ApiError, FakeCloud, Fault, Quirk, Verb, conformance::Suite, sample};

fn suite() -> Suite {
    Suite::new(sample::region(), sample::subnet_link("default"))
}

async fn conforms(cloud: &FakeCloud, service: &impl ComputeService) {
    let before = cloud.all::<Resource>();
    suite().check_addresses(service).await;
    suite().check_balancers(service, &sample::link(Kind::Instance, "us-central1-b/vm-2")).await;
    suite().check_settings(service, &sample::link(Kind::Instance, "vm-1")).await;
    assert_eq!(cloud.all::<Resource>(), before);
}

fn odd_cloud() -> FakeCloud {
    use Quirk::*;
    let cloud = FakeCloud::new();
    cloud.set_page_size(1);
    for quirk in
        [KeepLabelsOnInsert, InUseInOperation, StrictIpv6Forms, StandardTierByDefault, HideUnfinished]
    {
        cloud.set_quirk(quirk, true);
    }
    for quirk in [
        ShowDefaultLocalityPolicy,
        RefuseDeleteInUse,
        SparsePages,
        EmptyItems,
        DoneAtOnce,
        BetaLinks,
        ForgetRequestIds,
        NoIdsInPaths,
        PutKeepsEveryPolicy,
        RefuseFilters,
    ] {
        cloud.set_quirk(quirk, true);
    }
    cloud
}

#[tokio::test(start_paused = true)]
async fn the_fake_conforms_in_process() {
    for delay in [Duration::ZERO, Duration::from_secs(10)] {
        for cloud in [FakeCloud::new(), odd_cloud()] {
            cloud.set_operation_delay(delay);
            conforms(&cloud, &cloud).await;
        }
    }
}

#[tokio::test]
async fn the_client_and_the_fake_conform_over_http() {
    for delay in [Duration::ZERO, Duration::from_millis(2)] {
        for cloud in [FakeCloud::new(), odd_cloud()] {
            cloud.set_operation_delay(delay);
            let emulator = cloud.serve_on_free_port().await.unwrap();
            conforms(&cloud, &emulator.client().unwrap()).await;
        }
    }
}

#[tokio::test]
async fn the_suite_fails_on_a_wrong_cloud_and_still_cleans_up() {
    let cloud = FakeCloud::new();
    let before = cloud.all::<Resource>();
    let names = |call: &lbaddr_fakes::Call, end: &str| {
        call.verb == Verb::Insert
            && call.link.as_ref().is_some_and(|link| link.name().as_str().ends_with(end))
    };
    let wrong_error = Fault::RefuseWith(ApiError::new(409, "alreadyExists", "the wrong kind of conflict"));
    cloud.fail_when(move |call| names(call, "-taken") || names(call, "-rival"), wrong_error);

    let vm = sample::link(Kind::Instance, "vm-1");
    let addresses = AssertUnwindSafe(suite().check_addresses(&cloud)).catch_unwind().await;
    let balancers = AssertUnwindSafe(suite().check_balancers(&cloud, &vm)).catch_unwind().await;
    for outcome in [addresses, balancers] {
        assert!(outcome.unwrap_err().downcast::<String>().unwrap().contains("must fail with IpInUse"));
    }
    assert_eq!(cloud.all::<Resource>(), before);
}

#[tokio::test]
#[should_panic(expected = "delete these by hand")]
async fn the_suite_names_what_it_could_not_clean_up() {
    let cloud = FakeCloud::new();
    cloud.deny(cloud.region().project(), Kind::Address, &[Verb::Delete]);
    suite().check_addresses(&cloud).await;
}
