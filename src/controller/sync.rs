//! One sync of one Service: its finalizer, its load balancer, its status and its events.

mod delete;
mod moved_to;
mod serve;
mod sharing;
mod subnet;
mod takeover;

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::sync::{OnceCell, OwnedMutexGuard};
use tracing::warn;

use super::{
    caching::CachingCloud,
    cluster_guard::ClusterGuard,
    events::{EventReason, Events},
    key::Key,
    logging_config,
    problem::{Problem, Reason},
    role::Role,
    service_api::ServiceApi,
    status::{BackendStatus, Report, published_ips},
    translate::Translator,
};
use crate::{
    compute::Link,
    ilb::{
        self, Applied, Backends, Balancer, ClusterId, Id, Plan, Provisioner, ProvisionerBuilder, Retention,
        Shutdown, Spec,
        model::{Intent, Removal, Request},
    },
};

/// How much a sync does for a Service that it serves. The greater takes the place of the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    /// The cloud is known to be right, and only the status is written.
    Status,
    /// Endpoint groups are made or deleted.
    Groups,
    Full,
}

pub(super) struct SyncJob {
    pub key: Key,
    pub is_retry: bool,
    pub duty: Duty,
}

/// What the Service's state called for when it was last seen.
pub(super) enum Duty {
    Serve(Box<Serve>),
    /// Says why it is not served.
    Explain,
    ClearCondition,
    Delete,
    /// Deletes the load balancer of this Service, which went without our finalizer.
    DeleteOrphan(Box<Service>),
}

pub(super) struct Serve {
    pub work: Work,
    /// VMs that may need a new group. A sync detaches none, so it never waits for a drain.
    pub vms: Backends,
    /// All that it should have, for a move to another network.
    pub wanted_vms: Backends,
    pub removal: Removal,
    pub status: BackendStatus,
    pub confirmed_ips: Vec<IpAddr>,
    pub oldest_nodes: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Served(Vec<IpAddr>),
    Deleted,
    /// Our condition is off a Service that was never ours.
    Withdrawn,
    /// It is not ours to serve, or it has changed and its watch will say how.
    Skipped,
    /// It has no load balancer to keep for now, and its condition says why.
    Paused(Reason),
    Failed,
}

/// Lasts for one term as leader.
pub(super) struct Syncer {
    pub services: ServiceApi,
    pub cloud: Arc<CachingCloud>,
    /// What all provisioners share, such as the limit on rules that are being made again.
    pub provisioners: ProvisionerBuilder,
    pub shutdown: Shutdown,
    /// `None` if the cluster cannot be told from others.
    pub guard: Option<ClusterGuard>,
    pub translator: Arc<Translator>,
    pub events: Events,
    pub timeout: Duration,
    /// The subnet of a new load balancer whose Service names none, once it is known.
    pub default_subnet: OnceCell<Link>,
    pub locks: Locks,
}

impl Syncer {
    pub(super) async fn run(&self, job: SyncJob) -> Outcome {
        let key = job.key.clone();
        let _lock = self.locks.acquire(&key).await;
        self.try_run(job).await.unwrap_or_else(|Problem { reason, message }| {
            warn!(service = %key, ?reason, error = message, "the sync failed");
            Outcome::Failed
        })
    }

    /// Reads the Service anew: the watch may not yet show the IP that the last sync published.
    async fn try_run(&self, SyncJob { key, is_retry, duty }: SyncJob) -> Result<Outcome, Problem> {
        let id = self.translator.id(&key)?;
        let service = self.services.read(&key).await?;
        match (service.as_ref().map(|service| (self.services.role(service), service)), duty) {
            (Some((Role::Serve, service)), Duty::Serve(job)) => {
                self.serve(service, &id, &job, is_retry).await
            }
            (Some((Role::Leave, service)), _) => self.leave(service, &id).await,
            (Some((Role::Contested | Role::Stock, service)), Duty::Explain) => self.explain(service).await,
            (None | Some((Role::Unrelated, _)), Duty::DeleteOrphan(last_seen)) => {
                let (retention, _) = self.translator.retention(&last_seen);
                self.delete(&last_seen, &id, retention).await.map(|_| Outcome::Deleted)
            }
            (Some((Role::Unrelated | Role::Stock, service)), Duty::ClearCondition) => {
                self.services.report(service, &Report::withdrawn()).await?;
                Ok(Outcome::Withdrawn)
            }
            (None, Duty::ClearCondition) => Ok(Outcome::Withdrawn),
            _ => Ok(Outcome::Skipped),
        }
    }

    async fn explain(&self, service: &Service) -> Result<Outcome, Problem> {
        self.leave_alone(service, &Report::blocked(service)).await.map(|()| Outcome::Skipped)
    }

    async fn leave_alone(&self, service: &Service, report: &Report) -> Result<(), Problem> {
        if report.patch(service).is_some() && !self.is_being_handed_over(service).await? {
            warn!(service = %Key::of(service), reason = report.message(), "leaving this Service alone");
            self.events.publish(service, EventReason::NotServed, report.message()).await;
            self.services.report(service, report).await?;
        }
        Ok(())
    }

    /// Reports a failure on the Service. Its load balancer serves on `serving` all the same.
    async fn fail(
        &self,
        service: &Service,
        problem: Problem,
        serving: &[IpAddr],
    ) -> Result<Outcome, Problem> {
        if problem.reason == Reason::Stopped {
            return Ok(Outcome::Skipped);
        }
        if Reason::PAUSES.contains(&problem.reason) {
            self.leave_alone(service, &Report::failing(service, &problem, &[])).await?;
            return Ok(Outcome::Paused(problem.reason));
        }
        self.events.publish(service, EventReason::SyncLoadBalancerFailed, &problem.message).await;
        if let Err(error) = self.services.report(service, &Report::failing(service, &problem, serving)).await
        {
            warn!(%error, "cannot record the failure");
        }
        Err(problem)
    }

    /// Plans all but the backends of each Service, from one listing of each kind.
    pub(super) async fn resync(&self, services: Vec<Service>) -> Vec<(Key, Result<Plan, Problem>)> {
        let (mut results, mut keys, mut specs) = (Vec::new(), Vec::new(), Vec::new());
        for service in services {
            match self.spec(&service, Backends::instances([]), &published_ips(&service)).await {
                Ok((spec, _)) => {
                    keys.push(Key::of(&service));
                    specs.push((service, spec));
                }
                Err(problem) => results.push((Key::of(&service), Err(problem))),
            }
        }
        let provisioner = self.provisioner().build();
        let requests: Vec<_> =
            specs.iter().map(|(service, spec)| self.request_for(&provisioner, service, spec)).collect();
        let plans = provisioner.plan_requests(&requests).await;
        results.extend(keys.into_iter().zip(plans).map(|(key, plan)| (key, plan.map_err(Problem::from))));
        results
    }

    /// Also returns why an `L4LBConfig` had to be ignored.
    async fn spec(
        &self,
        service: &Service,
        vms: Backends,
        last_known: &[IpAddr],
    ) -> Result<(Spec, Option<String>), Problem> {
        let spec = self.translator.builder(service, vms, last_known)?;
        let (spec, ignored) = logging_config::apply(&self.services.client, service, spec).await?;
        Ok((spec.build()?, ignored))
    }

    /// The request that the Service's load balancer match `spec`.
    fn request_for<'a>(
        &self,
        provisioner: &'a Provisioner,
        service: &Service,
        spec: &'a Spec,
    ) -> Request<'a> {
        Request {
            removal: Removal::Nothing,
            cluster: self.cluster(),
            service_created: service.creation_timestamp().map(|created| created.0),
            raises_zero_draining: true,
            ..provisioner.request_for(spec)
        }
    }

    async fn run_intent(&self, id: &Id, intent: Intent<'_>, removal: Removal) -> Result<Applied, ilb::Error> {
        let provisioner = self.provisioner().build();
        provisioner
            .run(&Request { removal, cluster: self.cluster(), ..provisioner.request(id, intent) })
            .await
    }

    async fn balancer(&self, id: &Id) -> Result<Option<Balancer>, ilb::Error> {
        let provisioner = self.provisioner().build();
        let request = provisioner.request(id, Intent::Delete(Retention::ByLabel));
        provisioner.describe(&Request { removal: Removal::Nothing, cluster: self.cluster(), ..request }).await
    }

    fn cluster(&self) -> Option<ClusterId> {
        self.guard.as_ref().map(|guard| guard.cluster.clone())
    }

    fn provisioner(&self) -> ProvisionerBuilder {
        let builder = self.provisioners.clone();
        let subnet =
            self.translator.subnet.clone().or_else(|| self.default_subnet.get()?.to_string().parse().ok());
        subnet.into_iter().fold(builder, ProvisionerBuilder::default_subnet)
    }
}

/// One for each load balancer that is being written. A sync needs another's only to take it over, or for a shared
/// address.
#[derive(Default)]
pub(super) struct Locks(Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>);

impl Locks {
    async fn acquire(&self, key: &Key) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
