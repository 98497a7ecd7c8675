//! Counts the calls to the cloud by their outcome.

use std::sync::Arc;

use async_trait::async_trait;

use super::metrics::{Metrics, snake_case};
use crate::compute::{
    BackendHealth, ComputeService, Endpoint, Filter, GroupMember, Kind, Link, Listing, ProjectId, Quota,
    Region, Resource, ResourceId, Result, RunningOperations, Update,
};

pub(super) struct Metered {
    pub cloud: Arc<dyn ComputeService>,
    pub metrics: Arc<Metrics>,
}

impl Metered {
    fn count<T>(&self, verb: &str, kind: &Kind, result: Result<T>) -> Result<T> {
        let outcome = result.as_ref().map_or_else(|error| snake_case(error.kind()), |_| "ok".into());
        self.metrics.count_cloud_call(verb, kind.as_str(), outcome);
        result
    }
}

#[async_trait]
impl ComputeService for Metered {
    async fn get(&self, link: &Link) -> Result<Resource> {
        self.count("get", link.kind(), self.cloud.get(link).await)
    }

    async fn list(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Vec<Resource>> {
        self.count("list", kind, self.cloud.list(kind, region, filter).await)
    }

    async fn insert(&self, resource: &Resource) -> Result<Option<ResourceId>> {
        self.count("insert", resource.link().kind(), self.cloud.insert(resource).await)
    }

    async fn update(&self, link: &Link, update: &Update) -> Result<()> {
        self.count("update", link.kind(), self.cloud.update(link, update).await)
    }

    async fn delete(&self, link: &Link) -> Result<()> {
        self.count("delete", link.kind(), self.cloud.delete(link).await)
    }

    async fn update_by_id(&self, link: &Link, id: ResourceId, update: &Update) -> Result<()> {
        self.count("update", link.kind(), self.cloud.update_by_id(link, id, update).await)
    }

    async fn delete_by_id(&self, link: &Link, id: ResourceId) -> Result<()> {
        self.count("delete", link.kind(), self.cloud.delete_by_id(link, id).await)
    }

    async fn running_operations(&self, project: &ProjectId) -> Result<Option<RunningOperations>> {
        self.count("list", &Kind::from("operations"), self.cloud.running_operations(project).await)
    }

    async fn list_endpoints(&self, group: &Link) -> Result<Vec<Endpoint>> {
        self.count("list_endpoints", group.kind(), self.cloud.list_endpoints(group).await)
    }

    async fn backend_health(&self, service: &Link, group: &Link) -> Result<Vec<BackendHealth>> {
        self.count("get_health", service.kind(), self.cloud.backend_health(service, group).await)
    }

    async fn quotas(&self, region: &Region) -> Result<Vec<Quota>> {
        self.count("get", &Kind::from("regions"), self.cloud.quotas(region).await)
    }

    async fn list_reachable(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Listing> {
        self.count("list", kind, self.cloud.list_reachable(kind, region, filter).await)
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
