//! What a load balancer records in the marker of its health check, a part whose description can change.

use serde::{Deserialize, Serialize};

use crate::{
    address::Marker,
    compute::{Address, ResourceName},
};

/// It tells which addresses the balancer was serving on while, in an edit, it has no forwarding rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    #[serde(rename = "lbaddr/addresses", skip_serializing_if = "Vec::is_empty")]
    pub own: Vec<ResourceName>,
    #[serde(rename = "lbaddr/borrowed", skip_serializing_if = "Vec::is_empty")]
    pub borrowed: Vec<ResourceName>,
    /// Its delete then needs no permission to list firewall rules.
    #[serde(rename = "lbaddr/no-firewall", skip_serializing_if = "std::ops::Not::not")]
    pub no_firewall: bool,
}

impl Record {
    /// A damaged record reads as empty, and the next apply writes it anew.
    pub(super) fn parse(description: &str) -> Self {
        serde_json::from_str(description).unwrap_or_default()
    }

    pub(super) fn description(&self, marker: &Marker) -> String {
        #[derive(Serialize)]
        struct Description<'a> {
            #[serde(flatten)]
            marker: &'a Marker,
            #[serde(flatten)]
            record: &'a Record,
        }
        serde_json::to_string(&Description { marker, record: self })
            .expect("text and flags under fixed keys always serialize")
    }

    pub(super) fn add_address(&mut self, address: &Address, is_own: bool) {
        if is_own { &mut self.own } else { &mut self.borrowed }.push(address.link.name().clone());
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &ResourceName> {
        self.own.iter().chain(&self.borrowed)
    }

    /// Whether the two agree on all that other writes of a plan depend on.
    pub(super) fn guides_like(&self, other: &Self) -> bool {
        *self == Self { no_firewall: self.no_firewall, ..other.clone() }
    }
}
