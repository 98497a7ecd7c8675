//! Lets runs that touch the same address or load balancer take turns.
//!
//! A lock is a lease in the labels of addresses or forwarding rules, which the API swaps at once and only if they are
//! unchanged. Its holder renews it, and stops writing when it cannot. Whoever sees it unchanged for longer than that
//! takes it over, so each run needs only its own clock. Runs of one request share a lock, since they make the same
//! writes; that is how a killed run can be repeated at once.

mod first_rule;
mod holding;
mod labels;
mod lease;
mod operations;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tracing::warn;

pub(crate) use self::{
    first_rule::FirstRule,
    labels::Cloud,
    lease::{Anchor, Lease, Tenure, is_lock_label},
    operations::await_operations,
};
use self::{holding::Held, lease::spelled_for_a_label};
use super::{Error, Identity};
use crate::{
    compute::{self, ErrorKind, LabelWrite, Link, ResourceName},
    naming::short_hash,
};

/// The longest wait for a turn, unless the caller gives another.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const RENEWAL_PERIOD: Duration = Duration::from_secs(15);
/// A holder writes for this long after it has sent a renewal.
const VALIDITY: Duration = Duration::from_secs(35);
/// The difference from the validity is for a write that is on its way.
const TAKEOVER_AFTER: Duration = Duration::from_secs(50);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Of one write to a lease.
const ATTEMPTS: usize = 3;

/// One run's lock. It has no lease at first, and may come to have several.
pub(crate) struct Lock<'a> {
    cloud: Cloud<'a>,
    /// What this run writes into a lease, but for the term and the time.
    ours: Tenure,
    timeout: Duration,
    held: watch::Sender<BTreeMap<Link, Held>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Since when each lease of others has been as it is.
    sightings: HashMap<Link, (Lease, Instant)>,
    /// The leases that were left behind, and whose Operations the caller has been told to wait for.
    awaited: HashMap<Link, Lease>,
    waiting_since: Option<Instant>,
    /// The labels that this run may not write.
    unwritable: BTreeSet<Link>,
    /// Whether an equal run, dead or alive, shares a lease.
    is_shared: bool,
    first_rule: Option<FirstRule>,
}

/// What a run has learnt by waiting for its turn.
#[derive(Default)]
pub(crate) struct Turn {
    /// Whether another run may have written since the anchors were read.
    pub must_read_again: bool,
    /// The names of the runs that were killed or stopped. Their Operations must end before the next turn is asked for.
    pub unfinished: BTreeSet<ResourceName>,
}

enum Attempt {
    Taken,
    Unwritable,
    Changed,
}

impl<'a> Lock<'a> {
    /// `request` is any text that only runs with the same writes have in common.
    pub(crate) fn new(cloud: Cloud<'a>, holder: &Identity, request: &str, timeout: Duration) -> Self {
        let Identity { region, name, service, owner, .. } = holder;
        let ours = Tenure {
            holders: 1,
            request: short_hash(&format!("{region}\n{name}\n{service}\n{owner}\n{request}"), 4),
            owner: spelled_for_a_label(owner.as_str()),
            name: Some(name.clone()),
            ..Tenure::default()
        };
        Self { cloud, ours, timeout, held: watch::Sender::default(), state: Mutex::default() }
    }

    /// Whether this run has a lock that not even an equal run shares.
    pub(crate) fn is_exclusive(&self) -> bool {
        self.is_held() && !self.state().is_shared
    }

    /// Waits until no other request has any of `anchors`. A run that `writes` then takes them all; any other takes only
    /// those that were left behind. It never waits while it has a lease, and takes them in one order.
    pub(crate) async fn take_turn(
        &self,
        mut anchors: Vec<Anchor>,
        writes: bool,
        on_wait: &(dyn Fn(&Link, &Tenure) + Sync),
    ) -> Result<Turn, Error> {
        let (mut turn, mut pause) = (Turn::default(), FIRST_PAUSE);
        if !self.held.borrow().values().all(Held::is_kept) {
            self.release(true).await;
            turn.must_read_again = true;
        }
        anchors.sort_by(|one, other| one.link.cmp(&other.link));
        'read: loop {
            if turn.must_read_again {
                anchors = self.read_again(anchors).await?;
            }
            if let Some((link, tenure)) = self.first_busy(&anchors) {
                self.release(false).await;
                if self.has_waited_too_long() {
                    return Err(Error::Locked { resource: link, holder: tenure.to_string() });
                }
                on_wait(&link, &tenure);
                sleep(pause).await;
                (pause, turn.must_read_again) = ((pause * 2).min(LONGEST_PAUSE), true);
                continue;
            }
            // Waiting comes before the takeover, or an equal run would join this one and not wait.
            turn.unfinished = self.newly_left_behind(&anchors);
            if !turn.unfinished.is_empty() {
                return Ok(Turn { must_read_again: true, ..turn });
            }
            for anchor in &anchors {
                let left_behind = self.of_another_request(anchor);
                if self.has(anchor)
                    || self.state().unwritable.contains(&anchor.link)
                    || !writes && left_behind.is_none()
                {
                    continue;
                }
                let attempt = self.take(anchor).await?;
                if matches!(attempt, Attempt::Changed) {
                    if self.has_waited_too_long() {
                        return Err(contended(&anchor.link));
                    }
                    turn.must_read_again = true;
                    continue 'read;
                }
                turn.must_read_again |=
                    left_behind.is_some() || matches!(attempt, Attempt::Taken) && !anchor.is_quiet;
            }
            if writes && !turn.must_read_again {
                self.state().waiting_since = None;
            }
            return Ok(turn);
        }
    }

    /// Locks what this run has just made, unless another run was quicker.
    pub(crate) async fn take_new(&self, anchor: &Anchor) -> Result<(), Error> {
        if self.has(anchor) {
            return Ok(());
        }
        let is_untouched = anchor.lease == Lease::default();
        let is_equal_runs = anchor.lease.tenure.is_some() && self.of_another_request(anchor).is_none();
        if !is_untouched && !is_equal_runs {
            return Err(contended(&anchor.link));
        }
        match self.take(anchor).await? {
            Attempt::Taken | Attempt::Unwritable => Ok(()),
            Attempt::Changed => Err(contended(&anchor.link)),
        }
    }

    /// Whether [`take_turn`](Self::take_turn) has anything to do for a run that does not write.
    pub(crate) fn is_anothers(&self, anchor: &Anchor) -> bool {
        self.of_another_request(anchor).is_some()
    }

    /// Whether a run of the same request has it, or was killed with it.
    pub(crate) fn is_an_equal_runs(&self, anchor: &Anchor) -> bool {
        let is_ours_alone = self.has(anchor)
            && !self.state().is_shared
            && anchor.lease.tenure.as_ref().is_some_and(|tenure| tenure.holders == 1);
        anchor.lease.tenure.is_some() && !self.is_anothers(anchor) && !is_ours_alone
    }

    fn of_another_request<'t>(&self, anchor: &'t Anchor) -> Option<&'t Tenure> {
        anchor.lease.tenure.as_deref().filter(|tenure| tenure.request != self.ours.request)
    }

    fn has(&self, anchor: &Anchor) -> bool {
        self.held.borrow().get(&anchor.link).is_some_and(|held| held.is_of(anchor))
            && !self.is_anothers(anchor)
    }

    /// The first lease that another request has, and has renewed lately as far as we can tell. All are watched at once.
    fn first_busy(&self, anchors: &[Anchor]) -> Option<(Link, Tenure)> {
        let (mut state, mut first) = (self.state(), None);
        for anchor in anchors {
            let Some(tenure) = self.of_another_request(anchor).filter(|tenure| tenure.holders > 0) else {
                continue;
            };
            let now = (anchor.lease.clone(), Instant::now());
            let sighting = state.sightings.entry(anchor.link.clone()).or_insert_with(|| now.clone());
            if sighting.0 != anchor.lease {
                *sighting = now;
            }
            if sighting.1.elapsed() < TAKEOVER_AFTER {
                first.get_or_insert_with(|| (anchor.link.clone(), tenure.clone()));
            }
        }
        first
    }

    /// The names of the runs that have left these leases behind. Each lease is reported once.
    fn newly_left_behind(&self, anchors: &[Anchor]) -> BTreeSet<ResourceName> {
        let (mut state, mut names) = (self.state(), BTreeSet::new());
        for anchor in anchors {
            if let Some(tenure) = self.of_another_request(anchor)
                && state.awaited.insert(anchor.link.clone(), anchor.lease.clone()).as_ref()
                    != Some(&anchor.lease)
            {
                names.extend(tenure.name.clone());
            }
        }
        names
    }

    fn has_waited_too_long(&self) -> bool {
        self.state().waiting_since.get_or_insert_with(Instant::now).elapsed() >= self.timeout
    }

    /// Leaves out those that are gone.
    async fn read_again(&self, anchors: Vec<Anchor>) -> Result<Vec<Anchor>, Error> {
        let mut now = Vec::new();
        for anchor in anchors {
            now.extend(
                self.cloud.read(&anchor).await.map_err(|cause| Error::cloud("read", &anchor.link, cause))?,
            );
        }
        Ok(now)
    }

    /// One compare-and-swap. It joins an equal run's tenure, and else begins one.
    async fn take(&self, anchor: &Anchor) -> Result<Attempt, Error> {
        if !anchor.has_room() {
            return Ok(self.do_without(anchor, "it has no room for two more labels"));
        }
        let equal =
            anchor.lease.tenure.as_deref().filter(|tenure| tenure.holders > 0 && !self.is_anothers(anchor));
        let tenure = match equal {
            Some(tenure) => Tenure { holders: tenure.holders.saturating_add(1), ..tenure.clone() },
            None => {
                self.note_earlier_turns(anchor);
                let term = hex::encode(&uuid::Uuid::new_v4().as_bytes()[..3]);
                Tenure { term, since: Some(Timestamp::now()), ..self.ours.clone() }
            }
        };
        let (term, sent) = (tenure.term.clone(), Instant::now());
        let lease = Lease { counter: anchor.lease.counter.wrapping_add(1), tenure: Some(Box::new(tenure)) };
        let failed = |cause| Error::cloud("lock", &anchor.link, cause);
        match self.cloud.swap(anchor, &lease).await {
            Ok(LabelWrite::Done) => {}
            Ok(LabelWrite::Unsupported) => {
                self.state().unwritable.insert(anchor.link.clone());
                return Ok(Attempt::Unwritable);
            }
            Err(cause) if cause.kind() == ErrorKind::Denied => return Ok(self.do_without(anchor, cause)),
            Err(cause) if cause.is_not_found() => return Ok(Attempt::Changed),
            // A write that was sent again may have been refused because the first had landed.
            Err(cause) if cause.is_outcome_unknown() || cause.kind() == ErrorKind::ConditionNotMet => {
                let Some(now) = self.cloud.read(anchor).await.map_err(failed)? else {
                    return Ok(Attempt::Changed);
                };
                let has_landed =
                    equal.is_none() && now.lease.tenure.as_ref().is_some_and(|now| now.term == term);
                match (has_landed, now.fingerprint == anchor.fingerprint) {
                    (true, _) => {}
                    (false, false) => return Ok(Attempt::Changed),
                    (false, true) if cause.is_outcome_unknown() => return Err(failed(cause)),
                    // An organization's policy is refused in the same words.
                    (false, true) => return Ok(self.do_without(anchor, cause)),
                }
            }
            Err(cause) => return Err(failed(cause)),
        }
        self.state().is_shared |= equal.is_some();
        self.held.send_modify(|held| {
            drop(held.insert(anchor.link.clone(), Held::new(anchor.clone(), term, sent)))
        });
        Ok(Attempt::Taken)
    }

    fn do_without(&self, anchor: &Anchor, cause: impl std::fmt::Display) -> Attempt {
        warn!(resource = %anchor.link, %cause, "cannot lock it, so other runs do not wait for this one");
        self.state().unwritable.insert(anchor.link.clone());
        Attempt::Unwritable
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn contended(link: &Link) -> Error {
    Error::cloud("lock", link, compute::Error::new(ErrorKind::AlreadyExists, "another run was quicker"))
}
