//! Follows a listing through its pages.

use std::collections::{BTreeMap, HashSet};

use reqwest::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    reply::unreadable,
    transport::{Request, Transport},
    write::Status,
};
use crate::compute::{
    Endpoint, ErrorKind, Filter, GroupMember, Kind, Link, Listing, ProjectId, Region, ResourceId, Result,
    RunningOperations, Scope, listing::unreached,
};

/// A VM's record is large, and its metadata may hold secrets.
const INSTANCE_FIELDS: &str = "items/*/instances(selfLink,id,status,canIpForward,tags/items,serviceAccounts(email),\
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
    let scope = match kind {
        Kind::EndpointGroup | Kind::InstanceGroup | Kind::Instance => {
            return aggregated(transport, kind, region.project(), Some(region), filter).await;
        }
        Kind::Firewall | Kind::Network | Kind::Route => Scope::Global,
        _ => Scope::Region(region.name().clone()),
    };
    let request = Request::new(Method::GET, format_args!("projects/{}/{scope}", region.project()));
    let mut listing = Listing::default();
    pages(transport, &request.segment(kind.as_str()), filter.expression(kind), |page: Page<Vec<Value>>| {
        if is_unreachable(&page.warning) {
            return Err(unreached(kind, &scope));
        }
        page.items.iter().try_for_each(|item| listing.read(kind, item))
    })
    .await?;
    Ok(listing)
}

fn is_unreachable(warning: &Value) -> bool {
    warning["code"] == "UNREACHABLE"
}

/// Lists a region and its zones, or with none, the whole project.
pub(super) async fn aggregated(
    transport: &Transport,
    kind: &Kind,
    project: &ProjectId,
    region: Option<&Region>,
    filter: &Filter,
) -> Result<Listing> {
    let request = Request::new(Method::GET, format_args!("projects/{project}/aggregated"))
        .segment(kind.as_str())
        .query("returnPartialSuccess", Some(true))
        .query("fields", (*kind == Kind::Instance).then_some(INSTANCE_FIELDS));
    let mut listing = Listing::default();
    pages(transport, &request, filter.expression(kind), |page: Page<BTreeMap<String, ScopedList>>| {
        for missed in page.missed_places().filter(|place| may_be_in(region, place)) {
            let Some(zone @ Scope::Zone(_)) = scope_of(missed) else { return Err(unreached(kind, missed)) };
            listing.unreachable.insert(zone);
        }
        for (_, mut place) in page.items.into_iter().filter(|(name, _)| may_be_in(region, name)) {
            for item in items_of::<Value>(&mut place, kind.as_str())? {
                listing.read(kind, &item)?;
            }
        }
        Ok(())
    })
    .await?;
    if let Some(region) = region {
        listing.resources.retain(|resource| region.covers(resource.link().scope()));
    }
    Ok(listing)
}

impl Page<BTreeMap<String, ScopedList>> {
    fn missed_places(&self) -> impl Iterator<Item = &String> {
        let warned = self.items.iter().filter(|(_, place)| place.get("warning").is_some_and(is_unreachable));
        self.unreachables.iter().chain(warned.map(|(name, _)| name))
    }
}

fn items_of<T: DeserializeOwned>(place: &mut ScopedList, collection: &str) -> Result<Vec<T>> {
    place.remove(collection).map_or(Ok(Vec::new()), |items| Vec::deserialize(items).map_err(unreadable))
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

pub(super) async fn endpoints(transport: &Transport, group: &Link) -> Result<Vec<Endpoint>> {
    #[derive(Deserialize)]
    struct Member {
        #[serde(rename = "networkEndpoint")]
        endpoint: Endpoint,
    }
    let request = Request::new(Method::POST, format_args!("{group}/listNetworkEndpoints"));
    let request = request.json(&serde_json::json!({}))?;
    let mut endpoints = Vec::new();
    pages(transport, &request, None, |page: Page<Vec<Member>>| {
        endpoints.extend(page.items.into_iter().map(|member| member.endpoint));
        Ok(())
    })
    .await?;
    Ok(endpoints)
}

pub(super) async fn instances(transport: &Transport, group: &Link) -> Result<Vec<GroupMember>> {
    let request = Request::new(Method::POST, format_args!("{group}/listInstances"));
    let request = request.json(&serde_json::json!({ "instanceState": "ALL" }))?;
    let mut members = Vec::new();
    pages(transport, &request, None, |page: Page<Vec<GroupMember>>| {
        members.extend(page.items);
        Ok(())
    })
    .await?;
    Ok(members)
}

pub(super) async fn running_operations(
    transport: &Transport,
    project: &ProjectId,
) -> Result<RunningOperations> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Operation {
        status: Status,
        target_link: Option<String>,
        target_id: Option<ResourceId>,
    }
    let request = Request::new(Method::GET, format_args!("projects/{project}/aggregated/operations"))
        .query("returnPartialSuccess", Some(true))
        .query("fields", Some(OPERATION_FIELDS));
    let mut running = RunningOperations::default();
    let filter = Some(r#"status ne "DONE""#.to_owned());
    pages(transport, &request, filter, |page: Page<BTreeMap<String, ScopedList>>| {
        running
            .unreachable
            .extend(page.missed_places().map(|place| scope_of(place).unwrap_or(Scope::Global)));
        for mut place in page.items.into_values() {
            let operations = items_of::<Operation>(&mut place, "operations")?;
            for operation in operations.into_iter().filter(|operation| operation.status != Status::Done) {
                // A target may be the project itself, or be named by its id.
                running.targets.extend(operation.target_link.and_then(|link| link.parse().ok()));
                running.target_ids.extend(operation.target_id);
            }
        }
        Ok(())
    })
    .await?;
    Ok(running)
}

/// Hands each page to `read`. Only a missing token ends a listing: a page in the middle may be empty.
///
/// A filter only saves work, so if it is refused, everything is listed.
async fn pages<P: Default + DeserializeOwned>(
    transport: &Transport,
    request: &Request,
    mut filter: Option<String>,
    mut read: impl FnMut(Page<P>) -> Result<()>,
) -> Result<()> {
    let mut seen = HashSet::new();
    let mut token = None;
    loop {
        let asked = request.clone().query("filter", filter.as_ref()).query("pageToken", token.as_ref());
        let mut page: Page<P> = match transport.read(&asked).await {
            Err(error) if error.kind() == ErrorKind::Invalid && filter.is_some() && token.is_none() => {
                tracing::info!("listing everything, since the filter was refused: {error}");
                filter = None;
                continue;
            }
            page => page?,
        };
        token = page.next_page_token.take().filter(|token| !token.is_empty());
        read(page)?;
        let Some(token) = &token else { return Ok(()) };
        if !seen.insert(token.clone()) {
            return Err(unreadable("its pages go round in a circle"));
        }
    }
}
