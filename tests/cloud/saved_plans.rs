//! A reviewed plan bounds every later run, and can be run again after any fault.

use lbaddr::{
    compute::{Firewall, Kind},
    ilb::{Error, Forwarding, Provisioner, Spec},
    internal::Approvals,
};
use lbaddr_fakes::{ApiError, FakeCloud, Fault, Verb};
use serde_json::json;

use crate::{
    support::*,
    wish::{ORDERS, Wish, provisioner, provisioner_with_defaults},
};

const ADDITIVE: Wish = Wish { forwarding: Forwarding::Additive, ..ORDERS };

/// A provisioner that has no consent but the plan of `spec` as it is now.
async fn reviewed(cloud: &FakeCloud, spec: &Spec) -> Provisioner {
    let mut approvals = Approvals::default();
    approvals.add(&provisioner(cloud).build().plan(spec).await.unwrap());
    provisioner_with_defaults(cloud).replace(false).as_approved(approvals).build()
}

async fn is_finished_after_each_fault(before: Option<Wish>, after: Spec) {
    let start = async || {
        let cloud = FakeCloud::new();
        if let Some(before) = before {
            before.apply(&cloud).await;
        }
        let reviewed = reviewed(&cloud, &after).await;
        cloud.clear_calls();
        (cloud, reviewed)
    };
    let (undisturbed, reviewed) = start().await;
    assert!(reviewed.ensure(&after).await.unwrap().changed);
    let denied = Fault::RefuseWith(ApiError::new(403, "forbidden", "No."));
    for (index, call) in undisturbed.calls().iter().enumerate().filter(|(_, call)| call.is_write()) {
        for fault in [denied.clone(), Fault::LoseReply, Fault::ApplyAndHang] {
            let (cloud, reviewed) = start().await;
            cloud.fail_call(index, fault.clone());
            let first = unless_it_hangs(reviewed.ensure(&after)).await;
            assert!(!matches!(first, Some(Err(Error::PlanChanged { .. }))), "{fault:?} at {call}: {first:?}");
            cloud.settle();
            reviewed.ensure(&after).await.unwrap_or_else(|error| panic!("{fault:?} at {call}: {error}"));
            assert!(
                provisioner(&cloud).build().plan(&after).await.unwrap().is_empty(),
                "{fault:?} at {call}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_is_finished_after_each_fault() {
    let wish = Wish { families: &["IPv4", "IPv6"], labels: &[("team", "ledger")], ..ADDITIVE };
    is_finished_after_each_fault(None, wish.spec()).await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_of_the_ports_is_finished_after_each_fault() {
    for before in [ORDERS, ADDITIVE] {
        let after =
            Wish { ports: &["443", "53/udp"], probe: Some((443, None)), sources: &["10.0.0.0/8"], ..before };
        is_finished_after_each_fault(Some(before), after.spec()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_of_ip_and_backends_is_finished_after_each_fault() {
    let after = Wish {
        ip: Some("10.128.0.51"),
        instances: &["us-central1-b/vm-2", "us-central1-c/vm-3"],
        ..ADDITIVE
    };
    is_finished_after_each_fault(Some(ADDITIVE), after.spec()).await;
}

#[tokio::test(start_paused = true)]
async fn a_rename_is_finished_after_each_fault() {
    let file = format!("{}movedFrom: orders", Wish { name: "checkout", ..ADDITIVE }.spec().to_yaml());
    is_finished_after_each_fault(Some(ADDITIVE), Spec::parse(file.as_bytes()).unwrap().remove(0)).await;
}

#[tokio::test(start_paused = true)]
async fn whatever_was_changed_after_the_review_is_refused_before_any_write() {
    let after = Wish { sources: &["10.0.0.0/8"], ..ADDITIVE };
    for (is_applied_first, hotfix) in [
        (false, Wish { sources: &["10.1.0.0/16"], ..ADDITIVE }),
        (false, Wish { ports: &["80", "443"], ..ADDITIVE }),
        (false, Wish { instances: &["us-central1-a/vm-1"], ..ADDITIVE }),
        (false, Wish { ip: Some("10.128.0.51"), ..ADDITIVE }),
        (true, Wish { sticky: true, ..after }),
        (true, Wish { ip: Some("10.128.0.51"), ..after }),
    ] {
        let cloud = FakeCloud::new();
        ADDITIVE.apply(&cloud).await;
        let reviewed = reviewed(&cloud, &after.spec()).await;
        if is_applied_first {
            reviewed.ensure(&after.spec()).await.unwrap();
        }
        hotfix.apply(&cloud).await;
        let result = without_writes(&cloud, reviewed.ensure(&after.spec())).await;
        assert!(matches!(result, Err(Error::PlanChanged { .. })), "{hotfix:?}: {result:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_round_does_nothing_beyond_the_plan() {
    let cloud = FakeCloud::new();
    ADDITIVE.apply(&cloud).await;
    let after = Wish { sticky: true, ..ADDITIVE }.spec();
    let reviewed = reviewed(&cloud, &after).await;
    let firewall = cloud.all::<Firewall>().remove(0).link;
    let edited = firewall.to_string();
    cloud.before_call(move |cloud, call| {
        if call.is(Verb::Update, Kind::BackendService) {
            cloud.write_json("PATCH", &edited, &json!({"sourceRanges": ["10.7.0.0/16"]})).unwrap();
        }
    });
    cloud.fail_once(|call| call.is(Verb::Update, Kind::BackendService), Fault::LoseReply);

    assert!(matches!(reviewed.ensure(&after).await, Err(Error::PlanChanged { .. })));
    assert_eq!(json!(cloud.find::<Firewall>(&firewall).unwrap().source_ranges), json!(["10.7.0.0/16"]));
}
