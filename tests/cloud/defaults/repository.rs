//! The keys and the leniency that a repository of many balancers needs.

use std::sync::Arc;

use lbaddr::audit::{Outcome, Pruner, Reason, Selection};

use super::*;
use crate::{
    audit_support::{audit, links, sweeper},
    each_fault::each_fault_at,
};

async fn prune_all_but_another(user: &User) {
    let wanted = [(user.cloud.region(), entry("name: another, ports: [80]"))];
    let pruner = Pruner::new(Arc::new(user.cloud.clone()), parse(user.owner), wanted).unwrap();
    pruner.run(&pruner.plan().await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_protected_balancer_is_not_deleted_pruned_swept_or_moved_until_the_key_is_off() {
    let user = User::new();
    user.apply("ports: [80], protect: true").await;
    let attempts = async {
        assert!(matches!(user.delete("orders").await, Err(Error::Protected { .. })));
        prune_all_but_another(&user).await;
        let sweeper = sweeper(&user.cloud, user.owner);
        let swept =
            sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await.unwrap()).await.unwrap();
        let is_protected =
            |outcome: &Outcome| matches!(outcome, Outcome::Spared { reason: Reason::Protected, .. });
        assert!(
            !swept.resources.is_empty() && swept.resources.iter().all(|item| is_protected(&item.outcome)),
            "{swept:#?}"
        );
        for key in ["", ", protect: true"] {
            let moved = entry(&format!("ports: [80], ip: 10.128.0.51{key}"));
            let result = user.provisioner().replace(true).build().ensure(&moved).await;
            assert!(matches!(result, Err(Error::Protected { .. })), "{result:?}");
        }
    };
    without_writes(&user.cloud, attempts).await;

    user.apply("name: shop, movedFrom: orders, ports: [443], protect: true").await;
    assert!(matches!(user.delete("shop").await, Err(Error::Protected { .. })));
    user.apply("name: shop, ports: [443]").await;
    assert!(user.delete("shop").await.unwrap().changed);
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_abandons_survives_each_fault_and_never_adopts_again() {
    const KEYS: &str = "adopt: legacy, ports: [80], abandon: true";
    let start = User::new();
    let ip = start.leave_a_strangers_balancer("ports: [80]").await;
    start.apply("adopt: legacy, ports: [80], protect: true").await;
    let parts = links(&start.cloud);
    let user_of = |cloud: &FakeCloud| User { cloud: cloud.clone(), ..start.clone() };
    let abandon = async |cloud: &mut FakeCloud| user_of(cloud).try_apply(KEYS).await;
    each_fault_at(
        lbaddr_fakes::Call::is_write,
        async || start.cloud.fork(),
        abandon,
        async |cloud, _| {
            let user = user_of(&cloud);
            user.try_apply(KEYS).await.unwrap();
            without_writes(&cloud, user.try_apply(KEYS)).await.unwrap();
            without_writes(&cloud, prune_all_but_another(&user)).await;
            assert!(user.answers(ip, "80") && links(&cloud) == parts);
        },
    )
    .await;
}

#[tokio::test]
async fn a_stale_adopt_never_takes_back_what_the_command_abandoned() {
    let user = User::new();
    let ip = user.leave_a_strangers_balancer("ports: [80]").await;
    user.must_keep_answering(ip, "80");
    let mut keys = "adopt: legacy, ports: [80]".to_owned();
    for time in 1..=2 {
        user.apply(&keys).await;
        user.provisioner().build().abandon(entry(&keys).id()).await.unwrap();
        assert!(matches!(user.refused(&keys).await, Error::Abandoned { reclaim, .. } if reclaim == time));
        without_writes(&user.cloud, prune_all_but_another(&user)).await;
        keys = format!("adopt: legacy, reclaim: {time}, ports: [80]");
    }
    assert_eq!(user.apply(&keys).await, ip);
}

#[tokio::test]
async fn an_entry_that_abandons_makes_nothing_and_leaves_the_next_holder_alone() {
    let (user, keys) = (User::new(), "ports: [80], abandon: true");
    without_writes(&user.cloud, user.try_apply(keys)).await.unwrap();
    user.apply("ports: [80]").await;
    user.try_apply(keys).await.unwrap();
    user.colleague("platform").apply("adopt: orders, ports: [80]").await;
    without_writes(&user.cloud, user.try_apply(keys)).await.unwrap();
}

#[tokio::test]
async fn an_entry_whose_adopted_balancer_was_deleted_is_built_again_on_its_ip() {
    let user = User::new();
    let ip = user.leave_a_strangers_balancer("ports: [80]").await;
    let keys = format!("adopt: legacy, ip: {ip}, ports: [80]");
    user.apply(&keys).await;
    user.delete("orders").await.unwrap();
    assert!(matches!(user.refused("adopt: legacy, ports: [80]").await, Error::Missing { .. }));
    assert_eq!(user.apply(&keys).await, ip);
    assert!(user.answers(ip, "80"));
}

#[tokio::test]
async fn a_deleted_vm_does_not_hold_up_an_edit_and_is_reported() {
    let user = User::new();
    let ip = user.apply("ports: [80], sourceRanges: [10.0.0.0/8]").await;
    let vm = sample::link(Kind::Instance, "us-central1-b/vm-2");
    user.cloud.remove(&vm).unwrap();
    let urgent = "ports: [80], sourceRanges: [10.1.0.0/16]";
    assert!(matches!(user.try_apply(urgent).await, Err(Error::Missing { resource, .. }) if resource == vm));
    assert!(user.answers(ip, "80") && !user.admits("10.2.0.9", ip, "80"));
    assert!(matches!(user.refused(urgent).await, Error::Missing { .. }));
}

#[tokio::test]
async fn no_vm_leaves_for_one_whose_name_is_mistyped() {
    let user = User::new();
    user.apply("ports: [80]").await;
    let swapped = "ports: [80], backends: {instances: [us-central1-a/vm-1, us-central1-c/vm3]}";
    assert!(matches!(user.refused(swapped).await, Error::Missing { .. }));
}

#[tokio::test]
async fn probes_are_left_to_one_rule_of_the_network_once_that_admits_them() {
    let (user, keys) = (User::new(), "ports: [80], sourceRanges: [10.0.0.0/8]");
    let left = format!("{keys}, probeFirewall: false");
    let warns =
        async || user.plan(&left).await.warnings.iter().any(|warning| warning.to_string().contains("probes"));
    assert!(warns().await);
    let ip = user.apply(keys).await;
    user.must_keep_answering(ip, "80");
    assert!(matches!(user.refused(&left).await, Error::WouldInterrupt { .. }));

    let mut probes = sample::firewall("allow-probes");
    probes.source_ranges = vec![parse("35.191.0.0/16")];
    user.cloud.add(probes).unwrap();
    assert!(!warns().await);
    user.apply(&left).await;
    assert_eq!((user.firewall("orders-probes"), audit(&user.cloud).await.findings), (None, vec![]));
    let moved = user.refused(&format!("{left}, healthCheck: {{port: 9000}}")).await;
    assert!(matches!(moved, Error::WouldInterrupt { .. }), "{moved}");
}
