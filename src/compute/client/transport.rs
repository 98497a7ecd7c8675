//! Sends one request, again if need be, until it has an answer.

use std::{fmt::Display, sync::Arc, time::Duration};

use reqwest::{Method, Response};
use serde::{Serialize, de::DeserializeOwned};

use super::{BaseUrl, RateLimit, TokenSource, reply, retry::Retry};
use crate::compute::{Error, ErrorKind, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// However little is left of the retry deadline, an attempt gets the time that a healthy call can take.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
/// An endpoint that takes no connection for this long is more likely wrong than busy.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Request {
    method: Method,
    segments: Vec<String>,
    query: Vec<(&'static str, String)>,
    body: Option<Vec<u8>>,
    /// Set for a call that blocks by design, and so may outlast the retry deadline.
    blocks_for: Option<Duration>,
}

impl Request {
    /// `path` must be made of checked names; anything else goes through [`Self::segment`].
    pub(super) fn new(method: Method, path: impl Display) -> Self {
        let segments = path.to_string().split('/').map(Into::into).collect();
        Self { method, segments, query: Vec::new(), body: None, blocks_for: None }
    }

    pub(super) fn segment(mut self, segment: &str) -> Self {
        self.segments.push(segment.into());
        self
    }

    pub(super) fn query(mut self, name: &'static str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name, value.to_string())));
        self
    }

    pub(super) fn json(self, body: &impl Serialize) -> Result<Self> {
        let body =
            serde_json::to_vec(body).map_err(|error| Error::new(ErrorKind::Invalid, error.to_string()))?;
        Ok(Self { body: Some(body), ..self })
    }

    pub(super) fn blocking_for(self, limit: Duration) -> Self {
        Self { blocks_for: Some(limit), ..self }
    }
}

/// What became of a request.
pub(super) struct Sent<T> {
    pub result: Result<T>,
    /// Whether an attempt went unanswered, so that the server may have acted on it.
    pub in_doubt: bool,
}

struct Miss {
    error: Error,
    reach: Reach,
    retry_after: Duration,
}

/// How far a failed attempt got.
#[derive(PartialEq)]
enum Reach {
    NoConnection,
    NotApplied,
    MaybeApplied,
}

impl Miss {
    fn new(error: Error, reach: Reach) -> Self {
        Self { error, reach, retry_after: Duration::ZERO }
    }
}

pub(super) struct Transport {
    pub http: reqwest::Client,
    pub base: BaseUrl,
    pub tokens: Option<Arc<dyn TokenSource>>,
    pub rate_limit: RateLimit,
    pub retry_deadline: Duration,
    pub operation_deadline: Duration,
}

impl Transport {
    pub(super) async fn read<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.send(request).await.result
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, request: &Request) -> Sent<T> {
        // Time in the queue of our own rate limit is not the server's, so the deadline starts after it.
        self.rate_limit.admit().await;
        let mut retry = Retry::within(self.retry_deadline);
        let mut in_doubt = false;
        loop {
            let patience = retry.remaining().clamp(SHORTEST_TIMEOUT, REQUEST_TIMEOUT);
            let miss = match self.attempt(request, request.blocks_for.unwrap_or(patience)).await {
                Ok(value) => return Sent { result: Ok(value), in_doubt },
                Err(miss) => miss,
            };
            in_doubt |= miss.reach == Reach::MaybeApplied;
            if !miss.error.kind().is_transient() {
                return Sent { result: Err(miss.error), in_doubt };
            }
            let hopeless =
                miss.reach == Reach::NoConnection && !in_doubt && retry.elapsed() > CONNECT_PATIENCE;
            let Some(delay) = (!hopeless).then(|| retry.next_delay(miss.retry_after)).flatten() else {
                return Sent { result: Err(miss.error.with_note(retry.summary())), in_doubt };
            };
            let error = miss.error.to_string();
            tracing::warn!(method = %request.method, path = request.segments.join("/"), error, "retrying in {delay:.1?}");
            tokio::time::sleep(delay).await;
            self.rate_limit.admit().await;
        }
    }

    async fn attempt<T: DeserializeOwned>(&self, request: &Request, timeout: Duration) -> Result<T, Miss> {
        let not_sent = |error| Miss::new(error, Reach::NotApplied);
        let url = self.base.join(&request.segments);
        let mut builder =
            self.http.request(request.method.clone(), url).query(&request.query).timeout(timeout);
        builder = match &request.body {
            Some(body) => builder.header("content-type", "application/json").body(body.clone()),
            // Google answers 411 to a POST that does not state its length.
            None if request.method == Method::POST => builder.header("content-length", "0"),
            None => builder,
        };
        let mut token = None;
        if let Some(source) = &self.tokens {
            builder =
                token.insert(source.token().await.map_err(not_sent)?).sign(builder).map_err(not_sent)?;
        }

        let response = builder.send().await.map_err(|error| self.broken(error))?;
        let status = response.status();
        tracing::debug!(method = %request.method, path = request.segments.join("/"), status = status.as_u16());
        let retry_after = reply::retry_after(response.headers()).unwrap_or_default();
        let body = self.read_body(response).await?;
        if status.is_success() {
            return serde_json::from_slice(&body)
                .map_err(|error| Miss::new(reply::unreadable(error), Reach::MaybeApplied));
        }
        let error = reply::refusal(status, &token.map(|token| token.redact(&body)).unwrap_or(body));
        let reach =
            if error.kind() == ErrorKind::Unavailable { Reach::MaybeApplied } else { Reach::NotApplied };
        Err(Miss { error, reach, retry_after })
    }

    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>, Miss> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                let error =
                    reply::unreadable(format_args!("it is larger than {} MiB", MAX_REPLY_BYTES >> 20));
                return Err(Miss::new(error, Reach::MaybeApplied));
            }
        }
        Ok(body)
    }

    fn broken(&self, error: reqwest::Error) -> Miss {
        let reach = if error.is_connect() { Reach::NoConnection } else { Reach::MaybeApplied };
        let message = format!("no answer from {}: {}", self.base, reply::with_causes(&error.without_url()));
        Miss::new(Error::new(ErrorKind::Unavailable, message), reach)
    }
}
