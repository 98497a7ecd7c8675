//! The sync of a Service that is ours to serve.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use tracing::{info, warn};

use super::{Outcome, Serve, Syncer, Work};
use crate::{
    address::{self, Pool},
    compute::Kind,
    controller::{
        annotations::ADDRESSES,
        events::EventReason,
        pool,
        problem::{Problem, Reason, within},
        role::is_claimed,
        status::{Report, published_ips},
    },
    ilb::{
        self, Backends, Id,
        model::{Intent, Request},
    },
    text::listed,
};

impl Syncer {
    pub(super) async fn serve(
        &self,
        found: &Service,
        id: &Id,
        job: &Serve,
        is_retry: bool,
    ) -> Result<Outcome, Problem> {
        let service = match self.services.set_finalizer(found, true).await {
            Ok(Some(service)) => service,
            Ok(None) => return Ok(Outcome::Skipped),
            Err(error) => return self.fail(found, error.into(), &[]).await,
        };
        match self.pause_if_moved(&service, id).await {
            Ok(None) => {}
            Ok(Some(paused)) => return Ok(paused),
            Err(problem) => return self.fail(&service, problem, &[]).await,
        }
        let ips = match job.work {
            Work::Status => job.confirmed_ips.clone(),
            Work::Groups => {
                return match self.add_backends(id, job).await {
                    Ok(()) => Ok(Outcome::Served(job.confirmed_ips.clone())),
                    Err(problem) => self.fail(&service, problem, &[]).await,
                };
            }
            Work::Full => {
                if !is_retry {
                    self.announce(&service, id).await;
                }
                match within(self.timeout, self.ensure(&service, id, job, is_claimed(found))).await {
                    Ok(ips) => ips,
                    Err(problem) if problem.reason.leaves_cloud_usable() => {
                        return self.fail(&service, problem, &self.keep_following(id, job).await).await;
                    }
                    Err(problem) => return self.fail(&service, problem, &[]).await,
                }
            }
        };
        self.report_served(&service, &ips, job).await?;
        if job.work == Work::Full {
            info!(service = %id.service(), balancer = %id.name(), ips = listed(&ips), "serving");
            let note = format!("Ensured load balancer {} on {}", id.name(), listed(&ips));
            self.events.publish(&service, EventReason::EnsuredLoadBalancer, &note).await;
        }
        Ok(Outcome::Served(ips))
    }

    async fn announce(&self, service: &Service, id: &Id) {
        let note = format!("Ensuring load balancer {}", id.name());
        self.events.publish(service, EventReason::EnsuringLoadBalancer, &note).await;
        for warning in self.translator.warnings(service) {
            self.events.publish(service, EventReason::SettingIgnored, &warning).await;
        }
    }

    async fn report_served(&self, service: &Service, ips: &[IpAddr], job: &Serve) -> Result<(), Problem> {
        let report = Report::served(service, ips, self.translator.warnings(service), &job.status);
        if report.patch(service).is_some() {
            for (reason, note) in job.status.events(service) {
                self.events.publish(service, reason, &note).await;
            }
        }
        self.services.report(service, &report).await?;
        Ok(())
    }

    /// `was_ours` says whether the Service had our finalizer before this sync.
    async fn ensure(
        &self,
        service: &Service,
        id: &Id,
        job: &Serve,
        was_ours: bool,
    ) -> Result<Vec<IpAddr>, Problem> {
        let published = published_ips(service);
        let mut last_known = published.clone();
        let (mut named, mut lenders_lock) = (service.clone(), None);
        let mut vms = &job.vms;
        let (pool, pools_problem) = self.pool(service, &published).await?;
        let takeover = self.takeover(service, id, pool.as_ref()).await?;
        let ips = loop {
            let (mut spec, ignored) = self.spec(&named, vms.clone(), &last_known).await?;
            spec.pools.extend(pool.clone());
            takeover.add_to(&mut spec);
            if let Some(note) = ignored {
                self.events.publish(service, EventReason::SettingIgnored, &note).await;
            }
            self.find_default_subnet(&job.oldest_nodes).await?;
            // An adoption is promised to keep the IP and the traffic.
            let may_cut = !takeover.adopts();
            let provisioner = self.provisioner().allow_interruption(may_cut).replace(may_cut).build();
            let request = Request {
                removal: job.removal,
                move_refusal: takeover.move_refusal.clone(),
                ..self.request_for(&provisioner, service, &spec)
            };
            let error = match provisioner.run(&request).await {
                Ok(applied) => break applied.ips,
                Err(error) => error,
            };
            match &error {
                ilb::Error::Address(address::Error::OutsideSubnet { ip, .. })
                    if last_known.contains(ip) && !(was_ours && self.is_in_some_subnet(*ip).await?) =>
                {
                    last_known.retain(|known| known != ip);
                }
                ilb::Error::Address(address::Error::Taken { ip, address, .. })
                    if lenders_lock.is_none()
                        && let Some(lender) = self.lender(service, *ip, address).await?
                        && !takeover.has_locked(&lender) =>
                {
                    // Another's address is borrowed only by name. Its Service must not release it meanwhile.
                    named.annotations_mut().insert(ADDRESSES[0].into(), address.name().to_string());
                    lenders_lock = Some(self.locks.acquire(&lender).await);
                }
                ilb::Error::Unusable { resource, .. }
                    if *resource.kind() == Kind::Network && *vms != job.wanted_vms =>
                {
                    vms = &job.wanted_vms;
                }
                ilb::Error::Address(address::Error::OutsidePool { .. } | address::Error::PoolFull { .. })
                    if let Some(problem) = pools_problem =>
                {
                    return Err(problem);
                }
                _ => return Err(Problem::of_ensure(error, &last_known)),
            }
        };
        drop((lenders_lock, takeover));
        let left = Vec::from_iter(published.into_iter().filter(|ip| !ips.contains(ip)));
        for ip in left.iter().filter(|ip| !was_ours || !last_known.contains(ip)) {
            let note = format!("Dropped {ip}, which was in the status, for {}", listed(&ips));
            self.events.publish(service, EventReason::AddressDropped, &note).await;
        }
        self.release_leftovers(service, &left).await?;
        Ok(ips)
    }

    /// While its Namespace's pool is mistyped, a Service keeps the IPs that it has and gets no other.
    async fn pool(
        &self,
        service: &Service,
        ips: &[IpAddr],
    ) -> Result<(Option<Pool>, Option<Problem>), Problem> {
        match pool::read(&self.services.client, &service.namespace().unwrap_or_default()).await {
            Err(problem) if problem.reason == Reason::InvalidService && !ips.is_empty() => {
                self.events.publish(service, EventReason::SettingIgnored, &problem.message).await;
                Ok((Pool::of_ips(ips), Some(problem)))
            }
            read => Ok((read?, None)),
        }
    }

    async fn add_backends(&self, id: &Id, job: &Serve) -> Result<(), Problem> {
        let intent = Intent::SetBackends { backends: &job.vms, skip_missing: true };
        within(self.timeout, self.run_intent(id, intent, job.removal)).await.map(drop)
    }

    /// A load balancer whose Service has a bad edit goes on serving, so it must go on following the Nodes.
    /// Returns the IPs that it serves on.
    async fn keep_following(&self, id: &Id, job: &Serve) -> Vec<IpAddr> {
        let Ok(Some(mut balancer)) = within(self.timeout, self.balancer(id)).await else {
            return Vec::new();
        };
        balancer.ips.retain(|ip| balancer.frontends.iter().any(|frontend| frontend.ip == *ip));
        if !balancer.ips.is_empty()
            && job.vms != Backends::instances([])
            && let Err(problem) = self.add_backends(id, job).await
        {
            warn!(service = %id.service(), error = problem.message, "cannot update the backends either");
        }
        balancer.ips
    }
}
