//! Sends one request, again if need be, until it has an answer.

use std::{fmt::Display, sync::Arc, time::Duration};

use reqwest::{Method, Response};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    BaseUrl, RateLimit, TokenSource,
    rate_limit::QuotaGroup,
    raw::{Observer, RawReply, RawRequest},
    reply,
    retry::Retry,
};
use crate::compute::{Error, ErrorKind, Result};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// However little is left of the retry deadline, an attempt gets the time that a healthy call can take.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(10);
/// An endpoint that takes no connection, or sends no JSON, for this long is more likely wrong than busy.
const WRONG_ENDPOINT_AFTER: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub(super) struct Request {
    method: Method,
    segments: Vec<String>,
    query: Vec<(String, String)>,
    body: Option<Vec<u8>>,
    /// Set for a call that blocks by design, and so may outlast the retry deadline.
    blocks_for: Option<Duration>,
    waits_until_ready: bool,
}

impl Request {
    /// `path` must be made of checked names; anything else goes through [`Self::segment`].
    pub(super) fn new(method: Method, path: impl Display) -> Self {
        let segments = path.to_string().split('/').map(Into::into).collect();
        Self { method, segments, query: Vec::new(), body: None, blocks_for: None, waits_until_ready: true }
    }

    pub(super) fn segment(mut self, segment: &str) -> Self {
        self.segments.push(segment.into());
        self
    }

    pub(super) fn query(mut self, name: &str, value: Option<impl ToString>) -> Self {
        self.query.extend(value.map(|value| (name.into(), value.to_string())));
        self
    }

    pub(super) fn json(self, body: &impl Serialize) -> Result<Self> {
        let body =
            serde_json::to_vec(body).map_err(|error| Error::new(ErrorKind::Invalid, error.to_string()))?;
        Ok(Self { body: Some(body), ..self })
    }

    fn quota_group(&self) -> QuotaGroup {
        let is_read_by_post =
            |verb: &String| ["listNetworkEndpoints", "listInstances", "getHealth"].contains(&verb.as_str());
        if self.segments.iter().any(|segment| segment == "operations") {
            QuotaGroup::Operations
        } else if self.method == Method::GET || self.segments.last().is_some_and(is_read_by_post) {
            QuotaGroup::Reads
        } else {
            QuotaGroup::Writes
        }
    }

    pub(super) fn blocking_for(self, limit: Duration) -> Self {
        Self { blocks_for: Some(limit), ..self }
    }

    pub(super) fn reporting_not_ready(self) -> Self {
        Self { waits_until_ready: false, ..self }
    }

    fn is_retried_after(&self, error: &Error) -> bool {
        error.kind().is_transient() && (self.waits_until_ready || error.kind() != ErrorKind::NotReady)
    }

    fn to_raw(&self) -> RawRequest {
        let body = self.body.as_ref().and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
        let query = self.query.iter().cloned().collect();
        RawRequest { query, ..RawRequest::new(self.method.as_str(), self.segments.join("/"), body) }
    }
}

/// What became of a request.
pub(super) struct Outcome<T> {
    pub result: Result<T>,
    /// Whether an attempt went unanswered, so that the server may have acted on it.
    pub in_doubt: bool,
}

struct AttemptError {
    error: Error,
    delivery: Delivery,
    retry_after: Duration,
}

/// How far a failed attempt got.
enum Delivery {
    NoConnection,
    NotApplied,
    MaybeApplied,
    /// The status was a success, but the body is not whole JSON, as from a proxy. It may have been applied.
    Garbled,
}

impl AttemptError {
    fn new(error: Error, delivery: Delivery) -> Self {
        Self { error, delivery, retry_after: Duration::ZERO }
    }
}

#[derive(Clone)]
pub(super) struct Transport {
    pub http: reqwest::Client,
    pub base: BaseUrl,
    pub tokens: Option<Arc<dyn TokenSource>>,
    pub rate_limit: RateLimit,
    pub retry_deadline: Duration,
    pub operation_deadline: Duration,
    pub observer: Option<Observer>,
}

impl Transport {
    pub(super) async fn read<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.send(request).await.result
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, request: &Request) -> Outcome<T> {
        // Time in the queue of our own rate limit is not the server's, so the deadline starts after it.
        self.rate_limit.admit(request.quota_group()).await;
        let mut retry = Retry::within(self.retry_deadline);
        let mut in_doubt = false;
        let mut looks_wrong = true;
        loop {
            let timeout = retry.remaining().clamp(SHORTEST_TIMEOUT, REQUEST_TIMEOUT);
            let failure = match self.attempt(request, request.blocks_for.unwrap_or(timeout)).await {
                Ok(value) => return Outcome { result: Ok(value), in_doubt },
                Err(failure) => failure,
            };
            in_doubt |= matches!(failure.delivery, Delivery::MaybeApplied | Delivery::Garbled);
            if !request.is_retried_after(&failure.error) {
                return Outcome { result: Err(failure.error), in_doubt };
            }
            looks_wrong &= matches!(failure.delivery, Delivery::NoConnection | Delivery::Garbled);
            let gives_up = looks_wrong && retry.elapsed() > WRONG_ENDPOINT_AFTER;
            let delay = if gives_up { None } else { retry.next_delay(failure.retry_after) };
            let Some(delay) = delay else {
                return Outcome { result: Err(failure.error.with_note(retry.summary())), in_doubt };
            };
            let error = failure.error.to_string();
            tracing::warn!(method = %request.method, path = request.segments.join("/"), error, "retrying in {delay:.1?}");
            tokio::time::sleep(delay).await;
            self.rate_limit.admit(request.quota_group()).await;
        }
    }

    async fn attempt<T: DeserializeOwned>(
        &self,
        request: &Request,
        timeout: Duration,
    ) -> Result<T, AttemptError> {
        let not_sent = |error| AttemptError::new(error, Delivery::NotApplied);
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

        let on_reply = self.observer.as_ref().map(|observe| observe(request.to_raw()));
        let response = builder.send().await.map_err(|error| self.no_answer(error))?;
        let status = response.status();
        tracing::debug!(method = %request.method, path = request.segments.join("/"), status = status.as_u16());
        let retry_after = reply::retry_after(response.headers()).unwrap_or_default();
        let mut body = self.read_body(response).await?;
        if let Some(token) = token.filter(|_| !status.is_success()) {
            body = token.redact(&body);
        }
        if let Some(on_reply) = on_reply {
            on_reply(RawReply {
                status: status.as_u16(),
                body: serde_json::from_slice(&body).unwrap_or_default(),
            });
        }
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|error| match error.is_data() {
                true => AttemptError::new(reply::unreadable(error), Delivery::MaybeApplied),
                false => AttemptError::new(reply::not_json(&error), Delivery::Garbled),
            });
        }
        let error = reply::api_error(status, &body);
        let delivery = if error.kind() == ErrorKind::Unavailable {
            Delivery::MaybeApplied
        } else {
            Delivery::NotApplied
        };
        Err(AttemptError { error, delivery, retry_after })
    }

    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>, AttemptError> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.no_answer(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                let error =
                    reply::unreadable(format_args!("it is larger than {} MiB", MAX_REPLY_BYTES >> 20));
                return Err(AttemptError::new(error, Delivery::MaybeApplied));
            }
        }
        Ok(body)
    }

    fn no_answer(&self, error: reqwest::Error) -> AttemptError {
        let delivery = if error.is_connect() { Delivery::NoConnection } else { Delivery::MaybeApplied };
        let message = format!("no answer from {}: {}", self.base, reply::with_causes(&error.without_url()));
        AttemptError::new(Error::new(ErrorKind::Unavailable, message), delivery)
    }
}
