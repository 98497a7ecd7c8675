//! Plans for many balancers, checked against each other.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use super::{Goal, frontend::in_use, one, rules::overlap};
use crate::{
    compute::{Address, ForwardingRule, Link, Resource},
    ilb::{Error, Plan, inventory::Inventory, step::Write},
};

type Planned = Result<Plan, Error>;

/// Where two goals want the same name, IP or port, the earlier one gets it.
pub(in crate::ilb) fn many(goals: &[Goal<'_>], inventory: &Inventory) -> Vec<Planned> {
    let plans: Vec<Planned> = goals.iter().map(|goal| one(goal, inventory)).collect();
    let doomed: HashSet<Link> = plans.iter().flatten().flat_map(Plan::deleted_addresses).cloned().collect();
    let mut names = HashSet::new();
    let mut claims: HashMap<(IpAddr, Option<Link>), Vec<ForwardingRule>> = HashMap::new();
    let check = |(goal, plan): (&Goal<'_>, Planned)| {
        let name = &goal.identity.name;
        if !names.insert(name.clone()) {
            return Err(Error::invalid("name", format!("load balancer {name} is in the batch twice")));
        }
        let plan = plan?;
        for (ip, rule) in new_rules(&plan) {
            let reservation = inventory.reservation_of(rule);
            if let Some(address) = reservation.filter(|address| doomed.contains(&address.link)) {
                return Err(Error::unusable(&address.link, "its own load balancer is giving it up"));
            }
            let mut earlier = claims.get(&(ip, rule.subnetwork.clone())).into_iter().flatten();
            if !reservation.is_some_and(Address::is_shared) {
                earlier.next().map_or(Ok(()), |other| Err(in_use(ip, &[other])))?;
            } else if let Some(other) = earlier.find(|other| overlap(rule, other)) {
                return Err(Error::PortConflict { ip, rule: other.link.clone() });
            }
        }
        for (ip, rule) in new_rules(&plan) {
            claims.entry((ip, rule.subnetwork.clone())).or_default().push(rule.clone());
        }
        Ok(plan)
    };
    goals.iter().zip(plans).map(check).collect()
}

fn new_rules(plan: &Plan) -> impl Iterator<Item = (IpAddr, &ForwardingRule)> {
    plan.steps.iter().filter_map(|step| match &step.write {
        Write::Insert(Resource::ForwardingRule(rule)) => Some((rule.ip?, &**rule)),
        _ => None,
    })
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
