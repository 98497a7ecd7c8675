//! How VMs leave a backend service.

use std::time::Duration;

use lbaddr::compute::{Backend, ComputeService, Result, Update};
use lbaddr_fakes::{FakeCloud, sample};
use serde_json::json;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    support::Rest,
    trace::{VMS, balancer, edit_service, endpoint, group_of, outcome, vm},
};

const SECOND: Duration = Duration::from_secs(1);

fn draining_for_30_seconds(is_real: bool) -> FakeCloud {
    let cloud = balancer();
    edit_service(&cloud, |service| service.connection_draining.draining_timeout_sec = 30);
    cloud.set_operation_delay(SECOND);
    cloud.set_real_draining(is_real);
    cloud
}

/// Detaches `vm-1`, and gives the time that this took.
fn detach(cloud: &FakeCloud) -> JoinHandle<Result<Duration>> {
    let (cloud, vm, start) = (cloud.clone(), vm(VMS[0]), Instant::now());
    tokio::spawn(async move {
        cloud.update(&group_of(&vm), &Update::detach(endpoint(&vm))).await.map(|()| start.elapsed())
    })
}

fn departures(cloud: &FakeCloud) -> Vec<String> {
    let all = cloud.departures().into_iter();
    all.map(|left| format!("{} left {} after {:?}", left.vm.name(), left.service.name(), left.drained_for))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_detach_takes_the_usual_delay_and_counts_as_drained() {
    let cloud = draining_for_30_seconds(false);
    assert_eq!(detach(&cloud).await.unwrap().unwrap(), SECOND);
    assert_eq!(departures(&cloud), ["vm-1 left web after 30s"]);
}

#[tokio::test(start_paused = true)]
async fn a_draining_vm_stays_listed_and_gets_no_new_connection() {
    let (cloud, vm) = (draining_for_30_seconds(true), vm(VMS[0]));
    let first = detach(&cloud);
    sleep(10 * SECOND).await;
    assert_eq!(cloud.list_endpoints(&group_of(&vm)).await.unwrap(), endpoint(&vm));
    assert_eq!((outcome(&cloud).as_str(), cloud.departures().len()), ("reaches vm-2, vm-3", 0));

    assert_eq!(detach(&cloud).await.unwrap().unwrap(), 21 * SECOND, "a second detach does not start it anew");
    assert_eq!(first.await.unwrap().unwrap(), 31 * SECOND);
    assert_eq!(cloud.endpoints(&group_of(&vm)), []);
    assert_eq!(departures(&cloud), ["vm-1 left web after 30s"]);
}

#[tokio::test(start_paused = true)]
async fn attaching_again_cancels_the_drain() {
    let (cloud, vm) = (draining_for_30_seconds(true), vm(VMS[0]));
    let detached = detach(&cloud);
    sleep(10 * SECOND).await;
    cloud.update(&group_of(&vm), &Update::attach(endpoint(&vm))).await.unwrap();
    assert!(!detached.is_finished());
    detached.await.unwrap().unwrap();
    assert_eq!((outcome(&cloud).as_str(), cloud.departures().len()), ("reaches vm-1, vm-2, vm-3", 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_group_and_a_deleted_vm_are_never_drained() {
    let cloud = draining_for_30_seconds(true);
    let detached = detach(&cloud);
    sleep(10 * SECOND).await;
    edit_service(&cloud, |service| drop(service.backends.drain(..2)));
    cloud.remove(&vm(VMS[2])).unwrap();
    detached.await.unwrap().unwrap();
    assert_eq!(departures(&cloud), ["vm-1", "vm-2", "vm-3"].map(|vm| format!("{vm} left web after 0ns")));
    assert!(!cloud.departures()[0].was_drained());
}

#[tokio::test(start_paused = true)]
async fn a_group_in_several_services_drains_for_the_longest_timeout() {
    let cloud = draining_for_30_seconds(true);
    let mut slow = sample::backend_service("slow", "web");
    (slow.backends, slow.connection_draining.draining_timeout_sec) =
        (vec![Backend::new(group_of(&vm(VMS[0])))], 90);
    cloud.add(slow).unwrap();
    assert_eq!(detach(&cloud).await.unwrap().unwrap(), 91 * SECOND);
    assert_eq!(departures(&cloud), ["vm-1 left slow after 90s", "vm-1 left web after 90s"]);
}

#[tokio::test]
async fn over_http_a_draining_endpoint_says_so_until_its_operation_ends() {
    let rest = Rest::serving(balancer()).await;
    edit_service(&rest.cloud, |service| service.connection_draining.draining_timeout_sec = 3600);
    rest.cloud.set_real_draining(true);
    let call = |method| format!("POST demo/zones/us-central1-a/networkEndpointGroups/web/{method}");
    let (_, operation) = rest
        .send(&call("detachNetworkEndpoints"), json!({ "networkEndpoints": [{ "instance": "vm-1" }] }))
        .await;
    let listed = async || rest.send(&call("listNetworkEndpoints"), json!({ "healthStatus": "SHOW" })).await.1;
    assert_eq!(listed().await["items"][0]["healths"][0]["healthState"], "DRAINING");
    rest.cloud.settle();
    assert_eq!(rest.wait(&operation).await["status"], "DONE");
    assert!(listed().await["items"].is_null());
}
