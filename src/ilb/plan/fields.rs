//! The fields that we manage, each in one spelling. Comparing these ignores the defaults that the API fills
//! in and the order that it returns lists in, and gives a plan its text.

use std::collections::BTreeSet;

use crate::{
    address::{Marker, listed},
    compute::{
        Address, BackendService, EndpointGroup, Firewall, ForwardingRule, HealthCheck, HealthCheckType,
        IpProtocol, Labels, Link, PortRange, Scope, SessionAffinity,
    },
    ilb::{
        FieldChange,
        step::{Opening, is_googles_label},
    },
};

const NEW_IP: &str = "(the new IP)";

pub(super) trait Fields {
    fn link(&self) -> &Link;

    /// The same fields in the same order for every value of the type.
    fn fields(&self) -> Vec<(&'static str, String)>;
}

/// The fields that differ. With no `old`, those that are set.
pub(super) fn diff<T: Fields>(old: Option<&T>, new: &T) -> Vec<FieldChange> {
    let mut old = old.map(Fields::fields).unwrap_or_default().into_iter().map(|(_, value)| value);
    new.fields()
        .into_iter()
        .filter_map(|(field, to)| change(field, old.next().unwrap_or_default(), to))
        .collect()
}

pub(super) fn change(field: &'static str, from: String, to: String) -> Option<FieldChange> {
    (from != to).then_some(FieldChange { field, from, to })
}

pub(super) fn label_change(found: &Labels, wanted: &Labels) -> Option<FieldChange> {
    let text = |labels: &Labels| {
        let managed = labels.iter().filter(|(key, _)| wanted.contains_key(*key) || !is_googles_label(key));
        listed(managed.map(|(key, value)| format!("{key}={value}")))
    };
    change("labels", text(found), text(wanted))
}

fn sorted<T: Ord + ToString>(items: impl IntoIterator<Item = T>) -> String {
    listed(items.into_iter().collect::<BTreeSet<_>>().into_iter().map(|item| item.to_string()))
}

fn ports(ports: &[PortRange]) -> String {
    if ports.is_empty() { "all".into() } else { sorted(ports) }
}

fn flag(set: bool) -> String {
    if set { "true".into() } else { String::new() }
}

/// A link as briefly as it can be told from any other that `from` could refer to.
fn brief(from: &Link, link: &Link) -> String {
    match link.scope() {
        _ if link.project() != from.project() => link.to_string(),
        Scope::Zone(zone) => format!("{zone}/{}/{}", link.kind(), link.name()),
        _ => link.name().to_string(),
    }
}

fn references<'a>(from: &Link, links: impl IntoIterator<Item = &'a Link>) -> String {
    sorted(links.into_iter().map(|link| brief(from, link)))
}

impl Fields for Address {
    fn link(&self) -> &Link {
        &self.link
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            (
                "ip",
                self.ip.map_or_else(
                    || format!("(the cloud picks an {} address)", self.family()),
                    |ip| ip.to_string(),
                ),
            ),
            ("subnet", references(&self.link, &self.subnetwork)),
            ("purpose", listed(&self.purpose)),
        ]
    }
}

impl Fields for ForwardingRule {
    fn link(&self) -> &Link {
        &self.link
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![
            ("ip", self.ip.map_or(NEW_IP.into(), |ip| ip.to_string())),
            ("protocol", self.protocol.as_ref().unwrap_or(&IpProtocol::Tcp).to_string()),
            ("ports", ports(&self.ports)),
            ("subnet", references(&self.link, &self.subnetwork)),
            ("backendService", references(&self.link, &self.backend_service)),
            ("globalAccess", flag(self.allow_global_access)),
        ]
    }
}

impl Fields for BackendService {
    fn link(&self) -> &Link {
        &self.link
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        let affinity = self.session_affinity.as_ref().filter(|affinity| **affinity != SessionAffinity::None);
        vec![
            (
                "backends",
                references(&self.link, self.backends.iter().filter_map(|backend| backend.group.as_ref())),
            ),
            ("healthCheck", references(&self.link, &self.health_checks)),
            ("sessionAffinity", listed(affinity)),
        ]
    }
}

impl Fields for EndpointGroup {
    fn link(&self) -> &Link {
        &self.link
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        vec![("subnet", references(&self.link, &self.subnetwork))]
    }
}

impl Fields for HealthCheck {
    fn link(&self) -> &Link {
        &self.link
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        let is_http = self.check_type == Some(HealthCheckType::Http);
        let probe = if is_http { &self.http_health_check } else { &self.tcp_health_check }
            .clone()
            .unwrap_or_default();
        let memory = Marker::parse(&self.description).map(|marker| marker.memory).unwrap_or_default();
        let borrowed = memory.borrowed.iter().map(|name| format!("{name} (borrowed)"));
        vec![
            ("type", listed(&self.check_type)),
            ("port", listed(probe.port)),
            ("path", listed(is_http.then(|| probe.request_path.unwrap_or("/".into())))),
            ("notedAddresses", sorted(memory.own.iter().map(ToString::to_string).chain(borrowed))),
            ("notedNoFirewall", flag(memory.no_firewall)),
        ]
    }
}

impl Fields for Opening {
    fn link(&self) -> &Link {
        &self.firewall.link
    }

    fn fields(&self) -> Vec<(&'static str, String)> {
        let Firewall { allowed, source_ranges, destination_ranges, target_tags, disabled, .. } =
            &self.firewall;
        let allowed = allowed.iter().flat_map(|allowed| {
            let all = allowed.ports.is_empty().then_some(None);
            allowed.ports.iter().map(Some).chain(all).map(|port| (&allowed.protocol, port))
        });
        let allowed = allowed.collect::<BTreeSet<_>>().into_iter().map(|(protocol, port)| match port {
            Some(port) => format!("{port}/{protocol}"),
            None => format!("all/{protocol}"),
        });
        let destinations = destination_ranges.iter().map(ToString::to_string);
        vec![
            ("ports", listed(allowed)),
            ("sourceRanges", sorted(source_ranges)),
            ("sourceTags", sorted(&self.firewall.source_tags)),
            ("sourceServiceAccounts", sorted(&self.firewall.source_service_accounts)),
            ("destinationRanges", sorted(destinations.chain(self.awaits.map(|_| NEW_IP.into())))),
            ("targetTags", sorted(target_tags)),
            ("disabled", flag(*disabled)),
        ]
    }
}
