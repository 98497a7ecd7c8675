//! One sync of one Service: its finalizer, its load balancer, its status and its events.

use std::{net::IpAddr, sync::Arc, time::Duration};

use futures::TryFutureExt;
use k8s_openapi::api::core::v1::Service;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::Value;
use tracing::{info, warn};

use super::{
    Error,
    api::call,
    events::{Events, Happening},
    key::Key,
    problem::{Problem, Reason},
    role::Role,
    status::{Report, published_ips, set_finalizer},
    translate::{self, Settings},
};
use crate::{
    ilb::{self, Backends, Id, Provisioner, Retention},
    text::listed,
};

/// How often a patch is worked out again because others wrote first.
const PATCH_ATTEMPTS: usize = 5;

pub(super) struct Job {
    pub key: Key,
    pub is_retry: bool,
    /// `None` if the Service was not ours to serve when it was last seen.
    pub backends: Option<Backends>,
    /// With these, the cloud is known to be right, and only the status is written.
    pub confirmed_ips: Option<Vec<IpAddr>>,
    /// Set if the Service went away, or stopped being ours, after someone removed our finalizer.
    pub abandoned: Option<Retention>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Served,
    Deleted,
    /// The Service has changed, and its watch will say how.
    Skipped,
    Failed,
}

#[derive(Clone, Copy)]
enum Part {
    Metadata,
    Status,
}

pub(super) struct Syncer {
    pub client: Client,
    pub provisioner: Provisioner,
    pub settings: Arc<Settings>,
    pub events: Events,
    pub timeout: Duration,
}

impl Syncer {
    pub(super) async fn run(&self, job: Job) -> Outcome {
        let key = job.key.clone();
        self.try_run(job).await.unwrap_or_else(|Problem { reason, message }| {
            warn!(service = %key, ?reason, error = message, "the sync failed");
            Outcome::Failed
        })
    }

    /// Reads the Service anew: the watch may not yet show the IP that the last sync published.
    async fn try_run(&self, job: Job) -> Result<Outcome, Problem> {
        let id = self.settings.id(&job.key)?;
        let service = self.read(&job.key).await?;
        match (service.map(|service| (self.role(&service), service)), job.abandoned) {
            (Some((Role::Serve, service)), _) => self.serve(service, &id, job).await,
            (Some((Role::Leave, service)), _) => self.leave(service, &id).await,
            (None | Some((Role::Unrelated, _)), Some(retention)) => {
                self.delete(&id, retention).await.map(|_| Outcome::Deleted)
            }
            _ => Ok(Outcome::Skipped),
        }
    }

    async fn serve(&self, service: Service, id: &Id, job: Job) -> Result<Outcome, Problem> {
        let Some(backends) = job.backends else { return Ok(Outcome::Skipped) };
        let claim = |service: &Service| set_finalizer(service, true);
        let Some(service) = self.amend(service, Role::Serve, Part::Metadata, claim).await? else {
            return Ok(Outcome::Skipped);
        };
        let warnings = translate::warnings(&service, &backends);
        if let Some(ips) = job.confirmed_ips {
            return self
                .report(service, Role::Serve, Report::serving(&ips, &warnings))
                .await
                .map(|_| Outcome::Served);
        }
        if !job.is_retry {
            let note = format!("Ensuring load balancer {}", id.name());
            self.events.publish(&service, Happening::EnsuringLoadBalancer, &note).await;
            for warning in &warnings {
                self.events.publish(&service, Happening::SettingIgnored, warning).await;
            }
        }
        match self.ensure(&service, backends.clone()).await {
            Ok(ips) => {
                self.report(service.clone(), Role::Serve, Report::serving(&ips, &warnings)).await?;
                info!(service = %job.key, balancer = %id.name(), ips = listed(&ips), "serving");
                let note = format!("Ensured load balancer {} on {}", id.name(), listed(&ips));
                self.events.publish(&service, Happening::EnsuredLoadBalancer, &note).await;
                Ok(Outcome::Served)
            }
            Err(problem) => {
                let usable = problem.reason.leaves_cloud_usable();
                let serving = if usable { self.salvage(id, &backends).await } else { Vec::new() };
                self.fail(service, Role::Serve, problem, &serving).await
            }
        }
    }

    async fn ensure(&self, service: &Service, backends: Backends) -> Result<Vec<IpAddr>, Problem> {
        let last_known = published_ips(service);
        let spec = translate::spec(service, &self.settings, backends, &last_known)?;
        let ensure = self.provisioner.ensure(&spec).map_err(|error| Problem::of_ensure(error, &last_known));
        self.in_time(ensure).await.map(|applied| applied.ips)
    }

    /// A load balancer whose Service has a bad edit goes on serving, so it must go on following the Nodes.
    /// Returns the IPs that it serves on.
    async fn salvage(&self, id: &Id, backends: &Backends) -> Vec<IpAddr> {
        let Ok(Some(mut balancer)) = self.in_time(self.provisioner.get(id)).await else { return Vec::new() };
        balancer.ips.retain(|ip| balancer.frontends.iter().any(|frontend| frontend.ip == *ip));
        if !balancer.ips.is_empty()
            && let Err(problem) = self.in_time(self.provisioner.set_backends(id, backends, true)).await
        {
            warn!(service = %id.service(), error = problem.message, "cannot update the backends either");
        }
        balancer.ips
    }

    async fn leave(&self, service: Service, id: &Id) -> Result<Outcome, Problem> {
        let note = format!("Deleting load balancer {}", id.name());
        self.events.publish(&service, Happening::DeletingLoadBalancer, &note).await;
        let (retention, unreadable) = translate::retention(&service);
        if let Some(problem) = unreadable {
            let note = format!("{}; keeping the IP to be safe", problem.message);
            self.events.publish(&service, Happening::SettingIgnored, &note).await;
        }
        let retained = match self.delete(id, retention).await {
            Ok(retained) => retained,
            Err(problem) => return self.fail(service, Role::Leave, problem, &[]).await,
        };
        let kept =
            if retained.is_empty() { String::new() } else { format!(", and kept {}", listed(retained)) };
        let note = format!("Deleted load balancer {}{kept}", id.name());
        self.events.publish(&service, Happening::DeletedLoadBalancer, &note).await;
        if let Some(service) = self.report(service, Role::Leave, Report::gone()).await? {
            self.amend(service, Role::Leave, Part::Metadata, |service| set_finalizer(service, false)).await?;
        }
        Ok(Outcome::Deleted)
    }

    /// Returns the IPs that are retained.
    async fn delete(&self, id: &Id, retention: Retention) -> Result<Vec<IpAddr>, Problem> {
        let delete = async {
            match self.provisioner.delete(id, retention).await {
                Err(ilb::Error::NotOurs { .. }) => Ok(Vec::new()),
                deleted => deleted.map(|deleted| deleted.retained),
            }
        };
        let retained = self.in_time(delete).await?;
        info!(service = %id.service(), balancer = %id.name(), retained = listed(&retained), "deleted");
        Ok(retained)
    }

    async fn fail(
        &self,
        service: Service,
        role: Role,
        problem: Problem,
        serving: &[IpAddr],
    ) -> Result<Outcome, Problem> {
        self.events.publish(&service, Happening::SyncLoadBalancerFailed, &problem.message).await;
        let report = Report::failing(&service, &problem, serving);
        if let Err(unreported) = self.report(service, role, report).await {
            warn!(error = unreported.message, "cannot record the failure");
        }
        Err(problem)
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, impl Into<Problem>>>,
    ) -> Result<T, Problem> {
        let late =
            |_| Problem::new(Reason::TimedOut, format!("the cloud was not done within {:?}", self.timeout));
        tokio::time::timeout(self.timeout, Box::pin(work)).await.map_err(late)?.map_err(Into::into)
    }

    async fn report(&self, service: Service, role: Role, report: Report) -> Result<Option<Service>, Problem> {
        Ok(self.amend(service, role, Part::Status, |service| report.patch(service)).await?)
    }

    /// Patches a Service on condition of its version. Returns it, or `None` if it is gone or has another role.
    async fn amend(
        &self,
        mut service: Service,
        role: Role,
        part: Part,
        change: impl Fn(&Service) -> Option<Value>,
    ) -> Result<Option<Service>, Error> {
        let (key, uid, params) = (Key::of(&service), service.uid(), PatchParams::default());
        let (api, mut attempts) = (self.api(&key), 1);
        loop {
            let Some(mut patch) = change(&service) else { return Ok(Some(service)) };
            patch["metadata"]["resourceVersion"] = service.resource_version().into();
            let patch = Patch::Merge(patch);
            let patched = match part {
                Part::Metadata => call("change the finalizers", api.patch(&key.name, &params, &patch)).await,
                Part::Status => call("write the status", api.patch_status(&key.name, &params, &patch)).await,
            };
            match patched {
                Err(error) if error.has_status(409) && attempts < PATCH_ATTEMPTS => attempts += 1,
                Err(error) if error.has_status(404) => return Ok(None),
                patched => return patched.map(Some),
            }
            match self.read(&key).await? {
                Some(latest) if latest.uid() == uid && self.role(&latest) == role => service = latest,
                _ => return Ok(None),
            }
        }
    }

    async fn read(&self, key: &Key) -> Result<Option<Service>, Error> {
        call("read the Service", self.api(key).get_opt(&key.name)).await
    }

    fn api(&self, key: &Key) -> Api<Service> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    fn role(&self, service: &Service) -> Role {
        Role::of(service, self.settings.serve_annotated)
    }
}
