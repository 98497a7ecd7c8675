//! What goes on for a Service whose edit cannot be carried out.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use tracing::warn;

use super::{Syncer, job::Serve};
use crate::{
    controller::service::{Problem, Translator, within},
    ilb::{
        Backends, Id,
        model::{Amendment, Names},
    },
};

impl Syncer {
    /// A load balancer whose Service has a bad edit goes on serving, so it must go on following the Nodes, and must
    /// not go on admitting those whom the Service has shut out. Returns the IPs that it serves on.
    pub(super) async fn keep_following(&self, service: &Service, id: &Id, job: &Serve) -> Vec<IpAddr> {
        let Ok(Some(mut balancer)) = within(self.timeout, self.balancers.get(id)).await else {
            return Vec::new();
        };
        let sources = Translator::own_sources(service);
        if !sources.is_empty()
            && let Err(problem) =
                within(self.timeout, self.balancers.amend(id, Amendment::NarrowSources(&sources))).await
        {
            warn!(service = %job.key, error = problem.message, "cannot narrow the sources either");
        }
        let tidy = async {
            // Without a rule of ours, Google's may be the only one that admits the clients.
            let names = Names { region: &self.translator.region, balancer: &balancer.name };
            if balancer.parts.iter().any(|part| names.is_for_traffic(part)) {
                self.balancers.remove_late_firewalls(id, &balancer.parts).await?;
            }
            if !balancer.frontends.is_empty() {
                self.services
                    .annotate(service, &self.annotations(service, id, &balancer.parts).await?)
                    .await?;
            }
            Ok::<_, Problem>(())
        };
        if let Err(problem) = within(self.timeout, tidy).await {
            warn!(service = %job.key, error = problem.message, "cannot keep up with Google's controllers either");
        }
        balancer.ips.retain(|ip| balancer.frontends.iter().any(|frontend| frontend.ip == *ip));
        if !balancer.ips.is_empty()
            && job.vms != Backends::instances([])
            && let Err(problem) = self.add_backends(id, job).await
        {
            warn!(service = %job.key, error = problem.message, "cannot update the backends either");
        }
        balancer.ips
    }
}
