//! The one reader. It makes the reads that [`Need`]s name, and decides nothing.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError},
};

use futures::{StreamExt, future::BoxFuture, stream};
use tokio::sync::OnceCell;

use super::{
    catalog::Catalog,
    needs::{Need, Needs, Selection, Source},
    snapshot::{Fact, Snapshot},
};
use crate::{
    compute::{self, ComputeService, Filter, Kind, Link, ProjectId, Region, ResourceName, if_found},
    ilb::Error,
};

const READS_AT_ONCE: usize = 32;

/// It lasts for one run in one region, and reads what is around the balancers only once.
pub(crate) struct Reader<'a> {
    cloud: &'a dyn ComputeService,
    region: Region,
    skips_unreachable_zones: bool,
    shared: Mutex<HashMap<Need, Arc<OnceCell<compute::Result<Fact>>>>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(cloud: &'a dyn ComputeService, region: &Region) -> Self {
        Self { cloud, region: region.clone(), skips_unreachable_zones: false, shared: Mutex::default() }
    }

    /// With `true`, a zone that cannot be reached is noted in the snapshot, and fails no listing of groups or VMs.
    pub(crate) fn skipping_unreachable_zones(self, skips: bool) -> Self {
        Self { skips_unreachable_zones: skips, ..self }
    }

    /// Makes those reads that `snapshot` has not tried, side by side. A failure is kept with its need.
    pub(crate) fn fill<'f>(
        &'f self,
        snapshot: &'f mut Snapshot,
        needs: impl IntoIterator<Item = Need>,
    ) -> BoxFuture<'f, ()> {
        let needs = needs.into_iter().filter(|need| !snapshot.has_tried(need)).collect();
        Box::pin(self.read_all(snapshot, needs))
    }

    /// The same, where nothing can be done without the answers.
    pub(crate) fn require<'f>(
        &'f self,
        snapshot: &'f mut Snapshot,
        needs: impl IntoIterator<Item = Need>,
    ) -> BoxFuture<'f, Result<(), Error>> {
        let needs: Vec<Need> = needs.into_iter().collect();
        Box::pin(async move {
            self.fill(snapshot, needs.clone()).await;
            needs.iter().try_for_each(|need| snapshot.check(need))
        })
    }

    /// A listing serves all VMs, IPs or names at once.
    async fn read_all(&self, snapshot: &mut Snapshot, mut needs: Needs) {
        let (mut vms, mut ips, mut names) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for need in &needs {
            match need {
                Need::Vm(vm) => drop(vms.insert(vm.clone())),
                Need::HoldersOf(ip) => drop(ips.insert(*ip)),
                Need::ClaimantsOf(name) => drop(names.insert(name.clone())),
                _ => {}
            }
        }
        needs.retain(|need| !matches!(need, Need::Vm(_) | Need::HoldersOf(_) | Need::ClaimantsOf(_)));
        self.read_each(snapshot, needs).await;
        self.read_vms(snapshot, vms).await;
        self.find_holders(snapshot, ips).await;
        self.find_claimants(snapshot, names).await;
    }

    async fn read_each(&self, snapshot: &mut Snapshot, needs: Needs) {
        for (need, result) in each(needs, |need| self.read_once(need)).await {
            snapshot.keep(need, result);
        }
    }

    async fn read_vms(&self, snapshot: &mut Snapshot, vms: BTreeSet<Link>) {
        if vms.is_empty() {
            return;
        }
        let names = Selection::Named(vms.iter().map(|vm| vm.name().clone()).collect());
        let listed = self.search([Kind::Instance], names).await;
        snapshot.unreachable.extend(listed.iter().flat_map(|listed| listed.unreachable.clone()));
        for vm in vms {
            let found = listed.as_ref().and_then(|listed| match listed.failure(&Need::Get(vm.clone())) {
                Some(cause) => Err(cause),
                None => Ok(Fact::Found(listed.resource(&vm).cloned())),
            });
            snapshot.keep(Need::Vm(vm), found.map_err(Clone::clone));
        }
    }

    async fn find_holders(&self, snapshot: &mut Snapshot, ips: BTreeSet<IpAddr>) {
        if !ips.is_empty() {
            let listed =
                self.search([Kind::Address, Kind::ForwardingRule], Selection::WithIps(ips.clone())).await;
            self.confirm_found(snapshot, ips.into_iter().map(Need::HoldersOf).collect(), listed.as_ref())
                .await;
        }
    }

    async fn find_claimants(&self, snapshot: &mut Snapshot, names: BTreeSet<ResourceName>) {
        if !names.is_empty() {
            let listed = self.search([Kind::HealthCheck], Selection::Mentioning(names.clone())).await;
            self.confirm_found(snapshot, names.into_iter().map(Need::ClaimantsOf).collect(), listed.as_ref())
                .await;
        }
    }

    /// Reads by GET what a listing has found for each of `searches`.
    pub(super) async fn confirm_found(
        &self,
        snapshot: &mut Snapshot,
        searches: Needs,
        listed: Result<&Snapshot, &compute::Error>,
    ) {
        let found =
            |search: &Need| listed.iter().flat_map(|listed| listed.found_by(search)).collect::<Vec<_>>();
        let gets =
            searches.iter().flat_map(found).map(Need::Get).filter(|get| !snapshot.has_tried(get)).collect();
        self.read_each(snapshot, gets).await;
        for search in searches {
            let unread =
                found(&search).into_iter().find_map(|link| snapshot.failure(&Need::Get(link)).cloned());
            let failure = listed.err().cloned().or(unread);
            snapshot.keep(search, failure.map_or(Ok(Fact::Searched), Err));
        }
    }

    /// Lists into a snapshot of its own, since what a listing shows must yet be confirmed.
    async fn search<const N: usize>(
        &self,
        kinds: [Kind; N],
        selection: Selection,
    ) -> compute::Result<Snapshot> {
        let mut listed = Snapshot::new(self.region.clone());
        let needs = kinds.map(|kind| Need::List(kind, self.region.project().clone(), selection.clone()));
        self.read_each(&mut listed, needs.iter().cloned().collect()).await;
        match needs.iter().find_map(|need| listed.failure(need)) {
            Some(cause) => Err(cause.clone()),
            None => Ok(listed),
        }
    }

    async fn read_once(&self, need: Need) -> compute::Result<Fact> {
        let is_shared = match &need {
            Need::Get(link) => *link.kind() == Kind::Subnetwork,
            need => matches!(need, Need::Catalog(_) | Need::GroupVms(_)),
        };
        if !is_shared {
            return self.read(&need).await;
        }
        let cell = self
            .shared
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(need.clone())
            .or_default()
            .clone();
        // A failure that may pass is not kept, so the next to ask tries again.
        let read = cell.get_or_try_init(|| async {
            match self.read(&need).await {
                Err(cause) if cause.kind().is_transient() => Err(cause),
                result => Ok(result),
            }
        });
        read.await?.clone()
    }

    async fn read(&self, need: &Need) -> compute::Result<Fact> {
        let cloud = self.cloud;
        Ok(match need {
            Need::Get(link) | Need::Vm(link) => Fact::Found(if_found(cloud.get(link).await)?),
            Need::List(kind, project, selection) => {
                let (place, filter) = (self.place_in(project), selection.filter());
                let listing = cloud.list_reachable(kind, &place, &filter).await?;
                if !(self.skips_unreachable_zones && matches!(kind, Kind::EndpointGroup | Kind::Instance)) {
                    listing.check_reached(kind)?;
                }
                Fact::Listed(listing)
            }
            Need::Catalog(source) => Fact::Catalog(Arc::new(Catalog::new(match source {
                Source::Here(kind, project) => {
                    cloud.list(kind, &self.place_in(project), &Filter::all()).await?
                }
                Source::Parts(kind, project) => {
                    let marked = Filter::with_marker_key("lbaddr/balancer");
                    match kind {
                        Kind::Firewall => cloud.list(kind, &self.place_in(project), &marked).await?,
                        _ => cloud.list_in_project(kind, project, &marked).await?,
                    }
                }
                Source::AllRegions(kind, project) => {
                    cloud.list_in_project(kind, project, &Filter::all()).await?
                }
            }))),
            Need::Members(group) | Need::GroupVms(group) => Fact::Vms(vms_of(cloud, group).await?),
            Need::Health { service, group } => Fact::Health(cloud.backend_health(service, group).await?),
            Need::Quotas(project, Some(region)) => {
                Fact::Quotas(cloud.quotas(&Region::new(project.clone(), region.clone())).await?)
            }
            Need::Quotas(project, None) => Fact::Quotas(cloud.project_quotas(project).await?),
            Need::HoldersOf(_) | Need::ClaimantsOf(_) => Fact::Searched,
        })
    }

    fn place_in(&self, project: &ProjectId) -> Region {
        Region::new(project.clone(), self.region.name().clone())
    }
}

/// The VMs of a group.
pub(crate) async fn vms_of(cloud: &dyn ComputeService, group: &Link) -> compute::Result<Vec<Link>> {
    if *group.kind() == Kind::InstanceGroup {
        return Ok(cloud.list_instances(group).await?.into_iter().map(|vm| vm.instance).collect());
    }
    Ok(cloud.list_endpoints(group).await?.into_iter().map(|vm| vm_beside(group, &vm.instance)).collect())
}

/// The VM of this name in a group's zone.
pub(crate) fn vm_beside(group: &Link, name: &ResourceName) -> Link {
    Link::new(group.project().clone(), group.scope().clone(), Kind::Instance, name.clone())
}

/// Runs `read` for each key, a few at a time.
pub(crate) async fn each<K: Clone, F: Future>(
    keys: impl IntoIterator<Item = K>,
    read: impl Fn(K) -> F,
) -> Vec<(K, F::Output)> {
    let keys: Vec<K> = keys.into_iter().collect();
    let reads: Vec<_> = keys.iter().cloned().map(|key| Box::pin(read(key))).collect();
    let results: Vec<F::Output> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
    keys.into_iter().zip(results).collect()
}
