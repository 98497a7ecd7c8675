//! How backends are probed.

use std::time::Duration;

use super::{check_known, check_seconds};
use crate::{
    compute::HealthCheckType,
    ilb::spec::{Spec, SpecBuilder, check::Mistakes},
};

/// The API's default for both the interval and the timeout.
pub(crate) const DEFAULT_PROBE_SECONDS: u32 = 5;
const MAX_TEXT_LEN: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProbeSettings {
    pub protocol: Option<HealthCheckType>,
    pub path: Option<String>,
    pub host: Option<String>,
    pub request: Option<Payload>,
    pub response: Option<Payload>,
    pub proxy_header: Option<bool>,
    pub grpc_service: Option<String>,
    pub interval: Option<Duration>,
    pub timeout: Option<Duration>,
    pub healthy_threshold: Option<u32>,
    pub unhealthy_threshold: Option<u32>,
    pub logging: Option<bool>,
}

/// Text that a probe sends or expects. Blanks and line ends around it count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Payload(pub String);

/// The protocols that have the same fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    Stream,
    Http,
    Grpc,
}

impl ProbeKind {
    pub(crate) fn of(protocol: &HealthCheckType) -> Self {
        use HealthCheckType::*;
        match protocol {
            Http | Https | Http2 => Self::Http,
            Grpc | GrpcWithTls => Self::Grpc,
            _ => Self::Stream,
        }
    }

    /// The keys that only other kinds have.
    pub(crate) fn foreign_keys(self) -> &'static [&'static str] {
        match self {
            Self::Stream => &["healthCheck.path", "healthCheck.host", "healthCheck.grpcService"],
            Self::Http => &["healthCheck.request", "healthCheck.grpcService"],
            Self::Grpc => &[
                "healthCheck.path",
                "healthCheck.host",
                "healthCheck.request",
                "healthCheck.response",
                "healthCheck.proxyHeader",
            ],
        }
    }
}

impl ProbeSettings {
    /// The one that is given, or else the plainest that has the keys that are.
    pub(crate) fn protocol(&self) -> HealthCheckType {
        match &self.protocol {
            Some(protocol) => protocol.clone(),
            None if self.path.is_some() || self.host.is_some() => HealthCheckType::Http,
            None if self.grpc_service.is_some() => HealthCheckType::Grpc,
            None => HealthCheckType::Tcp,
        }
    }

    pub(crate) fn kind(&self) -> ProbeKind {
        ProbeKind::of(&self.protocol())
    }

    /// Sets the protocol, and drops what it cannot have.
    pub(crate) fn switch_to(&mut self, protocol: HealthCheckType) {
        let is_foreign = |key| ProbeKind::of(&protocol).foreign_keys().contains(&key);
        self.path.take_if(|_| is_foreign("healthCheck.path"));
        self.host.take_if(|_| is_foreign("healthCheck.host"));
        self.request.take_if(|_| is_foreign("healthCheck.request"));
        self.response.take_if(|_| is_foreign("healthCheck.response"));
        self.proxy_header.take_if(|_| is_foreign("healthCheck.proxyHeader"));
        self.grpc_service.take_if(|_| is_foreign("healthCheck.grpcService"));
        self.protocol = Some(protocol);
    }
}

impl SpecBuilder {
    /// How VMs are probed. The default is HTTP with a path or a host, gRPC with a service, and else TCP.
    pub fn health_check_protocol(mut self, protocol: HealthCheckType) -> Self {
        self.spec.probe.protocol = Some(protocol);
        self
    }

    /// The port that is probed. The default is the lowest TCP port, which then stays for as long as it is listed.
    pub fn health_check_port(mut self, port: u16) -> Self {
        self.spec.probe_port = Some(port);
        self
    }

    /// Probes with an HTTP GET of this path, instead of a bare connection.
    pub fn health_check_path(mut self, path: impl Into<String>) -> Self {
        self.spec.probe.path = Some(path.into());
        self
    }

    /// The `Host` header of an HTTP, HTTPS or HTTP2 probe. The default is the load balancer's IP.
    pub fn health_check_host(mut self, host: impl Into<String>) -> Self {
        self.spec.probe.host = Some(host.into());
        self
    }

    /// What a TCP or SSL probe sends once it is connected.
    pub fn health_check_request(mut self, request: impl Into<String>) -> Self {
        self.spec.probe.request = Some(Payload(request.into()));
        self
    }

    /// What the reply to a probe must have. It is not for gRPC.
    pub fn health_check_response(mut self, response: impl Into<String>) -> Self {
        self.spec.probe.response = Some(Payload(response.into()));
        self
    }

    /// Starts each probe with a header of the PROXY protocol, version 1. It is not for gRPC.
    pub fn health_check_proxy_header(mut self, send: bool) -> Self {
        self.spec.probe.proxy_header = Some(send);
        self
    }

    /// The service that a gRPC probe asks about. The default is the whole server.
    pub fn health_check_grpc_service(mut self, service: impl Into<String>) -> Self {
        self.spec.probe.grpc_service = Some(service.into());
        self
    }

    /// The time between probes, from 1 to 300 seconds. The default is 5.
    pub fn health_check_interval(mut self, interval: Duration) -> Self {
        self.spec.probe.interval = Some(interval);
        self
    }

    /// How long a probe may take, at most the interval. The default is 5 seconds, or a shorter interval.
    pub fn health_check_timeout(mut self, timeout: Duration) -> Self {
        self.spec.probe.timeout = Some(timeout);
        self
    }

    /// How many successes in a row make a VM healthy, from 1 to 10. The default is 2.
    pub fn healthy_threshold(mut self, probes: u32) -> Self {
        self.spec.probe.healthy_threshold = Some(probes);
        self
    }

    /// How many failures in a row make a VM unhealthy, from 1 to 10. The default is 2.
    pub fn unhealthy_threshold(mut self, probes: u32) -> Self {
        self.spec.probe.unhealthy_threshold = Some(probes);
        self
    }

    /// Logs each change of a VM's health.
    pub fn health_check_logging(mut self, log: bool) -> Self {
        self.spec.probe.logging = Some(log);
        self
    }
}

pub(super) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    let probe = &spec.probe;
    check_known("healthCheck.protocol", matches!(probe.protocol, Some(HealthCheckType::Other(_))), mistakes);
    check_fields(probe, mistakes);
    check_seconds("healthCheck.interval", probe.interval, 1..=300, mistakes);
    check_seconds("healthCheck.timeout", probe.timeout, 1..=300, mistakes);
    let interval = probe.interval.map_or(DEFAULT_PROBE_SECONDS.into(), |interval| interval.as_secs());
    if let Some(timeout) =
        probe.timeout.map(|timeout| timeout.as_secs()).filter(|timeout| *timeout > interval)
    {
        let reason = format!("{timeout}s is above the interval, which is {interval}s");
        mistakes.add(&["healthCheck.timeout", "healthCheck.interval"], reason);
    }
    for (key, threshold) in [
        ("healthCheck.healthyThreshold", probe.healthy_threshold),
        ("healthCheck.unhealthyThreshold", probe.unhealthy_threshold),
    ] {
        if threshold.is_some_and(|threshold| !(1..=10).contains(&threshold)) {
            mistakes.add(&[key], "it must be from 1 to 10");
        }
    }
}

fn check_fields(probe: &ProbeSettings, mistakes: &mut Mistakes) {
    let header = probe.proxy_header.filter(|send| *send).map(|_| "PROXY");
    for (key, text, may_have_blanks) in [
        ("healthCheck.path", probe.path.as_deref(), false),
        ("healthCheck.host", probe.host.as_deref(), false),
        ("healthCheck.request", probe.request.as_ref().map(|text| text.0.as_str()), true),
        ("healthCheck.response", probe.response.as_ref().map(|text| text.0.as_str()), true),
        ("healthCheck.grpcService", probe.grpc_service.as_deref(), false),
        ("healthCheck.proxyHeader", header, false),
    ] {
        let Some(text) = text else { continue };
        let fits = |byte: u8| if may_have_blanks { byte.is_ascii() } else { byte.is_ascii_graphic() };
        if probe.kind().foreign_keys().contains(&key) {
            let reason = format!("a probe of protocol {} cannot have it", probe.protocol());
            mistakes.add(&[key, "healthCheck.protocol"], reason);
        } else if key == "healthCheck.path" && !text.starts_with('/') {
            mistakes.add(&[key], "it must start with /");
        } else if text.is_empty() || text.len() > MAX_TEXT_LEN || !text.bytes().all(fits) {
            let blanks = if may_have_blanks { "" } else { ", with no blank" };
            mistakes.add(&[key], format!("it must have 1 to {MAX_TEXT_LEN} ASCII characters{blanks}"));
        }
    }
}
