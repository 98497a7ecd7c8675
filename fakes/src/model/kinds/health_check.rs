//! Health checks.

use crate::{error::Result, model::Body};

/// Each type, with its block and its default port.
const TYPES: [(&str, &str, u64); 6] = [
    ("TCP", "tcpHealthCheck", 80),
    ("SSL", "sslHealthCheck", 443),
    ("HTTP", "httpHealthCheck", 80),
    ("HTTPS", "httpsHealthCheck", 443),
    ("HTTP2", "http2HealthCheck", 443),
    ("GRPC", "grpcHealthCheck", 443),
];

pub(super) fn check(body: &mut Body) -> Result<()> {
    let chosen = body.choice("type", &TYPES.map(|(name, ..)| name))?.ok_or_else(|| body.missing("type"))?;
    for (name, block, default_port) in TYPES {
        if name != chosen {
            body.forbid(block, "It does not match the type of the health check.")?;
            continue;
        }
        let mut probe = body.object(block)?.ok_or_else(|| body.missing(block))?;
        probe.choice("portSpecification", &["USE_FIXED_PORT"])?;
        probe.number_or("port", 1..=65535, default_port)?;
        if name != "GRPC" {
            probe.choice_or_first("proxyHeader", &["NONE", "PROXY_V1"])?;
        }
        if name.starts_with("HTTP") {
            probe.set_default("requestPath", "/");
            let is_absolute = probe.text("requestPath")?.is_some_and(|path| path.starts_with('/'));
            probe.ensure(is_absolute, "requestPath", "Must start with a slash.")?;
        } else {
            probe.forbid("requestPath", "Only an HTTP health check has a path.")?;
        }
        body.set(block, probe);
    }
    let interval = body.number_or("checkIntervalSec", 1..=300, 5)?;
    body.number_or("timeoutSec", 1..=interval, 5)?;
    body.number_or("healthyThreshold", 1..=10, 2)?;
    body.number_or("unhealthyThreshold", 1..=10, 2).map(drop)
}
