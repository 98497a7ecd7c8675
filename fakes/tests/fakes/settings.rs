//! The defaults and refusals of each setting, and what else refers to a rule.

use lbaddr::compute::{
    Backend, BackendService, Endpoint, ErrorKind::*, IpProtocol, Kind, NextHop, Ratio, SubnetPurpose,
    SubsettingPolicy, Update,
};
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
        ("healthChecks", json!({ "healthChecks": [] })),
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
async fn what_real_clients_are_known_to_send_is_taken() {
    let rest = Rest::serving(balancer()).await;
    let (checks, group) = (["regions/us-central1/healthChecks/web"], group_of(&vm(VMS[0])));
    for (collection, body) in [
        ("backendServices", json!({ "name": "no-check" })),
        (
            "backendServices",
            json!({ "name": "only-policy", "failoverPolicy": { "dropTrafficIfUnhealthy": true } }),
        ),
        (
            "backendServices",
            json!({ "name": "only-failover", "healthChecks": checks, "backends": [{ "group": group, "failover": true }] }),
        ),
        (
            "healthChecks",
            json!({ "name": "serving", "type": "TCP", "tcpHealthCheck": { "portSpecification": "USE_SERVING_PORT" } }),
        ),
    ] {
        assert_eq!(
            rest.outcome(&format!("POST {REGION}/{collection}"), body.clone()).await,
            "done",
            "{body}"
        );
    }
}

#[tokio::test]
async fn a_put_keeps_subsetting_and_draining_and_with_the_quirk_every_policy() {
    let policies = json!({
        "subsetting": { "policy": "CONSISTENT_HASH_SUBSETTING" }, "connectionDraining": { "drainingTimeoutSec": 30 },
        "logConfig": { "enable": true },
    });
    for (quirk, expected) in [
        (None, (true, 30, false)),
        (Some(Quirk::PutKeepsEveryPolicy), (true, 30, true)),
        (Some(Quirk::NullClearsPolicies), (false, 30, false)),
    ] {
        let (cloud, link) = (balancer(), sample::link(Kind::BackendService, "web"));
        if let Some(quirk) = quirk {
            cloud.set_quirk(quirk, true);
        }
        let current = || cloud.find::<BackendService>(&link).unwrap();
        for (method, mut body) in
            [("PATCH", policies.clone()), ("PUT", json!({ "protocol": "UNSPECIFIED", "subsetting": null }))]
        {
            body["fingerprint"] = current().fingerprint.into();
            cloud.write_json(method, &link.to_string(), &body).unwrap();
        }
        let BackendService { subsetting, connection_draining, log_config, .. } = current();
        let has_subsetting = subsetting.policy == SubsettingPolicy::ConsistentHash;
        assert_eq!((has_subsetting, connection_draining.draining_timeout_sec, log_config.enable), expected);
    }
}

#[test]
fn where_sources_disagree_about_a_backend_service_a_quirk_decides() {
    for is_on in [false, true] {
        let cloud = balancer();
        for quirk in
            [Quirk::RefuseUdpNoFailoverDrain, Quirk::ZeroLogRateReadsAsOne, Quirk::RefuseVmInTwoGroups]
        {
            cloud.set_quirk(quirk, is_on);
        }
        let mut udp = sample::backend_service("udp", "web");
        udp.protocol = Some(IpProtocol::Udp);
        udp.failover_policy.disable_connection_drain_on_failover = true;
        assert_eq!(cloud.add(udp).is_err(), is_on);

        let mut logged = sample::backend_service("logged", "web");
        (logged.log_config.enable, logged.log_config.sample_rate) = (true, Some(Ratio::ZERO));
        assert_eq!(cloud.add(logged).unwrap().log_config.sample_rate == Some(Ratio::ONE), is_on);

        let member = vm(VMS[0]);
        let second = cloud.add(sample::endpoint_group("second")).unwrap().link;
        let both = |name| {
            let mut service = sample::backend_service(name, "web");
            service.backends = vec![Backend::new(group_of(&member)), Backend::new(second.clone())];
            service
        };
        let attach = Update::attach(vec![Endpoint::new(member.name().clone())]);
        let before = cloud.add(both("before")).unwrap().link;
        assert_eq!(cloud.edit(&second, &attach).is_err(), is_on);
        cloud.remove(&before).unwrap();
        cloud.edit(&second, &attach).unwrap();
        assert_eq!(cloud.add(both("after")).is_err(), is_on);
    }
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
        ("port", json!({ "sslHealthCheck": { "port": 443, "portSpecification": "USE_SERVING_PORT" } })),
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
