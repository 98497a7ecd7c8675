//! Which address a load balancer serves on, and how it leaves one.

use lbaddr::{
    compute::{Address, ForwardingRule, Kind},
    ilb::{Backends, Error, Port, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};

use crate::{
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

#[tokio::test]
async fn forgetting_a_key_never_moves_an_ip() {
    let dual: &[&str] = &["IPv4", "IPv6"];
    for first in [
        Wish { subnet: Some("prod"), ..ORDERS },
        Wish { ip: Some("10.128.0.50"), families: dual, ..ORDERS },
        Wish { address: Some("vip"), ..ORDERS },
        Wish { families: &["IPv6"], ..ORDERS },
    ] {
        let cloud = FakeCloud::new();
        add_prod_subnet(&cloud);
        add_users_address(&cloud, "vip", "10.128.0.60");
        let before = first.try_apply(&cloud).await.unwrap().ips;
        assert_eq!(without_writes(&cloud, ORDERS.try_apply(&cloud)).await.unwrap().ips, before);

        // Not even when an edit died with no forwarding rule left to tell the IP.
        let edited = Wish { ports: &["81"], ..ORDERS };
        cloud.fail_when(|call| call.is(Verb::Insert, Kind::ForwardingRule), Fault::Refuse);
        edited.try_apply(&cloud).await.unwrap_err();
        assert_eq!(cloud.all::<ForwardingRule>(), []);
        cloud.clear_faults();
        assert_eq!(edited.try_apply(&cloud).await.unwrap().ips, before);
    }
}

#[tokio::test]
async fn giving_up_an_ip_is_flagged_and_can_be_forbidden() {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    add_users_address(&cloud, "vip", "10.128.0.60");
    let before = ORDERS.apply(&cloud).await;
    let careful = provisioner(&cloud).replace(false).build();
    for moved in [
        Wish { ip: Some("10.128.0.50"), ..ORDERS },
        Wish { address: Some("vip"), ..ORDERS },
        Wish { subnet: Some("prod"), ..ORDERS },
        Wish { families: &["IPv6"], ..ORDERS },
    ] {
        let plan = careful.plan(&moved.spec()).await.unwrap();
        assert_eq!(plan.gives_up, [before]);
        let flagged = plan.steps.iter().filter(|step| step.changes_ip).map(ToString::to_string);
        assert!(
            flagged
                .collect::<Vec<_>>()
                .ends_with(&["delete forwarding rule orders".into(), "delete address orders".into()])
        );
        let applied = without_writes(&cloud, careful.ensure(&moved.spec())).await;
        assert!(matches!(refused(applied, &[&before.to_string()]), Error::ReplaceNeeded { .. }));
    }
    careful.ensure(&Wish { families: &["IPv4", "IPv6"], ports: &["81"], ..ORDERS }.spec()).await.unwrap();
}

#[tokio::test]
async fn a_new_ip_keeps_the_second_name_and_the_next_takes_the_first_again() {
    let cloud = FakeCloud::new();
    for (wanted, name) in
        [("10.128.0.50", "orders="), ("10.128.0.51", "orders-ip-2-"), ("10.128.0.52", "orders=")]
    {
        Wish { ip: Some(wanted), ..ORDERS }.apply(&cloud).await;
        assert!(matches!(&addresses(&cloud)[..], [only] if only.starts_with(name) && only.ends_with(wanted)));
    }
}

#[tokio::test]
async fn an_ip_that_cannot_be_had_leaves_the_balancer_serving() {
    let cloud = FakeCloud::new();
    asking(&cloud, "cart", "10.128.0.31").hold().await.unwrap();
    cloud.add_rule("legacy", Some("10.128.0.32")).unwrap();
    let before = ORDERS.apply(&cloud).await;
    for (wanted, named) in [
        ("10.128.0.31", "cart"),
        ("10.128.0.32", "legacy"),
        ("10.99.0.1", "10.128.0.0/20"),
        ("10.128.0.2", "vm-1"),
    ] {
        refused(
            without_writes(&cloud, Wish { ip: Some(wanted), ..ORDERS }.try_apply(&cloud)).await,
            &[named],
        );
        ORDERS.assert_served(&cloud, &[before]);
    }
}

#[tokio::test]
async fn a_hold_of_its_own_name_is_used_and_left() {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    let hold = manager(&cloud, "orders").subnet(parse("prod")).build().unwrap();
    let held = hold.hold().await.unwrap().ip;
    refused(
        without_writes(&cloud, Wish { ip: Some("10.10.0.99"), ..ORDERS }.try_apply(&cloud)).await,
        &["10.10.0.99"],
    );
    assert_eq!(Wish { labels: &[("a", "b")], ..ORDERS }.apply(&cloud).await, held);
    provisioner(&cloud).build().delete(ORDERS.spec().id(), Retention::Delete).await.unwrap();
    assert_eq!(addresses(&cloud), [format!("orders={held}")]);
    hold.release().await.unwrap();
}

#[tokio::test]
async fn an_address_that_kubernetes_left_is_taken_over() {
    let cloud = FakeCloud::new();
    let mut left = sample::internal_address("orders", Some("10.128.0.44"));
    left.description = r#"{"kubernetes.io/service-name":"orders"}"#.into();
    cloud.add(left).unwrap();
    assert_eq!(ORDERS.apply(&cloud).await, ip("10.128.0.44"));
    ORDERS.delete(&cloud).await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}

#[tokio::test]
async fn a_reservation_deleted_by_hand_is_made_again_before_the_rule_is_touched() {
    for families in [&["IPv4"], &["IPv6"]] {
        let cloud = FakeCloud::new();
        let before = Wish { families, ..ORDERS }.apply(&cloud).await;
        cloud.remove(&cloud.all::<Address>()[0].link).unwrap();
        cloud.after_change(move |cloud, _| assert_ne!(cloud.holders(before), []));
        assert_eq!(Wish { ports: &["81"], ..ORDERS }.apply(&cloud).await, before);
    }
}

#[tokio::test]
async fn a_retained_address_outlives_the_balancer_and_is_taken_back() {
    let cloud = FakeCloud::new();
    let retaining = Wish { retain: true, ip: Some("10.128.0.50"), ..ORDERS };
    cloud.fail_once(|call| call.verb == Verb::SetLabels && is_step(call), Fault::Refuse);
    refused(retaining.try_apply(&cloud).await, &["address orders"]);
    Wish { ip: Some("10.128.0.51"), ..retaining }.apply(&cloud).await;

    assert_eq!(ORDERS.delete(&cloud).await.unwrap().retained, [ip("10.128.0.51")]);
    assert!(!without_writes(&cloud, ORDERS.delete(&cloud)).await.unwrap().changed);
    assert_eq!(Wish { ip: None, ..retaining }.apply(&cloud).await, ip("10.128.0.51"));
    provisioner(&cloud).build().delete(ORDERS.spec().id(), Retention::Delete).await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}

#[tokio::test]
async fn a_delete_can_retain_what_no_apply_labelled() {
    let cloud = FakeCloud::new();
    let served = ORDERS.apply(&cloud).await;
    provisioner(&cloud).build().delete(ORDERS.spec().id(), Retention::Keep).await.unwrap();
    assert_eq!(ORDERS.delete(&cloud).await.unwrap().retained, [served]);
}

#[tokio::test]
async fn our_address_stays_while_another_balancer_serves_on_it() {
    let cloud = FakeCloud::new();
    let shared = ORDERS.apply(&cloud).await;
    let guest = Wish { name: "guest", address: Some("orders"), ports: &["443"], ..ORDERS };
    guest.apply(&cloud).await;
    let moved = Wish { ip: Some("10.128.0.50"), ..ORDERS }.try_apply(&cloud).await.unwrap().ips;
    assert_eq!(ORDERS.try_apply(&cloud).await.unwrap().ips, moved);
    assert!(matches!(
        refused(ORDERS.delete(&cloud).await, &["forwarding rule guest"]),
        Error::Remains { .. }
    ));
    guest.assert_served(&cloud, &[shared]);
    guest.delete(&cloud).await.unwrap();
    ORDERS.delete(&cloud).await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}

#[tokio::test]
async fn the_last_known_ip_is_taken_again_or_the_apply_fails() {
    let spec = |last: &str| {
        let spec = Spec::builder(ORDERS.spec().id().clone(), [Port::tcp(80)], Backends::instances([]));
        spec.last_known_ip(ip(last)).build().unwrap()
    };
    let cloud = FakeCloud::new();
    let provisioner = provisioner(&cloud).build();
    refused(provisioner.ensure(&spec("10.128.0.2")).await, &["vm-1"]);
    assert_eq!(provisioner.ensure(&spec("10.128.0.40")).await.unwrap().ips, [ip("10.128.0.40")]);
    let outdated = without_writes(&cloud, provisioner.ensure(&spec("10.128.0.41"))).await;
    assert_eq!(outdated.unwrap().ips, [ip("10.128.0.40")]);
}

#[tokio::test]
async fn an_external_address_that_kubernetes_left_is_neither_used_nor_deleted() {
    let cloud = FakeCloud::new();
    let mut left = sample::external_address("orders", None);
    left.description = r#"{"kubernetes.io/service-name":"orders"}"#.into();
    cloud.add(left).unwrap();
    refused(without_writes(&cloud, ORDERS.try_apply(&cloud)).await, &["address orders", "EXTERNAL"]);
    without_writes(&cloud, ORDERS.delete(&cloud)).await.unwrap();
}

#[tokio::test]
async fn our_address_stays_under_a_strangers_rule_and_for_a_guest_in_an_edit() {
    let cloud = FakeCloud::new();
    let served = Wish { families: &["IPv6"], ..ORDERS }.apply(&cloud).await;
    cloud.remove(&cloud.all::<ForwardingRule>()[0].link).unwrap();
    cloud.add_rule("theirs", Some(&served.to_string())).unwrap();
    refused(ORDERS.delete(&cloud).await, &["remains", "forwarding rule theirs"]);

    let cloud = FakeCloud::new();
    let shared = ORDERS.apply(&cloud).await;
    let guest = Wish { name: "guest", ports: &["443"], ..ORDERS };
    Wish { address: Some("orders"), ..guest }.apply(&cloud).await;
    cloud.remove(&sample::link(Kind::ForwardingRule, "guest")).unwrap();
    Wish { ip: Some("10.128.0.50"), ..ORDERS }.try_apply(&cloud).await.unwrap();
    refused(ORDERS.delete(&cloud).await, &["remains", "health check guest-hc"]);
    assert_eq!(guest.apply(&cloud).await, shared);
}

#[tokio::test]
async fn nobody_in_a_batch_moves_onto_an_address_that_the_batch_deletes() {
    for guest_at in [0, 1] {
        let cloud = FakeCloud::new();
        ORDERS.apply(&cloud).await;
        let mut specs = vec![Wish { ip: Some("10.128.0.51"), ..ORDERS }.spec()];
        specs.insert(
            guest_at,
            Wish { name: "guest", address: Some("orders"), ports: &["81"], ..ORDERS }.spec(),
        );
        let mut results = provisioner(&cloud).build().ensure_all(&specs).await;
        refused(results.remove(guest_at), &["address orders", "giving it up"]);
        results.remove(0).unwrap();
    }
}

#[tokio::test]
async fn an_ip_that_two_rules_use_unreserved_is_kept_by_dropping_one() {
    let cloud = FakeCloud::new();
    let both = Wish { ports: &["53", "53/udp"], probe: Some((53, None)), ..ORDERS };
    let served = both.apply(&cloud).await;
    cloud.remove(&cloud.all::<Address>()[0].link).unwrap();
    refused(without_writes(&cloud, both.try_apply(&cloud)).await, &["was deleted", "leave out one protocol"]);
    cloud.after_change(move |cloud, _| assert_ne!(cloud.holders(served), []));
    assert_eq!(Wish { ports: &["54/udp"], ..both }.apply(&cloud).await, served);
}

#[tokio::test]
async fn an_ip_is_not_left_before_the_new_one_is_let_in_nor_freed_while_it_is_let_in() {
    let cloud = FakeCloud::new();
    let old = ORDERS.apply(&cloud).await;
    let moved = Wish { ip: Some("10.128.0.51"), ..ORDERS };
    cloud.deny(&parse("demo"), Kind::Firewall, Verb::WRITES);
    refused(moved.try_apply(&cloud).await, &[&format!("--destination-ranges={old}/32,10.128.0.51/32")]);
    assert_eq!(cloud.all::<ForwardingRule>()[0].ip, Some(old));

    cloud.allow_all();
    cloud.after_change(|cloud, change| {
        if *change.link().kind() == Kind::ForwardingRule {
            cloud.deny(&parse("demo"), Kind::Firewall, Verb::WRITES);
        }
    });
    refused(moved.try_apply(&cloud).await, &["--destination-ranges=10.128.0.51/32 "]);
    assert_eq!(cloud.holders(old), [sample::link(Kind::Address, "orders")]);
    cloud.allow_all();
    moved.apply(&cloud).await;
}

#[tokio::test]
async fn a_dropped_family_stays_dropped_while_its_address_remains_for_a_guest() {
    let cloud = FakeCloud::new();
    Wish { families: &["IPv4", "IPv6"], ..ORDERS }.apply(&cloud).await;
    Wish { name: "guest", address: Some("orders"), ports: &["443"], ..ORDERS }.apply(&cloud).await;
    let only_v6 = Wish { families: &["IPv6"], ..ORDERS };
    let ips = only_v6.try_apply(&cloud).await.unwrap().ips;
    let careful = provisioner(&cloud).replace(false).build();
    for wish in [only_v6, ORDERS] {
        assert_eq!(without_writes(&cloud, careful.ensure(&wish.spec())).await.unwrap().ips, ips);
    }
}
