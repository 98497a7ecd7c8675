//! As much of kube-apiserver as the controller uses, in process. It grants the controller what `deploy/rbac.yaml` does.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::{Query, State},
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use futures::stream;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// An object's plural, namespace and name.
pub(crate) type Path<'a> = (&'a str, &'a str, &'a str);

#[derive(Clone, Default)]
pub(crate) struct ApiServer(Arc<Mutex<Store>>);

#[derive(Default)]
pub(crate) struct Store {
    /// What tells this server's UIDs from another's.
    pub id: String,
    /// The plurals for which the controller's account has lost its rights.
    pub forbidden: BTreeSet<&'static str>,
    /// The namespaces besides `kube-system` whose account `lbaddr-controller` has the controller's rights.
    pub installed_in: BTreeSet<&'static str>,
    /// How many of a command's patches get through before one fails, and how.
    pub failing_patch: Option<(usize, PatchFault)>,
    objects: BTreeMap<[String; 3], Value>,
    /// Each change's plural and watch event. Its position is its resource version.
    history: Vec<(String, String)>,
    watches: Vec<(String, UnboundedSender<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PatchFault {
    Refuse,
    LoseReply,
    /// It is applied, and the command never hears of it, like one that is killed.
    ApplyAndHang,
}

impl ApiServer {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Store> {
        self.0.lock().unwrap()
    }

    pub(crate) fn client(&self) -> kube::Client {
        kube::Client::new(Router::new().fallback(answer).with_state(self.clone()), "default")
    }

    /// For an administrator's command, whose patches may fail.
    pub(crate) fn admin_client(&self) -> kube::Client {
        kube::Client::new(Router::new().fallback(answer_admin).with_state(self.clone()), "default")
    }
}

impl Store {
    pub(crate) fn get(&self, path: Path<'_>) -> Option<Value> {
        self.objects.get(&key(path)).cloned()
    }

    /// Every version of an object, oldest first.
    pub(crate) fn versions(&self, path: Path<'_>) -> Vec<Value> {
        let events = self.history.iter().filter(|(plural, _)| plural == path.0);
        let objects = events.map(|(_, event)| serde_json::from_str::<Value>(event).unwrap()["object"].take());
        objects
            .filter(|object| {
                object["metadata"]["namespace"] == path.1 && object["metadata"]["name"] == path.2
            })
            .collect()
    }

    pub(crate) fn all(&self, plural: &str) -> Vec<Value> {
        self.objects.iter().filter(|(key, _)| key[0] == plural).map(|(_, object)| object.clone()).collect()
    }

    /// Stores a new object, with a new UID. It keeps its time of creation if it has one.
    pub(crate) fn create(&mut self, path: Path<'_>, mut object: Value) -> Value {
        assert!(self.get(path).is_none(), "{path:?} exists");
        let metadata = &mut object["metadata"];
        metadata["name"] = path.2.into();
        metadata["uid"] = format!("{}-{}", self.id, self.history.len()).into();
        if !path.1.is_empty() {
            metadata["namespace"] = path.1.into();
        }
        if metadata["creationTimestamp"].is_null() {
            metadata["creationTimestamp"] = now();
        }
        self.store(path, object)
    }

    pub(crate) fn patch(&mut self, path: Path<'_>, patch: Value) -> Value {
        let mut object = self.get(path).unwrap_or_else(|| panic!("{path:?} does not exist"));
        merge(&mut object, patch);
        self.store(path, object)
    }

    /// An object goes only once it has no finalizer.
    pub(crate) fn delete(&mut self, path: Path<'_>) {
        self.patch(path, json!({"metadata": {"deletionTimestamp": now()}}));
    }

    fn store(&mut self, path: Path<'_>, mut object: Value) -> Value {
        if path.0 == "services" {
            normalize_service(&mut object);
        }
        let old = self.get(path);
        if old.as_ref() == Some(&object) {
            return object;
        }
        object["metadata"]["resourceVersion"] = (self.history.len() + 1).to_string().into();
        let has_finalizers = object["metadata"]["finalizers"].as_array().is_some_and(|list| !list.is_empty());
        let change = if !object["metadata"]["deletionTimestamp"].is_null() && !has_finalizers {
            self.objects.remove(&key(path));
            "DELETED"
        } else {
            self.objects.insert(key(path), object.clone());
            if old.is_some() { "MODIFIED" } else { "ADDED" }
        };
        let event = format!("{}\n", json!({"type": change, "object": object}));
        self.watches.retain(|(plural, watch)| plural != path.0 || watch.send(event.clone()).is_ok());
        self.history.push((path.0.into(), event));
        object
    }

    fn watch(&mut self, plural: &str, since: usize) -> Response {
        let (watch, mut events) = unbounded_channel();
        for (_, event) in self.history[since..].iter().filter(|(of, _)| of == plural) {
            watch.send(event.clone()).unwrap();
        }
        self.watches.push((plural.into(), watch));
        let events = stream::poll_fn(move |context| {
            events.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
        });
        Body::from_stream(events).into_response()
    }
}

fn key((plural, namespace, name): Path<'_>) -> [String; 3] {
    [plural, namespace, name].map(String::from)
}

fn now() -> Value {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
}

/// A JSON merge patch.
pub(crate) fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    for (field, value) in fields {
        if !value.is_null() {
            merge(&mut target[field], value);
        } else if let Some(fields) = target.as_object_mut() {
            fields.remove(&field);
        }
    }
}

fn normalize_service(service: &mut Value) {
    if service["spec"]["type"] != "LoadBalancer" {
        let spec = json!({"loadBalancerClass": null, "healthCheckNodePort": null});
        merge(service, json!({"spec": spec, "status": {"loadBalancer": null}}));
    } else if service["spec"]["externalTrafficPolicy"] == "Local" {
        service["spec"]["healthCheckNodePort"] = 31000.into();
    }
}

/// The class of a LoadBalancer is immutable.
fn changes_class(found: &Value, patch: &Value) -> bool {
    let mut patched = found.clone();
    merge(&mut patched, patch.clone());
    [found, &patched].iter().all(|service| service["spec"]["type"] == "LoadBalancer")
        && found["spec"]["loadBalancerClass"] != patched["spec"]["loadBalancerClass"]
}

fn is_granted(verb: &str, resource: &str) -> bool {
    static RULES: std::sync::LazyLock<Vec<Value>> = std::sync::LazyLock::new(|| {
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(include_str!("../../../deploy/rbac.yaml")).unwrap();
        documents.iter().flat_map(|document| document["rules"].as_array()).flatten().cloned().collect()
    });
    let has = |list: &Value, word: &str| list.as_array().unwrap().contains(&word.into());
    RULES.iter().any(|rule| has(&rule["verbs"], verb) && has(&rule["resources"], resource))
}

fn refusal(status: StatusCode) -> Response {
    let reason = status.canonical_reason().unwrap().replace(' ', "");
    let body = json!({"kind": "Status", "status": "Failure", "code": status.as_u16(), "reason": reason, "message": reason});
    (status, Json(body)).into_response()
}

type Parameters = Query<HashMap<String, String>>;

async fn answer(
    State(server): State<ApiServer>,
    method: Method,
    uri: Uri,
    query: Parameters,
    body: Bytes,
) -> Response {
    respond(&server, false, &method, &uri, &query, &body)
}

async fn answer_admin(
    State(server): State<ApiServer>,
    method: Method,
    uri: Uri,
    query: Parameters,
    body: Bytes,
) -> Response {
    let mut fault = None;
    if method == Method::PATCH && !query.contains_key("dryRun") {
        let failing = &mut server.lock().failing_patch;
        fault = failing.take_if(|(before, _)| *before == 0).map(|(_, fault)| fault);
        failing.iter_mut().for_each(|(before, _)| *before -= 1);
    }
    if fault == Some(PatchFault::Refuse) {
        return refusal(StatusCode::INTERNAL_SERVER_ERROR);
    }
    let response = respond(&server, true, &method, &uri, &query, &body);
    match fault {
        Some(PatchFault::ApplyAndHang) => std::future::pending().await,
        Some(_) => refusal(StatusCode::INTERNAL_SERVER_ERROR),
        None => response,
    }
}

fn respond(
    server: &ApiServer,
    is_admin: bool,
    method: &Method,
    uri: &Uri,
    query: &Parameters,
    body: &Bytes,
) -> Response {
    let segments = Vec::from_iter(uri.path().split("/v1/").nth(1).unwrap().split('/'));
    let (namespace, rest) = match &segments[..] {
        ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
        rest => ("", rest),
    };
    let (plural, name, is_status) = (rest[0], rest.get(1).copied(), rest.len() == 3);
    let verb = match (method.as_str(), name) {
        ("GET", None) if query.contains_key("watch") => "watch",
        ("GET", None) => "list",
        ("GET", _) => "get",
        ("POST", _) => "create",
        ("PUT", _) => "update",
        _ => "patch",
    };
    let mut store = server.lock();
    let resource = if is_status { format!("{plural}/status") } else { plural.into() };
    if !is_admin && (!is_granted(verb, &resource) || store.forbidden.contains(plural)) {
        return refusal(StatusCode::FORBIDDEN);
    }
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let name = name.or(body["metadata"]["name"].as_str()).unwrap_or_default().to_owned();
    let path = (plural, namespace, name.as_str());
    let version = &body["metadata"]["resourceVersion"];
    let reply = match (verb, store.get(path)) {
        ("watch", _) => return store.watch(plural, query["resourceVersion"].parse().unwrap()),
        ("list", _) => {
            json!({"metadata": {"resourceVersion": store.history.len().to_string()}, "items": store.all(plural)})
        }
        ("create", _) if plural == "subjectaccessreviews" => {
            let namespace = body["spec"]["user"].as_str().unwrap().split(':').nth(2).unwrap();
            json!({"metadata": {}, "spec": {}, "status": {"allowed": store.installed_in.contains(namespace)}})
        }
        ("create", None) => store.create(path, body),
        ("create", Some(_)) => return refusal(StatusCode::CONFLICT),
        (_, None) => return refusal(StatusCode::NOT_FOUND),
        ("get", Some(found)) => found,
        (_, Some(found)) if !version.is_null() && *version != found["metadata"]["resourceVersion"] => {
            return refusal(StatusCode::CONFLICT);
        }
        (_, Some(found)) if changes_class(&found, &body) => return refusal(StatusCode::UNPROCESSABLE_ENTITY),
        (_, Some(found)) if query.contains_key("dryRun") => found,
        ("update", _) => store.store(path, body),
        _ if is_status => store.patch(path, json!({"status": body["status"]})),
        _ => store.patch(path, body),
    };
    Json(reply).into_response()
}
