//! Valid resources for setting up a test. Change their fields, then [`add`](crate::FakeCloud::add) them.
//!
//! Each lives in project `demo`, region `us-central1`, and network and subnet `default`.
//!
//! # Panics
//! These functions are for tests, and panic on text that is not a valid name, IP or range.
//!
//! ```
//! use lbaddr_fakes::{FakeCloud, sample};
//!
//! let cloud = FakeCloud::new();
//! cloud.add(sample::network("lab"))?;
//! cloud.add(sample::subnet("lab", "lab", "10.9.0.0/24"))?;
//! let mut address = sample::internal_address("dns", Some("10.9.0.53"));
//! address.subnetwork = Some(sample::subnet_link("lab"));
//! cloud.add(address)?;
//! # Ok::<(), lbaddr::compute::Error>(())
//! ```

use std::{fmt::Display, net::IpAddr, str::FromStr};

use lbaddr::compute::{
    Address, AddressType, Allowed, BackendService, ConnectionPreference, EndpointGroup, EndpointType,
    Firewall, ForwardingRule, HealthCheck, HealthCheckType, Instance, InstanceGroup, IpFamily, IpProtocol,
    Kind, Link, Network, NetworkInterface, NetworkTier, NextHop, Probe, Region, Route, Scheme, Scope,
    ServiceAttachment, StackType, SubnetPurpose, Subnetwork,
};

#[track_caller]
pub(crate) fn parsed<T: FromStr<Err: Display>>(text: &str) -> T {
    match text.parse() {
        Ok(value) => value,
        Err(error) => panic!("cannot use {text:?} in a sample: {error}"),
    }
}

/// Region `us-central1` of project `demo`.
pub fn region() -> Region {
    parsed("demo/us-central1")
}

/// A link in the place where `kind` lives. A zonal name is `ZONE/NAME`, or else is in `us-central1-a`.
#[track_caller]
pub fn link(kind: Kind, name: &str) -> Link {
    let region = region();
    let (scope, name) = match kind {
        Kind::Firewall | Kind::Network | Kind::Route => (Scope::Global, name),
        Kind::Instance | Kind::InstanceGroup | Kind::EndpointGroup => {
            let (zone, name) = name.split_once('/').unwrap_or(("us-central1-a", name));
            (Scope::Zone(parsed(zone)), name)
        }
        _ => (Scope::Region(region.name().clone()), name),
    };
    Link::new(region.project().clone(), scope, kind, parsed(name))
}

/// A link to a subnet.
pub fn subnet_link(name: &str) -> Link {
    link(Kind::Subnetwork, name)
}

fn default_network() -> Option<Link> {
    Some(link(Kind::Network, "default"))
}

/// A network with no subnets.
pub fn network(name: &str) -> Network {
    let mut network = Network::new(link(Kind::Network, name));
    network.auto_create_subnetworks = Some(false);
    network
}

/// An IPv4 subnet of the network with that name.
pub fn subnet(name: &str, network: &str, range: &str) -> Subnetwork {
    let mut subnet = Subnetwork::new(subnet_link(name));
    subnet.network = Some(link(Kind::Network, network));
    subnet.ip_cidr_range = Some(parsed(range));
    subnet
}

/// An unshared internal address on `ip`, or on one that the cloud picks.
pub fn internal_address(name: &str, ip: Option<&str>) -> Address {
    let mut address = external_address(name, ip);
    address.address_type = Some(AddressType::Internal);
    address.subnetwork = Some(subnet_link("default"));
    address
}

/// An external address on `ip`, or on one that the cloud picks.
pub fn external_address(name: &str, ip: Option<&str>) -> Address {
    let mut address = Address::new(link(Kind::Address, name));
    address.ip = ip.map(parsed);
    address.ip_version = address.ip.filter(IpAddr::is_ipv6).map(IpFamily::of);
    address
}

/// An IPv4-only VM on `ip`, or on one that the cloud picks.
pub fn vm(name: &str, ip: Option<&str>) -> Instance {
    let mut interface = NetworkInterface::default();
    interface.subnetwork = Some(subnet_link("default"));
    interface.ip = ip.map(parsed);
    let mut vm = Instance::new(link(Kind::Instance, name));
    vm.network_interfaces = vec![interface];
    vm
}

/// A VM with an IP of each family, which the cloud picks.
pub fn dual_stack_vm(name: &str) -> Instance {
    let mut vm = vm(name, None);
    vm.network_interfaces[0].stack_type = Some(StackType::DualStack);
    vm
}

/// An empty group that spans the region, as a regional managed instance group does.
pub fn regional_instance_group(name: &str) -> InstanceGroup {
    let mut group = instance_group(name);
    group.link = region().link(Kind::InstanceGroup, &parsed(name));
    group
}

/// An empty instance group.
pub fn instance_group(name: &str) -> InstanceGroup {
    let mut group = InstanceGroup::new(link(Kind::InstanceGroup, name));
    group.network = default_network();
    group
}

/// An empty `GCE_VM_IP` endpoint group.
pub fn endpoint_group(name: &str) -> EndpointGroup {
    let mut group = EndpointGroup::new(link(Kind::EndpointGroup, name));
    group.network_endpoint_type = Some(EndpointType::GceVmIp);
    group.network = default_network();
    group.subnetwork = Some(subnet_link("default"));
    group
}

/// A TCP health check on port 80.
pub fn health_check(name: &str) -> HealthCheck {
    let mut probe = Probe::default();
    probe.port = Some(80);
    let mut check = HealthCheck::new(link(Kind::HealthCheck, name));
    check.check_type = Some(HealthCheckType::Tcp);
    check.tcp_health_check = Some(probe);
    check
}

/// An internal TCP backend service with no backends, that uses the health check with that name.
pub fn backend_service(name: &str, health_check: &str) -> BackendService {
    let mut service = BackendService::new(link(Kind::BackendService, name));
    service.load_balancing_scheme = Some(Scheme::Internal);
    service.protocol = Some(IpProtocol::Tcp);
    service.health_checks = vec![link(Kind::HealthCheck, health_check)];
    service
}

/// An internal rule for TCP port 80 to the backend service with that name, on `ip` or an ephemeral one.
pub fn forwarding_rule(name: &str, backend_service: &str, ip: Option<&str>) -> ForwardingRule {
    let mut rule = ForwardingRule::new(link(Kind::ForwardingRule, name));
    rule.load_balancing_scheme = Some(Scheme::Internal);
    rule.backend_service = Some(link(Kind::BackendService, backend_service));
    rule.subnetwork = Some(subnet_link("default"));
    rule.network_tier = Some(NetworkTier::Premium);
    rule.protocol = Some(IpProtocol::Tcp);
    rule.ports = vec![80.into()];
    rule.ip = ip.map(parsed);
    rule.ip_version = rule.ip.map(IpFamily::of);
    rule
}

/// A firewall rule that admits TCP port 80 from 10.0.0.0/8.
pub fn firewall(name: &str) -> Firewall {
    let mut firewall = Firewall::new(link(Kind::Firewall, name));
    firewall.network = default_network();
    firewall.allowed = vec![Allowed::new("tcp", vec![80.into()])];
    firewall.source_ranges = vec![parsed("10.0.0.0/8")];
    firewall
}

/// A route that sends 192.168.0.0/16 to a load balancer.
pub fn route(name: &str, next_hop: NextHop) -> Route {
    let mut route = Route::new(link(Kind::Route, name));
    route.network = default_network();
    route.dest_range = Some(parsed("192.168.0.0/16"));
    route.next_hop_ilb = Some(next_hop);
    route
}

/// A subnet for the clients of a service attachment.
pub fn nat_subnet(name: &str, range: &str) -> Subnetwork {
    let mut subnet = subnet(name, "default", range);
    subnet.purpose = Some(SubnetPurpose::PrivateServiceConnect);
    subnet
}

/// A service attachment that publishes `rule` to anyone, through the [`nat_subnet`] with that name.
pub fn service_attachment(name: &str, rule: &Link, nat_subnet: &str) -> ServiceAttachment {
    let mut attachment = ServiceAttachment::new(link(Kind::ServiceAttachment, name));
    attachment.target_service = Some(rule.clone());
    attachment.nat_subnets = vec![subnet_link(nat_subnet)];
    attachment.connection_preference = Some(ConnectionPreference::AcceptAutomatic);
    attachment
}

/// The network `default` of another project, to [`connect`](crate::FakeCloud::connect) from.
pub fn consumer_network(project: &str) -> Link {
    Link::new(parsed(project), Scope::Global, Kind::Network, parsed("default"))
}
