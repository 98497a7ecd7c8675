//! Follows connections through a load balancer, hop by hop. No I/O.

mod attachments;
mod backends;
mod firewall;
mod frontend;
mod ports;
mod remedy;
mod routes;

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr};

use super::{
    Check, Diagnosis, Error, Hop, Path, Question, State, Summary, Target,
    catalog::is_within,
    reading::{self, services},
};
use crate::{
    audit::{Commands, Origin, lost_referrers},
    compute::{
        Direction, Firewall, ForwardingRule, IpFamily, IpProtocol, Kind, Link, PortRange, Typed, ingress,
    },
    ilb::observe::{Need, Snapshot},
    text::listed,
};

const NEVER_SEEN: [&str; 3] = [
    "firewall policies of the network, its folders or its organization",
    "the client's routes",
    "whether a server listens on the VMs",
];

/// Follows connections through one load balancer.
pub(super) struct Tracer<'a> {
    snapshot: &'a Snapshot,
    summary: &'a Summary,
    question: &'a Question,
    commands: Commands<'a>,
}

/// One IP of the load balancer, and what applies to it.
struct Vip<'a> {
    ip: IpAddr,
    network: Option<&'a Link>,
    subnet: Option<&'a Link>,
    /// Everyone's forwarding rules on it.
    rules: Vec<&'a ForwardingRule>,
    /// The firewall rules that could apply to it, by name. `None` if they could not be listed.
    firewalls: Option<Vec<&'a Firewall>>,
    /// The network's egress rules, if a client was named.
    egress: Vec<&'a Firewall>,
}

/// Connections to a run of ports that no rule tells apart.
struct Connection<'a> {
    vip: &'a Vip<'a>,
    protocol: IpProtocol,
    ports: PortRange,
    /// Whether anything says that these ports should answer, and not only that they are forwarded.
    is_wanted: bool,
}

impl<'a> Tracer<'a> {
    pub(super) fn diagnose_all(
        snapshot: &Snapshot,
        balancers: Vec<Summary>,
        question: &Question,
        commands: Commands<'_>,
    ) -> Result<Vec<Diagnosis>, Error> {
        let mut tracers: Vec<_> =
            balancers.iter().map(|summary| Tracer { snapshot, summary, question, commands }).collect();
        // Of those that share an IP, the port says which is meant.
        if matches!(question.target, Target::Ip(_)) && tracers.iter().any(Tracer::takes_asked_port) {
            tracers.retain(Tracer::takes_asked_port);
        }
        tracers.iter().map(Tracer::diagnose).collect()
    }

    fn diagnose(&self) -> Result<Diagnosis, Error> {
        let vips = self.vips();
        let mut paths: Vec<Path> = vips.iter().flat_map(|vip| self.paths(vip)).collect();
        if vips.is_empty() {
            if let Some(client) = self.question.client
                && !self.summary.ips().is_empty()
            {
                let balancer = self.summary.balancer.name.clone();
                return Err(Error::OtherFamily { balancer, client: IpFamily::of(client) });
            }
            let (ports, reaches, hops) = (Vec::new(), Vec::new(), vec![self.no_ip()]);
            paths.push(Path { ip: None, protocol: IpProtocol::Tcp, ports, hops, reaches });
        }
        let services = services(self.snapshot, self.summary);
        let (backends, health_known) = self.health_of(&services);
        let failed_reads = reading::failures(self.snapshot).chain(self.dropped_ports(&paths));
        let mut diagnosis = Diagnosis {
            summary: self.summary.clone(),
            backends,
            health_known,
            dns_names: self.own_rules().filter_map(|rule| rule.service_name.clone()).collect(),
            paths,
            attachments: vips.iter().flat_map(|vip| self.attachments(vip)).collect(),
            routes: vips.iter().flat_map(|vip| self.routes(vip)).collect(),
            lost: self.lost(),
            cause: None,
            unseen: NEVER_SEEN.into_iter().map(String::from).chain(failed_reads).collect(),
        };
        let failures = diagnosis.checks().filter(|check| check.state == State::Failed);
        diagnosis.cause = failures.min_by_key(|check| !check.stops_traffic).cloned();
        Ok(diagnosis)
    }

    fn lost(&self) -> Vec<Check> {
        let identities = self.snapshot.identities(&self.summary.balancer.name);
        let own = identities
            .iter()
            .filter(|one| Origin::of(one) == self.summary.origin && self.question.client.is_none());
        let failure = |(kind, lost)| {
            let hop = if kind == Kind::Route { Hop::Route } else { Hop::Attachment };
            Check::new(hop, State::Failed, format!("it has no {lost}, though its record names one"))
                .stopping(true)
                .with(self.restore())
        };
        own.flat_map(|identity| lost_referrers(&self.snapshot.attributed_to(identity))).map(failure).collect()
    }

    fn own_rules(&self) -> impl Iterator<Item = &'a ForwardingRule> {
        self.summary.rules(self.snapshot)
    }

    fn owns(&self, link: &Link) -> bool {
        self.summary.balancer.parts.contains(link)
    }

    /// The IPs that the question is about.
    fn vips(&self) -> Vec<Vip<'a>> {
        let is_asked = |ip: &IpAddr| {
            !matches!(self.question.target, Target::Ip(asked) if !is_within(asked, *ip))
                && self.question.client.is_none_or(|client| client.is_ipv4() == ip.is_ipv4())
        };
        self.summary.ips().into_iter().filter(is_asked).map(|ip| self.vip(ip)).collect()
    }

    fn vip(&self, ip: IpAddr) -> Vip<'a> {
        let snapshot = self.snapshot;
        let rule = self.own_rules().find(|rule| rule.ip == Some(ip));
        let subnet = match rule {
            Some(rule) => rule.subnetwork.as_ref(),
            None => self.reservation_of(ip).and_then(|address| address.subnetwork.as_ref()),
        };
        let of_service = || services(snapshot, self.summary).iter().find_map(|one| one.network.as_ref());
        let network = rule.and_then(|rule| rule.network.as_ref()).or_else(of_service);
        let firewalls =
            network.filter(|network| snapshot.has_read(&Need::all(Kind::Firewall, network.project())));
        let firewalls = firewalls.map(|network| {
            let all = snapshot.resources().filter_map(Firewall::of);
            let mut rules: Vec<_> =
                all.filter(|rule| ingress::covers_destination(rule, network, ip)).collect();
            rules.sort_by_key(|rule| &rule.link);
            rules
        });
        let rules = snapshot.with_ip::<ForwardingRule>(ip).filter(|rule| rule.subnetwork.as_ref() == subnet);
        let mut egress = Vec::new();
        if self.question.client.is_some() {
            let all = snapshot.resources().filter_map(Firewall::of);
            egress.extend(all.filter(|rule| rule.direction == Direction::Egress));
        }
        Vip { ip, network, subnet, rules: rules.collect(), firewalls, egress }
    }

    fn paths(&self, vip: &Vip<'_>) -> Vec<Path> {
        let connections = self.connections(vip);
        let followed = connections.iter().map(|connection| (connection, self.follow(connection)));
        let (wanted, forwarded): (Vec<_>, Vec<_>) =
            followed.partition(|(connection, _)| connection.is_wanted);
        let mut kept: Vec<Path> = wanted.into_iter().map(|(_, path)| path).collect();

        // Of the ports that a rule forwards along with all others, any that the firewall admits will do.
        let rule_of = |connection: &Connection<'_>| connection.rule().map(|rule| rule.link.clone());
        for rule in forwarded.iter().map(|(connection, _)| rule_of(connection)).collect::<BTreeSet<_>>() {
            let of_rule = || forwarded.iter().filter(|(connection, _)| rule_of(connection) == rule);
            let is_open = |path: &Path| !path.hops.iter().any(firewall::shuts_out_clients);
            let before = kept.len();
            kept.extend(of_rule().map(|(_, path)| path).filter(|path| is_open(path)).cloned());
            if kept.len() == before {
                let widest = of_rule().min_by_key(|(one, _)| {
                    (one.protocol.clone(), Reverse(one.ports.last() - one.ports.first()))
                });
                kept.extend(widest.map(|(_, path)| Path { ports: Vec::new(), ..path.clone() }));
            }
        }
        merged(kept)
    }

    fn follow(&self, connection: &Connection<'_>) -> Path {
        let mut hops = vec![self.reservation(connection.vip), self.rule(connection)];
        let mut reaches = Vec::new();
        if let Some(rule) = connection.rule().filter(|rule| self.owns(&rule.link)) {
            let mut behind = Vec::new();
            reaches = self.through_service(connection, rule, &mut behind);
            match self.calling_backend(connection.vip, rule) {
                Some(client) => {
                    hops.extend(answered_by(client, behind));
                    reaches = vec![client.clone()];
                }
                None => {
                    hops.extend(self.egress(connection));
                    hops.extend(self.region(connection.vip, rule));
                    hops.extend(behind);
                }
            }
        }
        if hops.iter().any(|check| check.stops_traffic) {
            reaches.clear();
        }
        let (ip, protocol) = (Some(connection.vip.ip), connection.protocol.clone());
        Path { ip, protocol, ports: vec![connection.ports], hops, reaches }
    }
}

/// The hops behind the rule, for a connection that never leaves its VM. What fails there stops only other clients.
fn answered_by(backend: &Link, mut hops: Vec<Check>) -> impl Iterator<Item = Check> {
    hops.retain(|check| check.hop != Hop::Clients);
    let detail = format!(
        "{} is a backend, so it answers its own connections, healthy or not; try from another VM",
        backend.describe()
    );
    hops.push(Check::new(Hop::Clients, State::Warning, detail));
    hops.into_iter().map(|check| check.stopping(false))
}

/// Joins the paths that differ only in their ports.
fn merged(paths: Vec<Path>) -> Vec<Path> {
    let mut merged: Vec<Path> = Vec::new();
    for path in paths {
        let is_alike = |other: &&mut Path| {
            (&other.protocol, &other.hops, &other.reaches) == (&path.protocol, &path.hops, &path.reaches)
        };
        match merged.iter_mut().find(is_alike) {
            Some(alike) => alike.ports.extend(path.ports),
            None => merged.push(path),
        }
    }
    for path in &mut merged {
        path.ports.sort_unstable();
        path.ports.dedup_by(|next, run| {
            let follows = run.last().checked_add(1) == Some(next.first());
            if follows && let Some(joined) = PortRange::new(run.first(), next.last()) {
                *run = joined;
            }
            follows
        });
    }
    merged
}

impl Check {
    fn stopping(self, stops_traffic: bool) -> Self {
        Self { stops_traffic, ..self }
    }
}

/// Names a few resources, and counts the rest.
fn named<'l>(vms: impl IntoIterator<Item = &'l Link>) -> String {
    const SHOWN: usize = 3;
    let vms: Vec<&Link> = vms.into_iter().collect();
    let shown = listed(vms.iter().take(SHOWN).map(|vm| vm.describe()));
    if vms.len() > SHOWN { format!("{shown} and {} more", vms.len() - SHOWN) } else { shown }
}
