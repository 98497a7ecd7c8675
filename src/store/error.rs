//! Why a call to a store failed, and whether it wrote.

use std::fmt;

use crate::cause::Cause;

/// The result of a call to a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cases that callers branch on. All but [`OutcomeUnknown`](Self::OutcomeUnknown) mean "not written".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The key does not have the expected version.
    Conflict,
    /// The store could not be reached, or refused the call.
    Unavailable,
    /// The write may have landed, or may still land.
    OutcomeUnknown,
    /// An argument or a setting is wrong, or past a limit.
    Invalid,
    /// The file is damaged, or is not a store.
    Damaged,
    /// The file was written by a later release, in a format that this one does not know.
    NewerFormat,
}

/// A failed call to a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    cause: Cause,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), cause: Cause::default() }
    }

    /// The same error, with `cause` as its [`source`](std::error::Error::source).
    #[must_use]
    pub fn caused_by(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: Cause::new(cause), ..self }
    }

    pub(crate) fn conflict(key: &str) -> Self {
        Self::new(ErrorKind::Conflict, format!("{key} was changed by another writer"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the key did not have the expected version.
    pub fn is_conflict(&self) -> bool {
        self.kind == ErrorKind::Conflict
    }

    /// Whether the write may have been applied in spite of the error.
    pub fn is_outcome_unknown(&self) -> bool {
        self.kind == ErrorKind::OutcomeUnknown
    }

    /// The same failure, for a caller who had no part in the write.
    pub(crate) fn as_not_written(&self) -> Self {
        Self {
            kind: if self.is_outcome_unknown() { ErrorKind::Unavailable } else { self.kind },
            ..self.clone()
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if self.is_outcome_unknown() {
            f.write_str("; the write may have been applied")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_source()
    }
}
