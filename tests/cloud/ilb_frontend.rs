//! The settings that only an insert can make, and which edits of a setting are cuts.

use std::sync::atomic::{AtomicUsize, Ordering};

use lbaddr::{
    compute::{Address, BackendService, Firewall, ForwardingRule, NextHop},
    ilb::Retention,
};
use lbaddr_fakes::{Call, Connection, FakeCloud, Fault, Quirk, sample};

use crate::{
    ilb_settings::{apply, parts_of, spec, try_apply},
    ilb_surroundings::warnings,
    support::*,
    wish::provisioner,
};

const DNS: &str = "ports: [53, 53/udp]\nipFamilies: [IPv4, IPv6]";

#[tokio::test]
async fn all_protocols_give_ipv6_both_tcp_and_udp_and_only_the_listed_ports() {
    let cloud = FakeCloud::new();
    refused(without_writes(&cloud, try_apply(&cloud, DNS)).await, &["`allProtocols: true`"]);
    let ips = apply(&cloud, &format!("{DNS}\notherProtocols: [icmp, gre]")).await.ips;
    assert_eq!((cloud.all::<ForwardingRule>().len(), cloud.all::<BackendService>().len()), (2, 1));
    for (client, served) in [ip("10.128.0.200"), ip("fd20::99")].into_iter().zip(ips) {
        let connections = [
            Connection::tcp(client, served, 53),
            Connection::udp(client, served, 53),
            Connection::tcp(client, served, 22),
        ];
        assert_eq!(connections.map(|connection| cloud.trace(&connection).is_served()), [true, true, false]);
    }
    let allowed = cloud.all::<Firewall>().into_iter().flat_map(|rule| rule.allowed);
    let mut others: Vec<_> =
        allowed.filter(|allowed| allowed.ports.is_empty()).map(|allowed| allowed.protocol).collect();
    others.sort();
    assert_eq!(others, ["47", "47", "58", "icmp"]);

    provisioner(&cloud).build().delete(spec("").id(), Retention::Delete).await.unwrap();
    assert_eq!((cloud.all::<Address>(), cloud.all::<BackendService>()), (vec![], vec![]));
}

#[tokio::test]
async fn a_cloud_that_refuses_all_protocols_on_ipv6_gets_a_clear_error() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::RefuseL3DefaultOnIpv6, true);
    let applied = try_apply(&cloud, &format!("{DNS}\nallProtocols: true")).await;
    refused(applied, &["refuses all protocols on IPv6", "leave out `allProtocols`"]);
    let reserved = addresses(&cloud);
    apply(&cloud, "ports: 53\nipFamilies: [IPv4, IPv6]").await;
    assert_eq!(addresses(&cloud), reserved);
}

fn dns_names(cloud: &FakeCloud) -> Vec<String> {
    cloud.all::<ForwardingRule>().into_iter().filter_map(|rule| rule.service_name).collect()
}

#[tokio::test]
async fn a_service_label_is_on_one_rule_and_makes_a_new_address_unshared() {
    const NAME: &str = "pg.db.il4.us-central1.lb.demo.internal";
    for (keys, is_shared) in [("", false), ("ports: [80, 53/udp]\nsharedAddress: true", true)] {
        let cloud = FakeCloud::new();
        apply(&cloud, &format!("{keys}\nserviceLabel: pg")).await;
        assert_eq!(
            (dns_names(&cloud), cloud.all::<Address>()[0].is_shared()),
            (vec![NAME.into()], is_shared)
        );
        assert_eq!(warnings(&cloud, keys).await, format!("the DNS name {NAME} goes away\n"));
        apply(&cloud, keys).await;
        assert_eq!(dns_names(&cloud), [""; 0]);
    }
}

#[tokio::test]
async fn a_label_set_by_hand_survives_when_its_rule_is_made_again() {
    let cloud = FakeCloud::new();
    apply(&cloud, "").await;
    let mut rule = cloud.all::<ForwardingRule>().remove(0);
    cloud.remove(&rule.link).unwrap();
    rule.service_label = Some("mine".into());
    cloud.add(rule).unwrap();
    without_writes(&cloud, try_apply(&cloud, "")).await.unwrap();
    apply(&cloud, "ports: 81").await;
    assert_eq!(dns_names(&cloud), ["mine.db.il4.us-central1.lb.demo.internal"]);
}

#[tokio::test]
async fn sharing_is_chosen_only_for_a_new_address() {
    let cloud = FakeCloud::new();
    let served = apply(&cloud, "sharedAddress: false").await.ips[0];
    cloud.add(sample::route("egress", NextHop::Ip(served))).unwrap();
    assert_eq!((cloud.all::<Address>()[0].is_shared(), warnings(&cloud, "").await), (false, String::new()));
    without_writes(&cloud, try_apply(&cloud, "sharedAddress: true")).await.unwrap();
    assert!(warnings(&cloud, "sharedAddress: true").await.contains("address db stays unshared"));
}

const PAIR: &str =
    "backends: {instances: us-central1-a/vm-1, failover: {instances: us-central1-b/vm-2, drain: false}}";
const SWAPPED: &str =
    "backends: {instances: us-central1-b/vm-2, failover: {instances: us-central1-a/vm-1, drain: false}}";

/// Edits, whether each is flagged, and what the gate names as it refuses one.
const EDITS: &[(&str, &str, bool, Option<&str>)] = &[
    ("", "allProtocols: true", true, Some("`allProtocols`")),
    ("allProtocols: true", "", true, Some("`allProtocols`")),
    ("sharedAddress: false", "otherProtocols: icmp", true, Some("`allProtocols`")),
    ("allProtocols: true", "allProtocols: true\nports: [80, 53/udp]\notherProtocols: esp", false, None),
    ("otherProtocols: [icmp, esp]", "otherProtocols: icmp", true, None),
    ("", "serviceLabel: pg", true, Some("`serviceLabel`")),
    ("", "subsetting: true", true, Some("`subsetting`")),
    ("", "sourceTags: web", true, None),
    ("sourceTags: web", "sourceTags: [web, batch]", false, None),
    ("", "targetServiceAccounts: db@demo.example", true, Some("vm-1")),
    (PAIR, SWAPPED, true, None),
    ("", "healthCheck: {protocol: HTTPS, interval: 2s}\nlogging: true\ndrainingTimeout: 1m", false, None),
];

#[tokio::test]
async fn an_edit_that_ends_connections_is_flagged_and_obeys_the_gate() {
    for (before, after, is_flagged, refusal) in EDITS {
        let cloud = FakeCloud::new();
        apply(&cloud, before).await;
        let careful = provisioner(&cloud).allow_interruption(false).build();
        let plan = provisioner(&cloud).build().plan(&spec(after)).await.unwrap();
        assert_eq!(plan.steps.iter().any(|step| step.interrupts_traffic), *is_flagged, "{after}");
        match refusal {
            Some(words) => {
                drop(refused(without_writes(&cloud, careful.ensure(&spec(after))).await, &[words]))
            }
            None => drop(careful.ensure(&spec(after)).await.unwrap()),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_at_any_write_of_an_edit_the_old_file_restores_every_setting() {
    for (before, after, ..) in EDITS {
        for write in 0.. {
            let cloud = FakeCloud::new();
            let ips = try_apply(&cloud, before).await.unwrap().ips;
            let (parts, written) = (parts_of(&cloud), AtomicUsize::new(0));
            let is_its_turn =
                move |call: &Call| is_step(call) && written.fetch_add(1, Ordering::Relaxed) == write;
            cloud.fail_once(is_its_turn, Fault::ApplyAndHang);
            if unless_it_hangs(try_apply(&cloud, after)).await.is_some() {
                assert!(write > 0, "{after}");
                break;
            }
            // Going back to everyone takes writing that out.
            let sources = if before.contains("source") { "" } else { "sourceRanges: [0.0.0.0/0, '::/0']" };
            assert_eq!(try_apply(&cloud, &format!("{before}\n{sources}")).await.unwrap().ips, ips);
            assert_eq!(parts_of(&cloud), parts, "{after}, write {write}");
        }
    }
}
