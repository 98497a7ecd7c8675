//! Many holds at once, and what holds cost in HTTP requests.

use std::sync::Arc;

use lbaddr::{
    AddressManager,
    address::{AddressManagerBuilder, Error, hold_all},
    compute::{AddressService, Kind},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};
use tokio::time::Instant;

use crate::support::*;

fn on(service: &Arc<dyn AddressService>, name: &str) -> AddressManagerBuilder {
    AddressManager::builder(service.clone(), sample::region(), parse(name))
}

fn numbered(service: &Arc<dyn AddressService>, count: usize) -> Vec<AddressManager> {
    (0..count).map(|index| on(service, &format!("a-{index}")).build().unwrap()).collect()
}

#[tokio::test]
async fn requests_over_http_stay_within_their_budgets() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.0.60");
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let client: Arc<dyn AddressService> = Arc::new(emulator.client().unwrap());
    let spent = || {
        let spent = (cloud.calls().len(), cloud.writes().len());
        cloud.clear_calls();
        spent
    };

    let given = on(&client, "given").ip(ip("10.128.0.50")).build().unwrap();
    given.hold().await.unwrap();
    assert_eq!(spent(), (7, 1), "fresh, with an IP");
    given.hold().await.unwrap();
    assert_eq!(spent(), (2, 0), "already held");
    given.release().await.unwrap();
    assert_eq!(spent(), (8, 2), "release, under a lock");
    on(&client, "picked").build().unwrap().hold().await.unwrap();
    assert_eq!(spent(), (7, 1), "fresh");
    on(&client, "borrowed").ip(ip("10.128.0.60")).build().unwrap().hold().await.unwrap();
    assert_eq!(spent(), (4, 0), "the user's address");

    let in_process: Arc<dyn AddressService> = Arc::new(cloud.clone());
    let fresh = hold_all(&numbered(&in_process, 1000), 100).await;
    spent();
    assert_eq!(hold_all(&numbered(&client, 1000), 100).await, fresh);
    assert_eq!(spent(), (3, 0), "1,000 already held, among 1,002 addresses");
    assert!(fresh.iter().all(Result::is_ok));
}

#[tokio::test]
async fn clones_of_one_service_share_a_listing_and_other_services_do_not() {
    let clouds = [FakeCloud::new(), FakeCloud::new()];
    let services = clouds.clone().map(|cloud| Arc::new(cloud) as Arc<dyn AddressService>);
    let each = |index: usize| on(&services[index % 2], &format!("a-{index}")).build().unwrap();
    let managers: Vec<_> = (0..40).map(each).collect();
    let fresh = hold_all(&managers, 8).await;
    clouds.iter().for_each(FakeCloud::clear_calls);
    assert_eq!(hold_all(&managers, 8).await, fresh);
    assert_eq!(clouds.each_ref().map(|cloud| (addresses(cloud).len(), cloud.calls().len())), [(20, 1); 2]);
}

#[tokio::test(start_paused = true)]
async fn concurrency_is_used_and_bounded() {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(SECOND);
    let started = Instant::now();
    let results = hold_all(&numbered(&(Arc::new(cloud.clone()) as _), 20), 5).await;
    assert_eq!((results.iter().flatten().count(), started.elapsed().as_secs()), (20, 4));
    assert_eq!(cloud.calls().iter().filter(|call| call.is(Verb::Get, Kind::Subnetwork)).count(), 1);
}

#[tokio::test]
async fn each_hold_gets_its_own_result_and_picks_never_take_a_given_ip() {
    let first_pick = plain(&FakeCloud::new(), "probe").hold().await.unwrap().ip;
    let service: Arc<dyn AddressService> = Arc::new(FakeCloud::new());
    let holds = [
        on(&service, "picked"),
        on(&service, "on-a-vm").ip(ip("10.128.0.2")),
        on(&service, "given").ip(first_pick),
        on(&service, "picked").ip(ip("10.128.0.99")),
    ];
    let results = hold_all(&holds.map(|hold| hold.build().unwrap()), 1).await;
    let [Ok(picked), Err(Error::IpInUse { .. }), Ok(given), Err(Error::Invalid { .. })] = &results[..] else {
        panic!("{results:?}")
    };
    assert_eq!((picked.name.as_str(), given.ip), ("picked", first_pick));
}

#[tokio::test]
async fn a_batch_reads_again_before_it_deletes() {
    let cloud = FakeCloud::new();
    asking(&cloud, "b", "10.128.0.20").hold().await.unwrap();
    // While the first hold runs, the user takes over the second one's name.
    cloud.before_call(|cloud, call| {
        if call.is_write() && address(cloud, "a").is_none() {
            cloud.remove(&sample::link(Kind::Address, "b")).unwrap();
            add_users_address(cloud, "b", "10.128.0.20");
        }
    });
    let service: Arc<dyn AddressService> = Arc::new(cloud.clone());
    let holds = [on(&service, "a").ip(ip("10.128.0.30")), on(&service, "b").ip(ip("10.128.0.31"))];
    refused(hold_all(&holds.map(|hold| hold.build().unwrap()), 1).await.remove(1), &["address b"]);
    assert_eq!(addresses(&cloud), ["a=10.128.0.30", "b=10.128.0.20"]);
}
