//! Hands live Services from Google's controller to ours and back, and takes ours out of a cluster.

mod back;
mod check;
mod error;
mod find;
mod installation;
mod patches;
mod settle;
mod switch;
mod uninstall;

use std::{net::IpAddr, ops::Deref, pin::pin, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Service;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    error::Error,
    service::{AnnotationChanges, Handover, Key},
    sync::Decision,
};
use crate::{
    address::Owner,
    compute::{Link, ProjectId, ResourceName},
    ilb::{Id, Step},
};

pub use self::{
    back::Handback,
    error::MigrationError,
    installation::{Direction, Installation},
    uninstall::{Departure, Uninstall},
};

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
    /// This and `rule_annotations` are set only at [`MigrationStage::NotStarted`].
    decision: Option<Decision>,
    rule_annotations: AnnotationChanges,
    plan: MigrationPlan,
}

/// What a [`Migration`] or a [`Handback`] has found, and would do.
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
    /// The forwarding rules that change hands as they are.
    pub rules: Vec<ResourceName>,
    /// The writes to the cloud. They are planned only at [`MigrationStage::NotStarted`].
    pub steps: Vec<Step>,
    /// What the user should know first.
    pub warnings: Vec<String>,
    /// What its manifest must say afterwards, as a merge patch.
    pub manifest: Value,
}

/// How far a Service has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum MigrationStage {
    /// It is still with the controller that it is to leave.
    NotStarted,
    /// It has left that controller, and may have no IP in its status.
    Interrupted,
    /// It is with the other controller, which has yet to be seen serving it.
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

/// One Service of an installation.
struct Subject {
    key: Key,
    id: Id,
    installation: Arc<Installation>,
}

impl Deref for Subject {
    type Target = Installation;

    fn deref(&self) -> &Installation {
        &self.installation
    }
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
            let service = self.subject.read().await?;
            if service.metadata.uid == self.service.metadata.uid {
                self.subject.patch(&patches::finish(&service, &self.handover)).await?;
            }
        }
        Ok(())
    }
}

impl Subject {
    /// `service` is `NAMESPACE/NAME`.
    fn new(installation: &Arc<Installation>, service: &str) -> Result<Self, MigrationError> {
        let key = service.split_once('/').and_then(|(namespace, name)| Key::checked(namespace, name));
        let key = key.ok_or_else(|| {
            Error::invalid(
                "the Service",
                "each of NAMESPACE/NAME has 1 to 63 lowercase letters, digits and hyphens",
            )
        })?;
        let id = installation.translator.id(&key).map_err(MigrationError::invalid)?;
        Ok(Self { key, id, installation: installation.clone() })
    }

    fn empty_plan(&self, stage: MigrationStage) -> MigrationPlan {
        let region = &self.translator.region;
        MigrationPlan {
            service: self.key.to_string(),
            stage,
            name: self.id.name().clone(),
            owner: self.translator.owner.clone(),
            project: region.project().clone(),
            region: region.name().clone(),
            ips: Vec::new(),
            rules: Vec::new(),
            steps: Vec::new(),
            warnings: Vec::new(),
            manifest: json!({}),
        }
    }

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
