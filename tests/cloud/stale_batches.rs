//! A batch takes a while, and the cloud changes after it was listed. No listing lags here.

use std::{net::IpAddr, sync::Arc};

use lbaddr::{
    AddressManager,
    address::Marker,
    address::hold_all,
    audit::Selection,
    compute::{AddressService, Kind},
    ilb::{Provisioner, Retention},
};
use lbaddr_fakes::{FakeCloud, sample};

use crate::{
    audit_support::{add_tenant, label_as_retained, sweeper},
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

const OWNER: &str = "shop";
const NAMES: [&str; 6] = ["first", "second", "third", "fourth", "fifth", "sixth"];
const NEW_IPS: [&str; 6] =
    ["10.128.0.51", "10.128.0.52", "10.128.0.53", "10.128.0.54", "10.128.0.55", "10.128.0.56"];
const GUEST: Wish = Wish { name: "guest", address: Some("sixth"), ports: &["443"], ..ORDERS };

/// What comes to rely on the sixth address while the batch is at the first.
#[derive(Clone, Copy, Debug)]
enum Newcomer {
    Balancer,
    BalancerWithNoRule,
    UsersRule,
    RetainLabel,
}

fn one_at_a_time(cloud: &FakeCloud) -> Provisioner {
    provisioner(cloud).owner(parse(OWNER)).concurrency(1).build()
}

async fn six_balancers() -> FakeCloud {
    let cloud = FakeCloud::new();
    let specs = NAMES.map(|name| Wish { name, ..ORDERS }.spec());
    assert!(one_at_a_time(&cloud).ensure_all(&specs).await.iter().all(Result::is_ok));
    cloud
}

/// Runs `batch`, lets the newcomer in once it has begun, and asserts that the sixth address stays.
async fn assert_stays_for<T>(newcomer: Newcomer, cloud: &FakeCloud, batch: impl Future<Output = T>) -> T {
    let sixth = address(cloud, "sixth").unwrap();
    cloud.set_operation_delay(10 * SECOND);
    let arrive = async {
        tokio::time::sleep(SECOND).await;
        cloud.set_operation_delay(SECOND);
        match newcomer {
            Newcomer::Balancer | Newcomer::BalancerWithNoRule => {
                let owner = parse(Marker::parse(&sixth.description).unwrap().owner().unwrap());
                provisioner(cloud).owner(owner).build().ensure(&GUEST.spec()).await.unwrap();
            }
            Newcomer::UsersRule => drop(add_tenant(cloud, "tenant", &sixth)),
            Newcomer::RetainLabel => label_as_retained(cloud, "sixth"),
        }
        if let Newcomer::BalancerWithNoRule = newcomer {
            cloud.remove(&sample::link(Kind::ForwardingRule, "guest")).unwrap();
        }
    };
    let (result, ()) = tokio::join!(batch, arrive);
    assert_eq!(address(cloud, "sixth").map(|now| now.id), Some(sixth.id), "{newcomer:?}");
    result
}

#[tokio::test(start_paused = true)]
async fn a_batch_delete_leaves_an_address_that_is_relied_on_since_the_listing() {
    use Newcomer::*;
    for newcomer in [Balancer, BalancerWithNoRule, UsersRule, RetainLabel] {
        let cloud = six_balancers().await;
        let ids = NAMES.map(|name| (Wish { name, ..ORDERS }.spec().id().clone(), Retention::ByLabel));
        let mut results = assert_stays_for(newcomer, &cloud, one_at_a_time(&cloud).delete_all(&ids)).await;
        match (newcomer, results.pop().unwrap()) {
            (RetainLabel, sixth) => assert_eq!(sixth.unwrap().retained.len(), 1),
            (_, sixth) => drop(refused(sixth, &["address sixth remains"])),
        }
        assert!(results.iter().all(Result::is_ok));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_moves_leaves_an_address_that_is_relied_on_since_the_listing() {
    for newcomer in [Newcomer::Balancer, Newcomer::BalancerWithNoRule, Newcomer::UsersRule] {
        let cloud = six_balancers().await;
        let moved = NAMES.into_iter().zip(NEW_IPS).map(|(name, ip)| Wish { name, ip: Some(ip), ..ORDERS });
        let specs: Vec<_> = moved.map(|wish| wish.spec()).collect();
        let results = assert_stays_for(newcomer, &cloud, one_at_a_time(&cloud).ensure_all(&specs)).await;
        let ips: Vec<IpAddr> = results.into_iter().flat_map(|applied| applied.unwrap().ips).collect();
        assert_eq!(ips, NEW_IPS.map(ip));
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_holds_leaves_an_address_that_is_used_since_the_listing() {
    for newcomer in [Newcomer::Balancer, Newcomer::UsersRule] {
        let cloud = FakeCloud::new();
        let service: Arc<dyn AddressService> = Arc::new(cloud.clone());
        let hold = |name| AddressManager::builder(service.clone(), cloud.region(), parse(name)).shared(true);
        hold_all(&NAMES.map(|name| hold(name).build().unwrap()), 1).await;
        let moved = NAMES.into_iter().zip(NEW_IPS).map(|(name, new)| hold(name).ip(ip(new)).build().unwrap());
        let moved: Vec<_> = moved.collect();
        let mut results = assert_stays_for(newcomer, &cloud, hold_all(&moved, 1)).await;
        refused(results.pop().unwrap(), &["address sixth"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_leaves_an_address_that_is_relied_on_since_the_listing() {
    use Newcomer::*;
    for newcomer in [Balancer, BalancerWithNoRule, UsersRule, RetainLabel] {
        let cloud = six_balancers().await;
        // With a lock, a balancer that comes now waits, and then finds the address gone.
        cloud.deny(cloud.region().project(), Kind::Address, &[lbaddr_fakes::Verb::SetLabels]);
        let sweeper = sweeper(&cloud, OWNER);
        let plan = sweeper.plan(&Selection::All).await.unwrap();
        assert_stays_for(newcomer, &cloud, sweeper.run(&Selection::All, &plan)).await.unwrap();
        assert_eq!(addresses(&cloud).len(), 1);
    }
}
