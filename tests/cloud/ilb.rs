//! The provisioner, apart from its choice of address.

use std::{collections::BTreeSet, net::IpAddr};

use lbaddr::{
    compute::{
        Address, EndpointGroup, Firewall, ForwardingRule, HealthCheck, Kind, Labels, Resource, Scope, Update,
    },
    ilb::{Backends, Error, Forwarding, Id, Port, Retention, Spec, Vm},
};
use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};

use crate::{
    promises::Promises,
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

#[tokio::test]
async fn someone_elses_resource_on_any_of_our_names_stops_the_balancer() {
    let model = FakeCloud::new();
    ORDERS.apply(&model).await;
    let parts = model.changes().into_iter().filter(|change| change.verb() == Verb::Insert);
    for link in parts.map(|change| change.link().clone()) {
        let cloud = FakeCloud::new();
        let name = format!("{}/{}", link.scope().to_string().replace("zones/", ""), link.name());
        cloud.add(sample::health_check("check")).unwrap();
        match link.kind() {
            Kind::Address => cloud.add(sample::internal_address("orders", None)).map(drop),
            Kind::ForwardingRule => cloud.add_rule("orders", None).map(drop),
            Kind::BackendService => {
                cloud.add(sample::backend_service(link.name().as_str(), "check")).map(drop)
            }
            Kind::HealthCheck => cloud.add(sample::health_check(link.name().as_str())).map(drop),
            Kind::Firewall => cloud.add(sample::firewall(link.name().as_str())).map(drop),
            _ => cloud.add(sample::endpoint_group(&name)).map(drop),
        }
        .unwrap();
        let error = refused(without_writes(&cloud, ORDERS.try_apply(&cloud)).await, &["the user's"]);
        assert!(matches!(error, Error::NotOurs { resource, .. } if resource == link));
        without_writes(&cloud, ORDERS.delete(&cloud)).await.unwrap();
    }
}

#[tokio::test]
async fn another_owners_or_services_balancer_is_neither_changed_nor_deleted() {
    let cloud = FakeCloud::new();
    ORDERS.apply(&cloud).await;
    let stranger = provisioner(&cloud).owner(parse("prod-2")).build();
    refused(without_writes(&cloud, stranger.ensure(&ORDERS.spec())).await, &["\"default\""]);
    refused(
        without_writes(&cloud, stranger.delete(ORDERS.spec().id(), Retention::Delete)).await,
        &["\"default\""],
    );
    assert_eq!(stranger.get(ORDERS.spec().id()).await.unwrap(), None);
    let (ours, other_service) = (provisioner(&cloud).build(), Id::new(parse("orders"), parse("shop/orders")));
    refused(without_writes(&cloud, ours.delete(&other_service, Retention::Delete)).await, &["not ours"]);
}

#[tokio::test]
async fn a_copy_of_a_part_under_another_name_is_the_users() {
    let cloud = FakeCloud::new();
    ORDERS.apply(&cloud).await;
    let mut copy = sample::firewall("orders-copy");
    copy.description = cloud.all::<Firewall>().remove(0).description;
    let copy = cloud.add(copy).unwrap();
    without_writes(&cloud, ORDERS.try_apply(&cloud)).await.unwrap();
    ORDERS.delete(&cloud).await.unwrap();
    assert_eq!(cloud.all::<Firewall>(), [copy]);
}

#[tokio::test]
async fn backends_that_cannot_serve_are_refused_before_any_write() {
    let cloud = FakeCloud::new();
    add_vm_in(&cloud, "lab-1", &add_lab_network(&cloud, "10.30.0.0/24"));
    cloud.add(sample::instance_group("workers")).unwrap();
    cloud.add(sample::endpoint_group("pods")).unwrap();
    Wish { name: "other", ..ORDERS }.apply(&cloud).await;
    let part = cloud.all::<EndpointGroup>().into_iter().find(|group| !group.description.is_empty()).unwrap();
    let part: &'static [&str] = vec![&*part.link.to_string().leak()].leak();
    let groups = |groups| Wish { instances: &[], groups, ..ORDERS };
    for (wish, words) in [
        (Wish { instances: &["us-central1-a/vm-9"], ..ORDERS }, "VM us-central1-a/vm-9 does not exist"),
        (Wish { instances: &["us-central1-a/lab-1"], ..ORDERS }, "not in network default"),
        (Wish { instances: &["europe-west1-b/vm-1"], ..ORDERS }, "not in demo/us-central1"),
        (Wish { subnet: Some("nowhere"), ..ORDERS }, "subnet nowhere does not exist"),
        (groups(&["us-central1-a/nobody"]), "nobody does not exist"),
        (groups(&["us-central1-a/workers", "us-central1-a/pods"]), "cannot be mixed"),
        (Wish { subnet: Some("lab"), ..groups(&["us-central1-a/pods"]) }, "not in network lab"),
        (groups(part), "a part of a load balancer"),
    ] {
        refused(without_writes(&cloud, wish.try_apply(&cloud)).await, &[words]);
    }
    groups(&["us-central1-a/pods"]).apply(&cloud).await;
    ORDERS.delete(&cloud).await.unwrap();
    assert!(cloud.find::<EndpointGroup>(&sample::link(Kind::EndpointGroup, "pods")).is_some());
}

#[tokio::test]
async fn updating_backends_adds_before_it_removes_and_touches_nothing_else() {
    let cloud = FakeCloud::new();
    cloud.add(sample::vm("vm-4", None)).unwrap();
    let (provisioner, id) = (provisioner(&cloud).build(), ORDERS.spec().id().clone());
    let next =
        Wish { instances: &["us-central1-a/vm-4", "us-central1-c/vm-3"], global_access: true, ..ORDERS };
    let backends = Backends::instances(next.instances.iter().map(|vm| parse(vm)));
    refused(provisioner.update_backends(&id, &backends).await, &["orders does not exist"]);

    let served = Wish { global_access: true, ..ORDERS }.apply(&cloud).await;
    cloud.clear_changes();
    assert_eq!(provisioner.update_backends(&id, &backends).await.unwrap().ips, [served]);
    next.assert_served(&cloud, &[served]);
    let verbs: Vec<Verb> = changes_by_steps(&cloud).iter().map(|change| change.verb()).collect();
    let last_attach = verbs.iter().rposition(|verb| *verb == Verb::Attach).unwrap();
    assert!(verbs[..last_attach].iter().all(|verb| matches!(verb, Verb::Insert | Verb::Attach)), "{verbs:?}");
    without_writes(&cloud, provisioner.update_backends(&id, &backends)).await.unwrap();
}

#[tokio::test]
async fn a_full_balancer_swaps_its_vms_without_passing_the_limit() {
    let cloud = FakeCloud::new();
    let vm = |index: usize| format!("us-central1-{}/node-{index}", ["a", "b", "c"][index / 150]);
    (0..400).for_each(|index| drop(cloud.add(sample::vm(&vm(index), None)).unwrap()));
    for range in [0..250, 150..400, 20..270] {
        let backends = Backends::instances(range.map(|index| parse::<Vm>(&vm(index))));
        let spec = Spec::builder(ORDERS.spec().id().clone(), [Port::tcp(80)], backends).build().unwrap();
        provisioner(&cloud).build().ensure(&spec).await.unwrap();
        let groups = cloud.all::<EndpointGroup>();
        assert_eq!(groups.iter().map(|group| cloud.endpoints(&group.link).len()).sum::<usize>(), 250);
    }
}

#[tokio::test]
async fn drift_is_mended_but_others_labels_stay() {
    let cloud = FakeCloud::new();
    let served = ORDERS.apply(&cloud).await;
    let found = cloud.all::<Firewall>().remove(0);
    let mut firewall = found.clone();
    (firewall.disabled, firewall.destination_ranges, firewall.source_tags) =
        (true, Vec::new(), vec!["anyone".into()]);
    cloud.edit(&firewall.link, &Update::replace_firewall(&found, &firewall)).unwrap();
    cloud.edit(&cloud.all::<ForwardingRule>()[0].link, &Update::global_access(true)).unwrap();
    assert_eq!(ORDERS.apply(&cloud).await, served);

    let own = cloud.all::<Address>().remove(0);
    let label = |key: &str| (key.to_owned(), "x".to_owned());
    cloud
        .edit(&own.link, &Update::labels([label("goog-tool"), label("stray")].into(), own.label_fingerprint))
        .unwrap();
    ORDERS.try_apply(&cloud).await.unwrap();
    assert_eq!(
        but_for_bookkeeping(&cloud.all::<Address>()[0].labels),
        Labels::from([label("goog-tool"), label("stray")])
    );
    without_writes(&cloud, ORDERS.try_apply(&cloud)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn probes_are_admitted_on_whichever_port_is_being_probed() {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(SECOND);
    ORDERS.apply(&cloud).await;
    cloud.after_change(|cloud, _| {
        let port = cloud.all::<HealthCheck>().remove(0).tcp_health_check.unwrap().port.unwrap();
        let probes =
            cloud.all::<Firewall>().into_iter().find(|rule| rule.link.name().as_str().contains("probes"));
        assert!(probes.unwrap().allowed[0].ports.contains(&port.into()));
    });
    Wish { probe: Some((8080, None)), ..ORDERS }.apply(&cloud).await;
}

#[tokio::test]
async fn a_plan_shows_changed_fields_and_flags_interruptions() {
    let cloud = FakeCloud::new();
    ORDERS.apply(&cloud).await;
    let edited = Wish { ports: &["80", "443"], sticky: true, ..ORDERS }.spec();
    let plan = without_writes(&cloud, provisioner(&cloud).build().plan(&edited)).await.unwrap();
    let lines = plan.steps.iter().map(|step| {
        let changes: Vec<String> = step.changes.iter().map(ToString::to_string).collect();
        format!("{:?} {} {changes:?} {}", step.action, step.resource.kind(), step.interrupts_traffic)
    });
    let expected = [
        r#"Update firewalls ["ports: 80/tcp -> 80/tcp, 443/tcp"] false"#,
        "Delete forwardingRules [] true",
        r#"Update backendServices ["sessionAffinity: CLIENT_IP"] false"#,
        r#"Create forwardingRules ["ports: 80 -> 80, 443"] false"#,
    ];
    assert_eq!(lines.collect::<Vec<_>>(), expected);
    assert!(plan.gives_up.is_empty() && plan.steps.iter().all(|step| !step.changes_ip));

    let emptied = provisioner(&cloud).build().plan(&Wish { instances: &[], ..ORDERS }.spec()).await.unwrap();
    let flagged = emptied.steps.iter().filter(|step| step.interrupts_traffic);
    let flagged = Vec::from_iter(flagged.map(|step| step.changes[0].to_string()));
    assert_eq!(flagged, ["instances: vm-1 -> (none)", "instances: vm-2 -> (none)"]);
}

#[tokio::test]
async fn in_a_batch_one_failure_stops_no_other_and_clashes_are_found_by_reading() {
    let first_pick: &str = ORDERS.apply(&FakeCloud::new()).await.to_string().leak();
    let cloud = FakeCloud::new();
    add_shared_address(&cloud, "vip", "10.128.0.60");
    let unlucky = Some(sample::link(Kind::ForwardingRule, "unlucky"));
    cloud.fail_when(move |call| call.is_write() && call.link == unlucky, Fault::Refuse);
    let wishes = [
        (Wish { name: "picked", ..ORDERS }, None),
        (Wish { name: "unlucky", ..ORDERS }, Some("create forwarding rule unlucky")),
        (Wish { name: "given", ip: Some(first_pick), ..ORDERS }, None),
        (
            Wish { name: "late", ip: Some(first_pick), ports: &["81"], ..ORDERS },
            Some("forwarding rule given"),
        ),
        (Wish { name: "web", address: Some("vip"), ..ORDERS }, None),
        (Wish { name: "api", address: Some("vip"), ports: &["443"], ..ORDERS }, None),
        (
            Wish { name: "clash", address: Some("vip"), ports: &["443"], ..ORDERS },
            Some("forwarding rule api"),
        ),
        (Wish { name: "web", ..ORDERS }, Some("twice")),
    ];
    let results =
        provisioner(&cloud).concurrency(1).build().ensure_all(&wishes.map(|(wish, _)| wish.spec())).await;
    for ((wish, failure), result) in wishes.into_iter().zip(results) {
        match failure {
            Some(words) => drop(refused(result, &[words])),
            None => wish.assert_served(&cloud, &result.unwrap().ips),
        }
    }
    let wrote_for = |name| cloud.writes().iter().any(|call| call.to_string().contains(name));
    assert!(!wrote_for("late") && !wrote_for("clash"));
}

#[tokio::test]
async fn a_batch_shares_out_the_ten_rules_of_an_address_before_any_balancer_leaves_its_ip() {
    let cloud = FakeCloud::new();
    add_shared_address(&cloud, "vip", "10.128.0.60");
    let on_vip = |name, ports| Wish { name, ports, address: Some("vip"), ..ORDERS };
    let wide = Wish { forwarding: Forwarding::Additive, ..on_vip("wide", &["1000-1039"]) };
    let own_ip = ORDERS.apply(&cloud).await;
    let batch = [wide, on_vip("web", &["443"]), on_vip("orders", &["80", "53/udp"])];
    let mut results = provisioner(&cloud).build().ensure_all(&batch.map(|wish| wish.spec())).await;
    refused(results.pop().unwrap(), &["vip", "others of the batch take its last"]);
    assert!(results.iter().all(Result::is_ok), "{results:?}");
    ORDERS.assert_served(&cloud, &[own_ip]);

    // A rule that is made again takes no more room.
    let batch = [on_vip("orders", &["80"]), on_vip("web", &["444"])];
    let results = provisioner(&cloud).build().ensure_all(&batch.map(|wish| wish.spec())).await;
    assert!(results.iter().all(Result::is_ok), "{results:?}");
}

#[tokio::test]
async fn nothing_is_concluded_from_an_incomplete_listing() {
    let cloud = FakeCloud::new();
    ORDERS.apply(&cloud).await;
    cloud.set_unreachable(Scope::Zone(parse("us-central1-b")), true);
    refused(without_writes(&cloud, ORDERS.try_apply(&cloud)).await, &["us-central1-b"]);
    refused(without_writes(&cloud, ORDERS.delete(&cloud)).await, &["us-central1-b"]);
}

#[tokio::test]
async fn only_a_balancer_without_firewalls_can_do_without_listing_them() {
    for firewall in [false, true] {
        let cloud = FakeCloud::new();
        let promises = Promises::watch(&cloud);
        let wish = Wish { firewall, ..ORDERS };
        wish.apply(&cloud).await;
        cloud.deny(&parse("demo"), Kind::Firewall, Verb::READS);
        assert_eq!(wish.try_apply(&cloud).await.is_err(), firewall);
        assert_eq!(wish.delete(&cloud).await.is_err(), firewall);
        assert_eq!(promises.alive().is_empty(), !firewall);
    }
}

#[tokio::test]
async fn get_and_health_describe_what_is_there() {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    let (provisioner, id) = (provisioner(&cloud).build(), ORDERS.spec().id().clone());
    assert_eq!(provisioner.get(&id).await.unwrap(), None);
    let served = Wish { ports: &["53", "53/udp"], retain: true, ..ORDERS }.apply(&cloud).await;
    cloud.set_healthy(&sample::link(Kind::Instance, "us-central1-b/vm-2"), false);

    let balancer = without_writes(&cloud, provisioner.get(&id)).await.unwrap().unwrap();
    let fronts: Vec<(IpAddr, &str)> =
        balancer.frontends.iter().map(|rule| (rule.ip, rule.protocol.as_str())).collect();
    assert_eq!((fronts, balancer.retained), (vec![(served, "TCP"), (served, "UDP")], true));
    assert_eq!(BTreeSet::from_iter(balancer.parts), promises.alive());
    let health = provisioner.health(&id).await.unwrap();
    let health: Vec<_> = health.iter().map(|vm| (vm.instance.name().as_str(), vm.healthy)).collect();
    assert_eq!(health, [("vm-1", true), ("vm-2", false)]);
}

#[tokio::test]
async fn the_longest_name_works_for_every_part() {
    let cloud = FakeCloud::new();
    let [one, other] =
        ["a", "b"].map(|last| Wish { name: format!("{}{last}", "x".repeat(62)).leak(), ..ORDERS });
    let dual = Wish { families: &["IPv4", "IPv6"], ..one };
    let (_, served) = (dual.apply(&cloud).await, other.apply(&cloud).await);
    dual.delete(&cloud).await.unwrap();
    other.assert_served(&cloud, &[served]);
    let is_marked =
        |change: &lbaddr_fakes::Change| Resource::description(change.resource()).contains(other.name);
    assert_eq!(
        cloud.changes().iter().filter(|change| change.verb() == Verb::Delete && is_marked(change)).count(),
        0
    );
}

#[tokio::test]
async fn after_a_denied_port_edit_one_command_finishes_the_firewall() {
    let cloud = FakeCloud::new();
    let probed = Wish { probe: Some((9000, None)), ..ORDERS };
    probed.apply(&cloud).await;
    cloud.deny(&parse("demo"), Kind::Firewall, Verb::WRITES);
    refused(Wish { ports: &["443"], ..probed }.try_apply(&cloud).await, &["--allow=tcp:443 "]);
}
