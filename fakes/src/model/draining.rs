//! How VMs leave backend services.

use std::{collections::BTreeSet, time::Duration};

use lbaddr::compute::{BackendService, Link};
use tokio::time::Instant;

use super::{
    Record, World,
    kinds::{backend_service::groups_of, group::without},
};

/// A VM has left a backend service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Departure {
    /// The VM.
    pub vm: Link,
    /// The backend service.
    pub service: Link,
    /// The time that its connections were given. It is zero if the VM was deleted, if its group was dropped from
    /// the service before it had drained, or if no service of that group has a draining timeout.
    pub drained_for: Duration,
    /// When it was gone.
    pub at: Instant,
}

impl Departure {
    /// Whether its connections were given any time.
    pub fn was_drained(&self) -> bool {
        !self.drained_for.is_zero()
    }
}

impl World {
    /// The longest draining timeout among the services of a group.
    pub(super) fn drain_time(&self, group: &Link) -> Duration {
        let services = self.store.referrers(group).filter_map(|service| service.typed::<BackendService>());
        let longest = services.map(|service| service.connection_draining.draining_timeout_sec).max();
        Duration::from_secs(longest.unwrap_or(0).into())
    }

    /// Takes out of `group` the VMs that have drained by `now`.
    pub(crate) fn end_draining(&mut self, group: &Link, now: Instant) {
        let Some(before) = self.store.get(group).cloned() else { return };
        let drained = before.draining.iter().filter(|(_, until)| **until <= now).map(|(vm, _)| vm);
        self.store.put(without(&before, drained));
        self.note_departures(&before, self.drain_time(group));
    }

    /// A VM that is deleted leaves its groups.
    pub(super) fn leave_groups(&mut self, vm: &Link) {
        self.unhealthy.remove(vm);
        for before in self.store.groups_of(vm).cloned().collect::<Vec<_>>() {
            self.store.put(without(&before, [vm]));
            self.note_departures(&before, Duration::ZERO);
        }
    }

    /// Records who has left since a group or a service was as `before`.
    pub(super) fn note_departures(&mut self, before: &Record, drained_for: Duration) {
        if self.keeps_no_history {
            return;
        }
        let Some(after) = self.store.get(before.link()) else { return };
        let (services, suspects, drained_for): (Vec<_>, BTreeSet<&Link>, _) = if before
            .typed::<BackendService>()
            .is_some()
        {
            (vec![after], groups_of(self, before).flat_map(|group| &group.members).collect(), Duration::ZERO)
        } else {
            let services = self.store.referrers(before.link()).filter(|service| service.is_finished);
            (services.collect(), before.members.difference(&after.members).collect(), drained_for)
        };
        let mut departures = Vec::new();
        for service in services {
            let gone = suspects
                .iter()
                .filter(|vm| !groups_of(self, service).any(|group| group.members.contains(vm)));
            departures.extend(gone.map(|vm| Departure {
                vm: (*vm).clone(),
                service: service.link().clone(),
                drained_for,
                at: Instant::now(),
            }));
        }
        self.departures.extend(departures);
    }
}
