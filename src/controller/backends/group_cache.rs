//! What one leader has learned of its endpoint groups and of the VMs. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::time::Instant;

use crate::{
    compute::{Backend, EndpointGroup, Instance, Kind, Link, Resource, ResourceId, ResourceName, Scope},
    controller::service::{Key, Translator},
    ilb::model::Record,
};

pub(crate) type VmNames = BTreeSet<ResourceName>;
pub(crate) type Groups = BTreeMap<Link, Group>;

/// Orders what the cache is told, so that a slow read cannot overwrite what a later write has shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Revision(u64);

pub(crate) struct Group {
    id: Option<ResourceId>,
    pub subnet: Option<Link>,
    pub network: Option<Link>,
    pub members: Members,
    /// Members whose detach is running.
    pub draining: VmNames,
    /// Since when it has been empty, with no write running.
    pub empty_since: Option<Instant>,
    /// As it was last listed, for when its members are not known.
    size: usize,
    running_writes: usize,
    changed: Revision,
    read: Revision,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Members {
    Known(VmNames),
    /// This leader has only seen the group listed.
    Unread,
    /// They were known, and something has shown that they may have changed.
    Stale,
}

impl Group {
    pub(crate) fn known(&self) -> Option<&VmNames> {
        if let Members::Known(names) = &self.members { Some(names) } else { None }
    }

    /// Whether it is known to have `vm`. `link` is its own.
    pub(crate) fn holds(&self, link: &Link, vm: &Link) -> bool {
        link.scope() == vm.scope() && self.known().is_some_and(|members| members.contains(vm.name()))
    }

    pub(crate) fn size(&self) -> usize {
        self.known().map_or(self.size, VmNames::len)
    }
}

/// Where a VM is.
pub(crate) enum Location {
    /// The network and subnet of each interface.
    In(Vec<(Link, Link)>),
    Missing,
}

/// The Service that has taken over a group, whatever the group's marker says.
struct Adoption {
    service: Key,
    group: Option<ResourceId>,
    seen: Revision,
}

#[derive(Default)]
pub(crate) struct GroupCache {
    groups: HashMap<Key, Groups>,
    service_of: HashMap<Link, Key>,
    /// The groups that a backend service has been seen to have.
    in_service: HashSet<Link>,
    adoptions: HashMap<Link, Adoption>,
    /// When a group last turned out to be as this leader did not make it.
    pub last_foreign_change: Option<Instant>,
    vms: HashMap<Link, Location>,
    pub unreachable: BTreeSet<Scope>,
    /// Whether all groups have been listed once, so that a Service with none here has none.
    pub is_listed: bool,
    changed: HashSet<Key>,
    revision: Revision,
}

#[derive(Clone, Default)]
pub(crate) struct SharedCache(Arc<Mutex<GroupCache>>);

impl SharedCache {
    pub(crate) fn lock(&self) -> MutexGuard<'_, GroupCache> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What is known.
impl GroupCache {
    pub(crate) fn groups(&self, service: &Key) -> &Groups {
        static NONE: Groups = Groups::new();
        self.groups.get(service).unwrap_or(&NONE)
    }

    pub(crate) fn members(&self, group: &Link) -> Option<&VmNames> {
        self.groups(self.service_of.get(group)?).get(group)?.known()
    }

    pub(crate) fn is_in_service(&self, group: &Link) -> bool {
        self.in_service.contains(group)
    }

    pub(crate) fn location(&self, vm: &Link) -> Option<&Location> {
        self.vms.get(vm)
    }

    /// The Services whose groups have changed since the last call.
    pub(crate) fn take_changed(&mut self) -> HashSet<Key> {
        mem::take(&mut self.changed)
    }

    /// One in `turns` of the groups that have members: those that were read longest ago.
    pub(crate) fn least_recently_read(&self, turns: usize) -> Vec<Link> {
        let all = self.groups.values().flatten().filter(|(link, group)| {
            group.known().is_some_and(|members| !members.is_empty())
                && !self.unreachable.contains(link.scope())
        });
        let by_age: BTreeSet<_> = all.map(|(link, group)| (group.read, link)).collect();
        by_age.iter().take(by_age.len().div_ceil(turns)).map(|(_, link)| (*link).clone()).collect()
    }
}

/// What is learned.
impl GroupCache {
    /// Take one before a read, and pass it in with the result.
    pub(crate) fn revision(&mut self) -> Revision {
        self.revision.0 += 1;
        self.revision
    }

    /// A group that was listed, read or inserted. A size that does not fit its known members makes them stale.
    pub(crate) fn see_group(&mut self, found: &EndpointGroup, translator: &Translator, asked: Revision) {
        let adoption = self.adoptions.get(&found.link).filter(|adoption| adoption.group == found.id);
        let known = self.service_of.get(&found.link).or(adoption.map(|adoption| &adoption.service));
        let marked_for = || translator.service_of(&found.clone().into());
        let Some(service) = known.cloned().or_else(marked_for) else { return };
        let size = found.size as usize;
        let group =
            self.groups.entry(service.clone()).or_default().entry(found.link.clone()).or_insert(Group {
                id: None,
                subnet: found.subnetwork.clone(),
                network: found.network.clone(),
                members: Members::Unread,
                draining: VmNames::new(),
                empty_since: None,
                size,
                running_writes: 0,
                changed: asked,
                read: asked,
            });
        let has_other_size = group.changed <= asked && group.running_writes == 0 && group.size() != size;
        group.id = found.id;
        let is_first_sight = self.service_of.insert(found.link.clone(), service).is_none();
        if has_other_size || is_first_sight && found.id.is_some() {
            self.last_foreign_change = Some(Instant::now());
        }
        if is_first_sight || has_other_size {
            self.change(&found.link, |group| {
                group.size = size;
                match group.members {
                    Members::Unread if size == 0 => group.members = Members::Known(VmNames::new()),
                    Members::Unread => {}
                    _ => group.members = Members::Stale,
                }
            });
        }
    }

    /// A health check that was listed, read or inserted. Its record names the groups that came with a move.
    pub(crate) fn see_check(&mut self, check: &Resource, translator: &Translator, asked: Revision) {
        // Few have any, and parsing them all would slow a resync.
        if !check.description().contains(Kind::EndpointGroup.as_str()) {
            return;
        }
        let Some(service) = translator.service_of(check) else { return };
        for part in &Record::parse(check.description()).adopted {
            if let Some(link) = part.link(&translator.region)
                && *link.kind() == Kind::EndpointGroup
                && self.adoptions.get(&link).is_none_or(|last| last.seen <= asked)
            {
                self.adopt(link, Adoption { service: service.clone(), group: part.id(), seen: asked });
            }
        }
    }

    fn adopt(&mut self, link: Link, adoption: Adoption) {
        let former = self.service_of.get(&link).filter(|former| **former != adoption.service);
        let is_that_group =
            |former| self.groups(former).get(&link).is_some_and(|group| group.id == adoption.group);
        if former.is_some_and(is_that_group)
            && let Some(group) = self.take(&link)
        {
            self.groups.entry(adoption.service.clone()).or_default().insert(link.clone(), group);
            self.service_of.insert(link.clone(), adoption.service.clone());
            self.changed.insert(adoption.service.clone());
        }
        self.adoptions.insert(link, adoption);
    }

    /// A listing of all groups: those that it lacks are gone.
    pub(crate) fn see_all(&mut self, listed: &HashSet<&Link>, asked: Revision) {
        let gone = self.groups.values().flatten().filter(|(link, group)| {
            group.changed < asked && !listed.contains(link) && !self.unreachable.contains(link.scope())
        });
        for link in gone.map(|(link, _)| link.clone()).collect::<Vec<_>>() {
            self.remove(&link);
        }
        self.is_listed = true;
    }

    pub(crate) fn see_backends(&mut self, backends: &[Backend]) {
        for group in backends.iter().flat_map(|backend| &backend.group) {
            if self.in_service.insert(group.clone()) {
                self.changed.extend(self.service_of.get(group).cloned());
            }
        }
    }

    pub(crate) fn remove(&mut self, group: &Link) {
        self.in_service.remove(group);
        self.adoptions.remove(group);
        self.take(group);
    }

    fn take(&mut self, link: &Link) -> Option<Group> {
        let service = self.service_of.remove(link)?;
        let group = self.groups.get_mut(&service).and_then(|groups| groups.remove(link));
        if self.groups(&service).is_empty() {
            self.groups.remove(&service);
        }
        self.changed.insert(service);
        group
    }

    pub(crate) fn see_members(&mut self, group: &Link, members: VmNames, asked: Revision) {
        if self.members(group).is_some_and(|known| *known != members) {
            self.last_foreign_change = Some(Instant::now());
        }
        self.change(group, |group| {
            if group.changed <= asked {
                (group.members, group.read) = (Members::Known(members), asked);
            }
        });
    }

    pub(crate) fn begin_write(&mut self, group: &Link, write: &MemberWrite) {
        self.change(group, |group| {
            group.running_writes += 1;
            if !write.is_attach {
                group.draining.extend(write.names.iter().cloned());
            }
        });
    }

    pub(crate) fn end_write(&mut self, group: &Link, write: &MemberWrite, has_succeeded: bool) {
        self.change(group, |group| {
            group.running_writes = group.running_writes.saturating_sub(1);
            // An attach cancels a drain. Where the two overlap, only the cloud knows which has won.
            let was_overtaken = !write.is_attach && !write.names.is_subset(&group.draining);
            group.draining.retain(|name| !write.names.contains(name));
            match (&mut group.members, has_succeeded && !was_overtaken) {
                (Members::Known(members), true) if write.is_attach => {
                    members.extend(write.names.iter().cloned())
                }
                (Members::Known(members), true) => members.retain(|name| !write.names.contains(name)),
                (members, _) => *members = Members::Stale,
            }
        });
    }

    fn change(&mut self, link: &Link, change: impl FnOnce(&mut Group)) {
        let revision = self.revision();
        let Some(service) = self.service_of.get(link) else { return };
        let Some(group) = self.groups.get_mut(service).and_then(|groups| groups.get_mut(link)) else {
            return;
        };
        change(group);
        group.changed = revision;
        let is_empty = group.running_writes == 0 && group.known().is_some_and(VmNames::is_empty);
        group.empty_since = is_empty.then(|| group.empty_since.unwrap_or_else(Instant::now));
        self.changed.insert(service.clone());
    }

    pub(crate) fn see_vm(&mut self, vm: &Link, found: Option<&Instance>) {
        let location = found.map_or(Location::Missing, |found| {
            let interfaces = found.network_interfaces.iter();
            Location::In(
                interfaces.filter_map(|nic| nic.network.clone().zip(nic.subnetwork.clone())).collect(),
            )
        });
        self.vms.insert(vm.clone(), location);
    }

    pub(crate) fn forget_location(&mut self, vm: &Link) {
        self.vms.remove(vm);
    }

    /// Keeps the locations of these VMs, if they were found. One that was missing may have been made since.
    pub(crate) fn retain_locations(&mut self, vms: &HashSet<Link>) {
        self.vms.retain(|vm, location| matches!(location, Location::In(_)) && vms.contains(vm));
    }

    /// A VM that is deleted leaves its groups, so one that may be new is looked for again.
    pub(crate) fn forget_vm(&mut self, vm: &Link) {
        self.forget_location(vm);
        let holders = self.groups.values().flatten().filter(|(link, group)| group.holds(link, vm));
        for link in holders.map(|(link, _)| link.clone()).collect::<Vec<_>>() {
            self.change(&link, |group| group.members = Members::Stale);
        }
    }

    /// Has the Service's members read again. Another cluster may have exchanged them for as many others, which no
    /// listing would show.
    pub(crate) fn forget_members(&mut self, service: &Key) {
        for link in Vec::from_iter(self.groups(service).keys().cloned()) {
            self.change(&link, |group| group.members = Members::Stale);
        }
    }
}

/// An attach or a detach.
pub(crate) struct MemberWrite {
    pub names: VmNames,
    pub is_attach: bool,
}
