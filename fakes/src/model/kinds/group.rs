//! Endpoint groups and instance groups, and the VMs in them.

use std::net::IpAddr;

use lbaddr::compute::{EndpointGroup, Instance, Kind, Link, Scope};
use tokio::time::Instant;

use super::{backend_service, instance::has_interface};
use crate::{
    Origin,
    error::{ApiError, Result},
    model::{
        Body, Record, World,
        body::{resolve, resolve_name},
        context::Context,
        region_of,
    },
};

const MAX_ENDPOINTS_PER_CALL: usize = 500;
const ENDPOINTS: &str = "networkEndpoints";

pub(super) fn check_endpoint_group(context: &mut Context, body: &mut Body) -> Result<()> {
    if body.choice_or_first("networkEndpointType", &["GCE_VM_IP_PORT", "GCE_VM_IP"])? == "GCE_VM_IP" {
        body.forbid("defaultPort", "A group of type GCE_VM_IP has no ports.")?;
    }
    body.ensure(body.has("network"), "network", "This field must be set.")?;
    context.subnet_and_network(body)?;
    body.set("size", 0);
    Ok(())
}

pub(super) fn check_instance_group(context: &mut Context, body: &mut Body) -> Result<()> {
    context.network(body)?;
    body.remove("subnetwork");
    body.set("size", 0);
    Ok(())
}

pub(in crate::model) fn attach(context: &Context, group: &Record, body: &Body) -> Result<Record> {
    let subnet = group.typed::<EndpointGroup>().and_then(|group| group.subnetwork.as_ref());
    let mut grown = group.clone();
    for (endpoint, vm) in endpoints(context, body)? {
        let mut interfaces =
            context.require(&vm)?.typed::<Instance>().into_iter().flat_map(|vm| &vm.network_interfaces);
        let interface = interfaces.find(|interface| interface.subnetwork.as_ref() == subnet);
        let interface =
            interface.ok_or_else(|| endpoint.invalid("instance", "It is not in the group's subnetwork."))?;
        let is_primary =
            endpoint.parsed::<IpAddr>("ipAddress", "an IP")?.is_none_or(|ip| Some(ip) == interface.ip);
        endpoint.ensure(is_primary, "ipAddress", "Must be the primary IP of the instance.")?;
        grown.draining.remove(&vm);
        grown.members.insert(vm);
    }
    backend_service::check_room(context.world, group.link(), grown.members.len() - group.members.len())?;
    backend_service::check_no_vm_twice(context.world, &grown)?;
    Ok(with_size(&grown))
}

pub(in crate::model) fn detach(context: &mut Context, group: &Record, body: &Body) -> Result<Record> {
    let leaving = endpoints(context, body)?;
    for (endpoint, vm) in &leaving {
        endpoint.ensure(group.members.contains(vm), "instance", "The endpoint is not in the group.")?;
    }
    Ok(drain(context, group, leaving.iter().map(|(_, vm)| vm)))
}

/// The group once `vms` have begun to leave it.
fn drain<'a>(context: &mut Context, group: &Record, vms: impl Iterator<Item = &'a Link>) -> Record {
    let time = context.world.drain_time(group.link());
    if time.is_zero() || !context.world.drains_in_real_time || context.origin == Origin::Direct {
        return without(group, vms);
    }
    let (mut group, until) = (group.clone(), Instant::now() + time);
    context.drains_until = vms.map(|vm| *group.draining.entry(vm.clone()).or_insert(until)).max();
    group
}

/// Each endpoint of a request, with its VM.
fn endpoints(context: &Context, body: &Body) -> Result<Vec<(Body, Link)>> {
    let endpoints = body.objects(ENDPOINTS)?;
    let fits = (1..=MAX_ENDPOINTS_PER_CALL).contains(&endpoints.len());
    body.ensure(fits, ENDPOINTS, "There must be from 1 to 500 endpoints.")?;
    let with_vm = |endpoint: Body| {
        endpoint.forbid("port", "An endpoint of type GCE_VM_IP has no port.")?;
        let vm = endpoint.text("instance")?.and_then(|text| resolve_name(text, Kind::Instance, context.link));
        let vm = vm.filter(|vm| vm.project() == context.link.project() && vm.scope() == context.link.scope());
        let vm =
            vm.ok_or_else(|| endpoint.invalid("instance", "Must be an instance in the group's zone."))?;
        Ok((endpoint, vm))
    };
    endpoints.into_iter().map(with_vm).collect()
}

pub(in crate::model) fn add_instances(context: &Context, group: &Record, body: &Body) -> Result<Record> {
    instances(context, body)?.iter().try_fold(group.clone(), |grown, vm| {
        if grown.members.contains(vm) && !grown.draining.contains_key(vm) {
            let message = format!("The resource '{vm}' is already a member of '{}'.", group.link());
            return Err(ApiError::new(400, "memberAlreadyExists", message));
        }
        join(context.world, grown, context.require(vm)?)
    })
}

pub(in crate::model) fn remove_instances(
    context: &mut Context,
    group: &Record,
    body: &Body,
) -> Result<Record> {
    let leaving = instances(context, body)?;
    if let Some(vm) = leaving.iter().find(|vm| !group.members.contains(vm)) {
        let message = format!("The resource '{vm}' is not a member of '{}'.", group.link());
        return Err(ApiError::new(400, "memberNotFound", message));
    }
    Ok(drain(context, group, leaving.iter()))
}

fn instances(context: &Context, body: &Body) -> Result<Vec<Link>> {
    body.ensure(body.has("instances"), "instances", "This field must be set.")?;
    let read = |entry: &Body| {
        let vm = entry.text("instance")?.and_then(|text| resolve(text, &[Kind::Instance], context.link));
        vm.ok_or_else(|| entry.invalid("instance", "Must be the URL of an instance."))
    };
    body.objects("instances")?.iter().map(read).collect()
}

/// An instance group with one more VM. The first fixes its network and subnet, by the VM's first interface.
fn join(world: &World, mut group: Record, vm: &Record) -> Result<Record> {
    let (link, scope) = (group.link().clone(), vm.link().scope());
    let refusal = |why| ApiError::invalid(format!("'{}' cannot be a member of '{link}'. {why}", vm.link()));
    let is_near = link.scope() == scope || region_of(scope).map(Scope::Region).as_ref() == Some(link.scope());
    let are_kinds = *link.kind() == Kind::InstanceGroup && *vm.link().kind() == Kind::Instance;
    if !are_kinds || !is_near || link.project() != vm.link().project() {
        return Err(refusal("It must be a VM in the project and zone of the instance group."));
    }
    let place =
        ["network", "subnetwork"].map(|field| (field, vm.document["networkInterfaces"][0][field].clone()));
    if place.iter().any(|(field, its)| group.document.get(field).is_some_and(|groups| groups != its)) {
        return Err(refusal("Its first interface must be in the group's network and subnetwork."));
    }
    for service in world.store.referrers(&link) {
        backend_service::check_one_balanced_group(world, vm.link(), &link, |other| {
            world.store.referrers(other).next().is_some()
        })?;
        if backend_service::network_of(world, service)
            .is_some_and(|network| !has_interface(world, vm.link(), network))
        {
            return Err(refusal("It has no interface in the network of the group's backend service."));
        }
    }
    group.draining.remove(vm.link());
    group.members.insert(vm.link().clone());
    let before = world.store.get(&link).map_or(0, |group| group.members.len());
    backend_service::check_room(world, &link, group.members.len() - before)?;
    Ok(with_size(&group.with_fields(place)))
}

fn with_size(group: &Record) -> Record {
    group.with_fields([("size", group.members.len().into())])
}

pub(in crate::model) fn without<'a>(group: &Record, vms: impl IntoIterator<Item = &'a Link>) -> Record {
    let mut shrunk = group.clone();
    for vm in vms {
        shrunk.members.remove(vm);
        shrunk.draining.remove(vm);
    }
    with_size(&shrunk)
}

impl World {
    /// Puts a VM in an instance group, as its manager would in a regional one.
    pub(crate) fn join_instance_group(&mut self, group: &Link, vm: &Link) -> Result<()> {
        let grown = join(self, Record::clone(self.get(group)?), self.get(vm)?)?;
        self.store.put(grown);
        Ok(())
    }

    /// Undoes [`Self::join_instance_group`].
    pub(crate) fn leave_instance_group(&mut self, group: &Link, vm: &Link) -> Result<()> {
        let before = self.get(group)?.clone();
        if *group.kind() != Kind::InstanceGroup || !before.members.contains(vm) {
            return Err(ApiError::invalid(format!(
                "'{vm}' is not a member of the instance group '{group}'."
            )));
        }
        self.store.put(without(&before, [vm]));
        self.note_departures(&before, self.drain_time(group));
        Ok(())
    }
}
