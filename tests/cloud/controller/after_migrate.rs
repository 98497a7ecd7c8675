//! What may befall a Service that came from Google's controller.

use std::{net::IpAddr, time::Duration};

use lbaddr::{
    compute::{Firewall, ForwardingRule, IpProtocol},
    internal::Migration,
};
use lbaddr_fakes::Connection;
use serde_json::{Value, json};

use super::{
    annotated,
    cluster::{Cluster, Replica, eventually, pass},
    google::{CLOUD_PROVIDER, Google, INGRESS_GCE, INTERNAL, WEB},
    ip, saying,
};

async fn migrated(capture: &str) -> (Cluster, Google, Replica, IpAddr) {
    let cluster = Cluster::new();
    let google = Google::new(&cluster, capture);
    let (vip, replica) = (google.serve(), cluster.start_leading().await);
    cluster.migrate(WEB).await.unwrap();
    (cluster, google, replica, vip)
}

fn rules_for(cluster: &Cluster, vip: IpAddr) -> Vec<Firewall> {
    let mut rules = cluster.cloud.all::<Firewall>();
    rules.retain(|rule| rule.destination_ranges.iter().any(|range| range.contains(&vip)));
    rules
}

fn only_from(range: &str) -> Value {
    json!({"spec": {"loadBalancerSourceRanges": [range]}})
}

#[tokio::test(start_paused = true)]
async fn a_firewall_rule_that_a_late_sync_puts_back_is_removed_again() {
    for capture in [INGRESS_GCE, CLOUD_PROVIDER] {
        let (cluster, google, _replica, vip) = migrated(capture).await;
        let all_rules = || cluster.cloud.all::<Firewall>().len();

        // By the next edit.
        google.put_firewalls_back();
        cluster.patch(WEB, only_from("10.9.0.0/16"));
        pass(30).await;
        assert!(!cluster.answers(vip, 80), "{capture}: {:#?}", rules_for(&cluster, vip));

        // By the next resync. The one that Google's other load balancers share stays.
        let before = all_rules();
        google.put_firewalls_back();
        assert!(cluster.answers(vip, 80));
        pass(660).await;
        assert_eq!((cluster.answers(vip, 80), all_rules()), (false, before), "{capture}");

        // While the Service is invalid.
        google.put_firewalls_back();
        cluster.patch(WEB, saying("loging: true"));
        cluster.shows(WEB, "InvalidService").await;
        assert!(!cluster.answers(vip, 80), "{capture}");

        // With the Service.
        cluster.patch(WEB, saying(""));
        cluster.served(WEB).await;
        google.put_firewalls_back();
        cluster.delete(WEB).await;
        assert_eq!(rules_for(&cluster, vip), [], "{capture}");
    }
}

#[tokio::test(start_paused = true)]
async fn migrate_ends_only_when_such_a_rule_is_gone() {
    let cluster = Cluster::new();
    let google = Google::new(&cluster, CLOUD_PROVIDER);
    let (vip, _replica) = (google.serve(), cluster.start_leading().await);
    let late = async {
        pass(30).await;
        google.put_firewalls_back();
    };
    tokio::join!(cluster.migrate_and_watch(WEB, Duration::from_secs(60)), late).0.unwrap();
    let rules = rules_for(&cluster, vip);
    assert!(rules.iter().all(|rule| rule.link.name().as_str().starts_with("k8s-default-web-")), "{rules:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_googles_name_that_is_for_another_service_stays() {
    let (cluster, _, _replica, _) = migrated(INGRESS_GCE).await;
    let rule = json!({
        "name": "k8s2-niexice3-default-web-aiu6iwje", "description": "made by hand", "sourceRanges": ["10.7.0.0/16"],
        "network": "projects/demo/global/networks/default", "allowed": [{"IPProtocol": "tcp"}],
    });
    cluster.cloud.write_json("POST", "projects/demo/global/firewalls", &rule).unwrap();
    pass(660).await;
    cluster.delete(WEB).await;
    assert!(cluster.cloud.all::<Firewall>().iter().any(|rule| rule.description == "made by hand"));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_type_and_back_asks_google_for_nothing_public() {
    let set_type = |cluster: &Cluster, kind| cluster.patch(WEB, json!({"spec": {"type": kind}}));
    let is_internal = |cluster: &Cluster| cluster.annotation(WEB, INTERNAL).as_deref() == Some("Internal");

    // With no controller to see it.
    let (cluster, _, replica, _) = migrated(INGRESS_GCE).await;
    replica.stop().await;
    set_type(&cluster, "ClusterIP");
    set_type(&cluster, "LoadBalancer");
    assert!(is_internal(&cluster) && cluster.object(WEB)["spec"]["loadBalancerClass"].is_null());

    // An old cloud-provider-gcp would delete the rule in a late sync, so the annotation waits for those to end.
    let (cluster, _, _replica, _) = migrated(CLOUD_PROVIDER).await;
    assert!(!is_internal(&cluster));
    eventually(|| is_internal(&cluster), |is| *is).await;
    cluster.patch(WEB, annotated(INTERNAL, Value::Null));
    eventually(|| is_internal(&cluster), |is| *is).await;

    // A change of type does not wait.
    let (cluster, _, _replica, _) = migrated(CLOUD_PROVIDER).await;
    set_type(&cluster, "ClusterIP");
    pass(1).await;
    assert!(is_internal(&cluster));
    eventually(|| cluster.object(WEB)["metadata"]["finalizers"].clone(), |left| *left == json!([])).await;
}

#[tokio::test(start_paused = true)]
async fn parts_with_googles_names_move_to_no_other_service() {
    let (cluster, _, _replica, vip) = migrated(INGRESS_GCE).await;
    cluster.patch(WEB, saying("movedTo: shop"));
    cluster.create("default/shop", saying("movedFrom: web"));
    let refused = cluster.shows("default/shop", "InvalidService").await;
    assert!(
        refused.ips.is_empty() && refused.message.contains("name the IP in loadBalancerIP"),
        "{refused:?}"
    );
    assert!(cluster.served(WEB).await == vip && cluster.answers(vip, 80));

    // The way that it names works.
    cluster.patch(WEB, saying(""));
    cluster.patch("default/shop", super::both(saying(""), super::on_ip(vip, 80)));
    cluster.delete(WEB).await;
    assert!(cluster.served("default/shop").await == vip && cluster.answers(vip, 80));
}

#[tokio::test(start_paused = true)]
async fn a_service_with_tcp_and_udp_keeps_its_one_rule() {
    let cluster = Cluster::new();
    let vip = Google::new(&cluster, INGRESS_GCE).serve_with(|path, body| {
        if path.ends_with("/forwardingRules") {
            let name = "k8s2-l3-niexice3-default-web-aiu6iwje";
            super::api_server::merge(
                body,
                json!({"name": name, "IPProtocol": "L3_DEFAULT", "ports": null, "allPorts": true}),
            );
        } else if path.contains("/backendServices") {
            body["protocol"] = "UNSPECIFIED".into();
        } else if body.get("destinationRanges").is_some() {
            body["allowed"].as_array_mut().unwrap().push(json!({"IPProtocol": "UDP", "ports": ["53"]}));
        }
    });
    cluster.patch(WEB, json!({"spec": {"ports": [{"port": 80}, {"port": 53, "protocol": "UDP"}]}}));
    let (rule, _replica) = (cluster.cloud.all::<ForwardingRule>().remove(0), cluster.start_leading().await);
    cluster.migrate(WEB).await.unwrap();
    let assert_serves = async || {
        pass(700).await;
        let udp = Connection::udp(ip("10.128.15.200"), vip, 53);
        assert!(
            cluster.served(WEB).await == vip
                && cluster.answers(vip, 80)
                && cluster.cloud.trace(&udp).is_served()
        );
        assert!(!cluster.answers(vip, 81));
        cluster.cloud.all::<ForwardingRule>()
    };
    assert!(matches!(&assert_serves().await[..], [kept] if kept.id == rule.id));

    // Neither the loss of the annotations nor that of the rule makes it forget.
    cluster.patch(WEB, json!({"metadata": {"annotations": null}}));
    assert!(matches!(&assert_serves().await[..], [kept] if kept.id == rule.id));
    cluster.cloud.remove(&rule.link).unwrap();
    assert_serves().await;
    assert!(matches!(&assert_serves().await[..], [new] if new.protocol == Some(IpProtocol::L3Default)));
}

#[tokio::test(start_paused = true)]
async fn the_swap_of_the_groups_is_shown_as_a_side_effect_before_anything_is_written() {
    let cluster = Cluster::new();
    Google::new(&cluster, CLOUD_PROVIDER).serve();
    let _replica = cluster.start_leading().await;
    let migration = Migration::check(&cluster.installation().await, WEB).await.unwrap();
    let cuts = Vec::from_iter(migration.plan().steps.iter().flat_map(|step| &step.cuts));
    assert!(!cuts.is_empty() && cuts.iter().all(|cut| cut.still_wanted), "{cuts:?}");
    assert_eq!(cluster.cloud.writes(), []);
    migration.run(Duration::ZERO, pass(600)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_held_up_keeps_googles_rule_while_ours_is_missing() {
    let (cluster, google, _replica, vip) = migrated(INGRESS_GCE).await;
    cluster.patch(WEB, saying("loging: true"));
    cluster.shows(WEB, "InvalidService").await;
    let ours =
        cluster.parts::<Firewall>(WEB).into_iter().find(|rule| rule.link.name().as_str().contains("-fw-"));
    cluster.cloud.remove(&ours.unwrap().link).unwrap();
    assert!(!cluster.answers(vip, 80));
    google.put_firewalls_back();
    pass(660).await;
    assert!(cluster.answers(vip, 80));
}
