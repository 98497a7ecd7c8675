//! Kubernetes' `RangeAllocation`, in its protobuf envelope and as JSON.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use prost::Message;
use serde::Deserialize;
use serde_json::json;

use super::{Range, Snapshot, bitmap::Bitmap};
use crate::document;

const MAGIC: &[u8] = b"k8s\0";
const ENCRYPTED: &[u8] = b"k8s:enc:";
const KIND: &str = "RangeAllocation";
const API_VERSION: &str = "v1";
/// A release that does not know an annotation drops it, which only restarts the grace period.
const SUSPECTS: &str = "lbaddr/unowned-since-v1";

/// Offsets that repair found without an owner, each with the time of that, in Unix milliseconds.
///
/// They are stored with the bitmap so that a release clears one in the same write. An entry therefore means
/// "allocated without a break since then", and a later holder of the value never inherits it.
pub(super) type Suspects = BTreeMap<usize, i64>;

// Kubernetes writes blank fields too, which is what `required` does here.

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    type_meta: TypeMeta,
    #[prost(message, required, tag = "2")]
    body: Body,
    #[prost(string, required, tag = "3")]
    content_encoding: String,
    #[prost(string, required, tag = "4")]
    content_type: String,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, required, tag = "1")]
    api_version: String,
    #[prost(string, required, tag = "2")]
    kind: String,
}

#[derive(Message)]
struct TypeOnly {
    #[prost(message, required, tag = "1")]
    type_meta: TypeMeta,
}

#[derive(Message)]
struct Body {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(string, optional, tag = "2")]
    range: Option<String>,
    #[prost(bytes = "vec", optional, tag = "3")]
    data: Option<Vec<u8>>,
}

/// An envelope's body, and then its three fields, left as bytes.
#[derive(Message)]
struct RawFields {
    #[prost(bytes = "vec", optional, tag = "1")]
    first: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    second: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "3")]
    third: Option<Vec<u8>>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(string, required, tag = "2")]
    generate_name: String,
    #[prost(string, required, tag = "3")]
    namespace: String,
    #[prost(string, required, tag = "4")]
    self_link: String,
    #[prost(string, required, tag = "5")]
    uid: String,
    #[prost(string, required, tag = "6")]
    resource_version: String,
    #[prost(int64, required, tag = "7")]
    generation: i64,
    #[prost(bytes = "vec", required, tag = "8")]
    creation_timestamp: Vec<u8>,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Json {
    kind: String,
    api_version: String,
    #[serde(rename = "metadata")]
    _metadata: Option<serde::de::IgnoredAny>,
    range: String,
    data: Option<String>,
}

fn data_of(snapshot: &Snapshot) -> Option<Vec<u8>> {
    (snapshot.used() > 0 || !snapshot.omits_empty_data).then(|| snapshot.bitmap.to_bytes())
}

pub(super) fn to_protobuf(snapshot: &Snapshot, suspects: &Suspects) -> Vec<u8> {
    let mut metadata = Metadata::default();
    if !suspects.is_empty() {
        metadata.annotations.insert(SUSPECTS.into(), json!(suspects).to_string());
    }
    let envelope = Envelope {
        type_meta: TypeMeta { api_version: API_VERSION.into(), kind: KIND.into() },
        body: Body { metadata, range: Some(snapshot.range.to_string()), data: data_of(snapshot) },
        ..Envelope::default()
    };
    [MAGIC, &envelope.encode_to_vec()].concat()
}

pub(super) fn to_json(snapshot: &Snapshot) -> String {
    let (range, data) = (json!(snapshot.range), json!(data_of(snapshot).map(|data| BASE64.encode(data))));
    // Spelled out, to have the keys in Kubernetes' order.
    format!(
        r#"{{"kind":"{KIND}","apiVersion":"{API_VERSION}","metadata":{{}},"range":{range},"data":{data}}}"#
    ) + "\n"
}

/// The error is the cause, in words.
pub(super) fn decode(bytes: &[u8]) -> Result<(Snapshot, Suspects), String> {
    match bytes.strip_prefix(MAGIC) {
        Some(envelope) => from_protobuf(envelope),
        None if bytes.starts_with(ENCRYPTED) => Err("kube-apiserver encrypted it".into()),
        None if bytes.is_empty() => Err("it is empty".into()),
        None => from_json(bytes),
    }
}

fn from_protobuf(bytes: &[u8]) -> Result<(Snapshot, Suspects), String> {
    // `etcdctl get --print-value-only` adds a newline after the blank content type.
    let bytes = bytes.strip_suffix(b"\n").filter(|rest| rest.ends_with(b"\x22\0")).unwrap_or(bytes);
    let malformed = |error| format!("its protobuf is cut short or malformed ({error})");
    let TypeOnly { type_meta } = TypeOnly::decode(bytes).map_err(malformed)?;
    check_type(&type_meta.kind, &type_meta.api_version)?;
    let Envelope { body, .. } = Envelope::decode(bytes).map_err(malformed)?;

    // prost skips a field that it does not know, so a bitmap under a damaged tag would read as an empty one.
    let raw_body = RawFields::decode(bytes).map_err(malformed)?.second.unwrap_or_default();
    if RawFields::decode(raw_body.as_slice()).map_err(malformed)?.encoded_len() != raw_body.len() {
        return Err(format!("it has a field that a {KIND} does not"));
    }

    let snapshot = assemble(&body.range.ok_or("it names no range")?, body.data)?;
    let suspects = body.metadata.annotations.get(SUSPECTS).map(|text| serde_json::from_str(text)).transpose();
    let suspects = suspects.map_err(|error| format!("its annotation {SUSPECTS} is malformed ({error})"))?;
    Ok((snapshot, suspects.unwrap_or_default()))
}

fn from_json(bytes: &[u8]) -> Result<(Snapshot, Suspects), String> {
    let unreadable = |cause: &str| format!("it is not a {KIND} in protobuf or JSON ({cause})");
    let text = document::decode(bytes).map_err(|error| unreadable(error.cause()))?;
    let json: Json = serde_json::from_str(&text).map_err(|error| unreadable(&error.to_string()))?;
    check_type(&json.kind, &json.api_version)?;
    let data = json.data.as_ref().map(|data| BASE64.decode(data)).transpose();
    let data = data.map_err(|error| format!("its data is not base64 ({error})"))?;
    Ok((assemble(&json.range, data)?, Suspects::new()))
}

fn check_type(kind: &str, api_version: &str) -> Result<(), String> {
    if (kind, api_version) == (KIND, API_VERSION) {
        return Ok(());
    }
    Err(format!(
        "it is a {kind:?} of version {api_version:?}, and this release reads only {KIND} {API_VERSION}"
    ))
}

fn assemble(range: &str, data: Option<Vec<u8>>) -> Result<Snapshot, String> {
    let range: Range = range.parse().map_err(|error| format!("its range {error}"))?;
    let bitmap = Bitmap::from_bytes(range.size(), data.as_deref().unwrap_or_default());
    let bitmap = bitmap.ok_or_else(|| format!("it has values beyond the end of {range}"))?;
    Ok(Snapshot { range, bitmap, omits_empty_data: data.is_none() })
}
