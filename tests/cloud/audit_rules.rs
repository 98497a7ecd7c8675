//! Status, audit and sweep of a load balancer that has several rules of one protocol.

use lbaddr::{
    audit::{FindingKind, Selection},
    compute::{ForwardingRule, Kind},
    diagnosis::Hop,
};
use lbaddr_fakes::{FakeCloud, sample};

use crate::{
    audit_support::*,
    diagnosis_support::{about, diagnose, inspector},
    support::parse,
};

/// Three rules for TCP, the first of which still lists the dropped port 81, and one for UDP.
async fn grown(cloud: &FakeCloud) -> Vec<ForwardingRule> {
    for ports in ["80, 81", "80, 81, 443", "80, 443, 8443, 53/udp"] {
        apply_keys(cloud, "prod", &format!("name: orders, forwarding: additive, ports: [{ports}]")).await;
    }
    let rules = cloud.all::<ForwardingRule>();
    assert_eq!(rules.len(), 4);
    rules
}

#[tokio::test]
async fn it_is_one_whole_balancer_and_a_dropped_port_is_no_fault() {
    let cloud = FakeCloud::new();
    grown(&cloud).await;
    assert_eq!(audit(&cloud).await.findings, []);
    assert_eq!(inspector(&cloud).list().await.unwrap().len(), 1);

    let status = diagnose(&cloud, &about("orders")).await;
    let followed: Vec<_> =
        status.paths.iter().flat_map(|path| &path.ports).map(ToString::to_string).collect();
    assert_eq!((followed.join(" "), &status.cause), ("80 443 8443 53".into(), &None));
    assert!(status.unseen.iter().any(|unseen| unseen.starts_with("TCP 81, which")), "{status:#?}");
    let dropped = diagnose(&cloud, &about("orders").port(parse("81"))).await.cause.unwrap();
    assert!(dropped.hop == Hop::Clients && dropped.advice.unwrap().contains("lacks the port"));
}

#[tokio::test]
async fn status_misses_any_one_of_its_rules() {
    for index in 0..4 {
        let cloud = FakeCloud::new();
        let lost = grown(&cloud).await.remove(index);
        cloud.remove(&lost.link).unwrap();
        let cause = diagnose(&cloud, &about("orders")).await.cause.unwrap();
        assert!(
            cause.hop == Hop::Rule
                && cause.detail.contains(&format!("port {} on", lost.ports.iter().min().unwrap())),
            "{cause:?}"
        );
    }
}

#[tokio::test]
async fn its_lost_reservation_is_one_finding_and_a_sweep_takes_every_rule() {
    let cloud = FakeCloud::new();
    let before = links(&cloud);
    grown(&cloud).await;
    cloud.remove(&sample::link(Kind::Address, "orders")).unwrap();
    let findings = audit(&cloud).await.findings;
    assert_eq!(
        findings.iter().map(|one| (one.kind, one.resources.len())).collect::<Vec<_>>(),
        [(FindingKind::Unprotected, 4)]
    );
    let cause = diagnose(&cloud, &about("orders")).await.cause.unwrap();
    assert_eq!((cause.advice.as_ref(), cause.command), (Some(&findings[0].advice), None));

    let sweeper = sweeper(&cloud, "prod");
    sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await.unwrap()).await.unwrap();
    assert_eq!(links(&cloud), before);
}
