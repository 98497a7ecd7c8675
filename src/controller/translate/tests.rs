use serde_json::{Value, json};

use super::*;
use crate::controller::{
    problem::Reason,
    samples::{service, settings},
};

fn backends() -> Backends {
    Backends::instances(["us-central1-a/vm-1".parse().unwrap()])
}

fn translated(changes: Value) -> Result<Spec, Problem> {
    spec(&service(changes), &settings(), backends(), &[])
}

fn on(ports: &[Port]) -> SpecBuilder {
    let id = settings().id(&Key::of(&service(json!({})))).unwrap();
    let spec = Spec::builder(id, ports.iter().copied(), backends());
    spec.skip_missing_instances(true).health_check_port(10256).health_check_path("/healthz")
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
        (local, plain().health_check_port(31000)),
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
        assert_eq!(translated(changes.clone()), Ok(expected.build().unwrap()), "{changes}");
        assert_eq!(warnings(&service(changes), &backends()), [""; 0]);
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
    assert_eq!(translated(changes.clone()), Ok(expected.build().unwrap()));
    assert!(warnings(&service(changes), &backends())[0].contains(r#""10.128.0.50" is ignored"#));
}

#[test]
fn the_controllers_settings_and_the_last_known_ip_are_passed_on() {
    let hosted = |name: &str| parsed(&format!("projects/host/regions/us-central1/subnetworks/{name}"));
    let settings = Settings {
        subnet: Some(hosted("nodes")),
        node_tags: vec![parsed("workers")],
        manage_firewall: false,
        ..settings()
    };
    let ip = parsed("10.128.0.40");
    let expected = plain().subnet(hosted("lab")).target_tag(parsed("workers")).manage_firewall(false);
    let found = spec(&service(annotated(SUBNET[0], "lab")), &settings, backends(), &[ip]);
    assert_eq!(found, Ok(expected.last_known_ip(ip).build().unwrap()));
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
    for (changes, backends, named) in [
        (annotated("lbaddr/retain-adress", "true"), backends(), "lbaddr/retain-adress"),
        (annotated("networking.gke.io/weighted-load-balancing", "x"), backends(), "weighted"),
        (timeout, backends(), "60 s"),
        (
            json!({"metadata": {"annotations": {SUBNET[0]: "new", SUBNET[1]: "old"}}}),
            backends(),
            "\"old\" is ignored",
        ),
        (json!({}), Backends::instances([]), "no Node"),
    ] {
        let found = warnings(&service(changes), &backends);
        assert!(matches!(&found[..], [warning] if warning.contains(named)), "{found:?}");
    }
}

#[test]
fn an_unreadable_retain_annotation_keeps_the_ip() {
    let of = |value| retention(&service(annotated(RETAIN[0], value)));
    assert_eq!([of("true"), of("false")], [(Retention::Keep, None), (Retention::Delete, None)]);
    assert_eq!(retention(&service(json!({}))), (Retention::ByLabel, None));
    assert!(matches!(of("yes"), (Retention::Keep, Some(_))));
}

#[test]
fn an_empty_subnet_annotation_does_not_hide_the_older_one() {
    let found = translated(json!({"metadata": {"annotations": {SUBNET[0]: "", SUBNET[1]: "backend"}}}));
    assert_eq!(found, Ok(plain().subnet(parsed("backend")).build().unwrap()));
}
