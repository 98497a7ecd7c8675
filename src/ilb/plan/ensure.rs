//! The order in which a balancer is brought to its spec.
//!
//! Everything that reading can show is checked first. Then the new is made before the old goes: addresses
//! and backends; the forwarding rules; and last whatever only the old rules needed.

use super::{
    backend::Pools,
    fields::diff,
    firewall::{Firewalls, Gate},
    frontend::{self, Front, is_abandoned, serves_on},
    health_check::{health_check, memory_after, memory_during, probed_port},
    rules::{Rules, family_of},
    steps::{StepId, Steps},
};
use crate::{
    compute::{Address, HealthCheck, Labels, Link, Subnetwork, Update},
    ilb::{
        Action, Error, Plan, RETAIN_LABEL, Spec,
        inventory::View,
        names::{Admits, FAMILIES},
        step::Write,
    },
};

pub(super) fn plan(view: &View<'_>, spec: &Spec, subnet: &Link) -> Result<Plan, Error> {
    let network = view.inventory.network_of(subnet)?;
    let subnet: &Subnetwork = view.inventory.require(subnet)?;
    let fronts = frontend::choose(view, spec, subnet)?;
    let mut rules = Rules::compare(view, spec, subnet, &fronts)?;
    let mut pools = Pools::for_spec(view, spec, network)?;
    let mut firewalls = Firewalls::compare(view, spec, network, &fronts)?;
    let found_check = view.claim::<HealthCheck>(&view.names.health_check())?;
    let steps = &mut Steps::default();

    // Probes of a new port are let in before they start, unless traffic is being interrupted anyway.
    let probe_moves = found_check.is_some_and(|found| probed_port(found) != Some(spec.probe_port));
    let is_probed_anew = |gate: &Gate| probe_moves && gate.admits == Admits::Probes;
    let is_gentle = rules.going().next().is_none() && fronts.iter().all(|front| !front.is_new);
    let probes_admitted = if is_gentle { firewalls.widen(steps, is_probed_anew, &[]) } else { Vec::new() };

    let memory = memory_during(view, spec, &fronts);
    let is_noted =
        view.memory.is_some_and(|noted| (&noted.own, &noted.borrowed) == (&memory.own, &memory.borrowed));
    let check = health_check(view, spec, memory);
    let check_step = match found_check {
        Some(found) => {
            steps.update(found, &check, Write::Patch(Update::health_check(&check)), &probes_admitted)
        }
        None => Some(steps.insert(None, check.clone(), &[])),
    };
    let check_made = check_step.filter(|_| found_check.is_none());
    let noted = check_step.filter(|_| !is_noted);

    let old_addresses = old_addresses(view, &fronts);
    let (abandoned, outgoing): (Vec<_>, Vec<_>) =
        old_addresses.into_iter().partition(|old| is_abandoned(view, old));
    let mut cleared: Vec<StepId> =
        abandoned.iter().map(|old| steps.delete(&old.link, noted.as_slice())).collect();
    cleared.extend(rules.delete_surplus(steps));
    let reserved = reserve(view, spec, steps, &fronts, noted, &cleared);
    // Nothing moves to a new IP before that is let in. A port edit does not wait, as the old ports may stay.
    let loses_a_rule = |gate: &Gate| rules.going().any(|rule| family_of(rule) == gate.family);
    let moves =
        |gate: &Gate| fronts.iter().any(|front| front.family == gate.family && front.leaves().is_some());
    let new_ip_admitted = firewalls.widen(steps, moves, &reserved);
    firewalls.widen(steps, |gate| loses_a_rule(gate) || is_probed_anew(gate), &reserved);

    let backends_made = pools.prepare(steps, check_made.as_slice());
    let mut ready = [reserved.as_slice(), &new_ip_admitted, &backends_made, noted.as_slice()].concat();
    rules.delete_displaced(steps, &ready);
    let mut vacated = rules.deletes(|_| true);
    let left_network = firewalls.leave_old_network(steps, &[vacated.as_slice(), &ready].concat());
    vacated.extend(&left_network);
    ready.extend(pools.switch(steps, check_made.as_slice(), &vacated));
    let inserts = rules.finish(steps, &ready);

    // A host project's firewall rules are found through the backend service, so they never exist without one.
    let is_hosted = network.project() != view.identity.region.project();
    let to_make = [if is_hosted { &ready } else { &reserved }.as_slice(), &left_network].concat();
    let to_narrow = |gate: &Gate| {
        let probe_moved = check_step.filter(|_| is_probed_anew(gate));
        [rules.deletes(|rule| family_of(rule) == gate.family).as_slice(), &reserved, probe_moved.as_slice()]
            .concat()
    };
    let firewalls_done = firewalls.finish(steps, &to_make, to_narrow, &rules.deletes(|_| true));
    pools.clean_up(steps, |service| {
        [rules.deletes(|rule| rule.backend_service.as_ref() == Some(&service.link)), left_network.clone()]
            .concat()
    });

    let mut moved = [ready, inserts, rules.deletes(|_| true), Vec::from_iter(check_step)].concat();
    let final_check = health_check(view, spec, memory_after(spec, &fronts));
    moved.extend(steps.update(
        &check,
        &final_check,
        Write::Patch(Update::health_check(&final_check)),
        &moved,
    ));
    // Whoever gets an old IP next must not find it let in.
    moved.extend(firewalls_done);
    for old in outgoing {
        let step = steps.delete(&old.link, &moved);
        steps.flag_ip_change(step, view.is_current(old));
    }

    let dropped = FAMILIES.into_iter().filter(|family| fronts.iter().all(|front| front.family != *family));
    let dropped = dropped.filter_map(|family| Some(view.current(family)?.ip));
    let gives_up: Vec<_> = fronts.iter().filter_map(Front::leaves).chain(dropped).collect();
    let leaves = |rule: &_| fronts.iter().all(|front| !serves_on(rule, &front.address));
    for step in rules.deletes(|rule| leaves(rule) && rule.ip.is_some_and(|ip| gives_up.contains(&ip))) {
        steps.flag_ip_change(step, true);
    }
    let ips = fronts.iter().filter_map(|front| front.address.ip).collect();
    Ok(Plan { ips, gives_up, ..Plan::new(view.identity.name.clone(), std::mem::take(&mut steps.0)) })
}

/// Our addresses that are no longer wanted, and that nobody else relies on.
fn old_addresses<'a>(view: &View<'a>, fronts: &[Front<'_>]) -> Vec<&'a Address> {
    let is_wanted =
        |own: &Address| fronts.iter().any(|front| !front.is_new && front.address.link == own.link);
    view.all::<Address>().filter(|own| !is_wanted(own) && view.tenants(own).is_empty()).collect()
}

/// Reserves and labels our addresses. Returns the reservations.
fn reserve(
    view: &View<'_>,
    spec: &Spec,
    steps: &mut Steps,
    fronts: &[Front<'_>],
    noted: Option<StepId>,
    cleared: &[StepId],
) -> Vec<StepId> {
    let mut labels = spec.labels.clone();
    labels.extend(spec.retain_address.then(|| (RETAIN_LABEL.into(), "true".into())));
    let mut reserved = Vec::new();
    for front in fronts.iter().filter(|front| front.is_own) {
        let link = &front.address.link;
        if !front.is_new {
            steps.label(link, &front.address.labels, &labels, &[]);
            continue;
        }
        let mut address = Box::new(front.address.clone());
        address.labels = labels.clone();
        let changes = diff(None, &*address);
        let write = Write::Reserve { address, may_use: view.names.rules().collect() };
        // A second address of one family appears only once the note says which of the two is served.
        let after = [noted.filter(|_| front.leaves().is_some()).as_slice(), cleared].concat();
        let step = steps.push(Action::Create, link, changes, write, &after);
        steps.flag_ip_change(step, front.leaves().is_some());
        steps.label(link, &Labels::new(), &labels, &[step]);
        reserved.push(step);
    }
    reserved
}
