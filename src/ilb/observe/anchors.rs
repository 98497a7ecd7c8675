//! Which resources carry the lock of a request. No I/O.

use std::collections::BTreeSet;

use super::snapshot::Snapshot;
use crate::{
    address::{Marker, lock::Anchor},
    compute::{Address, Kind, Link, Typed},
    ilb::model::{FAMILIES, Intent, Request},
};

/// The addresses of lbaddr's that the balancer has or asks for, so that balancers on one address take turns too. The
/// user's are never written, so a balancer on one is locked by its forwarding rules; so is one that changes hands.
///
/// `listed` was read before `snapshot`.
pub(crate) fn anchors(request: &Request<'_>, snapshot: &Snapshot, listed: &Snapshot) -> Vec<Anchor> {
    if !request.takes_a_lock() {
        return Vec::new();
    }
    let (owned, region) = (snapshot.owned_for(request), &snapshot.region);
    let mut parts: BTreeSet<Link> = owned.parts.iter().map(|part| part.link().clone()).collect();
    if request.is_delete() {
        parts.extend(
            snapshot.owned_before_letting_go(&request.identity).parts.iter().map(|part| part.link().clone()),
        );
    }
    let current: Vec<&Address> =
        FAMILIES.into_iter().filter_map(|family| owned.current(family)?.address).collect();
    let mut used = current.clone();
    if let Intent::Release(_) = request.intent {
        used.extend(
            [&request.identity.name, &request.identity.second_name()]
                .into_iter()
                .filter_map(|name| snapshot.address(name)),
        );
    }
    if let Some(spec) = request.spec() {
        let subnet = owned.subnet_for(request);
        let with_ip = request.named_ips().flat_map(|ip| snapshot.with_ip::<Address>(ip));
        used.extend(with_ip.filter(|address| address.subnetwork == subnet));
        used.extend(spec.addresses.iter().filter_map(|name| snapshot.address(name)));
        if current.is_empty() {
            used.extend(owned.hold);
        }
        // While another run is taking them, they may not look as if they could be ours.
        if !owned.is_built() {
            parts.extend(spec.adopt.iter().map(|name| region.link(Kind::ForwardingRule, name)));
            parts.extend(
                spec.moved_from()
                    .into_iter()
                    .flat_map(|name| snapshot.marked_as(name))
                    .map(|(link, _)| link.clone()),
            );
        }
    }
    let may_write = |address: &Address| {
        parts.contains(&address.link) || Marker::parse_lbaddrs(&address.description).is_some()
    };
    let needs_rules = !current.iter().any(|address| may_write(address)) || !owned.transfer().parts.is_empty();
    let used = used.into_iter().filter(|address| may_write(address)).map(|address| &address.link);

    let mut anchors = Vec::new();
    for link in BTreeSet::from_iter(used.chain(&parts)) {
        let Some(mut anchor) = snapshot.anchor(link) else { continue };
        let is_address = snapshot.resource(link).and_then(Address::of).is_some();
        if is_address || needs_rules || anchor.lease.tenure.is_some() {
            anchor.is_quiet = listed.anchor(link).is_some_and(|before| before == anchor);
            anchors.push(anchor);
        }
    }
    anchors
}
