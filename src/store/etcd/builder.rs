//! The settings of a connection to etcd.

use std::{error::Error as _, fmt, net::Ipv6Addr, time::Duration};

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{EtcdStore, members::Members};
use crate::store::{Error, ErrorKind, Result};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24);

/// Configures an [`EtcdStore`]. Either certificate setting turns TLS on.
#[derive(Clone)]
#[must_use]
pub struct EtcdStoreBuilder {
    endpoints: Vec<String>,
    authority: Option<Certificate>,
    identity: Option<Identity>,
    timeout: Duration,
}

impl EtcdStoreBuilder {
    pub(super) fn new(endpoints: Vec<String>) -> Self {
        Self { endpoints, authority: None, identity: None, timeout: DEFAULT_TIMEOUT }
    }

    /// Trusts these PEM certificates, instead of the system's.
    pub fn ca_certificate(self, pem: impl AsRef<[u8]>) -> Self {
        Self { authority: Some(Certificate::from_pem(pem)), ..self }
    }

    /// Presents this PEM certificate, with its private key.
    pub fn client_certificate(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        Self { identity: Some(Identity::from_pem(certificate, key)), ..self }
    }

    /// The deadline of each request, failover included: 10 seconds unless set, and at most a day.
    ///
    /// A write that runs into it has an unknown outcome, so a short one leaks more values.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST_TIMEOUT), ..self }
    }

    /// Checks the settings. The first call to the store connects.
    pub fn build(self) -> Result<EtcdStore> {
        if self.endpoints.is_empty() {
            return Err(Error::new(ErrorKind::Invalid, "no etcd endpoint is given"));
        }
        let endpoints = self.endpoints.iter().map(|address| Ok((address.clone(), self.endpoint(address)?)));
        Ok(EtcdStore { members: Members::new(endpoints.collect::<Result<_>>()?, self.timeout) })
    }

    fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let malformed =
            || Error::new(ErrorKind::Invalid, format!("the etcd endpoint {address:?} is not HOST:PORT"));
        let tls = self.tls(host_of(address).ok_or_else(malformed)?);
        let scheme = if tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}")).map_err(|_| malformed())?;
        // Pings find a connection whose other end vanished. etcd allows one every five seconds.
        let endpoint = endpoint.connect_timeout(self.timeout / 2).http2_keep_alive_interval(DEFAULT_TIMEOUT);
        let Some(tls) = tls else { return Ok(endpoint) };
        endpoint.tls_config(tls).map_err(|error| {
            let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            Error::new(ErrorKind::Invalid, format!("the certificates for etcd cannot be used: {cause}"))
                .caused_by(error)
        })
    }

    fn tls(&self, host: &str) -> Option<ClientTlsConfig> {
        let tls = ClientTlsConfig::new().domain_name(host);
        let tls = match &self.authority {
            Some(authority) => tls.ca_certificate(authority.clone()),
            None if self.identity.is_some() => tls.with_native_roots(),
            None => return None,
        };
        Some(self.identity.iter().cloned().fold(tls, ClientTlsConfig::identity))
    }
}

/// The host of `HOST:PORT`, without the brackets of an IPv6 address.
fn host_of(address: &str) -> Option<&str> {
    let (host, port) = address.rsplit_once(':')?;
    port.parse::<u16>().ok()?;
    if let Some(ip) = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        return ip.parse::<Ipv6Addr>().is_ok().then_some(ip);
    }
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    (is_name && !host.is_empty()).then_some(host)
}

/// Leaves out the private key.
impl fmt::Debug for EtcdStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtcdStoreBuilder").field("endpoints", &self.endpoints).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::host_of;

    #[test]
    fn an_endpoint_is_a_host_and_a_port_and_nothing_else() {
        assert_eq!(host_of("etcd-0.example:2379"), Some("etcd-0.example"));
        assert_eq!(host_of("[::1]:2379"), Some("::1"));
        for address in
            ["", "etcd", ":1", "a:70000", "::1:2379", "http://a:1", "user@a:1", "a/b:1", "a:1/", "[a]:1"]
        {
            assert_eq!(host_of(address), None, "{address}");
        }
    }
}
