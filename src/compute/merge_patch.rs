//! Request bodies under the rules of JSON merge patch: objects are merged, null removes, and all else replaces.

use serde::Serialize;
use serde_json::{Map, Value, json};

type Fields = Map<String, Value>;

/// The API may keep one of these when a PUT leaves it out or sends null, so each is reset field by field.
const POLICIES: &[&str] = &[
    "connectionDraining",
    "connectionTrackingPolicy",
    "failoverPolicy",
    "networkPassThroughLbTrafficPolicy",
    "subsetting",
    "zonalAffinity",
];

pub(super) fn fields(object: &impl Serialize) -> Fields {
    if let Ok(Value::Object(fields)) = serde_json::to_value(object) { fields } else { Fields::new() }
}

/// All of `wanted`, with the default spelled out for each field that only `found` has.
pub(super) fn replacement<T: Serialize>(found: &T, wanted: &T) -> Fields {
    let mut body = fields(wanted);
    add_resets(&mut body, &fields(found));
    body
}

fn add_resets(body: &mut Fields, found: &Fields) {
    for (field, old) in found {
        let new = body.entry(field).or_insert_with(|| reset(field, old));
        if field == "logConfig" && new["enable"] != true {
            // The API takes the other fields only while logging is on.
            *new = json!({ "enable": false });
        } else if let (Value::Object(new), Value::Object(old)) = (new, old) {
            add_resets(new, old);
        }
    }
}

/// What takes `old` out. It is null only where there is no default, as for free text or the probe of another type.
fn reset(field: &str, old: &Value) -> Value {
    default_of(field).unwrap_or_else(|| match old {
        Value::Bool(_) => json!(false),
        Value::Array(_) => json!([]),
        Value::Object(_) if POLICIES.contains(&field) => json!({}),
        _ => Value::Null,
    })
}

/// The value that means the same as leaving the field out, unless that is false or empty.
fn default_of(field: &str) -> Option<Value> {
    Some(match field {
        "balancingMode" => json!("CONNECTION"),
        "checkIntervalSec" | "timeoutSec" => json!(5),
        "connectionPersistenceOnUnhealthyBackends" => json!("DEFAULT_FOR_PROTOCOL"),
        "drainingTimeoutSec" => json!(0),
        "failoverRatio" | "spilloverRatio" => json!(0.0),
        "healthyThreshold" | "unhealthyThreshold" => json!(2),
        "idleTimeoutSec" => json!(600),
        "localityLbPolicy" => json!("GCP_RENDEZVOUS"),
        "optionalMode" => json!("EXCLUDE_ALL_OPTIONAL"),
        "policy" | "proxyHeader" | "sessionAffinity" => json!("NONE"),
        "priority" => json!(1000),
        "requestPath" => json!("/"),
        "sampleRate" => json!(1.0),
        "spillover" => json!("ZONAL_AFFINITY_DISABLED"),
        "trackingMode" => json!("PER_CONNECTION"),
        _ => return None,
    })
}

/// Whether `patch` would leave `found` as it is, whatever the API has reordered, renewed or filled in.
pub(super) fn changes_nothing(mut patch: Fields, found: Fields) -> bool {
    patch.remove("fingerprint");
    holds("", &patch.into(), &found.into())
}

fn holds(field: &str, patch: &Value, found: &Value) -> bool {
    match patch {
        Value::Object(patch) => patch.iter().all(|(field, value)| holds(field, value, &found[field])),
        _ => canonical(field, patch) == canonical(field, found),
    }
}

/// With lists in order, and null for whatever means the same as being left out.
fn canonical(field: &str, value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.iter().map(|item| canonical(field, item)).collect();
            items.sort_by_cached_key(ToString::to_string);
            if items.is_empty() { Value::Null } else { items.into() }
        }
        Value::Object(fields) => {
            let mut fields: Fields =
                fields.iter().map(|(field, value)| (field.clone(), canonical(field, value))).collect();
            fields.retain(|_, value| !value.is_null());
            fields.sort_keys();
            if fields.is_empty() { Value::Null } else { fields.into() }
        }
        _ if value == "" || *value == reset(field, value) => Value::Null,
        _ => value.clone(),
    }
}
