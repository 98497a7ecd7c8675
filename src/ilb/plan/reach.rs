//! Whether any connection could reach a balancer once its plan is applied. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use super::{desired::Desired, health_gate::may_have_vms};
use crate::{
    compute::{
        Firewall, Instance, Link, PortRange, Subnetwork,
        ingress::{self, Packet},
    },
    ilb::{
        Warning,
        observe::{Lookup, Owned},
        spec::{Protocol, Spec},
    },
    text::listed,
};

/// What decides it, of all that a plan brings about.
struct Exposure {
    network: Link,
    /// The start of the subnet stands for an IP that the cloud has yet to pick.
    ips: Vec<IpAddr>,
    /// No ports means all.
    ports: Vec<(Protocol, Vec<PortRange>)>,
    /// Its own firewall rules, and the links of those that they replace.
    firewalls: Vec<Firewall>,
    replaced: Vec<Link>,
    manages_firewall: bool,
    /// VMs, and the user's groups.
    backends: BTreeSet<Link>,
}

/// Says why no connection could reach the balancer. Only a plan that `writes` is worth a read, and what cannot be read
/// is not checked.
pub(super) fn unreachable_after(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    subnet: &Link,
    desired: &Desired<'_>,
    writes: bool,
) -> Option<Warning> {
    let Some(exposure) = Exposure::new(owned, spec, subnet, desired) else {
        return Some(unreachable("it has no backend VM"));
    };
    if !writes {
        return None;
    }
    let rules = exposure.rules(lookup)?;
    if !rules.iter().any(|rule| ingress::has_targets(rule)) {
        return exposure.warning(&rules, &[&Instance::new(exposure.backends.first()?.clone())]);
    }
    let links = lookup.vm_links(exposure.backends.iter().cloned())?;
    let vms = lookup.vms(links.iter().cloned()).filter(|vms| vms.len() == links.len())?;
    exposure.warning(&rules, &vms)
}

impl Exposure {
    fn new(owned: &Owned<'_>, spec: &Spec, subnet: &Link, desired: &Desired<'_>) -> Option<Self> {
        let (snapshot, groups) = (owned.snapshot, &desired.backends.groups);
        let named = groups.named.iter().filter(|group| may_have_vms(owned, group)).cloned();
        let backends: BTreeSet<Link> = groups.vms(snapshot).chain(named).collect();
        if backends.is_empty() {
            return None;
        }
        let start = |family| Some(snapshot.get::<Subnetwork>(subnet)?.internal_range(family)?.network());
        let ips =
            desired.frontends.iter().filter_map(|front| front.address.ip.or_else(|| start(front.family)));
        Some(Self {
            network: desired.network.clone(),
            ips: ips.collect(),
            ports: spec.ports.protocols().map(|protocol| (protocol, spec.ports.of(protocol))).collect(),
            firewalls: desired.firewalls.iter().map(|wanted| wanted.rule.firewall.clone()).collect(),
            replaced: owned.firewalls().map(|rule| rule.link.clone()).collect(),
            manages_firewall: spec.manage_firewall,
            backends,
        })
    }

    /// The rules that will apply to its IPs, given those that the network has now.
    fn rules<'a>(&'a self, lookup: &Lookup<'a>) -> Option<Vec<&'a Firewall>> {
        let applies = |rule: &&Firewall| {
            self.ips.iter().any(|ip| ingress::covers_destination(rule, &self.network, *ip))
        };
        let mut rules: Vec<&Firewall> = self.firewalls.iter().filter(applies).collect();
        for ip in &self.ips {
            let existing = lookup.firewalls(&self.network, *ip)?;
            rules.extend(existing.into_iter().filter(|rule| !self.replaced.contains(&rule.link)));
        }
        Some(rules)
    }

    fn warning(&self, rules: &[&Firewall], vms: &[&Instance]) -> Option<Warning> {
        let mut denial = None;
        for packet in self.packets(rules) {
            for vm in vms {
                match ingress::deciding_rule(rules.iter().copied(), &packet, vm) {
                    Some(rule) if !ingress::denies(rule) => return None,
                    // A network may end in a rule that denies the rest, which is then not the cause.
                    Some(rule)
                        if rules
                            .iter()
                            .any(|other| !ingress::denies(other) && ingress::matches(other, &packet, vm)) =>
                    {
                        denial = Some(rule);
                    }
                    _ => {}
                }
            }
        }
        let own = self.firewalls.iter().find(|rule| ingress::admits_clients(rule));
        Some(unreachable(&match (denial, own) {
            (Some(rule), _) => format!(
                "{} denies its clients, at priority {}",
                rule.link.describe(),
                rule.effective_priority()
            ),
            (None, Some(own)) if vms.iter().all(|vm| !ingress::covers_vm(own, vm)) => {
                let targets = listed(own.target_tags.iter().chain(&own.target_service_accounts));
                format!("none of its VMs is a target of its firewall rule, which is for {targets}")
            }
            (None, None) if self.manages_firewall => "`sourceRanges` has no range of its IP's family".into(),
            _ => "no firewall rule admits a client to its ports; firewall policies were not read".into(),
        }))
    }

    /// One for each IP, run of ports and kind of client that the rules tell apart.
    fn packets<'a>(&'a self, rules: &'a [&'a Firewall]) -> impl Iterator<Item = Packet<'a>> {
        let ports = self.ports.iter().flat_map(move |(protocol, wanted)| {
            let named = rules.iter().flat_map(|rule| ingress::entries(rule)).flat_map(|entry| &entry.ports);
            let runs = ingress::port_runs(named.chain(wanted).copied()).into_iter();
            let runs = runs
                .filter(move |run| wanted.is_empty() || wanted.iter().any(|wanted| wanted.overlaps(*run)));
            runs.map(move |run| (protocol.as_str(), run.first()))
        });
        ports.flat_map(move |(protocol, port)| {
            self.ips.iter().flat_map(move |&destination| {
                let clients = ingress::likely_clients(rules, destination, protocol, port).into_iter();
                clients.map(move |client| Packet {
                    network: &self.network,
                    source: client.source,
                    destination,
                    protocol,
                    port,
                })
            })
        })
    }
}

fn unreachable(why: &str) -> Warning {
    Warning(format!("no connection could reach it: {why}"))
}
