//! Waits for the controller's adoption, and undoes what a late sync of Google's controller does meanwhile.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::warn;

use super::{Leftover, Migration, error::MigrationError, patches, switch::Position};
use crate::{
    compute::{BackendService, Kind, Link, Resource},
    controller::{
        reads::read,
        service::{Handover, is_in_place, our_condition, shown_pause},
    },
    ilb::{self, model::references},
};

/// For this long a status that was cleared may go unnoticed.
pub(super) const SERVICE_PERIOD: Duration = Duration::from_millis(250);
pub(super) const CLOUD_PERIOD: Duration = Duration::from_secs(5);

impl Migration {
    pub(super) async fn settle(&self, watch: Duration) -> Result<Vec<Leftover>, MigrationError> {
        let (mut next_look, mut adopted_since) = (Instant::now(), None::<Instant>);
        let mut last_problem = String::new();
        loop {
            let mut service = self.subject.read().await?;
            if Position::of(&service) != Position::Ours {
                warn!("the IP has gone from the status; putting it back");
                service = self.switch_from(service, true).await?;
            }
            let is_due =
                next_look <= Instant::now() || adopted_since.is_some_and(|since| since.elapsed() >= watch);
            match our_condition(&service).filter(|_| shown_pause(&service).is_none()) {
                Some(ready) if is_in_place(ready) && is_due => {
                    next_look = Instant::now() + CLOUD_PERIOD;
                    match self.adopted_services().await? {
                        Some(services)
                            if adopted_since.get_or_insert_with(Instant::now).elapsed() >= watch =>
                        {
                            return Ok(self.leftovers(&services).await);
                        }
                        Some(_) => {}
                        None => {
                            warn!(
                                "it still uses parts of Google's controller; asking lbaddr's for another sync"
                            );
                            let mut handover =
                                Handover::of(&service).ok().flatten().unwrap_or(self.handover.clone());
                            handover.syncs_asked = handover.syncs_asked.wrapping_add(1);
                            self.subject.patch(&patches::record(&service, &handover)).await?;
                            adopted_since = None;
                        }
                    }
                }
                Some(ready) if !is_in_place(ready) && ready.message != last_problem => {
                    warn!(
                        reason = ready.reason,
                        error = ready.message,
                        "waiting for the controller, which tries again"
                    );
                    last_problem.clone_from(&ready.message);
                }
                _ => {}
            }
            sleep(SERVICE_PERIOD).await;
        }
    }

    /// The load balancer's backend services, if it has any and they refer only to its own groups and check, and Google's
    /// firewall rules are gone.
    async fn adopted_services(&self) -> Result<Option<Vec<Link>>, ilb::Error> {
        let parts = self.subject.parts().await?;
        let services =
            Vec::from_iter(parts.iter().filter(|part| *part.kind() == Kind::BackendService).cloned());
        for link in &services {
            let found = read::<BackendService>(&*self.subject.cloud, link).await?.map(Resource::from);
            if !found.iter().flat_map(references).all(|used| parts.contains(used)) {
                return Ok(None);
            }
        }
        let late = self.subject.balancers.googles_firewalls(&[(&self.subject.id, &parts)]).await?.concat();
        Ok((!services.is_empty() && late.is_empty()).then_some(services))
    }

    /// The old parts that are still there. One that cannot be read is taken to be.
    async fn leftovers(&self, services: &[Link]) -> Vec<Leftover> {
        let mut left = Vec::new();
        for part in &self.handover.old_parts {
            if !self.subject.cloud.get(part).await.is_err_and(|error| error.is_not_found()) {
                // Google's controllers name what is one Service's after its backend service.
                let is_its_own = *part.kind() == Kind::EndpointGroup
                    || services.iter().any(|service| part.name().as_str().contains(service.name().as_str()));
                left.push(Leftover { resource: part.clone(), shared: !is_its_own });
            }
        }
        left
    }
}
