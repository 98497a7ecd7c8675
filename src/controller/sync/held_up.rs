//! What goes on for a Service whose edit cannot be carried out.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use tracing::warn;

use super::{Syncer, decide::sources::narrowed, job::Serve};
use crate::{
    compute::{Firewall, Incarnation, Kind, Link, ServiceAttachment, Subnetwork, Update},
    controller::{
        reads::read,
        service::{Problem, Translator, within},
    },
    ilb::{
        self, Backends, Balancer, Id,
        model::{Admits, FAMILIES, Names},
    },
};

impl Syncer {
    /// A load balancer whose Service has a bad edit goes on serving, so it must go on following the Nodes, and must
    /// not go on admitting those whom the Service has shut out. Returns the IPs that it serves on.
    pub(super) async fn keep_following(&self, service: &Service, id: &Id, job: &Serve) -> Vec<IpAddr> {
        let Ok(Some(mut balancer)) = within(self.timeout, self.balancers.get(id)).await else {
            return Vec::new();
        };
        if let Err(problem) = within(self.timeout, self.narrow_sources(service, id, &balancer)).await {
            warn!(service = %job.key, error = problem.message, "cannot narrow the sources either");
        }
        let tidy = async {
            // Without a rule of ours, Google's may be the only one that admits the clients.
            if !self.traffic_firewalls(&balancer).is_empty() {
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

    async fn narrow_sources(
        &self,
        service: &Service,
        id: &Id,
        balancer: &Balancer,
    ) -> Result<(), ilb::Error> {
        let wanted = Translator::own_sources(service);
        if wanted.is_empty() {
            return Ok(());
        }
        let nat_ranges = self.nat_ranges(balancer).await?;
        for link in self.traffic_firewalls(balancer) {
            let next_write = async || {
                let found = read::<Firewall>(&*self.cloud, link).await?;
                let write = |found: Firewall| {
                    Some((
                        found.id,
                        Update::replace_firewall(&found, &narrowed(&found, &wanted, &nat_ranges)?),
                    ))
                };
                Ok::<_, ilb::Error>(found.and_then(write))
            };
            let narrow = async {
                let Some((rule, update)) = next_write().await? else { return Ok(()) };
                let written = Incarnation::new(link, rule).update(&*self.cloud, &update).await;
                written.map_err(|cause| ilb::Error::cloud("narrow", link, cause))
            };
            // Most tries find nothing to do, and need no lock.
            if next_write().await?.is_some() {
                self.balancers.locked(id, narrow).await?;
            }
        }
        Ok(())
    }

    fn traffic_firewalls<'b>(&self, balancer: &'b Balancer) -> Vec<&'b Link> {
        let names = Names { region: &self.translator.region, balancer: &balancer.name };
        let admits_traffic = |part: &&Link| {
            FAMILIES
                .into_iter()
                .any(|family| names.firewall(part.project(), family, Admits::Traffic) == **part)
        };
        balancer.parts.iter().filter(admits_traffic).collect()
    }

    async fn nat_ranges(&self, balancer: &Balancer) -> Result<Vec<IpNet>, ilb::Error> {
        let mut ranges = Vec::new();
        for link in balancer.parts.iter().filter(|part| *part.kind() == Kind::ServiceAttachment) {
            let attachment = read::<ServiceAttachment>(&*self.cloud, link).await?;
            for subnet in attachment.iter().flat_map(|attachment| &attachment.nat_subnets) {
                if let Some(subnet) = read::<Subnetwork>(&*self.cloud, subnet).await? {
                    ranges.extend(FAMILIES.into_iter().filter_map(|family| subnet.internal_range(family)));
                }
            }
        }
        Ok(ranges)
    }
}
