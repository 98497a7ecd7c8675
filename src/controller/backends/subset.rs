//! Which of the candidates a Service gets as backends. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    compute::{Kind, Link, ProjectId, ResourceName, Scope},
    controller::service::Key,
    ilb::{Backends, Vm},
    naming::short_hash,
};

/// A Node's VM.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Machine {
    pub link: Link,
    pub vm: Vm,
    seed: u64,
    zone_seed: u64,
}

pub(crate) type Machines = BTreeSet<Arc<Machine>>;

pub(crate) fn as_backends(machines: &Machines) -> Backends {
    Backends::instances(machines.iter().map(|machine| machine.vm.clone()))
}

impl Machine {
    pub(crate) fn new(project: &ProjectId, zone: ResourceName, name: ResourceName) -> Self {
        Self {
            seed: seed(&format!("{zone}/{name}")),
            zone_seed: seed(zone.as_str()),
            vm: Vm::new(zone.clone(), name.clone()),
            link: Link::new(project.clone(), Scope::Zone(zone), Kind::Instance, name),
        }
    }
}

/// The machines that may be chosen, by zone and name.
#[derive(Default)]
pub(crate) struct Candidates(BTreeMap<Scope, BTreeMap<ResourceName, Arc<Machine>>>);

impl<'a> FromIterator<&'a Arc<Machine>> for Candidates {
    fn from_iter<I: IntoIterator<Item = &'a Arc<Machine>>>(machines: I) -> Self {
        let mut zones = Self::default();
        for machine in machines {
            let zone = zones.0.entry(machine.link.scope().clone()).or_default();
            zone.insert(machine.link.name().clone(), machine.clone());
        }
        zones
    }
}

/// How firmly a machine has its place, firmest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tenure {
    Attached,
    ChosenEarlier,
    Newcomer,
}

/// What a choice starts from.
pub(crate) struct Incumbents<'a> {
    /// The zone and name of each VM that the cloud has in the Service's groups.
    pub attached: Vec<(&'a Scope, &'a ResourceName)>,
    pub chosen_earlier: &'a Machines,
}

impl Candidates {
    pub(crate) fn len(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    pub(crate) fn contains(&self, machine: &Machine) -> bool {
        self.0.get(machine.link.scope()).is_some_and(|zone| zone.contains_key(machine.link.name()))
    }

    /// Takes one machine from each zone, then the incumbents, then newcomers from the zones that have fewest.
    ///
    /// Newcomers are ranked by a hash of machine and Service, so Services spread over all the Nodes.
    pub(crate) fn choose(
        &self,
        service: &Key,
        limit: usize,
        incumbents: &Incumbents<'_>,
        is_usable: impl Fn(&Machine) -> bool,
    ) -> Machines {
        let service = seed(&service.to_string());
        let earlier =
            incumbents.chosen_earlier.iter().map(|machine| (machine.link.scope(), machine.link.name()));
        let claims = earlier
            .map(|place| (place, Tenure::ChosenEarlier))
            .chain(incumbents.attached.iter().map(|place| (*place, Tenure::Attached)));
        let mut claims: BTreeMap<_, _> = claims.collect();
        let find = |zone, name| self.0.get(zone)?.get(name).filter(|machine| is_usable(machine));
        claims.retain(|(zone, name), _| find(*zone, *name).is_some());

        let mut turns = Vec::new();
        for (zone, machines) in &self.0 {
            let score = |machine: &Machine| mix(service ^ machine.seed);
            let here = claims.iter().filter(|((its_zone, _), _)| *its_zone == zone);
            let mut ranked: Vec<_> =
                here.filter_map(|((_, name), claim)| Some((*claim, machines.get(*name)?))).collect();
            if ranked.is_empty() || claims.len() < limit {
                let mut best: Vec<_> = machines.values().filter(|machine| is_usable(machine)).collect();
                if best.len() > limit {
                    best.select_nth_unstable_by_key(limit, |machine| score(machine));
                    best.truncate(limit);
                }
                best.retain(|machine| !claims.contains_key(&(zone, machine.link.name())));
                ranked.extend(best.into_iter().map(|machine| (Tenure::Newcomer, machine)));
            }
            ranked.sort_by_cached_key(|(claim, machine)| {
                (*claim, !incumbents.chosen_earlier.contains(*machine), score(machine))
            });
            turns.extend(ranked.into_iter().enumerate().map(|(round, (claim, machine))| {
                ((round > 0, claim, round, mix(service ^ machine.zone_seed)), machine)
            }));
        }
        turns.sort_unstable();
        turns.into_iter().take(limit).map(|(_, machine)| machine.clone()).collect()
    }
}

/// Not the standard hasher, which may change with the compiler.
fn seed(text: &str) -> u64 {
    u64::from_str_radix(&short_hash(text, 8), 16).unwrap_or_default()
}

/// SplitMix64's finalizer.
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::samples::region;

    fn machines(zones: &[(char, usize)]) -> Machines {
        let machine = |zone, number| {
            let (zone, name) = (format!("us-central1-{zone}"), format!("{zone}{number}"));
            Arc::new(Machine::new(region().project(), zone.parse().unwrap(), name.parse().unwrap()))
        };
        zones.iter().flat_map(|&(zone, count)| (0..count).map(move |number| machine(zone, number))).collect()
    }

    /// The choice of a leader that knows only what is attached.
    fn choose(service: usize, all: &Machines, attached: &Machines) -> Machines {
        let key = Key { namespace: "shop".into(), name: format!("web-{service}") };
        let attached = attached.iter().map(|machine| (machine.link.scope(), machine.link.name())).collect();
        let incumbents = Incumbents { attached, chosen_earlier: &Machines::new() };
        Candidates::from_iter(all).choose(&key, 25, &incumbents, |_| true)
    }

    fn first_choice(service: usize, all: &Machines) -> Machines {
        choose(service, all, &Machines::new())
    }

    fn per_zone(chosen: &Machines) -> [usize; 3] {
        let count =
            |zone| chosen.iter().filter(|machine| machine.link.name().as_str().starts_with(zone)).count();
        ['a', 'b', 'c'].map(count)
    }

    #[test]
    fn a_subset_is_spread_over_zones_and_filled_from_the_larger_ones() {
        assert_eq!(per_zone(&first_choice(0, &machines(&[('a', 100), ('b', 40), ('c', 3)]))), [11, 11, 3]);
    }

    #[test]
    fn the_first_choice_is_frozen() {
        let all = machines(&[('a', 14), ('b', 14)]);
        let left_out = &all - &first_choice(0, &all);
        assert_eq!(
            Vec::from_iter(left_out.iter().map(|machine| machine.link.name().as_str())),
            ["a7", "b1", "b3"]
        );
    }

    #[test]
    fn all_nodes_get_a_share_of_the_services() {
        let all = machines(&[('a', 150), ('b', 150)]);
        assert_eq!(Machines::from_iter((0..200).flat_map(|service| first_choice(service, &all))), all);
    }

    #[test]
    fn new_nodes_evict_nobody_except_one_to_cover_a_new_zone() {
        for service in 0..20 {
            let before = first_choice(service, &machines(&[('a', 40), ('b', 8)]));
            assert_eq!(choose(service, &machines(&[('a', 40), ('b', 38)]), &before), before);
            let after = choose(service, &machines(&[('a', 40), ('b', 38), ('c', 30)]), &before);
            assert_eq!((per_zone(&after), (&before - &after).len()), ([16, 8, 1], 1));
        }
    }

    #[test]
    fn a_gap_is_filled_from_the_zone_that_has_fewest() {
        let before = first_choice(0, &machines(&[('a', 40), ('b', 8)]));
        let mut all = machines(&[('a', 40), ('b', 38)]);
        all.remove(before.first().unwrap());
        let after = choose(0, &all, &before);
        assert_eq!((per_zone(&after), (&after - &before).len()), ([16, 9, 0], 1));
    }

    #[test]
    fn too_many_members_are_thinned_evenly() {
        let all = machines(&[('a', 100), ('b', 100), ('c', 5)]);
        assert_eq!(per_zone(&choose(0, &all, &all)), [10, 10, 5]);
    }
}
