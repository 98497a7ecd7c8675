//! Turns what came back, or did not, into errors.

use std::{fmt::Display, time::Duration};

use reqwest::{StatusCode, header::HeaderMap};
use serde::Deserialize;

use crate::compute::{Error, ErrorKind};

#[derive(Deserialize)]
struct ErrorReply {
    error: ErrorBody,
}

/// The `error` of a reply or of an Operation.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ErrorBody {
    message: Option<String>,
    errors: Vec<ErrorItem>,
    /// Where the reason is when `errors` is missing or vague.
    details: Vec<ErrorItem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorItem {
    reason: Option<String>,
    code: Option<String>,
    message: Option<String>,
}

impl ErrorBody {
    pub(super) fn into_error(self, status: u16, fallback: &str) -> Error {
        let first = self.errors.into_iter().next().unwrap_or_default();
        let message = self.message.or(first.message).unwrap_or_else(|| fallback.to_owned());
        let mut details = self.details.into_iter().filter_map(|detail| detail.reason);
        let reason = match first.reason.or(first.code) {
            // Whatever else such a reply says, it passes once other Operations have ended.
            Some(reason) => {
                details.find(|detail| detail == "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED").or(Some(reason))
            }
            None => details.next(),
        };
        Error::from_api(status, reason.as_deref(), message)
    }
}

pub(super) fn api_error(status: StatusCode, body: &[u8]) -> Error {
    if let Ok(ErrorReply { error }) = serde_json::from_slice(body) {
        return error.into_error(status.as_u16(), &format!("HTTP {status}"));
    }
    let text = String::from_utf8_lossy(body);
    let excerpt: String = text.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(120).collect();
    let message = format!("HTTP {status}, not in the API's format; check the endpoint: {excerpt:?}");
    match status {
        // From a proxy or a wrong endpoint, this says nothing of whether the resource exists.
        StatusCode::NOT_FOUND => Error::new(ErrorKind::Other, message),
        _ => Error::from_api(status.as_u16(), None, message),
    }
}

pub(super) fn unreadable(cause: impl Display) -> Error {
    Error::new(ErrorKind::Other, format!("cannot read Compute Engine's reply: {cause}"))
}

pub(super) fn not_json(cause: &serde_json::Error) -> Error {
    let message = format!("the reply is not whole JSON; check the endpoint and any proxy: {cause}");
    Error::new(ErrorKind::Unavailable, message)
}

/// `Retry-After` is a number of seconds or a date.
pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    })
}

/// HTTP and TLS libraries keep the useful part of an error in its sources.
pub(super) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text
}
