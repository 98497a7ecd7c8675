//! What a prune deletes, and what it leaves.

use std::{collections::BTreeSet, sync::Arc};

use lbaddr::{
    audit::{Error, Prune, Pruner},
    compute::{Kind, Link, Region},
    ilb::{Provisioner, Spec},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};

use crate::{
    audit_support::{apply_for_service, hold, links},
    each_fault::each_fault_at_each_call,
    support::*,
};

const HOME: &str = "demo/us-central1";
const EUROPE: &str = "demo/europe-west1";

fn spec(name: &str, keys: &str) -> Spec {
    let entry = format!("name: {name}\nports: [80]\nbackends: {{instances: []}}\n{keys}");
    Spec::parse(entry.as_bytes()).unwrap().remove(0)
}

async fn apply(cloud: &FakeCloud, owner: &str, region: &str, spec: &Spec) {
    let provisioner = Provisioner::builder(Arc::new(cloud.clone()), parse(region)).owner(parse(owner));
    provisioner.build().ensure(spec).await.unwrap();
}

/// A cloud with two regions, where `team` has `orders`, and a pruner that keeps only that.
async fn start() -> (FakeCloud, Pruner) {
    let cloud = FakeCloud::new();
    let mut subnet = sample::subnet("default", "default", "10.132.0.0/20");
    subnet.link = parse::<Region>(EUROPE).link(Kind::Subnetwork, subnet.link.name());
    cloud.add(subnet).unwrap();
    let orders = spec("orders", "");
    apply(&cloud, "team", HOME, &orders).await;
    let pruner = Pruner::new(Arc::new(cloud.clone()), parse("team"), [(parse(HOME), orders)]).unwrap();
    (cloud, pruner)
}

async fn prune(pruner: &Pruner) -> Result<Prune, Error> {
    pruner.run(&pruner.plan().await?).await
}

#[tokio::test(start_paused = true)]
async fn only_the_owners_unwanted_file_made_balancers_go() {
    let (cloud, pruner) = start().await;
    apply(&cloud, "other", HOME, &spec("theirs", "")).await;
    apply_for_service(&cloud, "team", "cart", "shop/cart").await;
    hold(&cloud, "team", "old").await;
    let kept = links(&cloud);
    apply(&cloud, "team", HOME, &spec("old", "")).await;
    apply(&cloud, "team", EUROPE, &spec("orders", "")).await;

    let plan = without_writes(&cloud, pruner.plan()).await.unwrap();
    let names: Vec<_> = plan.balancers.iter().map(|one| format!("{}/{}", one.region, one.name)).collect();
    assert_eq!(names, ["demo/europe-west1/orders", "demo/us-central1/old"]);
    pruner.run(&plan).await.unwrap();
    assert_eq!(links(&cloud), kept);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_appears_after_the_plan_stays() {
    let (cloud, pruner) = start().await;
    let before = links(&cloud);
    apply(&cloud, "team", HOME, &spec("old", "")).await;
    let old: BTreeSet<Link> = &links(&cloud) - &before;
    let plan = pruner.plan().await.unwrap();
    apply(&cloud, "team", HOME, &spec("new", "")).await;
    let expected = &links(&cloud) - &old;
    pruner.run(&plan).await.unwrap();
    assert_eq!(links(&cloud), expected);
}

#[tokio::test(start_paused = true)]
async fn another_project_is_named_if_its_firewall_rules_are_seen_and_pruned_only_when_asked() {
    let (cloud, pruner) = start().await;
    add_shared_vpc(&cloud);
    let in_host = format!("subnet: {HOST_SUBNET}");
    apply(&cloud, "team", HOME, &spec("old", &in_host)).await;
    apply(&cloud, "team", "guest/us-central1", &spec("far", &in_host)).await;
    let of_guest = || links(&cloud).iter().filter(|link| link.project().as_str() == "guest").count();

    assert_eq!(prune(&pruner).await.unwrap().unsearched, [parse("guest")]);
    assert_ne!(of_guest(), 0);
    prune(&pruner.projects([parse("guest")])).await.unwrap();
    assert_eq!(of_guest(), 0);
}

#[tokio::test(start_paused = true)]
async fn with_nothing_to_prune_it_only_lists_each_kind_once() {
    let (cloud, pruner) = start().await;
    cloud.clear_calls();
    assert!(prune(&pruner).await.unwrap().balancers.is_empty());
    assert_eq!(cloud.calls().len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_listing_that_is_denied_stops_it() {
    let (cloud, pruner) = start().await;
    apply(&cloud, "team", EUROPE, &spec("old", "")).await;
    cloud.deny(cloud.region().project(), Kind::HealthCheck, &[Verb::List]);
    refused(without_writes(&cloud, prune(&pruner)).await, &["healthChecks", "demo"]);
}

#[test]
fn no_spec_and_the_shared_owner_are_refused() {
    let cloud = Arc::new(FakeCloud::new());
    assert_eq!(Pruner::new(cloud.clone(), parse("team"), []).unwrap_err(), Error::NothingWanted);
    let wanted = [(cloud.region(), spec("orders", ""))];
    assert_eq!(Pruner::new(cloud, parse("default"), wanted).unwrap_err(), Error::SharedOwner);
}

#[tokio::test(start_paused = true)]
async fn after_any_fault_at_any_call_the_next_prune_finishes() {
    let (start, _) = start().await;
    let kept = links(&start);
    apply(&start, "team", EUROPE, &spec("old", "")).await;
    let work = async |cloud: &mut FakeCloud| {
        let wanted = [(parse(HOME), spec("orders", ""))];
        prune(&Pruner::new(Arc::new(cloud.clone()), parse("team"), wanted).unwrap()).await
    };
    each_fault_at_each_call(
        async || start.fork(),
        work,
        async |mut cloud, _| {
            cloud.settle();
            work(&mut cloud).await.unwrap();
            assert_eq!(links(&cloud), kept);
        },
    )
    .await;
}
