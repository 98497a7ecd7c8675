//! The way of the consumers, who come through a service attachment.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{Connection, Tracer, Vip, backends::Member, frontend::spelled};
use crate::{
    audit::{Remedy, nat_range, usable_ips},
    compute::{ConnectedEndpoint, ConnectionPreference, ConnectionStatus, ForwardingRule, ServiceAttachment},
    diagnosis::{Attachment, Check, Hop, NatSubnet, State},
    text::{first_few, listed},
};

const ADD_A_SUBNET: &str = "give the attachment another NAT subnet, which cuts nobody";

impl Tracer<'_> {
    pub(super) fn attachments(&self, vip: &Vip<'_>) -> Vec<Attachment> {
        let mut attachments = Vec::new();
        for rule in vip.rules.iter().filter(|rule| self.owns(&rule.link)) {
            for found in self.snapshot.referring::<ServiceAttachment>(rule) {
                let mut attachment = self.describe(found, rule);
                if self.question.client.is_none() {
                    attachment.checks = self.follow_consumers(vip, rule, &attachment);
                }
                attachments.push(attachment);
            }
        }
        attachments
    }

    fn describe(&self, found: &ServiceAttachment, rule: &ForwardingRule) -> Attachment {
        let nat_subnets: Vec<NatSubnet> = (found.nat_subnets.iter())
            .map(|subnet| NatSubnet { subnet: subnet.clone(), range: nat_range(self.snapshot, subnet, rule) })
            .collect();
        let capacity = |nat: &NatSubnet| {
            nat.range.filter(|range| range.addr().is_ipv4()).map(|range| usable_ips(&range))
        };
        Attachment {
            link: found.link.clone(),
            rule: rule.link.clone(),
            accepts_everyone: found.connection_preference == Some(ConnectionPreference::AcceptAutomatic),
            consumers: found.connected_endpoints.clone(),
            nat_ips_used: found.connected_endpoints.iter().map(nat_ips_of).sum(),
            nat_ips_limit: nat_subnets.iter().map(capacity).sum(),
            nat_subnets,
            checks: Vec::new(),
        }
    }

    fn follow_consumers(&self, vip: &Vip<'_>, rule: &ForwardingRule, attachment: &Attachment) -> Vec<Check> {
        let mut checks = vec![admission(attachment)];
        let (published, further): (Vec<_>, Vec<_>) = (self.connections(vip).into_iter())
            .partition(|connection| connection.rule().is_some_and(|taker| taker.link == rule.link));
        let further = further.iter().filter(|one| one.rule().is_some_and(|taker| self.owns(&taker.link)));
        let further: BTreeSet<String> = further.map(spelled).collect();
        if !further.is_empty() {
            let detail = format!(
                "it publishes only {}, so consumers do not reach {}",
                rule.link.describe(),
                listed(further)
            );
            checks.push(Check::new(Hop::Attachment, State::Warning, detail));
        }
        // With no VM, the hop `backends` has failed.
        let members = self.members_up(vip, rule);
        for NatSubnet { subnet, range } in attachment.nat_subnets.iter().filter(|_| !members.is_empty()) {
            checks.extend(match range {
                Some(range) => self.nat_range_on_any(&published, *range, &members),
                None => Some(Check::new(
                    Hop::Consumers,
                    State::Unknown,
                    format!("{} could not be read", subnet.describe()),
                )),
            });
        }
        checks
    }

    /// A port may be closed to consumers on purpose, so it is a failure only if every port is.
    fn nat_range_on_any(
        &self,
        connections: &[Connection<'_>],
        range: IpNet,
        members: &[Member<'_>],
    ) -> Option<Check> {
        let checks = connections.iter().map(|one| (one.is_wanted, self.consumers(one, range, members)));
        let (shut, open): (Vec<_>, Vec<_>) = checks.partition(|(_, check)| check.state == State::Failed);
        let Some((_, open)) = open.into_iter().next() else {
            return shut.into_iter().map(|(_, check)| check).min_by_key(|check| check.stops_traffic);
        };
        match shut.into_iter().find(|(is_wanted, _)| *is_wanted) {
            Some((_, shut)) => Some(Check { state: State::Warning, ..shut.stopping(false) }),
            None => Some(open),
        }
    }
}

/// Where the API does not tell them, it is one for the endpoint and one for each network that it reaches on to.
fn nat_ips_of(connected: &ConnectedEndpoint) -> u64 {
    match connected.nat_ips.len() {
        0 if connected.status == Some(ConnectionStatus::Accepted) => {
            1 + u64::from(connected.propagated_connection_count)
        }
        told => told as u64,
    }
}

fn admission(Attachment { consumers, nat_ips_used, nat_ips_limit, .. }: &Attachment) -> Check {
    let with = |status: ConnectionStatus| -> Vec<String> {
        let endpoints = consumers.iter().filter(|connected| connected.status.as_ref() == Some(&status));
        endpoints.map(|one| one.endpoint.as_ref().map_or("an endpoint".into(), ToString::to_string)).collect()
    };
    let check = |state, detail: String| Check::new(Hop::Attachment, state, detail);
    let (stuck, waiting) = (with(ConnectionStatus::NeedsAttention), with(ConnectionStatus::Pending));
    if !stuck.is_empty() {
        let detail =
            format!("accepted and not served, as when no NAT IP is left: {}", first_few(stuck.iter()));
        return check(State::Failed, detail).with(Remedy::advice(ADD_A_SUBNET));
    }
    if nat_ips_limit.is_some_and(|limit| *nat_ips_used >= limit) {
        return check(State::Warning, "no NAT IP is left for another consumer".into())
            .with(Remedy::advice(ADD_A_SUBNET));
    }
    if !waiting.is_empty() {
        let detail = format!("not on the accept list, or over their limit: {}", first_few(waiting.iter()));
        return check(State::Warning, detail);
    }
    check(State::Ok, "no endpoint is waiting".into())
}
