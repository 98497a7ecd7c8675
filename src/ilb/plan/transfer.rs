//! The changes by which a balancer changes hands.

use super::{
    change::{Changes, Purpose},
    order,
    step::{FieldChange, Plan},
    write::Write,
};
use crate::{
    address::{Holder, Marker},
    compute::{BackendService, Firewall, HealthCheck, Resource, ServiceAttachment, Update},
    ilb::{
        Error, Warning,
        model::{AdoptedPart, HeldBy, LabelEdit, Record},
        observe::{Owned, Snapshot, check_all_zones_seen, check_own_firewalls_listed},
        spec::Spec,
    },
};

/// The API's limit.
const MAX_DESCRIPTION_LEN: usize = 2048;

/// Comes after the other changes, since it depends on what they delete.
pub(super) fn take_over(changes: &mut Changes, owned: &Owned<'_>) -> Result<(), Error> {
    if owned.adopted.is_empty()
        && owned.record.is_none_or(|record| record.adopted.is_empty() && record.taken_from.is_none())
        && owned.transfer().taker.is_none()
    {
        return Ok(());
    }
    if owned.transfer().former_check.is_some() {
        check_all_zones_seen(owned.snapshot)?;
    }
    let own_check = owned.names.health_check();
    let former = owned.transfer().former_check.as_ref().filter(|former| **former != own_check);
    if let Some(former) = former.and_then(|former| owned.snapshot.resource(former)) {
        let_go(changes, Purpose::LetGo, former, &HeldBy::balancer(owned.identity));
    }
    retire_adopted_checks(changes, owned);
    let is_taking =
        !owned.transfer().parts.is_empty() || owned.record.is_some_and(|record| record.taken_from.is_some());
    changes.0.iter_mut().for_each(|change| change.moves.owner = is_taking);

    let written =
        changes.0.iter().filter(|change| change.link == own_check).max_by_key(|change| change.purpose);
    let Some(last) =
        written.and_then(|change| HealthCheck::try_from(change.to.clone()?).ok()).or(owned.check().cloned())
    else {
        return Ok(());
    };
    if last.description.len() > MAX_DESCRIPTION_LEN {
        return Err(Error::unusable(
            &own_check,
            "the names of the adopted parts do not fit in its description",
        ));
    }
    let mut record = Record { taken_from: None, ..Record::parse(&last.description) };
    let stays =
        |part: &&&Resource| !changes.any(|change| change.link == *part.link() && change.write.deletes());
    let Snapshot { region, unreachable, .. } = owned.snapshot;
    record.adopted.retain(|part| part.link(region).is_some_and(|link| unreachable.contains(link.scope())));
    record.adopted.extend(owned.adopted.iter().filter(stays).map(|part| AdoptedPart::of(part)));
    let pruned =
        HealthCheck { description: record.description(&owned.marker(), &last.description), ..last.clone() };
    changes.update(Purpose::PruneRecord, &last, &pruned, |to| {
        Write::Patch(Update::replace_health_check(&last, to))
    });
    Ok(())
}

/// Ours takes their place, since the record must be where the balancer's name finds it.
pub(super) fn retire_adopted_checks(changes: &mut Changes, owned: &Owned<'_>) {
    for check in owned.adopted.iter().filter(|part| matches!(part, Resource::HealthCheck(_))) {
        changes.delete(Purpose::RetireAdoptedCheck, *check).write = Write::DeleteIfUnused;
    }
}

/// Gives up every part, and deletes none. The record lets go first, of all at once; the rest keeps that so, whatever
/// becomes of the health check.
pub(super) fn abandon(owned: &Owned<'_>) -> Result<Plan, Error> {
    let name = &owned.identity.name;
    let (mut changes, nobody) = (Changes::default(), HeldBy::nobody());
    if !is_ours_to_abandon(owned) {
        check_not_anothers(owned)?;
        return Err(Error::NotFound { name: name.clone() });
    }
    check_own_firewalls_listed(owned)?;
    for part in &owned.parts {
        let purpose =
            if *part.link() == owned.names.health_check() { Purpose::LetGo } else { Purpose::Disown };
        let_go(&mut changes, purpose, part, &nobody);
    }
    Ok(Plan::new(owned.identity, order::steps(changes, owned)))
}

/// Fails if the balancer of this name is another owner's or another service's.
pub(super) fn check_not_anothers(owned: &Owned<'_>) -> Result<(), Error> {
    let name = &owned.identity.name;
    if !owned.parts.is_empty() {
        return Ok(());
    }
    for other in &owned.snapshot.identities(name) {
        if let Some(part) = owned.snapshot.owned(other).parts.first() {
            let marker = Marker::part(&other.owner, &other.service, &other.region, name);
            return Err(Error::NotOurs { resource: part.link().clone(), holder: Holder::of(Some(&marker)) });
        }
    }
    Ok(())
}

/// Until a move is done, the parts may be nobody's to delete, and a delete must not report that they are gone.
pub(super) fn check_not_moving(owned: &Owned<'_>) -> Result<(), Error> {
    let check = owned.names.health_check();
    match owned.snapshot.record(&check).and_then(|record| record.held_by.as_ref()) {
        Some(holder) if *holder != HeldBy::nobody() => Err(Error::unusable(
            &check,
            format!("it {holder}, whose move is unfinished; apply that one first"),
        )),
        _ => Ok(()),
    }
}

/// The plan of an entry that gives its balancer away, unless it is still to be applied as usual. Such an entry makes no
/// new balancer, so that it may stay in its file.
pub(super) fn given_away(owned: &Owned<'_>, spec: &Spec) -> Result<Option<Plan>, Error> {
    let (mut plan, why) = match &spec.moved_to {
        Some(taker) if *taker == owned.identity.owner => {
            return Err(Error::invalid(
                "movedTo",
                format!("{taker} is the entry's own owner; take the key out"),
            ));
        }
        Some(taker) if owned.check().is_none() && !owned.is_built() => (
            Plan::new(owned.identity, Vec::new()),
            format!("it is not here, and `movedTo` gives it to {taker}"),
        ),
        None if spec.abandon => {
            let before = owned.snapshot.owned_before_letting_go(owned.identity);
            let plan = if is_ours_to_abandon(&before) {
                abandon(&before)?
            } else {
                Plan::new(owned.identity, Vec::new())
            };
            (plan, "it is abandoned".into())
        }
        _ => return Ok(None),
    };
    if plan.is_empty() {
        plan.warnings.push(Warning(format!("{why}, so none is made; take the entry out")));
    }
    Ok(Some(plan))
}

fn is_ours_to_abandon(owned: &Owned<'_>) -> bool {
    let holder = owned.record.and_then(|record| record.held_by.as_ref());
    !owned.parts.is_empty() && holder.is_none_or(|holder| *holder == HeldBy::nobody())
}

/// Refuses to make a balancer anew while the parts that it let go of still have its names.
pub(super) fn check_not_let_go(owned: &Owned<'_>) -> Result<(), Error> {
    if !owned.parts.is_empty() {
        return Ok(());
    }
    let marked = owned.snapshot.marked_as(&owned.identity.name).iter();
    let mut former = marked.filter_map(|(link, _)| Some((link, HeldBy::of(owned.snapshot.resource(link)?)?)));
    former.next().map_or(Ok(()), |(link, holder)| {
        let key = if holder == HeldBy::nobody() { "adopt" } else { "movedFrom" };
        Err(Error::unusable(link, format!("it {holder}; take it back with `{key}`, or choose another name")))
    })
}

/// Says on a part, if it can carry that, who has it from now on.
fn let_go(changes: &mut Changes, purpose: Purpose, part: &Resource, holder: &HeldBy) {
    let described = Marker::parse_lbaddrs(part.description()).map(|marker| {
        Record { held_by: Some(holder.clone()), ..Record::parse(part.description()) }
            .description(&marker, part.description())
    });
    let write = match (part, described) {
        _ if HeldBy::of(part).as_ref() == Some(holder) => return,
        (Resource::Address(_) | Resource::ForwardingRule(_), _) => {
            Write::Label(LabelEdit::setting([holder.as_label()]))
        }
        (Resource::HealthCheck(found), Some(description)) => Write::Patch(Update::replace_health_check(
            found,
            &HealthCheck { description, ..(**found).clone() },
        )),
        (Resource::BackendService(found), Some(description)) => Write::Patch(
            Update::replace_backend_service(found, &BackendService { description, ..(**found).clone() }),
        ),
        (Resource::Firewall(found), Some(description)) => {
            Write::Patch(Update::replace_firewall(found, &Firewall { description, ..(**found).clone() }))
        }
        (Resource::ServiceAttachment(found), Some(description)) => Write::Patch(
            Update::patch_service_attachment(found, &ServiceAttachment { description, ..(**found).clone() }),
        ),
        _ => return,
    };
    let field = FieldChange { field: "heldBy", from: String::new(), to: holder.as_label().1 };
    changes.push(purpose, part.link(), vec![field], write);
}
