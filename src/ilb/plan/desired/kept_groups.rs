//! Plans for a caller that looks after the members of our endpoint groups by itself, as the controller does.
//!
//! Such a plan detaches no VM, so it never waits for a drain. It reads only the members that it must, and leaves the
//! zones that cannot be reached as they are.

use std::collections::{BTreeMap, BTreeSet};

use super::{Backends, Error, Inventory, View, desired::Groups, goal::Goal};
use crate::{
    compute::{self, BackendService, EndpointGroup, ErrorKind, Kind, Link, Typed},
    text::listed,
};

/// Which of our groups and their members a plan takes away, if its backends leave them out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    not(feature = "controller"),
    allow(dead_code, reason = "only the controller asks for less than all")
)]
pub(crate) enum Removal {
    #[default]
    All,
    EmptyGroups,
    Nothing,
}

impl Goal<'_> {
    /// Whether planning needs the parts of this kind. To add a group takes no rule, firewall or address.
    pub(super) fn concerns(&self, kind: &Kind) -> bool {
        let only_adds_backends = self.removal != Removal::All && self.spec().is_none() && !self.is_delete();
        !only_adds_backends || matches!(kind, Kind::BackendService | Kind::EndpointGroup | Kind::HealthCheck)
    }

    pub(super) fn needs_members_of(&self, group: &Link) -> bool {
        let mut vms =
            self.backends().flat_map(Backends::vms).filter_map(|vm| vm.link(&self.identity.region).ok());
        !self.is_delete() && (self.removal != Removal::Nothing || vms.any(|vm| vm.scope() == group.scope()))
    }
}

impl Groups {
    /// Adds what is there and must stay.
    pub(super) fn keep_found(&mut self, view: &View<'_>, network: &Link) -> Result<(), Error> {
        let Inventory { removal, unreachable, .. } = view.inventory;
        let is_left_behind =
            |group: &EndpointGroup| group.network.as_ref() != Some(network) && group.size > 0;
        if *removal != Removal::All && self.own.is_empty() && view.groups().any(is_left_behind) {
            return Err(Error::unusable(network, "no backend is known to be in it"));
        }
        let stays = |group: &Link| match removal {
            Removal::All => false,
            Removal::EmptyGroups => !view.members(group).is_empty(),
            Removal::Nothing => true,
        };
        for group in
            view.groups().filter(|group| group.network.as_ref() == Some(network) && stays(&group.link))
        {
            let (_, wanted) =
                self.own.entry(group.link.clone()).or_insert_with(|| (group.clone(), Default::default()));
            wanted.extend(view.members(&group.link).iter().cloned());
        }
        // Another controller's groups serve on behind an adopted service, until one of ours has a VM.
        let has_vms = self.own.values().any(|(_, members)| !members.is_empty())
            || view.groups().any(|group| group.size > 0);
        let adopted = view.adopted.iter().copied().filter_map(BackendService::of);
        let theirs = adopted.flat_map(|service| &service.backends).flat_map(|backend| &backend.group);
        let theirs = BTreeSet::from_iter(theirs.filter(|group| !view.owns(group)).cloned());
        if *removal != Removal::All && !has_vms && !theirs.is_empty() {
            (self.own, self.named) = (BTreeMap::new(), Vec::from_iter(theirs));
            return Ok(());
        }
        let in_network = view.services().filter(|service| service.network.as_ref() == Some(network));
        for group in in_network.flat_map(|service| &service.backends).flat_map(|backend| &backend.group) {
            if unreachable.contains(group.scope()) && !self.links().any(|kept| kept == group) {
                self.named.push(group.clone());
            }
        }
        Ok(())
    }
}

/// A delete is not done, and a move cannot be recorded, while a zone that was not seen may have a group.
pub(super) fn check_all_zones_seen(inventory: &Inventory) -> Result<(), Error> {
    if inventory.unreachable.is_empty() {
        return Ok(());
    }
    let step = format!("look for endpoint groups in {}", listed(&inventory.unreachable));
    Err(Error::Cloud {
        step,
        cause: compute::Error::new(ErrorKind::Incomplete, "there is no answer; try again later"),
    })
}
