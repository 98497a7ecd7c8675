//! How a hold or a release takes its turn, and deletes an address in it.

use std::{collections::BTreeSet, sync::Once};

use tracing::warn;

use super::{
    AddressManager, Error, Standing, delete,
    lock::{Anchor, Cloud, Lock, Tenure, await_operations},
    reader::Named,
    restore_if_used,
};
use crate::{
    compute::{self, Address, Link, ResourceName},
    naming::is_named_for,
};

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
        let once = Once::new();
        let on_wait = |resource: &Link, holder: &Tenure| {
            once.call_once(|| warn!("waiting for {}, which is locked by {holder}", resource.describe()));
        };
        let turn = lock.take_turn(anchors.clone(), deletes, &on_wait).await?;
        if !turn.unfinished.is_empty() {
            self.await_operations(&anchors, turn.unfinished).await?;
        }
        Ok(!turn.must_read_again)
    }

    /// Waits for what the runs for `names` have left unfinished.
    async fn await_operations(
        &self,
        anchors: &[Anchor],
        mut names: BTreeSet<ResourceName>,
    ) -> Result<(), Error> {
        let region = &self.identity.region;
        names.insert(self.identity.name.clone());
        let ids = anchors.iter().filter_map(|anchor| Some((anchor.id?, anchor.link.clone()))).collect();
        let is_awaited = |target: &Link| names.iter().any(|name| is_named_for(region, name, target));
        let once = Once::new();
        let on_wait = |target: Link| {
            once.call_once(|| warn!("waiting for an Operation on {} that a run left", target.describe()));
        };
        let projects = [region.project().clone()].into();
        await_operations(&*self.cloud, projects, &ids, self.timeout, is_awaited, on_wait).await.map(drop)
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

/// Gives the lock back. After a write that may yet land, the next run is told to wait for it.
pub(super) async fn end_turn(lock: &Lock<'_>, failure: Option<&Error>) {
    let cause = failure.and_then(Error::cloud_error);
    lock.release(cause.is_some_and(compute::Error::is_outcome_unknown)).await;
}
