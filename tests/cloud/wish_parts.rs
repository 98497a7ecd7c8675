//! Checks that a balancer's resources are as its wish says, by following links from the forwarding rules.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use lbaddr::{
    compute::{
        Address, BackendService, EndpointGroup, Firewall, ForwardingRule, HealthCheck, Link, Resource,
        SessionAffinity,
    },
    ilb::Forwarding,
};
use lbaddr_fakes::{FakeCloud, ResourceType};

use crate::{
    support::but_for_bookkeeping,
    wish::{Texts, Wish},
    wish_cuts::{has_all_protocols, is_udp, ports_of},
};

fn set(items: impl IntoIterator<Item: ToString>) -> BTreeSet<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

/// The resources whose marker names `balancer`.
pub(crate) fn parts_of<T: ResourceType + Clone + Into<Resource>>(
    cloud: &FakeCloud,
    balancer: &str,
) -> Vec<T> {
    let ours =
        format!(r#""lbaddr/balancer":"{balancer}","lbaddr/project":"demo","lbaddr/region":"us-central1""#);
    cloud.all::<T>().into_iter().filter(|part| part.clone().into().description().contains(&ours)).collect()
}

impl Wish {
    fn parts<T: ResourceType + Clone + Into<Resource>>(&self, cloud: &FakeCloud) -> Vec<T> {
        parts_of(cloud, self.name)
    }

    /// Whether it asks for `port` (`None` is all) to be open to the sources of `firewall`.
    pub(crate) fn opens(&self, protocol: &str, port: Option<String>, firewall: &Firewall) -> bool {
        let is_listed = |range: &ipnet::IpNet| {
            self.admits_everyone() || self.sources.contains(&range.to_string().as_str())
        };
        let has_port = |ports: &Option<BTreeSet<String>>| {
            ports.as_ref().is_none_or(|ports| port.is_some_and(|port| ports.contains(&port)))
        };
        self.ports_by_protocol().get(protocol).is_some_and(has_port)
            && firewall.source_ranges.iter().all(is_listed)
            && firewall.source_tags.iter().all(|tag| self.source_tags.contains(&tag.as_str()))
    }

    pub(crate) fn admits_everyone(&self) -> bool {
        self.sources.is_empty() && self.source_tags.is_empty()
    }

    /// With no key, any TCP port that it lists will do.
    fn may_probe(&self, port: u16) -> bool {
        self.probe
            .map_or_else(|| self.port_numbers(false).unwrap().contains(&port), |(given, _)| given == port)
    }

    fn probed_port(&self, cloud: &FakeCloud) -> u16 {
        self.parts::<HealthCheck>(cloud)[0].probe().unwrap().port.unwrap()
    }

    /// Its parts are as it says, and it has no address to spare.
    pub(crate) fn assert_served(&self, cloud: &FakeCloud, ips: &[IpAddr]) {
        self.assert_parts(cloud, ips);
        for unused in self.parts::<Address>(cloud).iter().filter(|own| own.users.is_empty()) {
            let (quoted, own) = (format!("\"{}\"", unused.link.name()), self.parts::<HealthCheck>(cloud));
            let is_a_guests =
                |check: &HealthCheck| !own.contains(check) && check.description.contains(&quoted);
            assert!(cloud.all().iter().any(is_a_guests), "{} is left over", unused.link);
        }
    }

    /// Nothing of it is left but the addresses of `retained`.
    pub(crate) fn assert_gone(&self, cloud: &FakeCloud, retained: &[IpAddr]) {
        let left = self.parts::<Resource>(cloud).into_iter().map(|part| match part {
            Resource::Address(address) => address.ip.unwrap().to_string(),
            part => part.link().to_string(),
        });
        assert_eq!(set(left), set(retained));
    }

    pub(crate) fn assert_parts(&self, cloud: &FakeCloud, ips: &[IpAddr]) {
        let protocols = self.ports_by_protocol();
        let rules: Vec<ForwardingRule> = self.parts(cloud);
        assert!(self.ip.is_none_or(|ip| ips.contains(&ip.parse().unwrap())));
        if !self.families.is_empty() {
            assert_eq!(
                set(ips.iter().map(|ip| if ip.is_ipv4() { "IPv4" } else { "IPv6" })),
                set(self.families)
            );
        }
        for (ip, udp) in ips.iter().flat_map(|ip| [(*ip, false), (*ip, true)]) {
            self.assert_ports(udp, rules.iter().filter(|rule| rule.ip == Some(ip) && is_udp(rule) == udp));
        }
        let labels = Vec::from_iter(rules.iter().filter_map(|rule| rule.service_label.as_deref()));
        assert_eq!(labels, self.service_label.as_slice());
        for rule in &rules {
            assert_eq!(has_all_protocols(rule), self.all_protocols);
            assert!(ips.contains(&rule.ip.unwrap()) && self.allows_subnet(rule.subnetwork.as_ref().unwrap()));
            assert_eq!(
                (rule.allow_global_access, self.labels()),
                (self.global_access, but_for_bookkeeping(&rule.labels))
            );
            self.assert_reserved(cloud, rule);
            self.assert_backends(cloud, rule.backend_service.as_ref().unwrap());
        }
        assert_eq!(
            self.parts::<BackendService>(cloud).len(),
            if self.all_protocols { 1 } else { protocols.len() }
        );
        assert_eq!(self.parts::<HealthCheck>(cloud).len(), 1);
        self.assert_firewalls(cloud, ips, &rules[0].network);
        self.assert_denials(cloud, &rules);
    }

    /// `rules` are those of one IP and protocol.
    fn assert_ports<'a>(&self, udp: bool, rules: impl Iterator<Item = &'a ForwardingRule>) {
        let found: Vec<_> = rules.map(ports_of).collect();
        match self.port_numbers(udp) {
            _ if self.all_protocols => assert_eq!(found, Vec::from_iter((!udp).then_some(None))),
            Some(wanted) if wanted.is_empty() => assert_eq!(found, []),
            Some(wanted) if self.forwarding == Forwarding::Additive && found != [None] => {
                let listed: Vec<BTreeSet<u16>> = found.into_iter().map(Option::unwrap).collect();
                assert!(
                    listed.iter().all(|ports| !ports.is_disjoint(&wanted)),
                    "a rule is left over: {listed:?}"
                );
                assert!(wanted.is_subset(&listed.into_iter().flatten().collect()));
            }
            _ => assert_eq!(found, [self.ports_of_single_rule(udp)]),
        }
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
            assert_eq!(but_for_bookkeeping(&address.labels), labels);
        }
    }

    fn assert_backends(&self, cloud: &FakeCloud, service: &Link) {
        let service: BackendService = cloud.find(service).unwrap();
        assert_eq!(service.session_affinity == Some(SessionAffinity::ClientIp), self.sticky);
        let check: HealthCheck = cloud.find(&service.health_checks[0]).unwrap();
        assert!(self.may_probe(check.probe().unwrap().port.unwrap()), "{check:?}");
        self.assert_settings(&service, &check);

        let groups: Vec<&Link> = service.backends.iter().flat_map(|backend| &backend.group).collect();
        let zone = |group: &Link| group.scope().to_string().replace("zones/", "");
        let own = self.parts::<EndpointGroup>(cloud);
        if self.groups.is_empty() {
            let members = |is_failover| {
                let backends = service.backends.iter().filter(|backend| backend.failover == is_failover);
                set(backends.flat_map(|backend| &backend.group).flat_map(|group| {
                    let vms = cloud.endpoints(group);
                    assert!(!vms.is_empty());
                    vms.into_iter().map(|vm| format!("{}/{}", zone(group), vm.instance))
                }))
            };
            assert_eq!(
                (members(false), members(true), own.len()),
                (set(self.instances), set(self.failover), groups.len())
            );
        } else {
            let named = groups.iter().map(|group| format!("{}/{}", zone(group), group.name()));
            assert_eq!((set(named), own.len()), (set(self.groups), 0));
        }
    }

    /// Each IP that forwards more than is listed has one deny rule, and no other has any.
    fn assert_denials(&self, cloud: &FakeCloud, rules: &[ForwardingRule]) {
        let forwards_more = |rule: &&ForwardingRule| match (self.port_numbers(is_udp(rule)), ports_of(rule)) {
            _ if has_all_protocols(rule) => true,
            (None, _) => false,
            (Some(listed), forwarded) => forwarded.is_none_or(|forwarded| !forwarded.is_subset(&listed)),
        };
        let mut expected = BTreeSet::from_iter(rules.iter().filter(forwards_more).filter_map(|rule| rule.ip));
        if !self.firewall {
            expected.clear();
        }
        let denials =
            self.parts::<Firewall>(cloud).into_iter().filter(|firewall| !firewall.denied.is_empty());
        let mut found =
            Vec::from_iter(denials.flat_map(|denial| denial.destination_ranges).map(|range| range.addr()));
        found.sort();
        assert_eq!(found, Vec::from_iter(expected));
    }

    fn assert_firewalls(&self, cloud: &FakeCloud, ips: &[IpAddr], network: &Option<Link>) {
        let mut expected = BTreeSet::new();
        for ip in ips.iter().filter(|_| self.firewall) {
            let (to, anyone, probes): (_, Texts, Texts) = match ip {
                IpAddr::V4(_) => (format!("{ip}/32"), &["0.0.0.0/0"], &["35.191.0.0/16", "130.211.0.0/22"]),
                IpAddr::V6(_) => (format!("{ip}/96"), &["::/0"], &["2600:2d00:1:b029::/64"]),
            };
            let sources = if self.admits_everyone() { anyone } else { self.sources };
            let sources = set(sources.iter().filter(|range| range.contains(':') == ip.is_ipv6()));
            let sources = &sources | &set(self.source_tags);
            expected.extend((!sources.is_empty()).then(|| (set([&to]), sources, self.ports_by_protocol())));
            expected.insert((
                set([to]),
                set(probes),
                [("tcp".into(), Some(set([self.probed_port(cloud)])))].into(),
            ));
        }
        let admitting =
            self.parts::<Firewall>(cloud).into_iter().filter(|firewall| firewall.denied.is_empty());
        let found = admitting.map(|firewall| {
            assert_eq!((&firewall.network, set(&firewall.target_tags)), (network, set(self.tags)));
            assert_eq!(
                (firewall.disabled, set(&firewall.target_service_accounts)),
                (false, set(self.accounts))
            );
            let allowed = firewall.allowed.iter();
            let ports = allowed
                .map(|one| (one.protocol.clone(), Some(set(&one.ports)).filter(|ports| !ports.is_empty())));
            (
                set(&firewall.destination_ranges),
                &set(&firewall.source_ranges) | &set(&firewall.source_tags),
                ports.collect(),
            )
        });
        let mut found: Vec<_> = found.collect();
        found.sort();
        assert_eq!(found, Vec::from_iter(expected));
    }
}
