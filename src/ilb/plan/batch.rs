//! Plans for many balancers, checked against each other.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use crate::{
    compute::{ForwardingRule, Link, Resource},
    ilb::{
        Error, Inventory, Plan, Step,
        desired::{competes, in_use},
        goal::Goal,
        write::Write,
    },
};

type Planned = Result<Plan, Error>;

/// A forwarding rule that a plan makes on a known IP.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    ip: IpAddr,
    rule: ForwardingRule,
    reservation: Option<Link>,
    is_shared: bool,
}

pub(super) fn claims(plan: &Plan, inventory: &Inventory) -> Vec<Claim> {
    let claims = plan.steps.iter().filter_map(|step| {
        let Write::Insert(Resource::ForwardingRule(rule)) = &step.write else { return None };
        let address = inventory.reservation_of(rule);
        let (reservation, is_shared) =
            (address.map(|a| a.link.clone()), address.is_some_and(|a| a.is_shared()));
        Some(Claim { ip: rule.ip?, rule: (**rule).clone(), reservation, is_shared })
    });
    claims.collect()
}

/// Where two goals want the same name, IP or port, the earlier one gets it. Returns each later one's error.
pub(in crate::ilb) fn check_conflicts(goals: &[Goal<'_>], plans: &[Planned]) -> Vec<Result<(), Error>> {
    let doomed: HashSet<&Link> = plans.iter().flatten().flat_map(Plan::deleted_addresses).collect();
    let all_names: HashSet<_> = goals.iter().map(|goal| &goal.identity.name).collect();
    let (mut names, mut sources_taken) = (HashSet::new(), HashSet::new());
    let mut taken: HashMap<_, Vec<&ForwardingRule>> = HashMap::new();
    let check = |(index, goal): (usize, &Goal<'_>)| {
        let name = &goal.identity.name;
        if !names.insert(name.clone()) {
            return Err(Error::invalid("name", format!("load balancer {name} is in the batch twice")));
        }
        if let Some(spec) = goal.spec() {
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
        let claims = || plans[index].iter().flat_map(|plan| &plan.claims);
        for Claim { ip, rule, reservation, is_shared } in claims() {
            if let Some(address) = reservation.as_ref().filter(|address| doomed.contains(address)) {
                return Err(Error::unusable(address, "its own load balancer is giving it up"));
            }
            let mut earlier = taken.get(&(ip, &rule.subnetwork)).into_iter().flatten();
            if !is_shared {
                earlier.next().map_or(Ok(()), |other| Err(in_use(*ip, &[other])))?;
            } else if let Some(other) = earlier.find(|other| competes(rule, other)) {
                return Err(Error::PortConflict { ip: *ip, rule: other.link.clone() });
            }
        }
        claims()
            .for_each(|Claim { ip, rule, .. }| taken.entry((ip, &rule.subnetwork)).or_default().push(rule));
        Ok(())
    };
    goals.iter().enumerate().map(check).collect()
}

/// Splits plans, with their positions, so that given IPs are reserved first, then those of pools, and only then
/// does the cloud pick any.
pub(in crate::ilb) fn waves(plans: Vec<Planned>) -> impl Iterator<Item = Vec<(usize, Planned)>> {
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
