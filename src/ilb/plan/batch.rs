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
    compute::{ForwardingRule, Kind, Link, Resource},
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

/// Where two requests want the same name, IP, port or last rules of an address, the earlier one gets it. Returns each later one's error.
pub(crate) fn check_conflicts(requests: &[Request<'_>], plans: &[Planned]) -> Vec<Result<(), Error>> {
    let doomed: HashSet<&Link> = plans.iter().flatten().flat_map(Plan::deleted_addresses).collect();
    let all_names: HashSet<_> = requests.iter().map(|request| &request.identity.name).collect();
    let (mut names, mut sources_taken) = (HashSet::new(), HashSet::new());
    let mut record_writers = HashMap::new();
    let mut taken: HashMap<_, Vec<&Claim>> = HashMap::new();
    let check = |(index, request): (usize, &Request<'_>)| {
        let name = &request.identity.name;
        if !names.insert(name.clone()) {
            return Err(Error::invalid("name", format!("load balancer {name} is in the batch twice")));
        }
        if let Some(spec) = request.spec() {
            if let Some(former) =
                spec.moved_from().filter(|former| *former != name && all_names.contains(former))
            {
                return Err(Error::invalid(
                    "movedFrom",
                    format!("load balancer {former} is in the batch too"),
                ));
            }
            let sources = spec
                .adopt
                .iter()
                .map(|rule| ("adopt", rule))
                .chain(spec.moved_from().map(|name| ("movedFrom", name)));
            if let Some((key, source)) = sources
                .map(|(key, name)| (key, name.clone()))
                .find(|source| !sources_taken.insert(source.clone()))
            {
                return Err(Error::invalid(
                    key,
                    format!("another load balancer of the batch takes {source} too"),
                ));
            }
        }
        // Both sides of a move that stopped would each mend it their own way.
        let written = plans[index].iter().flat_map(|plan| &plan.steps).map(|step| &step.resource);
        for check in written.filter(|link| *link.kind() == Kind::HealthCheck && request.spec().is_some()) {
            if *record_writers.entry(check).or_insert(index) != index {
                return Err(Error::unusable(check, "another load balancer of the batch takes it too"));
            }
        }
        let claims = || plans[index].iter().flat_map(|plan| &plan.claims);
        for Claim { ip, rule, reservation, is_shared, room } in claims() {
            if let Some(address) = reservation.as_ref().filter(|address| doomed.contains(address)) {
                return Err(Error::unusable(address, "its own load balancer is giving it up"));
            }
            let earlier = || taken.get(&(ip, &rule.subnetwork)).into_iter().flatten().copied();
            let is_added = |claim: &&Claim| claim.ip == *ip && claim.room.is_some();
            let added = [earlier().filter(is_added).count(), claims().filter(is_added).count()];
            if !is_shared {
                earlier().next().map_or(Ok(()), |other| Err(in_use(*ip, &[&other.rule])))?;
            } else if let Some(other) = earlier().find(|other| competes(rule, &other.rule)) {
                return Err(Error::PortConflict { ip: *ip, rule: other.rule.link.clone() });
            } else if let (Some(address), Some(room)) = (reservation, room)
                && added[0] > 0
                && added[0] + added[1] > *room
            {
                let reason = "others of the batch take the last forwarding rules that it has room for; \
                              apply again once they are done";
                return Err(Error::unusable(address, reason));
            }
        }
        claims().for_each(|claim| taken.entry((&claim.ip, &claim.rule.subnetwork)).or_default().push(claim));
        Ok(())
    };
    requests.iter().enumerate().map(check).collect()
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
