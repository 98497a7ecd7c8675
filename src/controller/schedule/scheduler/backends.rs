//! How backends follow Nodes and endpoints: by single calls, or by a sync when a group must be made.

use std::mem;

use k8s_openapi::api::{core::v1::Node, discovery::v1::EndpointSlice};
use tokio::time::Instant;

use super::{Entry, Scheduler};
use crate::{
    compute::{Link, Priority},
    controller::{
        backends::{
            Candidates, Change, Group, GroupCache, GroupWork, Incumbents, Location, MAX_VMS, Machine,
            Machines, Members, NODES_FOR_CLUSTER, is_usable,
        },
        kube::Seen,
        schedule::queue::Started,
        service::{Key, Problem, Reason, is_local},
        sync::{Verb, Work, ZonalJob, ZonalTask},
    },
};

/// One failure is ordinary: a VM that is deleted leaves its groups before we detach it.
const FAILURES_TO_REPORT: u32 = 2;

impl Scheduler {
    pub(crate) fn see_node(&mut self, seen: Seen<Node>) {
        match seen {
            Seen::Put(node) => match self.nodes.put(&node, &self.translator.region) {
                Change::None => return,
                Change::Eligibility => {}
                Change::Vm(vm) => self.cache.lock().forget_vm(&vm),
            },
            Seen::Deleted(node) => self.nodes.remove(&Key::of(&node)),
            Seen::Listed(keys) => self.nodes.retain(&keys),
        }
        self.nodes_changed = true;
    }

    pub(crate) fn see_slice(&mut self, seen: Seen<EndpointSlice>) {
        let services = match seen {
            Seen::Put(slice) => self.endpoints.put(slice),
            Seen::Deleted(slice) => Vec::from_iter(self.endpoints.remove(&Key::of(&slice))),
            Seen::Listed(keys) => self.endpoints.retain(&keys),
        };
        let is_followed = |key: &Key| self.entries.get(key).is_some_and(|entry| is_local(&entry.service));
        self.stale.extend(services.into_iter().filter(is_followed));
    }

    /// Takes in the changes to Nodes since the last call. They concern every Service, so they are batched.
    pub(crate) fn apply_node_changes(&mut self) {
        let has_lost_changed = self.nodes.update_lost();
        if !mem::take(&mut self.nodes_changed) && !has_lost_changed {
            return;
        }
        self.cluster_candidates = self.nodes.for_cluster();
        for (key, entry) in &mut self.entries {
            entry.backends.is_changing |= self.has_listed_services && !is_local(&entry.service);
            self.stale.insert(key.clone());
        }
    }

    /// Queues what the groups need after whatever has changed since the last call.
    pub(crate) fn follow_backends(&mut self, now: Instant) {
        let shared = self.cache.clone();
        let mut cache = shared.lock();
        self.stale.extend(cache.take_changed());
        if (self.has_listed_groups, &self.unreachable) != (cache.is_listed, &cache.unreachable) {
            (self.has_listed_groups, self.unreachable) = (cache.is_listed, cache.unreachable.clone());
            self.stale.extend(self.entries.keys().cloned());
        }
        for key in mem::take(&mut self.stale) {
            self.follow(&key, &cache, now);
        }
    }

    fn follow(&mut self, key: &Key, cache: &GroupCache, now: Instant) {
        let Some(entry) = self.entries.get(key).filter(|entry| entry.state.is_ours_to_serve()) else {
            return;
        };
        let (groups, is_published) = (cache.groups(key), entry.is_published());
        if groups.is_empty() && is_published && !cache.is_listed {
            return;
        }
        let wanted = self.choose(key, entry, cache);
        let has_no_ready_backend = wanted.as_ref().map_or(entry.backends.has_no_ready_backend, |wanted| {
            !self.has_ready_backend(key, entry, wanted)
        });
        let in_sync = entry.running.as_ref().map(|sync| sync.vms.clone()).unwrap_or_default();
        let mut needs = GroupWork::of(wanted.as_ref().unwrap_or(&Machines::new()), &in_sync, groups, cache);
        needs.is_down &= is_published;
        let may_delete_groups = entry.running.as_ref().is_some_and(|sync| sync.may_delete_groups);
        let waits_for_the_sync = may_delete_groups && needs.has_newcomers();
        if wanted.is_none() || may_delete_groups {
            let GroupWork { read, stalled_zones, is_down, .. } = needs;
            needs = GroupWork { read, stalled_zones, is_down, ..GroupWork::default() };
        }

        let Some(entry) = self.entries.get_mut(key) else { return };
        let (state, is_local) = (&mut entry.backends, is_local(&entry.service));
        let is_new_choice = wanted.is_some() && state.wanted.is_some() && wanted != state.wanted;
        state.is_changing = (state.is_changing || is_new_choice) && !needs.read.is_empty();
        state.wanted = wanted.or(state.wanted.take());
        state.has_no_ready_backend = has_no_ready_backend;
        if entry.paused.is_some() {
            // The sync that ends the pause needs the VMs that have no group.
            state.needs =
                GroupWork { unlocated: needs.unlocated, ungrouped: needs.ungrouped, ..GroupWork::default() };
            return;
        }
        let needs_other_groups = !needs.ungrouped.is_subset(&state.needs.ungrouped);
        let priority = match (needs.is_down, is_local) {
            (true, _) => Priority::Outage,
            (false, true) => Priority::Urgent,
            (false, false) => Priority::Normal,
        };

        let task = |verb, group: &Link| ZonalTask { verb, target: group.clone(), service: Some(key.clone()) };
        let mut tasks = Vec::new();
        for (link, group) in needs.read.iter().filter_map(|link| groups.get_key_value(link)) {
            let wanted_here =
                state.wanted.iter().flatten().filter(|vm| vm.link.scope() == link.scope()).count();
            let has_wrong_size = state.wanted.is_some() && group.size() != wanted_here;
            let is_suspect = state.is_changing || group.members == Members::Stale || has_wrong_size;
            let first_read = if is_local { Priority::Normal } else { Priority::Background };
            tasks.push((task(Verb::Read, link), if is_suspect { priority } else { first_read }));
        }
        tasks.extend(needs.attach.keys().map(|group| (task(Verb::Attach, group), priority)));
        // What is detached takes no new traffic anyway, unless its place is needed.
        let detach_priority = if needs.is_down { priority } else { Priority::Normal };
        tasks.extend(needs.detach.keys().map(|group| (task(Verb::Detach, group), detach_priority)));
        // A first sync finds its VMs by itself.
        let to_locate = if is_published { &needs.unlocated } else { &Machines::new() };
        for vm in to_locate {
            self.awaiting_vm.entry(vm.link.clone()).or_default().insert(key.clone());
            tasks.push((ZonalTask { verb: Verb::Locate, target: vm.link.clone(), service: None }, priority));
        }
        let needs_groups = is_published && !needs.ungrouped.is_empty();
        let is_unlocated = |vm: &Link| needs.unlocated.iter().any(|machine| machine.link == *vm);
        state.problems.retain(|task, _| task.verb != Verb::Locate || is_unlocated(&task.target));
        state.needs = needs;
        let is_misreported = entry.confirmed_ips.is_some() && state.reported != Some(state.status());

        for (task, priority) in tasks {
            let lane = (task.target.scope().clone(), task.verb);
            let queue = self.zonal.entry(lane).or_insert_with(|| self.options.queue());
            queue.push(&task, priority, now);
            if is_new_choice {
                queue.expedite(&task, now);
            }
        }
        // A new Service may be waiting for a Node to take its subnet from.
        if is_new_choice && !is_published {
            self.syncs.expedite(key, now);
        }
        if waits_for_the_sync {
            self.syncs.push(key, priority, now);
        }
        if needs_groups && (needs_other_groups || !self.syncs.contains(key)) {
            self.request(key, Work::Groups, priority, now);
            self.syncs.expedite(key, now);
        } else if is_misreported {
            self.request(key, Work::Status, Priority::Normal, now);
        }
    }

    /// `None` while the choice depends on members that are being read.
    fn choose(&self, key: &Key, entry: &Entry, cache: &GroupCache) -> Option<Machines> {
        let (groups, local, none) = (cache.groups(key), self.local_candidates(key, entry), Machines::new());
        let (candidates, limit) =
            local.as_ref().map_or((&self.cluster_candidates, NODES_FOR_CLUSTER), |local| (local, MAX_VMS));
        let is_being_read = |(link, group): (&Link, &Group)| {
            group.known().is_none() && !cache.unreachable.contains(link.scope())
        };
        if candidates.len() > limit && groups.iter().any(is_being_read) {
            return None;
        }
        let attached = groups.iter().flat_map(|(link, group)| {
            let members = group.known().into_iter().flatten();
            members.filter(|name| !group.draining.contains(*name)).map(|name| (link.scope(), name))
        });
        let chosen_earlier = entry.backends.wanted.as_ref().unwrap_or(&none);
        let incumbents = Incumbents { attached: attached.collect(), chosen_earlier };
        let choose = |among: &Candidates, takes_lost: bool| {
            let may_join =
                |vm: &Machine| is_usable(vm, groups, cache) && (takes_lost || !self.nodes.is_lost(vm));
            among.choose(key, limit, &incumbents, may_join)
        };
        if local.is_some() {
            return Some(choose(candidates, true));
        }
        let mut chosen = choose(candidates, false);
        // Retiring Nodes do not give way to those that are lost, or whose VMs are missing.
        if chosen.is_empty() && candidates.len() > 0 {
            chosen = choose(&self.nodes.with_retiring(), false);
        }
        // A lost Node keeps a place that no other can take, since it may come back.
        if chosen.len() < limit {
            let lost = choose(candidates, true).into_iter().filter(|vm| self.nodes.is_lost(vm));
            chosen.extend(lost.take(limit - chosen.len()));
        }
        Some(chosen)
    }

    /// Whether any of the VMs that a Service has been given could answer a client now.
    fn has_ready_backend(&self, key: &Key, entry: &Entry, wanted: &Machines) -> bool {
        let serving =
            is_local(&entry.service).then(|| self.nodes.for_local(&self.endpoints.serving_nodes(key)));
        wanted
            .iter()
            .any(|vm| !self.nodes.is_lost(vm) && serving.as_ref().is_none_or(|serving| serving.contains(vm)))
    }

    fn local_candidates(&self, key: &Key, entry: &Entry) -> Option<Candidates> {
        is_local(&entry.service).then(|| self.nodes.for_local(&self.endpoints.nodes(key)))
    }

    /// Whether it has empty groups, and all of them have been so for long enough to go.
    pub(crate) fn has_expired_groups(&self, key: &Key) -> bool {
        let (cache, lifetime) = (self.cache.lock(), self.options.empty_group_lifetime());
        let is_quiet = self.entries.get(key).is_some_and(|entry| {
            let needs = &entry.backends.needs;
            !needs.is_undecided() && needs.attach.is_empty()
        });
        let mut empty = cache.groups(key).values().filter(|group| group.size() == 0).peekable();
        is_quiet
            && cache.unreachable.is_empty()
            && empty.peek().is_some()
            && empty.all(|group| group.empty_since.is_some_and(|since| since.elapsed() >= lifetime))
    }

    /// A sync leaves out VMs that it cannot find. They are looked up again, or the same sync would be asked for for ever.
    pub(crate) fn forget_unattached(&self, key: &Key, vms: &Machines) {
        let mut cache = self.cache.lock();
        for vm in vms.iter().map(|machine| &machine.link) {
            if !cache.groups(key).iter().any(|(link, group)| group.holds(link, vm)) {
                cache.forget_location(vm);
            }
        }
    }

    pub(crate) fn next_zonal(&mut self, lowest: Priority, now: Instant) -> Option<Started<ZonalJob>> {
        loop {
            let Started { task, is_retry, priority, due } =
                self.zonal.values_mut().find_map(|queue| queue.start(lowest, now))?;
            let needs = task.service.as_ref().and_then(|key| Some(&self.entries.get(key)?.backends.needs));
            let names = match task.verb {
                Verb::Locate => {
                    let is_missing =
                        matches!(self.cache.lock().location(&task.target), Some(Location::Missing));
                    (is_missing || self.awaiting_vm.contains_key(&task.target)).then(Default::default)
                }
                Verb::Read => {
                    needs.filter(|needs| needs.read.contains(&task.target)).map(|_| Default::default())
                }
                Verb::Attach => needs.and_then(|needs| needs.attach.get(&task.target)).cloned(),
                Verb::Detach => needs.and_then(|needs| needs.detach.get(&task.target)).cloned(),
            };
            match names {
                Some(names) => {
                    return Some(Started { task: ZonalJob { task, names }, is_retry, priority, due });
                }
                // A failed attach has its VMs looked for again, and must not forget its failures meanwhile.
                None if is_retry
                    && task.verb == Verb::Attach
                    && needs.is_some_and(GroupWork::is_undecided) =>
                {
                    self.zonal.get_mut(&(task.target.scope().clone(), task.verb))?.postpone(&task, now);
                }
                None => self.finish_zonal(&task, Ok(()), now),
            }
        }
    }

    pub(crate) fn finish_zonal(&mut self, task: &ZonalTask, result: Result<(), Problem>, now: Instant) {
        if let (Err(Problem { reason: Reason::OtherCluster, .. }), Some(key)) = (&result, &task.service) {
            self.see_loss(key, now);
            return self.finish_zonal(task, Ok(()), now);
        }
        let Some(queue) = self.zonal.get_mut(&(task.target.scope().clone(), task.verb)) else { return };
        // A VM that was missing and is found is a new candidate.
        self.nodes_changed |= task.verb == Verb::Locate && result.is_ok() && queue.failures(task) > 0;
        queue.finish(task, result.is_err(), now);
        let problem = result.err().filter(|_| queue.failures(task) >= FAILURES_TO_REPORT);
        let waiting = self.awaiting_vm.remove(&task.target).unwrap_or_default();
        for key in waiting.into_iter().chain(task.service.clone()) {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.backends.problems.remove(task);
                entry.backends.problems.extend(problem.clone().map(|problem| (task.clone(), problem)));
            }
            self.stale.insert(key);
        }
    }
}
