//! Nobody new gets in because a key was left out.

use super::*;

const NARROW: &str = "ports: [80], sourceRanges: [10.1.0.0/20]";
const OUTSIDER: &str = "172.16.0.9";

#[tokio::test]
async fn an_edit_admits_everyone_only_where_that_is_written_out() {
    for before in [NARROW, "ports: [80], sourceTags: [web]", "ports: [80], manageFirewall: false"] {
        let user = User::new();
        let ip = user.apply(before).await;
        for keys in ["ports: [80]", "ports: [81]"] {
            assert!(matches!(user.refused(keys).await, Error::WouldAdmitEveryone { .. }), "{before}: {keys}");
        }
        user.apply("ports: [80], sourceRanges: [0.0.0.0/0]").await;
        assert!(user.admits(OUTSIDER, ip, "80"));
    }
}

#[tokio::test]
async fn a_deleted_rule_is_guarded_also_if_its_sources_came_later_or_from_an_earlier_release() {
    for is_of_an_earlier_release in [false, true] {
        let user = User::new();
        user.apply("ports: [80]").await;
        user.apply("ports: [80], sourceRanges: [10.1.0.0/16]").await;
        if is_of_an_earlier_release {
            let found = user.cloud.all::<lbaddr::compute::HealthCheck>().remove(0);
            let mut earlier = found.clone();
            earlier.description =
                found.description.replace(r#","lbaddr/made-by":"file","lbaddr/restricted":true"#, "");
            assert_ne!(earlier, found);
            user.cloud
                .edit(&found.link, &lbaddr::compute::Update::replace_health_check(&found, &earlier))
                .unwrap();
        }
        without_writes(&user.cloud, user.apply("ports: [80], sourceRanges: [10.1.0.0/16]")).await;
        user.cloud.remove(&user.firewall("orders-fw").unwrap().link).unwrap();
        assert!(matches!(user.refused("ports: [80]").await, Error::WouldAdmitEveryone { .. }));
    }
}

#[tokio::test]
async fn a_rule_that_was_deleted_by_hand_does_not_come_back_for_everyone() {
    for loses_its_forwarding_rule in [false, true] {
        let user = User::new();
        let ip = user.apply(NARROW).await;
        user.cloud.remove(&user.firewall("orders-fw-").unwrap().link).unwrap();
        if loses_its_forwarding_rule {
            user.cloud.remove(&user.cloud.all::<ForwardingRule>()[0].link).unwrap();
        }
        assert!(matches!(user.refused("ports: [80]").await, Error::WouldAdmitEveryone { .. }));
        user.apply(NARROW).await;
        assert!(user.admits("10.1.0.9", ip, "80") && !user.admits(OUTSIDER, ip, "80"));
    }
}

#[tokio::test]
async fn no_flag_stands_in_for_writing_everyone_out() {
    let user = User::new();
    user.apply(NARROW).await;
    let bold = user.provisioner().replace(true).allow_interruption(true).build();
    assert!(matches!(bold.plan(&entry("ports: [80]")).await, Err(Error::WouldAdmitEveryone { .. })));
    assert!(matches!(bold.ensure(&entry("ports: [80]")).await, Err(Error::WouldAdmitEveryone { .. })));
}

#[tokio::test]
async fn an_adoption_or_a_move_with_no_sources_is_refused_unless_it_was_open() {
    for (before, is_refused) in
        [(NARROW, true), ("ports: [80], manageFirewall: false", true), ("ports: [80]", false)]
    {
        for key in ["adopt", "movedFrom"] {
            let user = User::new();
            match key {
                "adopt" => user.leave_a_strangers_balancer(before).await,
                _ => user.apply(&format!("name: legacy, {before}")).await,
            };
            let keys = format!("{key}: legacy, ports: [80]");
            if is_refused {
                assert!(
                    matches!(user.refused(&keys).await, Error::WouldAdmitEveryone { .. }),
                    "{key}: {before}"
                );
            } else {
                user.apply(&keys).await;
            }
        }
    }
}

#[tokio::test]
async fn an_open_balancer_is_finished_edited_and_repaired_with_no_sources() {
    let user = User::new();
    user.cloud.fail_when(|call| call.is(Verb::Insert, Kind::Firewall), Fault::Refuse);
    user.try_apply("ports: [80]").await.unwrap_err();
    user.cloud.clear_faults();
    user.apply("ports: [80, 443], ipFamilies: [IPv4, IPv6]").await;
    user.cloud.remove(&user.firewall("orders-fw-").unwrap().link).unwrap();
    let ip = user.apply("ports: [80, 443]").await;
    assert!(user.admits(OUTSIDER, ip, "443"));
}

#[tokio::test]
async fn a_create_that_an_earlier_release_began_is_finished_with_no_sources() {
    let user = User::new();
    user.cloud.fail_when(|call| call.is(Verb::Insert, Kind::Address), Fault::Refuse);
    user.try_apply("ports: [80]").await.unwrap_err();
    user.cloud.clear_faults();
    let found = user.cloud.all::<lbaddr::compute::HealthCheck>().remove(0);
    let mut earlier = found.clone();
    earlier.description = found.description.replace(r#","lbaddr/made-by":"file""#, "");
    assert_ne!(earlier, found);
    user.cloud.edit(&found.link, &lbaddr::compute::Update::replace_health_check(&found, &earlier)).unwrap();
    user.apply("ports: [80]").await;
}

#[test]
fn an_empty_list_of_sources_is_bad_input() {
    let read = |keys: &str| Spec::parse(format!("{{name: a, ports: [80], {VMS}, {keys}}}").as_bytes());
    for keys in [
        "sourceRanges: []",
        "sourceRanges: [], sourceTags: [web]",
        "sourceTags: []",
        "sourceServiceAccounts: []",
    ] {
        refused(read(keys), &["the list is empty"]);
    }
    read("sourceTags: [], sourceRanges: [10.0.0.0/8]").unwrap();
    refused(lbaddr::ilb::Settings::parse(b"sourceRanges: []"), &["the list is empty"]);
}

#[tokio::test]
async fn a_rule_for_everyone_gives_way_to_the_networks_deny_rules() {
    for priority in [2000, 65534] {
        for edits in [&["ports: [80]"][..], &[NARROW, "ports: [80], sourceRanges: [0.0.0.0/0]"]] {
            let user = User::new();
            user.deny("172.16.0.0/12", priority);
            for keys in edits {
                let ip = user.apply(keys).await;
                assert!(user.answers(ip, "80") && !user.admits(OUTSIDER, ip, "80"), "{keys}");
            }
        }
    }
}

#[tokio::test]
async fn a_rule_for_everyone_keeps_the_priority_that_it_is_found_with() {
    let user = User::new();
    user.apply("ports: [80]").await;
    let link = user.firewall("orders-fw-").unwrap().link;
    user.cloud.write_json("PATCH", &link.to_string(), &serde_json::json!({"priority": 1000})).unwrap();
    without_writes(&user.cloud, user.apply("ports: [80]")).await;
    user.apply("ports: [80, 443]").await;
    user.apply("name: shop, movedFrom: orders, ports: [80, 443]").await;
    assert_eq!(user.firewall("shop-fw-").unwrap().priority, Some(1000));
}

#[tokio::test]
async fn giving_way_to_a_deny_rule_that_has_clients_of_ours_needs_consent() {
    let user = User::new();
    user.deny("172.16.0.0/12", 2000);
    let ip = user.apply("ports: [80], sourceRanges: [172.16.0.0/24]").await;
    let open = "ports: [80], sourceRanges: [0.0.0.0/0]";
    assert!(matches!(user.refused(open).await, Error::WouldInterrupt { .. }));
    user.apply(&format!("{open}, firewallPriority: 1000")).await;
    assert!(user.admits(OUTSIDER, ip, "80"));
}

#[tokio::test]
async fn priority_and_logging_follow_their_keys_and_go_back() {
    let user = User::new();
    for (keys, expected) in [
        ("", [(65534, false), (1000, false), (0, false)]),
        (", firewallPriority: 900, firewallLogging: true", [(900, true), (900, false), (0, true)]),
        ("", [(65534, false), (1000, false), (0, false)]),
    ] {
        user.apply(&format!("ports: [80], forwarding: all{keys}")).await;
        let rules = ["orders-fw-", "orders-probes-", "orders-deny-"].map(|name| user.firewall(name).unwrap());
        assert_eq!(rules.map(|rule| (rule.effective_priority(), rule.log_config.enable)), expected);
    }
    let file = format!("{{name: a, ports: [80], {VMS}, firewallPriority: 65535}}");
    refused(Spec::parse(file.as_bytes()), &["firewallPriority", "65534"]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_takes_the_firewall_rules_that_no_listing_shows_yet_before_their_ip() {
    let routed = "sourceRanges: [10.0.0.0/8], targetTags: [web], routes: [{to: 192.168.0.0/16}]";
    let in_a_host = format!("subnet: {HOST_SUBNET}");
    for (keys, has_a_rule) in [("", true), (&in_a_host, true), (&in_a_host, false), (routed, false)] {
        let user = User::new();
        add_shared_vpc(&user.cloud);
        user.cloud.set_quirk(lbaddr_fakes::Quirk::LaggingListings, true);
        let keys = format!("ports: [80], backends: {{instances: []}}, allowInterruption: true, {keys}");
        for inserts_firewalls in [false, true] {
            tokio::time::sleep(10 * SECOND).await;
            let is_refused = move |call: &lbaddr_fakes::Call| {
                call.is(Verb::Insert, Kind::Firewall) && !inserts_firewalls
                    || call.is(Verb::Insert, Kind::ForwardingRule) && !has_a_rule
            };
            user.cloud.fail_when(is_refused, Fault::Refuse);
            let applied = user.try_apply(keys.trim_end_matches(", ")).await;
            assert_eq!(applied.is_ok(), inserts_firewalls && has_a_rule, "{applied:?}");
            user.cloud.clear_faults();
        }
        assert!(user.firewall("orders").is_some(), "{keys}");
        user.cloud.after_change(move |cloud, _| {
            assert!(!addresses(cloud).is_empty() || cloud.all::<Firewall>().is_empty(), "{keys}");
        });
        user.delete("orders").await.unwrap();
    }
}
