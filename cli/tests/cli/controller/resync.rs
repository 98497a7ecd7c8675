//! Restarts, drift, and failures that last.

use std::time::Duration;

use lbaddr::compute::{Address, Endpoint, EndpointGroup, Firewall, ForwardingRule, Kind, Update};
use lbaddr_fakes::{Fault, Verb, sample};
use serde_json::json;

use super::{
    ip,
    rig::{Rig, eventually},
};
use crate::support::run;

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_restart_writes_nothing_and_a_resync_repairs_drift() {
    let rig = Rig::start(&[]);
    // Enough that a resync rests on listings.
    let names = Vec::from_iter((0..20).map(|number| format!("web-{number}")));
    names.iter().for_each(|name| rig.create(name, json!({})));
    let replica = rig.replica(&["--owner=prod-1"]);
    replica.wait_for_metric(r#"syncs_total{outcome="served"}"#, 20.0);
    replica.stop();

    a_restart_makes_no_cloud_write_and_no_status_write(&rig, &names);
    the_recorded_owner_holds_for_later_starts_and_for_an_audit(&rig, &names);
    a_missing_or_stale_status_is_mended_from_the_shared_listing(&rig);

    let _replica = rig.replica(&["--resync-period=1s"]);
    let firewall = rig.parts_of::<Firewall>("web-3").remove(0).link;
    rig.cloud.remove(&firewall).unwrap();
    eventually(|| rig.cloud.find::<Firewall>(&firewall), Option::is_some);
    a_member_that_was_swapped_by_hand_is_found_when_its_turn_comes(&rig);
    an_ip_that_vanished_is_taken_again_or_reported(&rig);
}

fn a_restart_makes_no_cloud_write_and_no_status_write(rig: &Rig, names: &[String]) {
    let shown = || Vec::from_iter(names.iter().map(|name| rig.get(name)));
    let before = shown();
    rig.cloud.clear_calls();
    let replica = rig.replica(&[]);
    replica.wait_for_metric("resyncs_total", 1.0);
    replica.wait_until_idle();
    assert_eq!(replica.metric("addresses_held"), 20.0);
    replica.stop();
    assert_eq!((rig.cloud.writes(), shown()), (vec![], before));

    // The subnet, and each Service's three groups. The resync may read a twelfth of those again.
    let count = |verb| rig.cloud.calls().iter().filter(|call| call.verb == verb).count();
    let [gets, reads] = [Verb::Get, Verb::ListEndpoints].map(count);
    assert!(gets == 1 && (60..=65).contains(&reads), "{gets} and {reads}");
}

fn the_recorded_owner_holds_for_later_starts_and_for_an_audit(rig: &Rig, names: &[String]) {
    run(&mut rig.command(&["--owner=prod-2", "--listen=127.0.0.1:0"]))
        .fails(1, &["owner prod-1, not prod-2"]);

    let wanted = rig.runtime.block_on(lbaddr::internal::wanted_balancers(&rig.client)).unwrap();
    let mut made =
        Vec::from_iter(rig.cloud.all::<Address>().iter().map(|address| address.link.name().clone()));
    made.sort();
    assert_eq!((wanted.owner.as_str(), made.len()), ("prod-1", names.len()));
    assert!(wanted.balancers.iter().map(|id| id.name()).eq(&made), "{wanted:?}");
}

fn a_missing_or_stale_status_is_mended_from_the_shared_listing(rig: &Rig) {
    let before = ["web-0", "web-1"].map(|name| (name, rig.served(name)));
    rig.patch_status("web-0", json!({"loadBalancer": {"ingress": null}, "conditions": null}));
    rig.patch_status("web-1", json!({"loadBalancer": {"ingress": [{"ip": "10.128.9.9"}]}}));
    rig.cloud.clear_calls();
    let replica = rig.replica(&[]);
    for (name, ip) in before {
        rig.wait(name, |shown| shown.ips == [ip] && shown.reason == "Serving");
    }
    replica.stop();
    // The resync's, and one for the Service whose published IP has no rule.
    let listings = rig.cloud.calls().iter().filter(|call| call.is(Verb::List, Kind::HealthCheck)).count();
    assert_eq!((rig.cloud.writes(), listings), (vec![], 2));
}

fn a_member_that_was_swapped_by_hand_is_found_when_its_turn_comes(rig: &Rig) {
    let group = rig.parts_of::<EndpointGroup>("web-4").remove(0).link;
    rig.cloud.add(sample::vm("us-central1-a/stranger", None)).unwrap();
    let endpoint = |name: &str| vec![Endpoint::new(name.parse().unwrap())];
    rig.cloud.edit(&group, &Update::attach(endpoint("stranger"))).unwrap();
    rig.cloud.edit(&group, &Update::detach(endpoint("vm-1"))).unwrap();
    rig.wait_for_members("web-4", &["vm-1", "vm-2", "vm-3"]);
}

fn an_ip_that_vanished_is_taken_again_or_reported(rig: &Rig) {
    rig.create("dns", json!({"spec": {"loadBalancerIP": "10.128.0.40"}}));
    rig.served("dns");
    rig.patch("dns", json!({"spec": {"loadBalancerIP": null}}));
    let wipe = |then: &dyn Fn()| {
        // Or a resync could repair the first delete before the second.
        rig.cloud.deny(rig.cloud.region().project(), Kind::ForwardingRule, &[Verb::Insert]);
        rig.cloud.deny(rig.cloud.region().project(), Kind::Address, &[Verb::Insert]);
        rig.cloud.remove(&rig.parts_of::<ForwardingRule>("dns")[0].link).unwrap();
        rig.cloud.remove(&rig.parts_of::<Address>("dns")[0].link).unwrap();
        then();
        rig.cloud.allow_all();
    };
    wipe(&|| {});
    rig.wait_for_rule("dns", ip("10.128.0.40"), 80);

    let squatter = sample::vm("squatter", Some("10.128.0.40"));
    wipe(&|| drop(rig.cloud.add(squatter.clone()).unwrap()));
    let shown = rig.wait("dns", |shown| shown.reason == "AddressUnavailable");
    assert!(shown.ips == [ip("10.128.0.40")] && shown.message.contains("squatter"), "{shown:?}");
    assert!(rig.events("dns").contains("Warning SyncLoadBalancerFailed 10.128.0.40 is in use"));
    assert_eq!(rig.parts_of::<ForwardingRule>("dns"), []);

    rig.cloud.remove(&squatter.link).unwrap();
    assert_eq!(rig.served("dns"), ip("10.128.0.40"));
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn services_whose_calls_hang_back_off_and_starve_no_other() {
    let rig = Rig::start(&[]);
    let is_stuck = |call: &lbaddr_fakes::Call| {
        call.is(Verb::Insert, Kind::Address)
            && call.link.as_ref().is_some_and(|link| link.name().as_str().contains("stuck"))
    };
    rig.cloud.fail_when(is_stuck, Fault::Hang);
    let replica = rig.replica(&["--workers=2", "--timeout=2s", "--resync-period=4s"]);
    rig.create("stuck-1", json!({}));
    rig.create("stuck-2", json!({}));
    rig.wait("stuck-2", |shown| shown.reason == "TimedOut");
    rig.create("fine", json!({}));
    rig.served("fine");

    let attempts = || {
        let is_first = |call: &_| is_stuck(call) && call.to_string().contains("stuck-1");
        Vec::from_iter(rig.cloud.calls().into_iter().filter(is_first).map(|call| call.at))
    };
    let attempts = eventually(attempts, |attempts| attempts.len() >= 4);
    // Without a delay, attempts would be one timeout apart.
    assert!(attempts[3] - attempts[2] >= Duration::from_secs(4), "{attempts:?}");
    assert!(
        replica.metric(r#"syncs_total{outcome="failed"}"#) >= 3.0
            && replica.metric("services_failing") >= 2.0
    );

    rig.cloud.clear_faults();
    assert_ne!(rig.served("stuck-1"), rig.served("stuck-2"));
}
