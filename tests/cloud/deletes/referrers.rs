//! Whatever deletes spares what is relied on, and frees no IP that a firewall rule still names.

use lbaddr::{
    audit::{self, Outcome, Reason},
    compute::{ErrorKind, Firewall, ForwardingRule, Kind, NextHop},
    ilb::{Deleted, Error, Provisioner, Retention},
};
use lbaddr_fakes::{FakeCloud, Verb, sample};

use super::{OWNER, assert_all_in_use, prune, sweep};
use crate::{audit_support::*, support::*, wish::provisioner};

const IP: &str = "10.128.0.50";
const SHARED: &str = "name: nat, ip: 10.128.0.50, ports: [80]";
const UNSHARED: &str = "name: nat, ip: 10.128.0.50, ports: [80], sharedAddress: false";

fn of_team(cloud: &FakeCloud) -> Provisioner {
    provisioner(cloud).owner(parse(OWNER)).build()
}

async fn delete_nat(cloud: &FakeCloud) -> Result<Deleted, Error> {
    of_team(cloud).delete(super::entry(SHARED).id(), Retention::ByLabel).await
}

fn add_referrer(cloud: &FakeCloud, name: &str) {
    let rule = sample::link(Kind::ForwardingRule, "nat");
    match name {
        "by-url" => drop(cloud.add(sample::route(name, NextHop::Rule(rule))).unwrap()),
        "by-ip" => drop(cloud.add(sample::route(name, NextHop::Ip(ip(IP)))).unwrap()),
        _ => {
            cloud.add(sample::nat_subnet("psc", "10.30.0.0/24")).unwrap();
            cloud.add(sample::service_attachment(name, &rule, "psc")).unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_balancer_that_a_route_or_an_attachment_uses_is_spared_whole_and_its_user_named() {
    for referrer in ["by-url", "by-ip", "published"] {
        let cloud = FakeCloud::new();
        apply_keys(&cloud, OWNER, UNSHARED).await;
        add_referrer(&cloud, referrer);
        assert_all_in_use(&without_writes(&cloud, sweep(&cloud)).await.unwrap().resources, referrer);
        let pruned = without_writes(&cloud, prune(&cloud)).await.unwrap();
        assert_all_in_use(&pruned.balancers[0].resources, referrer);
        let deleted = without_writes(&cloud, delete_nat(&cloud)).await;
        assert!(matches!(refused(deleted, &[referrer]), Error::Referenced { .. }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_appears_after_the_sweeps_own_listing_still_spares_the_balancer() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, OWNER, UNSHARED).await;
    cloud.before_call(|cloud, call| {
        if call.is(Verb::Get, Kind::HealthCheck) {
            cloud.add(sample::route("late", NextHop::Ip(ip(IP)))).ok();
        }
    });
    assert_all_in_use(&without_writes(&cloud, sweep(&cloud)).await.unwrap().resources, "route late");
}

#[tokio::test(start_paused = true)]
async fn a_route_spares_an_ip_that_has_no_rule() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, OWNER, UNSHARED).await;
    let held = hold(&cloud, OWNER, "spare").await;
    cloud.remove(&sample::link(Kind::ForwardingRule, "nat")).unwrap();
    for (name, hop) in [("to-nat", ip(IP)), ("to-spare", held.ip.unwrap())] {
        let mut route = sample::route(name, NextHop::Ip(hop));
        route.priority = Some(name.len() as u32);
        cloud.add(route).unwrap();
    }
    assert_all_in_use(&without_writes(&cloud, sweep(&cloud)).await.unwrap().resources, "route to-");
    assert!(matches!(without_writes(&cloud, delete_nat(&cloud)).await, Err(Error::Referenced { .. })));
}

#[tokio::test(start_paused = true)]
async fn routes_that_may_not_be_listed_refuse_the_delete_of_an_unshared_balancer_only() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, OWNER, UNSHARED).await;
    cloud.deny(&parse("demo"), Kind::Route, &[Verb::List]);
    let error = refused(without_writes(&cloud, delete_nat(&cloud)).await, &["compute.routes.list"]);
    assert_eq!(error.cloud_error().unwrap().kind(), ErrorKind::Denied);
    let swept = without_writes(&cloud, sweep(&cloud)).await;
    assert!(matches!(refused(swept, &["compute.routes.list"]), audit::Error::Cloud { .. }));

    let cloud = FakeCloud::new();
    let empty = links(&cloud);
    apply_keys(&cloud, OWNER, SHARED).await;
    cloud.deny(&parse("demo"), Kind::Route, &[Verb::List]);
    delete_nat(&cloud).await.unwrap();
    assert_eq!(links(&cloud), empty);
}

#[tokio::test(start_paused = true)]
async fn an_attachment_that_may_not_be_listed_still_keeps_the_firewall_rules() {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, OWNER, UNSHARED).await;
    add_referrer(&cloud, "published");
    let whole = links(&cloud);
    cloud.deny(&parse("demo"), Kind::ServiceAttachment, &[Verb::List]);
    assert_eq!(delete_nat(&cloud).await.unwrap_err().cloud_error().unwrap().kind(), ErrorKind::InUse);
    assert_all_in_use(&sweep(&cloud).await.unwrap().resources, "");
    assert_eq!(links(&cloud), whole);
}

#[tokio::test(start_paused = true)]
async fn an_ip_stays_reserved_until_the_firewall_rules_that_name_it_are_gone() {
    for is_held in [false, true] {
        let cloud = FakeCloud::new();
        let empty = links(&cloud);
        let held = manager(&cloud, "nat").owner(parse(OWNER)).ip(ip(IP)).shared(true).build().unwrap();
        if is_held {
            held.hold().await.unwrap();
        }
        apply_keys(&cloud, OWNER, SHARED).await;
        cloud.deny(&parse("demo"), Kind::Firewall, Verb::WRITES);
        assert!(matches!(delete_nat(&cloud).await, Err(Error::FirewallDenied { .. })));
        held.release().await.unwrap_err();
        let swept = sweep(&cloud).await.unwrap();
        let address = swept.resources.iter().find(|item| *item.resource.kind() == Kind::Address).unwrap();
        assert!(matches!(address.outcome, Outcome::Spared { reason: Reason::Blocked, .. }), "{swept:#?}");
        assert_eq!((addresses(&cloud), cloud.all::<ForwardingRule>()), (vec![format!("nat={IP}")], vec![]));

        cloud.allow_all();
        sweep(&cloud).await.unwrap();
        assert_eq!(links(&cloud), empty);
    }
}

#[tokio::test(start_paused = true)]
async fn get_fails_when_it_cannot_see_whether_firewall_rules_remain() {
    let cloud = FakeCloud::new();
    let spec = apply_keys(&cloud, OWNER, SHARED).await;
    let own_firewall = apply_keys(&cloud, OWNER, "name: own, ports: [80], manageFirewall: false").await;
    for kind in
        [Kind::ForwardingRule, Kind::BackendService, Kind::EndpointGroup, Kind::HealthCheck, Kind::Address]
    {
        cloud.remove(&part(&cloud, kind, "nat")).unwrap();
    }
    assert_eq!(
        of_team(&cloud).get(spec.id()).await.unwrap().unwrap().parts.len(),
        cloud.all::<Firewall>().len()
    );

    cloud.deny(&parse("demo"), Kind::Firewall, &[Verb::List]);
    assert_eq!(
        of_team(&cloud).get(spec.id()).await.unwrap_err().cloud_error().unwrap().kind(),
        ErrorKind::Denied
    );
    assert!(of_team(&cloud).get(own_firewall.id()).await.unwrap().is_some());
}
