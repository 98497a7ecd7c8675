//! From a request and what was observed to a plan: the desired resources, their differences from those found, and the
//! order of the writes. No I/O.

mod amend;
mod approval;
mod backends;
mod batch;
mod change;
mod cluster;
mod desired;
mod diff;
mod drift;
mod firewall;
mod frontend;
mod grace;
mod harms;
mod health_check;
mod health_gate;
mod impact;
mod neighbours;
mod notices;
mod order;
mod outputs;
mod policy;
mod quota;
mod reach;
mod referrers;
mod step;
mod teardown;
mod transfer;
mod write;

use std::time::Duration;

pub(crate) use self::{
    approval::Approval,
    batch::{check_conflicts, waves},
    cluster::check_cluster,
    health_gate::HealthGate,
    policy::Policy,
    quota::{over_quota, quota_metric, quota_needs},
    step::GapRole,
    teardown::Kept,
    write::Write,
};
pub use self::{
    approval::Approvals,
    drift::Drift,
    policy::approve_deletes,
    step::{Action, FieldChange, Plan, Step},
};
use self::{change::Changes, desired::DesiredBackends};
use crate::{
    address::{self, check_settled},
    compute::{Address, Kind, Link, Resource, User},
    ilb::{
        Error, Harm, Warning,
        model::{FAMILIES, Intent, Removal, Request, references},
        observe::{Answer, Key, Lookup, Need, Owned, Snapshot, Source, referrer_needs},
        spec::{Backends, Spec},
    },
};

/// The plan, or what must be read before it can be made.
pub(crate) fn plan(request: &Request<'_>, snapshot: &Snapshot) -> Result<Answer<Plan>, Error> {
    let owned = &match snapshot.resolve(request)? {
        Answer::Ready(owned) => owned,
        Answer::Needs(needs) => return Ok(Answer::Needs(needs)),
    };
    check_cluster(request, owned)?;
    owned.all::<Address>().try_for_each(check_settled)?;
    let lookup = Lookup::new(snapshot);
    let groups = owned.groups().map(|group| &group.link).filter(|group| request.needs_members_of(group));
    lookup.require(groups.cloned().map(Need::Members))?;
    let referrers = owned.recorded_referrers().into_iter().filter(|link| request.concerns(link.kind()));
    if !lookup.require(referrers.map(Need::Get))? {
        return lookup.answer(Plan::new(owned.identity, Vec::new()));
    }

    let mut plan = match request.intent {
        Intent::Ensure { spec, default_subnet } => {
            spec.check_is_for(&request.identity)?;
            match transfer::given_away(owned, spec)? {
                Some(plan) => plan,
                None => ensure(&lookup, owned, request, spec, &owned.subnet(spec, default_subnet)?)?,
            }
        }
        Intent::SetBackends { backends, .. } => set_backends(&lookup, owned, request, backends)?,
        Intent::Amend(amendment) => amend::amend(&lookup, owned, amendment)?,
        Intent::Abandon => transfer::abandon(&snapshot.owned_before_letting_go(&request.identity))?,
        Intent::Delete(retention) => teardown::delete_balancer(&lookup, owned, retention, request)?,
        Intent::Release(retention) => teardown::release_hold(&lookup, owned, retention, request.confirmed)?,
    };
    if request.only_reserves {
        plan = plan.only_reservations();
    }
    check_not_protected(request, owned, &plan)?;
    plan.found = owned.parts.iter().map(|part| (part.link().clone(), part.id())).collect();
    look_before_writing(&lookup, owned, &plan)?;
    if request.spec().is_some() && !plan.gives_up.is_empty() {
        plan.harms.push(Harm::GivesUpIps(plan.gives_up.clone()));
    }
    let side_effects = plan.side_effects();
    if !side_effects.is_empty() {
        plan.harms.push(Harm::Interrupts(side_effects));
    }
    lookup.answer(plan)
}

/// No flag lifts this, so it is no matter for a policy.
fn check_not_protected(request: &Request<'_>, owned: &Owned<'_>, plan: &Plan) -> Result<(), Error> {
    let mut held = FAMILIES.into_iter().filter_map(|family| owned.current(family));
    let does_harm = match request.intent {
        Intent::Delete(_) => !request.lifts_protection,
        Intent::Ensure { .. } => held.any(|current| plan.gives_up.contains(&current.ip)),
        _ => false,
    };
    if does_harm && owned.record.is_some_and(|record| record.protected || request.is_protected) {
        return Err(Error::Protected { name: plan.name.clone() });
    }
    Ok(())
}

/// Asks for what could stand in a step's way. Only the plan tells which names it takes and what it deletes.
fn look_before_writing(lookup: &Lookup<'_>, owned: &Owned<'_>, plan: &Plan) -> Result<(), Error> {
    for step in &plan.steps {
        let link = &step.resource;
        match (step.action, link.kind(), &step.write) {
            (_, _, Write::Reserve { address, .. }) => check_not_a_vms(lookup, address)?,
            (
                Action::Create,
                Kind::EndpointGroup
                | Kind::ForwardingRule
                | Kind::Firewall
                | Kind::ServiceAttachment
                | Kind::Route,
                _,
            ) => {
                lookup.require([Need::Get(link.clone())])?;
            }
            (Action::Delete, Kind::Address, _) => {
                lookup.require([Need::ClaimantsOf(link.name().clone())])?;
            }
            (Action::Delete, Kind::ForwardingRule, _) => {
                lookup.has(owned.snapshot.get(link).into_iter().flat_map(referrer_needs));
            }
            (_, Kind::BackendService, Write::Delete) => {
                check_unused(lookup, owned, link, Kind::ForwardingRule)?
            }
            (_, Kind::EndpointGroup | Kind::HealthCheck, Write::Delete) => {
                check_unused(lookup, owned, link, Kind::BackendService)?
            }
            _ => {}
        }
    }
    Ok(())
}

/// The cloud would refuse that delete too, but only after the steps before it had cut the stranger's traffic.
fn check_unused(lookup: &Lookup<'_>, owned: &Owned<'_>, part: &Link, user_kind: Kind) -> Result<(), Error> {
    let all = lookup.catalog(Source::Here(user_kind, part.project().clone()));
    let listed = all.into_iter().flat_map(|all| all.find(&Key::RefersTo(part.clone()))).map(Resource::link);
    let mut users = lookup.strangers(owned, listed);
    users.retain(|user| owned.snapshot.resource(user).is_none_or(|user| references(user).contains(&part)));
    teardown::check_unreferenced(part, users)
}

/// The insert would succeed, by promoting the VM's IP, and would have to be undone.
fn check_not_a_vms(lookup: &Lookup<'_>, address: &Address) -> Result<(), Error> {
    let Some(ip) = address.ip else { return Ok(()) };
    for vm in lookup.vms_with_ip(address.link.project(), ip).unwrap_or_default() {
        let mut here = vm.network_interfaces.iter().filter(|nic| nic.subnetwork == address.subnetwork);
        if here.any(|nic| [nic.ip, nic.ipv6].contains(&Some(ip))) {
            return Err(address::Error::IpInUse { ip, users: vec![User::Resource(vm.link.clone())] }.into());
        }
    }
    Ok(())
}

/// Orders changes that may take backends away.
fn with_backends(
    changes: Changes,
    owned: &Owned<'_>,
    request: &Request<'_>,
    desired: &DesiredBackends,
) -> Plan {
    // A caller that detaches VMs by itself waits by itself.
    let health_gate =
        if request.removal == Removal::All { HealthGate::of(&changes, owned, desired) } else { None };
    let seconds = owned
        .services()
        .chain(&desired.services)
        .map(|service| service.connection_draining.draining_timeout_sec);
    let draining = Duration::from_secs(seconds.max().unwrap_or(0).into());
    Plan { health_gate, draining, ..Plan::new(owned.identity, order::steps(changes, owned)) }
}

fn set_backends(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    request: &Request<'_>,
    backends: &Backends,
) -> Result<Plan, Error> {
    let mut changes = Changes::default();
    let desired = desired::backends(owned, backends, request)?;
    backends::backends(&mut changes, lookup, owned, request, &desired);
    let (rules, firewalls): (Vec<_>, Vec<_>) = (owned.all().collect(), owned.all().collect());
    impact::assess_backends(&mut changes, lookup, owned, request.maker(), &desired, (&rules, &firewalls));
    let ips = FAMILIES.into_iter().filter_map(|family| Some(owned.current(family)?.ip)).collect();
    let addresses = FAMILIES.into_iter().filter_map(|family| Some(&owned.current(family)?.address?.link));
    let frontend = addresses.cloned().collect();
    let plan = with_backends(changes, owned, request, &desired);
    Ok(Plan { ips, frontend, outputs: outputs::Outputs::after(&plan.steps, owned), ..plan })
}

/// A listed VM that is gone does not hold up an edit. Where backends leave, its name may be a slip for their successor.
fn missing_vm(
    changes: &Changes,
    owned: &Owned<'_>,
    desired: &DesiredBackends,
) -> Result<Option<Error>, Error> {
    let Some(vm) = desired.groups.missing.first() else { return Ok(None) };
    let error = Error::Missing { resource: vm.clone() };
    if changes.0.is_empty() || changes.any(|change| impact::removes_backends(change, owned)) {
        return Err(error);
    }
    Ok(Some(error))
}

fn ensure(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    subnet: &Link,
) -> Result<Plan, Error> {
    transfer::check_not_let_go(owned)?;
    let desired = desired::balancer(owned, request, spec, subnet)?;
    let mut changes = Changes::default();
    frontend::addresses(&mut changes, owned, &desired);
    grace::postpone_releases(&mut changes, request);
    frontend::rules(&mut changes, owned, &desired);
    backends::backends(&mut changes, lookup, owned, request, &desired.backends);
    health_check::health_check(&mut changes, owned, &desired.check);
    firewall::firewalls(&mut changes, owned, &desired);
    referrers::referrers(&mut changes, owned, &desired)?;
    transfer::take_over(&mut changes, owned)?;
    if !spec.routes.is_empty() {
        lookup.has(desired::own_subnets(owned, subnet, &desired.backends.groups).into_iter().map(Need::Get));
    }
    referrers::check_surroundings(&changes, lookup, owned, &desired)?;
    notices::check_referrers(&changes, lookup, owned)?;
    let missing = missing_vm(&changes, owned, &desired.backends)?;
    neighbours::check(&changes, lookup, owned, spec, request.maker(), &desired)?;

    let mut warnings = Vec::from_iter(notices::warnings(owned, spec, &desired));
    warnings.extend(impact::assess(&mut changes, lookup, owned, spec, request.maker(), &desired));
    warnings.extend(owned.transfer().warnings.iter().cloned());
    let mut drift = Vec::new();
    if request.has_a_reader() {
        warnings.extend(reach::assess(&mut changes, lookup, owned, spec, subnet, &desired));
        drift = drift::find(lookup, owned, request, spec, &desired)?;
        warnings.extend(drift.iter().filter_map(Drift::warning));
    }
    if spec.allow_interruption {
        changes.0.iter_mut().flat_map(|change| &mut change.cuts).for_each(|cut| cut.needs_consent = false);
    }

    warnings.extend(missing.iter().map(|error| Warning(format!("{error}; all else is applied"))));

    let mut plan = Plan {
        warnings,
        drift,
        incomplete: missing,
        ..with_backends(changes, owned, request, &desired.backends)
    };
    plan.ips = desired.frontends.iter().filter_map(|frontend| frontend.address.ip).collect();
    plan.frontend.extend(desired.frontends.iter().map(|frontend| frontend.address.link.clone()));
    plan.frontend.extend(desired.rules.iter().map(|rule| rule.link.clone()));
    plan.gives_up = harms::given_up(owned, &desired);
    plan.harms = harms::of_spec(owned, spec, request.maker(), &plan.gives_up);
    if let Some(address) = harms::lost_address(owned, request.maker(), &desired) {
        plan.warnings.push(Warning(Error::IpLost { address: address.clone() }.to_string()));
        plan.harms.push(Harm::ReplacesLostIp(address));
    }
    plan.outputs = outputs::Outputs::after(&plan.steps, owned);
    plan.claims = batch::claims(&plan, owned.snapshot);
    Ok(plan)
}
