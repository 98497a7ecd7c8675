//! One sync of one Service. It gathers what it needs to know, decides with no I/O, and acts once.

mod balancers;
mod decide;
mod delete;
mod gather;
mod held_up;
mod job;
mod late_firewalls;
mod locks;
mod release;
mod resync;
mod serve;
mod zonal;

pub(super) use self::{
    balancers::{Balancers, deletion_note},
    decide::{Decision, transfer::Transfer},
    job::{Checked, Duty, Outcome, Serve, SyncJob, Work},
    release::{Releases, SHORTEST_RETRY},
    zonal::{Verb, ZonalJob, ZonalTask},
};

use std::{net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep},
};
use tracing::warn;

use self::{decide::pools::Pools, locks::Locks};
use super::{
    backends::{Cloud, ClusterGuard},
    kube::{Events, NamespacePools, ServiceApi},
    latest::Latest,
    service::{
        EventReason, HANDOVER, Key, Problem, Reason, Report, Role, Translator, find, published_ips, within,
    },
};
use crate::compute::Link;

/// After this long with no patch, a handover is taken to have stopped.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);
const HANDOVER_PERIOD: Duration = Duration::from_millis(250);

/// Lasts for one term as leader.
pub(crate) struct Syncer {
    pub services: ServiceApi,
    pub cloud: Arc<Cloud>,
    pub balancers: Balancers,
    pub guard: ClusterGuard,
    pub translator: Arc<Translator>,
    pub events: Events,
    pub timeout: Duration,
    /// The subnet that most Nodes are in, once it is known.
    pub nodes_subnet: OnceCell<Link>,
    pub pools: Latest<NamespacePools>,
    pub locks: Locks,
}

impl Syncer {
    pub(crate) async fn run(&self, job: SyncJob) -> Outcome {
        let key = job.key.clone();
        self.try_run(job).await.unwrap_or_else(|Problem { reason, message }| {
            warn!(service = %key, reason = reason.as_str(), error = message, "the sync failed");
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
            (Some((Role::Contested | Role::Stock, service)), Duty::Explain) => {
                self.leave_alone(service, &Report::blocked(service)).await.map(|()| Outcome::Skipped)
            }
            (None | Some((Role::Unrelated, _)), Duty::DeleteOrphan(last_seen)) => {
                within(self.timeout, self.delete(&last_seen, &id)).await.map(|_| Outcome::Deleted)
            }
            (Some((Role::Unrelated | Role::Stock | Role::Returning, service)), Duty::ClearCondition) => {
                self.services.report(service, &Report::withdrawn()).await?;
                Ok(Outcome::Withdrawn)
            }
            (None, Duty::ClearCondition) => Ok(Outcome::Withdrawn),
            _ => Ok(Outcome::Skipped),
        }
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

    /// Whether `lbaddr migrate` is between its patches. A write to the status then makes the API server try the next
    /// patch twice, and refuse it the `healthCheckNodePort` that the first try took.
    async fn is_being_handed_over(&self, service: &Service) -> Result<bool, Problem> {
        if find(service, HANDOVER).is_none() || !published_ips(service).is_empty() {
            return Ok(false);
        }
        let (key, deadline) = (Key::of(service), Instant::now() + HANDOVER_PATIENCE);
        while Instant::now() < deadline {
            sleep(HANDOVER_PERIOD).await;
            if self.services.read(&key).await?.and_then(|now| now.resource_version())
                != service.resource_version()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// What the condition of a Service that is served on `ips` warns of.
    fn warnings(
        &self,
        service: &Service,
        ips: &[IpAddr],
        pools: Result<&NamespacePools, &Problem>,
    ) -> Vec<String> {
        [self.translator.warnings(service), Pools::new(&Key::of(service).namespace, pools).warnings(ips)]
            .concat()
    }
}
