//! Changes to steps. Each rule says which changes wait for which, and why; whatever no rule orders runs at once.

use super::{
    change::{
        Change, Changes,
        Purpose::{self, *},
    },
    step::{Action, GapRole, Step},
};
use crate::{
    address::HOLDER_LABEL,
    compute::{ForwardingRule, Kind, Link, Resource, ResourceId, Typed, ingress},
    ilb::{model::references, observe::Owned},
};

struct Rule {
    #[cfg_attr(not(test), expect(dead_code, reason = "it is for readers, and for the test's message"))]
    reason: &'static str,
    first: &'static [Purpose],
    then: &'static [Purpose],
    when: fn(&Change, &Change) -> bool,
}

const fn rule(reason: &'static str, first: &'static [Purpose], then: &'static [Purpose]) -> Rule {
    Rule { reason, first, then, when: |_, _| true }
}

impl Rule {
    const fn when(self, when: fn(&Change, &Change) -> bool) -> Self {
        Self { when, ..self }
    }
}

/// Whatever is earlier in the plan, or later.
const ANY: &[Purpose] = &[];
const RULE_DELETES: &[Purpose] = &[ClearRule, DisplaceRule, RetireRule];
const WIDENINGS: &[Purpose] = &[RestoreProbes, WidenFirewall];
/// What moves traffic. It starts only when all that it moves to is there, so that a gap is as short as can be.
const CUTOVER: &[Purpose] = &[DisplaceRule, DisplaceFirewall, CreateRule, RetireRule];

const RULES: &[Rule] = &[
    rule("let go before another takes over", &[LetGo], ANY),
    rule("record a part before changing it", &[Record], ANY)
        .when(|_, next| next.moves.owner && next.purpose != Reserve),
    rule("reserve an adopted IP before changing its balancer", &[Reserve], ANY)
        .when(|reserve, _| reserve.moves.owner),
    rule(
        "admit through our firewall before an adopted one goes",
        &[RestoreProbes, CreateFirewall],
        &[RetireFirewall],
    ),
    rule("and before its backends change", &[RestoreProbes, CreateFirewall], &[UpdateService, Detach])
        .when(|ours, _| ours.moves.owner),
    rule("keep both records until all has changed hands", ANY, &[RetireAdoptedCheck, PruneRecord]),
    rule("keep the record until all that it names is gone", ANY, &[RetireCheck])
        .when(|_, check| check.moves.owner),
    //
    rule(
        "make a part before referring to it",
        &[Record, CreateGroup],
        &[CreateService, RecreateService, UpdateService],
    )
    .when(|part, user| part.from.is_none() && refers(&user.to, &part.link)),
    rule("make a service again before its rules", &[RecreateService], &[CreateRule]),
    rule("take a service's rules away before it", RULE_DELETES, &[RetireService]).when(lets_go),
    rule("leave a network from the rule down", &[ClearRule, DisplaceRule], &[DisplaceService]).when(lets_go),
    rule(
        "let go of a part before deleting it",
        &[DisplaceService, UpdateService, DropGroups],
        &[RetireGroup],
    )
    .when(lets_go),
    rule("delete a service before its groups and check", &[RetireService], &[RetireGroup, RetireCheck])
        .when(lets_go),
    //
    rule("record the IP before no rule tells it", &[Record], CUTOVER),
    rule("record the IP before deleting any other", &[Record], &[ClearAddress, RetireAddress]),
    rule("record the IP before reserving a second", &[Record], &[Reserve]).when(|_, second| second.moves.ip),
    rule("free a name or an IP before reserving it", &[ClearAddress, ClearRule], &[Reserve]),
    rule(
        "reserve an IP before admitting it",
        &[Reserve],
        &[RestoreProbes, WidenFirewall, ClosePorts, CreateFirewall, NarrowFirewall],
    ),
    rule("close what is not listed before forwarding it", &[ClosePorts], &[DisplaceRule, CreateRule]),
    rule(
        "close a dropped port while a firewall rule still tells that it was listed",
        &[ClosePorts],
        &[NarrowFirewall, RetireFirewall],
    )
    .when(|denial, old| !denial.cuts.is_empty() || opens_ports(denial, old)),
    rule("keep a port closed while a rule forwards it", &[ClearRule, DisplaceRule], &[DisplaceFirewall])
        .when(opens_ports),
    rule("or may be put back to forward it", &[CreateRule], &[NarrowFirewall, RetireFirewall])
        .when(opens_ports),
    rule("have IPs and backends before the cutover", &[Reserve, CreateGroup, CreateService], CUTOVER),
    rule("admit a new IP before moving to it", WIDENINGS, CUTOVER).when(|widen, _| widen.moves.ip),
    rule("clear the way for a rule", &[DisplaceRule], &[CreateRule])
        .when(|old, new| old.blocks.contains(&new.link)),
    rule("fill a new service before it takes traffic", &[Attach], &[CreateRule])
        .when(|_, rule| rule.moves.targets),
    rule("serve on new rules before old ones go", &[CreateRule], &[RetireRule]),
    rule(
        "keep what an old rule needs while it may be put back",
        &[CreateRule],
        &[NarrowFirewall, RetireService],
    )
    .when(|rule, old| old.moves.ip || old.purpose == RetireService && rule.moves.targets),
    //
    rule("record an attachment or a route before making it", &[Record], &[Publish, CreateRoute]),
    rule(
        "serve before others are sent here",
        &[WidenFirewall, Attach, CreateFirewall, UpdateService, CreateRule, UpdateRule],
        &[Retarget, CreateRoute, Publish],
    ),
    rule("admit a NAT range before consumers come from it", &[NarrowFirewall], &[Publish]),
    rule("add a route before the old one goes", &[CreateRoute], &[RetireRoute]),
    rule("point nothing at a rule that goes", &[Withdraw], RULE_DELETES),
    rule("and move on from it first", &[Retarget, RetireRoute], &[RetireRule]),
    rule(
        "admit consumers and routed traffic for as long as they are sent here",
        &[Withdraw, Retarget, RetireRoute],
        &[NarrowFirewall, RetireFirewall],
    ),
    rule("also when the balancer is deleted", &[Withdraw], &[DisplaceFirewall]),
    rule(
        "record an attachment or a route until it is gone",
        &[Withdraw, RetireRoute],
        &[FinishRecord, RetireCheck],
    ),
    //
    rule(
        "admit probes before probing",
        &[RestoreProbes, WidenFirewall, CreateFirewall],
        &[MoveProbe, UpdateService],
    )
    .when(|firewall, check| firewall.moves.probe && check.moves.probe),
    rule(
        "admit new backends before old ones leave",
        WIDENINGS,
        &[MakeRoom, UpdateService, Detach, NarrowFirewall],
    )
    .when(|widen, next| widen.moves.targets && next.moves.targets),
    rule("stay within a service's limit of VMs", &[MakeRoom], &[Attach, CreateService, UpdateService]),
    rule("take more VMs once there is room", &[UpdateService, Detach], &[AttachRest]),
    rule("fill a group before a live service gets it", &[Attach], &[DisplaceService, UpdateService]),
    rule(
        "let new backends join before old ones leave",
        &[Attach, CreateService, RecreateService, UpdateService],
        &[Detach],
    ),
    rule("take the rules of a leaving service or IP away before its VMs", RULE_DELETES, &[Detach])
        .when(|rule, _| rule.moves.targets || rule.moves.ip),
    rule("drain a group before it leaves its service", &[Detach], &[DropGroups]),
    //
    rule(
        "admit probes anew before changing what may let them in",
        &[RestoreProbes],
        &[WidenFirewall, NarrowFirewall],
    )
    .when(|probes, traffic| probes.family == traffic.family),
    rule("keep a network's firewall while its rules serve", &[DisplaceRule], &[DisplaceFirewall]),
    rule("keep a firewall rule while its rules serve", RULE_DELETES, &[NarrowFirewall, RetireFirewall])
        .when(|rule, firewall| firewall.family.is_none_or(|family| rule.family == Some(family))),
    rule(
        "admit old probes until they have moved",
        &[MoveProbe, UpdateService],
        &[NarrowFirewall, RetireFirewall],
    )
    .when(|check, firewall| check.moves.probe && firewall.moves.probe),
    rule(
        "admit old backends until they have left",
        &[Attach, UpdateService, Detach, AttachRest, DropGroups],
        &[NarrowFirewall],
    )
    .when(|backends, narrow| backends.moves.targets && narrow.moves.targets),
    rule(
        "a host's firewall is found through a service",
        &[CreateService, RecreateService],
        &[CreateFirewall],
    )
    .when(is_hosted),
    rule("and so is one that denies", &[CreateService], &[ClosePorts]).when(is_hosted),
    rule("so it goes before the service", &[DisplaceFirewall], &[DisplaceService, RetireService])
        .when(is_hosted),
    rule("and some service is always there", &[CreateService, RecreateService], &[RetireService]),
    //
    rule(
        "record the new IP once all has moved to it",
        &[Reserve, DisplaceRule, CreateRule, RetireRule],
        &[FinishRecord],
    ),
    rule(
        "give up an IP once all has left it",
        &[Reserve, ClearRule, DisplaceRule, CreateRule, RetireRule, FinishRecord],
        &[RetireAddress],
    ),
    rule(
        "whoever gets the IP next must not find it let in",
        &[ClosePorts, NarrowFirewall, RetireFirewall],
        &[RetireAddress],
    ),
    rule(
        "nor let in by a rule that is deleted with its balancer or network",
        &[DisplaceFirewall],
        &[RetireAddress],
    )
    .when(|old, _| old.moves.ip),
    rule(
        "keep the record while it tells anything",
        &[LabelAddress, DisplaceFirewall, RetireService, RetireAddress],
        &[RetireCheck],
    ),
];

fn refers(user: &Option<Resource>, part: &Link) -> bool {
    user.as_ref().is_some_and(|user| references(user).contains(&part))
}

fn lets_go(user: &Change, part: &Change) -> bool {
    refers(&user.from, &part.link)
}

fn opens_ports(_: &Change, firewall: &Change) -> bool {
    matches!(&firewall.from, Some(Resource::Firewall(rule)) if ingress::denies(rule))
}

fn is_hosted(one: &Change, other: &Change) -> bool {
    one.link.project() != other.link.project()
}

/// Whether `then`, which is later in the plan, waits for `first`.
fn waits(first: &Change, then: &Change) -> bool {
    let applies = |rule: &Rule| {
        let has = |purposes: &[Purpose], purpose| purposes == ANY || purposes.contains(purpose);
        has(rule.first, &first.purpose) && has(rule.then, &then.purpose) && (rule.when)(first, then)
    };
    // The cloud runs one operation on a resource at a time.
    first.link == then.link || RULES.iter().any(applies)
}

pub(super) fn steps(Changes(mut changes): Changes, owned: &Owned<'_>) -> Vec<Step> {
    changes.sort_by_key(|change| change.purpose);
    let step = |(position, change): (usize, &Change)| Step {
        action: change.action(),
        resource: change.link.clone(),
        changes: change.fields.clone(),
        interrupts_traffic: !change.cuts.is_empty(),
        cuts: change.cuts.clone(),
        changes_ip: change.moves.ip && *change.link.kind() != Kind::Firewall,
        after: (0..position).filter(|earlier| waits(&changes[*earlier], change)).collect(),
        write: change.write.clone(),
        gap: if change.purpose == CreateRule { GapRole::Closes } else { GapRole::None },
        id: id_before(change, &changes[..position], owned),
        undo: None,
        awaits_health: matches!(change.purpose, Detach | DropGroups),
    };
    let mut steps: Vec<Step> = changes.iter().enumerate().map(step).collect();
    for position in (0..steps.len()).rev() {
        let (earlier, [step, ..]) = steps.split_at_mut(position) else { continue };
        if step.gap == GapRole::None {
            continue;
        }
        for first in &step.after {
            let deletes_a_rule = RULE_DELETES.contains(&changes[*first].purpose);
            earlier[*first].gap = if deletes_a_rule { GapRole::Opens } else { GapRole::Prepares };
        }
    }
    for (step, change) in steps.iter_mut().zip(&changes).filter(|(step, _)| step.gap == GapRole::Opens) {
        step.undo = as_it_was(change, &changes).map(Box::new);
    }
    steps
}

/// `None` for a resource that the plan itself makes.
fn id_before(change: &Change, earlier: &[Change], owned: &Owned<'_>) -> Option<ResourceId> {
    let makes_it = |other: &Change| other.link == change.link && other.action() == Action::Create;
    if makes_it(change) || earlier.iter().any(makes_it) {
        return None;
    }
    owned.snapshot.resource(&change.link)?.id()
}

/// The insert that brings back a deleted rule. An adopted one was ours only by its id, so it needs our name and marker.
fn as_it_was(delete: &Change, changes: &[Change]) -> Option<ForwardingRule> {
    let mut rule = ForwardingRule::of(delete.from.as_ref()?)?.clone();
    if rule.labels.remove(HOLDER_LABEL).is_some() || !rule.description.contains("lbaddr/owner") {
        let creates = changes.iter().filter(|change| change.purpose == CreateRule);
        let successor = creates.min_by_key(|create| !delete.blocks.contains(&create.link))?.to.as_ref()?;
        (rule.link, rule.description) = (successor.link().clone(), successor.description().into());
    }
    Some(rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_points_backwards_so_no_plan_has_a_cycle() {
        for Rule { reason, first, then, .. } in RULES {
            assert!(*then == ANY || first.iter().max() < then.iter().min(), "{reason}");
        }
    }
}
