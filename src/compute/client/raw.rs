//! The API as it is on the wire, for the self-test, which must see what the typed calls smooth over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Client, reply,
    transport::{Outcome, Request, Transport},
    write::Operation,
};
use crate::compute::{Error, ErrorKind, ProjectId, Result};

/// The most that one `testIamPermissions` takes.
const PERMISSIONS_PER_CALL: usize = 100;

/// A request, without its headers, and so without its token.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RawRequest {
    /// Such as `GET`.
    pub method: String,
    /// It starts at `projects/`.
    pub path: String,
    /// The query's parameters.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub query: BTreeMap<String, String>,
    /// Null if it has none.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub body: Value,
}

impl RawRequest {
    /// A request with no query.
    pub fn new(method: &str, path: impl ToString, body: Value) -> Self {
        Self { method: method.into(), path: path.to_string(), query: BTreeMap::new(), body }
    }

    /// A GET.
    pub fn get(path: impl ToString) -> Self {
        Self::new("GET", path, Value::Null)
    }

    /// Sets a parameter of the query.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.query.insert(name.into(), value.to_string());
        self
    }
}

/// What came back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RawReply {
    /// The HTTP status.
    pub status: u16,
    /// Null if it is not JSON.
    pub body: Value,
}

impl RawReply {
    /// Why the request was refused, if it was.
    pub fn refusal(&self) -> Option<Error> {
        let status = reqwest::StatusCode::from_u16(self.status).ok().filter(|status| !status.is_success())?;
        Some(reply::api_error(status, self.body.to_string().as_bytes()))
    }
}

/// Why an Operation failed, if it did.
pub fn operation_error(operation: &Value) -> Option<Error> {
    match Operation::deserialize(operation) {
        Ok(operation) => operation.outcome().err(),
        Err(error) => Some(reply::unreadable(error)),
    }
}

/// Is given each attempt before it is sent.
pub type Observer = Arc<dyn Fn(RawRequest) -> OnReply + Send + Sync>;

/// Is given the reply to one attempt, or dropped if none comes.
pub type OnReply = Box<dyn FnOnce(RawReply) + Send>;

#[doc(hidden)]
impl Client {
    /// The same client, which shows its traffic to `observer`.
    #[must_use]
    pub fn observed_by(&self, observer: Observer) -> Self {
        Self { transport: Arc::new(Transport { observer: Some(observer), ..(*self.transport).clone() }) }
    }

    /// Sends a request, and does not follow its Operation. It retries as every call does, but it reports a
    /// resource that is not ready.
    pub async fn send_raw(&self, raw: &RawRequest) -> Result<Value> {
        let method = raw
            .method
            .parse()
            .map_err(|_| Error::new(ErrorKind::Invalid, format!("{:?} is not an HTTP method", raw.method)))?;
        let mut request = Request::new(method, &raw.path).reporting_not_ready();
        for (name, value) in &raw.query {
            request = request.query(name, Some(value));
        }
        if !raw.body.is_null() {
            request = request.json(&raw.body)?;
        }
        if raw.path.ends_with("/wait") {
            request = request.blocking_for(super::write::WAIT_TIMEOUT);
        }
        let Outcome { result, in_doubt } = self.transport.send(&request).await;
        result.map_err(
            |error| if in_doubt && raw.method != "GET" { error.with_unknown_outcome() } else { error },
        )
    }

    /// Which of `permissions` the caller has on `project`. Resource Manager is asked, on this client's own
    /// host unless that is Google's.
    pub async fn test_permissions(
        &self,
        project: &ProjectId,
        permissions: &[String],
    ) -> Result<BTreeSet<String>> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(default)]
            permissions: Vec<String>,
        }
        let transport =
            Transport { base: self.transport.base.resource_manager(), ..(*self.transport).clone() };
        let mut granted = BTreeSet::new();
        for some in permissions.chunks(PERMISSIONS_PER_CALL) {
            let request =
                Request::new(reqwest::Method::POST, format_args!("projects/{project}:testIamPermissions"));
            let reply: Reply = transport.read(&request.json(&json!({ "permissions": some }))?).await?;
            granted.extend(reply.permissions);
        }
        Ok(granted)
    }
}
