//! Who holds a value.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Value;

/// A value, and who holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holding {
    /// The value.
    pub value: Value,
    /// Its owners, as they were named to the repair.
    pub owners: Vec<String>,
}

impl Holding {
    /// One for each value, rising.
    pub(crate) fn group(held: Vec<(Value, String)>) -> Vec<Self> {
        let mut owners = BTreeMap::<Value, BTreeSet<String>>::new();
        for (value, owner) in held {
            owners.entry(value).or_default().insert(owner);
        }
        owners
            .into_iter()
            .map(|(value, owners)| Self { value, owners: owners.into_iter().collect() })
            .collect()
    }
}
