//! An import writes `publish` and `routes` where applying them changes no traffic, and otherwise says what stays the user's.

use lbaddr::{
    audit::Selection,
    compute::{ConnectionStatus, Firewall, Kind, Link, NextHop, Route, ServiceAttachment, Update},
};
use lbaddr_fakes::{Connection, FakeCloud, Source, sample};
use serde_json::{Value, json};

use super::{
    adoption::{apply_json, import, imported},
    own_referrers::{WITH_BOTH, connect, prepared},
    sweep,
};
use crate::{audit_support::*, diagnosis_support::*, support::*, wish::provisioner};

const HOP: &str = "10.128.0.91";

/// The load balancer of [`add_legacy`], published to `partner` by an attachment that also has these fields.
pub(super) fn published_legacy(fields: Value) -> FakeCloud {
    let cloud = prepared();
    add_legacy(&cloud);
    let mut body = json!({
        "name": "shop",
        "targetService": sample::link(Kind::ForwardingRule, "legacy"),
        "natSubnets": [sample::subnet_link("nat")],
        "connectionPreference": "ACCEPT_MANUAL",
        "consumerAcceptLists": [{"projectIdOrNum": "partner", "connectionLimit": 3}],
    });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    cloud.write_json("POST", "projects/demo/regions/us-central1/serviceAttachments", &body).unwrap();
    cloud
}

/// The same load balancer on an IP of its own, with a route to it.
fn routed_legacy(global_access: bool, tags: &[&str]) -> FakeCloud {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let mut rule = sample::forwarding_rule("legacy", "legacy", Some(HOP));
    rule.allow_global_access = global_access;
    cloud.remove(&rule.link).unwrap();
    cloud.add(rule).unwrap();
    for name in ["legacy-clients", "legacy-probes"] {
        edit_firewall(&cloud, &sample::link(Kind::Firewall, name), |rule| {
            rule.destination_ranges = vec![ip(HOP).into()]
        });
    }
    let mut route = sample::route("egress", NextHop::Ip(ip(HOP)));
    (route.priority, route.tags) = (Some(900), tags.iter().map(|tag| tag.to_string()).collect());
    cloud.add(route).unwrap();
    cloud
}

async fn notes(cloud: &FakeCloud) -> String {
    import(cloud).await.entries[0].notes.join("\n")
}

#[tokio::test(start_paused = true)]
async fn an_attachment_is_adopted_in_place_and_its_consumer_stays_served() {
    let fields = json!({"consumerRejectLists": ["rival"], "enableProxyProtocol": true, "domainNames": ["example.com."]});
    let cloud = published_legacy(fields);
    let sources = ["10.128.0.0/20", "10.200.0.0/24"].map(parse).into();
    edit_firewall(&cloud, &sample::link(Kind::Firewall, "legacy-clients"), |rule| {
        rule.source_ranges = sources
    });
    let connection = Connection::tcp(Source::Consumer(connect(&cloud, "partner")), ip(LEGACY_IP), 80);
    cloud.after_change(move |cloud, change| assert!(cloud.trace(&connection).is_served(), "{change:?}"));

    let (entry, link) = (imported(&cloud).await, sample::link(Kind::ServiceAttachment, "shop"));
    let publish = json!({"natSubnets": ["nat"], "accept": [{"project": "partner", "limit": 3}], "reject": ["rival"],
        "proxyProtocol": true, "domain": "example.com."});
    assert_eq!((&entry["publish"], &entry["sourceRanges"]), (&publish, &json!(["10.128.0.0/20"])));
    assert!(import(&cloud).await.taken.contains(&link));
    apply_json(&cloud, &entry).await;
    without_writes(&cloud, apply_json(&cloud, &entry)).await;
    assert!(diagnose(&cloud, &about("legacy")).await.summary.balancer.parts.contains(&link));
    assert_eq!(audit(&cloud).await.findings, []);
}

#[tokio::test(start_paused = true)]
async fn an_attachment_that_an_entry_would_hurt_or_cannot_say_stays_the_users() {
    let off_the_list = published_legacy(json!({}));
    let endpoint = connect(&off_the_list, "partner");
    let found: ServiceAttachment = off_the_list.all().remove(0);
    let mut wanted = found.clone();
    wanted.consumer_accept_lists.clear();
    off_the_list.edit(&found.link, &Update::patch_service_attachment(&found, &wanted)).unwrap();

    let two_rules = published_legacy(json!({}));
    let mut further = sample::forwarding_rule("further", "legacy", Some(LEGACY_IP));
    further.ports = vec![443.into()];
    two_rules.add(further).unwrap();

    let two_attachments = published_legacy(json!({}));
    two_attachments.add(sample::nat_subnet("more", "10.201.0.0/24")).unwrap();
    two_attachments.add(sample::service_attachment("second", found.target().unwrap(), "more")).unwrap();

    for (cloud, reason) in [
        (&off_the_list, "would disconnect"),
        (&two_rules, "only one forwarding rule"),
        (&two_attachments, "only one attachment"),
        (&published_legacy(json!({"name": "k8s1-sa-shop"})), "GKE's controller"),
    ] {
        let (entry, before) = (imported(cloud).await, cloud.all::<ServiceAttachment>());
        let notes = notes(cloud).await;
        assert!(
            entry["publish"].is_null() && notes.contains("stays yours") && notes.contains(reason),
            "{notes}"
        );
        apply_json(cloud, &entry).await;
        assert_eq!(cloud.all::<ServiceAttachment>(), before);
    }
    assert_eq!(off_the_list.connection_status(&endpoint), ConnectionStatus::Accepted);
}

#[tokio::test(start_paused = true)]
async fn a_route_is_adopted_as_it_is_and_opens_no_firewall() {
    for (global_access, tags) in [(true, &[][..]), (false, &["inside"])] {
        let cloud = routed_legacy(global_access, tags);
        let (entry, before) = (imported(&cloud).await, (cloud.all::<Route>(), cloud.all::<Firewall>()));
        assert_eq!(
            (&entry["routes"][0]["to"], &entry["routes"][0]["priority"]),
            (&json!("192.168.0.0/16"), &json!(900))
        );
        assert_eq!(
            (&entry["manageFirewall"], &entry["globalAccess"]),
            (&json!(false), &json!(global_access))
        );
        apply_json(&cloud, &entry).await;
        without_writes(&cloud, apply_json(&cloud, &entry)).await;
        assert_eq!((cloud.all::<Route>(), cloud.all::<Firewall>()), before);
        assert_eq!(audit(&cloud).await.findings.iter().filter(|finding| finding.needs_action).count(), 0);

        let mut unprotected = entry.clone();
        unprotected["protect"] = false.into();
        apply_json(&cloud, &unprotected).await;
        sweep(&cloud).await.unwrap();
        assert_eq!(cloud.all::<Route>(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_no_entry_can_have_stays_the_users() {
    let dropped = FakeCloud::new();
    add_legacy(&dropped);
    dropped.add(sample::route("egress", NextHop::Ip(ip(LEGACY_IP)))).unwrap();
    for (cloud, reason) in [(dropped, "shared address"), (routed_legacy(false, &[]), "globalAccess")] {
        let (entry, notes) = (imported(&cloud).await, notes(&cloud).await);
        assert!(entry["routes"].is_null() && entry["manageFirewall"].is_null(), "{entry}");
        assert!(notes.contains("route egress stays yours") && notes.contains(reason), "{notes}");
        apply_json(&cloud, &entry).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_balancer_comes_back_with_both_and_leaves_nothing_behind() {
    let cloud = prepared();
    let empty = links(&cloud);
    let spec = apply_keys(&cloud, "former", WITH_BOTH).await;
    provisioner(&cloud).owner(parse("former")).build().abandon(spec.id()).await.unwrap();
    assert_eq!(audit(&cloud).await.findings, []);
    let whole = links(&cloud);
    let not_taken = &(&whole - &empty) - &import(&cloud).await.taken;
    assert_eq!(Vec::from_iter(not_taken.iter().map(Link::kind)), [&Kind::Address, &Kind::EndpointGroup]);
    let mut entry = imported(&cloud).await;
    for key in ["publish", "routes", "sourceRanges", "targetTags", "manageFirewall"] {
        assert_eq!(entry[key], json!(spec)[key], "{key}");
    }
    entry["protect"] = false.into();
    apply_json(&cloud, &entry).await;
    assert_eq!(links(&cloud), whole);
    assert_eq!(audit(&cloud).await.findings, []);
    assert_eq!(sweeper(&cloud, "former").plan(&Selection::All).await.unwrap().planned().count(), 0);
    sweep(&cloud).await.unwrap();
    // An abandoned address is the user's.
    assert_eq!(&links(&cloud) - &empty, [sample::link(Kind::Address, "web")].into());
}
