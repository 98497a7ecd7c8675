//! The changes to addresses and forwarding rules.

use super::{
    change::{Change, Changes, Purpose},
    desired::{Desired, has_all_protocols, is_abandoned, overlap, rules_on, serves_on},
    diff::{Verdict, diff},
    step::FieldChange,
    write::Write,
};
use crate::{
    compute::{Address, ForwardingRule, Labels, Update},
    ilb::{
        model::{LabelEdit, family_of, others_labels, with_notes},
        observe::Owned,
    },
};

pub(super) fn addresses(changes: &mut Changes, owned: &Owned<'_>, desired: &Desired<'_>) {
    for frontend in desired.frontends.iter().filter(|frontend| frontend.is_own) {
        let address = &frontend.address;
        if frontend.is_new {
            let mut labelled = Box::new(address.clone());
            labelled.labels = with_notes(&frontend.labels);
            let pool = if address.ip.is_none() { frontend.pool.clone() } else { None };
            let mut fields = diff(None, address).fields;
            if let Some(pool) = &pool {
                fields.push(FieldChange { field: "ipFrom", from: String::new(), to: pool.to_string() });
            }
            let may_use =
                owned.names.rules().chain(owned.all::<ForwardingRule>().map(|rule| rule.link.clone()));
            let write = Write::Reserve { address: labelled, may_use: may_use.collect(), pool };
            let change = changes.push(Purpose::Reserve, &address.link, fields, write);
            change.moves.ip = frontend.leaves().is_some();
        }
        let labels = if frontend.is_new {
            frontend.labels.clone()
        } else {
            owned.labels_of(&address.link, &frontend.labels)
        };
        let edit = LabelEdit::between(&address.labels, &labels);
        changes.label(Purpose::LabelAddress, &address.link, &address.labels, edit);
    }
    let is_wanted = |own: &Address| {
        desired.frontends.iter().any(|frontend| !frontend.is_new && frontend.address.link == own.link)
    };
    for old in owned.all::<Address>().filter(|own| !is_wanted(own) && owned.dependents(own).is_empty()) {
        let purpose = if is_abandoned(owned, old) { Purpose::ClearAddress } else { Purpose::RetireAddress };
        release(changes, purpose, owned, old);
    }
}

pub(super) fn release(changes: &mut Changes, purpose: Purpose, owned: &Owned<'_>, address: &Address) {
    let deleted_rules = owned.all::<ForwardingRule>().map(|rule| rule.link.clone()).collect();
    let write = Write::Release { seen: Box::new(address.clone()), deleted_rules };
    changes.push(purpose, &address.link, Vec::new(), write).moves.ip = owned.is_current(address);
}

pub(super) fn rules(changes: &mut Changes, owned: &Owned<'_>, desired: &Desired<'_>) {
    let mut old: Vec<&ForwardingRule> = owned.all().collect();
    let mut new = Vec::new();
    for wanted in &desired.rules {
        let found = old.iter().copied().find(|found| found.link == wanted.link);
        match found.filter(|found| diff(Some(*found), wanted).verdict != Verdict::Replace) {
            Some(found) => {
                let patch =
                    |rule: &ForwardingRule| Write::Patch(Update::global_access(rule.allow_global_access));
                changes.update(Purpose::UpdateRule, found, wanted, patch);
                let edit = LabelEdit::between(&found.labels, &owned.labels_of(&found.link, &wanted.labels));
                changes.label(Purpose::LabelRule, &wanted.link, &found.labels, edit);
                old.retain(|other| other.link != found.link);
            }
            None => {
                let changes_service = |old: &&ForwardingRule| {
                    old.ip == wanted.ip && has_all_protocols(old) != has_all_protocols(wanted)
                };
                let labelled = ForwardingRule { labels: labels_of_new_rule(owned, wanted), ..wanted.clone() };
                changes.insert(Purpose::CreateRule, found, &labelled).moves.targets =
                    old.iter().any(changes_service);
                changes.label(
                    Purpose::LabelRule,
                    &wanted.link,
                    &Labels::new(),
                    LabelEdit::setting(labelled.labels),
                );
                new.push(wanted);
            }
        }
    }
    for rule in old.iter().copied() {
        let frontend = desired.frontends.iter().find(|frontend| serves_on(rule, &frontend.address));
        let on_ip = frontend.map(|frontend| rules_on(owned, &frontend.address));
        let coming = new.iter().filter(|new| new.ip == rule.ip).count();
        let is_full = on_ip.as_ref().is_some_and(|on_ip| on_ip.own.len() + coming > on_ip.room);
        let blocks = |new: &&&ForwardingRule| {
            new.link == rule.link
                || frontend.is_some() && new.ip == rule.ip && (is_full || overlap(new, rule))
        };
        let blocks: Vec<_> = new.iter().filter(blocks).map(|new| new.link.clone()).collect();
        // An IP can be promoted only under one rule.
        let last = on_ip.iter().flat_map(|on_ip| &on_ip.own).max_by_key(|own| {
            (!old.contains(own), desired.rules.iter().any(|wanted| wanted.link == own.link))
        });
        let is_surplus = frontend.is_some_and(|frontend| frontend.is_new) && last != Some(&rule);
        let changes_subnet = desired.rules.iter().all(|wanted| wanted.subnetwork != rule.subnetwork);
        let purpose = match (is_surplus, changes_subnet || !blocks.is_empty()) {
            (true, _) => Purpose::ClearRule,
            (false, true) => Purpose::DisplaceRule,
            (false, false) => Purpose::RetireRule,
        };
        let is_current = owned.current(family_of(rule)).is_some_and(|current| rule.ip == Some(current.ip));
        let change = delete_rule(changes, purpose, rule);
        (change.blocks, change.moves.ip) = (blocks, is_current && frontend.is_none());
        change.moves.targets =
            desired.backends.services.iter().all(|kept| rule.backend_service.as_ref() != Some(&kept.link));
    }
}

/// Other tools' labels pass to it from the rule of its name, or else from any. Google's services set theirs anew.
fn labels_of_new_rule(owned: &Owned<'_>, rule: &ForwardingRule) -> Labels {
    let predecessor = owned.all::<ForwardingRule>().min_by_key(|old| old.link != rule.link);
    let mut labels = predecessor.map(|old| others_labels(&old.labels, &rule.labels)).unwrap_or_default();
    labels.retain(|key, _| !key.starts_with("goog-"));
    labels.extend(with_notes(&rule.labels));
    labels
}

pub(super) fn delete_rule<'c>(
    changes: &'c mut Changes,
    purpose: Purpose,
    rule: &ForwardingRule,
) -> &'c mut Change {
    let change = changes.delete(purpose, rule);
    change.family = Some(family_of(rule));
    change
}
