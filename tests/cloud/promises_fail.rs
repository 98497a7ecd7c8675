//! Each checker, shown failing on an implementation that is wrong on purpose.

use lbaddr::compute::{Address, AddressService, ComputeService, Labels, Update};
use lbaddr_fakes::{FakeCloud, sample};

use crate::{
    promises::{Broken, Promises},
    support::*,
};

fn marked(name: &str, ip: &str) -> Address {
    let mut address = sample::internal_address(name, Some(ip));
    address.description = r#"{"kubernetes.io/service-name":"cart","lbaddr/owner":"default"}"#.into();
    address
}

async fn holding(ip: &str) -> (FakeCloud, Promises, Address) {
    let cloud = FakeCloud::new();
    let promises = Promises::watch(&cloud);
    let address = marked("cart", ip);
    cloud.insert_address(&address).await.unwrap();
    promises.reported("cart", parse(ip));
    promises.assert_kept("so far all is right");
    (cloud, promises, address)
}

#[tokio::test]
async fn deleting_the_old_ip_before_reserving_the_new_is_a_loss() {
    let (cloud, promises, old) = holding("10.128.0.20").await;
    promises.is_bare_hold("cart");
    promises.asks_for("cart", |address| address.ip == Some(ip("10.128.0.21")));
    cloud.delete_address(&old.link).await.unwrap();
    cloud.insert_address(&marked("cart", "10.128.0.21")).await.unwrap();
    assert_eq!(promises.broken(), [Broken::LostIp(ip("10.128.0.20"))]);
}

#[tokio::test]
async fn reporting_an_ip_that_nobody_asked_for_is_a_loss() {
    let (cloud, promises, _) = holding("10.128.0.20").await;
    cloud.insert_address(&marked("cart-2", "10.128.0.21")).await.unwrap();
    promises.reported("cart", ip("10.128.0.21"));
    assert_eq!(promises.broken(), [Broken::LostIp(ip("10.128.0.20"))]);
}

#[tokio::test]
async fn deleting_by_name_alone_touches_the_users_address() {
    let cloud = FakeCloud::new();
    let users = add_users_address(&cloud, "cart", "10.128.0.20");
    let promises = Promises::watch(&cloud);
    cloud.delete_address(&users.link).await.unwrap();
    assert_eq!(promises.broken(), [Broken::TouchedOthers(users.link)]);
}

#[tokio::test]
async fn an_insert_with_no_marker_and_a_forgotten_address_are_leaks() {
    let (cloud, promises, forgotten) = holding("10.128.0.20").await;
    let unmarked = sample::internal_address("other", None);
    cloud.insert_address(&unmarked).await.unwrap();
    cloud.delete_address(&unmarked.link).await.unwrap();
    promises.releases("cart");
    promises.all_released();
    assert_eq!(promises.broken(), [Broken::Unmarked(unmarked.link), Broken::Leaked(forgotten.link)]);
}

#[tokio::test]
async fn setting_what_is_already_set_is_a_needless_write() {
    let (cloud, promises, _) = holding("10.128.0.20").await;
    let held = address(&cloud, "cart").unwrap();
    let same = Update::labels(Labels::new(), held.label_fingerprint);
    promises.repeat(cloud.update(&held.link, &same)).await.unwrap();
    assert!(matches!(promises.broken()[..], [Broken::NeedlessWrite(_)]));
}

#[tokio::test]
async fn trusting_any_reservation_or_any_insert_gives_an_ip_two_holders() {
    let (cloud, promises, _) = holding("10.128.0.20").await;
    promises.reported("other", ip("10.128.0.20"));
    cloud.insert_address(&marked("third", "10.128.0.2")).await.unwrap();
    promises.reported("third", ip("10.128.0.2"));
    assert_eq!(promises.broken(), ["10.128.0.20", "10.128.0.2"].map(|text| Broken::TwoHolders(ip(text))));
}
