//! The three calls for which a Service has no IP in its status.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tracing::warn;

use super::{Migration, MigrationStage, Subject, error::MigrationError, patches};
use crate::controller::{
    error::Error,
    service::{CLASS, SetAside, class, is_between_controllers, is_load_balancer, published_ips},
};

/// Three are needed, and the rest are for those that fail.
pub(super) const MAX_PATCHES: usize = 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Where a Service is in the sequence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Position {
    Googles,
    NodePort,
    Unpublished,
    Ours,
}

impl Position {
    pub(super) fn of(service: &Service) -> Self {
        match class(service) == Some(CLASS) {
            true if published_ips(service).is_empty() => Self::Unpublished,
            true => Self::Ours,
            false if is_between_controllers(service) && !is_load_balancer(service) => Self::NodePort,
            false => Self::Googles,
        }
    }
}

impl Migration {
    pub(super) async fn switch(&self) -> Result<Service, MigrationError> {
        self.switch_from(self.subject.read().await?, self.plan.stage != MigrationStage::NotStarted).await
    }

    /// Takes the Service the rest of the way. Each reply says what comes next, so nothing is read in between.
    pub(super) async fn switch_from(
        &self,
        mut service: Service,
        mut has_left: bool,
    ) -> Result<Service, MigrationError> {
        let mut set_aside = self.handover.set_aside.clone();
        let mut failure = None;
        for _ in 0..MAX_PATCHES {
            let position = Position::of(&service);
            let patch = match position {
                _ if service.uid() != self.service.uid() => return Err(changed()),
                Position::Googles if has_left => return Err(handed_back()),
                Position::Googles if !is_unchanged(&self.service, &service) => return Err(changed()),
                Position::Googles => patches::leave(&service, &self.handover, &self.rule_annotations),
                Position::NodePort => patches::arrive(&service, &set_aside),
                Position::Unpublished => patches::publish(&service, &self.handover.ips),
                Position::Ours => return Ok(service),
            };
            has_left |= position != Position::Googles;
            let error = match self.subject.patch(&patch).await {
                Ok(patched) => {
                    service = patched;
                    continue;
                }
                Err(error) => error,
            };
            if is_refusal(&error) && !has_left {
                return Err(error.into());
            }
            service = self.subject.after_failure(&error, &mut set_aside).await.unwrap_or(service);
            let knows_way_back = self.plan.stage == MigrationStage::NotStarted;
            if is_refusal(&error) && Position::of(&service) == Position::NodePort && knows_way_back {
                return Err(self.go_back(&set_aside, error).await);
            }
            failure = Some(error);
        }
        Err(gave_up(failure))
    }

    /// A policy of the cluster refuses our class, which no dry run could show. Google's controller gets it back.
    async fn go_back(&self, set_aside: &SetAside, cause: Error) -> MigrationError {
        for patch in [
            patches::go_back(&self.service, set_aside, &self.rule_annotations),
            patches::publish(&self.service, &self.handover.ips),
        ] {
            if let Err(error) = self.subject.patch(&patch).await {
                warn!(%error, "cannot give it back to Google's controller");
                return MigrationError::Interrupted { cause };
            }
        }
        MigrationError::refused(
            format!("it is back with Google's controller, since the cluster refuses it as lbaddr's: {cause}"),
            "let the cluster admit loadBalancerClass: lbaddr/internal, then run again",
        )
    }
}

impl Subject {
    /// Gets ready to send a patch again, and returns the Service as it is now.
    pub(super) async fn after_failure(&self, error: &Error, set_aside: &mut SetAside) -> Option<Service> {
        // The API server refuses a port that is taken with a 500, which only its message tells from others.
        let is_refused = |port: &mut i32| error.to_string().contains(&format!("NodePort {port}"));
        if let Some(port) = set_aside.health_check_node_port.take_if(is_refused) {
            warn!(%error, "taking another healthCheckNodePort than {port}; probes are wrong until the next sync");
        } else if !error.has_status(409) {
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
        self.read().await.ok()
    }
}

pub(super) fn gave_up(last_failure: Option<Error>) -> MigrationError {
    let undone = || Error::invalid("the Service", "something in the cluster undoes each change");
    MigrationError::Interrupted { cause: last_failure.unwrap_or_else(undone) }
}

/// Whether the patch was not applied, and would not be if it were sent again.
fn is_refusal(error: &Error) -> bool {
    [400, 401, 403, 404, 422].into_iter().any(|status| error.has_status(status))
}

pub(super) fn is_unchanged(checked: &Service, now: &Service) -> bool {
    (&checked.spec, checked.annotations(), checked.finalizers(), published_ips(checked))
        == (&now.spec, now.annotations(), now.finalizers(), published_ips(now))
}

pub(super) fn changed() -> MigrationError {
    MigrationError::refused("the Service has changed since it was checked", "run the command again")
}

fn handed_back() -> MigrationError {
    MigrationError::refused(
        "something has applied its old manifest again, which hands it back to Google's controller",
        "pause whatever applies the manifest, then run the command again",
    )
}
