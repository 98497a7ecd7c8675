//! Plans for many balancers, checked against each other.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use crate::{
    compute::{ForwardingRule, Link, Resource},
    ilb::{
        Error, Inventory, Plan,
        desired::{in_use, overlap},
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
    let mut names = HashSet::new();
    let mut taken: HashMap<_, Vec<&ForwardingRule>> = HashMap::new();
    let check = |(index, goal): (usize, &Goal<'_>)| {
        let name = &goal.identity.name;
        if !names.insert(name.clone()) {
            return Err(Error::invalid("name", format!("load balancer {name} is in the batch twice")));
        }
        let claims = || plans[index].iter().flat_map(|plan| &plan.claims);
        for Claim { ip, rule, reservation, is_shared } in claims() {
            if let Some(address) = reservation.as_ref().filter(|address| doomed.contains(address)) {
                return Err(Error::unusable(address, "its own load balancer is giving it up"));
            }
            let mut earlier = taken.get(&(ip, &rule.subnetwork)).into_iter().flatten();
            if !is_shared {
                earlier.next().map_or(Ok(()), |other| Err(in_use(*ip, &[other])))?;
            } else if let Some(other) = earlier.find(|other| overlap(rule, other)) {
                return Err(Error::PortConflict { ip: *ip, rule: other.link.clone() });
            }
        }
        claims()
            .for_each(|Claim { ip, rule, .. }| taken.entry((ip, &rule.subnetwork)).or_default().push(rule));
        Ok(())
    };
    goals.iter().enumerate().map(check).collect()
}

/// Splits plans, with their positions, so that the cloud picks no IP before the given ones are reserved.
pub(in crate::ilb) fn waves(plans: Vec<Planned>) -> [Vec<(usize, Planned)>; 2] {
    let lets_the_cloud_pick = |(_, plan): &(usize, Planned)| {
        let mut writes = plan.iter().flat_map(|plan| &plan.steps).map(|step| &step.write);
        writes.any(|write| matches!(write, Write::Reserve { address, .. } if address.ip.is_none()))
    };
    let names_an_ip = |plan: &Plan| {
        plan.steps
            .iter()
            .any(|step| matches!(&step.write, Write::Reserve { address, .. } if address.ip.is_some()))
    };
    let must_wait = plans.iter().flatten().any(names_an_ip);
    let (later, first) =
        plans.into_iter().enumerate().partition(|plan| must_wait && lets_the_cloud_pick(plan));
    [first, later]
}
