//! The refusals of balancer resources, beyond the conformance suite.

use lbaddr::compute::{
    Backend, BackendService, ComputeService, Endpoint, ErrorKind::*, HealthState, Kind, Link,
    SubsettingPolicy, Update,
};
use lbaddr_fakes::{FakeCloud, Quirk, sample};
use serde_json::{Value, json};

use crate::support::{REGION, Rest, fails, in_project, refuses};

const INVALID: &str = "sync 400 invalid";

fn members(vms: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Endpoint> {
    vms.into_iter().map(|vm| Endpoint::new(vm.as_ref().parse().unwrap())).collect()
}

fn service_on(cloud: &FakeCloud, groups: &[&Link]) -> lbaddr::compute::Result<BackendService> {
    cloud.add(sample::health_check("check")).ok();
    let mut service = sample::backend_service("service", "check");
    service.backends = groups.iter().map(|group| Backend::new((*group).clone())).collect();
    cloud.add(service)
}

#[tokio::test]
async fn a_rule_is_refused_for_its_ports_protocol_tier_and_network() {
    let rest = Rest::start().await;
    rest.cloud.add_rule("first", None).unwrap();
    rest.cloud.add(sample::network("other")).unwrap();
    rest.cloud.add(sample::subnet("other", "other", "10.9.0.0/24")).unwrap();
    rest.cloud.add(sample::internal_address("vip", Some("10.128.0.50"))).unwrap();
    rest.cloud.set_quirk(Quirk::StandardTierByDefault, true);
    let valid = json!({
        "name": "web", "loadBalancingScheme": "INTERNAL", "networkTier": "PREMIUM", "ports": ["80", "443"],
        "IPAddress": "vip", "backendService": "regions/us-central1/backendServices/sample",
    });
    let subnet = |name| format!("regions/us-central1/subnetworks/{name}");
    let changes = [
        ("ports", json!({ "allPorts": true })),
        ("ports", json!({ "ports": [] })),
        ("ports", json!({ "ports": ["0"] })),
        ("ports", json!({ "ports": ["65536"] })),
        ("ports", json!({ "ports": ["80", "70-90"] })),
        ("allPorts", json!({ "IPProtocol": "L3_DEFAULT" })),
        ("backendService", json!({ "IPProtocol": "L3_DEFAULT", "ports": null, "allPorts": true })),
        ("backendService", json!({ "backendService": "regions/europe-west1/backendServices/sample" })),
        ("networkTier", json!({ "networkTier": null })),
        ("ipVersion", json!({ "ipVersion": "IPV6" })),
        ("IPAddress", json!({ "IPAddress": "10.9.0.5", "subnetwork": subnet("default") })),
        ("network", json!({ "IPAddress": null, "subnetwork": subnet("other") })),
        ("subnetwork", json!({ "network": "global/networks/other" })),
    ];
    refuses(&rest, &format!("POST {REGION}/forwardingRules"), valid, &changes).await;
    let rule = rest.get(&format!("{REGION}/forwardingRules/web")).await;
    assert_eq!((&rule["IPAddress"], &rule["ports"]), (&json!("10.128.0.50"), &json!(["443", "80"])));

    let fixed = [
        ("ports", json!({ "ports": ["81"] })),
        ("IPAddress", json!({ "IPAddress": "10.128.0.51" })),
        ("description", json!({ "description": "new" })),
        ("name", json!({ "name": "other" })),
    ];
    let patch = json!({ "allowGlobalAccess": true, "ports": ["80", "443"] });
    refuses(&rest, &format!("PATCH {REGION}/forwardingRules/web"), patch, &fixed).await;
}

#[tokio::test]
async fn a_backend_service_is_refused_for_its_backends_and_its_fixed_fields() {
    let rest = Rest::start().await;
    let group = rest.cloud.add(sample::endpoint_group("group")).unwrap().link;
    let vms = rest.cloud.add(sample::instance_group("vms")).unwrap().link;
    rest.cloud.add(sample::network("other")).unwrap();
    rest.cloud.add(sample::health_check("check")).unwrap();
    rest.cloud.set_quirk(Quirk::RefuseUdpDraining, true);
    let (backend, check) = (Backend::new(group.clone()), "regions/us-central1/healthChecks/check");
    let valid = json!({ "name": "web", "loadBalancingScheme": "INTERNAL", "healthChecks": [check], "backends": [backend] });
    let changes = [
        ("healthChecks", json!({ "healthChecks": [check, check] })),
        ("balancingMode", json!({ "backends": [{ "group": group, "balancingMode": "UTILIZATION" }] })),
        ("group", json!({ "backends": [{ "group": "group" }] })),
        ("group", json!({ "backends": [backend, backend] })),
        ("group", json!({ "backends": [backend, Backend::new(vms)] })),
        ("group", json!({ "network": "global/networks/other" })),
        (
            "drainingTimeoutSec",
            json!({ "protocol": "UDP", "connectionDraining": { "drainingTimeoutSec": 30 } }),
        ),
    ];
    refuses(&rest, &format!("POST {REGION}/backendServices"), valid, &changes).await;

    rest.cloud.add(sample::forwarding_rule("web", "web", None)).unwrap();
    let path = format!("{REGION}/backendServices/web");
    let mut put = json!({ "healthChecks": [check] });
    assert_eq!(rest.outcome(&format!("PUT {path}"), put.clone()).await, "sync 412 conditionNotMet");
    put["fingerprint"] = rest.get(&path).await["fingerprint"].take();
    let fixed = [
        ("protocol", json!({ "protocol": "UDP" })),
        ("protocol", json!({ "protocol": "UNSPECIFIED" })),
        ("loadBalancingScheme", json!({ "loadBalancingScheme": "EXTERNAL" })),
        ("network", json!({ "network": "global/networks/other" })),
    ];
    refuses(&rest, &format!("PUT {path}"), put, &fixed).await;
    let service = rest.get(&path).await;
    assert_eq!(
        (&service["backends"], &service["timeoutSec"]),
        (&Value::Null, &json!(30)),
        "PUT drops backends"
    );

    rest.cloud.set_quirk(Quirk::WidenProtocolInPlace, true);
    let widen = json!({ "protocol": "UNSPECIFIED", "fingerprint": service["fingerprint"] });
    assert_eq!(rest.outcome(&format!("PATCH {path}"), widen).await, "done");
    let every_protocol = json!({
        "name": "all", "loadBalancingScheme": "INTERNAL", "IPProtocol": "L3_DEFAULT", "allPorts": true,
        "ipVersion": "IPV6", "subnetwork": sample::subnet_link("default"), "backendService": service["selfLink"],
    });
    assert_eq!(rest.outcome(&format!("POST {REGION}/forwardingRules"), every_protocol.clone()).await, "done");
    for (on, outcome) in [(true, INVALID), (false, "done")] {
        rest.cloud.remove(&sample::link(Kind::ForwardingRule, "all")).ok();
        rest.cloud.set_quirk(Quirk::RefuseL3DefaultOnIpv6, on);
        assert_eq!(
            rest.outcome(&format!("POST {REGION}/forwardingRules"), every_protocol.clone()).await,
            outcome
        );
    }
    assert_eq!(
        rest.get(&format!("{REGION}/forwardingRules/all")).await["IPAddress"],
        "fd20:0:0:1:0:2:0:0/96"
    );
}

#[tokio::test]
async fn health_checks_and_firewalls_are_checked_and_get_their_defaults() {
    let rest = Rest::start().await;
    let changes = [
        ("type", json!({ "type": null })),
        ("tcpHealthCheck", json!({ "tcpHealthCheck": {} })),
        ("timeoutSec", json!({ "timeoutSec": 6 })),
        ("port", json!({ "httpHealthCheck": { "port": 0 } })),
        ("requestPath", json!({ "httpHealthCheck": { "requestPath": "healthz" } })),
    ];
    let valid = json!({ "name": "web", "type": "HTTP", "httpHealthCheck": { "port": 8080, "host": "kept" } });
    refuses(&rest, &format!("POST {REGION}/healthChecks"), valid, &changes).await;
    let check = rest
        .get(&format!("{REGION}/healthChecks/web?fields=httpHealthCheck,timeoutSec,healthyThreshold"))
        .await;
    let probe = json!({ "port": 8080, "host": "kept", "requestPath": "/", "proxyHeader": "NONE" });
    assert_eq!(check, json!({ "httpHealthCheck": probe, "timeoutSec": 5, "healthyThreshold": 2 }));

    let changes = [
        ("allowed", json!({ "allowed": [] })),
        ("ports", json!({ "allowed": [{ "IPProtocol": "icmp", "ports": ["1"] }] })),
        ("IPProtocol", json!({ "allowed": [{ "IPProtocol": "http" }] })),
        ("sourceRanges", json!({ "sourceRanges": ["10.0.0.0/33"] })),
        ("destinationRanges", json!({ "sourceRanges": ["10.0.0.0/8"], "destinationRanges": ["fd20::/96"] })),
        ("targetTags", json!({ "targetTags": ["Web"] })),
    ];
    refuses(
        &rest,
        "POST demo/global/firewalls",
        json!({ "name": "web", "allowed": [{ "IPProtocol": "tcp" }] }),
        &changes,
    )
    .await;
    let firewall = rest.get("demo/global/firewalls/web?fields=direction,priority,sourceRanges").await;
    assert_eq!(firewall, json!({ "direction": "INGRESS", "priority": 1000, "sourceRanges": ["0.0.0.0/0"] }));
    assert_eq!(
        rest.outcome("PATCH demo/global/firewalls/web", json!({ "direction": "EGRESS" })).await,
        INVALID
    );

    let mut in_service_project = sample::firewall("shared-vpc");
    in_service_project.link = in_project("service", &in_service_project.link);
    fails(rest.cloud.add(in_service_project), Invalid, "project of its network");
}

#[test]
fn an_endpoint_is_a_vm_in_the_zone_and_subnet_of_its_group() {
    let cloud = FakeCloud::new();
    cloud.add(sample::subnet("other", "default", "10.9.0.0/24")).unwrap();
    let mut stranger = sample::vm("stranger", None);
    stranger.network_interfaces[0].subnetwork = Some(sample::subnet_link("other"));
    cloud.add(stranger).unwrap();
    let group = cloud.add(sample::endpoint_group("group")).unwrap().link;

    fails(
        cloud.edit(&group, &Update::attach(members(["vm-1", "vm-2"]))),
        NotFound,
        "us-central1-a/instances/vm-2",
    );
    fails(cloud.edit(&group, &Update::attach(members(["stranger"]))), Invalid, "subnetwork");
    fails(cloud.edit(&group, &Update::attach(members(["vm-1"; 501]))), Invalid, "500");
    fails(cloud.edit(&group, &Update::detach(members(["vm-1"]))), Invalid, "not in the group");
    cloud.edit(&group, &Update::attach(members(["vm-1"]))).unwrap();
    assert_eq!(cloud.endpoints(&group), members(["vm-1"]));
    cloud.remove(&sample::link(Kind::Instance, "vm-1")).unwrap();
    assert_eq!(cloud.endpoints(&group), []);
}

#[test]
fn a_backend_service_takes_250_vms_or_with_subsetting_2000() {
    let cloud = FakeCloud::new();
    let vms: Vec<String> = (0..2000).map(|index| format!("node-{index}")).collect();
    vms.iter().for_each(|vm| drop(cloud.add(sample::vm(vm, None)).unwrap()));
    let [large, small] = ["large", "small"].map(|name| cloud.add(sample::endpoint_group(name)).unwrap().link);
    cloud.edit(&large, &Update::attach(members(&vms[..250]))).unwrap();
    cloud.edit(&small, &Update::attach(members(["vm-1"]))).unwrap();

    fails(service_on(&cloud, &[&large, &small]), Invalid, "250");
    let found = service_on(&cloud, &[&large]).unwrap();
    fails(cloud.edit(&large, &Update::attach(members(["vm-1"]))), Invalid, "250");

    let mut subset = found.clone();
    subset.subsetting.policy = SubsettingPolicy::ConsistentHash;
    cloud.edit(&found.link, &Update::replace_backend_service(&found, &subset)).unwrap();
    vms[250..].chunks(500).for_each(|vms| cloud.edit(&large, &Update::attach(members(vms))).unwrap());
    fails(cloud.edit(&large, &Update::attach(members(["vm-1"]))), Invalid, "2000");
}

#[tokio::test]
async fn health_is_reported_for_the_vms_of_a_backend() {
    let cloud = FakeCloud::new();
    let [group, idle] = ["vms", "idle"].map(|name| cloud.add(sample::instance_group(name)).unwrap().link);
    let vm = sample::link(Kind::Instance, "vm-1");
    cloud.add_to_instance_group(&group, &vm).unwrap();
    fails(
        cloud.add_to_instance_group(&group, &sample::link(Kind::Instance, "us-central1-b/vm-2")),
        Invalid,
        "",
    );
    let service = service_on(&cloud, &[&group]).unwrap().link;

    for (healthy, state) in [(false, HealthState::Unhealthy), (true, HealthState::Healthy)] {
        cloud.set_healthy(&vm, healthy);
        let [health] = cloud.backend_health(&service, &group).await.unwrap().try_into().unwrap();
        assert_eq!((health.instance, health.health_state), (Some(vm.clone()), Some(state)));
    }
    fails(cloud.backend_health(&service, &idle).await, Invalid, "not a backend");
}
