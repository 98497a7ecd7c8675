//! The files that kubectl takes.

use lbaddr::cluster::Manifests;
use proptest::prelude::*;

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
