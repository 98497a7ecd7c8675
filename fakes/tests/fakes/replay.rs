//! What Google's controllers send builds balancers that serve.

use lbaddr_fakes::{Connection, FakeCloud, sample};

use crate::{
    gke::Capture,
    support::{Rest, ip},
};

fn assert_served(capture: &Capture, cloud: &FakeCloud) {
    assert!(!capture.services.is_empty());
    let client = cloud.add(sample::dual_stack_vm("client")).unwrap().link;
    for service in &capture.services {
        let port = service["spec"]["ports"][0]["port"].as_u64().unwrap().try_into().unwrap();
        for ingress in service["status"]["loadBalancer"]["ingress"].as_array().unwrap() {
            let connection = Connection::tcp(client.clone(), ip(ingress["ip"].as_str().unwrap()), port);
            assert_eq!(
                cloud.trace(&connection).to_string(),
                "reaches vm-1, vm-2, vm-3",
                "{}: {connection}",
                capture.name
            );
        }
    }
}

#[tokio::test]
async fn the_requests_of_googles_controllers_succeed_over_http() {
    for capture in Capture::all() {
        let rest = Rest::start().await;
        for (method, path, body) in capture.requests(&rest.cloud) {
            let request = format!("{method} {}", path.strip_prefix("projects/").unwrap());
            assert_eq!(rest.outcome(&request, body).await, "done", "{}: {request}", capture.name);
        }
        assert_served(&capture, &rest.cloud);
    }
}

#[test]
fn they_build_the_same_in_process() {
    for capture in Capture::all() {
        let cloud = FakeCloud::new();
        capture.replay(&cloud);
        assert_served(&capture, &cloud);
    }
}
