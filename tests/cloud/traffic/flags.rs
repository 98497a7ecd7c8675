//! What a plan flags, and what a provisioner that may not interrupt refuses.

use lbaddr::{
    compute::Firewall,
    ilb::{Backends, Cut, Retention},
};
use lbaddr_fakes::{Fault, Verb};

use super::*;

const SEARCH: Wish = Wish { instances: &["us-central1-a/search-1"], tags: &["search"], ..ORDERS };

fn cuts(plan: &Plan) -> Vec<&Cut> {
    assert!(plan.steps.iter().all(|step| step.interrupts_traffic != step.cuts.is_empty()), "{plan:#?}");
    plan.steps.iter().flat_map(|step| &step.cuts).collect()
}

#[tokio::test(start_paused = true)]
async fn a_cut_that_was_asked_for_is_flagged_and_is_no_interruption() {
    let first = Wish { ports: SEVEN_PORTS, global_access: true, families: &["IPv4", "IPv6"], ..ORDERS };
    for edited in [
        Wish { ports: &SEVEN_PORTS[..6], ..first },
        Wish { sources: &["10.0.0.0/8", "fd20::/20"], ..first },
        Wish { global_access: false, ..first },
        Wish { families: &["IPv4"], ..first },
    ] {
        let live = Live::new(first).await;
        let plan = live.plan(edited).await;
        assert!(!cuts(&plan).is_empty() && cuts(&plan).iter().all(|cut| !cut.still_wanted), "{plan:#?}");
        live.edit_without_interruption(edited).await;
        assert!(!live.promises.cuts().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_cuts_nothing_is_not_flagged() {
    let first = Wish { ports: SEVEN_PORTS, sources: &["10.1.0.0/16"], ..SEARCH };
    for edited in [
        Wish { ports: &["79", "80", "81", "82", "83", "84", "85", "86", "53/udp"], ..first },
        Wish { sources: &["10.0.0.0/8"], ..first },
        Wish { tags: &["search", "web"], ..first },
        Wish { tags: &[], instances: &["us-central1-b/vm-2"], ..first },
        Wish { global_access: true, retain: true, labels: &[("team", "ledger")], ..first },
        Wish { probe: Some((9000, Some("/healthz"))), ..first },
        Wish { families: &["IPv4", "IPv6"], ..first },
    ] {
        let live = Live::new(first).await;
        let plan = live.plan(edited).await;
        assert!(cuts(&plan).is_empty(), "{plan:#?}");
        live.edit_without_interruption(edited).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_misspelled_target_tag_is_flagged_with_the_vm_and_refused() {
    for first in [SEARCH, Wish { instances: &[], groups: &["us-central1-a/workers"], ..SEARCH }] {
        let (live, misspelled) = (Live::new(first).await, Wish { tags: &["serach"], ..first });
        let plan = live.plan(misspelled).await;
        assert!(
            cuts(&plan).iter().any(|cut| cut.still_wanted && cut.to_string().contains("search-1")),
            "{plan:#?}"
        );
        live.assert_interrupts(misspelled, &["search-1"]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_tag_that_leaves_out_one_backend_of_two_is_flagged_with_that_vm() {
    let both = Wish { instances: &["us-central1-a/search-1", "us-central1-b/vm-2"], ..ORDERS };
    let (live, tagged) = (Live::new(both).await, Wish { tags: &["search"], ..both });
    let said = Vec::from_iter(cuts(&live.plan(tagged).await).iter().map(ToString::to_string)).join("\n");
    assert!(said.contains("vm-2") && !said.contains("search-1"), "{said}");
    live.edit(tagged).await;
}

#[tokio::test(start_paused = true)]
async fn the_text_tells_a_side_effect_from_a_cut_that_was_asked_for() {
    let live = Live::new(Wish { ports: &["80", "443"], ..ORDERS }).await;
    let plan = live.plan(ORDERS).await;
    let says = |is_wanted, port| {
        cuts(&plan).iter().any(|cut| cut.still_wanted == is_wanted && cut.to_string().contains(port))
    };
    assert!(says(true, "80") && says(false, "443") && !says(true, "443"), "{plan:#?}");
}

#[tokio::test(start_paused = true)]
async fn the_refusal_of_an_exact_port_edit_names_the_way_round() {
    Live::new(ORDERS).await.assert_interrupts(Wish { ports: &["80", "443"], ..ORDERS }, &["additive"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_exact_edit_that_keeps_no_port_and_a_move_and_a_delete_are_no_interruptions() {
    let live = Live::new(ORDERS).await;
    live.edit_without_interruption(Wish { ports: &["8080"], ..ORDERS }).await;
    live.promises.releases("orders");
    live.edit_without_interruption(Wish { ip: Some("10.128.0.51"), ports: &["8080"], ..ORDERS }).await;
    let careful = live.promises.provisioner_without_interruption(&[]).build();
    careful.delete(ORDERS.spec().id(), Retention::ByLabel).await.unwrap();
    live.promises.assert_kept("");
}

#[tokio::test(start_paused = true)]
async fn in_a_batch_only_the_balancer_that_would_be_cut_is_refused() {
    let (live, billing) = (Live::new(ORDERS).await, Wish { name: "billing", ..ADDITIVE });
    billing.apply(&live.cloud).await;
    live.cloud.clear_calls();
    let wishes = [ORDERS, billing].map(|wish| Wish { ports: &["80", "443"], sticky: true, ..wish });
    let careful = live.promises.provisioner_without_interruption(&wishes).build();
    let results = careful.ensure_all(&wishes.map(|wish| wish.spec())).await;
    assert!(matches!(results[..], [Err(Error::WouldInterrupt { .. }), Ok(_)]), "{results:?}");
    assert!(live.cloud.writes().iter().all(|call| call.to_string().contains("billing")));
}

#[tokio::test(start_paused = true)]
async fn the_refusal_holds_when_apply_plans_again() {
    let live = Live::new(ORDERS).await;
    live.cloud.fail_once(is_step, Fault::LoseReply);
    live.cloud.after_change(|cloud, change| {
        if *change.link().kind() == Kind::BackendService {
            let mut rule = cloud.all::<ForwardingRule>().remove(0);
            cloud.remove(&rule.link).unwrap();
            rule.ports.push(81.into());
            cloud.add(rule).unwrap();
        }
    });
    let result = live.try_edit_without_interruption(Wish { sticky: true, ..ORDERS }).await;
    assert!(matches!(result, Err(Error::WouldInterrupt { .. })), "{result:?}");
    assert!(live.serves("80") && !live.has_written(Kind::ForwardingRule));
}

#[tokio::test(start_paused = true)]
async fn an_update_of_backends_to_vms_that_the_firewall_leaves_out_is_refused() {
    let (live, untagged) = (Live::new(SEARCH).await, Backends::instances([parse("us-central1-b/vm-2")]));
    let careful = provisioner(&live.cloud).allow_interruption(false).build();
    let result = without_writes(&live.cloud, careful.update_backends(SEARCH.spec().id(), &untagged)).await;
    assert!(matches!(refused(result, &["vm-2"]), Error::WouldInterrupt { .. }));
}

#[tokio::test(start_paused = true)]
async fn the_probe_does_not_move_while_firewall_writes_are_denied() {
    for first in [ORDERS, ADDITIVE, ALL] {
        let live = Live::new(Wish { ports: &["80", "53/udp"], ..first }).await;
        let edited = Wish { ports: &["8080", "53/udp"], ..first };
        live.cloud.deny(&parse("demo"), Kind::Firewall, Verb::WRITES);
        refused(live.try_edit(edited).await, &["gcloud compute firewall-rules update"]);
        assert!(live.serves("53/udp") && !live.has_written(Kind::HealthCheck));
        live.cloud.allow_all();
        live.edit(edited).await;
        assert_eq!(live.wanted_cuts(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn probes_that_get_in_only_through_the_rule_for_traffic_do_so_throughout_an_edit() {
    let first = Wish { ports: &["80", "53/udp"], ..ADDITIVE };
    let moved = Wish { ports: &["53/udp"], probe: Some((9000, None)), ..first };
    for edited in [moved, Wish { sources: &["10.0.0.0/8"], ..moved }, Wish { tags: &["search"], ..moved }] {
        for seconds in 0..4 {
            let live = Live::new(first).await;
            let probes = live.cloud.all::<Firewall>().into_iter().find(|rule| rule.source_ranges.len() == 2);
            live.cloud.remove(&probes.unwrap().link).unwrap();
            _ = tokio::time::timeout(seconds * SECOND + SECOND / 2, live.try_edit(edited)).await;
            live.promises.settle();
            live.edit(edited).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn backends_that_cannot_be_read_are_not_taken_to_be_admitted() {
    let live = Live::new(SEARCH).await;
    let ungrouped = Wish { instances: &[], groups: &["us-central1-a/workers"], ..SEARCH };
    live.cloud.fail_when(|call| call.verb == Verb::ListInstances, Fault::Throttle);
    refused(without_writes(&live.cloud, live.try_edit(ungrouped)).await, &["list the VMs", "Quota"]);
    live.cloud.clear_faults();
    live.cloud.deny(&parse("demo"), Kind::Instance, Verb::READS);
    refused(live.try_edit_without_interruption(ungrouped).await, &["the VMs could not be read"]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_moves_away_from_a_dropped_family_is_flagged() {
    let edited = Wish { families: &["IPv6"], probe: Some((9000, None)), ..ORDERS };
    let live = Live::new(ORDERS).await;
    live.promises.releases("orders");
    live.edit_without_interruption(edited).await;
}

#[tokio::test(start_paused = true)]
async fn a_balancer_for_all_protocols_shares_its_ip_with_no_other() {
    let guest = Wish { name: "guest", address: Some("orders"), ports: &["443"], ..ALL };
    for (host, guest) in
        [(Wish { all_protocols: true, ..ORDERS }, guest), (ALL, Wish { all_protocols: true, ..guest })]
    {
        let live = Live::new(host).await;
        let error =
            refused(without_writes(&live.cloud, live.try_edit(guest)).await, &["forwarding rule orders"]);
        assert!(matches!(error, Error::PortConflict { .. }));
    }
}

#[tokio::test(start_paused = true)]
async fn traffic_moves_to_the_service_of_another_protocol_only_once_that_has_its_vms() {
    let (all, replaced) = (Wish { all_protocols: true, ..ORDERS }, &["us-central1-c/vm-3"]);
    for (first, edited) in
        [(all, Wish { instances: replaced, ..ORDERS }), (ORDERS, Wish { instances: replaced, ..all })]
    {
        let live = Live::new(first).await;
        live.cloud.fail_once(|call| call.verb == Verb::Attach, Fault::Refuse);
        live.try_edit(edited).await.unwrap_err();
        live.edit(edited).await;
        assert_eq!(live.wanted_cuts(), 0);
    }
}
