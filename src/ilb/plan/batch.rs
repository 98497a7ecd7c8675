//! Plans for many balancers, checked against each other.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use super::{
    desired::{capacity, competes, in_use},
    step::{GapRole, Plan, Step},
    write::Write,
};
use crate::{
    compute::{ForwardingRule, Kind, Link, Resource, ResourceName},
    ilb::{Error, model::Request, observe::Snapshot},
};

type Planned = Result<Plan, Error>;

/// A forwarding rule that a plan makes on a known IP.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    ip: IpAddr,
    rule: ForwardingRule,
    reservation: Option<Link>,
    is_shared: bool,
    /// How many more rules its address takes now. `None` if it takes the place of a rule that is deleted first.
    room: Option<usize>,
}

pub(super) fn claims(plan: &Plan, snapshot: &Snapshot) -> Vec<Claim> {
    let deleted_first = plan.steps.iter().filter(|step| step.gap == GapRole::Opens);
    let mut places: Vec<&ForwardingRule> =
        deleted_first.filter_map(|step| snapshot.get(&step.resource)).collect();
    let claims = plan.steps.iter().filter_map(|step| {
        let Write::Insert(Resource::ForwardingRule(rule)) = &step.write else { return None };
        let address = snapshot.reservation_of(rule);
        let (reservation, is_shared) =
            (address.map(|a| a.link.clone()), address.is_some_and(|a| a.is_shared()));
        let place = places.iter().position(|old| old.ip == rule.ip).map(|place| places.swap_remove(place));
        let room = match (address, place) {
            (Some(address), None) => Some(capacity(address).saturating_sub(address.users.len())),
            _ => None,
        };
        Some(Claim { ip: rule.ip?, rule: (**rule).clone(), reservation, is_shared, room })
    });
    claims.collect()
}

/// Where two requests want the same name, IP, port or last rules of an address, the earlier one gets it. Returns each
/// later one's error.
pub(crate) fn check_conflicts(requests: &[Request<'_>], plans: &[Planned]) -> Vec<Result<(), Error>> {
    let mut batch = Taken {
        all_names: requests.iter().map(|request| &request.identity.name).collect(),
        released: plans.iter().flatten().flat_map(Plan::deleted_addresses).collect(),
        ..Taken::default()
    };
    requests.iter().zip(plans).map(|(request, plan)| batch.take(request, plan)).collect()
}

/// What the earlier requests of a batch have taken.
#[derive(Default)]
struct Taken<'a> {
    all_names: HashSet<&'a ResourceName>,
    /// The addresses that any plan of the batch deletes.
    released: HashSet<&'a Link>,
    names: HashSet<&'a ResourceName>,
    /// The values of `adopt` and `movedFrom`, each with its key.
    sources: HashSet<(&'static str, &'a ResourceName)>,
    checks: HashMap<&'a Link, &'a ResourceName>,
    /// By IP and subnet.
    places: HashMap<(IpAddr, &'a Option<Link>), Vec<&'a Claim>>,
}

impl<'a> Taken<'a> {
    fn take(&mut self, request: &'a Request<'_>, plan: &'a Planned) -> Result<(), Error> {
        self.take_names(request)?;
        let Ok(plan) = plan else { return Ok(()) };
        if request.spec().is_some() {
            self.take_checks(plan)?;
        }
        self.take_places(&plan.claims)
    }

    fn take_names(&mut self, request: &'a Request<'_>) -> Result<(), Error> {
        let name = &request.identity.name;
        if !self.names.insert(name) {
            return Err(Error::invalid("name", format!("load balancer {name} is in the batch twice")));
        }
        let Some(spec) = request.spec() else { return Ok(()) };
        if let Some(former) = spec.moved_from()
            && former != name
            && self.all_names.contains(former)
        {
            return Err(Error::invalid("movedFrom", format!("load balancer {former} is in the batch too")));
        }
        let adopted = spec.adopt.iter().map(|rule| ("adopt", rule));
        for (key, source) in adopted.chain(spec.moved_from().map(|former| ("movedFrom", former))) {
            if !self.sources.insert((key, source)) {
                return Err(Error::invalid(
                    key,
                    format!("another load balancer of the batch takes {source} too"),
                ));
            }
        }
        Ok(())
    }

    /// Both sides of a move that stopped would each mend it their own way.
    fn take_checks(&mut self, plan: &'a Plan) -> Result<(), Error> {
        let written = plan.steps.iter().map(|step| &step.resource);
        for check in written.filter(|link| *link.kind() == Kind::HealthCheck) {
            if *self.checks.entry(check).or_insert(&plan.name) != &plan.name {
                return Err(Error::unusable(check, "another load balancer of the batch takes it too"));
            }
        }
        Ok(())
    }

    fn take_places(&mut self, claims: &'a [Claim]) -> Result<(), Error> {
        for claim in claims {
            self.check_place(claim, claims)?;
        }
        for claim in claims {
            self.places.entry((claim.ip, &claim.rule.subnetwork)).or_default().push(claim);
        }
        Ok(())
    }

    /// `own` are all the claims of its plan.
    fn check_place(&self, claim: &'a Claim, own: &[Claim]) -> Result<(), Error> {
        let Claim { ip, rule, reservation, is_shared, room } = claim;
        if let Some(address) = reservation.as_ref().filter(|address| self.released.contains(address)) {
            return Err(Error::unusable(address, "its own load balancer is giving it up"));
        }
        let Some(earlier) = self.places.get(&(*ip, &rule.subnetwork)) else { return Ok(()) };
        if !is_shared {
            return Err(in_use(*ip, &[&earlier[0].rule]));
        }
        if let Some(other) = earlier.iter().find(|other| competes(rule, &other.rule)) {
            return Err(Error::PortConflict { ip: *ip, rule: other.rule.link.clone() });
        }
        let takes_room = |claim: &Claim| claim.ip == *ip && claim.room.is_some();
        let by_others = earlier.iter().filter(|claim| takes_room(claim)).count();
        let by_us = own.iter().filter(|claim| takes_room(claim)).count();
        match (reservation, room) {
            (Some(address), Some(room)) if by_others > 0 && by_others + by_us > *room => {
                Err(Error::unusable(
                    address,
                    "others of the batch take its last forwarding rules; apply again once they are done",
                ))
            }
            _ => Ok(()),
        }
    }
}

/// Splits plans, with their positions, so that given IPs are reserved first, then those of pools, and only then
/// does the cloud pick any.
pub(crate) fn waves(plans: Vec<Planned>) -> impl Iterator<Item = Vec<(usize, Planned)>> {
    let wave_of = |step: &Step| match &step.write {
        Write::Reserve { address, .. } if address.ip.is_some() => Some(0),
        Write::Reserve { pool, .. } => Some(if pool.is_some() { 1 } else { 2 }),
        _ => None,
    };
    let first = plans.iter().flatten().flat_map(|plan| &plan.steps).filter_map(wave_of).min().unwrap_or(0);
    let mut waves: [Vec<_>; 3] = Default::default();
    for (index, plan) in plans.into_iter().enumerate() {
        let wave = plan.iter().flat_map(|plan| &plan.steps).filter_map(wave_of).max().unwrap_or(first);
        waves[wave].push((index, plan));
    }
    waves.into_iter()
}
