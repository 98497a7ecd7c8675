//! Other people: those who point a route or an attachment at a balancer, and another owner who wants it.

use lbaddr::{
    compute::{ForwardingRule, NextHop, Resource},
    ilb::{Error, Retention, Spec},
};
use lbaddr_fakes::sample;
use rand::{RngExt, seq::IndexedRandom};

use super::{project::NAT_SUBNET, tally::Seen, world::World};
use crate::{support::*, wish::provisioner, wish_parts::parts_of};

impl World {
    /// While something points at one of its rules, a balancer is edited, or is to go and must be spared whole.
    pub(super) async fn work_around_a_referrer(&mut self) {
        self.wait_a_minute().await;
        let index = self.rng.random_range(0..self.balancers.len());
        let wish = self.balancers[index].wish;
        let rules = parts_of::<ForwardingRule>(&self.cloud, wish.name);
        let Some(rule) = rules.choose(&mut self.rng) else { return };
        let referrer: Resource = match self.rng.random_range(0..3) {
            0 => sample::route("egress", NextHop::Ip(rule.ip.unwrap())).into(),
            1 => sample::route("egress", NextHop::Rule(rule.link.clone())).into(),
            _ => sample::service_attachment("psc", &rule.link, NAT_SUBNET).into(),
        };
        // The samples are for IPv4 in the default network, and the cloud takes no attachment for all protocols.
        let is_plain = rule.ip.unwrap().is_ipv4() && rule.network == sample::firewall("any").network;
        let Some(Ok(referrer)) = is_plain.then(|| self.cloud.add(referrer)) else { return };
        self.tell(format!("{} points at {}", referrer.link(), rule.link));
        self.wait_a_minute().await;

        let links = |world: &Self| {
            Vec::from_iter(
                parts_of(&world.cloud, wish.name).iter().map(|part: &Resource| part.link().clone()),
            )
        };
        let before = links(self);
        match self.rng.random_range(0..3) {
            0 => self.edit().await,
            choice => {
                if choice == 1 {
                    let result = self.run_delete(&[wish], Retention::Delete).await.remove(0);
                    assert!(matches!(result, Err(Error::Referenced { .. })), "{result:?}");
                } else {
                    let way = self.prune_or_sweep();
                    self.remove_without(index, way).await.unwrap();
                }
                assert_eq!(links(self), before);
                self.tally.count(Seen::SparedForReferrer, true);
            }
        }
        self.cloud.remove(referrer.link()).unwrap();
        self.wait_a_minute().await;
    }

    /// No wish gives anything away, so no flag gets another owner a balancer or an address.
    pub(super) async fn let_a_colleague_reach_in(&mut self) {
        let name = self.balancers.choose(&mut self.rng).unwrap().wish.name;
        let key = ["movedFrom", "address"].choose(&mut self.rng).unwrap();
        let file = format!(
            "{{name: intruder, {key}: {name}, ports: [6000], sourceRanges: 0.0.0.0/0, backends: {{instances: []}}}}"
        );
        self.tell(format!("another owner applies {file}"));
        let (colleague, spec) = (
            provisioner(&self.cloud).owner(parse("platform")).build(),
            Spec::parse(file.as_bytes()).unwrap().remove(0),
        );
        let error = without_steps(&self.cloud, colleague.ensure(&spec)).await.unwrap_err();
        self.tally
            .count(Seen::RefusedColleague, matches!(error, Error::NotGiven { .. } | Error::NotShared { .. }));
    }
}
