//! The routes below `/emulator/`, which give any client the controls that Rust tests have.

use std::net::IpAddr;

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::StatusCode,
    response::Response,
    routing::{MethodRouter, post},
};
use lbaddr::compute::{Instance, Kind, Link, ProjectId, Region, ResourceName, Scope};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    reply::{json_response, refusal},
    route::name,
};
use crate::{
    Call, Connection, FakeCloud, Fault, Metric, Quirk, Source, Verb, Verdict,
    error::{ApiError, Result},
    sample,
    trace::protocol_number,
};

pub(super) fn router(cloud: FakeCloud) -> Router {
    Router::new()
        .route("/consumers", control(connect))
        .route("/faults", control(inject).delete(clear_faults))
        .route("/health", control(set_health))
        .route("/quirks", control(set_quirk))
        .route("/quotas", control(set_quota))
        .route("/trace", control(trace))
        .with_state(cloud)
}

/// Takes JSON whatever the content type says, since `curl -d` calls it a form.
fn control<T: DeserializeOwned + 'static>(
    act: fn(&FakeCloud, T) -> Result<Value>,
) -> MethodRouter<FakeCloud> {
    post(move |State(cloud): State<FakeCloud>, body: Bytes| async move {
        let request = serde_json::from_slice(&body).map_err(|error| ApiError::invalid(error.to_string()));
        match request.and_then(|request| act(&cloud, request)) {
            Ok(reply) => json_response(StatusCode::OK, &reply),
            Err(error) => refusal(&error),
        }
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConsumerRequest {
    /// A name in the starting region, or a link.
    attachment: String,
    project: ProjectId,
    network: Option<ResourceName>,
}

fn connect(cloud: &FakeCloud, request: ConsumerRequest) -> Result<Value> {
    let attachment = match request.attachment.parse() {
        Ok(short) => sample::region().link(Kind::ServiceAttachment, &short),
        Err(_) => name("attachment", &request.attachment)?,
    };
    let network = request.network.unwrap_or_else(|| sample::parsed("default"));
    let network = Link::new(request.project, Scope::Global, Kind::Network, network);
    let endpoint = cloud.lock().world.connect(&attachment, &network)?;
    Ok(json!({ "endpoint": endpoint.to_string(), "status": cloud.connection_status(&endpoint) }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FaultRequest {
    fault: String,
    verb: Option<Verb>,
    kind: Option<Kind>,
    name: Option<ResourceName>,
    #[serde(default)]
    always: bool,
}

fn inject(cloud: &FakeCloud, request: FaultRequest) -> Result<Value> {
    let FaultRequest { fault, verb, kind, name, always } = request;
    let fault = one_of("fault", &fault, Fault::ALL, |fault| format!("{fault:?}"))?;
    if let Some(Kind::Other(other)) = &kind
        && !["operations", "projects", "regions"].contains(&&**other)
    {
        return Err(ApiError::invalid_field("kind", other, "Must be a collection, such as forwardingRules."));
    }
    let picks = move |call: &Call| {
        verb.is_none_or(|verb| verb == call.verb)
            && kind.as_ref().is_none_or(|kind| *kind == call.kind)
            && name.as_ref().is_none_or(|name| call.link.as_ref().is_some_and(|link| link.name() == name))
    };
    if always {
        cloud.fail_when(picks, fault)
    } else {
        cloud.fail_once(picks, fault)
    }
    Ok(json!({}))
}

async fn clear_faults(State(cloud): State<FakeCloud>) -> Response {
    cloud.clear_faults();
    json_response(StatusCode::OK, &json!({}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HealthRequest {
    vm: String,
    healthy: bool,
}

fn set_health(cloud: &FakeCloud, request: HealthRequest) -> Result<Value> {
    cloud.set_healthy(&find_vm(cloud, "vm", &request.vm)?, request.healthy);
    Ok(json!({}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuirkRequest {
    quirk: Quirk,
    on: bool,
}

fn set_quirk(cloud: &FakeCloud, request: QuirkRequest) -> Result<Value> {
    cloud.set_quirk(request.quirk, request.on);
    Ok(json!({}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QuotaRequest {
    metric: String,
    limit: u32,
    region: Option<String>,
}

fn set_quota(cloud: &FakeCloud, request: QuotaRequest) -> Result<Value> {
    let metric = one_of("metric", &request.metric, Metric::ALL, |metric| metric.as_str().into())?;
    let region: Region = request.region.map_or_else(|| Ok(sample::region()), |text| name("region", &text))?;
    cloud.set_quota(&region, metric, request.limit);
    Ok(json!({}))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TraceRequest {
    from: String,
    ip: IpAddr,
    port: Option<u16>,
    protocol: Option<String>,
    region: Option<ResourceName>,
    network: Option<Link>,
}

fn trace(cloud: &FakeCloud, request: TraceRequest) -> Result<Value> {
    let trace = cloud.trace(&request.connection(cloud)?);
    let path = |link: &Link| link.to_string();
    let paths = |links: Vec<&Link>| links.into_iter().map(path).collect::<Vec<_>>();
    let verdict = |verdict: &Verdict| match verdict {
        Verdict::AllowedBy(rule) | Verdict::DeniedBy(rule) => {
            json!({ "allowed": verdict.is_allowed(), "rule": path(rule) })
        }
        Verdict::ImpliedDeny => json!({ "allowed": false, "rule": null }),
    };
    let members = trace.members.iter().map(|member| {
        json!({
            "vm": path(&member.vm),
            "group": path(&member.group),
            "failover": member.is_failover,
            "draining": member.is_draining,
            "up": member.is_up,
            "healthy": member.is_healthy,
            "eligible": member.is_eligible,
            "client": verdict(&member.client),
            "probes": verdict(&member.probes),
        })
    });
    Ok(json!({
        "summary": trace.to_string(),
        "served": trace.is_served(),
        "whyNotServed": trace.why_not_served(),
        "reached": paths(trace.reached()),
        "stop": trace.stop(),
        "route": trace.route.as_ref().map(path),
        "rule": trace.rule.as_ref().map(path),
        "service": trace.service.as_ref().map(path),
        "members": members.collect::<Value>(),
    }))
}

impl TraceRequest {
    fn connection(self, cloud: &FakeCloud) -> Result<Connection> {
        let source = match (self.from.parse(), self.from.parse::<Link>()) {
            (Ok(ip), _) => Source::Ip(ip),
            (_, Ok(endpoint)) if *endpoint.kind() == Kind::ForwardingRule => Source::Consumer(endpoint),
            _ => Source::Vm(find_vm(cloud, "from", &self.from)?),
        };
        let text = self.protocol.as_deref().unwrap_or("tcp");
        let protocol = protocol_number(&text.to_ascii_lowercase());
        let protocol = protocol.ok_or_else(|| {
            ApiError::invalid_field("protocol", text, "Must be the name or number of a protocol.")
        })?;
        if self.port.is_none() && ["tcp", "udp"].map(protocol_number).contains(&Some(protocol)) {
            return Err(ApiError::invalid_field("port", "", "TCP and UDP need a port."));
        }
        let connection = Connection::new(source, self.ip, protocol, self.port);
        let connection = self.region.into_iter().fold(connection, Connection::from_region);
        Ok(self.network.into_iter().fold(connection, Connection::in_network))
    }
}

/// `text` is `ZONE/NAME` in the starting project, or a link.
fn find_vm(cloud: &FakeCloud, field: &str, text: &str) -> Result<Link> {
    let short = || {
        let (zone, name) = text.split_once('/')?;
        format!("projects/{}/zones/{zone}/instances/{name}", sample::region().project()).parse().ok()
    };
    let link = text.parse().ok().or_else(short);
    let link: Link = link.ok_or_else(|| {
        ApiError::invalid_field(field, text, "Write a VM like us-central1-a/vm-1, or its link.")
    })?;
    cloud.find::<Instance>(&link).map(|vm| vm.link).ok_or_else(|| ApiError::not_found(link))
}

fn one_of<T: Clone>(field: &str, text: &str, all: &[T], spell: impl Fn(&T) -> String) -> Result<T> {
    all.iter().find(|choice| spell(choice) == text).cloned().ok_or_else(|| {
        let names: Vec<String> = all.iter().map(&spell).collect();
        ApiError::invalid_field(field, text, format_args!("Must be one of {}.", names.join(", ")))
    })
}
