//! Old backends leave only once a new one is healthy.

use lbaddr::{
    compute::Kind,
    ilb::{Backends, Error},
};
use lbaddr_fakes::{Connection, FakeCloud, Verb, sample};
use tokio::time::sleep;

use crate::{
    diagnosis_support::{add_group, vm},
    ilb_settings::{apply, spec, try_apply},
    support::*,
    wish::provisioner,
};

const SWAPS: [(&str, &str); 3] = [
    ("instances: [us-central1-a/vm-1]", "instances: [us-central1-a/new]"),
    ("instances: [us-central1-b/vm-2]", "instances: [us-central1-a/new]"),
    ("groups: [us-central1-a/blue]", "groups: [us-central1-a/green]"),
];

/// A balancer on `backends`, beside the VM `new`, which is not healthy yet.
async fn serving(backends: &str) -> (FakeCloud, Connection) {
    let cloud = FakeCloud::new();
    cloud.add(sample::vm("new", None)).unwrap();
    add_group(&cloud, "blue", &["us-central1-a/vm-1"]);
    add_group(&cloud, "green", &["us-central1-a/new"]);
    cloud.set_healthy(&vm("new"), false);
    let vip = apply(&cloud, &format!("backends: {{{backends}}}")).await.ips[0];
    (cloud, Connection::tcp(ip("10.128.0.200"), vip, 80))
}

fn has_a_healthy_backend(cloud: &FakeCloud, connection: &Connection) -> bool {
    cloud.trace(connection).members.iter().any(|member| member.is_healthy && !member.is_draining)
}

#[tokio::test(start_paused = true)]
async fn a_healthy_vm_stays_until_its_successor_is_healthy() {
    for (old, new) in SWAPS {
        let (cloud, connection) = serving(old).await;
        let watched = connection.clone();
        cloud.after_change(move |cloud, _| assert!(has_a_healthy_backend(cloud, &watched)));
        let boot = async {
            sleep(90 * SECOND).await;
            cloud.set_healthy(&vm("new"), true);
        };
        let keys = format!("backends: {{{new}}}");
        tokio::join!(apply(&cloud, &keys), boot);
        assert_eq!(
            Vec::from_iter(cloud.trace(&connection).members.into_iter().map(|member| member.vm)),
            [vm("new")]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_ends_at_the_timeout_with_the_old_backends_in_place_however_often_it_is_tried() {
    for (old, new) in SWAPS {
        let (cloud, connection) = serving(old).await;
        for _ in 0..2 {
            let swapped = provisioner(&cloud)
                .timeout(20 * SECOND)
                .build()
                .ensure(&spec(&format!("backends: {{{new}}}")))
                .await;
            assert!(matches!(swapped, Err(Error::NotHealthy { .. })), "{swapped:?}");
            assert!(has_a_healthy_backend(&cloud, &connection));
        }
        apply(&cloud, &format!("backends: {{{old}}}")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_update_of_backends_alone_waits_too_and_health_that_may_not_be_read_stops_it() {
    let (cloud, connection) = serving(SWAPS[0].0).await;
    let (ours, backends) =
        (provisioner(&cloud).timeout(20 * SECOND).build(), Backends::instances([parse("us-central1-a/new")]));
    assert!(matches!(ours.update_backends(spec("").id(), &backends).await, Err(Error::NotHealthy { .. })));
    cloud.deny(&parse("demo"), Kind::BackendService, &[Verb::GetHealth]);
    refused(ours.update_backends(spec("").id(), &backends).await, &["read the health"]);
    assert!(has_a_healthy_backend(&cloud, &connection));
}

#[tokio::test(start_paused = true)]
async fn backends_of_which_none_is_healthy_leave_at_once() {
    let (cloud, _) = serving(SWAPS[0].0).await;
    cloud.set_healthy(&vm("vm-1"), false);
    try_apply(&cloud, &format!("backends: {{{}}}", SWAPS[0].1)).await.unwrap();
}
