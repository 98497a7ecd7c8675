//! Decides what a sweep deletes, and why it spares the rest. No I/O.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::Duration,
};

use super::{Item, Outcome, Reason, Selection};
use crate::{
    address::{Identity, Owner, ServiceName, is_unsettled},
    audit::{
        Error, Origin,
        expected::Verdict,
        listing_of,
        owners::{OwnerIndex, ip_of, link_of},
        referrers::with_consumers,
        transfers::{Unfinished, are_adopted_parts_untouched, is_adopted},
    },
    compute::{Address, BackendService, Kind, Link, Resource, Typed, User},
    ilb::{
        self, Retention,
        model::{Confirmed, Intent, KINDS, Request, Version},
        observe::{Answer, Need, Owned, is_retained},
        plan::{Policy, plan},
    },
};

#[derive(Clone, Debug)]
pub(super) struct Criteria {
    pub owner: Owner,
    pub min_age: Duration,
    pub retention: Retention,
}

/// A balancer or a hold, of which something is to be deleted.
pub(super) struct Target {
    pub identity: Identity,
    pub is_hold: bool,
    pub confirmed: Confirmed,
    /// The parts of other balancers that use its addresses, and go first.
    pub borrowers: Vec<Link>,
}

pub(super) struct Selected {
    /// What is to be deleted comes first, each after its users.
    pub items: Vec<Item>,
    pub targets: Vec<Target>,
}

/// A balancer or a hold. Some reasons, such as its age, spare all of its parts together.
struct Unit<'a> {
    identity: &'a Identity,
    owned: Option<&'a Owned<'a>>,
    parts: Vec<&'a Resource>,
}

pub(super) struct Selector<'a> {
    pub owners: &'a OwnerIndex<'a>,
    pub criteria: &'a Criteria,
    pub policy: &'a Policy,
    pub selection: &'a Selection,
    /// If there is an earlier plan, nothing goes that it did not show.
    pub confirmed: Option<HashMap<&'a Link, &'a Item>>,
}

impl Criteria {
    pub(super) fn request<'r>(&self, identity: &Identity, is_hold: bool) -> Request<'r> {
        let intent = if is_hold { Intent::Release(self.retention) } else { Intent::Delete(self.retention) };
        Request::new(identity.clone(), intent)
    }
}

impl<'a> Selector<'a> {
    pub(super) fn select(&self) -> Result<Selected, Error> {
        let units = self.units();
        let mut outcomes = self.judge(&units)?;
        let (mut first, mut last, mut spared, mut targets) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for unit in &units {
            let (mut going, mut borrowers, mut parts) = (BTreeSet::new(), Vec::new(), unit.parts.clone());
            parts.sort_by_key(|part| KINDS.iter().position(|kind| kind == part.link().kind()));
            for part in &parts {
                // An address that Kubernetes' own manager left may be in two units.
                let Some(outcome) = outcomes.remove(part.link()) else { continue };
                let item = self.item(&unit.identity.service, part, outcome);
                if item.outcome != Outcome::Planned {
                    spared.push(item);
                    continue;
                }
                let users = self.users(unit, part.link()).filter_map(link_of);
                let others: Vec<&Link> =
                    users.filter(|user| !unit.owned.is_some_and(|owned| owned.owns(user))).collect();
                if others.is_empty() { &mut first } else { &mut last }.push(item);
                borrowers.extend(others.into_iter().cloned());
                going.insert(part.link().clone());
            }
            if !going.is_empty() {
                let shown = parts.iter().map(|part| (part.link().clone(), Version::of(part))).collect();
                let (identity, is_hold) = (unit.identity.clone(), unit.owned.is_none());
                targets.push(Target { identity, is_hold, confirmed: Confirmed { shown, going }, borrowers });
            }
        }
        spared.extend(self.of_unknown_kind().chain(self.dropped_since_confirmed(&units)));
        Ok(Selected { items: [first, last, spared].concat(), targets })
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
            .filter(|unit| unit.identity.owner == self.criteria.owner && !is_wanted(unit))
            .collect()
    }

    fn judge(&self, units: &[Unit<'a>]) -> Result<HashMap<&'a Link, Outcome>, Error> {
        let mut as_a_whole = Vec::with_capacity(units.len());
        for unit in units {
            as_a_whole.push(match self.spares_whole(unit) {
                Some(spared) => Some(spared),
                None => self.refusal(unit)?,
            });
        }
        let mut outcomes = HashMap::new();
        for kind in &KINDS {
            for (unit, spared) in units.iter().zip(&as_a_whole) {
                for part in unit.parts.iter().filter(|part| part.link().kind() == kind) {
                    let spared = spared.clone().or_else(|| self.spares_part(unit, part, &outcomes));
                    outcomes.insert(part.link(), spared.unwrap_or(Outcome::Planned));
                }
            }
        }
        for owned in
            units.iter().filter_map(|unit| unit.owned).filter(|owned| Unfinished::of(owned).is_none())
        {
            // An adopted part that stays is ours only by the record.
            let staying =
                owned.adopted.iter().find(|part| outcomes.get(part.link()) != Some(&Outcome::Planned));
            if let (Some(part), Some(check)) = (staying, owned.check())
                && let Some(outcome @ Outcome::Planned) = outcomes.get_mut(&check.link)
            {
                *outcome = Outcome::used_by([part.link().describe()]);
            }
        }
        Ok(outcomes)
    }

    /// Why a delete of it would be refused. A read that such a delete cannot do without stops the whole sweep.
    fn refusal(&self, unit: &Unit<'_>) -> Result<Option<Outcome>, Error> {
        let request = self.criteria.request(unit.identity, unit.owned.is_none());
        let approved = plan(&request, self.owners.snapshot).and_then(|answer| match answer {
            Answer::Ready(plan) => self.policy.approve(&plan),
            // The driver reads it before any write.
            Answer::Needs(_) => Ok(()),
        });
        match approved {
            Ok(()) => Ok(None),
            Err(error @ ilb::Error::Cloud { .. }) => Err(error.into()),
            Err(error) => Ok(Some(match Outcome::of_error(&error) {
                Outcome::Failed { .. } => Outcome::spared(Reason::NotCovered, error.to_string()),
                spared => spared,
            })),
        }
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
        if let Some(owned) = unit.owned
            && let Some(transfer) = Unfinished::of(owned)
            && !(transfer == Unfinished::Adoption && are_adopted_parts_untouched(owned))
        {
            let detail =
                format!("the {transfer} of {subject} is unfinished; `lbaddr audit` says how to go on");
            return Some(Outcome::spared(Reason::InUse, detail));
        }
        if let Some(taker) = unit.owned.and_then(|owned| owned.record?.moved_to.as_ref()) {
            return Some(Outcome::spared(
                Reason::InUse,
                format!("{subject} is offered to {taker}, who has yet to take it"),
            ));
        }
        // The gate refuses this too, but only once the driver has read all that a delete needs.
        if let Some(published) = unit.owned.and_then(with_consumers) {
            return Some(Outcome::has_consumers(format!("{} has consumers", published.describe())));
        }
        if let Some(youth) = self.youth(unit) {
            return Some(Outcome::spared(Reason::TooYoung, format!("{subject} {youth}")));
        }
        let confirmed = self.confirmed.as_ref()?;
        let is_as_shown =
            |part: &&Resource| confirmed.get(part.link()).is_some_and(|item| item.seen == Version::of(part));
        if unit.parts.iter().all(is_as_shown) {
            return None;
        }
        Some(Outcome::spared(
            Reason::Changed,
            format!("{subject} is not as it was when the sweep was planned"),
        ))
    }

    /// Why it is too young, if it is.
    fn youth(&self, unit: &Unit<'_>) -> Option<&'static str> {
        if unit.parts.iter().copied().filter_map(Address::of).any(is_unsettled) {
            return Some("is still being reserved");
        }
        match self.owners.age(unit.parts.iter().copied()) {
            None if self.criteria.min_age.is_zero() => None,
            None => Some("is of unknown age"),
            Some(age) if age >= self.criteria.min_age => None,
            Some(_) if unit.parts.len() > 1 => Some("has a part that is younger than the minimum age"),
            Some(_) => Some("is younger than the minimum age"),
        }
    }

    fn spares_part(
        &self,
        unit: &Unit<'_>,
        part: &Resource,
        earlier: &HashMap<&Link, Outcome>,
    ) -> Option<Outcome> {
        let (link, address) = (part.link(), Address::of(part));
        if unit.owned.is_some_and(|owned| is_adopted(owned, link) && Unfinished::of(owned).is_some()) {
            return Some(Outcome::spared(
                Reason::NotCovered,
                "its adoption did not finish, so it is still the user's",
            ));
        }
        if address.is_some_and(is_retained) && self.criteria.retention != Retention::Delete {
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
        Some(planned.outcome.clone()).filter(|outcome| *outcome != Outcome::Planned)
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
            seen: Version::of(resource),
        }
    }

    fn of_unknown_kind(&self) -> impl Iterator<Item = Item> {
        self.owners.others.iter().filter_map(|(origin, resource)| match origin {
            Origin::Lbaddr { owner, service } if *owner == self.criteria.owner => {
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
                Some(now) if Version::of(now) == item.seen => {
                    Outcome::spared(Reason::Changed, "it is wanted again")
                }
                Some(_) => Outcome::spared(Reason::Changed, "it is not as it was when the sweep was planned"),
                None if self.was_looked_for(&item.resource) => Outcome::Deleted,
                None => Outcome::spared(Reason::Changed, "its kind could not be listed again"),
            };
            Item { outcome, ..(*item).clone() }
        };
        let mut items: Vec<Item> = dropped.map(settle).collect();
        items.sort_unstable_by(|one, other| one.resource.cmp(&other.resource));
        items
    }

    fn was_looked_for(&self, link: &Link) -> bool {
        let snapshot = self.owners.snapshot;
        match link.kind() {
            Kind::Firewall => snapshot.has_read(&Need::all(Kind::Firewall, link.project())),
            // They are not listed where there is nothing left that they could point at.
            Kind::Route | Kind::ServiceAttachment => snapshot.failure(&listing_of(link)).is_none(),
            _ => true,
        }
    }
}
