//! The two writes to an address, each followed through until its effect is known.

use tracing::info;

use super::{
    Error, check_settled,
    lock::Lease,
    users::{other_users, remaining_users},
};
use crate::{
    compute::{
        self, Address, AddressService, AddressType, ErrorKind, IPV6_PREFIX_LEN, Incarnation, IpFamily, Link,
        Region, User, if_found,
    },
    converge::when_settled,
    text::{first_few, listed},
};

/// How often a call is tried when giving up would leave someone else's IP reserved.
const ATTEMPTS: usize = 3;

/// Reserves `body`, and returns it as the cloud has it.
///
/// An insert silently promotes an IP that is in use. If anything but the rules in `may_use` turns out to
/// be using it, the insert is undone.
pub(crate) async fn reserve(
    cloud: &(impl AddressService + ?Sized),
    body: &Address,
    may_use: &[Link],
) -> Result<Address, Error> {
    confirm(cloud, body, insert(cloud, body).await, may_use).await
}

/// The same, but an IP that is refused as in use is not asked for again in the way that promotes it.
pub(super) async fn reserve_if_free(
    cloud: &(impl AddressService + ?Sized),
    body: &Address,
    may_use: &[Link],
) -> Result<Address, Error> {
    confirm(cloud, body, cloud.insert_address(body).await, may_use).await
}

async fn confirm(
    cloud: &(impl AddressService + ?Sized),
    body: &Address,
    inserted: compute::Result<Option<compute::ResourceId>>,
    may_use: &[Link],
) -> Result<Address, Error> {
    let link = &body.link;
    let refusal = match &inserted {
        Err(error) if !error.is_outcome_unknown() && error.kind() != ErrorKind::AlreadyExists => {
            return Err(Error::cloud("reserve", link, error.clone()));
        }
        inserted => inserted.as_ref().err(),
    };
    let raced =
        || compute::Error::new(ErrorKind::AlreadyExists, "another writer changed it at the same time");
    let Some(address) = read_back(cloud, link).await?.filter(|address| answers(address, body)) else {
        return Err(Error::cloud("reserve", link, refusal.cloned().unwrap_or_else(raced)));
    };

    // An IP that the cloud picked was free.
    let users = other_users(&address, |rule| may_use.contains(rule));
    let Some(ip) = body.ip.filter(|_| !users.is_empty()) else { return Ok(address) };
    // Another run has had its turn on the address since, and its rules rely on it.
    let was_locked = Lease::take_from(&mut address.labels.clone()).is_some();
    if was_locked && users.iter().all(|user| user.as_rule().is_some()) {
        return Err(Error::cloud("reserve", link, raced()));
    }
    let made_by_us = match inserted {
        Ok(id) => id.is_none() || address.id.is_none() || id == address.id,
        Err(error) => error.is_outcome_unknown(),
    };
    if made_by_us {
        info!(address = %link.name(), %ip, "the insert promoted an IP that others use; undoing it");
        if let Err(cause) = persist(|| Incarnation::new(link, address.id).delete_address(cloud)).await {
            return Err(Error::NotUndone { address: link.clone(), users, cause });
        }
    }
    Err(Error::IpInUse { ip, users })
}

/// Deletes an address. One that is already gone counts as deleted.
pub(crate) async fn delete(cloud: &(impl AddressService + ?Sized), seen: &Address) -> Result<(), Error> {
    let link = &seen.link;
    match Incarnation::new(link, seen.id).delete_address(cloud).await {
        Ok(()) => Ok(()),
        Err(error)
            if error.is_outcome_unknown() && matches!(if_found(cloud.get_address(link).await), Ok(None)) =>
        {
            Ok(())
        }
        Err(error) => Err(Error::cloud("delete", link, error)),
    }
}

/// Deletes a load balancer's address, unless it is no longer as it was `seen` or a forwarding rule has come to
/// serve on it. The cloud itself deletes an address that is in use.
pub(crate) async fn delete_if_unused(
    cloud: &(impl AddressService + ?Sized),
    seen: &Address,
    deleted_rules: &[Link],
) -> Result<(), Error> {
    let failed = |cause| Error::cloud("delete", &seen.link, cause);
    let Some(mut now) = if_found(cloud.get_address(&seen.link).await).map_err(failed)? else { return Ok(()) };
    Lease::take_from(&mut now.labels);
    if (now.id, &now.labels) != (seen.id, &seen.labels) {
        return Err(failed(compute::Error::new(
            ErrorKind::ConditionNotMet,
            "it has changed since it was read",
        )));
    }
    let mut users = remaining_users(cloud, &now, deleted_rules).await.map_err(failed)?;
    users.retain(|user| user.as_rule().is_some());
    if !users.is_empty() {
        return Err(failed(compute::Error::new(
            ErrorKind::InUse,
            format!("it is in use by {}", listed(users)),
        )));
    }
    delete(cloud, seen).await
}

/// Reserves again those of the `deleted` addresses that a forwarding rule began to use in the last moment. Returns each
/// of them with those rules.
pub(crate) async fn restore_if_used<'a>(
    cloud: &(impl AddressService + ?Sized),
    region: &Region,
    deleted: &[&'a Address],
) -> Result<Vec<(&'a Address, Vec<User>)>, Error> {
    let ips: Vec<_> = deleted.iter().filter_map(|address| address.ip).collect();
    let rules = match persist(|| cloud.rules_with_ips(region, &ips)).await {
        // Who may only hold addresses has seen their users just before.
        Err(cause) if cause.kind() == ErrorKind::Denied => Vec::new(),
        listed => listed.map_err(|cause| Error::Cloud {
            step: format!("check that nothing uses {}", first_few(ips.iter())),
            cause,
        })?,
    };
    let mut restored = Vec::new();
    for address in deleted {
        let on_it =
            rules.iter().filter(|rule| (rule.ip, &rule.subnetwork) == (address.ip, &address.subnetwork));
        let on_it: Vec<Link> = on_it.map(|rule| rule.link.clone()).collect();
        if on_it.is_empty() {
            continue;
        }
        let mut body = Address::clone(address);
        body.network_tier.take_if(|_| address.effective_type() == AddressType::Internal);
        match reserve(cloud, &body, &on_it).await {
            Ok(_) => restored.push((*address, on_it.into_iter().map(User::Resource).collect())),
            // Its next holder has reserved it already.
            Err(Error::Cloud { cause, .. })
                if matches!(cause.kind(), ErrorKind::IpInUse | ErrorKind::AlreadyExists) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(restored)
}

/// An IP in use needs another spelling of the insert, and only a refusal tells that it is in use.
async fn insert(
    cloud: &(impl AddressService + ?Sized),
    body: &Address,
) -> compute::Result<Option<compute::ResourceId>> {
    let error = match cloud.insert_address(body).await {
        Err(error) if body.ip.is_some() && !error.is_outcome_unknown() => error,
        inserted => return inserted,
    };
    let mut promotion = body.clone();
    match (body.family(), error.kind()) {
        (IpFamily::V4, ErrorKind::IpInUse) if body.is_shared() => promotion.purpose = None,
        (IpFamily::V6, ErrorKind::IpInUse | ErrorKind::Invalid | ErrorKind::ConditionNotMet) => {
            promotion.ip_version = None;
            promotion.prefix_length = Some(IPV6_PREFIX_LEN);
            promotion.subnetwork.take_if(|_| body.effective_type() != AddressType::Internal);
        }
        _ => return Err(error),
    }
    cloud.insert_address(&promotion).await
}

/// Whether `address` is what an insert of `body` makes, whoever sent that insert.
fn answers(address: &Address, body: &Address) -> bool {
    address.description == body.description
        && address.ip.is_some_and(|ip| body.ip.is_none_or(|asked| asked == ip))
        && (address.effective_type(), address.family()) == (body.effective_type(), body.family())
        && (address.subnetwork.is_none() || address.subnetwork == body.subnetwork)
}

async fn read_back(cloud: &(impl AddressService + ?Sized), link: &Link) -> Result<Option<Address>, Error> {
    when_settled(|| async {
        let read = persist(|| async { if_found(cloud.get_address(link).await) }).await;
        let address = read.map_err(|error| Error::cloud("read back", link, error))?;
        address.iter().try_for_each(check_settled).map(|()| address)
    })
    .await
}

async fn persist<T, E, F: Future<Output = Result<T, E>>>(call: impl Fn() -> F) -> Result<T, E> {
    for _ in 1..ATTEMPTS {
        if let Ok(value) = call().await {
            return Ok(value);
        }
    }
    call().await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compute::{AddressStatus, ResourceId, mock::MockCloud};

    fn body() -> Address {
        let mut body = Address::new("projects/demo/regions/us-central1/addresses/a".parse().unwrap());
        body.ip = Some("10.0.0.9".parse().unwrap());
        body
    }

    #[tokio::test]
    async fn only_our_own_insert_is_undone() {
        let refusal = |kind| compute::Error::new(kind, "");
        for (inserted, undos) in [
            (Ok(Some(ResourceId(7))), 1),
            (Ok(None), 1),
            (Err(refusal(ErrorKind::Unavailable).with_unknown_outcome()), 1),
            (Ok(Some(ResourceId(6))), 0),
            (Err(refusal(ErrorKind::AlreadyExists)), 0),
        ] {
            let mut promoted = body();
            (promoted.id, promoted.users) = (Some(ResourceId(7)), vec![User::Other("a stranger".into())]);
            let mut cloud = MockCloud::new();
            cloud.expect_insert_address().once().return_const(inserted);
            cloud.expect_get_address().once().return_const(Ok(promoted));
            cloud.expect_delete_address_by_id().times(undos).return_const(Ok(()));
            assert!(matches!(reserve(&cloud, &body(), &[]).await, Err(Error::IpInUse { .. })));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_never_settles_is_not_reported() {
        let mut reserving = body();
        reserving.status = Some(AddressStatus::Reserving);
        let mut cloud = MockCloud::new();
        cloud.expect_insert_address().once().return_const(Ok(None));
        cloud.expect_get_address().return_const(Ok(reserving));
        let started = tokio::time::Instant::now();
        let error = reserve(&cloud, &body(), &[]).await.unwrap_err();
        assert_eq!(error.cloud_error().unwrap().kind(), ErrorKind::NotReady);
        assert_eq!(started.elapsed().as_secs() / 60, 2);
    }
}
