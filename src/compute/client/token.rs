//! Access tokens.

use std::fmt;

use async_trait::async_trait;
use reqwest::{RequestBuilder, header::HeaderValue};

use crate::compute::{Error, ErrorKind, ProjectId, Result};

/// Hands out access tokens. It is asked before every request, so it should cache them.
#[async_trait]
pub trait TokenSource: Send + Sync {
    /// A token that is valid now.
    ///
    /// # Errors
    /// [`ErrorKind::Unavailable`] is retried; anything else ends the call.
    async fn token(&self) -> Result<Token>;
}

/// An OAuth 2 access token. It never shows in `Debug` output.
#[derive(Clone)]
pub struct Token {
    secret: String,
    quota_project: Option<String>,
}

impl Token {
    /// A token from its text. Blanks around it are dropped.
    pub fn new(secret: impl AsRef<str>) -> Self {
        Self { secret: secret.as_ref().trim().to_owned(), quota_project: None }
    }

    /// Counts the requests against this project's quota.
    #[must_use]
    pub fn with_quota_project(self, project: &ProjectId) -> Self {
        Self { quota_project: Some(project.to_string()), ..self }
    }

    #[cfg(feature = "google-auth")]
    pub(super) fn from_headers(headers: &reqwest::header::HeaderMap) -> Option<Self> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let secret = text("authorization")?.split_once(' ')?.1;
        Some(Self { quota_project: text(QUOTA_HEADER).map(Into::into), ..Self::new(secret) })
    }

    pub(super) fn sign(&self, request: RequestBuilder) -> Result<RequestBuilder> {
        let mut bearer = HeaderValue::from_str(&format!("Bearer {}", self.secret)).map_err(|_| {
            Error::new(ErrorKind::Unauthenticated, "the access token has a control character")
        })?;
        bearer.set_sensitive(true);
        let request = request.header("authorization", bearer);
        Ok(match &self.quota_project {
            Some(project) => request.header(QUOTA_HEADER, project),
            None => request,
        })
    }

    /// A proxy's error page may quote the request.
    pub(super) fn redact(&self, text: &[u8]) -> Vec<u8> {
        // A placeholder as short as a word is no secret, and would match ordinary text.
        const SHORTEST_SECRET: usize = 12;
        if self.secret.len() < SHORTEST_SECRET {
            return text.to_vec();
        }
        String::from_utf8_lossy(text).replace(&self.secret, "[token]").into_bytes()
    }
}

const QUOTA_HEADER: &str = "x-goog-user-project";

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").finish_non_exhaustive()
    }
}

#[async_trait]
impl TokenSource for Token {
    async fn token(&self) -> Result<Token> {
        Ok(self.clone())
    }
}
