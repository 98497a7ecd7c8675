//! Request bodies under the rules of JSON merge patch: objects are merged, null removes, and all else replaces.

use serde::Serialize;
use serde_json::{Map, Value};

type Fields = Map<String, Value>;

pub(super) fn fields(object: &impl Serialize) -> Fields {
    if let Ok(Value::Object(fields)) = serde_json::to_value(object) { fields } else { Fields::new() }
}

/// All of `wanted`, with a null for each field that only `found` has.
pub(super) fn replacement<T: Serialize>(found: &T, wanted: &T) -> Fields {
    let mut body = fields(wanted);
    add_nulls(&mut body, &fields(found));
    body
}

fn add_nulls(body: &mut Fields, found: &Fields) {
    for (field, old) in found {
        if let (Value::Object(body), Value::Object(old)) = (body.entry(field).or_insert(Value::Null), old) {
            add_nulls(body, old);
        }
    }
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
        _ if is_default(field, value) => Value::Null,
        _ => value.clone(),
    }
}

fn is_default(field: &str, value: &Value) -> bool {
    match field {
        "balancingMode" => value == "CONNECTION",
        "checkIntervalSec" | "timeoutSec" => value == 5,
        "healthyThreshold" | "unhealthyThreshold" => value == 2,
        "idleTimeoutSec" => value == 600,
        "localityLbPolicy" => value == "GCP_RENDEZVOUS",
        "priority" => value == 1000,
        "requestPath" => value == "/",
        "sampleRate" => value == 1.0,
        "sessionAffinity" => value == "NONE",
        _ => value == false || value == "",
    }
}
