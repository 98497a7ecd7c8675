//! Internal forwarding rules, anyone's, whose IP has no reservation.

use std::{collections::BTreeMap, net::IpAddr};

use super::{Checker, Remedy};
use crate::{
    audit::{Finding, FindingKind, Origin, SEVERAL_RULES, owners::reservation_of},
    compute::{ForwardingRule, Link, Resource, Scheme},
    ilb::observe::Owned,
    naming::derived_name,
    text::listed,
};

/// An IP, and its subnet.
type Place<'a> = (IpAddr, Option<&'a Link>);

impl Checker<'_> {
    /// One finding for each IP, which several rules may share.
    pub(super) fn unprotected(&self) -> Vec<Finding> {
        let ours = self
            .owners
            .balancers
            .iter()
            .flat_map(|owned| owned.parts.iter().map(|part| (Origin::of(owned.identity), *part)));
        let mut by_ip: BTreeMap<Place<'_>, (Origin, Vec<Link>)> = BTreeMap::new();
        for (origin, resource) in ours.chain(self.owners.others.iter().cloned()) {
            if let Resource::ForwardingRule(rule) = resource
                && let Some(ip) = rule.ip
                && is_internal(rule)
                && reservation_of(self.owners.snapshot, rule).is_none()
            {
                let place = (ip, rule.subnetwork.as_ref());
                by_ip.entry(place).or_insert((origin, Vec::new())).1.push(rule.link.clone());
            }
        }
        let finding = |(place @ (ip, _), (origin, rules)): (Place<'_>, (Origin, Vec<Link>))| {
            let users = listed(rules.iter().map(Link::describe));
            let detail = format!("no reservation protects {ip}, the IP of {users}");
            let balancer = self.owners.balancer_of(&rules[0]);
            let remedy = if rules.len() > 1 {
                Remedy::advice(SEVERAL_RULES)
            } else if let Some(remedy) = balancer.and_then(|owned| self.by_the_list(owned, false)) {
                remedy
            } else {
                self.protect(place, &rules, &origin, balancer)
            };
            self.finding(FindingKind::Unprotected, origin, rules, detail, remedy)
        };
        by_ip.into_iter().map(finding).collect()
    }

    fn protect(
        &self,
        place: Place<'_>,
        rules: &[Link],
        origin: &Origin,
        balancer: Option<&Owned<'_>>,
    ) -> Remedy {
        let snapshot = self.owners.snapshot;
        let rule = rules[0].name();
        // Kubernetes' own controllers delete the address that has their rule's name.
        let plain = (!matches!(origin, Origin::Kubernetes { .. })).then(|| rule.clone());
        let derived = (1..).map(|attempt| derived_name(&snapshot.region, rule, &format!("vip-{attempt}")));
        let free = plain.into_iter().chain(derived).find(|name| snapshot.address(name).is_none());
        let name = free.as_ref().unwrap_or(rule);
        match balancer {
            Some(owned) => Remedy::new(
                "apply its file again; or hold the IP, which leaves traffic alone",
                self.commands.protect(name, place, &rules[0], owned.identity),
            ),
            None => {
                let reserve = |advice| Remedy::new(advice, self.commands.reserve(name, place));
                let scheme = snapshot
                    .get::<ForwardingRule>(&rules[0])
                    .and_then(|rule| rule.load_balancing_scheme.as_ref());
                if scheme != Some(&Scheme::Internal) {
                    return reserve("reserve the IP, which leaves traffic alone");
                }
                let import = "to have lbaddr keep the IP, apply the entry that this prints, which leaves traffic alone";
                Remedy::new(import, self.commands.import(rule, &self.acting_owner()))
                    .or(reserve("or only reserve the IP, as your own"))
            }
        }
    }
}

fn is_internal(rule: &ForwardingRule) -> bool {
    matches!(rule.load_balancing_scheme, Some(Scheme::Internal | Scheme::InternalManaged))
}
