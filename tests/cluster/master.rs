//! The master Service.

use futures::future::join_all;
use lbaddr::cluster::{Effect, ErrorKind, MasterService};
use serde_json::json;

use crate::{plane::*, support::Fault};

fn master() -> MasterService {
    MasterService::new("10.0.0.1".parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn it_is_created_once_with_its_ip_from_the_allocator() {
    let plane = Plane::new().await;
    let (master, replicas) = (master().provider("ours"), [(); 3].map(|()| plane.peer()));
    let effects = join_all(replicas.iter().map(|replica| master.ensure(replica))).await;
    let count = |effect| effects.iter().filter(|found| **found == Ok(effect)).count();
    assert_eq!((count(Effect::Created), count(Effect::Unchanged)), (1, 2), "{effects:?}");

    let stored = json!(plane.get(&name("default/kubernetes")).await.unwrap());
    assert_eq!(stored["metadata"]["labels"], json!({"component": "apiserver", "provider": "ours"}));
    let spec =
        ["type", "clusterIP", "ports", "selector", "sessionAffinity"].map(|field| &stored["spec"][field]);
    let ports = json!([{"name": "https", "protocol": "TCP", "port": 443, "targetPort": 6443}]);
    assert_eq!(json!(spec), json!(["ClusterIP", "10.0.0.1", ports, null, "None"]));
    plane.assert_no_duplicate_or_leak().await;
    assert_eq!((master.ensure(&plane).await, plane.link.writes()), (Ok(Effect::Unchanged), 0));
}

#[tokio::test(start_paused = true)]
async fn its_ports_and_type_are_corrected() {
    for wrong in [
        json!({}),
        json!({"type": "NodePort", "ports": entries(&[(443, "TCP", 30002), (80, "TCP", 30003)])}),
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["10.0.0.0/8"],
               "healthCheckNodePort": 30002, "allocateLoadBalancerNodePorts": false}),
        json!({"type": "ExternalName", "externalName": "db"}),
    ] {
        for (node_port, kind) in [(0, "ClusterIP"), (30001, "NodePort")] {
            let (plane, master) = (Plane::new().await, master().name("api").port(8443).node_port(node_port));
            plane.create(service("api", wrong.clone())).await.unwrap();
            assert_eq!(master.ensure(&plane).await, Ok(Effect::Updated), "{wrong}");
            assert_eq!(master.ensure(&plane).await, Ok(Effect::Unchanged));

            let stored = plane.get(&name("api")).await.unwrap();
            assert_eq!(node_ports(&stored), [i32::from(node_port)]);
            assert_eq!(
                (&json!(stored)["spec"]["type"], &json!(stored)["spec"]["ports"][0]["port"]),
                (&json!(kind), &json!(8443))
            );
            plane.assert_no_duplicate_or_leak().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_read_is_not_absence_and_anothers_ip_is_not_taken_over() {
    let plane = Plane::new().await;
    plane.link.fail_after(0, Fault::Refused);
    assert_eq!((kind(master().ensure(&plane).await), plane.link.writes()), (ErrorKind::Unavailable, 0));

    plane.create(service("squatter", json!({"clusterIP": "10.0.0.1"}))).await.unwrap();
    assert_eq!(fields(master().ensure(&plane).await), ["spec.clusterIPs"]);
}
