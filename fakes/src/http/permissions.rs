//! Resource Manager's `projects.testIamPermissions`.

use axum::{
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use lbaddr::compute::ProjectId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Server, handler,
    reply::{broken_connection, json_response, refusal},
    route,
};
use crate::{
    ApiError, Call, FakeCloud, Verb,
    cloud::{Answer, Delivery},
    error::Result,
};

const MAX_PERMISSIONS: usize = 100;

pub(super) async fn test(State(server): State<Server>, Path(target): Path<String>, body: Bytes) -> Response {
    let Some(project) = target.strip_suffix(":testIamPermissions") else { return handler::elsewhere().await };
    let project: ProjectId = match route::name("project", project) {
        Ok(project) => project,
        Err(error) => return refusal(&error),
    };
    let call = Call::within(Verb::Get, "permissions".into(), project.clone(), None);
    let Answer { result, delivery } = tokio::select! {
        answer = server.cloud.answer(call, |_| reply(&server.cloud, &project, &body)) => answer,
        () = server.stopped() => return broken_connection(),
    };
    match result {
        _ if delivery != Delivery::Arrives => broken_connection(),
        Ok(reply) => json_response(StatusCode::OK, &reply),
        Err(error) => refusal(&error),
    }
}

fn reply(cloud: &FakeCloud, project: &ProjectId, body: &[u8]) -> Result<Value> {
    #[derive(Deserialize)]
    struct Request {
        permissions: Vec<String>,
    }
    let Request { permissions } = serde_json::from_slice(body)
        .map_err(|error| ApiError::invalid(format!("Invalid JSON payload received. {error}")))?;
    if permissions.len() > MAX_PERMISSIONS || permissions.iter().any(|name| name.contains('*')) {
        return Err(ApiError::invalid("At most 100 permissions can be tested, and none with a wildcard."));
    }
    let granted = cloud.granted(project, permissions);
    Ok(if granted.is_empty() { json!({}) } else { json!({ "permissions": granted }) })
}
