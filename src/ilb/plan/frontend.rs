//! Chooses the address of each family.

use std::{collections::BTreeSet, net::IpAddr};

use super::check_settled;
use crate::{
    address::{self, Holder, Marker, Source, Target, check_users},
    compute::{Address, AddressType, ForwardingRule, IpFamily, Kind, Link, Subnetwork, User},
    ilb::{
        Error, Spec,
        inventory::{Current, View},
        names::FAMILIES,
        step::range_of,
    },
};

/// One family that the balancer is to serve.
pub(super) struct Front<'a> {
    pub family: IpFamily,
    pub current: Option<Current<'a>>,
    /// As it exists, or as it is to be inserted.
    pub address: Address,
    pub is_new: bool,
    pub is_own: bool,
}

impl Front<'_> {
    /// The IP that it leaves, if it moves.
    pub(super) fn leaves(&self) -> Option<IpAddr> {
        self.current
            .filter(|current| !is_at(&self.address, current.ip, current.subnet))
            .map(|current| current.ip)
    }
}

fn is_at(address: &Address, ip: IpAddr, subnet: Option<&Link>) -> bool {
    address.ip == Some(ip) && address.subnetwork.as_ref() == subnet
}

/// Whether `rule` serves on `address`.
pub(super) fn serves_on(rule: &ForwardingRule, address: &Address) -> bool {
    rule.ip.is_some_and(|ip| is_at(address, ip, rule.subnetwork.as_ref()))
}

pub(super) fn choose<'a>(view: &View<'a>, spec: &Spec, subnet: &Subnetwork) -> Result<Vec<Front<'a>>, Error> {
    let named = named_addresses(view, spec)?;
    let mut families = spec.families.clone();
    if families.is_empty() {
        families.extend(FAMILIES.into_iter().filter(|family| view.current(*family).is_some()));
        families.extend(spec.ips.iter().chain(&spec.last_known_ips).copied().map(IpFamily::of));
        families.extend(named.iter().map(|address| address.family()));
    }
    if families.is_empty() {
        families.insert(view.hold.map_or(IpFamily::V4, Address::family));
    }
    let choose = |family| {
        let named = named.iter().copied().find(|address| address.family() == family);
        choose_one(view, spec, subnet, family, named)
    };
    families.into_iter().map(choose).collect()
}

fn named_addresses<'a>(view: &View<'a>, spec: &Spec) -> Result<Vec<&'a Address>, Error> {
    let mut families = BTreeSet::new();
    let find = |name| {
        let address: &Address = view.inventory.require(&view.identity.region.link(Kind::Address, name))?;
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

fn choose_one<'a>(
    view: &View<'a>,
    spec: &Spec,
    subnet: &Subnetwork,
    family: IpFamily,
    named: Option<&'a Address>,
) -> Result<Front<'a>, Error> {
    let current = view.current(family);
    let of_family = |ips: &BTreeSet<IpAddr>| ips.iter().copied().find(|ip| IpFamily::of(*ip) == family);
    // Naming a subnet that cannot have the last known IP is asking for another.
    let may_stay =
        |ip: &IpAddr| spec.subnet.is_none() || subnet.internal_range(family).is_some_and(|r| r.contains(ip));
    let kept = match current {
        Some(current) => (current.subnet == Some(&subnet.link)).then_some(current.ip),
        None => of_family(&spec.last_known_ips).filter(may_stay),
    };
    let mut target = Target {
        ip: named.map_or(of_family(&spec.ips).or(kept), |address| address.ip),
        subnet: Some(subnet.link.clone()),
        address_type: AddressType::Internal,
        family,
        shared: false,
        tier: None,
    };

    if let Some(address) =
        named.map_or_else(|| find_existing(view, &target, current), |named| Ok(Some(named)))?
    {
        check_settled(address)?;
        target.as_wanted().validate(address, false)?;
        check_users(address, false)?;
        let is_own = view.owns(&address.link);
        return Ok(Front { family, current, address: address.clone(), is_new: false, is_own });
    }
    target.check_range(subnet)?;
    // Sharing cannot be added later, but an IP that our rule is using can only be promoted without it.
    let in_use =
        |ip| view.all::<ForwardingRule>().any(|rule| rule.ip == Some(ip) && rule.subnetwork == target.subnet);
    target.shared = family == IpFamily::V4 && !target.ip.is_some_and(in_use);
    let address = target.address(free_name(view, &target, current)?, &view.marker());
    Ok(Front { family, current, address, is_new: true, is_own: true })
}

/// The reservation that the target should be served from, if there is one.
fn find_existing<'a>(
    view: &View<'a>,
    target: &Target,
    current: Option<Current<'a>>,
) -> Result<Option<&'a Address>, Error> {
    let wanted = target.as_wanted();
    let hold = view.hold.filter(|_| current.is_none() || target.ip.is_some());
    let mut at_hand = current.and_then(|current| current.address).into_iter().chain(view.all()).chain(hold);
    if let Some(address) = at_hand.find(|address| wanted.staleness(address).is_none()) {
        return Ok(Some(address));
    }
    let others = target.ip.into_iter().flat_map(|ip| view.inventory.with_ip::<Address>(ip));
    let others: Vec<&Address> = others.filter(|address| !view.owns(&address.link)).collect();
    Ok(match target.source(view.identity, &others)? {
        Source::Borrow(address) => Some(address),
        Source::Unreserved => None,
    })
}

fn free_name(view: &View<'_>, target: &Target, current: Option<Current<'_>>) -> Result<Link, Error> {
    for link in view.names.addresses(target.family) {
        let Some(taken) = view.inventory.get::<Address>(&link) else { return Ok(link) };
        if view.owns(&link) && is_abandoned(view, taken) {
            return Ok(link);
        }
        // Only a change of IP may step around a name. A new balancer would hide a mistake by doing so.
        if current.is_none() && !view.owns(&link) {
            if view.hold.is_some_and(|hold| hold.link == link) {
                target.as_wanted().validate(taken, true)?;
            }
            let holder = Holder::of(Marker::parse(&taken.description).as_ref());
            return Err(Error::NotOurs { resource: link, holder });
        }
    }
    let reason =
        "unfinished changes of IP have taken all its names; apply once with the current IP to free them";
    Err(Error::unusable(&view.identity.link(Kind::Address), reason))
}

/// Whether an address of ours can be deleted at once: nothing serves on it, lets it in or relies on it.
pub(super) fn is_abandoned(view: &View<'_>, address: &Address) -> bool {
    let is_let_in = |ip| view.firewalls().any(|firewall| firewall.destination_ranges.contains(&range_of(ip)));
    !view.is_current(address)
        && !view.all::<ForwardingRule>().any(|rule| serves_on(rule, address))
        && !address.ip.is_some_and(is_let_in)
        && view.tenants(address).is_empty()
}

/// Refuses an IP that others are using, as if an insert had found that out.
pub(super) fn in_use(ip: IpAddr, rules: &[&ForwardingRule]) -> Error {
    let users = rules.iter().map(|rule| User::Resource(rule.link.clone())).collect();
    address::Error::IpInUse { ip, users }.into()
}
