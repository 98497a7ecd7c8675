//! `ilb plan --out` and `ilb apply --plan`.

use std::{fs, process::Command};

use lbaddr::compute::{Address, Kind};
use lbaddr_fakes::Verb;

use crate::{
    repository::{Repository, entry},
    support::{LBADDR, page, pages, program, run},
};

const PLAN: &str = "ilb plan -f lb --prune --out plan";
const APPLY: &str = "ilb apply --plan plan";

/// Each is applied, on 10.128.0.50 and up.
fn with_balancers(names: &[&str]) -> Repository {
    let repository = Repository::new();
    repository.write("lb/_defaults.yaml", "owner: platform");
    for (name, last) in names.iter().zip(50..) {
        repository.write(&format!("lb/{name}.yaml"), entry(name, &format!("ip: 10.128.0.{last}")));
    }
    repository.lbaddr("ilb apply -f lb").ok();
    repository
}

fn hotfix(repository: &Repository, entry: &str) {
    repository.lbaddr_with_input("ilb apply -f - --owner platform", entry).ok();
    repository.served.cloud.clear_calls();
}

fn team_of(repository: &Repository, name: &str) -> Option<String> {
    let address: Address = repository.served.cloud.find(&lbaddr_fakes::sample::link(Kind::Address, name))?;
    address.labels.get("team").cloned()
}

#[test]
fn a_reviewed_plan_leaves_a_later_hotfix_alone_and_needs_no_other_file() {
    let repository = with_balancers(&["a", "b", "old"]);
    for name in ["a", "b"] {
        repository.write(&format!("lb/{name}.yaml"), entry(name, "labels: {team: ledger}"));
    }
    repository.remove("lb/old.yaml");
    repository.lbaddr(PLAN).ok();
    hotfix(&repository, &entry("hotfix", ""));
    fs::remove_dir_all(repository.path("lb")).unwrap();

    assert_eq!(repository.lbaddr(APPLY).ok(), "a 10.128.0.50\nb 10.128.0.51\nold: pruned");
    assert_eq!(repository.rules(), ["a", "b", "hotfix"].map(|name| format!("demo/us-central1/{name}")));
    assert_eq!(team_of(&repository, "a").unwrap(), "ledger");

    repository.served.cloud.clear_calls();
    repository.lbaddr(APPLY).ok();
    assert_eq!(repository.served.cloud.writes(), []);
}

#[test]
fn a_balancer_that_has_changed_is_refused_with_the_difference_and_holds_up_no_other() {
    let repository = with_balancers(&["edited", "other", "unchanged", "old"]);
    for name in ["edited", "other"] {
        repository.write(&format!("lb/{name}.yaml"), entry(name, "labels: {team: ledger}"));
    }
    repository.remove("lb/old.yaml");
    repository.lbaddr(PLAN).ok();
    hotfix(&repository, &entry("edited", "labels: {team: rescue}"));
    hotfix(&repository, &entry("unchanged", "globalAccess: true"));

    let ran = repository.lbaddr(APPLY);
    ran.fails(
        1,
        &[
            "edited: it has changed",
            "team=rescue -> team=ledger",
            "unchanged: it has changed",
            "globalAccess",
        ],
    );
    assert_eq!(ran.stdout, "other 10.128.0.51\nold: pruned\n");
    for write in repository.served.cloud.writes() {
        let name = write.link.unwrap().name().to_string();
        assert!(name.starts_with("other") || name.starts_with("old"), "{name}");
    }
}

#[test]
fn the_plan_is_the_consent_to_cuts_lost_ips_and_many_prunes() {
    let repository = with_balancers(&["moved", "named", "a", "b", "c", "d"]);
    repository.write("lb/moved.yaml", entry("moved", "ip: 10.128.0.90"));
    repository.write("lb/named.yaml", entry("named", "serviceLabel: db"));
    repository.write("lb/new.yaml", entry("new", ""));
    ["a", "b", "c", "d"].iter().for_each(|name| repository.remove(&format!("lb/{name}.yaml")));

    let planned = repository.lbaddr(PLAN);
    for words in ["gives up 10.128.0.50", "its IP is known after apply", "3 to change, 4 to prune"] {
        assert!(planned.ok().contains(words), "{planned:#?}");
    }
    assert!(planned.stderr.contains("deletes 4 load balancers"), "{planned:#?}");
    assert!(
        !planned.stdout.contains("apply needs") && !planned.stderr.contains("apply needs"),
        "{planned:#?}"
    );
    assert!(repository.lbaddr(APPLY).ok().starts_with("moved 10.128.0.90\n"));
    repository.lbaddr("ilb plan -f lb --prune --exit-code").ok();
    repository.lbaddr(APPLY).ok();
}

#[test]
fn a_balancer_that_was_made_again_under_its_name_is_not_pruned() {
    let repository = with_balancers(&["kept", "old"]);
    repository.remove("lb/old.yaml");
    repository.lbaddr(PLAN).ok();
    repository.lbaddr("ilb delete old --owner platform").ok();
    hotfix(&repository, &entry("old", ""));
    repository.lbaddr(APPLY).fails(1, &["old: it is not pruned", "was made after the plan"]);
    assert_eq!(repository.served.cloud.writes(), []);
}

#[test]
fn a_prune_that_failed_halfway_is_finished_by_the_same_plan() {
    let repository = with_balancers(&["kept", "old"]);
    repository.remove("lb/old.yaml");
    repository.lbaddr(PLAN).ok();
    let cloud = &repository.served.cloud;
    cloud.deny(cloud.region().project(), Kind::BackendService, &[Verb::Delete]);
    repository.lbaddr(APPLY).fails(1, &["old: cannot delete backend service"]);
    cloud.allow_all();
    assert!(repository.lbaddr(APPLY).ok().ends_with("old: pruned"));
    repository.lbaddr("ilb plan -f lb --prune --exit-code").ok();
}

#[test]
fn a_file_that_is_not_this_owners_whole_plan_is_bad_input() {
    let repository = with_balancers(&["orders"]);
    repository.write("lb/orders.yaml", entry("orders", "labels: {team: ledger}"));
    let mut command = repository.served.aim(crate::support::lbaddr());
    command.env("CLOUDSDK_AUTH_ACCESS_TOKEN", "s3cret").current_dir(repository.path(""));
    run(command.args(PLAN.split(' '))).ok();
    let plan = fs::read_to_string(repository.path("plan")).unwrap();
    assert!(!plan.contains("s3cret"));
    repository.served.cloud.clear_calls();

    for (file, words) in [
        (plan[..plan.len() / 2].to_owned(), "is damaged"),
        (plan.replace("ledger", "lodger"), "its checksum does not match"),
        (plan.replace(r#""version":1"#, r#""version":2,"more":0"#), "has format 2"),
        (entry("orders", ""), "is not a file that `lbaddr ilb plan --out` wrote"),
        (String::new(), "is not a file that"),
    ] {
        repository.lbaddr_with_input("ilb apply --plan -", &file).fails(2, &[words]);
    }
    repository.lbaddr(&format!("{APPLY} --owner payments")).fails(2, &["platform", "payments"]);
    for flag in ["-f lb", "--prune", "--replace", "--allow-interruption"] {
        repository.lbaddr(&format!("{APPLY} {flag}")).fails(2, &["cannot be used with"]);
    }
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[test]
fn a_plan_that_fails_leaves_no_earlier_one_to_apply() {
    let repository = with_balancers(&["orders"]);
    repository.lbaddr(PLAN).ok();
    repository.write("lb/broken.yaml", entry("broken", "address: nowhere"));
    repository.lbaddr(PLAN).fails(1, &["not saved"]);
    assert!(!repository.path("plan").exists());
}

#[test]
fn a_saved_plan_is_applied_with_no_more_requests_than_its_files() {
    let [plain, saved] = ["ilb apply -f lb --prune --replace", APPLY].map(|apply| {
        let repository = with_balancers(&["a", "b", "old"]);
        repository.write("lb/a.yaml", entry("a", "globalAccess: true"));
        repository.remove("lb/old.yaml");
        repository.lbaddr(PLAN).ok();
        repository.served.cloud.clear_calls();
        repository.lbaddr(apply).ok();
        repository
            .served
            .cloud
            .calls()
            .iter()
            .filter(|call| !call.is_write() && call.verb != Verb::Wait)
            .count()
    });
    assert!(saved <= plain, "{saved} reads against {plain}");
}

#[test]
fn the_fuzzers_seed_is_a_plan_that_is_still_read() {
    let seed = include_bytes!("../../../fuzz/seeds/saved_plan/edit-and-prune.plan");
    let plan = lbaddr::internal::SavedPlan::from_bytes(seed).unwrap();
    assert_eq!((plan.owner.as_str(), plan.prunes.len()), ("platform", 1));
}

#[cfg(unix)]
#[test]
fn the_workflows_commands_plan_and_apply() {
    let repository = Repository::new();
    repository.write("balancers/orders.yaml", entry("orders", "owner: platform"));
    let workflow = page("examples/github-actions.yml");
    let commands =
        Vec::from_iter(workflow.lines().filter_map(|line| line.trim().strip_prefix("- run: lbaddr ")));
    assert_eq!(commands.len(), 3);
    for command in commands {
        let mut shell = Command::new("sh");
        shell.env_clear().current_dir(repository.path("")).args(["-c", &format!("\"$0\" {command}"), LBADDR]);
        run(&mut repository.served.aim(shell)).ok();
    }
    assert!(
        fs::read_to_string(repository.path("plan.md")).unwrap().starts_with("## Load balancers: 1 to change")
    );
    assert_eq!(repository.rules(), ["demo/us-central1/orders"]);
}

#[test]
#[ignore = "needs actionlint; run scripts/interop"]
fn actionlint_passes_the_workflow() {
    run(Command::new(program("actionlint")).arg(pages().join("examples/github-actions.yml"))).ok();
}
