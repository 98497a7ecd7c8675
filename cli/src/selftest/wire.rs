//! Calls whose refusals are findings and not errors. An error here means that the cloud gave no clear answer.

use std::{
    cell::{Cell, OnceCell},
    fmt,
    sync::Arc,
    time::Duration,
};

use lbaddr::{
    compute::{Client, Error, ErrorKind, Link, Result},
    internal::{RawRequest, operation_error},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::scratch::Draft;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How often a write is sent whose Operation fails for a passing reason.
const ATTEMPTS: u32 = 8;
/// The API holds a wait for about two minutes.
const EARLY_WAIT: Duration = Duration::from_secs(60);

/// The first answer to a write: its Operation, or a refusal.
pub(super) type Started = std::result::Result<Value, Error>;

/// What came of a write.
pub(super) enum Written {
    Done,
    Refused(Error),
    /// The write was accepted, and its Operation failed.
    Failed(Error),
}

impl Written {
    pub(super) fn error(&self) -> Option<&Error> {
        match self {
            Self::Done => None,
            Self::Refused(error) | Self::Failed(error) => Some(error),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.error().is_none()
    }

    pub(super) fn is(&self, kind: ErrorKind) -> bool {
        self.error().is_some_and(|error| error.kind() == kind)
    }

    /// For a write that only prepares a probe.
    pub(super) fn required(self) -> Result<()> {
        self.error().cloned().map_or(Ok(()), Err)
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("succeeded"),
            Self::Refused(error) => write!(f, "was refused: {error}"),
            Self::Failed(error) => write!(f, "failed in its Operation: {error}"),
        }
    }
}

/// Counts over all writes, which settle the assumptions that have no probe of their own.
#[derive(Default)]
pub(super) struct Noticed {
    pub writes: Cell<u32>,
    pub done_at_once: Cell<u32>,
    pub waits: Cell<u32>,
    pub early_waits: Cell<u32>,
    pub spent_quota: OnceCell<Written>,
}

pub(super) struct Wire {
    pub client: Arc<Client>,
    pub noticed: Noticed,
}

impl Wire {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { client, noticed: Noticed::default() }
    }

    /// Returns the reply, or the refusal.
    pub(super) async fn ask(&self, request: &RawRequest) -> Result<Started> {
        match self.client.send_raw(request).await {
            Err(error) if !is_an_answer(&error) => Err(self.noting_quota(Written::Refused, error)),
            answer => Ok(answer),
        }
    }

    pub(super) async fn get(&self, path: impl ToString) -> Result<Value> {
        self.client.send_raw(&RawRequest::get(path)).await
    }

    pub(super) async fn find(&self, path: impl ToString) -> Result<Option<Value>> {
        match self.get(path).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Sends a write under a new `requestId`, and does not wait for it.
    pub(super) async fn start(&self, request: &RawRequest) -> Result<Started> {
        let started = self.ask(&request.clone().with("requestId", new_request_id())).await?;
        if let Ok(operation) = &started
            && !request.path.ends_with("/setLabels")
        {
            self.noticed.writes.update(|count| count + 1);
            self.noticed.done_at_once.update(|count| count + u32::from(is_done(operation)));
        }
        Ok(started)
    }

    /// Whether an Operation has yet to end.
    pub(super) async fn is_running(&self, operation: &Value) -> Result<bool> {
        Ok(!is_done(&self.get(path_of(operation)?).await?))
    }

    pub(super) async fn finish(&self, started: Started) -> Result<Written> {
        let mut operation = match started {
            Ok(operation) => operation,
            Err(refusal) => return Ok(Written::Refused(refusal)),
        };
        let wait = RawRequest::new("POST", format!("{}/wait", path_of(&operation)?), Value::Null);
        let mut pause = FIRST_PAUSE;
        while !is_done(&operation) {
            let asked = Instant::now();
            operation = self.client.send_raw(&wait).await?;
            self.noticed.waits.update(|count| count + 1);
            if !is_done(&operation) && asked.elapsed() < EARLY_WAIT {
                self.noticed.early_waits.update(|count| count + 1);
                pause = rest(pause).await;
            }
        }
        match operation_error(&operation) {
            None => Ok(Written::Done),
            Some(error) if is_an_answer(&error) => Ok(Written::Failed(error)),
            Some(error) => Err(self.noting_quota(Written::Failed, error)),
        }
    }

    /// Sends a write and waits for it, again if the resource is busy or the Operation fails for a passing reason.
    pub(super) async fn write(&self, request: &RawRequest) -> Result<Written> {
        let mut pause = FIRST_PAUSE;
        for _ in 1..ATTEMPTS {
            match self.finish(self.start(request).await?).await {
                Ok(written) if written.is(ErrorKind::NotReady) => {}
                Err(error) if error.kind().is_transient() && error.reason().is_some() => {}
                outcome => return outcome,
            }
            pause = rest(pause).await;
        }
        let written = self.finish(self.start(request).await?).await?;
        match written.error() {
            Some(error) if written.is(ErrorKind::NotReady) => Err(error.clone()),
            _ => Ok(written),
        }
    }

    pub(super) async fn insert(&self, draft: &Draft) -> Result<Written> {
        self.write(&draft.insert()).await
    }

    /// Inserts what a probe stands on, and reads it back.
    pub(super) async fn create(&self, draft: &Draft) -> Result<Value> {
        self.insert(draft).await?.required()?;
        self.get(&draft.link).await
    }

    /// Changes some fields of a backend service or a service attachment.
    pub(super) async fn patch(&self, link: &Link, mut fields: Value) -> Result<Written> {
        fields["fingerprint"] = self.get(link).await?["fingerprint"].clone();
        let written = self.write(&RawRequest::new("PATCH", link, fields)).await?;
        match written.error() {
            // A change between the read and the write says nothing of the fields.
            Some(error) if written.is(ErrorKind::ConditionNotMet) => Err(error.clone()),
            _ => Ok(written),
        }
    }

    pub(super) async fn delete(&self, path: impl ToString) -> Result<Written> {
        self.write(&deletion(path)).await
    }

    /// Deletes what may be there.
    pub(super) async fn clear(&self, link: &Link) -> Result<()> {
        match self.find(link).await? {
            Some(_) => self.delete(link).await?.required(),
            None => Ok(()),
        }
    }

    fn noting_quota(&self, written: fn(Error) -> Written, error: Error) -> Error {
        if error.kind() == ErrorKind::QuotaExceeded {
            self.noticed.spent_quota.get_or_init(|| written(error.clone()));
        }
        error
    }
}

pub(super) fn new_request_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub(super) fn deletion(path: impl ToString) -> RawRequest {
    RawRequest::new("DELETE", path, Value::Null)
}

/// Gives the resource at `path` one label, on condition that its labels are as in `seen`.
pub(super) fn labelling(
    path: impl fmt::Display,
    seen: &Value,
    key: &str,
    value: impl ToString,
) -> RawRequest {
    let body = json!({ "labels": { key: value.to_string() }, "labelFingerprint": seen["labelFingerprint"] });
    RawRequest::new("POST", format!("{path}/setLabels"), body)
}

/// Whether an error is about the request, and not about the caller, the project's room or the cloud's health.
pub(super) fn is_an_answer(error: &Error) -> bool {
    use ErrorKind::*;
    let is_about_the_request = matches!(
        error.kind(),
        NotFound | AlreadyExists | IpInUse | NotReady | InUse | ConditionNotMet | Invalid
    );
    is_about_the_request && !error.is_outcome_unknown()
}

fn is_done(operation: &Value) -> bool {
    operation["status"] == "DONE"
}

/// Only the path of its link is used, so the request goes to the configured endpoint.
fn path_of(operation: &Value) -> Result<Link> {
    let link = operation["selfLink"].as_str().and_then(|link| link.parse().ok());
    link.ok_or_else(|| Error::new(ErrorKind::Other, "an Operation has no link that can be read"))
}

/// Sleeps, and returns the next pause.
async fn rest(pause: Duration) -> Duration {
    sleep(pause).await;
    LONGEST_PAUSE.min(pause * 2)
}
