//! The deletion of a Service's load balancer.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use tracing::info;

use super::{Outcome, Syncer};
use crate::{
    controller::{
        events::EventReason,
        problem::{Problem, Reason, within},
        status::{Report, published_ips},
        translate::requested_ip,
    },
    ilb::{
        self, Id, Retention,
        model::{Intent, Removal},
    },
    text::listed,
};

pub(super) enum Deletion {
    Done { kept: Option<String> },
    LeftTo { cluster: String },
}

impl Syncer {
    pub(super) async fn leave(&self, service: &Service, id: &Id) -> Result<Outcome, Problem> {
        if let Err(problem) = within(self.timeout, self.settle_ownership(service, id)).await {
            return self.fail(service, problem, &[]).await;
        }
        let note = format!("Deleting load balancer {}", id.name());
        self.events.publish(service, EventReason::DeletingLoadBalancer, &note).await;
        let (retention, unreadable) = self.translator.retention(service);
        if let Some(problem) = unreadable {
            let note = format!("{}; keeping the IP to be safe", problem.message);
            self.events.publish(service, EventReason::SettingIgnored, &note).await;
        }
        let note = match self.delete(service, id, retention).await {
            Ok(Deletion::Done { kept: None }) => format!("Deleted load balancer {}", id.name()),
            Ok(Deletion::Done { kept: Some(kept) }) => {
                format!("Deleted load balancer {}, and kept {kept}", id.name())
            }
            Ok(Deletion::LeftTo { cluster }) => {
                format!("Left load balancer {} to cluster {cluster}", id.name())
            }
            Err(problem) => return self.fail(service, problem, &[]).await,
        };
        self.events.publish(service, EventReason::DeletedLoadBalancer, &note).await;
        if let Some(service) = self.services.report(service, &Report::gone()).await? {
            self.services.set_finalizer(&service, false).await?;
        }
        Ok(Outcome::Deleted)
    }

    /// A load balancer that is changing hands cannot be deleted as it is.
    async fn settle_ownership(&self, service: &Service, id: &Id) -> Result<(), Problem> {
        self.undo_stalled_move(service, id).await?;
        if let Some(taker) = self.pending_taker(service, id).await? {
            let message = format!(
                "Service {taker} has yet to take over its load balancer; to delete that instead, take out movedTo"
            );
            return Err(Problem::new(Reason::MovePending, message));
        }
        self.adopt_before_delete(service, id).await
    }

    pub(super) async fn delete(
        &self,
        service: &Service,
        id: &Id,
        retention: Retention,
    ) -> Result<Deletion, Problem> {
        let mut ips = published_ips(service);
        ips.extend(requested_ip(service).and_then(|ip| ip.parse::<IpAddr>().ok()));
        let delete = async {
            match self.delete_balancer(id, retention).await? {
                done @ Deletion::Done { .. } => self.release_leftovers(service, &ips).await.map(|()| done),
                left => Ok(left),
            }
        };
        within(self.timeout, delete).await
    }

    pub(super) async fn delete_balancer(
        &self,
        id: &Id,
        retention: Retention,
    ) -> Result<Deletion, ilb::Error> {
        let kept = match self.run_intent(id, Intent::Delete(retention), Removal::Nothing).await {
            Ok(deleted) => (!deleted.ips.is_empty()).then(|| listed(deleted.ips)),
            Err(ilb::Error::NotOurs { .. }) => None,
            Err(ilb::Error::Remains { address, users }) => {
                Some(format!("{}, which is in use by {}", address.describe(), listed(users)))
            }
            Err(ilb::Error::OtherCluster { cluster, .. }) => {
                info!(service = %id.service(), balancer = %id.name(), cluster, "left to another cluster");
                return Ok(Deletion::LeftTo { cluster });
            }
            Err(error) => return Err(error),
        };
        info!(service = %id.service(), balancer = %id.name(), retained = kept.as_deref().unwrap_or(""), "deleted");
        Ok(Deletion::Done { kept })
    }
}
