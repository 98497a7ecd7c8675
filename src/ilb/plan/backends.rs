//! The changes to backend services, and to our endpoint groups and their members.

use std::collections::BTreeMap;

use super::{
    change::{Changes, Purpose},
    desired::{DesiredBackends, FAILOVER_KEY, has_subsetting},
    diff::{Verdict, diff},
    step::FieldChange,
    write::Write,
};
use crate::{
    compute::{Backend, BackendService, Kind, Link, Update},
    ilb::{
        model::{Record, Removal, Request},
        observe::{Lookup, Members, Owned},
        spec::{MAX_GROUPS, max_vms},
    },
    text::listed,
};

const MAX_ENDPOINTS_A_CALL: usize = 500;

pub(super) fn backends(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    request: &Request<'_>,
    desired: &DesiredBackends,
) {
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
                let leaving = leaving_last(lookup, owned, request, found, service);
                update_service(changes, owned, found, service, &leaving);
                wanted.extend(
                    leaving
                        .into_iter()
                        .filter(|group| owned.owns(group))
                        .map(|group| (group, Members::new())),
                );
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

/// The groups of `found` that leave only at the end. A group that is dropped is never drained, so ours stay until they
/// are empty; the user's stay until one of their successors is healthy.
fn leaving_last(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    request: &Request<'_>,
    found: &BackendService,
    wanted: &BackendService,
) -> Vec<Link> {
    let groups = |service: &BackendService| Vec::from_iter(service.groups().cloned());
    let (mut leaving, kept) = (groups(found), groups(wanted));
    // A service cannot have instance groups beside endpoint groups.
    leaving.retain(|group| !kept.contains(group) && kept.iter().all(|kept| kept.kind() == group.kind()));
    let (mut own, named): (Vec<Link>, Vec<Link>) = leaving.into_iter().partition(|group| owned.owns(group));
    own.retain(|group| !owned.members(group).is_empty());

    let has_room = kept.len() + own.len() + named.len() <= MAX_GROUPS;
    // A VM may be in only one instance group that is balanced, and is as healthy in the new as in the old.
    let shares_a_vm = || {
        let vms = [&named, &kept].map(|groups| lookup.vm_links(groups.iter().cloned()).unwrap_or_default());
        !vms[0].is_disjoint(&vms[1])
    };
    let waits = request.removal == Removal::All && !named.is_empty() && !kept.is_empty() && has_room;
    if waits && !(*named[0].kind() == Kind::InstanceGroup && shares_a_vm()) {
        own.extend(named);
    }
    own
}

fn update_service(
    changes: &mut Changes,
    owned: &Owned<'_>,
    found: &BackendService,
    wanted: &BackendService,
    leaving_last: &[Link],
) {
    let stays_for_now =
        |backend: &&Backend| backend.group.as_ref().is_some_and(|group| leaving_last.contains(group));
    let mut interim = wanted.clone();
    interim.backends.extend(found.backends.iter().filter(stays_for_now).cloned());
    // If the run ends here, a later one must not take the role of such a group for one that was set by hand.
    if found.backends.iter().filter(stays_for_now).any(|backend| backend.failover)
        && Record::parse(&found.description).keys.contains(FAILOVER_KEY)
    {
        let mut record = Record::parse(&wanted.description);
        record.keys.insert(FAILOVER_KEY.into());
        interim.description = record.description(&owned.marker(), &wanted.description);
    }
    let patch = |service: &BackendService| Write::Patch(Update::replace_backend_service(found, service));
    if let Some(change) = changes.update(Purpose::UpdateService, found, &interim, patch) {
        change.moves.targets = found.backends != interim.backends;
        change.moves.probe = found.health_checks != wanted.health_checks;
    }
    let drop_groups = |wanted: &BackendService| Write::DropGroups {
        groups: leaving_last.to_vec(),
        description: wanted.description.clone(),
    };
    if let Some(change) = changes.update(Purpose::DropGroups, &interim, wanted, drop_groups) {
        change.moves.targets = leaving_last.iter().any(|group| !owned.owns(group));
    }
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
