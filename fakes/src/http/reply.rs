//! HTTP responses in the API's format.

use std::io;

use axum::{
    body::{self, Bytes},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use crate::{ApiError, error::TOO_MANY_OPERATIONS};

pub(super) fn json_response(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json; charset=UTF-8")], body.to_string()).into_response()
}

pub(super) fn refusal(error: &ApiError) -> Response {
    let ApiError { status, reason, message, .. } = error;
    let domain = if matches!(reason.as_str(), "quotaExceeded" | "rateLimitExceeded") {
        "usageLimits"
    } else {
        "global"
    };
    let errors = [json!({ "domain": domain, "reason": reason, "message": message })];
    let mut body = json!({ "error": { "code": status, "message": message, "errors": errors } });
    if reason == TOO_MANY_OPERATIONS {
        body["error"]["errors"][0]["reason"] = "quotaExceeded".into();
        body["error"]["details"] =
            json!([{ "@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason }]);
    }
    json_response(StatusCode::from_u16(*status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), &body)
}

/// A body that fails makes the server close the connection.
pub(super) fn broken_connection() -> Response {
    let failure = futures::future::err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionAborted));
    Response::new(body::Body::from_stream(futures::stream::once(failure)))
}
