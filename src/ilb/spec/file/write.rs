//! Writes a spec as an entry of a file.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::FlowSeq;

use super::keys::{Draft, Key};
use crate::ilb::spec::Spec;

/// A list whose JSON is no longer than this goes on one line.
const MAX_INLINE_LEN: usize = 80;

impl Spec {
    /// The load balancer as one YAML document of a file, with only the keys that differ from their defaults.
    ///
    /// It parses back to the same spec, but for what a file cannot say: a service of another name, last known
    /// IPs and [`skip_missing_instances`](crate::ilb::SpecBuilder::skip_missing_instances).
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("text, numbers, lists and maps can be written as YAML")
    }
}

/// As an entry of a file, with the keys of [`Spec::to_yaml`].
impl Serialize for Spec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Written::Section(section("", &mut Draft::of(self), &mut Draft::default())).serialize(serializer)
    }
}

/// Unlike a JSON object, it keeps the keys in the table's order.
enum Written {
    Value(Value),
    Section(Vec<(&'static str, Written)>),
}

fn section(path: &str, draft: &mut Draft, defaults: &mut Draft) -> Vec<(&'static str, Written)> {
    let written = |key: &Key| match key.field {
        Some(field) => {
            let value = field(draft).write();
            // A later default must not make the rules of a live load balancer again.
            let is_pinned = key.path == "forwarding" && !draft.spec.adopt.is_empty();
            (is_pinned || value != field(defaults).write()).then_some((key.name(), Written::Value(value)))
        }
        None => {
            let keys = section(key.path, draft, defaults);
            (!keys.is_empty()).then_some((key.name(), Written::Section(keys)))
        }
    };
    Key::under(path).filter_map(written).collect()
}

impl Serialize for Written {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Value(list @ Value::Array(_)) if list.to_string().len() <= MAX_INLINE_LEN => {
                FlowSeq(list).serialize(serializer)
            }
            Self::Value(value) => value.serialize(serializer),
            Self::Section(keys) => serializer.collect_map(keys.iter().map(|(name, value)| (name, value))),
        }
    }
}
