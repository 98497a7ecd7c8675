//! Which backends must be healthy before the old ones leave.

use std::collections::BTreeSet;

use super::{
    change::{Changes, Purpose},
    desired::DesiredBackends,
    write::Write,
};
use crate::{
    compute::Link,
    ilb::observe::{Owned, VmHealth, vm_beside},
};

/// Holds old backends in place until a successor is healthy. A backend here is a VM or a whole group.
#[derive(Clone, Debug)]
pub(crate) struct HealthGate {
    /// All of a balancer's services have the same groups and the same health check.
    pub service: Link,
    /// Those that join; with none, those that stay.
    pub successors: BTreeSet<Link>,
    leaving: BTreeSet<Link>,
}

impl HealthGate {
    pub(super) fn of(changes: &Changes, owned: &Owned<'_>, desired: &DesiredBackends) -> Option<Self> {
        let service =
            owned.services().find(|found| desired.services.iter().any(|kept| kept.link == found.link))?;
        let wanted = desired.groups.serving(owned.snapshot);
        let (mut joining, mut leaving, mut later) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for change in &changes.0 {
            match (change.purpose, &change.write) {
                (Purpose::Attach, Write::Attach(vms)) => {
                    joining.extend(vms.iter().map(|vm| vm_beside(&change.link, vm)))
                }
                (Purpose::AttachRest, Write::Attach(vms)) => {
                    later.extend(vms.iter().map(|vm| vm_beside(&change.link, vm)))
                }
                (Purpose::Detach, Write::Detach(vms)) => {
                    leaving.extend(vms.iter().map(|vm| vm_beside(&change.link, vm)))
                }
                (_, Write::DropGroups { groups, .. }) => {
                    leaving.extend(groups.iter().filter(|group| !owned.owns(group)).cloned())
                }
                _ => {}
            }
        }
        let is_new = |group: &&Link| wanted.contains(*group) && service.groups().all(|found| found != *group);
        joining.extend(desired.groups.named.iter().filter(is_new).cloned());

        let successors = if joining.is_empty() { &wanted - &later } else { joining };
        let leaving = &leaving - &wanted;
        (!successors.is_empty() && !leaving.is_empty()).then(|| Self {
            service: service.link.clone(),
            successors,
            leaving,
        })
    }

    /// Whether the old backends may leave: a successor is healthy, or no old one is.
    pub(crate) fn is_open(&self, health: &[VmHealth]) -> bool {
        let any_healthy = |backends: &BTreeSet<Link>| {
            health
                .iter()
                .any(|vm| vm.healthy && (backends.contains(&vm.instance) || backends.contains(&vm.group)))
        };
        any_healthy(&self.successors) || !any_healthy(&self.leaving)
    }
}
