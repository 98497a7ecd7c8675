//! A load balancer's own service attachment and routes are parts, for an audit, a status, a sweep and a prune.

use lbaddr::{
    audit::{FindingKind, Outcome, Selection},
    compute::{Kind, Link},
    diagnosis::{Hop, State},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};

use super::{OWNER, assert_all_in_use, prune, sweep};
use crate::{audit_support::*, diagnosis_support::*, support::*};

pub(super) const WITH_BOTH: &str = "name: web, ip: 10.128.0.50, ports: [80], sourceRanges: [10.128.0.0/20], \
    targetTags: [web], publish: {natSubnets: [nat], accept: [partner]}, routes: [{to: 0.0.0.0/0}]";

/// A cloud with all that [`WITH_BOTH`] needs.
pub(super) fn prepared() -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.add(sample::nat_subnet("nat", "10.200.0.0/24")).unwrap();
    cloud.set_tags(&vm("vm-1"), &["web"]).unwrap();
    cloud
}

pub(super) fn connect(cloud: &FakeCloud, project: &str) -> Link {
    cloud.connect(&part(cloud, Kind::ServiceAttachment, ""), &sample::consumer_network(project)).unwrap()
}

#[tokio::test(start_paused = true)]
async fn they_are_parts_of_a_whole_balancer_and_each_is_missed_once_it_is_gone() {
    let whole = prepared();
    apply_keys(&whole, OWNER, WITH_BOTH).await;
    let (attachment, route) = (part(&whole, Kind::ServiceAttachment, ""), part(&whole, Kind::Route, ""));
    let (report, status) = (audit(&whole).await, diagnose(&whole, &about("web")).await);
    assert_eq!(report.findings, []);
    assert!(status.checks().all(|check| check.state == State::Ok), "{status:#?}");
    for link in [&attachment, &route] {
        assert!(report.groups[0].resources.iter().any(|entry| entry.resource == *link));
        assert!(status.summary.balancer.parts.contains(link));
    }

    let routed = part(&whole, Kind::Firewall, "web-routed");
    for (gone, hop) in [(attachment, Hop::Attachment), (route, Hop::Route), (routed, Hop::Route)] {
        let cloud = whole.fork();
        cloud.remove(&gone).unwrap();
        let findings = audit(&cloud).await.findings;
        assert_eq!(Vec::from_iter(findings.iter().map(|one| one.kind)), [FindingKind::Incomplete], "{gone}");
        assert_eq!(diagnose(&cloud, &about("web")).await.cause.unwrap().hop, hop, "{gone}");
    }

    let untagged = whole.fork();
    untagged.set_tags(&vm("vm-1"), &[]).unwrap();
    let status = diagnose(&untagged, &about("web")).await;
    assert!(status.routes[0].checks[0].detail.ends_with("only to VMs with the tag web"), "{status:#?}");

    for kind in [Kind::ServiceAttachment, Kind::Route] {
        whole.deny(&parse("demo"), kind, &[Verb::List]);
    }
    let report = audit(&whole).await;
    assert_eq!((report.findings, report.denied.len()), (vec![], 2));
    assert_eq!(diagnose(&whole, &about("web")).await.cause, None);
}

#[tokio::test(start_paused = true)]
async fn a_sweep_and_a_prune_take_them_unless_a_consumer_is_connected() {
    let cloud = prepared();
    let empty = links(&cloud);
    apply_keys(&cloud, OWNER, WITH_BOTH).await;
    connect(&cloud, "stranger");
    let endpoint = connect(&cloud, "partner");
    let sweeper = sweeper(&cloud, OWNER);
    assert_all_in_use(&sweeper.plan(&Selection::All).await.unwrap().resources, "has consumers");
    assert_all_in_use(
        &without_writes(&cloud, sweep(&cloud)).await.unwrap().resources,
        "--allow-interruption",
    );
    assert_all_in_use(
        &without_writes(&cloud, prune(&cloud)).await.unwrap().balancers[0].resources,
        "has consumers",
    );
    let findings = auditor(&cloud).expected(file(OWNER, &[])).run().await.unwrap().findings;
    assert_eq!((findings[0].kind, &findings[0].command), (FindingKind::Orphaned, &None));

    cloud.disconnect(&endpoint).unwrap();
    let pruned = cloud.fork();
    prune(&pruned).await.unwrap();
    assert_eq!(links(&pruned), empty);
    let swept = sweep(&cloud).await.unwrap();
    assert!(swept.resources.iter().all(|item| item.outcome == Outcome::Deleted), "{swept:#?}");
    assert_eq!(links(&cloud), empty);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_connects_after_the_sweeps_listing_still_spares_the_balancer() {
    let cloud = prepared();
    apply_keys(&cloud, OWNER, WITH_BOTH).await;
    cloud.before_call(|cloud, call| {
        if call.is(Verb::Get, Kind::HealthCheck) {
            connect(cloud, "partner");
        }
    });
    assert_all_in_use(&without_steps(&cloud, sweep(&cloud)).await.unwrap().resources, "partner");
}

#[tokio::test(start_paused = true)]
async fn a_sweep_that_may_not_list_them_deletes_nothing_of_the_balancer() {
    let cloud = prepared();
    apply_keys(&cloud, OWNER, WITH_BOTH).await;
    cloud.deny(&parse("demo"), Kind::ServiceAttachment, &[Verb::List]);
    let swept = without_steps(&cloud, sweep(&cloud)).await.unwrap();
    assert!(swept.resources.iter().all(|item| matches!(item.outcome, Outcome::Spared { .. })), "{swept:#?}");
}
