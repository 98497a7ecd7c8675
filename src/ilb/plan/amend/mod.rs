//! The plans that change one aspect of a balancer, with no spec.

mod sources;

use ipnet::IpNet;

use self::sources::narrowed;
use super::{
    change::{Changes, Purpose},
    order,
    step::{FieldChange, Plan},
    transfer::retire_adopted_checks,
    write::Write,
};
use crate::{
    address::{CLUSTER_LABEL, HOLDER_LABEL, UNUSED_LABEL},
    compute::{Address, BackendService, Firewall, Link, Resource, ServiceAttachment, Subnetwork, Update},
    ilb::{
        Error,
        model::{Amendment, FAMILIES, LabelEdit},
        observe::{Lookup, Need, Owned, check_firewalls_listed, check_own_firewalls_listed},
        spec::RETAIN_LABEL,
    },
    text::listed,
};

pub(super) fn amend(lookup: &Lookup<'_>, owned: &Owned<'_>, amendment: Amendment<'_>) -> Result<Plan, Error> {
    let mut changes = Changes::default();
    match amendment {
        Amendment::NarrowSources(wanted) => narrow_sources(&mut changes, lookup, owned, wanted)?,
        Amendment::RemoveFirewalls(rules) => remove_firewalls(&mut changes, lookup, owned, rules)?,
        Amendment::CancelRelease(address) => cancel_release(&mut changes, lookup, owned, address)?,
        Amendment::HandBack => hand_back(&mut changes, owned)?,
    }
    Ok(Plan::new(owned.identity, order::steps(changes, owned)))
}

fn narrow_sources(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    wanted: &[IpNet],
) -> Result<(), Error> {
    check_own_firewalls_listed(owned)?;
    let nat_subnets = || owned.all::<ServiceAttachment>().flat_map(|attachment| &attachment.nat_subnets);
    lookup.require(nat_subnets().cloned().map(Need::Get))?;
    let mut nat_ranges = Vec::new();
    for subnet in nat_subnets().filter_map(|link| owned.snapshot.get::<Subnetwork>(link)) {
        nat_ranges.extend(FAMILIES.into_iter().filter_map(|family| subnet.internal_range(family)));
    }
    for found in owned.firewalls().filter(|rule| owned.names.is_for_traffic(&rule.link)) {
        let Some(rule) = narrowed(found, wanted, &nat_ranges) else { continue };
        let to = if rule.disabled { String::new() } else { listed(&rule.source_ranges) };
        let field = FieldChange { field: "sourceRanges", from: listed(&found.source_ranges), to };
        let write = Write::Patch(Update::replace_firewall(found, &rule));
        changes.push(Purpose::NarrowFirewall, &found.link, vec![field], write);
    }
    Ok(())
}

fn remove_firewalls(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    rules: &[Firewall],
) -> Result<(), Error> {
    lookup.require(rules.iter().map(|rule| Need::Get(rule.link.clone())))?;
    check_firewalls_listed(owned, rules.iter().map(|rule| rule.link.project()), true)?;
    for seen in rules.iter().filter(|rule| !owned.owns(&rule.link)) {
        if let Some(found) = owned.snapshot.get::<Firewall>(&seen.link).filter(|found| found.id == seen.id) {
            changes.delete(Purpose::RetireFirewall, found);
        }
    }
    Ok(())
}

fn cancel_release(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    address: &Link,
) -> Result<(), Error> {
    lookup.require([Need::Get(address.clone())])?;
    if let Some(found) = owned.snapshot.get::<Address>(address) {
        let edit = LabelEdit::removing([UNUSED_LABEL, CLUSTER_LABEL]);
        changes.label(Purpose::LabelAddress, address, &found.labels, edit);
    }
    Ok(())
}

fn hand_back(changes: &mut Changes, owned: &Owned<'_>) -> Result<(), Error> {
    check_own_firewalls_listed(owned)?;
    for part in &owned.parts {
        match part {
            Resource::Address(address) => {
                let retain = LabelEdit::setting([(RETAIN_LABEL.into(), "true".into())]);
                changes.label(Purpose::LabelAddress, &address.link, &address.labels, retain);
            }
            Resource::ForwardingRule(rule) => {
                changes.label(
                    Purpose::LabelRule,
                    &rule.link,
                    &rule.labels,
                    LabelEdit::removing([HOLDER_LABEL]),
                );
            }
            Resource::BackendService(service) => drop_own_groups(changes, owned, service),
            Resource::Firewall(_) => _ = changes.delete(Purpose::RetireFirewall, *part),
            Resource::EndpointGroup(_) => _ = changes.delete(Purpose::RetireGroup, *part),
            _ => {}
        }
    }
    retire_adopted_checks(changes, owned);
    if let Some(check) = owned.check() {
        changes.delete(Purpose::RetireCheck, check).moves.owner = true;
    }
    Ok(())
}

/// ingress-gce adds its groups to those that it finds.
fn drop_own_groups(changes: &mut Changes, owned: &Owned<'_>, found: &BackendService) {
    let mut wanted = found.clone();
    wanted.backends.retain(|backend| !backend.group.as_ref().is_some_and(|group| owned.owns(group)));
    changes.update(Purpose::DropGroups, found, &wanted, |to| {
        Write::Patch(Update::replace_backend_service(found, to))
    });
}
