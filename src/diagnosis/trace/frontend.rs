//! The hops in front of the backend service: the reservation, the forwarding rule and the client's region.

use std::net::IpAddr;

use super::{Connection, Tracer, Vip};
use crate::{
    compute::{Address, ForwardingRule, Scope, Subnetwork},
    diagnosis::{
        Check, Hop, State,
        reading::{everywhere, subnet_has},
    },
    ilb::model::protocol_of,
    text::listed,
};

impl<'a> Tracer<'a> {
    pub(super) fn reservation_of(&self, ip: IpAddr) -> Option<&'a Address> {
        let snapshot = self.snapshot;
        let own = self.summary.balancer.addresses.iter().filter_map(|link| snapshot.get::<Address>(link));
        let under_rules = self.own_rules().filter_map(|rule| snapshot.reservation_of(rule));
        own.chain(under_rules).find(|address| address.ip == Some(ip))
    }

    pub(super) fn no_ip(&self) -> Check {
        let check = Check::new(Hop::Reservation, State::Failed, "it has no IP and no forwarding rule");
        check.stopping(true).with(self.restore())
    }

    pub(super) fn reservation(&self, vip: &Vip<'_>) -> Check {
        match self.reservation_of(vip.ip) {
            Some(address) => {
                Check::new(Hop::Reservation, State::Ok, format!("{} has the IP", address.link.describe()))
            }
            None => {
                let detail =
                    format!("{} has no reservation, so it is lost when its forwarding rule goes", vip.ip);
                Check::new(Hop::Reservation, State::Failed, detail).with(self.reserve(vip))
            }
        }
    }

    pub(super) fn rule(&self, connection: &Connection<'_>) -> Check {
        let (ip, asked) = (connection.vip.ip, spelled(connection));
        let own: Vec<_> = connection.vip.rules.iter().filter(|rule| self.owns(&rule.link)).collect();
        let failed = |detail| Check::new(Hop::Rule, State::Failed, detail).stopping(true);
        match connection.rule() {
            Some(rule) if self.owns(&rule.link) => {
                Check::new(Hop::Rule, State::Ok, format!("{} takes it", rule.link.describe()))
            }
            Some(rule) => {
                let detail =
                    format!("{asked} on {ip} goes to {}, of another load balancer", rule.link.describe());
                failed(detail).with(self.look_at(ip))
            }
            None if own.is_empty() => {
                failed(format!("no forwarding rule takes {asked} on {ip}; it serves nothing"))
                    .with(self.restore())
            }
            None => {
                let served = listed(own.iter().map(|rule| ports_of(rule)));
                let detail = format!("no forwarding rule takes {asked} on {ip}; its rules take {served}");
                failed(detail).with(self.add_port(connection, own[0]))
            }
        }
    }

    /// With no client named there is nothing to check.
    pub(super) fn region(&self, vip: &Vip<'_>, rule: &ForwardingRule) -> Option<Check> {
        let client = self.question.client?;
        let check = |state, detail| Some(Check::new(Hop::Region, state, detail));
        let here = self.snapshot.region.name();
        let has_client =
            |subnet: &&Subnetwork| subnet.network.as_ref() == vip.network && subnet_has(subnet, client);
        let subnet = vip.subnet.and_then(|own| everywhere(self.snapshot, own.project())?.find(has_client));
        match subnet.map(|subnet| subnet.link.scope()) {
            Some(Scope::Region(region)) if region == here => {
                check(State::Ok, format!("{client} is in {here} too"))
            }
            Some(Scope::Region(region)) if rule.allow_global_access => {
                check(State::Ok, format!("{client} is in {region}, and the rule has global access"))
            }
            Some(Scope::Region(region)) => {
                let detail =
                    format!("{client} is in {region}, and {} has no global access", rule.link.describe());
                Some(check(State::Failed, detail)?.stopping(true).with(self.allow_global_access(rule)))
            }
            _ => {
                let region = if rule.allow_global_access { String::new() } else { format!(" in {here}") };
                let detail = format!(
                    "{client} was not found in the primary range of any subnet of the network; if it is outside, it \
                     must come in by peering, VPN or Interconnect{region}"
                );
                check(State::Unknown, detail)
            }
        }
    }
}

/// As in `TCP port 80`.
pub(super) fn spelled(connection: &Connection<'_>) -> String {
    let Connection { protocol, ports, is_wanted, .. } = connection;
    match (is_wanted, ports.first() == ports.last()) {
        (false, _) => protocol.to_string(),
        (true, true) => format!("{protocol} port {ports}"),
        (true, false) => format!("{protocol} ports {ports}"),
    }
}

fn ports_of(rule: &ForwardingRule) -> String {
    let ports = if rule.all_ports { "all ports".into() } else { listed(&rule.ports).replace(',', "") };
    format!("{} {ports}", protocol_of(rule))
}
