//! Kubernetes' `RangeAllocation`. The fixtures were read from the etcd of kube-apiserver 1.34.3.

use std::fs;

use lbaddr::range::{Allocator, Error, Snapshot};
use proptest::prelude::*;
use serde::Deserialize;

use crate::support::{fixture, range, value};

#[derive(Deserialize)]
struct Expected {
    file: String,
    encoding: String,
    range: String,
    allocated: serde_json::Value,
}

fn captured(name: &str) -> Vec<u8> {
    fs::read(fixture("kubernetes").join(name)).unwrap()
}

fn json(range: &str, data: &str) -> Vec<u8> {
    format!(r#"{{"kind":"RangeAllocation","apiVersion":"v1","metadata":{{}},"range":"{range}"{data}}}"#)
        .into()
}

#[test]
fn captured_snapshots_decode_and_encode_back() {
    let files: Vec<Expected> = serde_json::from_slice(&captured("expected.json")).unwrap();
    assert_eq!(files.len(), 45);
    for Expected { file, encoding, range, allocated } in files {
        let bytes = captured(&file);
        let snapshot = Snapshot::decode(&bytes).unwrap();
        assert_eq!(snapshot.range().to_string(), range);
        assert_eq!(serde_json::json!(snapshot.values().collect::<Vec<_>>()), allocated, "{file}");
        if encoding == "protobuf" {
            assert!(snapshot.to_protobuf() == bytes, "{file}");
        } else {
            assert_eq!(snapshot.to_json(), String::from_utf8(bytes).unwrap());
        }
    }
}

#[test]
fn the_widest_range_keeps_its_highest_value_in_the_first_byte() {
    let allocator = Allocator::new(range("10.96.0.0/12"));
    allocator.allocate(value("10.111.255.254")).unwrap();
    let bytes = allocator.snapshot().to_protobuf();
    assert_eq!((bytes.len(), bytes[bytes.len() - 4 - 131_072]), (131_143, 0x20));
    assert_eq!(Snapshot::decode(&bytes).unwrap(), allocator.snapshot());
    assert_eq!(Snapshot::decode(allocator.snapshot().to_json().as_bytes()).unwrap(), allocator.snapshot());
}

#[test]
fn empty_data_and_leading_zeros_are_read() {
    for (data, used) in [("", 0), (r#","data":null"#, 0), (r#","data":"""#, 0), (r#","data":"AAAAAAAD""#, 2)]
    {
        assert_eq!(Snapshot::decode(&json("1-8", data)).unwrap().used(), used, "{data}");
    }
}

#[test]
fn a_snapshot_saved_by_etcdctl_or_an_editor_is_read() {
    let protobuf = captured("a-ports-low.bin");
    let snapshot = Snapshot::decode(&protobuf).unwrap();
    let text = snapshot.to_json().replace(',', ",\r\n\t");
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [[&protobuf[..], b"\n"].concat(), format!("\u{feff}{text}").into(), utf16] {
        assert_eq!(Snapshot::decode(&bytes), Ok(snapshot.clone()));
    }
}

#[test]
fn damage_is_named() {
    let other_kind = String::from_utf8(json("1-8", "")).unwrap().replace("RangeAllocation", "Service");
    for (bytes, cause) in [
        (json("1-7", r#","data":"gA==""#), "values beyond the end of 1-7"),
        (json("1-8", r#","data":"!""#), "not base64"),
        (json("1-8", r#","dada":"AQ==""#), "dada"),
        (json("10.0.0.0/8", ""), "too wide"),
        (other_kind.into(), "it is a \"Service\""),
        (b"k8s:enc:aescbc:v1:key:".into(), "encrypted"),
        (Vec::new(), "it is empty"),
    ] {
        let error = Snapshot::decode(&bytes).unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }) && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_bitmap_under_a_damaged_tag_does_not_read_as_empty() {
    let mut bytes = captured("a-ipv4-24-low.bin");
    let tag = bytes.windows(4).position(|window| window == b"/24\x1a").unwrap() + 3;
    bytes[tag] ^= 0x20;
    assert!(Snapshot::decode(&bytes).unwrap_err().to_string().contains("has a field"));
}

#[test]
fn a_snapshot_that_is_cut_short_never_reads_as_fewer_values() {
    for name in ["d-ports-churned.bin", "c-ports-churned-json.bin"] {
        let bytes = captured(name);
        let whole = Snapshot::decode(&bytes).unwrap();
        for length in 0..bytes.len() {
            assert!(
                Snapshot::decode(&bytes[..length]).ok().is_none_or(|cut| cut == whole),
                "{name} at {length}"
            );
        }
    }
}

fn decodes_consistently_or_is_damaged(bytes: &[u8]) {
    match Snapshot::decode(bytes) {
        Ok(snapshot) => {
            assert_eq!(snapshot.values().count() + snapshot.free(), snapshot.range().size());
            assert_eq!(Snapshot::decode(&snapshot.to_protobuf()), Ok(snapshot));
        }
        Err(error) => assert!(matches!(error, Error::Damaged { .. })),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(2000))]

    #[test]
    fn arbitrary_bytes_are_survived(start in prop::sample::select(&["", "k8s\0", "{"][..]), rest: Vec<u8>) {
        decodes_consistently_or_is_damaged(&[start.as_bytes(), &rest].concat());
    }

    #[test]
    fn mutated_snapshots_are_survived(
        name in prop::sample::select(&["d-ipv4-27-churned.bin", "c-ipv6-120-churned-json.bin"][..]),
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = captured(name);
        for (index, byte) in edits {
            *index.get_mut(&mut bytes) = byte;
        }
        decodes_consistently_or_is_damaged(&bytes);
    }
}
