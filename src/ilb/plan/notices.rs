//! What a plan is refused or warned for, because of what is around the balancer.

use std::collections::BTreeSet;

use super::{
    change::Changes,
    desired::{Desired, serves_on},
    teardown::check_unreferenced,
};
use crate::{
    compute::{ForwardingRule, Instance, IpFamily, IpProtocol, Kind, StackType, Typed},
    ilb::{
        Error, Warning,
        observe::{Lookup, Owned},
        spec::Spec,
    },
    text::listed,
};

/// Refuses to delete a rule that a route or a service attachment points at, or while that cannot be seen.
pub(super) fn check_referrers(
    changes: &Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
) -> Result<(), Error> {
    let deleted =
        changes.0.iter().filter(|change| change.to.is_none()).filter_map(|change| change.from.as_ref());
    for rule in deleted.filter_map(ForwardingRule::of) {
        check_unreferenced(&rule.link, lookup.strangers(owned, owned.snapshot.referrers_of(rule)))?;
        if let Some(error) = owned.snapshot.unlisted_referrers(rule).into_iter().next() {
            return Err(error);
        }
    }
    Ok(())
}

pub(super) fn warnings(
    owned: &Owned<'_>,
    spec: &Spec,
    desired: &Desired<'_>,
) -> impl Iterator<Item = Warning> {
    let texts = [
        shares_anothers_address(spec, desired),
        lacks_ipv6(owned, desired),
        keeps_sharing(spec, desired),
        loses_dns_name(owned, desired),
    ];
    texts
        .into_iter()
        .flatten()
        .chain(dropped_routes(owned, desired))
        .chain(outside_pool(desired))
        .map(Warning)
}

fn outside_pool(desired: &Desired<'_>) -> Vec<String> {
    let with_pool =
        desired.frontends.iter().filter_map(|frontend| frontend.address.ip.zip(frontend.pool.as_ref()));
    let outside = with_pool.filter(|(ip, pool)| !pool.contains(*ip));
    outside.map(|(ip, pool)| format!("{ip} is outside the pool {pool}, and stays")).collect()
}

fn shares_anothers_address(spec: &Spec, desired: &Desired<'_>) -> Option<String> {
    let address = &desired.frontends.iter().find(|frontend| !frontend.is_own)?.address.link;
    (!spec.share_with.is_empty()).then(|| {
        format!("`shareWith` does not reach {}, which is not this load balancer's", address.describe())
    })
}

fn lacks_ipv6(owned: &Owned<'_>, desired: &Desired<'_>) -> Option<String> {
    desired.frontends.iter().find(|frontend| frontend.family == IpFamily::V6)?;
    let has_ipv6 = |vm: &&Instance| {
        let mut here = vm
            .network_interfaces
            .iter()
            .filter(|interface| interface.network.as_ref() == Some(desired.network));
        here.any(|interface| interface.stack_type.as_ref().is_some_and(|stack| *stack != StackType::Ipv4Only))
    };
    let vms =
        desired.backends.groups.vms(owned.snapshot).filter_map(|vm| owned.snapshot.get::<Instance>(&vm));
    let names = listed(vms.filter(|vm| !has_ipv6(vm)).map(|vm| vm.link.describe()));
    (!names.is_empty()).then(|| format!("IPv6 traffic cannot reach a VM that has only IPv4: {names}"))
}

fn keeps_sharing(spec: &Spec, desired: &Desired<'_>) -> Option<String> {
    let address = &desired.frontends.iter().find(|frontend| frontend.family == IpFamily::V4)?.address;
    let state = if address.is_shared() { "shared" } else { "unshared" };
    (spec.frontend.shared_address? != address.is_shared()).then(|| {
        format!("{} stays {state}, since `sharedAddress` is only for a new address", address.link.describe())
    })
}

/// The name of the rule is a part of its DNS name.
fn loses_dns_name(owned: &Owned<'_>, desired: &Desired<'_>) -> Option<String> {
    let stays = |found: &&ForwardingRule| {
        desired
            .rules
            .iter()
            .any(|rule| (&rule.link, &rule.service_label) == (&found.link, &found.service_label))
    };
    let name = owned
        .all::<ForwardingRule>()
        .filter(|found| !stays(found))
        .find_map(|found| found.service_name.as_ref())?;
    Some(format!("the DNS name {name} goes away"))
}

/// The cloud takes such a route, and drops its packets without a word.
fn dropped_routes(owned: &Owned<'_>, desired: &Desired<'_>) -> BTreeSet<String> {
    let mut texts = BTreeSet::new();
    for rule in &desired.rules {
        let is_shared = desired
            .frontends
            .iter()
            .any(|frontend| serves_on(rule, &frontend.address) && frontend.address.is_shared());
        let cause = match rule.protocol {
            _ if is_shared => "the address is shared; it needs a new one, with `sharedAddress: false`",
            Some(IpProtocol::L3Default) => "the rule is for all protocols; leave out `allProtocols`",
            _ => continue,
        };
        let routes =
            owned.snapshot.referrers_of(rule).into_iter().filter(|referrer| *referrer.kind() == Kind::Route);
        texts.extend(
            routes.map(|route| format!("the traffic of {} is dropped, because {cause}", route.describe())),
        );
    }
    texts
}
