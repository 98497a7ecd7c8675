//! What an audit says of routes and deny rules, and what it suggests.

use lbaddr::{
    audit::FindingKind,
    compute::{Allowed, HealthCheck, Kind, NextHop, Update},
};
use lbaddr_fakes::{FakeCloud, sample};

use super::OWNER;
use crate::{audit_support::*, diagnosis_support::*, support::*};

#[tokio::test(start_paused = true)]
async fn a_rule_of_ours_for_everyone_is_reported_only_where_it_overrides_a_deny() {
    let mut udp_only = denial("deny", "172.16.0.0/12", 2000);
    udp_only.denied = vec![Allowed::new("udp", vec![])];
    let mut elsewhere = denial("deny", "172.16.0.0/12", 2000);
    elsewhere.destination_ranges = vec![parse("10.9.0.0/16")];
    for (sources, deny, is_reported) in [
        ("0.0.0.0/0", denial("deny", "172.16.0.0/12", 2000), true),
        ("10.0.0.0/8", denial("deny", "10.0.0.0/12", 2000), false),
        ("0.0.0.0/0", denial("deny", "172.16.0.0/12", 1000), false),
        ("0.0.0.0/0", udp_only, false),
        ("0.0.0.0/0", elsewhere, false),
    ] {
        let cloud = FakeCloud::new();
        apply_keys(&cloud, OWNER, &format!("name: web, ports: [80], sourceRanges: [{sources}]")).await;
        let ours = part(&cloud, Kind::Firewall, "web-fw");
        // As version 0.1 made it.
        edit_firewall(&cloud, &ours, |rule| rule.priority = Some(1000));
        let deny = cloud.add(deny).unwrap();
        let found: Vec<_> =
            audit(&cloud).await.findings.into_iter().map(|one| (one.kind, one.resources)).collect();
        let expected = if is_reported {
            vec![(FindingKind::OverridesDeny, vec![ours, deny.link.clone()])]
        } else {
            vec![]
        };
        assert_eq!(found, expected, "{sources} {deny:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_command_is_suggested_that_a_route_would_have_refused() {
    let cloud = FakeCloud::new();
    let held = hold(&cloud, OWNER, "next-hop").await;
    apply_keys(&cloud, OWNER, "name: nat, ports: [80], sharedAddress: false").await;
    let hops = [NextHop::Ip(held.ip.unwrap()), NextHop::Rule(sample::link(Kind::ForwardingRule, "nat"))];
    for (index, hop) in (0..).zip(hops) {
        let mut route = sample::route(&format!("out-{index}"), hop);
        route.priority = Some(index);
        cloud.add(route).unwrap();
    }
    let findings = auditor(&cloud).expected(file(OWNER, &[])).run().await.unwrap().findings;
    let [orphan] = &findings[..] else { panic!("{findings:#?}") };
    assert_eq!((orphan.kind, &orphan.command), (FindingKind::Orphaned, &None));
    assert!(orphan.advice.contains("route out-1"), "{orphan:?}");
}

#[tokio::test(start_paused = true)]
async fn every_suggested_lbaddr_command_names_an_owner() {
    let cloud = FakeCloud::new();
    hold(&cloud, "default", "idle").await;
    add_described(&cloud, "left", r#"{"kubernetes.io/service-name":"shop/left"}"#);
    cloud.add_rule("bare", None).unwrap();
    apply_keys(&cloud, "default", "name: web, ports: [80]").await;
    cloud.remove(&sample::link(Kind::ForwardingRule, "web")).unwrap();

    let mut commands = vec![diagnose(&cloud, &about("web")).await.cause.unwrap().command];
    for finding in audit(&cloud).await.findings {
        commands.extend([finding.command, finding.alternative.and_then(|other| other.command)]);
    }
    let ours: Vec<_> =
        commands.into_iter().flatten().filter(|command| command.starts_with("lbaddr")).collect();
    assert_eq!(ours.len(), 6, "{ours:#?}");
    assert!(ours.iter().all(|command| command.contains(" --owner=default")), "{ours:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_is_the_only_finding_of_its_balancer_and_spares_it() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, OWNER, "name: web, ports: [80]").await;
    let found: HealthCheck = cloud.all().remove(0);
    let mut damaged = found.clone();
    damaged.description = found.description.replace(r#"["web"]"#, "7");
    cloud.edit(&found.link, &Update::replace_health_check(&found, &damaged)).unwrap();

    let findings = auditor(&cloud).expected(file(OWNER, &[])).run().await.unwrap().findings;
    let findings: Vec<_> = findings.into_iter().map(|one| (one.kind, one.resources, one.command)).collect();
    assert_eq!(findings, [(FindingKind::DamagedRecord, vec![found.link], None)]);
    assert_eq!(without_writes(&cloud, super::sweep(&cloud)).await.unwrap().failed().count(), 0);
}
