//! The groups and members that stay because the request may not remove them.

use std::collections::{BTreeMap, BTreeSet};

use super::Groups;
use crate::{
    compute::{BackendService, EndpointGroup, Link, Typed},
    ilb::{Error, model::Removal, observe::Owned},
};

impl Groups {
    /// Adds what is there and must stay.
    pub(crate) fn keep_found(
        &mut self,
        owned: &Owned<'_>,
        removal: Removal,
        network: &Link,
    ) -> Result<(), Error> {
        let unreachable = &owned.snapshot.unreachable;
        let is_left_behind =
            |group: &EndpointGroup| group.network.as_ref() != Some(network) && group.size > 0;
        if removal != Removal::All && self.own.is_empty() && owned.groups().any(is_left_behind) {
            return Err(Error::unusable(network, "no backend is known to be in it"));
        }
        let stays = |group: &Link| match removal {
            Removal::All => false,
            Removal::EmptyGroups => !owned.members(group).is_empty(),
            Removal::Nothing => true,
        };
        for group in
            owned.groups().filter(|group| group.network.as_ref() == Some(network) && stays(&group.link))
        {
            let (_, wanted) =
                self.own.entry(group.link.clone()).or_insert_with(|| (group.clone(), Default::default()));
            wanted.extend(owned.members(&group.link).iter().cloned());
        }
        // Another controller's groups serve on behind an adopted service, until one of ours has a VM.
        let has_vms = self.own.values().any(|(_, members)| !members.is_empty())
            || owned.groups().any(|group| group.size > 0);
        let adopted = owned.adopted.iter().copied().filter_map(BackendService::of);
        let theirs = adopted.flat_map(BackendService::groups);
        let theirs = BTreeSet::from_iter(theirs.filter(|group| !owned.owns(group)).cloned());
        if removal != Removal::All && !has_vms && !theirs.is_empty() {
            (self.own, self.named) = (BTreeMap::new(), Vec::from_iter(theirs));
            return Ok(());
        }
        let in_network = owned.services().filter(|service| service.network.as_ref() == Some(network));
        for group in in_network.flat_map(BackendService::groups) {
            if unreachable.contains(group.scope()) && !self.links().any(|kept| kept == group) {
                self.named.push(group.clone());
            }
        }
        Ok(())
    }
}
