//! The key `publish`.

use lbaddr::compute::{AcceptedConsumer, Allowed, ConnectionStatus, Firewall, Update};

use super::*;

/// Returns the cloud with an endpoint of `partner`.
async fn published() -> (FakeCloud, Link) {
    let cloud = project();
    apply(&cloud, PUBLISHED).await;
    let endpoint = connect(&cloud, "partner");
    (cloud, endpoint)
}

fn must_keep_reaching(cloud: &FakeCloud, endpoint: &Link, port: u16) {
    let endpoint = endpoint.clone();
    cloud.after_change(move |cloud, change| assert!(consumer_reaches(cloud, &endpoint, port), "{change:?}"));
}

#[tokio::test]
async fn consumers_reach_the_listed_ports_only_and_a_port_edit_never_cuts_them() {
    let (cloud, endpoint) = published().await;
    let mut open = sample::firewall("allow-all");
    (open.allowed, open.source_ranges) = (vec![Allowed::new("all", Vec::new())], vec![parse("0.0.0.0/0")]);
    cloud.add(open).unwrap();
    let reached = || [22, 80, 443].map(|port| consumer_reaches(&cloud, &endpoint, port));
    assert_eq!(reached(), [false, true, false]);
    must_keep_reaching(&cloud, &endpoint, 80);
    apply(&cloud, &format!("{PUBLISHED}, ports: [80, 443]")).await;
    assert_eq!(reached(), [false, true, true]);
    assert!(!consumer_reaches(&cloud, &connect(&cloud, "stranger"), 80));
}

#[tokio::test]
async fn it_adds_one_step_to_a_create_and_no_request_for_a_balancer_without_it() {
    let cloud = project();
    assert_eq!(plan(&cloud, "").await.longest_chain(), 3);
    assert_eq!(plan(&cloud, &format!("{PUBLISHED}, {ROUTED}")).await.longest_chain(), 4);
    cloud.clear_calls();
    apply(&cloud, "").await;
    assert_eq!(cloud.calls().iter().find(|call| call.kind == Kind::ServiceAttachment), None);
}

#[tokio::test]
async fn a_consumer_that_is_taken_off_the_list_is_flagged_and_disconnected() {
    let cloud = project();
    apply(&cloud, "publish: {natSubnets: nat, accept: [partner, {project: other, limit: 1}]}").await;
    let [partner, other, second] = ["partner", "other", "other"].map(|project| connect(&cloud, project));
    assert_eq!(cloud.connection_status(&second), ConnectionStatus::Pending);
    must_keep_reaching(&cloud, &partner, 80);
    let steps = plan(&cloud, PUBLISHED).await.steps;
    assert!(
        matches!(&steps[..], [step] if step.interrupts_traffic && step.cuts[0].description.contains("other"))
    );
    apply(&cloud, PUBLISHED).await;
    assert!(!consumer_reaches(&cloud, &other, 80));
}

#[tokio::test]
async fn everyone_is_accepted_only_while_that_is_written_out() {
    let cloud = project();
    apply(&cloud, "publish: {natSubnets: nat, accept: everyone}").await;
    let stranger = connect(&cloud, "stranger");
    assert!(consumer_reaches(&cloud, &stranger, 80));
    apply(&cloud, "publish: {natSubnets: nat, accept: []}").await;
    assert!(!consumer_reaches(&cloud, &stranger, 80));
}

#[tokio::test]
async fn an_entry_that_was_added_by_hand_is_taken_off_again() {
    let (cloud, _) = published().await;
    let (found, mut edited) = (attachment(&cloud), attachment(&cloud));
    edited.consumer_accept_lists.push(AcceptedConsumer::new(parse("intruder"), 1));
    cloud.edit(&found.link, &Update::patch_service_attachment(&found, &edited)).unwrap();
    let intruder = connect(&cloud, "intruder");
    apply(&cloud, PUBLISHED).await;
    assert!(!consumer_reaches(&cloud, &intruder, 80));
}

#[tokio::test]
async fn an_attachment_with_consumers_is_deleted_only_with_consent() {
    let (cloud, endpoint) = published().await;
    refused(Err::<(), _>(refusal(&cloud, "").await), &["partner", "for good"]);
    let unasked = provisioner_with_defaults(&cloud).build();
    let result = without_writes(&cloud, unasked.delete(entry("").id(), Retention::Delete)).await;
    assert!(matches!(result, Err(Error::WouldInterrupt { .. })), "{result:?}");

    let (by_key, by_leaving) = (cloud.fork(), cloud.fork());
    delete(&cloud, "api", true).await.unwrap();
    assert_nothing_is_left(&cloud);
    apply(&by_key, "allowInterruption: true").await;
    by_leaving.disconnect(&endpoint).unwrap();
    apply(&by_leaving, "").await;
    for cloud in [by_key, by_leaving] {
        assert_eq!(cloud.all::<ServiceAttachment>(), []);
        assert!(
            cloud.all::<Firewall>().iter().all(|rule| !rule.source_ranges.contains(&parse("10.200.0.0/24")))
        );
    }
}

#[tokio::test]
async fn no_edit_makes_the_attachment_again_whatever_the_consent() {
    let (cloud, endpoint) = published().await;
    let id = attachment(&cloud).id;
    for keys in [
        format!("{PUBLISHED}, serviceLabel: db"),
        format!("{PUBLISHED}, ports: [53/udp]"),
        "publish: {natSubnets: nat, accept: partner, domain: example.com}".into(),
    ] {
        let error = refusal(&cloud, &format!("{keys}, allowInterruption: true")).await;
        assert!(matches!(error, Error::Unusable { .. }), "{error}");
    }
    let moved = format!("{PUBLISHED}, ip: 10.128.0.51");
    assert!(matches!(refusal(&cloud, &moved).await, Error::WouldInterrupt { .. }));
    must_keep_reaching(&cloud, &endpoint, 80);
    assert_eq!(apply(&cloud, &format!("{moved}, allowInterruption: true")).await, ip("10.128.0.51"));
    apply(&cloud, &format!("{PUBLISHED}, name: shop, movedFrom: api")).await;
    delete(&cloud, "api", true).await.unwrap();
    assert_eq!(attachment(&cloud).id, id);
    cloud.clear_hooks();
    delete(&cloud, "shop", true).await.unwrap();
    assert_nothing_is_left(&cloud);
}

#[tokio::test]
async fn a_nat_subnet_that_consumers_use_stays_admitted_when_the_cloud_keeps_it() {
    let (cloud, endpoint) = published().await;
    must_keep_reaching(&cloud, &endpoint, 80);
    apply(&cloud, "publish: {natSubnets: [nat, nat-2], accept: partner}").await;
    try_apply(&cloud, "publish: {natSubnets: [nat-2], accept: partner}").await.unwrap_err();
    apply(&cloud, PUBLISHED).await;
}

#[tokio::test]
async fn a_subnet_that_cannot_be_its_nat_subnet_is_refused_before_any_write() {
    let (cloud, _) = published().await;
    for (subnet, cause) in
        [("default", "PRIVATE_SERVICE_CONNECT"), ("missing", "does not exist"), ("nat", "belongs to")]
    {
        let keys = format!("name: second, publish: {{natSubnets: {subnet}, accept: partner}}");
        refused(Err::<(), _>(refusal(&cloud, &keys).await), &[subnet, cause]);
    }
}

#[tokio::test]
async fn publishing_a_balancer_that_serves_on_single_ports_needs_consent_once() {
    let cloud = project();
    let ip = apply(&cloud, "").await;
    assert!(matches!(refusal(&cloud, PUBLISHED).await, Error::WouldInterrupt { .. }));
    assert_eq!(apply(&cloud, &format!("{PUBLISHED}, allowInterruption: true")).await, ip);
    assert!(consumer_reaches(&cloud, &connect(&cloud, "partner"), 80));
}

#[tokio::test]
async fn an_adopted_attachment_keeps_its_consumers_and_its_rule() {
    let cloud = project();
    apply(&cloud, "name: legacy, ports: [80, 81], sourceRanges: 10.0.0.0/8").await;
    provisioner_with_defaults(&cloud).build().abandon(entry("name: legacy").id()).await.unwrap();
    let theirs = cloud
        .add(sample::service_attachment("theirs", &sample::link(Kind::ForwardingRule, "legacy"), "nat"))
        .unwrap();
    must_keep_reaching(&cloud, &connect(&cloud, "partner"), 80);
    let unaware = refusal(&cloud, "adopt: legacy, publish: {natSubnets: nat, accept: other}").await;
    assert!(matches!(unaware, Error::WouldInterrupt { .. }), "{unaware}");
    let keys = format!("adopt: legacy, {PUBLISHED}");
    apply(&cloud, &keys).await;
    assert_eq!(attachment(&cloud).id, theirs.id);
    assert!(matches!(refusal(&cloud, &format!("{keys}, ports: [80, 443]")).await, Error::Unusable { .. }));

    provisioner_with_defaults(&cloud).build().abandon(entry("").id()).await.unwrap();
    apply(&cloud, &format!("{keys}, reclaim: 1")).await;
    cloud.clear_hooks();
    delete(&cloud, "api", true).await.unwrap();
    assert_eq!(cloud.all::<ServiceAttachment>(), []);
}

#[test]
fn what_the_cloud_would_refuse_or_nobody_has_said_is_bad_input() {
    for (keys, cause) in [
        ("publish: {natSubnets: nat}", "`everyone`"),
        ("publish: {natSubnets: nat, accept: }", "`everyone`"),
        ("publish: {accept: partner}", "PRIVATE_SERVICE_CONNECT"),
        ("publish: {natSubnets: nat, accept: [everyone, partner]}", "excludes"),
        ("publish: {natSubnets: nat, accept: everyone, reject: partner}", "excludes"),
        (
            "publish: {natSubnets: nat, accept: [a-project, projects/p/global/networks/n]}",
            "either projects or networks",
        ),
        ("publish: {natSubnets: nat, accept: {project: partner, limit: 0}}", "limit of 0"),
        ("publish: {natSubnets: nat, accept: {project: partner, limt: 1}}", "limt"),
        ("publish: {natSubnets: nat, accept: {limit: 1}}", "either `project` or `network`"),
        ("publish: {natSubnets: nat, accept: partner, domain: 'a b'}", "DNS name"),
        ("publish: {natSubnets: nat, accept: partner, proxyProtocol: true}, ports: 53/udp", "only for TCP"),
        ("publish: {natSubnets: nat, accept: partner}, ports: [53, 53/udp]", "one forwarding rule"),
        ("publish: {natSubnets: nat, accept: partner}, forwarding: exact", "all ports"),
    ] {
        refused(Spec::parse(file(keys).as_bytes()), &[cause]);
    }
    let accept = "[partner, 123456, {project: everyone}, {project: other, limit: 3}]";
    let spec =
        entry(&format!("publish: {{natSubnets: nat, accept: {accept}, reject: rival, domain: Example.com}}"));
    assert_eq!(Spec::parse(spec.to_yaml().as_bytes()).unwrap(), [spec]);
}
