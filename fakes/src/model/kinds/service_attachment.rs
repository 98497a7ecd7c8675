//! Service attachments.

use lbaddr::compute::{
    Consumer, ConsumerKind, ForwardingRule, IpFamily, Kind, Link, ServiceAttachment, Subnetwork,
};
use serde_json::Value;

use crate::{
    Quirk,
    error::{ApiError, Result},
    model::{Body, Record, body::resolve, context::Context, url},
};

const TARGET: &str = "targetService";
const SUBNETS: &str = "natSubnets";
const ACCEPTED: &str = "consumerAcceptLists";
const REJECTED: &str = "consumerRejectLists";

pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    let rule = check_target(context, body)?;
    check_subnets(context, body, rule)?;
    let is_lax = context.has(Quirk::LaxAttachmentSyntax);
    check_lists(body, is_lax)?;
    for flag in ["enableProxyProtocol", "reconcileConnections"] {
        body.set(flag, body.flag(flag)?);
    }
    body.ensure(
        !body.flag("enableProxyProtocol")? || rule.text("IPProtocol") == "TCP",
        "enableProxyProtocol",
        "The proxy protocol is only for TCP.",
    )?;
    let is_well_formed = |name: &str| (is_lax || name.ends_with('.')).then_some(());
    let domains = body.list("domainNames", "names that end with a dot", is_well_formed)?;
    body.ensure(domains.len() <= 1, "domainNames", "There can be at most one domain name.")?;
    let connected = context.current.map(|current| current.document["connectedEndpoints"].clone());
    body.set("connectedEndpoints", connected);
    Ok(())
}

fn check_target<'a>(context: &mut Context<'a>, body: &mut Body) -> Result<&'a Record> {
    body.set_default(TARGET, body.get("producerForwardingRule").clone());
    body.remove("producerForwardingRule");
    let link =
        body.link(TARGET, &[Kind::ForwardingRule], context.link)?.ok_or_else(|| body.missing(TARGET))?;
    let is_here = link.project() == context.link.project() && context.is_in_region(&link);
    body.ensure(is_here, TARGET, "The rule must be in the same project and region.")?;
    let rule = context.refer(&link)?;
    body.ensure(rule.text("loadBalancingScheme") == "INTERNAL", TARGET, "Must be an internal rule.")?;
    let is_l3_default = rule.text("IPProtocol") == "L3_DEFAULT";
    body.ensure(!is_l3_default, TARGET, "A rule for L3_DEFAULT cannot be published.")?;
    Ok(rule)
}

fn check_subnets(context: &mut Context, body: &mut Body, rule: &Record) -> Result<()> {
    let subnets =
        body.list(SUBNETS, "URLs of subnetworks", |text| resolve(text, &[Kind::Subnetwork], context.link))?;
    body.ensure(!subnets.is_empty(), SUBNETS, "This field must be set.")?;
    let ip = rule.typed::<ForwardingRule>().and_then(|rule| rule.ip);
    let family = ip.map_or(IpFamily::V4, IpFamily::of);
    for (index, link) in subnets.iter().enumerate() {
        body.ensure(!subnets[..index].contains(link), SUBNETS, "A subnetwork is given twice.")?;
        let subnet = context.refer(link)?;
        let fits = context.is_in_region(link)
            && subnet.text("network") == rule.text("network")
            && subnet.text("purpose") == "PRIVATE_SERVICE_CONNECT";
        body.ensure(
            fits,
            SUBNETS,
            "Each must have the purpose PRIVATE_SERVICE_CONNECT, in the rule's network and region.",
        )?;
        let range = subnet.typed::<Subnetwork>().and_then(|subnet| subnet.internal_range(family));
        body.ensure(range.is_some(), SUBNETS, "Each must have a range of the rule's IP version.")?;
        let mut users = context.world.store.referrers(link).map(|user| user.link());
        if let Some(other) =
            users.find(|user| *user.kind() == Kind::ServiceAttachment && *user != context.link)
        {
            return Err(ApiError::in_use(link, other));
        }
    }
    body.set(SUBNETS, subnets.iter().map(url).collect::<Vec<_>>());
    check_removed_subnets(context, &subnets, family)
}

/// A subnet cannot leave while an endpoint has one of its IPs.
fn check_removed_subnets(context: &Context, kept: &[Link], family: IpFamily) -> Result<()> {
    let Some(current) = context.current.and_then(Record::typed::<ServiceAttachment>) else { return Ok(()) };
    let taken = || current.connected_endpoints.iter().flat_map(|connected| &connected.nat_ips);
    for link in current.nat_subnets.iter().filter(|link| !kept.contains(link)) {
        let range =
            context.world.store.typed::<Subnetwork>(link).and_then(|subnet| subnet.internal_range(family));
        if range.is_some_and(|range| taken().any(|ip| range.contains(ip))) {
            return Err(ApiError::in_use(link, context.link));
        }
    }
    Ok(())
}

fn check_lists(body: &mut Body, may_repeat: bool) -> Result<()> {
    const PREFERENCE: &str = "connectionPreference";
    let preference = body.choice(PREFERENCE, &["ACCEPT_AUTOMATIC", "ACCEPT_MANUAL"])?;
    let is_manual = preference.ok_or_else(|| body.missing(PREFERENCE))? == "ACCEPT_MANUAL";
    body.ensure(
        is_manual || !body.has(ACCEPTED) && !body.has(REJECTED),
        PREFERENCE,
        "Only ACCEPT_MANUAL can have an accept list or a reject list.",
    )?;

    let mut entries = body.objects(ACCEPTED)?;
    let accepted = entries.iter_mut().map(check_accepted).collect::<Result<Vec<_>>>()?;
    let rejected = body.list(REJECTED, "projects, networks or endpoints", consumer)?;
    let all: Vec<&Consumer> = accepted.iter().chain(&rejected).collect();
    let is_one_kind = all.windows(2).all(|pair| pair[0].kind() == pair[1].kind());
    body.ensure(
        is_one_kind,
        ACCEPTED,
        "The lists must have only projects, only networks or only endpoints.",
    )?;
    let repeats = accepted.iter().enumerate().any(|(index, one)| accepted[..index].contains(one));
    body.ensure(may_repeat || !repeats, ACCEPTED, "A consumer is given twice.")?;
    body.set(ACCEPTED, entries);
    body.set(REJECTED, rejected.iter().map(spell).collect::<Vec<_>>());
    Ok(())
}

fn check_accepted(entry: &mut Body) -> Result<Consumer> {
    let fields = [
        ("projectIdOrNum", ConsumerKind::Project),
        ("networkUrl", ConsumerKind::Network),
        ("endpointUrl", ConsumerKind::Endpoint),
    ];
    let given: Vec<_> = fields.into_iter().filter(|(field, _)| entry.has(field)).collect();
    let [(field, kind)] = given[..] else {
        return Err(entry.invalid("projectIdOrNum", "An entry must name one project, network or endpoint."));
    };
    let named = entry.text(field)?.and_then(consumer).filter(|named| named.kind() == kind);
    let named = named.ok_or_else(|| entry.invalid(field, "It is malformed."))?;
    let most = if kind == ConsumerKind::Endpoint { 1 } else { u32::MAX };
    entry.number("connectionLimit", 0..=most.into())?;
    entry.set(field, spell(&named));
    Ok(named)
}

fn consumer(text: &str) -> Option<Consumer> {
    serde_json::from_value(text.into()).ok().filter(|consumer| !matches!(consumer, Consumer::Other(_)))
}

fn spell(consumer: &Consumer) -> Value {
    serde_json::json!(consumer)
}
