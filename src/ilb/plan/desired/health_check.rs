//! The health check, and the record that it carries.

use super::DesiredAddress;
use crate::{
    compute::{HealthCheck, Probe, ProxyHeader, Route},
    ilb::{
        Error,
        model::{AdoptedPart, FAMILIES, Record, Request, SetKeys},
        observe::Owned,
        plan::cluster::{claim_to_record, tokens_to_record},
        spec::{DEFAULT_PROBE_SECONDS, Maker, ProbeKind, ProbeSettings, Protocol, Spec, seconds},
    },
};

pub(crate) struct DesiredCheck {
    /// Its description has only the keys that are set, and is yet to get one of the records.
    pub check: HealthCheck,
    /// While the plan runs: an address that the balancer leaves is named until it has left.
    pub interim_record: Record,
    pub record: Record,
}

pub(super) fn check(
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    frontends: &[DesiredAddress<'_>],
    routes: &[Route],
) -> Result<DesiredCheck, Error> {
    // One that is made beside an adopted balancer's check starts as its copy.
    let found = owned.claim(&owned.names.health_check())?.or(owned.probing_check());
    let check = with_settings(owned, request, spec, found)?;

    let mut record = Record {
        no_firewall: !spec.manage_firewall,
        no_probe_firewall: !spec.probe_firewall,
        protected: spec.protect,
        published: spec.publish().is_some(),
        routes: routes.iter().filter_map(|route| owned.names.id_of_route(&route.link)).collect(),
        // A Service with no source ranges is open to all, whatever it was before.
        restricted: request.maker() != Maker::Controller && !spec.admits_everyone(),
        ..Record::default()
    };
    // What is gone, and whom it was taken from, stay in the record until the plan's last step.
    let (before, transfer) = (owned.check().and(owned.record), owned.transfer());
    record.adopted.extend(before.into_iter().flat_map(|before| before.adopted.clone()));
    record.adopted.extend(owned.adopted.iter().map(|part| AdoptedPart::of(part)));
    record.taken_from = transfer.from.clone().or_else(|| before?.taken_from.clone());
    record.cluster = claim_to_record(owned, request, spec);
    record.inherited = tokens_to_record(owned, request);
    record.maker = match before.and_then(|before| before.maker) {
        Some(maker) if transfer.taker.is_none() => Some(maker),
        _ => Some(request.maker()),
    };
    record.moved_to = spec.moved_to.as_ref().map(ToString::to_string);
    record.left_checks.clone_from(&transfer.left_checks);
    record.reclaimed = owned.snapshot.record(&check.link).and_then(|found| found.reclaimed);
    if transfer.taker.is_some() {
        record.reclaimed = record.reclaimed.max(spec.reclaim);
    }
    let mut interim_record = record.clone();
    if let Some(before) = before {
        interim_record.published |= before.published;

        interim_record.routes.extend(before.routes.iter().cloned());
    }
    for family in FAMILIES {
        let frontend = frontends.iter().find(|frontend| frontend.family == family);
        let wanted = frontend.map(|frontend| (&frontend.address, frontend.is_own));
        let current = owned.current(family).and_then(|current| current.address);
        if let Some((address, is_own)) =
            current.map(|address| (address, owned.owns(&address.link))).or(wanted)
        {
            interim_record.add_address(address, is_own);
        }
        if let Some((address, is_own)) = wanted {
            record.add_address(address, is_own);
        }
    }
    Ok(DesiredCheck { check, interim_record, record })
}

/// The check that the spec would make anew.
pub(crate) fn unedited_check(
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
) -> Result<HealthCheck, Error> {
    with_settings(owned, request, spec, None)
}

fn with_settings(
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    found: Option<&HealthCheck>,
) -> Result<HealthCheck, Error> {
    let link = owned.names.health_check();
    let mut check =
        HealthCheck { link: link.clone(), ..found.cloned().unwrap_or_else(|| HealthCheck::new(link)) };
    let probes_fast = request.cluster.as_ref().is_some_and(|cluster| cluster.probes_fast);
    if probes_fast && found.is_none() && spec.probe.interval.is_none() && spec.probe.timeout.is_none() {
        (check.check_interval_sec, check.timeout_sec) = (Some(3), Some(1));
        (check.healthy_threshold, check.unhealthy_threshold) = (Some(1), Some(2));
    }
    let mut keys = SetKeys::of(&check.description);
    set_probe(&mut keys, &mut check, spec, probe_port(owned, spec));
    set_schedule(&mut keys, &mut check, &spec.probe)?;
    keys.set("healthCheck.logging", &mut check.log_config.enable, spec.probe.logging);
    check.description = keys.description(&owned.marker());
    Ok(check)
}

/// With no key, the port that is probed stays for as long as it is listed.
pub(super) fn probe_port(owned: &Owned<'_>, spec: &Spec) -> u16 {
    let probed = owned.check().or(owned.probing_check()).and_then(HealthCheck::effective_port);
    let stays = probed.filter(|port| spec.listed(Protocol::Tcp).contains(*port));
    // A spec that gives no port has a TCP port.
    spec.probe_port.or(stays).or(spec.ports.lowest_tcp()).unwrap_or_default()
}

fn set_probe(keys: &mut SetKeys, check: &mut HealthCheck, spec: &Spec, port: u16) {
    let (settings, kind) = (&spec.probe, spec.probe.kind());
    let found = check.probe().cloned().unwrap_or_default();
    // A reply that is expected of HTTP, or a port that is given by name, would fail the probe that we make.
    let mut probe = match check.check_type.as_ref().map(ProbeKind::of) == Some(kind) && found.port.is_some() {
        true => found,
        false if kind == ProbeKind::Grpc => Probe::default(),
        false => Probe { proxy_header: found.proxy_header, ..Probe::default() },
    };
    (probe.port, probe.request_path) = (Some(port), settings.path.clone());
    keys.set("healthCheck.host", &mut probe.host, settings.host.clone().map(Some));
    keys.set("healthCheck.request", &mut probe.request, settings.request.clone().map(|text| Some(text.0)));
    keys.set("healthCheck.response", &mut probe.response, settings.response.clone().map(|text| Some(text.0)));
    keys.set(
        "healthCheck.grpcService",
        &mut probe.grpc_service_name,
        settings.grpc_service.clone().map(Some),
    );
    let header =
        settings.proxy_header.map(|send| if send { ProxyHeader::ProxyV1 } else { ProxyHeader::None });
    keys.set("healthCheck.proxyHeader", &mut probe.proxy_header, header);
    check.set_probe(settings.protocol(), probe);
}

fn set_schedule(keys: &mut SetKeys, check: &mut HealthCheck, settings: &ProbeSettings) -> Result<(), Error> {
    const TIMEOUT: &str = "healthCheck.timeout";
    keys.set(
        "healthCheck.healthyThreshold",
        &mut check.healthy_threshold,
        settings.healthy_threshold.map(Some),
    );
    keys.set(
        "healthCheck.unhealthyThreshold",
        &mut check.unhealthy_threshold,
        settings.unhealthy_threshold.map(Some),
    );
    keys.set("healthCheck.interval", &mut check.check_interval_sec, settings.interval.map(seconds).map(Some));
    keys.set(TIMEOUT, &mut check.timeout_sec, settings.timeout.map(seconds).map(Some));
    let [interval, timeout] =
        [check.check_interval_sec, check.timeout_sec].map(|sec| sec.unwrap_or(DEFAULT_PROBE_SECONDS));
    if timeout > interval && settings.timeout.is_some() {
        let reason = format!(
            "timeout: {timeout}s is above the interval, which is {interval}s in the cloud; give both"
        );
        return Err(Error::invalid("healthCheck", reason));
    }
    if timeout > interval {
        keys.set(TIMEOUT, &mut check.timeout_sec, Some(Some(interval)));
    }
    Ok(())
}
