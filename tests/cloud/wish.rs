//! A load balancer file as plain data, and a check that the cloud does what it says. The check shares no code
//! with the planner: it follows packets from the forwarding rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use lbaddr::{
    compute::{
        Address, BackendService, EndpointGroup, Firewall, ForwardingRule, HealthCheck, Link, Resource,
        SessionAffinity,
    },
    ilb::{Applied, Deleted, Error, Provisioner, ProvisionerBuilder, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, ResourceType};
use serde_json::json;

type Texts = &'static [&'static str];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Wish {
    pub name: &'static str,
    pub subnet: Option<&'static str>,
    pub ip: Option<&'static str>,
    pub address: Option<&'static str>,
    pub families: Texts,
    pub ports: Texts,
    pub instances: Texts,
    pub groups: Texts,
    pub probe: Option<(u16, Option<&'static str>)>,
    pub sources: Texts,
    pub tags: Texts,
    pub global_access: bool,
    pub sticky: bool,
    pub retain: bool,
    pub firewall: bool,
    pub labels: &'static [(&'static str, &'static str)],
}

pub(crate) const ORDERS: Wish = Wish {
    name: "orders",
    subnet: None,
    ip: None,
    address: None,
    families: &[],
    ports: &["80"],
    instances: &["us-central1-a/vm-1", "us-central1-b/vm-2"],
    groups: &[],
    probe: None,
    sources: &[],
    tags: &[],
    global_access: false,
    sticky: false,
    retain: false,
    firewall: true,
    labels: &[],
};

pub(crate) fn provisioner(cloud: &FakeCloud) -> ProvisionerBuilder {
    Provisioner::builder(Arc::new(cloud.clone()), cloud.region())
}

fn set(items: impl IntoIterator<Item: ToString>) -> BTreeSet<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

impl Wish {
    pub(crate) fn spec(&self) -> Spec {
        let file = json!({
            "name": self.name, "subnet": self.subnet, "ip": self.ip, "address": self.address,
            "ipFamilies": self.families, "ports": self.ports,
            "backends": {"instances": self.instances, "groups": self.groups},
            "healthCheck": self.probe.map(|(port, path)| json!({"port": port, "path": path})),
            "sourceRanges": self.sources, "targetTags": self.tags, "globalAccess": self.global_access,
            "sessionAffinity": if self.sticky { "ClientIP" } else { "None" },
            "retainAddress": self.retain, "manageFirewall": self.firewall,
            "labels": BTreeMap::from_iter(self.labels.iter().copied()),
        });
        Spec::parse(file.to_string().as_bytes()).unwrap().remove(0)
    }

    pub(crate) async fn try_apply(&self, cloud: &FakeCloud) -> Result<Applied, Error> {
        provisioner(cloud).build().ensure(&self.spec()).await
    }

    /// Applies it, checks the result and that the next plan is empty, and returns the first IP.
    pub(crate) async fn apply(&self, cloud: &FakeCloud) -> IpAddr {
        let applied = self.try_apply(cloud).await.unwrap();
        self.assert_served(cloud, &applied.ips);
        let next = provisioner(cloud).build().plan(&self.spec()).await.unwrap();
        assert!(next.is_empty() && next.ips == applied.ips, "{next:#?}");
        applied.ips[0]
    }

    pub(crate) async fn delete(&self, cloud: &FakeCloud) -> Result<Deleted, Error> {
        provisioner(cloud).build().delete(self.spec().id(), Retention::ByLabel).await
    }

    fn parts<T: ResourceType + Clone + Into<Resource>>(&self, cloud: &FakeCloud) -> Vec<T> {
        let ours = format!(
            r#""lbaddr/balancer":"{}","lbaddr/project":"demo","lbaddr/region":"us-central1""#,
            self.name
        );
        cloud
            .all::<T>()
            .into_iter()
            .filter(|part| part.clone().into().description().contains(&ours))
            .collect()
    }

    /// Each protocol's ports. `None` is all.
    fn ports_by_protocol(&self) -> BTreeMap<String, Option<BTreeSet<String>>> {
        let mut protocols = BTreeMap::new();
        for port in self.ports {
            let (number, protocol) = port.split_once('/').unwrap_or((port, "tcp"));
            let ports = protocols.entry(protocol.to_owned()).or_insert(Some(BTreeSet::new()));
            ports.take_if(|_| number == "all");
            ports.iter_mut().for_each(|ports| ports.extend([number.to_owned()]));
        }
        protocols
    }

    /// Whether it asks for `port` (`None` is all) to be open to the sources and on the targets of `firewall`.
    pub(crate) fn opens(&self, protocol: &str, port: Option<String>, firewall: &Firewall) -> bool {
        let is_listed = |range: &ipnet::IpNet| {
            self.sources.is_empty() || self.sources.contains(&range.to_string().as_str())
        };
        let has_port = |ports: &Option<BTreeSet<String>>| {
            ports.as_ref().is_none_or(|ports| port.is_some_and(|port| ports.contains(&port)))
        };
        self.ports_by_protocol().get(protocol).is_some_and(has_port)
            && firewall.source_ranges.iter().all(is_listed)
            && set(&firewall.target_tags) == set(self.tags)
    }

    fn probe_port(&self) -> u16 {
        let lowest_tcp = || self.ports.iter().filter_map(|port| port.parse().ok()).min().unwrap();
        self.probe.map_or_else(lowest_tcp, |(port, _)| port)
    }

    pub(crate) fn assert_served(&self, cloud: &FakeCloud, ips: &[IpAddr]) {
        let protocols = self.ports_by_protocol();
        let rules: Vec<ForwardingRule> = self.parts(cloud);
        assert_eq!(rules.len(), ips.len() * protocols.len());
        assert!(self.ip.is_none_or(|ip| ips.contains(&ip.parse().unwrap())));
        if !self.families.is_empty() {
            assert_eq!(
                set(ips.iter().map(|ip| if ip.is_ipv4() { "IPv4" } else { "IPv6" })),
                set(self.families)
            );
        }
        for ip in ips {
            for (protocol, ports) in &protocols {
                let carries = |rule: &&ForwardingRule| {
                    rule.protocol.as_ref().unwrap().as_str().eq_ignore_ascii_case(protocol)
                };
                let rule = rules.iter().filter(carries).find(|rule| rule.ip == Some(*ip)).unwrap();
                let listed = ports.clone().filter(|ports| ports.len() <= 5);
                assert_eq!(
                    (rule.all_ports, set(&rule.ports)),
                    (listed.is_none(), listed.unwrap_or_default())
                );
                assert_eq!(
                    (rule.allow_global_access, self.labels()),
                    (self.global_access, rule.labels.clone())
                );
                let subnet = rule.subnetwork.as_ref().unwrap().to_string();
                assert!(self.subnet.is_none_or(|named| subnet.ends_with(named)));
                self.assert_reserved(cloud, rule);
                self.assert_backends(cloud, rule.backend_service.as_ref().unwrap());
            }
        }
        assert_eq!(self.parts::<BackendService>(cloud).len(), protocols.len());
        assert_eq!(self.parts::<HealthCheck>(cloud).len(), 1);
        assert!(
            self.parts::<Address>(cloud).iter().all(|own| !own.users.is_empty()),
            "an address is left over"
        );
        self.assert_firewalls(cloud, ips, &rules[0].network);
    }

    fn labels(&self) -> BTreeMap<String, String> {
        self.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn assert_reserved(&self, cloud: &FakeCloud, rule: &ForwardingRule) {
        let protects =
            |address: &Address| address.users.iter().any(|user| user.as_rule() == Some(&rule.link));
        let address = cloud.all::<Address>().into_iter().find(protects).expect("the IP has no reservation");
        let named = self.address.filter(|_| rule.ip.unwrap().is_ipv4());
        assert!(named.is_none_or(|name| address.link.name().as_str() == name));
        if self.parts::<Address>(cloud).contains(&address) {
            let mut labels = self.labels();
            labels.extend(self.retain.then(|| ("lbaddr-retain".into(), "true".into())));
            assert_eq!(address.labels, labels);
        }
    }

    fn assert_backends(&self, cloud: &FakeCloud, service: &Link) {
        let service: BackendService = cloud.find(service).unwrap();
        assert_eq!(service.session_affinity == Some(SessionAffinity::ClientIp), self.sticky);
        let check: HealthCheck = cloud.find(&service.health_checks[0]).unwrap();
        let path = self.probe.and_then(|(_, path)| path);
        let probe = if path.is_some() { check.http_health_check } else { check.tcp_health_check }.unwrap();
        assert_eq!((probe.port, probe.request_path.as_deref()), (Some(self.probe_port()), path));

        let groups: Vec<&Link> = service.backends.iter().flat_map(|backend| &backend.group).collect();
        let zone = |group: &Link| group.scope().to_string().replace("zones/", "");
        let own = self.parts::<EndpointGroup>(cloud);
        if self.groups.is_empty() {
            let members = |group: &&Link| {
                let vms = cloud.endpoints(group);
                assert!(!vms.is_empty());
                vms.iter().map(|vm| format!("{}/{}", zone(group), vm.instance)).collect::<Vec<_>>()
            };
            assert_eq!(
                (set(groups.iter().flat_map(members)), own.len()),
                (set(self.instances), groups.len())
            );
        } else {
            let named = groups.iter().map(|group| format!("{}/{}", zone(group), group.name()));
            assert_eq!((set(named), own.len()), (set(self.groups), 0));
        }
    }

    fn assert_firewalls(&self, cloud: &FakeCloud, ips: &[IpAddr], network: &Option<Link>) {
        let mut expected = BTreeSet::new();
        for ip in ips.iter().filter(|_| self.firewall) {
            let (to, anyone, probes): (_, Texts, Texts) = match ip {
                IpAddr::V4(_) => (format!("{ip}/32"), &["0.0.0.0/0"], &["35.191.0.0/16", "130.211.0.0/22"]),
                IpAddr::V6(_) => (format!("{ip}/96"), &["::/0"], &["2600:2d00:1:b029::/64"]),
            };
            let sources = if self.sources.is_empty() { anyone } else { self.sources };
            let sources = set(sources.iter().filter(|range| range.contains(':') == ip.is_ipv6()));
            expected.extend((!sources.is_empty()).then(|| (set([&to]), sources, self.ports_by_protocol())));
            expected.insert((
                set([to]),
                set(probes),
                [("tcp".into(), Some(set([self.probe_port()])))].into(),
            ));
        }
        let found = self.parts::<Firewall>(cloud).into_iter().map(|firewall| {
            assert_eq!((&firewall.network, set(&firewall.target_tags)), (network, set(self.tags)));
            assert!(!firewall.disabled && firewall.source_tags.is_empty());
            let allowed = firewall.allowed.iter();
            let ports = allowed
                .map(|one| (one.protocol.clone(), Some(set(&one.ports)).filter(|ports| !ports.is_empty())));
            (set(&firewall.destination_ranges), set(&firewall.source_ranges), ports.collect())
        });
        let mut found: Vec<_> = found.collect();
        found.sort();
        assert_eq!(found, Vec::from_iter(expected));
    }
}
