//! The cloud's state and rules. Nothing here waits, locks or knows about HTTP.

mod body;
mod consumers;
mod context;
mod draining;
mod health;
mod holders;
mod kinds;
mod listing;
mod meter;
mod pool;
mod quota;
mod record;
mod store;
mod write;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use lbaddr::compute::{Link, ResourceId, ResourceName, Scope};
use serde_json::Value;

pub(crate) use self::{
    body::Body,
    context::Phase,
    kinds::{lives_in, schema_name, takes_ids},
    listing::{MAX_PAGE_SIZE, Page, Paging, Query},
    record::{Document, GOOGLE, Record, timestamp, url},
    write::{Action, Checked, Write},
};
pub use self::{draining::Departure, meter::Metric};
use self::{meter::Meter, pool::Pool, store::Store};
use crate::{
    Quirk, Verb,
    error::{ApiError, Result},
    quirk::Quirks,
};

/// Real ids are too large for a float, which is why the API sends them as text.
const FIRST_ID: u64 = 7_000_000_000_000_000_000;

#[derive(Clone, Default)]
pub(crate) struct World {
    pub store: Store,
    pub quirks: Quirks,
    limits: HashMap<Meter, u32>,
    pub page_size: Option<usize>,
    pub unreachable: BTreeSet<Scope>,
    pub unhealthy: HashSet<Link>,
    pub unreadable: HashSet<Link>,
    pub drains_in_real_time: bool,
    pub takes_consumer_rules: bool,
    pub departures: Vec<Departure>,
    pub keeps_no_history: bool,
    /// The targets of Operations that are still running.
    busy: HashMap<Link, Verb>,
    /// Deleted resources stay while history is kept, so that the log can say what a late call was meant for.
    links_by_id: HashMap<ResourceId, Link>,
    last_picked: HashMap<Pool, IpAddr>,
    serial: u64,
    endpoints_made: u64,
}

impl World {
    pub(crate) fn next_id(&mut self) -> ResourceId {
        self.serial += 1;
        ResourceId(FIRST_ID + self.serial)
    }

    /// A resource as a caller of the API sees it.
    pub(crate) fn get(&self, link: &Link) -> Result<&Arc<Record>> {
        self.store.get(link).filter(|record| self.shows(record)).ok_or_else(|| ApiError::not_found(link))
    }

    pub(crate) fn link_with_id(&self, id: ResourceId) -> Option<&Link> {
        self.links_by_id.get(&id)
    }

    /// Refuses a call that has an id in its path, unless the resource at `link` has that id.
    pub(crate) fn check_id(&self, link: &Link, id: Option<ResourceId>) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        if !kinds::takes_ids(link.kind()) {
            return Err(ApiError::invalid_field("name", id.0, "It must be a name."));
        }
        if self.quirks.has(Quirk::NoIdsInPaths) || self.get(link).ok().is_none_or(|record| record.id != id) {
            let path = format!("projects/{}/{}/{}/{}", link.project(), link.scope(), link.kind(), id.0);
            return Err(ApiError::not_found(path));
        }
        Ok(())
    }

    /// The resource with a field that the library cannot parse, if it was made unreadable.
    pub(crate) fn garbled(&self, record: &Record) -> Option<Value> {
        if !self.unreadable.contains(record.link()) {
            return None;
        }
        let mut document = record.document.clone();
        document["id"] = "unreadable".into();
        Some(document)
    }

    fn shows(&self, record: &Record) -> bool {
        record.is_finished || !self.quirks.has(Quirk::HideUnfinished)
    }

    /// A zone is out of reach when its region is.
    pub(crate) fn can_reach(&self, scope: &Scope) -> bool {
        self.unreachable.is_empty()
            || !self.unreachable.contains(scope)
                && region_of(scope).is_none_or(|region| !self.unreachable.contains(&Scope::Region(region)))
    }
}

/// The region that a scope is, or is in.
pub(crate) fn region_of(scope: &Scope) -> Option<ResourceName> {
    match scope {
        Scope::Global => None,
        Scope::Region(region) => Some(region.clone()),
        Scope::Zone(zone) => zone.as_str().rsplit_once('-')?.0.parse().ok(),
    }
}
