//! Follows a connection through a route or a service attachment, a forwarding rule, its backend service and the firewall.

mod connection;
mod eligible;
mod firewall;
mod report;
mod route;

use std::net::{IpAddr, Ipv6Addr};

use lbaddr::compute::{
    BackendService, ConnectionStatus, ForwardingRule, HealthCheck, Instance, InstanceStatus, IpFamily,
    IpProtocol, Kind, Link, ResourceName, Scheme, Subnetwork,
};

pub(crate) use self::connection::protocol_number;
pub use self::{
    connection::{Connection, Source},
    report::{Hop, Member, Trace, Verdict},
};
use self::{
    connection::{TCP, UDP},
    firewall::Rules,
};
use crate::model::{World, region_of};

/// The source of a connection, as one network sees it.
struct Client<'a> {
    ip: IpAddr,
    vm: Option<&'a Instance>,
}

pub(crate) fn trace(world: &World, connection: &Connection) -> Trace {
    let mut trace = Trace::default();
    trace.stop_before_members = follow(world, connection, &mut trace).err();
    trace
}

fn follow(world: &World, connection: &Connection, trace: &mut Trace) -> Result<(), Hop> {
    let rule = enter(world, connection, trace)?;
    let (network, balancer_ip) = rule.network.as_ref().zip(rule.ip).ok_or(Hop::Rule)?;
    trace.rule = Some(rule.link.clone());
    trace.service.clone_from(&rule.backend_service);
    let is_routed = trace.route.is_some();
    if is_routed && route::is_dropped_by(world, rule) {
        return Err(Hop::NextHop);
    }

    let client = Client::find(world, connection, network).ok_or(Hop::Source)?;
    let firewall = Rules::new(world, network, connection.ip, connection.protocol, connection.port);
    let service = rule.backend_service.as_ref().and_then(|link| world.store.typed::<BackendService>(link));
    if let Some((vm, service)) = client.vm.zip(service)
        && !is_routed
        && is_backend(world, vm, service)
    {
        trace.answers_itself = Some(vm.link.clone());
    } else if client.vm.is_some_and(|vm| !firewall.allow_egress(vm, client.ip)) {
        return Err(Hop::Egress);
    }
    let region = connection.region.clone().or_else(|| client.region(world, network));
    if !rule.allow_global_access && region.is_some() && region != region_of(rule.link.scope()) {
        return Err(Hop::Region);
    }

    let service = service.ok_or(Hop::Backends)?;
    let check = service.health_checks.first().and_then(|link| world.store.typed::<HealthCheck>(link));
    let probe_port = check.and_then(HealthCheck::effective_port);
    let probe_firewall = Rules::new(world, network, balancer_ip, TCP, probe_port);
    let probers = probe_firewall.probers();
    for backend in &service.backends {
        let Some(group) = backend.group.as_ref().and_then(|group| world.store.get(group)) else { continue };
        for vm in group.members.iter().filter_map(|vm| world.store.typed::<Instance>(vm)) {
            let verdicts = probers.iter().map(|prober| probe_firewall.ingress(vm, *prober, None));
            let probes = verdicts.min_by_key(Verdict::is_allowed).unwrap_or(Verdict::ImpliedDeny);
            let is_up =
                vm.status == Some(InstanceStatus::Running) && ip_of(vm, network, connection.ip).is_some();
            trace.members.push(Member {
                vm: vm.link.clone(),
                group: group.link().clone(),
                is_failover: backend.failover,
                is_draining: group.draining.contains_key(&vm.link),
                is_up,
                is_healthy: is_up && probes.is_allowed() && !world.unhealthy.contains(&vm.link),
                is_eligible: false,
                takes_destination: !is_routed || vm.can_ip_forward,
                client: firewall.ingress(vm, client.ip, client.vm),
                probes,
            });
        }
    }
    eligible::mark(&mut trace.members, service, client.vm.map(|vm| vm.link.scope()));
    Ok(())
}

/// The rule that gets the connection: the published one, the one on its IP, or a route's next hop.
fn enter<'a>(
    world: &'a World,
    connection: &Connection,
    trace: &mut Trace,
) -> Result<&'a ForwardingRule, Hop> {
    if let Source::Consumer(endpoint) = &connection.source {
        let (attachment, connected) = world.connection_of(endpoint).ok_or(Hop::Consumer)?;
        if connected.status != Some(ConnectionStatus::Accepted) {
            return Err(Hop::Consumer);
        }
        let rule = attachment.target().and_then(|rule| world.store.typed::<ForwardingRule>(rule));
        let is_meant = |rule: &&ForwardingRule| rule.ip == Some(range_start(connection.ip));
        return rule.filter(is_meant).filter(|rule| takes(rule, connection)).ok_or(Hop::Rule);
    }
    if let Some(rule) = find_rule(world, connection) {
        return Ok(rule);
    }
    let (route, rule) = route::find(world, connection).ok_or(Hop::Rule)?;
    trace.route = Some(route.link.clone());
    rule.ok_or(Hop::Rule)
}

fn takes(rule: &ForwardingRule, connection: &Connection) -> bool {
    let has_protocol = matches!(
        (&rule.protocol, connection.protocol),
        (Some(IpProtocol::Tcp), TCP) | (Some(IpProtocol::Udp), UDP) | (Some(IpProtocol::L3Default), _)
    );
    let has_port = |port| rule.ports.iter().any(|ports| ports.contains(port));
    has_protocol && (rule.all_ports || connection.port.is_some_and(has_port))
}

fn is_backend(world: &World, vm: &Instance, service: &BackendService) -> bool {
    let mut groups = service.backends.iter().filter_map(|backend| world.store.get(backend.group.as_ref()?));
    vm.status == Some(InstanceStatus::Running) && groups.any(|group| group.members.contains(&vm.link))
}

/// A rule for the connection's own protocol goes before one for `L3_DEFAULT`.
fn find_rule<'a>(world: &'a World, connection: &Connection) -> Option<&'a ForwardingRule> {
    let rules: Vec<(&Link, &ForwardingRule)> = world
        .store
        .finished_on_ip::<ForwardingRule>(range_start(connection.ip))
        .filter(|rule| rule.load_balancing_scheme == Some(Scheme::Internal))
        .filter_map(|rule| Some((rule.network.as_ref()?, rule)))
        .collect();
    let first = rules.first()?.0;
    let has_client = |network: &&Link| {
        Client::find(world, connection, network).is_some_and(|client| client.region(world, network).is_some())
    };
    let network = match &connection.network {
        Some(network) => network,
        None if rules.iter().all(|(network, _)| *network == first) => first,
        None => rules.iter().map(|(network, _)| *network).find(has_client).unwrap_or(first),
    };
    let matching =
        rules.iter().filter(|(its_network, rule)| *its_network == network && takes(rule, connection));
    matching.map(|(_, rule)| *rule).min_by_key(|rule| rule.protocol == Some(IpProtocol::L3Default))
}

impl<'a> Client<'a> {
    fn find(world: &'a World, connection: &Connection, network: &Link) -> Option<Self> {
        match &connection.source {
            Source::Vm(link) => {
                let vm = world.store.typed::<Instance>(link)?;
                Some(Self { ip: ip_of(vm, network, connection.ip)?, vm: Some(vm) })
            }
            Source::Consumer(endpoint) => {
                let (_, connected) = world.connection_of(endpoint)?;
                Some(Self { ip: *connected.nat_ips.first()?, vm: None })
            }
            Source::Ip(ip) => {
                let start = range_start(*ip);
                let mut vms = world.store.finished_on_ip::<Instance>(start);
                let vm = vms.find(|vm| ip_of(vm, network, start) == Some(start));
                (ip.is_ipv4() == connection.ip.is_ipv4()).then_some(Self { ip: *ip, vm })
            }
        }
    }

    /// The region of its subnet, if it is in one.
    fn region(&self, world: &World, network: &Link) -> Option<ResourceName> {
        let has_it = |subnet: &&Subnetwork| {
            subnet.internal_range(IpFamily::of(self.ip)).is_some_and(|range| range.contains(&self.ip))
                && subnet.network.as_ref() == Some(network)
        };
        region_of(world.store.finished_in(network.project(), &Kind::Subnetwork).find(has_it)?.link.scope())
    }
}

/// The VM's IP in `network` that has the family of `peer`.
fn ip_of(vm: &Instance, network: &Link, peer: IpAddr) -> Option<IpAddr> {
    let interface =
        vm.network_interfaces.iter().find(|interface| interface.network.as_ref() == Some(network))?;
    if peer.is_ipv4() { interface.ip } else { interface.ipv6 }
}

/// A rule or a VM has a whole /96 of IPv6.
fn range_start(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => ip,
        IpAddr::V6(ip) => Ipv6Addr::from(u128::from(ip) >> 32 << 32).into(),
    }
}
