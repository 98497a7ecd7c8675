//! The promises, for a user who passes no flags.

mod addresses;
mod admission;
mod interruption;
mod other_tools;
mod owners;
mod ports;
mod reachability;
mod repository;
mod transfers;

use std::net::IpAddr;

use lbaddr::{
    compute::{Allowed, Firewall, ForwardingRule, Kind, Link, ResourceName},
    ilb::{Applied, Deleted, Error, Plan, ProvisionerBuilder, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};

use crate::{support::*, wish::provisioner_with_defaults, wish_traffic::Flow};

const VMS: &str = "backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2]}";

/// The entry with these keys. Unless they say otherwise, it is `orders` and has two VMs.
fn entry(keys: &str) -> Spec {
    let name = if keys.starts_with("name:") { "" } else { "name: orders, " };
    let backends = if keys.contains("backends:") { "" } else { VMS };
    Spec::parse(format!("{{{name}{keys}, {backends}}}").as_bytes()).unwrap().remove(0)
}

/// Someone who runs the command line with an owner, and no other flag.
#[derive(Clone)]
struct User {
    cloud: FakeCloud,
    owner: &'static str,
}

impl User {
    fn new() -> Self {
        Self { cloud: FakeCloud::new(), owner: "payments" }
    }

    /// Another team in the same project.
    fn colleague(&self, owner: &'static str) -> Self {
        Self { cloud: self.cloud.clone(), owner }
    }

    fn provisioner(&self) -> ProvisionerBuilder {
        provisioner_with_defaults(&self.cloud).owner(parse(self.owner)).replace(false)
    }

    async fn plan(&self, keys: &str) -> Plan {
        self.provisioner().build().plan(&entry(keys)).await.unwrap()
    }

    async fn try_apply(&self, keys: &str) -> Result<Applied, Error> {
        self.provisioner().build().ensure(&entry(keys)).await
    }

    /// Also asserts that nothing is left to do. Returns the first IP.
    async fn apply(&self, keys: &str) -> IpAddr {
        let ip = self.try_apply(keys).await.unwrap().ips[0];
        let next = self.plan(keys).await;
        assert!(next.is_empty(), "{next:#?}");
        ip
    }

    /// Asserts that the apply fails before any write.
    async fn refused(&self, keys: &str) -> Error {
        without_writes(&self.cloud, self.try_apply(keys)).await.unwrap_err()
    }

    async fn delete(&self, name: &str) -> Result<Deleted, Error> {
        self.provisioner().build().delete(&parse::<ResourceName>(name).into(), Retention::ByLabel).await
    }

    /// Adds a rule like the one that a default network has, which admits every port from 10.0.0.0/8.
    fn allow_internal(&self) {
        let mut rule = sample::firewall("default-allow-internal");
        (rule.allowed, rule.priority) = (vec![Allowed::new("all", Vec::new())], Some(65534));
        self.cloud.add(rule).unwrap();
    }

    /// Adds the user's rule that denies a range every port.
    fn deny(&self, range: &str, priority: u16) {
        let mut rule = sample::firewall("users-denial");
        (rule.allowed, rule.denied) = (Vec::new(), vec![Allowed::new("all", Vec::new())]);
        (rule.source_ranges, rule.priority) = (vec![parse(range)], Some(priority));
        self.cloud.add(rule).unwrap();
    }

    /// The firewall rule whose name starts like this.
    fn firewall(&self, start: &str) -> Option<Firewall> {
        self.cloud.all::<Firewall>().into_iter().find(|rule| rule.link.name().as_str().starts_with(start))
    }

    /// Makes the live load balancer `legacy` by hand: one of lbaddr's, abandoned, is as good.
    async fn leave_a_strangers_balancer(&self, keys: &str) -> IpAddr {
        let stranger = self.colleague("stranger");
        let ip = stranger.apply(&format!("name: legacy, {keys}")).await;
        stranger.provisioner().build().abandon(&parse::<ResourceName>("legacy").into()).await.unwrap();
        ip
    }

    fn admits(&self, client: &str, ip: IpAddr, port: &str) -> bool {
        Flow { client: parse(client), ..Flow::to(ip, port) }.trace(&self.cloud).is_served()
    }

    /// From now on, fails the test at any change after which the port answers.
    fn must_stay_closed(&self, ip: IpAddr, port: &'static str) {
        self.cloud.after_change(move |cloud, change| {
            assert!(!Flow::to(ip, port).trace(cloud).is_served(), "{port} answers after {change:?}");
        });
    }

    /// `port` is written as in a file.
    fn answers(&self, ip: IpAddr, port: &str) -> bool {
        Flow::to(ip, port).trace(&self.cloud).is_served()
    }

    /// From now on, fails the test at any change after which the port does not answer.
    fn must_keep_answering(&self, ip: IpAddr, port: &'static str) {
        self.cloud.after_change(move |cloud, change| {
            assert!(Flow::to(ip, port).trace(cloud).is_served(), "{port} is down after {change:?}");
        });
    }
}
