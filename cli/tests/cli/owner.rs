//! Whose a command's work is.

use lbaddr::compute::Address;

use crate::{
    repository::{Repository, entry},
    support::{Ran, lbaddr, run},
};

/// Runs the binary outside the emulator's shell, with `LBADDR_OWNER` set to `variable`.
fn with_variable(repository: &Repository, variable: &str, arguments: &str) -> Ran {
    let mut command = repository.served.aim(lbaddr());
    command.env_remove("LBADDR_EMULATOR").env("LBADDR_OWNER", variable).current_dir(repository.path(""));
    run(command.args(arguments.split_whitespace()))
}

fn owners(repository: &Repository) -> Vec<String> {
    let owner = |address: &Address| {
        lbaddr::address::Marker::parse(&address.description).unwrap().owner().unwrap().to_owned()
    };
    repository.served.cloud.all::<Address>().iter().map(owner).collect()
}

#[test]
fn whatever_writes_or_previews_a_write_needs_an_owner() {
    let repository = Repository::new();
    repository.write("lb.yaml", entry("api", ""));
    for arguments in [
        "hold api",
        "hold api --dry-run",
        "release api",
        "release api --dry-run",
        "ilb plan -f lb.yaml",
        "ilb apply -f lb.yaml",
        "ilb delete -f lb.yaml",
        "ilb delete api",
        "ilb abandon api --yes",
        "audit -f lb.yaml",
    ] {
        with_variable(&repository, "", arguments)
            .fails(2, &["no owner", "--owner", "LBADDR_OWNER", "`default`"]);
    }
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[test]
fn looking_needs_no_owner() {
    let repository = Repository::new();
    repository.write("lb.yaml", entry("api", "ip: 10.128.0.50"));
    with_variable(&repository, "", "ilb apply -f lb.yaml --owner default").ok();
    for arguments in ["audit", "who 10.128.0.50", "ilb list", "ilb status api", "ilb validate -f lb.yaml"] {
        with_variable(&repository, "", arguments).ok();
    }
    assert_eq!(with_variable(&repository, "", "list -o json").json()[0]["ownership"], "other");
    assert_eq!(with_variable(&repository, "default", "list -o json").json()[0]["ownership"], "managed");
}

#[test]
fn the_key_names_the_owner_and_is_enough_for_a_prune() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("a", "owner: payments"));
    repository.write("lb/b.yaml", entry("b", "owner: payments"));
    with_variable(&repository, "", "ilb apply -f lb").ok();
    assert_eq!(owners(&repository), ["payments"; 2]);

    repository.remove("lb/b.yaml");
    assert!(with_variable(&repository, "", "audit -f lb").ok().contains("b has no file entry"));
    with_variable(&repository, "", "ilb apply -f lb --prune --replace").ok();
    assert_eq!(owners(&repository), ["payments"]);
    with_variable(&repository, "payments", "ilb delete -f lb --owner payments").ok();
    assert_eq!(owners(&repository), [""; 0]);
}

#[test]
fn a_key_that_disagrees_with_the_command_or_with_another_entry_is_bad_input() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("a", "owner: payments"));
    for command in ["ilb validate", "ilb plan", "ilb apply", "ilb delete", "audit", "sweep --yes"] {
        let ran = with_variable(&repository, "", &format!("{command} -f lb --owner platform"));
        ran.fails(2, &["a.yaml:1: ", "payments", "platform"]);
    }
    with_variable(&repository, "platform", "ilb apply -f lb").fails(2, &["payments", "platform"]);
    with_variable(&repository, "default", "ilb apply -f lb").fails(2, &["payments", "default"]);

    repository.write("lb/b.yaml", entry("b", ""));
    with_variable(&repository, "", "ilb apply -f lb").fails(2, &["no owner", "b"]);
    repository.write("lb/b.yaml", entry("b", "owner: platform"));
    with_variable(&repository, "", "ilb apply -f lb").fails(2, &["payments", "platform"]);
    with_variable(&repository, "", "ilb validate -f lb").ok();
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[cfg(unix)]
#[test]
fn the_emulator_gives_an_owner_that_yields_to_any_other() {
    let repository = Repository::new();
    repository.write("lb.yaml", entry("api", "owner: payments"));
    let owner_after = |variable: &str, command: &str| {
        let script = format!("lbaddr {command} >&2 && lbaddr list -o json");
        let mut emulator = lbaddr();
        emulator.env("LBADDR_OWNER", variable).current_dir(repository.path(""));
        let ran = run(emulator.args(["emulator", "--operation-delay", "0s", "--", "sh", "-c", &script]));
        ran.json()[0]["owner"].take()
    };
    assert_eq!(owner_after("", "hold api"), "default");
    assert_eq!(owner_after("platform", "hold api"), "platform");
    assert_eq!(owner_after("", "ilb apply -f lb.yaml"), "payments");
}
