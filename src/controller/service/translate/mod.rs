//! From a Service to the spec of its load balancer. No I/O.

mod despite_mistakes;
mod overrides;
mod subnets;
mod values;
mod warnings;

use ipnet::{Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::Service;

pub(crate) use self::values::source_ranges;
use self::{
    overrides::overridden_keys,
    values::{
        client_ip_affinity, families, is_weighted, list, local_probe_port, parse, port, prefers_same_zone,
        refuse, switch,
    },
};
use super::{
    annotations::{self, ADDRESSES, GLOBAL_ACCESS, RETAIN, SETTINGS, TYPE, find, misspelt},
    fields::{published_ips, requested_ip},
    key::{Key, is_dns_label},
    part_annotations::has_googles_rule_for_all_protocols,
    problem::Problem,
    settings::{FOR_ONE_SERVICE, NEVER_SET, own_settings},
};
use crate::{
    address::Owner,
    compute::{Ratio, Region, Resource, ResourceName, Spillover, SubnetRef},
    controller::{error::Error, reads::balancer_of},
    ilb::{
        Backends, Id, Port, Settings, Spec, SpecBuilder,
        spec::{Maker, Origin},
    },
};

const KUBE_PROXY_PORT: u16 = 10256;
const EVERY_NAMESPACE: &str = "*";
const HEALTH_PATH: &str = "/healthz";

/// Turns a Service into the spec that the controller would apply, for an integration with a loop of its own.
///
/// ```
/// use lbaddr::{controller::Translator, ilb::Backends};
///
/// let service = serde_json::from_str(r#"{
///     "metadata": {"namespace": "shop", "name": "cart", "annotations": {"lbaddr/settings": "retainAddress: true"}},
///     "spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}
/// }"#)?;
/// let translator = Translator::new("demo/us-central1".parse()?, "prod-1".parse()?);
/// let spec = translator.spec(&service, Backends::instances(["us-central1-a/vm-1".parse()?]))?;
/// assert!(spec.retains_address() && translator.warnings(&service).is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Translator {
    pub(crate) region: Region,
    pub(crate) owner: Owner,
    pub(crate) subnet: Option<SubnetRef>,
    /// Empty allows all.
    pub(crate) allowed_subnets: Vec<SubnetRef>,
    /// The namespaces whose Services may have `publish`, or [`EVERY_NAMESPACE`].
    pub(crate) publishers: Vec<String>,
    pub(crate) node_tags: Vec<ResourceName>,
    pub(crate) manage_firewall: bool,
    pub(crate) defaults: Settings,
}

impl Translator {
    /// For the Services of `owner`'s cluster, whose Nodes are in `region`.
    pub fn new(region: Region, owner: Owner) -> Self {
        let (allowed_subnets, publishers, node_tags, defaults) = Default::default();
        Self {
            region,
            owner,
            subnet: None,
            allowed_subnets,
            publishers,
            node_tags,
            manage_firewall: true,
            defaults,
        }
    }

    /// The provisioner's default subnet. A subnet that GKE's annotation names is in the same project.
    pub fn default_subnet(mut self, subnet: SubnetRef) -> Self {
        self.subnet = Some(subnet);
        self
    }

    /// Lets the Services of a namespace, or with `*` of all, `publish` their load balancers to other networks.
    pub fn allow_publish(mut self, namespace: impl Into<String>) -> Self {
        self.publishers.push(namespace.into());
        self
    }

    /// Adds a network tag of the Nodes. With none, firewall rules apply to every VM of the network.
    pub fn node_tag(mut self, tag: ResourceName) -> Self {
        self.node_tags.push(tag);
        self
    }

    /// With `false`, load balancers have no firewall rules, whatever the default settings say.
    pub fn manage_firewall(mut self, manage: bool) -> Self {
        self.manage_firewall = manage;
        self
    }

    /// The cluster's defaults, for the keys that a Service does not set.
    pub fn default_settings(mut self, settings: Settings) -> Self {
        self.defaults = settings;
        self
    }

    /// The spec of the Service's load balancer. It takes the IPs in the status again if the cloud has lost them.
    ///
    /// It does not ask whose the Service is: neither its type nor its class is checked. It reads nothing, so an
    /// `L4LBConfig` that the Service names is left out, and so are its `movedFrom` and its Namespace's pool.
    ///
    /// # Errors
    /// [`Error::Invalid`], naming the field, annotation or setting that cannot be honoured.
    pub fn spec(&self, service: &Service, backends: Backends) -> Result<Spec, Error> {
        self.check()?;
        let spec = self.builder(service, backends).and_then(|spec| Ok(spec.build()?));
        spec.map_err(|problem| Error::invalid(format!("Service {}", Key::of(service)), problem.message))
    }

    /// Refuses settings that would fail every Service.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(key) = NEVER_SET.iter().chain(FOR_ONE_SERVICE).find(|key| self.defaults.sets(key)) {
            return Err(Error::invalid("settings", format!("{key} cannot be a default of the cluster")));
        }
        for subnet in self.subnet.iter().chain(&self.allowed_subnets) {
            subnet.resolve(&self.region).map_err(|error| Error::invalid("subnet", error))?;
        }
        if let Some(text) =
            self.publishers.iter().find(|text| *text != EVERY_NAMESPACE && !is_dns_label(text))
        {
            return Err(Error::invalid("allow-publish", format!("{text:?} is neither a namespace nor *")));
        }
        let tagged = self.node_tags.iter().cloned().fold(trial(), SpecBuilder::target_tag);
        tagged.build().map_err(|error| Error::invalid("node tags", error))?;
        self.with_defaults(trial(), &[]).build().map(drop).map_err(|error| Error::invalid("settings", error))
    }

    pub(crate) fn service_of(&self, part: &Resource) -> Option<Key> {
        Key::of_balancer(&balancer_of(part, &self.region)?, &self.owner)
    }

    pub(crate) fn id(&self, key: &Key) -> Result<Id, Problem> {
        key.balancer(&self.owner).map_err(|error| Problem::invalid("name", error))
    }

    /// All of [`Self::spec`] but the last check.
    pub(crate) fn builder(&self, service: &Service, backends: Backends) -> Result<SpecBuilder, Problem> {
        let fields = service.spec.as_ref().ok_or_else(|| Problem::invalid("spec", "it is missing"))?;
        if let Some((key, value)) =
            find(service, TYPE).filter(|(_, value)| !annotations::says_internal(value))
        {
            return Err(refuse(key, value, "only Internal can be served"));
        }
        if let Some((key, meant)) = misspelt(service).next() {
            return Err(Problem::invalid(key, format!("there is no such annotation; did you mean {meant}?")));
        }
        let ports = fields.ports.iter().flatten().map(port).collect::<Result<Vec<_>, _>>()?;
        let overridden: Vec<&str> = overridden_keys(service).into_iter().map(|(key, _)| key).collect();
        let mut spec =
            Spec::builder(self.id(&Key::of(service))?, ports, backends).skip_missing_instances(true);
        spec.spec.origin = Origin(Maker::Controller);
        spec = self.with_defaults(spec, &overridden);
        if has_googles_rule_for_all_protocols(service) {
            spec = spec.all_protocols(true);
        }
        let own = own_settings(service)?;
        if own.sets("publish") {
            self.check_may_publish(&Key::of(service).namespace)?;
        }
        spec = spec.settings(&own.without(&overridden));

        if let Some(port) = local_probe_port(service, fields)? {
            spec = spec.health_check_port(port);
        }
        if let Some(allow) = switch(service, GLOBAL_ACCESS)? {
            spec = spec.global_access(allow);
        }
        if let Some(retain) = switch(service, RETAIN)? {
            spec = spec.retain_address(retain);
        }
        if client_ip_affinity(fields)? {
            spec = spec.client_ip_affinity(true);
        }
        if is_weighted(service) {
            spec = spec.weighted(true);
        }
        if let (true, Ok(none_healthy)) = (prefers_same_zone(fields), Ratio::try_from(0.0)) {
            spec = spec.zonal_affinity(Spillover::SpillCrossZone).zonal_spillover_ratio(none_healthy);
        }
        spec = published_ips(service).into_iter().fold(spec, SpecBuilder::last_known_ip);
        if let Some(subnet) = self.named_subnet(service)? {
            spec = spec.subnet(subnet);
        }
        spec = families(fields)?.into_iter().fold(spec, SpecBuilder::family);
        spec = source_ranges(service)?.into_iter().fold(spec, SpecBuilder::source_range);
        // To Kubernetes, no sources mean everyone.
        if spec.spec.source_ranges.is_empty() && !spec.spec.firewall.has_sources() {
            spec = spec.source_range(Ipv4Net::default().into()).source_range(Ipv6Net::default().into());
        }
        self.check_subnet_allowed(spec.spec.subnet.as_ref())?;

        let addresses: Vec<ResourceName> = list(service, ADDRESSES, "the name of an address")?;
        if let Some(ip) = requested_ip(service).filter(|_| addresses.is_empty()) {
            spec = spec.ip(parse("loadBalancerIP", ip, "an IP")?);
        }
        Ok(addresses.into_iter().fold(spec, SpecBuilder::address))
    }

    fn check_may_publish(&self, namespace: &str) -> Result<(), Problem> {
        if self.publishers.iter().any(|allowed| allowed == namespace || allowed == EVERY_NAMESPACE) {
            return Ok(());
        }
        let advice = format!(
            "publish: this namespace may not; the cluster's operator can pass --allow-publish={namespace}"
        );
        Err(Problem::invalid(SETTINGS[0], advice))
    }

    /// Sets what is the same for every Service, but for the keys in `overridden`.
    fn with_defaults(&self, spec: SpecBuilder, overridden: &[&str]) -> SpecBuilder {
        let spec = spec.health_check_port(KUBE_PROXY_PORT).health_check_path(HEALTH_PATH);
        let spec = self
            .node_tags
            .iter()
            .cloned()
            .fold(spec.settings(&self.defaults.without(overridden)), SpecBuilder::target_tag);
        if self.manage_firewall { spec } else { spec.manage_firewall(false) }
    }
}

/// A spec on which to try settings.
fn trial() -> SpecBuilder {
    Spec::builder(ResourceName::assembled("trial"), [Port::tcp(80)], Backends::instances([]))
}

#[cfg(test)]
mod tests;
