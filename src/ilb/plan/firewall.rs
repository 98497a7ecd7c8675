//! The changes to firewall rules. While something moves, a rule admits both the old and the new.

use std::collections::BTreeSet;

use super::{
    change::{Changes, Moves, Purpose},
    desired::{Desired, DesiredDenial, DesiredFirewall},
    diff::{Verdict, diff},
    write::{PendingFirewall, Write},
};
use crate::{
    compute::{Allowed, Firewall, IpFamily, Resource, ingress},
    ilb::{model::Admits, observe::Owned},
};

/// Comes after the other changes, since it depends on what they move.
pub(super) fn firewalls(changes: &mut Changes, owned: &Owned<'_>, desired: &Desired<'_>) {
    let probe_moves = changes.any(|change| change.moves.probe);
    let in_network = |firewall: &&Firewall| firewall.network.as_ref() == Some(desired.network);
    for DesiredFirewall { family, admits, rule: wanted } in &desired.firewalls {
        let found = owned.snapshot.get::<Firewall>(&wanted.firewall.link).filter(in_network);
        let is_missing = owned.snapshot.resource(&wanted.firewall.link).is_none();
        let found = match admits {
            Admits::Probes if is_missing => stand_in_for_probes(owned, desired, *family),
            _ => found.cloned(),
        };
        let found = found.map(|firewall| PendingFirewall { firewall, awaits: None });
        let moves = Moves {
            ip: desired
                .frontends
                .iter()
                .any(|frontend| frontend.family == *family && frontend.leaves().is_some()),
            owner: false,
            probe: probe_moves && *admits == Admits::Probes,
            targets: found.as_ref().is_some_and(|found| !same_targets(&found.firewall, &wanted.firewall)),
        };
        let loses_a_rule = changes.any(|change| {
            change.family == Some(*family)
                && matches!((&change.from, &change.to), (Some(Resource::ForwardingRule(_)), None))
        });
        let gains_targets = |PendingFirewall { firewall, .. }: &PendingFirewall| {
            !same_targets(&widened(firewall, wanted, *admits).firewall, firewall)
        };
        let mut write = |purpose, from: Option<&PendingFirewall>, to: &PendingFirewall| {
            write_firewall(changes, purpose, from, to, *family, moves);
        };
        match &found {
            None => write(Purpose::CreateFirewall, None, wanted),
            Some(found) if *admits == Admits::Routed => {
                let both = widened(&found.firewall, wanted, *admits);
                // With no target, it would open every VM of the network.
                let both = if ingress::has_targets(&both.firewall) { &both } else { wanted };
                write(Purpose::WidenFirewall, Some(found), both);
                write(Purpose::NarrowFirewall, Some(both), wanted);
            }
            Some(found) if is_missing || moves.ip || moves.probe || loses_a_rule || gains_targets(found) => {
                let both = widened(&found.firewall, wanted, *admits);
                match is_missing {
                    true => write(Purpose::RestoreProbes, None, &both),
                    false => write(Purpose::WidenFirewall, Some(found), &both),
                }
                write(Purpose::NarrowFirewall, Some(&both), wanted);
            }
            Some(found) => write(Purpose::NarrowFirewall, Some(found), wanted),
        }
    }
    for DesiredDenial { family, interim, rule } in &desired.denials {
        let found = owned.snapshot.get::<Firewall>(&rule.firewall.link);
        let found = found.map(|found| PendingFirewall { firewall: found.clone(), awaits: None });
        write_firewall(changes, Purpose::ClosePorts, found.as_ref(), interim, *family, Moves::default());
        write_firewall(changes, Purpose::NarrowFirewall, Some(interim), rule, *family, Moves::default());
    }
    let admitting = desired.firewalls.iter().map(|wanted| &wanted.rule);
    let kept = Vec::from_iter(admitting.chain(desired.denials.iter().map(|wanted| &wanted.rule)));
    for found in owned.all::<Firewall>() {
        if !in_network(&found) {
            changes.delete(Purpose::DisplaceFirewall, found).moves.ip = true;
        } else if kept.iter().all(|kept| kept.firewall.link != found.link) {
            changes.delete(Purpose::RetireFirewall, found).moves.probe = probe_moves;
        }
    }
}

/// Adds a change only if a field differs.
fn write_firewall(
    changes: &mut Changes,
    purpose: Purpose,
    from: Option<&PendingFirewall>,
    to: &PendingFirewall,
    family: IpFamily,
    moves: Moves,
) {
    let diff = diff(from, to);
    if diff.verdict != Verdict::Same {
        let replaces = from.map(|from| Box::new(from.firewall.clone()));
        let change = changes.push(
            purpose,
            &to.firewall.link,
            diff.fields,
            Write::Firewall { rule: Box::new(to.clone()), replaces },
        );
        change.from = from.map(|from| from.firewall.clone().into());
        (change.to, change.family, change.moves) = (Some(to.firewall.clone().into()), Some(family), moves);
    }
}

/// While the rule for probes is missing, they may get in through the one for traffic. Returns that part of it.
fn stand_in_for_probes(owned: &Owned<'_>, desired: &Desired<'_>, family: IpFamily) -> Option<Firewall> {
    let link = owned.names.firewall(desired.network.project(), family, Admits::Traffic);
    let traffic = owned
        .firewalls()
        .find(|found| found.link == link && found.network.as_ref() == Some(desired.network))?;
    let port = owned.probing_check()?.effective_port()?;
    Some(Firewall { allowed: vec![Allowed::new("tcp", vec![port.into()])], ..traffic.clone() })
}

fn same<T: Ord>(one: &[T], other: &[T]) -> bool {
    BTreeSet::from_iter(one) == BTreeSet::from_iter(other)
}

fn same_sources(one: &Firewall, other: &Firewall) -> bool {
    same(&one.source_ranges, &other.source_ranges)
        && same(&one.source_tags, &other.source_tags)
        && same(&one.source_service_accounts, &other.source_service_accounts)
}

fn same_targets(one: &Firewall, other: &Firewall) -> bool {
    same(&one.target_tags, &other.target_tags)
        && same(&one.target_service_accounts, &other.target_service_accounts)
}

fn union<T: Ord + Clone>(one: &[T], other: &[T]) -> Vec<T> {
    one.iter().chain(other).cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

/// The union of two lists in which empty means all.
fn union_or_all<T: Ord + Clone>(one: &[T], other: &[T]) -> Vec<T> {
    if one.is_empty() || other.is_empty() { Vec::new() } else { union(one, other) }
}

/// `wanted`, with the destinations and targets of `old` as well, and its ports unless that would open them to others.
fn widened(old: &Firewall, wanted: &PendingFirewall, admits: Admits) -> PendingFirewall {
    let mut both = wanted.clone();
    let Firewall { allowed, destination_ranges, target_tags, target_service_accounts, .. } =
        &mut both.firewall;
    let keeps_ports = admits == Admits::Probes
        || same_sources(old, &wanted.firewall) && same_targets(old, &wanted.firewall);
    if keeps_ports {
        for old in &old.allowed {
            match allowed.iter_mut().find(|new| new.protocol == old.protocol) {
                Some(new) => new.ports = union_or_all(&new.ports, &old.ports),
                None => allowed.push(old.clone()),
            }
        }
    }
    *destination_ranges = union(destination_ranges, &old.destination_ranges);
    *target_tags = union_or_all(target_tags, &old.target_tags);
    *target_service_accounts = union_or_all(target_service_accounts, &old.target_service_accounts);
    both
}
