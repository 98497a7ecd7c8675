//! Services that are published to other networks.

use lbaddr::{
    compute::{ConnectionStatus, Firewall, Link, ServiceAttachment},
    ilb::Settings,
    internal::{Handback, Uninstall},
};
use lbaddr_fakes::{Connection, Source, sample};
use serde_json::json;

use super::{
    both,
    cluster::{Cluster, Replica, eventually, pass, service_path},
    on_ports, saying,
};

pub(super) const PUBLISH: &str = "publish: {natSubnets: [nat], accept: [partner]}";

/// `a/web` is published, and the link is that of a consumer's endpoint.
async fn published(defaults: &str) -> (Cluster, Replica, Link) {
    let cluster = Cluster::new();
    cluster.cloud.add(sample::nat_subnet("nat", "10.200.0.0/24")).unwrap();
    let defaults = Settings::parse(defaults.as_bytes()).unwrap();
    let replica = Replica::start(cluster.builder().allow_publish("a").default_settings(defaults));
    cluster.serve("a/web", saying(PUBLISH)).await;
    let attachment = cluster.annotation("a/web", "lbaddr/service-attachment").unwrap().parse().unwrap();
    let endpoint = cluster.cloud.connect(&attachment, &sample::consumer_network("partner")).unwrap();
    (cluster, replica, endpoint)
}

fn is_connected(cluster: &Cluster, endpoint: &Link, port: u16) -> bool {
    let connection =
        Connection::tcp(Source::Consumer(endpoint.clone()), cluster.get("a/web").unwrap().ips[0], port);
    cluster.cloud.connection_status(endpoint) == ConnectionStatus::Accepted
        && cluster.cloud.trace(&connection).is_served()
}

#[tokio::test(start_paused = true)]
async fn only_the_namespaces_that_the_operator_names_may_publish() {
    let (cluster, replica, endpoint) = published("").await;
    cluster.create("b/web", saying(PUBLISH));
    assert!(cluster.shows("b/web", "InvalidService").await.message.contains("--allow-publish=b"));
    assert_eq!(cluster.cloud.all::<ServiceAttachment>().len(), 1);

    // A flag that is forgotten costs no consumer.
    replica.stop().await;
    let replica = cluster.start();
    cluster.shows("a/web", "InvalidService").await;
    pass(700).await;
    assert!(is_connected(&cluster, &endpoint, 80));

    replica.stop().await;
    let _replica = Replica::start(cluster.builder().allow_publish("*"));
    cluster.served("a/web").await;
    assert!(
        cluster.builder().default_settings(Settings::parse(PUBLISH.as_bytes()).unwrap()).build().is_err()
    );
}

#[tokio::test(start_paused = true)]
async fn no_edit_cuts_a_consumer() {
    let (cluster, _replica, endpoint) = published("").await;
    cluster.patch("a/web", on_ports(&[443]));
    pass(30).await;
    assert!(is_connected(&cluster, &endpoint, 443));

    // Sources are narrowed, and then swapped, while the rest of the Service is invalid.
    let vip = cluster.served("a/web").await;
    for (range, admits_the_subnet) in [("10.9.0.0/16", false), ("10.128.0.0/16", true)] {
        let sources = json!({"spec": {"loadBalancerSourceRanges": [range]}});
        cluster.patch("a/web", both(sources, saying("publsh: true")));
        pass(30).await;
        assert_eq!(cluster.answers(vip, 443), admits_the_subnet, "{:#?}", cluster.parts::<Firewall>("a/web"));
        assert!(is_connected(&cluster, &endpoint, 443));
    }

    cluster.patch("a/web", saying(""));
    cluster.shows("a/web", "ConsentNeeded").await;
    assert!(is_connected(&cluster, &endpoint, 443));
    cluster.patch("a/web", saying("allowInterruption: true"));
    cluster.served("a/web").await;
    assert_eq!(
        (
            cluster.annotation("a/web", "lbaddr/service-attachment"),
            cluster.parts::<ServiceAttachment>("a/web")
        ),
        (None, vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn the_finalizer_waits_for_the_services_own_consent_or_for_its_consumers_to_leave() {
    for consents in [true, false] {
        let (cluster, _replica, endpoint) = published("allowInterruption: true").await;
        cluster.api.lock().delete(service_path("a/web"));
        let message = cluster.shows("a/web", "ConsentNeeded").await.message;
        assert!(
            message.contains("partner") && message.contains("`allowInterruption: true` in lbaddr/settings"),
            "{message}"
        );
        pass(700).await;
        assert!(is_connected(&cluster, &endpoint, 80));
        if consents {
            cluster.patch("a/web", saying(&format!("{PUBLISH}\nallowInterruption: true")));
            pass(5).await;
        } else {
            cluster.cloud.disconnect(&endpoint).unwrap();
            eventually(|| cluster.get("a/web"), Option::is_none).await;
        }
        assert_eq!((cluster.get("a/web"), cluster.cloud.all::<ServiceAttachment>()), (None, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn neither_the_way_back_nor_an_uninstall_cuts_a_consumer() {
    let (cluster, replica, endpoint) = published("").await;
    replica.stop().await;
    let installation = cluster.installation().await;
    let refusal = Handback::check(&installation, "a/web", false).await.err().unwrap().to_string();
    assert!(refusal.contains("cannot keep service attachment"), "{refusal}");
    let uninstall = Uninstall::check(&installation, true).await.unwrap();
    assert!(
        uninstall.plan()[0].error.as_ref().unwrap().contains("allowInterruption")
            && uninstall.run().await.is_err()
    );
    assert!(is_connected(&cluster, &endpoint, 80));
}
