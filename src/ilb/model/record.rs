//! What a load balancer records beside its markers: in its health check, a part whose description can change, its
//! addresses; and in each part, the keys that have been set on it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    cluster::ClusterClaim,
    holder::{AdoptedPart, HeldBy},
    parts::RouteId,
};
use crate::{
    address::Marker,
    compute::{Address, Firewall, Resource, ResourceName},
    ilb::spec::Maker,
};

/// It tells which addresses the balancer was serving on while, in an edit, it has no forwarding rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    #[serde(rename = "lbaddr/addresses", skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<ResourceName>,
    #[serde(rename = "lbaddr/borrowed", skip_serializing_if = "Vec::is_empty")]
    pub borrowed: Vec<ResourceName>,
    /// It has `manageFirewall: false`, so its delete needs no permission to list firewall rules.
    #[serde(rename = "lbaddr/no-firewall", skip_serializing_if = "std::ops::Not::not")]
    pub no_firewall: bool,
    /// Its probes are left to a firewall rule of the network's.
    #[serde(rename = "lbaddr/no-probe-firewall", skip_serializing_if = "std::ops::Not::not")]
    pub no_probe_firewall: bool,
    /// It may have a service attachment. Without this and `routes`, no request is spent looking for either.
    #[serde(rename = "lbaddr/published", skip_serializing_if = "std::ops::Not::not")]
    pub published: bool,
    #[serde(rename = "lbaddr/routes", skip_serializing_if = "BTreeSet::is_empty")]
    pub routes: BTreeSet<RouteId>,
    #[serde(rename = "lbaddr/protected", skip_serializing_if = "std::ops::Not::not")]
    pub protected: bool,
    /// See [`SetKeys`].
    #[serde(rename = "lbaddr/settings", skip_serializing_if = "BTreeSet::is_empty")]
    pub keys: BTreeSet<String>,
    /// The parts that it has, and that are not marked or named as its own.
    #[serde(rename = "lbaddr/adopted", skip_serializing_if = "BTreeSet::is_empty")]
    pub adopted: BTreeSet<AdoptedPart>,
    /// Whom the labels of adopted parts may still name, until the transfer is done.
    #[serde(rename = "lbaddr/taken-from", skip_serializing_if = "Option::is_none")]
    pub taken_from: Option<HeldBy>,
    /// Who has this part now. On the health check it speaks for the whole balancer.
    #[serde(rename = "lbaddr/held-by", skip_serializing_if = "Option::is_none")]
    pub held_by: Option<HeldBy>,
    /// The cluster whose Service has it. `Filter::held_by_another_cluster` knows its spelling.
    #[serde(rename = "lbaddr/cluster", skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterClaim>,
    /// A release before 0.2.0 recorded none. It is added only by a write that is due anyway.
    #[serde(rename = "lbaddr/made-by", skip_serializing_if = "Option::is_none")]
    pub maker: Option<Maker>,
    /// It does not admit everyone, which nothing else tells once its firewall rule is deleted. It can be relied on
    /// only beside a `maker`.
    #[serde(rename = "lbaddr/restricted", skip_serializing_if = "std::ops::Not::not")]
    pub restricted: bool,
    /// The `reclaim` by which it was last taken back.
    #[serde(rename = "lbaddr/reclaimed", skip_serializing_if = "Option::is_none")]
    pub reclaimed: Option<u32>,
    /// The owner that may take the balancer over.
    #[serde(rename = "lbaddr/moved-to", skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<String>,
    /// The health checks of an adopted balancer that others may be using, until that can be seen.
    #[serde(rename = "lbaddr/left", skip_serializing_if = "BTreeSet::is_empty")]
    pub left_checks: BTreeSet<AdoptedPart>,
    /// The tokens of the latest inheritances, oldest first.
    #[serde(rename = "lbaddr/inherited", skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<String>,
}

impl Record {
    /// Reads the record beside `marker`. A description that is not lbaddr's has an empty one.
    pub(crate) fn read(description: &str, marker: Option<&Marker>) -> Result<Self, String> {
        if !description.contains("\"lbaddr/") {
            return Ok(Self::default());
        }
        let record = serde_json::from_str(description).map_err(|error| error.to_string())?;
        marker.map(|_| record).ok_or_else(|| "it has no valid marker".into())
    }

    /// For a part whose record was [read](Self::read) before: a plan starts only if none of its parts' is damaged.
    pub(crate) fn parse(description: &str) -> Self {
        serde_json::from_str(description).unwrap_or_default()
    }

    /// The description that takes the place of `replaced`. Keys that only a later release knows are carried over.
    pub(crate) fn description(&self, marker: &Marker, replaced: &str) -> String {
        self.to_json(marker, &unknown_keys(replaced))
    }

    fn to_json(&self, marker: &Marker, unknown: &Map<String, Value>) -> String {
        #[derive(Serialize)]
        struct Description<'a> {
            #[serde(flatten)]
            marker: &'a Marker,
            #[serde(flatten)]
            record: &'a Record,
            #[serde(flatten)]
            unknown: &'a Map<String, Value>,
        }
        serde_json::to_string(&Description { marker, record: self, unknown })
            .expect("text and flags under fixed keys always serialize")
    }

    /// Whether it names this very resource as adopted.
    pub(crate) fn has_adopted(&self, part: &Resource) -> bool {
        self.adopted.contains(&AdoptedPart::of(part))
    }

    /// Whether it is known to have admitted everyone when it was last applied.
    pub(crate) fn is_open(&self) -> bool {
        self.maker.is_some() && !self.restricted && !self.no_firewall && self.taken_from.is_none()
    }

    pub(crate) fn add_address(&mut self, address: &Address, is_own: bool) {
        if is_own { &mut self.own } else { &mut self.borrowed }.push(address.link.name().clone());
    }

    pub(crate) fn addresses(&self) -> impl Iterator<Item = &ResourceName> {
        self.own.iter().chain(&self.borrowed)
    }

    /// Whether the two agree on all that other writes of a plan depend on.
    pub(crate) fn agrees_on_parts(&self, other: &Self) -> bool {
        *self
            == Self {
                no_firewall: self.no_firewall,
                no_probe_firewall: self.no_probe_firewall,
                keys: self.keys.clone(),
                maker: self.maker,
                restricted: self.restricted,
                moved_to: self.moved_to.clone(),
                ..other.clone()
            }
    }
}

/// The keys of a description of lbaddr's that neither its marker nor its record has taken.
fn unknown_keys(description: &str) -> Map<String, Value> {
    let Some(marker) = Marker::parse_lbaddrs(description) else {
        return Map::new();
    };
    let known = Record::parse(description).to_json(&marker, &Map::new());
    if known == description {
        return Map::new();
    }
    let [mut all, known] =
        [description, &known].map(|text| serde_json::from_str::<Map<_, _>>(text).unwrap_or_default());
    // A key of ours that is spelled out with its default is not written back, and is no stranger either.
    let is_default =
        |value: &Value| value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
    all.retain(|key, value| !known.contains_key(key) && !is_default(value));
    all
}

/// The key that the firewall rule for routed traffic records. Its name would not tell it once it has changed hands.
pub(crate) const ROUTES_KEY: &str = "routes";

pub(crate) fn admits_routed_traffic(rule: &Firewall) -> bool {
    rule.description.contains(ROUTES_KEY) && Record::parse(&rule.description).keys.contains(ROUTES_KEY)
}

/// Sets the fields of one part that are ours only while their key is given. One request writes both the fields and the
/// record of their keys, so no failure can part them.
pub(crate) struct SetKeys {
    found: String,
    before: BTreeSet<String>,
    now: BTreeSet<String>,
}

impl SetKeys {
    /// Starts from a part's description as it was found.
    pub(crate) fn of(description: &str) -> Self {
        Self { found: description.into(), before: Record::parse(description).keys, now: BTreeSet::new() }
    }

    /// Whether the field of `key` is ours to write: the key is given, or has just been taken out.
    pub(crate) fn manages(&mut self, key: &str, is_given: bool) -> bool {
        if is_given {
            self.now.insert(key.to_owned());
        }
        is_given || self.before.contains(key)
    }

    /// A key that was taken out sets its field back to the default. One that the part never had leaves it as found.
    pub(crate) fn set<T: Default>(&mut self, key: &str, field: &mut T, given: Option<T>) {
        if self.manages(key, given.is_some()) {
            *field = given.unwrap_or_default();
        }
    }

    pub(crate) fn description(self, marker: &Marker) -> String {
        Record { keys: self.now, ..Record::default() }.description(marker, &self.found)
    }
}
