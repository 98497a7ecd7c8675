//! A change of hands that is about to start, or is under way.

use super::{adopt::find_adopted, lookup::Lookup, moved::find_moved, needs::Need, owned::Owned};
use crate::{
    compute::{Kind, Link},
    ilb::{
        Error, Warning,
        model::{HeldBy, Request},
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
    pub warnings: Vec<Warning>,
}

/// `adopt` and `movedFrom` act only on a balancer that is not there yet, so that they may stay in a file.
pub(super) fn find_transfer(
    lookup: &Lookup<'_>,
    request: &Request<'_>,
    owned: &Owned<'_>,
) -> Result<Option<Transfer>, Error> {
    let (Some(spec), snapshot) = (request.spec(), owned.snapshot) else { return Ok(None) };
    let mut transfer = None;
    if let Some(former) = spec.moved_from() {
        let parts = snapshot.marked_as(former).iter().map(|(link, _)| Need::ClaimantsOf(link.name().clone()));
        if !lookup.require(parts)? {
            return Ok(None);
        }
        transfer = find_moved(snapshot, request, former)?;
    }
    if spec.adopt.is_empty() {
        return Ok(transfer);
    }
    if !owned.is_built() && transfer.as_ref().is_none_or(|moved| moved.parts.is_empty()) {
        return find_adopted(lookup, owned, spec);
    }
    let rules: Vec<Link> =
        spec.adopt.iter().map(|name| snapshot.region.link(Kind::ForwardingRule, name)).collect();
    lookup.require(rules.iter().cloned().map(Need::Get))?;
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
