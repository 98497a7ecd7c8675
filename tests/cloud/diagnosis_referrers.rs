//! What `who`, a status and an audit say of someone else's routes and service attachments. The fake's trace judges.

use lbaddr::{
    audit::FindingKind,
    compute::{ConnectionStatus, Kind, Link, NextHop},
    diagnosis::{Hop, State},
};
use lbaddr_fakes::{Connection, FakeCloud, Source, Verb, sample};

use crate::{audit_support::*, diagnosis_support::*, support::*};

const IP: &str = "10.128.0.50";
/// It has four usable IPs.
const NAT: &str = "10.200.0.0/29";

async fn balancer(keys: &str) -> FakeCloud {
    let cloud = FakeCloud::new();
    apply_keys(&cloud, "team", &format!("name: web, ip: {IP}, {keys}")).await;
    cloud
}

fn publish(cloud: &FakeCloud, rule: &str) -> Link {
    cloud.add(sample::nat_subnet("nat", NAT)).unwrap();
    cloud
        .add(sample::service_attachment("psc", &sample::link(Kind::ForwardingRule, rule), "nat"))
        .unwrap()
        .link
}

fn connect(cloud: &FakeCloud, attachment: &Link) -> Link {
    cloud.connect(attachment, &sample::consumer_network("partner")).unwrap()
}

async fn kinds_found(cloud: &FakeCloud) -> Vec<FindingKind> {
    audit(cloud).await.findings.iter().map(|finding| finding.kind).collect()
}

#[tokio::test(start_paused = true)]
async fn a_route_whose_traffic_the_cloud_drops_is_a_failure_everywhere() {
    for (keys, is_dropped) in [
        ("ports: [80], sharedAddress: false", false),
        ("ports: [80, 53/udp]", true),
        ("ports: [80], sharedAddress: false, allProtocols: true", true),
    ] {
        let cloud = balancer(keys).await;
        cloud.add(sample::route("egress", NextHop::Ip(ip(IP)))).unwrap();
        let mut to_the_range = sample::firewall("routed");
        to_the_range.destination_ranges = vec![parse("192.168.0.0/16")];
        cloud.add(to_the_range).unwrap();
        let packet = Connection::tcp(ip("10.128.0.200"), ip("192.168.0.1"), 80);
        assert_eq!(cloud.trace(&packet).stop().is_some(), is_dropped, "{keys}");

        let status = diagnose(&cloud, &about("web")).await;
        assert_eq!(status.routes.len(), 1, "{keys}");
        assert_eq!(status.cause.map(|cause| cause.hop), is_dropped.then_some(Hop::Route), "{keys}");
        let expected = Vec::from_iter(is_dropped.then_some(FindingKind::DroppedRoute));
        assert_eq!(kinds_found(&cloud).await, expected, "{keys}");
        let who = inspector(&cloud).who(ip(IP), &[]).await;
        assert_eq!(who.failures.len(), usize::from(is_dropped), "{keys}");
        assert!(
            who.holders.iter().all(|holder| holder.entry.used_by.contains(&"route egress".into())),
            "{who:#?}"
        );
        assert_eq!(diagnose(&cloud, &about("web").client(ip("10.128.0.200"))).await.cause, None, "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_finds_what_else_stops_a_routed_packet() {
    for (backend, words) in [("vm-1", "no firewall rule admits"), ("plain", "IP forwarding is off")] {
        let cloud = FakeCloud::new();
        cloud.add(sample::vm("plain", None)).unwrap();
        let backends = format!("backends: {{instances: [us-central1-a/{backend}]}}");
        apply_keys(
            &cloud,
            "team",
            &format!("name: web, ip: {IP}, ports: [80], sharedAddress: false, {backends}"),
        )
        .await;
        let mut route = sample::route("egress", NextHop::Rule(sample::link(Kind::ForwardingRule, "web")));
        route.dest_range = Some(parse("0.0.0.0/0"));
        cloud.add(route).unwrap();
        assert!(cloud.trace(&Connection::tcp(ip("10.128.0.200"), ip("192.168.0.1"), 80)).stop().is_some());
        let cause = diagnose(&cloud, &about("web")).await.cause.unwrap();
        assert!(cause.hop == Hop::Route && cause.stops_traffic && cause.detail.contains(words), "{cause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn sources_that_leave_out_a_nat_range_are_a_failure() {
    for (keys, is_shut_out) in [
        ("sourceRanges: [10.0.0.0/8]", false),
        ("sourceRanges: [10.200.0.0/30, 10.200.0.4/30]", false),
        ("sourceRanges: [10.128.0.0/20]", true),
        ("sourceRanges: [10.128.0.0/20, 10.200.0.4/30]", true),
        ("sourceRanges: [10.128.0.0/20], forwarding: all", true),
    ] {
        let cloud = balancer(&format!("ports: [80], {keys}")).await;
        let mut ssh = sample::firewall("ssh");
        ssh.allowed[0].ports = vec![22.into()];
        cloud.add(ssh).unwrap();
        let endpoint = connect(&cloud, &publish(&cloud, "web"));
        let trace = cloud.trace(&Connection::tcp(Source::Consumer(endpoint), ip(IP), 80));
        assert_eq!(trace.stop().is_some(), is_shut_out, "{keys}");

        let cause = diagnose(&cloud, &about("web")).await.cause;
        assert_eq!(cause.as_ref().map(|cause| cause.hop), is_shut_out.then_some(Hop::Consumers), "{keys}");
        assert!(cause.is_none_or(|cause| cause.detail.contains(NAT)));
        let expected = Vec::from_iter(is_shut_out.then_some(FindingKind::ConsumersShutOut));
        assert_eq!(kinds_found(&cloud).await, expected, "{keys}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_counts_the_nat_ips_and_fails_once_a_consumer_gets_none() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let link = publish(&cloud, "legacy");
    for (used, state) in
        [(1, State::Ok), (2, State::Ok), (3, State::Ok), (4, State::Warning), (4, State::Failed)]
    {
        let endpoint = connect(&cloud, &link);
        assert_eq!(
            cloud.connection_status(&endpoint) == ConnectionStatus::NeedsAttention,
            state == State::Failed
        );
        let status = diagnose(&cloud, &about("legacy")).await;
        let [attachment] = &status.attachments[..] else { panic!("{status:#?}") };
        assert_eq!((attachment.nat_ips_used, attachment.nat_ips_limit), (used, Some(4)));
        assert_eq!((attachment.checks[0].state, status.cause.is_some()), (state, state == State::Failed));
    }
    let nat = audit(&cloud).await.subnets.pop().unwrap();
    assert_eq!((nat.range, nat.used, nat.limit), (parse(NAT), 4, 4));
    let who = inspector(&cloud).who(ip(LEGACY_IP), &[]).await;
    assert_eq!(who.holders[1].entry.used_by, ["service attachment psc"]);
}

#[tokio::test(start_paused = true)]
async fn a_status_names_the_ports_that_consumers_miss_and_what_it_could_not_list() {
    let cloud = balancer("ports: [80, 53/udp]").await;
    publish(&cloud, "web");
    let status = diagnose(&cloud, &about("web")).await;
    let warning = status.checks().find(|check| check.state == State::Warning).unwrap();
    assert!(warning.detail.ends_with("do not reach UDP port 53"), "{warning:?}");

    cloud.deny(&parse("demo"), Kind::ServiceAttachment, &[Verb::List]);
    let status = diagnose(&cloud, &about("web")).await;
    assert!(
        status.attachments.is_empty() && status.unseen.iter().any(|read| read.contains("serviceAttachments"))
    );
}
