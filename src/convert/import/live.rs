//! Reads what a region's load balancers are made of.

use std::{collections::HashMap, net::IpAddr};

use crate::{
    compute::{
        BackendService, ComputeService, ForwardingRule, HealthCheck, IpProtocol, Kind, Link, Region, Scheme,
        Typed,
    },
    ilb::{
        Error,
        observe::{Need, Reader, Selection, Snapshot, kubernetes_service},
    },
};

pub(super) struct Live {
    pub snapshot: Snapshot,
    /// The rules that lbaddr manages, each with its balancer and owner in words.
    managed: HashMap<Link, String>,
    /// The rules of each backend service.
    rules_of: HashMap<Link, Vec<Link>>,
}

/// A rule of an internal passthrough load balancer, and what is behind it.
pub(super) struct Frontend<'a> {
    pub rule: &'a ForwardingRule,
    pub ip: IpAddr,
    pub service: &'a BackendService,
    pub check: &'a HealthCheck,
}

impl Frontend<'_> {
    /// The Service that a Kubernetes controller made it for.
    pub(super) fn kubernetes_service(&self) -> Option<String> {
        kubernetes_service(&self.rule.description)
    }

    pub(super) fn has_all_protocols(&self) -> bool {
        self.rule.protocol == Some(IpProtocol::L3Default)
    }

    pub(super) fn network(&self) -> Option<&Link> {
        self.rule.network.as_ref().or(self.service.network.as_ref())
    }

    pub(super) fn groups(&self) -> impl Iterator<Item = &Link> {
        self.service.backends.iter().flat_map(|backend| &backend.group)
    }
}

impl Live {
    pub(super) async fn read(cloud: &dyn ComputeService, region: &Region) -> Result<Self, Error> {
        let (reader, mut snapshot) = (Reader::new(cloud, region), Snapshot::new(region.clone()));
        let kinds = [
            Kind::ForwardingRule,
            Kind::BackendService,
            Kind::HealthCheck,
            Kind::EndpointGroup,
            Kind::Address,
        ];
        reader
            .require(
                &mut snapshot,
                kinds.map(|kind| Need::List(kind, region.project().clone(), Selection::All)),
            )
            .await?;
        let services = snapshot.resources().filter_map(BackendService::of);
        let passthrough = services.filter(|service| service.load_balancing_scheme == Some(Scheme::Internal));
        // The listing of a region has no global health check.
        let checks: Vec<Link> = passthrough.flat_map(|service| service.health_checks.clone()).collect();
        reader.fill(&mut snapshot, checks.into_iter().map(Need::Get)).await;
        let mut rules_of: HashMap<Link, Vec<Link>> = HashMap::new();
        for rule in snapshot.resources().filter_map(ForwardingRule::of) {
            rule.backend_service
                .iter()
                .for_each(|service| rules_of.entry(service.clone()).or_default().push(rule.link.clone()));
        }
        Ok(Self { managed: managed(&snapshot), rules_of, snapshot })
    }

    pub(super) fn rules_of(&self, service: &Link) -> impl Iterator<Item = &ForwardingRule> {
        self.rules_of.get(service).into_iter().flatten().filter_map(|rule| self.snapshot.get(rule))
    }

    /// By name.
    pub(super) fn rules(&self) -> Vec<&ForwardingRule> {
        let mut rules: Vec<_> = self.snapshot.resources().filter_map(ForwardingRule::of).collect();
        rules.sort_unstable_by_key(|rule| &rule.link);
        rules
    }

    /// Fails with the reason why no spec can adopt the rule.
    pub(super) fn frontend<'a>(&'a self, rule: &'a ForwardingRule) -> Result<Frontend<'a>, String> {
        if let Some(whose) = self.managed.get(&rule.link) {
            return Err(format!("lbaddr manages it already, as {whose}"));
        }
        let (Some(Scheme::Internal), Some(service), Some(ip)) =
            (&rule.load_balancing_scheme, &rule.backend_service, rule.ip)
        else {
            return Err("it is not the rule of an internal passthrough load balancer".into());
        };
        if rule.other.to_map().get("isMirroringCollector").is_some_and(|collects| collects == true) {
            return Err("it collects mirrored packets, which no key says".into());
        }
        let service: &BackendService = self.snapshot.require(service).map_err(|error| error.to_string())?;
        let check = service.health_checks.first().ok_or("its backend service has no health check")?;
        let check = self.snapshot.require(check).map_err(|error| error.to_string())?;
        Ok(Frontend { rule, ip, service, check })
    }
}

fn managed(snapshot: &Snapshot) -> HashMap<Link, String> {
    let mut managed = HashMap::new();
    for identity in snapshot.balancer_names().flat_map(|name| snapshot.identities(name)) {
        let whose = format!("load balancer {} of owner {:?}", identity.name, identity.owner);
        managed.extend(
            snapshot.owned(&identity).all::<ForwardingRule>().map(|rule| (rule.link.clone(), whose.clone())),
        );
    }
    managed
}
