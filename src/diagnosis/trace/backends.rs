//! The hops behind the forwarding rule: which VMs there are, and which of them get traffic.

use std::collections::{BTreeMap, BTreeSet};

use super::{Connection, Tracer, Vip, named};
use crate::{
    audit::Remedy,
    compute::{
        BackendHealth, BackendService, ForwardingRule, HealthCheck, HealthState, Instance, InstanceStatus,
        IpFamily, Link, SubsettingPolicy, ingress,
    },
    diagnosis::{Check, Hop, State},
    ilb::VmHealth,
};

/// Without subsetting, VMs past this many get no traffic.
const MOST_VMS: usize = 250;

/// One VM of a backend service.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub link: &'a Link,
    /// `None` if it could not be read.
    pub vm: Option<&'a Instance>,
    /// Whether it runs, and has an interface of the right family in the network.
    is_up: bool,
    is_failover: bool,
    /// `None` if that could not be read.
    is_healthy: Option<bool>,
}

impl<'a> Tracer<'a> {
    /// Adds the hops from the backend service on, and returns the VMs that the connection reaches.
    pub(super) fn through_service(
        &self,
        connection: &Connection<'_>,
        rule: &ForwardingRule,
        hops: &mut Vec<Check>,
    ) -> Vec<Link> {
        let (snapshot, vip) = (self.snapshot, connection.vip);
        let Some(service) = rule.backend_service.as_ref().and_then(|link| snapshot.get(link)) else {
            hops.push(Check::new(Hop::Backends, State::Unknown, "the rule's backend service was not listed"));
            return Vec::new();
        };
        let (mut members, is_complete) = self.members(service, vip);
        hops.push(self.backends(vip, service, &members, is_complete));
        let up: Vec<Member<'_>> = members.iter().copied().filter(|member| member.is_up).collect();
        if up.is_empty() {
            return Vec::new();
        }
        let check = service.health_checks.first().and_then(|link| snapshot.get::<HealthCheck>(link));
        let (probes, unprobed) = self.probes(vip, check, &up);
        // The cloud's answer lags behind a change of the firewall.
        for member in members.iter_mut().filter(|member| unprobed.contains(member.link)) {
            member.is_healthy = Some(false);
        }
        let mut serving = serving(service, &members);
        serving.retain(|member| member.is_up);
        let drops_all = serving.is_empty();
        hops.push(probes.stopping(drops_all && unprobed.len() == up.len()));
        let health = self.health(vip, check, &members, &serving);
        let is_explained = health.state == State::Failed && unprobed.len() == up.len();
        hops.push(if is_explained { health.with(Remedy::advice("let the probes in first")) } else { health });
        let (clients, reached) = self.clients(connection, if drops_all { &up } else { &serving }, &up);
        hops.push(clients);
        reached
    }

    /// The client, if it is one of the rule's backends. Such a VM answers its own connections to the IP.
    pub(super) fn calling_backend(&self, vip: &Vip<'_>, rule: &ForwardingRule) -> Option<&'a Link> {
        let client = &self.client_vm(vip)?.link;
        let (members, _) = self.members(self.snapshot.get(rule.backend_service.as_ref()?)?, vip);
        members.iter().any(|member| member.is_up && member.link == client).then_some(client)
    }

    /// The rule's VMs that could take a packet.
    pub(super) fn members_up(&self, vip: &Vip<'_>, rule: &ForwardingRule) -> Vec<Member<'a>> {
        let service = rule.backend_service.as_ref().and_then(|link| self.snapshot.get(link));
        let members = service.into_iter().flat_map(|service| self.members(service, vip).0);
        members.filter(|member| member.is_up).collect()
    }

    /// Also says whether every group could be read.
    fn members(&self, service: &'a BackendService, vip: &Vip<'_>) -> (Vec<Member<'a>>, bool) {
        let (mut members, mut is_complete) = (BTreeMap::new(), true);
        for backend in &service.backends {
            let Some(group) = &backend.group else { continue };
            let health = self.snapshot.health.get(&(service.link.clone(), group.clone()));
            let probed = health.into_iter().flatten().filter_map(|status| status.instance.as_ref());
            let listed = self.snapshot.group_vms.get(group);
            is_complete &= listed.is_some() || health.is_some();
            for link in listed.into_iter().flatten().chain(probed) {
                let is_healthy = health.and_then(|health| is_healthy(health, link, vip));
                let vm: Option<&Instance> = self.snapshot.get(link);
                let is_up = vm.is_none_or(|vm| is_up(vm, vip));
                let is_healthy = if is_up { is_healthy } else { Some(false) };
                members.insert(link, Member { link, vm, is_up, is_failover: backend.failover, is_healthy });
            }
        }
        (members.into_values().collect(), is_complete)
    }

    fn backends(
        &self,
        vip: &Vip<'_>,
        service: &BackendService,
        members: &[Member<'_>],
        is_complete: bool,
    ) -> Check {
        let (name, count) = (service.link.describe(), members.len());
        let check = |state, detail| Check::new(Hop::Backends, state, detail);
        let down: Vec<&Link> =
            members.iter().filter(|member| !member.is_up).map(|member| member.link).collect();
        match count {
            _ if !is_complete => check(State::Unknown, format!("not every group of {name} could be read")),
            0 => {
                let lack = if service.backends.is_empty() { "no group" } else { "only empty groups" };
                let check = check(State::Failed, format!("it has no backends: {name} has {lack}"));
                check.stopping(true).with(self.add_backends(service))
            }
            _ if !down.is_empty() => {
                let family = IpFamily::of(vip.ip);
                let detail =
                    format!("stopped, or with no {family} interface in the network: {}", named(down.clone()));
                if down.len() < count {
                    return check(State::Warning, detail);
                }
                let advice = Remedy::advice(format!("start the VMs, or give them {family}"));
                check(State::Failed, format!("all backends are {detail}")).stopping(true).with(advice)
            }
            1 => check(State::Ok, format!("{name} has 1 VM")),
            _ if count > MOST_VMS && service.subsetting.policy == SubsettingPolicy::None => check(
                State::Warning,
                format!("{name} has {count} VMs; without subsetting, {MOST_VMS} get traffic"),
            ),
            _ => check(State::Ok, format!("{name} has {count} VMs")),
        }
    }

    fn health(
        &self,
        vip: &Vip<'_>,
        check: Option<&HealthCheck>,
        members: &[Member<'_>],
        serving: &[Member<'_>],
    ) -> Check {
        let with =
            |health| members.iter().filter(move |member| member.is_healthy == health).map(|one| one.link);
        let (healthy, count) = (with(Some(true)).count(), members.len());
        let result = |state, detail| Check::new(Hop::Health, state, detail);
        if with(None).next().is_some() {
            return result(State::Unknown, format!("the health of {} is not known", named(with(None))));
        }
        if healthy == 0 {
            let effect = match serving.is_empty() {
                true => "by its failover policy no VM gets the traffic",
                false => "traffic is sent to them all the same",
            };
            let failed = result(State::Failed, format!("all backends are unhealthy, and {effect}"));
            return failed.stopping(serving.is_empty()).with(self.answer_probes(vip, check));
        }
        let failed_over = serving.iter().all(|member| member.is_failover);
        let moved = if failed_over { "; traffic has moved to the failover VMs" } else { "" };
        match count - healthy {
            0 => result(State::Ok, format!("{healthy} of {count} healthy{moved}")),
            _ => result(
                State::Warning,
                format!("{healthy} of {count} healthy, not {}{moved}", named(with(Some(false)))),
            ),
        }
    }

    /// Each VM's health in all families and services together, and whether all of it could be read.
    pub(super) fn health_of(&self, services: &[&BackendService]) -> (Vec<VmHealth>, bool) {
        let (mut vms, mut is_known) = (BTreeMap::<(&Link, &Link), BTreeSet<&HealthState>>::new(), true);
        for service in services {
            for group in service.backends.iter().filter_map(|backend| backend.group.as_ref()) {
                let health = self.snapshot.health.get(&(service.link.clone(), group.clone()));
                is_known &= health.is_some();
                for status in health.into_iter().flatten() {
                    let Some(vm) = &status.instance else { continue };
                    let states = status.health_state.iter().chain(&status.ipv6_health_state);
                    vms.entry((vm, group)).or_default().extend(states);
                }
            }
        }
        let health = |((vm, group), states): ((&Link, &Link), BTreeSet<&HealthState>)| VmHealth {
            instance: vm.clone(),
            group: group.clone(),
            healthy: states == [&HealthState::Healthy].into(),
        };
        (vms.into_iter().map(health).collect(), is_known)
    }
}

fn is_up(vm: &Instance, vip: &Vip<'_>) -> bool {
    vm.status.as_ref().is_none_or(|status| *status == InstanceStatus::Running)
        && vip.network.is_none_or(|network| ingress::can_receive(vm, network, IpFamily::of(vip.ip)))
}

/// `None` if the VM has not been probed yet.
fn is_healthy(health: &[BackendHealth], vm: &Link, vip: &Vip<'_>) -> Option<bool> {
    let states = health.iter().filter(|status| status.instance.as_ref() == Some(vm)).filter_map(|status| {
        let ipv6 = status.ipv6_health_state.as_ref().filter(|_| vip.ip.is_ipv6());
        ipv6.or(status.health_state.as_ref())
    });
    states.map(|state| *state == HealthState::Healthy).min()
}

/// The VMs that get new connections. One whose health is not known counts as healthy.
fn serving<'a>(service: &BackendService, members: &[Member<'a>]) -> Vec<Member<'a>> {
    let (failover, primary): (Vec<_>, Vec<_>) =
        members.iter().copied().partition(|member| member.is_failover);
    let healthy = |members: &[Member<'a>]| -> Vec<_> {
        members.iter().copied().filter(|member| member.is_healthy != Some(false)).collect()
    };
    let (healthy_primary, healthy_failover) = (healthy(&primary), healthy(&failover));
    let policy = &service.failover_policy;
    match (healthy_primary.len(), healthy_failover.len()) {
        (0, 0) if policy.drop_traffic_if_unhealthy => Vec::new(),
        (0, 0) if primary.is_empty() => failover,
        (0, 0) => primary,
        (0, _) => healthy_failover,
        (count, 1..) if (count as f64 / primary.len() as f64) < policy.failover_ratio.get() => {
            healthy_failover
        }
        _ => healthy_primary,
    }
}
