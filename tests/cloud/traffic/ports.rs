//! Port edits under each value of `forwarding`.

use lbaddr::{
    audit::Selection,
    compute::{Allowed, IpProtocol, Resource},
};
use lbaddr_fakes::{Call, Verb};
use tokio::time::Instant;

use super::*;
use crate::{
    audit_support::{self, audit, links, sweeper},
    each_fault::each_fault_at,
};

const TWO: Wish = Wish { ports: &["80", "443"], ..ADDITIVE };

/// Applies `earlier` in order, and then `edited` with each fault at each call. A rerun must finish it.
async fn with_each_fault(earlier: &[Wish], edited: Wish, check: impl Fn(&Live)) {
    let start = Live::new(earlier[0]).await;
    for wish in &earlier[1..] {
        start.edit(*wish).await;
    }
    println!("{:?} to {:?}", earlier[earlier.len() - 1].ports, edited.ports);
    let finish = async |live: Live, _| {
        live.edit(edited).await;
        check(&live);
    };
    each_fault_at_each_call(async || start.fork(), async |live| live.try_edit(edited).await, finish).await;
}

#[tokio::test(start_paused = true)]
async fn a_kept_port_is_served_through_any_fault_of_an_additive_edit() {
    let eight = &["80", "443", "1", "2", "3", "4", "5", "6"];
    for ports in [&["80", "443", "8443"][..], &["80"], eight, &["443", "8443"], &["80", "53/udp"]] {
        with_each_fault(&[TWO], Wish { ports, ..TWO }, |live| {
            assert_eq!(live.wanted_cuts(), 0);
            assert_eq!(
                ["80", "443"].map(|port| live.serves(port)),
                ["80", "443"].map(|port| ports.contains(&port))
            );
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_kept_port_is_served_through_any_fault_while_the_rule_of_a_dropped_one_goes() {
    with_each_fault(&[ADDITIVE, TWO], Wish { ports: &["443"], ..TWO }, |live| {
        assert_eq!((live.wanted_cuts(), live.rules()), (0, vec!["443".into()]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_exact_balancer_turns_additive_in_the_edit_that_adds_a_port_through_any_fault() {
    with_each_fault(&[ORDERS], TWO, |live| {
        assert_eq!((live.promises.cuts(), live.rules()), (vec![], vec!["443".into(), "80".into()]));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rule_for_all_ports_is_left_alone_through_any_fault_of_a_port_edit() {
    for first in
        [ALL, Wish { families: &["IPv6"], ..ADDITIVE }, Wish { address: Some("unshared"), ..ADDITIVE }]
    {
        with_each_fault(
            &[Wish { ports: &["80", "443"], ..first }],
            Wish { ports: &["443", "8443"], ..first },
            |live| {
                assert_eq!((live.wanted_cuts(), live.rules()), (0, vec!["all".into()]));
                assert!(!live.has_written(Kind::ForwardingRule) && !live.serves("80"));
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_exact_port_edit_cuts_only_its_own_protocol_through_any_fault() {
    let mixed = Wish { ports: &["80", "443", "53/udp"], ..ORDERS };
    with_each_fault(&[mixed], Wish { ports: &["443", "53/udp"], ..mixed }, |live| {
        assert!(live.wanted_cuts() > 0 && live.promises.cuts().iter().all(|cut| !cut.flow.is_udp));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn adding_a_port_takes_one_operation() {
    for (first, edited) in [(ADDITIVE, TWO), (ORDERS, TWO), (ALL, Wish { ports: TWO.ports, ..ALL })] {
        let live = Live::new(first).await;
        let (plan, started) = (live.plan(edited).await, Instant::now());
        live.edit_without_interruption(edited).await;
        assert_eq!((plan.longest_chain(), started.elapsed()), (1, SECOND));
        assert!(plan.steps.iter().all(|step| !step.interrupts_traffic));
    }
}

#[tokio::test(start_paused = true)]
async fn turning_additive_writes_to_no_rule() {
    for first in [ORDERS, Wish { ports: SEVEN_PORTS, ..ORDERS }, Wish { families: &["IPv6"], ..ORDERS }] {
        let live = Live::new(first).await;
        live.edit_without_interruption(Wish { forwarding: Forwarding::Additive, ..first }).await;
        assert!(!live.has_written(Kind::ForwardingRule));
    }
}

#[tokio::test(start_paused = true)]
async fn past_five_ports_an_additive_balancer_adds_rules() {
    let live = Live::new(Wish { ports: ports_up_to(7), ..ADDITIVE }).await;
    assert_eq!(live.rules(), ["1 2 3 4 5", "6 7"]);
    live.edit_without_interruption(Wish { ports: ports_up_to(13), ..ADDITIVE }).await;
    assert_eq!(live.rules().len(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_port_that_is_wanted_again_only_opens_the_firewall() {
    let live = Live::new(TWO).await;
    live.edit_without_interruption(ADDITIVE).await;
    live.edit_without_interruption(TWO).await;
    assert!(!live.has_written(Kind::ForwardingRule));
}

#[tokio::test(start_paused = true)]
async fn plans_warn_before_the_rules_run_out_and_the_cut_that_follows_is_the_last() {
    let with_ports = |count| Wish { ports: ports_up_to(count), ..ADDITIVE };
    let live = Live::new(with_ports(1)).await;
    let mut has_warned = Vec::new();
    for count in 2..=10 {
        has_warned.push(!live.plan(with_ports(count)).await.warnings.is_empty());
        live.edit_without_interruption(with_ports(count)).await;
    }
    assert!(!has_warned[0] && has_warned[8] && has_warned.is_sorted(), "{has_warned:?}");
    live.assert_interrupts(with_ports(11), &[]).await;
    assert_one_operation_without_a_rule(&live);
    for count in 12..=24 {
        live.edit_without_interruption(with_ports(count)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_rule_that_can_have_no_neighbour_is_cut_once() {
    for first in [Wish { families: &["IPv6"], ..ORDERS }, Wish { address: Some("unshared"), ..ORDERS }] {
        let (live, additive) = (Live::new(first).await, Wish { forwarding: Forwarding::Additive, ..first });
        live.assert_interrupts(Wish { ports: &["80", "443"], ..additive }, &[]).await;
        assert_one_operation_without_a_rule(&live);
        live.edit_without_interruption(Wish { ports: &["80", "443", "8443"], ..additive }).await;
    }
}

#[tokio::test(start_paused = true)]
async fn turning_to_all_ports_and_back_is_a_flagged_cut_of_one_operation() {
    let live = Live::new(Wish { ports: SEVEN_PORTS, ..ADDITIVE }).await;
    for wish in [Wish { ports: SEVEN_PORTS, ..ALL }, ORDERS] {
        live.cloud.clear_changes();
        live.assert_interrupts(wish, &[]).await;
        assert_one_operation_without_a_rule(&live);
    }
}

/// No rule for all protocols stands in meanwhile: its new backend service would not know who is healthy.
fn assert_one_operation_without_a_rule(live: &Live) {
    let mut changes = changes_by_steps(&live.cloud);
    changes.retain(|change| *change.link().kind() == Kind::ForwardingRule);
    let first_delete = changes.iter().find(|change| change.verb() == Verb::Delete).unwrap();
    let last_insert = changes.iter().rfind(|change| change.verb() == Verb::Insert).unwrap();
    assert_eq!(last_insert.at() - first_delete.at(), SECOND);
    assert!(changes.iter().all(
        |change| matches!(change.resource(), Resource::ForwardingRule(rule) if rule.protocol == Some(IpProtocol::Tcp))
    ));
}

#[tokio::test(start_paused = true)]
async fn with_the_users_own_firewall_the_plan_says_that_a_dropped_port_stays_reachable() {
    for first in [TWO, ALL] {
        let live = Live::new(Wish { ports: &["80", "443"], firewall: false, ..first }).await;
        let mut users = sample::firewall("allow-internal");
        (users.allowed, users.source_ranges) =
            (vec![Allowed::new("tcp", Vec::new())], vec![parse("0.0.0.0/0")]);
        live.cloud.add(users).unwrap();
        let dropped = Wish { ports: &["80"], firewall: false, ..first };
        let plan = live.plan(dropped).await;
        let warnings = plan.warnings.iter().map(ToString::to_string);
        let cuts = plan.steps.iter().flat_map(|step| &step.cuts).map(ToString::to_string);
        let said: Vec<String> = warnings.chain(cuts).collect();
        assert!(said.iter().any(|text| text.contains("firewall")), "{dropped:?}: {said:?}");
        live.edit(dropped).await;
        assert!(live.serves("443"));
    }
}

#[tokio::test]
async fn status_audit_sweep_and_delete_know_every_rule() {
    let grown = Wish { ports: &["80", "443", "8443", "53/udp"], ..ADDITIVE };
    for is_swept in [false, true] {
        let cloud = FakeCloud::new();
        let before = links(&cloud);
        for wish in [ADDITIVE, TWO, grown] {
            audit_support::apply(&cloud, "shop", wish).await;
        }
        let provisioner = provisioner(&cloud).owner(parse("shop")).build();
        let status = provisioner.get(grown.spec().id()).await.unwrap().unwrap();
        let status = serde_json::to_string(&status).unwrap();
        let rules = cloud.all::<ForwardingRule>();
        assert!(
            rules.len() == 4 && rules.iter().all(|rule| status.contains(rule.link.name().as_str())),
            "{status}"
        );
        audit_support::backdate_all(&cloud, audit_support::HOUR);
        assert_eq!(audit(&cloud).await.findings, []);
        if is_swept {
            let sweeper = sweeper(&cloud, "shop");
            sweeper.run(&Selection::All, &sweeper.plan(&Selection::All).await.unwrap()).await.unwrap();
        } else {
            provisioner.delete(grown.spec().id(), Default::default()).await.unwrap();
        }
        assert_eq!(links(&cloud), before);
    }
}

#[tokio::test(start_paused = true)]
async fn no_unlisted_port_answers_through_any_fault_of_an_edit_in_an_open_network() {
    let exact = Wish { ports: TWO.ports, ..ORDERS };
    for (first, edited) in
        [(exact, Wish { ports: SEVEN_PORTS, ..exact }), (Wish { ports: TWO.ports, ..ALL }, ORDERS)]
    {
        let start = Live::new(first).await;
        let mut wide = sample::firewall("default-allow-internal");
        wide.allowed = vec![Allowed::new("all", Vec::new())];
        start.cloud.add(wide).unwrap();
        let finish = async |live: Live, _| live.edit(edited).await;
        each_fault_at(
            Call::is_write,
            async || start.fork(),
            async |live| live.try_edit(edited).await,
            finish,
        )
        .await;
    }
}
