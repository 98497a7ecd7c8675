//! What edits do to traffic, and what their plans say of it.

mod draining;
mod flags;
mod gaps;
mod ports;

use std::{collections::BTreeSet, net::IpAddr};

use lbaddr::{
    compute::{ForwardingRule, Kind},
    ilb::{Applied, Error, Forwarding, Plan},
};
use lbaddr_fakes::{FakeCloud, sample};

use crate::{
    each_fault::{Scene, each_fault_at_each_call},
    promises::Promises,
    support::*,
    wish::{ORDERS, Texts, Wish, provisioner},
    wish_traffic::Flow,
};

const ADDITIVE: Wish = Wish { forwarding: Forwarding::Additive, ..ORDERS };
const ALL: Wish = Wish { forwarding: Forwarding::All, ..ORDERS };
const SEVEN_PORTS: Texts = &["80", "81", "82", "83", "84", "85", "86"];

/// A balancer that serves, under the eyes of the promise checker. Operations take a second.
struct Live {
    cloud: FakeCloud,
    promises: Promises,
    ip: IpAddr,
}

impl Scene for Live {
    fn cloud(&self) -> &FakeCloud {
        &self.cloud
    }
}

impl Live {
    fn fork(&self) -> Self {
        let (cloud, promises) = self.promises.fork();
        Self { cloud, promises, ip: self.ip }
    }

    async fn new(wish: Wish) -> Self {
        let cloud = FakeCloud::new();
        add_users_address(&cloud, "unshared", "10.128.0.60");
        let workers = cloud.add(sample::instance_group("workers")).unwrap().link;
        cloud.add_to_instance_group(&workers, &add_tagged_vm(&cloud, "search-1", "search")).unwrap();
        cloud.set_operation_delay(SECOND);
        let promises = Promises::watch(&cloud);
        let ips = promises.provisioner(&[wish]).build().ensure(&wish.spec()).await.unwrap().ips;
        promises.reported(wish.name, ips[0]);
        promises.delivers(wish, &ips);
        cloud.clear_calls();
        cloud.clear_changes();
        Self { cloud, promises, ip: ips[0] }
    }

    async fn plan(&self, wish: Wish) -> Plan {
        provisioner(&self.cloud).build().plan(&wish.spec()).await.unwrap()
    }

    async fn try_edit(&self, wish: Wish) -> Result<Applied, Error> {
        self.promises.provisioner(&[wish]).build().ensure(&wish.spec()).await
    }

    async fn try_edit_without_interruption(&self, wish: Wish) -> Result<Applied, Error> {
        self.promises.provisioner_without_interruption(&[wish]).build().ensure(&wish.spec()).await
    }

    async fn edit(&self, wish: Wish) {
        self.check(wish, self.try_edit(wish).await.unwrap()).await;
    }

    async fn edit_without_interruption(&self, wish: Wish) {
        self.check(wish, self.try_edit_without_interruption(wish).await.unwrap()).await;
    }

    async fn check(&self, wish: Wish, Applied { ips, .. }: Applied) {
        self.promises.settle();
        wish.assert_served(&self.cloud, &ips);
        self.promises.delivers(wish, &ips);
        self.promises.assert_kept(format!("{wish:?}"));
        assert!(self.plan(wish).await.is_empty());
    }

    /// Asserts that the edit is refused with nothing written, and that it would indeed have cut wanted traffic.
    async fn assert_interrupts(&self, wish: Wish, words: &[&str]) {
        let error =
            refused(without_writes(&self.cloud, self.try_edit_without_interruption(wish)).await, words);
        assert!(matches!(error, Error::WouldInterrupt { .. }), "{error}");
        let earlier = self.wanted_cuts();
        self.edit(wish).await;
        assert!(self.wanted_cuts() > earlier);
    }

    fn wanted_cuts(&self) -> usize {
        self.promises.cuts().iter().filter(|cut| cut.is_still_wanted).count()
    }

    fn serves(&self, port: &str) -> bool {
        Flow::to(self.ip, port).trace(&self.cloud).is_served()
    }

    /// The ports of each forwarding rule, sorted.
    fn rules(&self) -> Vec<String> {
        let ports = |rule: ForwardingRule| match rule.all_ports {
            true => "all".into(),
            false => {
                Vec::from_iter(BTreeSet::from_iter(rule.ports).iter().map(ToString::to_string)).join(" ")
            }
        };
        let mut rules: Vec<String> = self.cloud.all().into_iter().map(ports).collect();
        rules.sort();
        rules
    }

    fn has_written(&self, kind: Kind) -> bool {
        steps(&self.cloud).iter().any(|call| call.kind == kind)
    }
}

/// The ports from 1 to `last`.
fn ports_up_to(last: u16) -> Texts {
    Vec::from_iter((1..=last).map(|port| &*port.to_string().leak())).leak()
}
