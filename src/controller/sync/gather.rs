//! The reads that a sync's decisions rest on.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;

use super::{
    Syncer,
    decide::{
        sharing::{IpHolder, IpUsers, Terms},
        subnets::most_common_subnet,
        transfer::{Transfer, awaits, lack_of_consent, obstacle},
    },
};
use crate::{
    address::Pool,
    compute::{
        Address, ComputeService, ErrorKind, Filter, ForwardingRule, HealthCheck, Instance, Kind, Link,
        Region, ResourceName, Subnetwork, Typed,
    },
    controller::{
        kube::{NamespacePools, logging_config, namespace_pools},
        latest::recently,
        reads::{list, read},
        service::{
            AnnotationChanges, EventReason, Handover, Key, Moves, Problem, Role, Translator, googles,
            handover, is_in_place, our_condition, part_annotations, published_ips, requested_ip,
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
        if refusal.is_none() {
            let balancer = self.balancers.get_if_held(&former).await?;
            let pool = pool.filter(|_| from.namespace != key.namespace);
            refusal = balancer.and_then(|balancer| obstacle(&from, &balancer, pool));
        }
        let giver = refusal.is_none().then_some(from);
        Ok((Transfer::From { balancer: former.name().clone(), refusal }, giver))
    }

    /// The taker of a move that has stalled: the Service's load balancer has let go for it, but it has no health check
    /// to record the parts, and its Service waits no longer.
    async fn stalled_taker(&self, service: &Service, id: &Id) -> Result<Option<ResourceName>, Problem> {
        let is_failing = our_condition(service).is_some_and(|ready| !is_in_place(ready));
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

    /// Whether the load balancer has a part that `fits`. One that another cluster holds is taken to have one.
    async fn has_part(&self, id: &Id, fits: impl Fn(&Link) -> bool) -> Result<bool, ilb::Error> {
        match self.balancers.get(id).await {
            Err(ilb::Error::OtherCluster { .. }) => Ok(true),
            found => Ok(found?.is_some_and(|balancer| balancer.parts.iter().any(fits))),
        }
    }

    /// What Google's controllers should read on a Service whose load balancer has `parts`.
    pub(super) async fn annotations(
        &self,
        service: &Service,
        id: &Id,
        parts: &[Link],
    ) -> Result<AnnotationChanges, ilb::Error> {
        let mut rules = Vec::new();
        for link in parts.iter().filter(|part| *part.kind() == Kind::ForwardingRule) {
            match self.cloud.rules.get(link) {
                Some(rule) => rules.push(rule),
                None => rules.extend(read::<ForwardingRule>(&*self.cloud, link).await?),
            }
        }
        let names = Names { region: &self.translator.region, balancer: id.name() };
        let mut annotations = part_annotations::of_parts(service, names, parts, &rules);
        if googles::is_past_late_syncs(service, self.balancers.grace().now) {
            annotations.extend(googles::marked_internal(service));
        }
        Ok(annotations)
    }

    /// The Namespaces' pools, from a listing that began after `since`. A watch could show a new Service before its
    /// Namespace's annotation.
    pub(super) async fn pools(&self, since: Instant) -> Result<Arc<NamespacePools>, Problem> {
        Ok(self.pools.get(recently(since), namespace_pools(&self.services.client)).await?)
    }

    /// The IPs that the spec asks for, each with the address by whose name it does so.
    pub(super) async fn named_ips(
        &self,
        spec: &Spec,
    ) -> Result<BTreeMap<IpAddr, Option<ResourceName>>, ilb::Error> {
        let mut named = BTreeMap::from_iter(spec.ips.iter().map(|ip| (*ip, None)));
        for name in &spec.addresses {
            let link = self.translator.region.link(Kind::Address, name);
            let address: Address =
                read(&*self.cloud, &link).await?.ok_or(ilb::Error::Missing { resource: link })?;
            named.extend(address.ip.map(|ip| (ip, Some(name.clone()))));
        }
        Ok(named)
    }

    /// Who has `ip`. Several networks may have it, so the address that `fits` best is the one that counts.
    pub(super) async fn ip_users(
        &self,
        ip: IpAddr,
        fits: impl Fn(&Address) -> bool,
    ) -> Result<IpUsers, Problem> {
        let Translator { region, owner, .. } = &*self.translator;
        let (reader, mut snapshot) = (Reader::new(&*self.cloud, region), Snapshot::new(region.clone()));
        reader.require(&mut snapshot, [Need::HoldersOf(ip)]).await?;
        let Some(address) = snapshot.with_ip::<Address>(ip).max_by_key(|address| fits(address)).cloned()
        else {
            return Ok(IpUsers::default());
        };
        let claimants = Vec::from_iter(
            snapshot.links_with_ip(ip).iter().map(|link| Need::ClaimantsOf(link.name().clone())),
        );
        reader.require(&mut snapshot, claimants).await?;

        let link = address.link.clone();
        let service_of = |link: &Link| Key::of_balancer(&snapshot.holder(snapshot.resource(link)?)?, owner);
        let rules =
            snapshot.with_ip::<ForwardingRule>(ip).filter(|rule| rule.subnetwork == address.subnetwork);
        let parts = rules.map(|rule| &rule.link).chain(snapshot.borrowers(link.name())).chain([&link]);
        let (keys, mut services) = (BTreeSet::from_iter(parts.filter_map(service_of)), BTreeMap::new());
        for key in keys {
            let terms = self.services.read(&key).await?.map(|service| Terms {
                names_the_ip: requested_ip(&service).is_some_and(|named| named.parse() == Ok(ip)),
                share_with: Translator::share_with(&service),
            });
            services.insert(key, terms.unwrap_or_default());
        }
        let holder = IpHolder::of(&address, snapshot.holder(&address.clone().into()), owner);
        Ok(IpUsers { address: Some(address), holder, services })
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
