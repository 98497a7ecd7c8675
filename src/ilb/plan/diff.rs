//! Found against desired, on typed values. That ignores the defaults that the API fills in and the order that it
//! returns lists in. A plan's text is made from the result, and decides nothing.

use std::{collections::BTreeSet, fmt::Display};

use crate::{
    compute::{
        Address, BackendService, EndpointGroup, ForwardingRule, HealthCheck, HealthCheckType, IpProtocol,
        Link, PortRange, Scope, SessionAffinity,
    },
    ilb::{FieldChange, record::Record, write::PendingFirewall},
    text::listed,
};

const NEW_IP: &str = "(the new IP)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Same,
    Patch,
    Replace,
}

pub(super) struct Diff<'a, R> {
    found: Option<&'a R>,
    wanted: &'a R,
    pub verdict: Verdict,
    /// The fields that differ. If nothing was found, those that are set.
    pub fields: Vec<FieldChange>,
}

/// A kind of resource, with the fields of it that we manage.
pub(super) trait Managed: Sized {
    fn compare(diff: &mut Diff<'_, Self>);
}

pub(super) fn diff<'a, R: Managed>(found: Option<&'a R>, wanted: &'a R) -> Diff<'a, R> {
    let mut diff = Diff { found, wanted, verdict: Verdict::Same, fields: Vec::new() };
    R::compare(&mut diff);
    diff
}

impl<'a, R> Diff<'a, R> {
    /// A field that the API changes in place.
    fn patched<T: PartialEq>(
        &mut self,
        field: &'static str,
        get: impl Fn(&'a R) -> T,
        show: impl Fn(T) -> String,
    ) {
        self.field(Verdict::Patch, field, get, show);
    }

    /// A field that only an insert can set.
    fn fixed<T: PartialEq>(
        &mut self,
        field: &'static str,
        get: impl Fn(&'a R) -> T,
        show: impl Fn(T) -> String,
    ) {
        self.field(Verdict::Replace, field, get, show);
    }

    fn field<T: PartialEq>(
        &mut self,
        verdict: Verdict,
        field: &'static str,
        get: impl Fn(&'a R) -> T,
        show: impl Fn(T) -> String,
    ) {
        let (from, to) = (self.found.map(&get), get(self.wanted));
        if from.as_ref() != Some(&to) {
            self.verdict = self.verdict.max(verdict);
            let change = FieldChange { field, from: from.map(&show).unwrap_or_default(), to: show(to) };
            self.fields
                .extend(Some(change).filter(|change| !change.from.is_empty() || !change.to.is_empty()));
        }
    }
}

fn set<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    items.into_iter().collect()
}

fn flag(is_set: bool) -> String {
    listed(is_set.then_some(true))
}

fn or_else<T: IntoIterator<Item: Display>>(none: impl Display) -> impl Fn(T) -> String {
    move |items| Some(listed(items)).filter(|text| !text.is_empty()).unwrap_or_else(|| none.to_string())
}

/// Shows links as briefly as they can be told from any other that `from` could refer to.
fn links<'a, T: IntoIterator<Item = &'a Link>>(from: &Link) -> impl Fn(T) -> String {
    let brief = move |link: &Link| match link.scope() {
        _ if link.project() != from.project() => link.to_string(),
        Scope::Zone(zone) => format!("{zone}/{}/{}", link.kind(), link.name()),
        _ => link.name().to_string(),
    };
    move |links| listed(set(links.into_iter().map(brief)))
}

impl Managed for Address {
    fn compare(diff: &mut Diff<'_, Self>) {
        let picked = format!("(the cloud picks an {} address)", diff.wanted.family());
        diff.fixed("ip", |address| address.ip, or_else(picked));
        diff.fixed("subnet", |address| &address.subnetwork, links(&diff.wanted.link));
        diff.fixed("purpose", |address| &address.purpose, listed);
    }
}

impl Managed for ForwardingRule {
    fn compare(diff: &mut Diff<'_, Self>) {
        let link = &diff.wanted.link;
        diff.fixed("ip", |rule| rule.ip, or_else(NEW_IP));
        diff.fixed("protocol", |rule| [rule.protocol.as_ref().unwrap_or(&IpProtocol::Tcp)], listed);
        diff.fixed("ports", |rule| set(&rule.ports), or_else("all"));
        diff.fixed("subnet", |rule| &rule.subnetwork, links(link));
        diff.fixed("backendService", |rule| &rule.backend_service, links(link));
        diff.patched("globalAccess", |rule| rule.allow_global_access, flag);
    }
}

impl Managed for BackendService {
    fn compare(diff: &mut Diff<'_, Self>) {
        let Self { link, network, .. } = diff.wanted;
        // One that was made with no network takes that of its first rule or backend.
        if diff.found.is_some_and(|found| found.network.is_some() && found.network != *network) {
            diff.verdict = Verdict::Replace;
        }
        diff.patched(
            "backends",
            |service| set(service.backends.iter().flat_map(|backend| &backend.group)),
            links(link),
        );
        diff.patched("healthCheck", |service| &service.health_checks, links(link));
        diff.patched(
            "sessionAffinity",
            |service| {
                service.session_affinity.as_ref().filter(|affinity| **affinity != SessionAffinity::None)
            },
            listed,
        );
    }
}

impl Managed for EndpointGroup {
    fn compare(diff: &mut Diff<'_, Self>) {
        diff.fixed("subnet", |group| &group.subnetwork, links(&diff.wanted.link));
    }
}

impl Managed for HealthCheck {
    fn compare(diff: &mut Diff<'_, Self>) {
        let is_http = |check: &Self| check.check_type == Some(HealthCheckType::Http);
        let probe = |check: &Self| {
            if is_http(check) { &check.http_health_check } else { &check.tcp_health_check }
                .clone()
                .unwrap_or_default()
        };
        let record = |check: &Self| Record::parse(&check.description);
        diff.patched("type", |check| &check.check_type, listed);
        diff.patched("port", |check| probe(check).port, listed);
        diff.patched(
            "path",
            |check| is_http(check).then(|| probe(check).request_path.unwrap_or("/".into())),
            listed,
        );
        diff.patched(
            "notedAddresses",
            |check| (set(record(check).own), set(record(check).borrowed)),
            |(own, borrowed)| {
                let borrowed = borrowed.iter().map(|name| format!("{name} (borrowed)"));
                listed(set(own.iter().map(ToString::to_string).chain(borrowed)))
            },
        );
        diff.patched("notedNoFirewall", |check| record(check).no_firewall, flag);
    }
}

impl Managed for PendingFirewall {
    fn compare(diff: &mut Diff<'_, Self>) {
        diff.patched("ports", admitted_ports, |ports| {
            listed(ports.into_iter().map(|(protocol, port)| format!("{}/{protocol}", or_else("all")(port))))
        });
        diff.patched("sourceRanges", |rule| set(&rule.firewall.source_ranges), listed);
        diff.patched("sourceTags", |rule| set(&rule.firewall.source_tags), listed);
        diff.patched("sourceServiceAccounts", |rule| set(&rule.firewall.source_service_accounts), listed);
        diff.patched(
            "destinationRanges",
            |rule| (rule.awaits, set(&rule.firewall.destination_ranges)),
            |(awaits, ranges)| {
                listed(
                    awaits
                        .map(|_| NEW_IP.to_owned())
                        .into_iter()
                        .chain(ranges.iter().map(ToString::to_string)),
                )
            },
        );
        diff.patched("targetTags", |rule| set(&rule.firewall.target_tags), listed);
        diff.patched("disabled", |rule| rule.firewall.disabled, flag);
    }
}

/// Each protocol with each of its ports, or with `None` for all.
fn admitted_ports(rule: &PendingFirewall) -> BTreeSet<(&str, Option<PortRange>)> {
    set(rule.firewall.allowed.iter().flat_map(|allowed| {
        let all = allowed.ports.is_empty().then_some(None);
        allowed.ports.iter().copied().map(Some).chain(all).map(|port| (allowed.protocol.as_str(), port))
    }))
}
