//! What each setting makes in the cloud.

use std::time::Duration;

use lbaddr::{
    compute::{
        BackendService, ConnectionPersistence, EndpointGroup, Firewall, ForwardingRule, HealthCheck,
        HealthCheckType, Kind, LocalityPolicy, Probe, ResourceName, SessionAffinity, Spillover, TrackingMode,
        Update,
    },
    ilb::{Applied, Backends, Error, LogFields, OtherProtocol, Port, Spec},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};
use serde_json::{Value, json};

use crate::{support::*, wish::provisioner};

/// The balancer `db`, on port 80 of one VM unless `keys` say otherwise.
fn file(keys: &str) -> String {
    format!("<<: {{name: db, ports: [80], backends: {{instances: [us-central1-a/vm-1]}}}}\n{keys}")
}

#[track_caller]
pub(crate) fn spec(keys: &str) -> Spec {
    Spec::parse(file(keys).as_bytes()).unwrap().remove(0)
}

pub(crate) async fn try_apply(cloud: &FakeCloud, keys: &str) -> Result<Applied, Error> {
    provisioner(cloud).build().ensure(&spec(keys)).await
}

/// Applies twice, and asserts that the second time writes nothing.
pub(crate) async fn apply(cloud: &FakeCloud, keys: &str) -> Applied {
    let applied = try_apply(cloud, keys).await.unwrap();
    without_writes(cloud, try_apply(cloud, keys)).await.unwrap();
    applied
}

fn service(cloud: &FakeCloud) -> BackendService {
    cloud.all().remove(0)
}

/// The IPv4 firewall rule for traffic.
fn firewall(cloud: &FakeCloud) -> Firewall {
    cloud.all::<Firewall>().into_iter().find(|rule| rule.link.name().as_str().starts_with("db-fw-")).unwrap()
}

/// The ports of the forwarding rule, where none means all, and those that the firewall admits.
fn ports(cloud: &FakeCloud) -> Value {
    let mut ports = [cloud.all::<ForwardingRule>().remove(0).ports, firewall(cloud).allowed.remove(0).ports];
    ports.iter_mut().for_each(|ports| ports.sort());
    json!(ports)
}

#[tokio::test]
async fn the_rule_lists_up_to_five_ports_and_the_firewall_admits_what_was_written() {
    for (written, expected) in [
        ("80, 81, 82", json!([["80", "81", "82"], ["80", "81", "82"]])),
        ("80 - 82, 81, 443", json!([["80", "81", "82", "443"], ["80-82", "443"]])),
        ("10000-10299, 10200-10400, 22", json!([[], ["22", "10000-10400"]])),
    ] {
        let cloud = FakeCloud::new();
        apply(&cloud, &format!("ports: [{written}]")).await;
        assert_eq!(ports(&cloud), expected);
    }
}

#[tokio::test]
async fn consecutive_ports_count_as_one_against_the_limit() {
    let cloud = FakeCloud::new();
    let numbers = (65136..=65535).chain([21]).map(Port::tcp);
    let ftp = Spec::builder(parse::<ResourceName>("db"), numbers, Backends::instances([])).build().unwrap();
    provisioner(&cloud).build().ensure(&ftp).await.unwrap();
    assert_eq!(ports(&cloud), json!([[], ["21", "65136-65535"]]));
}

#[tokio::test]
async fn a_regional_managed_group_is_named_by_its_region_or_its_manager() {
    let cloud = FakeCloud::new();
    let mut pool = sample::instance_group("pool");
    pool.link = cloud.region().link(Kind::InstanceGroup, &parse("pool"));
    let pool = cloud.add(pool).unwrap().link;
    apply(&cloud, "backends: {groups: [us-central1/pool]}").await;
    assert_eq!(service(&cloud).backends[0].group, Some(pool));

    let manager =
        "https://www.googleapis.com/compute/v1/projects/demo/regions/us-central1/instanceGroupManagers/pool";
    without_writes(&cloud, try_apply(&cloud, &format!("backends: {{groups: ['{manager}']}}"))).await.unwrap();
    refused(try_apply(&cloud, "backends: {groups: [europe-west1/pool]}").await, &["is not in"]);
}

fn check(cloud: &FakeCloud) -> HealthCheck {
    cloud.all().remove(0)
}

/// The parts that have settings, as the API has them.
pub(crate) fn parts_of(cloud: &FakeCloud) -> Value {
    let mut service = service(cloud);
    // The API spells out these defaults once their policy has been touched.
    service.locality_lb_policy.take_if(|policy| *policy == LocalityPolicy::Rendezvous);
    service.connection_tracking_policy.idle_timeout_sec.take_if(|seconds| *seconds == 600);
    json!({"service": service, "check": check(cloud), "firewall": firewall(cloud)})
}

/// Has every part forget its keys, as if its fields had been set by hand.
fn forget_keys(cloud: &FakeCloud) {
    fn forget<T: Clone>(
        found: &T,
        description: fn(&mut T) -> &mut String,
        update: fn(&T, &T) -> Update,
    ) -> Update {
        let mut wanted = found.clone();
        let mut marker: Value = serde_json::from_str(description(&mut wanted)).unwrap();
        marker.as_object_mut().unwrap().remove("lbaddr/settings");
        *description(&mut wanted) = marker.to_string();
        update(found, &wanted)
    }
    let (service, check) = (service(cloud), check(cloud));
    cloud
        .edit(&service.link, &forget(&service, |s| &mut s.description, Update::replace_backend_service))
        .unwrap();
    cloud.edit(&check.link, &forget(&check, |c| &mut c.description, Update::replace_health_check)).unwrap();
    for rule in cloud.all::<Firewall>() {
        cloud.edit(&rule.link, &forget(&rule, |f| &mut f.description, Update::replace_firewall)).unwrap();
    }
}

const HTTP: &str = "healthCheck: {protocol: HTTP}";
const FAILOVER: &str = "backends: {instances: us-central1-a/vm-1, failover: {instances: us-central1-b/vm-2}}";

/// Each key that is managed only once it is given: the keys that it needs, those with it, its field, and the value.
const OPTIONAL_KEYS: &[(&str, &str, &str, &str)] = &[
    ("", "drainingTimeout: 2m", "/service/connectionDraining/drainingTimeoutSec", "120"),
    ("", "logging: true", "/service/logConfig/enable", "true"),
    ("logging: true", "logging: {sampleRate: 0.1}", "/service/logConfig/sampleRate", "0.1"),
    (
        "logging: true",
        "logging: {optionalFields: all}",
        "/service/logConfig/optionalMode",
        r#""INCLUDE_ALL_OPTIONAL""#,
    ),
    ("logging: true", "logging: {optionalFields: [a.b]}", "/service/logConfig/optionalFields", r#"["a.b"]"#),
    (
        "",
        "connectionTracking: PerSession",
        "/service/connectionTrackingPolicy/trackingMode",
        r#""PER_SESSION""#,
    ),
    (
        "",
        "connectionTracking: {persistOnUnhealthy: Never}",
        "/service/connectionTrackingPolicy/connectionPersistenceOnUnhealthyBackends",
        r#""NEVER_PERSIST""#,
    ),
    ("", "connectionTracking: {idleTimeout: 90}", "/service/connectionTrackingPolicy/idleTimeoutSec", "90"),
    (
        "",
        "zonalAffinity: {ratio: 0.7}",
        "/service/networkPassThroughLbTrafficPolicy/zonalAffinity",
        r#"{"spillover": "ZONAL_AFFINITY_SPILL_CROSS_ZONE", "spilloverRatio": 0.7}"#,
    ),
    (
        HTTP,
        "healthCheck: {protocol: HTTP}\nweighted: true",
        "/service/localityLbPolicy",
        r#""WEIGHTED_GCP_RENDEZVOUS""#,
    ),
    ("", "subsetting: true", "/service/subsetting/policy", r#""CONSISTENT_HASH_SUBSETTING""#),
    (
        FAILOVER,
        "backends: {instances: us-central1-a/vm-1, failover: {instances: us-central1-b/vm-2, ratio: 0.5, \
         dropTrafficIfUnhealthy: true, drain: false}}",
        "/service/failoverPolicy",
        r#"{"failoverRatio": 0.5, "dropTrafficIfUnhealthy": true, "disableConnectionDrainOnFailover": true}"#,
    ),
    (HTTP, "healthCheck: {host: db.internal}", "/check/httpHealthCheck/host", r#""db.internal""#),
    ("", r#"healthCheck: {request: "PING\r\n"}"#, "/check/tcpHealthCheck/request", r#""PING\r\n""#),
    ("", "healthCheck: {response: +PONG}", "/check/tcpHealthCheck/response", r#""+PONG""#),
    ("", "healthCheck: {proxyHeader: true}", "/check/tcpHealthCheck/proxyHeader", r#""PROXY_V1""#),
    (
        "healthCheck: {protocol: GRPC}",
        "healthCheck: {grpcService: db}",
        "/check/grpcHealthCheck/grpcServiceName",
        r#""db""#,
    ),
    ("", "healthCheck: {interval: 1m}", "/check/checkIntervalSec", "60"),
    ("", "healthCheck: {interval: 2s}", "/check/timeoutSec", "2"),
    ("", "healthCheck: {timeout: 1s}", "/check/timeoutSec", "1"),
    ("", "healthCheck: {healthyThreshold: 1}", "/check/healthyThreshold", "1"),
    ("", "healthCheck: {unhealthyThreshold: 3}", "/check/unhealthyThreshold", "3"),
    ("", "healthCheck: {logging: true}", "/check/logConfig/enable", "true"),
    (
        "",
        "targetServiceAccounts: db@demo.example",
        "/firewall/targetServiceAccounts",
        r#"["db@demo.example"]"#,
    ),
];

#[tokio::test]
async fn a_key_is_set_in_place_and_goes_back_to_its_default_when_it_is_taken_out() {
    for (without, with, field, value) in OPTIONAL_KEYS {
        let (cloud, value): (_, Value) = (FakeCloud::new(), serde_json::from_str(value).unwrap());
        apply(&cloud, without).await;
        let (before, changes) = (parts_of(&cloud), changes_by_steps(&cloud).len());
        apply(&cloud, with).await;
        assert_eq!(parts_of(&cloud).pointer(field), Some(&value), "{with}");
        apply(&cloud, without).await;
        assert_eq!(parts_of(&cloud), before, "{with}");
        assert!(
            changes_by_steps(&cloud)[changes..].iter().all(|change| change.verb() == Verb::Update),
            "{with}"
        );

        let new = FakeCloud::new();
        apply(&new, with).await;
        assert_eq!(parts_of(&new).pointer(field), Some(&value), "{with}");
    }
}

#[tokio::test]
async fn a_value_set_by_hand_survives_edits_of_its_neighbours_until_its_key_is_given() {
    for (without, with, field, value) in OPTIONAL_KEYS {
        let (cloud, value): (_, Value) = (FakeCloud::new(), serde_json::from_str(value).unwrap());
        apply(&cloud, with).await;
        forget_keys(&cloud);
        // Another port moves the probe and changes the firewall.
        apply(&cloud, &format!("{without}\nports: 81\nsessionAffinity: ClientIPPortProto")).await;
        assert_eq!(parts_of(&cloud).pointer(field), Some(&value), "{with}");
        if *with != "healthCheck: {interval: 2s}" {
            apply(&cloud, with).await;
            apply(&cloud, without).await;
            assert_ne!(parts_of(&cloud).pointer(field), Some(&value), "{with}");
        }
    }
}

#[tokio::test]
async fn a_key_that_does_not_fit_a_value_set_by_hand_is_refused_before_any_write() {
    let long_sessions = "sessionAffinity: ClientIP\nconnectionTracking: {mode: PerSession, idleTimeout: 1h}";
    for (by_hand, keys, words) in [
        ("subsetting: true", "sessionAffinity: ClientIP", "`subsetting` and `sessionAffinity`"),
        ("zonalAffinity: StayWithinZone", "subsetting: true", "`zonalAffinity`"),
        (
            "connectionTracking: {persistOnUnhealthy: Always}",
            "connectionTracking: PerSession",
            "persistOnUnhealthy",
        ),
        (long_sessions, "", "idleTimeout"),
        ("healthCheck: {interval: 1s}", "healthCheck: {timeout: 2s}", "which is 1s in the cloud"),
    ] {
        let cloud = FakeCloud::new();
        apply(&cloud, by_hand).await;
        forget_keys(&cloud);
        refused(without_writes(&cloud, try_apply(&cloud, &format!("ports: 81\n{keys}"))).await, &[words]);
    }
}

#[tokio::test]
async fn failover_and_draining_set_by_hand_survive_a_change_of_affinity() {
    const BOTH: &str = "backends: {instances: [us-central1-a/vm-1, us-central1-b/vm-2]}";
    let cloud = FakeCloud::new();
    apply(&cloud, BOTH).await;
    let mut by_hand = service(&cloud);
    (by_hand.backends[1].failover, by_hand.connection_draining.draining_timeout_sec) = (true, 77);
    cloud.edit(&by_hand.link, &Update::replace_backend_service(&service(&cloud), &by_hand)).unwrap();
    apply(&cloud, &format!("{BOTH}\nsessionAffinity: ClientIPProto")).await;
    assert_eq!(service(&cloud).session_affinity, Some(SessionAffinity::ClientIpProto));
    assert_eq!(roles(&cloud), ["vm-1", "vm-2"]);
    assert_eq!(service(&cloud).connection_draining.draining_timeout_sec, 77);
}

#[tokio::test]
async fn a_probe_of_any_protocol_is_made_and_one_changed_by_hand_is_mended() {
    let cloud = FakeCloud::new();
    for protocol in ["SSL", "HTTP", "HTTPS", "HTTP2", "GRPC", "GRPC_WITH_TLS", "TCP"] {
        apply(&cloud, &format!("healthCheck: {{protocol: {protocol}}}")).await;
        assert_eq!(
            (check(&cloud).check_type, check(&cloud).effective_port()),
            (Some(protocol.into()), Some(80))
        );
    }
    let (before, mut by_hand, mut probe) = (parts_of(&cloud), check(&cloud), Probe::default());
    probe.response = Some("ok".into());
    by_hand.set_probe(HealthCheckType::Https, probe);
    cloud.edit(&by_hand.link, &Update::replace_health_check(&check(&cloud), &by_hand)).unwrap();
    apply(&cloud, "").await;
    assert_eq!(parts_of(&cloud), before);
}

/// The primary VMs, and those for failover.
fn roles(cloud: &FakeCloud) -> [String; 2] {
    [false, true].map(|failover| {
        let groups = service(cloud).backends.into_iter().filter(|backend| backend.failover == failover);
        let vms = groups.flat_map(|backend| cloud.endpoints(&backend.group.unwrap()));
        let mut vms: Vec<_> = vms.map(|vm| vm.instance.to_string()).collect();
        vms.sort();
        vms.join(" ")
    })
}

#[tokio::test]
async fn vms_swap_roles_in_one_write_even_within_a_zone() {
    let cloud = FakeCloud::new();
    cloud.add(sample::vm("us-central1-a/vm-4", None)).unwrap();
    let pair = |one, other| {
        format!("backends: {{instances: us-central1-{one}, failover: {{instances: us-central1-{other}}}}}")
    };
    for other in ["b/vm-2", "a/vm-4"] {
        apply(&cloud, &pair("a/vm-1", other)).await;
        assert_eq!(roles(&cloud), ["vm-1", &other[2..]]);
        let changes = changes_by_steps(&cloud).len();
        apply(&cloud, &pair(other, "a/vm-1")).await;
        assert_eq!(
            (roles(&cloud), changes_by_steps(&cloud).len() - changes),
            ([other[2..].into(), "vm-1".into()], 1)
        );
    }
    apply(&cloud, "backends: {instances: [us-central1-a/vm-1, us-central1-a/vm-4]}").await;
    assert_eq!((roles(&cloud), cloud.all::<EndpointGroup>().len()), (["vm-1 vm-4".into(), String::new()], 1));
}

#[tokio::test]
async fn updating_only_the_backends_keeps_those_for_failover() {
    let cloud = FakeCloud::new();
    apply(&cloud, FAILOVER).await;
    for (vm, expected) in [("us-central1-c/vm-3", ["vm-3", "vm-2"]), ("us-central1-b/vm-2", ["vm-2", ""])] {
        provisioner(&cloud)
            .build()
            .update_backends(spec("").id(), &Backends::instances([parse(vm)]))
            .await
            .unwrap();
        assert_eq!(roles(&cloud), expected);
    }
}

#[tokio::test]
async fn groups_fail_over_to_groups_of_their_kind() {
    let cloud = FakeCloud::new();
    let [_, standby] = ["main", "standby"].map(|name| cloud.add(sample::instance_group(name)).unwrap().link);
    apply(&cloud, "backends: {groups: us-central1-a/main, failover: {groups: us-central1-a/standby}}").await;
    let failover = service(&cloud).backends.into_iter().filter(|backend| backend.failover);
    assert_eq!(failover.flat_map(|backend| backend.group).collect::<Vec<_>>(), [standby]);
    let mixed = "backends: {groups: us-central1-a/main, failover: {instances: us-central1-a/vm-1}}";
    refused(without_writes(&cloud, try_apply(&cloud, mixed)).await, &["cannot be mixed"]);
}

#[tokio::test]
async fn subsetting_lifts_the_limit_of_vms_in_the_same_edit_and_back() {
    let cloud = FakeCloud::new();
    let vms: Vec<_> = (0..800).map(|index| format!("us-central1-a/node-{index}")).collect();
    vms.iter().for_each(|vm| drop(cloud.add(sample::vm(vm, None)).unwrap()));
    let keys = |vms: &[String], subsetting| {
        format!("backends: {{instances: [{}]}}\nsubsetting: {subsetting}", vms.join(", "))
    };
    refused(
        Spec::parse(file(&keys(&vms[..251], false)).as_bytes()),
        &["the limit is 250, or 2000 with `subsetting`"],
    );
    for (vms, subsetting) in [(&vms[..200], false), (&vms[..], true), (&vms[550..], false)] {
        apply(&cloud, &keys(vms, subsetting)).await;
        assert_eq!(roles(&cloud)[0].split(' ').count(), vms.len());
    }
}

#[tokio::test]
async fn sources_by_tag_or_account_admit_nobody_else() {
    let cloud = FakeCloud::new();
    for (keys, expected) in [
        ("sourceTags: web\ntargetTags: db", json!([[], ["web"], []])),
        (
            "sourceServiceAccounts: web@demo.example\ntargetServiceAccounts: db@demo.example",
            json!([[], [], ["web@demo.example"]]),
        ),
        ("sourceTags: web\nsourceRanges: 10.0.0.0/8", json!([["10.0.0.0/8"], ["web"], []])),
    ] {
        apply(&cloud, keys).await;
        let rule = firewall(&cloud);
        assert_eq!(json!([rule.source_ranges, rule.source_tags, rule.source_service_accounts]), expected);
    }
}

#[test]
fn every_key_means_what_its_setter_does_however_it_is_typed() {
    let (seconds, half) = (Duration::from_secs, parse("0.5"));
    let db = Spec::builder(
        parse::<ResourceName>("db"),
        [Port::tcp(80)],
        Backends::instances([parse("us-central1-a/vm-1")]),
    );
    let probed = db
        .clone()
        .health_check_protocol(HealthCheckType::Https)
        .health_check_host("db")
        .health_check_response("ok");
    let timed = db.clone().health_check_interval(seconds(90)).health_check_timeout(seconds(30));
    let tracked =
        db.clone().tracking_mode(TrackingMode::PerSession).persist_on_unhealthy(ConnectionPersistence::Never);
    let standby =
        db.clone().failover(Backends::instances([parse("us-central1-b/vm-2")])).failover_ratio(half);
    for (keys, built) in [
        (
            "allProtocols: yes\notherProtocols: esp",
            db.clone().all_protocols(true).other_protocol(OtherProtocol::Esp),
        ),
        (
            "serviceLabel: pg\nsharedAddress: 'true'",
            db.clone().service_label(parse("pg")).shared_address(true),
        ),
        (
            "healthCheck: {protocol: https, host: ' db', response: ok, proxyHeader: yes}\nweighted: 'True'",
            probed.health_check_proxy_header(true).weighted(true),
        ),
        (
            "healthCheck: {interval: 1m 30s, timeout: 30, healthyThreshold: '1', unhealthyThreshold: 3}",
            timed.healthy_threshold(1).unhealthy_threshold(3),
        ),
        (
            "healthCheck: {request: ' a', logging: on}",
            db.clone().health_check_request(" a").health_check_logging(true),
        ),
        (
            "healthCheck: {grpcService: db}\nsubsetting: true",
            db.clone().health_check_grpc_service("db").subsetting(true),
        ),
        (
            "connectionTracking: {mode: PER_SESSION, persistOnUnhealthy: never, idleTimeout: 16H}\nsessionAffinity: CLIENT_IP_PROTO",
            tracked.idle_timeout(seconds(57_600)).session_affinity(SessionAffinity::ClientIpProto),
        ),
        (
            "zonalAffinity: {mode: spill-cross-zone, ratio: '.5'}",
            db.clone().zonal_affinity(Spillover::SpillCrossZone).zonal_spillover_ratio(half),
        ),
        (
            "logging: {enabled: no, sampleRate: '0.5', optionalFields: All}",
            db.clone().logging(false).log_sample_rate(half).log_fields(LogFields::All),
        ),
        (
            "drainingTimeout: '2 min'\nsourceTags: web",
            db.clone().draining_timeout(seconds(120)).source_tag(parse("web")),
        ),
        (
            "sourceServiceAccounts: a@b\ntargetServiceAccounts: c@d",
            db.clone().source_service_account(parse("a@b")).target_service_account(parse("c@d")),
        ),
        (
            "backends: {instances: us-central1-a/vm-1, failover: {instances: us-central1-b/vm-2, ratio: 0.5, dropTrafficIfUnhealthy: true, drain: false}}",
            standby.drop_traffic_if_unhealthy(true).drain_on_failover(false),
        ),
    ] {
        assert_eq!(spec(keys), built.build().unwrap(), "{keys}");
    }
}

#[test]
fn what_the_api_would_refuse_is_a_mistake_of_its_line() {
    for (keys, line, words) in [
        ("healthCheck:\n  interval: 2s\n  timeout: 3s", 4, "timeout: 3s is above the interval, which is 2s"),
        ("healthCheck: {timeout: 6}", 2, "above the interval, which is 5s"),
        ("healthCheck: {interval: 1500ms}", 2, "whole seconds, from 1 to 300"),
        ("healthCheck:\n  protocol: TCP\n  path: /", 4, "path: a probe of protocol TCP cannot have it"),
        ("healthCheck: {path: /, request: a}", 2, "request: a probe of protocol HTTP"),
        ("healthCheck: {protocol: GRPC, proxyHeader: true}", 2, "proxyHeader: a probe of protocol GRPC"),
        ("healthCheck: {response: é}", 2, "ASCII"),
        ("healthCheck: {healthyThreshold: 11}", 2, "from 1 to 10"),
        ("drainingTimeout: 61m", 2, "from 0 to 3600"),
        ("logging: {sampleRate: 10}", 2, "from 0 to 1"),
        ("logging: {optionalFields: [all, a]}", 2, "write `all`, or fields"),
        ("targetTags: db\nsourceServiceAccounts: a@b", 3, "cannot mix service accounts with `targetTags`"),
        ("sourceTags: web\ntargetServiceAccounts: a@b", 3, "cannot mix service accounts with `sourceTags`"),
        (
            "connectionTracking: {mode: PerSession, persistOnUnhealthy: Always}",
            2,
            "needs the mode PerConnection",
        ),
        ("connectionTracking: {mode: PerSession, idleTimeout: 11m}", 2, "`sessionAffinity` of ClientIP"),
        ("connectionTracking: {idleTimeout: 59}", 2, "from 60"),
        ("zonalAffinity: {mode: StayWithinZone, ratio: 0.5}", 2, "only for the mode SpillCrossZone"),
        ("zonalAffinity: StayWithinZone\nsubsetting: true", 3, "`zonalAffinity`"),
        ("sessionAffinity: ClientIP\nsubsetting: true", 3, "`sessionAffinity`"),
        ("ports: [53, 53/udp]\nsharedAddress: false", 3, "set `allProtocols: true`"),
        ("ports: [53, 53/udp]\nserviceLabel: dns", 3, "or `sharedAddress: true`"),
        ("allProtocols: false\notherProtocols: icmp", 3, "they need `allProtocols`"),
        ("weighted: true", 2, "must be HTTP"),
        ("backends:\n  instances: us-central1-a/a\n  failover: {ratio: 0.5}", 4, "to fail over to"),
        ("backends: {instances: [], failover: {instances: us-central1-a/a}}", 2, "at least one primary"),
        (
            "backends: {instances: us-central1-a/a, failover: {instances: us-central1-a/a}}",
            2,
            "primary backend too",
        ),
    ] {
        assert_eq!(refused(Spec::parse(file(keys).as_bytes()), &[words]).line(), Some(line), "{keys}");
    }
}
