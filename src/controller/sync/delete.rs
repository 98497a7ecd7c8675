//! The deletion of a Service's load balancer.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use tracing::info;

use super::{Outcome, Syncer};
use crate::{
    controller::{
        events::EventReason,
        problem::{Problem, within},
        status::{Report, published_ips},
        translate::requested_ip,
    },
    ilb::{self, Id, Removal, Retention},
    text::listed,
};

impl Syncer {
    pub(super) async fn leave(&self, service: &Service, id: &Id) -> Result<Outcome, Problem> {
        let note = format!("Deleting load balancer {}", id.name());
        self.events.publish(service, EventReason::DeletingLoadBalancer, &note).await;
        let (retention, unreadable) = self.translator.retention(service);
        if let Some(problem) = unreadable {
            let note = format!("{}; keeping the IP to be safe", problem.message);
            self.events.publish(service, EventReason::SettingIgnored, &note).await;
        }
        let kept = match self.delete(service, id, retention).await {
            Ok(kept) => kept.map(|kept| format!(", and kept {kept}")).unwrap_or_default(),
            Err(problem) => return self.fail(service, problem, &[]).await,
        };
        let note = format!("Deleted load balancer {}{kept}", id.name());
        self.events.publish(service, EventReason::DeletedLoadBalancer, &note).await;
        if let Some(service) = self.services.report(service, &Report::gone()).await? {
            self.services.set_finalizer(&service, false).await?;
        }
        Ok(Outcome::Deleted)
    }

    /// Returns what was kept, if anything.
    pub(super) async fn delete(
        &self,
        service: &Service,
        id: &Id,
        retention: Retention,
    ) -> Result<Option<String>, Problem> {
        let mut ips = published_ips(service);
        ips.extend(requested_ip(service).and_then(|ip| ip.parse::<IpAddr>().ok()));
        let delete = async {
            let kept = self.delete_balancer(id, retention).await?;
            self.release_leftovers(service, &ips).await.map(|()| kept)
        };
        within(self.timeout, delete).await
    }

    pub(super) async fn delete_balancer(
        &self,
        id: &Id,
        retention: Retention,
    ) -> Result<Option<String>, ilb::Error> {
        let kept = match self.provisioner(Removal::Nothing).delete(id, retention).await {
            Ok(deleted) => (!deleted.retained.is_empty()).then(|| listed(deleted.retained)),
            Err(ilb::Error::NotOurs { .. }) => None,
            Err(ilb::Error::Remains { address, users }) => {
                Some(format!("{}, which is in use by {}", address.describe(), listed(users)))
            }
            Err(error) => return Err(error),
        };
        info!(service = %id.service(), balancer = %id.name(), retained = kept.as_deref().unwrap_or(""), "deleted");
        Ok(kept)
    }
}
