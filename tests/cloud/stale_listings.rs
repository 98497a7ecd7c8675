//! Commands that follow each other at once, while listings are three seconds behind and GETs are current.

use std::{net::IpAddr, sync::Arc, time::Duration};

use lbaddr::{
    AddressManager,
    address::{self, AddressManagerBuilder, hold_all},
    audit::{Outcome, Selection},
    compute::{Address, AddressService, ForwardingRule, Kind},
    ilb::{Backends, Error, Retention},
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, sample};

use crate::{
    audit_support::{self, links, sweeper},
    promises::Promises,
    support::*,
    wish::{ORDERS, Wish, provisioner},
    wish_cuts::is_udp,
};

const ON_50: Wish = Wish { ip: Some("10.128.0.50"), ..ORDERS };
const ON_51: Wish = Wish { ip: Some("10.128.0.51"), ..ORDERS };
const GUEST: Wish = Wish { name: "guest", address: Some("orders"), ports: &["443"], ..ORDERS };

/// A large batch may trust its listings for what they show as unchanged, so only some stories run in one.
const SMALL: &[usize] = &[1, 2, 6];
const ANY: &[usize] = &[1, 2, 6, 40];

/// A cloud with lagging listings, and one way to run commands on it.
struct Stage {
    cloud: FakeCloud,
    /// One is a call of its own. A larger batch is filled up with others that are as they should be.
    batch: usize,
}

/// Runs `story` in batches of each size, with operations that outlast none and some of the lag.
async fn in_batches_of(sizes: &[usize], story: impl AsyncFn(&Stage)) {
    for (batch, delay) in sizes.iter().flat_map(|size| [(*size, Duration::ZERO), (*size, SECOND)]) {
        println!("in a batch of {batch}, with operations of {delay:?}");
        let stage = Stage { cloud: FakeCloud::new(), batch };
        stage.cloud.set_quirk(Quirk::LaggingListings, true);
        stage.cloud.set_operation_delay(delay);
        story(&stage).await;
    }
}

async fn let_listings_catch_up() {
    tokio::time::sleep(10 * SECOND).await;
}

impl Stage {
    fn others(&self, prefix: &str) -> impl Iterator<Item = &'static str> {
        (1..self.batch).map(move |index| &*format!("{prefix}-{index}").leak())
    }

    fn other_balancers(&self) -> impl Iterator<Item = Wish> {
        self.others("other").map(|name| Wish { name, instances: &[], firewall: false, ..ORDERS })
    }

    async fn fill_with_balancers(&self) {
        let specs: Vec<_> = self.other_balancers().map(|wish| wish.spec()).collect();
        assert!(provisioner(&self.cloud).build().ensure_all(&specs).await.iter().all(Result::is_ok));
        let_listings_catch_up().await;
    }

    async fn try_apply(&self, wish: Wish) -> Result<Vec<IpAddr>, Error> {
        let applied = if self.batch == 1 {
            wish.try_apply(&self.cloud).await
        } else {
            let specs: Vec<_> = self.other_balancers().chain([wish]).map(|wish| wish.spec()).collect();
            provisioner(&self.cloud).build().ensure_all(&specs).await.pop().unwrap()
        };
        applied.map(|applied| applied.ips)
    }

    async fn apply(&self, wish: Wish) -> IpAddr {
        let ips = self.try_apply(wish).await.unwrap();
        wish.assert_served(&self.cloud, &ips);
        ips[0]
    }

    /// Returns the retained IPs.
    async fn delete(&self, wish: Wish) -> Result<Vec<IpAddr>, Error> {
        let deleted = if self.batch == 1 {
            wish.delete(&self.cloud).await
        } else {
            let wishes = self.others("absent").map(|name| Wish { name, ..ORDERS }).chain([wish]);
            let ids: Vec<_> = wishes.map(|wish| (wish.spec().id().clone(), Retention::ByLabel)).collect();
            provisioner(&self.cloud).build().delete_all(&ids).await.pop().unwrap()
        };
        deleted.map(|deleted| deleted.retained)
    }

    async fn hold(
        &self,
        ask: impl Fn(AddressManagerBuilder) -> AddressManagerBuilder,
    ) -> Result<IpAddr, address::Error> {
        let service: Arc<dyn AddressService> = Arc::new(self.cloud.clone());
        let named = |name| AddressManager::builder(service.clone(), sample::region(), parse(name));
        let holds = self.others("held").map(named).chain([ask(named("orders"))]);
        let holds: Vec<_> = holds.map(|hold| hold.build().unwrap()).collect();
        let held = match &holds[..] {
            [only] => only.hold().await,
            holds => hold_all(holds, 8).await.pop().unwrap(),
        };
        held.map(|held| held.ip)
    }

    async fn release(&self) -> Result<(), address::Error> {
        plain(&self.cloud, "orders").release().await.map(drop)
    }

    fn is_reserved(&self, ip: IpAddr) -> bool {
        self.cloud.holders(ip).iter().any(|holder| *holder.kind() == Kind::Address)
    }

    fn parts_of_orders(&self) -> Vec<String> {
        let links = links(&self.cloud).into_iter().filter(|link| link.name().as_str().starts_with("orders"));
        links.map(|link| link.describe()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_right_after_a_hold_leaves_nothing() {
    in_batches_of(SMALL, async |stage| {
        stage.hold(|hold| hold).await.unwrap();
        stage.release().await.unwrap();
        assert_eq!(stage.parts_of_orders(), [""; 0]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_release_right_after_an_interrupted_change_of_ip_leaves_nothing() {
    in_batches_of(&[1], async |stage| {
        stage.hold(|hold| hold).await.unwrap();
        let_listings_catch_up().await;
        audit_support::interrupt_change(&stage.cloud, "default", "orders", "10.128.0.51").await;
        stage.release().await.unwrap();
        assert_eq!(addresses(&stage.cloud), [""; 0]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_right_after_a_release_reports_a_reserved_ip() {
    in_batches_of(SMALL, async |stage| {
        stage.hold(|hold| hold).await.unwrap();
        let_listings_catch_up().await;
        stage.release().await.unwrap();
        assert!(stage.is_reserved(stage.hold(|hold| hold).await.unwrap()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_right_after_a_change_of_ip_reports_the_new_ip() {
    in_batches_of(SMALL, async |stage| {
        stage.hold(|hold| hold.ip(ip("10.128.0.150"))).await.unwrap();
        let_listings_catch_up().await;
        let moved = stage.hold(|hold| hold.ip(ip("10.128.0.151"))).await.unwrap();
        assert_eq!(stage.hold(|hold| hold).await.unwrap(), moved);
        let back = stage.hold(|hold| hold.ip(ip("10.128.0.150"))).await.unwrap();
        assert!(stage.is_reserved(back) && !stage.is_reserved(moved));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn nothing_rests_on_a_users_address_that_was_just_deleted() {
    for is_a_hold in [true, false] {
        in_batches_of(SMALL, async |stage| {
            let users = add_users_address(&stage.cloud, "vip", "10.128.0.50");
            let_listings_catch_up().await;
            stage.cloud.remove(&users.link).unwrap();
            let reported = match is_a_hold {
                true => stage.hold(|hold| hold.ip(ip("10.128.0.50"))).await.unwrap(),
                false => stage.apply(ON_50).await,
            };
            assert!(stage.is_reserved(reported));
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_users_address_that_just_took_the_name_of_a_hold_stays() {
    in_batches_of(ANY, async |stage| {
        stage.hold(|hold| hold.ip(ip("10.128.0.150"))).await.unwrap();
        let_listings_catch_up().await;
        stage.release().await.unwrap();
        let users = add_users_address(&stage.cloud, "orders", "10.128.0.150");
        let _may_be_refused = stage.release().await;
        refused(stage.hold(|hold| hold.ip(ip("10.128.0.151"))).await, &["address orders"]);
        assert_eq!(stage.cloud.find::<Address>(&users.link), Some(users));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_was_just_borrowed_is_neither_released_nor_moved() {
    for borrower in [ORDERS, GUEST] {
        in_batches_of(ANY, async |stage| {
            let held = stage.hold(|hold| hold.ip(ip("10.128.0.150")).shared(true)).await.unwrap();
            let_listings_catch_up().await;
            assert_eq!(borrower.try_apply(&stage.cloud).await.unwrap().ips, [held]);
            refused(stage.release().await, &["load balancer", borrower.name]);
            refused(stage.hold(|hold| hold.ip(ip("10.128.0.151"))).await, &["load balancer", borrower.name]);
            borrower.assert_served(&stage.cloud, &[held]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_was_just_made_can_be_served_on() {
    for wish in [ORDERS, GUEST] {
        in_batches_of(ANY, async |stage| {
            stage.fill_with_balancers().await;
            let held = manager(&stage.cloud, "orders").shared(true).build().unwrap().hold().await.unwrap();
            assert_eq!(stage.apply(wish).await, held.ip);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_right_after_an_apply_leaves_nothing() {
    let dual = Wish { families: &["IPv4", "IPv6"], ..ORDERS };
    let wider = Wish { ports: &["80", "53/udp"], instances: &["us-central1-c/vm-3"], ..ORDERS };
    for (earlier, last) in [(None, ORDERS), (None, dual), (Some(ON_50), ON_51), (Some(ORDERS), wider)] {
        in_batches_of(ANY, async |stage| {
            if let Some(earlier) = earlier {
                earlier.try_apply(&stage.cloud).await.unwrap();
                let_listings_catch_up().await;
            }
            last.try_apply(&stage.cloud).await.unwrap();
            stage.delete(last).await.unwrap();
            assert_eq!(stage.parts_of_orders(), [""; 0]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_right_after_a_delete_makes_the_balancer_again() {
    in_batches_of(SMALL, async |stage| {
        stage.apply(ORDERS).await;
        let_listings_catch_up().await;
        stage.delete(ORDERS).await.unwrap();
        assert_eq!(provisioner(&stage.cloud).build().get(ORDERS.spec().id()).await.unwrap(), None);
        stage.apply(ORDERS).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_apply_right_after_an_equal_one_writes_nothing() {
    in_batches_of(ANY, async |stage| {
        stage.fill_with_balancers().await;
        for wish in [ORDERS, ON_51, Wish { ports: &["81", "53/udp"], retain: true, ..ORDERS }] {
            let served = stage.apply(wish).await;
            assert_eq!(without_writes(&stage.cloud, stage.apply(wish)).await, served);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_is_taken_back_at_once_is_taken_back() {
    for edited in [
        Wish { ports: &["81"], ..ON_50 },
        Wish { sources: &["10.0.0.0/8"], sticky: true, global_access: true, retain: true, ..ON_50 },
        Wish { instances: &["us-central1-c/vm-3"], ..ON_50 },
        ON_51,
    ] {
        in_batches_of(SMALL, async |stage| {
            stage.apply(ON_50).await;
            let_listings_catch_up().await;
            stage.apply(edited).await;
            stage.apply(ON_50).await;
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_backend_service_that_was_just_made_and_has_lost_its_rule_is_found() {
    in_batches_of(SMALL, async |stage| {
        stage.apply(Wish { ports: &["80", "53/udp"], ..ORDERS }).await;
        let udp = stage.cloud.all::<ForwardingRule>().into_iter().find(is_udp).unwrap();
        stage.cloud.remove(&udp.link).unwrap();
        ORDERS.assert_parts(&stage.cloud, &[stage.apply(ORDERS).await]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_port_edit_right_after_a_move_keeps_the_new_ip() {
    in_batches_of(ANY, async |stage| {
        let promises = Promises::watch(&stage.cloud);
        stage.apply(ON_50).await;
        let_listings_catch_up().await;
        let moved = stage.apply(ON_51).await;
        promises.reported("orders", moved);
        assert_eq!(stage.apply(Wish { ports: &["81"], ..ORDERS }).await, moved);
        promises.assert_kept("");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn backends_can_be_changed_right_after_an_apply() {
    in_batches_of(&[1], async |stage| {
        let served = stage.apply(ORDERS).await;
        let provisioner = provisioner(&stage.cloud).build();
        for instances in [&["us-central1-c/vm-3"], ORDERS.instances] {
            let backends = Backends::instances(instances.iter().map(|vm| parse(vm)));
            provisioner.update_backends(ORDERS.spec().id(), &backends).await.unwrap();
            Wish { instances, ..ORDERS }.assert_served(&stage.cloud, &[served]);
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_delete_goes_by_the_retention_that_was_just_set() {
    for retain in [true, false] {
        in_batches_of(ANY, async |stage| {
            let served = Wish { retain: !retain, ..ORDERS }.try_apply(&stage.cloud).await.unwrap().ips[0];
            let_listings_catch_up().await;
            Wish { retain, ..ORDERS }.try_apply(&stage.cloud).await.unwrap();
            assert_eq!(stage.delete(ORDERS).await.unwrap(), Vec::from_iter(retain.then_some(served)));
            assert_eq!(stage.is_reserved(served), retain);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_that_a_guest_just_began_to_use_outlives_a_delete_and_a_move() {
    for is_deleted in [true, false] {
        in_batches_of(ANY, async |stage| {
            let shared = stage.apply(ON_50).await;
            let_listings_catch_up().await;
            GUEST.try_apply(&stage.cloud).await.unwrap();
            if is_deleted {
                refused(stage.delete(ORDERS).await, &["remains", "guest"]);
            } else {
                stage.try_apply(ON_51).await.unwrap();
            }
            GUEST.assert_served(&stage.cloud, &[shared]);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_another_owner_just_made_under_the_same_name_is_left_alone() {
    in_batches_of(ANY, async |stage| {
        stage.apply(ORDERS).await;
        let_listings_catch_up().await;
        stage.delete(ORDERS).await.unwrap();
        audit_support::apply(&stage.cloud, "successor", ORDERS).await;
        without_writes(&stage.cloud, async {
            refused(stage.delete(ORDERS).await, &["not ours"]);
            refused(stage.try_apply(Wish { ports: &["81"], ..ORDERS }).await, &["not ours"]);
        })
        .await;
    })
    .await;
}

/// Makes `orders` for the owner `dead`, lets `meanwhile` act, and sweeps that owner at once.
async fn sweep_right_after(meanwhile: impl AsyncFn(&FakeCloud), check: impl Fn(&Stage)) {
    in_batches_of(&[1], async |stage| {
        audit_support::apply(&stage.cloud, "dead", ON_50).await;
        let_listings_catch_up().await;
        meanwhile(&stage.cloud).await;
        let sweeper = sweeper(&stage.cloud, "dead");
        let plan = sweeper.plan(&Selection::All).await.unwrap();
        let swept = sweeper.run(&Selection::All, &plan).await.unwrap();
        let left = links(&stage.cloud);
        assert!(
            swept
                .resources
                .iter()
                .all(|item| item.outcome != Outcome::Deleted || !left.contains(&item.resource))
        );
        check(stage);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_sweep_spares_what_was_just_retained_borrowed_or_made_by_another_owner() {
    let served = ip("10.128.0.50");
    let retain =
        async |cloud: &FakeCloud| audit_support::apply(cloud, "dead", Wish { retain: true, ..ON_50 }).await;
    sweep_right_after(retain, |stage| assert!(stage.is_reserved(served))).await;

    let borrow = async |cloud: &FakeCloud| {
        audit_support::share(cloud, "orders", "alive").await;
        audit_support::apply(cloud, "alive", GUEST).await;
    };
    sweep_right_after(borrow, |stage| GUEST.assert_served(&stage.cloud, &[served])).await;

    let succeed = async |cloud: &FakeCloud| {
        audit_support::delete(cloud, "dead", ORDERS, Retention::Delete).await;
        audit_support::apply(cloud, "alive", ON_50).await;
    };
    sweep_right_after(succeed, |stage| ON_50.assert_served(&stage.cloud, &[served])).await;
}

#[tokio::test(start_paused = true)]
async fn new_firewall_rules_go_though_the_record_has_given_them_up_already() {
    in_batches_of(&[1], async |stage| {
        let unmanaged = Wish { firewall: false, ..ORDERS };
        stage.apply(ORDERS).await;
        stage.cloud.fail_when(|call| call.is(Verb::Delete, Kind::Firewall), Fault::Refuse);
        stage.try_apply(unmanaged).await.unwrap_err();
        stage.cloud.clear_faults();
        unmanaged.assert_parts(&stage.cloud, &stage.try_apply(unmanaged).await.unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_delete_finds_a_backend_service_that_never_had_a_rule() {
    in_batches_of(&[1], async |stage| {
        let bare = Wish { instances: &[], firewall: false, ..ORDERS };
        for kind in [Kind::BackendService, Kind::ForwardingRule] {
            let_listings_catch_up().await;
            stage.cloud.fail_when(move |call| call.is(Verb::Insert, kind.clone()), Fault::Refuse);
            stage.try_apply(bare).await.unwrap_err();
            stage.cloud.clear_faults();
        }
        stage.delete(bare).await.unwrap();
        assert_eq!(stage.parts_of_orders(), [""; 0]);
    })
    .await;
}
