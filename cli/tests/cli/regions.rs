//! Commands that cover every region and project of their files.

use serde_json::{Value, json};

use crate::repository::{Repository, entry};

/// `orders` in two regions, `leak` in the second with no entry any more, and `far` in a project that no file names.
fn with_leaks() -> Repository {
    let repository = Repository::new();
    repository.write("lb/_defaults.yaml", "owner: team");
    repository.write("lb/us.yaml", entry("orders", "ip: 10.128.0.50"));
    repository.write("lb/eu.yaml", entry("orders", "region: europe-west1\nip: 10.132.0.50"));
    repository
        .write("lb/gone.yaml", entry("leak", "region: europe-west1\n---") + &entry("far", "project: other"));
    repository.lbaddr("ilb apply -f lb").ok();
    repository.remove("lb/gone.yaml");
    repository
}

fn each(list: &Value, fields: [&str; 2]) -> Vec<String> {
    let row = |item: &Value| fields.map(|field| item[field].as_str().unwrap()).join("/");
    list.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn audit_finds_a_leak_in_the_second_region_and_in_a_further_project() {
    let repository = with_leaks();
    let ran = repository.lbaddr("audit -f lb --exit-code");
    assert_eq!(ran.status, Some(3));
    assert!(ran.stdout.contains("leak has no file entry") && !ran.stdout.contains("far"), "{ran:#?}");

    let report = repository.lbaddr("audit -f lb --projects other -o json").json();
    assert_eq!(report["region"], "us-central1");
    assert_eq!(
        each(&report["others"], ["project", "region"]),
        ["demo/europe-west1", "other/europe-west1", "other/us-central1"]
    );
    assert!(report["others"][2]["findings"].to_string().contains("far has no file entry"));
    // Another default would move the entry that names no region.
    let commands =
        report["others"][0]["findings"].as_array().unwrap().iter().map(|one| one["command"].to_string());
    let on_files = Vec::from_iter(commands.filter(|command| command.contains("--file")));
    assert!(
        !on_files.is_empty() && on_files.iter().all(|one| one.contains("--region=us-central1")),
        "{on_files:?}"
    );
}

#[test]
fn sweep_takes_them() {
    let repository = with_leaks();
    let swept = repository.lbaddr("sweep -f lb --min-age 0s --yes");
    assert!(swept.ok().contains("leak: forwarding rule leak in demo/europe-west1"), "{swept:#?}");
    assert_eq!(repository.rules().len(), 3);
    repository.lbaddr("sweep -f lb --projects other --min-age 0s --yes").ok();
    assert_eq!(repository.rules(), ["demo/europe-west1/orders", "demo/us-central1/orders"]);
}

#[test]
fn the_lists_have_them() {
    let repository = with_leaks();
    let addresses = repository.lbaddr("list -f lb --projects other -o json").json();
    assert_eq!(
        each(&addresses, ["region", "name"]),
        ["us-central1/orders", "europe-west1/leak", "europe-west1/orders", "us-central1/far"]
    );
    assert_eq!(addresses[1]["ownership"], "managed");
    assert!(repository.lbaddr("list -f lb").ok().contains("\neurope-west1/leak "));
    let balancers = repository.lbaddr("ilb list --projects other -o json").json();
    assert_eq!(
        each(&balancers, ["project", "name"]),
        ["demo/leak", "demo/orders", "demo/orders", "other/far"]
    );
}

#[test]
fn status_looks_there_for_one_balancer_or_tells_of_each_entry() {
    let repository = with_leaks();
    repository.lbaddr("ilb status leak").fails(1, &["no load balancer leak"]);
    assert_eq!(repository.lbaddr("ilb status leak -f lb -o json").json()["region"], "europe-west1");
    assert_eq!(repository.lbaddr("ilb status far --projects other -o json").json()["project"], "other");

    repository.write("lb/more.yaml", entry("billing", ""));
    repository.lbaddr("ilb status -f lb").fails(1, &["has no load balancer us-central1/billing"]);
    repository.lbaddr("ilb apply -f lb").ok();
    let all = repository.lbaddr("ilb status -f lb -o json").json();
    assert_eq!(
        each(&all, ["region", "name"]),
        ["europe-west1/orders", "us-central1/billing", "us-central1/orders"]
    );
    assert_eq!(all[0]["ips"], json!(["10.132.0.50"]));
    let ran = repository.lbaddr("ilb status -f lb --exit-code");
    assert_eq!((ran.status, ran.stdout.matches("traffic stops at the hop `backends`").count()), (Some(3), 3));
}
