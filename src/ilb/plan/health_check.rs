//! The health check, which also carries the balancer's note of its addresses.

use super::frontend::Front;
use crate::{
    address::Memory,
    compute::{Address, HealthCheck, HealthCheckType, Probe},
    ilb::{Spec, inventory::View, names::FAMILIES},
};

pub(super) fn health_check(view: &View<'_>, spec: &Spec, memory: Memory) -> HealthCheck {
    let mut check = HealthCheck::new(view.names.health_check());
    let mut marker = view.marker();
    marker.memory = memory;
    check.description = marker.description();
    let probe = Some(Probe {
        port: Some(spec.probe_port),
        request_path: spec.probe_path.clone(),
        ..Probe::default()
    });
    if spec.probe_path.is_some() {
        (check.check_type, check.http_health_check) = (Some(HealthCheckType::Http), probe);
    } else {
        (check.check_type, check.tcp_health_check) = (Some(HealthCheckType::Tcp), probe);
    }
    check
}

pub(super) fn probed_port(check: &HealthCheck) -> Option<u16> {
    check.http_health_check.as_ref().or(check.tcp_health_check.as_ref())?.port
}

/// The note while the plan runs: an address that the balancer leaves is named until it has left.
pub(super) fn memory_during(view: &View<'_>, spec: &Spec, fronts: &[Front<'_>]) -> Memory {
    let addresses = FAMILIES.into_iter().filter_map(|family| {
        let reserved = view.current(family).and_then(|current| current.address);
        let wanted =
            || fronts.iter().find(|front| front.family == family).map(|front| (&front.address, front.is_own));
        reserved.map(|address| (address, view.owns(&address.link))).or_else(wanted)
    });
    memory(spec, addresses)
}

pub(super) fn memory_after(spec: &Spec, fronts: &[Front<'_>]) -> Memory {
    memory(spec, fronts.iter().map(|front| (&front.address, front.is_own)))
}

fn memory<'a>(spec: &Spec, addresses: impl Iterator<Item = (&'a Address, bool)>) -> Memory {
    let mut memory = Memory { no_firewall: !spec.manage_firewall, ..Memory::default() };
    for (address, is_own) in addresses {
        if is_own { &mut memory.own } else { &mut memory.borrowed }.push(address.link.name().clone());
    }
    memory
}
