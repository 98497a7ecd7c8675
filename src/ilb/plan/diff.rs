//! Found against desired, on typed values. That ignores the defaults that the API fills in and the order that it
//! returns lists in. A plan's text is made from the result, and decides nothing.

use std::{collections::BTreeSet, fmt::Display};

use super::{desired::has_subsetting, step::FieldChange, write::PendingFirewall};
use crate::{
    compute::{
        AcceptedConsumer, Address, Allowed, BackendService, ConnectionPreference, EndpointGroup,
        ForwardingRule, HealthCheck, IpProtocol, Link, LocalityPolicy, NextHop, PortRange, Ratio, Route,
        Scope, ServiceAttachment, SessionAffinity, ingress,
    },
    ilb::{
        model::{FAMILIES, HeldBy, Record, RouteId},
        spec::{DEFAULT_PROBE_SECONDS, ProbeKind},
    },
    text::listed,
};

const NEW_IP: &str = "(the new IP)";
const PICKED_IP: &str = "(the cloud picks";

/// Whether a plan's text stands for an IP that is known only after the apply.
pub(super) fn is_unknown_ip(text: &str) -> bool {
    text == NEW_IP || text.starts_with(PICKED_IP)
}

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

    /// A patched field that the plan of a new resource shows only if it is not `default`.
    fn setting<T: PartialEq + Display>(&mut self, field: &'static str, default: T, get: impl Fn(&'a R) -> T) {
        if self.found.is_some() || get(self.wanted) != default {
            self.patched(field, get, |value| value.to_string());
        }
    }

    /// The keys that a part records. A plan shows them only when nothing else explains the write, so this comes last.
    fn keys(&mut self, description: impl Fn(&'a R) -> &'a str) {
        if self.verdict == Verdict::Same {
            self.patched("notedSettings", |part| Record::parse(description(part)).keys, listed);
        }
    }

    /// A part that is taken back no longer says that another has it.
    fn holder(&mut self, description: impl Fn(&'a R) -> &'a String) {
        self.patched(
            "heldBy",
            |part| HeldBy::in_description(description(part)),
            |holder| listed(holder.map(|holder| holder.as_label().1)),
        );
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
            if !change.from.is_empty() || !change.to.is_empty() {
                self.fields.push(change);
            }
        }
    }
}

fn set<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    items.into_iter().collect()
}

#[derive(PartialEq)]
struct Seconds(u32);

impl Display for Seconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}s", self.0)
    }
}

/// Text that may have blanks and line ends. Empty is the same as none.
fn quoted(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!("{text:?}") }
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
        let picked = format!("{PICKED_IP} an {} address)", diff.wanted.family());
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
        diff.fixed("serviceLabel", |rule| rule.service_label.as_deref().unwrap_or_default(), str::to_owned);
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
        diff.patched("backends", |service| set(service.groups()), links(link));
        diff.holder(|service| &service.description);
        diff.patched("healthCheck", |service| &service.health_checks, links(link));
        diff.patched(
            "sessionAffinity",
            |service| {
                service.session_affinity.as_ref().filter(|affinity| **affinity != SessionAffinity::None)
            },
            listed,
        );
        diff.patched(
            "failover",
            |service| {
                set(service
                    .backends
                    .iter()
                    .filter(|backend| backend.failover)
                    .flat_map(|backend| &backend.group))
            },
            links(link),
        );
        diff.setting("failoverRatio", Ratio::ZERO, |service| service.failover_policy.failover_ratio);
        diff.setting("dropTrafficIfUnhealthy", false, |service| {
            service.failover_policy.drop_traffic_if_unhealthy
        });
        diff.setting("drainOnFailover", true, |service| {
            !service.failover_policy.disable_connection_drain_on_failover
        });
        diff.setting("drainingTimeout", Seconds(0), |service| {
            Seconds(service.connection_draining.draining_timeout_sec)
        });
        diff.setting("logging", false, |service| service.log_config.enable);
        if diff.wanted.log_config.enable {
            diff.setting("logSampleRate", Ratio::ONE, |service| {
                service.log_config.sample_rate.unwrap_or(Ratio::ONE)
            });
            diff.setting("logFieldMode", Default::default(), |service| {
                service.log_config.optional_mode.clone()
            });
            diff.patched("logFields", |service| set(&service.log_config.optional_fields), listed);
        }
        let tracking = |service: &Self| service.connection_tracking_policy.clone();
        diff.setting("trackingMode", Default::default(), |service| tracking(service).tracking_mode);
        diff.setting("persistOnUnhealthy", Default::default(), |service| tracking(service).persistence);
        diff.setting("idleTimeout", Seconds(600), |service| {
            Seconds(tracking(service).idle_timeout_sec.unwrap_or(600))
        });
        let zonal = |service: &Self| service.traffic_policy.zonal_affinity.clone();
        diff.setting("zonalAffinity", Default::default(), |service| zonal(service).spillover);
        diff.setting("zonalSpilloverRatio", Ratio::ZERO, |service| zonal(service).spillover_ratio);
        diff.setting("weighted", false, |service| {
            service.locality_lb_policy == Some(LocalityPolicy::WeightedRendezvous)
        });
        diff.setting("subsetting", false, has_subsetting);
        diff.keys(|service| &service.description);
    }
}

impl Managed for EndpointGroup {
    fn compare(diff: &mut Diff<'_, Self>) {
        diff.fixed("subnet", |group| &group.subnetwork, links(&diff.wanted.link));
    }
}

impl Managed for HealthCheck {
    fn compare(diff: &mut Diff<'_, Self>) {
        let is_http = |check: &Self| check.check_type.as_ref().map(ProbeKind::of) == Some(ProbeKind::Http);
        let probe = |check: &Self| check.probe().cloned().unwrap_or_default();
        let record = |check: &Self| Record::parse(&check.description);
        diff.patched("type", |check| &check.check_type, listed);
        diff.patched("port", |check| probe(check).port, listed);
        diff.patched(
            "path",
            |check| is_http(check).then(|| probe(check).request_path.unwrap_or("/".into())),
            listed,
        );
        diff.patched("host", |check| probe(check).host.unwrap_or_default(), |host| host);
        diff.patched("request", |check| probe(check).request.unwrap_or_default(), |text| quoted(&text));
        diff.patched("response", |check| probe(check).response.unwrap_or_default(), |text| quoted(&text));
        diff.patched("grpcService", |check| probe(check).grpc_service_name.unwrap_or_default(), |name| name);
        diff.setting("proxyHeader", Default::default(), |check| probe(check).proxy_header);
        let seconds = |seconds: Option<u32>| Seconds(seconds.unwrap_or(DEFAULT_PROBE_SECONDS));
        diff.setting("interval", seconds(None), |check| seconds(check.check_interval_sec));
        diff.setting("timeout", seconds(None), |check| seconds(check.timeout_sec));
        diff.setting("healthyThreshold", 2, |check| check.healthy_threshold.unwrap_or(2));
        diff.setting("unhealthyThreshold", 2, |check| check.unhealthy_threshold.unwrap_or(2));
        diff.setting("logging", false, |check| check.log_config.enable);
        if diff.found.is_some_and(|found| found.description == diff.wanted.description) {
            return;
        }
        diff.patched(
            "notedAddresses",
            |check| (set(record(check).own), set(record(check).borrowed)),
            |(own, borrowed)| {
                let borrowed = borrowed.iter().map(|name| format!("{name} (borrowed)"));
                listed(set(own.iter().map(ToString::to_string).chain(borrowed)))
            },
        );
        diff.patched("notedAdopted", |check| record(check).adopted, listed);
        diff.patched("notedTakeover", |check| record(check).taken_from, |from| flag(from.is_some()));
        diff.holder(|check| &check.description);
        diff.patched(
            "notedCluster",
            |check| record(check).cluster,
            |claim| listed(claim.map(|claim| claim.cluster)),
        );
        diff.patched("notedPublished", |check| record(check).published, flag);
        diff.patched(
            "notedRoutes",
            |check| record(check).routes,
            |ids| listed(ids.iter().map(RouteId::as_str)),
        );
        diff.patched("notedLeft", |check| record(check).left_checks, listed);
        diff.patched("movedTo", |check| record(check).moved_to, listed);
        diff.patched("protect", |check| record(check).protected, flag);
        // A record of an earlier release, which has no maker, is not written for this alone.
        if diff.found.is_some_and(|found| record(found).maker.is_some()) {
            diff.patched("notedRestricted", |check| record(check).restricted, flag);
        }
        diff.patched("notedNoProbeFirewall", |check| record(check).no_probe_firewall, flag);
        diff.patched("notedNoFirewall", |check| record(check).no_firewall, flag);
        diff.keys(|check| &check.description);
    }
}

impl Managed for ServiceAttachment {
    fn compare(diff: &mut Diff<'_, Self>) {
        let link = &diff.wanted.link;
        diff.patched("forwardingRule", Self::target, links(link));
        diff.patched("natSubnets", |attachment| set(&attachment.nat_subnets), links(link));
        diff.patched(
            "accept",
            |attachment| {
                let is_open = attachment.connection_preference == Some(ConnectionPreference::AcceptAutomatic);
                (!is_open).then(|| set(&attachment.consumer_accept_lists))
            },
            |list| {
                let entry = |entry: &AcceptedConsumer| {
                    format!("{} (at most {})", entry.consumer, entry.connection_limit)
                };
                list.map_or("everyone".into(), |list| listed(list.into_iter().map(entry)))
            },
        );
        diff.patched("reject", |attachment| set(&attachment.consumer_reject_lists), listed);
        diff.patched("reconcileConnections", |attachment| attachment.reconcile_connections, flag);
        diff.patched("proxyProtocol", |attachment| attachment.enable_proxy_protocol, flag);
        diff.fixed("domain", |attachment| &attachment.domain_names, listed);
        diff.holder(|attachment| &attachment.description);
    }
}

impl Managed for Route {
    fn compare(diff: &mut Diff<'_, Self>) {
        diff.fixed("to", |route| route.dest_range, listed);
        diff.fixed("priority", |route| [route.effective_priority()], listed);
        diff.fixed("tags", |route| set(&route.tags), listed);
        diff.fixed(
            "nextHop",
            |route| &route.next_hop_ilb,
            |hop| match hop {
                Some(NextHop::Rule(rule)) => rule.name().to_string(),
                Some(NextHop::Ip(ip)) => ip.to_string(),
                None => String::new(),
            },
        );
    }
}

impl Managed for PendingFirewall {
    fn compare(diff: &mut Diff<'_, Self>) {
        diff.patched("ports", |rule| ports_of(&rule.firewall.allowed), show_ports);
        diff.patched("deniedPorts", |rule| ports_of(&rule.firewall.denied), show_ports);
        diff.patched(
            "sourceRanges",
            |rule| set(&rule.firewall.source_ranges),
            |ranges| match FAMILIES.iter().any(|family| ranges == set(ingress::all_but_probes(*family))) {
                true => "(all but the probes)".into(),
                false => listed(ranges),
            },
        );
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
        diff.patched("targetServiceAccounts", |rule| set(&rule.firewall.target_service_accounts), listed);
        diff.setting("priority", 1000, |rule| rule.firewall.effective_priority());
        diff.setting("logging", false, |rule| rule.firewall.log_config.enable);
        diff.holder(|rule| &rule.firewall.description);
        diff.patched("disabled", |rule| rule.firewall.disabled, flag);
        diff.keys(|rule| &rule.firewall.description);
    }
}

/// Each protocol with each of its ports, or with `None` for all.
fn ports_of(entries: &[Allowed]) -> BTreeSet<(&str, Option<PortRange>)> {
    set(entries.iter().flat_map(|entry| {
        let all = entry.ports.is_empty().then_some(None);
        entry.ports.iter().copied().map(Some).chain(all).map(|port| (entry.protocol.as_str(), port))
    }))
}

fn show_ports(ports: BTreeSet<(&str, Option<PortRange>)>) -> String {
    listed(ports.into_iter().map(|(protocol, port)| format!("{}/{protocol}", or_else("all")(port))))
}
