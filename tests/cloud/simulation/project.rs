//! The cloud that a seed starts with.

use std::sync::LazyLock;

use lbaddr::compute::{Allowed, Kind};
use lbaddr_fakes::{FakeCloud, Quirk::*, sample};
use rand::{RngExt, rngs::StdRng};

use super::world::User;
use crate::{support::*, wish_traffic::TAGGED_CLIENT};

/// The user's addresses, which any balancer may serve on.
pub(super) const USERS_ADDRESSES: [&str; 2] = ["vip-shared", "vip-plain"];

pub(super) const NAT_SUBNET: &str = "psc";

static START: LazyLock<FakeCloud> = LazyLock::new(|| {
    let cloud = FakeCloud::new();
    let mut prod = sample::subnet("prod", "default", "10.10.0.0/24");
    prod.internal_ipv6_prefix = Some(parse("fd20:0:0:2::/64"));
    add_vm_in(&cloud, "prod-1", &cloud.add(prod).unwrap().link);
    add_vm_in(&cloud, "lab-1", &add_lab_network(&cloud, "10.30.0.0/24"));
    add_vm_in(&cloud, "shared-1", &add_shared_vpc(&cloud));
    add_tagged_vm(&cloud, "us-central1-a/web-1", "web");
    add_tagged_vm(&cloud, "us-central1-b/web-2", "web");
    let client = cloud.add(sample::vm("client", Some(&TAGGED_CLIENT.to_string()))).unwrap();
    cloud.set_tags(&client.link, &["client"]).unwrap();
    let workers = cloud.add(sample::instance_group("workers")).unwrap().link;
    cloud.add_to_instance_group(&workers, &sample::link(Kind::Instance, "web-1")).unwrap();
    cloud.add(sample::nat_subnet(NAT_SUBNET, "10.40.0.0/24")).unwrap();
    add_shared_address(&cloud, USERS_ADDRESSES[0], "10.128.0.60");
    add_users_address(&cloud, USERS_ADDRESSES[1], "10.128.0.61");
    cloud
});

/// Returns it with a line for the story.
pub(super) fn draw(rng: &mut StdRng, user: User) -> (FakeCloud, String) {
    let cloud = START.fork();
    let is_open = rng.random_bool(if user == User::Novice { 0.5 } else { 0.15 });
    if is_open {
        let mut open = sample::firewall("users-open");
        (open.allowed, open.source_ranges) =
            (vec![Allowed::new("all", Vec::new())], vec![parse("0.0.0.0/0")]);
        cloud.add(open).unwrap();
    }
    cloud.set_operation_delay(SECOND);
    let page_size = if rng.random_bool(0.2) { 2 } else { 500 };
    cloud.set_page_size(page_size);
    let mut quirks = vec![
        KeepLabelsOnInsert,
        InUseInOperation,
        StrictIpv6Forms,
        StandardTierByDefault,
        HideUnfinished,
        IgnoreFilters,
        LaggingListings,
    ];
    quirks.retain(|_| rng.random_bool(0.3));
    quirks.iter().for_each(|quirk| cloud.set_quirk(*quirk, true));
    (cloud, format!("{user:?}, {quirks:?}, pages of {page_size}, the user's firewall admits all: {is_open}"))
}
