//! A Service that takes over a live load balancer, from Google's controller or from another Service.

use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, sleep},
};
use tracing::warn;

use super::Syncer;
use crate::{
    address::Pool,
    compute::{Kind, Link, ResourceName},
    controller::{
        annotations::{HANDOVER, find},
        events::EventReason,
        handover::{self, Handover, verify_rules},
        key::Key,
        moves::{Moves, lack_of_consent},
        problem::{Problem, Reason},
        status::published_ips,
    },
    ilb::{self, Backends, Id, Spec, model::Request},
    text::listed,
};

/// After this long with no patch, a handover is taken to have stopped.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);
const HANDOVER_PERIOD: Duration = Duration::from_millis(250);

/// What a sync takes over, as far as the Service may.
#[derive(Default)]
pub(super) struct Takeover {
    rules: Vec<ResourceName>,
    moved_from: Option<ResourceName>,
    pub move_refusal: Option<String>,
    /// The Service that gives its load balancer away must not write to it meanwhile.
    giver: Option<(Key, OwnedMutexGuard<()>)>,
}

impl Takeover {
    /// Undoes a move that `taker` has not recorded, and starts none.
    pub(super) fn back_from(taker: ResourceName) -> Self {
        let move_refusal = Some(format!("load balancer {taker} has taken it over meanwhile"));
        Self { moved_from: Some(taker), move_refusal, ..Self::default() }
    }

    pub(super) fn add_to(&self, spec: &mut Spec) {
        spec.adopt.extend(self.rules.iter().cloned());
        spec.moved_from.clone_from(&self.moved_from);
    }

    pub(super) fn adopts(&self) -> bool {
        !self.rules.is_empty()
    }

    pub(super) fn has_locked(&self, service: &Key) -> bool {
        self.giver.as_ref().is_some_and(|(giver, _)| giver == service)
    }
}

impl Syncer {
    /// `pool` is that of the Service's Namespace.
    pub(super) async fn takeover(
        &self,
        service: &Service,
        id: &Id,
        pool: Option<&Pool>,
    ) -> Result<Takeover, Problem> {
        let (key, ips) = (Key::of(service), published_ips(service));
        if let Some(handover) = Handover::of(service)?
            && !self.has_part(id, |part| *part.kind() == Kind::BackendService).await?
        {
            if ips.is_empty() {
                return Err(handover::pending(service));
            }
            verify_rules(&*self.cloud, &self.translator.region, &key, &handover.rules, &ips).await?;
            return Ok(Takeover { rules: Vec::from_iter(handover.rules), ..Takeover::default() });
        }
        let Some(from) = Moves::of(service).from else { return Ok(Takeover::default()) };
        let former = self.translator.id(&from)?;
        let giver = self.services.read(&from).await?;
        let mut refusal = lack_of_consent(&key, &from, giver.as_ref());
        let mut givers_ips = giver.iter().flat_map(published_ips);
        if refusal.is_none() && !ips.is_empty() && givers_ips.any(|ip| !ips.contains(&ip)) {
            let note = "movedFrom: this Service has a load balancer already; to take over another, delete it and create it again";
            self.events.publish(service, EventReason::SettingIgnored, note).await;
        }
        if let Some(pool) = pool.filter(|_| refusal.is_none() && from.namespace != key.namespace) {
            let former = self.balancer(&former).await?;
            let outside = former.into_iter().flat_map(|former| former.ips).find(|ip| !pool.contains(*ip));
            refusal = outside
                .map(|ip| format!("{ip} of Service {from} is not in the pool {pool} of this Namespace"));
        }
        // Served Services that name each other in a ring would otherwise wait for each other.
        let giver = match refusal.is_none() && ips.is_empty() {
            true => Some((from.clone(), self.locks.acquire(&from).await)),
            false => None,
        };
        Ok(Takeover {
            moved_from: Some(former.name().clone()),
            move_refusal: refusal,
            giver,
            rules: Vec::new(),
        })
    }

    /// Whether `lbaddr migrate` is between its patches. A write to the status then makes the API server try the next
    /// patch twice, and refuse it the `healthCheckNodePort` that the first try took.
    pub(super) async fn is_being_handed_over(&self, service: &Service) -> Result<bool, Problem> {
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

    /// Google's controller has forgotten a Service in a handover, so what it made goes only if it is adopted first.
    pub(super) async fn adopt_before_delete(&self, service: &Service, id: &Id) -> Result<(), Problem> {
        let Ok(Some(handover)) = Handover::of(service) else { return Ok(()) };
        let adopt = async {
            let takeover = self.takeover(service, id, None).await?;
            if takeover.adopts() { self.take(service, &takeover).await } else { Ok(()) }
        };
        match adopt.await {
            Err(Problem {
                reason:
                    Reason::HandoverPending
                    | Reason::InvalidService
                    | Reason::ResourceMissing
                    | Reason::ResourceUnusable
                    | Reason::AddressUnavailable,
                message,
            }) => {
                let note = format!(
                    "Leaving forwarding rule {}, which was never adopted: {message}",
                    listed(&handover.rules)
                );
                warn!(service = %id.service(), "{note}");
                self.events.publish(service, EventReason::NotServed, &note).await;
                Ok(())
            }
            adopted => adopted,
        }
    }

    /// Carries out a takeover, and leaves the backends as they are.
    pub(super) async fn take(&self, service: &Service, takeover: &Takeover) -> Result<(), Problem> {
        let (mut spec, _) = self.spec(service, Backends::instances([]), &published_ips(service)).await?;
        takeover.add_to(&mut spec);
        let provisioner = self.provisioner().build();
        let request = Request {
            move_refusal: takeover.move_refusal.clone(),
            ..self.request_for(&provisioner, service, &spec)
        };
        Ok(provisioner.run(&request).await.map(drop)?)
    }

    /// One that another cluster holds has them all.
    pub(super) async fn has_part(&self, id: &Id, fits: impl Fn(&Link) -> bool) -> Result<bool, ilb::Error> {
        match self.balancer(id).await {
            Err(ilb::Error::OtherCluster { .. }) => Ok(true),
            found => Ok(found?.is_some_and(|balancer| balancer.parts.iter().any(fits))),
        }
    }
}
