//! A cut that is a side effect needs consent.

use super::*;

const UNSHARED: &str = "address: unshared, ports: [80]";
const UNSHARED_EDITED: &str = "address: unshared, ports: [80, 443]";

/// One rule with listed ports, on an address that takes no second rule.
async fn on_an_unshared_address() -> (User, IpAddr) {
    let user = User::new();
    add_users_address(&user.cloud, "unshared", "10.128.0.60");
    let ip = user.apply(&format!("{UNSHARED}, forwarding: exact")).await;
    (user, ip)
}

#[tokio::test]
async fn a_port_is_served_throughout_while_another_is_added() {
    let user = User::new();
    let ip = user.apply("ports: [80]").await;
    user.must_keep_answering(ip, "80");
    user.apply("ports: [80, 443]").await;
    assert!(user.answers(ip, "443"));
}

#[tokio::test]
async fn an_exact_balancer_turns_additive_with_no_write() {
    for ports in ["[80]", "[80, 443, 53/udp]", "[1, 2, 3, 4, 5, 6, 7]", "[80, all/udp]"] {
        let (user, keys) = (User::new(), format!("ports: {ports}, ipFamilies: [IPv4]"));
        user.apply(&format!("{keys}, forwarding: exact")).await;
        without_writes(&user.cloud, user.apply(&keys)).await;
    }
}

#[tokio::test]
async fn a_port_that_needs_its_rule_made_again_is_refused() {
    let (user, _) = on_an_unshared_address().await;
    assert!(matches!(user.refused(UNSHARED_EDITED).await, Error::WouldInterrupt { .. }));

    let user = User::new();
    user.apply("ports: [1-50]").await;
    assert!(matches!(user.refused("ports: [1-51]").await, Error::WouldInterrupt { .. }));
}

#[tokio::test]
async fn a_plan_shows_the_cut_and_whether_the_keys_consent_to_it() {
    let (user, _) = on_an_unshared_address().await;
    for (keys, needs_consent) in
        [("", true), (", allowInterruption: true", false), (", forwarding: exact", false)]
    {
        let plan = user.plan(&format!("{UNSHARED_EDITED}{keys}")).await;
        let cuts = plan.steps.iter().flat_map(|step| &step.cuts).filter(|cut| cut.still_wanted);
        assert_eq!(Vec::from_iter(cuts.map(|cut| cut.needs_consent)), [needs_consent], "{keys}");
    }
}

#[tokio::test]
async fn either_key_consents_unless_the_provisioner_forbids_it() {
    for key in ["allowInterruption: true", "forwarding: exact"] {
        let ((user, ip), keys) = (on_an_unshared_address().await, format!("{UNSHARED_EDITED}, {key}"));
        let forbidding = user.provisioner().allow_interruption(false).build();
        let result = without_writes(&user.cloud, forbidding.ensure(&entry(&keys))).await;
        assert!(matches!(result, Err(Error::WouldInterrupt { .. })), "{result:?}");
        user.apply(&keys).await;
        assert!(user.answers(ip, "443"));
    }
}

#[tokio::test]
async fn the_provisioner_consents_for_a_spec_that_does_not() {
    let (user, ip) = on_an_unshared_address().await;
    user.provisioner().allow_interruption(true).build().ensure(&entry(UNSHARED_EDITED)).await.unwrap();
    assert!(user.answers(ip, "443"));
}

#[tokio::test]
async fn exact_consents_to_port_edits_and_to_no_other_cut() {
    for key in ["serviceLabel: db", "subsetting: true", "targetTags: [mistyped]", "allProtocols: true"] {
        let (user, _) = on_an_unshared_address().await;
        let error = user.refused(&format!("{UNSHARED_EDITED}, forwarding: exact, {key}")).await;
        assert!(matches!(error, Error::WouldInterrupt { .. }), "{key}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_vm_that_changes_its_role_cuts_nothing_where_the_cloud_refuses_it_two_groups() {
    let roles = |primary: &str, failover: &str| {
        format!("ports: [80], backends: {{instances: [{primary}], failover: {{instances: [{failover}]}}}}")
    };
    let [one, other, spare] = ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-b/spare"];
    let user = User::new();
    add_tagged_vm(&user.cloud, spare, "any");
    user.cloud.set_quirk(lbaddr_fakes::Quirk::RefuseVmInTwoGroups, true);
    let ip = user.apply(&roles(one, &format!("{other}, {spare}"))).await;
    user.must_keep_answering(ip, "80");
    let promoted = roles(&format!("{one}, {other}"), spare);
    refused(user.try_apply(&promoted).await, &["two groups"]);

    // It can leave in one edit, and come back in the next.
    user.apply(&roles(one, spare)).await;
    user.apply(&promoted).await;
}
