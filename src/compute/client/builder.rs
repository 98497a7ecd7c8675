//! Configures a client.

use std::{sync::Arc, time::Duration};

use super::{BaseUrl, Client, RateLimit, TokenSource, transport::Transport};
use crate::compute::{Error, ErrorKind, Result};

const GOOGLE: &str = "https://compute.googleapis.com/compute/v1/";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The settings of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    endpoint: Option<BaseUrl>,
    tokens: Option<Arc<dyn TokenSource>>,
    rate_limit: RateLimit,
    retry_deadline: Duration,
    operation_deadline: Duration,
}

impl Default for ClientBuilder {
    fn default() -> Self {
        Self {
            endpoint: None,
            tokens: None,
            rate_limit: RateLimit::default(),
            retry_deadline: Duration::from_secs(150),
            operation_deadline: Duration::from_secs(600),
        }
    }
}

impl ClientBuilder {
    /// Where the API is served. The default is Google's endpoint.
    pub fn endpoint(mut self, endpoint: BaseUrl) -> Self {
        self.endpoint = Some(endpoint);
        self
    }

    /// A [`Token`](super::Token), or a source of them.
    ///
    /// The default is Application Default Credentials for an `https://` endpoint, and none for `http://`.
    pub fn token(mut self, source: impl TokenSource + 'static) -> Self {
        self.tokens = Some(Arc::new(source));
        self
    }

    /// How fast requests may be sent. Give several clients clones of one limit to have them share it.
    pub fn rate_limit(mut self, limit: RateLimit) -> Self {
        self.rate_limit = limit;
        self
    }

    /// For how long one request is retried. The default is 150 seconds.
    ///
    /// Google refills rate quotas each minute, so less than that may give up on a spent quota.
    pub fn retry_deadline(mut self, deadline: Duration) -> Self {
        self.retry_deadline = deadline;
        self
    }

    /// For how long an Operation is awaited before its outcome is called unknown. The default is 10 minutes.
    /// A detach gets an hour more, since it lasts while connections drain.
    pub fn operation_deadline(mut self, deadline: Duration) -> Self {
        self.operation_deadline = deadline;
        self
    }

    /// Makes the client. It sends nothing, and looks for no credentials, until its first call.
    ///
    /// # Errors
    /// If a token would travel over plain HTTP to another machine, or TLS cannot be set up.
    pub fn build(self) -> Result<Client> {
        let base = match self.endpoint {
            Some(endpoint) => endpoint,
            None => GOOGLE.parse().map_err(|error| Error::new(ErrorKind::Invalid, format!("{error}")))?,
        };
        let tokens = match self.tokens {
            Some(_) if !base.is_https() && !base.is_loopback() => {
                let message = format!("refusing to send a token over plain HTTP to {base}; use https://");
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            None if base.is_https() => Some(default_tokens()?),
            tokens => tokens,
        };
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("lbaddr/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT);
        if base.is_loopback() {
            // A proxy would take the token off this machine.
            http = http.no_proxy();
        }
        if !base.is_https() && base.is_loopback() {
            // Nothing will use TLS, so a machine with no root certificates can still reach an emulator.
            http = http.tls_certs_only([]);
        }
        let http = http.build().map_err(|error| {
            Error::new(ErrorKind::Other, format!("cannot set up HTTP: {}", super::reply::with_causes(&error)))
        })?;
        let Self { rate_limit, retry_deadline, operation_deadline, .. } = self;
        let transport =
            Transport { http, base, tokens, rate_limit, retry_deadline, operation_deadline, observer: None };
        Ok(Client { transport: Arc::new(transport) })
    }
}

#[cfg(feature = "google-auth")]
fn default_tokens() -> Result<Arc<dyn TokenSource>> {
    Ok(Arc::new(super::ApplicationDefault::new()))
}

#[cfg(not(feature = "google-auth"))]
fn default_tokens() -> Result<Arc<dyn TokenSource>> {
    Err(Error::new(
        ErrorKind::Unauthenticated,
        "give the client a token, or turn on lbaddr's `google-auth` feature",
    ))
}
