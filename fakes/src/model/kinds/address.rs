//! Addresses: reservation and promotion.

use std::net::IpAddr;

use lbaddr::compute::{ForwardingRule, IpFamily};

use super::{family, tier};
use crate::{
    Origin, Quirk,
    error::{ApiError, Result},
    model::{
        Body, Phase,
        context::Context,
        holders::Holders,
        pool::{Pool, Space},
        url,
    },
};

const SHARED: &str = "SHARED_LOADBALANCER_VIP";

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    let asked: Option<IpAddr> = body.parsed("address", "an IP address with no prefix length")?;
    let family = family(body, asked)?;
    body.forbid("network", "Only an address for peering or a NAT may name a network.")?;
    match family {
        IpFamily::V4 => body.forbid("prefixLength", "Only an IPv6 address has a prefix length.")?,
        IpFamily::V6 => drop(body.number("prefixLength", 96..=96)?),
    }
    let pool = match body.choice_or_first("addressType", &["EXTERNAL", "INTERNAL"])? {
        "INTERNAL" => check_internal(context, body, asked, family)?,
        _ => check_external(context, body, asked, family)?,
    };
    let ip = context.take_ip(pool, asked);
    body.set("address", ip.map(|ip| ip.to_string()));
    if family == IpFamily::V6 {
        body.set("ipVersion", "IPV6");
        body.set("prefixLength", 96);
    }
    body.set("status", if context.phase == Phase::Accept { "RESERVING" } else { "RESERVED" });
    body.remove("users");
    Ok(())
}

fn check_internal(
    context: &mut Context,
    body: &mut Body,
    asked: Option<IpAddr>,
    family: IpFamily,
) -> Result<Pool> {
    body.forbid("networkTier", "An address with type INTERNAL cannot have a network tier.")?;
    body.forbid("ipv6EndpointType", "Only an external IPv6 address has an endpoint type.")?;
    body.set("networkTier", "PREMIUM");
    let purpose = body.choice_or_first("purpose", &["GCE_ENDPOINT", SHARED, "DNS_RESOLVER"])?;
    body.ensure(
        purpose != SHARED || family == IpFamily::V4,
        "purpose",
        "Only an IPv4 address can be shared.",
    )?;
    let subnet = context.subnet(body)?.ok_or_else(|| body.missing("subnetwork"))?;
    let pool = Pool::internal(&subnet, family, body)?;
    let Some(ip) = asked else { return Ok(pool) };

    pool.check(ip, body, "address")?;
    let holders = context.world.holders(&pool.space, ip);
    if holders.address.is_some() && ip.is_ipv6() && context.has(Quirk::Ipv6ConflictIs412) {
        return Err(reserved_ipv6(ip));
    }
    check_ipv6_form(context, body, ip, &holders)?;
    let can_promote = match holders.users.as_slice() {
        [] => true,
        [user] => purpose == "GCE_ENDPOINT" && user.link().project() == context.link.project(),
        _ => false,
    };
    if holders.address.is_some() || !can_promote {
        context.fail_operation(ApiError::ip_in_use(ip));
    }
    Ok(pool)
}

fn check_external(
    context: &mut Context,
    body: &mut Body,
    asked: Option<IpAddr>,
    family: IpFamily,
) -> Result<Pool> {
    body.forbid("purpose", "An address with type EXTERNAL cannot have a purpose.")?;
    let tier = tier(context, body)?;
    if let Some(ip) = asked {
        let holders = context.world.holders(&Space::Internet, ip);
        if holders.address.is_some() && ip.is_ipv6() {
            return Err(reserved_ipv6(ip));
        }
        body.ensure(holders.address.is_none(), "address", "Specified IP address is already reserved.")?;
        check_ipv6_form(context, body, ip, &holders)?;
        // Nobody chooses a public IP. A test may say which one Google once handed out.
        let user = holders.users.first().and_then(|user| user.typed::<ForwardingRule>());
        let is_ours = user.map_or(context.origin == Origin::Direct, |rule| {
            rule.link.project() == context.link.project() && context.is_in_region(&rule.link)
        });
        let foreign = "Specified IP address is not allocated to the project or does not belong to the scope.";
        body.ensure(is_ours, "address", foreign)?;
        if let Some(rule) = user {
            let same_tier = rule.network_tier.as_ref().is_none_or(|used| used.as_str() == tier);
            body.ensure(
                same_tier,
                "networkTier",
                "It must match the tier of the resource that uses the IP.",
            )?;
            if ip.is_ipv6() {
                body.set_default("subnetwork", rule.subnetwork.as_ref().map(url));
                body.set_default("ipv6EndpointType", "NETLB");
            }
        }
    }
    if family == IpFamily::V4 {
        body.forbid("subnetwork", "An external IPv4 address cannot have a subnetwork.")?;
        body.forbid("ipv6EndpointType", "Only an external IPv6 address has an endpoint type.")?;
    } else {
        body.choice("ipv6EndpointType", &["NETLB", "VM"])?.ok_or_else(|| body.missing("ipv6EndpointType"))?;
        body.ensure(tier == "PREMIUM", "networkTier", "An IPv6 address must have the PREMIUM tier.")?;
    }
    let subnet = context.subnet(body)?;
    Pool::external(subnet.as_ref(), family, body)
}

/// Promoting a range and reserving a free one are asked for with different fields.
fn check_ipv6_form(context: &Context, body: &Body, ip: IpAddr, holders: &Holders) -> Result<()> {
    let (has_version, has_length) = (body.has("ipVersion"), body.has("prefixLength"));
    if ip.is_ipv4() || holders.address.is_some() || context.origin == Origin::Direct {
        Ok(())
    } else if !context.has(Quirk::StrictIpv6Forms) {
        body.ensure(
            has_version || has_length,
            "ipVersion",
            "An IPv6 address needs ipVersion or prefixLength.",
        )
    } else if holders.users.is_empty() {
        body.ensure(has_version, "ipVersion", "It must be IPV6 to reserve an IPv6 range.")
    } else {
        body.forbid("ipVersion", "It cannot be set when a range that is in use is promoted.")?;
        body.ensure(has_length, "prefixLength", "It must be 96 to promote an IPv6 range.")
    }
}

fn reserved_ipv6(ip: IpAddr) -> ApiError {
    ApiError::condition_not_met(format!("The IPv6 range '{ip}/96' is already reserved."))
}
