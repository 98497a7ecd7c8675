use std::str::FromStr;

use serde_json::{Value, json};

use super::*;
use crate::{
    compute::IpFamily,
    controller::{
        samples::{service, translator},
        service::{annotations::*, reason::Reason},
    },
    ilb::Retention,
};

fn backends() -> Backends {
    Backends::instances(["us-central1-a/vm-1".parse().unwrap()])
}

fn translated(changes: Value) -> Result<Spec, Problem> {
    Ok(translator().builder(&service(changes), backends())?.build()?)
}

fn on(ports: &[Port]) -> SpecBuilder {
    let id = translator().id(&Key::of(&service(json!({})))).unwrap();
    let spec = Spec::builder(id, ports.iter().copied(), backends());
    spec.skip_missing_instances(true).health_check_port(10256).health_check_path("/healthz")
}

/// With everyone admitted, unless it has sources.
fn built(spec: SpecBuilder) -> Spec {
    let mut spec = spec.build().unwrap();
    if spec.source_ranges.is_empty() {
        spec.source_ranges = [parsed("0.0.0.0/0"), parsed("::/0")].into();
    }
    spec
}

fn plain() -> SpecBuilder {
    on(&[Port::tcp(80)])
}

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

fn with(field: &str, value: Value) -> Value {
    json!({"spec": {field: value}})
}

fn parsed<T: FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

#[test]
fn each_field_and_annotation_is_honoured() {
    let dns = json!([{"port": 53, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]);
    let local = json!({"spec": {"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}});
    let mut weighted = annotated(WEIGHTED[0], "pods-per-node");
    weighted["spec"] = local["spec"].clone();
    let private = || plain().source_range(parsed("10.0.0.0/8"));
    for (changes, expected) in [
        (json!({}), plain()),
        (annotated("cloud.google.com/load-balancer-type", "internal"), plain()),
        (with("ports", dns), on(&[Port::tcp(53), Port::udp(53)])),
        (with("loadBalancerIP", json!("10.128.0.50")), plain().ip(parsed("10.128.0.50"))),
        (with("loadBalancerIP", json!("")), plain()),
        (with("ipFamilies", json!(["IPv6", "IPv4"])), plain().family(IpFamily::V4).family(IpFamily::V6)),
        (with("sessionAffinity", json!("ClientIP")), plain().client_ip_affinity(true)),
        (with("loadBalancerSourceRanges", json!([" 10.0.0.0/8 "])), private()),
        (weighted, plain().health_check_port(31000).weighted(true)),
        (local, plain().health_check_port(31000)),
        (
            with("trafficDistribution", json!("PreferSameZone")),
            plain().zonal_affinity(Spillover::SpillCrossZone).zonal_spillover_ratio(parsed("0")),
        ),
        (with("trafficDistribution", json!("PreferSameNode")), plain()),
        (
            annotated("service.beta.kubernetes.io/load-balancer-source-ranges", "10.0.0.0/8, fd20::/20,\n"),
            private().source_range(parsed("fd20::/20")),
        ),
        (
            annotated("networking.gke.io/internal-load-balancer-allow-global-access", "true"),
            plain().global_access(true),
        ),
        (annotated("networking.gke.io/load-balancer-subnet", "lab"), plain().subnet(parsed("lab"))),
        (annotated("networking.gke.io/internal-load-balancer-subnet", "lab"), plain().subnet(parsed("lab"))),
        (
            annotated("networking.gke.io/load-balancer-ip-addresses", "vip4, vip6"),
            plain().address(parsed("vip4")).address(parsed("vip6")),
        ),
        (annotated("lbaddr/retain-address", "true"), plain().retain_address(true)),
        (annotated("lbaddr/retain-address", "false"), plain()),
    ] {
        assert_eq!(translated(changes.clone()), Ok(built(expected)), "{changes}");
        assert_eq!(translator().warnings(&service(changes)), [""; 0]);
    }
}

#[test]
fn of_two_ways_to_say_a_thing_the_documented_one_wins() {
    let changes = json!({
        "metadata": {"annotations": {
            SUBNET[0]: "new", SUBNET[1]: "old", ADDRESSES[0]: "vip", SOURCE_RANGES[0]: "192.168.0.0/16",
        }},
        "spec": {"loadBalancerIP": "10.128.0.50", "loadBalancerSourceRanges": ["10.0.0.0/8"]},
    });
    let expected = plain().subnet(parsed("new")).address(parsed("vip")).source_range(parsed("10.0.0.0/8"));
    assert_eq!(translated(changes.clone()), Ok(built(expected)));
    assert!(translator().warnings(&service(changes))[0].contains(r#""10.128.0.50" is ignored"#));
}

#[test]
fn the_controllers_settings_and_the_last_known_ip_are_passed_on() {
    let hosted = |name: &str| parsed(&format!("projects/host/regions/us-central1/subnetworks/{name}"));
    let translator =
        translator().default_subnet(hosted("nodes")).node_tag(parsed("workers")).manage_firewall(false);
    let ip = parsed("10.128.0.40");
    let expected = plain().subnet(hosted("lab")).target_tag(parsed("workers")).manage_firewall(false);
    let mut changes = annotated(SUBNET[0], "lab");
    changes["status"] = json!({"loadBalancer": {"ingress": [{"ip": ip}]}});
    assert_eq!(translator.spec(&service(changes), backends()).unwrap(), built(expected.last_known_ip(ip)));
}

#[test]
fn a_value_that_cannot_be_honoured_is_refused_by_name() {
    let ipv6_on_ipv4 = json!({"spec": {"loadBalancerIP": "fd20::", "ipFamilies": ["IPv4"]}});
    for (changes, setting, value) in [
        (annotated(TYPE[0], "External"), TYPE[0], "External"),
        (annotated(GLOBAL_ACCESS[0], "yes"), GLOBAL_ACCESS[0], "yes"),
        (annotated(RETAIN[0], "True"), RETAIN[0], "True"),
        (annotated(SUBNET[1], "Lab_1"), SUBNET[1], "Lab_1"),
        (annotated(SUBNET[0], "regions/europe-west1/subnetworks/lab"), SUBNET[0], "europe-west1"),
        (annotated(ADDRESSES[0], "10.128.0.50"), ADDRESSES[0], "10.128.0.50"),
        (annotated(ADDRESSES[0], "a,b,c"), ADDRESSES[0], "3"),
        (annotated(ADDRESSES[0], "a\u{1b}[2J"), ADDRESSES[0], r"a\u{1b}[2J"),
        (annotated(SOURCE_RANGES[0], "10.0.0.1"), SOURCE_RANGES[0], "10.0.0.1"),
        (with("loadBalancerSourceRanges", json!([""])), "loadBalancerSourceRanges", r#""""#),
        (with("loadBalancerIP", json!("10.128.0.256")), "loadBalancerIP", "10.128.0.256"),
        (ipv6_on_ipv4, "loadBalancerIP", "fd20::"),
        (with("ports", json!([{"port": 9, "protocol": "SCTP"}])), "ports", "9/SCTP"),
        (with("ports", json!([{"port": 65616}])), "ports", "65616"),
        (with("ipFamilies", json!(["IPv5"])), "ipFamilies", "IPv5"),
        (with("sessionAffinity", json!("Cookie")), "sessionAffinity", "Cookie"),
        (with("externalTrafficPolicy", json!("Zone")), "externalTrafficPolicy", "Zone"),
        (with("externalTrafficPolicy", json!("Local")), "healthCheckNodePort", "0"),
    ] {
        let Problem { reason, message } = translated(changes).unwrap_err();
        assert_eq!(reason, Reason::InvalidService);
        assert!(message.starts_with(setting) && message.contains(value), "{message}");
    }
}

#[test]
fn what_is_asked_in_vain_is_warned_of() {
    let timeout = with("sessionAffinityConfig", json!({"clientIP": {"timeoutSeconds": 60}}));
    for (changes, named) in [
        (annotated("networking.gke.io/tier", "Premium"), "networking.gke.io/tier"),
        (annotated("networking.gke.io/weighted-load-balancing", "pods-per-node"), "policy Local"),
        (timeout, "60 s"),
        (json!({"metadata": {"annotations": {SUBNET[0]: "new", SUBNET[1]: "old"}}}), "\"old\" is ignored"),
    ] {
        let found = translator().warnings(&service(changes));
        assert!(matches!(&found[..], [warning] if warning.contains(named)), "{found:?}");
    }
}

#[test]
fn an_unreadable_retain_annotation_keeps_the_ip() {
    let of = |value| translator().retention(&service(annotated(RETAIN[0], value)));
    assert_eq!([of("true"), of("false")], [(Retention::Keep, None), (Retention::Delete, None)]);
    assert_eq!(translator().retention(&service(json!({}))), (Retention::ByLabel, None));
    assert!(matches!(of("yes"), (Retention::Keep, Some(_))));
}

#[test]
fn an_empty_subnet_annotation_does_not_hide_the_older_one() {
    let found = translated(json!({"metadata": {"annotations": {SUBNET[0]: "", SUBNET[1]: "backend"}}}));
    assert_eq!(found, Ok(built(plain().subnet(parsed("backend")))));
}

fn with_defaults(text: &str) -> Translator {
    translator().default_settings(Settings::parse(text.as_bytes()).unwrap())
}

#[test]
fn a_field_wins_over_the_settings_annotation_which_wins_over_the_defaults() {
    let translator =
        with_defaults("{globalAccess: true, sourceRanges: [10.0.0.0/8], healthCheck: {port: 9879}}");
    let probed = || plain().health_check_port(9879);
    let own = |fields: Value| {
        let settings = "{globalAccess: false, sourceRanges: [10.1.0.0/16], ip: 10.128.0.9}";
        json!({"metadata": {"annotations": {SETTINGS[0]: settings}}, "spec": fields})
    };
    let fields = json!({"loadBalancerSourceRanges": ["10.2.0.0/16"], "loadBalancerIP": "10.128.0.8"});
    let local = json!({"spec": {"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}});
    for (changes, expected, warnings) in [
        (json!({}), probed().global_access(true).source_range(parsed("10.0.0.0/8")), 0),
        (local, plain().health_check_port(31000).global_access(true).source_range(parsed("10.0.0.0/8")), 0),
        (own(json!({})), probed().source_range(parsed("10.1.0.0/16")).ip(parsed("10.128.0.9")), 0),
        (own(fields), probed().source_range(parsed("10.2.0.0/16")).ip(parsed("10.128.0.8")), 2),
    ] {
        let service = service(changes);
        assert_eq!(translator.spec(&service, backends()).unwrap(), built(expected));
        assert_eq!(translator.warnings(&service).len(), warnings);
    }
}

#[test]
fn keys_that_reach_beyond_a_service_are_refused_in_its_annotation() {
    for setting in [
        "name: other",
        "owner: other",
        "project: other",
        "region: europe-west1",
        "backends: {instances: [us-central1-a/db]}",
        "targetTags: [databases]",
        "manageFirewall: true",
        "ports: [22]",
    ] {
        let message = translated(annotated(SETTINGS[0], setting)).unwrap_err().message;
        let key = setting.split(':').next().unwrap();
        assert!(message.starts_with(SETTINGS[0]) && message.contains(key), "{message}");
    }
}

#[test]
fn settings_can_retain_the_address_but_only_a_services_own_can_release_it() {
    let own = |text| service(annotated(SETTINGS[0], text));
    for (defaults, service, expected) in [
        ("retainAddress: true", service(json!({})), Retention::Keep),
        ("retainAddress: false", service(json!({})), Retention::ByLabel),
        ("retainAddress: true", own("retainAddress: false"), Retention::Delete),
        ("", own("retainAddress: true"), Retention::Keep),
        ("", own("retainAddress: [maybe"), Retention::Keep),
        ("", own("logging: [maybe"), Retention::ByLabel),
        ("", service(annotated("lbaddr/retain-adress", "true")), Retention::Keep),
    ] {
        assert_eq!(with_defaults(defaults).retention(&service).0, expected, "{defaults} {service:?}");
    }
}
