//! Decides what a release may delete, and deletes it.

use tracing::info;

use super::{
    AddressManager, Error, HOLDER_LABEL, Marker, MarkerKind, Standing, dependents, holder_name,
    lock::{Anchor, Lock},
    reader::Named,
    users::other_users,
};
use crate::{
    compute::{Address, AddressType, ErrorKind, User, if_found},
    converge::when_settled,
};

/// What a release deletes, and why it must then fail all the same.
pub(super) struct Releasable {
    pub addresses: Vec<Address>,
    pub refusal: Option<Error>,
    anchors: Vec<Anchor>,
}

impl AddressManager {
    pub(super) async fn releasable(&self) -> Result<Releasable, Error> {
        let named = self.reader(None).named().await?;
        let (anchors, Named { first, second }) = (self.anchors(&named), named);
        // An IP under the second name was never reported, so nothing stands in the way of deleting it.
        let mut releasable = Releasable { addresses: second.into_iter().collect(), refusal: None, anchors };
        match first {
            Some(first) => match self.check_deletable(&first, self.force).await {
                Ok(()) => releasable.addresses.push(first),
                Err(refusal) => releasable.refusal = Some(refusal),
            },
            None => info!(address = %self.identity.name, "no address has our name"),
        }
        Ok(releasable)
    }

    pub(super) async fn release_in_turn(&self, lock: &Lock<'_>) -> Result<Releasable, Error> {
        let releasable = loop {
            let releasable = when_settled(|| self.releasable()).await?;
            if self.take_turn(lock, releasable.anchors.clone(), !releasable.addresses.is_empty()).await? {
                break releasable;
            }
        };
        for address in &releasable.addresses {
            info!(address = %address.link.name(), "ours; releasing it");
            lock.unless_lost(self.delete_in_turn(lock, address)).await?;
        }
        Ok(releasable)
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
        let users = self.unexpected_users(address).await?;
        if !users.is_empty() && !force {
            return Err(Error::HasUsers { address: link(), users });
        }
        if address.effective_type() != AddressType::Internal {
            return Ok(());
        }
        let (borrowers, routes) =
            tokio::join!(self.check_not_borrowed(address, force), self.check_no_route(address, force));
        borrowers.and(routes)
    }

    /// Whoever has the IP, other than the forwarding rules that were named. A load balancer of ours is an error.
    async fn unexpected_users(&self, address: &Address) -> Result<Vec<User>, Error> {
        let used_by = |balancer| Err(Error::UsedByBalancer { address: address.link.clone(), balancer });
        let mut may_use = self.rules.clone();
        for link in address.users.iter().filter_map(User::as_rule) {
            let read = if_found(self.cloud.get_forwarding_rule(link).await);
            let Some(rule) = read.map_err(|cause| Error::cloud("read", link, cause))? else { continue };
            let marker =
                Marker::parse(&rule.description).filter(|marker| marker.kind() == Some(&MarkerKind::Ilb));
            match (rule.labels.get(HOLDER_LABEL), marker) {
                (Some(holder), _) if let Some(balancer) = holder_name(holder) => return used_by(balancer),
                (None, Some(marker)) if self.is_our_owners(&marker) => {
                    return used_by(marker.balancer_in(&self.identity.region).unwrap_or(link.name()).clone());
                }
                (None, None) => {}
                // An abandoned rule, or another owner's, is a stranger's whatever it is called.
                _ => may_use.retain(|allowed| allowed != link),
            }
        }
        Ok(other_users(address, |rule| may_use.contains(rule)))
    }

    async fn check_not_borrowed(&self, address: &Address, force: bool) -> Result<(), Error> {
        let borrowers = match dependents::borrowers(&*self.cloud, &self.identity.region, address).await {
            Err(error) if force && is_denied(&error) => return Ok(()),
            listed => listed?,
        };
        match borrowers.into_iter().find(|borrower| !force || self.is_our_owners(&borrower.marker)) {
            Some(borrower) => {
                Err(Error::UsedByBalancer { address: address.link.clone(), balancer: borrower.name })
            }
            None => Ok(()),
        }
    }

    async fn check_no_route(&self, address: &Address, force: bool) -> Result<(), Error> {
        if force {
            return Ok(());
        }
        match dependents::routes(&*self.cloud, &self.identity.region, address).await {
            Ok(routes) if routes.is_empty() => Ok(()),
            Ok(routes) => Err(Error::NextHop { address: address.link.clone(), routes }),
            // The cloud drops what is routed to a shared IP, so no route that works can be missed.
            Err(error) if address.is_shared() && is_denied(&error) => Ok(()),
            Err(error) => Err(error),
        }
    }

    fn is_our_owners(&self, marker: &Marker) -> bool {
        marker.owner() == Some(self.identity.owner.as_str())
    }
}

fn is_denied(error: &Error) -> bool {
    error.cloud_error().is_some_and(|cause| cause.kind() == ErrorKind::Denied)
}
