//! Namespaces that do not trust each other.

use std::sync::Arc;

use lbaddr::{
    AddressManager,
    compute::{Address, Firewall, ForwardingRule, Resource},
};
use lbaddr_fakes::sample;
use serde_json::{Value, json};

use super::{
    annotated, both,
    cluster::{Cluster, Replica, eventually, pass, service_path},
    ip, on_ip, on_ports, plain, saying,
};

const POOL: &str = "lbaddr/ip-from";
const SUBNET: &str = "networking.gke.io/load-balancer-subnet";

fn on_address(address: &Address, port: u16) -> Value {
    both(
        annotated("networking.gke.io/load-balancer-ip-addresses", address.link.name().as_str()),
        on_ports(&[port]),
    )
}

fn retained() -> Value {
    annotated("lbaddr/retain-address", "true")
}

#[tokio::test(start_paused = true)]
async fn no_namespace_gets_onto_anothers_ip_or_learns_its_names() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let users = cluster.cloud.add(sample::internal_address("vip", Some("10.128.9.9"))).unwrap();
    let hold = AddressManager::builder(
        Arc::new(cluster.cloud.clone()),
        cluster.cloud.region(),
        "held".parse().unwrap(),
    );
    hold.owner("other".parse().unwrap()).build().unwrap().hold().await.unwrap();
    cluster.serve("a/secret-picked", plain()).await;
    cluster.serve("a/secret-pinned", on_ip(ip("10.128.8.8"), 80)).await;
    cluster.serve("a/secret-users", on_address(&users, 80)).await;
    cluster.serve("a/secret-kept", retained()).await;
    cluster.delete("a/secret-kept").await;

    let before = cluster.cloud.all::<Resource>();
    assert_eq!(cluster.cloud.all::<Address>().len(), 5);
    for address in cluster.cloud.all::<Address>() {
        for changes in [on_address(&address, 81), on_ip(address.ip.unwrap(), 81)] {
            cluster.create("b/x", changes.clone());
            let shown = cluster.wait("b/x", |shown| !shown.reason.is_empty()).await;
            assert!(
                shown.reason == "AddressUnavailable" && shown.message.contains("shareWith"),
                "{changes}: {shown:?}"
            );
            cluster.delete("b/x").await;
        }
    }
    assert_eq!(cluster.cloud.all::<Resource>(), before);
    assert!(!cluster.events("b/x").concat().contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn share_with_lets_a_namespace_in_and_guests_stay_when_it_is_taken_back() {
    let cluster = Cluster::new();
    let replica = cluster.start();
    let vip = cluster.serve("a/web", saying("shareWith: [b]")).await;
    let address = cluster.parts::<Address>("a/web").remove(0);
    assert_eq!(cluster.serve("b/by-ip", on_ip(vip, 81)).await, vip);
    assert_eq!(cluster.serve("b/by-name", on_address(&address, 82)).await, vip);
    cluster.create("c/x", on_ip(vip, 83));
    cluster.shows("c/x", "AddressUnavailable").await;

    cluster.patch("a/web", saying(""));
    pass(5).await;
    replica.stop().await;
    let _replica = cluster.start();
    cluster.patch("b/by-ip", on_ip(vip, 84));
    cluster.wait_until_it_answers(vip, 84).await;
    cluster.create("b/late", on_ip(vip, 85));
    cluster.shows("b/late", "AddressUnavailable").await;
}

#[tokio::test(start_paused = true)]
async fn services_of_one_namespace_share_an_ip_that_they_all_name_until_the_last_goes() {
    for order in [["a/one", "a/two"], ["a/two", "a/one"]] {
        let (cluster, vip) = (Cluster::new(), ip("10.128.0.77"));
        let _replica = cluster.start();
        cluster.create("a/one", on_ip(vip, 80));
        cluster.create("a/two", on_ip(vip, 81));
        assert_eq!([cluster.served("a/one").await, cluster.served("a/two").await], [vip; 2]);
        cluster.delete(order[0]).await;
        assert_eq!(cluster.serve("a/three", on_ip(vip, 82)).await, vip);
        cluster.delete(order[1]).await;
        cluster.delete("a/three").await;
        eventually(|| cluster.cloud.holders(vip), Vec::is_empty).await;

        // A Service that does not name its IP has not agreed to share it.
        let picked = cluster.serve("a/alone", plain()).await;
        cluster.create("a/uninvited", on_ip(picked, 81));
        cluster.shows("a/uninvited", "AddressUnavailable").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_is_told_how_to_get_a_port_that_its_neighbour_has_dropped() {
    let (cluster, vip) = (Cluster::new(), ip("10.128.0.77"));
    let _replica = cluster.start();
    cluster.serve("a/s1", both(on_ip(vip, 80), on_ports(&[80, 443]))).await;
    cluster.serve("a/s2", on_ip(vip, 81)).await;
    cluster.patch("a/s1", on_ports(&[80]));
    pass(5).await;
    cluster.patch("a/s2", on_ports(&[81, 443]));
    let shown = cluster.shows("a/s2", "AddressUnavailable").await;
    assert!(shown.message.contains("`forwarding: exact`") && !shown.message.contains("s1"), "{shown:?}");
    cluster.patch("a/s1", saying("forwarding: exact"));
    cluster.served("a/s2").await;
    assert!(cluster.answers(vip, 443));
}

#[tokio::test(start_paused = true)]
async fn two_retained_services_that_ask_for_each_others_ip_can_both_be_deleted() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let ips = [cluster.serve("a/one", retained()).await, cluster.serve("a/two", retained()).await];
    cluster.cloud.set_operation_delay(std::time::Duration::from_secs(1));
    cluster.patch("a/one", on_ip(ips[1], 81));
    cluster.patch("a/two", on_ip(ips[0], 82));
    pass(20).await;
    ["a/one", "a/two"].iter().for_each(|name| cluster.api.lock().delete(service_path(name)));
    pass(60).await;
    assert_eq!((cluster.get("a/one"), cluster.get("a/two")), (None, None));
}

#[tokio::test(start_paused = true)]
async fn a_strangers_rule_on_the_ip_shows_in_the_condition() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    cluster.serve("a/web", plain()).await;
    let own = cluster.parts::<ForwardingRule>("a/web").remove(0);
    let body = json!({
        "name": "stranger", "IPAddress": own.ip, "ports": ["22"], "loadBalancingScheme": "INTERNAL",
        "backendService": own.backend_service, "subnetwork": own.subnetwork,
    });
    cluster.cloud.write_json("POST", "projects/demo/regions/us-central1/forwardingRules", &body).unwrap();
    assert!(cluster.shows("a/web", "ServingWithWarnings").await.message.contains("lbaddr who"));
    cluster.cloud.remove(&sample::link(own.link.kind().clone(), "stranger")).unwrap();
    cluster.shows("a/web", "Serving").await;
}

#[tokio::test(start_paused = true)]
async fn a_namespaces_pool_is_its_own() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let early = cluster.serve("a/early", on_ip(ip("10.128.15.9"), 80)).await;
    cluster.annotate_namespace("a", POOL, "10.128.0.0-10.128.14.255");
    assert!(cluster.serve("b/picked", plain()).await >= ip("10.128.15.0"));
    cluster.create("b/named", on_ip(ip("10.128.4.1"), 80));
    assert!(
        cluster.shows("b/named", "AddressUnavailable").await.message.contains("pool of another Namespace")
    );
    assert!(cluster.serve("a/inside", plain()).await < ip("10.128.15.0"));

    let shown = cluster.shows("a/early", "ServingWithWarnings").await;
    assert!(shown.ips == [early] && shown.message.contains("outside this Namespace's pool"), "{shown:?}");
}

#[tokio::test(start_paused = true)]
async fn while_namespaces_cannot_be_read_edits_go_on_but_no_new_ip_is_given() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/web", plain()).await;
    cluster.api.lock().forbidden.insert("namespaces");
    cluster.patch("a/web", on_ports(&[81]));
    cluster.wait_until_it_answers(vip, 81).await;
    cluster.patch("a/web", on_ip(ip("10.128.9.9"), 81));
    cluster.create("a/new", plain());
    for name in ["a/web", "a/new"] {
        cluster.shows(name, "KubernetesFailed").await;
    }
    assert_eq!(cluster.cloud.all::<Address>().len(), 1);
    cluster.api.lock().forbidden.clear();
    cluster.served("a/new").await;
}

#[tokio::test(start_paused = true)]
async fn the_operator_limits_which_subnets_may_be_named() {
    let cluster = Cluster::new();
    for (name, range) in [("open", "10.8.0.0/24"), ("closed", "10.9.0.0/24")] {
        cluster.cloud.add(sample::subnet(name, "default", range)).unwrap();
    }
    let _replica = Replica::start(cluster.builder().allow_subnet("open".parse().unwrap()));
    cluster.serve("a/unnamed", plain()).await;
    cluster.serve("a/open", annotated(SUBNET, "open")).await;
    for (name, changes) in [("a/x", annotated(SUBNET, "closed")), ("a/y", saying("subnet: closed"))] {
        cluster.create(name, changes);
        assert!(cluster.shows(name, "InvalidService").await.message.contains("name one of open"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_misspelling_holds_the_service_up_and_names_the_likely_spelling() {
    const RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
    let cluster = Cluster::new();
    cluster.annotate_namespace("b", "lbaddr/ipfrom", "10.128.4.0/26");
    let _replica = cluster.start();
    for (name, changes, meant) in [
        ("a/x", annotated("lbaddr/setting", "sourceRanges: [10.0.0.0/8]"), "lbaddr/settings"),
        ("a/x", annotated("lbaddr/retain-adress", "true"), "lbaddr/retain-address"),
        ("a/x", annotated("lbaddr.io/settings", "{}"), "lbaddr/settings"),
        ("a/x", annotated("cloud.google.com/load-balancer-subnet", "lab"), SUBNET),
        ("a/x", annotated("service.kubernetes.io/load-balancer-source-range", "10.0.0.0/8"), RANGES),
        ("a/x", annotated("networking.gke.io/load-balancer-ip-address", "vip"), "load-balancer-ip-addresses"),
        ("a/x", json!({"spec": {"loadBalancerClass": "lbaddr/Internal"}}), "lbaddr/internal"),
        ("b/x", plain(), POOL),
    ] {
        cluster.create(name, changes);
        let shown = cluster.shows(name, "InvalidService").await;
        assert!(shown.message.contains(&format!("{meant}?")), "{shown:?}");
        cluster.delete(name).await;
    }
    assert_eq!(cluster.cloud.writes(), []);

    // Other vendors' keys are no typos of ours, and a typo does not cost a served Service its IP.
    let vip =
        cluster.serve("a/web", annotated("service.beta.kubernetes.io/aws-load-balancer-subnets", "x")).await;
    cluster.patch("a/web", annotated("lbaddr/retain-adress", "true"));
    cluster.shows("a/web", "InvalidService").await;
    cluster.delete("a/web").await;
    pass(700).await;
    assert_eq!(cluster.cloud.holders(vip).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn sources_are_narrowed_even_while_another_field_is_invalid() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let vip = cluster.serve("a/web", plain()).await;
    let only = |range: &str| json!({"spec": {"loadBalancerSourceRanges": [range]}});
    for range in ["10.9.0.0/16", "fd20::/20"] {
        cluster.patch("a/web", both(only(range), annotated("lbaddr/retain-address", "maybe")));
        cluster.shows("a/web", "InvalidService").await;
        assert!(!cluster.answers(vip, 80), "{:#?}", cluster.parts::<Firewall>("a/web"));
        cluster.patch("a/web", both(only("10.128.0.0/16"), annotated("lbaddr/retain-address", "false")));
        assert!(cluster.served("a/web").await == vip && cluster.answers(vip, 80));
    }
}
