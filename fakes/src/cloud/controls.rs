//! The switches, faults, hooks and logs that tests use.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use lbaddr::compute::{Kind, Link, ProjectId, Region, Scope};

use super::{FakeCloud, interceptor::Trap};
use crate::{Call, Change, Departure, Fault, Metric, Quirk, Verb, model::MAX_PAGE_SIZE};

const LONGEST_DELAY: Duration = Duration::from_secs(365 * 24 * 3600);

/// Conditions.
impl FakeCloud {
    /// How long each Operation takes from now on, on tokio's clock. The default is no time at all.
    ///
    /// `setLabels` is done at once all the same, as on the real cloud.
    pub fn set_operation_delay(&self, delay: Duration) {
        self.state().operations.delay = delay.min(LONGEST_DELAY);
    }

    /// Gives the Operations of one kind and verb a delay of their own from now on.
    pub fn set_operation_delay_of(&self, kind: Kind, verb: Verb, delay: Duration) {
        self.state().operations.own_delays.insert((kind, verb), delay.min(LONGEST_DELAY));
    }

    /// Whether draining takes its time, on tokio's clock. At first it takes none.
    ///
    /// If it does, a VM that is taken out of a group stays listed for the longest draining timeout of the group's
    /// backend services, and gets no new connection. The Operation ends only then. Adding the VM again cancels that.
    pub fn set_real_draining(&self, is_real: bool) {
        self.state().world.drains_in_real_time = is_real;
    }

    /// Whether a forwarding rule may have a service attachment as its `target`, and so be one of its endpoints. At
    /// first only [`Self::connect`] makes endpoints.
    pub fn set_consumer_rules(&self, are_taken: bool) {
        self.state().world.takes_consumer_rules = are_taken;
    }

    /// Limits a metric in `region`, or for one that spans a project, in its project. The default is 100,000.
    pub fn set_quota(&self, region: &Region, metric: Metric, limit: u32) {
        self.state().world.set_limit(region, metric, limit);
    }

    /// The most items on a page, from 1 to the default of 500.
    pub fn set_page_size(&self, size: usize) {
        self.state().world.page_size = Some(size.clamp(1, MAX_PAGE_SIZE));
    }

    /// Takes a zone or region out of reach, or brings it back. Calls to it fail with 503, and listings that
    /// span the project leave it out and say so.
    pub fn set_unreachable(&self, place: Scope, unreachable: bool) {
        let places = &mut self.state().world.unreachable;
        if unreachable {
            places.insert(place);
        } else {
            places.remove(&place);
        }
    }

    /// Whether reads and listings show a resource in a form that lbaddr cannot parse, as a later API might.
    pub fn set_unreadable(&self, link: &Link, unreadable: bool) {
        let links = &mut self.state().world.unreadable;
        if unreadable {
            links.insert(link.clone());
        } else {
            links.remove(link);
        }
    }

    /// Whether a VM answers health checks. At first all do.
    pub fn set_healthy(&self, vm: &Link, healthy: bool) {
        let unhealthy = &mut self.state().world.unhealthy;
        if healthy {
            unhealthy.remove(vm);
        } else {
            unhealthy.insert(vm.clone());
        }
    }

    /// Turns a quirk on or off.
    pub fn set_quirk(&self, quirk: Quirk, on: bool) {
        let world = &mut self.state().world;
        world.quirks.set(quirk, on);
        world.store.set_lagging(world.quirks.has(Quirk::LaggingListings));
    }

    /// Answers 403 to these verbs on this kind in this project. See [`Verb::WRITES`] and [`Verb::READS`].
    pub fn deny(&self, project: &ProjectId, kind: Kind, verbs: &[Verb]) {
        self.state()
            .interceptor
            .denied
            .extend(verbs.iter().map(|verb| (project.clone(), kind.clone(), *verb)));
    }

    /// Lifts every denial.
    pub fn allow_all(&self) {
        self.state().interceptor.denied.clear();
    }

    /// Forgets finished Operations and their request ids, as happens by itself after an hour.
    pub fn expire_operations(&self) {
        self.state().operations.forget_older_than(Duration::ZERO);
    }
}

/// Faults. A call meets at most one: that for its number, or else the first whose predicate picks it.
impl FakeCloud {
    /// Fails the call that is `k` calls from now: 0 is the next. Right after [`Self::clear_calls`], that is the
    /// one that will be `calls()[k]`.
    pub fn fail_call(&self, k: usize, fault: Fault) {
        let interceptor = &mut self.state().interceptor;
        interceptor.faults_by_number.insert(interceptor.count.saturating_add(k), fault);
    }

    /// Fails every call that `picks` accepts, until [`Self::clear_faults`].
    pub fn fail_when(&self, picks: impl Fn(&Call) -> bool + Send + Sync + 'static, fault: Fault) {
        self.state().interceptor.traps.push(Arc::new(Trap {
            picks: Box::new(picks),
            fault,
            has_sprung: None,
        }));
    }

    /// Fails the next call that `picks` accepts.
    pub fn fail_once(&self, picks: impl Fn(&Call) -> bool + Send + Sync + 'static, fault: Fault) {
        let has_sprung = Some(AtomicBool::new(false));
        self.state().interceptor.traps.push(Arc::new(Trap { picks: Box::new(picks), fault, has_sprung }));
    }

    /// Drops every fault that is still waiting. Calls that hang stay so.
    pub fn clear_faults(&self) {
        let interceptor = &mut self.state().interceptor;
        interceptor.faults_by_number.clear();
        interceptor.traps.clear();
    }
}

/// Hooks and history.
///
/// A hook is given the cloud, and may use it. If it panics, so does the test: at the end of the call in process
/// that ran it, or else at the next use of a control.
impl FakeCloud {
    /// Runs `hook` as each call arrives, before it is logged, failed or served.
    pub fn before_call(&self, hook: impl Fn(&Self, &Call) + Send + Sync + 'static) {
        self.state().interceptor.before_call.push(Arc::new(hook));
    }

    /// Runs `hook` after each change, those of hooks included, and before its Operation is seen to end.
    pub fn after_change(&self, hook: impl Fn(&Self, &Change) + Send + Sync + 'static) {
        self.state().after_change.push(Arc::new(hook));
    }

    /// Drops every hook.
    pub fn clear_hooks(&self) {
        let mut state = self.state();
        state.interceptor.before_call.clear();
        state.after_change.clear();
    }

    /// The calls since the last [`Self::clear_calls`], in order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.state().interceptor.calls.clone()
    }

    /// Those of [`Self::calls`] that ask for a change.
    pub fn writes(&self) -> Vec<Call> {
        self.state().interceptor.calls.iter().filter(|call| call.is_write()).cloned().collect()
    }

    /// Empties the log of calls.
    pub fn clear_calls(&self) {
        self.state().interceptor.calls.clear();
    }

    /// The changes since the last [`Self::clear_changes`], in the order in which they took effect.
    pub fn changes(&self) -> Vec<Change> {
        self.state().changes.clone()
    }

    /// The VMs that have left a backend service since the last [`Self::clear_changes`], and whether they drained.
    pub fn departures(&self) -> Vec<Departure> {
        self.state().world.departures.clone()
    }

    /// Empties the record of changes and departures.
    pub fn clear_changes(&self) {
        let mut state = self.state();
        state.changes.clear();
        state.world.departures.clear();
    }

    /// Whether calls and changes are recorded, as they are at first. A cloud that runs for long should not.
    pub fn set_recording(&self, recording: bool) {
        self.state().world.keeps_no_history = !recording;
    }
}
