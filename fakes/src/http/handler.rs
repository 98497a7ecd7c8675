//! Answers one HTTP request.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    body::Bytes,
    extract::{self, Path},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Response},
};
use lbaddr::compute::Link;
use serde_json::{Value, json};

use super::{
    Server, boot, listing, operation,
    parameters::Parameters,
    places,
    reply::{broken_connection, json_response, refusal},
    route::{self, Route},
};
use crate::{
    Call, FakeCloud, Origin, Quirk, Verb,
    cloud::{Answer, Delivery, Operation},
    error::{ApiError, Result},
    model::{Action, Body, Document, GOOGLE, Write},
};

const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// For how long [`Quirk::DoneAtOnce`] holds back the answer to a write.
const SHORT_WRITE: Duration = Duration::from_secs(1);

struct Request {
    call: Call,
    route: Route,
    parameters: Parameters,
    body: Result<Document>,
}

enum Reply {
    Now(Value),
    AfterWaiting(Arc<Operation>, Duration),
}

pub(super) async fn api(
    extract::State(server): extract::State<Server>,
    Path((version, path)): Path<(String, String)>,
    extract::Query(query): extract::Query<HashMap<String, String>>,
    method: Method,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if !matches!(version.as_str(), "v1" | "beta" | "alpha") {
        return elsewhere().await;
    }
    let routed = route::route(&server.cloud.lock().world, &method, &path);
    let request = match routed {
        Ok((call, route)) => Request::new(call, route, Parameters::new(query, &headers), &body),
        Err(error) => return refusal(&error),
    };
    tokio::select! {
        response = request.answer(&server.cloud) => response,
        () = server.stopped() => broken_connection(),
    }
}

/// Not in the API's format, as on Google's host. It also tells clients that there is no metadata server.
pub(super) async fn elsewhere() -> Response {
    (StatusCode::NOT_FOUND, "Not Found. The emulator serves /compute/v1/projects/.\n").into_response()
}

impl Request {
    fn new(mut call: Call, route: Route, parameters: Parameters, body: &[u8]) -> Self {
        let body = serde_json::from_slice::<Document>(if body.is_empty() { b"{}" } else { body });
        let body = body.map_err(|error| {
            ApiError::new(400, "parseError", format!("Invalid JSON payload received. {error}"))
        });
        call.request_id = parameters.get("requestId").map(Into::into);
        let mut request = Self { call, route, parameters, body };
        if let Ok((link, Action::Insert)) = request.target() {
            request.call.link = Some(link);
        }
        request
    }

    fn target(&self) -> Result<(Link, Action)> {
        route::target(&self.call, &self.route, self.body.as_ref().map_err(Clone::clone)?)
    }

    async fn answer(&self, cloud: &FakeCloud) -> Response {
        let serve = |late_error| Ok((self.parameters.fields()?, self.serve(cloud, late_error)?));
        let mut call = self.call.clone();
        if let (Route::Write(link, action), Ok(body)) = (&self.route, &self.body) {
            call.changed_labels = cloud.lock().world.changed_labels(link, *action, body);
        }
        let Answer { result, delivery } = cloud.answer(call, serve).await;
        let (fields, reply) = match result {
            _ if delivery != Delivery::Arrives => return broken_connection(),
            Ok(served) => served,
            Err(error) => return refusal(&error),
        };
        let quirks = cloud.lock().world.quirks;
        let mut reply = match reply {
            Reply::Now(reply) => reply,
            Reply::AfterWaiting(operation, patience) => {
                if !patience.is_zero() {
                    tokio::time::timeout(patience, operation.outcome.wait()).await.ok();
                }
                operation::current(&operation)
            }
        };
        if let Some(fields) = fields {
            fields.trim(&mut reply);
        }
        if quirks.has(Quirk::BetaLinks) {
            respell_links(&mut reply);
        }
        json_response(StatusCode::OK, &reply)
    }

    fn serve(&self, cloud: &FakeCloud, late_error: Option<ApiError>) -> Result<Reply> {
        let Self { call, parameters, .. } = self;
        let state = cloud.lock();
        let world = &state.world;
        // A write is checked later, since a repeat gets its first Operation even if the target is gone.
        if let Some(link) = &call.link
            && !call.is_write()
        {
            world.check_id(link, call.id)?;
        }
        Ok(Reply::Now(match &self.route {
            Route::Project => places::project(world, &call.project),
            Route::Places => places::list(world, &call.project, call.kind.as_str()),
            Route::Place(scope) => places::place(world, &call.project, scope),
            Route::Boot(part) => boot::get(world, part)?,
            Route::List => listing::list(&state, call, parameters)?,
            Route::Get(link) => listing::resource(world, world.get(link)?),
            Route::Endpoints(group) => listing::endpoints(world, group, &self.body.clone()?, parameters)?,
            Route::Instances(group) => {
                listing::instances(world, group, Body::new(self.body.clone()?), parameters)?
            }
            Route::Health(service) => {
                let health = world.health(service, Body::new(self.body.clone()?))?;
                json!({ "kind": "compute#backendServiceGroupHealth", "healthStatus": health })
            }
            Route::Operation(link) => operation::current(&*operation::find(&state, link)?),
            Route::Wait(link) => {
                let patience =
                    if world.quirks.has(Quirk::EarlyWaits) { Duration::ZERO } else { LONGEST_WAIT };
                return Ok(Reply::AfterWaiting(operation::find(&state, link)?, patience));
            }
            Route::Insert(_) | Route::Write(..) => {
                let holds_the_answer = world.quirks.has(Quirk::DoneAtOnce);
                let show = if call.verb == Verb::SetLabels { operation::current } else { operation::running };
                drop(state);
                let (link, action) = self.target()?;
                let write =
                    Write { link, id: call.id, action, body: self.body.clone()?, origin: Origin::Api };
                let operation = cloud.start(write, parameters.request_id()?, late_error)?;
                if holds_the_answer {
                    return Ok(Reply::AfterWaiting(operation, SHORT_WRITE));
                }
                show(&operation)
            }
        }))
    }
}

fn respell_links(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with(GOOGLE) => *text = text.replacen("/v1/", "/beta/", 1),
        Value::Array(items) => items.iter_mut().for_each(respell_links),
        Value::Object(fields) => fields.values_mut().for_each(respell_links),
        _ => {}
    }
}
