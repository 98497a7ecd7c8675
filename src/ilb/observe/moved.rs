//! Finds what a balancer takes over from the one that it was moved from. No I/O.

use super::{owned::Owned, snapshot::Snapshot, transfer::Transfer};
use crate::{
    address::Identity,
    compute::{Kind, ResourceName},
    ilb::{
        Error, Warning,
        model::{HeldBy, Request},
        spec::Maker,
    },
};

/// The balancer that the request takes parts from: the other side of a move that stopped, or else its `movedFrom`.
/// So the entry of either side mends such a move, with no key.
pub(super) fn former_name(snapshot: &Snapshot, request: &Request<'_>) -> Option<ResourceName> {
    let spec = request.spec().filter(|spec| !spec.lets_go())?;
    // The controller decides by its Services which side wins.
    if snapshot.givers.is_empty() || request.maker() == Maker::Controller {
        return spec.moved_from.clone();
    }
    let other_side = match snapshot.owned_before_letting_go(&request.identity).record {
        Some(record) => record.held_by.as_ref().and_then(HeldBy::name),
        None => snapshot.givers.get(&HeldBy::balancer(&request.identity)).cloned(),
    };
    other_side.or_else(|| spec.moved_from.clone())
}

/// All the parts of `former`. `None` if there is nothing (more) to take.
pub(super) fn find_moved(
    own: &Owned<'_>,
    request: &Request<'_>,
    former: &ResourceName,
) -> Result<Option<Transfer>, Error> {
    let (snapshot, identity) = (own.snapshot, own.identity);
    let us = HeldBy::balancer(identity);
    let mut others = snapshot.identities(former);
    others.retain(|other| HeldBy::balancer(other) != us);
    let sources = others.iter().map(|other| snapshot.owned_before_letting_go(other));
    let source = sources
        .filter(|source| !source.parts.is_empty() && let_go_to(source).is_none_or(|taker| *taker == us))
        .min_by_key(|source| source.check().is_none());
    // Once the balancer exists, the key may stay.
    let refuse_if_new = |error| if own.parts.is_empty() { Err(error) } else { Ok(None) };

    let Some(source) = source else {
        // A move that stopped before `former` had recorded anything is undone.
        let before = snapshot.owned_before_letting_go(identity);
        if let Some(taker) = let_go_to(&before).filter(|taker| taker.name().as_ref() == Some(former)) {
            return Ok(Some(taking(&before, taker.clone(), us)));
        }
        return refuse_if_new(match request.move_refusal() {
            Some(reason) => Error::invalid("movedFrom", reason),
            None => Error::unusable(
                &identity.region.link(Kind::ForwardingRule, former),
                format!(
                    "there is no load balancer {former} in {}; take the key out to make a new one",
                    identity.region
                ),
            ),
        });
    };
    let is_named = request.spec().is_some_and(|spec| spec.moved_from() == Some(former));
    let is_taking_from_us = source.record.is_some_and(|record| record.taken_from.as_ref() == Some(&us));
    let mut transfer = taking(&source, HeldBy::balancer(source.identity), us);
    if let_go_to(&source).is_some() {
        return Ok(Some(transfer));
    }
    if !is_named && !is_taking_from_us {
        return Ok(None);
    }
    if let Some(reason) = request.move_refusal() {
        return refuse_if_new(Error::invalid("movedFrom", reason));
    }
    if own.is_built() {
        let name = &identity.name;
        let warning = format!(
            "`movedFrom` is ignored, since load balancer {name} exists already; {former} is left alone"
        );
        return Ok(Some(Transfer { warnings: vec![Warning(warning)], ..Transfer::default() }));
    }
    check_given(&source, identity)?;
    if source.identity.owner == identity.owner && source.maker() != request.maker() {
        let service = source.identity.service.as_str();
        transfer
            .warnings
            .push(Warning(format!("it takes over load balancer {former} of service {service:?}")));
    }
    Ok(Some(transfer))
}

fn let_go_to<'a>(balancer: &Owned<'a>) -> Option<&'a HeldBy> {
    balancer.record?.held_by.as_ref()
}

fn taking(source: &Owned<'_>, from: HeldBy, taker: HeldBy) -> Transfer {
    Transfer {
        taker: Some(taker),
        parts: source.parts.iter().map(|part| part.link().clone()).collect(),
        from: Some(from),
        former_check: source.check().map(|check| check.link.clone()),
        ..Transfer::default()
    }
}

/// Within one owner, `movedFrom` is that owner's own word. Any other must have applied `movedTo`.
fn check_given(source: &Owned<'_>, taker: &Identity) -> Result<(), Error> {
    let Identity { name, owner, .. } = source.identity;
    let given_to = source.record.and_then(|record| record.moved_to.as_deref());
    if *owner == taker.owner || given_to == Some(taker.owner.as_str()) {
        return Ok(());
    }
    Err(Error::NotGiven { name: name.clone(), owner: owner.to_string(), taker: taker.owner.clone() })
}
