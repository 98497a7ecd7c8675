//! Probes of backends.

use serde::{Deserialize, Serialize};

resource! {
    /// Decides which VMs of a backend service get traffic.
    HealthCheck {
        /// Which of the probes is set.
        #[serde(rename = "type")]
        check_type: Option<HealthCheckType>,
        /// The probe, for type TCP.
        tcp_health_check: Option<Probe>,
        /// The probe, for type HTTP.
        http_health_check: Option<Probe>,
    }
}

open_enum! {
    /// How a VM is probed.
    HealthCheckType {
        /// A connection is opened.
        Tcp = "TCP",
        /// A GET must answer 200.
        Http = "HTTP",
    }
}

/// Where a health check knocks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Probe {
    /// The port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The path, for HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_path: Option<String>,
}
