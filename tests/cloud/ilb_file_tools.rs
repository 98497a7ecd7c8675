//! What tools do with the load balancer file: list its mistakes, layer its keys, write it, and describe it.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
};

use lbaddr::{
    compute::{HealthCheckType, Ratio, ResourceName, Spillover},
    ilb::{Backends, Port, Settings, Spec, SpecBuilder, SpecFile},
};
use proptest::{prelude::*, sample::select};
use regex::Regex;
use serde_json::{Value, json};

use crate::support::*;

const FLAGS: &str = r#"[true, "off"]"#;
const NOT_FLAGS: &str = r#"["maybe", 1]"#;
const RATIOS: &str = r#"[0, 1, 0.1, " .333333333 ", 1e-7]"#;
const NOT_RATIOS: &str = r#"[-0.1, 1.5, "10%", "NaN"]"#;
const TIMES: &str = r#"[0, 2, "90", "2m", "1m 30s", "1H", "5 seconds"]"#;
const NOT_TIMES: &str = r#"[-1, "soon", true]"#;

/// Every key, with values that it takes and values of a form that it does not, in JSON.
const VALUES: &[(&str, &str, &str)] = &[
    ("name", r#"["orders", " no ", "null"]"#, r#"["Orders", "a-", 7, ""]"#),
    ("owner", r#"["team-ledger", "Team A/prod", 7]"#, r#"[["a"], {"a": 1}]"#),
    ("project", r#"["demo", "example.com:demo"]"#, r#"[123456, "a/b"]"#),
    ("region", r#"["us-central1"]"#, r#"["US"]"#),
    ("subnet", r#"["prod", "projects/host/regions/us-central1/subnetworks/a"]"#, r#"["a/b"]"#),
    ("ip", r#"["10.0.0.5", ["10.0.0.5", "fd20:0:0:1::/96"], []]"#, r#"["vip", [null]]"#),
    (
        "ipFrom",
        r#"["10.0.0.0/26", ["10.0.1.1 - 10.0.1.9", "fd20::/92, 10.0.2.1"], []]"#,
        r#"["pool", [""], true]"#,
    ),
    ("address", r#"["vip", ["a", "b"]]"#, r#"["10.0.0.5"]"#),
    ("ipFamilies", r#"["IPv4", ["ipv6", "IPV4"]]"#, r#"["IPv5", 4]"#),
    (
        "ports",
        r#"[80, 81.0, "443/TCP", [80, " 53 / udp", "ALL/udp"], ["1 - 9", "5-20/udp", 7]]"#,
        r#"[0, "1-", 65536, ["080"], "53/sctp", 1.5]"#,
    ),
    (
        "backends.instances",
        r#"[[], "us-central1-a/vm-1", ["zones/us-central1-a/instances/a"]]"#,
        r#"["vm-1"]"#,
    ),
    ("backends.groups", r#"[["us-central1-a/a", "zones/us-central1-a/instanceGroups/b"]]"#, r#"["pool"]"#),
    ("backends.failover.instances", r#"[[], "us-central1-b/vm-2"]"#, r#"["vm-2"]"#),
    ("backends.failover.groups", r#"["us-central1/standby"]"#, r#"["standby"]"#),
    ("backends.failover.ratio", RATIOS, NOT_RATIOS),
    ("backends.failover.dropTrafficIfUnhealthy", FLAGS, NOT_FLAGS),
    ("backends.failover.drain", FLAGS, NOT_FLAGS),
    (
        "healthCheck.protocol",
        r#"["tcp", "SSL", "Http", "https", "HTTP/2", "gRPC", "grpc-with-tls"]"#,
        r#"["UDP"]"#,
    ),
    ("healthCheck.host", r#"["db.internal:80", 10]"#, "[]"),
    ("healthCheck.request", r#"["PING\r\n", " a\n\n  b: #c \n", true]"#, "[]"),
    ("healthCheck.response", r#"["+PONG", "\u0001~", 200]"#, "[]"),
    ("healthCheck.proxyHeader", FLAGS, NOT_FLAGS),
    ("healthCheck.grpcService", r#"["orders.v1.Orders"]"#, "[]"),
    ("healthCheck.interval", TIMES, NOT_TIMES),
    ("healthCheck.timeout", TIMES, NOT_TIMES),
    ("healthCheck.healthyThreshold", r#"[1, "10"]"#, r#"[-1, 1.5, "two"]"#),
    ("healthCheck.unhealthyThreshold", "[2, 3.0]", "[true]"),
    ("healthCheck.logging", FLAGS, NOT_FLAGS),
    ("sourceTags", r#"["web", []]"#, r#"["Web"]"#),
    ("sourceServiceAccounts", r#"["1-compute@developer.gserviceaccount.com"]"#, r#"["web", "a b@c"]"#),
    ("targetServiceAccounts", r#"[[], ["db@demo.iam.gserviceaccount.com"]]"#, r#"["db"]"#),
    ("connectionTracking.mode", r#"["PerSession", "PER_CONNECTION"]"#, r#"["Session"]"#),
    ("connectionTracking.persistOnUnhealthy", r#"["default", "Never", "ALWAYS_PERSIST"]"#, "[true]"),
    ("connectionTracking.idleTimeout", TIMES, NOT_TIMES),
    (
        "zonalAffinity.mode",
        r#"["Disabled", "stay-within-zone", "ZONAL_AFFINITY_SPILL_CROSS_ZONE"]"#,
        r#"["Zone"]"#,
    ),
    ("zonalAffinity.ratio", RATIOS, NOT_RATIOS),
    ("allProtocols", FLAGS, NOT_FLAGS),
    ("otherProtocols", r#"["icmp", ["ESP", "ah", "GRE", "sctp"]]"#, r#"["tcp", 47]"#),
    ("serviceLabel", r#"["pg"]"#, r#"["pg.db"]"#),
    ("sharedAddress", FLAGS, NOT_FLAGS),
    ("weighted", FLAGS, NOT_FLAGS),
    ("subsetting", FLAGS, NOT_FLAGS),
    ("drainingTimeout", TIMES, NOT_TIMES),
    ("logging.enabled", FLAGS, NOT_FLAGS),
    ("logging.sampleRate", RATIOS, NOT_RATIOS),
    ("logging.optionalFields", r#"["ALL", [], ["serverGkeDetails.pod", "tls"]]"#, "[]"),
    ("healthCheck.port", r#"[80, 81.0, "8080"]"#, r#"[0, "http", 70000]"#),
    ("healthCheck.path", r##"["/", "/a?b=c#d:e,[f]"]"##, "[]"),
    ("adoptFirewallRules", r#"["web-clients", ["a", " b "], []]"#, r#"["Web", [""]]"#),
    ("adopt", r#"["web-rule", ["a", " b "], []]"#, r#"["Web", [""]]"#),
    ("reclaim", r#"[1, "2"]"#, r#"[true, -1]"#),
    ("backends.mode", r#"[]"#, r#"["managed", 1]"#),
    (
        "publish.natSubnets",
        r#"["nat", ["nat", "projects/host/regions/us-central1/subnetworks/a"]]"#,
        r#"["a/b"]"#,
    ),
    (
        "publish.accept",
        r#"["everyone", [], ["partner", 42, {"network": "projects/p/global/networks/n", "limit": 3}]]"#,
        r#"[{"limits": 1}]"#,
    ),
    ("publish.reject", r#"["rival", [42]]"#, r#"[[["a"]]]"#),
    ("publish.proxyProtocol", r#"[true, "no"]"#, r#"["v1"]"#),
    ("publish.domain", r#"["example.com"]"#, r#"[["a"]]"#),
    (
        "routes",
        r#"[[], {"to": "0.0.0.0/0"}, [{"to": "10.0.0.0/8", "priority": 0, "tags": "a"}]]"#,
        r#"["10.0.0.0/8", {"tags": "a"}]"#,
    ),
    ("movedFrom", r#"["orders-old"]"#, r#"["a/b", ["a"]]"#),
    ("movedTo", r#"["platform", "Team A/prod"]"#, r#"[["a"]]"#),
    ("shareWith", r#"["platform", ["a", "Team B"], []]"#, r#"[{"a": "b"}]"#),
    ("firewallPriority", r#"[0, "900", 65534]"#, r#"["first", -1]"#),
    ("protect", FLAGS, NOT_FLAGS),
    ("abandon", FLAGS, NOT_FLAGS),
    ("probeFirewall", FLAGS, NOT_FLAGS),
    ("firewallLogging", FLAGS, NOT_FLAGS),
    ("allowInterruption", r#"[true, "No"]"#, r#"["maybe"]"#),
    ("forwarding", r#"["exact", " Additive ", "ALL"]"#, r#"["append", 5]"#),
    ("sourceRanges", r#"["10.0.0.0/8", ["fd20::/20", "10.0.0.1"]]"#, r#"["everyone", [""]]"#),
    ("targetTags", r#"["web", ["on", "y"]]"#, r#"["Web"]"#),
    ("globalAccess", r#"[true, "No"]"#, r#"["maybe", 1]"#),
    (
        "sessionAffinity",
        r#"["None", "ClientIP", "client_ip_proto", "ClientIPPortProto", "ClientIPNoDestination"]"#,
        r#"["Cookie", true]"#,
    ),
    ("retainAddress", "[true, false]", r#"["keep"]"#),
    ("manageFirewall", r#"[true, "off"]"#, "[0]"),
    (
        "labels",
        r#"[{"no": "007", "a": null, "b": "null", "c": "1e999", "é": 5, "d": "-"}]"#,
        r#"["a", {"a": []}]"#,
    ),
];

fn values(list: &str) -> Vec<Value> {
    serde_json::from_str(list).unwrap()
}

/// The least that a load balancer needs, with `keys` set.
fn entry<'a>(keys: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let mut entry = json!({"name": "a", "ports": [80], "backends": {"instances": []}});
    for (path, value) in keys {
        *path.split('.').fold(&mut entry, |map, key| &mut map[key]) = value;
    }
    entry
}

fn mistakes(file: &str) -> Vec<String> {
    SpecFile::read(file.as_bytes()).mistakes().iter().map(ToString::to_string).collect()
}

#[test]
fn every_mistake_is_listed_once_with_its_line() {
    let file = "\
- name: a
  prots: [53/udp]
  backends: [us-central1-a/vm-1]
  path: /healthz
  sourceRanges:
    - 10.0.0.0/33
    - nowhere
  colour: red
- {name: good, ports: [80], backends: {instances: []}}
- name: a
  ports: [53/udp]
  ip: 10.0.0.5
  address: vip
  globalAccess: [true]
- stray
";
    let expected = [
        "line 2: unknown key \"prots\"; did you mean `ports`?",
        "line 3: backends: expected `key: value`, with the keys mode, instances, groups, failover",
        "line 4: unknown key \"path\"; did you mean `healthCheck: {path}`?",
        "line 6: sourceRanges: \"10.0.0.0/33\"",
        "line 7: sourceRanges: \"nowhere\"",
        "line 8: unknown key \"colour\"; the keys are name, ",
        "line 10: backends: this key is required",
        "line 10: load balancer a is already defined on line 1",
        "line 11: healthCheck: no TCP port is listed",
        "line 13: address: give `ip` or `address`, not both",
        "line 14: globalAccess: expected one value, not a list",
        "line 15: expected `key: value`",
    ];
    let found = mistakes(file);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
    let good =
        SpecFile::read(file.as_bytes()).into_specs().map(|(line, spec)| (line, spec.id().name().clone()));
    assert_eq!(good.collect::<Vec<_>>(), [(9, parse("good"))]);
    assert_eq!(mistakes("# nothing yet\n"), [""; 0]);
}

#[test]
fn no_mistake_repeats_a_long_value_and_their_number_is_bounded() {
    let long = "X".repeat(5000);
    for (path, ..) in VALUES {
        for value in [json!(long), json!([long]), json!({&long[..1000]: long})] {
            let found = mistakes(&entry([(*path, value)]).to_string());
            assert!(!found.is_empty() && found.iter().all(|text| text.len() < 600), "{path}");
        }
    }
    let found = mistakes(&entry([("ports", json!(vec![0; 5000]))]).to_string());
    assert_eq!(found[1000..], ["there are more than 1000 mistakes; the rest was not read"]);
}

fn web() -> SpecBuilder {
    Spec::builder(
        parse::<ResourceName>("web"),
        [Port::tcp(80)],
        Backends::instances([parse("us-central1-a/a")]),
    )
}

#[test]
fn later_settings_replace_earlier_ones_key_by_key() {
    let defaults =
        "healthCheck: {port: 81, path: /a}\ntargetTags: [a]\nglobalAccess: true\nlabels: {a: a, b: a}";
    let own =
        r#"{"healthCheck": {"path": "/b"}, "targetTags": "b", "globalAccess": "", "labels": {"b": "b"}}"#;
    let [defaults, own, empty] = [defaults, own, ""].map(|text| Settings::parse(text.as_bytes()).unwrap());
    let layered = web().retain_address(true).settings(&defaults).settings(&own).settings(&empty);
    let expected =
        web().retain_address(true).health_check_port(81).health_check_path("/b").global_access(true);
    assert_eq!(layered.build(), expected.target_tag(parse("b")).label("a", "a").label("b", "b").build());
    assert_eq!(
        ["healthCheck", "healthCheck.port", "globalAccess"].map(|key| own.sets(key)),
        [true, false, false]
    );
}

#[test]
fn a_later_protocol_or_mode_drops_the_earlier_keys_that_it_cannot_have() {
    let later = Settings::parse(b"{healthCheck: {protocol: TCP}, zonalAffinity: Disabled}").unwrap();
    let earlier =
        web().health_check_path("/healthz").health_check_response("ok").zonal_spillover_ratio(Ratio::ONE);
    let expected = web().health_check_protocol(HealthCheckType::Tcp).health_check_response("ok");
    assert_eq!(
        earlier.settings(&later).build().unwrap(),
        expected.zonal_affinity(Spillover::Disabled).build().unwrap()
    );
}

#[test]
fn settings_refuse_the_keys_that_they_are_told_to() {
    let read = |text: &str| Settings::parse_without(text.as_bytes(), &["backends", "healthCheck.port", "ip"]);
    assert!(read("healthCheck: {path: /}\nipFamilies: IPv4").is_ok());
    refused(
        read("globalAccess: true\nbackends:\n  groups: []"),
        &["line 2: backends: this key cannot be set here"],
    );
    refused(read("healthCheck: {port: 1}"), &["healthCheck.port: this key cannot"]);
    refused(read("name: other"), &["name: this key cannot"]);
    refused(read("globalAcess: true"), &["did you mean `globalAccess`"]);
    refused(read("- globalAccess: true"), &["key: value"]);
    refused(read("globalAccess: true\n---\nglobalAccess: false"), &["line 3", "one document"]);
}

#[test]
fn a_spec_is_written_without_its_defaults() {
    let spec = web().health_check_path("/up").manage_firewall(true).build().unwrap();
    let yaml =
        "name: web\nports: [80]\nbackends:\n  instances: [us-central1-a/a]\nhealthCheck:\n  path: /up\n";
    assert_eq!(spec.to_yaml(), yaml);
}

/// Specs of any keys whose values fit together.
fn any_spec() -> impl Strategy<Value = Spec> {
    let with_values = Vec::from_iter(VALUES.iter().copied().filter(|(_, good, _)| !values(good).is_empty()));
    let key = select(with_values).prop_flat_map(|(path, good, _)| (Just(path), select(values(good))));
    prop::collection::vec(key, 0..60).prop_map(|drawn| {
        let read = |keys: &[(&str, Value)]| Spec::parse(entry(keys.to_vec()).to_string().as_bytes());
        let mut keys = Vec::new();
        for key in drawn {
            keys.push(key);
            keys.truncate(keys.len() - usize::from(read(&keys).is_err()));
        }
        read(&keys).unwrap().remove(0)
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_written_spec_parses_back_equal(spec in any_spec()) {
        for file in [spec.to_yaml(), serde_json::to_string(&[&spec]).unwrap()] {
            prop_assert_eq!(Spec::parse(file.as_bytes()), Ok(vec![spec.clone()]), "{}", file);
        }
    }
}

fn is_match(pattern: &str, text: &str) -> bool {
    thread_local!(static COMPILED: RefCell<HashMap<String, Regex>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        compiled.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).unwrap()).is_match(text)
    })
}

/// Validates with the keywords that the schema uses, and panics at any other.
fn admits(root: &Value, schema: &Value, value: &Value) -> bool {
    let is_a = |name: &Value| match name.as_str().unwrap() {
        "null" => value.is_null(),
        "boolean" => value.is_boolean(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "string" => value.is_string(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        other => panic!("unknown type {other}"),
    };
    let Some(keywords) = schema.as_object() else { return schema == true };
    let fields = || value.as_object().into_iter().flatten();
    keywords.iter().all(|(keyword, rule)| {
        let mut listed = rule.as_array().map_or(std::slice::from_ref(rule), Vec::as_slice).iter();
        match keyword.as_str() {
            "$schema" | "title" | "description" | "definitions" => true,
            "$ref" => admits(root, root.pointer(&rule.as_str().unwrap()[1..]).unwrap(), value),
            "anyOf" => listed.any(|form| admits(root, form, value)),
            "type" => listed.any(is_a),
            "enum" => listed.any(|word| word == value),
            "minimum" => !value.is_number() || value.as_f64() >= rule.as_f64(),
            "maximum" => !value.is_number() || value.as_f64() <= rule.as_f64(),
            "pattern" => value.as_str().is_none_or(|text| is_match(rule.as_str().unwrap(), text)),
            "items" => value.as_array().into_iter().flatten().all(|item| admits(root, rule, item)),
            "required" => !value.is_object() || listed.all(|key| value.get(key.as_str().unwrap()).is_some()),
            "properties" => {
                fields().all(|(key, field)| rule.get(key).is_none_or(|rule| admits(root, rule, field)))
            }
            "additionalProperties" => fields()
                .all(|(key, field)| schema["properties"].get(key).is_some() || admits(root, rule, field)),
            other => panic!("unknown keyword {other}"),
        }
    })
}

/// The keys that have no keys under them.
fn keys_of(section: &Value, prefix: &str) -> Vec<String> {
    let keys = |(key, property): (&String, &Value)| match &property["anyOf"][0] {
        inner if inner.get("properties").is_some() => keys_of(inner, &format!("{prefix}{key}.")),
        _ => vec![format!("{prefix}{key}")],
    };
    section["properties"].as_object().unwrap().iter().flat_map(keys).collect()
}

#[test]
fn the_schema_admits_what_the_parser_takes_and_no_other_form() {
    let schema = SpecFile::schema();
    let listed: BTreeSet<_> = VALUES.iter().map(|(path, ..)| path.to_string()).collect();
    assert_eq!(BTreeSet::from_iter(keys_of(&schema["definitions"]["loadBalancer"], "")), listed);

    // Settings are read as a file is, but are not checked against each other.
    let takes = |entry: &Value| {
        let mut settings = entry.clone();
        let name = settings.as_object_mut().unwrap().remove("name").unwrap();
        let named = self::entry([("name", name)]).to_string();
        Spec::parse(named.as_bytes()).is_ok() && Settings::parse(settings.to_string().as_bytes()).is_ok()
    };
    for (path, good, bad) in VALUES {
        let (mut good, mut bad) = (values(good), values(bad));
        match *path {
            "name" | "ports" => {}
            "targetTags" | "targetServiceAccounts" => bad.push(json!(null)),
            "protect" | "retainAddress" | "publish.natSubnets" | "publish.accept" | "routes" => {
                bad.push(json!(null))
            }
            _ => good.extend([json!(null), json!(" ")]),
        }
        bad.extend([json!([[]]), json!({"a": {}})]);
        for (value, is_good) in good.into_iter().map(|v| (v, true)).chain(bad.into_iter().map(|v| (v, false)))
        {
            // A key of sources may be empty only beside another.
            let source = if *path == "sourceTags" {
                ("sourceRanges", json!("::/0"))
            } else {
                ("sourceTags", json!("a"))
            };
            let entry = entry([source, (*path, value)]);
            assert_eq!((takes(&entry), admits(&schema, &schema, &entry)), (is_good, is_good), "{entry}");
        }
    }
    for (file, is_good) in [
        (json!([entry([]), entry([("name", json!("b"))])]), true),
        (entry([("logging", json!(true)), ("zonalAffinity", json!("StayWithinZone"))]), true),
        (entry([("backends", json!("unmanaged"))]), true),
        (entry([("connectionTracking", json!(true))]), false),
        (entry([("colour", json!("red"))]), false),
        (entry([("healthCheck.colour", json!("red"))]), false),
        (json!({"name": "a", "ports": [80]}), false),
    ] {
        let takes = Spec::parse(file.to_string().as_bytes()).is_ok();
        assert_eq!((takes, admits(&schema, &schema, &file)), (is_good, is_good), "{file}");
    }
}
