//! What one balancer's user has asked for and has been told, passed on to the promise checker.

use std::net::IpAddr;

use lbaddr::compute::{Address, IpFamily};
use lbaddr_fakes::FakeCloud;

use super::world::User;
use crate::{promises::Promises, support::ip, wish::Wish};

const FAMILIES: [IpFamily; 2] = [IpFamily::V4, IpFamily::V6];

pub(super) struct Balancer {
    pub wish: Wish,
    /// The last wish that was met, to go back to after a refusal.
    pub last_met: Option<Wish>,
    /// As last reported.
    pub ips: Vec<IpAddr>,
    /// Whether those are a bare hold's of its name, which it need not take.
    pub is_only_a_hold: bool,
}

impl Balancer {
    pub(super) fn new(wish: Wish) -> Self {
        Self { wish, last_met: None, ips: Vec::new(), is_only_a_hold: false }
    }

    fn holder(&self, family: IpFamily) -> String {
        format!("{} {family}", self.wish.name)
    }

    /// Tells the checker which other IPs the wish asks for.
    pub(super) fn ask(&self, user: User, cloud: &FakeCloud, promises: &Promises) {
        let wish = self.wish;
        wish.address.iter().for_each(|name| promises.may_be_shared(name));
        // Without `--replace`, no key gives up an IP.
        if user == User::Novice && !self.is_only_a_hold {
            return;
        }
        let is_moving = FAMILIES.iter().any(|family| promises.is_moving(&self.holder(*family)));
        let is_in_subnet = move |address: &Address| wish.allows_subnet(address.subnetwork.as_ref().unwrap());
        let mut held = self.ips.iter().flat_map(|ip| cloud.holders(*ip)).filter_map(|link| cloud.find(&link));
        let stays = !is_moving && held.all(|held| is_in_subnet(&held));
        for family in FAMILIES {
            if !wish.allows_family(family) {
                promises.releases(&self.holder(family));
            }
            promises.asks_for(&self.holder(family), move |address| {
                let Some(its_ip) = address.ip.filter(|ip| IpFamily::of(*ip) == family) else { return false };
                match (family, wish.ip, wish.address) {
                    (IpFamily::V4, Some(wanted), _) => its_ip == ip(wanted),
                    (IpFamily::V4, _, Some(named)) => address.link.name().as_str() == named,
                    _ => {
                        !stays && address.link.name().as_str().starts_with(wish.name) && is_in_subnet(address)
                    }
                }
            });
        }
    }

    /// Returns whether it has left an IP.
    pub(super) fn report(&mut self, ips: &[IpAddr], promises: &Promises) -> bool {
        for family in FAMILIES {
            let holder = self.holder(family);
            match ips.iter().find(|ip| IpFamily::of(**ip) == family) {
                Some(ip) => promises.reported(&holder, *ip),
                None => assert!(!promises.guards(&holder), "the address of {holder} was dropped unasked"),
            }
        }
        self.is_only_a_hold = false;
        std::mem::replace(&mut self.ips, ips.to_vec()).iter().any(|old| !ips.contains(old))
    }

    pub(super) fn release(&mut self, promises: &Promises) {
        FAMILIES.iter().for_each(|family| promises.releases(&self.holder(*family)));
        promises.deletes(self.wish.name);
        self.ips.clear();
    }
}
