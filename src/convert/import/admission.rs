//! Reads the firewall rules that were made for a live load balancer, so that its entry admits whom they admit.
//! A rule that serves others too is never copied: its owner could then no longer take anything back. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::{
    compute::{
        Allowed, Firewall, IpFamily, Kind, Link, PortRange,
        ingress::{self, covers_protocol, is_probe_range, source_ranges},
    },
    ilb::{
        OtherProtocol, Protocol,
        observe::{Adoptable, Catalog, Lookup, Need, Snapshot, Source, check_firewall},
    },
    text::first_few,
};

/// The ports of one protocol that are in use behind one rule.
pub(super) struct Served<'a> {
    pub frontend: &'a Adoptable<'a>,
    pub protocol: Protocol,
    pub ports: Vec<PortRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Sources {
    pub ranges: BTreeSet<IpNet>,
    pub tags: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
}

/// What one entry's firewall keys can say.
pub(super) struct Admission<'a> {
    pub sources: Sources,
    /// One of the rules for clients, which agree in targets and priority.
    pub model: &'a Firewall,
    /// The rules whose place the entry's take.
    pub replaced: Vec<&'a Firewall>,
}

/// The firewall rules that apply to one load balancer.
pub(super) struct Firewalls<'a> {
    /// Those that it could adopt.
    own: Vec<&'a Firewall>,
    others: Vec<&'a Firewall>,
}

pub(super) fn listing(network: &Link) -> Need {
    Need::Catalog(Source::Here(Kind::Firewall, network.project().clone()))
}

impl<'a> Firewalls<'a> {
    /// Fails with the reason why they are not known.
    pub(super) fn of(
        snapshot: &'a Snapshot,
        around: &Catalog,
        frontends: &[Adoptable<'_>],
    ) -> Result<Self, String> {
        let network = frontends[0].rule.network.as_ref().ok_or("its network is not known")?;
        if let Some(cause) = snapshot.failure(&listing(network)) {
            return Err(format!("the firewall rules cannot be listed: {cause}"));
        }
        let lookup = Lookup::new(snapshot);
        let applying =
            frontends.iter().filter_map(|frontend| lookup.firewalls(network, frontend.ip)).flatten();
        let applying: BTreeMap<&Link, &Firewall> = applying.map(|rule| (&rule.link, rule)).collect();
        let (own, others) =
            applying.into_values().partition(|rule| check_firewall(rule, frontends, around).is_ok());
        Ok(Self { own, others })
    }

    /// Its own rules that let some client reach the frontend's IP.
    fn for_clients(&self, frontend: &Adoptable<'_>) -> impl Iterator<Item = &'a Firewall> {
        self.own.iter().copied().filter(move |rule| {
            let network = frontend.rule.network.as_ref();
            ingress::admits_clients(rule)
                && network.is_some_and(|network| ingress::covers_destination(rule, network, frontend.ip))
        })
    }

    /// The ports that are in use behind a rule for all ports, if its own firewall rules list them.
    pub(super) fn listed_ports(
        &self,
        frontend: &Adoptable<'_>,
        protocol: Protocol,
    ) -> Option<Vec<PortRange>> {
        let own: Vec<&Allowed> = self.for_clients(frontend).flat_map(|rule| &rule.allowed).collect();
        let entries: Vec<_> = own.iter().filter(|entry| covers_protocol(entry, protocol.as_str())).collect();
        let is_listed = if entries.is_empty() {
            frontend.has_all_protocols() && !own.is_empty()
        } else {
            entries.iter().all(|entry| !entry.ports.is_empty())
        };
        is_listed.then(|| entries.iter().flat_map(|entry| entry.ports.clone()).collect())
    }

    /// The protocols besides TCP and UDP that it forwards, and its own firewall rules admit.
    pub(super) fn other_protocols(&self, frontend: &Adoptable<'_>) -> Vec<OtherProtocol> {
        use OtherProtocol::*;
        if !frontend.has_all_protocols() {
            return Vec::new();
        }
        let family = IpFamily::of(frontend.ip);
        let is_admitted = |protocol: &OtherProtocol| {
            self.for_clients(frontend).any(|rule| admits_all_of(rule, protocol.in_firewall(family), None))
        };
        [Icmp, Sctp, Esp, Ah, Gre].into_iter().filter(is_admitted).collect()
    }

    /// Fails with the reason why no one set of keys says it.
    pub(super) fn admission(&self, served: &[Served<'_>]) -> Result<Admission<'a>, String> {
        let (mut replaced, mut by_family) = (BTreeMap::new(), BTreeMap::new());
        for Served { frontend, protocol, ports } in served {
            let family = IpFamily::of(frontend.ip);
            let others =
                self.other_protocols(frontend).into_iter().map(|other| (other.in_firewall(family), None));
            for (protocol, ports) in ports.iter().map(|ports| (protocol.as_str(), Some(*ports))).chain(others)
            {
                let mut sources = Sources::default();
                for rule in self.for_clients(frontend).filter(|rule| admits_all_of(rule, protocol, ports)) {
                    sources.add(rule);
                    replaced.insert(&rule.link, rule);
                }
                if *by_family.entry(family).or_insert_with(|| sources.clone()) != sources {
                    return Err("its ports do not all admit the same clients".into());
                }
            }
        }
        let Some(&model) = replaced.values().next() else { return Err(self.why_none(served)) };
        let has_its_targets = |rule: &Firewall| {
            (&rule.target_tags, &rule.target_service_accounts)
                == (&model.target_tags, &model.target_service_accounts)
        };
        let differs = |rule: &&&Firewall| {
            !has_its_targets(rule) || rule.effective_priority() != model.effective_priority()
        };
        if let Some(other) = replaced.values().find(differs) {
            return Err(format!(
                "{} and {} differ in targets or priority",
                model.link.describe(),
                other.link.describe()
            ));
        }
        let mut sources = Sources::default();
        replaced.values().for_each(|rule| sources.add(rule));
        let has_tags = !sources.tags.is_empty() || !model.target_tags.is_empty();
        if has_tags && !(sources.accounts.is_empty() && model.target_service_accounts.is_empty()) {
            return Err("it admits by tag and by service account".into());
        }

        let probed = served.first().and_then(|served| served.frontend.check.effective_port());
        for rule in &self.own {
            let is_for_probes = !ingress::admits_clients(rule)
                && probed.is_some_and(|port| ingress::covers_port(rule, "tcp", port))
                && has_its_targets(rule);
            // Only lbaddr's own deny rules can be adopted.
            if is_for_probes || ingress::denies(rule) {
                replaced.insert(&rule.link, rule);
            }
        }
        Ok(Admission { sources, model, replaced: replaced.into_values().collect() })
    }

    fn why_none(&self, served: &[Served<'_>]) -> String {
        let has_a_port = |rule: &&&Firewall| {
            let mut ports =
                served.iter().flat_map(|one| one.ports.iter().map(|ports| (one.protocol, ports.first())));
            ports.any(|(protocol, port)| ingress::covers_port(rule, protocol.as_str(), port))
        };
        let wider = self
            .others
            .iter()
            .filter(|rule| !rule.disabled && ingress::admits_clients(rule))
            .filter(has_a_port);
        let names: Vec<String> = wider.map(|rule| rule.link.describe()).collect();
        if names.is_empty() {
            return "no firewall rule admits its clients".into();
        }
        format!("its clients get in only by rules that serve others too ({})", first_few(names.iter()))
    }
}

impl Sources {
    fn add(&mut self, rule: &Firewall) {
        self.ranges.extend(source_ranges(rule).filter(|range| !is_probe_range(*range)));
        self.tags.extend(rule.source_tags.iter().cloned());
        self.accounts.extend(rule.source_service_accounts.iter().cloned());
    }
}

fn admits_all_of(rule: &Firewall, protocol: &str, ports: Option<PortRange>) -> bool {
    let covers = |listed: &PortRange| {
        ports.is_some_and(|ports| listed.contains(ports.first()) && listed.contains(ports.last()))
    };
    let mut entries = rule.allowed.iter().filter(|entry| covers_protocol(entry, protocol));
    entries.any(|entry| entry.ports.is_empty() || entry.ports.iter().any(covers))
}
