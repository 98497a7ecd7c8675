//! Works out whom the firewall admits to a live load balancer, so that its entry admits nobody more. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::{grouping::Balancer, live::Frontend, surroundings::Surroundings};
use crate::{
    compute::{
        Allowed, Firewall, Instance, IpFamily, Link, PortRange,
        ingress::{
            covers_destination, covers_protocol, covers_vm, has_targets, is_probe_range, source_ranges,
        },
    },
    ilb::{OtherProtocol, Protocol, observe::kubernetes_service},
    text::listed,
};

/// The ports of one protocol that are in use behind one rule.
pub(super) struct Served<'a> {
    pub frontend: &'a Frontend<'a>,
    pub protocol: Protocol,
    pub ports: Vec<PortRange>,
}

/// That of the rules that lbaddr makes.
const OUR_PRIORITY: u16 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Sources {
    pub ranges: BTreeSet<IpNet>,
    pub tags: BTreeSet<String>,
    pub accounts: BTreeSet<String>,
}

/// What one entry's firewall keys can say.
pub(super) struct Admission<'a> {
    pub sources: Sources,
    /// The rule whose targets the entry takes.
    pub targets_of: &'a Firewall,
    /// The rules that it follows from, and that were not made for this balancer.
    pub wider: Vec<&'a Firewall>,
}

/// The firewall rules that bear on one load balancer.
pub(super) struct Firewalls<'a> {
    balancer: &'a Balancer<'a>,
    network: &'a Link,
    /// The rules that are switched on.
    rules: Vec<&'a Firewall>,
    /// `None` if they could not all be read.
    vms: Option<Vec<&'a Instance>>,
}

impl<'a> Firewalls<'a> {
    /// Fails with the reason why they are not known.
    pub(super) fn of(balancer: &'a Balancer<'a>, surroundings: &'a Surroundings) -> Result<Self, String> {
        let network = balancer.first().network().ok_or("its network is not known")?;
        let all = match surroundings.firewalls.get(network.project()) {
            Some(Err(cause)) => return Err(format!("the firewall rules cannot be listed: {cause}")),
            listed => listed.into_iter().flatten().flatten(),
        };
        let groups: Option<Vec<_>> =
            balancer.first().groups().map(|group| surroundings.members.get(group)).collect();
        let vms = groups.map(|groups| groups.into_iter().flatten().collect());
        Ok(Self { balancer, network, rules: all.filter(|rule| !rule.disabled).collect(), vms })
    }

    /// What the rules that were made for this balancer admit to the IP.
    fn own_entries(&self, frontend: &Frontend<'_>) -> Vec<&'a Allowed> {
        let own = self.admitting(frontend).filter(|rule| self.is_made_for(rule, frontend));
        own.flat_map(|rule| &rule.allowed).collect()
    }

    /// The ports that are in use behind a rule for all ports, if firewall rules made for it list them.
    pub(super) fn listed_ports(&self, frontend: &Frontend<'_>, protocol: Protocol) -> Option<Vec<PortRange>> {
        let own = self.own_entries(frontend);
        let entries: Vec<_> = own.iter().filter(|entry| covers_protocol(entry, protocol.as_str())).collect();
        let is_listed = if entries.is_empty() {
            frontend.has_all_protocols() && !own.is_empty()
        } else {
            entries.iter().all(|entry| !entry.ports.is_empty())
        };
        is_listed.then(|| entries.iter().flat_map(|entry| entry.ports.clone()).collect())
    }

    /// The protocols besides TCP and UDP that firewall rules made for it admit.
    pub(super) fn other_protocols(&self, frontend: &Frontend<'_>) -> Vec<OtherProtocol> {
        use OtherProtocol::*;
        let (own, family) = (self.own_entries(frontend), IpFamily::of(frontend.ip));
        let is_admitted = |protocol: &OtherProtocol| {
            own.iter().any(|entry| covers_protocol(entry, protocol.in_firewall(family)))
        };
        [Icmp, Sctp, Esp, Ah, Gre].into_iter().filter(is_admitted).collect()
    }

    /// Fails with the reason why no one set of keys says it.
    pub(super) fn admission(&self, served: &[Served<'_>]) -> Result<Admission<'a>, String> {
        let (mut rules, mut by_family): (Vec<&Firewall>, [Option<Sources>; 2]) = Default::default();
        for served @ Served { frontend, ports, .. } in served {
            for range in ports {
                let admitting = self.admitting_all_of(served, *range);
                self.check_denials(served, *range, &admitting)?;
                let mut sources = Sources::default();
                admitting.iter().for_each(|rule| sources.add(rule, frontend.ip));
                if *by_family[usize::from(frontend.ip.is_ipv6())].get_or_insert_with(|| sources.clone())
                    != sources
                {
                    return Err("its ports do not all admit the same clients".into());
                }
                rules.extend(admitting);
            }
        }
        rules.sort_unstable_by_key(|rule| &rule.link);
        rules.dedup_by_key(|rule| &rule.link);
        let mut sources = Sources::default();
        by_family.into_iter().flatten().for_each(|family| sources.merge(family));
        let targets_of = self.narrowest_targets(&rules)?;
        let has_tags = !sources.tags.is_empty() || !targets_of.target_tags.is_empty();
        if has_tags && !(sources.accounts.is_empty() && targets_of.target_service_accounts.is_empty()) {
            return Err("it admits by tag and by service account".into());
        }
        rules.retain(|rule| !self.is_made_for(rule, self.balancer.first()));
        Ok(Admission { sources, targets_of, wider: rules })
    }

    /// The rules that let some client reach the IP, on whichever port.
    fn admitting(&self, frontend: &Frontend<'_>) -> impl Iterator<Item = &'a Firewall> {
        self.rules.iter().copied().filter(move |rule| {
            let mut sources = Sources::default();
            sources.add(rule, frontend.ip);
            sources != Sources::default()
                && covers_destination(rule, self.network, frontend.ip)
                && (self.is_made_for(rule, frontend) || self.targets_every_vm(rule))
        })
    }

    /// Rules that were made for this balancer say what is meant, whatever wider ones the network has.
    fn admitting_all_of(
        &self,
        Served { frontend, protocol, .. }: &Served<'_>,
        ports: PortRange,
    ) -> Vec<&'a Firewall> {
        let covers = |listed: &PortRange| listed.contains(ports.first()) && listed.contains(ports.last());
        let admitting = self.admitting(frontend).filter(|rule| names_port(&rule.allowed, *protocol, covers));
        let (own, general): (Vec<_>, Vec<_>) = admitting.partition(|rule| self.is_made_for(rule, frontend));
        if own.is_empty() { general } else { own }
    }

    fn is_made_for(&self, rule: &Firewall, frontend: &Frontend<'_>) -> bool {
        let is_ours = |range: &IpNet| {
            let is_one_ip = range.prefix_len() >= range.max_prefix_len().min(96);
            is_one_ip && self.balancer.frontends.iter().any(|frontend| range.contains(&frontend.ip))
        };
        let service = frontend.kubernetes_service();
        (!rule.destination_ranges.is_empty() && rule.destination_ranges.iter().all(is_ours))
            || (service.is_some() && service == kubernetes_service(&rule.description))
    }

    fn targets_every_vm(&self, rule: &Firewall) -> bool {
        let has_all = |vms: &Vec<&Instance>| !vms.is_empty() && vms.iter().all(|vm| covers_vm(rule, vm));
        !has_targets(rule) || self.vms.as_ref().is_some_and(has_all)
    }

    /// Beside a denial, a rule of another priority may not admit the same clients.
    fn check_denials(
        &self,
        served: &Served<'_>,
        ports: PortRange,
        admitting: &[&Firewall],
    ) -> Result<(), String> {
        if admitting.iter().all(|rule| rule.effective_priority() == OUR_PRIORITY) {
            return Ok(());
        }
        let denial = self.rules.iter().find(|rule| {
            names_port(&rule.denied, served.protocol, |listed| listed.overlaps(ports))
                && covers_destination(rule, self.network, served.frontend.ip)
                && self
                    .vms
                    .as_ref()
                    .is_none_or(|vms| !has_targets(rule) || vms.iter().any(|vm| covers_vm(rule, vm)))
        });
        denial.map_or(Ok(()), |rule| {
            Err(format!("whom it admits depends on the priority of {}", rule.link.describe()))
        })
    }

    fn narrowest_targets(&self, rules: &[&'a Firewall]) -> Result<&'a Firewall, String> {
        let chosen = *rules
            .iter()
            .max_by_key(|rule| has_targets(rule))
            .ok_or("no firewall rule admits its clients")?;
        let is_like = |rule: &&Firewall| {
            rule.target_tags == chosen.target_tags
                && rule.target_service_accounts == chosen.target_service_accounts
        };
        if rules.iter().all(is_like) || rules.iter().all(|rule| self.targets_every_vm(rule)) {
            return Ok(chosen);
        }
        Err(format!("{} apply to different VMs", listed(rules.iter().map(|rule| Link::describe(&rule.link)))))
    }
}

impl Sources {
    /// Adds the clients that a rule admits.
    fn add(&mut self, rule: &Firewall, ip: IpAddr) {
        let is_client = |range: &IpNet| range.addr().is_ipv4() == ip.is_ipv4() && !is_probe_range(*range);
        self.ranges.extend(source_ranges(rule).filter(is_client));
        self.tags.extend(rule.source_tags.iter().cloned());
        self.accounts.extend(rule.source_service_accounts.iter().cloned());
    }

    fn merge(&mut self, other: Self) {
        self.ranges.extend(other.ranges);
        self.tags.extend(other.tags);
        self.accounts.extend(other.accounts);
    }
}

fn names_port(entries: &[Allowed], protocol: Protocol, fits: impl Fn(&PortRange) -> bool) -> bool {
    let mut entries = entries.iter().filter(|entry| covers_protocol(entry, protocol.as_str()));
    entries.any(|entry| entry.ports.is_empty() || entry.ports.iter().any(&fits))
}
