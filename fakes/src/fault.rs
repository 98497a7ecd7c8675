//! The ways in which a call can be made to fail.

use crate::ApiError;

/// What goes wrong with a call.
///
/// In process the caller gets the error, as if a client had run out of retries. Over HTTP the client sees it
/// first, and may retry. A read has no Operation, so a fault that fails one refuses the read instead.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing is applied, and the answer is 503 `backendError`.
    Refuse,
    /// Nothing is applied, and the answer is 403 `rateLimitExceeded`.
    Throttle,
    /// The write is accepted, and its Operation fails with `INTERNAL_ERROR`.
    FailOperation,
    /// The write is applied, and the reply is lost. In process the error says that the outcome is unknown,
    /// and comes once the Operation has finished. Over HTTP the connection breaks.
    LoseReply,
    /// Like [`Self::LoseReply`], but in process the error comes at once, while the Operation still runs.
    LoseTrack,
    /// Nothing is applied, and no answer ever comes. Drop the caller to model a crash before the call.
    Hang,
    /// The write is applied, and no answer ever comes. Drop the caller to model a crash after the call.
    ApplyAndHang,
    /// Nothing is applied, and the answer is this error.
    RefuseWith(ApiError),
    /// The write is accepted, and its Operation fails with this error.
    FailOperationWith(ApiError),
}

impl Fault {
    /// Every fault that needs no argument, for a sweep.
    pub const ALL: &[Self] = &[
        Self::Refuse,
        Self::Throttle,
        Self::FailOperation,
        Self::LoseReply,
        Self::LoseTrack,
        Self::Hang,
        Self::ApplyAndHang,
    ];

    /// Whether the call never returns.
    pub fn hangs(&self) -> bool {
        matches!(self, Self::Hang | Self::ApplyAndHang)
    }
}
