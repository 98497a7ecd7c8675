//! Counts what happened, so that a simulation that no longer reaches the hard cases fails.

use std::{collections::BTreeMap, fmt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Seen {
    ServedEdit,
    ServedInBatch,
    ChangeOfIp,
    InterruptedRun,
    SharedIp,
    AddressKeptForGuest,
    HoldKeptForBalancer,
    RefusedInterruption,
    CutOfUnwanted,
    CutOfWanted,
    Handover,
    RefusedEveryone,
    RefusedOtherIp,
    RefusedColleague,
    IpFromPool,
    Pruned,
    Swept,
    SparedForReferrer,
    SavedPlan,
    PublishedOrRouted,
}

/// How often each must be seen in 100 seeds.
const LEAST: &[(Seen, u64)] = &[
    (Seen::ServedEdit, 150),
    (Seen::ServedInBatch, 30),
    (Seen::ChangeOfIp, 25),
    (Seen::InterruptedRun, 100),
    (Seen::SharedIp, 10),
    (Seen::AddressKeptForGuest, 1),
    (Seen::HoldKeptForBalancer, 1),
    (Seen::RefusedInterruption, 3),
    (Seen::CutOfUnwanted, 100),
    (Seen::CutOfWanted, 20),
    (Seen::Handover, 30),
    (Seen::RefusedEveryone, 2),
    (Seen::RefusedOtherIp, 3),
    (Seen::RefusedColleague, 8),
    (Seen::IpFromPool, 20),
    (Seen::Pruned, 3),
    (Seen::Swept, 5),
    (Seen::SparedForReferrer, 8),
    (Seen::SavedPlan, 20),
    (Seen::PublishedOrRouted, 25),
];

#[derive(Default)]
pub(super) struct Tally(BTreeMap<Seen, u64>);

impl Tally {
    pub(super) fn count(&mut self, seen: Seen, times: impl Into<u64>) {
        *self.0.entry(seen).or_default() += times.into();
    }

    pub(super) fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(seen, times)| self.count(*seen, *times));
    }

    pub(super) fn assert_covers(&self, seeds: u64) {
        for (seen, least) in LEAST {
            assert!(100 * self.0.get(seen).unwrap_or(&0) >= least * seeds, "{seen:?} is too rare");
        }
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
