//! Why a value or a range was refused.

use super::{Range, Value};
use crate::{
    store,
    text::{excerpt, first_few},
};

/// The result of a call to an allocator.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refused or failed call to an allocator. Unless [its outcome is unknown](Self::is_outcome_unknown), it
/// changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There are fewer free values than were asked for.
    #[error("the range {range}{} is full: {wanted} wanted, {free} free", with(further))]
    #[non_exhaustive]
    Full {
        /// The range.
        range: Range,
        /// The CIDRs that Services have added to it.
        further: Vec<Range>,
        /// How many values the call needed.
        wanted: usize,
        /// How many were free.
        free: usize,
    },
    /// The value has a holder.
    #[error("{0} is already allocated")]
    AlreadyAllocated(Value),
    /// The range does not have the value.
    #[error("{value} is not in the range {range}{}{}", range.describe_bounds(), with(further))]
    #[non_exhaustive]
    NotInRange {
        /// The value that was asked for.
        value: Value,
        /// The range.
        range: Range,
        /// The CIDRs that Services have added to it.
        further: Vec<Range>,
    },
    /// The snapshot, given or stored, is of another range.
    #[error("the range is {found}, not {expected}")]
    #[non_exhaustive]
    MismatchedRange {
        /// The allocator's range.
        expected: Range,
        /// The snapshot's.
        found: Range,
    },
    /// The bytes are not a valid snapshot. Stored ones are left as they are.
    #[error("{} is damaged: {cause}", key.as_deref().unwrap_or("the snapshot"))]
    #[non_exhaustive]
    Damaged {
        /// Where they are stored, if they are.
        key: Option<String>,
        /// What is wrong with them.
        cause: String,
    },
    /// The store does not have the range yet, or no longer has it.
    #[error("the range at {key} is not initialized")]
    #[non_exhaustive]
    NotInitialized {
        /// The missing key.
        key: String,
    },
    /// The stored range does not have the expected version, or other writers kept winning for a minute.
    #[error("the range at {key} was changed by another writer")]
    #[non_exhaustive]
    Conflict {
        /// The range's key.
        key: String,
    },
    /// The store failed.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// A resize would leave out values that have holders.
    #[error("the range {range} has allocated values that would be left out: {}", first_few(values.iter()))]
    #[non_exhaustive]
    InUse {
        /// The range, as it still is.
        range: Range,
        /// Those values, rising.
        values: Vec<Value>,
    },
    /// A resize asks for what the range can never be, such as ports in place of IPs.
    #[error("the range {range} cannot be changed: {cause}")]
    #[non_exhaustive]
    InvalidResize {
        /// The range, as it still is.
        range: Range,
        /// Why not.
        cause: String,
    },
}

fn with(further: &[Range]) -> String {
    if further.is_empty() { String::new() } else { format!(" (with {})", first_few(further.iter())) }
}

impl Error {
    pub(super) fn damaged(key: Option<&str>, cause: String) -> Self {
        Self::Damaged { key: key.map(String::from), cause: excerpt(cause) }
    }

    /// Whether the change may have been stored in spite of the error.
    ///
    /// Do not use such an allocation, and do not repeat such a release: by now the value may be someone else's.
    /// Repair frees whatever leaked.
    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_outcome_unknown())
    }
}

/// Text that is not a range, a value or a name, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(String);

impl ParseError {
    pub(super) fn new(cause: String) -> Self {
        Self(excerpt(cause))
    }
}
