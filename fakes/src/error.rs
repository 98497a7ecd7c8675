//! Errors as the API sends them.

use std::fmt::Display;

use lbaddr::compute::{Error, Link};

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

pub(crate) const TOO_MANY_OPERATIONS: &str = "CONCURRENT_OPERATIONS_QUOTA_EXCEEDED";

/// An error as Compute Engine sends it, in a reply or inside an Operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status} {reason}: {message}")]
pub struct ApiError {
    pub(crate) status: u16,
    pub(crate) reason: String,
    pub(crate) message: String,
    /// The resource whose running Operation is the only obstacle.
    pub(crate) waits_for: Option<Box<Link>>,
}

impl ApiError {
    /// An error with this HTTP status, and a reason such as `quotaExceeded`.
    pub fn new(status: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), message: message.into(), waits_for: None }
    }

    /// The 403 for too many Operations at once. Over HTTP, only its `details` tell it from a spent quota.
    pub fn too_many_operations() -> Self {
        Self::new(403, TOO_MANY_OPERATIONS, "Rate Limit Exceeded")
    }

    /// The message, without status and reason.
    pub fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid", message)
    }

    pub(crate) fn invalid_field(field: impl Display, value: impl Display, why: impl Display) -> Self {
        let value: String = value.to_string().chars().take(200).collect();
        Self::invalid(format!("Invalid value for field '{field}': '{value}'. {why}"))
    }

    pub(crate) fn not_found(path: impl Display) -> Self {
        Self::new(404, "notFound", format!("The resource '{path}' was not found"))
    }

    pub(crate) fn already_exists(link: &Link) -> Self {
        Self::new(409, "alreadyExists", format!("The resource '{link}' already exists"))
    }

    pub(crate) fn not_ready(link: &Link) -> Self {
        let error = Self::new(400, "resourceNotReady", format!("The resource '{link}' is not ready"));
        Self { waits_for: Some(link.clone().into()), ..error }
    }

    pub(crate) fn in_use(link: &Link, user: &Link) -> Self {
        let message =
            format!("The {} resource '{link}' is already being used by '{user}'", link.kind().noun());
        Self::new(400, "resourceInUseByAnotherResource", message)
    }

    pub(crate) fn ip_in_use(ip: impl Display) -> Self {
        let message = format!("IP '{ip}' is already being used by another resource.");
        Self::new(409, "IP_IN_USE_BY_ANOTHER_RESOURCE", message).in_operation()
    }

    pub(crate) fn condition_not_met(message: impl Into<String>) -> Self {
        Self::new(412, "conditionNotMet", message)
    }

    pub(crate) fn transient() -> Self {
        Self::new(503, "backendError", "Internal error. Please try again.")
    }

    pub(crate) fn rate_limited() -> Self {
        Self::new(403, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries' per minute.")
    }

    /// The same error as an Operation spells it.
    pub(crate) fn in_operation(self) -> Self {
        let reason = match self.reason.as_str() {
            "notFound" => "RESOURCE_NOT_FOUND".into(),
            "alreadyExists" => "RESOURCE_ALREADY_EXISTS".into(),
            "invalid" => "INVALID_FIELD_VALUE".into(),
            "backendError" => "INTERNAL_ERROR".into(),
            code if !code.contains(char::is_lowercase) => code.into(),
            camel_case => {
                let mut code = String::new();
                for letter in camel_case.chars() {
                    if letter.is_uppercase() {
                        code.push('_');
                    }
                    code.extend(letter.to_uppercase());
                }
                code
            }
        };
        Self { reason, ..self }
    }
}

/// Classifies it as the client would.
impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::from_api(error.status, Some(&error.reason), error.message)
    }
}
