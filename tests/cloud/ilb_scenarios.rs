//! Failures that people have met with other load balancer controllers, each with its right outcome.

use std::sync::Arc;

use lbaddr::{
    compute::{Address, Firewall, ForwardingRule, Kind, Link, Region},
    ilb::{Error, Provisioner, Retention},
};
use lbaddr_fakes::{FakeCloud, Fault, Metric, Quirk, Verb, sample};

use crate::{
    promises::Promises,
    support::*,
    wish::{ORDERS, Wish},
};

const ON_14: Wish = Wish { ip: Some("10.128.0.14"), ..ORDERS };

fn rules_deleted(cloud: &FakeCloud) -> usize {
    cloud.calls().iter().filter(|call| call.is(Verb::Delete, Kind::ForwardingRule)).count()
}

#[tokio::test]
async fn a_vm_cannot_take_the_ip_between_a_rules_delete_and_insert() {
    let cloud = FakeCloud::new();
    ON_14.apply(&cloud).await;
    let (tried, tries) = std::sync::mpsc::channel();
    cloud.after_change(move |cloud, change| {
        if change.verb() == Verb::Delete && *change.link().kind() == Kind::ForwardingRule {
            tried.send(cloud.add(sample::vm("rival", Some("10.128.0.14"))).is_ok()).unwrap();
        }
    });
    assert_eq!(Wish { ports: &["80", "443"], ..ORDERS }.apply(&cloud).await, ip("10.128.0.14"));
    assert_eq!(tries.try_iter().collect::<Vec<_>>(), [false]);
}

#[tokio::test]
async fn the_ip_stays_held_while_the_new_rule_fails_on_quota() {
    for in_operation in [false, true] {
        let cloud = FakeCloud::new();
        cloud.set_quirk(Quirk::QuotaInOperation, in_operation);
        let promises = Promises::watch(&cloud);
        promises.reported("orders", ON_14.apply(&cloud).await);
        cloud.set_quota(&cloud.region(), Metric::ForwardingRules, 0);
        let edited = Wish { ports: &["80", "443"], ..ORDERS };
        refused(edited.try_apply(&cloud).await, &["create forwarding rule orders", "Quota"]);
        cloud.set_quota(&cloud.region(), Metric::ForwardingRules, 10);
        promises.reported("orders", edited.apply(&cloud).await);
        promises.assert_kept("");
    }
}

#[tokio::test]
async fn defaults_reordered_ports_and_other_spellings_cause_no_write() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::BetaLinks, true);
    let emulator = cloud.serve_on_free_port().await.unwrap();
    let provisioner = Provisioner::builder(Arc::new(emulator.client().unwrap()), cloud.region()).build();
    let wish = Wish {
        ports: &["8080", "443", "9"],
        families: &["IPv6", "IPv4"],
        sources: &["192.168.0.0/16", "fd20::/20", "10.0.0.0/8"],
        tags: &["web", "api"],
        labels: &[("team", "ledger")],
        probe: Some((80, Some("/"))),
        ..ORDERS
    };
    let ips = provisioner.ensure(&wish.spec()).await.unwrap().ips;
    wish.assert_served(&cloud, &ips);
    for _ in 0..3 {
        let again = without_writes(&cloud, provisioner.ensure(&wish.spec())).await.unwrap();
        assert_eq!((&again.ips, again.changed), (&ips, false));
    }
}

#[tokio::test]
async fn a_change_from_tcp_to_udp_keeps_the_ip_and_leaves_nothing_of_tcp() {
    for address in [None, Some("unshared")] {
        let cloud = FakeCloud::new();
        add_users_address(&cloud, "unshared", "10.128.0.60");
        let tcp = Wish { ports: &["514"], probe: Some((601, None)), address, ..ORDERS };
        let before = tcp.apply(&cloud).await;
        cloud.clear_calls();
        assert_eq!(Wish { ports: &["514/udp"], ..tcp }.apply(&cloud).await, before);
        let on_rules = steps(&cloud).into_iter().filter(|call| call.kind == Kind::ForwardingRule);
        let expected =
            if address.is_some() { [Verb::Delete, Verb::Insert] } else { [Verb::Insert, Verb::Delete] };
        assert_eq!(on_rules.map(|call| call.verb).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn adding_udp_never_deletes_the_tcp_rule() {
    let cloud = FakeCloud::new();
    let before = Wish { ports: &["53"], ..ORDERS }.apply(&cloud).await;
    assert_eq!(Wish { ports: &["53", "53/udp"], ..ORDERS }.apply(&cloud).await, before);
    assert_eq!(rules_deleted(&cloud), 0);
}

#[tokio::test]
async fn two_protocols_on_an_unshared_address_are_refused_before_any_write() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.0.60");
    let both = Wish { ports: &["53", "53/udp"], ..ORDERS };
    let unshared = Wish { address: Some("vip"), ..both };
    refused(without_writes(&cloud, unshared.try_apply(&cloud)).await, &["vip", "SHARED_LOADBALANCER_VIP"]);
    refused(without_writes(&cloud, Wish { families: &["IPv6"], ..both }.try_apply(&cloud)).await, &["IPv6"]);
}

#[tokio::test]
async fn a_sixth_port_makes_an_all_ports_rule_behind_a_firewall_for_six() {
    let cloud = FakeCloud::new();
    let before = Wish { ports: &["1", "2", "3", "4", "5"], ..ORDERS }.apply(&cloud).await;
    assert_eq!(Wish { ports: &["1", "2", "3", "4", "5", "6"], ..ORDERS }.apply(&cloud).await, before);
    assert!(cloud.all::<ForwardingRule>()[0].all_ports);
}

#[tokio::test]
async fn whatever_can_be_patched_is() {
    let cloud = FakeCloud::new();
    cloud.add(sample::instance_group("workers")).unwrap();
    let before = ORDERS.apply(&cloud).await;
    for edited in [
        Wish { probe: Some((8080, Some("/healthz"))), ..ORDERS },
        Wish { instances: &["us-central1-b/vm-2", "us-central1-c/vm-3"], ..ORDERS },
        Wish { instances: &[], groups: &["us-central1-a/workers"], ..ORDERS },
        Wish { sources: &["10.0.0.0/8"], tags: &["web"], ..ORDERS },
        Wish { labels: &[("team", "ledger")], retain: true, ..ORDERS },
        Wish { global_access: true, sticky: true, ..ORDERS },
        Wish { firewall: false, ..ORDERS },
    ] {
        assert_eq!([edited.apply(&cloud).await, ORDERS.apply(&cloud).await], [before; 2]);
    }
    assert_eq!(rules_deleted(&cloud), 0);
}

#[tokio::test]
async fn a_named_address_that_is_missing_or_elsewhere_never_gets_a_stand_in() {
    let cloud = FakeCloud::new();
    let wish = Wish { address: Some("orders-vip"), ..ORDERS };
    refused(without_writes(&cloud, wish.try_apply(&cloud)).await, &["orders-vip does not exist"]);
    let mut elsewhere = sample::internal_address("orders-vip", None);
    elsewhere.subnetwork = Some(add_prod_subnet(&cloud));
    cloud.add(elsewhere).unwrap();
    refused(without_writes(&cloud, wish.try_apply(&cloud)).await, &["orders-vip", "subnetworks/prod"]);
    Wish { subnet: Some("prod"), ..wish }.apply(&cloud).await;
}

#[tokio::test]
async fn deleting_one_of_two_balancers_on_a_shared_address_leaves_the_other_serving() {
    let cloud = FakeCloud::new();
    let shared = add_shared_address(&cloud, "vip", "10.128.0.60").ip.unwrap();
    let web = Wish { name: "web", address: Some("vip"), ..ORDERS };
    let api = Wish { name: "api", ports: &["443"], ..web };
    assert_eq!([web.apply(&cloud).await, api.apply(&cloud).await], [shared; 2]);
    let clash = without_writes(&cloud, Wish { ports: &["80", "443"], ..api }.try_apply(&cloud)).await;
    assert!(matches!(refused(clash, &["forwarding rule web"]), Error::PortConflict { .. }));
    web.delete(&cloud).await.unwrap();
    api.assert_served(&cloud, &[shared]);
}

#[tokio::test]
async fn release_refuses_a_balancers_address_even_with_force() {
    for is_a_hold in [false, true] {
        let cloud = FakeCloud::new();
        if is_a_hold {
            plain(&cloud, "orders").hold().await.unwrap();
        }
        let served = ORDERS.apply(&cloud).await;
        let forced = manager(&cloud, "orders").force(true);
        refused(
            without_writes(&cloud, forced.clone().build().unwrap().release()).await,
            &["load balancer orders"],
        );
        refused(
            without_writes(&cloud, forced.ip(ip("10.128.0.99")).build().unwrap().hold()).await,
            &["load balancer"],
        );
        assert_eq!(plain(&cloud, "orders").hold().await.unwrap().ip, served);
    }
}

#[tokio::test]
async fn deleting_in_one_region_leaves_the_other_regions_firewalls() {
    let cloud = FakeCloud::new();
    let europe: Region = parse("demo/europe-west1");
    let mut subnet = sample::subnet("default", "default", "10.132.0.0/20");
    subnet.link = europe.link(Kind::Subnetwork, &parse("default"));
    cloud.add(subnet).unwrap();
    let served = ORDERS.apply(&cloud).await;
    let there = Provisioner::builder(Arc::new(cloud.clone()), europe).build();
    let spec = Wish { instances: &[], ..ORDERS }.spec();
    there.ensure(&spec).await.unwrap();
    assert_eq!(cloud.all::<Firewall>().len(), 4);
    there.delete(spec.id(), Retention::ByLabel).await.unwrap();
    assert_eq!(cloud.all::<Firewall>().len(), 2);
    ORDERS.assert_served(&cloud, &[served]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_finds_an_address_that_a_crash_left_alone() {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    cloud.fail_when(|call| call.is_write() && call.kind != Kind::Address, Fault::Hang);
    assert!(unless_it_hangs(ORDERS.try_apply(&cloud)).await.is_none());
    assert_eq!(Vec::from_iter(promises.alive()), [sample::link(Kind::Address, "orders")]);
    cloud.clear_faults();
    ORDERS.delete(&cloud).await.unwrap();
    assert_eq!(promises.alive().len(), 0);
}

#[tokio::test]
async fn a_delete_that_leaves_the_address_fails_and_a_rerun_finishes() {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    ORDERS.apply(&cloud).await;
    cloud.fail_once(|call| call.is(Verb::Delete, Kind::Address), Fault::Refuse);
    refused(ORDERS.delete(&cloud).await, &["delete address orders"]);
    assert_eq!(cloud.all::<Address>().len(), 1);
    ORDERS.delete(&cloud).await.unwrap();
    assert_eq!(promises.alive().len(), 0);
}

#[tokio::test]
async fn a_denied_firewall_write_gives_the_command_for_the_networks_admin() {
    let cloud = FakeCloud::new();
    add_vm_in(&cloud, "shared-1", &add_shared_vpc(&cloud));
    cloud.deny(&parse("host"), Kind::Firewall, Verb::WRITES);
    let wish = Wish {
        subnet: Some(HOST_SUBNET),
        ip: Some("10.20.0.9"),
        instances: &["us-central1-a/shared-1"],
        ..ORDERS
    };
    let words = [
        "gcloud compute firewall-rules create orders-fw-",
        "--project=host --network=shared",
        "--allow=tcp:80",
    ];
    let Error::FirewallDenied { commands, .. } = refused(wish.try_apply(&cloud).await, &words) else {
        panic!()
    };
    assert_eq!(commands.len(), 2);
    assert!(commands.iter().all(|command| command.contains("--destination-ranges=10.20.0.9/32")));
    assert_eq!(cloud.all::<ForwardingRule>().len(), 1, "all else is done");

    cloud.allow_all();
    wish.apply(&cloud).await;
    let projects: Vec<Link> = cloud.all::<Firewall>().into_iter().map(|firewall| firewall.link).collect();
    assert!(projects.iter().all(|firewall| firewall.project().as_str() == "host"));
    wish.delete(&cloud).await.unwrap();
    assert_eq!(cloud.all::<Firewall>(), []);
}
