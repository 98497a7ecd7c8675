//! VPC firewall rules.

use std::net::IpAddr;

use ipnet::IpNet;
use lbaddr::compute::ResourceName;
use serde_json::json;

use super::ports;
use crate::{
    error::Result,
    model::{Body, context::Context},
};

const MAX_RANGES: usize = 5000;
const MAX_ACCOUNTS: usize = 10;

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    body.set_default("network", "global/networks/default");
    let is_here = context.network(body)?.is_some_and(|network| network.project() == context.link.project());
    body.ensure(is_here, "network", "A firewall rule must be in the project of its network.")?;
    let direction = body.choice_or_first("direction", &["INGRESS", "EGRESS"])?;
    body.number_or("priority", 0..=65535, 1000)?;
    body.set("disabled", body.flag("disabled")?);
    body.set_default("logConfig", json!({ "enable": false }));

    body.ensure(
        body.has("allowed") != body.has("denied"),
        "allowed",
        "Exactly one of allowed and denied must be set.",
    )?;
    for field in ["allowed", "denied"] {
        let mut entries = body.objects(field)?;
        entries.iter_mut().try_for_each(check_protocol)?;
        body.set(field, entries);
    }
    check_tags_and_accounts(body, direction)?;
    if direction == "INGRESS" && !body.has("sourceTags") && !body.has("sourceServiceAccounts") {
        body.set_default("sourceRanges", vec!["0.0.0.0/0"]);
    }
    check_ranges(body)
}

fn check_tags_and_accounts(body: &Body, direction: &str) -> Result<()> {
    for (field, most) in [("sourceTags", 30), ("targetTags", 256)] {
        let tags = body.list(field, "lowercase names", |tag| tag.parse::<ResourceName>().ok())?;
        body.ensure(tags.len() <= most, field, "There are too many tags.")?;
    }
    for field in ["sourceServiceAccounts", "targetServiceAccounts"] {
        let accounts = body.list(field, "email addresses", |account| account.contains('@').then_some(()))?;
        body.ensure(accounts.len() <= MAX_ACCOUNTS, field, "There can be at most 10 service accounts.")?;
        if body.has("sourceTags") || body.has("targetTags") {
            body.forbid(field, "Tags and service accounts cannot be mixed in one firewall rule.")?;
        }
    }
    if direction == "EGRESS" {
        for field in ["sourceTags", "sourceServiceAccounts"] {
            body.forbid(field, "Only an ingress rule can have it.")?;
        }
    }
    Ok(())
}

fn check_protocol(entry: &mut Body) -> Result<()> {
    let protocol = entry.text("IPProtocol")?.ok_or_else(|| entry.missing("IPProtocol"))?.to_ascii_lowercase();
    let has_ports = matches!(protocol.as_str(), "tcp" | "udp" | "sctp" | "6" | "17" | "132");
    let is_named = matches!(protocol.as_str(), "icmp" | "esp" | "ah" | "ipip" | "all");
    let is_known = has_ports || is_named || protocol.parse::<u8>().is_ok();
    entry.ensure(is_known, "IPProtocol", "Must be the name or number of a protocol.")?;
    entry.set("IPProtocol", protocol);
    let ports = ports(entry)?;
    entry.ensure(has_ports || ports.is_empty(), "ports", "Only TCP, UDP and SCTP have ports.")
}

fn check_ranges(body: &Body) -> Result<()> {
    let start =
        |text: &str| text.parse::<IpAddr>().or_else(|_| text.parse().map(|range: IpNet| range.addr())).ok();
    let mut is_ipv4 = None;
    for field in ["sourceRanges", "destinationRanges"] {
        let ranges = body.list(field, "CIDR ranges", start)?;
        body.ensure(ranges.len() <= MAX_RANGES, field, "There are too many ranges.")?;
        let one_family = ranges.iter().all(|ip| *is_ipv4.get_or_insert(ip.is_ipv4()) == ip.is_ipv4());
        body.ensure(one_family, field, "IPv4 and IPv6 cannot be mixed in one firewall rule.")?;
    }
    Ok(())
}
