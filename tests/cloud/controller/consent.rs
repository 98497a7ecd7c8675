//! Edits that just work, and those that wait for the user's word.

use lbaddr::compute::{Address, Firewall, ForwardingRule, IpProtocol};
use lbaddr_fakes::sample;
use serde_json::json;

use super::{
    annotated, both,
    cluster::{Cluster, eventually, pass},
    ip, on_ip, on_ports, plain, saying,
};

#[tokio::test(start_paused = true)]
async fn a_service_that_needs_consent_serves_on_follows_its_nodes_and_says_what_to_write() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let unshared =
        cluster.cloud.add(sample::internal_address("vip", Some("10.128.9.9"))).unwrap().ip.unwrap();
    cluster.serve("a/web", both(on_ip(unshared, 80), saying("forwarding: exact"))).await;
    cluster.patch("a/web", both(on_ports(&[80, 443]), saying("")));
    let shown = cluster.shows("a/web", "ConsentNeeded").await;
    assert!(shown.message.contains("`allowInterruption: true` in lbaddr/settings"), "{shown:?}");
    cluster.add_node("us-central1-f/far");
    cluster.wait_for_members("a/web", &["far", "vm-1", "vm-2", "vm-3"]).await;
    assert!(shown.ips == [unshared] && cluster.answers(unshared, 80) && !cluster.answers(unshared, 443));

    cluster.patch("a/web", saying("allowInterruption: true"));
    cluster.wait_until_it_answers(unshared, 443).await;
}

#[tokio::test(start_paused = true)]
async fn the_edits_that_kubernetes_users_expect_need_no_consent() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    cluster.set_pods("a/web", &[("vm-1", true)]);
    cluster.serve("a/web", json!({"spec": {"loadBalancerSourceRanges": ["10.9.0.0/16"]}})).await;
    let many = Vec::from_iter((0..7).map(|step| 80 + 2 * step));
    for edit in [
        json!({"spec": {"loadBalancerSourceRanges": null}}),
        on_ports(&[80, 443]),
        on_ports(&[443]),
        on_ports(&many),
        json!({"spec": {"ports": [{"port": 80}, {"port": 53, "protocol": "UDP"}]}}),
        json!({"spec": {"externalTrafficPolicy": "Local"}}),
        json!({"spec": {"externalTrafficPolicy": "Cluster", "sessionAffinity": "ClientIP"}}),
        on_ip(ip("10.128.9.9"), 80),
        json!({"spec": {"ipFamilies": ["IPv4", "IPv6"]}}),
        json!({"spec": {"ipFamilies": ["IPv4"]}}),
    ] {
        cluster.cloud.clear_calls();
        cluster.patch("a/web", edit.clone());
        pass(20).await;
        let shown = cluster.get("a/web").unwrap();
        assert!(shown.reason == "Serving" && !cluster.cloud.writes().is_empty(), "{edit}: {shown:?}");
    }
    assert!(cluster.answers(ip("10.128.9.9"), 80));

    // With no Node left, other edits go on.
    for node in ["vm-1", "vm-2", "vm-3"] {
        cluster.api.lock().delete(("nodes", "", node));
    }
    cluster.wait_for_members("a/web", &[]).await;
    cluster.patch("a/web", json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}]}}));
    let protocols = || {
        Vec::from_iter(cluster.parts::<ForwardingRule>("a/web").into_iter().flat_map(|rule| rule.protocol))
    };
    eventually(protocols, |protocols| *protocols == [IpProtocol::Udp]).await;
}

#[tokio::test(start_paused = true)]
async fn host_bits_are_ignored_in_kubernetes_fields_and_refused_in_our_annotations() {
    let cluster = Cluster::new();
    cluster.annotate_namespace("b", "lbaddr/ip-from", "10.128.4.9/26");
    let _replica = cluster.start();
    let admits = |name, range: &str| {
        cluster.parts::<Firewall>(name).iter().any(|rule| rule.source_ranges == [range.parse().unwrap()])
    };
    cluster.serve("a/field", json!({"spec": {"loadBalancerSourceRanges": ["10.128.0.4/16"]}})).await;
    cluster
        .serve("a/beta", annotated("service.beta.kubernetes.io/load-balancer-source-ranges", "10.128.0.4/16"))
        .await;
    assert!(admits("a/field", "10.128.0.0/16") && admits("a/beta", "10.128.0.0/16"));

    for (name, changes, readings) in [
        ("a/ours", saying("sourceRanges: [10.128.0.4/3]"), ["0.0.0.0/3", "10.128.0.4/32"]),
        ("b/pooled", plain(), ["10.128.4.0/26", "10.128.4.9"]),
    ] {
        cluster.create(name, changes);
        let shown = cluster.wait(name, |shown| !shown.reason.is_empty()).await;
        assert!(
            shown.reason == "InvalidService"
                && readings.iter().all(|reading| shown.message.contains(reading)),
            "{shown:?}"
        );
        assert_eq!(cluster.parts::<Address>(name), []);
    }
}
