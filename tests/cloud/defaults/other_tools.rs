//! What people and other tools do to a balancer's parts: it stays, and a plan says so where it does harm.

use lbaddr::compute::{Address, Backend, BackendService, Endpoint, HealthCheck, Update};

use super::*;
use crate::each_fault::each_fault_at;

fn edit_firewall(user: &User, edit: impl FnOnce(&mut Firewall)) {
    let found = user.firewall("orders-fw").unwrap();
    let mut edited = found.clone();
    edit(&mut edited);
    user.cloud.edit(&found.link, &Update::replace_firewall(&found, &edited)).unwrap();
}

fn edit_service(user: &User, edit: impl FnOnce(&mut BackendService)) {
    let found = user.cloud.all::<BackendService>().remove(0);
    let mut edited = found.clone();
    edit(&mut edited);
    user.cloud.edit(&found.link, &Update::replace_backend_service(&found, &edited)).unwrap();
}

/// Gives every address and rule another tool's label.
fn add_cost_center(cloud: &FakeCloud) {
    let addresses =
        cloud.all::<Address>().into_iter().map(|one| (one.link, one.labels, one.label_fingerprint));
    let rules =
        cloud.all::<ForwardingRule>().into_iter().map(|one| (one.link, one.labels, one.label_fingerprint));
    for (link, mut labels, fingerprint) in addresses.chain(rules) {
        labels.insert("cost-center".into(), "7".into());
        cloud.edit(&link, &Update::labels(labels, fingerprint)).unwrap();
    }
}

/// The keys of the one address, and of the one rule.
fn label_keys(cloud: &FakeCloud) -> [Vec<String>; 2] {
    [cloud.all::<Address>().remove(0).labels, cloud.all::<ForwardingRule>().remove(0).labels]
        .map(|labels| but_for_bookkeeping(&labels).into_keys().collect())
}

/// What the drift of a plan with no steps harms.
async fn harms(user: &User, keys: &str) -> Vec<String> {
    let plan = user.plan(keys).await;
    assert!(plan.is_empty(), "{plan:#?}");
    let harms = Vec::from_iter(plan.drift.iter().filter_map(|drift| drift.harm.clone()));
    assert_eq!(
        (plan.has_harmful_drift(), plan.warnings.len()),
        (!harms.is_empty(), harms.len()),
        "{plan:#?}"
    );
    harms
}

#[tokio::test(start_paused = true)]
async fn only_labels_that_lbaddr_set_are_removed_whatever_fails() {
    const EDITED: &str = "ports: [81], forwarding: exact, labels: {tier: gold}";
    let start = User::new();
    start.apply("ports: [80], labels: {team: a}").await;
    add_cost_center(&start.cloud);
    without_writes(&start.cloud, start.apply("ports: [80], labels: {team: a}")).await;
    let user_of = |cloud: &FakeCloud| User { cloud: cloud.clone(), ..start.clone() };
    each_fault_at(
        |call| is_step(call) && call.verb == Verb::SetLabels,
        async || start.cloud.fork(),
        async |cloud| user_of(cloud).try_apply("ports: [80], labels: {tier: gold}").await,
        async |cloud, _| {
            user_of(&cloud).apply("ports: [80]").await;
            assert_eq!(label_keys(&cloud), [["cost-center"]; 2]);
        },
    )
    .await;
    start.apply(EDITED).await;
    assert_eq!(label_keys(&start.cloud), [["cost-center", "tier"]; 2], "also on a rule that is made again");
}

#[tokio::test]
async fn a_new_balancer_has_no_drift_and_a_harmless_edit_is_only_listed() {
    let (user, keys) = (User::new(), "ports: [80, 53/udp], labels: {team: a}");
    user.apply(keys).await;
    assert_eq!(user.plan(keys).await.drift, []);
    edit_service(&user, |service| service.log_config.enable = true);
    add_cost_center(&user.cloud);
    assert_eq!(harms(&user, keys).await, [""; 0]);
    let changes = Vec::from_iter(
        user.plan(keys).await.drift.iter().flat_map(|one| &one.changes).map(ToString::to_string),
    );
    assert_eq!(
        changes,
        ["logging: false -> true", "labels: cost-center=7", "labels: cost-center=7", "labels: cost-center=7"]
    );
}

#[tokio::test]
async fn target_accounts_that_were_set_by_hand_and_stop_traffic_are_reported() {
    let (user, keys) = (User::new(), "ports: [80]");
    let ip = user.apply(keys).await;
    edit_firewall(&user, |rule| {
        rule.target_service_accounts = vec!["db@demo.iam.gserviceaccount.com".into()]
    });
    assert!(!user.answers(ip, "80"));
    assert!(matches!(&harms(&user, keys).await[..], [harm] if harm.contains("vm-1")));
    user.apply("ports: [80], targetServiceAccounts: []").await;
    assert!(user.answers(ip, "80"), "the warning's advice works");
}

#[tokio::test]
async fn a_priority_that_was_set_by_hand_is_reported_where_it_passes_a_deny_rule() {
    let keys = "ports: [80], sourceRanges: [10.0.0.0/8]";
    for (denial, by_hand, is_harmful) in [(2000, 3000, true), (900, 500, true), (2000, 500, false)] {
        let user = User::new();
        user.deny("10.2.0.0/16", denial);
        let ip = user.apply(keys).await;
        let was_admitted = user.admits("10.2.0.9", ip, "80");
        edit_firewall(&user, |rule| rule.priority = Some(by_hand));
        assert_eq!(user.admits("10.2.0.9", ip, "80") != was_admitted, is_harmful);
        assert_eq!(harms(&user, keys).await.len(), usize::from(is_harmful));
    }
}

#[tokio::test]
async fn a_reply_that_was_set_by_hand_is_reported_while_no_backend_gives_it() {
    let (user, keys) = (User::new(), "ports: [80]");
    user.apply(keys).await;
    let found = user.cloud.all::<HealthCheck>().remove(0);
    let mut edited = found.clone();
    edited.tcp_health_check.as_mut().unwrap().response = Some("pong".into());
    user.cloud.edit(&found.link, &Update::replace_health_check(&found, &edited)).unwrap();
    assert_eq!(harms(&user, keys).await, [""; 0]);
    for vm in ["us-central1-a/vm-1", "us-central1-b/vm-2"] {
        user.cloud.set_healthy(&sample::link(Kind::Instance, vm), false);
    }
    assert_eq!(harms(&user, keys).await, ["no backend passes that probe"]);
}

#[tokio::test(start_paused = true)]
async fn unmanaged_backends_stay_through_edits_and_each_fault() {
    const EDITED: &str = "ports: [80, 53/udp], sessionAffinity: ClientIP, backends: unmanaged";
    let start = User::new();
    assert_eq!(start.plan("ports: [80], backends: unmanaged").await.warnings, []);
    let ip = start.apply("ports: [80], backends: unmanaged").await;
    let blue = start.cloud.add(sample::endpoint_group("blue")).unwrap().link;
    start.cloud.edit(&blue, &Update::attach(vec![Endpoint::new(parse("vm-1"))])).unwrap();
    edit_service(&start, |service| service.backends.push(Backend::new(blue.clone())));
    without_writes(&start.cloud, start.apply("ports: [80], backends: unmanaged")).await;

    let user_of = |cloud: &FakeCloud| User { cloud: cloud.clone(), ..start.clone() };
    let watched = async || {
        let cloud = start.cloud.fork();
        user_of(&cloud).must_keep_answering(ip, "80");
        cloud
    };
    let finish = async |cloud, _| {
        let user = user_of(&cloud);
        user.apply(EDITED).await;
        assert!(user.answers(ip, "53/udp"));
        cloud.clear_hooks();
        user.delete("orders").await.unwrap();
        assert_eq!(cloud.endpoints(&blue).len(), 1);
    };
    each_fault_at(is_step, watched, async |cloud| user_of(cloud).try_apply(EDITED).await, finish).await;
}

#[tokio::test]
async fn backends_that_become_unmanaged_serve_on_and_can_be_managed_again() {
    let user = User::new();
    let ip = user.apply("ports: [80]").await;
    user.must_keep_answering(ip, "80");
    without_writes(&user.cloud, user.apply("ports: [80], backends: unmanaged")).await;
    user.apply("ports: [80], backends: {instances: [us-central1-c/vm-3]}").await;
    let unmanaged = entry("ports: [80], backends: unmanaged");
    assert_eq!(Spec::parse(unmanaged.to_yaml().as_bytes()).unwrap(), [unmanaged]);
    refused(Spec::parse(b"{name: a, ports: [80], backends: unmanged}"), &["`unmanaged`", "unmanged"]);
}

#[tokio::test]
async fn a_group_of_ours_that_a_strangers_service_uses_is_neither_emptied_nor_deleted() {
    let user = User::new();
    user.apply("ports: [80]").await;
    let mut theirs = sample::backend_service("theirs", "theirs");
    theirs.backends = user.cloud.all::<BackendService>().remove(0).backends;
    user.cloud.add(sample::health_check("theirs")).unwrap();
    user.cloud.add(theirs).unwrap();
    let error = user.refused("ports: [80], backends: {instances: [us-central1-a/vm-1]}").await;
    assert!(matches!(error, Error::Referenced { .. }), "{error}");
    assert!(matches!(
        without_writes(&user.cloud, user.delete("orders")).await,
        Err(Error::Referenced { .. })
    ));
}

#[tokio::test]
async fn an_ip_that_no_part_tells_any_more_is_not_replaced_unasked() {
    let (user, keys) = (User::new(), "ports: [80], manageFirewall: false");
    let ip = user.apply(keys).await;
    for kind in [Kind::ForwardingRule, Kind::Address] {
        user.cloud.remove(&sample::link(kind, "orders")).unwrap();
    }
    assert!(matches!(user.refused(keys).await, Error::IpLost { .. }));
    assert_eq!(user.apply(&format!("{keys}, ip: {ip}")).await, ip);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_was_just_made_is_used_and_its_balancer_is_read_while_listings_lag() {
    let (user, keys) = (User::new(), "ports: [80], backends: {groups: us-central1-a/blue}");
    user.cloud.set_quirk(lbaddr_fakes::Quirk::LaggingListings, true);
    tokio::time::sleep(10 * SECOND).await;
    user.cloud.add(sample::endpoint_group("blue")).unwrap();
    let ips = user.try_apply(keys).await.unwrap().ips;
    assert_eq!(user.provisioner().build().get(entry(keys).id()).await.unwrap().unwrap().ips, ips);
}

#[test]
fn a_key_that_would_do_harm_if_left_out_is_bad_input_if_left_empty() {
    for key in ["sourceRanges", "sourceTags", "sourceServiceAccounts"] {
        for value in ["", "''", "[]"] {
            let file = format!("name: a\nports: 80\nbackends: unmanaged\n{key}: {value}\n");
            refused(Spec::parse(file.as_bytes()), &[key, "0.0.0.0/0"]);
        }
        refused(lbaddr::ilb::Settings::parse(format!("{key}:").as_bytes()), &[key, "0.0.0.0/0"]);
    }
    entry("ports: [80], sourceRanges: 10.0.0.0/8, sourceTags: ");

    for key in [
        "protect",
        "retainAddress",
        "targetTags",
        "targetServiceAccounts",
        "publish:\n  natSubnets",
        "routes",
        "publish",
        "publish:\n  natSubnets: nat\n  accept",
    ] {
        for value in ["", "null", "''"] {
            let file = format!("name: a\nports: 80\nbackends: unmanaged\n{key}: {value}\n");
            refused(Spec::parse(file.as_bytes()), &["it is empty"]);
        }
        refused(lbaddr::ilb::Settings::parse(format!("{key}:").as_bytes()), &["it is empty"]);
    }
    assert_eq!(entry("ports: [80], routes: []"), entry("ports: [80]"));
}

#[tokio::test]
async fn a_balancer_whose_backend_service_a_strangers_rule_uses_is_spared_whole() {
    let user = User::new();
    user.apply("ports: [80]").await;
    let service = user.cloud.all::<BackendService>().remove(0).link;
    let theirs = user.cloud.add(sample::forwarding_rule("theirs", service.name().as_str(), None)).unwrap();
    let result = without_writes(&user.cloud, user.delete("orders")).await;
    assert!(matches!(result, Err(Error::Referenced { referrers, .. }) if referrers == [theirs.link.clone()]));
    user.cloud.remove(&theirs.link).unwrap();
    assert!(user.delete("orders").await.unwrap().changed);
}
