//! What a Service is given, and when it gives it back.

use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use lbaddr::{
    cluster::{Effect, ErrorKind, ServiceRanges, Services},
    range::RepairReport,
    store::Store,
};
use serde_json::json;

use crate::{plane::*, support::range};

#[tokio::test(start_paused = true)]
async fn each_type_takes_what_it_needs() {
    for (spec, families, values) in [
        (json!({}), json!(["IPv4"]), 1),
        (json!({"ipFamilies": ["IPv6"]}), json!(["IPv6"]), 1),
        (json!({"clusterIP": "fd00::5", "ipFamilyPolicy": "RequireDualStack"}), json!(["IPv6", "IPv4"]), 2),
        (json!({"clusterIP": "None", "selector": {"app": "a"}}), json!(["IPv4"]), 0),
        (json!({"clusterIP": "None", "ports": []}), json!(["IPv4", "IPv6"]), 0),
        (json!({"type": "ExternalName", "externalName": "db.example."}), json!(null), 0),
        (json!({"type": "NodePort", "externalTrafficPolicy": "Local"}), json!(["IPv4"]), 2),
        (json!({"type": "LoadBalancer", "allocateLoadBalancerNodePorts": false}), json!(["IPv4"]), 1),
        (json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}), json!(["IPv4"]), 3),
    ] {
        let plane = Plane::new().await;
        let created = plane.create(service("a", spec.clone())).await.unwrap().object;
        assert_eq!(
            (&json!(created)["spec"]["ipFamilies"], values_of(&created).len()),
            (&families, values),
            "{spec}"
        );
        plane.assert_no_duplicate_or_leak().await;
        plane.delete(&name("a")).await.unwrap();
        assert!(plane.allocated().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalid_service_names_its_field_and_writes_nothing() {
    let plane = Plane::with(&["10.0.0.0/28"]).await;
    for (spec, field) in [
        (json!({"ports": []}), "spec.ports"),
        (json!({"ports": [{"port": 80, "targetPort": "80"}]}), "spec.ports[0].targetPort"),
        (json!({"ports": [{"port": 80, "name": "a"}, {"port": 81}]}), "spec.ports[1].name"),
        (json!({"ports": entries(&[(80, "TCP", 30001)])}), "spec.ports[0].nodePort"),
        (
            json!({"type": "NodePort", "ports": entries(&[(80, "TCP", 0), (81, "TCP", 70000)])}),
            "spec.ports[1].nodePort",
        ),
        (
            json!({"type": "NodePort", "ports": entries(&[(80, "TCP", 30001), (81, "UDP", 30001)])}),
            "spec.ports[1].nodePort",
        ),
        (json!({"type": "NodePort", "clusterIP": "None"}), "spec.clusterIPs[0]"),
        (json!({"type": "ExternalName"}), "spec.externalName"),
        (json!({"clusterIP": "010.0.0.5"}), "spec.clusterIPs[0]"),
        (json!({"clusterIP": "::ffff:10.0.0.5"}), "spec.clusterIPs[0]"),
        (json!({"clusterIP": "10.0.1.5"}), "spec.clusterIPs"),
        (json!({"ipFamilies": ["IPv6"]}), "spec.ipFamilies[0]"),
        (json!({"ipFamilyPolicy": "RequireDualStack"}), "spec.ipFamilyPolicy"),
        (json!({"healthCheckNodePort": 30001}), "spec.healthCheckNodePort"),
        (json!({"externalIPs": ["127.0.0.1"]}), "spec.externalIPs[0]"),
    ] {
        assert_eq!(fields(plane.create(service("a", spec.clone())).await), [field], "{spec}");
        assert_eq!(plane.link.writes(), 0, "{spec}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_is_all_or_nothing() {
    let plane = Plane::new().await;
    plane.create(node_port_service("first", &[(80, "TCP", 30001)])).await.unwrap();
    let taken =
        plane.create(node_port_service("a", &[(80, "TCP", 0), (81, "TCP", 30001)])).await.unwrap_err();
    assert_eq!(taken.to_string(), "Service default/a: spec.ports[1].nodePort: 30001 is already allocated");

    let ten: Vec<_> = (1..=10).map(|port| (port, "TCP", 0)).collect();
    let full = plane.create(node_port_service("a", &ten)).await.unwrap_err();
    assert!(full.kind() == ErrorKind::Full && full.to_string().contains("spec.ports[9].nodePort"), "{full}");
    assert_eq!(kind(plane.create(greedy("first")).await), ErrorKind::AlreadyExists);
    let mut probed = greedy("a");
    probed.spec.as_mut().unwrap().health_check_node_port = Some(30001);
    assert_eq!(fields(plane.create(probed).await), ["spec.healthCheckNodePort"]);
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn protocols_share_a_node_port_differently_on_create_and_update() {
    let plane = Plane::new().await;
    let create =
        async |name, ports| node_ports(&plane.create(node_port_service(name, ports)).await.unwrap().object);
    let update =
        async |name, ports| node_ports(&plane.update(node_port_service(name, ports)).await.unwrap().object);
    assert_eq!(create("a", &[(53, "TCP", 0), (53, "UDP", 30001)]).await, [30001, 30001]);
    assert_eq!(create("b", &[(53, "TCP", 30002), (53, "UDP", 30003)]).await, [30002, 30003]);
    assert_eq!(update("b", &[(53, "TCP", 30002), (54, "UDP", 30002)]).await, [30002, 30002]);
    let blank = create("c", &[(53, "TCP", 0), (53, "UDP", 0)]).await;
    assert_eq!(blank[0], blank[1]);
    let added = update("c", &[(53, "TCP", 0), (54, "TCP", 0), (54, "UDP", 0)]).await;
    assert!(added[0] == blank[0] && added[1] != added[2]);
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn every_change_of_type_keeps_what_it_can_and_frees_the_rest() {
    let types = [
        json!({"type": "ExternalName", "externalName": "db.example"}),
        json!({"type": "ClusterIP"}),
        json!({"type": "NodePort"}),
        json!({"type": "LoadBalancer"}),
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
    ];
    let counts = [0, 1, 2, 2, 3];
    for (from, to) in (0..5).flat_map(|from| (0..5).map(move |to| (from, to))) {
        let plane = Plane::new().await;
        let before = values_of(&plane.create(service("a", types[from].clone())).await.unwrap().object);
        let updated = plane.update(service("a", types[to].clone())).await.unwrap();
        let after = values_of(&updated.object);
        assert_eq!(
            (after.len(), (&before & &after).len()),
            (counts[to], counts[to].min(counts[from])),
            "{from} {to}"
        );
        assert_eq!(updated.effect == Effect::Unchanged, from == to);
        plane.assert_no_duplicate_or_leak().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_ip_and_the_health_check_port_never_change() {
    let plane = Plane::new().await;
    let spec = |ip, port| json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "clusterIP": ip, "healthCheckNodePort": port});
    plane.create(service("a", spec("10.0.0.1", 30001))).await.unwrap();
    assert_eq!(fields(plane.update(service("a", spec("10.0.0.2", 30001))).await), ["spec.clusterIPs[0]"]);
    assert_eq!(
        fields(plane.update(service("a", spec("10.0.0.1", 30002))).await),
        ["spec.healthCheckNodePort"]
    );
    for (policy, values) in [("RequireDualStack", 2), ("SingleStack", 1)] {
        let held =
            values_of(&plane.update(service("a", json!({"ipFamilyPolicy": policy}))).await.unwrap().object);
        assert!(held.len() == values && held.contains("10.0.0.1"));
        plane.assert_no_duplicate_or_leak().await;
    }
}

#[tokio::test(start_paused = true)]
async fn values_that_an_external_name_only_mentions_are_not_its_own() {
    let plane = Plane::new().await;
    plane.create(node_port_service("holder", &[(80, "TCP", 30001)])).await.unwrap();
    let alias =
        json!({"type": "ExternalName", "externalName": "db", "ports": entries(&[(80, "TCP", 30001)])});
    plane.create(service("a", alias)).await.unwrap();
    assert_eq!(
        fields(plane.update(node_port_service("a", &[(80, "TCP", 30001)])).await),
        ["spec.ports[0].nodePort"]
    );
    plane.delete(&name("a")).await.unwrap();
    let with_ip = json!({"type": "ExternalName", "externalName": "db", "clusterIP": "10.0.1.1"});
    assert_eq!(fields(plane.update(service("holder", with_ip)).await), ["spec.clusterIPs"]);
    plane.assert_no_duplicate_or_leak().await;
}

#[tokio::test(start_paused = true)]
async fn the_status_is_written_apart_and_cleared_with_the_type() {
    let plane = Plane::new().await;
    let status =
        serde_json::from_value(json!({"loadBalancer": {"ingress": [{"ip": "10.128.0.9"}]}})).unwrap();
    let served = Service { status: Some(status), ..service("a", json!({"type": "LoadBalancer"})) };
    let ingress = |service: Service| json!(service)["status"]["loadBalancer"]["ingress"].take();
    assert_eq!(ingress(plane.create(served.clone()).await.unwrap().object), json!(null));

    plane.update_status(Service { spec: None, ..served.clone() }).await.unwrap();
    assert_eq!(
        ingress(plane.update(greedy("a")).await.unwrap().object),
        json!([{"ip": "10.128.0.9", "ipMode": "VIP"}])
    );
    assert_eq!(ingress(plane.update(service("a", json!({}))).await.unwrap().object), json!(null));
    assert_eq!(fields(plane.update_status(served).await), ["status.loadBalancer.ingress"]);
}

#[tokio::test(start_paused = true)]
async fn a_terminating_service_keeps_even_its_health_check_port_through_repairs_until_its_finalizer_goes() {
    let plane = Plane::new().await;
    let held =
        values_of(&plane.create(with_finalizers(greedy("a"), &["example.com/a"])).await.unwrap().object);
    for _ in 0..4 {
        assert!(
            plane
                .repair(Duration::ZERO)
                .await
                .unwrap()
                .iter()
                .all(|(_, report)| *report == RepairReport::default())
        );
        assert_eq!(plane.delete(&name("a")).await.unwrap().effect, Effect::Terminating);
        assert_eq!((held.len(), &plane.allocated().await), (4, &held));
    }
    let added = with_finalizers(greedy("a"), &["example.com/a", "example.com/b"]);
    assert_eq!(fields(plane.update(added).await), ["metadata.finalizers"]);

    assert_eq!(plane.update(greedy("a")).await.unwrap().effect, Effect::Deleted);
    assert!(plane.allocated().await.is_empty() && plane.list(None).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_gives_the_real_answer_and_writes_nothing() {
    let plane = Plane::new().await;
    plane.create(node_port_service("a", &[(80, "TCP", 30001)])).await.unwrap();
    let (dry, _) = (plane.dry_run(), plane.link.calls());
    assert_eq!(values_of(&dry.create(greedy("b")).await.unwrap().object).len(), 4);
    assert_eq!(
        fields(dry.create(node_port_service("b", &[(80, "TCP", 30001)])).await),
        ["spec.ports[0].nodePort"]
    );
    assert_eq!(dry.apply(service("a", json!({}))).await.unwrap().effect, Effect::Updated);
    assert_eq!(dry.delete(&name("a")).await.unwrap().effect, Effect::Deleted);
    assert_eq!(kind(dry.repair(Duration::ZERO).await), ErrorKind::Invalid);
    assert_eq!(plane.link.writes(), 0);
}

#[tokio::test(start_paused = true)]
async fn creates_that_arrive_together_share_their_range_writes() {
    let plane = Plane::new().await;
    let created = join_all(
        (0..10).map(|index| plane.create(node_port_service(&format!("s{index}"), &[(80, "TCP", 0)]))),
    )
    .await;
    assert!(created.iter().all(Result::is_ok));
    assert_eq!(plane.link.calls(), ["put"; 12]);
}

#[tokio::test(start_paused = true)]
async fn lost_ranges_are_rebuilt_from_the_services() {
    let plane = Plane::new().await;
    plane.create(greedy("a")).await.unwrap();
    for by_repair in [true, false] {
        for entry in plane.link.list("/lbaddr/ranges/").await.unwrap() {
            plane.link.delete(&entry.key, entry.version).await.unwrap();
        }
        assert_eq!(kind(plane.create(greedy("b")).await), ErrorKind::NotInitialized);
        assert_eq!(kind(Services::open(plane.link.clone()).await), ErrorKind::NotInitialized);
        if by_repair {
            let reports = plane.repair(Services::DEFAULT_GRACE).await.unwrap();
            assert_eq!(Vec::from_iter(reports.iter().map(|(_, report)| report.restored.len())), [1, 1, 2]);
        } else {
            assert!(plane.initialize().await.unwrap());
        }
        plane.assert_no_duplicate_or_leak().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_family_can_be_added_but_no_range_changed() {
    let plane = Plane::with(&["10.0.0.0/28"]).await;
    plane.apply(greedy("a")).await.unwrap();
    let with = |cidrs| Services::new(plane.link.clone(), ranges(cidrs));
    plane.link.calls();
    assert_eq!(kind(with(&["10.0.0.0/27", "fd00::/124"]).initialize().await), ErrorKind::MismatchedRange);
    assert_eq!(kind(with(&["10.0.0.0/27"]).repair(Duration::ZERO).await), ErrorKind::MismatchedRange);
    assert_eq!((plane.initialize().await, plane.link.writes()), (Ok(false), 0));

    assert_eq!(with(&["10.0.0.0/28", "fd00::/124"]).initialize().await, Ok(true));
    assert_eq!(kind(plane.initialize().await), ErrorKind::MismatchedRange);
    let dual = Services::open(plane.link.clone()).await.unwrap();
    assert_eq!(dual.apply(greedy("a")).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(values_of(&dual.apply(greedy("b")).await.unwrap().object).len(), 4);
}

#[test]
fn unusable_ranges_are_refused() {
    for (cidrs, ports, cause) in [
        (&[][..], "1-9", "is required"),
        (&["1-9"], "1-9", "not a CIDR"),
        (&["10.0.0.0/30"], "1-9", "at least 8 addresses"),
        (&["10.0.0.0/24", "10.1.0.0/24"], "1-9", "a second IPv4 CIDR"),
        (&["10.0.0.0/24"], "0-9", "from 1 to 65535"),
        (&["10.0.0.0/24"], "10.1.0.0/24", "from 1 to 65535"),
    ] {
        let error = ServiceRanges::new(&Vec::from_iter(cidrs.iter().map(|cidr| range(cidr))), range(ports))
            .unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
