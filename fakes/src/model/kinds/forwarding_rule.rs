//! Forwarding rules of passthrough load balancers.

use std::net::IpAddr;

use lbaddr::compute::{
    Address, AddressType, ForwardingRule, IpFamily, Kind, Link, PortRange, Purpose, ResourceName, parse_ip,
};

use super::{backend_service, family, ports, tier};
use crate::{
    Origin, Quirk,
    error::{ApiError, Result},
    model::{
        Body,
        body::resolve_name,
        context::Context,
        holders::Holders,
        pool::{Pool, Space},
        region_of, url,
    },
};

const MAX_PORTS: usize = 5;
const MAX_RULES_ON_SHARED_IP: usize = 10;

pub(super) const FIXED: &[&str] = &[
    "IPAddress",
    "IPProtocol",
    "allPorts",
    "backendService",
    "description",
    "ipVersion",
    "labelFingerprint",
    "labels",
    "loadBalancingScheme",
    "network",
    "networkTier",
    "ports",
    "serviceLabel",
    "subnetwork",
];

/// The traffic that a rule takes from its IP.
struct Traffic {
    protocol: &'static str,
    /// Empty means all.
    ports: Vec<PortRange>,
}

impl Traffic {
    fn overlaps(&self, rule: &ForwardingRule) -> bool {
        let shares_port = || self.ports.iter().any(|ours| rule.ports.iter().any(|port| port.overlaps(*ours)));
        rule.protocol.as_ref().is_some_and(|protocol| protocol.as_str() == self.protocol)
            && (self.ports.is_empty() || rule.all_ports || shares_port())
    }
}

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    let scheme = body.choice_or_first("loadBalancingScheme", backend_service::SCHEMES)?;
    let is_internal = scheme == "INTERNAL";
    let traffic = check_traffic(body)?;
    let tier = tier(context, body)?;
    body.ensure(
        !is_internal || tier == "PREMIUM",
        "networkTier",
        "An internal rule must have the PREMIUM tier.",
    )?;
    let is_global = body.flag("allowGlobalAccess")?;
    body.ensure(
        is_internal || !is_global,
        "allowGlobalAccess",
        "Only an internal rule can have global access.",
    )?;

    check_service_label(context.link, body, is_internal)?;

    let asked = asked_ip(context, body)?;
    let family = family(body, asked)?;
    let is_offered = family == IpFamily::V4
        || traffic.protocol != "L3_DEFAULT"
        || !context.has(Quirk::RefuseL3DefaultOnIpv6);
    body.ensure(is_offered, "IPProtocol", "An IPv6 rule must be TCP or UDP.")?;
    let pool = if is_internal {
        Pool::internal(&context.subnet_and_network(body)?, family, body)?
    } else {
        Pool::external(context.subnet(body)?.as_ref(), family, body)?
    };
    check_service(context, body, scheme, &traffic, &pool.space)?;

    if let Some(ip) = asked
        && context.current.is_none()
    {
        let holders = context.world.holders(&pool.space, ip);
        if is_internal {
            pool.check(ip, body, "IPAddress")?;
            check_internal_ip(context, body, ip, &holders, &traffic)?;
        } else {
            check_external_ip(context, body, &holders, &traffic, tier)?;
        }
    }
    body.set("IPAddress", context.take_ip(pool, asked).map(spell));
    if family == IpFamily::V6 {
        body.set("ipVersion", "IPV6");
    }
    Ok(())
}

fn check_traffic(body: &mut Body) -> Result<Traffic> {
    let protocol = body.choice_or_first("IPProtocol", &["TCP", "UDP", "L3_DEFAULT"])?;
    body.forbid("portRange", "Use ports or allPorts.")?;
    let (ports, all_ports) = (ports(body)?, body.flag("allPorts")?);
    body.ensure(ports.len() <= MAX_PORTS, "ports", "At most 5 ports can be given.")?;
    body.ensure(ports.is_empty() == all_ports, "ports", "Exactly one of ports and allPorts must be set.")?;
    body.ensure(
        !ports.iter().any(|port| port.overlaps(0.into())),
        "ports",
        "A port must be from 1 to 65535.",
    )?;
    body.ensure(!ports.windows(2).any(|pair| pair[0].overlaps(pair[1])), "ports", "A port is given twice.")?;
    body.ensure(
        protocol != "L3_DEFAULT" || all_ports,
        "allPorts",
        "The protocol L3_DEFAULT needs allPorts.",
    )?;
    Ok(Traffic { protocol, ports })
}

fn check_service_label(rule: &Link, body: &mut Body, is_internal: bool) -> Result<()> {
    let label: Option<ResourceName> = body.parsed("serviceLabel", "a lowercase name")?;
    body.ensure(is_internal || label.is_none(), "serviceLabel", "Only an internal rule has a DNS name.")?;
    let name = label.zip(region_of(rule.scope())).map(|(label, region)| {
        format!("{label}.{}.il4.{region}.lb.{}.internal", rule.name(), rule.project())
    });
    body.set("serviceName", name);
    Ok(())
}

/// `IPAddress` is an IP, or an address's URL or name.
fn asked_ip(context: &Context, body: &mut Body) -> Result<Option<IpAddr>> {
    let Some(text) = body.text("IPAddress")? else { return Ok(None) };
    if let Ok(ip) = parse_ip(text) {
        return Ok(Some(ip));
    }
    let is_here = |link: &Link| link.project() == context.link.project() && context.is_in_region(link);
    let link = resolve_name(text, Kind::Address, context.link).filter(is_here);
    let link =
        link.ok_or_else(|| body.invalid("IPAddress", "Must be an IP, or an address in this region."))?;
    let Some(address) = context.require(&link)?.typed::<Address>() else { return Ok(None) };
    let is_internal = address.effective_type() == AddressType::Internal;
    let fits = is_internal == (body.get("loadBalancingScheme") == "INTERNAL");
    body.ensure(fits, "IPAddress", "The type of the address does not match the load balancing scheme.")?;
    body.set_default("subnetwork", address.subnetwork.as_ref().map(url));
    Ok(address.ip)
}

fn check_service(
    context: &mut Context,
    body: &mut Body,
    scheme: &str,
    traffic: &Traffic,
    space: &Space,
) -> Result<()> {
    const FIELD: &str = "backendService";
    body.forbid("target", "The fake cloud has no targets; use a backend service.")?;
    let link = body.link(FIELD, &[Kind::BackendService], context.link)?.ok_or_else(|| body.missing(FIELD))?;
    let is_here = link.project() == context.link.project() && context.is_in_region(&link);
    body.ensure(is_here, FIELD, "The backend service must be in the same project and region.")?;
    let service = context.refer(&link)?;
    let same_scheme = service.text("loadBalancingScheme") == scheme;
    body.ensure(same_scheme, FIELD, "The load balancing scheme of the backend service does not match.")?;
    let carries = ["UNSPECIFIED", traffic.protocol].contains(&service.text("protocol"));
    body.ensure(carries, FIELD, "The protocol of the backend service does not match the rule's.")?;
    if let Space::Network(network) = space {
        let same = backend_service::network_of(context.world, service).is_none_or(|other| other == network);
        body.ensure(same, "network", "The rule must be in the network of its backend service.")?;
    }
    Ok(())
}

fn check_internal_ip(
    context: &mut Context,
    body: &Body,
    ip: IpAddr,
    holders: &Holders,
    traffic: &Traffic,
) -> Result<()> {
    let room = match holders.address {
        Some(address) if address.link.project() != context.link.project() => 0,
        Some(address) if address.is_shared() => {
            let overlaps =
                holders.users.iter().filter_map(|user| user.typed()).any(|rule| traffic.overlaps(rule));
            body.ensure(!overlaps, "ports", "Rules with the same IP and protocol cannot overlap in ports.")?;
            MAX_RULES_ON_SHARED_IP
        }
        Some(address) if address.purpose != Some(Purpose::GceEndpoint) => 0,
        _ => 1,
    };
    if holders.users.len() >= room {
        context.fail_operation(ApiError::ip_in_use(ip));
    }
    Ok(())
}

fn check_external_ip(
    context: &Context,
    body: &Body,
    holders: &Holders,
    traffic: &Traffic,
    tier: &str,
) -> Result<()> {
    let mut rules = holders.users.iter().filter_map(|user| user.typed());
    let conflicts = rules.any(|rule| holders.address.is_none() || traffic.overlaps(rule));
    body.ensure(!conflicts, "IPAddress", "Specified IP address is in-use and would result in a conflict.")?;
    let is_ours = holders.address.map_or(context.origin == Origin::Direct, |address| {
        address.link.project() == context.link.project() && context.is_in_region(&address.link)
    });
    body.ensure(is_ours, "IPAddress", "Specified IP address is not allocated to the project.")?;
    let reserved_tier = holders.address.and_then(|address| address.network_tier.as_ref());
    let same_tier = reserved_tier.is_none_or(|reserved| reserved.as_str() == tier);
    body.ensure(same_tier, "networkTier", "It must match the tier of the address.")
}

/// A rule spells IPv6 in full and with its length, where an address does neither.
fn spell(ip: IpAddr) -> String {
    match ip {
        IpAddr::V4(ip) => ip.to_string(),
        IpAddr::V6(ip) => ip.segments().map(|segment| format!("{segment:x}")).join(":") + "/96",
    }
}
