//! Reads Service manifests from the files that kubectl takes.

use k8s_openapi::api::core::v1::Service;
use serde::{Deserialize, de::IgnoredAny};
use serde_ignored::Path;
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{
    FileError,
    document::{self, MAX_DOCUMENTS},
};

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
        for (line, Compact(json)) in documents(bytes)? {
            let document: Value =
                serde_json::from_str(&json).map_err(|error| FileError::new(Some(line), error))?;
            if !document.is_null() {
                manifests.add(document, "").map_err(|cause| FileError::new(Some(line), cause))?;
            }
        }
        Ok(manifests)
    }

    /// `place` is empty, or the path of a list's item with a dot after it.
    fn add(&mut self, mut object: Value, place: &str) -> Result<(), String> {
        if self.services.len() + self.skipped.len() == MAX_DOCUMENTS {
            return Err(format!("the file is past the limit of {MAX_DOCUMENTS} objects"));
        }
        let text = |field: &str| {
            let text = object[field].as_str().filter(|text| !text.is_empty()).map(String::from);
            text.ok_or_else(|| format!("{place}{field} is missing; this is not a Kubernetes object"))
        };
        let (kind, api_version) = (text("kind")?, text("apiVersion")?);
        match (api_version.as_str(), kind.as_str()) {
            ("v1", "Service") => self.services.push(service(object, place)?),
            ("v1", "List" | "ServiceList") => {
                let items = match object["items"].take() {
                    Value::Array(items) => items,
                    Value::Null => Vec::new(),
                    _ => return Err(format!("{place}items is not a list")),
                };
                for (index, mut item) in items.into_iter().enumerate() {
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

/// A document as JSON text. As a tree it takes up to a hundred times the memory, so only one is at a time.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Compact(String);

impl From<Value> for Compact {
    fn from(document: Value) -> Self {
        Self(document.to_string())
    }
}

/// Each document, with its first line.
fn documents(bytes: &[u8]) -> Result<Vec<(u64, Compact)>, FileError> {
    let (text, added_lines) = separate_json_objects(document::decode(bytes)?);
    let line_in_file = |line: u64| line - added_lines.partition_point(|added| *added <= line) as u64;
    let documents = document::parse_text::<Spanned<Compact>>(&text)
        .map_err(|error| FileError::new(error.line().map(line_in_file), error.cause()))?;
    Ok(documents
        .into_iter()
        .map(|document| (line_in_file(document.referenced.line()), document.value))
        .collect())
}

/// JSON objects with nothing between them, as jq prints them, are not YAML. This puts `---` between them, so
/// that one parser and one set of limits serve every file. It also returns the numbers of the lines that it added.
fn separate_json_objects(text: String) -> (String, Vec<u64>) {
    let mut objects = serde_json::Deserializer::from_str(&text).into_iter::<IgnoredAny>();
    let (mut separated, mut added_lines, mut copied, mut line) = (String::new(), Vec::new(), 0, 1);
    while let Some(Ok(IgnoredAny)) = objects.next() {
        let (object, rest) = text[copied..].split_at(objects.byte_offset() - copied);
        // The parser reports the limit, at the first document past it.
        if !rest.trim_start().starts_with('{') || added_lines.len() / 2 > MAX_DOCUMENTS {
            break;
        }
        separated.extend([object, "\n---\n"]);
        line += object.matches('\n').count() as u64 + 2;
        added_lines.extend([line - 1, line]);
        copied += object.len();
    }
    (separated + &text[copied..], added_lines)
}

fn service(mut object: Value, place: &str) -> Result<Service, String> {
    // Left out, as other nulls are, it would make the Service select more pods.
    let selector = object.pointer("/spec/selector").and_then(Value::as_object);
    if let Some((key, _)) = selector.into_iter().flatten().find(|(_, value)| value.is_null()) {
        return Err(format!("{place}spec.selector.{key} has no value; for an empty one, write \"\""));
    }
    drop_nulls(&mut object);
    let mut unknown = None;
    let mut note_unknown = |path: Path<'_>| _ = unknown.get_or_insert_with(|| field_path(&path));
    let service =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(object, &mut note_unknown))
            .map_err(|error| format!("{place}{}: {}", error.path(), error.inner()))?;
    match unknown {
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

/// As Kubernetes writes it, but with a dot in front: `.spec.ports[0].name`.
fn field_path(path: &Path<'_>) -> String {
    match path {
        Path::Root => String::new(),
        Path::Map { parent, key } => format!("{}.{key}", field_path(parent)),
        Path::Seq { parent, index } => format!("{}[{index}]", field_path(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            field_path(parent)
        }
    }
}
