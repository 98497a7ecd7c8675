//! The changes that delete a balancer or a hold, and what stands in their way.

use super::{
    change::{Changes, Purpose},
    frontend::{delete_rule, release},
    grace::postpone_releases,
    impact, order,
    step::Plan,
    transfer::{check_not_anothers, check_not_moving, retire_adopted_checks},
};
use crate::{
    address::{Standing, check_settled},
    compute::{Address, ErrorKind, ForwardingRule, Kind, Link, Resource, Typed, User, ingress},
    ilb::{
        Error, Warning,
        model::{Confirmed, LabelEdit, Request, Retention, Version},
        observe::{
            Lookup, Need, Owned, check_all_zones_seen, check_own_firewalls_listed, is_retained,
            referrer_needs,
        },
        spec::RETAIN_LABEL,
    },
};

/// Why a delete leaves a part.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kept {
    Retained,
    UsedBy(Vec<User>),
    /// A sweep was to delete it, and it is not the balancer's.
    NotOwned,
}

struct Teardown<'a> {
    lookup: &'a Lookup<'a>,
    owned: &'a Owned<'a>,
    retention: Retention,
    confirmed: Option<&'a Confirmed>,
    changes: Changes,
    plan: Plan,
}

pub(super) fn delete_balancer<'a>(
    lookup: &'a Lookup<'a>,
    owned: &'a Owned<'a>,
    retention: Retention,
    request: &Request<'a>,
) -> Result<Plan, Error> {
    let mut teardown = Teardown::new(lookup, owned, retention, request.confirmed);
    teardown.check_as_shown(&owned.parts)?;
    check_not_moving(owned)?;
    check_not_anothers(owned)?;
    check_own_firewalls_listed(owned)?;

    // A delete by name takes what a next writer adds, and a sweep does not. A referrer would have to go first.
    let firewalls_go_first = request.confirmed.is_some()
        && owned.all::<Address>().next().is_none()
        && owned.recorded_referrers().is_empty()
        && owned.all::<ForwardingRule>().all(|rule| lookup.has(referrer_needs(rule)));
    for part in &owned.parts {
        if !teardown.may_delete(part.link()) {
            continue;
        }
        let changes = &mut teardown.changes;
        match part {
            Resource::ForwardingRule(rule) => teardown.delete_rule(rule)?,
            Resource::Address(address) => teardown.delete_own_address(address)?,
            // With no address of ours the lock goes with the forwarding rules, and a next writer would rely on this.
            Resource::Firewall(rule) if firewalls_go_first && !ingress::denies(rule) => {
                _ = changes.delete(Purpose::Withdraw, *part);
            }
            // Whoever gets the IP next must not inherit the rule.
            Resource::Firewall(_) => changes.delete(Purpose::DisplaceFirewall, *part).moves.ip = true,
            Resource::BackendService(_) => _ = changes.delete(Purpose::RetireService, *part),
            Resource::ServiceAttachment(_) | Resource::Route(_) => {
                _ = changes.delete(Purpose::Withdraw, *part)
            }
            Resource::HealthCheck(_) => {}
            _ => _ = changes.delete(Purpose::RetireGroup, *part),
        }
    }
    for link in request.confirmed.into_iter().flat_map(|confirmed| &confirmed.going) {
        if owned.snapshot.resource(link).is_some() && !owned.owns(link) {
            teardown.plan.kept.push((link.clone(), Kept::NotOwned));
        }
    }
    postpone_releases(&mut teardown.changes, request);
    teardown.delete_checks();
    if let Err(error) = check_all_zones_seen(owned.snapshot) {
        teardown.plan.incomplete = Some(error);
    }
    let mut plan = teardown.finish();
    if request.allows_interruption {
        plan.steps.iter_mut().flat_map(|step| &mut step.cuts).for_each(|cut| cut.needs_consent = false);
    }
    Ok(plan)
}

pub(super) fn release_hold<'a>(
    lookup: &'a Lookup<'a>,
    owned: &'a Owned<'a>,
    retention: Retention,
    confirmed: Option<&'a Confirmed>,
) -> Result<Plan, Error> {
    let (identity, snapshot) = (owned.identity, owned.snapshot);
    let links = [identity.link(Kind::Address), identity.region.link(Kind::Address, &identity.second_name())];
    lookup.require(links.iter().cloned().map(Need::Get))?;
    let mut held: Vec<&Resource> = links.iter().filter_map(|link| snapshot.resource(link)).collect();
    held.retain(|found| {
        Address::of(found).is_some_and(|address| identity.standing(address) == Standing::Ours)
    });

    let mut teardown = Teardown::new(lookup, owned, retention, confirmed);
    teardown.check_as_shown(&held)?;
    for address in held.into_iter().filter_map(Address::of) {
        check_settled(address)?;
        if teardown.may_delete(&address.link) {
            let mut users = address.users.clone();
            if users.is_empty() {
                users.extend(snapshot.borrowers(address.link.name()).iter().cloned().map(User::Resource));
            }
            teardown.delete_address(address, teardown.keeps_retained(address), users)?;
        }
    }
    Ok(teardown.finish())
}

impl<'a> Teardown<'a> {
    fn new(
        lookup: &'a Lookup<'a>,
        owned: &'a Owned<'a>,
        retention: Retention,
        confirmed: Option<&'a Confirmed>,
    ) -> Self {
        let plan = Plan::new(owned.identity, Vec::new());
        Self { lookup, owned, retention, confirmed, changes: Changes::default(), plan }
    }

    fn finish(mut self) -> Plan {
        impact::assess_teardown(&mut self.changes);
        Plan { steps: order::steps(self.changes, self.owned), ..self.plan }
    }

    fn may_delete(&self, part: &Link) -> bool {
        self.confirmed.is_none_or(|confirmed| confirmed.going.contains(part))
    }

    /// A part that is new or has changed means that someone is working on the balancer.
    fn check_as_shown(&self, parts: &[&Resource]) -> Result<(), Error> {
        let Some(Confirmed { shown, .. }) = self.confirmed else { return Ok(()) };
        let still_there = shown.keys().filter_map(|link| self.owned.snapshot.resource(link));
        let now = parts.iter().copied().chain(still_there);
        let changed = now.filter(|part| shown.get(part.link()) != Some(&Version::of(part)));
        changed
            .map(Resource::link)
            .min()
            .map_or(Ok(()), |link| Err(Error::Changed { resource: link.clone() }))
    }

    fn delete_rule(&mut self, rule: &ForwardingRule) -> Result<(), Error> {
        let snapshot = self.owned.snapshot;
        let needs = referrer_needs(rule);
        let are_all_listed = self.lookup.has(needs.clone());
        check_unreferenced(&rule.link, self.lookup.strangers(self.owned, snapshot.referrers_of(rule)))?;
        for need in &needs {
            self.check_listed(need, snapshot.reservation_of(rule))?;
        }
        // The cloud refuses to delete a rule that is named by URL. Going first, that refusal spares all the rest.
        let purpose = if are_all_listed { Purpose::ClearRule } else { Purpose::DisplaceRule };
        delete_rule(&mut self.changes, purpose, rule);
        Ok(())
    }

    /// Nothing but a listing shows a route that names an IP. It does not matter on a shared IP, where the cloud drops
    /// routed traffic.
    fn check_listed(&mut self, listing: &Need, address: Option<&Address>) -> Result<(), Error> {
        let Err(Error::Cloud { step, cause }) = self.owned.snapshot.check(listing) else { return Ok(()) };
        if listing.lists(&Kind::Route) && !address.is_some_and(Address::is_shared) {
            let permission = if cause.kind() == ErrorKind::Denied { " (compute.routes.list)" } else { "" };
            let step =
                format!("{step}{permission}, to see whether one leads to {}", self.owned.identity.name);
            return Err(Error::Cloud { step, cause });
        }
        let warning = Warning(format!("cannot {step}, so one of those may point at what is deleted"));
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
        Ok(())
    }

    fn keeps_retained(&self, address: &Address) -> bool {
        self.retention == Retention::Keep || self.retention == Retention::ByLabel && is_retained(address)
    }

    fn delete_own_address(&mut self, address: &Address) -> Result<(), Error> {
        let mut users = self.owned.dependents(address);
        // A sweep is more careful than a delete by name: it spares what an unfinished change retained, and a VM's IP.
        let is_sweep = self.confirmed.is_some();
        if is_sweep {
            users.extend(address.users.iter().filter(|user| user.as_rule().is_none()).cloned());
        }
        let is_retained = self.keeps_retained(address) && (is_sweep || self.owned.is_current(address));
        if !is_sweep && !is_retained && !users.is_empty() {
            self.plan.incomplete =
                Some(Error::Remains { address: address.link.clone(), users: users.clone() });
        }
        self.delete_address(address, is_retained, users)
    }

    fn delete_address(
        &mut self,
        address: &Address,
        is_retained: bool,
        users: Vec<User>,
    ) -> Result<(), Error> {
        if is_retained {
            let retain = LabelEdit::setting([(RETAIN_LABEL.into(), "true".into())]);
            self.changes.label(Purpose::LabelAddress, &address.link, &address.labels, retain);
            self.plan.ips.extend(address.ip);
            self.plan.kept.push((address.link.clone(), Kept::Retained));
        } else if !users.is_empty() {
            self.plan.kept.push((address.link.clone(), Kept::UsedBy(users)));
        } else {
            let (snapshot, needs) = (self.owned.snapshot, self.owned.snapshot.route_needs(address));
            self.lookup.has(needs.clone());
            if needs.iter().all(|need| snapshot.has_tried(need)) {
                check_unreferenced(
                    &address.link,
                    self.lookup.strangers(self.owned, snapshot.routes_to(address)),
                )?;
            }
            for need in &needs {
                self.check_listed(need, Some(address))?;
            }
            release(&mut self.changes, Purpose::RetireAddress, self.owned, address);
            if self.owned.is_current(address) {
                self.plan.gives_up.extend(address.ip);
            }
        }
        Ok(())
    }

    /// An adopted part that stays is ours only by the record, so that stays too.
    fn delete_checks(&mut self) {
        let owned = self.owned;
        retire_adopted_checks(&mut self.changes, owned);
        let confirmed = self.confirmed;
        self.changes
            .0
            .retain(|change| confirmed.is_none_or(|confirmed| confirmed.going.contains(&change.link)));

        let Some(check) = owned.check().filter(|check| self.may_delete(&check.link)) else { return };
        let stays =
            |link: &&Link| !self.changes.any(|change| change.link == **link && change.write.deletes());
        let staying: Vec<&Link> = owned.adopted.iter().map(|part| part.link()).filter(stays).collect();
        // Deleting the record of an adoption that has changed nothing yet takes that adoption back.
        let takes_back =
            confirmed.is_some() && owned.record.is_some_and(|record| record.taken_from.is_some());
        if staying.is_empty() || takes_back {
            self.changes.delete(Purpose::RetireCheck, check).moves.owner = !owned.adopted.is_empty();
        } else {
            let users = staying.into_iter().cloned().map(User::Resource).collect();
            self.plan.kept.push((check.link.clone(), Kept::UsedBy(users)));
        }
    }
}

pub(super) fn check_unreferenced(target: &Link, referrers: Vec<&Link>) -> Result<(), Error> {
    if referrers.is_empty() {
        return Ok(());
    }
    Err(Error::Referenced { rule: target.clone(), referrers: referrers.into_iter().cloned().collect() })
}
