//! The names of the ranges that lbaddr keeps.

use std::{fmt, str::FromStr};

use serde::Serialize;

use super::{ParseError, Result, Snapshot, record::Record};
use crate::store::Store;

const PREFIX: &str = "/lbaddr/ranges/";
const MAX_LENGTH: usize = 253;

/// A range's name: 1 to 253 ASCII letters, digits, `-`, `_` and `.`, starting with a letter or digit.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RangeName(String);

impl RangeName {
    #[cfg(feature = "cluster")]
    pub(crate) fn built_in(name: &'static str) -> Self {
        Self(name.into())
    }

    /// Its key in a store: `/lbaddr/ranges/NAME`.
    pub fn key(&self) -> String {
        format!("{PREFIX}{}", self.0)
    }

    /// Every named range in `store`, in order. A damaged one has its own error, and does not hide the others.
    ///
    /// If Services have added CIDRs to a range, its name comes once for each.
    pub async fn list(store: &dyn Store) -> Result<Vec<(Self, Result<Snapshot>)>> {
        let mut named = Vec::new();
        for entry in store.list(PREFIX).await? {
            let Some(Ok(name)) = entry.key.strip_prefix(PREFIX).map(Self::from_str) else { continue };
            match Record::from_entry(&entry).map(|record| record.ranges.into_snapshots()) {
                Ok(snapshots) => {
                    named.extend(snapshots.into_iter().map(|snapshot| (name.clone(), Ok(snapshot))))
                }
                Err(error) => named.push((name, Err(error))),
            }
        }
        Ok(named)
    }
}

impl FromStr for RangeName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        is_valid.then(|| Self(text.into())).ok_or_else(|| {
            ParseError::new(format!(
                "a range's name has 1 to {MAX_LENGTH} letters, digits, '-', '_' and '.', and starts with a letter or digit"
            ))
        })
    }
}

impl fmt::Display for RangeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
