//! How connections are spread over backends: the settings of backend services.

use std::{collections::BTreeSet, time::Duration};

use super::{ProbeKind, check_known, check_seconds};
use crate::{
    compute::{ConnectionPersistence, Ratio, SessionAffinity, Spillover, TrackingMode},
    ilb::spec::{
        Spec, SpecBuilder,
        backends::{Backends, MAX_GROUPS, max_vms},
        check::Mistakes,
    },
};

const MAX_LOG_FIELDS: usize = 100;

/// Which optional fields the log entry of a connection has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFields {
    /// Every one.
    All,
    /// These, such as `serverGkeDetails.pod`. It may be none.
    Listed(BTreeSet<String>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Balancing {
    /// `None` is the API's `NONE`. This key is always managed.
    pub affinity: Option<SessionAffinity>,
    pub draining_timeout: Option<Duration>,
    pub logging: Option<bool>,
    pub log_sample_rate: Option<Ratio>,
    pub log_fields: Option<LogFields>,
    pub tracking_mode: Option<TrackingMode>,
    pub persistence: Option<ConnectionPersistence>,
    pub idle_timeout: Option<Duration>,
    pub spillover: Option<Spillover>,
    pub spillover_ratio: Option<Ratio>,
    pub weighted: Option<bool>,
    pub subsetting: Option<bool>,
    pub failover: Option<Backends>,
    pub failover_ratio: Option<Ratio>,
    pub drop_traffic_if_unhealthy: Option<bool>,
    pub drain_on_failover: Option<bool>,
}

impl Balancing {
    /// A sample rate or fields turn it on, unless it is turned off.
    pub(crate) fn logs(&self) -> Option<bool> {
        self.logging.or((self.log_sample_rate.is_some() || self.log_fields.is_some()).then_some(true))
    }

    /// A ratio is for only one mode, and so implies it.
    pub(crate) fn zonal_affinity(&self) -> Option<Spillover> {
        self.spillover.clone().or(self.spillover_ratio.map(|_| Spillover::SpillCrossZone))
    }
}

/// Whether an affinity places each connection on its own.
pub(crate) fn hashes_ports(affinity: Option<&SessionAffinity>) -> bool {
    matches!(affinity, None | Some(SessionAffinity::None | SessionAffinity::ClientIpPortProto))
}

impl SpecBuilder {
    /// Sends all of one client's connections to the same VM.
    pub fn client_ip_affinity(self, sticky: bool) -> Self {
        self.session_affinity(if sticky { SessionAffinity::ClientIp } else { SessionAffinity::None })
    }

    /// Which connections go to the same VM.
    pub fn session_affinity(mut self, affinity: SessionAffinity) -> Self {
        self.spec.balancing.affinity = Some(affinity);
        self
    }

    /// How long the connections of a VM last once it is taken out, up to an hour. The default is 30 seconds for
    /// TCP, and none for UDP.
    pub fn draining_timeout(mut self, timeout: Duration) -> Self {
        self.spec.balancing.draining_timeout = Some(timeout);
        self
    }

    /// Whether connections are logged. Off, the sample rate and the fields have no effect.
    pub fn logging(mut self, log: bool) -> Self {
        self.spec.balancing.logging = Some(log);
        self
    }

    /// Logs this share of the connections. The default is all.
    pub fn log_sample_rate(mut self, rate: Ratio) -> Self {
        self.spec.balancing.log_sample_rate = Some(rate);
        self
    }

    /// Logs connections with these optional fields. The default is none.
    pub fn log_fields(mut self, fields: LogFields) -> Self {
        self.spec.balancing.log_fields = Some(fields);
        self
    }

    /// Whether each connection is tracked, which is the default, or each session of the affinity.
    pub fn tracking_mode(mut self, mode: TrackingMode) -> Self {
        self.spec.balancing.tracking_mode = Some(mode);
        self
    }

    /// Whether a connection stays on a VM that turns unhealthy. By default TCP stays and UDP moves.
    pub fn persist_on_unhealthy(mut self, persistence: ConnectionPersistence) -> Self {
        self.spec.balancing.persistence = Some(persistence);
        self
    }

    /// When an idle connection is forgotten: after 1 to 10 minutes, or up to 16 hours if sessions are tracked
    /// and the affinity leaves out ports. The default is 10 minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.spec.balancing.idle_timeout = Some(timeout);
        self
    }

    /// Whether new connections go to VMs in the client's zone.
    pub fn zonal_affinity(mut self, mode: Spillover) -> Self {
        self.spec.balancing.spillover = Some(mode);
        self
    }

    /// Keeps connections in the client's zone until the healthy share of its VMs is below this, or is none.
    pub fn zonal_spillover_ratio(mut self, ratio: Ratio) -> Self {
        self.spec.balancing.spillover_ratio = Some(ratio);
        self
    }

    /// Spreads connections by the weights that VMs give in their replies to an HTTP, HTTPS or HTTP2 probe.
    pub fn weighted(mut self, weighted: bool) -> Self {
        self.spec.balancing.weighted = Some(weighted);
        self
    }

    /// Has each client reach only some of the VMs, of which there can then be 2,000. A change ends connections.
    pub fn subsetting(mut self, subsetting: bool) -> Self {
        self.spec.balancing.subsetting = Some(subsetting);
        self
    }

    /// Backends that get traffic only when too few of the others are healthy.
    pub fn failover(mut self, backends: Backends) -> Self {
        self.spec.balancing.failover = Some(backends);
        self
    }

    /// Fails over when the healthy share of the primary VMs is below this. The default is when none is healthy.
    pub fn failover_ratio(mut self, ratio: Ratio) -> Self {
        self.spec.balancing.failover_ratio = Some(ratio);
        self
    }

    /// Drops new connections while no primary or failover VM is healthy. By default the primary VMs get them.
    pub fn drop_traffic_if_unhealthy(mut self, drop: bool) -> Self {
        self.spec.balancing.drop_traffic_if_unhealthy = Some(drop);
        self
    }

    /// Whether connections stay where they are for a while at a failover or a failback. The default is yes.
    pub fn drain_on_failover(mut self, drain: bool) -> Self {
        self.spec.balancing.drain_on_failover = Some(drain);
        self
    }
}

pub(super) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    let balancing = &spec.balancing;
    check_known("sessionAffinity", matches!(balancing.affinity, Some(SessionAffinity::Other(_))), mistakes);
    check_seconds("drainingTimeout", balancing.draining_timeout, 0..=3600, mistakes);
    if let Some(LogFields::Listed(fields)) = &balancing.log_fields {
        mistakes.limit("logging.optionalFields", fields.len(), MAX_LOG_FIELDS);
        let is_path = |field: &String| {
            (1..=100).contains(&field.len())
                && field.bytes().all(|b| b.is_ascii_alphanumeric() || b"._".contains(&b))
        };
        if !fields.iter().all(is_path) || fields.contains("all") {
            mistakes.add(&["logging.optionalFields"], "write `all`, or fields like serverGkeDetails.pod");
        }
    }
    if balancing.weighted == Some(true) && spec.probe.kind() != ProbeKind::Http {
        let reason =
            "VMs give their weights in an HTTP header, so `healthCheck` must be HTTP, HTTPS or HTTP2";
        mistakes.add(&["weighted", "healthCheck"], reason);
    }
    check_tracking(balancing, mistakes);
    check_zones_and_subsets(balancing, mistakes);
    check_size(spec, mistakes);
    check_failover(spec, mistakes);
}

fn check_tracking(balancing: &Balancing, mistakes: &mut Mistakes) {
    const MODE: &str = "connectionTracking.mode";
    const PERSIST: &str = "connectionTracking.persistOnUnhealthy";
    const IDLE: &str = "connectionTracking.idleTimeout";
    check_known(MODE, matches!(balancing.tracking_mode, Some(TrackingMode::Other(_))), mistakes);
    check_known(PERSIST, matches!(balancing.persistence, Some(ConnectionPersistence::Other(_))), mistakes);
    let per_session = balancing.tracking_mode == Some(TrackingMode::PerSession);
    if per_session && balancing.persistence == Some(ConnectionPersistence::Always) {
        mistakes.add(&[PERSIST, MODE], "Always needs the mode PerConnection");
    }
    if balancing.idle_timeout > Some(Duration::from_secs(600))
        && (!per_session || hashes_ports(balancing.affinity.as_ref()))
    {
        let reason = "above 10m it needs the mode PerSession, and a `sessionAffinity` of ClientIP, ClientIPProto \
                      or ClientIPNoDestination";
        mistakes.add(&[IDLE, MODE, "sessionAffinity"], reason);
    } else {
        check_seconds(IDLE, balancing.idle_timeout, 60..=57_600, mistakes);
    }
}

fn check_zones_and_subsets(balancing: &Balancing, mistakes: &mut Mistakes) {
    let mode = balancing.zonal_affinity();
    check_known("zonalAffinity.mode", matches!(mode, Some(Spillover::Other(_))), mistakes);
    if balancing.spillover_ratio.is_some() && mode != Some(Spillover::SpillCrossZone) {
        mistakes
            .add(&["zonalAffinity.ratio", "zonalAffinity.mode"], "it is only for the mode SpillCrossZone");
    }
    if balancing.subsetting == Some(true) {
        if mode.is_some_and(|mode| mode != Spillover::Disabled) {
            mistakes.add(&["subsetting", "zonalAffinity"], "it cannot be combined with `zonalAffinity`");
        }
        if !hashes_ports(balancing.affinity.as_ref()) {
            mistakes.add(
                &["subsetting", "sessionAffinity"],
                "it needs a `sessionAffinity` of None or ClientIPPortProto",
            );
        }
    }
}

fn check_size(spec: &Spec, mistakes: &mut Mistakes) {
    let subsetting = spec.balancing.subsetting == Some(true);
    let (vms, limit) = (spec.all_backends().flat_map(Backends::vms).count(), max_vms(subsetting));
    if vms > limit {
        let advice =
            if subsetting { String::new() } else { format!(", or {} with `subsetting`", max_vms(true)) };
        mistakes.add(
            &["backends", "subsetting"],
            format!("{vms} instances are listed; the limit is {limit}{advice}"),
        );
    }
    for groups in
        spec.all_backends().map(|backends| backends.named_groups().count()).filter(|n| *n > MAX_GROUPS)
    {
        mistakes.add(&["backends"], format!("{groups} groups are listed; the limit is {MAX_GROUPS}"));
    }
}

fn check_failover(spec: &Spec, mistakes: &mut Mistakes) {
    const KEYS: &[&str] = &["backends.failover", "backends"];
    let Balancing { failover, failover_ratio, drain_on_failover, .. } = &spec.balancing;
    let Some(failover) = failover.as_ref().filter(|failover| !failover.is_empty()) else {
        if failover_ratio.is_some() || drain_on_failover.is_some() {
            mistakes.add(KEYS, "list the `instances` or `groups` to fail over to");
        }
        return;
    };
    if spec.backends.is_empty() {
        mistakes.add(KEYS, "it needs at least one primary backend");
    }
    let both = match (&spec.backends, failover) {
        (Backends::Instances(one), Backends::Instances(other)) => {
            one.intersection(other).next().map(ToString::to_string)
        }
        (Backends::Groups(one), Backends::Groups(other)) => {
            one.intersection(other).next().map(ToString::to_string)
        }
        _ => None,
    };
    if let Some(both) = both {
        mistakes.add(KEYS, format!("{both} is a primary backend too"));
    }
}
