//! Only the listed ports answer, whatever wider firewall rules the network has.

use lbaddr::{audit::FindingKind, compute::HealthCheck};
use lbaddr_fakes::Quirk;

use super::*;
use crate::audit_support::audit;

const IP: &str = "10.128.0.50";
const ALL_PORTS: &str = "ip: 10.128.0.50, forwarding: all";

fn in_an_open_network() -> User {
    let user = User::new();
    user.allow_internal();
    user
}

#[tokio::test]
async fn an_unlisted_port_never_answers_from_the_first_write_to_the_last() {
    for keys in [
        "ports: [80, 81, 82, 83, 84, 85, 86]",
        "ports: [80, 81, 82, 83, 84, 85, 86], forwarding: exact",
        "ports: [80, 8000-8100]",
        "ports: [80], sharedAddress: false",
        "ports: [80], allProtocols: true",
    ] {
        let user = in_an_open_network();
        user.must_stay_closed(ip(IP), "22");
        user.must_stay_closed(ip(IP), "53/udp");
        user.apply(&format!("ip: {IP}, {keys}")).await;
        assert!(user.answers(ip(IP), "80"), "{keys}");
        user.delete("orders").await.unwrap();
        assert_eq!(user.cloud.all::<Firewall>().len(), 1, "{keys}");
    }
}

#[tokio::test]
async fn an_unlisted_port_of_an_ipv6_address_does_not_answer() {
    let user = User::new();
    let mut open = sample::firewall("open");
    (open.allowed, open.source_ranges) = (vec![Allowed::new("all", Vec::new())], vec![parse("::/0")]);
    user.cloud.add(open).unwrap();
    let ip = user.apply("ports: [80], ipFamilies: IPv6").await;
    assert!(user.answers(ip, "80") && !user.answers(ip, "22"));
}

#[tokio::test]
async fn a_dropped_port_stops_answering_and_can_come_back() {
    let user = in_an_open_network();
    let ip = user.apply("ports: [80, 443]").await;
    user.must_keep_answering(ip, "80");
    user.apply("ports: [80]").await;
    assert!(!user.answers(ip, "443"));
    user.apply("ports: [80, 443]").await;
    assert!(user.answers(ip, "443") && user.firewall("orders-deny").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_deny_rule_that_no_listing_shows_yet_is_found() {
    let user = in_an_open_network();
    let ip = user.apply("ports: [80, 443]").await;
    user.cloud.set_quirk(Quirk::LaggingListings, true);
    tokio::time::sleep(60 * SECOND).await;
    user.apply("ports: [80]").await;
    user.apply("ports: [80, 443]").await;
    assert!(user.answers(ip, "443"));
}

#[tokio::test]
async fn rules_that_forward_just_the_listed_ports_need_no_deny_rule() {
    for keys in ["ports: [80, 443, 53/udp]", "ports: [all], healthCheck: {port: 80}", "ports: [1-7]"] {
        let user = in_an_open_network();
        user.apply(keys).await;
        assert_eq!(user.firewall("orders-deny"), None, "{keys}");
    }
}

#[tokio::test]
async fn the_deny_rule_comes_before_an_allow_rule_of_any_priority() {
    let user = User::new();
    let mut first = sample::firewall("first");
    (first.allowed, first.priority) = (vec![Allowed::new("tcp", Vec::new())], Some(0));
    user.cloud.add(first).unwrap();
    let ip = user.apply(&format!("{ALL_PORTS}, ports: [80]")).await;
    assert!(!user.answers(ip, "22"));
}

#[tokio::test]
async fn probes_reach_a_port_that_is_closed_to_clients() {
    let user = in_an_open_network();
    let ip = user.apply(&format!("{ALL_PORTS}, ports: [80], healthCheck: {{port: 8080}}")).await;
    user.must_keep_answering(ip, "80");
    user.must_stay_closed(ip, "8080");
    user.apply(&format!("{ALL_PORTS}, ports: [80], healthCheck: {{port: 9090}}")).await;
}

#[tokio::test]
async fn a_neighbours_ports_stay_open_also_while_we_move_to_an_ip_with_all_ports() {
    let user = in_an_open_network();
    let ip = user.apply("name: host, ports: [443]").await;
    user.must_keep_answering(ip, "443");
    user.apply("address: host, ports: [80, 81]").await;
    user.apply("address: host, ports: [80]").await;
    let moved = entry(&format!("{ALL_PORTS}, ports: [80]"));
    user.provisioner().replace(true).build().ensure(&moved).await.unwrap();
    assert!(user.answers(parse(IP), "80") && !user.answers(parse(IP), "443"));
}

#[tokio::test]
async fn a_port_that_a_neighbours_unfinished_edit_still_denies_is_refused() {
    let user = User::new();
    let ip = user.apply("name: host, ports: [80, 443]").await;
    user.apply("name: host, ports: [80]").await;
    user.cloud.fail_when(|call| call.is(Verb::Delete, Kind::Firewall), Fault::Refuse);
    user.try_apply("name: host, ports: [81]").await.unwrap_err();
    user.cloud.clear_faults();
    assert!(matches!(user.refused("address: host, ports: [443]").await, Error::Unusable { .. }));
    user.apply("name: host, ports: [81]").await;
    user.apply("address: host, ports: [443]").await;
    assert!(user.answers(ip, "443"));
}

#[tokio::test]
async fn so_is_such_a_port_that_our_rule_forwards_already() {
    let (user, guest) = (User::new(), "address: host, allProtocols: true, healthCheck: {port: 9000}");
    user.apply("name: host, ports: [80], forwarding: all").await;
    user.cloud.remove(&user.cloud.all::<ForwardingRule>()[0].link).unwrap();
    let (served, wider) = (format!("{guest}, ports: [53/udp]"), format!("{guest}, ports: [53/udp, 81]"));
    user.apply(&served).await;
    assert!(matches!(user.refused(&wider).await, Error::Unusable { .. }));

    // Nor does it come in with a firewall rule that is put back.
    user.cloud.remove(&user.firewall("orders-fw").unwrap().link).unwrap();
    assert!(matches!(user.refused(&wider).await, Error::Unusable { .. }));
    user.apply(&served).await;
}

/// As a release made it, with no deny rule.
async fn released(user: &User) -> String {
    let keys = format!("{ALL_PORTS}, ports: [80]");
    user.apply(&keys).await;
    user.cloud.remove(&user.firewall("orders-deny").unwrap().link).unwrap();
    user.cloud.clear_calls();
    keys
}

#[tokio::test]
async fn after_an_upgrade_ports_that_nothing_admits_are_closed_with_one_write() {
    let user = User::new();
    let keys = released(&user).await;
    let findings = audit(&user.cloud).await.findings;
    assert!(findings.iter().any(|finding| finding.kind == FindingKind::Incomplete), "{findings:?}");
    user.apply(&keys).await;
    let writes = steps(&user.cloud);
    assert!(matches!(&writes[..], [write] if write.is(Verb::Insert, Kind::Firewall)), "{writes:?}");
}

#[tokio::test]
async fn after_an_upgrade_closing_a_port_that_answers_needs_consent_or_listing_it() {
    for way_on in ["ports: [80], allowInterruption: true", "ports: [22, 80]"] {
        let user = User::new();
        let mut ssh = sample::firewall("allow-ssh");
        ssh.allowed = vec![Allowed::new("tcp", vec![22.into()])];
        user.cloud.add(ssh).unwrap();
        let keys = released(&user).await;
        assert!(matches!(user.refused(&keys).await, Error::WouldInterrupt { .. }));
        user.apply(&format!("{ALL_PORTS}, {way_on}")).await;
        assert_eq!(user.answers(ip(IP), "22"), way_on.contains("22"));
    }
}

#[tokio::test]
async fn a_denied_write_of_the_deny_rule_forwards_nothing_and_gives_its_command() {
    let user = in_an_open_network();
    user.must_stay_closed(ip(IP), "22");
    user.cloud.deny(&parse("demo"), Kind::Firewall, Verb::WRITES);
    let error = user.try_apply(&format!("{ALL_PORTS}, ports: [80]")).await.unwrap_err();
    let Error::FirewallDenied { commands, .. } = error else { panic!("{error}") };
    let words =
        ["--action=deny", "--priority=0", "tcp:1-79", "tcp:81-65535", "--destination-ranges=10.128.0.50/32"];
    assert!(commands.iter().any(|command| words.iter().all(|word| command.contains(word))), "{commands:?}");
}

#[tokio::test]
async fn ports_stay_closed_through_a_rename_and_an_adoption() {
    let user = in_an_open_network();
    let ip = user.leave_a_strangers_balancer(&format!("{ALL_PORTS}, ports: [80]")).await;
    user.must_stay_closed(ip, "22");
    user.must_keep_answering(ip, "80");
    user.apply("adopt: legacy, ports: [80]").await;
    user.apply("name: shop, movedFrom: orders, ports: [80, 443]").await;
    assert!(user.answers(ip, "443"));
    assert_eq!(user.cloud.all::<Firewall>().iter().filter(|rule| !rule.denied.is_empty()).count(), 1);
}

#[tokio::test]
async fn the_probe_stays_on_its_port_for_as_long_as_that_is_listed() {
    let user = User::new();
    for (ports, probed) in [("[8080]", 8080), ("[443, 8080]", 8080), ("[443, 9090]", 443)] {
        user.apply(&format!("ports: {ports}")).await;
        assert_eq!(user.cloud.all::<HealthCheck>()[0].effective_port(), Some(probed), "{ports}");
    }
}

#[tokio::test]
async fn an_edit_that_deletes_a_rule_is_refused_while_routes_or_attachments_may_not_be_listed() {
    for kind in [Kind::Route, Kind::ServiceAttachment] {
        let user = User::new();
        user.apply("ports: [80]").await;
        user.cloud.deny(&parse("demo"), kind, &[Verb::List]);
        user.apply("ports: [80, 443]").await;
        let error = user.refused("ports: [80]").await;
        assert_eq!(error.cloud_error().map(|cause| cause.kind()), Some(lbaddr::compute::ErrorKind::Denied));
    }
}
