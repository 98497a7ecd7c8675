//! Whether any connection could reach a balancer, now and once its plan is applied. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    change::{Changes, Purpose},
    desired::Desired,
};
use crate::{
    compute::{
        Firewall, ForwardingRule, Instance, Link, PortRange, Subnetwork,
        ingress::{self, Packet, Verdict},
    },
    ilb::{
        Cut, Warning,
        observe::{Lookup, Owned, vm_beside},
        spec::{PortSet, Protocol, Spec},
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

/// An edit after which no connection could reach a balancer that serves now is a cut; otherwise that is a warning.
/// Only a plan that writes is worth a read, and what cannot be read is not checked.
pub(super) fn assess(
    changes: &mut Changes,
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    spec: &Spec,
    subnet: &Link,
    desired: &Desired<'_>,
) -> Option<Warning> {
    let why = match Exposure::after(owned, spec, subnet, desired) {
        // The other tool can add its groups only once the service is there.
        None if desired.backends.groups.are_unmanaged && !owned.is_built() && desired.routes.is_empty() => {
            return None;
        }
        None => "it has no backend VM".into(),
        Some(_) if changes.0.is_empty() => return None,
        Some(exposure) => exposure.obstacle(lookup)?,
    };
    let text = format!("no connection could reach it: {why}");
    let is_refused_anyway = changes.any(|change| change.cuts.iter().any(|cut| cut.needs_consent));
    // Even a new balancer has something to cut, if its route takes traffic from another.
    if let Some(route) = changes.0.iter_mut().find(|change| change.purpose == Purpose::CreateRoute) {
        route.cuts.push(Cut::side_effect(
            format!("its route would take traffic, and {text}"),
            "correct that first",
        ));
        return None;
    }
    // A step that cuts something is the likeliest cause.
    if let Some(change) = changes.0.iter_mut().min_by_key(|change| change.cuts.is_empty())
        && !is_refused_anyway
        && Exposure::now(lookup, owned).is_some_and(|exposure| exposure.obstacle(lookup).is_none())
    {
        change.cuts.push(Cut::side_effect(text, "correct that first"));
        return None;
    }
    Some(Warning(text))
}

impl Exposure {
    /// `None` if it has no forwarding rule, or no VM.
    fn now(lookup: &Lookup<'_>, owned: &Owned<'_>) -> Option<Self> {
        let rules = || owned.all::<ForwardingRule>();
        let network = rules().next()?.network.clone()?;
        let mut backends = BTreeSet::new();
        for group in owned.services().flat_map(|service| service.groups()) {
            if owned.owns(group) {
                backends.extend(owned.members(group).iter().map(|vm| vm_beside(group, vm)));
            } else if lookup.vm_links([group.clone()]).is_none_or(|vms| !vms.is_empty()) {
                backends.insert(group.clone());
            }
        }
        let ports = Protocol::ALL.map(|protocol| (protocol, PortSet::forwarded(rules(), protocol.as_str())));
        let ports = ports.into_iter().filter(|(_, ports)| !ports.is_empty());
        (!backends.is_empty()).then(|| Self {
            network,
            ips: BTreeSet::from_iter(rules().filter_map(|rule| rule.ip)).into_iter().collect(),
            ports: ports.map(|(protocol, ports)| (protocol, ports.ranges())).collect(),
            firewalls: owned.firewalls().cloned().collect(),
            replaced: owned.firewalls().map(|rule| rule.link.clone()).collect(),
            manages_firewall: false,
            backends,
        })
    }

    /// `None` if it will have no VM.
    fn after(owned: &Owned<'_>, spec: &Spec, subnet: &Link, desired: &Desired<'_>) -> Option<Self> {
        let snapshot = owned.snapshot;
        let backends = desired.backends.groups.serving(snapshot);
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

    /// Why no connection gets through, if that is known.
    fn obstacle(&self, lookup: &Lookup<'_>) -> Option<String> {
        let rules = self.rules(lookup)?;
        if !rules.iter().any(|rule| ingress::has_targets(rule)) {
            return self.obstacle_before(&rules, &[&Instance::new(self.backends.first()?.clone())]);
        }
        let links = lookup.vm_links(self.backends.iter().cloned())?;
        let vms = lookup.vms(links.iter().cloned()).filter(|vms| vms.len() == links.len())?;
        self.obstacle_before(&rules, &vms)
    }

    fn obstacle_before(&self, rules: &[&Firewall], vms: &[&Instance]) -> Option<String> {
        let mut denial = None;
        for packet in self.packets(rules) {
            for vm in vms {
                match ingress::verdict(rules, &packet, vm) {
                    Verdict::Admitted(_) => return None,
                    Verdict::Overridden(rule) => denial = Some(rule),
                    Verdict::NotAdmitted(_) => {}
                }
            }
        }
        let own = self.firewalls.iter().find(|rule| ingress::admits_clients(rule));
        Some(match (denial, own) {
            (Some(rule), _) => format!(
                "{} denies its clients, at priority {}; a lower `firewallPriority` comes before it",
                rule.link.describe(),
                rule.effective_priority()
            ),
            (None, Some(own)) if vms.iter().all(|vm| !ingress::covers_vm(own, vm)) => {
                let targets = listed(own.target_tags.iter().chain(&own.target_service_accounts));
                format!("none of its VMs is a target of its firewall rule, which is for {targets}")
            }
            (None, None) if self.manages_firewall => "`sourceRanges` has no range of its IP's family".into(),
            _ => "no firewall rule admits a client to its ports; firewall policies were not read".into(),
        })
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
