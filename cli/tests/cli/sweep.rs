//! `lbaddr sweep`.

use lbaddr::compute::{Address, Kind, Scope};
use lbaddr_fakes::Verb;
use serde_json::json;

use crate::{
    audit::Project,
    support::{run, run_with_input},
};

const SWEEP: &str = "sweep --owner dead --min-age 0s";

fn project() -> Project {
    let project = Project::new();
    project.apply("dead", &["orders", "dropped", "kept, retainAddress: true"]).ok();
    project.apply("alive", &["theirs"]).ok();
    project.run("hold spare --owner dead").ok();
    project.cloud.clear_calls();
    project
}

fn addresses(project: &Project) -> String {
    let mut names: Vec<String> =
        project.cloud.all::<Address>().iter().map(|address| address.link.name().to_string()).collect();
    names.sort();
    names.join(" ")
}

#[test]
fn it_needs_an_owner_of_its_own_and_one_selection() {
    let project = project();
    project.write("empty.yaml", &[]);
    run(project.command().args(["sweep", "--all", "--yes"]).env("LBADDR_OWNER", "dead"))
        .fails(2, &["--owner"]);
    for (arguments, word) in [
        ("sweep --all --yes --owner default", "`default`"),
        ("sweep --all --yes --owner=", "owner"),
        ("sweep --yes --owner dead", "--all"),
        ("sweep --yes --owner dead --all -f applied.yaml", "cannot be used with"),
        ("sweep --yes --owner dead --all --kubeconfig x", "cannot be used with"),
        ("sweep --yes --owner dead --all --min-age soon", "--min-age"),
        ("sweep --yes --owner dead -f empty.yaml", "no load balancer"),
        ("sweep --yes --owner dead -f missing.yaml", "missing.yaml"),
    ] {
        project.run(arguments).fails(2, &[word]);
    }
    assert_eq!(project.cloud.calls(), []);
}

#[test]
fn away_from_a_terminal_it_deletes_only_with_yes() {
    let project = project();
    let ran = run_with_input(project.command().args(SWEEP.split(' ')).arg("--all"), b"y\n");
    ran.fails(1, &["nothing was deleted", "--yes"]);
    assert!(ran.stdout.contains("would delete  spare: address spare"), "{ran:#?}");
    assert!(project.run(&format!("{SWEEP} --all --dry-run --yes")).ok().ends_with("21 to delete, 1 spared"));
    assert!(project.run("--owner dead sweep --all --yes").ok().contains("younger than the minimum age"));
    assert_eq!(project.run("sweep --owner dea --all").ok(), "owner dea: nothing to sweep");
    assert_eq!(project.cloud.writes(), []);

    let ran = project.run(&format!("{SWEEP} --all --yes"));
    assert!(ran.ok().contains("it is retained") && ran.ok().ends_with("21 deleted, 1 spared"), "{ran:#?}");
    assert_eq!(addresses(&project), "kept theirs");
    project.run(&format!("{SWEEP} --all --yes --include-retained")).ok();
    assert_eq!(addresses(&project), "theirs");
}

#[test]
fn a_file_keeps_its_entries_and_all_holds() {
    let project = project();
    project.write("lb.yaml", &["orders"]);
    let mut swept = project.run(&format!("{SWEEP} -f lb.yaml --yes -o json")).json();
    assert_eq!(addresses(&project), "kept orders spare theirs");

    let hold = swept["resources"].as_array_mut().unwrap().last_mut().unwrap().as_object_mut().unwrap();
    assert!(hold.remove("ageSeconds").unwrap().is_u64() && hold.remove("ip").unwrap().is_string());
    let expected = json!({
        "resource": "https://www.googleapis.com/compute/v1/projects/demo/regions/us-central1/addresses/spare",
        "service": "spare", "outcome": "spared", "reason": "notCovered",
        "detail": "a bare hold goes only in a sweep of everything",
    });
    assert_eq!(json!(hold), expected);
    assert_eq!([&swept["owner"], &swept["resources"][0]["outcome"]], ["dead", "deleted"]);
}

#[test]
fn it_carries_on_past_a_failure_and_then_exits_1() {
    let project = project();
    project.cloud.deny(project.cloud.region().project(), Kind::HealthCheck, &[Verb::Delete]);
    let ran = project.run(&format!("{SWEEP} --all --yes"));
    ran.fails(1, &["3 of 21 deletes failed", "health check", "hint:"]);
    assert!(ran.stdout.ends_with("16 deleted, 3 spared, 3 failed\n"), "{ran:#?}");
    // An address goes after the record that names it.
    assert_eq!(addresses(&project), "dropped kept orders theirs");
}

#[test]
fn an_incomplete_listing_deletes_nothing() {
    let project = project();
    project.cloud.set_unreachable(Scope::Zone("us-central1-c".parse().unwrap()), true);
    project.run(&format!("{SWEEP} --all --yes")).fails(1, &["us-central1-c", "nothing was changed"]);
    assert_eq!(project.cloud.writes(), []);
}

/// Runs a sweep on a terminal, and once it has asked, does `meanwhile` and gives `answer`.
#[cfg(unix)]
fn on_a_terminal(project: &Project, answer: &str, meanwhile: impl FnOnce()) -> Option<i32> {
    use std::{
        fs::File,
        io::{BufRead, BufReader, Write},
        process::Stdio,
    };

    use rustix::{
        fs::{Mode, OFlags, open},
        pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
    };

    let keyboard = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
    let name = ptsname(&keyboard, Vec::new()).unwrap();
    let terminal = || open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty()).unwrap();
    let mut command = project.command();
    command.args(SWEEP.split(' ')).args(["-f", "lb.yaml", "--timeout", "1m"]);
    let mut child = command.stdin(terminal()).stderr(terminal()).stdout(Stdio::null()).spawn().unwrap();
    drop(command);

    let mut keyboard = File::from(keyboard);
    let lines = BufReader::new(&keyboard).lines().map(Result::unwrap);
    let shown: Vec<String> = lines.take_while(|line| !line.contains("[y/N]")).collect();
    assert!(
        shown.iter().any(|line| line.starts_with("would delete  dropped: address dropped")),
        "{shown:#?}"
    );
    meanwhile();
    keyboard.write_all(answer.as_bytes()).unwrap();
    child.wait().unwrap().code()
}

#[test]
#[cfg(unix)]
fn on_a_terminal_it_asks_and_then_reads_the_list_again() {
    let project = project();
    project.write("lb.yaml", &["kept"]);
    for answer in ["n\n", "\n", "yesterday\n", "\u{4}"] {
        assert_eq!(on_a_terminal(&project, answer, || {}), Some(1));
    }
    assert_eq!(project.cloud.writes(), []);
    assert_eq!(on_a_terminal(&project, " Y\n", || project.write("lb.yaml", &["orders"])), Some(0));
    assert_eq!(addresses(&project), "kept orders spare theirs");
}
