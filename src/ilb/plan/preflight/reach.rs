//! Whether any connection could reach a balancer once its plan is applied. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    compute::{
        Firewall, Instance, Link, PortRange, Resource, Subnetwork,
        ingress::{self, Packet},
    },
    ilb::{
        Warning,
        observe::Owned,
        plan::{desired::Desired, step::Plan},
        spec::{Protocol, Spec},
    },
    text::listed,
};

/// What decides it, of all that a plan brings about.
#[derive(Clone, Debug)]
pub(crate) struct Exposure {
    pub(super) network: Link,
    /// The start of the subnet stands for an IP that the cloud has yet to pick.
    ips: Vec<IpAddr>,
    /// No ports means all.
    ports: Vec<(Protocol, Vec<PortRange>)>,
    /// Its own firewall rules, and the links of those that they replace.
    firewalls: Vec<Firewall>,
    replaced: Vec<Link>,
    manages_firewall: bool,
    /// VMs, and the user's groups.
    pub(super) backends: BTreeSet<Link>,
}

/// Warns of a balancer with no VM at all. For any other, a plan that writes keeps what the check needs.
pub(crate) fn prepare(plan: &mut Plan, owned: &Owned<'_>, spec: &Spec, subnet: &Link, desired: &Desired<'_>) {
    // Nobody reads the warnings of a controller's plans.
    if owned.identity.service.as_str() == owned.identity.name.as_str() {
        match Exposure::new(owned, spec, subnet, desired) {
            Some(exposure) => plan.exposure = (!plan.is_empty()).then(|| Box::new(exposure)),
            None => plan.warnings.push(unreachable("it has no backend VM")),
        }
    }
}

impl Exposure {
    fn new(owned: &Owned<'_>, spec: &Spec, subnet: &Link, desired: &Desired<'_>) -> Option<Self> {
        let (snapshot, groups) = (owned.snapshot, &desired.backends.groups);
        let may_have_vms = |group: &&Link| match snapshot.resource(group) {
            Some(Resource::EndpointGroup(group)) => group.size > 0,
            Some(Resource::InstanceGroup(group)) => group.size > 0,
            _ => true,
        };
        let named = groups.named.iter().filter(may_have_vms).cloned();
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
    pub(super) fn rules<'a>(&'a self, existing: &'a [Firewall]) -> Vec<&'a Firewall> {
        let others = existing.iter().filter(|rule| !self.replaced.contains(&rule.link));
        let applies = |rule: &&Firewall| {
            self.ips.iter().any(|ip| ingress::covers_destination(rule, &self.network, *ip))
        };
        self.firewalls.iter().chain(others).filter(applies).collect()
    }

    pub(super) fn warning(&self, rules: &[&Firewall], vms: &[&Instance]) -> Option<Warning> {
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
