//! The load balancers in `examples/`.

use lbaddr::compute::NetworkInterface;
use lbaddr_fakes::sample;
use serde_json::{Value, json};

use crate::{cloud::ServedCloud, google_tools::Gcloud, support::page};

/// Applies each example, on a cloud that has what they name.
fn applied() -> ServedCloud {
    let served = ServedCloud::start();
    let cloud = &served.cloud;
    cloud.add(sample::network("inside")).unwrap();
    let (mut appliance, mut second) = (sample::vm("appliance-1", None), NetworkInterface::default());
    second.subnetwork = Some(cloud.add(sample::subnet("inside", "inside", "10.40.0.0/24")).unwrap().link);
    appliance.network_interfaces.push(second);
    (appliance.can_ip_forward, appliance.tags.items) = (true, vec!["appliance".into()]);
    let group = cloud.add(sample::regional_instance_group("appliances")).unwrap().link;
    cloud.add_to_instance_group(&group, &cloud.add(appliance).unwrap().link).unwrap();
    assert_eq!(apply(&served), [true; 4]);
    served
}

/// Whether each changed anything. None may warn.
fn apply(served: &ServedCloud) -> [bool; 4] {
    ["patroni", "media", "appliance", "dns"].map(|name| {
        let ran = served.lbaddr_with_input("ilb apply -f - -o json", page(&format!("examples/{name}.yaml")));
        assert!(!ran.stderr.contains("warning"), "{ran:#?}");
        ran.json()[0]["changed"] == true
    })
}

#[test]
fn each_example_applies_and_a_second_apply_writes_nothing() {
    let served = applied();
    served.cloud.clear_calls();
    assert_eq!((apply(&served), served.cloud.writes().len()), ([false; 4], 0));
    assert!(
        served.lbaddr("ilb status postgres").ok().contains("pg.postgres.il4.us-central1.lb.demo.internal")
    );
}

/// Whether `found` has all that `expected` does. A list's items may be in any order.
fn has(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, expected)| has(&found[key], expected)),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len()
                && expected.iter().all(|expected| found.iter().any(|found| has(found, expected)))
        }
        _ => found == expected,
    }
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn gcloud_describes_what_each_example_asks_for() {
    let served = applied();
    let gcloud = Gcloud::new(&served);
    gcloud.compute("routes create egress --network inside --destination-range 0.0.0.0/0 --next-hop-ilb appliance --next-hop-ilb-region us-central1").ok();
    served.lbaddr("ilb delete appliance").fails(1, &["route egress"]);

    let probe = json!({"port": 8008, "requestPath": "/primary"});
    let expected = json!({
        "addresses": {
            "postgres": {"purpose": "GCE_ENDPOINT"},
            "appliance": {"purpose": "GCE_ENDPOINT"},
            "media": {"purpose": "SHARED_LOADBALANCER_VIP"},
        },
        "forwarding-rules": {
            "postgres": {"allPorts": true, "serviceName": "pg.postgres.il4.us-central1.lb.demo.internal"},
            "media-udp": {"IPProtocol": "UDP", "allPorts": true},
            "appliance": {"allPorts": true, "allowGlobalAccess": true},
            "dns-l3-6": {"IPProtocol": "L3_DEFAULT", "ipVersion": "IPV6"},
        },
        "backend-services": {
            "postgres": {
                "backends": [{"failover": true}, {"failover": null}],
                "failoverPolicy": {"dropTrafficIfUnhealthy": true, "disableConnectionDrainOnFailover": true},
                "connectionTrackingPolicy": {"connectionPersistenceOnUnhealthyBackends": "NEVER_PERSIST"},
            },
            "media-be-udp": {
                "sessionAffinity": "CLIENT_IP",
                "connectionTrackingPolicy": {"trackingMode": "PER_SESSION", "idleTimeoutSec": 3600},
                "connectionDraining": {"drainingTimeoutSec": 1200},
                "logConfig": {"enable": true, "sampleRate": 0.1},
            },
            "appliance": {"sessionAffinity": "CLIENT_IP_NO_DESTINATION"},
            "dns": {"protocol": "UNSPECIFIED"},
        },
        "health-checks": {
            "postgres": {"httpsHealthCheck": probe, "checkIntervalSec": 2, "timeoutSec": 1, "unhealthyThreshold": 3},
        },
        "firewall-rules": {
            "postgres-fw": {"sourceServiceAccounts": ["orders@demo.iam.gserviceaccount.com"], "sourceRanges": null},
            "media-fw": {"allowed": [{"ports": ["443"]}, {"IPProtocol": "udp", "ports": ["10000-10299"]}]},
            "dns-fw6": {"allowed": [{"IPProtocol": "tcp"}, {"IPProtocol": "udp"}], "sourceRanges": ["fd20::/20"]},
        },
    });
    for (kind, resources) in expected.as_object().unwrap() {
        let listed = gcloud.compute(&format!("{kind} list --format json")).json();
        for (start, expected) in resources.as_object().unwrap() {
            let mut found = listed.as_array().unwrap().iter();
            let found = found.find(|found| found["name"].as_str().unwrap().starts_with(start)).unwrap();
            assert!(has(found, expected), "{found:#}");
        }
    }
}
