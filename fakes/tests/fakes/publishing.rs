//! Service attachments, and the endpoints that connect to them.

use lbaddr::compute::{
    AcceptedConsumer, ComputeService, ConnectionPreference,
    ConnectionStatus::{self, *},
    ErrorKind, IpProtocol, Kind, Link, Resource, ServiceAttachment, Update,
};
use lbaddr_fakes::{Connection, FakeCloud, Hop, Metric, Source, sample};
use serde_json::json;

use crate::{
    support::{REGION, Rest, fails, ip, refuses},
    trace::{VIP, balancer, set_firewall},
};

fn link() -> Link {
    sample::link(Kind::ServiceAttachment, "web")
}

fn attachment(name: &str, subnet: &str) -> ServiceAttachment {
    sample::service_attachment(name, &sample::link(Kind::ForwardingRule, "web"), subnet)
}

/// The NAT subnet has four usable IPs.
fn published() -> FakeCloud {
    let cloud = balancer();
    cloud.add(sample::nat_subnet("nat", "10.9.0.0/29")).unwrap();
    cloud.add(attachment("web", "nat")).unwrap();
    cloud
}

fn update(cloud: &FakeCloud, change: impl FnOnce(&mut ServiceAttachment)) -> Update {
    let found: ServiceAttachment = cloud.find(&link()).unwrap();
    let mut wanted = found.clone();
    change(&mut wanted);
    Update::patch_service_attachment(&found, &wanted)
}

fn set_lists(cloud: &FakeCloud, accept: &[(&str, u32)], reject: &[&str], reconcile: bool) {
    let update = update(cloud, |wanted| {
        wanted.connection_preference = Some(ConnectionPreference::AcceptManual);
        wanted.consumer_accept_lists =
            accept.iter().map(|(who, limit)| AcceptedConsumer::new(who.parse().unwrap(), *limit)).collect();
        wanted.consumer_reject_lists = reject.iter().map(|who| who.parse().unwrap()).collect();
        wanted.reconcile_connections = reconcile;
    });
    cloud.edit(&link(), &update).unwrap();
}

fn connect(cloud: &FakeCloud, project: &str) -> Link {
    cloud.connect(&link(), &sample::consumer_network(project)).unwrap()
}

fn statuses<const N: usize>(cloud: &FakeCloud, endpoints: &[Link; N]) -> [ConnectionStatus; N] {
    endpoints.each_ref().map(|endpoint| cloud.connection_status(endpoint))
}

#[tokio::test]
async fn an_attachment_is_refused_for_the_field_that_is_wrong() {
    let rest = Rest::serving(balancer()).await;
    let mut udp = sample::forwarding_rule("dns", "web", None);
    udp.protocol = Some(IpProtocol::Udp);
    let udp = rest.cloud.add(udp).unwrap().link;
    let nat = rest.cloud.add(sample::nat_subnet("nat", "10.9.0.0/24")).unwrap().link;
    let network = sample::consumer_network("partner");
    let valid = json!({
        "name": "web",
        "targetService": sample::link(Kind::ForwardingRule, "web"),
        "natSubnets": [nat],
        "connectionPreference": "ACCEPT_MANUAL",
        "consumerAcceptLists": [{ "projectIdOrNum": "partner", "connectionLimit": 1 }],
        "enableProxyProtocol": true,
        "domainNames": ["example.com."],
    });
    let changes = [
        ("connectionPreference", json!({ "connectionPreference": "ACCEPT_AUTOMATIC" })),
        ("consumerAcceptLists", json!({ "consumerRejectLists": [network] })),
        ("consumerRejectLists", json!({ "consumerRejectLists": ["Not A Project"] })),
        (
            "projectIdOrNum",
            json!({ "consumerAcceptLists": [{ "projectIdOrNum": "a", "networkUrl": network }] }),
        ),
        ("networkUrl", json!({ "consumerAcceptLists": [{ "networkUrl": "partner" }] })),
        ("enableProxyProtocol", json!({ "targetService": udp })),
        ("domainNames", json!({ "domainNames": ["example.com"] })),
        ("domainNames", json!({ "domainNames": ["example.com.", "example.org."] })),
        ("natSubnets", json!({ "natSubnets": [] })),
        ("natSubnets", json!({ "natSubnets": [nat, nat] })),
    ];
    refuses(&rest, &format!("POST {REGION}/serviceAttachments"), valid, &changes).await;

    let cloud = &rest.cloud;
    let new_domain = update(cloud, |wanted| wanted.domain_names.clear());
    fails(cloud.edit(&link(), &new_domain), ErrorKind::Invalid, "domainNames");
    fails(cloud.add(attachment("second", "nat")), ErrorKind::InUse, "serviceAttachments/web");
    cloud.add(sample::nat_subnet("more", "10.9.1.0/24")).unwrap();
    cloud.set_quota(&cloud.region(), Metric::ServiceAttachments, 1);
    assert!(cloud.add(attachment("second", "more")).unwrap_err().to_string().contains("SERVICE_ATTACHMENTS"));
}

#[tokio::test]
async fn the_client_empties_a_list_by_id_and_on_condition_of_the_fingerprint() {
    let rest = Rest::serving(published()).await;
    let (cloud, client) = (&rest.cloud, rest.emulator.client().unwrap());
    set_lists(cloud, &[("partner", 2)], &["rival"], true);
    connect(cloud, "partner");
    let Resource::ServiceAttachment(found) = client.get(&link()).await.unwrap() else { panic!() };
    assert_eq!(found.consumers().count(), 1);

    let open = update(cloud, |wanted| {
        wanted.connection_preference = Some(ConnectionPreference::AcceptAutomatic);
        wanted.consumer_accept_lists.clear();
        wanted.consumer_reject_lists.clear();
    });
    client.update_by_id(&link(), found.id.unwrap(), &open).await.unwrap();
    let now: ServiceAttachment = cloud.find(&link()).unwrap();
    assert_eq!((now.consumer_accept_lists, now.consumer_reject_lists), (vec![], vec![]));
    assert_eq!(now.connected_endpoints, found.connected_endpoints);
    assert!(client.update(&link(), &open).await.unwrap_err().to_string().contains("fingerprint"));
    client.delete_by_id(&link(), found.id.unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_rule_with_a_target_is_an_endpoint_for_as_long_as_it_exists() {
    let rest = Rest::serving(published()).await;
    let (cloud, insert) = (&rest.cloud, format!("POST {REGION}/forwardingRules"));
    cloud.add(sample::internal_address("guest", None)).unwrap();
    let valid = json!({ "name": "guest", "target": link(), "IPAddress": "guest", "network": "global/networks/default" });
    assert_eq!(rest.outcome(&insert, valid.clone()).await, "sync 400 invalid");

    cloud.set_consumer_rules(true);
    let changes = [
        ("loadBalancingScheme", json!({ "loadBalancingScheme": "INTERNAL" })),
        ("ports", json!({ "ports": ["80"] })),
        ("IPAddress", json!({ "IPAddress": null })),
        ("network", json!({ "network": null })),
        ("target", json!({ "target": sample::link(Kind::ForwardingRule, "web") })),
    ];
    refuses(&rest, &insert, valid, &changes).await;
    let endpoint = sample::link(Kind::ForwardingRule, "guest");
    assert_eq!(cloud.connection_status(&endpoint), Accepted);
    cloud.remove(&endpoint).unwrap();
    assert_eq!(cloud.find::<ServiceAttachment>(&link()).unwrap().connected_endpoints, []);
}

#[test]
fn a_change_of_the_lists_cuts_an_endpoint_only_with_reconciliation() {
    let cloud = published();
    set_lists(&cloud, &[("partner", 1)], &["rival"], false);
    let endpoints = ["partner", "partner", "rival", "stranger"].map(|project| connect(&cloud, project));
    assert_eq!(statuses(&cloud, &endpoints), [Accepted, Pending, Rejected, Pending]);
    set_lists(&cloud, &[("partner", 2)], &[], false);
    assert_eq!(statuses(&cloud, &endpoints), [Accepted, Accepted, Rejected, Pending]);
    set_lists(&cloud, &[("partner", 1), ("rival", 1)], &[], true);
    assert_eq!(statuses(&cloud, &endpoints), [Accepted, Accepted, Accepted, Pending]);
    set_lists(&cloud, &[], &["rival"], false);
    assert_eq!(statuses(&cloud, &endpoints), [Accepted, Accepted, Accepted, Pending]);
    set_lists(&cloud, &[], &["rival"], true);
    assert_eq!(statuses(&cloud, &endpoints), [Pending, Pending, Rejected, Pending]);
}

#[test]
fn an_endpoint_waits_for_a_nat_ip_and_does_not_outlive_its_attachment() {
    let cloud = published();
    let [first, _, _, _, fifth, sixth] = ["partner"; 6].map(|project| connect(&cloud, project));
    let late = [fifth, sixth];
    assert_eq!(statuses(&cloud, &late), [NeedsAttention, NeedsAttention]);
    cloud.disconnect(&first).unwrap();
    assert_eq!(statuses(&cloud, &late), [Accepted, NeedsAttention]);
    let more = cloud.add(sample::nat_subnet("more", "10.9.1.0/29")).unwrap().link;
    cloud.edit(&link(), &update(&cloud, |wanted| wanted.nat_subnets.push(more))).unwrap();
    assert_eq!(statuses(&cloud, &late), [Accepted, Accepted]);

    let without_first = update(&cloud, |wanted| drop(wanted.nat_subnets.remove(0)));
    fails(cloud.edit(&link(), &without_first), ErrorKind::InUse, "subnetworks/nat");

    cloud.remove(&link()).unwrap();
    cloud.add(attachment("web", "nat")).unwrap();
    assert_eq!(statuses(&cloud, &late), [Closed, Closed]);
}

#[test]
fn a_consumer_arrives_from_the_nat_range_at_the_ports_of_the_published_rule() {
    let cloud = published();
    let mut further = sample::forwarding_rule("further", "web", Some(VIP));
    further.ports = vec![443.into()];
    cloud.add(further).unwrap();
    let endpoint = connect(&cloud, "partner");
    let stop = |port| cloud.trace(&Connection::tcp(Source::Consumer(endpoint.clone()), ip(VIP), port)).stop();
    assert_eq!((stop(80), stop(443)), (None, Some(Hop::Rule)));

    set_firewall(&cloud, "web", |rule| rule.source_ranges = vec!["10.128.0.0/20".parse().unwrap()]);
    assert_eq!(stop(80), Some(Hop::Firewall));
    set_firewall(&cloud, "web", |rule| rule.source_ranges = vec!["10.9.0.0/29".parse().unwrap()]);
    assert_eq!(stop(80), None);
    set_lists(&cloud, &[], &[], true);
    assert_eq!(stop(80), Some(Hop::Consumer));
}
