//! A run with no `--yes`, and what keeps a full one from starting.

use lbaddr::compute::Kind;
use lbaddr_fakes::{ApiError, Fault, Metric, Verb, sample};
use serde_json::{Value, json};

use super::{report, rows};
use crate::cloud::ServedCloud;

fn missing(report: &Value, command: &str) -> Value {
    rows(report, "permissions").iter().find(|row| row["commands"][0] == command).unwrap()["missing"].clone()
}

#[test]
fn without_yes_it_only_reads_and_says_what_a_full_run_would_make() {
    let served = ServedCloud::start();
    let ran = served.lbaddr("selftest --backend us-central1-b/vm-2");
    for words in
        ["every command has what it needs", "10.128.0.0/20", "forwarding rule", "a little money", "--yes"]
    {
        assert!(ran.ok().contains(words), "{words:?} is not in {ran:#?}");
    }
    assert_eq!(served.cloud.writes(), []);
}

#[test]
fn missing_permissions_are_listed_by_command_and_stop_a_full_run() {
    let served = ServedCloud::start();
    served.cloud.deny(sample::region().project(), Kind::Address, &[Verb::Delete]);
    let ran = served.lbaddr("selftest --yes -o json");
    ran.fails(1, &["a full run lacks 2 permissions"]);
    let both = json!(["compute.addresses.delete", "compute.addresses.deleteInternal"]);
    assert_eq!(["release", "ilb plan"].map(|command| missing(&report(&ran), command)), [both, json!([])]);
    assert_eq!(served.cloud.writes(), []);

    served.cloud.deny(sample::region().project(), Kind::Subnetwork, &[Verb::Get]);
    let ran = served.lbaddr("selftest");
    assert!(ran.status == Some(1) && ran.stdout.contains("compute.subnetworks.get\n"), "{ran:#?}");
}

#[test]
fn in_a_shared_vpc_the_host_is_asked_about_the_network_and_is_cleaned_up() {
    let served = ServedCloud::start();
    let cloud = &served.cloud;
    cloud.write_json("POST", "projects/host/global/networks", &json!({ "name": "shared" })).unwrap();
    let subnet = json!({ "name": "prod", "network": "global/networks/shared", "ipCidrRange": "10.9.0.0/24" });
    cloud.write_json("POST", "projects/host/regions/us-central1/subnetworks", &subnet).unwrap();
    let command = "selftest --yes --subnet projects/host/regions/us-central1/subnetworks/prod -o json";
    let before = super::everything(cloud);

    cloud.deny(sample::region().project(), Kind::Firewall, Verb::WRITES);
    assert_eq!(missing(&served.lbaddr(command).json(), "ilb apply"), json!([]));
    assert_eq!(super::everything(cloud), before);
    cloud.deny(&"host".parse().unwrap(), Kind::Firewall, &[Verb::Insert]);
    assert_eq!(missing(&report(&served.lbaddr(command)), "ilb apply"), json!(["compute.firewalls.create"]));
}

#[test]
fn what_is_in_the_way_is_named_before_any_write() {
    let served = ServedCloud::start();
    let cloud = &served.cloud;
    cloud.add(sample::subnet("tiny", "default", "10.9.0.0/28")).unwrap();
    cloud.add(sample::nat_subnet("nat", "10.8.0.0/24")).unwrap();
    cloud
        .add(sample::service_attachment("yours", &cloud.add_rule("yours", None).unwrap().link, "nat"))
        .unwrap();
    cloud.write_json("POST", "projects/demo/global/networks", &json!({ "name": "other" })).unwrap();
    let mut far = sample::nat_subnet("far", "10.7.0.0/24");
    far.network = Some(sample::link(Kind::Network, "other"));
    cloud.add(far).unwrap();
    for (flags, status, words) in [
        ("--subnet nowhere", 1, "name one with --subnet"),
        ("--subnet nat", 1, "takes no IPv4 load balancer"),
        ("--subnet tiny", 1, "the subnet has 12"),
        ("--subnet tiny --backend us-central1-a/vm-1", 1, "is not in subnet tiny"),
        ("--backend us-central1-a/ghost", 1, "does not exist"),
        ("--backend europe-west1-b/vm-1", 2, "is not in demo/us-central1"),
        ("--nat-subnet nowhere", 1, "with --nat-subnet"),
        ("--nat-subnet tiny", 1, "is no IPv4 NAT subnet"),
        ("--nat-subnet far", 1, "is not in network default"),
        ("--nat-subnet nat", 1, "belongs to a service attachment"),
        ("--nat-subnet projects/host/regions/us-central1/subnetworks/nat", 2, "same project as --subnet"),
        ("--nat-subnet nat --nat-subnet nat", 2, "named twice"),
        ("--nat-subnet a --nat-subnet b --nat-subnet c", 2, "at most two"),
        ("--wait-an-hour --timeout 1h", 2, "more than 1h"),
        ("--wait-an-hour", 2, "would outlast"),
        ("--record /nowhere/at/all", 2, "cannot write /nowhere/at/all"),
    ] {
        served.lbaddr(&format!("selftest --yes {flags}")).fails(status, &[words]);
    }
    cloud.set_quota(&sample::region(), Metric::HealthChecks, 3);
    served.lbaddr("selftest --yes").fails(1, &["HEALTH_CHECKS has 1 of 3 used"]);
    cloud.fail_when(|_| true, Fault::RefuseWith(ApiError::new(401, "authError", "Invalid Credentials")));
    served.lbaddr("selftest --yes").fails(1, &["credentials: Invalid Credentials"]);
    assert_eq!(cloud.writes(), []);
}

#[test]
fn permissions_that_cannot_be_tested_are_not_taken_for_granted() {
    let served = ServedCloud::start();
    let disabled = Fault::RefuseWith(ApiError::new(403, "SERVICE_DISABLED", "The API is disabled."));
    served.cloud.fail_when(|call| call.kind.as_str() == "permissions", disabled);
    served.lbaddr("selftest").fails(1, &["cannot ask Resource Manager", "The API is disabled"]);
}
