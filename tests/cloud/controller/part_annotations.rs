//! The annotations by which GKE's own controllers find a Service's parts.

use std::collections::BTreeMap;

use lbaddr::compute::{ForwardingRule, Resource};
use serde_json::{Value, json};

use super::{
    annotated,
    cluster::{Cluster, eventually, pass},
    google::{Google, INGRESS_GCE, WEB},
    on_ports, plain, saying,
};

const PREFIX: &str = "service.kubernetes.io/";
const TCP: &str = "service.kubernetes.io/tcp-forwarding-rule";

/// Without their prefix. Each must name something that exists.
fn named(cluster: &Cluster, service: &str) -> BTreeMap<String, String> {
    let (all, resources) =
        (cluster.object(service)["metadata"]["annotations"].take(), cluster.cloud.all::<Resource>());
    let mut named = BTreeMap::new();
    for (key, name) in all.as_object().into_iter().flatten() {
        if let (Some(key), Some(name)) = (key.strip_prefix(PREFIX), name.as_str()) {
            assert!(resources.iter().any(|part| part.link().name().as_str() == name), "{key}: {name}");
            named.insert(key.into(), name.into());
        }
    }
    named
}

/// What GKE's `ServiceAttachment` does: it takes the TCP rule or else the UDP one, if that has the Service's IP.
fn rule_to_attach(cluster: &Cluster, service: &str) -> ForwardingRule {
    let named = named(cluster, service);
    let name = named.get("tcp-forwarding-rule").unwrap_or_else(|| &named["udp-forwarding-rule"]);
    let rule = cluster
        .cloud
        .all::<ForwardingRule>()
        .into_iter()
        .find(|rule| rule.link.name().as_str() == name)
        .unwrap();
    assert_eq!(rule.ip, cluster.get(service).unwrap().ips.first().copied());
    rule
}

#[tokio::test(start_paused = true)]
async fn they_follow_each_edit_and_go_with_the_load_balancer() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let keys = || Vec::from_iter(named(&cluster, "a/web").into_keys()).join(" ");
    let edit = async |patch: Value| {
        cluster.patch("a/web", patch);
        pass(60).await;
        cluster.served("a/web").await;
    };
    cluster.serve("a/web", on_ports(&[80])).await;
    assert_eq!(keys(), "backend-service firewall-rule firewall-rule-for-hc healthcheck tcp-forwarding-rule");
    let first = rule_to_attach(&cluster, "a/web");

    // An attachment cannot follow its rule's name to another.
    edit(on_ports(&[443, 80])).await;
    assert_eq!(
        (cluster.parts::<ForwardingRule>("a/web").len(), rule_to_attach(&cluster, "a/web").id),
        (2, first.id)
    );
    edit(on_ports(&[443])).await;
    assert_eq!(rule_to_attach(&cluster, "a/web").ports, [443.into()]);
    edit(json!({"spec": {"ports": [{"port": 53, "protocol": "UDP"}], "ipFamilies": ["IPv4", "IPv6"]}})).await;
    assert_eq!(
        keys(),
        "backend-service firewall-rule firewall-rule-for-hc firewall-rule-for-hc-ipv6 firewall-rule-ipv6 healthcheck \
         udp-forwarding-rule udp-forwarding-rule-ipv6"
    );
    assert_eq!(rule_to_attach(&cluster, "a/web").ports, [53.into()]);

    cluster.patch("a/web", json!({"spec": {"type": "ClusterIP"}}));
    pass(60).await;
    assert_eq!(keys(), "");
}

#[tokio::test(start_paused = true)]
async fn lost_or_wrong_ones_are_put_right_with_no_write_to_the_cloud() {
    let cluster = Cluster::new();
    let replica = cluster.start();
    cluster.serve("a/web", plain()).await;
    pass(30).await;
    let right = named(&cluster, "a/web");
    cluster.cloud.clear_calls();

    cluster.patch("a/web", json!({"metadata": {"annotations": null}}));
    pass(5).await;
    assert_eq!(named(&cluster, "a/web"), right);

    cluster.patch("a/web", annotated(TCP, "anothers"));
    eventually(|| cluster.annotation("a/web", TCP), |name| name.as_ref() == right.get("tcp-forwarding-rule"))
        .await;

    // As an earlier release leaves it.
    replica.stop().await;
    cluster.patch("a/web", json!({"metadata": {"annotations": null}}));
    let _replica = cluster.start_leading().await;
    assert_eq!(named(&cluster, "a/web"), right);

    let version = cluster.object("a/web");
    pass(1300).await;
    assert_eq!((cluster.object("a/web"), cluster.cloud.writes()), (version, vec![]));
}

#[tokio::test(start_paused = true)]
async fn they_name_the_same_rule_after_a_handover_or_a_move() {
    let cluster = Cluster::new();
    Google::new(&cluster, INGRESS_GCE).serve();
    let (rule, _replica) = (rule_to_attach(&cluster, WEB), cluster.start_leading().await);
    cluster.migrate(WEB).await.unwrap();
    assert_eq!(rule_to_attach(&cluster, WEB).id, rule.id);
    assert!(named(&cluster, WEB)["healthcheck"].starts_with("k8s-default-web-"));

    cluster.serve("a/old", plain()).await;
    let rule = rule_to_attach(&cluster, "a/old");
    cluster.patch("a/old", saying("movedTo: new"));
    cluster.serve("a/new", saying("movedFrom: old")).await;
    pass(30).await;
    assert_eq!((rule_to_attach(&cluster, "a/new").id, named(&cluster, "a/old")), (rule.id, BTreeMap::new()));
}
