//! An adoption or a move that did not finish is nobody's to prune, and shows in an audit.

use lbaddr::{
    audit::FindingKind,
    compute::{ForwardingRule, HealthCheck, Kind, ResourceName},
    ilb::{Backends, Port, Spec},
};
use lbaddr_fakes::{Connection, FakeCloud, Fault, sample};

use super::{OWNER, assert_all_in_use, entry, prune, sweep};
use crate::{audit_support::*, diagnosis_support::*, support::*, wish::provisioner};

const ADOPTING: &str = "name: orders, adopt: [legacy], ports: [80], sourceRanges: [10.0.0.0/8], \
                        adoptFirewallRules: [legacy-clients, legacy-probes], backends: {groups: [us-central1-c/legacy]}";

/// Applies an entry, and refuses every write after the first `writes`. Returns whether it finished all the same.
async fn apply_only(cloud: &FakeCloud, keys: &str, writes: usize) -> bool {
    let sent = std::sync::atomic::AtomicUsize::new(0);
    let is_late = move |call: &lbaddr_fakes::Call| {
        is_step(call) && sent.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= writes
    };
    cloud.fail_when(is_late, Fault::FailOperation);
    let result = provisioner(cloud).owner(parse(OWNER)).build().ensure(&entry(keys)).await;
    cloud.clear_faults();
    result.is_ok()
}

async fn kinds_found(cloud: &FakeCloud) -> Vec<FindingKind> {
    audit(cloud).await.findings.iter().map(|finding| finding.kind).collect()
}

fn serves(cloud: &FakeCloud, vip: &str) -> bool {
    cloud.trace(&Connection::tcp(ip("10.128.0.2"), ip(vip), 80)).is_served()
}

#[tokio::test(start_paused = true)]
async fn pruning_an_adoption_that_failed_after_its_first_write_takes_only_what_lbaddr_made() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let hand_made = links(&cloud);
    assert!(!apply_only(&cloud, ADOPTING, 1).await);
    assert_eq!(cloud.all::<HealthCheck>().len(), 2);
    prune(&cloud).await.unwrap();
    assert_eq!(links(&cloud), hand_made);
    assert_eq!(kinds_found(&cloud).await, []);
}

#[tokio::test(start_paused = true)]
async fn wherever_an_adoption_stops_audit_names_it_and_it_serves_on_through_a_prune_and_a_sweep() {
    for writes in 1.. {
        let cloud = FakeCloud::new();
        add_legacy(&cloud);
        if apply_only(&cloud, ADOPTING, writes).await {
            assert!(writes > 3);
            break;
        }
        assert_eq!(kinds_found(&cloud).await, [FindingKind::UnfinishedTransfer], "{writes}");
        let rules = || {
            let unlocked = |mut rule: ForwardingRule| {
                (rule.labels, rule.label_fingerprint) = (but_for_bookkeeping(&rule.labels), None);
                rule
            };
            Vec::from_iter(cloud.all().into_iter().map(unlocked))
        };
        let before = rules();
        prune(&cloud).await.unwrap();
        sweep(&cloud).await.unwrap();
        assert!(serves(&cloud, LEGACY_IP), "{writes}");
        assert_eq!(rules(), before);

        apply_keys(&cloud, OWNER, ADOPTING).await;
        assert_eq!(kinds_found(&cloud).await, [], "{writes}");
    }
}

#[tokio::test(start_paused = true)]
async fn wherever_a_rename_stops_audit_names_it_and_nothing_of_it_is_pruned() {
    const RENAMED: &str = "name: sales, movedFrom: orders, ports: [80]";
    for writes in 1.. {
        let cloud = FakeCloud::new();
        apply_keys(&cloud, OWNER, "name: orders, ip: 10.128.0.50, ports: [80]").await;
        if apply_only(&cloud, RENAMED, writes).await {
            assert!(writes > 3);
            break;
        }
        let findings = audit(&cloud).await.findings;
        let [finding] = &findings[..] else { panic!("{writes}: {findings:#?}") };
        assert_eq!((finding.kind, finding.needs_action), (FindingKind::UnfinishedTransfer, true));
        assert!(finding.resources.contains(&sample::link(Kind::Address, "orders")));
        assert!(["orders", "sales"].iter().all(|name| finding.detail.contains(name)), "{finding:?}");

        assert_all_in_use(&without_writes(&cloud, sweep(&cloud)).await.unwrap().resources, "unfinished");
        without_writes(&cloud, prune(&cloud)).await.unwrap();
        apply_keys(&cloud, OWNER, RENAMED).await;
        assert!(serves(&cloud, "10.128.0.50") && kinds_found(&cloud).await.is_empty(), "{writes}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_prune_spares_what_is_offered_to_another_owner() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, OWNER, "name: orders, ports: [80]").await;
    apply_keys(&cloud, OWNER, "name: orders, ports: [80], movedTo: heir").await;
    let pruned = without_writes(&cloud, prune(&cloud)).await.unwrap();
    assert_all_in_use(&pruned.balancers[0].resources, "heir");
}

#[tokio::test(start_paused = true)]
async fn a_prune_takes_only_what_a_file_made() {
    let cloud = FakeCloud::new();
    let spec = Spec::builder(parse::<ResourceName>("by-program"), [Port::tcp(80)], Backends::instances([]));
    provisioner(&cloud).owner(parse(OWNER)).build().ensure(&spec.build().unwrap()).await.unwrap();
    let kept = links(&cloud);
    apply_keys(&cloud, OWNER, "name: by-file, ports: [80]").await;
    assert_eq!(prune(&cloud).await.unwrap().balancers.len(), 1);
    assert_eq!(links(&cloud), kept);
}
