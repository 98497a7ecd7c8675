//! Kubernetes' `RangeAllocation`, in its protobuf envelope and as JSON.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use prost::Message;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{Error, Range, Snapshot, Value, bitmap::Bitmap, record::Record};
use crate::{document, store::Entry};

const MAGIC: &[u8] = b"k8s\0";
const ENCRYPTED: &[u8] = b"k8s:enc:";
const KIND: &str = "RangeAllocation";
const API_VERSION: &str = "v1";
/// For a value with further CIDRs. A reader that does not know them must refuse it, or its write would drop them.
const SEVERAL_CIDRS_VERSION: &str = "lbaddr/v2";
// A release that does not know an annotation drops it, and the next repair notes these two again.
const UNOWNED_SINCE: &str = "lbaddr/unowned-since-v1";
const SHARED: &str = "lbaddr/shared-v1";
/// If this is dropped, a caller who expects an earlier range is refused.
const RESIZED_FROM: &str = "lbaddr/resized-from-v1";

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
    #[prost(message, repeated, tag = "4")]
    further: Vec<FurtherCidr>,
}

#[derive(Message)]
struct FurtherCidr {
    #[prost(string, required, tag = "1")]
    range: String,
    #[prost(bytes = "vec", required, tag = "2")]
    data: Vec<u8>,
}

#[derive(Message)]
struct RawEnvelope {
    #[prost(bytes = "vec", required, tag = "2")]
    body: Vec<u8>,
}

/// Encodes to the length that it was read from, unless that had other fields.
#[derive(Message)]
struct RawBody {
    #[prost(bytes = "vec", optional, tag = "1")]
    metadata: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "2")]
    range: Option<Vec<u8>>,
    #[prost(bytes = "vec", optional, tag = "3")]
    data: Option<Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    further: Vec<FurtherCidr>,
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

impl Snapshot {
    /// Reads a `RangeAllocation` in protobuf or JSON. Anything else is [`Error::Damaged`].
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let record = decode(bytes).map_err(|cause| Error::damaged(None, cause))?;
        if record.ranges.further().is_empty() {
            return Ok(record.ranges.first().clone());
        }
        Err(Error::damaged(None, format!("it has several CIDRs, and Kubernetes' {KIND} has one")))
    }

    /// The bytes that kube-apiserver would store.
    pub fn to_protobuf(&self) -> Vec<u8> {
        Record::new(self.clone()).to_bytes()
    }

    /// The text that kube-apiserver would store if it were set to JSON.
    pub fn to_json(&self) -> String {
        let (range, data) = (json!(self.range), json!(data_of(self).map(|data| BASE64.encode(data))));
        // Spelled out, to have the keys in Kubernetes' order.
        format!(
            r#"{{"kind":"{KIND}","apiVersion":"{API_VERSION}","metadata":{{}},"range":{range},"data":{data}}}"#
        ) + "\n"
    }
}

impl Record {
    pub(super) fn from_entry(entry: &Entry) -> Result<Self, Error> {
        decode(&entry.value).map_err(|cause| Error::damaged(Some(&entry.key), cause))
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let (first, further) = (self.ranges.first(), self.ranges.further());
        let api_version = if further.is_empty() { API_VERSION } else { SEVERAL_CIDRS_VERSION };
        let encode =
            |cidr: &Snapshot| FurtherCidr { range: cidr.range.to_string(), data: cidr.bitmap.to_bytes() };
        let body = Body {
            metadata: Metadata { annotations: self.annotations(), ..Metadata::default() },
            range: Some(first.range.to_string()),
            data: data_of(first),
            further: further.iter().map(encode).collect(),
        };
        let type_meta = TypeMeta { api_version: api_version.into(), kind: KIND.into() };
        [MAGIC, &Envelope { type_meta, body, ..Envelope::default() }.encode_to_vec()].concat()
    }

    fn annotations(&self) -> BTreeMap<String, String> {
        let offset = |value: &Value| self.ranges.offset_of(*value);
        let unowned = self.unowned_since.iter().filter_map(|(value, since)| Some((offset(value)?, since)));
        let all = [
            (UNOWNED_SINCE, self.unowned_since.is_empty(), json!(BTreeMap::from_iter(unowned))),
            (SHARED, self.shared.is_empty(), self.shared.iter().filter_map(offset).collect()),
            (RESIZED_FROM, self.earlier.is_empty(), json!(self.earlier)),
        ];
        let needed = all.into_iter().filter(|(_, is_empty, _)| !is_empty);
        needed.map(|(key, _, value)| (key.into(), value.to_string())).collect()
    }

    fn read_annotations(&mut self, metadata: &Metadata) -> Result<(), String> {
        let allocated = |offset| self.ranges.value_at(offset).filter(|value| self.ranges.has(*value));
        let unowned: BTreeMap<usize, i64> = annotation(metadata, UNOWNED_SINCE)?;
        self.unowned_since =
            unowned.into_iter().filter_map(|(offset, since)| Some((allocated(offset)?, since))).collect();
        self.shared = annotation::<Vec<usize>>(metadata, SHARED)?.into_iter().filter_map(allocated).collect();
        for range in annotation::<Vec<String>>(metadata, RESIZED_FROM)? {
            self.earlier
                .push(range.parse().map_err(|error| format!("in its annotation {RESIZED_FROM}, {error}"))?);
        }
        Ok(())
    }
}

fn annotation<T: DeserializeOwned + Default>(metadata: &Metadata, key: &str) -> Result<T, String> {
    let value = metadata.annotations.get(key).map(|text| serde_json::from_str(text)).transpose();
    Ok(value.map_err(|error| format!("its annotation {key} is malformed ({error})"))?.unwrap_or_default())
}

/// The error is the cause, in words.
fn decode(bytes: &[u8]) -> Result<Record, String> {
    match bytes.strip_prefix(MAGIC) {
        Some(envelope) => from_protobuf(envelope),
        None if bytes.starts_with(ENCRYPTED) => Err("kube-apiserver encrypted it".into()),
        None if bytes.is_empty() => Err("it is empty".into()),
        None => from_json(bytes),
    }
}

fn from_protobuf(bytes: &[u8]) -> Result<Record, String> {
    // `etcdctl get --print-value-only` adds a newline after the blank content type.
    let bytes = bytes.strip_suffix(b"\n").filter(|rest| rest.ends_with(b"\x22\0")).unwrap_or(bytes);
    let malformed = |error| format!("its protobuf is cut short or malformed ({error})");
    let TypeOnly { type_meta } = TypeOnly::decode(bytes).map_err(malformed)?;
    let has_further = type_meta.kind == KIND && type_meta.api_version == SEVERAL_CIDRS_VERSION;
    if !has_further {
        check_type(&type_meta.kind, &type_meta.api_version)?;
    }
    let Envelope { body, .. } = Envelope::decode(bytes).map_err(malformed)?;

    // prost skips a field that it does not know, so a bitmap under a damaged tag would read as an empty one.
    let raw_body = RawEnvelope::decode(bytes).map_err(malformed)?.body;
    let known_length = RawBody::decode(raw_body.as_slice()).map_err(malformed)?.encoded_len();
    if known_length != raw_body.len() || has_further == body.further.is_empty() {
        return Err(format!("it has a field too many or too few for a {KIND} {}", type_meta.api_version));
    }

    let mut record = Record::new(assemble(&body.range.ok_or("it names no range")?, body.data)?);
    for FurtherCidr { range, data } in body.further {
        record.ranges.push(assemble(&range, Some(data))?)?;
    }
    record.read_annotations(&body.metadata)?;
    Ok(record)
}

fn from_json(bytes: &[u8]) -> Result<Record, String> {
    let unreadable = |cause: &str| format!("it is not a {KIND} in protobuf or JSON ({cause})");
    let text = document::decode(bytes).map_err(|error| unreadable(error.cause()))?;
    let json: Json = serde_json::from_str(&text).map_err(|error| unreadable(&error.to_string()))?;
    check_type(&json.kind, &json.api_version)?;
    let data = json.data.as_ref().map(|data| BASE64.decode(data)).transpose();
    let data = data.map_err(|error| format!("its data is not base64 ({error})"))?;
    assemble(&json.range, data).map(Record::new)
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
