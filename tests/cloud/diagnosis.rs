//! What has an IP, which load balancers there are, and where a connection stops.

use std::sync::Arc;

use lbaddr::{
    audit::Origin,
    compute::{Kind, Scope},
    diagnosis::{Diagnosis, Hop, Hop::*, State},
    ilb::{Provisioner, Retention},
};
use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};

use crate::{
    audit_support::*,
    diagnosis_support::*,
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

/// Asserts the cause's hop, whether it stops traffic, and that each of `words` is in what it says.
#[track_caller]
fn assert_cause(diagnosis: &Diagnosis, hop: Hop, stops: bool, words: &[&str]) {
    let cause = diagnosis.cause.as_ref().unwrap_or_else(|| panic!("{diagnosis:#?}"));
    assert_eq!((cause.hop, cause.stops_traffic), (hop, stops), "{diagnosis:#?}");
    let said = format!("{} {:?} {:?}", cause.detail, cause.advice, cause.command);
    for word in words {
        assert!(said.contains(word), "{word:?} is not in {said}");
    }
}

fn states(diagnosis: &Diagnosis, hop: Hop) -> Vec<State> {
    let checks = diagnosis.paths.iter().flat_map(|path| &path.hops);
    checks.filter(|check| check.hop == hop).map(|check| check.state).collect()
}

fn paths(diagnosis: &Diagnosis) -> Vec<String> {
    let ports =
        |path: &lbaddr::diagnosis::Path| path.ports.iter().map(|run| format!(" {run}")).collect::<String>();
    diagnosis.paths.iter().map(|path| format!("{}{}", path.protocol, ports(path))).collect()
}

#[tokio::test]
async fn whole_balancers_of_every_shape_have_nothing_wrong() {
    let seven = &["1", "2", "3", "80", "443", "8080", "8443"];
    for (wish, expected) in [
        (ORDERS, &["TCP 80"][..]),
        (Wish { ports: &["53", "443", "53/udp"], ..ORDERS }, &["TCP 53 443", "UDP 53"]),
        (Wish { ports: seven, ..ORDERS }, &["TCP 1-3 80 443 8080 8443"]),
        (Wish { ports: &["all"], probe: Some((80, None)), ..ORDERS }, &["TCP 1-65535"]),
        (Wish { families: &["IPv4", "IPv6"], ..ORDERS }, &["TCP 80", "TCP 80"]),
        (Wish { sources: &["192.168.0.0/16"], ..ORDERS }, &["TCP 80"]),
        (Wish { subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..ORDERS }, &["TCP 80"]),
    ] {
        let cloud = FakeCloud::new();
        add_vm_in(&cloud, "guest", &add_shared_vpc(&cloud));
        cloud.add(denial("the-rest", "0.0.0.0/0", 65535)).unwrap();
        apply(&cloud, "prod", wish).await;
        let diagnosis = without_writes(&cloud, diagnose(&cloud, &about("orders"))).await;
        let mut checks = diagnosis.paths.iter().flat_map(|path| &path.hops);
        assert!(checks.all(|check| check.state == State::Ok), "{diagnosis:#?}");
        assert_eq!(paths(&diagnosis), expected);
        assert!(diagnosis.paths.iter().all(|path| path.reaches.len() == wish.instances.len()));

        let ours = provisioner(&cloud).owner(parse("prod")).build();
        assert_eq!(Some(diagnosis.summary.balancer), ours.get(wish.spec().id()).await.unwrap());
        assert_eq!(diagnosis.backends, ours.health(wish.spec().id()).await.unwrap());
    }
}

#[tokio::test]
async fn the_settings_of_a_file_are_followed() {
    let cloud = FakeCloud::new();
    cloud.set_tags(&vm("us-central1-c/vm-3"), &["app"]).unwrap();
    let failover = "backends: {instances: [us-central1-a/vm-1], failover: {instances: [us-central1-b/vm-2]}}";
    let probe = "healthCheck: {protocol: HTTPS, port: 8008, path: /primary}";
    apply_keys(
        &cloud,
        "prod",
        &format!("name: pg, ports: [5432], serviceLabel: pg, sourceTags: [app], {probe}, {failover}"),
    )
    .await;
    apply_keys(&cloud, "prod", "name: dns, ports: [53, 53/udp, 10000-10299/udp], allProtocols: true").await;
    assert_eq!(paths(&diagnose(&cloud, &about("dns")).await), ["TCP 53", "UDP 53 10000-10299"]);

    cloud.set_healthy(&vm("vm-1"), false);
    let pg = diagnose(&cloud, &about("pg").client(ip("10.128.0.4"))).await;
    assert_eq!((&pg.cause, &pg.paths[0].reaches[..]), (&None, &[vm("us-central1-b/vm-2")][..]));
    assert_eq!(pg.dns_names, ["pg.pg.il4.us-central1.lb.demo.internal"]);
    assert_cause(
        &diagnose(&cloud, &about("pg").client(ip("10.128.0.99"))).await,
        Clients,
        true,
        &["the tag app"],
    );
}

#[tokio::test]
async fn each_break_of_our_balancer_is_named_with_its_remedy() {
    const APPLY: &str = "lbaddr ilb apply --file=FILE --owner=prod --project=demo --region=us-central1";
    type Break = fn(&FakeCloud);
    fn remove(cloud: &FakeCloud, kind: Kind, start: &str) {
        cloud.remove(&part(cloud, kind, start)).unwrap();
    }
    fn edit(cloud: &FakeCloud, edit: fn(&mut lbaddr::compute::Firewall)) {
        edit_firewall(cloud, &part(cloud, Kind::Firewall, "orders-fw"), edit);
    }
    let breaks: [(Break, Hop, bool, &[&str]); 10] = [
        (
            |cloud| remove(cloud, Kind::Address, "orders"),
            Reservation,
            false,
            &["no reservation", "only one rule"],
        ),
        (|cloud| remove(cloud, Kind::ForwardingRule, "orders-udp"), Rule, true, &["UDP port 53", APPLY]),
        (
            |cloud| {
                edit_service(cloud, &part(cloud, Kind::BackendService, "orders"), |one| one.backends.clear())
            },
            Backends,
            true,
            &["no backends", APPLY],
        ),
        (|cloud| remove(cloud, Kind::Firewall, "orders-probes"), Probes, false, &["TCP port 80", APPLY]),
        // The probes' rule admits port 80 as well, but no client.
        (|cloud| remove(cloud, Kind::Firewall, "orders-fw"), Clients, true, &["no firewall rule", APPLY]),
        (|cloud| edit(cloud, |rule| rule.disabled = true), Clients, true, &["is disabled", "--no-disabled"]),
        (
            |cloud| edit(cloud, |rule| rule.target_tags = vec!["serach".into()]),
            Clients,
            true,
            &["tag serach", "vm-1"],
        ),
        (
            |cloud| drop(cloud.add(denial("lockdown", "10.0.0.0/8", 900))),
            Clients,
            true,
            &["lockdown denies it, at priority 900", "--source-ranges=10.128.0.0/20", "--priority=899"],
        ),
        (
            |cloud| drop(cloud.add(denial("first", "10.0.0.0/8", 0))),
            Clients,
            true,
            &["narrow firewall rule first", "None"],
        ),
        (
            |cloud| ORDERS.instances.iter().for_each(|name| cloud.set_healthy(&vm(name), false)),
            Health,
            false,
            &["all backends are unhealthy", "TCP on port 80"],
        ),
    ];
    for (break_it, hop, stops, words) in breaks {
        let cloud = FakeCloud::new();
        apply(
            &cloud,
            "prod",
            Wish { ip: Some("10.128.0.50"), ports: &["80", "53/udp"], sources: &["10.0.0.0/8"], ..ORDERS },
        )
        .await;
        break_it(&cloud);
        assert_cause(&diagnose(&cloud, &about("10.128.0.50")).await, hop, stops, words);
    }
}

#[tokio::test]
async fn what_stops_traffic_is_the_cause_before_what_only_fails() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    cloud.remove(&sample::link(Kind::Address, "legacy-ip")).unwrap();
    assert_cause(
        &diagnose(&cloud, &about("legacy")).await,
        Reservation,
        false,
        &["gcloud compute addresses create"],
    );
    cloud.remove(&sample::link(Kind::Firewall, "legacy-clients")).unwrap();
    let diagnosis = diagnose(&cloud, &about("legacy")).await;
    assert_cause(&diagnosis, Clients, true, &["--allow=tcp:80", "--destination-ranges=10.128.0.90/32"]);
    assert_eq!(states(&diagnosis, Reservation), [State::Failed]);
}

#[tokio::test]
async fn a_client_and_a_port_narrow_the_question() {
    let cloud = FakeCloud::new();
    add_europe(&cloud);
    let wish = Wish { sources: &["10.128.0.0/9"], ..ORDERS };
    apply(&cloud, "prod", wish).await;
    let from = |client| about("orders").client(ip(client));
    assert_eq!(diagnose(&cloud, &from("10.128.0.4")).await.cause, None);
    assert_cause(
        &diagnose(&cloud, &from(IN_EUROPE)).await,
        Region,
        true,
        &["europe-west1", "globalAccess: true"],
    );
    let outside = diagnose(&cloud, &from("192.168.0.9")).await;
    assert_cause(&outside, Clients, true, &["admits only 10.128.0.0/9", "sourceRanges"]);
    assert_eq!(states(&outside, Region), [State::Unknown]);
    let other_port = diagnose(&cloud, &about("orders").port(parse("443"))).await;
    assert_cause(&other_port, Rule, true, &["TCP port 443", "its rules take TCP 80", "add it"]);
    refused(inspector(&cloud).status(&from("fd20::5")).await, &["IPv6 client"]);

    apply(&cloud, "prod", Wish { global_access: true, ..wish }).await;
    assert_eq!(diagnose(&cloud, &from(IN_EUROPE)).await.cause, None);
}

#[tokio::test]
async fn what_may_be_on_purpose_is_only_a_warning() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", ORDERS).await;
    cloud.set_healthy(&vm("us-central1-b/vm-2"), false);
    cloud.add(denial("guests", "172.16.0.0/12", 10)).unwrap();
    let diagnosis = diagnose(&cloud, &about("orders")).await;
    assert_eq!([Health, Clients].map(|hop| states(&diagnosis, hop)), [[State::Warning]; 2]);
    assert_eq!((&diagnosis.cause, &diagnosis.paths[0].reaches[..]), (&None, &[vm("vm-1")][..]));
}

#[tokio::test]
async fn a_rule_that_opens_more_than_this_balancer_is_never_the_remedy() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    cloud.remove(&sample::link(Kind::Firewall, "legacy-clients")).unwrap();
    let mut public = sample::firewall("public");
    (public.source_ranges, public.disabled) = (vec![parse("0.0.0.0/0")], true);
    cloud.add(public).unwrap();
    let diagnosis = diagnose(&cloud, &about("legacy").client(ip("10.128.0.2"))).await;
    assert_cause(
        &diagnosis,
        Clients,
        true,
        &["public is disabled", "create", "--source-ranges=10.128.0.2/32"],
    );
}

#[tokio::test]
async fn a_controllers_balancer_is_found_by_its_service_and_mended_there() {
    let cloud = FakeCloud::new();
    apply_for_service(&cloud, "prod", "k8s-shop-cart", "shop/cart").await;
    apply_for_service(&cloud, "staging", "k8s-shop-cart-2", "shop/cart").await;
    cloud.remove(&sample::link(Kind::ForwardingRule, "k8s-shop-cart-2")).unwrap();
    let found = inspector(&cloud).status(&about("shop/cart")).await.unwrap();
    assert_cause(&found[0], Rule, true, &["kubectl describe --namespace=shop service/cart"]);
    assert_eq!((found.len(), &found[1].cause), (2, &None));
    assert_eq!(diagnose(&cloud, &about("shop/cart").owner(parse("prod"))).await.cause, None);
}

#[tokio::test]
async fn on_a_shared_ip_the_port_says_which_balancer_is_meant() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    apply(&cloud, "prod", Wish { address: Some("legacy-ip"), ports: &["81"], ..ORDERS }).await;
    assert_eq!(inspector(&cloud).status(&about(LEGACY_IP)).await.unwrap().len(), 2);
    for (port, name) in [("80", "legacy"), ("81", "orders")] {
        let diagnosis = diagnose(&cloud, &about(LEGACY_IP).port(parse(port))).await;
        assert_eq!((diagnosis.summary.balancer.name.as_str(), diagnosis.cause), (name, None));
    }
    let theirs = diagnose(&cloud, &about("orders").port(parse("80"))).await;
    assert_cause(&theirs, Rule, true, &["forwarding rule legacy, of another load balancer"]);
}

#[tokio::test]
async fn what_cannot_be_read_is_said_and_is_never_a_false_cause() {
    let cloud = FakeCloud::new();
    apply(&cloud, "prod", Wish { tags: &["web"], ..ORDERS }).await;
    ORDERS.instances.iter().for_each(|name| cloud.set_tags(&vm(name), &["web"]).unwrap());
    let question = about("orders").client(ip("10.128.0.4"));
    cloud.clear_calls();
    let whole = diagnose(&cloud, &question).await;
    assert!(whole.unseen[0].contains("firewall policies"));
    let mut answered = 0;
    for call in 0..cloud.calls().len() {
        cloud.fail_call(call, Fault::Refuse);
        if let Ok(found) = inspector(&cloud).status(&question).await {
            assert_eq!((&found[0].cause, found[0].unseen.len()), (&None, whole.unseen.len() + 1), "{call}");
            answered += 1;
        }
        cloud.clear_faults();
    }
    assert!(answered >= 9, "{answered}");

    cloud.set_unreachable(Scope::Zone(parse("us-central1-b")), true);
    let outage = inspector(&cloud).region(parse("us-central1")).status(&question).await.unwrap().remove(0);
    assert_eq!((states(&outage, Clients), &outage.cause), (vec![State::Unknown], &None));
}

#[tokio::test]
async fn the_list_has_everyones_balancers_in_every_region() {
    let cloud = FakeCloud::new();
    let europe = add_europe(&cloud);
    add_legacy(&cloud);
    apply(&cloud, "prod", Wish { ports: &["53", "53/udp"], ..ORDERS }).await;
    let far = Wish { name: "far", subnet: Some("europe"), instances: &["europe-west1-b/far"], ..ORDERS };
    Provisioner::builder(Arc::new(cloud.clone()), europe).build().ensure(&far.spec()).await.unwrap();
    for (name, ip) in [("gke", "10.128.0.91"), ("gke-ipv6", "fd20:0:0:1:0:9::")] {
        let mut rule = sample::forwarding_rule(name, "legacy", None);
        rule.ip_version = Some(lbaddr::compute::IpFamily::of(parse(ip)));
        rule.description = r#"{"networking.gke.io/service-name":"shop/till"}"#.into();
        cloud.add(rule).unwrap();
    }
    let listed = inspector(&cloud).list().await.unwrap();
    let lines: Vec<_> = listed
        .iter()
        .map(|one| {
            format!("{} {} {}: {}", one.region, one.balancer.name, one.balancer.frontends.len(), one.origin)
        })
        .collect();
    let expected = [
        "europe-west1 far 1: owner default, service far",
        "us-central1 gke 2: Kubernetes' own controllers, service shop/till",
        "us-central1 legacy 1: the user's",
        "us-central1 orders 2: owner prod, service orders",
    ];
    assert_eq!(lines, expected);
    assert_eq!(diagnose(&cloud, &about(&listed[0].balancer.ips[0].to_string())).await.cause, None);
    assert_eq!(inspector(&cloud).region(parse("europe-west1")).list().await.unwrap(), listed[..1]);
}

#[tokio::test]
async fn who_names_each_kind_of_holder() {
    let cloud = FakeCloud::new();
    add_europe(&cloud);
    add_users_address(&cloud, "vip", "10.128.0.200");
    apply(&cloud, "prod", Wish { address: Some("vip"), ..ORDERS }).await;
    let kept = Wish { name: "kept", ip: Some("10.128.0.201"), ..ORDERS };
    apply(&cloud, "prod", kept).await;
    delete(&cloud, "prod", kept, Retention::Keep).await;
    let held = hold(&cloud, "prod", "spare").await.ip.unwrap().to_string();
    let who = async |asked: &str| {
        let report = inspector(&cloud).who(ip(asked), &[]).await;
        assert_eq!((report.unseen.len(), report.subnets.len()), (0, 1));
        let line = |one: &lbaddr::diagnosis::IpHolder| {
            format!("{}: {} {:?}", one.entry.resource.describe(), one.origin, one.entry.used_by)
        };
        report.holders.iter().map(line).collect::<Vec<_>>()
    };
    let borrowed = [
        r#"address vip: the user's ["load balancer orders"]"#,
        "forwarding rule orders: owner prod, service orders []",
    ];
    assert_eq!(who("10.128.0.200").await, borrowed);
    assert_eq!(who("10.128.0.201").await, ["address kept: owner prod, service kept []"]);
    assert_eq!(who(&held).await, ["address spare: owner prod, service spare []"]);
    assert_eq!(who(IN_EUROPE).await, ["VM europe-west1-b/far: the user's []"]);
    assert_eq!(who("10.128.0.202").await, [""; 0]);
}

#[tokio::test]
async fn who_looks_in_other_projects_and_says_which_it_could_not_read() {
    let cloud = FakeCloud::new();
    let mut theirs = sample::internal_address("dns", Some("10.20.0.53"));
    theirs.link = parse("projects/host/regions/us-central1/addresses/dns");
    theirs.subnetwork = Some(add_shared_vpc(&cloud));
    cloud.add(theirs).unwrap();
    let (inspector, asked) = (inspector(&cloud), ip("10.20.0.53"));
    assert_eq!(inspector.who(asked, &[]).await.holders, []);
    let report = inspector.who(asked, &[parse("host")]).await;
    assert_eq!((&report.holders[0].origin, report.searched.join(" ")), (&Origin::User, "demo host".into()));

    cloud.deny(&parse("host"), Kind::Address, Verb::READS);
    let report = inspector.who(asked, &[parse("host")]).await;
    assert!(
        report.holders.is_empty() && report.unseen[0].contains("addresses of project host"),
        "{report:#?}"
    );
}
