//! Sends a write, and awaits its Operation.

use std::{fmt, time::Duration};

use reqwest::Method;
use serde::Deserialize;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    reply::ErrorBody,
    retry::Retry,
    transport::{Outcome, Request, Transport},
};
use crate::compute::{Error, ErrorKind, Link, Resource, ResourceId, Result};

/// The server holds a wait for up to about two minutes.
pub(super) const WAIT_TIMEOUT: Duration = Duration::from_secs(150);

/// What an update or a delete is sent to. It prints as the request's path.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub link: &'a Link,
    /// Takes the place of the name.
    pub id: Option<ResourceId>,
}

impl Target<'_> {
    /// Whether `found`, which has its name, is it and not a successor.
    pub(super) fn is(self, found: &Resource) -> bool {
        self.id.is_none() || self.id == found.id()
    }
}

impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = self.link;
        match self.id {
            Some(id) => write!(f, "projects/{}/{}/{}/{}", link.project(), link.scope(), link.kind(), id.0),
            None => link.fmt(f),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Operation {
    name: String,
    status: Status,
    target_id: Option<ResourceId>,
    error: Option<ErrorBody>,
    http_error_status_code: Option<u16>,
    http_error_message: Option<String>,
}

#[derive(PartialEq, Deserialize)]
pub(super) enum Status {
    #[serde(rename = "DONE")]
    Done,
    #[serde(other)]
    Unfinished,
}

impl Operation {
    pub(super) fn outcome(self) -> Result<Option<ResourceId>> {
        let status = self.http_error_status_code.filter(|status| *status >= 400);
        if self.error.is_none() && status.is_none() {
            return Ok(self.target_id);
        }
        let fallback = self.http_error_message.as_deref().unwrap_or("the operation failed");
        Err(self.error.unwrap_or_default().into_error(status.unwrap_or_default(), fallback))
    }
}

/// A write that did not end in success, as far as we saw.
pub(super) struct WriteError {
    pub error: Error,
    pub state: OperationState,
}

/// The last that is known of a write's Operation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OperationState {
    /// None was seen, or it failed.
    NotRunning,
    /// It was seen with this target, and then could not be followed.
    Accepted(Option<ResourceId>),
    StillRunning,
}

/// Makes a write to `target`, and returns the id of what it wrote. Its Operation gets `grace` beyond the deadline.
pub(super) async fn run(
    transport: &Transport,
    target: &Link,
    request: &Request,
    grace: Duration,
) -> Result<Option<ResourceId>, WriteError> {
    let mut retry = Retry::within(transport.retry_deadline);
    let (deadline, mut any_in_doubt) = (transport.operation_deadline.saturating_add(grace), false);
    loop {
        // Resends keep this id, so they are not executed twice. After a failed Operation it would only
        // fetch the same failure, so the next round takes a new one.
        let request = request.clone().query("requestId", Some(Uuid::new_v4()));
        let Outcome { result, in_doubt } = transport.send(&request).await;
        any_in_doubt |= in_doubt;
        // A refusal after a lost reply may be the first attempt's doing: "already exists", "not found".
        let write_error = |error: Error| WriteError {
            error: if any_in_doubt { error.with_unknown_outcome() } else { error },
            state: OperationState::NotRunning,
        };

        let error = match wait_for(transport, target, result.map_err(write_error)?, deadline).await?.outcome()
        {
            Ok(id) => return Ok(id),
            Err(error) => error,
        };
        let delay = if error.kind().is_transient() { retry.next_delay(Duration::ZERO) } else { None };
        match delay {
            Some(delay) => tokio::time::sleep(delay).await,
            None => return Err(write_error(error)),
        }
    }
}

async fn wait_for(
    transport: &Transport,
    target: &Link,
    mut operation: Operation,
    deadline: Duration,
) -> Result<Operation, WriteError> {
    let path = format!("projects/{}/{}/operations", target.project(), target.scope());
    let wait =
        Request::new(Method::POST, path).segment(&operation.name).segment("wait").blocking_for(WAIT_TIMEOUT);
    let late = format!("operation {:?} did not finish within {deadline:?}", operation.name);
    let unknown = |error: Error, state| WriteError { error: error.with_unknown_outcome(), state };
    let accepted = OperationState::Accepted(operation.target_id);
    let finished = async {
        let mut pause = Retry::within(Duration::MAX);
        while operation.status != Status::Done {
            let asked = Instant::now();
            operation = transport.read(&wait).await.map_err(|error| unknown(lost_track(error), accepted))?;
            // A wait may come back at once, unfinished. Only then is there anything to sleep off.
            if operation.status != Status::Done {
                tokio::time::sleep_until(asked + pause.next_delay(Duration::ZERO).unwrap_or_default()).await;
            }
        }
        Ok(operation)
    };
    tokio::time::timeout(deadline, finished).await.unwrap_or_else(|_| {
        Err(unknown(Error::new(ErrorKind::Unavailable, late), OperationState::StillRunning))
    })
}

/// An expired Operation must not read as a missing resource.
fn lost_track(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => {
            Error::new(ErrorKind::Unavailable, format!("lost track of the operation: {error}"))
        }
        _ => error,
    }
}
