//! The files that kubectl takes.

use lbaddr::{
    cluster::Manifests,
    ilb::Spec,
    range::{Range, Snapshot, Value},
};
use proptest::prelude::*;

use crate::plane::Plane;

const YAML: &str = "apiVersion: v1\nkind: Service\nmetadata:\n  name: web\nspec:\n  ports:\n  - port: 80\n    targetPort: http\n";
const JSON: &str = r#"{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "creationTimestamp": null},
	"spec": {"ports": [{"port": 80, "targetPort": "http"}]}}"#;

#[test]
fn every_way_to_write_two_services_reads_the_same() {
    let one = Manifests::parse(YAML.as_bytes()).unwrap().services.remove(0);
    let bare = JSON.replace(r#""apiVersion": "v1", "kind": "Service", "#, "");
    for text in [
        format!("---\n{YAML}---\n# Source: empty.yaml\n---\n{YAML}...\n"),
        format!("\u{feff}{YAML}---\nnull\n---\n{JSON}").replace('\n', "\r\n"),
        format!("{JSON}\n{JSON}\n"),
        format!(
            r#"{{"apiVersion": "v1", "kind": "List", "metadata": {{"resourceVersion": ""}}, "items": [{JSON}, {JSON}]}}"#
        ),
        format!(r#"{{"apiVersion": "v1", "kind": "ServiceList", "items": [{bare}, {bare}]}}"#),
        format!("apiVersion: v1\nkind: List\nitems:\n- &web\n  {}\n- *web\n", YAML.replace('\n', "\n  ")),
    ] {
        assert_eq!(
            Manifests::parse(text.as_bytes()).map(|read| read.services),
            Ok(vec![one.clone(); 2]),
            "{text}"
        );
    }
}

#[test]
fn other_kinds_are_skipped_whatever_they_hold() {
    let others = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: tcp}\ndata: {9000: 'a:1', on: yes}\n---\n\
                  apiVersion: serving.knative.dev/v1\nkind: Service\nspec: {template: {}}\n---\n";
    let read = Manifests::parse(format!("{others}{YAML}").as_bytes()).unwrap();
    let skipped: Vec<_> = read.skipped.iter().map(|object| (&*object.kind, &*object.name)).collect();
    assert_eq!((read.services.len(), skipped), (1, vec![("ConfigMap", "tcp"), ("Service", "")]));
}

#[test]
fn a_mistake_is_refused_with_its_place() {
    for (from, to, cause) in [
        ("targetPort", "targetport", "line 10: spec.ports[0].targetport is not a field of a Service"),
        ("port: 80", "port: '80'", "line 10: spec.ports[0].port: invalid type: string"),
        (
            "name: web",
            "name: web\n  labels: {version: 1.10}",
            "line 10: metadata.labels.version: invalid type",
        ),
        ("spec:", "spec:\n  selector: {app: web, track: }", "line 10: spec.selector.track has no value"),
        ("kind: Service\n", "", "line 10: kind is missing"),
        ("kind: Service", "kind: service", "line 10: kind and apiVersion must be Service and v1"),
        ("kind: Service", "kind: Service,", "line 10: kind \"Service,\" is not the name of a kind"),
        ("apiVersion: v1", "apiVersion: apps/v1", "line 10: kind and apiVersion must be Service and v1"),
        ("  name: web", "  name: web\n  name: db", "line 14: duplicate"),
    ] {
        let error =
            Manifests::parse(format!("{YAML}---\n{}", YAML.replace(from, to)).as_bytes()).unwrap_err();
        assert!(error.to_string().starts_with(cause), "{error}");
    }
    let list = format!("{{apiVersion: v1, kind: List, items: [{JSON}, 7]}}");
    assert!(Manifests::parse(list.as_bytes()).unwrap_err().cause().starts_with("items[1].kind is missing"));
}

proptest! {
    #[test]
    fn a_mangled_file_is_read_or_refused(at in 0..YAML.len(), cut in 0..20_usize, junk in "[-:{}\\[\\]&*!|a1 \n]{0,6}") {
        let text = [&YAML[..at], &junk, &YAML[YAML.len().min(at + cut)..]].concat();
        match Manifests::parse(text.as_bytes()) {
            Ok(read) => prop_assert!(read.services.len() <= 1),
            Err(error) => prop_assert!(!error.cause().is_empty()),
        }
    }
}

#[test]
fn joined_json_objects_read_as_each_would_alone() {
    let escaped = JSON.replace(r#""name""#, r#""annotations": {"a": "\ud83d\ude00 \/ }{"}, "name""#);
    for between in ["", " ", "\n", "\r\n\t"] {
        let read = Manifests::parse([&escaped[..]; 3].join(between).as_bytes()).unwrap().services;
        assert_eq!(read, vec![serde_json::from_str(&escaped).unwrap(); 3], "{between:?}");
    }
    // Each object has two lines.
    for (between, line) in [("", 3), ("\n", 5), ("\n\n", 7)] {
        let third_is = |wrong: &str| {
            let text = [JSON, JSON, &JSON.replace("targetPort", wrong)].join(between);
            Manifests::parse(text.as_bytes()).unwrap_err().line()
        };
        assert_eq!((third_is("targetport"), third_is("port")), (Some(line), Some(line + 1)), "{between:?}");
    }
}

#[test]
fn the_limits_hold_however_the_objects_are_joined() {
    let other = r#"{"apiVersion":"v1","kind":"A"}"#;
    let deep = format!("{other}{}1{}", r#"{"a":"#.repeat(40), "}".repeat(40));
    let wide = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(400_000)).repeat(3);
    let list =
        format!(r#"{{"apiVersion":"v1","kind":"ServiceList","items":[{}{{}}]}}"#, "{},".repeat(20_000));
    for (text, limit) in [
        (other.repeat(20_001), "20000 documents"),
        (deep, "32 levels"),
        (wide, "1000000 values"),
        (list, "20000 objects"),
    ] {
        let error = Manifests::parse(text.as_bytes()).unwrap_err();
        assert!(error.cause().contains(limit), "{error}");
    }
    assert_eq!(Manifests::parse(other.repeat(20_000).as_bytes()).unwrap().skipped.len(), 20_000);
}

#[test]
fn text_is_decoded_by_its_mark_and_never_guessed_at() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    assert_eq!(Manifests::parse(&utf16(&format!("\u{feff}{YAML}"))), Manifests::parse(YAML.as_bytes()));
    assert!(Manifests::parse(format!("{YAML}# \u{fffd}").as_bytes()).is_ok());
    let after_service = |rest: &[u8]| [YAML.as_bytes(), rest].concat();
    for (bytes, line) in [(utf16(YAML), 1), (after_service(b"# caf\xe9\n"), 9), (after_service(b"\0\0"), 9)] {
        let error = Manifests::parse(&bytes).unwrap_err();
        assert!(error.line() == Some(line) && error.cause().contains("save the file as UTF-8"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_error_quotes_a_huge_value_whole() {
    let (huge, plane) = ("é".repeat(50_000), Plane::new().await);
    let mut errors = vec![
        huge.parse::<Range>().unwrap_err().to_string(),
        huge.parse::<Value>().unwrap_err().to_string(),
        Snapshot::decode(format!("{{\"{huge}\": 1}}").as_bytes()).unwrap_err().to_string(),
        Spec::parse(format!("{{name: a, ports: {huge}, backends: {{groups: []}}}}").as_bytes())
            .unwrap_err()
            .to_string(),
    ];
    for (from, to) in [
        ("80", r#""HUGE""#),
        (r#""spec""#, "? HUGE"),
        ("Service", "HUGE"),
        ("web", "HUGE"),
        ("http", "HUGE"),
        (r#""name""#, r#""labels": {? HUGE: HUGE}, "name""#),
    ] {
        errors.push(match Manifests::parse(JSON.replace(from, &to.replace("HUGE", &huge)).as_bytes()) {
            Ok(mut read) => plane.apply(read.services.remove(0)).await.unwrap_err().to_string(),
            Err(error) => error.to_string(),
        });
    }
    for error in errors {
        assert!(error.len() < 5000 && error.contains('é'), "{error:.300}");
    }
}
