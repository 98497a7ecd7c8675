//! A load balancer as it is now.

use std::{collections::BTreeSet, net::IpAddr};

use serde::Serialize;

use super::{
    needs::Need,
    owned::{Owned, is_retained},
    reader::Reader,
    snapshot::Snapshot,
};
use crate::{
    compute::{
        Address, BackendService, ComputeService, ForwardingRule, HealthState, IpProtocol, Link, PortRange,
        Region, ResourceName,
    },
    ilb::{
        Error,
        model::{FAMILIES, protocol_of},
    },
};

/// A load balancer as it is now. It may be incomplete: after a delete, only a retained address is left.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Balancer {
    /// Its name.
    pub name: ResourceName,
    /// Its IPs, IPv4 first.
    pub ips: Vec<IpAddr>,
    /// The reservations of those IPs, ours or the user's. One that was deleted by hand is missing.
    pub addresses: Vec<Link>,
    /// Whether an address will outlive it.
    pub retained: bool,
    /// Its forwarding rules. With none, it serves nothing.
    pub frontends: Vec<Frontend>,
    /// Every resource that it owns.
    pub parts: Vec<Link>,
}

/// One forwarding rule of a load balancer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Frontend {
    /// The rule's name.
    pub name: ResourceName,
    /// Its IP.
    pub ip: IpAddr,
    /// Its protocol.
    pub protocol: IpProtocol,
    /// Its ports. Empty means all.
    pub ports: Vec<PortRange>,
    /// Whether clients in other regions can reach it.
    pub global_access: bool,
}

/// What the health check says of one VM.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct VmHealth {
    /// The VM.
    pub instance: Link,
    /// The group that it is in.
    pub group: Link,
    /// Whether it answers, in every family that has been probed.
    pub healthy: bool,
}

impl Frontend {
    pub(crate) fn of(rule: &ForwardingRule) -> Option<Self> {
        let mut ports = rule.ports.clone();
        ports.sort();
        let protocol = protocol_of(rule);
        let name = rule.link.name().clone();
        Some(Self { name, ip: rule.ip?, protocol, ports, global_access: rule.allow_global_access })
    }
}

pub(crate) fn describe(owned: &Owned<'_>) -> Option<Balancer> {
    let current: Vec<_> = FAMILIES.into_iter().filter_map(|family| owned.current(family)).collect();
    let frontends = owned.all().filter_map(Frontend::of);
    (!owned.parts.is_empty()).then(|| Balancer {
        name: owned.identity.name.clone(),
        ips: current.iter().map(|current| current.ip).collect(),
        addresses: current.iter().filter_map(|current| Some(current.address?.link.clone())).collect(),
        retained: owned.all::<Address>().any(is_retained),
        frontends: frontends.collect(),
        parts: owned.parts.iter().map(|part| part.link().clone()).collect(),
    })
}

/// Asks the cloud how the VMs of a backend service answer its health check.
pub(crate) async fn read_health(
    cloud: &dyn ComputeService,
    region: &Region,
    service: &BackendService,
) -> Result<Vec<VmHealth>, Error> {
    let needs = service.groups().cloned().map(|group| Need::Health { service: service.link.clone(), group });
    let mut snapshot = Snapshot::new(region.clone());
    Reader::new(cloud, region).require(&mut snapshot, needs).await?;
    let mut vms = BTreeSet::new();
    for ((_, group), read) in snapshot.health {
        for vm in read {
            let states: Vec<_> = vm.health_state.into_iter().chain(vm.ipv6_health_state).collect();
            let healthy = !states.is_empty() && states.iter().all(|state| *state == HealthState::Healthy);
            vms.extend(vm.instance.map(|instance| VmHealth { instance, group: group.clone(), healthy }));
        }
    }
    Ok(vms.into_iter().collect())
}
