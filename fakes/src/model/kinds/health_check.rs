//! Health checks.

use crate::{error::Result, model::Body};

const MAX_PAYLOAD_LEN: usize = 1024;
const STREAM: &[&str] = &["request", "response", "proxyHeader"];
const HTTP: &[&str] = &["requestPath", "host", "response", "proxyHeader"];
const GRPC: &[&str] = &["grpcServiceName"];

/// Each type, with its block, its default port and its own fields.
const TYPES: [(&str, &str, Option<u64>, &[&str]); 7] = [
    ("TCP", "tcpHealthCheck", Some(80), STREAM),
    ("SSL", "sslHealthCheck", Some(443), STREAM),
    ("HTTP", "httpHealthCheck", Some(80), HTTP),
    ("HTTPS", "httpsHealthCheck", Some(443), HTTP),
    ("HTTP2", "http2HealthCheck", Some(443), HTTP),
    ("GRPC", "grpcHealthCheck", None, GRPC),
    ("GRPC_WITH_TLS", "grpcTlsHealthCheck", None, GRPC),
];

pub(super) fn check(body: &mut Body) -> Result<()> {
    let chosen = body.choice("type", &TYPES.map(|(name, ..)| name))?.ok_or_else(|| body.missing("type"))?;
    for (name, block, default_port, fields) in TYPES {
        if name == chosen {
            body.ensure(body.has(block), block, "This field must be set.")?;
            body.within(block, |probe| check_probe(probe, default_port, fields))?;
        } else {
            body.forbid(block, "It does not match the type of the health check.")?;
        }
    }
    body.within("logConfig", |logging| logging.flag("enable").map(|enable| logging.set("enable", enable)))?;
    let interval = body.number_or("checkIntervalSec", 1..=300, 5)?;
    body.number_or("timeoutSec", 1..=interval, 5)?;
    body.number_or("healthyThreshold", 1..=10, 2)?;
    body.number_or("unhealthyThreshold", 1..=10, 2).map(drop)
}

fn check_probe(probe: &mut Body, default_port: Option<u64>, fields: &[&str]) -> Result<()> {
    if probe.choice("portSpecification", &["USE_FIXED_PORT", "USE_SERVING_PORT"])? == Some("USE_SERVING_PORT")
    {
        probe.forbid("port", "It cannot be set with USE_SERVING_PORT.")?;
    } else {
        probe.set_default("port", default_port);
        probe.number("port", 1..=65535)?.ok_or_else(|| probe.missing("port"))?;
    }
    for field in [STREAM, HTTP, GRPC].concat().iter().filter(|field| !fields.contains(field)) {
        probe.forbid(field, "A health check of this type has no such field.")?;
    }
    if fields.contains(&"proxyHeader") {
        probe.choice_or_first("proxyHeader", &["NONE", "PROXY_V1"])?;
    }
    if fields.contains(&"requestPath") {
        probe.set_default("requestPath", "/");
        let is_absolute = probe.text("requestPath")?.is_some_and(|path| path.starts_with('/'));
        probe.ensure(is_absolute, "requestPath", "Must start with a slash.")?;
    }
    ["request", "response", "grpcServiceName"].iter().try_for_each(|field| {
        let fits = probe.text(field)?.is_none_or(|text| text.is_ascii() && text.len() <= MAX_PAYLOAD_LEN);
        probe.ensure(fits, field, "Must be at most 1024 ASCII characters.")
    })
}
