//! A Service that gives its load balancer to another.

use k8s_openapi::api::core::v1::Service;

use super::{Outcome, Syncer, takeover::Takeover};
use crate::{
    compute::{ComputeService, Resource, ResourceName, if_found},
    controller::{
        key::Key,
        moves::Moves,
        problem::{Problem, Reason, within},
        role::Role,
        status::{Report, our_condition, published_ips},
    },
    ilb::{
        self, Id,
        model::{HeldBy, Names},
    },
};

impl Syncer {
    /// Pauses a Service that says `movedTo` and has no load balancer left.
    pub(super) async fn pause_if_moved(
        &self,
        service: &Service,
        id: &Id,
    ) -> Result<Option<Outcome>, Problem> {
        within(self.timeout, self.undo_stalled_move(service, id)).await?;
        let Some(to) = Moves::of(service).to else { return Ok(None) };
        if within(self.timeout, self.has_part(id, |_| true)).await? {
            return Ok(None);
        }
        let message = format!("movedTo gives its load balancer to Service {to}, so it has none of its own");
        let report = Report::failing(service, &Problem::new(Reason::Moved, message), &[]);
        // kube-proxy takes the IP's traffic only while some Service shows it.
        let is_awaited = self.waiting_taker(service).await?.is_some();
        self.leave_alone(service, &if is_awaited { report } else { report.without_ips() }).await?;
        Ok(Some(Outcome::Paused(Reason::Moved)))
    }

    /// Takes its load balancer back if it had let go for a Service that recorded nothing and waits no longer.
    pub(super) async fn undo_stalled_move(&self, service: &Service, id: &Id) -> Result<(), Problem> {
        let is_failing = our_condition(service).is_some_and(|ready| ready.status != "True");
        if !is_failing && Moves::of(service).to.is_none() {
            return Ok(());
        }
        let holder = self.check_of(id.name()).await?.and_then(|check| HeldBy::of(&check)?.name());
        let Some(taker) = holder else { return Ok(()) };
        if self.check_of(&taker).await?.is_some() || self.waiting_taker(service).await?.is_some() {
            return Ok(());
        }
        self.take(service, &Takeover::back_from(taker)).await
    }

    async fn check_of(&self, balancer: &ResourceName) -> Result<Option<Resource>, ilb::Error> {
        let link = Names { region: &self.translator.region, balancer }.health_check();
        if_found(self.cloud.get(&link).await).map_err(|cause| ilb::Error::cloud("read", &link, cause))
    }

    /// The Service that its `movedTo` names, while that has yet to take the load balancer. It need not exist yet.
    pub(super) async fn pending_taker(&self, service: &Service, id: &Id) -> Result<Option<Key>, Problem> {
        let Some(to) = Moves::of(service).to else { return Ok(None) };
        match self.balancer(id).await {
            Err(ilb::Error::OtherCluster { .. }) => Ok(None),
            Err(error) => Err(error.into()),
            Ok(Some(_)) => Ok(Some(to)),
            Ok(None) => self.waiting_taker(service).await,
        }
    }

    /// The Service that has agreed to take this one's load balancer, and shows no IP yet.
    async fn waiting_taker(&self, service: &Service) -> Result<Option<Key>, Problem> {
        let Some(to) = Moves::of(service).to else { return Ok(None) };
        let waits = |taker: Service| {
            self.services.role(&taker) == Role::Serve
                && Moves::of(&taker).from == Some(Key::of(service))
                && published_ips(&taker).is_empty()
        };
        Ok(self.services.read(&to).await?.is_some_and(waits).then_some(to))
    }
}
