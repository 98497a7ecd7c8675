//! Resources and listings as the API shows them.

use lbaddr::compute::{Kind, Link, Scope};
use serde_json::{Value, json};

use super::{
    operation,
    parameters::{Parameters, page_token},
    places,
    route::OPERATIONS,
};
use crate::{
    Call, Quirk,
    cloud::State,
    error::{ApiError, Result},
    model::{Body, Document, Page, Paging, Query, Record, World, lives_in, schema_name, url},
};

/// Adds the fields that only point back at other resources.
pub(super) fn resource(world: &World, record: &Record) -> Value {
    let mut document = world.garbled(record).unwrap_or_else(|| record.document.clone());
    let referrers = world.store.referrers(record.link()).map(|referrer| referrer.link());
    let (field, items): (_, Vec<Value>) = match record.link().kind() {
        Kind::BackendService => ("usedBy", referrers.map(|rule| json!({ "reference": rule })).collect()),
        Kind::Network => {
            ("subnetworks", referrers.filter(|l| *l.kind() == Kind::Subnetwork).map(|l| json!(l)).collect())
        }
        _ => return document,
    };
    if !items.is_empty() {
        document[field] = items.into();
    }
    document
}

pub(super) fn list(state: &State, call: &Call, parameters: &Parameters) -> Result<Value> {
    let (world, query, paging) = (&state.world, parameters.query(call)?, parameters.paging()?);
    world.check_filter(&query)?;
    let page = if call.kind.as_str() == OPERATIONS {
        operations(state, &query, &paging)
    } else {
        world.list(&query, &paging).map(|record| (record.link().clone(), resource(world, &record)))
    };
    let (mut reply, suffix, place) = match &call.scope {
        Some(scope) => (plain(world, page.map(|(_, item)| item)), "List", scope.to_string()),
        None => (aggregated(world, &query, page, parameters)?, "AggregatedList", "aggregated".into()),
    };
    let path = format!("projects/{}/{place}/{}", call.project, call.kind);
    reply["kind"] = format!("compute#{}{suffix}", schema_name(&call.kind)).into();
    reply["selfLink"] = url(&path).into();
    reply["id"] = path.into();
    Ok(reply)
}

pub(super) fn endpoints(
    world: &World,
    group: &Link,
    request: &Document,
    parameters: &Parameters,
) -> Result<Value> {
    let shows_health = request.get("healthStatus").is_some_and(|status| status == "SHOW");
    let item = |endpoint: Value| {
        let healths = shows_health.then(|| world.endpoint_health(group, &endpoint["instance"]));
        let mut item = json!({ "networkEndpoint": endpoint });
        if let Some(healths) = healths.filter(|healths| !healths.is_empty()) {
            item["healths"] = healths.into();
        }
        item
    };
    let mut reply = plain(world, world.endpoints(group, &parameters.paging()?)?.map(item));
    reply["kind"] = "compute#networkEndpointGroupsListNetworkEndpoints".into();
    Ok(reply)
}

pub(super) fn instances(
    world: &World,
    group: &Link,
    request: Body,
    parameters: &Parameters,
) -> Result<Value> {
    let mut reply = plain(world, world.instances(group, request, &parameters.paging()?)?);
    reply["kind"] = "compute#instanceGroupsListInstances".into();
    Ok(reply)
}

fn operations(state: &State, query: &Query, paging: &Paging) -> Page<(Link, Value)> {
    let is_asked = |link: &Link| {
        *link.project() == query.project
            && query.scope.as_ref().is_none_or(|scope| scope == link.scope())
            && state.world.can_reach(link.scope())
            && paging.after.as_ref().is_none_or(|after| link.name() > after.name())
    };
    let all = state.operations.all().map(|each| (operation::link_of(each), each));
    let asked = all.filter(|(link, _)| is_asked(link)).map(|(link, each)| (link, operation::current(each)));
    let matching = asked.filter(|(_, item)| query.filter.as_ref().is_none_or(|filter| filter.matches(item)));
    Page::cut(matching, state.world.size_of(paging), |(link, _)| link.clone())
}

fn with_token(next: Option<&Link>) -> Value {
    next.map_or_else(|| json!({}), |last| json!({ "nextPageToken": page_token(last) }))
}

fn plain(world: &World, page: Page<Value>) -> Value {
    let mut reply = with_token(page.next.as_ref());
    if !page.items.is_empty() || world.quirks.has(Quirk::EmptyItems) {
        reply["items"] = page.items.into();
    }
    reply
}

fn aggregated(
    world: &World,
    query: &Query,
    page: Page<(Link, Value)>,
    parameters: &Parameters,
) -> Result<Value> {
    let places = places::in_use(world, &query.project).into_iter().chain(world.unreachable.iter().cloned());
    let can_be_in = |place: &Scope| query.kind.as_str() == OPERATIONS || lives_in(&query.kind, place);
    let places = places.chain([Scope::Global]).filter(can_be_in);
    let mut items = Document::new();
    let mut unreachables = Vec::new();
    for place in places {
        let (code, message) = if world.can_reach(&place) {
            ("NO_RESULTS_ON_PAGE", format!("There are no results for scope '{place}' on this page."))
        } else if parameters.allows_partial_success() {
            unreachables.push(place.to_string());
            ("UNREACHABLE", format!("The scope '{place}' is unreachable."))
        } else {
            return Err(ApiError::transient());
        };
        let data = [json!({ "key": "scope", "value": place.to_string() })];
        items.insert(
            place.to_string(),
            json!({ "warning": { "code": code, "message": message, "data": data } }),
        );
    }
    for run in page.items.chunk_by(|(left, _), (right, _)| left.scope() == right.scope()) {
        let place = items.entry(run[0].0.scope().to_string()).or_insert(Value::Null);
        let earlier = place[query.kind.as_str()].as_array().into_iter().flatten();
        let all: Vec<&Value> = earlier.chain(run.iter().map(|(_, item)| item)).collect();
        *place = json!({ query.kind.as_str(): all });
    }
    let mut reply = with_token(page.next.as_ref());
    reply["items"] = items.into();
    unreachables.sort();
    unreachables.dedup();
    if !unreachables.is_empty() {
        reply["unreachables"] = unreachables.into();
    }
    Ok(reply)
}
