//! How backends leave.

use lbaddr::{
    compute::{BackendService, IpProtocol, Update},
    ilb::{Action, Backends, Step},
};
use lbaddr_fakes::{Call, Fault, Verb};
use tokio::time::Instant;

use super::*;

const ONLY_A: Wish = Wish { instances: &["us-central1-a/vm-1"], ..ORDERS };
const ONLY_C: Wish = Wish { instances: &["us-central1-c/vm-3"], ..ORDERS };
const NO_BACKENDS: Wish = Wish { instances: &[], ..ORDERS };
const GROUPED: Wish = Wish { instances: &[], groups: &["us-central1-a/workers"], ..ORDERS };

fn tcp_service(cloud: &FakeCloud) -> BackendService {
    cloud
        .all::<BackendService>()
        .into_iter()
        .find(|service| service.protocol == Some(IpProtocol::Tcp))
        .unwrap()
}

/// Each VM that has left a backend service, with the seconds that it had to finish its connections.
fn departures(cloud: &FakeCloud) -> Vec<(String, u64)> {
    let mut departures = Vec::from_iter(
        cloud.departures().iter().map(|left| (left.vm.name().to_string(), left.drained_for.as_secs())),
    );
    departures.sort();
    departures
}

#[tokio::test(start_paused = true)]
async fn endpoints_drain_before_their_group_leaves() {
    for (edited, gone) in [(ONLY_A, &["vm-2"][..]), (ONLY_C, &["vm-1", "vm-2"])] {
        let live = Live::new(ORDERS).await;
        live.cloud.set_real_draining(true);
        live.edit_without_interruption(edited).await;
        assert_eq!(departures(&live.cloud), Vec::from_iter(gone.iter().map(|vm| (vm.to_string(), 30))));
        assert_eq!(live.promises.cuts(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn endpoints_drain_in_an_update_of_backends_alone() {
    let live = Live::new(ORDERS).await;
    live.cloud.set_real_draining(true);
    let backends = Backends::instances([parse(ONLY_C.instances[0])]);
    live.promises
        .provisioner(&[ONLY_C])
        .build()
        .update_backends(ORDERS.spec().id(), &backends)
        .await
        .unwrap();
    assert_eq!(departures(&live.cloud), [("vm-1".into(), 30), ("vm-2".into(), 30)]);
    assert_eq!(live.promises.cuts(), []);
}

#[tokio::test(start_paused = true)]
async fn new_backends_join_first_and_old_ones_drain_through_any_fault() {
    let start = Live::new(ORDERS).await;
    start.cloud.set_real_draining(true);
    let finish = async |live: Live, _| {
        live.edit(ONLY_C).await;
        assert_eq!(departures(&live.cloud), [("vm-1".into(), 30), ("vm-2".into(), 30)]);
        assert_eq!(live.promises.cuts(), []);
    };
    each_fault_at_each_call(async || start.fork(), async |live| live.try_edit(ONLY_C).await, finish).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_to_or_from_instance_groups_is_flagged_since_it_cannot_drain() {
    for (first, edited, dropped) in [(GROUPED, ONLY_C, "workers"), (ONLY_C, GROUPED, "orders-neg")] {
        let live = Live::new(first).await;
        let plan = live.plan(edited).await;
        let cuts = Vec::from_iter(plan.steps.iter().flat_map(|step| &step.cuts));
        assert!(matches!(cuts[..], [cut] if cut.to_string().contains(dropped)), "{plan:#?}");
        live.edit_without_interruption(edited).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_draining_time_of_an_existing_service_stays_as_it_is_found() {
    for seconds in [0, 77] {
        let live = Live::new(ORDERS).await;
        let (found, mut by_hand) = (tcp_service(&live.cloud), tcp_service(&live.cloud));
        by_hand.connection_draining.draining_timeout_sec = seconds;
        live.cloud.edit(&found.link, &Update::replace_backend_service(&found, &by_hand)).unwrap();
        without_writes(&live.cloud, live.try_edit(ORDERS)).await.unwrap();
        live.try_edit(Wish { sticky: true, ..ONLY_A }).await.unwrap();
        live.promises.assert_kept(seconds);
        assert_eq!(tcp_service(&live.cloud).connection_draining, by_hand.connection_draining);
    }
}

#[tokio::test(start_paused = true)]
async fn draining_holds_up_no_other_step_and_no_other_balancer() {
    let cloud = FakeCloud::new();
    let names: Vec<&str> = (0..40).map(|index| &*format!("lb-{index}").leak()).collect();
    let specs = |wish: Wish| Vec::from_iter(names.iter().map(|name| Wish { name, ..wish }.spec()));
    provisioner(&cloud).build().ensure_all(&specs(ADDITIVE)).await;
    cloud.set_operation_delay(SECOND);
    cloud.set_real_draining(true);
    cloud.clear_changes();

    let started = Instant::now();
    let edited = Wish { ports: &["80", "443"], instances: ONLY_A.instances, ..ADDITIVE };
    assert!(provisioner(&cloud).build().ensure_all(&specs(edited)).await.iter().all(Result::is_ok));
    let new_rules = cloud.changes().into_iter().filter(|change| change.verb() == Verb::Insert);
    assert_eq!(new_rules.filter(|change| change.at() - started < 10 * SECOND).count(), 40);
    assert!((30..60).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_dropped_protocol_has_its_vms_until_its_rule_goes() {
    let live = Live::new(Wish { ports: &["80", "53/udp"], ..ADDITIVE }).await;
    live.edit_without_interruption(Wish { ports: &["80", "443"], instances: ONLY_C.instances, ..ADDITIVE })
        .await;
    let changes = changes_by_steps(&live.cloud);
    let position = |verb| changes.iter().position(|change| change.verb() == verb).unwrap();
    assert!(position(Verb::Delete) < position(Verb::Detach));
}

#[tokio::test(start_paused = true)]
async fn a_failover_group_that_was_left_draining_can_come_back_as_primary() {
    let live = Live::new(Wish { failover: &["us-central1-b/vm-2"], ..ONLY_A }).await;
    live.cloud.fail_when(|call| call.verb == Verb::Detach, Fault::Refuse);
    live.try_edit(ONLY_A).await.unwrap_err();
    live.cloud.clear_faults();
    live.edit(ORDERS).await;
    assert!(tcp_service(&live.cloud).backends.iter().all(|backend| !backend.failover));
}

#[tokio::test(start_paused = true)]
async fn a_failover_group_drains_though_the_primary_was_emptied_first() {
    for fault in [None].into_iter().chain(Fault::ALL.iter().map(Some)) {
        let live = Live::new(Wish { failover: &["us-central1-b/vm-2"], ..ONLY_A }).await;
        let is_in_b = |call: &Call| call.scope.as_ref().is_some_and(|zone| zone.to_string().ends_with("-b"));
        live.cloud.fail_when(move |call| call.verb == Verb::Detach && is_in_b(call), Fault::Refuse);
        live.try_edit(NO_BACKENDS).await.unwrap_err();
        assert_eq!(departures(&live.cloud), [("vm-1".into(), 30)]);
        live.cloud.clear_faults();

        // The next run makes the failover group primary, and that write may fail or land unseen.
        if let Some(fault) = fault {
            live.cloud.clear_calls();
            live.cloud.fail_when(|call| call.is(Verb::Update, Kind::BackendService), fault.clone());
            _ = tokio::time::timeout(SECOND * 600, live.try_edit(NO_BACKENDS)).await;
            assert!(live.cloud.calls().iter().any(|call| call.is(Verb::Update, Kind::BackendService)));
            live.cloud.clear_faults();
            live.cloud.settle();
        }
        live.edit(NO_BACKENDS).await;
        assert_eq!(departures(&live.cloud), [("vm-1".into(), 30), ("vm-2".into(), 30)], "{fault:?}");
        assert_eq!(tcp_service(&live.cloud).backends, [], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_vms_of_an_ip_that_is_left_stay_as_long_as_its_rule() {
    let live = Live::new(ORDERS).await;
    let plan = live.plan(Wish { ip: Some("10.128.0.70"), firewall: false, ..ONLY_C }).await;
    let is_detach =
        |step: &&Step| step.changes.iter().any(|change| change.field == "instances" && change.to.is_empty());
    let waits_for_the_rule = |step: &Step| {
        let mut earlier = step.after.iter().map(|index| &plan.steps[*index]);
        earlier.any(|step| (step.action, step.resource.kind()) == (Action::Delete, &Kind::ForwardingRule))
    };
    assert_eq!(Vec::from_iter(plan.steps.iter().filter(is_detach).map(waits_for_the_rule)), [true, true]);
}
