//! Who relies on an address: the one answer, for a release, a delete and a sweep.

use super::Error;
use crate::compute::{self, Address, AddressService, Link, User, if_found};

/// Whoever has the address's IP, other than the forwarding rules that `is_own` accepts.
pub(crate) fn other_users(address: &Address, is_own: impl Fn(&Link) -> bool) -> Vec<User> {
    address.users.iter().filter(|user| !user.as_rule().is_some_and(&is_own)).cloned().collect()
}

/// The other load balancers that would lose their IP with the address: their forwarding rules or, while they are in
/// an edit and have none, the `borrowers` that record the address.
pub(crate) fn other_balancers<'a>(
    address: &Address,
    borrowers: impl IntoIterator<Item = &'a Link>,
    is_own: impl Fn(&Link) -> bool,
) -> Vec<User> {
    let mut users = other_users(address, &is_own);
    users.retain(|user| user.as_rule().is_some());
    if users.is_empty() {
        users.extend(borrowers.into_iter().filter(|link| !is_own(link)).cloned().map(User::Resource));
    }
    users
}

/// The users of an address that was just read. A rule that we `deleted` is either still named by mistake or has
/// been made again, so it is read too.
pub(crate) async fn remaining_users(
    cloud: &(impl AddressService + ?Sized),
    address: &Address,
    deleted: &[Link],
) -> compute::Result<Vec<User>> {
    let mut gone = Vec::new();
    for rule in address.users.iter().filter_map(User::as_rule).filter(|rule| deleted.contains(rule)) {
        if if_found(cloud.get_forwarding_rule(rule).await)?.is_none() {
            gone.push(rule);
        }
    }
    Ok(other_users(address, |rule| gone.contains(&rule)))
}

/// Refuses an address that anything but forwarding rules is using.
pub(crate) fn check_only_rules_use(address: &Address, is_own_hold: bool) -> Result<(), Error> {
    let users = other_users(address, |_| true);
    match address.ip {
        _ if users.is_empty() => Ok(()),
        Some(ip) if !is_own_hold => Err(Error::IpInUse { ip, users }),
        _ => Err(Error::HasUsers { address: address.link.clone(), users }),
    }
}
