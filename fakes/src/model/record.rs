//! One stored resource.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
};

use jiff::{Timestamp, tz::Offset};
use lbaddr::compute::{Link, Resource, ResourceId};
use serde_json::Value;
use tokio::time::Instant;

use super::pool::Space;
use crate::ResourceType;

/// Links in replies name this host, whoever serves them.
pub(crate) const GOOGLE: &str = "https://www.googleapis.com/compute/v1/";

pub(crate) type Document = serde_json::Map<String, Value>;

#[derive(Clone)]
pub(crate) struct Record {
    pub id: ResourceId,
    /// What the API returns, with the fields that the library does not know.
    pub document: Value,
    /// What the library reads from `document`.
    pub resource: Resource,
    /// False while its insert runs. Until then it holds no IP and counts against no quota.
    pub is_finished: bool,
    /// What cannot be deleted while this exists.
    pub references: Vec<Link>,
    pub ips: Vec<(Space, IpAddr)>,
    /// The VMs of a group.
    pub members: BTreeSet<Link>,
    /// Those of its members that are leaving, and when they will be gone.
    pub draining: BTreeMap<Link, Instant>,
}

impl Record {
    pub(crate) fn link(&self) -> &Link {
        self.resource.link()
    }

    pub(crate) fn typed<T: ResourceType>(&self) -> Option<&T> {
        T::of(&self.resource)
    }

    /// A field that is text, or `""`.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.document[field].as_str().unwrap_or_default()
    }

    /// A copy with these fields set, or removed where the value is null.
    pub(crate) fn with_fields<const N: usize>(&self, fields: [(&str, Value); N]) -> Self {
        let mut record = self.clone();
        if let Some(document) = record.document.as_object_mut() {
            for (field, value) in fields {
                match value {
                    Value::Null => document.remove(field),
                    value => document.insert(field.into(), value),
                };
            }
        }
        if let Ok(resource) = Resource::from_reply(self.link().kind(), &record.document) {
            record.resource = resource;
        }
        record
    }
}

pub(crate) fn url(path: impl Display) -> String {
    format!("{GOOGLE}{path}")
}

/// The API gives times in California's, to the millisecond.
pub(crate) fn timestamp(time: Timestamp) -> String {
    format!("{:.3}", time.display_with_offset(Offset::constant(-8)))
}

/// Clients decode a fingerprint as base64 and encode it again, which twelve hex digits survive.
pub(super) fn fingerprint(of: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    of.hash(&mut hasher);
    format!("{:012x}", hasher.finish() >> 16)
}
