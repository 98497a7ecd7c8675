//! The changes to the parts that point at a forwarding rule: the service attachment, and the routes.

use super::{
    change::{Change, Changes, Purpose},
    desired::Desired,
    write::Write,
};
use crate::{
    compute::{ForwardingRule, Kind, Route, ServiceAttachment, Typed, Update},
    ilb::{
        Error,
        observe::{Catalog, Lookup, Owned, Source, leads_to},
    },
};

/// Comes after the changes to forwarding rules, since it depends on which of those go.
pub(super) fn referrers(
    changes: &mut Changes,
    owned: &Owned<'_>,
    desired: &Desired<'_>,
) -> Result<(), Error> {
    check_rules_stay(changes, owned, desired)?;
    let wanted = desired.attachment.as_ref().map(|desired| &desired.attachment);
    for found in owned.all::<ServiceAttachment>() {
        match wanted.filter(|wanted| wanted.link == found.link) {
            None => drop(changes.delete(Purpose::Withdraw, found)),

            Some(wanted) => {
                let keeps_subnets =
                    found.nat_subnets.iter().all(|subnet| wanted.nat_subnets.contains(subnet));
                let purpose = if found.target() == wanted.target() && keeps_subnets {
                    Purpose::Publish
                } else {
                    Purpose::Retarget
                };
                changes.update(purpose, found, wanted, |to| {
                    Write::Patch(Update::patch_service_attachment(found, to))
                });
            }
        }
    }
    if let Some(wanted) = wanted.filter(|wanted| !owned.owns(&wanted.link)) {
        changes.insert(Purpose::Publish, None, wanted);
    }

    let new = Vec::from_iter(desired.routes.iter().filter(|route| !owned.owns(&route.link)));
    for route in &new {
        changes.insert(Purpose::CreateRoute, None, *route);
    }
    for old in owned.all::<Route>().filter(|old| desired.routes.iter().all(|kept| kept.link != old.link)) {
        changes.delete(if new.is_empty() { Purpose::Withdraw } else { Purpose::RetireRoute }, old);
    }
    Ok(())
}

/// Refuses what only a look around shows: a NAT subnet that is another attachment's, and VMs that drop routed packets.
pub(super) fn check_surroundings(
    changes: &Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    desired: &Desired<'_>,
) -> Result<(), Error> {
    if let Some(wanted) = desired.attachment.as_ref().map(|desired| &desired.attachment)
        && changes.any(|change| {
            change.link == wanted.link && change.fields.iter().any(|one| one.field == "natSubnets")
        })
    {
        let all = lookup.catalog(Source::Here(Kind::ServiceAttachment, wanted.link.project().clone()));
        for other in all.into_iter().flat_map(Catalog::all).filter_map(ServiceAttachment::of) {
            if let Some(subnet) = other.nat_subnets.iter().find(|subnet| wanted.nat_subnets.contains(subnet))
                && !lookup.strangers(owned, [&other.link]).is_empty()
            {
                return Err(Error::unusable(subnet, format!("it belongs to {}", other.link.describe())));
            }
        }
    }
    let brings_traffic = |change: &Change| change.purpose == Purpose::CreateRoute || change.moves.targets;
    if !desired.routes.is_empty() && changes.any(brings_traffic) {
        let vms = desired.backends.groups.instances(owned.snapshot, lookup);
        if let Some(vm) = vms.into_iter().flatten().find(|vm| !vm.can_ip_forward) {
            return Err(Error::unusable(
                &vm.link,
                "it lacks `canIpForward`, so it would drop routed traffic",
            ));
        }
    }
    Ok(())
}

/// A rule that must go before its successor is there would take the attachment or the routes with it.
fn check_rules_stay(changes: &Changes, owned: &Owned<'_>, desired: &Desired<'_>) -> Result<(), Error> {
    let goes_first = |rule: &&ForwardingRule| {
        changes.any(|change| {
            change.link == rule.link && matches!(change.purpose, Purpose::ClearRule | Purpose::DisplaceRule)
        })
    };
    for rule in owned.all::<ForwardingRule>().filter(goes_first) {
        let is_published = desired.attachment.is_some()
            && owned.all::<ServiceAttachment>().any(|attachment| attachment.target() == Some(&rule.link));
        let is_a_next_hop =
            !desired.routes.is_empty() && owned.all::<Route>().any(|route| leads_to(route, rule));
        let loss = match (is_published, is_a_next_hop) {
            (true, _) => "its service attachment would lose its consumers for good",
            (_, true) => "routed traffic would take another way meanwhile",
            _ => continue,
        };
        let reason = format!(
            "this edit would make it again, and {loss}; leave its protocol, subnet, `serviceLabel` and any ports that it \
             lacks as they were, or make a second load balancer"
        );
        return Err(Error::unusable(&rule.link, reason));
    }
    Ok(())
}
