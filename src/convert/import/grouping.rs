//! Decides which forwarding rules make up one load balancer. No I/O.

use std::{collections::HashMap, net::IpAddr};

use super::{live::Frontend, settings};
use crate::compute::{IpFamily, IpProtocol, Link, ResourceName};

/// Rules that one entry can describe: at most one IP of each family, and one set of backends and settings.
pub(super) struct Balancer<'a> {
    /// Never empty. IPv4 comes before IPv6, and TCP before UDP.
    pub frontends: Vec<Frontend<'a>>,
}

impl<'a> Balancer<'a> {
    pub(super) fn first(&self) -> &Frontend<'a> {
        &self.frontends[0]
    }

    pub(super) fn rule_names(&self) -> impl Iterator<Item = &ResourceName> {
        self.frontends.iter().map(|frontend| frontend.rule.link.name())
    }

    fn takes(&self, new: &Frontend<'_>) -> bool {
        let fits = |old: &Frontend<'_>| {
            old.rule.subnetwork == new.rule.subnetwork
                && old.kubernetes_service() == new.kubernetes_service()
                && (old.ip == new.ip || IpFamily::of(old.ip) != IpFamily::of(new.ip))
                && (old.service.link == new.service.link || are_twins(old, new))
        };
        self.frontends.iter().all(fits)
    }
}

/// Whether two backend services differ only in their protocol, as those of one entry do.
fn are_twins(one: &Frontend<'_>, other: &Frontend<'_>) -> bool {
    let backends = |frontend| (settings::groups(frontend, false), settings::balancing(frontend));
    one.rule.protocol != other.rule.protocol
        && ![one, other].iter().any(|frontend| frontend.has_all_protocols())
        && one.rule.allow_global_access == other.rule.allow_global_access
        && backends(one) == backends(other)
        && one.check.effective_port() == other.check.effective_port()
        && settings::probe(one.check) == settings::probe(other.check)
}

#[derive(PartialEq, Eq, Hash)]
enum Bond<'a> {
    Ip(IpAddr),
    Service(&'a Link),
}

/// A rule joins a balancer with which it shares its IP or its backend service, if it fits there.
pub(super) fn balancers(mut frontends: Vec<Frontend<'_>>) -> Vec<Balancer<'_>> {
    frontends
        .sort_by_key(|frontend| (IpFamily::of(frontend.ip), frontend.rule.protocol == Some(IpProtocol::Udp)));
    let mut balancers: Vec<Balancer<'_>> = Vec::new();
    let mut bonded: HashMap<Bond<'_>, Vec<usize>> = HashMap::new();
    for frontend in frontends {
        let bonds = [Bond::Ip(frontend.ip), Bond::Service(&frontend.service.link)];
        let mut candidates = bonds.iter().filter_map(|bond| bonded.get(bond)).flatten().copied();
        let index = candidates.find(|index| balancers[*index].takes(&frontend)).unwrap_or(balancers.len());
        bonds.into_iter().for_each(|bond| bonded.entry(bond).or_default().push(index));
        match balancers.get_mut(index) {
            Some(balancer) => balancer.frontends.push(frontend),
            None => balancers.push(Balancer { frontends: vec![frontend] }),
        }
    }
    balancers
}
