//! When a Service is synced: after an edit, a failure, or a finding of drift.

use std::mem;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::time::Instant;

use super::{BackendState, Entry, Epoch, RunningSync, Scheduler};
use crate::{
    compute::{Kind, Priority},
    controller::{
        backends::{Machines, as_backends},
        kube::Seen,
        schedule::{
            drift::{Rules, restores, urgency},
            queue::Started,
            state::{Input, State},
        },
        service::{
            CONFIG, HANDOVER, Key, Moves, Problem, Reason, Report, Role, SETTINGS, find, has_finalizer,
            has_part_annotations, is_addressed_to_us, is_kept_for_google, published_ips, shown_pause,
        },
        sync::{Checked, Duty, Outcome, Serve, SyncJob, Work},
    },
    ilb::{Backends, Spec, model::Removal},
};

/// How many Nodes are asked which subnet the cluster is in.
const SUBNET_SAMPLE: usize = 9;

impl Scheduler {
    /// Nodes and slices must have been listed first, or Services would lose backends.
    pub(crate) fn see_service(&mut self, seen: Seen<Service>, now: Instant) {
        match seen {
            Seen::Put(service) => {
                self.put(Role::of(&service, self.options.serve_annotated), slim(service), now)
            }
            Seen::Deleted(service) => self.put(Role::Unrelated, slim(service), now),
            Seen::Listed(keys) => {
                let unlisted = Vec::from_iter(self.entries.keys().filter(|key| !keys.contains(key)).cloned());
                unlisted.iter().for_each(|key| self.advance(key, Input::Unlisted));
                self.has_listed_services = true;
            }
        }
    }

    fn advance(&mut self, key: &Key, input: Input) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.state = entry.state.next(input);
        if !entry.state.is_ours_to_serve() {
            (entry.confirmed_ips, entry.lacks_rule, entry.backends) = (None, false, BackendState::default());
            entry.paused = None;
        }
        if entry.state == State::Untracked && entry.running.is_none() {
            self.entries.remove(key);
        }
    }

    fn put(&mut self, role: Role, service: Service, now: Instant) {
        let (key, input) = (Key::of(&service), Input::Seen { role, has_finalizer: has_finalizer(&service) });
        let old = self.entries.get(&key);
        let earlier = old.map_or(State::Untracked, |old| old.state);
        let state = earlier.next(input);
        let needs_sync = match old {
            Some(old) => state.needs_sync_after(earlier) || self.is_edit(state, &old.service, &service),
            None if state == State::Untracked => return,
            // Those that an earlier leader served are left to the first resync.
            None => self.has_listed_services || state != State::Served,
        };
        let (is_new, taker) = (old.is_none(), needs_sync.then(|| Moves::of(&service).to).flatten());
        match self.entries.get_mut(&key) {
            Some(entry) => entry.service = service,
            None => drop(self.entries.insert(key.clone(), Entry::new(service))),
        }
        self.advance(&key, input);
        if state.is_ours_to_serve() && !earlier.is_ours_to_serve() && self.has_listed_services {
            self.cache.lock().forget_members(&key);
        }
        if needs_sync {
            self.request_edit(&key, now);
        }
        // It may be waiting for this consent.
        if let Some(taker) = taker.filter(|taker| self.moves(taker).from.as_ref() == Some(&key)) {
            self.request_edit(&taker, now);
        }
        if needs_sync || is_new {
            self.stale.insert(key);
        }
    }

    /// Asks for a sync that someone waits for, whatever has failed before.
    fn request_edit(&mut self, key: &Key, now: Instant) {
        let Some(entry) = self.entries.get(key) else { return };
        let is_first = self.turns.join(key, !entry.is_published());
        self.syncs.reset(key, now);
        self.request(key, Work::Full, if is_first { Priority::Urgent } else { Priority::Normal }, now);
    }

    /// Ends a sync, and makes the next of its namespace urgent.
    fn end_turn(&mut self, key: &Key, has_failed: bool, now: Instant) {
        self.syncs.finish(key, has_failed, now);
        if let Some(next) = self.turns.leave(key) {
            self.syncs.push(&next, Priority::Urgent, now);
        }
    }

    fn moves(&self, key: &Key) -> Moves {
        let served = self.entries.get(key).filter(|entry| entry.state.is_ours_to_serve());
        served.map(|entry| Moves::of(&entry.service)).unwrap_or_default()
    }

    /// The Service that has given `taker` its load balancer, if it still shows one of the IPs.
    fn giver_to_update(&self, taker: &Key) -> Option<Key> {
        let (giver, ips) = (self.moves(taker).from?, self.entries.get(taker)?.confirmed_ips.as_ref()?);
        let service = &self.entries.get(&giver)?.service;
        let shows_an_ip = published_ips(service).iter().any(|ip| ips.contains(ip));
        // Services that share an IP may name each other in a ring.
        let is_taken = self.moves(taker).to.is_none();
        (Moves::of(service).to.as_ref() == Some(taker) && shows_an_ip && is_taken).then_some(giver)
    }

    /// Our own writes to a Service, and changes that its load balancer would not show, are not edits.
    fn is_edit(&self, state: State, old: &Service, new: &Service) -> bool {
        let translated = |service| {
            (
                self.translator.warnings(service),
                self.translator
                    .builder(service, Backends::instances([]))
                    .and_then(|spec| Ok(Spec { last_known_ips: Default::default(), ..spec.build()? })),
                find(service, CONFIG),
                Moves::of(service),
            )
        };
        let lost_our_marks = has_finalizer(old) && !has_finalizer(new)
            || !published_ips(old).is_empty() && published_ips(new).is_empty()
            || has_part_annotations(old) && !has_part_annotations(new) && !published_ips(new).is_empty();
        // The end of a handover changes nothing.
        let handover = |service| (find(service, HANDOVER), published_ips(service));
        let handover_goes_on = find(new, HANDOVER).is_some() && handover(old) != handover(new);
        let is_replaced = old.uid() != new.uid();
        match state {
            State::New | State::Served => {
                is_replaced || lost_our_marks || handover_goes_on || translated(old) != translated(new)
            }
            State::Blocked | State::Suspended => Report::blocked(new).patch(new).is_some(),
            State::Deleting => {
                is_replaced
                    || self.translator.retention(old) != self.translator.retention(new)
                    || find(old, SETTINGS) != find(new, SETTINGS)
            }
            State::Deleted => is_replaced,
            State::Untracked | State::Unblocked | State::Orphaned => false,
        }
    }

    pub(crate) fn next_sync(&mut self, lowest: Priority, now: Instant) -> Option<Started<SyncJob>> {
        loop {
            let Started { task: key, is_retry, priority, due } = self.syncs.start(lowest, now)?;
            match self.start_sync(&key, due) {
                Some(duty) => {
                    return Some(Started { task: SyncJob { key, is_retry, duty }, is_retry, priority, due });
                }
                None => self.end_turn(&key, false, now),
            }
        }
    }

    fn start_sync(&mut self, key: &Key, due: Instant) -> Option<Duty> {
        let removal = if self.has_expired_groups(key) { Removal::EmptyGroups } else { Removal::Nothing };
        let shares_reads_since = self.is_in_burst().then_some(self.last_delete);
        let entry = self.entries.get_mut(key)?;
        let (asked, _) = entry.pending.take()?;
        let work = if entry.confirmed_ips.is_some() { asked } else { Work::Full };
        let needs = &entry.backends.needs;
        let vms = if work == Work::Status { Machines::new() } else { &needs.unlocated | &needs.ungrouped };
        let duty = match entry.state {
            State::Untracked => return None,
            State::New | State::Served => {
                let status = entry.backends.status();
                if work != Work::Groups {
                    entry.backends.reported = Some(status.clone());
                }
                Duty::Serve(Box::new(Serve {
                    key: key.clone(),
                    due,
                    shares_reads_since,
                    work,
                    vms: as_backends(&vms),
                    wanted_vms: as_backends(entry.backends.wanted.as_ref().unwrap_or(&vms)),
                    removal,
                    status,
                    confirmed_ips: entry.confirmed_ips.clone().unwrap_or_default(),
                    oldest_nodes: if work == Work::Full {
                        self.nodes.oldest(SUBNET_SAMPLE)
                    } else {
                        Vec::new()
                    },
                }))
            }
            State::Blocked | State::Suspended => Duty::Explain,
            State::Unblocked => Duty::ClearCondition,
            State::Deleting | State::Deleted => Duty::Delete,
            State::Orphaned => Duty::DeleteOrphan(Box::new(entry.service.clone())),
        };
        let may_delete_groups = work != Work::Status && removal == Removal::EmptyGroups;
        entry.running = Some(RunningSync { work, vms, may_delete_groups });
        self.stale.insert(key.clone());
        Some(duty)
    }

    pub(crate) fn finish_sync(&mut self, key: &Key, outcome: Outcome, now: Instant) {
        self.end_turn(key, outcome == Outcome::Failed, now);
        if outcome == Outcome::Deleted {
            self.last_delete = now;
        }
        let epoch = self.epoch();
        let Some(entry) = self.entries.get_mut(key) else { return };
        let Some(RunningSync { work, vms, .. }) = entry.running.take() else { return };
        if work != Work::Status {
            entry.synced = epoch;
        }
        if let Some((_, priority)) = entry.pending {
            self.syncs.push(key, priority, now);
            self.syncs.expedite(key, now);
        }
        match outcome {
            Outcome::Served(ips) => {
                if work == Work::Full && entry.paused.take().is_some() {
                    self.cache.lock().forget_members(key);
                }
                entry.confirmed_ips = entry.is_kept().then_some(ips);
                entry.lacks_rule &= work != Work::Full;
                self.forget_unattached(key, &vms);
                if work == Work::Full
                    && let Some(giver) = self.giver_to_update(key)
                {
                    self.request_edit(&giver, now);
                }
            }
            Outcome::Paused(reason) if entry.state.is_ours_to_serve() => entry.pause(reason),
            Outcome::Failed => {
                entry.confirmed_ips = None;
                // A sync can fail before it learns whose the load balancer is.
                entry.paused.take_if(|reason| *reason != Reason::OtherCluster);
                // A VM that newly lacks a group cuts the wait for the retry short. This sync's own VMs must not.
                entry.backends.needs.ungrouped.extend(vms);
                self.has_unchecked_failure |= work == Work::Full && entry.is_published();
                self.request(key, Work::Full, Priority::Background, now);
            }
            Outcome::Deleted | Outcome::Withdrawn => self.advance(key, Input::CleanedUp),
            Outcome::Skipped | Outcome::Paused(_) => entry.backends.reported = None,
        }
        if self.entries.get(key).is_some_and(|entry| entry.state == State::Untracked) {
            self.entries.remove(key);
        }
        self.stale.insert(key.clone());
    }

    pub(crate) fn see_due_release(&mut self, key: &Key, now: Instant) {
        if self.entries.get(key).is_some_and(Entry::is_kept) {
            self.request(key, Work::Full, Priority::Background, now);
        }
    }

    /// Another cluster seems to hold its load balancer. Only a sync can tell whether this one may inherit it.
    pub(crate) fn see_loss(&mut self, key: &Key, now: Instant) {
        if let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.is_kept()) {
            entry.pause(Reason::OtherCluster);
            self.stale.insert(key.clone());
            self.request_edit(key, now);
        }
    }

    /// Asks at once for whatever has a published port with no rule.
    pub(crate) fn see_rules(&mut self, rules: &Rules, started: Epoch, now: Instant) {
        let mut down = Vec::new();
        self.has_unchecked_failure = false;
        for (key, entry) in
            self.entries.iter_mut().filter(|(_, entry)| entry.state == State::Served && entry.is_kept())
        {
            let shared_ips = rules.strangers_on(&entry.service);
            if mem::replace(&mut entry.backends.shared_ips, shared_ips) != entry.backends.shared_ips {
                self.stale.insert(key.clone());
            }
            // A sync that waits for a worker has written nothing yet, so it can only be hurried.
            if entry.running.is_some() || entry.synced >= started {
                self.has_unchecked_failure |= self.syncs.failures(key) > 0;
            } else if self.syncs.failures(key) > 0 {
                // Its last edit may never have been carried out, so its ports tell nothing.
                entry.lacks_rule = !rules.serve_each_ip(&entry.service);
            } else if !rules.cover(&entry.service) {
                entry.lacks_rule = true;
                down.push(key.clone());
            }
        }
        down.iter().for_each(|key| self.request(key, Work::Full, Priority::Outage, now));
    }

    /// The served Services that have no sync under way or to come.
    pub(crate) fn start_resync(&mut self, now: Instant) -> (Epoch, Vec<Service>) {
        // A plan cannot tell whether these pauses go on.
        let is_unplannable =
            |entry: &Entry| entry.paused.is_some_and(|reason| reason != Reason::OtherCluster);
        let paused =
            self.entries.iter().filter(|(_, entry)| is_unplannable(entry)).map(|(key, _)| key.clone());
        for key in Vec::from_iter(paused) {
            self.request(&key, Work::Full, Priority::Normal, now);
        }
        let epoch = self.epoch();
        let settled = self.entries.values().filter(|entry| entry.is_settled_since(epoch));
        let services = settled.map(|entry| entry.service.clone()).collect();
        self.cache.lock().retain_locations(&self.nodes.oldest(usize::MAX).into_iter().collect());
        self.stale.extend(self.entries.keys().cloned());
        (epoch, services)
    }

    pub(crate) fn see_plan(
        &mut self,
        key: &Key,
        plan: Result<Checked, Problem>,
        started: Epoch,
        now: Instant,
    ) {
        let has_expired_groups = self.has_expired_groups(key);
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.is_settled_since(started)) else {
            return;
        };
        match plan {
            Err(Problem { reason: Reason::OtherCluster, .. }) => {
                entry.pause(Reason::OtherCluster);
                self.stale.insert(key.clone());
                if shown_pause(&entry.service) != entry.paused {
                    self.request(key, Work::Full, Priority::Normal, now);
                }
            }
            _ if entry.paused.is_some() => self.request(key, Work::Full, Priority::Normal, now),
            Ok(Checked { has_late_firewall: true, .. }) => {
                self.request(key, Work::Full, Priority::Urgent, now)
            }
            Ok(Checked { plan, warnings, .. }) if plan.is_empty() => {
                let status = entry.backends.status();
                let report = Report::served(&entry.service, &plan.ips, warnings, &status);
                entry.backends.reported = report.patch(&entry.service).is_none().then_some(status);
                entry.confirmed_ips = Some(plan.ips);
                self.stale.insert(key.clone());
                if has_expired_groups {
                    self.request(key, Work::Groups, Priority::Background, now);
                }
            }
            Ok(Checked { plan, .. }) => {
                entry.lacks_rule |= restores(&plan, &[Kind::ForwardingRule]);
                self.request(key, Work::Full, urgency(&plan), now);
            }
            // No edit of a confirmed Service can have been missed, so an outage is no reason to sync it.
            Err(problem) if entry.confirmed_ips.is_some() && problem.reason == Reason::CloudUnavailable => {}
            Err(_) => self.request(key, Work::Full, Priority::Normal, now),
        }
    }
}

impl Entry {
    fn new(service: Service) -> Self {
        Self {
            paused: shown_pause(&service),
            service,
            state: State::Untracked,
            pending: None,
            running: None,
            synced: Epoch::default(),
            confirmed_ips: None,
            lacks_rule: false,
            backends: BackendState::default(),
        }
    }
}

/// Drops what takes most of a Service's memory, and is never read.
fn slim(mut service: Service) -> Service {
    service.metadata.managed_fields = None;
    service.metadata.labels = None;
    service.annotations_mut().retain(|key, _| is_addressed_to_us(key) || is_kept_for_google(key));
    service
}
