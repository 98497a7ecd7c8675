//! What one Service's endpoint groups need, judged from what is known of them. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    group_cache::{GroupCache, Groups, Location, VmNames},
    subset::{Machine, Machines},
};
use crate::compute::{Link, Scope};

/// The most backends that a load balancer sends traffic to without subsetting.
pub(crate) const MAX_VMS: usize = 250;
/// How many Nodes a Service of policy Cluster gets.
pub(crate) const NODES_FOR_CLUSTER: usize = 25;

#[derive(Debug, Default)]
pub(crate) struct GroupWork {
    /// Groups whose members must be read first.
    pub read: Vec<Link>,
    pub attach: BTreeMap<Link, VmNames>,
    /// Empty until the new backends have joined and one of those wanted takes traffic, unless those need the room.
    pub detach: BTreeMap<Link, VmNames>,
    /// Wanted VMs whose subnet must be looked up.
    pub unlocated: Machines,
    /// Wanted VMs for whose zone and subnet there is no group.
    pub ungrouped: Machines,
    /// Zones that cannot be reached, in which a wanted VM is not known to be attached.
    pub stalled_zones: BTreeSet<Scope>,
    /// Whether VMs are wanted, and none of them is attached.
    pub is_down: bool,
}

enum Placement<'a> {
    Attached,
    /// Nothing can be done until its zone's groups have been read.
    Undecided,
    Unlocated,
    Ungrouped,
    MissingFrom(&'a Link),
}

impl GroupWork {
    /// `in_sync` are the VMs that a running sync is attaching.
    pub(crate) fn of(wanted: &Machines, in_sync: &Machines, groups: &Groups, cache: &GroupCache) -> Self {
        let is_reachable = |link: &Link| !cache.unreachable.contains(link.scope());
        let mut needs = Self::default();
        let unknown = groups.iter().filter(|(_, group)| group.known().is_none());
        needs.read = unknown.map(|(link, _)| link.clone()).filter(is_reachable).collect();
        let mut room = MAX_VMS.saturating_sub(groups.values().map(|group| group.size()).sum::<usize>());
        let (mut may_be_served, mut is_joining, mut is_full) = (false, false, false);
        for machine in wanted {
            match placement(machine, groups, cache) {
                Placement::Attached if !in_sync.contains(machine) => may_be_served = true,
                placement if !is_reachable(&machine.link) => {
                    may_be_served |= !matches!(placement, Placement::MissingFrom(_) | Placement::Ungrouped);
                    needs.stalled_zones.insert(machine.link.scope().clone());
                }
                _ if in_sync.contains(machine) => is_joining = true,
                Placement::Attached | Placement::Undecided => (may_be_served, is_joining) = (true, true),
                _ if room == 0 => is_full = true,
                placement => {
                    (room, is_joining) = (room - 1, true);
                    match placement {
                        Placement::MissingFrom(group) => {
                            needs.attach.entry(group.clone()).or_default().insert(machine.link.name().clone())
                        }
                        Placement::Unlocated => needs.unlocated.insert(machine.clone()),
                        _ => needs.ungrouped.insert(machine.clone()),
                    };
                }
            }
        }
        needs.is_down = !wanted.is_empty() && !may_be_served;
        let takes_traffic = |machine: &Arc<Machine>| {
            groups.iter().any(|(link, group)| group.holds(link, &machine.link) && cache.is_in_service(link))
        };
        if is_full || !is_joining && (wanted.is_empty() || wanted.iter().any(takes_traffic)) {
            for (link, group) in groups.iter().filter(|(link, _)| is_reachable(link)) {
                let mut surplus = group.known().map(|members| members - &group.draining).unwrap_or_default();
                for machine in wanted.iter().filter(|machine| machine.link.scope() == link.scope()) {
                    surplus.remove(machine.link.name());
                }
                if !surplus.is_empty() {
                    needs.detach.insert(link.clone(), surplus);
                }
            }
        }
        needs
    }

    pub(crate) fn has_newcomers(&self) -> bool {
        !(self.attach.is_empty() && self.unlocated.is_empty() && self.ungrouped.is_empty())
    }

    /// Whether something must be read before all that is needed is known.
    pub(crate) fn is_undecided(&self) -> bool {
        !(self.read.is_empty() && self.unlocated.is_empty())
    }
}

fn placement<'a>(machine: &Machine, groups: &'a Groups, cache: &GroupCache) -> Placement<'a> {
    let (vm, name) = (&machine.link, machine.link.name());
    let mut in_zone = groups.iter().filter(|(link, _)| link.scope() == vm.scope());
    if let Some((link, _)) = in_zone.clone().find(|(_, group)| group.draining.contains(name)) {
        return Placement::MissingFrom(link);
    }
    if in_zone.clone().any(|(link, group)| group.holds(link, vm)) {
        return Placement::Attached;
    }
    if in_zone.clone().any(|(_, group)| group.known().is_none()) {
        return Placement::Undecided;
    }
    let Some(Location::In(interfaces)) = cache.location(vm) else { return Placement::Unlocated };
    let fitting =
        in_zone.find(|(_, group)| interfaces.iter().any(|(_, subnet)| group.subnet.as_ref() == Some(subnet)));
    fitting.map_or(Placement::Ungrouped, |(link, _)| Placement::MissingFrom(link))
}

/// False once the VM is known to be missing, or to be outside the network of the Service's groups.
pub(crate) fn is_usable(machine: &Machine, groups: &Groups, cache: &GroupCache) -> bool {
    match cache.location(&machine.link) {
        None => true,
        Some(Location::Missing) => false,
        Some(Location::In(interfaces)) => {
            let fits = |network: &Link| groups.values().any(|group| group.network.as_ref() == Some(network));
            groups.is_empty() || interfaces.iter().any(|(network, _)| fits(network))
        }
    }
}
