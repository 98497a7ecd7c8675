//! The query parameters of a request.

use std::{collections::HashMap, str::FromStr};

use axum::http::HeaderMap;
use lbaddr::compute::Link;
use uuid::Uuid;

use super::fields::Fields;
use crate::{
    Call,
    error::{ApiError, Result},
    model::{MAX_PAGE_SIZE, Paging, Query},
};

/// From this dated version of the API on, a listing always succeeds in part.
const PARTIAL_SUCCESS_SINCE: &str = "2026-09-01";

pub(super) struct Parameters(HashMap<String, String>);

impl Parameters {
    pub(super) fn new(mut query: HashMap<String, String>, headers: &HeaderMap) -> Self {
        query.retain(|_, value| !value.is_empty());
        if let Some(version) = headers.get("x-goog-api-version").and_then(|value| value.to_str().ok()) {
            query.insert("$apiVersion".into(), version.into());
        }
        Self(query)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn read<T>(&self, name: &str, rule: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        self.get(name)
            .map(|text| read(text).ok_or_else(|| ApiError::invalid_field(name, text, rule)))
            .transpose()
    }

    pub(super) fn request_id(&self) -> Result<Option<Uuid>> {
        let read = |text: &str| Uuid::parse_str(text).ok().filter(|id| !id.is_nil());
        self.read("requestId", "Must be a UUID that is not all zeros.", read)
    }

    pub(super) fn fields(&self) -> Result<Option<Fields>> {
        self.read("fields", "Invalid field selection.", Fields::parse)
    }

    pub(super) fn allows_partial_success(&self) -> bool {
        self.get("returnPartialSuccess").is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || self.get("$apiVersion").is_some_and(|version| version >= PARTIAL_SUCCESS_SINCE)
    }

    pub(super) fn paging(&self) -> Result<Paging> {
        let size = |text: &str| text.parse().ok().filter(|size| *size <= MAX_PAGE_SIZE);
        Ok(Paging {
            max_results: self.read("maxResults", "Must be from 0 to 500.", size)?,
            after: self.read("pageToken", "Supplied restart token is invalid.", read_page_token)?,
        })
    }

    pub(super) fn query(&self, call: &Call) -> Result<Query> {
        let order = |text: &str| {
            [("name", false), ("creationTimestamp desc", true)].into_iter().find(|o| o.0 == text)
        };
        let order = self.read("orderBy", "Must be 'name' or 'creationTimestamp desc'.", order)?;
        let filter = self.get("filter").map(FromStr::from_str).transpose()?;
        if order.is_some() && filter.is_some() && call.scope.is_some() {
            return Err(ApiError::invalid(
                "Specifying both a list filter and sort order is not currently supported.",
            ));
        }
        let Call { project, kind, scope, .. } = call.clone();
        Ok(Query { project, kind, scope, filter, newest_first: order.is_some_and(|order| order.1) })
    }
}

/// Real tokens are base64, so these too have characters that a client must escape.
pub(super) fn page_token(last: &Link) -> String {
    format!("+{last}=")
}

fn read_page_token(token: &str) -> Option<Link> {
    token.strip_prefix('+')?.strip_suffix('=')?.parse().ok()
}
