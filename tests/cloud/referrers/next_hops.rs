//! The key `routes`.

use lbaddr::compute::{Firewall, NextHop};

use super::*;

fn must_keep_routing(cloud: &FakeCloud, destination: &'static str) {
    cloud.after_change(move |cloud, change| assert!(is_routed(cloud, destination), "{change:?}"));
}

#[tokio::test]
async fn routed_traffic_arrives_from_every_region_and_opens_nothing_else() {
    let cloud = project();
    let vip = apply(&cloud, ROUTED).await;
    let abroad = Connection::tcp(ip(CLIENT), ip("8.8.8.8"), 443).from_region(parse("europe-west1"));
    assert!(is_routed(&cloud, "8.8.8.8") && cloud.trace(&abroad).is_served());
    assert!(!cloud.trace(&Connection::tcp(ip("10.9.0.1"), ip("8.8.8.8"), 443)).is_served());
    assert!(!cloud.trace(&Connection::tcp(ip(CLIENT), vip, 22)).is_served());
    let covers_the_vm =
        |rule: &Firewall| rule.destination_ranges.iter().any(|range| range.contains(&ip("10.128.0.2")));
    assert!(!cloud.all().iter().any(covers_the_vm), "the appliance's own IP stays closed");
    delete(&cloud, "api", false).await.unwrap();
    assert_nothing_is_left(&cloud);
}

#[tokio::test]
async fn a_changed_route_is_added_before_the_old_one_goes() {
    let cloud = project();
    apply(&cloud, "routes: [{to: 192.168.1.0/24}, {to: 172.16.0.0/12}]").await;
    must_keep_routing(&cloud, "192.168.1.9");
    let wider = "routes: [{to: 192.168.0.0/16, priority: 900}]";
    let cuts = Vec::from_iter(plan(&cloud, wider).await.steps.into_iter().flat_map(|step| step.cuts));
    assert!(matches!(&cuts[..], [cut] if cut.description.contains("172.16.0.0/12")), "{cuts:?}");
    for keys in [
        wider.into(),
        format!("{wider}, ip: 10.128.0.51, ports: [81]"),
        format!("{wider}, name: gate, movedFrom: api"),
    ] {
        apply(&cloud, &keys).await;
        assert_eq!(route_ranges(&cloud), ["192.168.0.0/16"]);
    }
    delete(&cloud, "api", false).await.unwrap();
    cloud.clear_hooks();
    apply(&cloud, "name: gate").await;
    assert_eq!((route_ranges(&cloud), cloud.all::<Firewall>().len()), (vec![], 3));
}

#[tokio::test]
async fn a_route_to_one_ip_is_not_taken_for_the_balancers_ip() {
    let cloud = project();
    let keys = "routes: {to: 192.168.1.9}";
    let ip = apply(&cloud, keys).await;
    for link in [
        cloud.all::<Route>().remove(0).link,
        sample::link(Kind::ForwardingRule, "api"),
        sample::link(Kind::Address, "api"),
    ] {
        cloud.remove(&link).unwrap();
    }
    assert_eq!(apply(&cloud, keys).await, ip);
    assert!(is_routed(&cloud, "192.168.1.9"));
}

#[tokio::test]
async fn what_only_the_cloud_shows_to_drop_routed_traffic_is_refused_before_any_write() {
    let cloud = project();
    apply(&cloud, "name: shared").await;
    add_tagged_vm(&cloud, "us-central1-a/plain", "web");
    apply(&cloud, ROUTED).await;
    for (keys, cause) in [
        (format!("{ROUTED}, name: shared"), "it is shared"),
        (
            format!("{ROUTED}, backends: {{instances: [us-central1-a/vm-1, us-central1-a/plain]}}"),
            "canIpForward",
        ),
        (format!("{ROUTED}, serviceLabel: db, allowInterruption: true"), "another way"),
        ("routes: {to: 10.128.1.0/24}".into(), "within a subnet"),
        ("routes: {to: '2001:db8::/32'}, sourceRanges: ['fd20::/20']".into(), "`ipFamilies`"),
    ] {
        refused(Err::<(), _>(refusal(&cloud, &keys).await), &[cause]);
    }
}

#[tokio::test]
async fn no_route_takes_traffic_to_a_balancer_that_nothing_can_reach() {
    let cloud = project();
    for keys in ["targetTags: typo", "backends: {instances: []}", "backends: unmanaged"] {
        let error = refusal(&cloud, &format!("{ROUTED}, {keys}")).await;
        assert!(matches!(error, Error::WouldInterrupt { .. }), "{keys}: {error}");
    }
}

#[tokio::test]
async fn an_adoption_takes_the_routes_that_the_entry_lists_and_no_others() {
    let cloud = project();
    let vip = apply(&cloud, "name: legacy, routes: {to: 172.16.0.0/12}").await;
    provisioner_with_defaults(&cloud).build().abandon(entry("name: legacy").id()).await.unwrap();
    for (name, range) in [("listed", "192.168.0.0/16"), ("theirs", "100.64.0.0/10")] {
        let mut route = sample::route(name, NextHop::Ip(vip));
        route.dest_range = Some(parse(range));
        cloud.add(route).unwrap();
    }
    must_keep_routing(&cloud, "172.16.0.9");
    refused(Err::<(), _>(refusal(&cloud, "adopt: legacy").await), &["list it in `routes`"]);
    apply(&cloud, "adopt: legacy, routes: [{to: 172.16.0.0/12}, {to: 192.168.0.0/16}]").await;
    assert_eq!(route_ranges(&cloud).len(), 3);
    apply(&cloud, "routes: {to: 172.16.0.0/12}").await;
    assert_eq!(route_ranges(&cloud), ["100.64.0.0/10", "172.16.0.0/12"]);
    assert!(matches!(
        without_writes(&cloud, delete(&cloud, "api", true)).await,
        Err(Error::Referenced { .. })
    ));
}

#[tokio::test]
async fn a_large_batch_reads_attachments_and_routes_in_one_listing_each() {
    let cloud = project();
    let keys = |number| format!("name: gate-{number}, routes: {{to: 192.168.{number}.0/24}}");
    let mut specs = Vec::from_iter((0..20).map(|number| entry(&keys(number))));
    specs.push(entry(PUBLISHED));
    let provisioner = provisioner_with_defaults(&cloud).build();
    assert!(provisioner.ensure_all(&specs).await.iter().all(Result::is_ok));
    let again = without_writes(&cloud, provisioner.ensure_all(&specs)).await;
    assert!(again.iter().all(Result::is_ok));
    let reads = |kind| cloud.calls().iter().filter(|call| call.kind == kind).count();
    // Routes are also listed to find those of others that lead here.
    assert_eq!([reads(Kind::ServiceAttachment), reads(Kind::Route)], [1, 2]);
}

#[test]
fn a_combination_that_the_cloud_would_drop_in_silence_is_bad_input() {
    for (keys, cause) in [
        (format!("{ROUTED}, sharedAddress: true"), "shared address"),
        (format!("{ROUTED}, allProtocols: true"), "only TCP or only UDP"),
        (format!("{ROUTED}, ports: [53, 53/udp]"), "only TCP or only UDP"),
        (format!("{ROUTED}, globalAccess: false"), "other regions"),
        (format!("{ROUTED}, targetTags: []"), "every VM"),
        ("routes: {to: '::/0'}".into(), "IPv6 clients"),
        ("routes: {to: 10.1.2.3/8}".into(), "10.0.0.0/8"),
        ("routes: {to: 10.0.0.0/8, tags: []}".into(), "`tags` is empty"),
        ("routes: {to: 10.0.0.0/8, priority: 70000}".into(), "65535"),
        ("routes: [10.0.0.0/8]".into(), "needs `to`"),
    ] {
        refused(Spec::parse(file(&keys).as_bytes()), &[cause]);
    }
    let spec = entry("routes: [{to: 10.0.0.0/8, priority: 0, tags: [a, b]}], globalAccess: false");
    assert_eq!(Spec::parse(spec.to_yaml().as_bytes()).unwrap(), [spec]);
}
