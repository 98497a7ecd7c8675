//! The reads that fill a snapshot.

use std::collections::BTreeSet;

use futures::{StreamExt, future::try_join_all, stream};

use super::snapshot::Snapshot;
use crate::{
    compute::{
        self, ComputeService, ErrorKind, Filter, Kind, Link, Listing, ProjectId, Region, Resource,
        ResourceName, if_found,
    },
    ilb::{
        Error,
        model::{AdoptedPart, Removal},
    },
};

const READS_AT_ONCE: usize = 32;

pub(crate) struct Reader<'a> {
    pub cloud: &'a dyn ComputeService,
    pub snapshot: Snapshot,
}

impl Reader<'_> {
    pub(crate) async fn list(&mut self, listings: Vec<(Kind, Filter)>) -> Result<(), Error> {
        let (reader, region) = (&*self, &self.snapshot.region);
        let lists = listings.into_iter().map(|(kind, filter)| async move {
            let step = || format!("list the {kind} of {region}");
            reader.listing(&kind, &filter).await.map_err(|cause| Error::Cloud { step: step(), cause })
        });
        let lists = try_join_all(lists).await?;
        lists.into_iter().for_each(|listing| self.add_listing(listing));
        Ok(())
    }

    async fn listing(&self, kind: &Kind, filter: &Filter) -> compute::Result<Listing> {
        let Snapshot { region, removal, .. } = &self.snapshot;
        match (removal, kind) {
            (Removal::EmptyGroups | Removal::Nothing, Kind::EndpointGroup | Kind::Instance) => {
                self.cloud.list_reachable(kind, region, filter).await
            }
            _ => Ok(Listing {
                resources: self.cloud.list(kind, region, filter).await?,
                unreachable: BTreeSet::new(),
            }),
        }
    }

    fn add_listing(&mut self, listing: Listing) {
        self.add(listing.resources);
        self.snapshot.unreachable.extend(listing.unreachable);
    }

    /// Reads those of `links` that no listing had.
    pub(crate) async fn get(&mut self, mut links: BTreeSet<Link>) {
        links.retain(|link| {
            self.snapshot.resource(link).is_none() && !self.snapshot.unreachable.contains(link.scope())
        });
        let cloud = self.cloud;
        for (link, read) in each(links, |link| async move { if_found(cloud.get(&link).await) }).await {
            match read {
                Ok(Some(found)) => self.snapshot.add(found),
                Ok(None) => drop(self.snapshot.absent.insert(link)),
                Err(error) => drop(self.snapshot.unread.insert(link, error)),
            }
        }
    }

    /// The same, where nothing can be planned without the answers.
    pub(crate) async fn require(&mut self, links: BTreeSet<Link>) -> Result<(), Error> {
        self.get(links.clone()).await;
        for link in links {
            match self.snapshot.unread.remove(&link) {
                // Whether a plan can do without firewall rules is for the planner to say.
                Some(cause) if *link.kind() == Kind::Firewall && cause.kind() == ErrorKind::Denied => {
                    self.snapshot.unlisted_firewalls.insert(link.project().clone(), cause);
                }
                Some(cause) => return Err(Error::cloud("read", &link, cause)),
                None => {}
            }
        }
        Ok(())
    }

    /// Reads the health checks whose record names a resource with one of these names.
    pub(crate) async fn find_claimants(&mut self, names: BTreeSet<ResourceName>) -> Result<(), Error> {
        if names.is_empty() {
            return Ok(());
        }
        let mut listed = Reader { cloud: self.cloud, snapshot: Snapshot::new(self.snapshot.region.clone()) };
        listed.list(vec![(Kind::HealthCheck, Filter::mentioning(names.clone()))]).await?;
        let claims = |check: &&Link| {
            listed.snapshot.record(check).is_some_and(|record| {
                record
                    .borrowed
                    .iter()
                    .chain(record.adopted.iter().map(AdoptedPart::name))
                    .any(|name| names.contains(name))
            })
        };
        self.require(listed.snapshot.resources().map(Resource::link).filter(claims).cloned().collect()).await
    }

    pub(crate) fn copy(&mut self, from: &Snapshot, links: impl IntoIterator<Item = Link>) {
        self.add(links.into_iter().filter_map(|link| from.resource(&link).cloned()));
    }

    pub(crate) async fn list_firewalls(&mut self, projects: BTreeSet<ProjectId>, filter: &Filter) {
        let (cloud, region) = (self.cloud, self.snapshot.region.name());
        let list = |project| async move {
            cloud.list(&Kind::Firewall, &Region::new(project, region.clone()), filter).await
        };
        for (project, listed) in each(projects, list).await {
            match listed {
                Ok(firewalls) => self.add(firewalls),
                Err(error) => drop(self.snapshot.unlisted_firewalls.insert(project, error)),
            }
        }
    }

    pub(crate) async fn list_members(&mut self, groups: Vec<Link>) {
        let cloud = self.cloud;
        for (group, listed) in each(groups, |group| async move { cloud.list_endpoints(&group).await }).await {
            match listed {
                Ok(endpoints) => {
                    let members = endpoints.into_iter().map(|endpoint| endpoint.instance);
                    self.snapshot.members.insert(group, members.collect());
                }
                Err(error) => drop(self.snapshot.unread.insert(group, error)),
            }
        }
    }

    pub(crate) async fn list_group_vms(&mut self, groups: BTreeSet<Link>) {
        let cloud = self.cloud;
        for (group, listed) in each(groups, |group| async move { cloud.list_instances(&group).await }).await {
            match listed {
                Ok(vms) => drop(
                    self.snapshot.group_vms.insert(group, vms.into_iter().map(|vm| vm.instance).collect()),
                ),
                Err(error) => drop(self.snapshot.unread.insert(group, error)),
            }
        }
    }

    pub(crate) async fn list_instances(&mut self, mut vms: BTreeSet<Link>) {
        vms.retain(|vm| self.snapshot.resource(vm).is_none());
        if vms.is_empty() {
            return;
        }
        let filter = Filter::all().names(vms.iter().map(|vm| vm.name().clone()));
        match self.listing(&Kind::Instance, &filter).await {
            Ok(mut listing) => {
                listing.resources.retain(|vm| vms.contains(vm.link()));
                self.add_listing(listing);
            }
            Err(error) => self.snapshot.unread.extend(vms.into_iter().map(|vm| (vm, error.clone()))),
        }
    }

    fn add(&mut self, resources: impl IntoIterator<Item = Resource>) {
        resources.into_iter().for_each(|resource| self.snapshot.add(resource));
    }
}

/// Runs `read` for each key, a few at a time.
pub(crate) async fn each<K: Clone, F: Future>(
    keys: impl IntoIterator<Item = K>,
    read: impl Fn(K) -> F,
) -> Vec<(K, F::Output)> {
    let keys: Vec<K> = keys.into_iter().collect();
    let reads: Vec<F> = keys.iter().cloned().map(read).collect();
    let results: Vec<F::Output> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
    keys.into_iter().zip(results).collect()
}

/// `None` where trying again would not help, as without a permission. A passing failure must not shape a plan.
pub(crate) fn if_readable<T>(read: compute::Result<T>, step: String) -> Result<Option<T>, Error> {
    match read {
        Err(cause) if cause.kind().is_transient() => Err(Error::Cloud { step, cause }),
        read => Ok(read.ok()),
    }
}
