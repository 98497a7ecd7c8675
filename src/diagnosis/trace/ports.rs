//! Which connections to follow, and the forwarding rule that takes each.

use std::collections::BTreeMap;

use super::{Connection, Tracer, Vip};
use crate::{
    compute::{Firewall, ForwardingRule, IpProtocol, PortRange, ingress},
    diagnosis::Path,
    ilb::model::protocol_of,
    text::listed,
};

/// The ports that should answer, by protocol. `None` stands for a protocol's every port.
type Wanted = BTreeMap<IpProtocol, Vec<Option<PortRange>>>;

impl<'a> Connection<'a> {
    /// A rule for the protocol goes before one for all protocols.
    pub(super) fn rule(&self) -> Option<&'a ForwardingRule> {
        let port = self.ports.first();
        let has_port =
            |rule: &ForwardingRule| rule.all_ports || rule.ports.iter().any(|run| run.contains(port));
        let with = |protocol: &IpProtocol| {
            self.vip.rules.iter().copied().find(|rule| protocol_of(rule) == *protocol && has_port(rule))
        };
        with(&self.protocol).or_else(|| with(&IpProtocol::L3Default))
    }
}

impl Tracer<'_> {
    pub(super) fn takes_asked_port(&self) -> bool {
        let takes = |vip: &Vip<'_>| {
            self.connections(vip).iter().filter_map(Connection::rule).any(|rule| self.owns(&rule.link))
        };
        self.question.port.is_some() && self.vips().iter().any(takes)
    }

    /// Says which ports are forwarded but were not followed, if any.
    pub(super) fn dropped_ports(&self, paths: &[Path]) -> Option<String> {
        let followed = |rule: &ForwardingRule, port: &PortRange| {
            let mut paths = paths.iter().filter(|path| path.protocol == protocol_of(rule));
            paths.any(|path| path.ports.iter().any(|run| run.overlaps(*port)))
        };
        let rules = self.own_rules().filter(|rule| paths.iter().any(|path| path.ip == rule.ip));
        let dropped = rules.flat_map(|rule| {
            let ports = rule.ports.iter().filter(move |port| !followed(rule, port));
            ports.map(|port| format!("{} {port}", protocol_of(rule)))
        });
        let dropped = listed(dropped);
        (self.question.port.is_none() && !dropped.is_empty()).then(|| {
            format!("{dropped}, which its own firewall rule leaves out as it does a dropped port; name a port to follow it")
        })
    }

    /// There is at least one.
    pub(super) fn connections<'v>(&self, vip: &'v Vip<'v>) -> Vec<Connection<'v>> {
        let mut connections = Vec::new();
        for (protocol, wanted) in self.wanted(vip) {
            let of_rules = vip.rules.iter().flat_map(|rule| &rule.ports);
            let entries =
                vip.firewalls.iter().flatten().chain(&vip.egress).flat_map(|rule| ingress::entries(rule));
            let of_firewalls = entries
                .filter(|entry| ingress::covers_protocol(entry, protocol.as_str()))
                .flat_map(|entry| &entry.ports);
            let runs =
                ingress::port_runs(of_rules.chain(of_firewalls).chain(wanted.iter().flatten()).copied());
            let runs = runs.into_iter().map(|ports| {
                let is_wanted = wanted.iter().flatten().any(|wanted| wanted.overlaps(ports));
                Connection { vip, protocol: protocol.clone(), ports, is_wanted }
            });
            let (named, mut rest): (Vec<_>, Vec<_>) = runs.partition(|run| run.is_wanted);
            // Others on a shared IP may take some ports of a rule for all protocols.
            let is_own = |run: &Connection<'_>| run.rule().is_none_or(|rule| self.owns(&rule.link));
            if !wanted.contains(&None) {
                rest.clear();
            } else if rest.iter().any(is_own) {
                rest.retain(is_own);
            }
            connections.extend(named.into_iter().chain(rest));
        }
        connections
    }

    /// No spec is at hand, so the load balancer's own rules of both kinds tell.
    fn wanted(&self, vip: &Vip<'_>) -> Wanted {
        if let Some(port) = self.question.port {
            return [(port.protocol().in_api(), vec![port.range()])].into();
        }
        let mut wanted = Wanted::new();
        let for_clients =
            || vip.firewalls.iter().flatten().copied().filter(|rule| ingress::admits_clients(rule));
        let own: Vec<&Firewall> = for_clients().filter(|rule| self.owns(&rule.link)).collect();
        for entry in own.iter().flat_map(|rule| &rule.allowed) {
            let ports: Vec<_> = if entry.ports.is_empty() {
                vec![None]
            } else {
                entry.ports.iter().copied().map(Some).collect()
            };
            for protocol in protocols(&entry.protocol) {
                wanted.entry(protocol).or_default().extend(ports.clone());
            }
        }
        let admitted = wanted.clone();
        // A port that `forwarding: additive` has dropped stays in its rule for as long as another is wanted.
        let is_in_use = |rule: &ForwardingRule| {
            let mut admitted = admitted.get(&protocol_of(rule)).into_iter().flatten().flatten();
            admitted.any(|open| rule.ports.iter().any(|port| port.overlaps(*open)))
        };
        for rule in vip.rules.iter().filter(|rule| self.owns(&rule.link)) {
            match protocol_of(rule) {
                IpProtocol::L3Default if !admitted.is_empty() => {}
                IpProtocol::L3Default => {
                    let named = for_clients().flat_map(|rule| &rule.allowed).map(|entry| &*entry.protocol);
                    for protocol in named.chain(["all"]).flat_map(protocols) {
                        wanted.entry(protocol).or_default().push(None);
                    }
                }
                protocol if rule.all_ports => drop(wanted.entry(protocol).or_insert(vec![None])),
                _ if is_in_use(rule) => {}
                protocol => wanted.entry(protocol).or_default().extend(rule.ports.iter().copied().map(Some)),
            }
        }
        wanted.retain(|_, ports| !ports.is_empty());
        if wanted.is_empty() { [(IpProtocol::Tcp, vec![None])].into() } else { wanted }
    }
}

/// The protocols to follow for one that a firewall rule names.
fn protocols(spelled: &str) -> Vec<IpProtocol> {
    match ingress::protocol_name(spelled).to_ascii_uppercase().as_str() {
        "ALL" => vec![IpProtocol::Tcp, IpProtocol::Udp],
        protocol => vec![protocol.into()],
    }
}
