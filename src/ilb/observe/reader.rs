//! The reads that fill an inventory.

use std::collections::BTreeSet;

use futures::{StreamExt, future::try_join_all, stream};

use super::{Error, Inventory, Removal, ownership::AdoptedPart};
use crate::compute::{
    self, ComputeService, ErrorKind, Filter, Kind, Link, Listing, ProjectId, Region, Resource, ResourceName,
    if_found,
};

const READS_AT_ONCE: usize = 32;

pub(crate) struct Observer<'a> {
    pub cloud: &'a dyn ComputeService,
    pub inventory: Inventory,
}

impl Observer<'_> {
    pub(crate) async fn list(&mut self, listings: Vec<(Kind, Filter)>) -> Result<(), Error> {
        let (observer, region) = (&*self, &self.inventory.region);
        let lists = listings.into_iter().map(|(kind, filter)| async move {
            let step = || format!("list the {kind} of {region}");
            observer.listing(&kind, &filter).await.map_err(|cause| Error::Cloud { step: step(), cause })
        });
        let lists = try_join_all(lists).await?;
        lists.into_iter().for_each(|listing| self.add_listing(listing));
        Ok(())
    }

    async fn listing(&self, kind: &Kind, filter: &Filter) -> compute::Result<Listing> {
        let Inventory { region, removal, .. } = &self.inventory;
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
        self.inventory.unreachable.extend(listing.unreachable);
    }

    /// Reads those of `links` that no listing had.
    pub(crate) async fn get(&mut self, mut links: BTreeSet<Link>) {
        links.retain(|link| {
            self.inventory.resource(link).is_none() && !self.inventory.unreachable.contains(link.scope())
        });
        let cloud = self.cloud;
        for (link, read) in each(links, |link| async move { if_found(cloud.get(&link).await) }).await {
            match read {
                Ok(Some(found)) => self.inventory.add(found),
                Ok(None) => drop(self.inventory.absent.insert(link)),
                Err(error) => drop(self.inventory.unread.insert(link, error)),
            }
        }
    }

    /// The same, where nothing can be planned without the answers.
    pub(super) async fn require(&mut self, links: BTreeSet<Link>) -> Result<(), Error> {
        self.get(links.clone()).await;
        for link in links {
            match self.inventory.unread.remove(&link) {
                // Whether a plan can do without firewall rules is for the planner to say.
                Some(cause) if *link.kind() == Kind::Firewall && cause.kind() == ErrorKind::Denied => {
                    self.inventory.unlisted_firewalls.insert(link.project().clone(), cause);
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
        let mut listed =
            Observer { cloud: self.cloud, inventory: Inventory::new(self.inventory.region.clone()) };
        listed.list(vec![(Kind::HealthCheck, Filter::mentioning(names.clone()))]).await?;
        let claims = |check: &&Link| {
            listed.inventory.record(check).is_some_and(|record| {
                record
                    .borrowed
                    .iter()
                    .chain(record.adopted.iter().map(AdoptedPart::name))
                    .any(|name| names.contains(name))
            })
        };
        self.require(listed.inventory.resources().map(Resource::link).filter(claims).cloned().collect()).await
    }

    pub(super) fn copy(&mut self, from: &Inventory, links: impl IntoIterator<Item = Link>) {
        self.add(links.into_iter().filter_map(|link| from.resource(&link).cloned()));
    }

    pub(crate) async fn list_firewalls(&mut self, projects: BTreeSet<ProjectId>, filter: &Filter) {
        let (cloud, region) = (self.cloud, self.inventory.region.name());
        let list = |project| async move {
            cloud.list(&Kind::Firewall, &Region::new(project, region.clone()), filter).await
        };
        for (project, listed) in each(projects, list).await {
            match listed {
                Ok(firewalls) => self.add(firewalls),
                Err(error) => drop(self.inventory.unlisted_firewalls.insert(project, error)),
            }
        }
    }

    pub(super) async fn list_members(&mut self, groups: Vec<Link>) {
        let cloud = self.cloud;
        for (group, listed) in each(groups, |group| async move { cloud.list_endpoints(&group).await }).await {
            match listed {
                Ok(endpoints) => {
                    let members = endpoints.into_iter().map(|endpoint| endpoint.instance);
                    self.inventory.members.insert(group, members.collect());
                }
                Err(error) => drop(self.inventory.unread.insert(group, error)),
            }
        }
    }

    pub(super) async fn list_group_vms(&mut self, groups: BTreeSet<Link>) {
        let cloud = self.cloud;
        for (group, listed) in each(groups, |group| async move { cloud.list_instances(&group).await }).await {
            match listed {
                Ok(vms) => drop(
                    self.inventory.group_vms.insert(group, vms.into_iter().map(|vm| vm.instance).collect()),
                ),
                Err(error) => drop(self.inventory.unread.insert(group, error)),
            }
        }
    }

    pub(super) async fn list_instances(&mut self, mut vms: BTreeSet<Link>) {
        vms.retain(|vm| self.inventory.resource(vm).is_none());
        if vms.is_empty() {
            return;
        }
        let filter = Filter::all().names(vms.iter().map(|vm| vm.name().clone()));
        match self.listing(&Kind::Instance, &filter).await {
            Ok(mut listing) => {
                listing.resources.retain(|vm| vms.contains(vm.link()));
                self.add_listing(listing);
            }
            Err(error) => self.inventory.unread.extend(vms.into_iter().map(|vm| (vm, error.clone()))),
        }
    }

    fn add(&mut self, resources: impl IntoIterator<Item = Resource>) {
        resources.into_iter().for_each(|resource| self.inventory.add(resource));
    }
}

/// Runs `read` for each key, a few at a time.
pub(super) async fn each<K: Clone, F: Future>(
    keys: impl IntoIterator<Item = K>,
    read: impl Fn(K) -> F,
) -> Vec<(K, F::Output)> {
    let keys: Vec<K> = keys.into_iter().collect();
    let reads: Vec<F> = keys.iter().cloned().map(read).collect();
    let results: Vec<F::Output> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
    keys.into_iter().zip(results).collect()
}

/// `None` where trying again would not help, as without a permission. A passing failure must not shape a plan.
pub(super) fn if_readable<T>(read: compute::Result<T>, step: String) -> Result<Option<T>, Error> {
    match read {
        Err(cause) if cause.kind().is_transient() => Err(Error::Cloud { step, cause }),
        read => Ok(read.ok()),
    }
}
