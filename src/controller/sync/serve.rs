//! The sync of a Service that is ours to serve.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use tracing::{info, warn};

use super::{
    Syncer,
    decide::{
        Decision, pool_for,
        sharing::lent_address,
        subnets::{changes_network, has_ip, last_known},
        transfer::Transfer,
    },
    job::{Outcome, Serve, Work},
};
use crate::{
    controller::{
        kube::read_pool,
        reads::read,
        service::{EventReason, Key, Problem, Reason, Report, has_finalizer, published_ips, within},
    },
    ilb::{
        Backends, Id,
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
        match job.work {
            Work::Status => self.report_served(&service, &job.confirmed_ips, job).await?,
            Work::Groups => {
                if let Err(problem) = self.add_backends(id, job).await {
                    return self.fail(&service, problem, &[]).await;
                }
            }
            Work::Full => {
                if !is_retry {
                    self.announce(&service, id).await;
                }
                return match within(self.timeout, self.ensure(&service, id, job, has_finalizer(found))).await
                {
                    Err(problem) if problem.reason.leaves_cloud_usable() => {
                        self.fail(&service, problem, &self.keep_following(id, job).await).await
                    }
                    Err(problem) => self.fail(&service, problem, &[]).await,
                    outcome => outcome,
                };
            }
        }
        Ok(Outcome::Served(job.confirmed_ips.clone()))
    }

    /// `was_ours` says whether the Service had our finalizer before this sync.
    async fn ensure(
        &self,
        service: &Service,
        id: &Id,
        job: &Serve,
        was_ours: bool,
    ) -> Result<Outcome, Problem> {
        let (key, published) = (Key::of(service), published_ips(service));
        let found_pool = read_pool(&self.services.client, &key.namespace).await;
        let pool = pool_for(&found_pool, &published)?;
        let (transfer, giver) = self.transfer(service, id, pool.as_ref()).await?;
        if let Transfer::Given { to } = transfer {
            return self.pause_as_moved(service, &to).await;
        }
        let (spec, ignored) = self.spec(service).await?;
        for note in ignored.iter().chain(found_pool.as_ref().err().map(|problem| &problem.message)) {
            self.events.publish(service, EventReason::SettingIgnored, note).await;
        }
        let ips = Vec::from_iter(published.iter().chain(&spec.ips).copied());
        let locks = self.locks.acquire([key.clone()].into_iter().chain(giver.clone()).collect(), &ips).await;

        let mut decision = Decision::new(service, spec);
        decision.take(transfer);
        decision.spec.pools.extend(pool);
        self.place(&mut decision, service, job, was_ours).await?;
        for ip in decision.spec.ips.clone() {
            let mut holders = self.holders(ip).await?;
            holders.retain(|holder| {
                holder.address.is_none() || holder.key != key && Some(&holder.key) != giver.as_ref()
            });
            if let Some(address) = lent_address(ip, &holders) {
                decision.spec.ips.remove(&ip);
                decision.spec.addresses.insert(address.clone());
            }
        }
        let last_known = &decision.spec.last_known_ips;
        let ensured = self.balancers.ensure(&decision).await;
        let ips = ensured.map_err(|error| Problem::of_ensure(error, last_known, found_pool.err()))?.ips;
        drop(locks);

        let left = Vec::from_iter(published.into_iter().filter(|ip| !ips.contains(ip)));
        for ip in left.iter().filter(|ip| !was_ours || !last_known.contains(ip)) {
            let note = format!("Dropped {ip}, which was in the status, for {}", listed(&ips));
            self.events.publish(service, EventReason::AddressDropped, &note).await;
        }
        self.release_leftovers(&key, &left).await?;
        self.report_served(service, &ips, job).await?;
        info!(service = %key, balancer = %id.name(), ips = listed(&ips), "serving");
        let note = format!("Ensured load balancer {} on {}", id.name(), listed(&ips));
        self.events.publish(service, EventReason::EnsuredLoadBalancer, &note).await;
        Ok(Outcome::Served(ips))
    }

    /// Settles the subnet, the last known IPs and the VMs.
    async fn place(
        &self,
        decision: &mut Decision,
        service: &Service,
        job: &Serve,
        was_ours: bool,
    ) -> Result<(), Problem> {
        let (spec, published) = (&mut decision.spec, published_ips(service));
        (spec.backends, decision.removal) = (job.vms.clone(), job.removal);
        if let Some(named) =
            spec.subnet.as_ref().and_then(|subnet| subnet.resolve(&self.translator.region).ok())
        {
            if was_ours
                && let Some(named) = read(&*self.cloud, &named).await?
                && changes_network(&named, self.cloud.cache.lock().groups(&Key::of(service)))
            {
                spec.backends = job.wanted_vms.clone();
            }
            return Ok(());
        }
        let Some(mut subnet) = self.default_subnet(&job.oldest_nodes).await? else { return Ok(()) };
        if !published.is_empty()
            && job.confirmed_ips.is_empty()
            && let Some(default) = read(&*self.cloud, &subnet).await?
        {
            let may_be_elsewhere = was_ours && published.iter().any(|ip| !has_ip(&default, *ip));
            let others =
                if may_be_elsewhere { self.subnets_beside(&subnet).await? } else { Some(Vec::new()) };
            (subnet, spec.last_known_ips) = last_known(&published, &default, others.as_deref());
        }
        decision.default_subnet = subnet.to_string().parse().ok();
        Ok(())
    }

    async fn pause_as_moved(&self, service: &Service, to: &Key) -> Result<Outcome, Problem> {
        let message = format!("movedTo gives its load balancer to Service {to}, so it has none of its own");
        let report = Report::failing(service, &Problem::new(Reason::Moved, message), &[]);
        // kube-proxy takes the IP's traffic only while some Service shows it.
        self.leave_alone(
            service,
            &if self.is_awaited(service).await? { report } else { report.without_ips() },
        )
        .await?;
        Ok(Outcome::Paused(Reason::Moved))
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

    async fn add_backends(&self, id: &Id, job: &Serve) -> Result<(), Problem> {
        let request =
            self.balancers.request(id, Intent::SetBackends { backends: &job.vms, skip_missing: true });
        let _lock = self.locks.acquire(vec![job.key.clone()], &[]).await;
        within(self.timeout, self.balancers.run(&Request { removal: job.removal, ..request })).await.map(drop)
    }

    /// A load balancer whose Service has a bad edit goes on serving, so it must go on following the Nodes.
    /// Returns the IPs that it serves on.
    async fn keep_following(&self, id: &Id, job: &Serve) -> Vec<IpAddr> {
        let Ok(Some(mut balancer)) = within(self.timeout, self.balancers.get(id)).await else {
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
