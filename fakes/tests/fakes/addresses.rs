//! The rules of addresses and IPs, beyond the conformance suite.

use lbaddr::compute::{
    Address, AddressService, AddressStatus, ErrorKind::*, ForwardingRule, IpFamily, Kind, Labels,
    NetworkTier, Purpose, Scheme, User,
};
use lbaddr_fakes::{FakeCloud, Quirk, sample};

use crate::support::{fails, in_project, ip};

fn shared(name: &str, ip: &str) -> Address {
    let mut address = sample::internal_address(name, Some(ip));
    address.purpose = Some(Purpose::SharedLoadBalancerVip);
    address
}

#[test]
fn a_subnet_hands_out_all_but_four_ips_and_a_freed_one_last() {
    let cloud = FakeCloud::new();
    cloud.add(sample::subnet("tiny", "default", "10.9.0.0/29")).unwrap();
    let reserve = |name: &str, ip| {
        let mut address = sample::internal_address(name, ip);
        address.subnetwork = Some(sample::subnet_link("tiny"));
        cloud.add(address).map(|address| address.ip.unwrap().to_string())
    };
    for unusable in ["10.9.0.0", "10.9.0.1", "10.9.0.6", "10.9.0.7"] {
        fails(reserve("edge", Some(unusable)), Invalid, "reserved by the subnetwork");
    }
    assert_eq!(reserve("a", None).unwrap(), "10.9.0.2");
    cloud.remove(&sample::link(Kind::Address, "a")).unwrap();
    let picked = ["b", "c", "d", "e"].map(|name| reserve(name, None).unwrap());
    assert_eq!(picked, ["10.9.0.3", "10.9.0.4", "10.9.0.5", "10.9.0.2"]);
    fails(reserve("f", None), SubnetFull, "subnetworks/tiny");
}

#[test]
fn an_ip_is_unique_in_its_network_and_no_further() {
    let cloud = FakeCloud::new();
    cloud.add(sample::network("other")).unwrap();
    cloud.add(sample::subnet("other", "other", "10.128.0.0/20")).unwrap();
    fails(cloud.add(sample::subnet("inside", "other", "10.128.1.0/24")), Invalid, "overlaps");

    let mut twin = sample::internal_address("twin", Some("10.128.0.2"));
    twin.subnetwork = Some(sample::subnet_link("other"));
    assert_eq!(cloud.add(twin).unwrap().users, [], "vm-1 has that IP in another network");
    assert_eq!(cloud.holders(ip("10.128.0.2")).len(), 2);
    fails(cloud.remove(&sample::subnet_link("other")), InUse, "addresses/twin");
}

#[test]
fn reserving_a_vms_ip_promotes_it_but_not_from_another_project() {
    let cloud = FakeCloud::new();
    let mut address = sample::internal_address("taken", Some("10.128.0.2"));
    let vm = sample::link(Kind::Instance, "vm-1");
    assert_eq!(cloud.add(address.clone()).unwrap().users, [User::Resource(vm.clone())]);
    cloud.remove(&address.link).unwrap();
    assert_eq!(cloud.holders(ip("10.128.0.2")), [vm], "the IP stays on its user");

    address.link = in_project("service", &address.link);
    fails(cloud.add(address.clone()), IpInUse, "10.128.0.2");
    address.ip = Some(ip("10.128.0.9"));
    cloud.add(address).unwrap();
    fails(cloud.add(sample::vm("host-vm", Some("10.128.0.9"))), IpInUse, "");
    fails(cloud.add_rule("host-rule", Some("10.128.0.9")), IpInUse, "");
}

#[test]
fn a_vm_can_take_an_idle_unshared_address_but_never_a_shared_one() {
    let cloud = FakeCloud::new();
    cloud.add(shared("vip", "10.128.0.14")).unwrap();
    fails(cloud.add(sample::vm("rival", Some("10.128.0.14"))), IpInUse, "");
    let plain = cloud.add(sample::internal_address("plain", Some("10.128.0.15"))).unwrap();
    cloud.add(sample::vm("rival", Some("10.128.0.15"))).unwrap();
    assert_eq!(cloud.find::<Address>(&plain.link).unwrap().status, Some(AddressStatus::InUse));
    fails(cloud.add_rule("late", Some("10.128.0.15")), IpInUse, "");
}

#[test]
fn a_shared_address_takes_ten_rules_and_a_quirk_guards_its_deletion() {
    let cloud = FakeCloud::new();
    let vip = cloud.add(shared("vip", "10.128.0.14")).unwrap().link;
    cloud.add_rule("first", Some("10.128.0.14")).unwrap();
    let on_port = |port: u16| {
        let mut rule = sample::forwarding_rule(&format!("port-{port}"), "sample", Some("10.128.0.14"));
        rule.ports = vec![port.into()];
        cloud.add(rule)
    };
    (1..10).for_each(|port| drop(on_port(port).unwrap()));
    fails(on_port(10), IpInUse, "");
    assert_eq!(cloud.find::<Address>(&vip).unwrap().users.len(), 10);

    cloud.set_quirk(Quirk::RefuseDeleteInUse, true);
    fails(cloud.remove(&vip), InUse, "forwardingRules/first");
    cloud.set_quirk(Quirk::RefuseDeleteInUse, false);
    cloud.remove(&vip).unwrap();
    assert_eq!(cloud.holders(ip("10.128.0.14")).len(), 10);
}

#[tokio::test]
async fn ipv6_is_a_96_of_the_subnet_and_promotion_has_its_own_form() {
    let cloud = FakeCloud::new();
    let insert = async |address: &Address| cloud.insert_address(address).await;
    insert(&sample::internal_address("first", Some("fd20:0:0:1:0:5::"))).await.unwrap();
    fails(insert(&sample::internal_address("odd", Some("fd20:0:0:1:0:6:0:1"))).await, Invalid, "/96");
    fails(insert(&sample::internal_address("far", Some("fd20:0:0:2::"))).await, Invalid, "outside");
    for reserved in ["fd20:0:0:1::", "fd20:0:0:1:ffff:ffff::"] {
        fails(insert(&sample::internal_address("edge", Some(reserved))).await, Invalid, "reserved");
    }
    fails(insert(&shared("shared", "fd20:0:0:1:0:9::")).await, Invalid, "Only an IPv4");
    let twin = sample::internal_address("twin", Some("fd20:0:0:1:0:5::"));
    fails(insert(&twin).await, IpInUse, "");
    cloud.set_quirk(Quirk::Ipv6ConflictIs412, true);
    fails(insert(&twin).await, ConditionNotMet, "");

    cloud.set_quirk(Quirk::StrictIpv6Forms, true);
    cloud.add_rule("web", Some("fd20:0:0:1:0:b::")).unwrap();
    let mut promoted = sample::internal_address("web", Some("fd20:0:0:1:0:b::"));
    fails(insert(&promoted).await, Invalid, "ipVersion");
    (promoted.ip_version, promoted.prefix_length) = (None, Some(96));
    insert(&promoted).await.unwrap();
    assert_eq!(cloud.find::<Address>(&promoted.link).unwrap().users.len(), 1);
    (promoted.link, promoted.ip) = (twin.link, Some(ip("fd20:0:0:1:0:c::")));
    fails(insert(&promoted).await, Invalid, "ipVersion");
}

fn external_rule(cloud: &FakeCloud) -> ForwardingRule {
    cloud.add(sample::health_check("outer")).unwrap();
    let mut service = sample::backend_service("outer", "outer");
    service.load_balancing_scheme = Some(Scheme::External);
    cloud.add(service).unwrap();
    let mut rule = sample::forwarding_rule("outer", "outer", None);
    (rule.load_balancing_scheme, rule.subnetwork) = (Some(Scheme::External), None);
    rule
}

#[tokio::test]
async fn an_external_ip_cannot_be_chosen_only_promoted() {
    let cloud = FakeCloud::new();
    let mut address = sample::external_address("public", Some("1.1.1.1"));
    fails(cloud.insert_address(&address).await, Invalid, "not allocated to the project");

    let mut rule = cloud.add(external_rule(&cloud)).unwrap();
    (address.ip, rule.link) = (rule.ip, sample::link(Kind::ForwardingRule, "second"));
    fails(cloud.add(rule), Invalid, "in-use and would result in a conflict");
    cloud.insert_address(&address).await.unwrap();
    assert_eq!(cloud.find::<Address>(&address.link).unwrap().status, Some(AddressStatus::InUse));

    cloud.set_quirk(Quirk::StandardTierByDefault, true);
    let chosen = cloud.add(sample::external_address("direct", Some("1.1.1.1"))).unwrap();
    assert_eq!((chosen.ip, chosen.network_tier), (Some(ip("1.1.1.1")), Some(NetworkTier::Standard)));
}

#[tokio::test]
async fn external_ipv6_comes_from_a_subnet_that_has_it() {
    let cloud = FakeCloud::new();
    let mut subnet = sample::subnet("edge", "default", "10.9.0.0/24");
    subnet.external_ipv6_prefix = "2001:db8:0:7::/64".parse().ok();
    cloud.add(subnet).unwrap();
    let mut address = sample::external_address("public", None);
    (address.ip_version, address.subnetwork) = (Some(IpFamily::V6), Some(sample::subnet_link("default")));
    fails(cloud.insert_address(&address).await, Invalid, "ipv6EndpointType");
    address.ipv6_endpoint_type = Some("NETLB".into());
    fails(cloud.insert_address(&address).await, Invalid, "no external IPv6 range");
    address.subnetwork = Some(sample::subnet_link("edge"));
    let mut again = cloud.add(address).unwrap();
    assert_eq!(again.ip, Some(ip("2001:db8:0:7:0:1::")));
    again.link = sample::link(Kind::Address, "again");
    fails(cloud.insert_address(&again).await, ConditionNotMet, "already reserved");
}

#[tokio::test]
async fn an_insert_checks_its_labels_and_drops_them_unless_a_quirk_keeps_them() {
    for keeps in [false, true] {
        let cloud = FakeCloud::new();
        cloud.set_quirk(Quirk::KeepLabelsOnInsert, keeps);
        let mut address = sample::internal_address("orders", None);
        address.labels = Labels::from([("Team".into(), "ledger".into())]);
        fails(cloud.insert_address(&address).await, Invalid, "labels");
        address.labels = Labels::from([("team".into(), "ledger".into())]);
        cloud.insert_address(&address).await.unwrap();
        assert_eq!(cloud.find::<Address>(&address.link).unwrap().labels.len(), usize::from(keeps));
    }
}
