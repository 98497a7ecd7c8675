//! The sync of a Service that is ours to serve.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;
use tracing::info;

use super::{
    Syncer,
    decide::{
        Decision,
        pools::Pools,
        sharing::{Access, IpHolder},
        subnets::{changes_network, has_ip, last_known},
        transfer::Transfer,
    },
    job::{Outcome, Serve, Work},
};
use crate::{
    compute::{Address, ResourceName},
    controller::{
        backends::sharing_reads,
        reads::read,
        service::{
            EventReason, Key, Problem, Reason, Report, has_finalizer, not_shared, part_annotations,
            published_ips, within,
        },
    },
    ilb::{
        Applied, Id,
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
                        self.fail(&service, problem, &self.keep_following(&service, id, job).await).await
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
        let pools = Pools::new(&key.namespace, self.pools(job.due).await.as_deref());
        let pool = pools.for_service(&published)?;
        let (transfer, giver) = self.transfer(service, id, pool.as_ref()).await?;
        if let Transfer::Given { to } = transfer {
            return self.pause_as_moved(service, &to).await;
        }
        let (spec, ignored) = self.spec(service).await?;
        for note in ignored.iter().chain(pools.own.as_ref().err().map(|problem| &problem.message)) {
            self.events.publish(service, EventReason::SettingIgnored, note).await;
        }
        let named = self.named_ips(&spec).await?;
        let ips = Vec::from_iter(published.iter().chain(named.keys()).copied());
        let locks = self.locks.acquire([key.clone()].into_iter().chain(giver.clone()).collect(), &ips).await;

        let mut decision = Decision::new(service, spec);
        decision.take(transfer);
        decision.spec.pools.extend(pool);
        self.place(&mut decision, service, job, was_ours).await?;
        let mut borrowed = Vec::new();
        for (ip, name) in &named {
            borrowed.extend(
                self.claim_ip(&mut decision, service, (*ip, name.as_ref()), giver.as_ref(), &pools).await?,
            );
        }
        if named.len() < decision.spec.families.len().max(1) && giver.is_none() {
            self.avoid_pools(&mut decision, &published, &pools).await?;
        }
        let last_known = &decision.spec.last_known_ips;
        // The choice of an IP, and a transfer, must rest on what is there now.
        let is_plain = !was_ours
            && ips.is_empty()
            && decision.spec.pools.is_empty()
            && decision.spec.moved_from.is_none();
        let since = if is_plain { job.shares_reads_since } else { None };
        let ensured = sharing_reads(since, self.balancers.ensure(&decision)).await;
        let Applied { ips, parts, .. } =
            ensured.map_err(|error| Problem::of_ensure(error, last_known, pools.own.err()))?;
        self.balancers.remove_late_firewalls(id, &parts).await?;
        for address in &borrowed {
            self.keep_for_guest(id, address).await?;
        }
        drop(locks);

        let left = Vec::from_iter(published.into_iter().filter(|ip| !ips.contains(ip)));
        for ip in left.iter().filter(|ip| !was_ours || !last_known.contains(ip)) {
            let note = format!("Dropped {ip}, which was in the status, for {}", listed(&ips));
            self.events.publish(service, EventReason::AddressDropped, &note).await;
        }
        self.release_leftovers(&key, &left).await?;
        let annotations = self.annotations(service, id, &parts).await?;
        if let Some(annotated) = self.services.annotate(service, &annotations).await? {
            self.report_served(&annotated, &ips, job).await?;
        }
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
        let Some(mut subnet) = self.default_subnet(&job.oldest_nodes).await? else {
            let message =
                "there is no Node yet whose subnet it could take; name a subnet, or wait for a Node";
            return if published.is_empty() {
                Err(Problem::new(Reason::ResourceMissing, message))
            } else {
                Ok(())
            };
        };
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

    /// Fails unless the Service may have an IP that it names, by value or by its address. Returns the address that it
    /// borrows, if it does.
    async fn claim_ip(
        &self,
        decision: &mut Decision,
        service: &Service,
        (ip, name): (IpAddr, Option<&ResourceName>),
        giver: Option<&Key>,
        pools: &Pools,
    ) -> Result<Option<Address>, Problem> {
        let subnet = decision.subnet(&self.translator.region);
        let fits =
            |address: &Address| name.map_or(address.subnetwork == subnet, |name| address.link.name() == name);
        let (key, users) = (Key::of(service), self.ip_users(ip, fits).await?);
        if giver.is_some_and(|giver| users.holder == Some(IpHolder::Service(giver.clone()))) {
            return Ok(None);
        }
        // A Service that is given a load balancer takes its giver's place.
        let guest = giver.filter(|giver| users.services.contains_key(giver)).unwrap_or(&key);
        let refusal = match users.access(guest, &self.translator.owner, name.is_some()) {
            Access::Borrowed(address) => {
                decision.spec.ips.remove(&ip);
                decision.spec.addresses.insert(address);
                return Ok(users.address);
            }
            Access::Direct if !users.services.is_empty() || published_ips(service).contains(&ip) => {
                return Ok(None);
            }
            Access::Direct if !pools.to_avoid().is_some_and(|others| others.contains(ip)) => return Ok(None),
            Access::Direct => format!("{ip} is in the pool of another Namespace"),
            Access::Refused => not_shared(ip),
        };
        Err(Problem::new(Reason::AddressUnavailable, refusal))
    }

    /// Keeps an IP that is yet to be picked out of other Namespaces' pools.
    async fn avoid_pools(
        &self,
        decision: &mut Decision,
        published: &[IpAddr],
        pools: &Pools,
    ) -> Result<(), Problem> {
        if pools.to_avoid().is_some()
            && let Some(subnet) = decision.subnet(&self.translator.region)
            && let Some(subnet) = read(&*self.cloud, &subnet).await?
        {
            let stays = published.iter().all(|ip| has_ip(&subnet, *ip));
            let needs_an_ip = match stays {
                true => published.len() < decision.spec.families.len().max(1),
                false => decision.spec.subnet.is_some(),
            };
            if needs_an_ip {
                decision.spec.pools.extend(pools.rest_of(&subnet)?);
            }
        }
        Ok(())
    }

    async fn pause_as_moved(&self, service: &Service, to: &Key) -> Result<Outcome, Problem> {
        let message = format!("movedTo gives its load balancer to Service {to}, so it has none of its own");
        let report = Report::failing(service, &Problem::new(Reason::Moved, message), &[]);
        // kube-proxy takes the IP's traffic only while some Service shows it.
        if self.is_awaited(service).await? {
            self.leave_alone(service, &report).await?;
        } else {
            self.leave_alone(service, &report.without_ips()).await?;
            self.services.annotate(service, &part_annotations::without_parts()).await?;
        }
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
        let warnings = self.warnings(service, ips, self.pools(job.due).await.as_deref());
        let report = Report::served(service, ips, warnings, &job.status);
        if report.patch(service).is_some() {
            for (reason, note) in job.status.events(service) {
                self.events.publish(service, reason, &note).await;
            }
        }
        self.services.report(service, &report).await?;
        Ok(())
    }

    pub(super) async fn add_backends(&self, id: &Id, job: &Serve) -> Result<(), Problem> {
        let request =
            self.balancers.request(id, Intent::SetBackends { backends: &job.vms, skip_missing: true });
        let _lock = self.locks.acquire(vec![job.key.clone()], &[]).await;
        within(self.timeout, self.balancers.provisioner.run(&Request { removal: job.removal, ..request }))
            .await
            .map(drop)
    }
}
