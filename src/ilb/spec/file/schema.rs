//! The file's JSON Schema.

use serde_json::{Map, Value, json};

use super::{
    SpecFile,
    keys::{Draft, Key, REQUIRED},
};

impl SpecFile {
    /// A JSON Schema (draft 7) of one document of a file, for editors.
    ///
    /// It knows every key and the form of its value. Limits, and whether values fit together, show only in
    /// [`read`](Self::read).
    pub fn schema() -> Value {
        let mut balancer = section("");
        balancer["required"] = json!(REQUIRED);
        let one = json!({"$ref": "#/definitions/loadBalancer"});
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "lbaddr load balancers",
            "anyOf": [one, {"type": "array", "items": one}, {"type": "null"}],
            "definitions": {
                "loadBalancer": balancer,
                "leftOut": {"type": ["null", "string"], "pattern": r"^\s*$"},
            },
        })
    }
}

fn section(path: &str) -> Value {
    let property = |key: &Key| {
        let value =
            key.field.map_or_else(|| section(key.path), |field| field(&mut Draft::default()).schema());
        let mut forms = vec![value];
        forms.extend(
            key.shorthand().and_then(|inner| inner.field).map(|field| field(&mut Draft::default()).schema()),
        );
        if !REQUIRED.contains(&key.path) && key.advice_if_blank().is_none() {
            forms.push(json!({"$ref": "#/definitions/leftOut"}));
        }
        (key.name().to_owned(), json!({"description": key.about, "anyOf": forms}))
    };
    let properties: Map<_, _> = Key::under(path).map(property).collect();
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}
