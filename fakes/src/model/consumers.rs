//! The endpoints that connect to service attachments, and what each attachment does with them.

use std::net::IpAddr;

use lbaddr::compute::{
    ConnectedEndpoint, ConnectionPreference, ConnectionStatus, Consumer, ForwardingRule, IpFamily, Kind,
    Link, ServiceAttachment, Subnetwork,
};
use serde_json::{Value, json};

use super::{Action, Record, World};
use crate::{
    error::{ApiError, Result},
    sample,
};

impl World {
    /// Makes an endpoint in `network` that asks to connect to `attachment`.
    pub(crate) fn connect(&mut self, attachment: &Link, network: &Link) -> Result<Link> {
        if *network.kind() != Kind::Network {
            return Err(ApiError::invalid_field("network", network, "Must be a network."));
        }
        let name = sample::parsed(&format!("endpoint-{}", self.endpoints_made + 1));
        let link =
            Link::new(network.project().clone(), attachment.scope().clone(), Kind::ForwardingRule, name);
        self.add_endpoint(attachment, &link, network)?;
        self.endpoints_made += 1;
        Ok(link)
    }

    /// Connects a forwarding rule that has just been made with a `target`, or disconnects one that was deleted.
    pub(super) fn follow_consumer_rule(&mut self, rule: &Record, action: Action) {
        let (Ok(attachment), Ok(network)) = (rule.text("target").parse(), rule.text("network").parse())
        else {
            return;
        };
        // Either fails only if the attachment has gone, which leaves the endpoint closed.
        match action {
            Action::Insert => drop(self.add_endpoint(&attachment, rule.link(), &network)),
            Action::Delete => drop(self.disconnect(rule.link())),
            _ => {}
        }
    }

    fn add_endpoint(&mut self, attachment: &Link, link: &Link, network: &Link) -> Result<()> {
        let found = self.store.typed::<ServiceAttachment>(attachment);
        let mut endpoints = found.ok_or_else(|| ApiError::not_found(attachment))?.connected_endpoints.clone();
        let mut new = ConnectedEndpoint::default();
        (new.endpoint, new.consumer_network) = (Some(link.clone()), Some(network.clone()));
        new.status = Some(ConnectionStatus::Pending);
        endpoints.push(new);
        self.set_endpoints(attachment, &endpoints)
    }

    pub(crate) fn disconnect(&mut self, endpoint: &Link) -> Result<()> {
        let (attachment, _) = self.connection_of(endpoint).ok_or_else(|| ApiError::not_found(endpoint))?;
        let (link, mut endpoints) = (attachment.link.clone(), attachment.connected_endpoints.clone());
        endpoints.retain(|connected| connected.endpoint.as_ref() != Some(endpoint));
        self.set_endpoints(&link, &endpoints)
    }

    pub(crate) fn connection_of(&self, endpoint: &Link) -> Option<(&ServiceAttachment, &ConnectedEndpoint)> {
        self.store.all().filter_map(|record| record.typed::<ServiceAttachment>()).find_map(|attachment| {
            let mut endpoints = attachment.connected_endpoints.iter();
            Some((attachment, endpoints.find(|connected| connected.endpoint.as_ref() == Some(endpoint))?))
        })
    }

    fn set_endpoints(&mut self, attachment: &Link, endpoints: &[ConnectedEndpoint]) -> Result<()> {
        let record = with_endpoints(self.get(attachment)?, endpoints);
        self.store.put(self.judge_endpoints(record, false));
        Ok(())
    }

    /// Decides on the endpoints of an attachment that are waiting, and after an update with
    /// `reconcileConnections`, on all of them. Any other record is left as it is.
    pub(super) fn judge_endpoints(&self, record: Record, is_update: bool) -> Record {
        use ConnectionStatus::*;
        let Some(attachment) = record.typed::<ServiceAttachment>() else { return record };
        let mut endpoints = attachment.connected_endpoints.clone();
        if is_update && attachment.reconcile_connections {
            // A lower limit cuts nobody.
            for connected in &mut endpoints {
                if !connected.is_accepted() || room_for(attachment, connected, &[]).is_none() {
                    (connected.status, connected.nat_ips) = (Some(Pending), Vec::new());
                }
            }
        }
        for index in 0..endpoints.len() {
            let connected = &endpoints[index];
            let is_waiting = connected.status == Some(Pending);
            let has_room = room_for(attachment, connected, &endpoints).is_some_and(|room| room > 0);
            if is_waiting && is_rejected(attachment, connected) {
                endpoints[index].status = Some(Rejected);
            } else if is_waiting && has_room || connected.status == Some(NeedsAttention) {
                let ip = self.free_nat_ip(attachment, &endpoints);
                endpoints[index].status = Some(if ip.is_some() { Accepted } else { NeedsAttention });
                endpoints[index].nat_ips = ip.into_iter().collect();
            }
        }
        with_endpoints(&record, &endpoints)
    }

    fn free_nat_ip(&self, attachment: &ServiceAttachment, endpoints: &[ConnectedEndpoint]) -> Option<IpAddr> {
        let family = IpFamily::of(self.store.typed::<ForwardingRule>(attachment.target()?)?.ip?);
        let subnets = attachment.nat_subnets.iter().filter_map(|link| self.store.typed::<Subnetwork>(link));
        let mut usable = subnets.filter_map(|subnet| subnet.internal_range(family)).flat_map(|range| {
            // The first two IPs and the last two are reserved, and `hosts` leaves out one at each end.
            let mut hosts = range.hosts();
            hosts.next();
            hosts.next_back();
            hosts
        });
        usable.find(|ip| !endpoints.iter().any(|connected| connected.nat_ips.contains(ip)))
    }
}

/// The fake has no project numbers and its endpoints have no ids, so such entries name nobody.
fn names(consumer: &Consumer, connected: &ConnectedEndpoint) -> bool {
    match consumer {
        Consumer::Project(project) => {
            connected.endpoint.as_ref().is_some_and(|link| link.project() == project)
        }
        Consumer::Network(network) => connected.consumer_network.as_ref() == Some(network),
        _ => false,
    }
}

fn is_rejected(attachment: &ServiceAttachment, connected: &ConnectedEndpoint) -> bool {
    attachment.consumer_reject_lists.iter().any(|consumer| names(consumer, connected))
}

/// How many more endpoints its consumer may connect beside `others`. `None` if the lists do not admit it.
fn room_for(
    attachment: &ServiceAttachment,
    connected: &ConnectedEndpoint,
    others: &[ConnectedEndpoint],
) -> Option<usize> {
    if attachment.connection_preference == Some(ConnectionPreference::AcceptAutomatic) {
        return Some(usize::MAX);
    }
    if is_rejected(attachment, connected) {
        return None;
    }
    let entry = attachment.consumer_accept_lists.iter().find(|entry| names(&entry.consumer, connected))?;
    let taken = others.iter().filter(|other| other.is_accepted() && names(&entry.consumer, other)).count();
    Some((entry.connection_limit as usize).saturating_sub(taken))
}

fn with_endpoints(record: &Record, endpoints: &[ConnectedEndpoint]) -> Record {
    let spell = |connected: &ConnectedEndpoint| {
        let ConnectedEndpoint { endpoint, consumer_network, status, nat_ips, .. } = connected;
        let mut entry =
            json!({ "endpoint": endpoint, "consumerNetwork": consumer_network, "status": status });
        if !nat_ips.is_empty() {
            entry["natIps"] = json!(nat_ips);
        }
        entry
    };
    let list = if endpoints.is_empty() { Value::Null } else { endpoints.iter().map(spell).collect() };
    record.with_fields([("connectedEndpoints", list)])
}
