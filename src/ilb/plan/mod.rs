//! From a goal and what was observed to a plan: the desired resources, their differences from those found, and the
//! order of the writes. No I/O.

mod backends;
mod batch;
mod change;
mod cuts;
mod diff;
mod firewall;
mod frontend;
mod health_check;
mod notices;
mod order;
mod ownership;
mod teardown;

pub(super) use batch::{Claim, check_conflicts, waves};
pub(crate) use teardown::plan as plan_teardown;

use self::change::Changes;
use super::{
    Error, FAMILIES, Inventory, Plan, Spec, View, desired,
    goal::{self, Goal, Request},
    preflight,
};
use crate::{
    address::check_settled,
    compute::{Address, Link},
};

pub(super) fn plan(goal: &Goal<'_>, inventory: &Inventory) -> Result<Plan, Error> {
    let view = &inventory.view(&goal.identity);
    goal.check_cluster(view)?;
    view.all::<Address>().try_for_each(check_settled)?;
    match goal.request {
        Request::Ensure { spec, default_subnet } => {
            spec.check_region(&inventory.region)?;
            ensure(view, spec, &goal::subnet(view, spec, default_subnet)?)
        }
        Request::SetBackends { backends, skip_missing } => {
            let mut changes = Changes::default();
            let desired = desired::backends(view, backends, skip_missing)?;
            backends::backends(&mut changes, view, &desired);
            let (rules, firewalls): (Vec<_>, Vec<_>) = (view.all().collect(), view.all().collect());
            let query = cuts::assess_backends(&mut changes, view, &desired, (&rules, &firewalls));
            let ips = FAMILIES.into_iter().filter_map(|family| Some(view.current(family)?.ip)).collect();
            Ok(Plan { ips, query, ..Plan::new(view.identity.name.clone(), order::steps(changes)) })
        }
        Request::Abandon => ownership::abandon(&inventory.view_before_letting_go(&goal.identity)),
        Request::Delete(retention) => {
            ownership::check_not_moving(view).and_then(|()| teardown::plan(view, retention))
        }
    }
}

fn ensure(view: &View<'_>, spec: &Spec, subnet: &Link) -> Result<Plan, Error> {
    ownership::check_not_let_go(view)?;
    let desired = desired::balancer(view, spec, subnet)?;
    let mut changes = Changes::default();
    frontend::addresses(&mut changes, view, &desired);
    frontend::rules(&mut changes, view, &desired);
    backends::backends(&mut changes, view, &desired.backends);
    health_check::health_check(&mut changes, view, &desired.check);
    firewall::firewalls(&mut changes, view, &desired);
    ownership::take_over(&mut changes, view)?;
    let (query, of_cuts) = cuts::assess(&mut changes, view, spec, &desired);

    let gives_up = FAMILIES.into_iter().filter_map(|family| {
        match desired.frontends.iter().find(|frontend| frontend.family == family) {
            Some(frontend) => frontend.leaves(),
            None => Some(view.current(family)?.ip),
        }
    });
    let warnings =
        notices::check_referrers(&changes, view)?.into_iter().chain(notices::warnings(view, spec, &desired));
    let mut plan = Plan::new(view.identity.name.clone(), order::steps(changes));
    plan.warnings.extend(warnings.chain(of_cuts));
    plan.warnings.extend(view.inventory.takeover.warnings.iter().cloned());
    plan.query = query;
    plan.ips = desired.frontends.iter().filter_map(|frontend| frontend.address.ip).collect();
    plan.gives_up = gives_up.collect();
    preflight::prepare(&mut plan, view, spec, subnet, &desired);
    plan.claims = batch::claims(&plan, view.inventory);
    Ok(plan)
}
