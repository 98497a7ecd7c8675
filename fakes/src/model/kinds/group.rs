//! Endpoint groups and instance groups, and the VMs in them.

use std::{collections::BTreeSet, net::IpAddr};

use lbaddr::compute::{EndpointGroup, Instance, Kind, Link, Scope};

use super::backend_service;
use crate::{
    error::{ApiError, Result},
    model::{Body, Record, World, body::resolve_name, context::Context, region_of},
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
    body.set("size", 0);
    Ok(())
}

pub(in crate::model) fn attach(context: &Context, group: &Record, body: &Body) -> Result<Record> {
    let subnet = group.typed::<EndpointGroup>().and_then(|group| group.subnetwork.as_ref());
    let mut members = group.members.clone();
    for (endpoint, vm) in endpoints(context, body)? {
        let interfaces =
            context.require(&vm)?.typed::<Instance>().into_iter().flat_map(|vm| &vm.network_interfaces);
        let interface = { interfaces }.find(|interface| interface.subnetwork.as_ref() == subnet);
        let interface =
            interface.ok_or_else(|| endpoint.invalid("instance", "It is not in the group's subnetwork."))?;
        let is_primary =
            endpoint.parsed::<IpAddr>("ipAddress", "an IP")?.is_none_or(|ip| Some(ip) == interface.ip);
        endpoint.ensure(is_primary, "ipAddress", "Must be the primary IP of the instance.")?;
        members.insert(vm);
    }
    backend_service::check_room(context.world, group.link(), members.len() - group.members.len())?;
    Ok(with_members(group, members))
}

pub(in crate::model) fn detach(context: &Context, group: &Record, body: &Body) -> Result<Record> {
    let mut members = group.members.clone();
    for (endpoint, vm) in endpoints(context, body)? {
        endpoint.ensure(group.members.contains(&vm), "instance", "The endpoint is not in the group.")?;
        members.remove(&vm);
    }
    Ok(with_members(group, members))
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

fn with_members(group: &Record, members: BTreeSet<Link>) -> Record {
    let sized = group.with_fields([("size", members.len().into())]);
    Record { members, ..sized }
}

impl World {
    /// Puts a VM in an instance group, for which the fake has no API.
    pub(crate) fn join_instance_group(&mut self, group: &Link, vm: &Link) -> Result<()> {
        let (record, _) = (self.get(group)?, self.get(vm)?);
        let is_near = group.scope() == vm.scope()
            || region_of(vm.scope()).map(Scope::Region).as_ref() == Some(group.scope());
        if *group.kind() != Kind::InstanceGroup || *vm.kind() != Kind::Instance || !is_near {
            return Err(ApiError::invalid(format!("'{vm}' cannot be a member of '{group}'.")));
        }
        backend_service::check_room(self, group, usize::from(!record.members.contains(vm)))?;
        let grown = with_members(record, record.members.iter().chain([vm]).cloned().collect());
        self.store.put(grown);
        Ok(())
    }

    /// A VM that is deleted leaves its groups.
    pub(in crate::model) fn leave_groups(&mut self, vm: &Link) {
        self.unhealthy.remove(vm);
        let others = |group: &Record| group.members.iter().filter(|member| *member != vm).cloned().collect();
        let shrunk: Vec<Record> =
            self.store.groups_of(vm).map(|group| with_members(group, others(group))).collect();
        shrunk.into_iter().for_each(|group| self.store.put(group));
    }
}
