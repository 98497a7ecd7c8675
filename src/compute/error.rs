//! One error type, and one classifier for HTTP replies and failed Operations.

use std::fmt;

/// The result of a call to Compute Engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The cases that callers branch on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The resource, or one that it refers to, does not exist.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The IP is reserved or used by another resource.
    IpInUse,
    /// The subnet has no free IP.
    SubnetFull,
    /// A limit on the number of resources is reached.
    QuotaExceeded,
    /// Too many requests were sent.
    RateLimited,
    /// There are no credentials, or they were not accepted.
    Unauthenticated,
    /// The credentials lack a permission.
    Denied,
    /// Another operation on the resource is still running.
    NotReady,
    /// Another resource still refers to this one.
    InUse,
    /// The resource changed since it was read, or a policy forbids the write.
    ConditionNotMet,
    /// The request is wrong.
    Invalid,
    /// The service or the connection failed.
    Unavailable,
    /// A listing left out a place or a resource that it could not read, so absence from it proves nothing.
    Incomplete,
    /// Anything else.
    Other,
}

impl ErrorKind {
    /// Whether the same request may succeed if it is sent again a little later.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::RateLimited | Self::NotReady | Self::Unavailable)
    }

    /// Replies spell a reason in camel case and Operations in capitals, so both are folded.
    fn of_reason(reason: &str) -> Option<Self> {
        Some(match reason.replace('_', "").to_ascii_lowercase().as_str() {
            "notfound" | "resourcenotfound" => Self::NotFound,
            "alreadyexists" | "resourcealreadyexists" => Self::AlreadyExists,
            "ipinusebyanotherresource" => Self::IpInUse,
            "ipspaceexhausted" | "ipspaceexhaustedwithdetails" => Self::SubnetFull,
            "quotaexceeded" => Self::QuotaExceeded,
            "ratelimitexceeded"
            | "userratelimitexceeded"
            | "resourceoperationrateexceeded"
            | "concurrentoperationsquotaexceeded" => Self::RateLimited,
            "autherror" | "unauthenticated" => Self::Unauthenticated,
            "forbidden" | "permissiondenied" | "permissionserror" | "insufficientpermissions" => Self::Denied,
            "resourcenotready" => Self::NotReady,
            "resourceinusebyanotherresource" => Self::InUse,
            "conditionnotmet" => Self::ConditionNotMet,
            "invalid" | "invalidusage" | "invalidfieldvalue" | "badrequest" => Self::Invalid,
            "backenderror" | "internalerror" => Self::Unavailable,
            _ => return None,
        })
    }

    /// 409 has several meanings, none safe to guess.
    fn of_status(status: u16) -> Self {
        match status {
            400 => Self::Invalid,
            401 => Self::Unauthenticated,
            403 => Self::Denied,
            404 => Self::NotFound,
            412 => Self::ConditionNotMet,
            429 => Self::RateLimited,
            408 | 500 | 502..=599 => Self::Unavailable,
            _ => Self::Other,
        }
    }
}

/// A failed call to Compute Engine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    reason: Option<Box<str>>,
    outcome_unknown: bool,
}

impl Error {
    /// An error of the given kind, for a call that changed nothing.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), reason: None, outcome_unknown: false }
    }

    /// Classifies an error that the API sent, as a reply or inside an Operation.
    ///
    /// `reason` is the reply's `reason` or the Operation's `code`. It decides; `status` counts only
    /// when the reason is missing or new, and `message` never does.
    pub fn from_api(status: u16, reason: Option<&str>, message: impl Into<String>) -> Self {
        let kind = reason.and_then(ErrorKind::of_reason).unwrap_or_else(|| ErrorKind::of_status(status));
        Self { reason: reason.map(Into::into), ..Self::new(kind, message) }
    }

    /// Marks a write that may have been applied, or may still be.
    #[must_use]
    pub fn with_unknown_outcome(mut self) -> Self {
        self.outcome_unknown = true;
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The API's own code for the error, if it sent one.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// Whether the write may have been applied in spite of the error.
    pub fn is_outcome_unknown(&self) -> bool {
        self.outcome_unknown
    }

    /// Whether the resource does not exist.
    pub fn is_not_found(&self) -> bool {
        self.kind == ErrorKind::NotFound
    }

    pub(crate) fn with_note(mut self, note: impl fmt::Display) -> Self {
        self.message = format!("{} ({note})", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(reason) = &self.reason {
            write!(f, " [{reason}]")?;
        }
        if self.outcome_unknown {
            f.write_str("; the write may have been applied")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::{ErrorKind::*, *};

    #[test]
    fn the_reason_decides_and_the_status_is_a_fallback() {
        for (status, reason, kind) in [
            (409, Some("alreadyExists"), AlreadyExists),
            (409, Some("IP_IN_USE_BY_ANOTHER_RESOURCE"), IpInUse),
            (409, None, Other),
            (400, Some("IP_SPACE_EXHAUSTED_WITH_DETAILS"), SubnetFull),
            (403, Some("quotaExceeded"), QuotaExceeded),
            (403, Some("QUOTA_EXCEEDED"), QuotaExceeded),
            (403, Some("rateLimitExceeded"), RateLimited),
            (403, Some("forbidden"), Denied),
            (429, None, RateLimited),
            (400, Some("resourceNotReady"), NotReady),
            (400, Some("resourceInUseByAnotherResource"), InUse),
            (400, Some("RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"), InUse),
            (412, Some("conditionNotMet"), ConditionNotMet),
            (503, Some("somethingNew"), Unavailable),
            (501, None, Other),
        ] {
            assert_eq!(Error::from_api(status, reason, "already exists").kind(), kind, "{status} {reason:?}");
        }
    }
}
