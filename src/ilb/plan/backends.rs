//! The changes to backend services, and to our endpoint groups and their members.

use std::collections::BTreeMap;

use super::{
    change::{Changes, Purpose},
    desired::{DesiredBackends, FAILOVER_KEY, drop_one_sided_failover, has_subsetting},
    diff::{Verdict, diff},
    step::FieldChange,
    write::Write,
};
use crate::{
    compute::{Backend, BackendService, Kind, Link, Update},
    ilb::{
        model::Record,
        observe::{Members, Owned},
        spec::max_vms,
    },
    text::listed,
};

const MAX_ENDPOINTS_A_CALL: usize = 500;

pub(super) fn backends(changes: &mut Changes, owned: &Owned<'_>, desired: &DesiredBackends) {
    let mut wanted = BTreeMap::new();
    for (link, (group, members)) in &desired.groups.own {
        if !owned.owns(link) {
            changes.insert(Purpose::CreateGroup, None, group);
        }
        wanted.insert(link.clone(), members.clone());
    }
    for service in &desired.services {
        match owned.snapshot.get::<BackendService>(&service.link) {
            None => drop(changes.insert(Purpose::CreateService, None, service)),
            Some(found) if diff(Some(found), service).verdict == Verdict::Replace => {
                changes.delete(Purpose::DisplaceService, found);
                changes.insert(Purpose::RecreateService, None, service);
            }
            Some(found) => {
                let draining = update_service(changes, owned, found, service);
                wanted.extend(draining.into_iter().map(|group| (group, Members::new())));
            }
        }
    }
    let limit = max_vms(owned.services().chain(&desired.services).all(has_subsetting));
    members(changes, owned, &wanted, limit);
    for found in owned.services().filter(|found| desired.services.iter().all(|kept| kept.link != found.link))
    {
        changes.delete(Purpose::RetireService, found);
    }
    for found in owned.groups().filter(|found| {
        !desired.groups.own.contains_key(&found.link) && !desired.groups.named.contains(&found.link)
    }) {
        changes.delete(Purpose::RetireGroup, found);
    }
}

/// A group that is dropped is never drained, so ours stay until they are empty. Returns those.
fn update_service(
    changes: &mut Changes,
    owned: &Owned<'_>,
    found: &BackendService,
    wanted: &BackendService,
) -> Vec<Link> {
    let groups = || wanted.backends.iter().flat_map(|backend| &backend.group);
    // A service cannot have instance groups beside endpoint groups.
    let can_stay = groups().all(|group| *group.kind() == Kind::EndpointGroup);
    let drains = |backend: &&Backend| {
        backend.group.as_ref().is_some_and(|group| {
            can_stay
                && owned.owns(group)
                && !owned.members(group).is_empty()
                && groups().all(|kept| kept != group)
        })
    };
    let mut interim = wanted.clone();
    interim.backends.extend(found.backends.iter().filter(drains).cloned());
    drop_one_sided_failover(&mut interim);
    // If the run ends here, a later one must not take the role of such a group for one that was set by hand.
    if found.backends.iter().filter(drains).any(|backend| backend.failover)
        && Record::parse(&found.description).keys.contains(FAILOVER_KEY)
    {
        let mut record = Record::parse(&wanted.description);
        record.keys.insert(FAILOVER_KEY.into());
        interim.description = record.description(&owned.marker());
    }
    let draining: Vec<Link> =
        found.backends.iter().filter(drains).flat_map(|backend| backend.group.clone()).collect();
    let patch = |service: &BackendService| Write::Patch(Update::replace_backend_service(found, service));
    if let Some(change) = changes.update(Purpose::UpdateService, found, &interim, patch) {
        change.moves.targets = found.backends != interim.backends;
        change.moves.probe = found.health_checks != wanted.health_checks;
    }
    changes.update(Purpose::DropGroups, &interim, wanted, |wanted| Write::DropGroups {
        groups: draining.clone(),
        description: wanted.description.clone(),
    });
    draining
}

/// New VMs join before old ones leave, as far as there is room. `limit` holds until the services are updated.
fn members(changes: &mut Changes, owned: &Owned<'_>, wanted: &BTreeMap<Link, Members>, limit: usize) {
    let mut now: BTreeMap<&Link, Members> =
        wanted.keys().map(|group| (group, owned.members(group).clone())).collect();
    let found: usize = now.values().map(Members::len).sum();
    let coming: usize = wanted.iter().map(|(group, members)| members.difference(&now[group]).count()).sum();
    let excess = (found + coming).saturating_sub(limit);
    let leaving: usize = wanted.iter().map(|(group, members)| now[group].difference(members).count()).sum();
    // Half of the old VMs serve on until new ones have joined.
    let early = excess.min(found - found.min(limit).div_ceil(2)).min(leaving);
    for (purpose, mut most) in [
        (Purpose::MakeRoom, early),
        (Purpose::Attach, coming.saturating_sub(excess - early)),
        (Purpose::Detach, usize::MAX),
        (Purpose::AttachRest, usize::MAX),
    ] {
        for (group, members) in &mut now {
            let attaches = matches!(purpose, Purpose::Attach | Purpose::AttachRest);
            let moved = if attaches {
                wanted[*group].difference(members)
            } else {
                members.difference(&wanted[*group])
            };
            let moved: Vec<_> = moved.take(most).cloned().collect();
            most -= moved.len();
            for moved in moved.chunks(MAX_ENDPOINTS_A_CALL) {
                let moved: Members = moved.iter().cloned().collect();
                let next = &*members ^ &moved;
                let field = FieldChange { field: "instances", from: listed(&*members), to: listed(&next) };
                let write = if attaches { Write::Attach(moved) } else { Write::Detach(moved) };
                changes.push(purpose, group, vec![field], write).moves.targets = true;
                *members = next;
            }
        }
    }
}
