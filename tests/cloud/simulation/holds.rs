//! Bare holds, which balancers borrow while their user moves and releases them.

use lbaddr::address::{AddressManagerBuilder, Error};
use rand::{RngExt, seq::IndexedRandom};
use tokio::time::timeout;

use super::{
    hooks::UNCONTESTED_IP,
    tally::Seen,
    world::{OWNER, World},
};
use crate::support::*;

pub(super) const HOLD: &str = "cart";

impl World {
    fn manager(&self, name: &str) -> AddressManagerBuilder {
        manager(&self.cloud, name).owner(parse(OWNER))
    }

    pub(super) async fn make_first_holds(&mut self) {
        if self.rng.random_bool(0.15) {
            self.tell("hold orders".into());
            let held = self.manager("orders").shared(true).build().unwrap().hold().await.unwrap();
            self.balancers[0].report(&[held.ip], &self.promises);
            self.balancers[0].is_only_a_hold = true;
        }
        if self.rng.random_bool(0.7) {
            self.hold(None).await;
        }
    }

    pub(super) async fn change_the_hold(&mut self) {
        match *[None, Some(UNCONTESTED_IP), Some("10.128.0.71")].choose(&mut self.rng).unwrap() {
            None => self.release().await,
            wanted => self.hold(wanted).await,
        }
    }

    async fn hold(&mut self, wanted: Option<&'static str>) {
        self.tell(format!("hold {HOLD} on {wanted:?}"));
        let hold = self.manager(HOLD).shared(true);
        let hold = wanted.into_iter().fold(hold, |hold, wanted| hold.ip(ip(wanted))).build().unwrap();
        self.promises
            .asks_for(HOLD, move |address| wanted.is_some_and(|wanted| address.ip == Some(ip(wanted))));
        let first = timeout(self.arm_faults(12), hold.hold()).await;
        self.cloud.clear_faults();
        let second = hold.hold().await;
        self.tell(format!("  {first:?}\n  again without faults: {second:?}"));
        self.promises.settle();
        match second {
            Ok(held) => {
                self.promises.reported(HOLD, held.ip);
                self.promises.is_bare_hold(HOLD);
            }
            Err(Error::UsedByBalancer { .. }) => self.tally.count(Seen::HoldKeptForBalancer, true),
            // A stated limit: the rival may take a new IP while it moves to the hold's own name.
            Err(Error::IpInUse { .. }) => {}
            Err(Error::HasUsers { .. }) => {
                self.promises.releases(HOLD);
                self.manager(HOLD).force(true).build().unwrap().release().await.unwrap();
            }
            Err(error) => panic!("{error}"),
        }
    }

    pub(super) async fn release(&mut self) {
        self.promises.releases(HOLD);
        let released = self.manager(HOLD).build().unwrap().release().await;
        self.tell(format!("release {HOLD}: {released:?}"));
        match released {
            Ok(_) => assert_eq!(address(&self.cloud, HOLD), None),
            Err(Error::UsedByBalancer { .. }) => self.tally.count(Seen::HoldKeptForBalancer, true),
            Err(error) => panic!("{error}"),
        }
    }

    pub(super) async fn release_holds(&mut self) {
        self.release().await;
        if address(&self.cloud, "orders").is_some_and(|left| left.description.contains(r#""hold""#)) {
            self.manager("orders").build().unwrap().release().await.unwrap();
        }
    }
}
