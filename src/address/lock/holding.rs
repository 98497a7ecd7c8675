//! Keeps the leases of a lock, and gives them back.

use std::{pin::pin, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::{
    ATTEMPTS, Lock, RENEWAL_PERIOD, VALIDITY, contended,
    lease::{Anchor, Lease, Tenure},
};
use crate::{
    address::Error,
    compute::{self, ErrorKind, Kind, Link},
};

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// A lease that this run has.
#[derive(Clone)]
pub(super) struct Held {
    anchor: Anchor,
    /// Whether `anchor` was read since our last write to it. A write does not return the new fingerprint.
    is_current: bool,
    term: String,
    /// When the last write of the lease was sent. No other run can have seen that write earlier.
    renewed: Instant,
    is_lost: bool,
    /// The run is deleting the resource, whose labels cannot be written meanwhile.
    is_leaving: bool,
}

impl Held {
    pub(super) fn new(anchor: Anchor, term: String, sent: Instant) -> Self {
        Self { anchor, is_current: false, term, renewed: sent, is_lost: false, is_leaving: false }
    }

    pub(super) fn is_valid(&self) -> bool {
        !self.is_lost && self.renewed.elapsed() < VALIDITY
    }

    /// One that is still there after its delete was sent has not been renewed since.
    pub(super) fn is_kept(&self) -> bool {
        self.is_valid() && !self.is_leaving
    }

    pub(super) fn is_of(&self, anchor: &Anchor) -> bool {
        self.anchor.id == anchor.id
    }

    fn tenure_in<'a>(&self, anchor: &'a Anchor) -> Option<&'a Tenure> {
        anchor.lease.tenure.as_deref().filter(|tenure| tenure.term == self.term)
    }
}

impl Lock<'_> {
    /// Whether no other request can be writing.
    pub(crate) fn is_held(&self) -> bool {
        let held = self.held.borrow();
        let mut staying = held.values().filter(|held| !held.is_leaving).peekable();
        staying.peek().is_some() && staying.all(Held::is_valid)
    }

    pub(crate) fn has_an_address(&self) -> bool {
        self.held.borrow().keys().any(|link| *link.kind() == Kind::Address)
    }

    pub(crate) fn has_run_out(&self) -> bool {
        self.held.borrow().values().any(|held| !held.is_leaving && !held.is_valid())
    }

    /// Runs `work`, and renews the leases that are held meanwhile.
    pub(crate) async fn renewing<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            output = work => output,
            never = self.renew_for_ever() => match never {},
        }
    }

    /// Runs `writes`, and drops them the moment that a lease runs out or is taken.
    pub(crate) async fn unless_lost<T, E: From<Error>>(
        &self,
        writes: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (mut writes, mut changes) = (pin!(writes), self.held.subscribe());
        loop {
            let weakest = {
                let held = changes.borrow_and_update();
                held.values().min_by_key(|held| (!held.is_lost, held.renewed)).cloned()
            };
            let ends = weakest.as_ref().map_or_else(Instant::now, |held| held.renewed + VALIDITY);
            if let Some(lost) = weakest.as_ref().filter(|held| !held.is_valid()) {
                let cause = compute::Error::new(ErrorKind::Other, "its lease ran out").with_unknown_outcome();
                return Err(Error::cloud("keep the lock on", &lost.anchor.link, cause).into());
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep_until(ends), if weakest.is_some() => {}
                result = &mut writes => return result,
            }
        }
    }

    /// Renews the leases that are no longer kept, without letting go of any. Returns one that another run has taken.
    pub(crate) async fn resume(&self) -> Result<Option<Link>, Error> {
        let lapsed = || Vec::from_iter(self.held.borrow().values().filter(|held| !held.is_kept()).cloned());
        for _ in 0..ATTEMPTS {
            for held in lapsed() {
                let link = &held.anchor.link;
                let is_ours = self.revive(&held).await;
                if !is_ours.map_err(|cause| Error::cloud("keep the lock on", link, cause))? {
                    return Ok(Some(link.clone()));
                }
            }
        }
        lapsed().first().map_or(Ok(None), |held| Err(contended(&held.anchor.link)))
    }

    /// Returns false if another run has had a turn. One that has changed since its read stays lapsed.
    async fn revive(&self, held: &Held) -> compute::Result<bool> {
        let link = &held.anchor.link;
        let Some(now) = self.cloud.read(&held.anchor).await? else {
            if held.is_leaving {
                self.forget(link);
            }
            return Ok(held.is_leaving);
        };
        if held.tenure_in(&now).is_none() {
            return Ok(false);
        }
        let sent = Instant::now();
        match self.cloud.swap(&now, &now.lease.renewed()).await {
            Ok(_) => self.change(link, |still| *still = Held::new(now, held.term.clone(), sent)),
            Err(cause) if matches!(cause.kind(), ErrorKind::ConditionNotMet | ErrorKind::NotFound) => {}
            Err(cause) => return Err(cause),
        }
        Ok(true)
    }

    /// The run is about to delete this resource.
    pub(crate) fn leave(&self, link: &Link) {
        self.change(link, |held| held.is_leaving = true);
    }

    /// It has done so.
    pub(crate) fn forget(&self, link: &Link) {
        self.held.send_if_modified(|held| held.remove(link).is_some());
    }

    /// Saves the release a read.
    pub(crate) fn saw(&self, anchor: Anchor) {
        self.change(&anchor.link.clone(), |held| {
            if held.is_of(&anchor) {
                (held.anchor, held.is_current) = (anchor, true);
            }
        });
    }

    /// Gives every lease back. With `has_unfinished_writes`, the next run is told to wait for Operations.
    pub(crate) async fn release(&self, has_unfinished_writes: bool) {
        let held: Vec<Held> = self.held.send_replace(Default::default()).into_values().collect();
        let releases = held.into_iter().map(|held| async move {
            let link = held.anchor.link.clone();
            if let Err(error) = self.give_back(held, has_unfinished_writes).await {
                warn!(%link, %error, "cannot unlock it; the lock will run out");
            }
        });
        join_all(releases).await;
    }

    async fn give_back(&self, mut held: Held, has_unfinished_writes: bool) -> compute::Result<()> {
        let mut result = Ok(());
        for _ in 0..ATTEMPTS {
            if !std::mem::take(&mut held.is_current) {
                match self.cloud.read(&held.anchor).await {
                    Ok(Some(anchor)) => held.anchor = anchor,
                    Ok(None) => return Ok(()),
                    Err(error) => {
                        result = Err(error);
                        continue;
                    }
                }
            }
            let Some(tenure) = held.tenure_in(&held.anchor) else { return Ok(()) };
            let holders = tenure.holders.saturating_sub(1);
            let stays = holders > 0 || has_unfinished_writes;
            let tenure = stays.then(|| Box::new(Tenure { holders, ..tenure.clone() }));
            let lease = Lease { counter: held.anchor.lease.counter.wrapping_add(1), tenure };
            self.note_leaving(&held.anchor.link, lease.counter);
            result = self.cloud.swap(&held.anchor, &lease).await.map(drop);
            match &result {
                // Counting this run out twice would free the lock under an equal one.
                Err(error) if error.is_outcome_unknown() && holders > 0 => break,
                Err(error) if error.is_not_found() => return Ok(()),
                Err(_) => {}
                Ok(()) => break,
            }
        }
        result
    }

    async fn renew_for_ever(&self) -> std::convert::Infallible {
        let mut changes = self.held.subscribe();
        loop {
            let kept: Vec<Held> = {
                let held = changes.borrow_and_update();
                held.values().filter(|held| held.is_kept()).cloned().collect()
            };
            let Some(due) = kept.iter().map(|held| held.renewed + RENEWAL_PERIOD).min() else {
                changes.changed().await.ok();
                continue;
            };
            if due > Instant::now() {
                sleep_until(due).await;
                continue;
            }
            let renewals: Vec<_> = kept.iter().map(|held| self.renew(held)).collect();
            if let Some(error) = join_all(renewals).await.into_iter().find_map(Result::err) {
                info!(%error, "cannot renew a lease");
                sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn renew(&self, held: &Held) -> compute::Result<()> {
        let link = &held.anchor.link;
        let now = self.cloud.read(&held.anchor).await?;
        let Some(now) = now.filter(|now| held.tenure_in(now).is_some()) else {
            self.change(link, |still| still.is_lost |= still.term == held.term);
            return Ok(());
        };
        let sent = Instant::now();
        let _ = self.cloud.swap(&now, &now.lease.renewed()).await?;
        self.change(link, |still| {
            // One that has run out stays so: its writes were dropped, and another run may have made some.
            if still.term == held.term && still.is_valid() {
                (still.renewed, still.is_current) = (sent, false);
            }
        });
        Ok(())
    }

    fn change(&self, link: &Link, change: impl FnOnce(&mut Held)) {
        self.held.send_if_modified(|held| held.get_mut(link).map(change).is_some());
    }
}
