//! Where the API is served.

use std::{fmt, net::IpAddr, str::FromStr};

use url::Url;

use crate::compute::ParseError;

/// The URL below which the API's paths start, such as `https://compute.googleapis.com/compute/v1/`.
///
/// One that has only a host gets the path `/compute/v1/`.
#[derive(Clone, PartialEq, Eq)]
pub struct BaseUrl(Url);

impl BaseUrl {
    /// Whether requests to it are encrypted.
    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether it is on this machine.
    pub fn is_loopback(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Where Resource Manager is served. Any host but Google's is taken to serve it too, so that no request
    /// goes anywhere that the user did not name.
    pub(super) fn resource_manager(&self) -> Self {
        let mut url = self.0.clone();
        if url.host_str() == Some("compute.googleapis.com") {
            url.set_host(Some("cloudresourcemanager.googleapis.com")).ok();
        }
        url.set_path("/v1/");
        Self(url)
    }

    /// Each segment is escaped, so none can reach outside the base or into the query.
    pub(super) fn join(&self, segments: &[String]) -> Url {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

impl FromStr for BaseUrl {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| ParseError::new("endpoint", text, "it must be an http:// or https:// URL"))?;
        if url.query().is_some() || url.fragment().is_some() || url.authority().contains('@') {
            // What was refused may be a secret, so it is not repeated.
            let host = url.host_str().unwrap_or_default();
            return Err(ParseError::new("endpoint", host, "its URL may not have a user, query or fragment"));
        }
        if url.path() == "/" {
            url.set_path("/compute/v1/");
        }
        Ok(Self(url))
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_is_loopback() {
        let is_loopback = |host: &str| format!("http://{host}/").parse::<BaseUrl>().unwrap().is_loopback();
        assert!(["localhost:1", "127.0.0.1", "127.9.9.9:80", "[::1]:1"].into_iter().all(is_loopback));
        assert!(
            !["localhost.example", "127.0.0.1.example", "10.0.0.1", "[fd20::]"].into_iter().any(is_loopback)
        );
    }

    #[test]
    fn segments_stay_below_the_base() {
        for base in ["http://localhost", "http://localhost/compute/v1", "http://localhost/compute/v1/"] {
            let url = base.parse::<BaseUrl>().unwrap().join(&["operations".into(), "../a?b#c".into()]);
            assert_eq!(url.as_str(), "http://localhost/compute/v1/operations/..%2Fa%3Fb%23c");
        }
    }

    #[test]
    fn resource_manager_is_on_the_same_host_unless_that_is_googles() {
        for (base, expected) in [
            ("https://compute.googleapis.com", "https://cloudresourcemanager.googleapis.com/v1/"),
            ("https://proxy.example:8443/compute/v1/", "https://proxy.example:8443/v1/"),
            ("http://127.0.0.1:8080", "http://127.0.0.1:8080/v1/"),
        ] {
            assert_eq!(base.parse::<BaseUrl>().unwrap().resource_manager().to_string(), expected);
        }
    }

    #[test]
    fn a_password_is_refused_without_being_repeated() {
        let error = "https://me:hunter2@localhost/".parse::<BaseUrl>().unwrap_err().to_string();
        assert!(error.contains("user") && !error.contains("hunter2"), "{error}");
    }
}
