//! What the leader knows of the cluster, and the work that follows from each change. No I/O.

use std::{
    collections::{HashMap, HashSet},
    mem,
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::api::{
    core::v1::{Node, Service},
    discovery::v1::EndpointSlice,
};
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::warn;

use super::{
    annotations::is_addressed_to_us,
    endpoints::Endpoints,
    key::Key,
    metrics::Tally,
    nodes::Nodes,
    problem::Reason,
    queue::Queue,
    role::{Role, is_claimed, rival_finalizer},
    status::{Report, published_ips},
    sync::{Job, Outcome},
    translate::{self, Settings},
    watch::Seen,
};
use crate::ilb::{self, Backends, Plan, Spec};

struct Entry {
    /// As it was last seen.
    service: Service,
    role: Role,
    /// Set while the role is to serve.
    backends: Option<Backends>,
    /// Whether it had our finalizer, and no delete has succeeded since.
    may_have_parts: bool,
    /// Set if a resync found the cloud right and only the status wrong.
    confirmed_ips: Option<Vec<IpAddr>>,
    /// Set from the start of a resync until anything happens that its plan cannot know of.
    awaits_plan: bool,
}

pub(super) struct Board {
    settings: Arc<Settings>,
    nodes: Nodes,
    endpoints: Endpoints,
    entries: HashMap<Key, Entry>,
    queue: Queue,
    nodes_changed: bool,
    endpoints_changed: HashSet<Key>,
    has_listed_services: bool,
}

impl Board {
    pub(super) fn new(settings: Arc<Settings>, queue: Queue) -> Self {
        let (nodes, endpoints, entries, endpoints_changed) = Default::default();
        let (nodes_changed, has_listed_services) = (false, false);
        Self {
            settings,
            nodes,
            endpoints,
            entries,
            queue,
            nodes_changed,
            endpoints_changed,
            has_listed_services,
        }
    }

    pub(super) fn see_node(&mut self, seen: Seen<Node>) {
        match seen {
            Seen::Put(node) if !self.nodes.put(&node, &self.settings.region) => return,
            Seen::Put(_) => {}
            Seen::Deleted(node) => self.nodes.remove(&Key::of(&node)),
            Seen::Listed(keys) => self.nodes.retain(&keys),
        }
        self.nodes_changed = true;
    }

    pub(super) fn see_slice(&mut self, seen: Seen<EndpointSlice>) {
        self.endpoints_changed.extend(match seen {
            Seen::Put(slice) => self.endpoints.put(slice),
            Seen::Deleted(slice) => Vec::from_iter(self.endpoints.remove(&Key::of(&slice))),
            Seen::Listed(keys) => self.endpoints.retain(&keys),
        });
    }

    /// Nodes and slices must have been listed first, or Services would lose backends.
    pub(super) fn see_service(&mut self, seen: Seen<Service>) {
        match seen {
            Seen::Put(service) => {
                let role = Role::of(&service, self.settings.serve_annotated);
                self.put(slim(service), role);
            }
            Seen::Deleted(service) => self.put(slim(service), Role::Unrelated),
            // Absence may be that of a restored backup, so it deletes nothing. An audit finds what is left.
            Seen::Listed(keys) => {
                self.entries.retain(|key, entry| keys.contains(key) || entry.role == Role::Unrelated);
                self.has_listed_services = true;
            }
        }
    }

    fn put(&mut self, service: Service, role: Role) {
        let key = Key::of(&service);
        let old = self.entries.remove(&key);
        let may_have_parts = match (role, &old) {
            (Role::Leave, None) => is_claimed(&service),
            (Role::Serve | Role::HandsOff, old) => {
                is_claimed(&service) || old.as_ref().is_some_and(|old| old.may_have_parts)
            }
            (Role::Leave | Role::Unrelated, old) => old.as_ref().is_some_and(|old| old.may_have_parts),
        };
        let is_changed = match &old {
            Some(old) => old.role != role || self.calls_for_sync(&old.service, &service, role),
            // Those that an earlier leader served are left to the first resync.
            None => self.has_listed_services || role != Role::Serve || !may_have_parts,
        };
        let rival = rival_finalizer(&service).filter(|_| role == Role::HandsOff);
        if let Some(finalizer) = rival.filter(|_| is_changed) {
            warn!(service = %key, finalizer, "leaving this Service alone: it has another controller's finalizer");
        }
        if role == Role::HandsOff && rival.is_none() && may_have_parts && is_changed {
            warn!(service = %key, "no longer following this Service: it lost our finalizer, and needs --serve-annotated");
        }
        let has_work = matches!(role, Role::Serve | Role::Leave) || role == Role::Unrelated && may_have_parts;
        if !has_work && rival.is_none() && !may_have_parts {
            return;
        }
        let (backends, confirmed_ips, awaits_plan) = match old {
            Some(old) if !is_changed => (old.backends, old.confirmed_ips, old.awaits_plan),
            _ => ((role == Role::Serve).then(|| self.backends(&key, &service)), None, false),
        };
        self.entries.insert(
            key.clone(),
            Entry { service, role, backends, may_have_parts, confirmed_ips, awaits_plan },
        );
        if is_changed && has_work {
            self.queue.forgive(&key);
            self.wake(&key);
        }
    }

    /// Our own writes to a Service, and edits that its load balancer would not show, do not.
    fn calls_for_sync(&self, old: &Service, new: &Service, role: Role) -> bool {
        let wish = |service| {
            let none = Backends::instances([]);
            (translate::warnings(service, &none), translate::spec(service, &self.settings, none, &[]))
        };
        let lost_our_marks = is_claimed(old) && !is_claimed(new)
            || !published_ips(old).is_empty() && published_ips(new).is_empty();
        old.uid() != new.uid()
            || role == Role::Serve && (lost_our_marks || wish(old) != wish(new))
            || role == Role::Leave && translate::retention(old) != translate::retention(new)
    }

    fn backends(&self, key: &Key, service: &Service) -> Backends {
        match translate::is_local(service) {
            true => self.nodes.among(key, &self.endpoints.ready_nodes(key)),
            false => self.nodes.subset(key),
        }
    }

    fn wake(&mut self, key: &Key) {
        if let Some(entry) = self.entries.get_mut(key) {
            (entry.confirmed_ips, entry.awaits_plan) = (None, false);
            self.queue.push(key);
        }
    }

    /// Queues the Services whose backends differ after the changes to Nodes and slices since the last call.
    pub(super) fn follow_backends(&mut self) {
        let mut keys = mem::take(&mut self.endpoints_changed);
        keys.retain(|key| self.entries.get(key).is_some_and(|entry| translate::is_local(&entry.service)));
        if mem::take(&mut self.nodes_changed) {
            keys.extend(self.entries.keys().cloned());
        }
        for key in keys {
            let Some(entry) = self.entries.get(&key).filter(|entry| entry.role == Role::Serve) else {
                continue;
            };
            let backends = Some(self.backends(&key, &entry.service));
            if let Some(entry) = self.entries.get_mut(&key).filter(|entry| entry.backends != backends) {
                entry.backends = backends;
                self.wake(&key);
            }
        }
    }

    pub(super) fn next_job(&mut self, now: Instant) -> Option<Job> {
        loop {
            let (key, is_retry) = self.queue.start(now)?;
            let Some(entry) = self.entries.get_mut(&key) else {
                self.queue.finish(&key, false, now);
                continue;
            };
            let is_abandoned = entry.role == Role::Unrelated && entry.may_have_parts;
            return Some(Job {
                key,
                is_retry,
                backends: entry.backends.clone(),
                confirmed_ips: entry.confirmed_ips.take(),
                abandoned: is_abandoned.then(|| translate::retention(&entry.service).0),
            });
        }
    }

    pub(super) fn finish(&mut self, key: &Key, outcome: Outcome, now: Instant) {
        self.queue.finish(key, outcome == Outcome::Failed, now);
        if let Some(entry) = self.entries.get_mut(key).filter(|_| outcome == Outcome::Deleted) {
            entry.may_have_parts = false;
            if entry.role == Role::Unrelated {
                self.entries.remove(key);
            }
        }
    }

    /// The specs of the served Services that have no sync under way or to come.
    pub(super) fn start_resync(&mut self) -> (Vec<Key>, Vec<Spec>) {
        let (mut keys, mut specs) = (Vec::new(), Vec::new());
        for (key, entry) in &mut self.entries {
            let Some(backends) = entry.backends.clone().filter(|_| self.queue.is_idle(key)) else { continue };
            match translate::spec(&entry.service, &self.settings, backends, &published_ips(&entry.service)) {
                Ok(spec) => {
                    entry.awaits_plan = true;
                    keys.push(key.clone());
                    specs.push(spec);
                }
                Err(_) => self.queue.push(key),
            }
        }
        (keys, specs)
    }

    /// After the first resync no edit can have been missed, so an outage is no reason to sync every Service.
    pub(super) fn see_plan(&mut self, key: &Key, plan: Result<Plan, ilb::Error>, is_first: bool) {
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.awaits_plan) else { return };
        entry.awaits_plan = false;
        match (plan, &entry.backends) {
            (Ok(plan), Some(backends)) if plan.is_empty() => {
                let report = Report::serving(&plan.ips, &translate::warnings(&entry.service, backends));
                if report.patch(&entry.service).is_some() {
                    entry.confirmed_ips = Some(plan.ips);
                    self.queue.push(key);
                }
            }
            (Err(error), _) if !is_first && Reason::of(&error) == Reason::CloudUnavailable => {}
            _ => self.wake(key),
        }
    }

    pub(super) fn tally(&self) -> Tally {
        let served = || self.entries.values().filter(|entry| entry.role == Role::Serve);
        let ips: HashSet<IpAddr> = served().flat_map(|entry| published_ips(&entry.service)).collect();
        let (waiting, failing) = (self.queue.waiting(), self.queue.failing());
        Tally { services: served().count(), addresses: ips.len(), waiting, failing }
    }
}

/// Drops what takes most of a Service's memory, and is never read.
fn slim(mut service: Service) -> Service {
    service.metadata.managed_fields = None;
    service.metadata.labels = None;
    service.annotations_mut().retain(|key, _| is_addressed_to_us(key));
    service
}

#[cfg(test)]
mod tests;
