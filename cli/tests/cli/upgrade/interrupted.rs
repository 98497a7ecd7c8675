//! Adoptions and renames that a release did not finish.

use std::sync::atomic::{AtomicUsize, Ordering};

use lbaddr::compute::ForwardingRule;
use lbaddr_fakes::{ApiError, FakeCloud, Fault, sample};

use super::{
    Binary::{Current, Released},
    FIRST, RELEASES, Release,
    cloud::add_hand_made,
    resources::{self, Saved},
};
use crate::cloud::ServedCloud;

const FORMER: &str = "{name: former, ports: [80], backends: {groups: [us-central1-a/workers]}}";

fn rule_ips(cloud: &FakeCloud) -> Vec<String> {
    cloud.all::<ForwardingRule>().iter().map(|rule| rule.ip.unwrap().to_string()).collect()
}

/// What is left when the cloud takes only the first `writes` writes of an entry, unless those are all.
fn stopped_after(writes: usize, entry: &str) -> Option<Vec<Saved>> {
    let served = ServedCloud::start();
    served.cloud.add(sample::instance_group("workers")).unwrap();
    if entry.contains("adopt") {
        add_hand_made(&served.cloud, "former");
    } else {
        Released.on_cloud(&served, "ilb apply -f -", FORMER).ok();
    }
    let (seen, denied) = (AtomicUsize::new(0), Fault::RefuseWith(ApiError::new(403, "forbidden", "No.")));
    served
        .cloud
        .fail_when(move |call| call.is_write() && seen.fetch_add(1, Ordering::SeqCst) >= writes, denied);
    if Released.on_cloud(&served, "ilb apply -f -", entry).status == Some(0) {
        return None;
    }
    let mut saved = resources::save(&served.cloud);
    served.cloud.clear_faults();
    Released.on_cloud(&served, "ilb apply -f -", entry).ok();
    Released.on_cloud(&served, "ilb delete new", "").ok();
    resources::note_survivors(&mut saved, &served.cloud);
    Some(saved)
}

#[test]
#[ignore = "records a release; run scripts/record-release"]
fn record_release() {
    let release = Release::being_recorded();
    // The first release could neither adopt nor rename.
    if release != FIRST {
        let entries =
            ["new, adopt: former", "new, movedFrom: former"].map(|keys| FORMER.replace("former", keys));
        let states = entries.iter().flat_map(|entry| {
            (1..).map_while(move |writes| stopped_after(writes, entry)).map(move |saved| (entry, saved))
        });
        release.save("interrupted.jsonl", states);
    }
}

#[test]
fn an_adoption_or_a_rename_that_a_release_left_unfinished_is_finished_on_the_same_ip() {
    for release in &RELEASES[1..] {
        for (entry, saved) in &release.load::<(String, Vec<Saved>)>("interrupted.jsonl") {
            // The changelog's step for an adoption that names no source.
            let entry = &entry.replace("adopt:", "sourceRanges: 0.0.0.0/0, adopt:");
            let served = ServedCloud::start();
            let others = resources::restore(saved, &served.cloud);
            let ips = rule_ips(&served.cloud);
            assert_eq!(Current.on_cloud(&served, "ilb apply -f -", entry).ok(), format!("new {}", ips[0]));
            assert_eq!(rule_ips(&served.cloud), ips);
            Current.on_cloud(&served, "ilb plan -f - --exit-code", entry).ok();
            Current.on_cloud(&served, "ilb delete new", "").ok();
            resources::assert_only(&served.cloud, &others);
        }
    }
}
