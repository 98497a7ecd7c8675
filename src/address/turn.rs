//! How a hold or a release takes its turn, and deletes an address in it.

use tracing::warn;

use super::{
    AddressManager, Error, Standing, delete,
    lock::{Anchor, Cloud, Lock, Tenure},
    reader::Named,
    restore_if_used,
};
use crate::compute::{Address, Link};

impl AddressManager {
    pub(super) fn lock(&self, request: &str) -> Lock<'_> {
        Lock::new(Cloud::Addresses(&*self.cloud), &self.identity, request, self.timeout)
    }

    /// Our addresses under the two names. They are read before all else.
    pub(super) fn anchors(&self, Named { first, second }: &Named) -> Vec<Anchor> {
        let ours = first
            .iter()
            .chain(second)
            .filter(|found| !matches!(self.identity.standing(found), Standing::Foreign(_)));
        let mut anchors: Vec<Anchor> = ours.filter_map(Anchor::of_address).collect();
        anchors.iter_mut().for_each(|anchor| anchor.is_quiet = true);
        anchors
    }

    /// Returns whether what was read with `anchors` still stands.
    pub(super) async fn take_turn(
        &self,
        lock: &Lock<'_>,
        anchors: Vec<Anchor>,
        deletes: bool,
    ) -> Result<bool, Error> {
        let once = std::sync::Once::new();
        let on_wait = |resource: &Link, holder: &Tenure| {
            once.call_once(|| warn!("waiting for {}, which is locked by {holder}", resource.describe()));
        };
        Ok(!lock.take_turn(anchors, deletes, &on_wait).await?.must_read_again)
    }

    pub(super) async fn delete_in_turn(&self, lock: &Lock<'_>, address: &Address) -> Result<(), Error> {
        lock.leave(&address.link);
        delete(&*self.cloud, address).await?;
        lock.forget(&address.link);
        // An IP under the second name was never reported, and users that were seen were accepted.
        if *address.link.name() != self.identity.name || !address.users.is_empty() {
            return Ok(());
        }
        match restore_if_used(&*self.cloud, &self.identity.region, &[address]).await?.pop() {
            Some((_, users)) => Err(Error::HasUsers { address: address.link.clone(), users }),
            None => Ok(()),
        }
    }
}
