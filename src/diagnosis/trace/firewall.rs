//! The hops at the firewall: that of the probes, and those of the client.

use std::{collections::BTreeSet, fmt};

use ipnet::IpNet;

use super::{Connection, Tracer, Vip, backends::Member, frontend::spelled, named};
use crate::{
    compute::{
        Firewall, HealthCheck, Instance, IpFamily, Link, PortRange, Subnetwork,
        ingress::{self, Packet, Sender, Source, Verdict, admits_clients, stand_ins},
    },
    diagnosis::{
        Check, Hop, State,
        reading::{everywhere, interface_with},
    },
    text::listed,
};

/// Traffic that the firewall is asked about.
pub(super) struct Traffic<'a> {
    pub vip: &'a Vip<'a>,
    pub hop: Hop,
    pub protocol: &'a str,
    pub ports: PortRange,
    /// Whether these very ports should be open.
    pub is_wanted: bool,
    pub senders: Vec<Sender<'a>>,
    network: &'a Link,
    rules: &'a [&'a Firewall],
}

/// Why the firewall keeps traffic from a VM.
#[derive(Clone, Copy)]
pub(super) enum Obstacle<'a> {
    Denied(&'a Firewall),
    /// The rule would admit it, but for this.
    Disabled(&'a Firewall),
    OtherTargets(&'a Firewall),
    OtherSources(&'a Firewall),
    NoRule,
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied(rule) => {
                write!(f, "{} denies it, at priority {}", rule.link.describe(), rule.effective_priority())
            }
            Self::Disabled(rule) => write!(f, "{} is disabled", rule.link.describe()),
            Self::OtherTargets(rule) => {
                let what = if rule.target_tags.is_empty() { "service account" } else { "tag" };
                let targets = listed(rule.target_tags.iter().chain(&rule.target_service_accounts));
                write!(f, "{} applies only to VMs with the {what} {targets}", rule.link.describe())
            }
            Self::OtherSources(rule) => {
                let ranges = ingress::source_ranges(rule).map(|range| range.to_string());
                let tags = rule.source_tags.iter().map(|tag| format!("the tag {tag}"));
                let sources = listed(ranges.chain(tags).chain(rule.source_service_accounts.iter().cloned()));
                write!(f, "{} admits only {sources}", rule.link.describe())
            }
            Self::NoRule => f.write_str("no firewall rule admits it"),
        }
    }
}

impl<'a> Traffic<'a> {
    fn packet(&self, source: Source<'a>) -> Packet<'a> {
        let Self { network, protocol, .. } = *self;
        Packet { network, source, destination: self.vip.ip, protocol, port: self.ports.first() }
    }

    /// One for each sender.
    pub(super) fn verdicts(&self, vm: &Instance) -> impl Iterator<Item = Verdict<'a>> {
        self.senders.iter().map(move |sender| ingress::verdict(self.rules, &self.packet(sender.source), vm))
    }

    /// Every probe and every consumer must get in, and of the stand-ins for clients any one.
    fn gets_into(&self, vm: &Instance) -> bool {
        let needed = if self.hop == Hop::Clients { 1 } else { self.senders.len() };
        self.admitting(vm).take(needed).count() == needed
    }

    fn admitting(&self, vm: &Instance) -> impl Iterator<Item = &'a Firewall> {
        self.verdicts(vm).filter_map(Verdict::admitting)
    }

    /// The ranges of the senders whom some rule is meant to admit to these VMs; or else that of the first sender.
    pub(super) fn meant_for(&self, vms: &[&Instance]) -> impl Iterator<Item = IpNet> {
        let is_meant = |sender: &&Sender<'a>| {
            let packet = self.packet(sender.source);
            let mut allowing = self.for_port().filter(|rule| admits_clients(rule));
            allowing.any(|rule| vms.iter().any(|vm| ingress::matches(rule, &packet, vm)))
        };
        let mut meant: Vec<_> = self.senders.iter().filter(is_meant).collect();
        if meant.is_empty() {
            meant.extend(self.senders.first());
        }
        meant.into_iter().filter_map(|sender| sender.range)
    }

    fn for_port(&self) -> impl Iterator<Item = &'a Firewall> {
        self.rules
            .iter()
            .copied()
            .filter(|rule| ingress::covers_port(rule, self.protocol, self.ports.first()))
    }

    fn obstacle(&self, vm: &Instance, is_own: impl Fn(&Firewall) -> bool) -> Obstacle<'a> {
        let is_for_it = |rule: &&Firewall| match self.hop {
            Hop::Probes => !ingress::denies(rule),
            _ => admits_clients(rule),
        };
        let mut allowing: Vec<&Firewall> = self.for_port().filter(is_for_it).collect();
        allowing
            .sort_by_key(|rule| (!is_own(rule), rule.destination_ranges.is_empty(), admits_clients(rule)));
        let shut_out = self.senders.iter().zip(self.verdicts(vm));
        let shut_out: Vec<_> = shut_out.filter(|(_, verdict)| verdict.admitting().is_none()).collect();
        if let Some((_, Verdict::Overridden(denial))) =
            shut_out.iter().find(|(_, verdict)| matches!(verdict, Verdict::Overridden(_)))
        {
            return Obstacle::Denied(denial);
        }
        let nearly = |rule: &&'a Firewall| {
            let has_source = shut_out.iter().any(|(sender, _)| ingress::covers_source(rule, sender.source));
            match (rule.disabled, ingress::covers_vm(rule, vm), has_source) {
                (true, _, true) => Some(Obstacle::Disabled(rule)),
                (false, false, true) => Some(Obstacle::OtherTargets(rule)),
                (false, true, false) if self.hop != Hop::Probes => Some(Obstacle::OtherSources(rule)),
                _ => None,
            }
        };
        let denial = || shut_out.iter().find_map(|(_, verdict)| verdict.denial()).map(Obstacle::Denied);
        allowing.iter().find_map(nearly).or_else(denial).unwrap_or(Obstacle::NoRule)
    }

    /// `None` if that depends on the tags or the account of a VM that could not be read.
    fn vms<'m>(&self, members: &[Member<'m>]) -> Option<Vec<(&'m Link, Instance)>> {
        let has_targets = self.for_port().any(ingress::has_targets);
        let unread = |link: &Link| (!has_targets).then(|| Instance::new(link.clone()));
        members
            .iter()
            .map(|member| Some((member.link, member.vm.cloned().or_else(|| unread(member.link))?)))
            .collect()
    }
}

pub(super) fn shuts_out_clients(check: &Check) -> bool {
    matches!(check.hop, Hop::Egress | Hop::Clients) && check.stops_traffic
}

const RULES_UNREAD: &str = "the firewall rules could not be read";
const VMS_UNREAD: &str = "it depends on the tags or service accounts of VMs that could not be read";

impl<'a> Tracer<'a> {
    /// Also returns the VMs that the probes do not reach.
    pub(super) fn probes<'m>(
        &self,
        vip: &Vip<'_>,
        check: Option<&HealthCheck>,
        members: &[Member<'m>],
    ) -> (Check, BTreeSet<&'m Link>) {
        let unknown = |detail| (Check::new(Hop::Probes, State::Unknown, detail), BTreeSet::new());
        let Some(port) = check.and_then(HealthCheck::effective_port) else {
            return unknown("the health check's port is not known");
        };
        let (Some(network), Some(rules)) = (vip.network, &vip.firewalls) else {
            return unknown(RULES_UNREAD);
        };
        let senders = stand_ins(rules, ingress::probe_range(IpFamily::of(vip.ip)));
        let (hop, ports, senders) = (Hop::Probes, port.into(), senders.into_iter().collect());
        let traffic = Traffic { vip, hop, protocol: "tcp", ports, is_wanted: true, senders, network, rules };
        let Some(vms) = traffic.vms(members) else { return unknown(VMS_UNREAD) };
        let shut: Vec<_> = vms.iter().filter(|(_, vm)| !traffic.gets_into(vm)).collect();
        let subject = format!("the probes of TCP port {port}");
        let check = match shut.is_empty() {
            true => admitted(&traffic, &vms, &subject),
            false => self.refused(&traffic, &shut, &subject),
        };
        (check, shut.iter().map(|(link, _)| *link).collect())
    }

    /// Also returns those of `serving` that the client reaches.
    pub(super) fn clients(
        &self,
        connection: &Connection<'_>,
        serving: &[Member<'_>],
        members: &[Member<'_>],
    ) -> (Check, Vec<Link>) {
        let Connection { vip, ports, is_wanted, .. } = *connection;
        let unknown = |detail| {
            (
                Check::new(Hop::Clients, State::Unknown, detail),
                serving.iter().map(|one| one.link.clone()).collect(),
            )
        };
        let (Some(network), Some(rules)) = (vip.network, &vip.firewalls) else {
            return unknown(RULES_UNREAD);
        };
        let (hop, protocol) = (Hop::Clients, connection.protocol.as_str());
        let mut traffic =
            Traffic { vip, hop, protocol, ports, is_wanted, senders: Vec::new(), network, rules };
        traffic.senders = self.senders(&traffic);
        let Some(vms) = traffic.vms(members) else { return unknown(VMS_UNREAD) };

        let serving_links: BTreeSet<&Link> = serving.iter().map(|member| member.link).collect();
        let shut = vms.iter().filter(|(_, vm)| !traffic.gets_into(vm));
        let (shut, standing_by): (Vec<_>, Vec<_>) = shut.partition(|(link, _)| serving_links.contains(link));
        let names_vms =
            |rule: &Firewall| !rule.source_tags.is_empty() || !rule.source_service_accounts.is_empty();
        let is_client_unread = self.question.client.is_some() && self.all_vms().is_none();
        if is_client_unread && traffic.for_port().any(names_vms) {
            return unknown(VMS_UNREAD);
        }
        let subject = match (self.question.client, is_wanted) {
            (Some(client), true) => client.to_string(),
            (Some(client), false) if shut.len() == serving.len() => format!("{client} on any port"),
            (None, false) if shut.len() == serving.len() => "clients on any port".into(),
            (Some(client), false) => client.to_string(),
            (None, _) => "clients".into(),
        };
        let check = match (shut.is_empty(), standing_by.is_empty()) {
            (false, _) => self.refused(&traffic, &shut, &subject).stopping(shut.len() == serving.len()),
            (true, false) => {
                Check { state: State::Warning, ..self.refused(&traffic, &standing_by, &subject) }
            }
            (true, true) => {
                self.partly_denied(&traffic, &vms).unwrap_or_else(|| admitted(&traffic, &vms, &subject))
            }
        };
        let reached = serving_links.into_iter().filter(|link| shut.iter().all(|(shut, _)| shut != link));
        (check, reached.cloned().collect())
    }

    /// Whether every IP of a NAT range gets into all of `members`.
    pub(super) fn consumers(
        &self,
        connection: &Connection<'_>,
        range: IpNet,
        members: &[Member<'_>],
    ) -> Check {
        let Connection { vip, ports, is_wanted, .. } = *connection;
        let (hop, protocol) = (Hop::Consumers, connection.protocol.as_str());
        let (Some(network), Some(rules)) = (vip.network, &vip.firewalls) else {
            return Check::new(hop, State::Unknown, RULES_UNREAD);
        };
        let senders = stand_ins(rules, range).collect();
        let traffic = Traffic { vip, hop, protocol, ports, is_wanted, senders, network, rules };
        let Some(vms) = traffic.vms(members) else { return Check::new(hop, State::Unknown, VMS_UNREAD) };
        let shut: Vec<_> = vms.iter().filter(|(_, vm)| !traffic.gets_into(vm)).collect();
        let subject = format!("the consumers from {range}");
        if shut.is_empty() {
            return admitted(&traffic, &vms, &subject);
        }
        let subject = if is_wanted { format!("{subject} on {}", spelled(connection)) } else { subject };
        self.refused(&traffic, &shut, &subject).stopping(shut.len() == vms.len())
    }

    pub(super) fn client_vm(&self, vip: &Vip<'_>) -> Option<&'a Instance> {
        let ip = self.question.client?;
        let is_in_network =
            |vm: &&Instance| interface_with(vm, ip).is_some_and(|nic| nic.network.as_ref() == vip.network);
        self.all_vms()?.find(is_in_network)
    }

    /// Those of every region, which are read only if a client was named.
    fn all_vms(&self) -> Option<impl Iterator<Item = &'a Instance> + use<'a>> {
        everywhere(self.snapshot, self.snapshot.region.project())
    }

    /// Only a client that is a VM of the network is subject to its egress rules.
    pub(super) fn egress(&self, connection: &Connection<'_>) -> Option<Check> {
        let Connection { vip, protocol, ports, .. } = connection;
        vip.firewalls.as_ref()?;
        let (vm, source) = (self.client_vm(vip)?, self.question.client?.into());
        let (protocol, port) = (protocol.as_str(), ports.first());
        let packet = Packet { network: vip.network?, source, destination: vip.ip, protocol, port };
        let name = vm.link.describe();
        let Some(denial) = ingress::egress_denial(vip.egress.iter().copied(), &packet, vm) else {
            return Some(Check::new(
                Hop::Egress,
                State::Ok,
                format!("no firewall rule keeps {name} from sending it"),
            ));
        };
        let detail = format!("{name} may not send it: {}", Obstacle::Denied(denial));
        Some(
            Check::new(Hop::Egress, State::Failed, detail)
                .stopping(true)
                .with(self.let_out(connection, source.ip, denial)),
        )
    }

    /// The client that was named; or else stand-ins for those whom the rules for this port are meant to admit.
    fn senders<'t>(&'t self, traffic: &Traffic<'t>) -> Vec<Sender<'t>> {
        let vip = traffic.vip;
        if let Some(ip) = self.question.client {
            let source = self.client_vm(vip).map_or(ip.into(), |vm| Source::vm(ip, vm));
            return vec![Sender { source, range: Some(ip.into()) }];
        }
        let subnet = vip.subnet.and_then(|link| self.snapshot.get::<Subnetwork>(link));
        let mut senders =
            ingress::likely_clients(traffic.rules, vip.ip, traffic.protocol, traffic.ports.first());
        senders[0].range = subnet.and_then(|subnet| subnet.internal_range(IpFamily::of(vip.ip)));
        senders
    }

    fn refused(&self, traffic: &Traffic<'_>, shut: &[&(&Link, Instance)], subject: &str) -> Check {
        let obstacle = traffic.obstacle(&shut[0].1, |rule| self.owns(&rule.link));
        let (links, vms): (Vec<&Link>, Vec<&Instance>) = shut.iter().map(|(link, vm)| (*link, vm)).unzip();
        let detail = format!("the firewall does not admit {subject} to {}: {obstacle}", named(links));
        Check::new(traffic.hop, State::Failed, detail).with(self.admit(traffic, obstacle, &vms))
    }

    /// With no client named, a denial of some of those who would be admitted may or may not be meant.
    fn partly_denied(&self, traffic: &Traffic<'_>, vms: &[(&Link, Instance)]) -> Option<Check> {
        let (None, Some((_, vm))) = (self.question.client, vms.first()) else { return None };
        let ranges = traffic.admitting(vm).flat_map(ingress::source_ranges);
        let mut senders = ranges.flat_map(|range| stand_ins(traffic.rules, range));
        let denial = senders.find_map(|sender| {
            ingress::verdict(traffic.rules, &traffic.packet(sender.source), vm).denial()
        })?;
        let sources = listed(ingress::source_ranges(denial));
        let detail = format!("some clients are admitted, but {} denies {sources}", denial.link.describe());
        Some(Check::new(Hop::Clients, State::Warning, detail))
    }
}

fn admitted(traffic: &Traffic<'_>, vms: &[(&Link, Instance)], subject: &str) -> Check {
    let rules: BTreeSet<&Link> =
        vms.iter().flat_map(|(_, vm)| traffic.admitting(vm)).map(|rule| &rule.link).collect();
    let verb = if rules.len() == 1 { "admits" } else { "admit" };
    Check::new(traffic.hop, State::Ok, format!("{} {verb} {subject}", named(rules)))
}
