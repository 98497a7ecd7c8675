//! `_defaults.yaml`.

use lbaddr::compute::{Address, Firewall, HealthCheck};
use serde_json::json;

use crate::repository::{Repository, entry};

#[test]
fn defaults_that_an_editor_has_saved_as_text_are_not_passed_over() {
    let repository = Repository::new();
    repository.write("lb/_defaults.yaml.txt", "sourceRanges: [10.0.0.0/8]");
    repository.write("lb/orders.yaml", entry("orders", ""));
    repository.lbaddr("ilb apply -f lb").fails(2, &["_defaults.yaml.txt", "rename"]);
    assert_eq!(repository.rules(), [""; 0]);
}

#[test]
fn an_entry_gets_what_it_leaves_out_from_the_nearest_folder_that_has_it() {
    let repository = Repository::new();
    repository.write(
        "lb/_defaults.yaml",
        "owner: platform\nregion: us-central1\nlabels: {team: ledger, tier: low}\nsourceRanges: [10.0.0.0/8]\nhealthCheck: {path: /up}",
    );
    repository.write("lb/eu/_defaults.json", r#"{"region": "europe-west1", "labels": {"place": "eu"}}"#);
    let keys = "labels: {tier: high}\nsourceRanges: [10.1.0.0/16]\nhealthCheck: {protocol: TCP}\nregion:";
    repository.write("lb/eu/shop/orders.yaml", entry("orders", keys));
    repository.lbaddr("ilb apply -f lb").ok();

    let cloud = &repository.served.cloud;
    assert_eq!(repository.rules(), ["demo/europe-west1/orders"]);
    let address = &cloud.all::<Address>()[0];
    assert!(address.description.contains(r#""lbaddr/owner":"platform""#));
    assert_eq!(["team", "tier", "place"].map(|key| address.labels[key].as_str()), ["ledger", "high", "eu"]);
    assert!(cloud.all::<Firewall>().iter().any(|rule| json!(rule.source_ranges) == json!(["10.1.0.0/16"])));
    assert_eq!(json!(cloud.all::<HealthCheck>()[0])["type"], "TCP");

    for input in ["lb/eu", "lb/eu/shop/orders.yaml", "lb/_defaults.yaml -f lb/eu/shop/../shop/orders.yaml"] {
        repository.lbaddr(&format!("ilb plan --exit-code -f {input}")).ok();
    }
}

#[test]
fn defaults_come_from_no_folder_above_the_repository() {
    let repository = Repository::new();
    repository.write("_defaults.yaml", "owner: stranger");
    repository.write("clone/lb/orders.yaml", entry("orders", ""));
    repository.lbaddr("ilb validate -f clone/lb --owner team").fails(2, &["stranger"]);
    repository.write("clone/.git/HEAD", "");
    repository.lbaddr("ilb validate -f clone/lb --owner team").ok();
}

#[test]
fn a_mistake_in_the_defaults_is_reported_once_and_stops_all_of_the_input() {
    let repository = Repository::new();
    repository.write("lb/a.yaml", entry("a", ""));
    repository.write("lb/deep/b.yaml", entry("b", ""));
    for (defaults, words) in [
        ("region: us-central1\nregoin: x", "_defaults.yaml:2: unknown key"),
        ("ip: 10.128.0.50", "_defaults.yaml:1: ip: this key cannot be set here"),
        ("name: a", "_defaults.yaml:1: name: this key cannot be set here"),
        ("", "_defaults.yaml: the file is empty"),
        (" \r\n", "_defaults.yaml: the file is empty"),
    ] {
        repository.write("lb/_defaults.yaml", defaults);
        let ran = repository.lbaddr("ilb apply -f lb");
        ran.fails(2, &[words]);
        assert_eq!(ran.stderr.lines().count(), 1, "{ran:#?}");
    }
    for no_defaults in ["{}", "# None yet."] {
        repository.write("lb/_defaults.yaml", no_defaults);
        repository.lbaddr("ilb validate -f lb").ok();
    }
    repository.write("lb/_defaults.yml", "");
    repository.lbaddr("ilb apply -f lb").fails(2, &["_defaults.yml: ", "defaults already"]);
    assert_eq!(repository.served.cloud.calls().len(), 0);
}

#[cfg(unix)]
#[test]
fn a_linked_file_makes_an_entry_under_each_folders_defaults() {
    let repository = Repository::new();
    repository.write("shared/orders.yaml", entry("orders", ""));
    for region in ["europe-west1", "us-central1"] {
        repository.write(&format!("lb/{region}/_defaults.yaml"), format!("region: {region}"));
        let link = repository.path(&format!("lb/{region}/orders.yaml"));
        std::os::unix::fs::symlink("../../shared/orders.yaml", link).unwrap();
    }
    repository.lbaddr("ilb apply -f lb").ok();
    assert_eq!(repository.rules(), ["demo/europe-west1/orders", "demo/us-central1/orders"]);
}
