//! Backend services of passthrough load balancers.

use std::collections::HashSet;

use lbaddr::compute::{BackendService, Kind, Link, Resource, Scope};
use serde_json::json;

use crate::{
    Quirk,
    error::{ApiError, Result},
    model::{Body, Record, World, body::resolve, context::Context, url},
};

/// The fake has only passthrough load balancers. The first is the API's default.
pub(super) const SCHEMES: &[&str] = &["EXTERNAL", "INTERNAL"];
const AFFINITIES: &[&str] =
    &["NONE", "CLIENT_IP", "CLIENT_IP_PROTO", "CLIENT_IP_PORT_PROTO", "CLIENT_IP_NO_DESTINATION"];
const SUBSETTING: &str = "CONSISTENT_HASH_SUBSETTING";
const MAX_VMS: usize = 250;

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    body.choice_or_first("loadBalancingScheme", SCHEMES)?;
    let protocol = check_protocol(context, body)?;
    body.number_or("timeoutSec", 1..=i32::MAX as u64, 30)?;
    body.set_default("connectionDraining", json!({ "drainingTimeoutSec": 0 }));
    if let Some(draining) = body.object("connectionDraining")? {
        draining.number("drainingTimeoutSec", 0..=if protocol == "UDP" { 0 } else { 3600 })?;
    }
    let affinity = body.choice_or_first("sessionAffinity", AFFINITIES)?;
    let is_subset = body.get("subsetting")["policy"] == SUBSETTING;
    let is_five_tuple = matches!(affinity, "NONE" | "CLIENT_IP_PORT_PROTO");
    body.ensure(!is_subset || is_five_tuple, "sessionAffinity", "Subsetting needs 5-tuple affinity.")?;
    body.remove("usedBy");

    check_health_check(context, body)?;
    let network = context.network(body)?;
    let vms = check_backends(context, body, network)?;
    if is_subset || vms <= MAX_VMS { Ok(()) } else { Err(too_many_vms(context.link)) }
}

fn check_protocol(context: &Context, body: &mut Body) -> Result<&'static str> {
    let protocol = body.choice_or_first("protocol", &["TCP", "UDP", "UNSPECIFIED"])?;
    let changes = context.current.is_some_and(|current| current.text("protocol") != protocol);
    let may_widen = protocol == "UNSPECIFIED" && context.has(Quirk::WidenProtocolInPlace);
    let is_used = context.world.store.referrers(context.link).next().is_some();
    body.ensure(
        !changes || !is_used || may_widen,
        "protocol",
        "It cannot change while a rule uses the service.",
    )?;
    Ok(protocol)
}

fn check_health_check(context: &mut Context, body: &mut Body) -> Result<()> {
    const FIELD: &str = "healthChecks";
    let checks =
        body.list(FIELD, "URLs of health checks", |text| resolve(text, &[Kind::HealthCheck], context.link))?;
    let [check] = checks.as_slice() else { return Err(body.invalid(FIELD, "There must be exactly one.")) };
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
    let mut groups = HashSet::new();
    let mut first_kind = None;
    let mut vms = 0;
    for backend in &mut backends {
        let is_full = backend.text("group")?.is_some_and(|text| text.contains("://"));
        backend.ensure(is_full, "group", "Must be a fully-qualified URL.")?;
        let link = backend.link("group", &[Kind::EndpointGroup, Kind::InstanceGroup], context.link)?;
        let link = link.ok_or_else(|| backend.missing("group"))?;
        let is_here = link.project() == context.link.project() && context.is_in_region(&link);
        backend.ensure(is_here, "group", "The group must be in the service's project and region.")?;
        let by_connection = backend.get("balancingMode") == "CONNECTION";
        backend.ensure(
            by_connection,
            "balancingMode",
            "A passthrough backend must have the mode CONNECTION.",
        )?;

        let group = context.refer(&link)?;
        let has_no_ports = matches!(group.text("networkEndpointType"), "" | "GCE_VM_IP");
        backend.ensure(has_no_ports, "group", "An endpoint group must have the type GCE_VM_IP.")?;
        let same_kind = first_kind.get_or_insert_with(|| link.kind().clone()) == link.kind();
        backend.ensure(same_kind, "group", "Instance groups and endpoint groups cannot be mixed.")?;
        if let Some(its_network) = own_network(group) {
            let same = network.get_or_insert_with(|| its_network.clone()) == its_network;
            backend.ensure(same, "group", "The group must be in the network of the backend service.")?;
        }
        backend.ensure(groups.insert(link), "group", "The group is given twice.")?;
        vms += group.members.len();
    }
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

fn groups_of<'a>(world: &'a World, service: &'a Record) -> impl Iterator<Item = &'a Record> {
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
    let is_full = |service: &Record| {
        service.document["subsetting"]["policy"] != SUBSETTING
            && groups_of(world, service).map(|group| group.members.len()).sum::<usize>() + added > MAX_VMS
    };
    let full = world.store.referrers(group).find(|service| added > 0 && is_full(service));
    full.map_or(Ok(()), |service| Err(too_many_vms(service.link())))
}

fn too_many_vms(service: &Link) -> ApiError {
    ApiError::invalid(format!(
        "The backend service '{service}' cannot have more than {MAX_VMS} VMs without subsetting."
    ))
}
