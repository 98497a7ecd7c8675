//! What goes wrong around a run: failed calls, a killed process, and people who delete things.

use std::time::Duration;

use lbaddr::compute::{
    BackendService, ComputeService, EndpointGroup, Filter, Firewall, ForwardingRule, Kind,
};
use lbaddr_fakes::Fault;
use rand::{RngExt, seq::IndexedRandom};

use super::{balancer::Balancer, world::World};
use crate::support::SECOND;

/// How long a process that is not killed may take.
pub(super) const LONG_LIFE: Duration = Duration::from_secs(600);

impl World {
    /// Arms faults among the next `calls` calls, and returns how long the process has to live.
    pub(super) fn arm_faults(&mut self, calls: usize) -> Duration {
        let faults: Vec<_> = (0..self.rng.random_range(0..=2))
            .map(|_| (self.rng.random_range(0..calls), Fault::ALL.choose(&mut self.rng).unwrap().clone()))
            .collect();
        let life =
            if self.rng.random_bool(0.4) { self.rng.random_range(0..12) * SECOND / 2 } else { LONG_LIFE };
        self.tell(format!("  {faults:?}, dies after {life:?}"));
        faults.into_iter().for_each(|(call, fault)| self.cloud.fail_call(call, fault));
        life
    }

    /// What the manual asks for between an unfinished run and a different request.
    pub(super) async fn wait_a_minute(&mut self) {
        tokio::time::sleep(60 * SECOND).await;
        self.promises.settle();
    }

    /// A stated limit: a group that no service has is found only by a listing.
    pub(super) async fn wait_until_idle_groups_are_listed(&mut self) {
        let backends = self.cloud.all::<BackendService>().into_iter().flat_map(|service| service.backends);
        let used = Vec::from_iter(backends.filter_map(|backend| backend.group));
        let listed =
            self.cloud.list(&Kind::EndpointGroup, &self.cloud.region(), &Filter::all()).await.unwrap();
        let is_hidden = |group: &EndpointGroup| {
            !used.contains(&group.link) && listed.iter().all(|listed| *listed.link() != group.link)
        };
        if self.cloud.all::<EndpointGroup>().iter().any(is_hidden) {
            self.tell("  listings catch up".into());
            tokio::time::sleep(10 * SECOND).await;
        }
    }

    /// The next command comes at once, or when lagging listings have caught up in part or in full.
    pub(super) async fn pause(&mut self) {
        let seconds = *[0, 0, 2, 10].choose(&mut self.rng).unwrap();
        self.tell(format!("  {seconds} s pass"));
        tokio::time::sleep(seconds * SECOND).await;
    }

    pub(super) async fn maybe_delete_something_by_hand(&mut self) {
        if !self.rng.random_bool(0.12) {
            return;
        }
        let rules = self.cloud.all::<ForwardingRule>().into_iter().map(|rule| rule.link);
        let firewalls = self.cloud.all::<Firewall>().into_iter().map(|firewall| firewall.link);
        if let Some(link) = Vec::from_iter(rules.chain(firewalls)).choose(&mut self.rng) {
            self.tell(format!("  {link} is deleted by hand"));
            let rule = self.cloud.find::<ForwardingRule>(link);
            // The cloud keeps a rule that a route or an attachment names.
            if self.cloud.remove(link).is_err() {
                return;
            }
            // A stated limit: until listings catch up, only its rule tells that a balancer has borrowed an address.
            let is_on_it = |balancer: &&Balancer| {
                rule.iter().flat_map(|rule| rule.ip).any(|ip| balancer.ips.contains(&ip))
            };
            let on_it = Vec::from_iter(self.balancers.iter().filter(is_on_it));
            if on_it.len() > 1 || on_it.iter().any(|balancer| balancer.wish.address.is_some()) {
                tokio::time::sleep(10 * SECOND).await;
            }
        }
    }
}
