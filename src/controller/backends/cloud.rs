//! The cloud as a leader uses it. Every call is counted, and every reply teaches the group cache, which answers for
//! the members that it knows.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    burst::{SharedListing, SharedReads, stop_sharing},
    group_cache::{MemberWrite, Revision, SharedCache},
    seen_rules::SeenRules,
};
use crate::{
    compute::{
        self, BackendHealth, ComputeService, Endpoint, ErrorKind, Filter, GroupMember, Kind, Link, Listing,
        ProjectId, Quota, Region, Resource, ResourceId, Result, RunningOperations, Scope, Update,
    },
    controller::{service::Translator, telemetry::Metrics},
};

pub(crate) struct Cloud {
    pub cloud: Arc<dyn ComputeService>,
    pub translator: Arc<Translator>,
    pub cache: SharedCache,
    pub shared: SharedReads,
    pub rules: SeenRules,
    pub metrics: Arc<Metrics>,
}

impl Cloud {
    /// Asks the cloud, whatever the cache has.
    pub(crate) async fn read_members(&self, group: &Link) -> Result<Vec<Endpoint>> {
        let asked = self.cache.lock().revision();
        let members = self.forget_if_missing(
            group,
            self.count("list_endpoints", group.kind(), self.cloud.list_endpoints(group).await),
        )?;
        let names = members.iter().map(|member| member.instance.clone()).collect();
        self.cache.lock().see_members(group, names, asked);
        Ok(members)
    }

    async fn get_now(&self, link: &Link) -> Result<Resource> {
        let asked = self.cache.lock().revision();
        self.forget_if_missing(link, self.count("get", link.kind(), self.cloud.get(link).await))
            .inspect(|found| self.see(found, asked))
    }

    async fn list_now(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Listing> {
        let asked = self.cache.lock().revision();
        let listing = self.count("list", kind, self.cloud.list_reachable(kind, region, filter).await)?;
        self.see_listing(kind, filter, &listing, asked);
        Ok(listing)
    }

    async fn shared_listing(&self, kind: &Kind, region: &Region) -> Option<Arc<SharedListing>> {
        self.shared.listing(kind, region, self.list_now(kind, region, &Filter::all())).await
    }

    fn count<T>(&self, verb: &str, kind: &Kind, result: Result<T>) -> Result<T> {
        self.metrics.count_cloud_call(verb, kind, result.as_ref().err().map(compute::Error::kind));
        result
    }

    fn see(&self, resource: &Resource, asked: Revision) {
        match resource {
            Resource::EndpointGroup(group) => self.cache.lock().see_group(group, &self.translator, asked),
            Resource::HealthCheck(_) => self.cache.lock().see_check(resource, &self.translator, asked),
            Resource::Instance(vm) => self.cache.lock().see_vm(&vm.link, Some(vm)),
            Resource::BackendService(service) => self.cache.lock().see_backends(&service.backends),
            Resource::ForwardingRule(rule) => self.rules.see(rule),
            _ => {}
        }
    }

    fn see_listing(&self, kind: &Kind, filter: &Filter, listing: &Listing, asked: Revision) {
        listing.resources.iter().for_each(|resource| self.see(resource, asked));
        if *kind == Kind::ForwardingRule && *filter == Filter::all() {
            self.rules.forget_unlisted(&listing.resources);
        }
        let mut cache = self.cache.lock();
        match kind {
            // A zone is back only once all its groups are known.
            Kind::EndpointGroup if *filter == Filter::all() => {
                cache.unreachable.clone_from(&listing.unreachable);
                cache.see_all(&listing.resources.iter().map(Resource::link).collect(), asked);
            }
            Kind::EndpointGroup => cache.unreachable.extend(listing.unreachable.iter().cloned()),
            _ => {}
        }
    }

    fn forget_if_missing<T>(&self, link: &Link, result: Result<T>) -> Result<T> {
        if result.as_ref().is_err_and(|error| error.is_not_found()) {
            self.cache.lock().remove(link);
        }
        result
    }
}

/// Tells the cache how a write has ended, even if its caller gives up on it.
struct RunningWrite<'a> {
    cache: &'a SharedCache,
    group: &'a Link,
    write: MemberWrite,
    has_succeeded: bool,
}

impl Drop for RunningWrite<'_> {
    fn drop(&mut self) {
        self.cache.lock().end_write(self.group, &self.write, self.has_succeeded);
    }
}

#[async_trait]
impl ComputeService for Cloud {
    async fn get(&self, link: &Link) -> Result<Resource> {
        let region = Region::new(link.project().clone(), self.translator.region.name().clone());
        if *link.kind() == Kind::Subnetwork
            && let Some(subnet) = self.shared.subnet(link, self.get_now(link)).await
        {
            return Ok(subnet);
        }
        // A listing of a region has none of a regional kind's global resources.
        let is_listed = match link.scope() {
            Scope::Global => *link.kind() == Kind::Firewall,
            scope => region.covers(scope),
        };
        if is_listed
            && self.shared_listing(link.kind(), &region).await.is_some_and(|listing| listing.lacks(link))
        {
            return Err(compute::Error::new(
                ErrorKind::NotFound,
                format!("{} is not listed", link.describe()),
            ));
        }
        self.get_now(link).await
    }

    async fn list(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Vec<Resource>> {
        if let Some(shared) = self.shared_listing(kind, region).await {
            return Ok(shared.narrowed(filter));
        }
        let asked = self.cache.lock().revision();
        let resources = self.count("list", kind, self.cloud.list(kind, region, filter).await)?;
        let listing = Listing { resources, ..Listing::default() };
        self.see_listing(kind, filter, &listing, asked);
        Ok(listing.resources)
    }

    async fn list_reachable(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Listing> {
        match self.shared_listing(kind, region).await {
            Some(shared) => Ok(Listing { resources: shared.narrowed(filter), ..Listing::default() }),
            None => self.list_now(kind, region, filter).await,
        }
    }

    async fn insert(&self, resource: &Resource) -> Result<Option<ResourceId>> {
        stop_sharing();
        let id = self.count("insert", resource.link().kind(), self.cloud.insert(resource).await)?;
        self.cache.lock().remove(resource.link());
        let now = self.cache.lock().revision();
        self.see(resource, now);
        Ok(id)
    }

    async fn update(&self, link: &Link, update: &Update) -> Result<()> {
        stop_sharing();
        let Some((endpoints, is_attach)) = update.membership() else {
            self.count("update", link.kind(), self.cloud.update(link, update).await)?;
            self.cache.lock().see_backends(&update.backends());
            return Ok(());
        };
        let names = endpoints.iter().map(|endpoint| endpoint.instance.clone()).collect();
        let write = MemberWrite { names, is_attach };
        self.cache.lock().begin_write(link, &write);
        let mut running = RunningWrite { cache: &self.cache, group: link, write, has_succeeded: false };
        let result = self.count("update", link.kind(), self.cloud.update(link, update).await);
        running.has_succeeded = result.is_ok();
        drop(running);
        result
    }

    async fn delete(&self, link: &Link) -> Result<()> {
        stop_sharing();
        self.forget_if_missing(link, self.count("delete", link.kind(), self.cloud.delete(link).await))?;
        self.cache.lock().remove(link);
        Ok(())
    }

    async fn update_by_id(&self, link: &Link, id: ResourceId, update: &Update) -> Result<()> {
        stop_sharing();
        self.count("update", link.kind(), self.cloud.update_by_id(link, id, update).await)?;
        self.cache.lock().see_backends(&update.backends());
        Ok(())
    }

    async fn delete_by_id(&self, link: &Link, id: ResourceId) -> Result<()> {
        stop_sharing();
        // A 404 by id says nothing of what has the name.
        self.count("delete", link.kind(), self.cloud.delete_by_id(link, id).await)?;
        self.cache.lock().remove(link);
        Ok(())
    }

    async fn running_operations(&self, project: &ProjectId) -> Result<Option<RunningOperations>> {
        self.count("list", &Kind::from("operations"), self.cloud.running_operations(project).await)
    }

    async fn list_endpoints(&self, group: &Link) -> Result<Vec<Endpoint>> {
        let known = self.cache.lock().members(group).cloned();
        match known {
            Some(names) => Ok(names.into_iter().map(Endpoint::new).collect()),
            None => self.read_members(group).await,
        }
    }

    async fn backend_health(&self, service: &Link, group: &Link) -> Result<Vec<BackendHealth>> {
        self.count("get_health", service.kind(), self.cloud.backend_health(service, group).await)
    }

    async fn quotas(&self, region: &Region) -> Result<Vec<Quota>> {
        self.count("get", &Kind::from("regions"), self.cloud.quotas(region).await)
    }

    async fn list_instances(&self, group: &Link) -> Result<Vec<GroupMember>> {
        self.count("list_instances", group.kind(), self.cloud.list_instances(group).await)
    }

    async fn list_in_project(
        &self,
        kind: &Kind,
        project: &ProjectId,
        filter: &Filter,
    ) -> Result<Vec<Resource>> {
        self.count("list", kind, self.cloud.list_in_project(kind, project, filter).await)
    }

    async fn project_quotas(&self, project: &ProjectId) -> Result<Vec<Quota>> {
        self.count("get", &Kind::from("projects"), self.cloud.project_quotas(project).await)
    }
}
