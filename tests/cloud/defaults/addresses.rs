//! No IP changes, or goes to another entry, unasked.

use super::*;

fn delete_rule_and_address_by_hand(user: &User) {
    for kind in [Kind::ForwardingRule, Kind::Address] {
        user.cloud.remove(&sample::link(kind, "orders")).unwrap();
    }
}

#[tokio::test]
async fn the_ip_that_only_our_firewall_rule_still_names_is_taken_again() {
    let user = User::new();
    let ip = user.apply("ports: [80], ip: 10.128.0.50").await;
    delete_rule_and_address_by_hand(&user);
    assert!(matches!(user.refused("ports: [80], ip: 10.128.0.51").await, Error::ReplaceNeeded { .. }));
    assert_eq!(user.apply("ports: [80]").await, ip);
}

#[tokio::test]
async fn it_is_refused_where_that_ip_cannot_be_had() {
    let user = User::new();
    user.apply("ports: [80], ip: 10.128.0.50").await;
    delete_rule_and_address_by_hand(&user);
    user.cloud.add(sample::vm("squatter", Some("10.128.0.50"))).unwrap();
    assert!(matches!(user.refused("ports: [80]").await, Error::Address(_)));

    let user = User::new();
    add_prod_subnet(&user.cloud);
    let ip = user.apply("ports: [80], subnet: prod").await;
    delete_rule_and_address_by_hand(&user);
    assert!(matches!(user.refused("ports: [80]").await, Error::ReplaceNeeded { ips, .. } if ips == [ip]));
    assert_eq!(user.apply("ports: [80], subnet: prod").await, ip);
}

#[tokio::test]
async fn a_retained_ip_is_not_given_up_until_the_key_is_off() {
    for edit in ["ip: 10.128.0.51", "ipFamilies: IPv6", "address: vip"] {
        let user = User::new();
        add_shared_address(&user.cloud, "vip", "10.128.0.60");
        let old = user.apply("ports: [80], retainAddress: true").await;
        let replacing = user.provisioner().replace(true).build();
        let retained = entry(&format!("ports: [80], retainAddress: true, {edit}"));
        let result = without_writes(&user.cloud, replacing.ensure(&retained)).await;
        assert!(matches!(&result, Err(Error::Retained { ips, .. }) if *ips == [old]), "{result:?}");
        replacing.ensure(&entry(&format!("ports: [80], {edit}"))).await.unwrap();
        assert_eq!(user.cloud.holders(old), []);
    }
}

#[tokio::test]
async fn no_entry_takes_the_ip_that_a_failing_one_names() {
    for pool in ["", "ipFrom: 10.128.6.1-10.128.6.2, "] {
        let picked = User::new().apply(&format!("{pool}ports: [80]")).await;
        let user = User::new();
        let failing =
            format!("name: mail, ip: {picked}, ports: [25], backends: {{groups: [us-central1-a/gone]}}");
        let specs = [entry(&format!("{pool}ports: [80]")), entry(&failing)];
        let results = user.provisioner().build().ensure_all(&specs).await;
        assert!(matches!(&results[..], [Ok(_), Err(Error::Missing { .. })]), "{results:?}");
        assert_eq!(user.apply(&format!("name: mail, ip: {picked}, ports: [25]")).await, picked);
    }
}

#[tokio::test]
async fn a_renamed_entry_with_a_fixed_ip_is_told_its_present_name() {
    let (user, keys) = (User::new(), "ip: 10.128.0.50, ports: [25]");
    user.apply(&format!("name: mail, {keys}")).await;
    for (name, present) in [("post", "mail"), ("smtp", "post")] {
        let error = user.refused(&format!("name: {name}, {keys}")).await;
        assert!(
            matches!(&error, Error::IpOfAnother { balancer, .. } if balancer.as_str() == present),
            "{error}"
        );
        user.apply(&format!("name: {name}, movedFrom: {present}, {keys}")).await;
    }
}
