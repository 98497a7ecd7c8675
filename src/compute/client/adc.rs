//! Application Default Credentials.

use std::{
    fmt,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};

use super::{Token, TokenSource, reply::with_causes};
use crate::compute::{Error, ErrorKind, Result};

/// Away from Google Cloud, the last resort, the metadata server, may never answer.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// Tokens from Application Default Credentials, refreshed before they expire.
///
/// It tries the file that `GOOGLE_APPLICATION_CREDENTIALS` names, then gcloud's, then the metadata
/// server, and does none of that until a token is first asked for.
#[derive(Default)]
pub struct ApplicationDefault {
    credentials: Mutex<Option<Credentials>>,
    has_worked: AtomicBool,
}

impl ApplicationDefault {
    /// A source that has not yet looked for credentials.
    pub fn new() -> Self {
        Self::default()
    }

    fn credentials(&self) -> Result<Credentials> {
        let mut cached = self.credentials.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(credentials) = &*cached {
            return Ok(credentials.clone());
        }
        let credentials = Builder::default().build().map_err(|error| missing(&with_causes(&error)))?;
        Ok(cached.insert(credentials).clone())
    }
}

fn missing(cause: &str) -> Error {
    Error::new(ErrorKind::Unauthenticated, format!("no usable Application Default Credentials: {cause}"))
}

#[async_trait]
impl TokenSource for ApplicationDefault {
    async fn token(&self) -> Result<Token> {
        let credentials = self.credentials()?;
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, credentials.headers(Default::default())).await;
        let (is_transient, cause) = match fetched {
            Ok(Ok(CacheableResource::New { data, .. })) => {
                self.has_worked.store(true, Ordering::Relaxed);
                return Token::from_headers(&data).ok_or_else(|| missing("they gave no access token"));
            }
            Ok(Ok(CacheableResource::NotModified)) => (false, "they gave no access token".into()),
            Ok(Err(error)) => (error.is_transient(), with_causes(&error)),
            Err(_) => (true, format!("no token came within {} seconds", FETCH_TIMEOUT.as_secs())),
        };
        // The library remembers a failure, a permanent one for good, so the next call starts afresh.
        self.credentials.lock().unwrap_or_else(PoisonError::into_inner).take();
        if is_transient && self.has_worked.load(Ordering::Relaxed) {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("cannot refresh the access token: {cause}"),
            ));
        }
        Err(missing(&cause))
    }
}

impl fmt::Debug for ApplicationDefault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApplicationDefault").finish_non_exhaustive()
    }
}
