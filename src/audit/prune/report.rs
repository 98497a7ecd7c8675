//! What a prune would do, or did.

use std::{collections::BTreeMap, net::IpAddr};

use crate::{
    audit::{Item, Outcome, Reason, Sweep},
    compute::{ProjectId, Region, ResourceName},
};

/// What a prune would do, or did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prune {
    /// The unwanted load balancers, by region and name. One that is only a retained address is left out.
    pub balancers: Vec<Pruned>,
    /// Projects that were not searched, though firewall rules show that the owner has load balancers there.
    pub unsearched: Vec<ProjectId>,
    /// The reads that were denied, each as a sentence. Nothing that is deleted depends on them.
    pub denied: Vec<String>,
    pub(super) sweeps: BTreeMap<Region, Sweep>,
}

/// One load balancer that the files no longer have.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Pruned {
    /// Where it is.
    pub region: Region,
    /// Its name.
    pub name: ResourceName,
    /// Its parts. What is to be deleted comes first, each after its users.
    pub resources: Vec<Item>,
}

impl Prune {
    pub(super) fn new(sweeps: BTreeMap<Region, Sweep>, unsearched: Vec<ProjectId>) -> Self {
        let mut parts: BTreeMap<(&Region, ResourceName), Vec<Item>> = BTreeMap::new();
        for (region, sweep) in &sweeps {
            for item in sweep.resources.iter().filter(|item| !is_spared_as(item, Reason::NotCovered)) {
                if let Ok(name) = item.service.as_str().parse() {
                    parts.entry((region, name)).or_default().push(item.clone());
                }
            }
        }
        parts.retain(|_, parts| !parts.iter().all(|item| is_spared_as(item, Reason::Retained)));
        let pruned = |((region, name), resources)| Pruned { region: Region::clone(region), name, resources };
        let balancers = parts.into_iter().map(pruned).collect();
        let mut denied: Vec<String> = sweeps.values().flat_map(|sweep| sweep.denied.clone()).collect();
        denied.sort_unstable();
        denied.dedup();
        Self { balancers, unsearched, denied, sweeps }
    }

    /// Whether there is nothing, or nothing more, to delete.
    pub fn is_empty(&self) -> bool {
        self.balancers.iter().all(|balancer| balancer.planned().next().is_none())
    }
}

impl Pruned {
    /// The parts that are to be deleted.
    pub fn planned(&self) -> impl Iterator<Item = &Item> {
        self.resources.iter().filter(|item| item.outcome == Outcome::Planned)
    }

    /// The IPs of the rules and addresses that are to be deleted, or were.
    pub fn gives_up(&self) -> Vec<IpAddr> {
        let going =
            self.resources.iter().filter(|item| matches!(item.outcome, Outcome::Planned | Outcome::Deleted));
        let mut ips: Vec<IpAddr> = going.filter_map(|item| item.ip).collect();
        ips.sort_unstable();
        ips.dedup();
        ips
    }
}

pub(super) fn is_spared_as(item: &Item, why: Reason) -> bool {
    matches!(item.outcome, Outcome::Spared { reason, .. } if reason == why)
}
