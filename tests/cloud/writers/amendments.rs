//! A change with no spec takes its turn, and meets faults, as any other does.

use lbaddr::{
    compute::{Firewall, Kind, Update},
    internal::{Amendment, Intent},
};
use lbaddr_fakes::{Verb, sample};
use tokio::time::timeout;

use super::*;
use crate::{each_fault::each_fault_at_each_call, wish_traffic::Flow};

pub(super) async fn amend(cloud: &FakeCloud, amendment: Amendment<'_>) -> Result<Applied, Error> {
    let ours = writer(cloud).build();
    ours.run(&ours.request(spec("").id(), Intent::Amend(amendment))).await
}

async fn narrow(cloud: &FakeCloud) -> Result<Applied, Error> {
    amend(cloud, Amendment::NarrowSources(&[parse("10.1.0.0/16")])).await
}

fn admits(cloud: &FakeCloud, client: &str) -> bool {
    let vip = address(cloud, "a").unwrap().ip.unwrap();
    Flow { client: parse(client), ..Flow::to(vip, "80") }.trace(cloud).is_served()
}

#[tokio::test(start_paused = true)]
async fn a_narrowing_that_meets_each_fault_cuts_no_wanted_client_and_succeeds_only_if_it_is_done() {
    let start = serving("").await;
    let check = async |cloud: FakeCloud, result: Option<Result<Applied, Error>>| {
        assert!(!matches!(result, Some(Ok(_))) || !admits(&cloud, "10.2.0.9"));
        narrow(&cloud).await.unwrap();
        assert!(admits(&cloud, "10.1.0.9") && !admits(&cloud, "10.2.0.9"));
    };
    each_fault_at_each_call(async || start.fork(), async |cloud| narrow(cloud).await, check).await;
}

#[tokio::test(start_paused = true)]
async fn a_narrowing_waits_for_the_operations_of_a_killed_run() {
    let cloud = serving("").await;
    cloud.set_operation_delay_of(Kind::Firewall, Verb::Update, 300 * SECOND);
    timeout(10 * SECOND, apply(&cloud, "sourceRanges: [10.0.0.0/9]")).await.unwrap_err();
    cloud.set_operation_delay_of(Kind::Firewall, Verb::Update, SECOND);
    narrow(&cloud).await.unwrap();
    cloud.settle();
    assert!(admits(&cloud, "10.1.0.9") && !admits(&cloud, "10.2.0.9"));
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_meets_each_fault_succeeds_only_if_it_is_done() {
    let start = serving("").await;
    let late = [start.add(sample::firewall("late")).unwrap()];
    let remove = async |cloud: &mut FakeCloud| amend(cloud, Amendment::RemoveFirewalls(&late)).await;
    let check = async |cloud: FakeCloud, result: Option<Result<Applied, Error>>| {
        assert!(!matches!(result, Some(Ok(_))) || cloud.find::<Firewall>(&late[0].link).is_none());
    };
    each_fault_at_each_call(async || start.fork(), remove, check).await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_release_that_meets_each_fault_succeeds_only_if_it_is_done() {
    let start = serving("").await;
    add_shared_address(&start, "lent", "10.128.0.60");
    let lent = address(&start, "lent").unwrap();
    let labels =
        [("lbaddr-unused-since", "1"), ("team", "shop")].map(|(key, value)| (key.into(), value.into()));
    start.edit(&lent.link, &Update::labels(labels.into(), lent.label_fingerprint)).unwrap();
    let cancel = async |cloud: &mut FakeCloud| amend(cloud, Amendment::CancelRelease(&lent.link)).await;
    let check = async |mut cloud: FakeCloud, result: Option<Result<Applied, Error>>| {
        if !matches!(result, Some(Ok(_))) {
            cancel(&mut cloud).await.unwrap();
        }
        assert_eq!(Vec::from_iter(address(&cloud, "lent").unwrap().labels.into_keys()), ["team"]);
    };
    each_fault_at_each_call(async || start.fork(), cancel, check).await;
}

#[tokio::test(start_paused = true)]
async fn a_removal_takes_only_the_very_rules_that_were_seen_and_none_of_our_own() {
    let cloud = serving("").await;
    let [late, remade] = ["late", "remade"].map(|name| cloud.add(sample::firewall(name)).unwrap());
    let mut seen = cloud.all::<Firewall>();
    seen.retain(|rule| {
        rule.description.contains("lbaddr") || [&late.link, &remade.link].contains(&&rule.link)
    });
    cloud.remove(&remade.link).unwrap();
    cloud.add(sample::firewall("remade")).unwrap();
    cloud.clear_calls();
    amend(&cloud, Amendment::RemoveFirewalls(&seen)).await.unwrap();
    let deleted = Vec::from_iter(steps(&cloud).into_iter().filter_map(|call| call.link));
    assert_eq!((seen.len(), deleted), (4, vec![late.link]));
}
