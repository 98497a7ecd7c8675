//! Balancers and holds that a release made.

use lbaddr::compute::Kind;
use lbaddr_fakes::{FakeCloud, sample};
use serde_json::{Value, json};

use super::{
    Binary::{self, Current, Released},
    FIRST, RELEASES, Release, resources,
};
use crate::cloud::ServedCloud;

/// The balancers whose rules forward more ports than their entries list.
const FORWARD_MORE: [&str; 6] =
    ["many-ports", "dropped-port", "forwards-all", "range", "all-protocols", "additive"];

/// A balancer on an ephemeral IP, as gcloud would make it.
pub(super) fn add_hand_made(cloud: &FakeCloud, name: &str) {
    cloud.add(sample::health_check(name)).unwrap();
    let mut service = json!(sample::backend_service(name, name));
    service["backends"] = json!([{"group": sample::link(Kind::InstanceGroup, "workers").to_string()}]);
    cloud.write_json("POST", "projects/demo/regions/us-central1/backendServices", &service).unwrap();
    cloud.add(sample::forwarding_rule(name, name, None)).unwrap();
}

/// Holds and applies all of the release's input, and returns the IPs that were printed.
fn hold_and_apply(binary: Binary, release: Release, served: &ServedCloud) -> Vec<Value> {
    let hold = |line: &str| json!([line, binary.on_cloud(served, &format!("hold {line}"), "").ok()]);
    let mut printed = Vec::from_iter(release.read("holds.txt").lines().map(hold));
    let applied = binary.on_cloud(served, "ilb apply -f - -o json", &release.read("balancers.yaml")).json();
    printed.extend(applied.as_array().unwrap().iter().map(|each| json!([each["name"], each["ips"]])));
    printed
}

fn status_fields(status: &Value) -> Value {
    json!([status["name"], status["ips"], status["addresses"], status["retained"]])
}

fn names(file: &str) -> impl Iterator<Item = &str> {
    file.lines().map(|entry| entry.trim_start_matches("- {name: ").split(',').next().unwrap())
}

fn released_statuses(file: &str, served: &ServedCloud) -> Vec<Value> {
    let status = |name| Released.on_cloud(served, &format!("ilb status {name} -o json"), "").json();
    names(file).map(|name| status_fields(&status(name))).collect()
}

/// From one reading of the region, which takes far less time.
fn current_statuses(file: &str, served: &ServedCloud) -> Vec<Value> {
    let all = Current.on_cloud(served, "ilb status -f - -o json", file).json();
    let status = |name| all.as_array().unwrap().iter().find(|status| status["name"] == name).unwrap();
    names(file).map(|name| status_fields(status(name))).collect()
}

fn delete_and_release(binary: Binary, release: Release, served: &ServedCloud) {
    let file = release.read("balancers.yaml").replace("retainAddress: true, ", "");
    binary.on_cloud(served, "ilb delete -f - --include-retained", &file).ok();
    for line in release.read("holds.txt").lines() {
        let hold = if line.contains("--service") { line } else { line.split(' ').next().unwrap() };
        binary.on_cloud(served, &format!("release {hold}"), "").ok();
    }
}

#[test]
#[ignore = "records a release; run scripts/record-release"]
fn record_release() {
    let (release, served) = (Release::being_recorded(), ServedCloud::start());
    let cloud = &served.cloud;
    cloud.add(sample::subnet("lab", "default", "10.9.0.0/24")).unwrap();
    cloud.add(sample::instance_group("workers")).unwrap();
    cloud.add(sample::endpoint_group("endpoints")).unwrap();
    for (name, ip) in [("by-ip", "10.128.1.2"), ("by-name", "10.128.1.3"), ("for-a-hold", "10.128.1.8")] {
        cloud.add(sample::internal_address(name, Some(ip))).unwrap();
    }
    if release != FIRST {
        ["hand-made", "other-name"].into_iter().for_each(|name| add_hand_made(cloud, name));
    }
    for line in release.read("history.txt").lines() {
        let (arguments, input) = line.split_once("<<<").unwrap_or((line, ""));
        Released.on_cloud(&served, arguments, input).ok();
    }
    let answers = [
        hold_and_apply(Released, release, &served),
        released_statuses(&release.read("balancers.yaml"), &served),
    ];
    release.save("cloud-answers.jsonl", answers.concat());

    let mut saved = resources::save(cloud);
    delete_and_release(Released, release, &served);
    resources::note_survivors(&mut saved, cloud);
    release.save("cloud.jsonl", saved);
}

/// A cloud as the release left it, and what in it is not the owner's.
fn left_by(release: Release) -> (ServedCloud, resources::Contents) {
    let served = ServedCloud::start();
    let others = resources::restore(&release.load("cloud.jsonl"), &served.cloud);
    (served, others)
}

#[test]
fn what_a_release_made_is_read_left_alone_and_deleted_cleanly() {
    for release in RELEASES {
        let ((served, others), file) = (left_by(release), release.read("balancers.yaml"));
        let current = |arguments: &str, input: &str| Current.on_cloud(&served, arguments, input);

        let answers = [hold_and_apply(Current, release, &served), current_statuses(&file, &served)];
        assert_eq!(answers.concat(), release.load::<Value>("cloud-answers.jsonl"));
        assert_eq!(resources::writes_that_close_no_port(&served.cloud), [], "{release:?}");
        for closing in crate::support::steps(&served.cloud) {
            let rule = closing.link.unwrap();
            assert!(FORWARD_MORE.iter().any(|name| rule.name().as_str().starts_with(name)), "{rule}");
        }

        served.cloud.clear_calls();
        current("ilb plan -f - --exit-code", &file).ok();
        // One at a time, a balancer is read by other calls than in a large file.
        for entry in file.lines() {
            current("ilb apply -f -", entry).ok();
        }
        let swept = current("sweep --owner team -f - --min-age 0s --yes -o json", &file).json();
        current("ilb apply -f - --owner team --prune --replace", &file).ok();
        assert_eq!(served.cloud.writes(), [], "{release:?} {swept}");

        delete_and_release(Current, release, &served);
        resources::assert_only(&served.cloud, &others);
    }
}

#[test]
fn what_a_release_made_is_edited_on_the_same_ips_and_swept() {
    for release in RELEASES {
        let ((served, others), printed) = (left_by(release), release.load::<Value>("cloud-answers.jsonl"));
        let edited = release.read("balancers.yaml").replace("[80]", "[90]").replace("[80,", "[90,");
        let applied =
            Current.on_cloud(&served, "ilb apply -f - --allow-interruption -o json", &edited).json();
        for each in applied.as_array().unwrap() {
            assert!(printed.contains(&json!([each["name"], each["ips"]])), "{each}");
        }
        Current.on_cloud(&served, "sweep --owner team --all --include-retained --min-age 0s --yes", "").ok();
        resources::assert_only(&served.cloud, &others);
    }
}

#[test]
fn a_prune_takes_what_a_release_made_from_a_file() {
    for release in RELEASES {
        let ((served, _), file) = (left_by(release), release.read("balancers.yaml"));
        let (first, rest) = file.split_once('\n').unwrap();
        assert!(first.contains("name: plain,"));
        let ran = Current.on_cloud(&served, "ilb apply -f - --owner team --prune --replace", rest);
        assert!(ran.ok().ends_with("plain: pruned"), "{ran:#?}");
    }
}
