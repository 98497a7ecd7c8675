//! What the tests of the fake share.

use std::{fmt::Debug, net::IpAddr};

use lbaddr::compute::{Error, ErrorKind, Link, Result, Scope};
use lbaddr_fakes::{Emulator, FakeCloud};
use reqwest::Method;
use serde_json::Value;

pub(crate) const REGION: &str = "demo/regions/us-central1";

pub(crate) fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

pub(crate) fn zone(name: &str) -> Scope {
    Scope::Zone(name.parse().unwrap())
}

pub(crate) fn in_project(project: &str, link: &Link) -> Link {
    Link::new(project.parse().unwrap(), link.scope().clone(), link.kind().clone(), link.name().clone())
}

#[track_caller]
pub(crate) fn fails<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.unwrap_err();
    assert!(
        error.kind() == kind && error.to_string().contains(words),
        "expected {kind:?} {words:?}: {error:?}"
    );
    error
}

/// Sends raw requests to a fresh cloud.
pub(crate) struct Rest {
    pub cloud: FakeCloud,
    pub emulator: Emulator,
    pub http: reqwest::Client,
}

impl Rest {
    pub(crate) async fn start() -> Self {
        Self::serving(FakeCloud::new()).await
    }

    pub(crate) async fn serving(cloud: FakeCloud) -> Self {
        let emulator = cloud.serve_on_free_port().await.unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { cloud, emulator, http }
    }

    /// `request` is a method, and a path that starts at the project's ID.
    pub(crate) async fn send(&self, request: &str, body: Value) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let url = format!("{}projects/{path}", self.emulator.endpoint());
        let request = self.http.request(method.parse::<Method>().unwrap(), url);
        let response = if body.is_null() { request } else { request.json(&body) }.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap())
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        let (status, reply) = self.send(&format!("GET {path}"), Value::Null).await;
        assert_eq!(status, 200, "{reply}");
        reply
    }

    pub(crate) async fn wait(&self, operation: &Value) -> Value {
        let (_, path) = operation["selfLink"].as_str().unwrap().split_once("/projects/").unwrap();
        self.send(&format!("POST {path}/wait"), Value::Null).await.1
    }

    /// `done`, or the path, status and reason of the error, such as `op 409 IP_IN_USE_BY_ANOTHER_RESOURCE`.
    pub(crate) async fn outcome(&self, request: &str, body: Value) -> String {
        let (status, reply) = self.send(request, body).await;
        if status != 200 {
            return format!("sync {status} {}", reply["error"]["errors"][0]["reason"].as_str().unwrap());
        }
        let operation = self.wait(&reply).await;
        assert_eq!(operation["status"], "DONE");
        match operation["error"]["errors"][0]["code"].as_str() {
            Some(code) => format!("op {} {code}", operation["httpErrorStatusCode"]),
            None => "done".into(),
        }
    }
}

/// Each change to `valid` must be refused for the field that it names, and `valid` itself then accepted.
pub(crate) async fn refuses(rest: &Rest, request: &str, valid: Value, changes: &[(&str, Value)]) {
    for (field, change) in changes {
        let mut body = valid.clone();
        body.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let (status, reply) = rest.send(request, body).await;
        let message = reply["error"]["message"].as_str().unwrap_or_default();
        assert!(status == 400 && message.contains(&format!("{field}':")), "{change} gave {reply}");
    }
    assert_eq!(rest.outcome(request, valid).await, "done");
}
