//! What a balancer may not do on an address that others have a say in.

use super::{
    change::{Change, Changes, Purpose},
    desired::{Desired, DesiredAddress, rules_on},
};
use crate::{
    address::{Marker, is_shared_with},
    compute::{Firewall, Link, Resource, Typed, ingress},
    ilb::{
        Error,
        model::{HeldBy, Names},
        observe::{Lookup, Need, Owned},
        spec::{Maker, PortSet, Protocol, Spec},
    },
};

pub(super) fn check(
    changes: &Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    maker: Maker,
    desired: &Desired<'_>,
) -> Result<(), Error> {
    // Where a rule forwards the new port already, only the firewall changes.
    let may_add_a_port =
        changes.any(|change| change.purpose == Purpose::CreateRule || admits_a_new_port(change));
    for frontend in desired.frontends.iter().filter(|frontend| !frontend.is_new) {
        if !frontend.is_own {
            check_shared(lookup, owned, frontend)?;
        }
        // For the controller, each look would be a listing of its own.
        if may_add_a_port && (!frontend.is_own || maker != Maker::Controller) {
            check_not_closed(lookup, owned, spec, desired, frontend)?;
        }
    }
    Ok(())
}

fn admits_a_new_port(change: &Change) -> bool {
    let [from, to] = [&change.from, &change.to].map(|rule| rule.as_ref().and_then(Firewall::of));
    let Some(to) = to else { return false };
    let gains = |protocol: Protocol| {
        let ports = |rule| PortSet::of_firewall(rule, protocol.as_str());
        !ports(to).without(&from.map(ports).unwrap_or_default()).is_empty()
    };
    ingress::admits_clients(to) && Protocol::ALL.into_iter().any(gains)
}

/// Another owner's address needs that owner's word. A guest that is there already stays.
fn check_shared(lookup: &Lookup<'_>, owned: &Owned<'_>, frontend: &DesiredAddress<'_>) -> Result<(), Error> {
    let (address, guest) = (&frontend.address, &owned.identity.owner);
    if owned.is_current(address)
        || !rules_on(owned, address).own.is_empty()
        || is_shared_with(address, guest.as_str())
    {
        return Ok(());
    }
    let resource = Resource::from(address.clone());
    let marked = match HeldBy::of(&resource) {
        None => &resource,
        Some(holder) if holder == HeldBy::nobody() => return Ok(()),
        // It has changed hands, so the record of its holder tells the owner.
        Some(_) if !lookup.require([Need::ClaimantsOf(address.link.name().clone())])? => return Ok(()),
        Some(_) => {
            owned.snapshot.claimants(&resource).find(|check| HeldBy::of(check).is_none()).unwrap_or(&resource)
        }
    };
    match Marker::parse(marked.description()).as_ref().and_then(Marker::owner) {
        Some(owner) if owner != guest.as_str() => {
            Err(Error::NotShared { address: address.link.clone(), owner: owner.into(), guest: guest.clone() })
        }
        _ => Ok(()),
    }
}

/// A neighbour in an unfinished edit may still deny ports that it has no rule for.
fn check_not_closed(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    desired: &Desired<'_>,
    frontend: &DesiredAddress<'_>,
) -> Result<(), Error> {
    let Some(ip) = frontend.address.ip else { return Ok(()) };
    let closes_a_port = |rule: &Firewall| {
        let denied = |protocol: Protocol| PortSet::of_firewall(rule, protocol.as_str());
        ingress::denies(rule)
            && !owned.owns(&rule.link)
            && Marker::parse_lbaddrs(&rule.description).is_some()
            && spec.ports.protocols().any(|protocol| !denied(protocol).and(&spec.listed(protocol)).is_empty())
    };
    let listed =
        lookup.firewalls(desired.network, ip).into_iter().flatten().filter(|rule| closes_a_port(rule));
    let mut suspects: Vec<Link> = listed.map(|rule| rule.link.clone()).collect();
    lookup.require(suspects.iter().cloned().map(Need::Get))?;
    // The listing may lag, and the names of the lender's are known.
    if !frontend.is_own
        && let Some(marker) = Marker::parse_lbaddrs(&frontend.address.description)
    {
        let region = &owned.identity.region;
        let balancer = marker.balancer_in(region).unwrap_or(frontend.address.link.name());
        suspects.extend(Names { region, balancer }.denials(desired.network.project(), frontend.family));
        lookup.has(suspects.iter().cloned().map(Need::Get));
    }
    for link in &suspects {
        let rule = owned.snapshot.get(link);
        if rule
            .is_some_and(|rule| closes_a_port(rule) && ingress::covers_destination(rule, desired.network, ip))
        {
            let reason = format!(
                "{} of another load balancer closes some of these ports; apply or delete that one first",
                link.describe()
            );
            return Err(Error::unusable(&frontend.address.link, reason));
        }
    }
    Ok(())
}
