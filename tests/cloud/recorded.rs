//! What recordings of the real API show, and what it may do where they are silent.

use lbaddr::{
    compute::{BackendService, ErrorKind, Firewall, Kind, Link, Ratio, Resource},
    diagnosis::{Hop, State},
    ilb::{Error, Port, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Quirk, sample};

use crate::{
    diagnosis_support::*,
    ilb_settings::{apply, spec, try_apply},
    support::*,
    wish::provisioner,
};

const TWO_ROLES: &str = "backends: {instances: us-central1-a/vm-1, failover: {instances: us-central1-b/vm-2";

fn cloud_with(quirk: Quirk) -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.set_quirk(quirk, true);
    cloud
}

fn service(cloud: &FakeCloud) -> BackendService {
    cloud.all().remove(0)
}

#[tokio::test]
async fn a_key_that_is_taken_out_is_reset_once_on_a_cloud_whose_put_keeps_every_policy() {
    let cloud = cloud_with(Quirk::PutKeepsEveryPolicy);
    for keys in [
        "subsetting: true",
        "logging: {sampleRate: 0.5}",
        "zonalAffinity: {mode: SpillCrossZone, ratio: 0.5}",
        "connectionTracking: {persistOnUnhealthy: Never, idleTimeout: 60}",
        "weighted: true\nhealthCheck: {path: /}",
        "drainingTimeout: 0",
        &format!("{TWO_ROLES}, ratio: 0.5, dropTrafficIfUnhealthy: true, drain: false}}}}"),
    ] {
        apply(&cloud, keys).await;
        apply(&cloud, "").await;
    }
}

#[tokio::test]
async fn a_balancer_is_made_edited_and_deleted_on_a_cloud_that_refuses_filters() {
    let cloud = cloud_with(Quirk::RefuseFilters);
    let before = cloud.all::<Resource>();
    apply(&cloud, "").await;
    apply(&cloud, "ports: [80, 443]").await;
    provisioner(&cloud).build().delete(spec("").id(), Retention::Delete).await.unwrap();
    assert_eq!(cloud.all::<Resource>(), before);
}

#[tokio::test]
async fn a_failover_policy_needs_no_failover_backend() {
    let cloud = FakeCloud::new();
    apply(&cloud, "").await;
    edit_service(&cloud, &service(&cloud).link, |service| {
        service.failover_policy.drop_traffic_if_unhealthy = true
    });
    without_writes(&cloud, try_apply(&cloud, "")).await.unwrap();

    let cloud = FakeCloud::new();
    apply(&cloud, "backends: {instances: us-central1-a/vm-1, failover: {dropTrafficIfUnhealthy: true}}")
        .await;
    assert!(service(&cloud).failover_policy.drop_traffic_if_unhealthy);
}

#[tokio::test]
async fn a_log_rate_of_zero_logs_nothing_however_the_cloud_reads_it() {
    const KEYS: &str = "logging: {sampleRate: 0}";
    let cloud = cloud_with(Quirk::ZeroLogRateReadsAsOne);
    apply(&cloud, "logging: true").await;
    apply(&cloud, KEYS).await;
    assert!(!service(&cloud).log_config.enable);

    // As version 0.1.1 left it.
    let cloud = FakeCloud::new();
    apply(&cloud, "logging: {sampleRate: 0.5}").await;
    edit_service(&cloud, &service(&cloud).link, |service| service.log_config.sample_rate = Some(Ratio::ZERO));
    without_writes(&cloud, try_apply(&cloud, KEYS)).await.unwrap();
}

#[tokio::test]
async fn a_cloud_that_refuses_no_drain_for_udp_fails_the_edit_and_leaves_the_service_as_it_was() {
    let cloud = cloud_with(Quirk::RefuseUdpNoFailoverDrain);
    apply(&cloud, &format!("ports: [53/udp]\nhealthCheck: {{port: 80}}\n{TWO_ROLES}}}}}")).await;
    let before = service(&cloud);
    let error = try_apply(
        &cloud,
        &format!("ports: [53/udp]\nhealthCheck: {{port: 80}}\n{TWO_ROLES}, drain: false}}}}"),
    )
    .await
    .unwrap_err();
    assert!(matches!(&error, Error::Cloud { cause, .. } if cause.kind() == ErrorKind::Invalid), "{error:?}");
    assert_eq!(service(&cloud), before);
}

#[tokio::test]
async fn a_health_check_that_was_given_the_serving_port_by_hand_gets_its_port_back() {
    let cloud = FakeCloud::new();
    apply(&cloud, "").await;
    let check = cloud.all::<lbaddr::compute::HealthCheck>().remove(0);
    let patch =
        serde_json::json!({ "tcpHealthCheck": { "port": null, "portSpecification": "USE_SERVING_PORT" } });
    cloud.write_json("PATCH", &check.link.to_string(), &patch).unwrap();
    apply(&cloud, "healthCheck: {port: 8080}").await;
    assert_eq!(cloud.all::<lbaddr::compute::HealthCheck>()[0].effective_port(), Some(8080));
}

#[tokio::test]
async fn probes_need_only_the_range_that_they_come_from() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let probes = sample::link(Kind::Firewall, "legacy-probes");
    for (range, cause) in [("35.191.0.0/16", None), ("130.211.0.0/22", Some(Hop::Probes))] {
        edit_firewall(&cloud, &probes, |rule| rule.source_ranges = vec![parse(range)]);
        assert_eq!(diagnose(&cloud, &about("legacy")).await.cause.map(|cause| cause.hop), cause);
    }
}

#[tokio::test]
async fn status_says_that_a_backend_answers_its_own_connection() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    cloud.add(denial("everyone", "10.0.0.0/8", 0)).unwrap();
    let question = about("legacy").client(ip("10.128.0.4")).port(Port::tcp(80));
    let path = diagnose(&cloud, &question).await.paths.remove(0);
    assert_eq!(path.reaches, [vm("us-central1-c/vm-3")]);
    assert_eq!(path.hops.last().map(|last| (last.hop, last.state)), Some((Hop::Clients, State::Warning)));
}

/// Adds a stranger's load balancer, none of whose parts can be parsed.
fn add_unreadable_stranger(cloud: &FakeCloud) {
    let before: Vec<Link> = cloud.all::<Resource>().iter().map(|each| each.link().clone()).collect();
    add_legacy(cloud);
    for part in cloud.all::<Resource>().iter().filter(|each| !before.contains(each.link())) {
        cloud.set_unreadable(part.link(), true);
    }
}

#[tokio::test]
async fn a_strangers_resource_that_does_not_parse_stops_no_create_alone_or_in_a_batch() {
    let cloud = cloud_with(Quirk::IgnoreFilters);
    add_unreadable_stranger(&cloud);
    apply(&cloud, "").await;
    let batch: Vec<Spec> = (0..17).map(|index| spec(&format!("name: db-{index}"))).collect();
    for applied in provisioner(&cloud).build().ensure_all(&batch).await {
        applied.unwrap();
    }
}

#[tokio::test]
async fn what_does_not_parse_stops_the_work_that_must_see_it_and_is_named() {
    let cloud = FakeCloud::new();
    apply(&cloud, "").await;
    let vm = vm("us-central1-b/vm-2");
    for (link, keys) in [
        (cloud.all::<Firewall>().remove(0).link, ""),
        (service(&cloud).link, ""),
        (vm, "backends: {instances: us-central1-b/vm-2}"),
    ] {
        cloud.set_unreadable(&link, true);
        refused(
            without_writes(&cloud, try_apply(&cloud, keys)).await,
            &[link.name().as_str(), "cannot read"],
        );
        cloud.set_unreadable(&link, false);
    }

    // It might share the backend service of the rule that is adopted.
    add_legacy(&cloud);
    cloud.set_unreadable(&cloud.add_rule("odd", None).unwrap().link, true);
    let adopt = try_apply(&cloud, "name: heir\nadopt: legacy\nbackends: {groups: us-central1-c/legacy}");
    refused(without_writes(&cloud, adopt).await, &["forwardingRules/odd"]);
}

#[tokio::test]
async fn an_edit_of_a_firewall_rule_keeps_what_was_set_by_hand_and_has_no_key() {
    let cloud = FakeCloud::new();
    apply(&cloud, "sourceRanges: [10.0.0.0/8]").await;
    let by_hand = serde_json::json!({ "priority": 500, "novel": { "deep": 1 } });
    for rule in cloud.all::<Firewall>() {
        cloud.write_json("PATCH", &rule.link.to_string(), &by_hand).unwrap();
    }
    let edited = cloud.all::<Firewall>();
    apply(&cloud, "sourceRanges: [10.0.0.0/8, 192.168.0.0/16]\nports: [8080]\nhealthCheck: {port: 81}").await;
    for before in edited {
        let after: Firewall = cloud.find(&before.link).unwrap();
        assert_eq!((after.priority, after.other), (Some(500), before.other));
    }
}
