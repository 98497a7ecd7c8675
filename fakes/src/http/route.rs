//! Reads what a request asks for from its method and path.

use std::str::FromStr;

use axum::http::Method;
use lbaddr::compute::{Kind, Link, ParseError, ProjectId, ResourceId, Scope};
use serde_json::Value;

use super::boot;
use crate::{
    Call, Origin, Verb,
    error::{ApiError, Result},
    model::{Action, Document, World, Write, lives_in, takes_ids},
};

pub(super) const OPERATIONS: &str = "operations";

pub(super) enum Route {
    Project,
    /// The regions or the zones.
    Places,
    Place(Scope),
    /// An image, a disk or a type, which a client reads as it makes a VM.
    Boot(boot::Part),
    List,
    Get(Link),
    Insert(Scope),
    Write(Link, Action),
    Endpoints(Link),
    Instances(Link),
    Health(Link),
    Operation(Link),
    Wait(Link),
}

/// `path` starts at the project's ID.
pub(super) fn route(world: &World, method: &Method, path: &str) -> Result<(Call, Route)> {
    let unsupported = || {
        ApiError::new(400, "badRequest", format!("The fake cloud does not serve {method} projects/{path}"))
    };
    let (project, rest) = path.split_once('/').unwrap_or((path, ""));
    let project: ProjectId = name("project", project)?;
    let segments: Vec<&str> = rest.split_terminator('/').collect();
    let (scope, rest) = match segments.as_slice() {
        ["global", rest @ ..] => (Some(Scope::Global), rest),
        ["regions", region, rest @ ..] => (Some(Scope::Region(name("region", region)?)), rest),
        ["zones", zone, rest @ ..] => (Some(Scope::Zone(name("zone", zone)?)), rest),
        rest => (None, rest),
    };
    let call = |verb, kind: &str| Call::within(verb, kind.into(), project.clone(), scope.clone());
    let is_served = |kind: &str| kind == OPERATIONS || !matches!(Kind::from(kind), Kind::Other(_));
    let is_here = |kind: &str, scope| kind == OPERATIONS || lives_in(&kind.into(), scope);
    if method == Method::GET
        && let Some(part) = scope.as_ref().and_then(|scope| boot::Part::at(&project, scope, rest))
    {
        return Ok((call(Verb::Get, rest[0]), Route::Boot(part)));
    }
    Ok(match (method.as_str(), &scope, rest) {
        ("GET", None, []) => (call(Verb::Get, "projects"), Route::Project),
        ("GET", None, [places @ ("regions" | "zones")]) => (call(Verb::List, places), Route::Places),
        ("GET", None, ["aggregated", kind]) if is_served(kind) => (call(Verb::List, kind), Route::List),
        ("GET", Some(place), []) if *place != Scope::Global => {
            (call(Verb::Get, segments[0]), Route::Place(place.clone()))
        }
        // A kind that the fake does not keep in this scope lists as empty.
        ("GET", Some(_), [kind]) if is_served(kind) => (call(Verb::List, kind), Route::List),
        ("POST", Some(scope), [kind]) if lives_in(&(*kind).into(), scope) => {
            (call(Verb::Insert, kind), Route::Insert(scope.clone()))
        }
        (method, Some(scope), [kind, resource, below @ ..]) if is_here(kind, scope) => {
            let kind = Kind::from(*kind);
            let id = if takes_ids(&kind) { resource.parse().ok().map(ResourceId) } else { None };
            let link = match id {
                Some(id) => world
                    .link_with_id(id)
                    .filter(|link| (link.project(), link.scope(), link.kind()) == (&project, scope, &kind))
                    .ok_or_else(|| ApiError::not_found(format_args!("projects/{path}")))?
                    .clone(),
                None => Link::new(project, scope.clone(), kind, name("name", resource)?),
            };
            let (verb, route) = on_resource(method, link.clone(), below).ok_or_else(unsupported)?;
            (Call { id, ..Call::on(verb, &link) }, route)
        }
        (_, Some(scope), [kind, ..]) if is_here(kind, scope) => return Err(unsupported()),
        _ => {
            let message =
                format!("The resource 'projects/{path}' was not found. The fake cloud has none of its kind.");
            return Err(ApiError::new(404, "notFound", message));
        }
    })
}

/// What a write does, and to what. An insert names its target in the body.
pub(super) fn target(call: &Call, route: &Route, body: &Document) -> Result<(Link, Action)> {
    match route {
        Route::Write(link, action) => Ok((link.clone(), *action)),
        Route::Insert(scope) => {
            let name = name("resource.name", body.get("name").and_then(Value::as_str).unwrap_or_default())?;
            Ok((Link::new(call.project.clone(), scope.clone(), call.kind.clone(), name), Action::Insert))
        }
        _ => Err(ApiError::invalid("The request is not a write.")),
    }
}

/// The write that a request stands for. `path` starts at `projects/`.
pub(super) fn direct_write(world: &World, method: &str, path: &str, body: &Value) -> Result<Write> {
    let method =
        method.parse().map_err(|_| ApiError::invalid(format!("{method:?} is not an HTTP method.")))?;
    let (call, route) =
        route(world, &method, path.strip_prefix("projects/").ok_or_else(|| ApiError::not_found(path))?)?;
    let body = body.as_object().cloned().unwrap_or_default();
    let (link, action) = target(&call, &route, &body)?;
    Ok(Write { link, id: call.id, action, body, origin: Origin::Direct })
}

fn on_resource(method: &str, link: Link, below: &[&str]) -> Option<(Verb, Route)> {
    let action = match (method, link.kind().as_str(), below) {
        ("GET", OPERATIONS, []) => return Some((Verb::Get, Route::Operation(link))),
        ("POST", OPERATIONS, ["wait"]) => return Some((Verb::Wait, Route::Wait(link))),
        ("GET", _, []) => return Some((Verb::Get, Route::Get(link))),
        ("POST", "backendServices", ["getHealth"]) => return Some((Verb::GetHealth, Route::Health(link))),
        ("POST", _, ["listNetworkEndpoints"]) => return Some((Verb::ListEndpoints, Route::Endpoints(link))),
        ("POST", _, ["listInstances"]) => return Some((Verb::ListInstances, Route::Instances(link))),
        ("POST", _, [method]) => Action::of_method(method)?,
        ("PATCH", _, []) => Action::Patch,
        ("PUT", _, []) => Action::Put,
        ("DELETE", _, []) => Action::Delete,
        _ => return None,
    };
    Some((action.verb(), Route::Write(link, action)))
}

pub(super) fn name<T: FromStr<Err = ParseError>>(field: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error| ApiError::invalid_field(field, text, format_args!("{error}.")))
}
