//! `--prune`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    time::Duration,
};

use lbaddr::compute::Kind;
use lbaddr_fakes::{Call, Fault, Verb};
use serde_json::json;

use crate::repository::{Repository, entry};

const PRUNE: &str = "ilb apply -f lb --owner team --prune --replace";

/// `orders` is wanted, and `old`, the only entry of its region, no longer is.
fn with_a_removed_entry() -> Repository {
    let repository = Repository::new();
    repository.write("lb/orders.yaml", entry("orders", "ip: 10.128.0.50"));
    repository.write("lb/old.yaml", entry("old", "region: europe-west1\nip: 10.132.0.50"));
    repository.lbaddr("ilb apply -f lb --owner team").ok();
    repository.remove("lb/old.yaml");
    repository.served.cloud.clear_calls();
    repository
}

#[test]
fn the_last_entry_of_a_region_is_planned_and_pruned() {
    let repository = with_a_removed_entry();
    let plan = repository.lbaddr("ilb plan -f lb --owner team --prune --exit-code");
    assert_eq!(plan.status, Some(3));
    for words in [
        "europe-west1/old: to be pruned in 6 steps; gives up 10.132.0.50",
        "- delete forwarding rule old  [inter",
    ] {
        assert!(plan.stdout.contains(words), "{plan:#?}");
    }
    let plan = &repository.lbaddr("ilb plan -f lb --owner team --prune -o json").json()[1];
    assert_eq!(
        json!([
            plan["name"],
            plan["region"],
            plan["pruned"],
            plan["givesUp"],
            plan["steps"][0]["interruptsTraffic"]
        ]),
        json!(["old", "europe-west1", true, ["10.132.0.50"], true])
    );
    repository
        .lbaddr("ilb apply -f lb --owner team --prune")
        .fails(1, &["europe-west1/old 10.132.0.50", "--replace"]);
    assert_eq!(repository.served.cloud.writes().len(), 0);

    assert_eq!(repository.lbaddr(PRUNE).ok(), "orders 10.128.0.50\neurope-west1/old: pruned");
    assert_eq!(repository.rules(), ["demo/us-central1/orders"]);
    repository.lbaddr("ilb plan -f lb --owner team --prune --exit-code").ok();
}

#[test]
fn the_last_entry_of_a_project_is_pruned_once_the_project_is_named() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("a", ""));
    repository.write("lb/b.yaml", entry("b", "project: other"));
    repository.lbaddr(PRUNE).ok();

    repository.remove("lb/a.yaml");
    repository.lbaddr(PRUNE).ok();
    assert_eq!(repository.rules(), ["other/us-central1/b"]);

    repository.write("lb/b.yaml", entry("b", ""));
    repository.lbaddr(&format!("{PRUNE} --projects other")).ok();
    assert_eq!(repository.rules(), ["demo/us-central1/b"]);
}

#[test]
fn a_retained_address_stays_and_is_not_planned_again() {
    let repository = with_a_removed_entry();
    repository.write("lb/dns.yaml", entry("dns", "ip: 10.128.0.53\nretainAddress: true"));
    repository.lbaddr(PRUNE).ok();
    repository.remove("lb/dns.yaml");
    assert!(repository.lbaddr(PRUNE).ok().ends_with("dns: pruned; 10.128.0.53 is retained"));
    assert_eq!(repository.lbaddr(PRUNE).ok(), "orders 10.128.0.50");
    assert_eq!(repository.served.cloud.holders("10.128.0.53".parse().unwrap()).len(), 1);
}

#[test]
fn nothing_is_pruned_unless_the_rest_was_applied() {
    let repository = with_a_removed_entry();
    repository.write("lb/new.yaml", entry("new", "address: nowhere"));
    repository.lbaddr(PRUNE).fails(1, &["nothing was pruned"]);
    assert_eq!(repository.served.cloud.writes().len(), 0);
}

#[test]
fn a_delete_that_fails_is_reported_and_the_next_run_finishes() {
    let repository = with_a_removed_entry();
    let cloud = &repository.served.cloud;
    cloud.deny(cloud.region().project(), Kind::BackendService, &[Verb::Delete]);
    let ran = repository.lbaddr(PRUNE);
    ran.fails(1, &["europe-west1/old: cannot delete backend service"]);
    assert_eq!(ran.stdout, "orders 10.128.0.50\n");
    cloud.allow_all();
    cloud.fail_once(|call| call.verb == Verb::Delete, Fault::LoseReply);
    assert!(repository.lbaddr(PRUNE).ok().ends_with("old: pruned"));
}

#[test]
fn the_owner_must_be_a_flag_and_not_the_shared_one() {
    let repository = with_a_removed_entry();
    repository.lbaddr("ilb apply -f lb --prune --replace").fails(2, &["--owner", "`default`"]);
    repository.lbaddr("ilb plan -f lb --prune --owner default").fails(2, &["`default` cannot be"]);
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[test]
fn input_that_is_empty_or_not_all_readable_prunes_nothing() {
    let repository = with_a_removed_entry();
    let refused = |more: &str, words: &str| repository.lbaddr(&format!("{PRUNE} {more}")).fails(2, &[words]);
    refused("-f -", "<stdin>: the file has no load balancer");
    refused("-f gone", "gone: cannot read it");
    #[cfg(unix)]
    for (target, words) in
        [("..", "loops back"), ("unmounted", "cannot read it"), ("link.yaml", "cannot read it")]
    {
        std::os::unix::fs::symlink(target, repository.path("lb/link.yaml")).unwrap();
        refused("", words);
        repository.remove("lb/link.yaml");
    }
    repository.write("lb/orders.yaml", "# nothing\n");
    refused("", "lb: the folder has no load balancer");
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[test]
fn the_error_for_the_last_entry_says_how_to_delete_it() {
    let repository = with_a_removed_entry();
    repository.remove("lb/orders.yaml");
    repository.lbaddr(PRUNE).fails(2, &["`lbaddr ilb delete NAME --owner OWNER --region REGION`"]);
    repository.lbaddr("ilb delete orders --owner team --region us-central1").ok();
    assert_eq!(repository.rules(), ["demo/europe-west1/old"]);
}

#[test]
fn deleting_more_than_three_and_more_than_stay_needs_max_deletes() {
    let repository = Repository::new();
    (0..9).for_each(|index| repository.write(&format!("lb/{index}.yaml"), entry(&format!("lb-{index}"), "")));
    repository.lbaddr(PRUNE).ok();
    repository.write("lb/0.yaml", entry("lb-0", "globalAccess: true"));
    repository.served.cloud.clear_calls();

    let one_file = "-f lb/0.yaml --owner team";
    for command in [
        "ilb apply --prune --replace",
        "ilb apply --prune --replace --max-deletes 7",
        "sweep --min-age 0s --yes",
    ] {
        repository
            .lbaddr(&format!("{command} {one_file}"))
            .fails(1, &["delete 8 load balancers", "--max-deletes 8"]);
    }
    repository
        .lbaddr(&format!("sweep --min-age 0s --dry-run {one_file}"))
        .fails(0, &["--yes would be refused"]);
    let planned = repository.lbaddr(&format!("ilb plan --prune {one_file} -o markdown"));
    assert!(planned.ok().contains("so apply needs --max-deletes 8"), "{planned:#?}");
    repository
        .lbaddr(&format!("ilb plan --prune --max-deletes 7 {one_file}"))
        .fails(1, &["may delete only 7"]);
    assert_eq!(repository.served.cloud.writes(), []);

    // Four go and five stay; then four go and one stays.
    (5..9).for_each(|index| repository.remove(&format!("lb/{index}.yaml")));
    repository.lbaddr(PRUNE).ok();
    repository.lbaddr(&format!("ilb apply --prune --replace {one_file}")).fails(1, &["--max-deletes 4"]);
    repository.lbaddr(&format!("ilb apply --prune --replace --max-deletes 4 {one_file}")).ok();
    assert_eq!(repository.rules(), ["demo/us-central1/lb-0"]);
}

#[test]
fn a_run_prunes_nothing_that_was_made_after_it_began() {
    let repository = with_a_removed_entry();
    repository.write("lb/orders.yaml", entry("orders", "globalAccess: true"));
    let (reached, is_reached) = mpsc::channel();
    let cloud = &repository.served.cloud;
    cloud.before_call(move |_, call| {
        if call.is(Verb::Update, Kind::ForwardingRule) {
            _ = reached.send(());
        }
    });
    // The older run's edit is refused as busy, and sent again, until the newer run is over.
    let is_over = Arc::new(AtomicBool::new(false));
    let seen = is_over.clone();
    let is_held =
        move |call: &Call| call.is(Verb::Update, Kind::ForwardingRule) && !seen.load(Ordering::SeqCst);
    cloud.fail_when(is_held, Fault::Refuse);
    std::thread::scope(|scope| {
        let older = scope.spawn(|| repository.lbaddr(PRUNE));
        is_reached.recv_timeout(Duration::from_secs(120)).unwrap();
        let newer = repository
            .lbaddr_with_input("ilb apply -f - --owner team", &entry("billing", "region: europe-west1"));
        is_over.store(true, Ordering::SeqCst);
        newer.ok();
        assert!(older.join().unwrap().ok().ends_with("old: pruned"));
    });
    assert_eq!(repository.rules(), ["demo/europe-west1/billing", "demo/us-central1/orders"]);
}

#[test]
fn an_entry_that_says_protect_is_not_deleted_though_no_apply_has_recorded_that() {
    let repository = Repository::new();
    repository.write("a.yaml", entry("a", ""));
    repository.lbaddr("ilb apply -f a.yaml").ok();
    repository.write("a.yaml", entry("a", "protect: true"));
    repository.lbaddr("ilb delete -f a.yaml").fails(1, &["is protected"]);
    assert_eq!(repository.rules(), ["demo/us-central1/a"]);
}
