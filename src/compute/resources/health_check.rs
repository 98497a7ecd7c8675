//! Probes of backends.

use super::OtherFields;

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
        /// The probe, for type SSL.
        ssl_health_check: Option<Box<Probe>>,
        /// The probe, for type HTTPS.
        https_health_check: Option<Box<Probe>>,
        /// The probe, for type HTTP2.
        http2_health_check: Option<Box<Probe>>,
        /// The probe, for type GRPC.
        grpc_health_check: Option<Box<Probe>>,
        /// The probe, for type GRPC_WITH_TLS.
        grpc_tls_health_check: Option<Box<Probe>>,
        /// The time between probes. The API takes `None` as 5.
        check_interval_sec: Option<u32>,
        /// How long a probe may take, at most the interval. The API takes `None` as 5.
        timeout_sec: Option<u32>,
        /// How many successes in a row make a VM healthy. The API takes `None` as 2.
        healthy_threshold: Option<u32>,
        /// How many failures in a row make a VM unhealthy. The API takes `None` as 2.
        unhealthy_threshold: Option<u32>,
        /// Whether changes of health are logged.
        log_config: HealthCheckLogConfig,
        /// What else the API returned, apart from what only it sets.
        #[serde(flatten, deserialize_with = "OtherFields::writable")]
        other: OtherFields,
    }
}

impl HealthCheck {
    /// The probe of its type.
    pub fn probe(&self) -> Option<&Probe> {
        match self.check_type.as_ref()? {
            HealthCheckType::Tcp => self.tcp_health_check.as_ref(),
            HealthCheckType::Http => self.http_health_check.as_ref(),
            HealthCheckType::Ssl => self.ssl_health_check.as_deref(),
            HealthCheckType::Https => self.https_health_check.as_deref(),
            HealthCheckType::Http2 => self.http2_health_check.as_deref(),
            HealthCheckType::Grpc => self.grpc_health_check.as_deref(),
            HealthCheckType::GrpcWithTls => self.grpc_tls_health_check.as_deref(),
            HealthCheckType::Other(_) => None,
        }
    }

    /// Sets the type and its probe, and drops the probe of any other type.
    pub fn set_probe(&mut self, check_type: HealthCheckType, probe: Probe) {
        let probe_if = |its_type| (check_type == its_type).then(|| probe.clone());
        self.tcp_health_check = probe_if(HealthCheckType::Tcp);
        self.http_health_check = probe_if(HealthCheckType::Http);
        self.ssl_health_check = probe_if(HealthCheckType::Ssl).map(Box::new);
        self.https_health_check = probe_if(HealthCheckType::Https).map(Box::new);
        self.http2_health_check = probe_if(HealthCheckType::Http2).map(Box::new);
        self.grpc_health_check = probe_if(HealthCheckType::Grpc).map(Box::new);
        self.grpc_tls_health_check = probe_if(HealthCheckType::GrpcWithTls).map(Box::new);
        self.check_type = Some(check_type);
    }

    /// The port that is probed, with the API's default filled in. gRPC has no default.
    pub fn effective_port(&self) -> Option<u16> {
        let default = match self.check_type.as_ref()? {
            HealthCheckType::Tcp | HealthCheckType::Http => Some(80),
            HealthCheckType::Ssl | HealthCheckType::Https | HealthCheckType::Http2 => Some(443),
            _ => None,
        };
        self.probe()?.port.or(default)
    }
}

open_enum! {
    /// How a VM is probed.
    HealthCheckType {
        /// A connection is opened.
        Tcp = "TCP",
        /// A GET must answer 200.
        Http = "HTTP",
        /// A TLS handshake is made.
        Ssl = "SSL",
        /// A GET over TLS must answer 200.
        Https = "HTTPS",
        /// A GET over HTTP/2 and TLS must answer 200.
        Http2 = "HTTP2",
        /// gRPC's health service must answer `SERVING`.
        Grpc = "GRPC",
        /// The same, over TLS.
        GrpcWithTls = "GRPC_WITH_TLS",
    }
}

block! {
    /// What a health check sends, and where.
    Probe {
        /// The port.
        port: Option<u16>,
        /// The path, for HTTP, HTTPS and HTTP2. The API takes `None` as `/`.
        request_path: Option<String>,
        /// The `Host` header, for HTTP, HTTPS and HTTP2.
        host: Option<String>,
        /// What is sent once connected, for TCP and SSL.
        request: Option<String>,
        /// What the reply must have, for all but gRPC.
        response: Option<String>,
        /// What goes ahead of the request, for all but gRPC.
        proxy_header: ProxyHeader,
        /// The service that is asked about, for gRPC.
        grpc_service_name: Option<String>,
    }
}

open_enum! {
    /// What a probe sends ahead of its request.
    ProxyHeader {
        /// Nothing, which is the default.
        None = "NONE",
        /// Version 1 of the PROXY protocol's header.
        ProxyV1 = "PROXY_V1",
    }
}

defaults!(ProxyHeader::None);

block! {
    /// What a health check logs.
    HealthCheckLogConfig {
        /// Whether changes of health are logged.
        enable: bool,
    }
}
