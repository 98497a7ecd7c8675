//! Another owner's balancer or address is used only with that owner's consent.

use lbaddr::{
    compute::HealthCheck,
    ilb::{Backends, Port},
};

use super::*;

#[tokio::test]
async fn another_owners_balancer_moves_only_once_it_is_given() {
    for name in ["orders", "shop"] {
        let giver = User::new();
        let (taker, keys) =
            (giver.colleague("platform"), format!("name: {name}, movedFrom: orders, ports: [80]"));
        let ip = giver.apply("ports: [80]").await;
        giver.apply("ports: [80], movedTo: platform").await;
        giver.must_keep_answering(ip, "80");
        for offer in ["", ", movedTo: someone-else"] {
            giver.apply(&format!("ports: [80]{offer}")).await;
            assert!(matches!(taker.refused(&keys).await, Error::NotGiven { .. }));
        }
        giver.apply("ports: [80], movedTo: platform").await;
        assert_eq!(taker.apply(&keys).await, ip);

        let applied = without_writes(&giver.cloud, giver.try_apply("ports: [80], movedTo: platform")).await;
        assert_eq!(applied.unwrap().ips, [ip; 0]);
        let back = giver.refused(&format!("movedFrom: {name}, ports: [80]")).await;
        assert!(matches!(back, Error::NotGiven { .. }), "{back}");
    }
}

#[tokio::test]
async fn an_entry_that_gives_to_its_own_owner_is_bad_input() {
    let error = User::new().refused("ports: [80], movedTo: payments").await;
    assert!(matches!(error, Error::Invalid { field: "movedTo", .. }), "{error}");
}

#[tokio::test]
async fn another_owners_address_is_joined_only_while_it_is_shared_and_guests_stay() {
    for key in ["address: orders", "ip: 10.128.0.50"] {
        let host = User::new();
        let (guest, keys) = (host.colleague("platform"), format!("name: guest, {key}, ports: [443]"));
        let ip = host.apply("ports: [80], ip: 10.128.0.50, shareWith: [someone-else]").await;
        let error = guest.refused(&keys).await;
        let is_taken = matches!(error, Error::Address(lbaddr::address::Error::Taken { .. }));
        assert!(matches!(error, Error::NotShared { .. }) || is_taken && key.starts_with("ip"), "{error}");

        host.apply("ports: [80], shareWith: [platform]").await;
        assert_eq!(guest.apply(&keys).await, ip);
        host.apply("ports: [80]").await;
        guest.apply(&keys.replace("[443]", "[443, 444]")).await;
        guest.refused(&format!("name: second, {key}, ports: [8443]")).await;
    }
}

#[tokio::test]
async fn sharing_holds_for_a_retained_address() {
    let host = User::new();
    let ip = host.apply("ports: [80], retainAddress: true, shareWith: [platform]").await;
    host.delete("orders").await.unwrap();
    let keys = "name: guest, address: orders, ports: [443]";
    assert!(matches!(host.colleague("other").refused(keys).await, Error::NotShared { .. }));
    assert_eq!(host.colleague("platform").apply(keys).await, ip);
}

#[tokio::test]
async fn another_owners_hold_is_not_joined_unasked_but_ones_own_is() {
    let user = User::new();
    manager(&user.cloud, "vip").owner(parse("platform")).shared(true).build().unwrap().hold().await.unwrap();
    assert!(matches!(user.refused("address: vip, ports: [80]").await, Error::NotShared { .. }));
    user.colleague("platform").apply("address: vip, ports: [80]").await;
}

#[tokio::test]
async fn an_address_that_has_changed_hands_is_its_new_owners() {
    let giver = User::new();
    let taker = giver.colleague("platform");
    giver.apply("ports: [80], ip: 10.128.0.50").await;
    giver.apply("ports: [80], movedTo: platform").await;
    taker.apply("name: shop, movedFrom: orders, ports: [80]").await;
    let keys = "name: guest, address: orders, ports: [443]";
    assert!(matches!(giver.refused(keys).await, Error::NotShared { .. }));
    taker.apply(keys).await;
}

#[tokio::test]
async fn the_record_says_what_made_it_and_gets_no_write_for_that_alone() {
    let user = User::new();
    let check = || user.cloud.all::<HealthCheck>().remove(0);
    let vms = Backends::instances([parse("us-central1-a/vm-1"), parse("us-central1-b/vm-2")]);
    let built = Spec::builder(parse::<ResourceName>("orders"), [Port::tcp(80)], vms).build().unwrap();
    user.provisioner().build().ensure(&built).await.unwrap();
    user.apply("ports: [80], healthCheck: {interval: 9s}").await;
    user.apply("ports: [80]").await;
    let recorded = r#","lbaddr/made-by":"program""#;
    assert!(check().description.contains(recorded), "{}", check().description);

    let released = serde_json::json!({"description": check().description.replace(recorded, "")});
    user.cloud.write_json("PATCH", &check().link.to_string(), &released).unwrap();
    without_writes(&user.cloud, user.apply("ports: [80]")).await;
    user.apply("name: shop, movedFrom: orders, ports: [80]").await;
    assert!(check().description.contains(r#""lbaddr/made-by":"file""#), "{}", check().description);
}
