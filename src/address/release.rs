//! Decides what a release may delete, and deletes it.

use tracing::info;

use super::{
    AddressManager, Error, HOLDER_LABEL, Marker, MarkerKind, Standing, delete, holder_name, reader::Named,
    users::other_users,
};
use crate::compute::{Address, User, if_found};

/// What a release deletes, and why it must then fail all the same.
pub(super) struct Releasable {
    pub addresses: Vec<Address>,
    pub refusal: Option<Error>,
}

impl AddressManager {
    pub(super) async fn releasable(&self) -> Result<Releasable, Error> {
        let Named { first, second } = self.reader(None).named().await?;
        // An IP under the second name was never reported, so nothing stands in the way of deleting it.
        let mut releasable = Releasable { addresses: second.into_iter().collect(), refusal: None };
        match first {
            Some(first) => match self.check_deletable(&first, self.force).await {
                Ok(()) => releasable.addresses.push(first),
                Err(refusal) => releasable.refusal = Some(refusal),
            },
            None => info!(address = %self.identity.name, "no address has our name"),
        }
        Ok(releasable)
    }

    pub(super) async fn delete_all(&self, addresses: &[Address]) -> Result<(), Error> {
        for address in addresses {
            info!(address = %address.link.name(), "ours; releasing it");
            delete(&*self.cloud, &address.link).await?;
        }
        Ok(())
    }

    /// Refuses to give up an address that is not a bare hold of ours, or that others depend on.
    pub(super) async fn check_deletable(&self, address: &Address, force: bool) -> Result<(), Error> {
        let link = || address.link.clone();
        match self.identity.standing(address) {
            Standing::Ours => {}
            Standing::OurBalancers => {
                return Err(Error::UsedByBalancer { address: link(), balancer: self.identity.name.clone() });
            }
            Standing::Foreign(holder) => return Err(Error::NotOurs { address: link(), holder }),
        }
        let mut may_use = self.rules.clone();
        for rule in address.users.iter().filter_map(User::as_rule) {
            let read = if_found(self.cloud.get_forwarding_rule(rule).await);
            let found = read.map_err(|cause| Error::cloud("read", rule, cause))?;
            match found
                .as_ref()
                .and_then(|found| found.labels.get(HOLDER_LABEL))
                .map(|value| holder_name(value))
            {
                Some(Some(balancer)) => return Err(Error::UsedByBalancer { address: link(), balancer }),
                // Whoever has an abandoned rule now is a stranger.
                Some(None) => {
                    may_use.retain(|allowed| allowed != rule);
                    continue;
                }
                None => {}
            }
            let marker = found.and_then(|found| Marker::parse(&found.description));
            let Some(marker) = marker.filter(|marker| marker.kind() == Some(&MarkerKind::Ilb)) else {
                continue;
            };
            if marker.owner() == Some(self.identity.owner.as_str()) {
                let balancer = marker.balancer_in(&self.identity.region).unwrap_or(rule.name()).clone();
                return Err(Error::UsedByBalancer { address: link(), balancer });
            }
            // Another owner's balancer is a stranger, whatever its rule is called.
            may_use.retain(|allowed| allowed != rule);
        }
        let users = other_users(address, |rule| may_use.contains(rule));
        if force || users.is_empty() { Ok(()) } else { Err(Error::HasUsers { address: link(), users }) }
    }
}
