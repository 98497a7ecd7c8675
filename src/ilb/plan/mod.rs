//! From a request and what was observed to a plan: the desired resources, their differences from those found, and the
//! order of the writes. No I/O.

mod backends;
mod batch;
mod change;
mod cluster;
mod desired;
mod diff;
mod firewall;
mod frontend;
mod health_check;
mod impact;
mod notices;
mod order;
mod policy;
mod preflight;
mod step;
mod teardown;
mod transfer;
mod write;

pub(crate) use batch::{check_conflicts, waves};
pub(crate) use teardown::plan_teardown;

use self::change::Changes;
pub(crate) use self::{
    cluster::check_cluster,
    desired::{check_firewalls_listed, groups_to_look_into, instances_to_read, protocol_of},
    policy::Policy,
    preflight::{Preflight, quota_metric},
    step::GapRole,
    write::{Write, range_of, with_googles_labels},
};
pub use self::{
    preflight::warn_of_quotas,
    step::{Action, FieldChange, Plan, Step},
};
use crate::{
    address::check_settled,
    compute::{Address, Link},
    ilb::{
        Error, Harm,
        model::{FAMILIES, Intent, Request},
        observe::{Owned, Snapshot},
        spec::Spec,
    },
};

pub(crate) fn plan(request: &Request<'_>, snapshot: &Snapshot) -> Result<Plan, Error> {
    let mut plan = writes(request, snapshot)?;
    if request.spec().is_some() && !plan.gives_up.is_empty() {
        plan.harms.push(Harm::GivesUpIps(plan.gives_up.clone()));
    }
    let side_effects = plan.side_effects();
    if !side_effects.is_empty() {
        plan.harms.push(Harm::Interrupts(side_effects));
    }
    Ok(plan)
}

fn writes(request: &Request<'_>, snapshot: &Snapshot) -> Result<Plan, Error> {
    let owned = &snapshot.owned(&request.identity);
    check_cluster(request, owned)?;
    owned.all::<Address>().try_for_each(check_settled)?;
    match request.intent {
        Intent::Ensure { spec, default_subnet } => {
            spec.check_is_for(&request.identity)?;
            let plan = ensure(owned, request, spec, &owned.subnet(spec, default_subnet)?)?;
            Ok(if request.only_reserves { plan.only_reservations() } else { plan })
        }
        Intent::SetBackends { backends, skip_missing } => {
            let mut changes = Changes::default();
            let desired = desired::backends(owned, backends, skip_missing)?;
            backends::backends(&mut changes, owned, &desired);
            let (rules, firewalls): (Vec<_>, Vec<_>) = (owned.all().collect(), owned.all().collect());
            let query = impact::assess_backends(&mut changes, owned, &desired, (&rules, &firewalls));
            let ips = FAMILIES.into_iter().filter_map(|family| Some(owned.current(family)?.ip)).collect();
            Ok(Plan { ips, query, ..Plan::new(owned.identity.name.clone(), order::steps(changes)) })
        }
        Intent::Abandon => transfer::abandon(&snapshot.owned_before_letting_go(&request.identity)),
        Intent::Delete(retention) => {
            transfer::check_not_moving(owned).and_then(|()| plan_teardown(owned, retention))
        }
    }
}

fn ensure(owned: &Owned<'_>, request: &Request<'_>, spec: &Spec, subnet: &Link) -> Result<Plan, Error> {
    transfer::check_not_let_go(owned)?;
    let desired = desired::balancer(owned, request, spec, subnet)?;
    let mut changes = Changes::default();
    frontend::addresses(&mut changes, owned, &desired);
    frontend::rules(&mut changes, owned, &desired);
    backends::backends(&mut changes, owned, &desired.backends);
    health_check::health_check(&mut changes, owned, &desired.check);
    firewall::firewalls(&mut changes, owned, &desired);
    transfer::take_over(&mut changes, owned)?;
    let (query, of_cuts) = impact::assess(&mut changes, owned, spec, &desired);

    let gives_up = FAMILIES.into_iter().filter_map(|family| {
        match desired.frontends.iter().find(|frontend| frontend.family == family) {
            Some(frontend) => frontend.leaves(),
            None => Some(owned.current(family)?.ip),
        }
    });
    let warnings = notices::check_referrers(&changes, owned)?
        .into_iter()
        .chain(notices::warnings(owned, spec, &desired));
    let mut plan = Plan::new(owned.identity.name.clone(), order::steps(changes));
    plan.warnings.extend(warnings.chain(of_cuts));
    plan.warnings.extend(owned.snapshot.transfer.warnings.iter().cloned());
    plan.query = query;
    plan.ips = desired.frontends.iter().filter_map(|frontend| frontend.address.ip).collect();
    plan.gives_up = gives_up.collect();
    preflight::prepare(&mut plan, owned, spec, subnet, &desired);
    plan.claims = batch::claims(&plan, owned.snapshot);
    Ok(plan)
}
