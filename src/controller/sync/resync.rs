//! The look at all Services at once, for drift.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tokio::time::Instant;
use tracing::warn;

use super::{Checked, Decision, Syncer};
use crate::{
    compute::Link,
    controller::service::{Key, Problem, set_annotations},
    ilb::{Id, Plan},
};

impl Syncer {
    /// Plans all but the backends of each Service, from one listing of each kind.
    pub(crate) async fn resync(&self, services: Vec<Service>) -> Vec<(Key, Result<Checked, Problem>)> {
        let (mut results, mut planned, mut decisions) = (Vec::new(), Vec::new(), Vec::new());
        for service in services {
            match self.spec(&service).await {
                Ok((spec, _)) => {
                    decisions.push(Decision::new(&service, spec));
                    planned.push(service);
                }
                Err(problem) => results.push((Key::of(&service), Err(problem))),
            }
        }
        let (plans, pools) = (self.balancers.plan(&decisions).await, self.pools(Instant::now()).await);
        let parts =
            Vec::from_iter(plans.iter().map(|plan| plan.as_ref().map(parts_found).unwrap_or_default()));
        let ids = decisions.iter().map(|decision| decision.spec.id());
        let balancers = Vec::from_iter(ids.zip(parts.iter().map(Vec::as_slice)));
        let late = self.balancers.googles_firewalls(&balancers).await;
        let late = late
            .inspect_err(|error| warn!(%error, "cannot look for Google's firewall rules"))
            .unwrap_or_default();

        for (position, (service, plan)) in planned.iter().zip(plans).enumerate() {
            if let Some(plan) = plan.as_ref().ok().filter(|plan| plan.is_empty())
                && let Err(problem) =
                    self.mend_annotations(service, decisions[position].spec.id(), plan).await
            {
                warn!(service = %Key::of(service), error = problem.message, "cannot update its annotations");
            }
            let checked = |plan: Plan| Checked {
                warnings: self.warnings(service, &plan.ips, pools.as_deref()),
                has_late_firewall: late.get(position).is_some_and(|rules| !rules.is_empty()),
                plan,
            };
            results.push((Key::of(service), plan.map(checked).map_err(Problem::from)));
        }
        results
    }

    /// If the Service has changed meanwhile, so may the plan have, and the next sync or resync sees to it.
    async fn mend_annotations(&self, service: &Service, id: &Id, plan: &Plan) -> Result<(), Problem> {
        let annotations = self.annotations(service, id, &parts_found(plan)).await?;
        let Some(mut patch) = set_annotations(service, &annotations) else { return Ok(()) };
        patch["metadata"]["resourceVersion"] = service.resource_version().into();
        match self.services.send(&Key::of(service), &patch, false).await {
            Err(error) if !error.has_status(404) && !error.has_status(409) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn parts_found(plan: &Plan) -> Vec<Link> {
    plan.found.keys().cloned().collect()
}
