//! What an audit reports.

use lbaddr::{
    audit::{Expected, FindingKind, FindingKind::*, QuotaScope, Report},
    compute::{Firewall, Kind, Resource, Scope},
    ilb::Retention,
};
use lbaddr_fakes::{FakeCloud, Fault, Metric, Verb, sample};
use serde_json::json;

use crate::{
    audit_support::*,
    diagnosis_support::add_group,
    support::*,
    wish::{ORDERS, Wish},
};

/// Each finding, with the name of its first resource.
fn found(report: &Report) -> Vec<(FindingKind, &str)> {
    report.findings.iter().map(|finding| (finding.kind, finding.resources[0].name().as_str())).collect()
}

#[track_caller]
fn only_detail(report: &Report, kind: FindingKind) -> &str {
    let details: Vec<_> = report.findings.iter().filter(|finding| finding.kind == kind).collect();
    assert_eq!(details.len(), 1, "{:#?}", report.findings);
    &details[0].detail
}

#[tokio::test]
async fn whole_balancers_of_every_shape_are_no_finding() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.0.200");
    hold(&cloud, "prod", "early").await;
    add_group(&cloud, "pool", &["us-central1-a/vm-1"]);
    add_vm_in(&cloud, "guest", &add_shared_vpc(&cloud));
    for wish in [
        ORDERS,
        Wish { name: "dns", ports: &["53", "53/udp"], retain: true, ..ORDERS },
        Wish { name: "dual", families: &["IPv4", "IPv6"], sources: &["10.0.0.0/8"], ..ORDERS },
        Wish { name: "six", families: &["IPv6"], ..ORDERS },
        Wish { name: "bare", firewall: false, instances: &[], groups: &["us-central1-a/pool"], ..ORDERS },
        Wish { name: "borrower", address: Some("vip"), ..ORDERS },
        Wish { name: "early", ..ORDERS },
        Wish { name: "hosted", subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..ORDERS },
        // A finished change of IP keeps its second name.
        Wish { ip: Some("10.128.0.201"), ..ORDERS },
    ] {
        apply(&cloud, "prod", wish).await;
    }
    let report = without_writes(&cloud, audit(&cloud)).await;
    assert_eq!((found(&report), report.needs_action()), (vec![], false));

    let entries = report.groups.iter().flat_map(|group| &group.resources);
    let shown: Vec<_> =
        entries.filter(|entry| entry.balancer.is_some()).map(|entry| &entry.resource).collect();
    let mut parts: Vec<Resource> = cloud.all();
    parts.retain(|part| part.description().contains("lbaddr/balancer"));
    assert_eq!(shown.len(), parts.len());
    assert!(parts.iter().all(|part| shown.contains(&part.link())));
}

#[tokio::test]
async fn the_json_names_owner_service_age_and_command() {
    let cloud = FakeCloud::new();
    hold(&cloud, "prod", "cart").await;
    add_described(&cloud, "dns", "for DNS");
    cloud.add(sample::vm("resolver", Some("10.128.0.6"))).unwrap();
    cloud.set_quota(&cloud.region(), Metric::InternalAddresses, 200);
    backdate_all(&cloud, HOUR);

    let mut report = serde_json::to_value(audit(&cloud).await).unwrap();
    for age in ["/groups/0/resources/0", "/groups/1/resources/0", "/findings/0"] {
        let age = report.pointer_mut(age).unwrap().as_object_mut().unwrap().remove("ageSeconds").unwrap();
        assert!(age.as_u64().unwrap() >= 3600);
    }
    report["quotas"].as_array_mut().unwrap().truncate(1);
    let url = |end| format!("https://www.googleapis.com/compute/v1/projects/demo/regions/us-central1/{end}");
    let expected = json!({
        "project": "demo", "region": "us-central1",
        "groups": [
            {"origin": "lbaddr", "owner": "prod", "service": "cart",
             "resources": [{"resource": url("addresses/cart"), "ip": "10.128.0.5"}]},
            {"origin": "user", "resources": [{"resource": url("addresses/dns"), "ip": "10.128.0.6",
             "usedBy": ["VM us-central1-a/resolver"], "description": "for DNS"}]},
        ],
        "findings": [{
            "kind": "idleHold", "needsAction": false, "origin": "lbaddr", "owner": "prod", "service": "cart",
            "resources": [url("addresses/cart")],
            "detail": "address cart (10.128.0.5) is idle; it is a hold",
            "advice": "if nothing needs the IP any more, give it up",
            "command": "lbaddr release cart --owner=prod --service=cart --project=demo --region=us-central1",
        }],
        "subnets": [{"subnet": url("subnetworks/default"), "range": "10.128.0.0/20", "used": 5, "limit": 4092}],
        "quotas": [{"metric": "INTERNAL_ADDRESSES", "used": 2, "limit": 200, "scope": "region"}],
        "pools": [],
        "denied": [],
    });
    assert_eq!(report, expected);
}

#[tokio::test]
async fn a_part_that_was_deleted_by_hand_is_named() {
    let dual = Wish { families: &["IPv4", "IPv6"], ..ORDERS };
    let both = Wish { ports: &["53", "53/udp"], ..ORDERS };
    for (wish, kind, start, words) in [
        (ORDERS, Kind::ForwardingRule, "orders", "has no forwarding rule"),
        (ORDERS, Kind::Firewall, "orders-fw", "has no firewall rule for traffic"),
        (dual, Kind::Firewall, "orders-probes6", "has no firewall rule for IPv6 probes"),
        (dual, Kind::ForwardingRule, "orders-tcp6", "has no IPv6 forwarding rule"),
        (
            both,
            Kind::ForwardingRule,
            "orders-udp",
            "has no forwarding rule for backend service orders-be-udp",
        ),
    ] {
        let cloud = FakeCloud::new();
        apply(&cloud, "prod", wish).await;
        cloud.remove(&part(&cloud, kind, start)).unwrap();
        let report = audit(&cloud).await;
        assert!(only_detail(&report, Incomplete).contains(words), "{:#?}", report.findings);
        assert_eq!((report.findings.len(), report.needs_action()), (1, true));
    }
}

#[tokio::test]
async fn an_endpoint_group_that_no_service_uses_makes_a_balancer_incomplete() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    let fewer = Wish { instances: &["us-central1-a/vm-1"], ..ORDERS };
    apply_without(&cloud, "prod", fewer, Verb::Delete, Kind::EndpointGroup).await;
    assert!(
        only_detail(&audit(&cloud).await, Incomplete).contains("endpoint group us-central1-b/orders-neg")
    );
}

#[tokio::test]
async fn idle_reservations_are_told_apart() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    delete(&cloud, "prod", ORDERS, Retention::Keep).await;
    hold(&cloud, "prod", "spare").await;
    add_described(&cloud, "mine", "for DNS");
    let report = auditor(&cloud).expected(file("prod", &[])).run().await.unwrap();
    assert_eq!(found(&report), [(IdleRetained, "orders"), (IdleHold, "spare"), (IdleUser, "mine")]);
    assert!(!report.needs_action());
    let wanted = auditor(&cloud).expected(file("prod", &[ORDERS])).run().await.unwrap();
    assert_eq!(found(&wanted)[0], (Incomplete, "orders"), "an IP that is wanted is not offered for release");

    add_described(&cloud, "a1b2", r#"{"kubernetes.io/service-name":"shop/cart"}"#);
    add_described(&cloud, "k8s2", r#"{"networking.gke.io/service-name":"shop/till"}"#);
    let report = audit(&cloud).await;
    assert_eq!(found(&report)[2..4], [(IdleKubernetes, "a1b2"), (IdleKubernetes, "k8s2")]);
    assert!(report.needs_action());
}

#[tokio::test]
async fn what_a_balancer_with_no_rule_will_serve_on_is_not_idle() {
    let cloud = FakeCloud::new();
    hold(&cloud, "prod", "orders").await;
    hold(&cloud, "prod", "unnoted").await;
    add_users_address(&cloud, "vip", "10.128.0.200");
    for wish in [ORDERS, Wish { name: "borrower", address: Some("vip"), ..ORDERS }] {
        apply_without(&cloud, "prod", wish, Verb::Insert, Kind::ForwardingRule).await;
    }
    apply_without(&cloud, "prod", Wish { name: "unnoted", ..ORDERS }, Verb::Insert, Kind::HealthCheck).await;
    let kinds: Vec<_> = audit(&cloud).await.findings.iter().map(|finding| finding.kind).collect();
    assert_eq!(kinds, [Incomplete; 3]);
}

#[tokio::test]
async fn a_hold_that_its_balancer_has_left_is_idle() {
    let cloud = FakeCloud::new();
    hold(&cloud, "prod", "orders").await;
    apply(&cloud, "prod", ORDERS).await;
    apply(&cloud, "prod", Wish { ip: Some("10.128.0.201"), ..ORDERS }).await;
    assert_eq!(found(&audit(&cloud).await), [(IdleHold, "orders")]);
}

#[tokio::test]
async fn an_unfinished_change_of_ip_names_the_address_that_is_not_served() {
    let moved = Wish { ip: Some("10.128.0.201"), ..ORDERS };
    for (stops_at, left) in [(Kind::ForwardingRule, "orders-ip-2"), (Kind::Address, "orders (10.128.0.5)")] {
        let cloud = FakeCloud::new();
        apply(&cloud, "prod", ORDERS).await;
        apply_without(&cloud, "prod", moved, Verb::Delete, stops_at).await;
        let report = audit(&cloud).await;
        assert!(
            only_detail(&report, UnfinishedChange).contains(&format!("left address {left}")),
            "{report:#?}"
        );
    }

    let cloud = FakeCloud::new();
    hold(&cloud, "prod", "cart").await;
    let second = interrupt_change(&cloud, "prod", "cart", "10.128.0.201").await;
    assert_eq!(found(&audit(&cloud).await), [(UnfinishedChange, second.name().as_str())]);
}

#[tokio::test]
async fn an_old_address_that_another_balancer_serves_on_is_no_unfinished_change() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    apply(&cloud, "prod", Wish { name: "guest", address: Some("orders"), ports: &["81"], ..ORDERS }).await;
    apply(&cloud, "prod", Wish { ip: Some("10.128.0.201"), ..ORDERS }).await;
    assert_eq!(found(&audit(&cloud).await), []);
}

#[tokio::test]
async fn anyones_rule_with_no_reservation_is_unprotected() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", Wish { ports: &["53", "53/udp"], ..ORDERS }).await;
    cloud.remove(&sample::link(Kind::Address, "orders")).unwrap();
    cloud.add_rule("legacy", Some("10.128.0.30")).unwrap();
    cloud.add_rule("safe", Some("10.128.0.31")).unwrap();
    add_users_address(&cloud, "safe", "10.128.0.31");
    // The same IP in another VPC protects nothing.
    let mut twin = sample::internal_address("twin", Some("10.128.0.30"));
    twin.subnetwork = Some(add_lab_network(&cloud, "10.128.0.0/24"));
    cloud.add(twin).unwrap();

    let report = audit(&cloud).await;
    assert_eq!(found(&report), [(Unprotected, "orders"), (Unprotected, "legacy"), (IdleUser, "twin")]);
    assert_eq!(report.findings[0].resources.len(), 2, "the rules on one IP are one finding");
}

#[tokio::test]
async fn a_list_makes_orphans_only_of_what_could_have_been_on_it() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    apply(&cloud, "prod", Wish { name: "dropped", ..ORDERS }).await;
    apply(&cloud, "prod-2", Wish { name: "theirs", ..ORDERS }).await;
    let cart = apply_for_service(&cloud, "prod", "cart", "shop/cart").await;
    apply_for_service(&cloud, "prod", "till", "shop/till").await;

    let cluster = Expected::new(parse("prod"), [cart], |id| id.service().as_str().contains('/'));
    for (expected, detail) in [
        (file("prod", &[ORDERS]), "load balancer dropped has no file entry any more"),
        (cluster, "load balancer till has no Service any more"),
    ] {
        let report = auditor(&cloud).expected(expected).run().await.unwrap();
        assert_eq!((only_detail(&report, Orphaned), report.findings.len()), (detail, 1));
    }
}

#[tokio::test]
async fn a_copied_or_forged_marker_is_the_users() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    add_described(&cloud, "copy", &address(&cloud, "orders").unwrap().description);
    let marker = |rest| format!(r#"{{"kubernetes.io/service-name":"x",{rest}}}"#);
    add_described(&cloud, "forged", &marker(r#""lbaddr/owner":"\u001b[2J","lbaddr/kind":"hold""#));
    add_described(&cloud, "second", &marker(r#""lbaddr/owner":"prod","lbaddr/second-name-of":"x""#));
    assert_eq!(found(&audit(&cloud).await), [(IdleUser, "copy"), (IdleUser, "forged"), (IdleUser, "second")]);
}

#[tokio::test]
async fn a_hosts_subnet_and_stray_firewall_rules_are_found_through_a_vm() {
    let cloud = FakeCloud::new();
    add_vm_in(&cloud, "guest", &add_shared_vpc(&cloud));
    let hosted = Wish { subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..ORDERS };
    apply(&cloud, "prod", hosted).await;
    let firewall: Firewall = cloud.all().remove(0);
    delete(&cloud, "prod", hosted, Retention::Delete).await;
    cloud.add(firewall.clone()).unwrap();
    cloud.deny(&parse("host"), Kind::Subnetwork, &[Verb::List]);

    let report = audit(&cloud).await;
    assert_eq!(found(&report), [(Incomplete, firewall.link.name().as_str())]);
    let usage: Vec<_> =
        report.subnets.iter().map(|one| (one.subnet.name().as_str(), one.used, one.limit)).collect();
    assert_eq!((usage, &report.denied), (vec![("default", 3, 4092), ("shared", 1, 252)], &vec![]));
}

#[tokio::test]
async fn a_subnet_counts_as_full_exactly_when_the_cloud_finds_it_full() {
    let cloud = FakeCloud::new();
    let subnet = cloud.add(sample::subnet("tiny", "default", "10.9.0.0/29")).unwrap().link;
    add_vm_in(&cloud, "guest", &subnet);
    apply(&cloud, "prod", Wish { subnet: Some("tiny"), ports: &["53", "53/udp"], ..ORDERS }).await;
    for index in 0.. {
        let report = audit(&cloud).await;
        let usage = report.subnets.iter().find(|usage| usage.subnet == subnet).unwrap();
        let mut filler = sample::internal_address(&format!("filler-{index}"), None);
        filler.subnetwork = Some(subnet.clone());
        let fits = cloud.add(filler).is_ok();
        assert_eq!((usage.used, fits), (2 + index, usage.used < usage.limit));
        if !fits {
            break;
        }
    }
}

#[tokio::test]
async fn a_denied_side_listing_is_noted_and_makes_no_false_finding() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    for kind in [Kind::Firewall, Kind::Instance, Kind::Subnetwork, "regions".into(), "projects".into()] {
        cloud.deny(&parse("demo"), kind, Verb::READS);
    }
    let report = audit(&cloud).await;
    assert_eq!((found(&report), report.denied.len()), (vec![], 5), "{report:#?}");

    cloud.deny(&parse("demo"), Kind::ForwardingRule, Verb::READS);
    refused(auditor(&cloud).run().await, &["list the forwardingRules"]);
}

#[tokio::test]
async fn any_read_that_fails_fails_the_audit() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    cloud.set_page_size(1);
    cloud.clear_calls();
    audit(&cloud).await;
    for call in 0..cloud.calls().len() {
        cloud.fail_call(call, Fault::Refuse);
        refused(auditor(&cloud).run().await, &["cannot "]);
    }
    cloud.set_unreachable(Scope::Zone(parse("us-central1-b")), true);
    refused(auditor(&cloud).run().await, &["us-central1-b"]);
}

#[tokio::test]
async fn requests_grow_with_pages_not_resources() {
    let cloud = FakeCloud::new();
    let mut requests = Vec::new();
    for holds in [0..1, 1..400, 400..1200] {
        for index in holds {
            let marker = json!({"kubernetes.io/service-name": "x", "lbaddr/owner": "prod"}).to_string();
            add_described(&cloud, &format!("hold-{index}"), &marker);
        }
        let name = ["one", "two", "three"][requests.len()];
        apply(&cloud, "prod", Wish { name, ..ORDERS }).await;
        cloud.clear_calls();
        audit(&cloud).await;
        requests.push(cloud.calls().len());
    }
    assert_eq!(requests, [12, 12, 14]);
}

#[tokio::test]
async fn no_command_is_offered_for_an_unreserved_ip_that_two_rules_share() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", Wish { ports: &["53", "53/udp"], ..ORDERS }).await;
    cloud.remove(&sample::link(Kind::Address, "orders")).unwrap();
    let finding =
        audit(&cloud).await.findings.into_iter().find(|finding| finding.kind == Unprotected).unwrap();
    assert!(finding.command.is_none() && finding.advice.contains("only one rule"));
}

#[tokio::test]
async fn a_balancer_with_no_vm_behind_it_is_found() {
    let cloud = FakeCloud::new();
    cloud.add(sample::instance_group("empty")).unwrap();
    add_group(&cloud, "full", &["us-central1-a/vm-1"]);
    let bare = Wish { name: "bare", instances: &[], ..ORDERS };
    for wish in [
        ORDERS,
        bare,
        Wish { name: "drained", groups: &["us-central1-a/empty"], ..bare },
        Wish { name: "half", groups: &["us-central1-a/empty", "us-central1-a/full"], ..bare },
    ] {
        apply(&cloud, "prod", wish).await;
    }
    let services = |report: Report| -> Vec<_> {
        assert!(report.findings.iter().all(|finding| finding.kind == NoBackends && finding.needs_action));
        report.findings.iter().map(|finding| finding.origin.service().unwrap().to_owned()).collect()
    };
    assert_eq!(services(audit(&cloud).await), ["bare", "drained"]);
    cloud.deny(&parse("demo"), Kind::InstanceGroup, Verb::READS);
    assert_eq!(services(audit(&cloud).await), ["bare"]);
}

#[tokio::test]
async fn the_quotas_of_the_project_are_shown_with_those_of_the_region() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    cloud.set_quota(&cloud.region(), Metric::HealthChecks, 50);
    let report = audit(&cloud).await;
    let of_project = report.quotas.iter().filter(|quota| quota.scope == QuotaScope::Project);
    let shown: Vec<_> = of_project.map(|quota| (quota.metric.as_str(), quota.used, quota.limit)).collect();
    assert_eq!(shown[..2], [("HEALTH_CHECKS", 1, Some(50)), ("FIREWALLS", 2, Some(100_000))]);
}

#[tokio::test]
async fn what_an_apply_would_mend_is_not_first_offered_a_delete() {
    let cloud = FakeCloud::new();
    apply_without(&cloud, "prod", ORDERS, Verb::Insert, Kind::ForwardingRule).await;
    let moving = Wish { name: "moving", ..ORDERS };
    apply(&cloud, "prod", moving).await;
    apply_without(
        &cloud,
        "prod",
        Wish { ip: Some("10.128.0.201"), ..moving },
        Verb::Delete,
        Kind::ForwardingRule,
    )
    .await;
    apply_for_service(&cloud, "prod", "k8s-shop-cart", "shop/cart").await;
    cloud.remove(&sample::link(Kind::ForwardingRule, "k8s-shop-cart")).unwrap();

    let report = audit(&cloud).await;
    let expected = [
        ("lbaddr ilb apply --file=FILE --owner=prod", "gcloud compute addresses delete moving-ip-2"),
        ("lbaddr ilb apply --file=FILE --owner=prod", "lbaddr ilb delete orders"),
        ("kubectl describe --namespace=shop service/cart", "lbaddr ilb delete k8s-shop-cart"),
    ];
    assert_eq!(report.findings.len(), expected.len(), "{report:#?}");
    for (finding, (first, second)) in report.findings.iter().zip(expected) {
        let commands = [&finding.command, &finding.alternative.as_ref().unwrap().command]
            .map(|one| one.as_ref().unwrap());
        assert!(commands[0].starts_with(first) && commands[1].starts_with(second), "{finding:#?}");
    }

    let files = Expected::files(parse("prod"), ["us", "eu"], &[ORDERS.spec()]);
    let report = auditor(&cloud).expected(files).run().await.unwrap();
    let mut commands = report.findings.iter().filter_map(|finding| finding.command.as_ref());
    assert!(commands.any(|command| command.starts_with("lbaddr ilb apply --file=us --file=eu --owner")));
}

#[tokio::test]
async fn an_error_has_the_clouds_as_its_source() {
    let cloud = FakeCloud::new();
    cloud.deny(&parse("demo"), Kind::Address, Verb::READS);
    let error = auditor(&cloud).run().await.unwrap_err();
    let source = std::error::Error::source(&error).unwrap().downcast_ref::<lbaddr::compute::Error>().unwrap();
    assert_eq!(source.kind(), lbaddr::compute::ErrorKind::Denied);
}
