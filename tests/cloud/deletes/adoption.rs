//! An adoption takes only the firewall rules that its entry names, and an import names only the load balancer's own.

use lbaddr::{
    compute::{Allowed, BackendService, Firewall, ForwardingRule, Kind, Link},
    ilb::{Error, Spec},
    internal::Import,
};
use lbaddr_fakes::{Connection, FakeCloud, sample};
use serde_json::{Value, json};

use super::{OWNER, entry};
use crate::{audit_support::*, diagnosis_support::*, support::*, wish::provisioner_with_defaults};

const BY_HAND: &str = "name: orders, adopt: [legacy], ports: [80], sourceRanges: [10.0.0.0/8], \
                       backends: {groups: [us-central1-c/legacy]}";

pub(super) async fn import(cloud: &FakeCloud) -> Import {
    Import::all(cloud, &cloud.region()).await.unwrap()
}

/// The one entry that an import prints.
pub(super) async fn imported(cloud: &FakeCloud) -> Value {
    let Import { entries, skipped, .. } = import(cloud).await;
    assert_eq!(entries.len(), 1, "{skipped:?}");
    json!(entries[0].spec)
}

pub(super) async fn try_apply(cloud: &FakeCloud, spec: &Spec) -> Result<(), Error> {
    provisioner_with_defaults(cloud).owner(parse(OWNER)).build().ensure(spec).await.map(drop)
}

pub(super) async fn apply_json(cloud: &FakeCloud, entry: &Value) {
    try_apply(cloud, &Spec::parse(entry.to_string().as_bytes()).unwrap()[0]).await.unwrap();
}

fn firewall(name: &str) -> Link {
    sample::link(Kind::Firewall, name)
}

fn add_for_the_ip(cloud: &FakeCloud, name: &str, edit: impl FnOnce(&mut Firewall)) -> Firewall {
    let mut rule = sample::firewall(name);
    rule.destination_ranges = vec![parse(&format!("{LEGACY_IP}/32"))];
    edit(&mut rule);
    cloud.add(rule).unwrap()
}

fn serves(cloud: &FakeCloud, client: &str, vip: &str) -> bool {
    cloud.trace(&Connection::tcp(ip(client), ip(vip), 80)).is_served()
}

#[tokio::test(start_paused = true)]
async fn other_teams_rules_that_name_the_ip_stay() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let ping = add_for_the_ip(&cloud, "ping", |rule| rule.allowed = vec![Allowed::new("icmp", vec![])]);
    let disabled = add_for_the_ip(&cloud, "off", |rule| rule.disabled = true);
    let entry = imported(&cloud).await;
    assert_eq!(entry["adoptFirewallRules"], json!(["legacy-clients", "legacy-probes"]));
    let later = add_for_the_ip(&cloud, "later", |rule| rule.source_ranges = vec![parse("172.16.0.0/12")]);

    apply_json(&cloud, &entry).await;
    assert!(["legacy-clients", "legacy-probes"].iter().all(|name| !links(&cloud).contains(&firewall(name))));
    assert!(serves(&cloud, "10.128.0.2", LEGACY_IP));
    super::sweep(&cloud).await.unwrap();
    for rule in [ping, disabled, later] {
        assert_eq!(cloud.find(&rule.link), Some(rule));
    }
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_names_no_firewall_rule_takes_none() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let before: Vec<Firewall> = cloud.all();
    try_apply(&cloud, &entry(BY_HAND)).await.unwrap();
    super::sweep(&cloud).await.unwrap();
    assert_eq!(cloud.all::<Firewall>(), before);
}

#[tokio::test(start_paused = true)]
async fn a_named_rule_that_is_not_this_balancers_alone_is_refused() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    cloud.add(sample::firewall("wide")).unwrap();
    add_for_the_ip(&cloud, "off", |rule| rule.disabled = true);
    add_for_the_ip(&cloud, "deny", |rule| {
        (rule.allowed, rule.denied) = (vec![], vec![Allowed::new("udp", vec![])])
    });
    for (name, field) in
        [("wide", "destinationRanges"), ("off", "disabled"), ("deny", "denied"), ("gone", "exist")]
    {
        let spec = entry(&format!("{BY_HAND}, adoptFirewallRules: [{name}]"));
        let error = refused(without_writes(&cloud, try_apply(&cloud, &spec)).await, &[field]);
        assert!(
            matches!(error, Error::Unusable { resource, .. } | Error::Missing { resource, .. } if resource == firewall(name))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_network_wide_rule_is_not_copied_so_its_owner_can_revoke_a_range() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    cloud.remove(&firewall("legacy-clients")).unwrap();
    let mut wide = sample::firewall("wide");
    wide.source_ranges = vec![parse("10.128.0.0/24"), parse("10.128.9.0/24")];
    cloud.add(wide).unwrap();
    apply_json(&cloud, &imported(&cloud).await).await;
    assert!(serves(&cloud, "10.128.9.9", LEGACY_IP));

    edit_firewall(&cloud, &firewall("wide"), |rule| rule.source_ranges.truncate(1));
    assert!(serves(&cloud, "10.128.0.200", LEGACY_IP) && !serves(&cloud, "10.128.9.9", LEGACY_IP));
}

#[tokio::test(start_paused = true)]
async fn an_import_writes_what_a_default_could_move_and_that_outlasts_a_rename_and_a_port_edit() {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    for name in ["legacy-clients", "legacy-probes"] {
        edit_firewall(&cloud, &firewall(name), |rule| rule.priority = Some(500));
    }
    let mut entry = imported(&cloud).await;
    let pinned =
        ["forwarding", "healthCheck", "firewallPriority", "drainingTimeout", "ip"].map(|key| &entry[key]);
    assert_eq!(json!(pinned), json!(["additive", {"protocol": "TCP", "port": 80}, 500, "0s", [LEGACY_IP]]));
    apply_json(&cloud, &entry).await;
    entry.as_object_mut().unwrap().remove("adopt");
    (entry["name"], entry["movedFrom"]) = ("sales".into(), "legacy".into());
    apply_json(&cloud, &entry).await;
    entry["ports"] = json!([22, 80]);
    apply_json(&cloud, &entry).await;

    assert_eq!(
        cloud.all::<Firewall>().iter().map(Firewall::effective_priority).collect::<Vec<_>>(),
        [500; 2]
    );
    assert_eq!(cloud.all::<lbaddr::compute::HealthCheck>()[0].effective_port(), Some(80));
}

#[tokio::test(start_paused = true)]
async fn two_ipv4_addresses_on_one_backend_service_get_advice_that_works() {
    const SECOND_IP: &str = "10.128.0.91";
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let second: ForwardingRule =
        cloud.add(sample::forwarding_rule("second", "legacy", Some(SECOND_IP))).unwrap();
    let Import { entries, skipped, .. } = import(&cloud).await;
    assert_eq!((entries.len(), skipped.len()), (0, 2));
    for keys in [BY_HAND.to_owned(), BY_HAND.replace("[legacy]", "[legacy, second]")] {
        let error = without_writes(&cloud, try_apply(&cloud, &entry(&keys))).await.unwrap_err();
        assert_eq!(error.to_string(), skipped[0].reason);
    }
    assert!(skipped[0].reason.contains("make forwarding rule second again with the copy"), "{skipped:?}");

    add_users_address(&cloud, "second-ip", SECOND_IP);
    let mut copy: BackendService = cloud.all().remove(0);
    copy.link = sample::link(Kind::BackendService, "copy");
    cloud.add(copy).unwrap();
    cloud.remove(&second.link).unwrap();
    cloud.add(sample::forwarding_rule("second", "copy", Some(SECOND_IP))).unwrap();
    let entries = import(&cloud).await.entries;
    assert_eq!(entries.len(), 2);
    for entry in entries {
        try_apply(&cloud, &entry.spec).await.unwrap();
    }
    assert_eq!(
        inspector(&cloud).list().await.unwrap().iter().filter(|one| one.origin.service().is_some()).count(),
        2
    );
}
