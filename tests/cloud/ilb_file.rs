//! The load balancer file, as people really write and save it.

use std::sync::Arc;

use lbaddr::{
    MAX_FILE_BYTES,
    compute::{IpFamily, ResourceName},
    ilb::{Backends, Port, Protocol, Provisioner, Spec},
};
use lbaddr_fakes::FakeCloud;

use crate::support::*;

const CLEAN: &str = "\
name: orders
subnet: default
ip: 10.128.0.50
ipFamilies: [IPv4, IPv6]
ports: [80, 443, 53/udp]
backends:
  instances: [us-central1-a/vm-1]
healthCheck: {port: 8080, path: /healthz}
sourceRanges: [10.0.0.0/8]
targetTags: [orders]
globalAccess: true
sessionAffinity: ClientIP
retainAddress: true
manageFirewall: false
labels: {team: ledger, code: 007}
";

const MINIMAL: &str = "name: a\nports: [80]\nbackends: {instances: []}\n";

#[track_caller]
fn read(file: impl AsRef<[u8]>) -> Vec<Spec> {
    Spec::parse(file.as_ref()).unwrap()
}

#[test]
fn every_field_means_what_its_setter_does() {
    let ports = [Port::tcp(80), Port::tcp(443), Port::udp(53)];
    let built = Spec::builder(
        parse::<ResourceName>("orders"),
        ports,
        Backends::instances([parse("us-central1-a/vm-1")]),
    )
    .subnet(parse("default"))
    .ip(ip("10.128.0.50"))
    .family(IpFamily::V4)
    .family(IpFamily::V6)
    .health_check_port(8080)
    .health_check_path("/healthz")
    .source_range(parse("10.0.0.0/8"))
    .target_tag(parse("orders"))
    .global_access(true)
    .client_ip_affinity(true)
    .retain_address(true)
    .manage_firewall(false)
    .label("team", "ledger")
    .label("code", "007");
    assert_eq!(read(CLEAN), [built.build().unwrap()]);

    let all = Spec::builder(parse::<ResourceName>("a"), [Port::all(Protocol::Tcp)], Backends::instances([]));
    let file = MINIMAL.replace("[80]", "all\nhealthCheck: {port: 80}");
    assert_eq!(read(file), [all.health_check_port(80).build().unwrap()]);
}

#[test]
fn a_file_as_editors_save_it_means_the_same() {
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    for file in [utf16(&windows, u16::to_le_bytes), utf16(&windows, u16::to_be_bytes), windows.into_bytes()] {
        assert_eq!(read(file), read(CLEAN));
    }
    for file in [format!("---\n# nothing\n---\n{CLEAN}---\n\n---\n"), CLEAN.trim_end().into()] {
        assert_eq!(read(file), read(CLEAN));
    }
}

#[test]
fn other_spellings_mean_the_same() {
    for (clean, other) in [
        ("53/udp", "53/UDP"),
        ("[80, 443,", "[\"443\", ' 80/TCP ', 80,"),
        ("name: orders", "name: ' orders '"),
        ("ip: 10.128.0.50", "ip: [\"10.128.0.50 \"]\naddress:"),
        ("[IPv4, IPv6]", "[ipv6, IPV4]"),
        ("port: 8080", "port: '8080'"),
        ("[10.0.0.0/8]", "10.0.0.0/8"),
        ("[orders]", "orders"),
        ("globalAccess: true", "globalAccess: \"True\""),
        ("  instances:", "  groups:\n  instances:"),
        ("team: ledger", "team: ' ledger'"),
    ] {
        assert!(CLEAN.contains(clean));
        assert_eq!(read(CLEAN.replace(clean, other)), read(CLEAN), "{other}");
    }
    let optional =
        "subnet ip address ipFamilies healthCheck globalAccess sessionAffinity manageFirewall labels";
    for key in optional.split(' ') {
        for empty in ["", "~", "null", "''"]
            .into_iter()
            .filter(|empty| *empty != "''" || !["healthCheck", "labels"].contains(&key))
        {
            assert_eq!(read(format!("{MINIMAL}{key}: {empty}\n")), read(MINIMAL), "{key}: {empty}");
        }
    }
    for file in [
        r#"{"name": "a", "ports": 80, "backends": {"groups": []}}"#,
        r#"[{"name": "a", "ports": [80], "backends": {"instances": []}}]"#,
    ] {
        assert_eq!(read(file), read(MINIMAL));
    }
    let merged = "- &a {name: a, ports: [80], backends: {instances: []}}\n- {<<: *a, name: b}\n";
    assert_eq!(read(merged), read(format!("{MINIMAL}---\n{}", MINIMAL.replace(": a", ": b"))));
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (clean, wrong, line, words) in [
        ("name: orders", "name: Orders", 1, "Orders"),
        ("subnet:", "subnett:", 2, "subnett"),
        ("ip: 10.128.0.50", "ip: 10.128.0.500", 3, "10.128.0.500"),
        ("ip: 10.128.0.50", "ip: 10.128.0.50\nip: 10.128.0.51", 4, "duplicate"),
        ("ip: 10.128.0.50", "ip: 10.128.0.50\naddress: vip", 4, "not both"),
        ("[IPv4, IPv6]", "[IPv6]", 3, "ipFamilies"),
        ("[IPv4, IPv6]", "[IPv5]", 4, "IPv5"),
        ("[80, 443, 53/udp]", "\n  - 80\n  - 65536", 7, "65536"),
        ("[80, 443, 53/udp]", "[0]", 5, "\"0\""),
        ("[80, 443, 53/udp]", "[080]", 5, "080"),
        ("[80, 443, 53/udp]", "[90-80]", 5, "lower number first"),
        ("[80, 443, 53/udp]", "[]", 5, "at least one"),
        ("53/udp", "53/sctp", 5, "tcp or udp"),
        ("us-central1-a/vm-1]", "vm-1]", 7, "ZONE/NAME"),
        ("us-central1-a/vm-1]", "us-central1-a/vm-1]\n  groups: [us-central1-a/g]", 7, "not both"),
        ("path: /healthz", "path: healthz", 8, "start with /"),
        ("path: /healthz", "paths: /healthz", 8, "paths"),
        ("10.0.0.0/8", "10.0.0.0/33", 9, "10.0.0.0/33"),
        ("[10.0.0.0/8]", "\n  - ''", 10, "CIDR"),
        ("globalAccess: true", "globalAccess: maybe", 11, "maybe"),
        ("team: ledger", "team: Ledger", 15, "team"),
        ("team: ledger", "lbaddr-retain: 'true'", 15, "retainAddress"),
        ("team: ledger", "code: a", 15, "duplicate"),
    ] {
        assert!(CLEAN.contains(clean));
        let error = refused(Spec::parse(CLEAN.replace(clean, wrong).as_bytes()), &[words]);
        assert_eq!(error.line(), Some(line), "{error}");
    }
    refused(
        Spec::parse(format!("{MINIMAL}---\n{MINIMAL}").as_bytes()),
        &["line 5", "already defined on line 1"],
    );
    refused(Spec::parse(MINIMAL.replace("80", "53/udp").as_bytes()), &["line 2", "healthCheck"]);
    refused(Spec::parse(b"name: a\nports: [80]\n"), &["backends"]);
    refused(Spec::parse(format!("{MINIMAL}---\nname:b\n").as_bytes()), &["line 5", "key: value"]);
    refused(Spec::parse(b"# nothing\n"), &["no load balancer"]);
}

#[test]
fn what_yaml_takes_for_a_number_or_a_boolean_keeps_its_spelling() {
    let file = "# é\n- &a {name: no, ports: 0x50, backends: {groups: ''}, labels: {on: &v 0x1f, y: 123e4567}}\n\
                - {<<: *a, name: y, labels: {a: *v, b: !!int '10', c: -0, d: off}}";
    let spec = |name| Spec::builder(parse::<ResourceName>(name), [Port::tcp(80)], Backends::instances([]));
    let first = spec("no").label("on", "0x1f").label("y", "123e4567");
    let second = spec("y").label("a", "0x1f").label("b", "10").label("c", "-0").label("d", "off");
    assert_eq!(read(file), [first.build().unwrap(), second.build().unwrap()]);
}

#[test]
fn a_name_may_come_once_in_each_region() {
    let entry = |place: &str| format!("---\n{MINIMAL}{place}\n");
    let places = ["region: us-central1", "region: europe-west1", "region: us-central1\nproject: other"];
    let specs = read(places.map(entry).concat());
    assert_eq!((specs[2].project(), specs[2].region()), (Some(&parse("other")), Some(&parse("us-central1"))));
    refused(Spec::parse([places[0]; 2].map(entry).concat().as_bytes()), &["line 7", "on line 2"]);
}

#[tokio::test]
async fn a_provisioner_refuses_a_spec_for_another_place_or_owner() {
    let cloud = FakeCloud::new();
    let provisioner = Provisioner::builder(Arc::new(cloud.clone()), cloud.region()).build();
    for place in ["region: europe-west1", "project: other", "owner: payments"] {
        let spec = read(format!("{MINIMAL}{place}")).remove(0);
        let (key, value) = place.split_once(' ').unwrap();
        refused(without_writes(&cloud, provisioner.ensure(&spec)).await, &[key, value]);
    }
    let here = format!(
        "{MINIMAL}owner: default\nproject: {}\nregion: {}",
        cloud.region().project(),
        cloud.region().name()
    );
    provisioner.ensure(&read(here)[0]).await.unwrap();
}

#[test]
fn a_file_past_a_limit_is_refused() {
    refused(Spec::parse(&vec![b' '; MAX_FILE_BYTES + 1]), &["8 MiB"]);
    refused(Spec::parse(format!("{MINIMAL}labels: {}", "[".repeat(100_000)).as_bytes()), &["line 4"]);
    let ports = (1..=257).map(|port| (2 * port).to_string()).collect::<Vec<_>>().join(", ");
    refused(Spec::parse(MINIMAL.replace("80", &ports).as_bytes()), &["the limit is 256"]);

    let sources = vec!["10.0.0.0/8"; 5000].join(", ");
    let mut bomb =
        format!("- &a {{name: a, ports: [80], backends: {{instances: []}}, sourceRanges: [{sources}]}}\n");
    bomb.extend((0..1000).map(|index| format!("- {{<<: *a, name: b-{index}}}\n")));
    refused(Spec::parse(bomb.as_bytes()), &["alias"]);
}
