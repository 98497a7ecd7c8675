//! A change of hands that is about to start, or is under way.

use std::collections::BTreeSet;

use super::{
    adopt::find_adopted,
    catalog::Key,
    lookup::Lookup,
    moved::{find_moved, former_name},
    needs::{Need, Source},
    owned::Owned,
};
use crate::{
    compute::{Kind, Link},
    ilb::{
        Error, Warning,
        model::{AdoptedPart, HeldBy, Names, Request},
        spec::{Maker, Spec},
    },
};

/// What one balancer is about to take over. Its plan treats these parts as its own, and records them first.
#[derive(Default)]
pub(crate) struct Transfer {
    pub taker: Option<HeldBy>,
    pub parts: Vec<Link>,
    /// Whom their labels may still name.
    pub from: Option<HeldBy>,
    /// The health check of the balancer that moves, which must record that it lets go.
    pub former_check: Option<Link>,
    /// The health checks that come along only if nobody else uses them, which cannot be seen now.
    pub left_checks: BTreeSet<AdoptedPart>,
    pub warnings: Vec<Warning>,
}

/// `adopt` and `movedFrom` act only on a balancer that is not there yet, so that they may stay in a file.
pub(super) fn find_transfer(
    lookup: &Lookup<'_>,
    request: &Request<'_>,
    owned: &Owned<'_>,
) -> Result<Option<Transfer>, Error> {
    let snapshot = owned.snapshot;
    let Some(spec) = request.spec().filter(|spec| !spec.lets_go()) else { return Ok(None) };
    let mut transfer = None;
    if let Some(former) = &former_name(snapshot, request) {
        let check = Names { region: &snapshot.region, balancer: former }.health_check();
        let parts = snapshot.marked_as(former).iter().map(|(link, _)| Need::ClaimantsOf(link.name().clone()));
        if !lookup.require(parts.chain([Need::Get(check)]))? {
            return Ok(None);
        }
        transfer = find_moved(owned, request, former)?;
    }
    if spec.adopt.is_empty() {
        return Ok(transfer);
    }
    let rules: Vec<Link> =
        spec.adopt.iter().map(|name| snapshot.region.link(Kind::ForwardingRule, name)).collect();
    let are_read = lookup.require(rules.iter().cloned().map(Need::Get))?;
    if !owned.is_built() && transfer.as_ref().is_none_or(|moved| moved.parts.is_empty()) {
        // The key may outlive its balancer. With no IP to keep, a missing rule is more likely a slip.
        let is_stale = are_read
            && rules.iter().all(|rule| snapshot.resource(rule).is_none())
            && !(spec.ips.is_empty() && spec.addresses.is_empty());
        if !is_stale {
            check_not_handed_back(request, owned, spec)?;
            return find_adopted(lookup, owned, spec);
        }
        let warning = Warning("no rule that `adopt` names exists, so it is made anew".into());
        return Ok(Some(Transfer { warnings: vec![warning], ..Transfer::default() }));
    }
    let mut transfer = transfer.unwrap_or_default();
    for rule in rules {
        if snapshot.resource(&rule).is_some() && !owned.owns(&rule) && !transfer.parts.contains(&rule) {
            let (rule, name) = (rule.describe(), &owned.identity.name);
            transfer
                .warnings
                .push(Warning(format!("{rule} is not adopted, since load balancer {name} exists already")));
        }
    }
    Ok(Some(transfer))
}

/// An entry that has adopted its balancer may still be in Git after `ilb abandon`. Only `migrate` makes a Service adopt.
fn check_not_handed_back(request: &Request<'_>, owned: &Owned<'_>, spec: &Spec) -> Result<(), Error> {
    let Some(record) = owned.snapshot.owned_before_letting_go(owned.identity).record else { return Ok(()) };
    let was_handed_back = record.held_by == Some(HeldBy::nobody()) && !record.adopted.is_empty();
    let reclaim = record.reclaimed.unwrap_or(0).saturating_add(1);
    if was_handed_back && spec.reclaim < Some(reclaim) && request.maker() != Maker::Controller {
        return Err(Error::Abandoned { name: owned.identity.name.clone(), reclaim });
    }
    Ok(())
}

impl Transfer {
    /// Takes each health check that an adoption had to leave, once it is seen that nobody else uses it.
    pub(super) fn settle_left_checks(&mut self, lookup: &Lookup<'_>, owned: &Owned<'_>) -> Result<(), Error> {
        let region = &owned.identity.region;
        for left in owned.record.into_iter().flat_map(|record| &record.left_checks) {
            let Some(link) = left.link(region) else { continue };
            lookup.require([Need::Get(link.clone())])?;
            if owned.snapshot.resource(&link).is_none_or(|check| AdoptedPart::of(check) != *left) {
                continue;
            }
            match lookup.catalog(Source::AllRegions(Kind::BackendService, region.project().clone())) {
                None => drop(self.left_checks.insert(left.clone())),
                Some(all) if all.find(&Key::RefersTo(link.clone())).all(|user| owned.owns(user.link())) => {
                    self.parts.push(link);
                }
                Some(_) => {}
            }
        }
        self.warnings.extend(self.left_checks.iter().map(|check| {
            Warning(format!(
                "the old {check} stays, since the backend services of project {} cannot all be listed; an apply that \
                 can list them deletes it, if nothing else uses it",
                region.project()
            ))
        }));
        Ok(())
    }
}
