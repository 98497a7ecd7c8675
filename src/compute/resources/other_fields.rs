//! The fields of a resource that the library has no type for.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// The API sets these on a resource, and takes none of them back.
const OUTPUT_ONLY: &[&str] =
    &["fingerprint", "kind", "name", "pscServiceAttachmentId", "region", "selfLinkWithId", "usedBy"];

/// Fields that the library has no type for. They are kept from a read, so that an update can send them back.
// Held as JSON text: a map takes ten times the memory, and a listing can have tens of thousands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherFields(Option<Box<str>>);

impl OtherFields {
    /// The fields, under the API's names.
    pub fn to_map(&self) -> Map<String, Value> {
        self.0.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    fn new(mut fields: Map<String, Value>) -> Self {
        fields.sort_keys();
        Self((!fields.is_empty()).then(|| Value::Object(fields).to_string().as_str().into()))
    }

    /// Reads those at the top of a resource.
    pub(super) fn writable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Map::deserialize(deserializer)?;
        fields.retain(|field, _| !OUTPUT_ONLY.contains(&field.as_str()));
        Ok(Self::new(fields))
    }
}

impl Serialize for OtherFields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_map().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for OtherFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Map::deserialize(deserializer).map(Self::new)
    }
}
