//! Status, audit and sweep of load balancers that were adopted, moved or abandoned.

use std::net::IpAddr;

use lbaddr::{
    audit::{Origin, Selection},
    compute::Kind,
};
use lbaddr_fakes::{Connection, FakeCloud, sample};

use crate::{
    audit_support::*,
    diagnosis_support::*,
    support::{ip, parse, without_writes},
    wish::provisioner,
};

const ADOPTED: &str = "name: orders, adopt: [legacy], ports: [80], sourceRanges: [10.0.0.0/8], \
                       adoptFirewallRules: [legacy-clients, legacy-probes], \
                       backends: {groups: [us-central1-c/legacy]}";

async fn sweep(cloud: &FakeCloud, owner: &str) {
    let sweeper = sweeper(cloud, owner);
    let swept = sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await.unwrap()).await.unwrap();
    assert_eq!(swept.failed().count(), 0, "{swept:#?}");
}

/// Asserts that nothing is wrong, and that list, status, who and audit agree on whose the load balancer is.
async fn assert_whole(cloud: &FakeCloud, vip: IpAddr, name: &str, whose: &str) {
    let status = diagnose(cloud, &about(&vip.to_string())).await;
    assert_eq!((status.summary.balancer.name.as_str(), &status.cause), (name, &None));
    let origin = &status.summary.origin;
    assert_eq!(origin.to_string(), whose);
    assert_eq!(inspector(cloud).list().await.unwrap(), std::slice::from_ref(&status.summary));
    let holders = inspector(cloud).who(vip, &[]).await.holders;
    assert!(
        holders.iter().any(|one| *one.entry.resource.kind() == Kind::ForwardingRule && one.origin == *origin)
    );

    let report = audit(cloud).await;
    assert_eq!(report.findings, []);
    let of_lbaddr = report.groups.iter().filter(|group| group.origin != Origin::User);
    assert!(of_lbaddr.clone().all(|group| group.origin == *origin), "{report:#?}");
    let audited = of_lbaddr.flat_map(|group| &group.resources).count();
    assert_eq!(audited, if *origin == Origin::User { 0 } else { status.summary.balancer.parts.len() });
}

#[tokio::test]
async fn a_strangers_bare_ip_is_first_offered_an_import() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    cloud.remove(&sample::link(Kind::Address, "legacy-ip")).unwrap();
    let finding = audit(&cloud).await.findings.remove(0);
    assert!(finding.command.unwrap().starts_with("lbaddr ilb import legacy "));
    assert!(
        finding.alternative.unwrap().command.unwrap().starts_with("gcloud compute addresses create legacy ")
    );
    apply_keys(&cloud, "prod", ADOPTED).await;
    assert_whole(&cloud, ip(LEGACY_IP), "orders", "owner prod, service orders").await;
}

#[tokio::test]
async fn adopted_parts_are_ours_and_the_users_reservation_is_not() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    apply_keys(&cloud, "prod", ADOPTED).await;
    assert_whole(&cloud, ip(LEGACY_IP), "orders", "owner prod, service orders").await;
    sweep(&cloud, "prod").await;
    let left = links(&cloud);
    assert!(
        !left.iter().any(|link| matches!(link.kind(), Kind::ForwardingRule | Kind::BackendService)),
        "{left:?}"
    );
    assert!(left.contains(&sample::link(Kind::Address, "legacy-ip")));
}

#[tokio::test]
async fn what_has_moved_is_only_the_new_owners() {
    let cloud = FakeCloud::new();
    let before = links(&cloud);
    apply_keys(&cloud, "old", "name: orders, ip: 10.128.0.50, ports: [80]").await;
    apply_keys(&cloud, "old", "name: orders, ports: [80], movedTo: new").await;
    apply_keys(&cloud, "new", "name: sales, movedFrom: orders, ports: [80]").await;
    assert_whole(&cloud, ip("10.128.0.50"), "sales", "owner new, service sales").await;
    without_writes(&cloud, sweep(&cloud, "old")).await;
    sweep(&cloud, "new").await;
    assert_eq!(links(&cloud), before);
}

#[tokio::test]
async fn what_was_abandoned_is_the_users() {
    for (is_adopted, name) in [(false, "orders"), (true, "legacy")] {
        let cloud = FakeCloud::new();
        is_adopted.then(|| add_legacy(&cloud));
        let keys = if is_adopted { ADOPTED } else { "name: orders, ip: 10.128.0.90, ports: [80]" };
        let spec = apply_keys(&cloud, "prod", keys).await;
        let sweeper = sweeper(&cloud, "prod");
        let earlier = sweeper.plan(&Selection::All).await.unwrap();
        provisioner(&cloud).owner(parse("prod")).build().abandon(spec.id()).await.unwrap();

        assert_whole(&cloud, ip(LEGACY_IP), name, "the user's").await;
        without_writes(&cloud, sweeper.run(&Selection::All, &earlier)).await.unwrap();
        without_writes(&cloud, sweep(&cloud, "prod")).await;
        assert!(cloud.trace(&Connection::tcp(ip("10.128.0.2"), ip(LEGACY_IP), 80)).is_served());
    }
}

#[tokio::test]
async fn a_rule_that_changes_hands_after_the_last_listing_is_spared() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, "old", "name: orders, ports: [80]").await;
    let (sweeper, rule) = (sweeper(&cloud, "old"), sample::link(Kind::ForwardingRule, "orders"));
    let plan = sweeper.plan(&Selection::All).await.unwrap();
    cloud.before_call(move |cloud, call| {
        if call.is(lbaddr_fakes::Verb::Get, Kind::ForwardingRule) {
            let found: lbaddr::compute::ForwardingRule = cloud.find(&rule).unwrap();
            let labels = [("lbaddr-holder".into(), "another".into())].into();
            cloud.edit(&rule, &lbaddr::compute::Update::labels(labels, found.label_fingerprint)).unwrap();
        }
    });
    without_writes(&cloud, sweeper.run(&Selection::All, &plan)).await.unwrap();
}
