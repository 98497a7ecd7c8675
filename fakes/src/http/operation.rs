//! Operations as the API shows them.

use std::sync::Arc;

use axum::http::StatusCode;
use lbaddr::compute::{Link, Scope};
use serde_json::{Value, json};

use super::route::OPERATIONS;
use crate::{
    cloud::{Operation, State},
    error::{ApiError, Result},
    model::{timestamp, url},
    sample,
};

const PREFIX: &str = "operation-";

pub(super) fn link_of(operation: &Operation) -> Link {
    let name = sample::parsed(&format!("{PREFIX}{}", operation.id));
    Link::new(operation.target.project().clone(), operation.target.scope().clone(), OPERATIONS.into(), name)
}

/// An Operation is found only in the scope of its target.
pub(super) fn find(state: &State, link: &Link) -> Result<Arc<Operation>> {
    let id = link.name().as_str().strip_prefix(PREFIX).and_then(|id| id.parse().ok());
    let found = id.and_then(|id| state.operations.get(id)).filter(|operation| link_of(operation) == *link);
    found.cloned().ok_or_else(|| ApiError::not_found(link))
}

/// The Operation as it was when it began.
pub(super) fn running(operation: &Operation) -> Value {
    let link = link_of(operation);
    let mut document = json!({
        "kind": "compute#operation",
        "id": operation.id.to_string(),
        "name": link.name(),
        "selfLink": link,
        "operationType": operation.action.name(),
        "targetLink": operation.target,
        "targetId": operation.target_id.0.to_string(),
        "status": "RUNNING",
        "progress": 0,
        "insertTime": timestamp(operation.started),
        "startTime": timestamp(operation.started),
    });
    let place = url(format_args!("projects/{}/{}", link.project(), link.scope()));
    match link.scope() {
        Scope::Region(_) => document["region"] = place.into(),
        Scope::Zone(_) => document["zone"] = place.into(),
        Scope::Global => {}
    }
    if let Some(id) = operation.request_id {
        document["clientOperationId"] = id.to_string().into();
    }
    document
}

/// The Operation as it is now.
pub(super) fn current(operation: &Operation) -> Value {
    let mut document = running(operation);
    let Some(outcome) = operation.outcome.get() else { return document };
    document["status"] = "DONE".into();
    document["progress"] = 100.into();
    document["endTime"] =
        timestamp(operation.started.checked_add(operation.delay).unwrap_or(operation.started)).into();
    if let Err(error) = outcome {
        let phrase = StatusCode::from_u16(error.status).ok().and_then(|status| status.canonical_reason());
        document["httpErrorStatusCode"] = error.status.into();
        document["httpErrorMessage"] = phrase.unwrap_or_default().to_uppercase().into();
        document["error"] = json!({ "errors": [{ "code": error.reason, "message": error.message }] });
    }
    document
}
