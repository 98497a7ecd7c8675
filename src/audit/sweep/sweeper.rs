//! The entry point of a sweep.

use std::{fmt, sync::Arc, time::Duration};

use futures::{StreamExt, stream};

use super::{
    Item, Outcome, Reason, Sweep,
    ledger::{Ledger, Report},
    select::{Criteria, Selected, Selector, Target},
};
use crate::{
    address::Owner,
    audit::{
        Error, Expected,
        owners::OwnerIndex,
        survey::{Purpose, RegionSurvey},
    },
    compute::{ComputeService, Kind, Link, Region, if_found},
    ilb::{
        self, Applied, Provisioner, ProvisionerBuilder, Retention,
        model::{Confirmed, Request},
    },
};

const READS_AT_ONCE: usize = 32;

/// What of an owner is unwanted. A sweep never guesses it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Selection {
    /// Everything, bare holds included.
    All,
    /// The load balancers that this list speaks for, and that are not on it.
    Except(Expected),
}

/// Deletes what one owner left behind in one region, and nothing of anyone else.
///
/// It spares what is young, retained, or used by anything that stays. After an error, a crash or a dropped
/// future, sweeping again finishes the job.
///
/// ```
/// use std::{sync::Arc, time::Duration};
/// use lbaddr::{AddressManager, audit::{Outcome, Selection, Sweeper}};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = Arc::new(lbaddr_fakes::FakeCloud::new());
/// let hold = AddressManager::builder(cloud.clone(), cloud.region(), "cart".parse()?);
/// hold.owner("old-cluster".parse()?).build()?.hold().await?;
///
/// let sweeper = Sweeper::new(cloud.clone(), cloud.region(), "old-cluster".parse()?)?.min_age(Duration::ZERO);
/// let plan = sweeper.plan(&Selection::All).await?;
/// assert_eq!(plan.planned().count(), 1);
///
/// let swept = sweeper.run(&Selection::All, &plan).await?;
/// assert_eq!(swept.resources[0].outcome, Outcome::Deleted);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Sweeper {
    cloud: Arc<dyn ComputeService>,
    region: Region,
    criteria: Criteria,
    report: Report,
}

impl Sweeper {
    /// A sweeper of the resources whose owner is exactly `owner`.
    ///
    /// # Errors
    /// [`Error::SharedOwner`], if that is `default`.
    pub fn new(cloud: Arc<dyn ComputeService>, region: Region, owner: Owner) -> Result<Self, Error> {
        if owner == Owner::default() {
            return Err(Error::SharedOwner);
        }
        let criteria = Criteria { owner, min_age: Duration::from_secs(600), retention: Retention::ByLabel };
        Ok(Self { cloud, region, criteria, report: Arc::new(|_| {}) })
    }

    /// Spares the whole of a load balancer or hold that has a part younger than this. The default is 10 minutes.
    pub fn min_age(mut self, min_age: Duration) -> Self {
        self.criteria.min_age = min_age;
        self
    }

    /// Whether retained addresses go too. The default is no.
    pub fn include_retained(mut self, include: bool) -> Self {
        self.criteria.retention = if include { Retention::Delete } else { Retention::ByLabel };
        self
    }

    /// Has [`run`](Self::run) give each resource to `report`, which must not block, once its outcome is known.
    pub fn on_progress(mut self, report: impl Fn(&Item) + Send + Sync + 'static) -> Self {
        self.report = Arc::new(report);
        self
    }

    /// Says what would be deleted and what spared, and writes nothing.
    ///
    /// # Errors
    /// If a listing fails or is incomplete, or the selection is another owner's.
    pub async fn plan(&self, selection: &Selection) -> Result<Sweep, Error> {
        let (selected, denied) = self.select(selection, None).await?;
        Ok(Sweep { owner: self.criteria.owner.clone(), resources: selected.items, denied })
    }

    /// Deletes what `plan` was to delete, as far as it is unchanged and `selection` still takes it.
    ///
    /// The region is listed anew, so a plan may be of any age; give a selection that is fresh. Each resource
    /// is also read before its load balancer is deleted. A failure stops only what waits for it: see [`Sweep::failed`].
    ///
    /// # Errors
    /// As [`plan`](Self::plan), before anything is deleted.
    pub async fn run(&self, selection: &Selection, plan: &Sweep) -> Result<Sweep, Error> {
        let (Selected { mut items, targets }, denied) = self.select(selection, Some(plan)).await?;
        self.confirm_gone(&mut items).await;
        let (planned, settled): (Vec<_>, Vec<_>) =
            items.iter().partition(|item| item.outcome == Outcome::Planned);
        settled.into_iter().for_each(&*self.report);
        let ledger = Arc::new(Ledger::new(planned.into_iter().cloned(), self.report.clone()));

        // Addresses go in a run of their own: after the balancers that borrow them, and on a fresh listing.
        let (mut with_addresses, balancers): (Vec<&Target>, Vec<&Target>) =
            targets.iter().partition(|target| target.is_hold);
        for (target, result) in self.delete(balancers, &ledger, |link| !is_address(link)).await {
            if result.is_ok() && target.confirmed.going.iter().any(is_address) {
                with_addresses.push(target);
            } else {
                ledger.close(target, result.err());
            }
        }
        with_addresses.retain(|target| !ledger.close_if_still_lent(target));
        for (target, result) in self.delete(with_addresses, &ledger, |_| true).await {
            ledger.close(target, result.err());
        }

        for item in &mut items {
            if let Some(outcome) = ledger.outcome(&item.resource) {
                item.outcome = outcome;
            }
        }
        Ok(Sweep { owner: self.criteria.owner.clone(), resources: items, denied })
    }

    /// A listing that lags may show a resource as gone that has been made again.
    async fn confirm_gone(&self, items: &mut [Item]) {
        let gone = Vec::from_iter(items.iter_mut().filter(|item| item.outcome == Outcome::Deleted));
        let reads = Vec::from_iter(gone.into_iter().map(|item| async move {
            match if_found(self.cloud.get(&item.resource).await) {
                Ok(None) => {}
                Ok(Some(_)) => item.outcome = Outcome::spared(Reason::Changed, "it has been made again"),
                Err(error) => item.outcome = Outcome::Failed { error },
            }
        }));
        stream::iter(reads).buffer_unordered(READS_AT_ONCE).count().await;
    }

    /// Has the driver delete what `picks` accepts of each target.
    async fn delete<'t>(
        &self,
        targets: Vec<&'t Target>,
        ledger: &Arc<Ledger>,
        picks: fn(&Link) -> bool,
    ) -> Vec<(&'t Target, Result<Applied, ilb::Error>)> {
        let mut limits: Vec<Confirmed> = targets.iter().map(|target| target.confirmed.clone()).collect();
        limits.iter_mut().for_each(|limit| limit.going.retain(picks));
        let mut requests = Vec::with_capacity(targets.len());
        for (Target { identity, is_hold, .. }, limit) in targets.iter().zip(&limits) {
            requests.push(Request { confirmed: Some(limit), ..self.criteria.request(identity, *is_hold) });
        }
        let recorder = ledger.clone();
        let provisioner = self.provisioner().on_progress(move |event| recorder.record(event)).build();
        targets.into_iter().zip(provisioner.run_all(&requests).await).collect()
    }

    fn provisioner(&self) -> ProvisionerBuilder {
        Provisioner::builder(self.cloud.clone(), self.region.clone()).owner(self.criteria.owner.clone())
    }

    async fn select(
        &self,
        selection: &Selection,
        plan: Option<&Sweep>,
    ) -> Result<(Selected, Vec<String>), Error> {
        if let Selection::Except(expected) = selection
            && expected.owner != self.criteria.owner
        {
            return Err(Error::OtherOwner {
                swept: self.criteria.owner.clone(),
                listed: expected.owner.clone(),
            });
        }
        let survey = RegionSurvey::take(&*self.cloud, &self.region, Purpose::Sweep).await?;
        let selector = Selector {
            owners: &OwnerIndex::new(&survey),
            criteria: &self.criteria,
            policy: &self.provisioner().build().driver.policy,
            selection,
            confirmed: plan.map(|plan| plan.resources.iter().map(|item| (&item.resource, item)).collect()),
        };
        Ok((selector.select()?, survey.denied.clone()))
    }
}

fn is_address(link: &Link) -> bool {
    *link.kind() == Kind::Address
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweeper")
            .field("region", &self.region)
            .field("criteria", &self.criteria)
            .finish_non_exhaustive()
    }
}
