//! Hands a live Service from Google's controller to ours, with its load balancer.

mod check;
mod error;
mod find;
mod patches;
mod settle;
mod switch;

use std::{fmt::Debug, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use serde::Serialize;
use serde_json::Value;

use super::{
    error::Error,
    kube::ServiceApi,
    service::{Handover, Key, Translator},
    sync::{Balancers, Decision},
};
use crate::{
    address::Owner,
    compute::{ComputeService, Link, ProjectId, ResourceName},
    ilb::{Id, Step},
};

pub use self::error::MigrationError;

/// Hands a live Service from Google's controller to a running [`Controller`](super::Controller), which adopts its load
/// balancer in place.
///
/// All that it has done is recorded on the Service, so after an error or a crash a new one finishes the job. For three
/// calls to the API server the Service has no IP in its status, and kube-proxy takes no new connection for it.
pub struct Migration {
    subject: Subject,
    /// As it was checked.
    service: Service,
    handover: Handover,
    /// Only before the Service has been touched.
    decision: Option<Decision>,
    plan: MigrationPlan,
}

/// What a [`Migration`] has found, and would do.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MigrationPlan {
    /// The Service, as `NAMESPACE/NAME`.
    pub service: String,
    /// How far earlier runs have come.
    pub stage: MigrationStage,
    /// What lbaddr calls its load balancer.
    pub name: ResourceName,
    /// The controller's owner.
    pub owner: Owner,
    /// The controller's project.
    pub project: ProjectId,
    /// The controller's region.
    pub region: ResourceName,
    /// The IPs, which stay.
    pub ips: Vec<IpAddr>,
    /// The forwarding rules that are adopted.
    pub rules: Vec<ResourceName>,
    /// The writes to the cloud. They are planned only at [`MigrationStage::NotStarted`].
    pub steps: Vec<Step>,
    /// What the user should know first.
    pub warnings: Vec<String>,
}

/// How far a Service has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum MigrationStage {
    /// Google's controller has it.
    NotStarted,
    /// It has left Google's controller, and has no IP in its status.
    Interrupted,
    /// It has our class and its IP. The adoption has yet to be confirmed.
    HandedOver,
    /// There is nothing to do.
    Done,
}

/// A part of the old load balancer that lbaddr neither uses nor deletes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Leftover {
    /// The part.
    pub resource: Link,
    /// Whether Google's controller uses it for all of the cluster's Services.
    pub shared: bool,
}

/// The Service, and the controller that is to have it.
struct Subject {
    key: Key,
    id: Id,
    services: ServiceApi,
    cloud: Arc<dyn ComputeService>,
    translator: Translator,
    balancers: Balancers,
}

impl Migration {
    /// What [`run`](Self::run) would do.
    pub fn plan(&self) -> &MigrationPlan {
        &self.plan
    }

    /// Reserves the IPs, hands the Service over, and waits until the controller has adopted its load balancer and
    /// Google's has left it alone for `watch`. Returns the old parts that are left.
    ///
    /// It ends when `stop` completes, but not between the calls for which the Service has no IP. Dropping the future
    /// has no such care.
    ///
    /// # Errors
    /// [`MigrationError::Interrupted`] leaves the Service without an IP, so run a new migration at once. After any other,
    /// the old load balancer or the new one serves.
    pub async fn run(
        &self,
        watch: Duration,
        stop: impl Future<Output = ()>,
    ) -> Result<Vec<Leftover>, MigrationError> {
        if self.plan.stage == MigrationStage::Done {
            return Ok(Vec::new());
        }
        let mut stop = pin!(stop);
        if let Some(decision) = &self.decision {
            tokio::select! {
                biased;
                () = &mut stop => return Err(MigrationError::Stopped),
                reserved = self.subject.balancers.reserve(decision) => reserved?,
            }
        }
        self.switch().await?;
        tokio::select! {
            () = stop => Err(MigrationError::Stopped),
            left = self.settle(watch) => left,
        }
    }

    /// Takes the record off the Service, once [`run`](Self::run) has succeeded and its result has been shown.
    pub async fn finish(&self) -> Result<(), MigrationError> {
        if self.plan.stage != MigrationStage::Done {
            self.subject.patch(&patches::record(&self.service, None)).await?;
        }
        Ok(())
    }
}

impl Subject {
    async fn patch(&self, patch: &Value) -> Result<Service, Error> {
        self.services.send(&self.key, patch, false).await
    }

    async fn read(&self) -> Result<Service, MigrationError> {
        let found = self.services.read(&self.key).await?;
        let service = found.filter(|service| service.metadata.deletion_timestamp.is_none());
        service.ok_or_else(|| {
            MigrationError::refused(
                "there is no such Service, or it is being deleted",
                "check the name, and the kubeconfig's context",
            )
        })
    }
}
