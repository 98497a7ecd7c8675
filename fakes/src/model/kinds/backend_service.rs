//! Backend services of passthrough load balancers.

use std::collections::BTreeSet;

use lbaddr::compute::{BackendService, Kind, Link, Resource, Scope};
use serde_json::Value;

use super::{
    backend_policy::{self, max_vms},
    instance::has_interface,
};
use crate::{
    Quirk,
    error::{ApiError, Result},
    model::{Body, Record, World, body::resolve, context::Context, url},
};

/// The fake has only passthrough load balancers. The first is the API's default.
pub(super) const SCHEMES: &[&str] = &["EXTERNAL", "INTERNAL"];

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    body.choice_or_first("loadBalancingScheme", SCHEMES)?;
    check_protocol(context, body)?;
    body.number_or("timeoutSec", 1..=i32::MAX as u64, 30)?;
    backend_policy::check(context, body)?;
    body.remove("usedBy");

    check_health_check(context, body)?;
    let network = context.network(body)?;
    let vms = check_backends(context, body, network)?;
    check_size(context.link, vms, max_vms(body.get("subsetting")))
}

fn check_protocol(context: &Context, body: &mut Body) -> Result<()> {
    let protocol = body.choice_or_first("protocol", &["TCP", "UDP", "UNSPECIFIED"])?;
    let changes = context.current.is_some_and(|current| current.text("protocol") != protocol);
    let may_widen = protocol == "UNSPECIFIED" && context.has(Quirk::WidenProtocolInPlace);
    let is_used = context.world.store.referrers(context.link).next().is_some();
    body.ensure(
        !changes || !is_used || may_widen,
        "protocol",
        "It cannot change while a rule uses the service.",
    )
}

fn check_health_check(context: &mut Context, body: &mut Body) -> Result<()> {
    const FIELD: &str = "healthChecks";
    let checks =
        body.list(FIELD, "URLs of health checks", |text| resolve(text, &[Kind::HealthCheck], context.link))?;
    let check = match checks.as_slice() {
        [check] => check,
        [] if !body.has("backends") => return Ok(()),
        _ => return Err(body.invalid(FIELD, "There must be exactly one.")),
    };
    let is_here = *check.scope() == Scope::Global || context.is_in_region(check);
    body.ensure(
        is_here && check.project() == context.link.project(),
        FIELD,
        "It is in another project or region.",
    )?;
    context.refer(check)?;
    body.set(FIELD, vec![url(check)]);
    Ok(())
}

/// Returns the number of VMs behind the service.
fn check_backends(context: &mut Context, body: &mut Body, network: Option<Link>) -> Result<usize> {
    let world = context.world;
    let mut network = network.or_else(|| network_of(world, context.current?).cloned());
    let mut backends = body.objects("backends")?;
    let mut groups = BTreeSet::new();
    let mut first_kind = None;
    let mut vms = 0;
    for backend in &mut backends {
        let link = backend.link("group", &[Kind::EndpointGroup, Kind::InstanceGroup], context.link)?;
        let link = link.ok_or_else(|| backend.missing("group"))?;
        let is_here = link.project() == context.link.project() && context.is_in_region(&link);
        backend.ensure(is_here, "group", "The group must be in the service's project and region.")?;
        backend.choice_or_first("balancingMode", &["CONNECTION"])?;

        let group = context.refer(&link)?;
        let has_no_ports = matches!(group.text("networkEndpointType"), "" | "GCE_VM_IP");
        backend.ensure(has_no_ports, "group", "An endpoint group must have the type GCE_VM_IP.")?;
        let same_kind = first_kind.get_or_insert_with(|| link.kind().clone()) == link.kind();
        backend.ensure(same_kind, "group", "Instance groups and endpoint groups cannot be mixed.")?;
        if let Some(its_network) = own_network(group) {
            let network = &*network.get_or_insert_with(|| its_network.clone());
            let reaches_it = network == its_network
                || *link.kind() == Kind::InstanceGroup
                    && group.members.iter().all(|vm| has_interface(world, vm, network));
            backend.ensure(
                reaches_it,
                "group",
                "The group must be in the network of the backend service.",
            )?;
        }
        backend.ensure(groups.insert(link), "group", "The group is given twice.")?;
        vms += group.members.len();
    }
    // What this service has now does not count: it may be swapping one group for another.
    let is_balanced = |group: &Link| {
        groups.contains(group) || world.store.referrers(group).any(|service| service.link() != context.link)
    };
    for group in groups.iter().filter(|group| *group.kind() == Kind::InstanceGroup) {
        world
            .get(group)?
            .members
            .iter()
            .try_for_each(|vm| check_one_balanced_group(world, vm, group, is_balanced))?;
    }
    check_distinct_members(
        world,
        groups.iter().filter_map(|group| world.store.get(group)).map(|group| &**group),
    )?;
    body.set("backends", backends);
    Ok(vms)
}

fn own_network(record: &Record) -> Option<&Link> {
    match &record.resource {
        Resource::BackendService(service) => service.network.as_ref(),
        Resource::ForwardingRule(rule) => rule.network.as_ref(),
        Resource::EndpointGroup(group) => group.network.as_ref(),
        Resource::InstanceGroup(group) => group.network.as_ref(),
        _ => None,
    }
}

pub(in crate::model) fn groups_of<'a>(
    world: &'a World,
    service: &'a Record,
) -> impl Iterator<Item = &'a Record> {
    let backends = service.typed::<BackendService>().into_iter().flat_map(|service| &service.backends);
    backends.filter_map(|backend| world.store.get(backend.group.as_ref()?).map(|group| &**group))
}

/// A service's network is the one that it names, or else that of its rules or backends.
pub(super) fn network_of<'a>(world: &'a World, service: &'a Record) -> Option<&'a Link> {
    let rules = world.store.referrers(service.link()).map(|rule| &**rule);
    [service].into_iter().chain(rules).chain(groups_of(world, service)).find_map(own_network)
}

/// Refuses to grow `group` by more VMs than one of its services can take.
pub(super) fn check_room(world: &World, group: &Link, added: usize) -> Result<()> {
    world.store.referrers(group).try_for_each(|service| {
        let vms: usize = groups_of(world, service).map(|group| group.members.len()).sum();
        check_size(service.link(), vms + added, max_vms(&service.document["subsetting"]))
    })
}

/// Refuses `grown` in place of the group that it was, if one of its services would then have a VM twice.
pub(super) fn check_no_vm_twice(world: &World, grown: &Record) -> Result<()> {
    world.store.referrers(grown.link()).try_for_each(|service| {
        let others = groups_of(world, service).filter(|group| group.link() != grown.link());
        check_distinct_members(world, others.chain([grown]))
    })
}

fn check_distinct_members<'a>(world: &World, groups: impl Iterator<Item = &'a Record>) -> Result<()> {
    if !world.quirks.has(Quirk::RefuseVmInTwoGroups) {
        return Ok(());
    }
    let mut seen = BTreeSet::new();
    match groups.flat_map(|group| &group.members).find(|vm| !seen.insert(*vm)) {
        Some(vm) => Err(ApiError::invalid(format!("'{vm}' cannot be in two groups of one backend service."))),
        None => Ok(()),
    }
}

fn check_size(service: &Link, vms: usize, most: usize) -> Result<()> {
    if vms <= most {
        return Ok(());
    }
    let subsetting = if most == max_vms(&Value::Null) { "without" } else { "even with" };
    Err(ApiError::invalid(format!(
        "The backend service '{service}' cannot have more than {most} VMs {subsetting} subsetting."
    )))
}

/// Refuses to have `vm` in `group` and in another instance group, if both are behind load balancers.
pub(super) fn check_one_balanced_group(
    world: &World,
    vm: &Link,
    group: &Link,
    is_balanced: impl Fn(&Link) -> bool,
) -> Result<()> {
    let mut others = world.store.groups_of(vm).map(|other| other.link());
    let other =
        others.find(|other| *other != group && *other.kind() == Kind::InstanceGroup && is_balanced(other));
    other.map_or(Ok(()), |other| {
        let message =
            format!("'{vm}' is in '{other}', and may belong to at most one load-balanced instance group.");
        Err(ApiError::new(400, "instanceInMultipleLoadBalancedIgs", message))
    })
}
