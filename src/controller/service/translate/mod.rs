//! From a Service to the spec of its load balancer. No I/O.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::ResourceExt;

use super::{
    annotations::{
        self, ADDRESSES, CONFIG, GLOBAL_ACCESS, Keys, RETAIN, SETTINGS, SOURCE_RANGES, SUBNET, TYPE,
        WEIGHTED, find, misspelt,
    },
    fields::{is_local, published_ips, requested_ip},
    key::Key,
    problem::Problem,
    settings::{FOR_ONE_SERVICE, NEVER_SET, own_settings},
};
use crate::{
    address::Owner,
    compute::{IpFamily, Kind, ParseError, Ratio, Region, Resource, ResourceName, Spillover, SubnetRef},
    controller::{error::Error, reads::balancer_of},
    ilb::{
        Backends, Id, Port, Retention, Settings, Spec, SpecBuilder,
        spec::{Maker, Origin},
    },
    text::listed,
};

const KUBE_PROXY_PORT: u16 = 10256;
const HEALTH_PATH: &str = "/healthz";
/// What the API server fills in.
const DEFAULT_AFFINITY_SECONDS: i32 = 10800;
const NETWORK_SELECTOR: &str = "networking.gke.io/network";
const MAX_WARNINGS: usize = 8;

/// What a probe asks, as against how often.
const PROBE_KEYS: [&str; 8] = [
    "healthCheck.protocol",
    "healthCheck.port",
    "healthCheck.path",
    "healthCheck.host",
    "healthCheck.request",
    "healthCheck.response",
    "healthCheck.proxyHeader",
    "healthCheck.grpcService",
];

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
    pub(crate) node_tags: Vec<ResourceName>,
    pub(crate) manage_firewall: bool,
    pub(crate) defaults: Settings,
}

impl Translator {
    /// For the Services of `owner`'s cluster, whose Nodes are in `region`.
    pub fn new(region: Region, owner: Owner) -> Self {
        let (allowed_subnets, node_tags, defaults) = Default::default();
        Self { region, owner, subnet: None, allowed_subnets, node_tags, manage_firewall: true, defaults }
    }

    /// The provisioner's default subnet. A subnet that GKE's annotation names is in the same project.
    pub fn default_subnet(mut self, subnet: SubnetRef) -> Self {
        self.subnet = Some(subnet);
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

    /// What a Service asks for in vain, though it can be served without.
    pub fn warnings(&self, service: &Service) -> Vec<String> {
        let keys = service.annotations().keys();
        let unknown =
            keys.filter(|key| annotations::is_addressed_to_us(key) && !annotations::is_honoured(key));
        let mut warnings: Vec<_> = unknown
            .take(MAX_WARNINGS)
            .map(|key| format!("{key}: this annotation is not supported"))
            .collect();
        let Some(fields) = &service.spec else { return warnings };

        if let (Some(ip), Some((key, names))) = (requested_ip(service), find(service, ADDRESSES))
            && items(names).next().is_some()
        {
            warnings.push(format!("loadBalancerIP: {} is ignored, because {key} is set", quoted(ip)));
        }
        if let [(winner, subnet), (loser, other)] = named_subnets(service).collect::<Vec<_>>()[..]
            && subnet != other
        {
            warnings.push(format!("{loser}: {} is ignored, because {winner} is set", quoted(other)));
        }
        if let Some((key, value)) = find(service, WEIGHTED).filter(|_| !is_weighted(service)) {
            warnings.push(format!(
                "{key}: {} is ignored; it takes pods-per-node, under policy Local",
                quoted(value)
            ));
        }
        if fields.selector.as_ref().is_some_and(|selector| selector.contains_key(NETWORK_SELECTOR)) {
            warnings.push(format!(
                "selector: {NETWORK_SELECTOR} does not choose the network; name a subnet of it"
            ));
        }
        let own = own_settings(service).unwrap_or_default();
        for (key, winner) in overridden_keys(service).into_iter().filter(|(key, _)| own.sets(key)) {
            warnings.push(format!("{}: {key} is ignored, because {winner} is set", SETTINGS[0]));
        }
        let affinity = fields.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref());
        if let Some(seconds) = affinity.and_then(|affinity| affinity.timeout_seconds)
            && seconds != DEFAULT_AFFINITY_SECONDS
        {
            warnings.push(format!(
                "sessionAffinityConfig: the load balancer has no timeout to set to {seconds} s"
            ));
        }
        warnings
    }

    /// Refuses settings that would fail every Service.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Some(key) = NEVER_SET.iter().chain(FOR_ONE_SERVICE).find(|key| self.defaults.sets(key)) {
            return Err(Error::invalid("settings", format!("{key} cannot be a default of the cluster")));
        }
        for subnet in self.subnet.iter().chain(&self.allowed_subnets) {
            subnet.resolve(&self.region).map_err(|error| Error::invalid("subnet", error))?;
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
        spec = self.with_defaults(spec, &overridden).settings(&own_settings(service)?.without(&overridden));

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
        if let Some(subnet) = subnet(service, self)? {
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

    /// A bare name is in the project of the controller's subnet, which in a Shared VPC is the host.
    fn in_host_project(&self, subnet: &str) -> Result<SubnetRef, ParseError> {
        let default = self.subnet.as_ref().and_then(|subnet| subnet.resolve(&self.region).ok());
        let subnet: SubnetRef = match (subnet.parse::<ResourceName>(), default) {
            (Ok(name), Some(default)) => {
                let host = Region::new(default.project().clone(), self.region.name().clone());
                host.link(Kind::Subnetwork, &name).to_string().parse()?
            }
            _ => subnet.parse()?,
        };
        subnet.resolve(&self.region).map(|_| subnet)
    }

    fn check_subnet_allowed(&self, named: Option<&SubnetRef>) -> Result<(), Problem> {
        let Some(named) = named else { return Ok(()) };
        let link = |subnet: &SubnetRef| subnet.resolve(&self.region).ok();
        let mut allowed =
            self.allowed_subnets.iter().flat_map(|subnet| self.in_host_project(&subnet.to_string()));
        if self.allowed_subnets.is_empty() || allowed.any(|allowed| link(&allowed) == link(named)) {
            return Ok(());
        }
        Err(Problem::invalid(
            "subnet",
            format!("{named} is not allowed in this cluster; name one of {}", listed(&self.allowed_subnets)),
        ))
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

    /// The namespaces and owners that the Service lets onto its IP.
    pub(crate) fn share_with(service: &Service) -> Vec<String> {
        let settings = own_settings(service).unwrap_or_default().only("shareWith");
        trial().settings(&settings).spec.share_with.iter().map(ToString::to_string).collect()
    }

    /// The sources that the Service names itself, whatever is wrong with the rest of it.
    pub(crate) fn own_sources(service: &Service) -> Vec<IpNet> {
        match source_ranges(service) {
            Ok(ranges) if ranges.is_empty() => {
                let settings = own_settings(service).unwrap_or_default().only("sourceRanges");
                Vec::from_iter(trial().settings(&settings).spec.source_ranges)
            }
            ranges => ranges.unwrap_or_default(),
        }
    }

    /// Whether its settings say `protect`, or cannot be read.
    pub(crate) fn may_protect(&self, service: &Service) -> bool {
        own_settings(service).map_or(true, |own| trial().settings(&self.defaults).settings(&own).spec.protect)
    }

    /// What a delete does with the IP. A value that cannot be read keeps it, and is a problem to report.
    pub(crate) fn retention(&self, service: &Service) -> (Retention, Option<Problem>) {
        let retains = |settings: &Settings| {
            let spec = trial().settings(&settings.only("retainAddress")).build();
            settings.sets("retainAddress").then(|| spec.is_ok_and(|spec| spec.retains_address()))
        };
        if find(service, RETAIN).is_none()
            && let Some(problem) = unreadable_retention(service)
        {
            return (Retention::Keep, Some(problem));
        }
        // Other settings that cannot be read leave it to the label, which is that of the last ones that could.
        let own = own_settings(service).ok();
        let default = own.as_ref().and_then(|_| retains(&self.defaults)).filter(|retains| *retains);
        match switch(service, RETAIN)
            .map(|annotated| annotated.or_else(|| retains(own.as_ref()?)).or(default))
        {
            Ok(Some(true)) => (Retention::Keep, None),
            Ok(Some(false)) => (Retention::Delete, None),
            Ok(None) => (Retention::ByLabel, None),
            Err(problem) => (Retention::Keep, Some(problem)),
        }
    }
}

/// A mistake that may hide a wish to retain the address.
fn unreadable_retention(service: &Service) -> Option<Problem> {
    let mentions_it =
        |key: &str| service.annotations().get(key).is_some_and(|text| text.to_lowercase().contains("retain"));
    if let Some((key, _)) = misspelt(service).find(|(key, meant)| *meant == RETAIN[0] || mentions_it(key)) {
        return Some(Problem::invalid(key, "there is no such annotation"));
    }
    own_settings(service).err().filter(|_| mentions_it(SETTINGS[0]))
}

/// A spec on which to try settings.
fn trial() -> SpecBuilder {
    Spec::builder(ResourceName::assembled("trial"), [Port::tcp(80)], Backends::instances([]))
}

/// The keys of `lbaddr/settings` that a field or another annotation overrides, each with that one's name.
fn overridden_keys(service: &Service) -> Vec<(&'static str, &'static str)> {
    let annotation =
        |keys| find(service, keys).filter(|(_, value)| items(value).next().is_some()).map(|(key, _)| key);
    let field =
        |name, is_set: fn(&ServiceSpec) -> bool| service.spec.as_ref().is_some_and(is_set).then_some(name);
    let ip = annotation(ADDRESSES).or(requested_ip(service).map(|_| "loadBalancerIP"));
    let has_sources =
        |fields: &ServiceSpec| fields.load_balancer_source_ranges.iter().flatten().next().is_some();
    let local = is_local(service).then_some("healthCheckNodePort");
    let overridden = [
        ("ip", ip),
        ("address", ip),
        ("subnet", named_subnets(service).next().map(|(key, _)| key)),
        ("sourceRanges", field("loadBalancerSourceRanges", has_sources).or(annotation(SOURCE_RANGES))),
        ("globalAccess", annotation(GLOBAL_ACCESS)),
        ("retainAddress", annotation(RETAIN)),
        ("sessionAffinity", field("sessionAffinity", |fields| client_ip_affinity(fields) == Ok(true))),
        ("weighted", annotation(WEIGHTED).filter(|_| is_weighted(service))),
        ("zonalAffinity", field("trafficDistribution", prefers_same_zone)),
        ("logging", annotation(CONFIG)),
    ];
    overridden
        .into_iter()
        .chain(PROBE_KEYS.map(|key| (key, local)))
        .filter_map(|(key, winner)| Some((key, winner?)))
        .collect()
}

/// Only the probe of policy Local says how many pods a Node has.
fn is_weighted(service: &Service) -> bool {
    is_local(service) && find(service, WEIGHTED).is_some_and(|(_, value)| value == "pods-per-node")
}

fn prefers_same_zone(fields: &ServiceSpec) -> bool {
    matches!(fields.traffic_distribution.as_deref(), Some("PreferSameZone" | "PreferClose"))
}

fn port(port: &ServicePort) -> Result<Port, Problem> {
    let number = port_number("ports", port.port)?;
    match port.protocol.as_deref() {
        None | Some("TCP") => Ok(Port::tcp(number)),
        Some("UDP") => Ok(Port::udp(number)),
        Some(other) => Err(refuse("ports", &format!("{number}/{other}"), "only TCP and UDP can be served")),
    }
}

fn port_number(field: &str, number: i32) -> Result<u16, Problem> {
    let port = u16::try_from(number).ok().filter(|port| *port > 0);
    port.ok_or_else(|| Problem::invalid(field, format!("{number} is not a port")))
}

/// The port on which a Node says whether it has endpoints, under policy Local.
fn local_probe_port(service: &Service, fields: &ServiceSpec) -> Result<Option<u16>, Problem> {
    if is_local(service) {
        return port_number("healthCheckNodePort", fields.health_check_node_port.unwrap_or(0)).map(Some);
    }
    match fields.external_traffic_policy.as_deref() {
        None | Some("Cluster") => Ok(None),
        Some(other) => Err(refuse("externalTrafficPolicy", other, "write Cluster or Local")),
    }
}

fn client_ip_affinity(fields: &ServiceSpec) -> Result<bool, Problem> {
    match fields.session_affinity.as_deref() {
        None | Some("None") => Ok(false),
        Some("ClientIP") => Ok(true),
        Some(other) => Err(refuse("sessionAffinity", other, "write None or ClientIP")),
    }
}

fn families(fields: &ServiceSpec) -> Result<Vec<IpFamily>, Problem> {
    let family = |family: &String| match family.as_str() {
        "IPv4" => Ok(IpFamily::V4),
        "IPv6" => Ok(IpFamily::V6),
        other => Err(refuse("ipFamilies", other, "write IPv4 or IPv6")),
    };
    fields.ip_families.iter().flatten().map(family).collect()
}

fn named_subnets(service: &Service) -> impl Iterator<Item = (&'static str, &str)> {
    SUBNET.chunks(1).filter_map(|key| find(service, key)).filter(|(_, value)| !value.is_empty())
}

fn subnet(service: &Service, translator: &Translator) -> Result<Option<SubnetRef>, Problem> {
    let Some((key, value)) = named_subnets(service).next() else { return Ok(None) };
    translator.in_host_project(value).map(Some).map_err(|error| Problem::invalid(key, error))
}

/// Kubernetes ignores a range's host bits.
fn source_ranges(service: &Service) -> Result<Vec<IpNet>, Problem> {
    const RANGE: &str = "a range like 10.0.0.0/8";
    let ranges: Result<Vec<IpNet>, _> =
        match service.spec.as_ref().and_then(|fields| fields.load_balancer_source_ranges.as_deref()) {
            None | Some([]) => list(service, SOURCE_RANGES, RANGE),
            Some(ranges) => {
                ranges.iter().map(|range| parse("loadBalancerSourceRanges", range.trim(), RANGE)).collect()
            }
        };
    Ok(ranges?.iter().map(IpNet::trunc).collect())
}

fn switch(service: &Service, keys: Keys) -> Result<Option<bool>, Problem> {
    find(service, keys).map(|(key, value)| parse(key, value, r#""true" or "false""#)).transpose()
}

fn list<T: FromStr>(service: &Service, keys: Keys, expected: &str) -> Result<Vec<T>, Problem> {
    let Some((key, value)) = find(service, keys) else { return Ok(Vec::new()) };
    items(value).map(|item| parse(key, item, expected)).collect()
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn parse<T: FromStr>(setting: &str, value: &str, expected: &str) -> Result<T, Problem> {
    value.parse().map_err(|_| refuse(setting, value, format_args!("write {expected}")))
}

fn refuse(setting: &str, value: &str, advice: impl Display) -> Problem {
    Problem::invalid(setting, format_args!("{} cannot be used; {advice}", quoted(value)))
}

fn quoted(value: &str) -> String {
    format!("{:?}", value.chars().take(100).collect::<String>())
}

#[cfg(test)]
mod tests;
