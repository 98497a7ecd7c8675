//! Reads Service manifests from the files that kubectl takes.

use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{FileError, document};

/// The Services of a file, and what else it had.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Manifests {
    /// The Services, in order.
    pub services: Vec<Service>,
    /// The objects of other kinds.
    pub skipped: Vec<Skipped>,
}

/// An object that is not a `v1` Service.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Skipped {
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its `kind`.
    pub kind: String,
    /// Its name, which is empty if it has none.
    pub name: String,
}

impl Manifests {
    /// Reads YAML or JSON: one document or several, each an object or a list of them.
    ///
    /// As with kubectl, a field that a Service does not have is an error. The error gives the field's path, and the
    /// line on which its document starts.
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        let mut manifests = Self::default();
        for (line, document) in documents(bytes)? {
            manifests.add(document, "").map_err(|cause| FileError::new(line, cause))?;
        }
        Ok(manifests)
    }

    /// `place` is empty, or the path of a list's item with a dot after it.
    fn add(&mut self, mut object: Value, place: &str) -> Result<(), String> {
        let text = |field: &str| {
            let text = object[field].as_str().filter(|text| !text.is_empty()).map(String::from);
            text.ok_or_else(|| format!("{place}{field} is missing; this is not a Kubernetes object"))
        };
        let (kind, api_version) = (text("kind")?, text("apiVersion")?);
        match (api_version.as_str(), kind.as_str()) {
            ("v1", "Service") => self.services.push(service(object, place)?),
            ("v1", "List" | "ServiceList") => {
                let items: Option<Vec<Value>> = serde_json::from_value(object["items"].take())
                    .map_err(|_| format!("{place}items is not a list"))?;
                for (index, mut item) in items.into_iter().flatten().enumerate() {
                    // An API server leaves the type out of a typed list's items.
                    if let Some(fields) = item.as_object_mut().filter(|_| kind == "ServiceList") {
                        fields.entry("apiVersion").or_insert("v1".into());
                        fields.entry("kind").or_insert("Service".into());
                    }
                    self.add(item, &format!("{place}items[{index}]."))?;
                }
            }
            _ if !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {
                return Err(format!("{place}kind {kind:?} is not the name of a kind"));
            }
            // Other projects have a Service too, but only in a group with a dot in its name.
            _ if kind.eq_ignore_ascii_case("Service") && !api_version.contains('.') => {
                return Err(format!(
                    "{place}kind and apiVersion must be Service and v1, not {kind} and {api_version}"
                ));
            }
            _ => {
                let name = object["metadata"]["name"].as_str().unwrap_or_default().into();
                self.skipped.push(Skipped { api_version, kind, name });
            }
        }
        Ok(())
    }
}

/// Each document that is not empty, with its first line.
fn documents(bytes: &[u8]) -> Result<Vec<(Option<u64>, Value)>, FileError> {
    let documents = match document::parse_all::<Spanned<Value>>(bytes) {
        Ok(documents) => {
            documents.into_iter().map(|document| (Some(document.referenced.line()), document.value)).collect()
        }
        Err(error) => json_sequence(bytes).ok_or(error)?,
    };
    Ok(Vec::into_iter(documents).filter(|(_, document)| !document.is_null()).collect())
}

/// JSON objects with nothing between them, as jq prints them, are not YAML.
fn json_sequence(bytes: &[u8]) -> Option<Vec<(Option<u64>, Value)>> {
    let text = document::decode(Some(bytes).filter(|bytes| bytes.len() <= document::MAX_FILE_BYTES)?).ok()?;
    let objects =
        serde_json::Deserializer::from_str(&text).into_iter().map(|object| Some((None, object.ok()?)));
    objects.collect::<Option<Vec<_>>>().filter(|objects| objects.len() > 1)
}

fn service(mut object: Value, place: &str) -> Result<Service, String> {
    // Left out, as other nulls are, it would make the Service select more pods.
    let selector = object.pointer("/spec/selector").and_then(Value::as_object);
    if let Some((key, _)) = selector.into_iter().flatten().find(|(_, value)| value.is_null()) {
        return Err(format!("{place}spec.selector.{key} has no value; for an empty one, write \"\""));
    }
    drop_nulls(&mut object);
    let service: Service = serde_path_to_error::deserialize(&object)
        .map_err(|error| format!("{place}{}: {}", error.path(), error.inner()))?;
    // The generated types pass over fields that they do not know, so those are the ones that do not come back.
    match first_missing(&object, &serde_json::json!(service)) {
        Some(path) => Err(format!("{place}{} is not a field of a Service", path.trim_start_matches('.'))),
        None => Ok(service),
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The path of the first key of `given` that `kept` lacks.
fn first_missing(given: &Value, kept: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(key, field)| {
            let rest = kept.get(key).map_or(Some(String::new()), |kept| first_missing(field, kept))?;
            Some(format!(".{key}{rest}"))
        }),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| Some(format!("[{index}]{}", first_missing(item, &kept[index])?))),
        _ => None,
    }
}
