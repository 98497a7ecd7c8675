//! What a sweep deletes, and what it spares.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use lbaddr::{
    audit::{Error, Outcome, Reason, Selection, Selection::All, Sweep, Sweeper},
    compute::{Address, Firewall, ForwardingRule, HealthCheck, Kind, Link, Region, Resource, Scope, Update},
    ilb::{Backends, Provisioner, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, sample};

use crate::{
    audit_support::*,
    each_fault::each_fault_at_each_call,
    support::*,
    wish::{ORDERS, Wish},
};

async fn sweep(sweeper: Sweeper, selection: &Selection) -> Sweep {
    let plan = sweeper.plan(selection).await.unwrap();
    sweeper.run(selection, &plan).await.unwrap()
}

async fn sweep_all(cloud: &FakeCloud) -> Sweep {
    sweep(sweeper(cloud, "dead"), &All).await
}

fn spared(sweep: &Sweep) -> Vec<(Kind, Reason)> {
    let reason =
        |outcome: &Outcome| if let Outcome::Spared { reason, .. } = outcome { Some(*reason) } else { None };
    sweep
        .resources
        .iter()
        .filter_map(|item| Some((item.resource.kind().clone(), reason(&item.outcome)?)))
        .collect()
}

fn reasons(sweep: &Sweep) -> BTreeSet<String> {
    spared(sweep).iter().map(|(_, reason)| format!("{reason:?}")).collect()
}

/// Runs `act` just before the sweep first reads `link` by itself.
fn before_reading(cloud: &FakeCloud, link: Link, act: impl Fn(&FakeCloud) + Send + Sync + 'static) {
    let has_acted = AtomicBool::new(false);
    cloud.before_call(move |cloud, call| {
        if call.verb == Verb::Get
            && call.link.as_ref() == Some(&link)
            && !has_acted.swap(true, Ordering::Relaxed)
        {
            act(cloud);
        }
    });
}

#[tokio::test(start_paused = true)]
async fn all_takes_exactly_one_owners_resources_in_an_order_that_the_cloud_accepts() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::RefuseDeleteInUse, true);
    add_vm_in(&cloud, "guest", &add_shared_vpc(&cloud));
    for (owner, name) in [("dead-2", "a"), ("Dead", "b"), ("dea", "c"), ("default", "d")] {
        apply(&cloud, owner, Wish { name, ..ORDERS }).await;
        hold(&cloud, owner, &format!("{name}-hold")).await;
    }
    add_users_address(&cloud, "vip", "10.128.0.200");
    add_described(&cloud, "left", r#"{"kubernetes.io/service-name":"left"}"#);
    let mut others = links(&cloud);

    hold(&cloud, "dead", "early").await;
    hold(&cloud, "dead", "moving").await;
    interrupt_change(&cloud, "dead", "moving", "10.128.0.201").await;
    for wish in [
        Wish { ports: &["53", "53/udp"], ..ORDERS },
        Wish { name: "dual", families: &["IPv4", "IPv6"], ..ORDERS },
        Wish { name: "early", ..ORDERS },
        Wish { name: "borrower", address: Some("vip"), ..ORDERS },
        Wish { name: "tenant", address: Some("orders"), ..ORDERS },
        Wish { name: "hosted", subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..ORDERS },
    ] {
        apply(&cloud, "dead", wish).await;
    }
    others.insert(add_described(&cloud, "copy", &address(&cloud, "orders").unwrap().description).link);
    cloud.set_operation_delay(SECOND);

    let plan = without_writes(&cloud, sweeper(&cloud, "dead").plan(&All)).await.unwrap();
    let doomed: BTreeSet<Link> = plan.planned().map(|item| item.resource.clone()).collect();
    assert_eq!(doomed, &links(&cloud) - &others);
    let swept = sweeper(&cloud, "dead").run(&All, &plan).await.unwrap();
    assert!(swept.resources.iter().all(|item| item.outcome == Outcome::Deleted), "{swept:#?}");
    assert_eq!((links(&cloud), steps(&cloud).len()), (others, doomed.len()));
    assert_eq!(without_writes(&cloud, sweep_all(&cloud)).await.resources, []);
}

#[tokio::test]
async fn the_same_owners_firewall_rules_for_another_region_or_project_stay() {
    let cloud = FakeCloud::new();
    let mut subnet = sample::subnet("default", "default", "10.7.0.0/24");
    subnet.link = parse("projects/demo/regions/europe-west1/subnetworks/default");
    cloud.add(subnet).unwrap();
    for place in ["demo/europe-west1", "guest/us-central1"] {
        let region: Region = parse(place);
        let path = format!("projects/demo/regions/{}/subnetworks/default", region.name());
        let spec = Spec::builder(ORDERS.spec().id().clone(), [parse("80")], Backends::instances([]));
        let provisioner = Provisioner::builder(Arc::new(cloud.clone()), region).owner(parse("dead")).build();
        provisioner.ensure(&spec.subnet(parse(&path)).build().unwrap()).await.unwrap();
    }
    let elsewhere = links(&cloud);
    assert_eq!(cloud.all::<Firewall>().len(), 4);
    apply(&cloud, "dead", ORDERS).await;
    sweep_all(&cloud).await;
    assert_eq!(links(&cloud), elsewhere);
}

#[tokio::test]
async fn the_shared_owner_and_another_owners_list_are_refused() {
    let cloud = FakeCloud::new();
    let shared = Sweeper::new(Arc::new(cloud.clone()), cloud.region(), parse("default"));
    assert_eq!(shared.unwrap_err(), Error::SharedOwner);
    let selection = Selection::Except(file("prod", &[ORDERS]));
    refused(sweeper(&cloud, "dead").plan(&selection).await, &["\"prod\"", "\"dead\""]);
}

#[tokio::test]
async fn a_file_takes_only_the_balancers_that_could_have_been_in_it() {
    let cloud = FakeCloud::new();
    // Incomplete, but wanted.
    apply_without(&cloud, "dead", ORDERS, Verb::Insert, Kind::ForwardingRule).await;
    apply_for_service(&cloud, "dead", "cart", "shop/cart").await;
    hold(&cloud, "dead", "dropped").await;
    let mut staying = links(&cloud);
    apply(&cloud, "dead", Wish { name: "dropped", ..ORDERS }).await;
    apply(&cloud, "dead", Wish { name: "renamed", ..ORDERS }).await;
    staying.insert(sample::link(Kind::Address, "renamed"));

    let heir = Wish { name: "heir", address: Some("renamed"), ..ORDERS };
    let swept = sweep(sweeper(&cloud, "dead"), &Selection::Except(file("dead", &[ORDERS, heir]))).await;
    assert_eq!(links(&cloud), staying);
    assert_eq!(reasons(&swept), ["InUse", "NotCovered"].map(String::from).into());
}

#[tokio::test]
async fn one_young_part_spares_a_whole_balancer_and_the_hold_that_it_uses() {
    let cloud = FakeCloud::new();
    hold(&cloud, "dead", "orders").await;
    apply_without(&cloud, "dead", ORDERS, Verb::Insert, Kind::ForwardingRule).await;
    hold(&cloud, "dead", "moving").await;
    let second = interrupt_change(&cloud, "dead", "moving", "10.128.0.201").await;
    let staying = links(&cloud);
    apply(&cloud, "dead", Wish { name: "old", ..ORDERS }).await;
    backdate_all(&cloud, HOUR);
    for young in [part(&cloud, Kind::Firewall, "orders-fw"), second] {
        cloud.backdate(&young, HOUR / 12).unwrap();
    }

    let by_default = Sweeper::new(Arc::new(cloud.clone()), cloud.region(), parse("dead")).unwrap();
    let swept = sweep(by_default, &All).await;
    assert_eq!(links(&cloud), staying);
    assert_eq!(reasons(&swept), ["InUse", "TooYoung"].map(String::from).into());
    assert_eq!(spared(&sweep(sweeper(&cloud, "dead").min_age(HOUR / 15), &All).await), []);
}

#[tokio::test]
async fn retained_addresses_go_only_on_request() {
    let cloud = FakeCloud::new();
    let empty = links(&cloud);
    apply(&cloud, "dead", Wish { retain: true, ..ORDERS }).await;
    apply(&cloud, "dead", Wish { name: "gone", ..ORDERS }).await;
    delete(&cloud, "dead", Wish { name: "gone", ..ORDERS }, Retention::Keep).await;
    hold(&cloud, "dead", "kept").await;
    label_as_retained(&cloud, "kept");

    assert_eq!(spared(&sweep_all(&cloud).await), vec![(Kind::Address, Reason::Retained); 3]);
    assert_eq!(links(&cloud).len(), empty.len() + 3);
    sweep(sweeper(&cloud, "dead").include_retained(true), &All).await;
    assert_eq!(links(&cloud), empty);
}

#[tokio::test]
async fn what_others_use_stays_with_all_that_it_needs() {
    let cloud = FakeCloud::new();
    apply(&cloud, "dead", Wish { instances: &["us-central1-a/vm-1"], ..ORDERS }).await;
    let service = part(&cloud, Kind::BackendService, "orders");
    cloud.add(sample::forwarding_rule("squatter", service.name().as_str(), None)).unwrap();
    let under_vm = hold(&cloud, "dead", "under-vm").await;
    cloud.add(sample::vm("guest", Some(&under_vm.ip.unwrap().to_string()))).unwrap();
    // Another owner's balancer that, in an edit, has only its note of the address.
    let tenant = Wish { name: "tenant", address: Some("orders"), ports: &["81"], ..ORDERS };
    share(&cloud, "orders", "prod").await;
    apply_without(&cloud, "prod", tenant, Verb::Insert, Kind::ForwardingRule).await;

    let swept = sweep_all(&cloud).await;
    use Kind::{Address, BackendService, EndpointGroup, Firewall, HealthCheck};
    let kinds = [Firewall, Firewall, BackendService, EndpointGroup, HealthCheck, Address, Address];
    assert_eq!(spared(&swept), kinds.map(|kind| (kind, Reason::InUse)));
    let text = serde_json::to_string(&swept).unwrap();
    for user in ["forwarding rule squatter", "VM us-central1-a/guest", "load balancer tenant"] {
        assert!(text.contains(&format!("it is used by {user}")), "{text}");
    }
    assert_eq!(cloud.find::<ForwardingRule>(&sample::link(Kind::ForwardingRule, "orders")), None);
}

#[tokio::test]
async fn a_kind_of_a_later_release_is_spared() {
    let cloud = FakeCloud::new();
    add_described(
        &cloud,
        "new",
        r#"{"kubernetes.io/service-name":"x","lbaddr/owner":"dead","lbaddr/kind":"nat"}"#,
    );
    assert_eq!(
        spared(&without_writes(&cloud, sweep_all(&cloud)).await),
        [(Kind::Address, Reason::NotCovered)]
    );
}

#[tokio::test]
async fn reading_again_notices_a_new_incarnation_a_retain_label_and_new_users() {
    let made_again = |cloud: &FakeCloud| {
        let same = address(cloud, "cart").unwrap();
        cloud.remove(&same.link).unwrap();
        add_described(cloud, "cart", &same.description);
    };
    type Act = fn(&FakeCloud);
    let acts: [(Act, Reason); 3] = [
        (made_again, Reason::Changed),
        (|cloud| label_as_retained(cloud, "cart"), Reason::Retained),
        (|cloud| drop(add_tenant(cloud, "tenant", &address(cloud, "cart").unwrap())), Reason::InUse),
    ];
    for (act, reason) in acts {
        let cloud = FakeCloud::new();
        before_reading(&cloud, hold(&cloud, "dead", "cart").await.link, act);
        assert_eq!(spared(&without_writes(&cloud, sweep_all(&cloud)).await), [(Kind::Address, reason)]);
    }
}

#[tokio::test]
async fn a_changed_marker_spares_the_part_and_the_hold_that_its_balancer_uses() {
    let cloud = FakeCloud::new();
    hold(&cloud, "dead", "orders").await;
    apply(&cloud, "dead", ORDERS).await;
    let link = part(&cloud, Kind::HealthCheck, "orders");
    before_reading(&cloud, link.clone(), move |cloud| {
        let mut check: HealthCheck = cloud.find(&link).unwrap();
        check.description = check.description.replace("dead", "heir");
        cloud.edit(&link, &Update::replace_health_check(&check, &check)).unwrap();
    });
    let spared = spared(&sweep_all(&cloud).await);
    assert!(
        spared.ends_with(&[(Kind::HealthCheck, Reason::Changed), (Kind::Address, Reason::InUse)]),
        "{spared:?}"
    );
}

#[tokio::test]
async fn a_rule_that_was_made_again_stops_the_sweep_of_its_balancer() {
    let cloud = FakeCloud::new();
    apply(&cloud, "dead", ORDERS).await;
    let link = sample::link(Kind::ForwardingRule, "orders");
    let rule: ForwardingRule = cloud.find(&link).unwrap();
    before_reading(&cloud, link, move |cloud| {
        cloud.remove(&rule.link).unwrap();
        cloud.add(rule.clone()).unwrap();
    });
    let swept = without_writes(&cloud, sweep_all(&cloud)).await;
    assert_eq!((spared(&swept).len(), reasons(&swept)), (8, ["Changed".into()].into()));
}

#[tokio::test]
async fn a_rule_that_comes_back_after_its_delete_keeps_its_address_and_service() {
    let cloud = FakeCloud::new();
    apply(&cloud, "dead", ORDERS).await;
    let rule: ForwardingRule = cloud.all().remove(0);
    cloud.before_call(move |cloud, call| {
        if call.is(Verb::Delete, Kind::BackendService) {
            cloud.add(rule.clone()).unwrap();
        }
    });
    let swept = sweep_all(&cloud).await;
    assert_eq!((spared(&swept).len(), reasons(&swept)), (5, ["Changed".into(), "InUse".into()].into()));
    assert!(address(&cloud, "orders").is_some());
}

#[tokio::test]
async fn nothing_goes_that_the_confirmed_plan_did_not_show() {
    let cloud = FakeCloud::new();
    let (back, edited) = (Wish { name: "back", ..ORDERS }, Wish { name: "edited", ..ORDERS });
    for wish in [back, edited, Wish { retain: true, ..ORDERS }] {
        apply(&cloud, "dead", wish).await;
    }
    let plan = sweeper(&cloud, "dead").plan(&Selection::Except(file("dead", &[]))).await.unwrap();

    apply(&cloud, "dead", Wish { ports: &["81"], ..edited }).await;
    apply(&cloud, "dead", Wish { name: "new", ..ORDERS }).await;
    let mut staying = links(&cloud);
    staying.retain(|link| *link.kind() == Kind::Address || !link.name().as_str().starts_with("orders"));
    let selection = Selection::Except(file("dead", &[back]));
    let swept = sweeper(&cloud, "dead").include_retained(true).run(&selection, &plan).await.unwrap();
    assert_eq!(links(&cloud), staying);
    assert_eq!(
        (spared(&swept).len(), reasons(&swept)),
        (25, ["Changed", "Retained"].map(String::from).into())
    );
}

#[tokio::test]
async fn a_failure_stops_only_what_waits_for_it() {
    let cloud = FakeCloud::new();
    let empty = links(&cloud);
    apply(&cloud, "dead", ORDERS).await;
    apply(&cloud, "dead", Wish { name: "other", ..ORDERS }).await;
    hold(&cloud, "dead", "spare").await;
    let rule = sample::link(Kind::ForwardingRule, "orders");
    cloud.fail_once(move |call| is_step(call) && call.link.as_ref() == Some(&rule), Fault::FailOperation);

    let swept = sweep_all(&cloud).await;
    assert_eq!((swept.failed().count(), reasons(&swept)), (1, ["Blocked".into()].into()));
    assert_eq!(addresses(&cloud), ["orders=10.128.0.5"]);
    sweep_all(&cloud).await;
    assert_eq!(links(&cloud), empty);
}

#[tokio::test]
async fn a_denied_firewall_delete_gives_the_command_and_keeps_the_way_to_it() {
    let cloud = FakeCloud::new();
    add_vm_in(&cloud, "guest", &add_shared_vpc(&cloud));
    apply(&cloud, "dead", Wish { subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..ORDERS })
        .await;
    cloud.deny(&parse("host"), Kind::Firewall, Verb::WRITES);
    let swept = sweep_all(&cloud).await;
    assert!(
        serde_json::to_string(&swept).unwrap().contains("gcloud compute firewall-rules delete orders-fw")
    );
    assert!(spared(&swept).contains(&(Kind::BackendService, Reason::Blocked)));
}

#[tokio::test(start_paused = true)]
async fn after_any_fault_at_any_call_no_rule_is_unprotected_and_a_second_sweep_finishes() {
    let start = FakeCloud::new();
    start.set_operation_delay(SECOND);
    add_vm_in(&start, "guest", &add_shared_vpc(&start));
    let empty = links(&start);
    hold(&start, "dead", "orders").await;
    apply(&start, "dead", ORDERS).await;
    let hosted =
        Wish { name: "hosted", subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..ORDERS };
    apply(&start, "dead", hosted).await;
    start.clear_calls();
    let plan = sweeper(&start, "dead").plan(&All).await.unwrap();
    let first_listings = start.calls().len();
    let watched = async || {
        let cloud = start.fork();
        cloud.after_change(|_, change| {
            let in_use = matches!(change.resource(), Resource::Address(gone) if !gone.users.is_empty());
            assert!(!in_use || change.verb() == Verb::SetLabels, "{change:?}");
        });
        cloud
    };
    let work = async |cloud: &mut FakeCloud| sweeper(cloud, "dead").run(&All, &plan).await;
    each_fault_at_each_call(watched, work, async |cloud, first| {
        let calls = cloud.calls();
        let a_first_listing_failed = calls.iter().take(first_listings).any(|call| call.fault.is_some());
        assert!(!a_first_listing_failed || cloud.writes().is_empty());
        cloud.settle();
        if let Some(Ok(swept)) = first {
            assert!(swept.failed().count() > 0 || links(&cloud) == empty, "{swept:#?}");
        }
        sweep_all(&cloud).await;
        assert_eq!(links(&cloud), empty);
    })
    .await;
}

#[tokio::test]
async fn an_incomplete_listing_deletes_nothing() {
    let cloud = FakeCloud::new();
    apply(&cloud, "dead", ORDERS).await;
    hold(&cloud, "dead", "spare").await;
    let sweeper = sweeper(&cloud, "dead");
    let plan = sweeper.plan(&All).await.unwrap();

    let zone = Scope::Zone(parse("us-central1-c"));
    cloud.set_unreachable(zone.clone(), true);
    refused(without_writes(&cloud, sweeper.run(&All, &plan)).await, &["us-central1-c"]);
    cloud.set_unreachable(zone, false);
    cloud.deny(&parse("demo"), Kind::Firewall, Verb::READS);
    refused(without_writes(&cloud, sweeper.run(&All, &plan)).await, &["list the firewall rules"]);
}

#[tokio::test]
async fn a_balancer_that_manages_no_firewall_needs_no_permission_on_them() {
    let cloud = FakeCloud::new();
    apply(&cloud, "dead", Wish { firewall: false, ..ORDERS }).await;
    cloud.deny(&parse("demo"), Kind::Firewall, Verb::READS);
    assert_eq!(sweep_all(&cloud).await.denied.len(), 1);
    assert_eq!(cloud.all::<Address>(), []);
}

#[tokio::test]
async fn renaming_a_balancer_keeps_its_ip_and_ends_with_a_clean_audit() {
    let renamed = Wish { name: "new", address: Some("old"), ..ORDERS };
    for entry in [renamed, Wish { address: None, ip: Some("10.128.0.50"), ..renamed }] {
        let cloud = FakeCloud::new();
        apply(&cloud, "dead", Wish { name: "old", ip: Some("10.128.0.50"), ..ORDERS }).await;
        let findings =
            async |entry| auditor(&cloud).expected(file("dead", &[entry])).run().await.unwrap().findings;
        assert!(
            findings(entry).await[0].command.as_ref().unwrap().starts_with("lbaddr sweep --file=lb.yaml")
        );

        let swept = sweep(sweeper(&cloud, "dead"), &Selection::Except(file("dead", &[entry]))).await;
        assert_eq!(spared(&swept), [(Kind::Address, Reason::InUse)]);
        assert_eq!(findings(entry).await.len(), 0);
        apply(&cloud, "dead", renamed).await;
        assert_eq!(addresses(&cloud), ["old=10.128.0.50"]);
        assert_eq!((findings(renamed).await.len(), audit(&cloud).await.findings.len()), (0, 0));
    }
}
