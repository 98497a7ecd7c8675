//! The deletion of a Service's load balancer.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::api::core::v1::Service;
use tracing::{info, warn};

use super::{
    Syncer,
    balancers::deletion_note,
    decide::{Decision, transfer::Transfer},
    job::Outcome,
};
use crate::{
    controller::service::{
        EventReason, HANDOVER, Handover, Key, Moves, Problem, Reason, Role, find, googles, published_ips,
        requested_ip, within,
    },
    ilb::{self, Id, Retention, Spec},
    text::listed,
};

impl Syncer {
    pub(super) async fn leave(&self, service: &Service, id: &Id) -> Result<Outcome, Problem> {
        let mut service = service.clone();
        if service.metadata.deletion_timestamp.is_none() {
            match self.services.annotate(&service, &googles::marked_internal(&service)).await? {
                Some(marked) if self.services.role(&marked) == Role::Leave => service = marked,
                _ => return Ok(Outcome::Skipped),
            }
        }
        let service = &service;
        let delete = async {
            self.finish_transfer(service, id).await?;
            let note = format!("Deleting load balancer {}", id.name());
            self.events.publish(service, EventReason::DeletingLoadBalancer, &note).await;
            self.delete(service, id).await
        };
        match within(self.timeout, delete).await {
            Ok(note) => self.events.publish(service, EventReason::DeletedLoadBalancer, &note).await,
            Err(problem) => return self.fail(service, problem, &[]).await,
        }
        self.services.clear(service).await?;
        Ok(Outcome::Deleted)
    }

    /// A load balancer that is changing hands cannot be deleted as it is. Google's controller has forgotten a Service
    /// in a handover, so what it made goes only if it is adopted first.
    async fn finish_transfer(&self, service: &Service, id: &Id) -> Result<(), Problem> {
        use Reason::{
            AddressUnavailable, HandoverPending, InvalidService, ResourceMissing, ResourceUnusable,
        };
        let taken = async {
            if let (transfer @ (Transfer::Adopt(_) | Transfer::Back { .. }), _) =
                self.transfer(service, id, None).await?
            {
                // It stays on its IP, whichever one the Service has come to name.
                let (spec, _) = self.spec(service).await?;
                let spec = Spec { ips: BTreeSet::new(), addresses: BTreeSet::new(), subnet: None, ..spec };
                let mut decision = Decision::new(service, spec);
                decision.take(transfer);
                let _lock = self.locks.acquire(vec![Key::of(service)], &[]).await;
                self.balancers.ensure(&decision).await?;
            }
            Ok(())
        };
        match taken.await {
            Err(Problem {
                reason:
                    HandoverPending | InvalidService | ResourceMissing | ResourceUnusable | AddressUnavailable,
                message,
            }) if find(service, HANDOVER).is_some() => {
                let rules = Handover::of(service).ok().flatten().unwrap_or_default().rules;
                let note =
                    format!("Leaving forwarding rule {}, which was never adopted: {message}", listed(&rules));
                warn!(service = %id.service(), "{note}");
                self.events.publish(service, EventReason::NotServed, &note).await;
            }
            taken => taken?,
        }
        // The Service that is to take it need not exist yet.
        let Some(taker) = Moves::of(service).to else { return Ok(()) };
        let is_pending = match self.balancers.get(id).await {
            Err(ilb::Error::OtherCluster { .. }) => false,
            found => found?.is_some() || self.is_awaited(service).await?,
        };
        let message = format!(
            "Service {taker} has yet to take over its load balancer; to delete that instead, take out movedTo"
        );
        if is_pending { Err(Problem::new(Reason::MovePending, message)) } else { Ok(()) }
    }

    /// Returns what was done, for an event.
    pub(super) async fn delete(&self, service: &Service, id: &Id) -> Result<String, Problem> {
        let (key, mut ips) = (Key::of(service), published_ips(service));
        ips.extend(requested_ip(service).and_then(|ip| ip.parse::<IpAddr>().ok()));
        let (retention, unreadable) = self.translator.retention(service);
        if let Some(problem) = unreadable {
            let note = format!("{}; keeping the IP to be safe", problem.message);
            self.events.publish(service, EventReason::SettingIgnored, &note).await;
        }
        let locks = self.locks.acquire(vec![key.clone()], &ips).await;
        self.balancers.remove_late_firewalls_of(service, id).await?;
        let note = self.delete_balancer(Some(service), id, retention).await?;
        drop(locks);
        self.release_leftovers(&key, &ips).await.map(|()| note)
    }

    pub(super) async fn delete_balancer(
        &self,
        service: Option<&Service>,
        id: &Id,
        retention: Retention,
    ) -> Result<String, ilb::Error> {
        let request = self.balancers.delete_request(&self.translator, service, id, retention);
        let note = deletion_note(id, self.balancers.provisioner.run(&request).await)?;
        info!(service = %id.service(), "{note}");
        Ok(note)
    }
}
