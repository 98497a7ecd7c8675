//! Routes and service attachments, as far as they refer to forwarding rules.

use std::net::IpAddr;

use ipnet::IpNet;
use lbaddr::compute::{ForwardingRule, Kind, ResourceName};

use crate::{
    error::Result,
    model::{Body, body::resolve, context::Context, url},
};

const NEXT_HOP: &str = "nextHopIlb";
const NEXT_HOPS: [&str; 5] = [NEXT_HOP, "nextHopGateway", "nextHopInstance", "nextHopIp", "nextHopVpnTunnel"];

pub(super) fn check_route(context: &mut Context, body: &mut Body) -> Result<()> {
    body.set_default("network", "global/networks/default");
    let network = context.network(body)?.filter(|network| network.project() == context.link.project());
    body.ensure(network.is_some(), "network", "A route must be in the project of its network.")?;
    body.parsed::<IpNet>("destRange", "a CIDR range")?.ok_or_else(|| body.missing("destRange"))?;
    body.number_or("priority", 0..=65535, 1000)?;
    body.list("tags", "lowercase names", |tag| tag.parse::<ResourceName>().ok())?;
    let hops = NEXT_HOPS.iter().filter(|field| body.has(field)).count();
    body.ensure(hops == 1, NEXT_HOP, "A route must have exactly one next hop.")?;

    // A route that names an IP needs no rule there, and keeps none from being deleted.
    if body.text(NEXT_HOP)?.is_none_or(|hop| hop.parse::<IpAddr>().is_ok()) {
        return Ok(());
    }
    let link =
        body.link(NEXT_HOP, &[Kind::ForwardingRule], context.link)?.ok_or_else(|| body.missing(NEXT_HOP))?;
    let is_here = context.refer(&link)?.typed().is_some_and(|rule: &ForwardingRule| rule.network == network);
    body.ensure(is_here, NEXT_HOP, "Must be an internal rule in the network of the route.")
}

pub(super) fn check_attachment(context: &mut Context, body: &mut Body) -> Result<()> {
    const TARGET: &str = "targetService";
    const SUBNETS: &str = "natSubnets";
    body.set_default(TARGET, body.get("producerForwardingRule").clone());
    body.remove("producerForwardingRule");
    let link =
        body.link(TARGET, &[Kind::ForwardingRule], context.link)?.ok_or_else(|| body.missing(TARGET))?;
    let is_here = link.project() == context.link.project() && context.is_in_region(&link);
    body.ensure(is_here, TARGET, "The rule must be in the same project and region.")?;
    let rule = context.refer(&link)?;
    body.ensure(rule.text("loadBalancingScheme") == "INTERNAL", TARGET, "Must be an internal rule.")?;
    body.ensure(
        rule.text("IPProtocol") != "L3_DEFAULT",
        TARGET,
        "A rule for L3_DEFAULT cannot be published.",
    )?;
    let preference = body.choice("connectionPreference", &["ACCEPT_AUTOMATIC", "ACCEPT_MANUAL"])?;
    preference.ok_or_else(|| body.missing("connectionPreference"))?;

    let subnets =
        body.list(SUBNETS, "URLs of subnetworks", |text| resolve(text, &[Kind::Subnetwork], context.link))?;
    body.ensure(!subnets.is_empty(), SUBNETS, "This field must be set.")?;
    for link in &subnets {
        let subnet = context.refer(link)?;
        let fits = context.is_in_region(link)
            && subnet.text("network") == rule.text("network")
            && subnet.text("purpose") == "PRIVATE_SERVICE_CONNECT";
        body.ensure(
            fits,
            SUBNETS,
            "Each must have the purpose PRIVATE_SERVICE_CONNECT, in the rule's network and region.",
        )?;
    }
    body.set(SUBNETS, subnets.iter().map(url).collect::<Vec<_>>());
    Ok(())
}
