//! The rules of each kind of resource.

mod address;
mod backend_policy;
pub(super) mod backend_service;
mod consumer_rule;
mod firewall;
mod forwarding_rule;
pub(super) mod group;
mod health_check;
pub(super) mod instance;
pub(super) mod labels;
mod network;
mod route;
mod service_attachment;

use std::{cmp::Reverse, net::IpAddr};

use lbaddr::compute::{IpFamily, Kind, Link, PortRange, Scope};

use super::{Action, Body, context::Context};
use crate::{
    Quirk,
    error::{ApiError, Result},
};

/// Whether the fake has resources of `kind` in `scope`.
pub(crate) fn lives_in(kind: &Kind, scope: &Scope) -> bool {
    use Kind::*;
    match scope {
        Scope::Global => matches!(kind, Firewall | Network | HealthCheck | Route),
        Scope::Region(_) => {
            matches!(
                kind,
                Address
                    | ForwardingRule
                    | BackendService
                    | HealthCheck
                    | InstanceGroup
                    | Subnetwork
                    | ServiceAttachment
            )
        }
        Scope::Zone(_) => matches!(kind, EndpointGroup | InstanceGroup | Instance),
    }
}

/// Whether a path may have a resource's id in place of its name.
pub(crate) fn takes_ids(kind: &Kind) -> bool {
    use Kind::*;
    matches!(
        kind,
        Address | ForwardingRule | BackendService | HealthCheck | Firewall | Route | ServiceAttachment
    )
}

/// What follows `compute#` in a resource's `kind`.
pub(crate) fn schema_name(kind: &Kind) -> &str {
    if *kind == Kind::Address { "address" } else { kind.as_str().trim_end_matches('s') }
}

pub(super) fn offers(link: &Link, action: Action) -> bool {
    use Kind::*;
    lives_in(link.kind(), link.scope())
        && match action {
            Action::Insert | Action::Delete => true,
            Action::Patch => matches!(
                link.kind(),
                ForwardingRule | BackendService | HealthCheck | Firewall | ServiceAttachment
            ),
            Action::Put => matches!(link.kind(), BackendService | HealthCheck | Firewall),
            Action::SetLabels => matches!(link.kind(), Address | ForwardingRule),
            Action::Attach | Action::Detach => *link.kind() == EndpointGroup,
            // A regional group is a managed one, whose manager picks its VMs.
            Action::AddInstances | Action::RemoveInstances => {
                *link.kind() == InstanceGroup && matches!(link.scope(), Scope::Zone(_))
            }
            Action::SetTags => *link.kind() == Instance,
        }
}

/// The fields that an update may not change.
pub(super) fn fixed_fields(kind: &Kind) -> &'static [&'static str] {
    match kind {
        Kind::ForwardingRule => forwarding_rule::FIXED,
        Kind::BackendService => &["loadBalancingScheme", "network"],
        Kind::Firewall => &["direction", "network"],
        Kind::ServiceAttachment => &["domainNames"],
        _ => &[],
    }
}

/// The policies that a PUT merges into, and so keeps if it leaves them out.
pub(super) fn kept_by_put(context: &Context) -> &'static [&'static str] {
    match context.link.kind() {
        Kind::BackendService if context.has(Quirk::PutKeepsEveryPolicy) => &[
            "connectionDraining",
            "connectionTrackingPolicy",
            "failoverPolicy",
            "localityLbPolicy",
            "logConfig",
            "networkPassThroughLbTrafficPolicy",
            "subsetting",
        ],
        Kind::BackendService => &["connectionDraining", "subsetting"],
        _ => &[],
    }
}

/// Checks the body of an insert, or the result of an update, and fills in its defaults.
pub(super) fn check(context: &mut Context, body: &mut Body) -> Result<()> {
    match context.link.kind() {
        Kind::Address => address::check(context, body),
        Kind::ForwardingRule if context.world.takes_consumer_rules && body.has("target") => {
            consumer_rule::check(context, body)
        }
        Kind::ForwardingRule => forwarding_rule::check(context, body),
        Kind::BackendService => backend_service::check(context, body),
        Kind::HealthCheck => health_check::check(body),
        Kind::Firewall => firewall::check(context, body),
        Kind::EndpointGroup => group::check_endpoint_group(context, body),
        Kind::InstanceGroup => group::check_instance_group(context, body),
        Kind::Instance => instance::check(context, body),
        Kind::Network => network::check_network(body),
        Kind::Subnetwork => network::check_subnet(context, body),
        Kind::Route => route::check(context, body),
        Kind::ServiceAttachment => service_attachment::check(context, body),
        _ => Err(ApiError::not_found(context.link)),
    }
}

/// The family of an address or a rule, from its IP and its `ipVersion`, which must agree.
fn family(body: &Body, ip: Option<IpAddr>) -> Result<IpFamily> {
    let version = body.choice("ipVersion", &["IPV4", "IPV6"])?;
    let stated = version.map(|version| if version == "IPV6" { IpFamily::V6 } else { IpFamily::V4 });
    let family = ip.map(IpFamily::of).or(stated).unwrap_or(IpFamily::V4);
    body.ensure(
        stated.is_none_or(|stated| stated == family),
        "ipVersion",
        "It does not match the IP address.",
    )?;
    Ok(family)
}

/// The `networkTier` that was asked for, or else the project's default.
fn tier(context: &Context, body: &mut Body) -> Result<&'static str> {
    let is_standard = context.has(Quirk::StandardTierByDefault);
    body.choice_or_first(
        "networkTier",
        if is_standard { &["STANDARD", "PREMIUM"] } else { &["PREMIUM", "STANDARD"] },
    )
}

/// Reads `ports`. The API need not keep their order, so they go back from the highest to the lowest.
fn ports(body: &mut Body) -> Result<Vec<PortRange>> {
    let mut ports: Vec<PortRange> =
        body.list("ports", "ports or ranges of ports", |text| text.parse().ok())?;
    ports.sort_by_key(|port| Reverse(*port));
    body.set("ports", ports.iter().map(ToString::to_string).collect::<Vec<_>>());
    Ok(ports)
}
