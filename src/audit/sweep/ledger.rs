//! Turns what the driver reports into an outcome for each resource of a sweep. No I/O.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::{Item, Outcome, Reason, select::Target};
use crate::{
    compute::{self, ErrorKind, Kind, Link, ResourceName},
    ilb::{self, Event, Plan, plan::Kept},
};

pub(super) type Report = Arc<dyn Fn(&Item) + Send + Sync>;

pub(super) struct Ledger {
    entries: Mutex<Entries>,
    report: Report,
}

#[derive(Default)]
struct Entries {
    /// Each is `Planned` until it is settled.
    items: HashMap<Link, Item>,
    /// What the latest plan of each balancer has left undone, and why. A later plan may yet do it.
    undone: HashMap<ResourceName, Vec<(Link, Undone)>>,
}

enum Undone {
    /// The plan leaves it, or the cloud does.
    Kept(Outcome),
    /// Its step failed, and so did not let others start.
    Failed(Outcome),
}

impl Ledger {
    pub(super) fn new(planned: impl Iterator<Item = Item>, report: Report) -> Self {
        let items = planned.map(|item| (item.resource.clone(), item)).collect();
        Self { entries: Mutex::new(Entries { items, ..Entries::default() }), report }
    }

    pub(super) fn record(&self, event: Event<'_>) {
        let (balancer, step, undone) = match event {
            Event::Planned(plan) => return self.begin(plan),
            Event::Finished { balancer, step, error: Some(error), .. } => {
                (balancer, step, Undone::Failed(Outcome::of_error(error)))
            }
            Event::Finished { balancer, step, kept: Some(why), .. } => {
                (balancer, step, Undone::Kept(Outcome::spared(Reason::InUse, why)))
            }
            Event::Finished { step, .. } => return self.settle(&step.resource, Outcome::Deleted),
            _ => return,
        };
        self.entries().undone.entry(balancer.clone()).or_default().push((step.resource.clone(), undone));
    }

    fn begin(&self, plan: &Plan) {
        let kept = plan.kept.iter().map(|(link, why)| match why {
            Kept::Retained => (link.clone(), Undone::Kept(Outcome::retained())),
            Kept::UsedBy(users) => (link.clone(), Undone::Kept(Outcome::used_by(users))),
            Kept::NotOwned => {
                let why = "it is no longer a part of this load balancer";
                (link.clone(), Undone::Kept(Outcome::spared(Reason::Changed, why)))
            }
        });
        let earlier = self.entries().undone.insert(plan.name.clone(), kept.collect());
        // A delete that seemed to fail has landed, if the new plan no longer has its resource.
        for (link, undone) in earlier.into_iter().flatten() {
            let mut there =
                plan.steps.iter().map(|step| &step.resource).chain(plan.kept.iter().map(|(kept, _)| kept));
            if matches!(undone, Undone::Failed(_)) && !there.any(|other| *other == link) {
                self.settle(&link, Outcome::Deleted);
            }
        }
    }

    /// Settles what is left of a target, once the driver is done with it.
    pub(super) fn close(&self, target: &Target, error: Option<ilb::Error>) {
        if matches!(error, Some(ilb::Error::Changed { .. })) {
            self.fail_unlocked_firewall_deletes(target);
        }
        let undone = self.entries().undone.remove(&target.identity.name).unwrap_or_default();
        let failure = undone.iter().find_map(|(link, undone)| match undone {
            Undone::Failed(outcome) => Some((link, outcome)),
            Undone::Kept(_) => None,
        });
        let of_the_rest = match (&error, failure) {
            (None, _) => Outcome::Deleted,
            (Some(error @ ilb::Error::Changed { .. }), _) | (Some(error), None) => Outcome::of_error(error),
            (_, Some((link, Outcome::Spared { .. }))) => Outcome::used_by([link.describe()]),
            (_, Some((link, _))) => Outcome::blocked_by(link),
        };
        for part in &target.confirmed.going {
            let outcome = match undone.iter().find(|(link, _)| link == part) {
                Some((_, Undone::Kept(outcome) | Undone::Failed(outcome))) => outcome,
                None => &of_the_rest,
            };
            self.settle(part, outcome.clone());
        }
    }

    /// With no address and no forwarding rule there was no lock, and the cloud deletes a firewall rule that is in use.
    fn fail_unlocked_firewall_deletes(&self, target: &Target) {
        let carries_a_lock = |link: &Link| matches!(link.kind(), Kind::Address | Kind::ForwardingRule);
        if target.confirmed.shown.keys().any(carries_a_lock) {
            return;
        }
        let why = "it was deleted while another run was making its load balancer; repeat that run";
        for link in target.confirmed.going.iter().filter(|link| *link.kind() == Kind::Firewall) {
            let failed = Outcome::Failed { error: compute::Error::new(ErrorKind::Other, why) };
            self.change_outcome(link, &Outcome::Deleted, failed);
        }
    }

    /// Spares what is left of a target if one of its borrowers is still there. Returns whether one is.
    pub(super) fn close_if_still_lent(&self, target: &Target) -> bool {
        let mut borrowers = target.borrowers.iter().map(|link| (link, self.outcome(link)));
        // The driver judges for itself of one that is still planned.
        let stays = |(_, outcome): &(_, _)| !matches!(outcome, Some(Outcome::Deleted | Outcome::Planned));
        let outcome = match borrowers.find(stays) {
            Some((link, Some(Outcome::Failed { .. } | Outcome::Spared { reason: Reason::Blocked, .. }))) => {
                Outcome::blocked_by(link)
            }
            Some((link, _)) => Outcome::used_by([link.describe()]),
            None => return false,
        };
        target.confirmed.going.iter().for_each(|link| self.settle(link, outcome.clone()));
        true
    }

    /// Gives a resource its outcome and reports it, unless it has one.
    fn settle(&self, link: &Link, outcome: Outcome) {
        self.change_outcome(link, &Outcome::Planned, outcome);
    }

    fn change_outcome(&self, link: &Link, from: &Outcome, outcome: Outcome) {
        let settled = match self.entries().items.get_mut(link) {
            Some(item) if item.outcome == *from => {
                item.outcome = outcome;
                item.clone()
            }
            _ => return,
        };
        tracing::info!(resource = %link, outcome = ?settled.outcome, "swept");
        (self.report)(&settled);
    }

    pub(super) fn outcome(&self, link: &Link) -> Option<Outcome> {
        self.entries().items.get(link).map(|item| item.outcome.clone())
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
