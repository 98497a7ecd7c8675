//! Why a call to a registry was refused or failed.

use std::fmt;

use crate::{
    cause::Cause,
    range::{self, Value},
    store,
    text::excerpt,
};

const MAX_FIELDS_SHOWN: usize = 10;

/// The result of a call to a registry.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cases that callers branch on, with the status that an API server gives each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such object (404).
    NotFound,
    /// The name is taken (409).
    AlreadyExists,
    /// The object has changed since it was read (409).
    Conflict,
    /// The request is wrong, or names a value that it cannot have (422). See [`Error::fields`].
    Invalid,
    /// A range has no value left (500).
    Full,
    /// A range is missing from the store.
    NotInitialized,
    /// The store has other ranges than the configured ones.
    MismatchedRange,
    /// What is stored cannot be read. It is left as it is.
    Damaged,
    /// The store or server failed, and the object was not written.
    Unavailable,
    /// The object may have been written, so its values stay allocated.
    OutcomeUnknown,
    /// The object was written, and then a hook failed.
    Hook,
}

/// What is wrong with one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldError {
    field: String,
    message: String,
}

impl FieldError {
    /// `field` is a path, such as `spec.ports[1].nodePort`.
    pub fn new(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self { field: excerpt(field.into()), message: excerpt(message) }
    }

    /// The field's path.
    pub fn field(&self) -> &str {
        &self.field
    }

    /// What is wrong with it.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// Collects every fault of an object, so that they are reported together.
#[derive(Default)]
pub(super) struct Problems(pub Vec<FieldError>);

impl Problems {
    pub(super) fn add(&mut self, field: impl Into<String>, message: impl fmt::Display) {
        self.0.push(FieldError::new(field, message));
    }

    pub(super) fn add_if(&mut self, is_wrong: bool, field: impl fmt::Display, message: impl fmt::Display) {
        if is_wrong {
            self.add(field.to_string(), message);
        }
    }

    pub(super) fn check<T>(&mut self, field: impl fmt::Display, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.add(field.to_string(), message)).ok()
    }

    pub(super) fn into_result(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(Error::invalid(self.0)) }
    }
}

/// A refused or failed call to a registry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    fields: Vec<FieldError>,
    cause: Cause,
    pub(super) leaked: Vec<Value>,
    /// The request named a value that has another holder, who may be about to store the very same object.
    pub(super) names_taken_value: bool,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: excerpt(message),
            fields: Vec::new(),
            cause: Cause::default(),
            leaked: Vec::new(),
            names_taken_value: false,
        }
    }

    pub(super) fn invalid(fields: Vec<FieldError>) -> Self {
        let mut shown: Vec<_> = fields.iter().take(MAX_FIELDS_SHOWN).map(ToString::to_string).collect();
        if fields.len() > shown.len() {
            shown.push(format!("and {} more", fields.len() - shown.len()));
        }
        Self { fields, message: shown.join("; "), ..Self::new(ErrorKind::Invalid, "") }
    }

    pub(super) fn invalid_field(field: impl Into<String>, message: impl fmt::Display) -> Self {
        Self::invalid(vec![FieldError::new(field, message)])
    }

    pub(super) fn caused_by(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self { cause: Cause::new(cause), ..self }
    }

    /// Puts the name of the object or field in front.
    pub(super) fn about(self, subject: impl fmt::Display) -> Self {
        Self { message: format!("{}: {}", excerpt(subject), self.message), ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The fields at fault, if the request is [invalid](ErrorKind::Invalid).
    pub fn fields(&self) -> &[FieldError] {
        &self.fields
    }

    /// Values that should have been given back but may not have been. Repair frees them.
    pub fn leaked(&self) -> &[Value] {
        &self.leaked
    }

    /// Whether another writer was quicker, so that reading again and retrying makes sense.
    pub(super) fn is_lost_race(&self) -> bool {
        matches!(self.kind, ErrorKind::Conflict | ErrorKind::AlreadyExists)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.as_source()
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        let kind = match error.kind() {
            store::ErrorKind::Conflict => ErrorKind::Conflict,
            store::ErrorKind::Unavailable => ErrorKind::Unavailable,
            store::ErrorKind::OutcomeUnknown => ErrorKind::OutcomeUnknown,
            store::ErrorKind::Invalid => ErrorKind::Invalid,
            store::ErrorKind::Damaged | store::ErrorKind::NewerFormat => ErrorKind::Damaged,
        };
        Self::new(kind, &error).caused_by(error)
    }
}

impl From<range::Error> for Error {
    fn from(error: range::Error) -> Self {
        let kind = match error {
            // What is in doubt is the range. The object was certainly not written.
            _ if error.is_outcome_unknown() => ErrorKind::Unavailable,
            range::Error::Store(error) => return error.into(),
            range::Error::Full { .. } => ErrorKind::Full,
            range::Error::AlreadyAllocated(_)
            | range::Error::NotInRange { .. }
            | range::Error::InUse { .. }
            | range::Error::InvalidResize { .. } => ErrorKind::Invalid,
            range::Error::MismatchedRange { .. } => ErrorKind::MismatchedRange,
            range::Error::Damaged { .. } => ErrorKind::Damaged,
            range::Error::NotInitialized { .. } => ErrorKind::NotInitialized,
            range::Error::Conflict { .. } => ErrorKind::Unavailable,
        };
        Self::new(kind, &error).caused_by(error)
    }
}

/// Turns "not found" into `None`.
pub(super) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
