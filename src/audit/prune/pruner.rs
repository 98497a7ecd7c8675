//! The entry point of a prune.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use futures::future::{join_all, try_join_all};

use super::{Prune, search};
use crate::{
    address::Owner,
    audit::{Error, Expected, Item, Outcome, Reason, Selection, Sweeper},
    compute::{ComputeService, ProjectId, Region},
    ilb::{Spec, plan::approve_deletes},
};

/// Deletes the load balancers that one owner made from files, and that the files no longer have.
///
/// It searches every region of the projects that the specs are in. Each region then gets a [`Sweeper`] with no
/// minimum age. So it never takes a controller's load balancer, a hold, a retained address, or anything that
/// something else uses. After an error, a crash or a dropped future, pruning again finishes the job.
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::{address::Owner, audit::Pruner, ilb::{Provisioner, Spec}};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (cloud, owner) = (Arc::new(lbaddr_fakes::FakeCloud::new()), "platform".parse::<Owner>()?);
/// let mut specs = Spec::parse(b"[{name: orders, ports: [80], backends: {instances: []}},
///                                {name: legacy, ports: [80], backends: {instances: []}}]")?;
/// Provisioner::builder(cloud.clone(), cloud.region()).owner(owner.clone()).build().ensure_all(&specs).await;
///
/// specs.pop();
/// let pruner = Pruner::new(cloud.clone(), owner, specs.into_iter().map(|spec| (cloud.region(), spec)))?;
/// let plan = pruner.plan().await?;
/// assert_eq!(plan.balancers[0].name.as_str(), "legacy");
/// pruner.run(&plan).await?;
/// assert!(pruner.plan().await?.is_empty());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Pruner {
    cloud: Arc<dyn ComputeService>,
    owner: Owner,
    wanted: BTreeMap<Region, Vec<Spec>>,
    projects: BTreeSet<ProjectId>,
    max_deletes: Option<usize>,
    report: Arc<Report>,
}

type Report = dyn Fn(&Region, &Item) + Send + Sync;

impl Pruner {
    /// A pruner that keeps `wanted`, which must be all of the owner's specs, each with its region.
    ///
    /// # Errors
    /// [`Error::SharedOwner`] if the owner is `default`, and [`Error::NothingWanted`] if there is no spec.
    pub fn new(
        cloud: Arc<dyn ComputeService>,
        owner: Owner,
        wanted: impl IntoIterator<Item = (Region, Spec)>,
    ) -> Result<Self, Error> {
        if owner == Owner::default() {
            return Err(Error::SharedOwner);
        }
        let mut by_region: BTreeMap<Region, Vec<Spec>> = BTreeMap::new();
        wanted.into_iter().for_each(|(region, spec)| by_region.entry(region).or_default().push(spec));
        if by_region.is_empty() {
            return Err(Error::NothingWanted);
        }
        let projects = by_region.keys().map(|region| region.project().clone()).collect();
        Ok(Self { cloud, owner, wanted: by_region, projects, max_deletes: None, report: Arc::new(|_, _| {}) })
    }

    /// Searches these projects too, such as one whose last spec was removed.
    pub fn projects(mut self, projects: impl IntoIterator<Item = ProjectId>) -> Self {
        self.projects.extend(projects);
        self
    }

    /// How many load balancers it may delete. The default is three, or as many as are wanted if that is more.
    pub fn max_deletes(mut self, max: usize) -> Self {
        self.max_deletes = Some(max);
        self
    }

    /// Whether [`run`](Self::run) would take this plan.
    ///
    /// # Errors
    /// [`Error::Refused`], if it deletes more than [`max_deletes`](Self::max_deletes).
    pub fn approve(&self, plan: &Prune) -> Result<(), Error> {
        let deleted = plan.balancers.iter().filter(|one| one.planned().next().is_some()).count();
        approve_deletes(deleted, self.wanted.values().map(Vec::len).sum(), self.max_deletes)
            .map_err(Error::Refused)
    }

    /// Has [`run`](Self::run) give each part to `report`, which must not block, once its outcome is known.
    pub fn on_progress(mut self, report: impl Fn(&Region, &Item) + Send + Sync + 'static) -> Self {
        self.report = Arc::new(report);
        self
    }

    /// Says what would be deleted and what spared, and writes nothing.
    ///
    /// # Errors
    /// If a listing fails or is incomplete.
    pub async fn plan(&self) -> Result<Prune, Error> {
        let any_region = self.wanted.keys().next().ok_or(Error::NothingWanted)?;
        let found = search::file_made(&*self.cloud, &self.owner, &self.projects, any_region).await?;
        let wanted: BTreeSet<_> = (self.wanted.iter())
            .flat_map(|(region, specs)| specs.iter().map(move |spec| (region, spec.id().name())))
            .collect();
        let unwanted = found.iter().filter(|(region, name)| !wanted.contains(&(region, name)));
        let (regions, elsewhere): (BTreeSet<&Region>, BTreeSet<&Region>) =
            unwanted.map(|(region, _)| region).partition(|region| self.projects.contains(region.project()));

        let plans = regions.into_iter().map(|region| async move {
            Ok::<_, Error>((region.clone(), self.sweeper(region)?.plan(&self.selection(region)).await?))
        });
        let mut unsearched: Vec<ProjectId> =
            elsewhere.iter().map(|region| region.project().clone()).collect();
        unsearched.dedup();
        Ok(Prune::new(try_join_all(plans).await?.into_iter().collect(), unsearched))
    }

    /// Deletes what `plan` was to delete, in all regions side by side, as far as it is unchanged.
    ///
    /// A delete that fails stops only what waits for it, and is that part's [`Outcome`].
    ///
    /// # Errors
    /// As [`approve`](Self::approve); or if a listing fails or is incomplete. Other regions have then been pruned.
    pub async fn run(&self, plan: &Prune) -> Result<Prune, Error> {
        self.approve(plan)?;
        let runs = plan.sweeps.iter().map(|(region, sweep)| async move {
            if sweep.planned().next().is_none() {
                return Ok((region.clone(), sweep.clone()));
            }
            Ok((region.clone(), self.sweeper(region)?.run(&self.selection(region), sweep).await?))
        });
        let sweeps = join_all(runs).await.into_iter().collect::<Result<_, Error>>()?;
        Ok(Prune::new(sweeps, plan.unsearched.clone()))
    }

    fn sweeper(&self, region: &Region) -> Result<Sweeper, Error> {
        let sweeper = Sweeper::new(self.cloud.clone(), region.clone(), self.owner.clone())?;
        let (report, region) = (self.report.clone(), region.clone());
        Ok(sweeper.min_age(Duration::ZERO).on_progress(move |item| {
            if !matches!(item.outcome, Outcome::Spared { reason: Reason::NotCovered, .. }) {
                report(&region, item);
            }
        }))
    }

    fn selection(&self, region: &Region) -> Selection {
        let specs = self.wanted.get(region).map_or(&[][..], Vec::as_slice);
        Selection::Except(Expected::file(self.owner.clone(), "-", specs))
    }
}

impl fmt::Debug for Pruner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pruner")
            .field("owner", &self.owner)
            .field("projects", &self.projects)
            .finish_non_exhaustive()
    }
}
