//! Finds what a balancer takes over from the one that it was moved from. No I/O.

use super::{HeldBy, Takeover};
use crate::{
    address::Identity,
    compute::{Kind, ResourceName},
    ilb::{Error, Inventory, Spec, Warning},
};

/// All the parts of `former`, whichever owner and service has it. `None` if there is nothing (more) to take.
pub(in crate::ilb) fn find_moved(
    inventory: &Inventory,
    identity: &Identity,
    spec: &Spec,
    former: &ResourceName,
) -> Result<Option<Takeover>, Error> {
    let (us, own) = (HeldBy::balancer(identity), inventory.view(identity));
    let others = inventory.identities(former).into_iter().filter(|other| HeldBy::balancer(other) != us);
    let mut sources = Vec::new();
    for other in others {
        let view = inventory.view_before_letting_go(&other);
        let let_go_to = view.record.and_then(|record| record.held_by.clone());
        if !view.parts.is_empty() && let_go_to.as_ref().is_none_or(|holder| *holder == us) {
            let takeover = Takeover {
                taker: Some(us.clone()),
                parts: view.parts.iter().map(|part| part.link().clone()).collect(),
                from: Some(HeldBy::balancer(&other)),
                former_check: view.check().map(|check| check.link.clone()),
                warnings: Vec::new(),
            };
            sources.push((let_go_to.is_some(), other, takeover));
        }
    }
    sources.sort_by_key(|(.., takeover)| takeover.former_check.is_none());
    let refused = |reason: &String| match own.parts.is_empty() {
        true => Err(Error::invalid("movedFrom", reason)),
        false => Ok(None),
    };
    let Some((is_under_way, other, mut takeover)) = sources.into_iter().next() else {
        // A move that stopped before `former` had recorded anything is undone.
        let before = inventory.view_before_letting_go(identity);
        if let Some(holder) = before.record.and_then(|record| record.held_by.clone())
            && holder.name().as_ref() == Some(former)
        {
            let parts = before.parts.iter().map(|part| part.link().clone()).collect();
            let former_check = before.check().map(|check| check.link.clone());
            return Ok(Some(Takeover {
                taker: Some(us),
                parts,
                from: Some(holder),
                former_check,
                warnings: Vec::new(),
            }));
        }
        if let Some(reason) = &spec.move_refusal {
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
    if let Some(reason) = spec.move_refusal.as_ref().filter(|_| !is_under_way) {
        return refused(reason);
    }
    if !is_under_way && own.is_built() {
        let warning = format!(
            "`movedFrom` is ignored, since load balancer {} exists already; {former} is left alone",
            identity.name
        );
        return Ok(Some(Takeover { warnings: vec![Warning(warning)], ..Takeover::default() }));
    }
    if other.owner != identity.owner
        || other.service != identity.service && other.service.as_str() != former.as_str()
    {
        let (owner, service) = (other.owner.as_str(), other.service.as_str());
        takeover.warnings.push(Warning(format!(
            "it takes over load balancer {former} of owner {owner:?} and service {service:?}"
        )));
    }
    Ok(Some(takeover))
}
