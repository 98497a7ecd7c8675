//! Follows a listing through its pages.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    reply::unreadable,
    transport::{Request, Transport},
    write::Status,
};
use crate::compute::{
    Endpoint, Error, ErrorKind, Filter, GroupMember, Kind, Link, Listing, ProjectId, Region, Resource,
    ResourceId, Result, RunningOperations, Scope,
};

/// A VM's record is large, and its metadata may hold secrets.
const INSTANCE_FIELDS: &str = "items/*/instances(selfLink,id,status,tags/items,serviceAccounts(email),\
                               networkInterfaces(network,subnetwork,networkIP,stackType,ipv6Address,\
                               aliasIpRanges(ipCidrRange))),\
                               items/*/warning,nextPageToken,unreachables";

const OPERATION_FIELDS: &str =
    "items/*/operations(status,targetLink,targetId),items/*/warning,nextPageToken,unreachables";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: Default + DeserializeOwned")]
struct Page<T> {
    #[serde(default)]
    items: T,
    next_page_token: Option<String>,
    #[serde(default)]
    unreachables: Vec<String>,
    #[serde(default)]
    warning: Value,
}

/// One zone or region of an aggregated listing. Its resources are under the collection's name.
type ScopedList = BTreeMap<String, Value>;

pub(super) async fn resources(
    transport: &Transport,
    kind: &Kind,
    region: &Region,
    filter: &Filter,
) -> Result<Listing> {
    let request = |scope: &str| {
        let request = Request::new(Method::GET, format_args!("projects/{}/{scope}", region.project()));
        request.segment(kind.as_str()).query("filter", filter.expression(kind))
    };
    let scope = match kind {
        Kind::EndpointGroup | Kind::InstanceGroup | Kind::Instance => {
            return aggregated(transport, request("aggregated"), kind, Some(region)).await;
        }
        Kind::Firewall | Kind::Network | Kind::Route => Scope::Global,
        _ => Scope::Region(region.name().clone()),
    };
    let scope = scope.to_string();
    let resources = pages(transport, &request(&scope), |page: Page<Vec<Value>>| {
        if is_unreachable(&page.warning) { Err(incomplete(kind, &scope)) } else { parse(kind, page.items) }
    })
    .await?;
    Ok(Listing { resources, unreachable: BTreeSet::new() })
}

/// Fails if the listing missed a zone.
pub(super) fn whole(kind: &Kind, listing: Listing) -> Result<Vec<Resource>> {
    listing.unreachable.first().map_or(Ok(listing.resources), |zone| Err(incomplete(kind, &zone.to_string())))
}

fn is_unreachable(warning: &Value) -> bool {
    warning["code"] == "UNREACHABLE"
}

fn incomplete(kind: &Kind, place: &str) -> Error {
    Error::new(
        ErrorKind::Incomplete,
        format!("the listing of {kind} could not reach {place}; try again later"),
    )
}

pub(super) async fn in_project(
    transport: &Transport,
    kind: &Kind,
    project: &ProjectId,
    filter: &Filter,
) -> Result<Listing> {
    let request = Request::new(Method::GET, format_args!("projects/{project}/aggregated"));
    aggregated(transport, request.segment(kind.as_str()).query("filter", filter.expression(kind)), kind, None)
        .await
}

/// Lists a region and its zones, or with none, the whole project.
async fn aggregated(
    transport: &Transport,
    request: Request,
    kind: &Kind,
    region: Option<&Region>,
) -> Result<Listing> {
    let request = request
        .query("returnPartialSuccess", Some(true))
        .query("fields", (*kind == Kind::Instance).then_some(INSTANCE_FIELDS));
    let mut unreachable = BTreeSet::new();
    let mut note_missed = |place: &str| match scope_of(place) {
        Some(zone @ Scope::Zone(_)) => Ok(unreachable.insert(zone)),
        _ => Err(incomplete(kind, place)),
    };
    let resources = pages(transport, &request, |page: Page<BTreeMap<String, ScopedList>>| {
        for place in page.unreachables.iter().filter(|place| may_be_in(region, place)) {
            note_missed(place)?;
        }
        let mut found = Vec::new();
        for (name, mut place) in page.items.into_iter().filter(|(name, _)| may_be_in(region, name)) {
            if place.get("warning").is_some_and(is_unreachable) {
                note_missed(&name)?;
            }
            if let Some(items) = place.remove(kind.as_str()) {
                found.extend(parse(kind, Vec::deserialize(items).map_err(unreadable)?)?);
            }
        }
        found.retain(|resource| region.is_none_or(|region| region.covers(resource.link().scope())));
        Ok(found)
    })
    .await?;
    Ok(Listing { resources, unreachable })
}

/// A place whose spelling is new to us counts as ours, which errs towards "incomplete".
fn may_be_in(region: Option<&Region>, place: &str) -> bool {
    let Some(region) = region else { return true };
    scope_of(place).map_or(place != "global", |scope| region.covers(&scope))
}

fn scope_of(place: &str) -> Option<Scope> {
    let mut segments = place.rsplit('/');
    match (segments.next()?.parse().ok()?, segments.next()?) {
        (zone, "zones") => Some(Scope::Zone(zone)),
        (region, "regions") => Some(Scope::Region(region)),
        _ => None,
    }
}

fn parse(kind: &Kind, items: Vec<Value>) -> Result<Vec<Resource>> {
    items.into_iter().map(|item| Resource::from_reply(kind, item).map_err(unreadable)).collect()
}

pub(super) async fn endpoints(transport: &Transport, group: &Link) -> Result<Vec<Endpoint>> {
    #[derive(Deserialize)]
    struct Member {
        #[serde(rename = "networkEndpoint")]
        endpoint: Endpoint,
    }
    let request = Request::new(Method::POST, format_args!("{group}/listNetworkEndpoints"));
    let request = request.json(&serde_json::json!({}))?;
    pages(transport, &request, |page: Page<Vec<Member>>| {
        Ok(page.items.into_iter().map(|m| m.endpoint).collect())
    })
    .await
}

pub(super) async fn instances(transport: &Transport, group: &Link) -> Result<Vec<GroupMember>> {
    let request = Request::new(Method::POST, format_args!("{group}/listInstances"));
    let request = request.json(&serde_json::json!({ "instanceState": "ALL" }))?;
    pages(transport, &request, |page: Page<Vec<GroupMember>>| Ok(page.items)).await
}

pub(super) async fn running_operations(
    transport: &Transport,
    project: &ProjectId,
) -> Result<RunningOperations> {
    #[derive(Deserialize)]
    struct Place {
        #[serde(default)]
        operations: Vec<Operation>,
        #[serde(default)]
        warning: Value,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Operation {
        status: Status,
        target_link: Option<String>,
        target_id: Option<ResourceId>,
    }
    let request = Request::new(Method::GET, format_args!("projects/{project}/aggregated/operations"))
        .query("filter", Some(r#"status ne "DONE""#))
        .query("returnPartialSuccess", Some(true))
        .query("fields", Some(OPERATION_FIELDS));
    let mut running = RunningOperations::default();
    let operations = pages(transport, &request, |page: Page<BTreeMap<String, Place>>| {
        let warned = page.items.iter().filter(|(_, place)| is_unreachable(&place.warning));
        for missed in page.unreachables.iter().chain(warned.map(|(name, _)| name)) {
            running.unreachable.insert(scope_of(missed).unwrap_or(Scope::Global));
        }
        Ok(page.items.into_values().flat_map(|place| place.operations).collect())
    })
    .await?;
    for operation in operations.into_iter().filter(|operation| operation.status != Status::Done) {
        // A target may be the project itself, or be named by its id.
        running.targets.extend(operation.target_link.and_then(|link| link.parse().ok()));
        running.target_ids.extend(operation.target_id);
    }
    Ok(running)
}

/// Only a missing token ends a listing: a page in the middle may be empty.
async fn pages<P: Default + DeserializeOwned, T>(
    transport: &Transport,
    request: &Request,
    mut read: impl FnMut(Page<P>) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    let mut seen = HashSet::new();
    let mut token = None;
    loop {
        let mut page: Page<P> = transport.read(&request.clone().query("pageToken", token)).await?;
        token = page.next_page_token.take().filter(|token| !token.is_empty());
        all.extend(read(page)?);
        match &token {
            None => return Ok(all),
            Some(token) if !seen.insert(token.clone()) => {
                return Err(unreadable("its pages go round in a circle"));
            }
            Some(_) => {}
        }
    }
}
