//! Finds what a balancer takes over from the one that it was moved from. No I/O.

use super::{snapshot::Snapshot, transfer::Transfer};
use crate::{
    compute::{Kind, ResourceName},
    ilb::{
        Error, Warning,
        model::{HeldBy, Request},
    },
};

/// All the parts of `former`, whichever owner and service has it. `None` if there is nothing (more) to take.
pub(crate) fn find_moved(
    snapshot: &Snapshot,
    request: &Request<'_>,
    former: &ResourceName,
) -> Result<Option<Transfer>, Error> {
    let identity = &request.identity;
    let (us, own) = (HeldBy::balancer(identity), snapshot.owned(identity));
    let others = snapshot.identities(former).into_iter().filter(|other| HeldBy::balancer(other) != us);
    let mut sources = Vec::new();
    for other in others {
        let owned = snapshot.owned_before_letting_go(&other);
        let let_go_to = owned.record.and_then(|record| record.held_by.clone());
        if !owned.parts.is_empty() && let_go_to.as_ref().is_none_or(|holder| *holder == us) {
            let transfer = Transfer {
                taker: Some(us.clone()),
                parts: owned.parts.iter().map(|part| part.link().clone()).collect(),
                from: Some(HeldBy::balancer(&other)),
                former_check: owned.check().map(|check| check.link.clone()),
                warnings: Vec::new(),
            };
            sources.push((let_go_to.is_some(), other, transfer));
        }
    }
    sources.sort_by_key(|(.., transfer)| transfer.former_check.is_none());
    let refused = |reason: &String| match own.parts.is_empty() {
        true => Err(Error::invalid("movedFrom", reason)),
        false => Ok(None),
    };
    let Some((is_under_way, other, mut transfer)) = sources.into_iter().next() else {
        // A move that stopped before `former` had recorded anything is undone.
        let before = snapshot.owned_before_letting_go(identity);
        if let Some(holder) = before.record.and_then(|record| record.held_by.clone())
            && holder.name().as_ref() == Some(former)
        {
            let parts = before.parts.iter().map(|part| part.link().clone()).collect();
            let former_check = before.check().map(|check| check.link.clone());
            return Ok(Some(Transfer {
                taker: Some(us),
                parts,
                from: Some(holder),
                former_check,
                warnings: Vec::new(),
            }));
        }
        if let Some(reason) = &request.move_refusal {
            return refused(reason);
        }
        let reason = format!(
            "there is no load balancer {former} in {}; take the key out to make a new one",
            identity.region
        );
        return if own.parts.is_empty() {
            Err(Error::unusable(&identity.region.link(Kind::ForwardingRule, former), reason))
        } else {
            Ok(None)
        };
    };
    if let Some(reason) = request.move_refusal.as_ref().filter(|_| !is_under_way) {
        return refused(reason);
    }
    if !is_under_way && own.is_built() {
        let warning = format!(
            "`movedFrom` is ignored, since load balancer {} exists already; {former} is left alone",
            identity.name
        );
        return Ok(Some(Transfer { warnings: vec![Warning(warning)], ..Transfer::default() }));
    }
    if other.owner != identity.owner
        || other.service != identity.service && other.service.as_str() != former.as_str()
    {
        let (owner, service) = (other.owner.as_str(), other.service.as_str());
        transfer.warnings.push(Warning(format!(
            "it takes over load balancer {former} of owner {owner:?} and service {service:?}"
        )));
    }
    Ok(Some(transfer))
}
