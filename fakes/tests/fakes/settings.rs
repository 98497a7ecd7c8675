//! The defaults and refusals of each setting, and what else refers to a rule.

use lbaddr::compute::{ErrorKind::*, IpProtocol, Kind, NextHop, SubnetPurpose, Update};
use lbaddr_fakes::{FakeCloud, Quirk, sample};
use serde_json::{Value, json};

use crate::{
    support::{REGION, Rest, fails, ip, refuses},
    trace::{VIP, VMS, balancer, group_of, vm},
};

#[tokio::test]
async fn a_backend_service_is_refused_for_its_policies_and_gets_their_defaults() {
    let rest = Rest::serving(balancer()).await;
    let backend = |index: usize, failover| json!({ "group": group_of(&vm(VMS[index])).to_string(), "failover": failover });
    let zonal = |affinity| json!({ "zonalAffinity": affinity });
    let stay = zonal(json!({ "spillover": "ZONAL_AFFINITY_STAY_WITHIN_ZONE" }));
    let subset = json!({ "policy": "CONSISTENT_HASH_SUBSETTING" });
    let tracking = |policy| json!({ "connectionTrackingPolicy": policy });
    let valid = json!({
        "name": "db", "loadBalancingScheme": "INTERNAL", "protocol": "UDP", "sessionAffinity": "CLIENT_IP",
        "healthChecks": ["regions/us-central1/healthChecks/web"], "backends": [backend(0, false), backend(1, true)],
        "connectionDraining": { "drainingTimeoutSec": 3600 }, "logConfig": { "enable": true },
        "connectionTrackingPolicy": { "trackingMode": "PER_SESSION", "idleTimeoutSec": 57600 },
        "failoverPolicy": { "failoverRatio": 0.5 }, "networkPassThroughLbTrafficPolicy": stay,
    });
    let changes = [
        ("drainingTimeoutSec", json!({ "connectionDraining": { "drainingTimeoutSec": 3601 } })),
        ("sampleRate", json!({ "logConfig": { "sampleRate": 0.5 } })),
        ("sampleRate", json!({ "logConfig": { "enable": true, "sampleRate": 1.5 } })),
        (
            "optionalFields",
            json!({ "logConfig": { "enable": true, "optionalFields": ["serverGkeDetails"] } }),
        ),
        ("sessionAffinity", json!({ "sessionAffinity": "HTTP_COOKIE" })),
        ("idleTimeoutSec", json!({ "sessionAffinity": "NONE" })),
        ("idleTimeoutSec", tracking(json!({ "idleTimeoutSec": 601 }))),
        ("idleTimeoutSec", tracking(json!({ "idleTimeoutSec": 59 }))),
        (
            "UnhealthyBackends",
            tracking(
                json!({ "trackingMode": "PER_SESSION", "connectionPersistenceOnUnhealthyBackends": "ALWAYS_PERSIST" }),
            ),
        ),
        ("backends", json!({ "backends": [backend(1, true)] })),
        ("failoverPolicy", json!({ "backends": [backend(0, false)] })),
        ("failoverRatio", json!({ "failoverPolicy": { "failoverRatio": 2 } })),
        ("sessionAffinity", json!({ "subsetting": subset })),
        (
            "spillover",
            json!({ "subsetting": subset, "sessionAffinity": null, "connectionTrackingPolicy": null }),
        ),
        (
            "spilloverRatio",
            json!({ "networkPassThroughLbTrafficPolicy": zonal(json!({ "spilloverRatio": -1 })) }),
        ),
        ("localityLbPolicy", json!({ "localityLbPolicy": "ROUND_ROBIN" })),
    ];
    rest.cloud.set_quirk(Quirk::ShowDefaultLocalityPolicy, true);
    refuses(&rest, &format!("POST {REGION}/backendServices"), valid, &changes).await;
    let service = rest.get(&format!("{REGION}/backendServices/db")).await;
    assert_eq!(
        service["logConfig"],
        json!({ "enable": true, "sampleRate": 1.0, "optionalMode": "EXCLUDE_ALL_OPTIONAL" })
    );
    assert_eq!(
        service["backends"][0],
        json!({ "group": group_of(&vm(VMS[0])), "failover": false, "balancingMode": "CONNECTION" })
    );
    assert_eq!(service["localityLbPolicy"], "GCP_RENDEZVOUS");
}

#[tokio::test]
async fn each_type_of_probe_has_its_own_fields_and_a_patch_keeps_the_old_one() {
    let rest = Rest::start().await;
    let of_type =
        |name: &str, block: &str, probe: Value| json!({ "type": name, "sslHealthCheck": null, block: probe });
    let changes = [
        ("port", of_type("GRPC", "grpcHealthCheck", json!({}))),
        (
            "proxyHeader",
            of_type("GRPC_WITH_TLS", "grpcTlsHealthCheck", json!({ "port": 1, "proxyHeader": "NONE" })),
        ),
        ("request", of_type("HTTP2", "http2HealthCheck", json!({ "request": "PING" }))),
        ("host", json!({ "sslHealthCheck": { "host": "db" } })),
        ("response", json!({ "sslHealthCheck": { "response": "ç" } })),
        ("request", json!({ "sslHealthCheck": { "request": "x".repeat(1025) } })),
    ];
    let valid = json!({ "name": "db", "type": "SSL", "sslHealthCheck": { "request": "PING" } });
    refuses(&rest, &format!("POST {REGION}/healthChecks"), valid, &changes).await;

    let patch = format!("PATCH {REGION}/healthChecks/db");
    assert_eq!(
        rest.outcome(&patch, json!({ "type": "HTTPS", "httpsHealthCheck": {} })).await,
        "sync 400 invalid"
    );
    assert_eq!(rest.outcome(&patch, of_type("HTTPS", "httpsHealthCheck", json!({}))).await, "done");
    assert_eq!(rest.get(&format!("{REGION}/healthChecks/db")).await["httpsHealthCheck"]["port"], 443);
}

#[tokio::test]
async fn a_firewall_rule_has_tags_or_service_accounts_within_their_limits() {
    let rest = Rest::start().await;
    let accounts = |count| (0..count).map(|index| format!("a{index}@demo.example")).collect::<Vec<_>>();
    let changes = [
        ("targetServiceAccounts", json!({ "sourceTags": ["app"] })),
        ("targetServiceAccounts", json!({ "targetServiceAccounts": accounts(11) })),
        ("sourceServiceAccounts", json!({ "sourceServiceAccounts": ["app"] })),
        ("sourceServiceAccounts", json!({ "sourceServiceAccounts": accounts(1), "direction": "EGRESS" })),
        ("sourceTags", json!({ "sourceTags": vec!["app"; 31] })),
    ];
    let valid =
        json!({ "name": "db", "denied": [{ "IPProtocol": "all" }], "targetServiceAccounts": accounts(10) });
    refuses(&rest, "POST demo/global/firewalls", valid, &changes).await;
}

#[test]
fn a_service_label_gives_a_dns_name_and_cannot_change() {
    let cloud = balancer();
    let mut rule = sample::forwarding_rule("db", "web", None);
    rule.service_label = Some("Pg".into());
    fails(cloud.add(rule.clone()), Invalid, "serviceLabel");
    rule.service_label = Some("pg".into());
    let rule = cloud.add(rule).unwrap();
    assert_eq!(rule.service_name.unwrap(), "pg.db.il4.us-central1.lb.demo.internal");
    fails(
        cloud.write_json("PATCH", &rule.link.to_string(), &json!({ "serviceLabel": "new" })),
        Invalid,
        "cannot be changed",
    );
    cloud.edit(&rule.link, &Update::global_access(true)).unwrap();
}

#[test]
fn only_a_private_subnet_has_addresses_rules_and_vms() {
    let cloud = balancer();
    let mut subnet = sample::subnet("proxies", "default", "10.9.0.0/24");
    subnet.purpose = Some("FUN".into());
    fails(cloud.add(subnet.clone()), Invalid, "purpose");
    subnet.purpose = Some(SubnetPurpose::RegionalManagedProxy);
    let subnet = Some(cloud.add(subnet).unwrap().link);
    let (mut address, mut rule, mut vm) = (
        sample::internal_address("db", None),
        sample::forwarding_rule("db", "web", None),
        sample::vm("db", None),
    );
    (address.subnetwork, rule.subnetwork, vm.network_interfaces[0].subnetwork) =
        (subnet.clone(), subnet.clone(), subnet);
    for resource in [lbaddr::compute::Resource::from(address), rule.into(), vm.into()] {
        fails(cloud.add(resource), Invalid, "purpose=PRIVATE");
    }
}

fn add_all_ports(
    cloud: &FakeCloud,
    name: &str,
    protocol: IpProtocol,
) -> lbaddr::compute::Result<lbaddr::compute::Link> {
    let mut rule = sample::forwarding_rule(name, "web", Some(VIP));
    (rule.protocol, rule.ports, rule.all_ports) = (Some(protocol), Vec::new(), true);
    cloud.add(rule).map(|rule| rule.link)
}

#[test]
fn on_a_shared_ip_all_ports_exclude_their_protocol_and_one_l3_default_rule_may_join() {
    let cloud = balancer();
    fails(add_all_ports(&cloud, "tcp", IpProtocol::Tcp), Invalid, "overlap");
    add_all_ports(&cloud, "udp", IpProtocol::Udp).unwrap();
    let mut dns = sample::forwarding_rule("dns", "web", Some(VIP));
    (dns.protocol, dns.ports) = (Some(IpProtocol::Udp), vec![53.into()]);
    fails(cloud.add(dns), Invalid, "overlap");
    add_all_ports(&cloud, "rest", IpProtocol::L3Default).unwrap();
    fails(add_all_ports(&cloud, "twin", IpProtocol::L3Default), Invalid, "overlap");
}

#[test]
fn a_route_keeps_the_rule_that_it_names_by_url_but_not_by_ip() {
    let (cloud, rule) = (balancer(), sample::link(Kind::ForwardingRule, "web"));
    fails(
        cloud.add(sample::route("none", NextHop::Rule(sample::link(Kind::ForwardingRule, "none")))),
        NotFound,
        "none",
    );
    let by_ip = cloud.add(sample::route("by-ip", NextHop::Ip(ip(VIP)))).unwrap();
    assert_eq!((by_ip.next_hop_ilb, by_ip.priority), (Some(NextHop::Ip(ip(VIP))), Some(1000)));
    let by_url = cloud.add(sample::route("by-url", NextHop::Rule(rule.clone()))).unwrap().link;
    fails(cloud.remove(&rule), InUse, "routes/by-url");
    cloud.remove(&by_url).unwrap();
    cloud.remove(&rule).unwrap();
}

#[tokio::test]
async fn a_service_attachment_keeps_its_rule_until_it_is_pointed_at_another() {
    let rest = Rest::serving(balancer()).await;
    let (cloud, rule) = (&rest.cloud, sample::link(Kind::ForwardingRule, "web"));
    cloud.add(sample::nat_subnet("nat", "10.9.0.0/24")).unwrap();
    let every_protocol = add_all_ports(cloud, "rest", IpProtocol::L3Default).unwrap();
    fails(cloud.add(sample::service_attachment("web", &every_protocol, "nat")), Invalid, "L3_DEFAULT");
    fails(cloud.add(sample::service_attachment("web", &rule, "default")), Invalid, "PRIVATE_SERVICE_CONNECT");
    assert_eq!(cloud.add(sample::service_attachment("web", &rule, "nat")).unwrap().target(), Some(&rule));
    fails(cloud.remove(&rule), InUse, "serviceAttachments/web");

    let path = format!("{REGION}/serviceAttachments/web");
    let mut patch = json!({ "targetService": cloud.add_rule("other", None).unwrap().link });
    assert_eq!(rest.outcome(&format!("PATCH {path}"), patch.clone()).await, "sync 412 conditionNotMet");
    patch["fingerprint"] = rest.get(&path).await["fingerprint"].take();
    assert_eq!(rest.outcome(&format!("PATCH {path}"), patch).await, "done");
    cloud.remove(&rule).unwrap();
}
