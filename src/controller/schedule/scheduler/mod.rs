//! What the leader knows of the cluster, and the work that follows from each change. No I/O.

mod backends;
mod services;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use super::{queue::Queue, state::State, turns::Turns};
use crate::{
    compute::{Link, Priority, Scope},
    controller::{
        backends::{Candidates, Endpoints, GroupWork, Machines, Nodes, SharedCache},
        service::{Findings, Key, Problem, Reason, Translator, published_ips},
        sync::{Verb, Work, ZonalTask},
        telemetry::Gauges,
    },
};

const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(5 * 60);
/// For how many resync periods an endpoint group stays once it is empty, since a pod may come back.
const EMPTY_GROUP_PERIODS: u32 = 3;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub workers: usize,
    pub resync_period: Duration,
    pub serve_annotated: bool,
}

impl Options {
    fn queue<T: Clone + Ord + std::hash::Hash>(self) -> Queue<T> {
        Queue::new(self.workers, self.resync_period.min(LONGEST_RETRY_DELAY))
    }

    fn empty_group_lifetime(self) -> Duration {
        self.resync_period.saturating_mul(EMPTY_GROUP_PERIODS)
    }
}

/// Orders the syncs of a Service and the searches for drift, which cannot know of a later sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

struct Entry {
    /// As it was last seen.
    service: Service,
    state: State,
    /// The sync that has been asked for and has not started.
    pending: Option<(Work, Priority)>,
    running: Option<RunningSync>,
    /// When a sync that could write to the cloud last ended.
    synced: Epoch,
    /// Its IPs, if this leader's last look found the cloud right.
    confirmed_ips: Option<Vec<IpAddr>>,
    /// Whether its last check found a port with no forwarding rule, and no sync has succeeded since.
    lacks_rule: bool,
    /// Why it has no load balancer to keep. Its groups are then left alone.
    paused: Option<Reason>,
    backends: BackendState,
}

struct RunningSync {
    work: Work,
    /// The VMs that it attaches.
    vms: Machines,
    may_delete_groups: bool,
}

#[derive(Default)]
struct BackendState {
    /// `None` until a choice has been made.
    wanted: Option<Machines>,
    needs: GroupWork,
    has_no_ready_backend: bool,
    /// Whether the cluster has changed in a way that the groups may not show yet.
    is_changing: bool,
    /// The calls that keep failing.
    problems: BTreeMap<ZonalTask, Problem>,
    /// As the last listing of the rules had them.
    shared_ips: Vec<IpAddr>,
    /// What the Service's status says, if that is known.
    reported: Option<Findings>,
}

pub(crate) struct Scheduler {
    translator: Arc<Translator>,
    options: Options,
    cache: SharedCache,
    nodes: Nodes,
    cluster_candidates: Candidates,
    endpoints: Endpoints,
    entries: HashMap<Key, Entry>,
    syncs: Queue<Key>,
    turns: Turns,
    /// One for each zone and verb, so that neither a zone that does not answer nor a drain holds up the rest.
    zonal: BTreeMap<(Scope, Verb), Queue<ZonalTask>>,
    /// The Services whose backends must be looked at again.
    stale: HashSet<Key>,
    /// The Services that wait to learn where a VM is.
    awaiting_vm: HashMap<Link, HashSet<Key>>,
    nodes_changed: bool,
    /// These two are as the cache had them at the last look.
    has_listed_groups: bool,
    unreachable: BTreeSet<Scope>,
    has_listed_services: bool,
    /// Whether a sync has failed, perhaps after it deleted a rule, since the rules were listed.
    has_unchecked_failure: bool,
    /// When a delete last ended. An older listing does not show what it has left for a Service of the same name.
    last_delete: Instant,
    epoch: Epoch,
}

impl Scheduler {
    pub(crate) fn new(translator: Arc<Translator>, options: Options, cache: SharedCache) -> Self {
        Self {
            translator,
            options,
            cache,
            nodes: Nodes::default(),
            cluster_candidates: Candidates::default(),
            endpoints: Endpoints::default(),
            entries: HashMap::new(),
            syncs: options.queue(),
            turns: Turns::default(),
            zonal: BTreeMap::new(),
            stale: HashSet::new(),
            awaiting_vm: HashMap::new(),
            nodes_changed: false,
            has_listed_groups: false,
            unreachable: BTreeSet::new(),
            has_listed_services: false,
            has_unchecked_failure: false,
            last_delete: Instant::now(),
            epoch: Epoch::default(),
        }
    }

    /// Take one before a search for drift, and pass it in with the result.
    pub(crate) fn epoch(&mut self) -> Epoch {
        self.epoch.0 += 1;
        self.epoch
    }

    /// Whether an earlier leader may have made anything.
    pub(crate) fn has_served_services(&self) -> bool {
        self.entries.values().any(|entry| entry.state == State::Served)
    }

    /// Whether several new Services wait or are being synced.
    pub(crate) fn is_in_burst(&self) -> bool {
        self.turns.new_services() > 1
    }

    /// Whether a first attempt to end an outage waits or runs.
    pub(crate) fn is_repairing(&self) -> bool {
        self.syncs.is_busy_at(Priority::Outage)
    }

    /// Whether the rules, or the groups of some zone, are not known from a listing.
    pub(crate) fn lacks_a_listing(&self) -> bool {
        !self.has_listed_groups || !self.unreachable.is_empty() || self.has_unchecked_failure
    }

    /// Asks for a sync that starts after now.
    fn request(&mut self, key: &Key, work: Work, priority: Priority, now: Instant) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let (earlier_work, earlier_priority) = entry.pending.unwrap_or((work, priority));
        entry.pending = Some((work.max(earlier_work), priority.max(earlier_priority)));
        self.syncs.push(key, priority, now);
    }

    pub(crate) fn gauges(&self) -> Gauges {
        let count = |fits: fn(&Entry) -> bool| self.entries.values().filter(|entry| fits(entry)).count();
        let served = || self.entries.values().filter(|entry| entry.is_kept());
        let ips: HashSet<IpAddr> = served().flat_map(|entry| published_ips(&entry.service)).collect();
        Gauges::from([
            ("services", served().count()),
            ("addresses_held", ips.len()),
            ("services_waiting", self.syncs.waiting()),
            ("syncs_running", count(|entry| entry.running.is_some())),
            ("services_failing", self.syncs.failing() + count(Entry::has_only_backend_problems)),
            ("services_down", served().filter(|entry| entry.is_down()).count()),
            (
                "services_without_backends",
                served().filter(|entry| entry.backends.has_no_ready_backend).count(),
            ),
            ("services_blocked", count(Entry::is_blocked)),
            ("backend_tasks", self.zonal.values().map(Queue::len).sum()),
            ("zones_unreachable", self.unreachable.len()),
        ])
    }
}

impl Entry {
    fn is_kept(&self) -> bool {
        self.state.is_ours_to_serve() && self.paused.is_none()
    }

    fn is_down(&self) -> bool {
        self.lacks_rule || self.backends.needs.is_down || self.backends.has_no_ready_backend
    }

    fn is_blocked(&self) -> bool {
        matches!(self.state, State::Blocked | State::Suspended) || self.paused.is_some()
    }

    fn pause(&mut self, reason: Reason) {
        (self.paused, self.confirmed_ips, self.lacks_rule) = (Some(reason), None, false);
        self.backends.problems.clear();
    }

    /// Whether it has, or had, a load balancer that takes traffic.
    fn is_published(&self) -> bool {
        self.confirmed_ips.is_some()
            || self.state == State::Served && !published_ips(&self.service).is_empty()
    }

    fn has_only_backend_problems(&self) -> bool {
        self.confirmed_ips.is_some() && !self.backends.problems.is_empty()
    }

    /// Whether a search for drift that started at `epoch` has seen the outcome of all its syncs.
    fn is_settled_since(&self, epoch: Epoch) -> bool {
        let works =
            self.pending.map(|(work, _)| work).into_iter().chain(self.running.as_ref().map(|sync| sync.work));
        self.state.is_ours_to_serve()
            && self.synced < epoch
            && works.max().is_none_or(|work| work == Work::Status)
    }
}

impl BackendState {
    fn status(&self) -> Findings {
        Findings {
            has_no_ready_backend: self.has_no_ready_backend,
            stalled_zones: self.needs.stalled_zones.clone(),
            problem: self.problems.values().next().cloned(),
            shared_ips: self.shared_ips.clone(),
        }
    }
}

#[cfg(test)]
mod tests;
