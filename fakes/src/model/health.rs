//! The members of groups, and their health.

use lbaddr::compute::{BackendService, ForwardingRule, Instance, Kind, Link};
use serde_json::{Value, json};

use super::{Body, Page, Paging, World, body::resolve_name, url};
use crate::error::{ApiError, Result};

impl World {
    fn primary_ip(&self, vm: &Link) -> Option<String> {
        Some(self.store.get(vm)?.typed::<Instance>()?.network_interfaces.first()?.ip?.to_string())
    }

    fn health_state(&self, vm: &Link) -> &'static str {
        let is_running = self.store.get(vm).is_some_and(|vm| vm.text("status") == "RUNNING");
        if is_running && !self.unhealthy.contains(vm) { "HEALTHY" } else { "UNHEALTHY" }
    }

    /// The `healths` of a member of an endpoint group, one for each of the group's backend services.
    pub(crate) fn endpoint_health(&self, group: &Link, name: &Value) -> Vec<Value> {
        let Some((record, vm)) = self
            .store
            .get(group)
            .zip(name.as_str().and_then(|name| resolve_name(name, Kind::Instance, group)))
        else {
            return Vec::new();
        };
        let state = if record.draining.contains_key(&vm) { "DRAINING" } else { self.health_state(&vm) };
        let health =
            |service: &Link| json!({ "backendService": { "backendService": service }, "healthState": state });
        self.store.referrers(group).map(|service| health(service.link())).collect()
    }

    /// One page of an endpoint group's members.
    pub(crate) fn endpoints(&self, group: &Link, paging: &Paging) -> Result<Page<Value>> {
        if *group.kind() != Kind::EndpointGroup {
            return Err(ApiError::not_found(format_args!("{group}/listNetworkEndpoints")));
        }
        let members = self.get(group)?.members.range(paging.rest());
        let page = Page::cut(members, self.size_of(paging), |vm| (*vm).clone());
        Ok(page.map(|vm| json!({ "instance": vm.name(), "ipAddress": self.primary_ip(vm) })))
    }

    /// One page of an instance group's members.
    pub(crate) fn instances(&self, group: &Link, mut request: Body, paging: &Paging) -> Result<Page<Value>> {
        if *group.kind() != Kind::InstanceGroup {
            return Err(ApiError::not_found(format_args!("{group}/listInstances")));
        }
        let wants_all = request.choice_or_first("instanceState", &["ALL", "RUNNING"])? == "ALL";
        let group = self.get(group)?;
        let vms = group.members.range(paging.rest()).filter_map(|vm| self.store.get(vm));
        let vms = vms.filter(|vm| wants_all || vm.text("status") == "RUNNING");
        let page = Page::cut(vms, self.size_of(paging), |vm| vm.link().clone());
        Ok(page.map(|vm| json!({ "instance": vm.link(), "status": vm.text("status") })))
    }

    /// The `healthStatus` of the group that `request` names.
    pub(crate) fn health(&self, service: &Link, mut request: Body) -> Result<Vec<Value>> {
        let backends = self.get(service)?.typed::<BackendService>().map(|service| &service.backends);
        let group = request.link("group", &[Kind::EndpointGroup, Kind::InstanceGroup], service)?;
        let group = group.ok_or_else(|| request.missing("group"))?;
        let members = &self.get(&group)?.members;
        let is_backend = backends.into_iter().flatten().any(|backend| backend.group.as_ref() == Some(&group));
        request.ensure(is_backend, "group", "The group is not a backend of this backend service.")?;

        let mut rules = self.store.referrers(service).filter_map(|rule| rule.typed::<ForwardingRule>());
        let has_ipv6 = rules.any(|rule| rule.ip.is_some_and(|ip| ip.is_ipv6()));
        let status = |vm: &Link| {
            let state = self.health_state(vm);
            let mut status =
                json!({ "instance": url(vm), "ipAddress": self.primary_ip(vm), "healthState": state });
            if has_ipv6 {
                status["ipv6HealthState"] = state.into();
            }
            status
        };
        Ok(members.iter().map(status).collect())
    }
}
