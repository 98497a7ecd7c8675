//! Decides what a sweep deletes, in which order, and why it spares the rest. No I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use super::{Item, Outcome, Reason, Selection, item::ResourceVersion};
use crate::{
    address::{Identity, Owner, ServiceName, is_unsettled},
    audit::{
        Error, Origin,
        expected::Verdict,
        owners::{OwnerIndex, ip_of, link_of},
        survey::firewalls_listed,
    },
    compute::{Address, BackendService, Kind, Link, ProjectId, Resource, Typed, User},
    ilb::{
        Retention,
        model::KINDS,
        observe::{Owned, is_retained},
        plan::plan_teardown,
    },
};

#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub owner: Owner,
    pub min_age: Duration,
    pub include_retained: bool,
}

/// A resource that is to be deleted.
pub(super) struct Deletion {
    pub item: Item,
    /// What must have been dealt with, one way or another, before it goes.
    pub after: Vec<Link>,
    /// What must be gone before it goes.
    pub users: Vec<Link>,
}

pub(super) struct BalancerDeletion {
    /// Its health check, whose record says who has the balancer.
    pub check: Link,
    pub check_seen: Option<ResourceVersion>,
    /// Each waits only for earlier ones.
    pub stages: Vec<Vec<Deletion>>,
}

#[derive(Default)]
pub(super) struct DeletionPlan {
    pub balancers: Vec<BalancerDeletion>,
    /// Holds, and addresses that one balancer lent to another. They go after all balancers.
    pub addresses: Vec<Deletion>,
    /// What needs no request.
    pub settled: Vec<Item>,
}

impl DeletionPlan {
    pub(super) fn into_items(self) -> Vec<Item> {
        let targets =
            self.balancers.into_iter().flat_map(|balancer| balancer.stages).flatten().chain(self.addresses);
        targets.map(|target| target.item).chain(self.settled).collect()
    }
}

/// A balancer or a hold, which is taken whole or spared whole by age.
struct Unit<'a> {
    identity: &'a Identity,
    owned: Option<&'a Owned<'a>>,
    parts: Vec<&'a Resource>,
}

pub(super) struct Selector<'a> {
    pub owners: &'a OwnerIndex<'a>,
    pub firewall_projects: &'a BTreeSet<ProjectId>,
    pub policy: &'a Policy,
    pub selection: &'a Selection,
    /// If there is an earlier plan, nothing goes that it did not show.
    pub confirmed: Option<HashMap<&'a Link, &'a Item>>,
}

impl<'a> Selector<'a> {
    pub(super) fn deletions(&self) -> Result<DeletionPlan, Error> {
        let units = self.units();
        let mut outcomes = self.judge(&units);
        let mut deletions = DeletionPlan::default();
        for unit in &units {
            let mut targets = HashMap::new();
            for part in &unit.parts {
                // An address that Kubernetes' own manager left may be in two units.
                let Some(outcome) = outcomes.remove(part.link()) else { continue };
                let item = self.item(&unit.identity.service, part, outcome);
                if item.outcome != Outcome::Planned {
                    deletions.settled.push(item);
                    continue;
                }
                let users = self.users(unit, part.link()).filter_map(link_of).cloned().collect();
                targets.insert(part.link(), Deletion { item, after: Vec::new(), users });
            }
            if let Some(owned) = unit.owned.filter(|_| !targets.is_empty()) {
                let check = owned.names.health_check();
                let check_seen = owned.snapshot.resource(&check).map(ResourceVersion::of);
                deletions.balancers.push(BalancerDeletion {
                    check,
                    check_seen,
                    stages: stages(owned, &mut targets)?,
                });
            }
            deletions.addresses.extend(unit.parts.iter().filter_map(|part| targets.remove(part.link())));
        }
        deletions.settled.extend(self.of_unknown_kind());
        deletions.settled.extend(self.dropped_since_confirmed(&units));
        Ok(deletions)
    }

    fn units(&self) -> Vec<Unit<'a>> {
        let balancers = self.owners.balancers.iter().map(|owned| Unit {
            identity: owned.identity,
            owned: Some(owned),
            parts: owned.parts.clone(),
        });
        let holds = self.owners.holds.iter().map(|hold| Unit {
            identity: &hold.identity,
            owned: None,
            parts: hold.addresses().collect(),
        });
        let is_wanted = |unit: &Unit<'_>| match (self.selection, unit.owned) {
            (Selection::Except(expected), Some(owned)) => expected.verdict(owned).is_wanted(),
            _ => false,
        };
        balancers
            .chain(holds)
            .filter(|unit| unit.identity.owner == self.policy.owner && !is_wanted(unit))
            .collect()
    }

    fn judge(&self, units: &[Unit<'a>]) -> HashMap<&'a Link, Outcome> {
        let as_a_whole: Vec<Option<Outcome>> = units.iter().map(|unit| self.spares_whole(unit)).collect();
        let mut outcomes = HashMap::new();
        for kind in &KINDS {
            for (unit, spared) in units.iter().zip(&as_a_whole) {
                for part in unit.parts.iter().filter(|part| part.link().kind() == kind) {
                    let spared = spared.clone().or_else(|| self.spares_part(unit, part, &outcomes));
                    outcomes.insert(part.link(), spared.unwrap_or(Outcome::Planned));
                }
            }
        }
        outcomes
    }

    fn spares_whole(&self, unit: &Unit<'_>) -> Option<Outcome> {
        let name = &unit.identity.name;
        let subject =
            if unit.owned.is_some() { format!("load balancer {name}") } else { format!("hold {name}") };
        if let Selection::Except(expected) = self.selection {
            let Some(owned) = unit.owned else {
                return Some(Outcome::spared(
                    Reason::NotCovered,
                    "a bare hold goes only in a sweep of everything",
                ));
            };
            if expected.verdict(owned) == Verdict::Unknown {
                let detail = match expected.other_cluster(owned) {
                    Some(cluster) => format!(
                        "{subject} is held by cluster {cluster}; if that is gone, `lbaddr ilb delete` takes it"
                    ),
                    None => format!("{subject} was not made from a {}", expected.item()),
                };
                return Some(Outcome::spared(Reason::NotCovered, detail));
            }
        }
        let young = match self.owners.age(unit.parts.iter().copied()) {
            _ if unit.parts.iter().copied().filter_map(Address::of).any(is_unsettled) => {
                "is still being reserved"
            }
            None if !self.policy.min_age.is_zero() => "is of unknown age",
            Some(age) if age < self.policy.min_age && unit.parts.len() > 1 => {
                "has a part that is younger than the minimum age"
            }
            Some(age) if age < self.policy.min_age => "is younger than the minimum age",
            _ => {
                let confirmed = self.confirmed.as_ref()?;
                let is_new = |part: &&Resource| {
                    confirmed.get(part.link()).is_none_or(|item| item.seen != ResourceVersion::of(part))
                };
                let detail = || format!("{subject} is not as it was when the sweep was planned");
                return unit.parts.iter().any(is_new).then(|| Outcome::spared(Reason::Changed, detail()));
            }
        };
        Some(Outcome::spared(Reason::TooYoung, format!("{subject} {young}")))
    }

    fn spares_part(
        &self,
        unit: &Unit<'_>,
        part: &Resource,
        earlier: &HashMap<&Link, Outcome>,
    ) -> Option<Outcome> {
        let (link, address) = (part.link(), Address::of(part));
        if address.is_some_and(is_retained) && !self.policy.include_retained {
            return Some(Outcome::retained());
        }
        if let (Selection::Except(expected), Some(address)) = (self.selection, address)
            && expected.asks_for(address)
        {
            let detail =
                format!("an entry of the file asks for it, and can use it as `address: {}`", link.name());
            return Some(Outcome::spared(Reason::InUse, detail));
        }
        // A backend service that stays for someone else needs its probes let in.
        if let (Kind::Firewall, Some(owned)) = (link.kind(), unit.owned) {
            let guests =
                owned.all::<BackendService>().flat_map(|service| self.owners.outsiders(&service.link, owned));
            let guests = self.owners.describe(guests);
            if !guests.is_empty() {
                return Some(Outcome::used_by(guests));
            }
        }
        // Balancers are deleted side by side, so only an address can wait for another balancer's parts.
        let goes_first = |user: &Link| {
            earlier.get(user) == Some(&Outcome::Planned)
                && (address.is_some() || unit.owned.is_some_and(|owned| owned.owns(user)))
        };
        let staying: Vec<&User> =
            self.users(unit, link).filter(|user| !link_of(user).is_some_and(goes_first)).collect();
        if !staying.is_empty() {
            let is_own =
                |user: &&User| unit.owned.zip(link_of(user)).is_some_and(|(owned, user)| owned.owns(user));
            let (own, outsiders): (Vec<&User>, Vec<&User>) = staying.into_iter().partition(is_own);
            let own = own.into_iter().map(ToString::to_string);
            return Some(Outcome::used_by(self.owners.describe(outsiders).into_iter().chain(own)));
        }
        let planned = self.confirmed.as_ref()?.get(link)?;
        (planned.outcome != Outcome::Planned).then(|| planned.outcome.clone())
    }

    /// A balancer's note of its own address is no reason to keep that address.
    fn users(&self, unit: &Unit<'_>, link: &Link) -> impl Iterator<Item = &'a User> {
        let is_own_note = move |user: &Link| {
            *link.kind() == Kind::Address
                && *user.kind() != Kind::ForwardingRule
                && unit.owned.is_some_and(|owned| owned.owns(user))
        };
        self.owners.users(link).iter().filter(move |user| !link_of(user).is_some_and(is_own_note))
    }

    fn item(&self, service: &ServiceName, resource: &Resource, outcome: Outcome) -> Item {
        Item {
            resource: resource.link().clone(),
            service: service.clone(),
            ip: ip_of(resource),
            age: self.owners.age([resource]),
            outcome,
            seen: ResourceVersion::of(resource),
        }
    }

    fn of_unknown_kind(&self) -> impl Iterator<Item = Item> {
        self.owners.others.iter().filter_map(|(origin, resource)| match origin {
            Origin::Lbaddr { owner, service } if *owner == self.policy.owner => {
                let outcome = Outcome::spared(Reason::NotCovered, "a later release of lbaddr made it");
                Some(self.item(service, resource, outcome))
            }
            _ => None,
        })
    }

    /// What the confirmed plan was to delete, and is now gone, wanted or someone else's.
    fn dropped_since_confirmed(&self, units: &[Unit<'_>]) -> Vec<Item> {
        let Some(confirmed) = &self.confirmed else { return Vec::new() };
        let present: HashSet<&Link> =
            units.iter().flat_map(|unit| &unit.parts).map(|part| part.link()).collect();
        let dropped = confirmed
            .values()
            .filter(|item| item.outcome == Outcome::Planned && !present.contains(&item.resource));
        let settle = |item: &&Item| {
            let outcome = match self.owners.snapshot.resource(&item.resource) {
                Some(now) if ResourceVersion::of(now) == item.seen => {
                    Outcome::spared(Reason::Changed, "it is wanted again")
                }
                Some(_) => Outcome::spared(Reason::Changed, "it is not as it was when the sweep was planned"),
                None if self.was_looked_for(&item.resource) => Outcome::Deleted,
                None => {
                    Outcome::spared(Reason::Changed, "its project's firewall rules were not listed again")
                }
            };
            Item { outcome, ..(*item).clone() }
        };
        let mut items: Vec<Item> = dropped.map(settle).collect();
        items.sort_unstable_by(|one, other| one.resource.cmp(&other.resource));
        items
    }

    fn was_looked_for(&self, link: &Link) -> bool {
        *link.kind() != Kind::Firewall || self.firewall_projects.contains(link.project())
    }
}

/// Takes from `targets` the balancer's parts that wait for no other balancer, in the order of a delete.
fn stages(owned: &Owned<'_>, targets: &mut HashMap<&Link, Deletion>) -> Result<Vec<Vec<Deletion>>, Error> {
    check_firewalls_seen(owned)?;
    let steps = plan_teardown(owned, Retention::Delete).map_err(Error::of_reading)?.steps;
    let (mut stages, mut depths): (Vec<Vec<Deletion>>, Vec<usize>) = (Vec::new(), Vec::new());
    for step in &steps {
        let depth = step.after.iter().map(|earlier| depths[*earlier] + 1).max().unwrap_or(0);
        depths.push(depth);
        stages.resize_with(stages.len().max(depth + 1), Vec::new);
        let is_own = |target: &Deletion| target.users.iter().all(|user| owned.owns(user));
        if targets.get(&step.resource).is_some_and(is_own)
            && let Some(mut target) = targets.remove(&step.resource)
        {
            target.after.extend(step.after.iter().map(|earlier| steps[*earlier].resource.clone()));
            stages[depth].push(target);
        }
    }
    Ok(stages)
}

/// Deleting the rest of a balancer would hide for good the firewall rules that a denied listing left out.
fn check_firewalls_seen(owned: &Owned<'_>) -> Result<(), Error> {
    if owned.record.is_some_and(|record| record.no_firewall) {
        return Ok(());
    }
    // In a host project they never exist without a backend service.
    let may_have_hosted = owned.all::<BackendService>().next().is_some();
    let mut projects = owned.firewall_projects();
    projects.retain(|project| may_have_hosted || project == owned.identity.region.project());
    projects.iter().try_for_each(|project| firewalls_listed(owned.snapshot, project))
}
