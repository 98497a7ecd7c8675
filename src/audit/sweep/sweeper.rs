//! The entry point of a sweep.

use std::{fmt, sync::Arc, time::Duration};

use super::{
    Item, Sweep,
    delete::Deleter,
    select::{DeletionPlan, Policy, Selector},
};
use crate::{
    address::Owner,
    audit::{
        Error, Expected,
        owners::OwnerIndex,
        survey::{Detail, Survey},
    },
    compute::{ComputeService, Region},
};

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
    policy: Policy,
    report: Arc<dyn Fn(&Item) + Send + Sync>,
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
        let policy = Policy { owner, min_age: Duration::from_secs(600), include_retained: false };
        Ok(Self { cloud, region, policy, report: Arc::new(|_| {}) })
    }

    /// Spares the whole of a load balancer or hold that has a part younger than this. The default is 10 minutes.
    pub fn min_age(mut self, min_age: Duration) -> Self {
        self.policy.min_age = min_age;
        self
    }

    /// Whether retained addresses go too. The default is no.
    pub fn include_retained(mut self, include: bool) -> Self {
        self.policy.include_retained = include;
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
        let (deletions, denied) = self.deletions(selection, None).await?;
        Ok(Sweep { owner: self.policy.owner.clone(), resources: deletions.into_items(), denied })
    }

    /// Deletes what `plan` was to delete, as far as it is unchanged and `selection` still takes it.
    ///
    /// The region is listed anew, so a plan may be of any age; give a selection that is fresh. Each resource
    /// is also read just before its delete. A failure stops only what waits for it: see [`Sweep::failed`].
    ///
    /// # Errors
    /// As [`plan`](Self::plan), before anything is deleted.
    pub async fn run(&self, selection: &Selection, plan: &Sweep) -> Result<Sweep, Error> {
        let (deletions, denied) = self.deletions(selection, Some(plan)).await?;
        let deleter = Deleter {
            cloud: &*self.cloud,
            region: &self.region,
            include_retained: self.policy.include_retained,
            report: &*self.report,
        };
        Ok(Sweep { owner: self.policy.owner.clone(), resources: deleter.run(deletions).await, denied })
    }

    async fn deletions(
        &self,
        selection: &Selection,
        plan: Option<&Sweep>,
    ) -> Result<(DeletionPlan, Vec<String>), Error> {
        if let Selection::Except(expected) = selection
            && expected.owner != self.policy.owner
        {
            return Err(Error::OtherOwner {
                swept: self.policy.owner.clone(),
                listed: expected.owner.clone(),
            });
        }
        let survey = Survey::take(&*self.cloud, &self.region, Detail::Full).await?;
        let selector = Selector {
            owners: &OwnerIndex::new(&survey),
            firewall_projects: &survey.firewall_projects,
            policy: &self.policy,
            selection,
            confirmed: plan.map(|plan| plan.resources.iter().map(|item| (&item.resource, item)).collect()),
        };
        Ok((selector.deletions()?, survey.denied.clone()))
    }
}

impl fmt::Debug for Sweeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sweeper")
            .field("region", &self.region)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
