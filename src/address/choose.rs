//! Keep, borrow, promote, reserve or refuse: the one decision, for holds and for load balancers. No I/O.

use super::{Error, Holder, Identity, Mismatch, Standing, Target, Wanted, users::check_only_rules_use};
use crate::compute::{Address, AddressStatus, IpFamily, Subnetwork};

/// Who needs the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Requester {
    Hold,
    /// It takes any address that fits, and has a new one shared where that is possible.
    Balancer,
}

/// What is known of the cloud. More can be read, and the choice made again, until it needs no insert.
#[derive(Clone, Default)]
pub(crate) struct Candidates<'a> {
    /// An address that was asked for by name. It is used or refused.
    pub named: Option<&'a Address>,
    /// The requester's own, best first.
    pub own: Vec<&'a Address>,
    /// The address whose subnet, type and family stay unless others are asked for.
    pub current: Option<&'a Address>,
    /// Others' addresses that have the wanted IP, in any VPC.
    pub with_ip: Vec<&'a Address>,
    /// The target's subnet.
    pub subnet: Option<&'a Subnetwork>,
    /// Whether a forwarding rule of the requester serves on the wanted IP.
    pub is_serving: bool,
    /// Whether the wanted IP is the one that the requester has, or last had. No pool takes that away.
    pub has_ip: bool,
}

pub(crate) enum Choice<'a> {
    /// One of the requester's own fits.
    Keep(&'a Address),
    /// Someone else's fits, and is used unchanged.
    Borrow(&'a Address),
    /// The IP is in use with no reservation, and can only be reserved unshared.
    Promote(Target),
    Reserve(Target),
}

pub(crate) fn choose<'a>(
    identity: &Identity,
    requester: Requester,
    wanted: &Wanted,
    candidates: &Candidates<'a>,
) -> Result<Choice<'a>, Error> {
    let check = |address: &'a Address, is_own_hold| {
        check_settled(address)?;
        wanted.validate(address, is_own_hold)?;
        check_only_rules_use(address, is_own_hold).map(|()| address)
    };
    let check_pool = || match (wanted.ip, &wanted.pool) {
        (Some(ip), Some(pool)) if !candidates.has_ip && !pool.contains(ip) => {
            Err(Error::OutsidePool { ip, pool: pool.clone() })
        }
        _ => Ok(()),
    };
    if let Some(named) = candidates.named {
        return check_pool().and_then(|()| check(named, false)).map(Choice::Borrow);
    }
    if let Some(own) = candidates.own.iter().find(|own| wanted.staleness(own).is_none()) {
        return check(own, requester == Requester::Hold).map(Choice::Keep);
    }
    check_pool()?;
    let mut target = wanted.resolve(&identity.region, candidates.current)?;
    if let Some(reservation) = users_reservation(identity, &target, &candidates.with_ip)? {
        return check(reservation, false).map(Choice::Borrow);
    }
    candidates.subnet.map_or(Ok(()), |subnet| target.check_range(subnet))?;
    if candidates.is_serving {
        return Ok(Choice::Promote(target));
    }
    // Sharing cannot be added later.
    target.shared |= requester == Requester::Balancer && target.family == IpFamily::V4;
    Ok(Choice::Reserve(target))
}

/// One in another subnet is passed over: if our subnet contains the IP, that one is in another VPC.
fn users_reservation<'a>(
    identity: &Identity,
    target: &Target,
    with_ip: &[&'a Address],
) -> Result<Option<&'a Address>, Error> {
    let (Some(ip), wanted) = (target.ip, target.as_wanted()) else { return Ok(None) };
    if let Some(fitting) = with_ip.iter().find(|address| wanted.staleness(address).is_none()) {
        return match identity.standing(fitting) {
            Standing::Foreign(holder @ Holder::Marked { .. }) => {
                Err(Error::Taken { ip, address: fitting.link.clone(), holder })
            }
            _ => Ok(Some(fitting)),
        };
    }
    let expected = &target.address_type;
    match with_ip.iter().find(|address| address.effective_type() != *expected) {
        Some(other) => {
            let mismatch = Mismatch::Type { expected: expected.clone(), actual: other.effective_type() };
            Err(Error::Mismatch { address: other.link.clone(), mismatch })
        }
        None => Ok(None),
    }
}

/// Whether the address's insert is still running. It may yet fail, so its IP must not be reported.
pub(crate) fn is_unsettled(address: &Address) -> bool {
    address.status == Some(AddressStatus::Reserving) || address.ip.is_none()
}

pub(crate) fn check_settled(address: &Address) -> Result<(), Error> {
    if is_unsettled(address) { Err(Error::still_reserving(&address.link)) } else { Ok(()) }
}
