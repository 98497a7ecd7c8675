//! The reads that a sync's decisions rest on.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::Service;

use super::{
    Syncer,
    decide::{
        sharing::IpHolder,
        subnets::most_common_subnet,
        transfer::{Transfer, awaits, lack_of_consent},
    },
};
use crate::{
    address::Pool,
    compute::{
        ComputeService, ErrorKind, Filter, HealthCheck, Instance, Kind, Link, Region, ResourceName,
        Subnetwork, Typed,
    },
    controller::{
        kube::logging_config,
        reads::{list, read},
        service::{
            EventReason, Handover, Key, Moves, Problem, Role, handover, our_condition, published_ips,
            verify_rules,
        },
    },
    ilb::{
        self, Backends, Id, Spec,
        model::{HeldBy, Names},
        observe::{Need, Reader, Snapshot},
    },
};

impl Syncer {
    /// The Service's spec with no backends, and why an `L4LBConfig` had to be ignored.
    pub(super) async fn spec(&self, service: &Service) -> Result<(Spec, Option<String>), Problem> {
        let spec = self.translator.builder(service, Backends::instances([]))?;
        let (spec, ignored) = logging_config::apply(&self.services.client, service, spec).await?;
        Ok((spec.build()?, ignored))
    }

    /// Also returns the Service that gives its load balancer away, which must not write to it meanwhile.
    pub(super) async fn transfer(
        &self,
        service: &Service,
        id: &Id,
        pool: Option<&Pool>,
    ) -> Result<(Transfer, Option<Key>), Problem> {
        let (key, ips, moves) = (Key::of(service), published_ips(service), Moves::of(service));
        if let Some(taker) = self.stalled_taker(service, id).await? {
            return Ok((Transfer::Back { taker }, None));
        }
        if let Some(to) = moves.to
            && !self.has_part(id, |_| true).await?
        {
            return Ok((Transfer::Given { to }, None));
        }
        if let Some(handover) = Handover::of(service)?
            && !self.has_part(id, |part| *part.kind() == Kind::BackendService).await?
        {
            if ips.is_empty() {
                return Err(handover::pending(service));
            }
            verify_rules(&*self.cloud, &self.translator.region, &key, &handover.rules, &ips).await?;
            return Ok((Transfer::Adopt(handover.rules), None));
        }
        let Some(from) = moves.from else { return Ok((Transfer::None, None)) };
        let (former, giver) = (self.translator.id(&from)?, self.services.read(&from).await?);
        let mut refusal = lack_of_consent(&key, &from, giver.as_ref());
        if refusal.is_none()
            && !ips.is_empty()
            && giver.iter().flat_map(published_ips).any(|ip| !ips.contains(&ip))
        {
            let note = "movedFrom: this Service has a load balancer already; to take over another, delete it and create it again";
            self.events.publish(service, EventReason::SettingIgnored, note).await;
        }
        if let Some(pool) = pool
            && refusal.is_none()
            && from.namespace != key.namespace
        {
            let mut ips = self.balancers.get(&former).await?.into_iter().flat_map(|former| former.ips);
            let outside = ips.find(|ip| !pool.contains(*ip));
            refusal = outside
                .map(|ip| format!("{ip} of Service {from} is not in the pool {pool} of this Namespace"));
        }
        let giver = refusal.is_none().then_some(from);
        Ok((Transfer::From { balancer: former.name().clone(), refusal }, giver))
    }

    /// The load balancer that the Service's has let go for, if that has recorded nothing and waits no longer.
    async fn stalled_taker(&self, service: &Service, id: &Id) -> Result<Option<ResourceName>, Problem> {
        let is_failing = our_condition(service).is_some_and(|ready| ready.status != "True");
        if !is_failing && Moves::of(service).to.is_none() {
            return Ok(None);
        }
        let check_of = |balancer| Names { region: &self.translator.region, balancer }.health_check();
        let own = read::<HealthCheck>(&*self.cloud, &check_of(id.name())).await?;
        let Some(taker) = own.and_then(|check| HeldBy::of(&check.into())?.name()) else { return Ok(None) };
        let has_recorded = read::<HealthCheck>(&*self.cloud, &check_of(&taker)).await?.is_some();
        Ok((!has_recorded && !self.is_awaited(service).await?).then_some(taker))
    }

    /// Whether the Service that its `movedTo` names waits for its load balancer.
    pub(super) async fn is_awaited(&self, service: &Service) -> Result<bool, Problem> {
        let Some(to) = Moves::of(service).to else { return Ok(false) };
        let taker = self.services.read(&to).await?;
        Ok(taker.is_some_and(|taker| {
            self.services.role(&taker) == Role::Serve && awaits(&taker, &Key::of(service))
        }))
    }

    /// One that another cluster holds has them all.
    async fn has_part(&self, id: &Id, fits: impl Fn(&Link) -> bool) -> Result<bool, ilb::Error> {
        match self.balancers.get(id).await {
            Err(ilb::Error::OtherCluster { .. }) => Ok(true),
            found => Ok(found?.is_some_and(|balancer| balancer.parts.iter().any(fits))),
        }
    }

    /// The Services that have `ip`.
    pub(super) async fn holders(&self, ip: IpAddr) -> Result<Vec<IpHolder>, Problem> {
        let (reader, mut snapshot) = (
            Reader::new(&*self.cloud, &self.translator.region),
            Snapshot::new(self.translator.region.clone()),
        );
        reader.require(&mut snapshot, [Need::HoldersOf(ip)]).await?;
        let (links, mut holders) = (snapshot.links_with_ip(ip).to_vec(), Vec::new());
        reader
            .require(
                &mut snapshot,
                Vec::from_iter(links.iter().map(|link| Need::ClaimantsOf(link.name().clone()))),
            )
            .await?;
        for link in links {
            let identity = snapshot.resource(&link).and_then(|part| snapshot.holder(part));
            if let Some(key) =
                identity.and_then(|identity| Key::of_balancer(&identity, &self.translator.owner))
            {
                let address = (*link.kind() == Kind::Address).then(|| link.name().clone());
                holders.push(IpHolder { service: self.services.read(&key).await?, key, address });
            }
        }
        Ok(holders)
    }

    /// The subnet that the operator names, or else that of most of `nodes`.
    pub(super) async fn default_subnet(&self, nodes: &[Link]) -> Result<Option<Link>, ilb::Error> {
        let region = &self.translator.region;
        if self.translator.subnet.is_some() || nodes.is_empty() {
            let named = self.translator.subnet.as_ref().and_then(|subnet| subnet.resolve(region).ok());
            return Ok(named.or_else(|| self.nodes_subnet.get().cloned()));
        }
        // The error `None` is that no VM was found, so the next sync looks again.
        let find = async || {
            let named = Filter::all().names(nodes.iter().map(|vm| vm.name().clone()));
            let listed = self.cloud.list_reachable(&Kind::Instance, region, &named).await;
            let listed =
                listed.map_err(|cause| ilb::Error::Cloud { step: "list the Nodes' VMs".into(), cause })?;
            let vms = listed.resources.iter().filter_map(Instance::of).filter(|vm| nodes.contains(&vm.link));
            most_common_subnet(&Vec::from_iter(vms)).ok_or(None)
        };
        match self.nodes_subnet.get_or_try_init(find).await {
            Ok(subnet) => Ok(Some(subnet.clone())),
            Err(error) => error.map_or(Ok(None), Err),
        }
    }

    /// The subnets of the same project and region, or `None` if they may not be listed.
    pub(super) async fn subnets_beside(&self, subnet: &Link) -> Result<Option<Vec<Subnetwork>>, ilb::Error> {
        let host = Region::new(subnet.project().clone(), self.translator.region.name().clone());
        match list(&*self.cloud, &host, &Filter::all()).await {
            Err(ilb::Error::Cloud { cause, .. }) if cause.kind() == ErrorKind::Denied => Ok(None),
            listed => listed.map(Some),
        }
    }
}
