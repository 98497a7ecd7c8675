//! The address of each family. Which one it is, is the address module's decision.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    address::{
        self, Candidates, Choice, HOLDER_LABEL, Holder, Marker, NO_HOLDER, Owner, Pool, Requester, Target,
        Wanted, choose, is_shared_with, share_labels, unused_since,
    },
    compute::{Address, AddressType, ForwardingRule, IpFamily, Kind, Labels, Link, Subnetwork, ingress},
    ilb::{
        Error,
        model::{FAMILIES, HeldBy},
        observe::{Current, Owned},
        spec::{Maker, RETAIN_LABEL, Spec},
    },
};

/// One family that the balancer is to serve.
pub(crate) struct DesiredAddress<'a> {
    pub family: IpFamily,
    pub current: Option<Current<'a>>,
    /// As it exists, or as it is to be inserted.
    pub address: Address,
    pub is_new: bool,
    pub is_own: bool,
    pub pool: Option<Pool>,
    /// What its labels should be, if it is our own.
    pub labels: Labels,
}

impl DesiredAddress<'_> {
    /// The IP that it leaves, if it moves.
    pub(crate) fn leaves(&self) -> Option<IpAddr> {
        self.current
            .filter(|current| !is_at(&self.address, current.ip, current.subnet))
            .map(|current| current.ip)
    }
}

fn is_at(address: &Address, ip: IpAddr, subnet: Option<&Link>) -> bool {
    address.ip == Some(ip) && address.subnetwork.as_ref() == subnet
}

/// Whether `rule` serves on `address`.
pub(crate) fn serves_on(rule: &ForwardingRule, address: &Address) -> bool {
    rule.ip.is_some_and(|ip| is_at(address, ip, rule.subnetwork.as_ref()))
}

pub(super) fn frontends<'a>(
    owned: &Owned<'a>,
    spec: &Spec,
    subnet: &Subnetwork,
) -> Result<Vec<DesiredAddress<'a>>, Error> {
    let named = named_addresses(owned, spec)?;
    let mut families = spec.families.clone();
    if families.is_empty() {
        families.extend(FAMILIES.into_iter().filter(|family| owned.ip(*family).is_some()));
        families.extend(spec.ips.iter().chain(&spec.last_known_ips).copied().map(IpFamily::of));
        families.extend(named.iter().map(|address| address.family()));
    }
    if families.is_empty() {
        let of_pool = Pool::union(&spec.pools).map_or(IpFamily::V4, |pool| pool.default_family());
        families.insert(owned.hold.map_or(of_pool, Address::family));
    }
    let of_family = |family| {
        let named = named.iter().copied().find(|address| address.family() == family);
        frontend(owned, spec, subnet, family, named)
    };
    families.into_iter().map(of_family).collect()
}

fn named_addresses<'a>(owned: &Owned<'a>, spec: &Spec) -> Result<Vec<&'a Address>, Error> {
    let mut families = BTreeSet::new();
    let find = |name| {
        let address: &Address = owned.snapshot.require(&owned.identity.region.link(Kind::Address, name))?;
        let family = address.family();
        if !families.insert(family) {
            return Err(Error::unusable(&address.link, format!("another {family} address is named too")));
        }
        if !spec.families.is_empty() && !spec.families.contains(&family) {
            return Err(Error::unusable(
                &address.link,
                format!("it is {family}, which `ipFamilies` leaves out"),
            ));
        }
        if Marker::parse(&address.description).is_some_and(|marker| marker.second_name_of.is_some()) {
            return Err(Error::unusable(&address.link, "it is the passing second name of a hold"));
        }
        Ok(address)
    };
    spec.addresses.iter().map(find).collect()
}

fn frontend<'a>(
    owned: &Owned<'a>,
    spec: &Spec,
    subnet: &Subnetwork,
    family: IpFamily,
    named: Option<&'a Address>,
) -> Result<DesiredAddress<'a>, Error> {
    let current = owned.current(family);
    let of_family = |ips: &BTreeSet<IpAddr>| ips.iter().copied().find(|ip| IpFamily::of(*ip) == family);
    let is_in_subnet = |ip: &IpAddr| subnet.internal_range(family).is_some_and(|range| range.contains(ip));
    // Naming a subnet that cannot have the last known IP is asking for another.
    let may_stay = |ip: &IpAddr| spec.subnet.is_none() || is_in_subnet(ip);
    let kept = match current {
        Some(current) => (current.subnet == Some(&subnet.link)).then_some(current.ip),
        None => of_family(&spec.last_known_ips).filter(may_stay).or_else(|| {
            let (ip, network) = owned.remembered_ip(family)?;
            (subnet.network.as_ref() == Some(network) && is_in_subnet(&ip)).then_some(ip)
        }),
    };
    let ip = named.map_or(of_family(&spec.ips).or(kept), |address| address.ip);
    let wanted = Wanted {
        ip,
        subnet: Some(subnet.link.clone()),
        address_type: Some(AddressType::Internal),
        family: Some(family),
        pool: Pool::union(&spec.pools),
        ..Wanted::default()
    };
    let hold = if current.is_none() || ip.is_some() { owned.hold } else { None };
    let with_ip = ip.into_iter().flat_map(|ip| owned.snapshot.with_ip::<Address>(ip));
    let with_ip: Vec<&Address> = with_ip.filter(|address| !owned.owns(&address.link)).collect();
    let shared_with_us = with_ip.iter().copied().find(|address| {
        let is_abandoned = address.labels.get(HOLDER_LABEL).is_some_and(|holder| holder == NO_HOLDER);
        let is_left_by_adopted = is_abandoned && !spec.adopt.is_empty();
        address.subnetwork == wanted.subnet
            && (is_left_by_adopted || is_shared_with(address, owned.identity.owner.as_str()))
    });
    let candidates = Candidates {
        named: named.or(shared_with_us),
        own: current.and_then(|current| current.address).into_iter().chain(owned.all()).chain(hold).collect(),
        with_ip,
        subnet: Some(subnet),
        is_serving: owned
            .all::<ForwardingRule>()
            .any(|rule| ip.is_some() && (rule.ip, &rule.subnetwork) == (ip, &wanted.subnet)),
        has_ip: ip == kept,
        ..Candidates::default()
    };
    let choice = choose(owned.identity, Requester::Balancer, &wanted, &candidates);
    let (address, is_new) = match choice.map_err(|error| explain_rename(owned, spec, error))? {
        Choice::Keep(address) | Choice::Borrow(address) => (address.clone(), false),
        Choice::Promote(mut target) | Choice::Reserve(mut target) => {
            target.shared &= spec.shares_address();
            (target.address(free_name(owned, &target, current)?, &owned.marker()), true)
        }
    };
    let mut labels = spec.labels.clone();
    labels.extend(share_labels(spec.share_with.iter().map(Owner::as_str)));
    if spec.retain_address {
        labels.insert(RETAIN_LABEL.into(), "true".into());
    }
    Ok(DesiredAddress {
        family,
        current,
        is_own: is_new || owned.owns(&address.link),
        address,
        is_new,
        pool: wanted.pool,
        labels,
    })
}

/// A new entry that names the IP of its owner's balancer is most likely that one, renamed.
fn explain_rename(owned: &Owned<'_>, spec: &Spec, error: address::Error) -> Error {
    if let address::Error::Taken { ip, address, .. } = &error
        && (spec.origin.0, owned.is_built()) == (Maker::File, false)
        && let Some(taken) = owned.snapshot.resource(address)
        && let Some(marker) = Marker::parse(taken.description())
        && marker.owner() == Some(owned.identity.owner.as_str())
        && let Some(first_name) = marker.balancer_in(&owned.identity.region)
        && let Some(balancer) = HeldBy::of(taken).map_or(Some(first_name.clone()), |holder| holder.name())
    {
        return Error::IpOfAnother { ip: *ip, address: address.clone(), balancer };
    }
    error.into()
}

fn free_name(owned: &Owned<'_>, target: &Target, current: Option<Current<'_>>) -> Result<Link, Error> {
    for link in owned.names.addresses(target.family) {
        let Some(taken) = owned.snapshot.get::<Address>(&link) else { return Ok(link) };
        if owned.owns(&link) && is_abandoned(owned, taken) && unused_since(taken).is_none() {
            return Ok(link);
        }
        // Only a change of IP may step around a name. A new balancer would hide a mistake by doing so.
        if current.is_none() && !owned.owns(&link) {
            if owned.hold.is_some_and(|hold| hold.link == link) {
                target.as_wanted().validate(taken, true)?;
            }
            let holder = Holder::of(Marker::parse(&taken.description).as_ref());
            return Err(Error::NotOurs { resource: link, holder });
        }
    }
    // With no other name left, the address that has waited longest for its release goes now.
    let waiting =
        owned.all::<Address>().filter(|own| own.family() == target.family && is_abandoned(owned, own));
    let named = waiting.filter(|own| owned.names.addresses(target.family).any(|link| link == own.link));
    if let Some(oldest) = named.min_by_key(|own| unused_since(own)) {
        return Ok(oldest.link.clone());
    }
    let reason =
        "unfinished changes of IP have taken all its names; apply once with the current IP to free them";
    Err(Error::unusable(&owned.identity.link(Kind::Address), reason))
}

/// Whether an address of ours can be deleted at once: nothing serves on it, lets it in or relies on it.
pub(crate) fn is_abandoned(owned: &Owned<'_>, address: &Address) -> bool {
    let is_let_in =
        |ip| owned.firewalls().any(|firewall| firewall.destination_ranges.contains(&ingress::only(ip)));
    !owned.is_current(address)
        && !owned.all::<ForwardingRule>().any(|rule| serves_on(rule, address))
        && !address.ip.is_some_and(is_let_in)
        && owned.dependents(address).is_empty()
}
