//! A REST client for Compute Engine.

#[cfg(feature = "google-auth")]
mod adc;
mod builder;
mod listing;
mod rate_limit;
pub(crate) mod raw;
mod read_back;
mod reply;
mod retry;
mod token;
mod transport;
mod write;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;

#[cfg(feature = "google-auth")]
pub use self::adc::ApplicationDefault;
pub use self::{
    builder::ClientBuilder,
    rate_limit::RateLimit,
    token::{Token, TokenSource},
};
use self::{
    transport::{Request, Transport},
    write::Target,
};
use super::{
    BackendHealth, BaseUrl, ComputeService, Endpoint, Error, Filter, GroupMember, Kind, Link, Listing,
    ProjectId, Quota, Region, Resource, ResourceId, Result, RunningOperations, Update,
};

/// The longest draining timeout that the API takes.
const LONGEST_DRAIN: Duration = Duration::from_secs(3600);

/// Talks to Compute Engine, or to an emulator of it. Clones share connections and the rate limit.
///
/// It waits for Operations, follows pages, and retries what is safe to retry. It builds every URL from
/// its own endpoint, and follows neither links nor redirects.
///
/// ```no_run
/// # fn main() -> Result<(), lbaddr::compute::Error> {
/// // Google's endpoint, with Application Default Credentials.
/// let client = lbaddr::compute::Client::builder().build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
}

impl Client {
    /// Starts to configure a client.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    async fn send_update(&self, target: Target<'_>, update: &Update) -> Result<()> {
        let request = match update.custom_method() {
            Some(method) => Request::new(Method::POST, target).segment(method),
            None if update.is_replacement() => Request::new(Method::PUT, target),
            None => Request::new(Method::PATCH, target),
        };
        let drains = update.membership().is_some_and(|(_, is_attach)| !is_attach);
        let grace = if drains { LONGEST_DRAIN } else { Duration::ZERO };
        match write::run(&self.transport, target.link, &request.json(update)?, grace).await {
            Ok(_) => Ok(()),
            Err(failed) => read_back::update(self, target, update, failed.error).await,
        }
    }

    async fn send_delete(&self, target: Target<'_>) -> Result<()> {
        let request = Request::new(Method::DELETE, target);
        match write::run(&self.transport, target.link, &request, Duration::ZERO).await {
            Ok(_) => Ok(()),
            Err(failed) => read_back::delete(self, target, failed.error).await,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("endpoint", &self.transport.base).finish_non_exhaustive()
    }
}

#[async_trait]
impl ComputeService for Client {
    async fn get(&self, link: &Link) -> Result<Resource> {
        let reply: serde_json::Value = self.transport.read(&Request::new(Method::GET, link)).await?;
        super::listing::parse(link.kind(), &reply)
    }

    async fn list(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Vec<Resource>> {
        self.list_reachable(kind, region, filter).await?.whole(kind)
    }

    async fn list_reachable(&self, kind: &Kind, region: &Region, filter: &Filter) -> Result<Listing> {
        listing::resources(&self.transport, kind, region, filter).await
    }

    async fn insert(&self, resource: &Resource) -> Result<Option<ResourceId>> {
        let link = resource.link();
        let collection = format!("projects/{}/{}/{}", link.project(), link.scope(), link.kind());
        let request = Request::new(Method::POST, collection).json(resource)?;
        match write::run(&self.transport, link, &request, Duration::ZERO).await {
            Ok(id) => Ok(id),
            Err(failed) => read_back::insert(self, resource, failed).await,
        }
    }

    async fn update(&self, link: &Link, update: &Update) -> Result<()> {
        self.send_update(Target { link, id: None }, update).await
    }

    async fn delete(&self, link: &Link) -> Result<()> {
        self.send_delete(Target { link, id: None }).await
    }

    async fn update_by_id(&self, link: &Link, id: ResourceId, update: &Update) -> Result<()> {
        self.send_update(Target { link, id: Some(id) }, update).await
    }

    async fn delete_by_id(&self, link: &Link, id: ResourceId) -> Result<()> {
        self.send_delete(Target { link, id: Some(id) }).await
    }

    async fn running_operations(&self, project: &ProjectId) -> Result<Option<RunningOperations>> {
        listing::running_operations(&self.transport, project).await.map(Some)
    }

    async fn list_endpoints(&self, group: &Link) -> Result<Vec<Endpoint>> {
        listing::endpoints(&self.transport, group).await
    }

    async fn backend_health(&self, service: &Link, group: &Link) -> Result<Vec<BackendHealth>> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default, rename = "healthStatus")]
            health: Vec<BackendHealth>,
        }
        let request = Request::new(Method::POST, format_args!("{service}/getHealth"));
        let request = request.json(&serde_json::json!({ "group": group }))?;
        self.transport.read(&request).await.map(|reply: Reply| reply.health)
    }

    async fn quotas(&self, region: &Region) -> Result<Vec<Quota>, Error> {
        let path = format!("projects/{}/regions/{}", region.project(), region.name());
        self.transport.read(&Request::new(Method::GET, path)).await.map(|reply: Quotas| reply.quotas)
    }

    async fn list_instances(&self, group: &Link) -> Result<Vec<GroupMember>> {
        listing::instances(&self.transport, group).await
    }

    async fn list_in_project(
        &self,
        kind: &Kind,
        project: &ProjectId,
        filter: &Filter,
    ) -> Result<Vec<Resource>> {
        listing::aggregated(&self.transport, kind, project, None, filter).await?.whole(kind)
    }

    async fn project_quotas(&self, project: &ProjectId) -> Result<Vec<Quota>> {
        // A project's metadata may hold secrets.
        let request =
            Request::new(Method::GET, format_args!("projects/{project}")).query("fields", Some("quotas"));
        self.transport.read(&request).await.map(|reply: Quotas| reply.quotas)
    }
}

#[derive(Deserialize)]
struct Quotas {
    #[serde(default)]
    quotas: Vec<Quota>,
}
