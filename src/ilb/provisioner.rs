//! The entry point, and its settings.

use std::{fmt, net::IpAddr, slice, sync::Arc, time::Duration};

use futures::FutureExt;
use serde::Serialize;
use tokio::sync::Semaphore;

use super::{
    Error,
    execute::{Applied, Driver, Event, Shutdown},
    model::{Intent, Request, Retention},
    observe::{Balancer, Survey, VmHealth, check_firewalls_listed, describe, read_health},
    plan::{Approvals, Plan, Policy, check_cluster},
    spec::{Backends, Id, Spec},
};
use crate::{
    address::{Identity, Owner},
    compute::{ComputeService, Link, Region, ResourceName, SubnetRef},
};

/// Creates, changes and deletes the load balancers of one owner in one region.
///
/// It keeps no state of its own: after an error, a crash or a dropped future, calling again finishes the job, and
/// the IP has been reserved all along. Any number of provisioners may work on one load balancer: they take turns.
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::ilb::{Provisioner, Retention, Spec};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = Arc::new(lbaddr_fakes::FakeCloud::new());
/// let provisioner = Provisioner::builder(cloud, "demo/us-central1".parse()?).owner("prod-1".parse()?).build();
///
/// let specs = Spec::parse(b"{name: orders, ports: [80], backends: {instances: [us-central1-a/vm-1]}}")?;
/// let applied = provisioner.ensure(&specs[0]).await?;
/// println!("serving on {}", applied.ips[0]);
/// assert!(provisioner.plan(&specs[0]).await?.is_empty());
///
/// provisioner.delete(specs[0].id(), Retention::ByLabel).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Provisioner {
    pub(crate) driver: Driver,
    region: Region,
    owner: Owner,
    default_subnet: Option<SubnetRef>,
}

/// A load balancer that is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Deleted {
    /// Its name.
    pub name: ResourceName,
    /// The IPs of the addresses that were retained.
    pub retained: Vec<IpAddr>,
    /// Whether anything had to be written.
    pub changed: bool,
}

impl Provisioner {
    /// Starts on a provisioner for `region`.
    pub fn builder(cloud: Arc<dyn ComputeService>, region: Region) -> ProvisionerBuilder {
        let driver = Driver::new(cloud, Policy { replace: true, ..Policy::default() });
        ProvisionerBuilder(Self { driver, region, owner: Owner::default(), default_subnet: None })
    }

    /// Reads a load balancer, or `None` if no part of it exists.
    ///
    /// # Errors
    /// If the cloud cannot be read. That includes firewall rules, unless the load balancer has `manageFirewall: false`.
    pub async fn get(&self, id: &Id) -> Result<Option<Balancer>, Error> {
        let request = self.request(id, Intent::Delete(Retention::ByLabel));
        let snapshot = Survey::snapshot_of(&*self.driver.cloud, &request).await?;
        let owned = snapshot.owned(&request.identity);
        owned.check_records(&request)?;
        let may_have_firewalls = owned.record.is_none_or(|record| !record.no_firewall);
        check_firewalls_listed(&owned, &owned.firewall_projects(), may_have_firewalls)?;
        Ok(describe(&owned))
    }

    /// Reads the load balancer of a request, whatever that intends.
    #[doc(hidden)]
    pub async fn describe(&self, request: &Request<'_>) -> Result<Option<Balancer>, Error> {
        let snapshot = Survey::snapshot_of(&*self.driver.cloud, request).await?;
        let owned = snapshot.owned(&request.identity);
        owned.check_records(request)?;
        check_cluster(request, &owned).map(|()| describe(&owned))
    }

    /// Asks the cloud how each of a load balancer's VMs answers its health check.
    ///
    /// # Errors
    /// If the cloud cannot be read.
    pub async fn health(&self, id: &Id) -> Result<Vec<VmHealth>, Error> {
        let request = self.request(id, Intent::Delete(Retention::ByLabel));
        let snapshot = Survey::snapshot_of(&*self.driver.cloud, &request).await?;
        // All of a balancer's services have the same groups and the same health check.
        match snapshot.owned(&request.identity).services().next() {
            Some(service) => read_health(&*self.driver.cloud, &self.region, service).await,
            None => Ok(Vec::new()),
        }
    }

    /// Says what [`ensure`](Self::ensure) would write, and writes nothing.
    ///
    /// # Errors
    /// If the cloud cannot be read, or the spec cannot be met.
    pub async fn plan(&self, spec: &Spec) -> Result<Plan, Error> {
        self.plan_requests(&[self.request_for(spec)]).await.swap_remove(0)
    }

    /// Plans many load balancers from one listing of each kind, and returns a result for each, in order.
    pub async fn plan_all(&self, specs: &[Spec]) -> Vec<Result<Plan, Error>> {
        self.plan_requests(&specs.iter().map(|spec| self.request_for(spec)).collect::<Vec<_>>()).await
    }

    /// Makes a load balancer match its spec. If it does already, nothing is written.
    ///
    /// # Errors
    /// Before any write, if reading shows that the spec cannot be met; later, if the cloud refuses a write.
    pub async fn ensure(&self, spec: &Spec) -> Result<Applied, Error> {
        self.run(&self.request_for(spec)).await
    }

    /// Ensures many load balancers from one listing of each kind, and returns a result for each, in order.
    /// One's failure does not stop the others.
    pub async fn ensure_all(&self, specs: &[Spec]) -> Vec<Result<Applied, Error>> {
        self.run_all(&specs.iter().map(|spec| self.request_for(spec)).collect::<Vec<_>>()).await
    }

    /// Changes the backends of an existing load balancer, and nothing else.
    ///
    /// # Errors
    /// As [`ensure`](Self::ensure), and [`Error::NotFound`] if it has no backend service. If it has no forwarding
    /// rule, this waits two minutes for one.
    pub async fn update_backends(&self, id: &Id, backends: &Backends) -> Result<Applied, Error> {
        backends.check_size(true)?;
        self.run(&self.request(id, Intent::SetBackends { backends, skip_missing: false })).await
    }

    /// Deletes whatever is left of a load balancer. One that is already gone counts as deleted.
    ///
    /// # Errors
    /// If any part remains, or [`Error::NotOurs`] if the only load balancer of that name is someone else's.
    pub async fn delete(&self, id: &Id, retention: Retention) -> Result<Deleted, Error> {
        self.run(&self.request(id, Intent::Delete(retention))).await.map(Deleted::from)
    }

    /// Says what [`abandon`](Self::abandon) would write, and writes nothing.
    ///
    /// # Errors
    /// As `abandon`.
    pub async fn plan_abandon(&self, id: &Id) -> Result<Plan, Error> {
        self.plan_requests(&[self.request(id, Intent::Abandon)]).await.swap_remove(0)
    }

    /// Gives up a load balancer and deletes nothing: it serves on, and no later delete or sweep touches it. Returns
    /// its parts.
    ///
    /// # Errors
    /// [`Error::NotFound`] or [`Error::NotOurs`] if there is no such load balancer of ours; or if the cloud fails.
    pub async fn abandon(&self, id: &Id) -> Result<Vec<Link>, Error> {
        let request = self.request(id, Intent::Abandon);
        self.run(&request).await?;
        let snapshot = Survey::snapshot_of(&*self.driver.cloud, &request).await?;
        Ok(snapshot
            .owned_before_letting_go(&request.identity)
            .parts
            .iter()
            .map(|part| part.link().clone())
            .collect())
    }

    /// Deletes many load balancers, and returns a result for each, in order.
    pub async fn delete_all(&self, balancers: &[(Id, Retention)]) -> Vec<Result<Deleted, Error>> {
        let requests: Vec<_> =
            balancers.iter().map(|(id, retention)| self.request(id, Intent::Delete(*retention))).collect();
        self.run_all(&requests).await.into_iter().map(|result| result.map(Deleted::from)).collect()
    }

    /// Plans requests of any regions, side by side.
    #[doc(hidden)]
    pub async fn plan_requests(&self, requests: &[Request<'_>]) -> Vec<Result<Plan, Error>> {
        self.driver.preview(requests).boxed().await
    }

    /// Brings a request about.
    #[doc(hidden)]
    pub async fn run(&self, request: &Request<'_>) -> Result<Applied, Error> {
        self.run_all(slice::from_ref(request)).await.swap_remove(0)
    }

    /// Brings about requests of any regions, side by side.
    #[doc(hidden)]
    pub async fn run_all(&self, requests: &[Request<'_>]) -> Vec<Result<Applied, Error>> {
        self.driver.run(requests).boxed().await
    }

    /// The request that a load balancer match its spec.
    #[doc(hidden)]
    pub fn request_for<'a>(&'a self, spec: &'a Spec) -> Request<'a> {
        self.request(&spec.id, Intent::Ensure { spec, default_subnet: self.default_subnet.as_ref() })
    }

    /// A request of this provisioner's owner, in its region.
    #[doc(hidden)]
    pub fn request<'a>(&self, id: &Id, intent: Intent<'a>) -> Request<'a> {
        let (name, service) = (id.name().clone(), id.service().clone());
        let (region, owner) = (self.region.clone(), self.owner.clone());
        Request::new(Identity { region, name, service, owner, adopt_unmarked: false }, intent)
    }
}

#[doc(hidden)]
impl From<Applied> for Deleted {
    fn from(Applied { name, ips, changed, .. }: Applied) -> Self {
        Self { name, retained: ips, changed }
    }
}

impl fmt::Debug for Provisioner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Provisioner")
            .field("region", &self.region)
            .field("owner", &self.owner)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Provisioner`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ProvisionerBuilder(Provisioner);

impl ProvisionerBuilder {
    /// The installation that owns the load balancers. The default is `default`.
    pub fn owner(mut self, owner: Owner) -> Self {
        self.0.owner = owner;
        self
    }

    /// The subnet of a new load balancer whose spec names none. The default is `default`.
    pub fn default_subnet(mut self, subnet: SubnetRef) -> Self {
        self.0.default_subnet = Some(subnet);
        self
    }

    /// Whether a spec may take a load balancer off an IP. The default is yes; with no, that fails with
    /// [`Error::ReplaceNeeded`] before any write.
    pub fn replace(mut self, replace: bool) -> Self {
        self.0.driver.policy.replace = replace;
        self
    }

    /// Whether a plan may cut traffic that its spec still wants, whatever the spec says.
    ///
    /// Unless this is called, such a cut needs the spec's [`allow_interruption`](super::SpecBuilder::allow_interruption),
    /// or for an edit of the ports [`Forwarding::Exact`](super::Forwarding::Exact). Without consent, applying fails
    /// with [`Error::WouldInterrupt`] before any write. With `false`, so does planning.
    pub fn allow_interruption(mut self, allow: bool) -> Self {
        self.0.driver.policy.allow_interruption = Some(allow);
        self
    }

    /// Takes reviewed plans as consent to what they show, and refuses all else with [`Error::PlanChanged`].
    #[doc(hidden)]
    pub fn as_approved(mut self, approvals: Approvals) -> Self {
        self.0.driver.policy.approvals = Some(Arc::new(approvals));
        self.replace(true).allow_interruption(true)
    }

    /// Lets `shutdown` stop the work without leaving a forwarding rule deleted.
    pub fn shutdown(mut self, shutdown: Shutdown) -> Self {
        self.0.driver.shutdown = shutdown;
        self
    }

    /// The longest wait for new backends to become healthy, or for another writer. The default is 10 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.driver.timeout = timeout;
        self
    }

    /// Whether quotas are read, so that a load balancer that would not fit is not begun. The default is yes.
    pub fn check_quotas(mut self, check: bool) -> Self {
        self.0.driver.check_quotas = check;
        self
    }

    /// How many load balancers of a batch are written at once. The default is 32.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.0.driver.concurrency = concurrency.clamp(1, Semaphore::MAX_PERMITS);
        self
    }

    /// Reports progress to `report`, which must not block.
    pub fn on_progress(mut self, report: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.0.driver.report = Arc::new(report);
        self
    }

    /// Makes the provisioner, and sends nothing.
    pub fn build(self) -> Provisioner {
        self.0
    }
}
