//! What a hold and a release do, feature by feature.

use lbaddr::{
    address::{Error, Mismatch, Ownership},
    compute::{Address, AddressType, IpFamily, Kind, NetworkTier, Purpose},
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, sample};

use crate::support::*;

mod cases_of_kubernetes_own_manager {
    use lbaddr::address::AddressManagerBuilder;

    use super::*;

    const NAME: &str = "a111111111111111";
    const WANTED: &str = "1.1.1.1";

    fn set_up() -> (FakeCloud, AddressManagerBuilder) {
        let cloud = FakeCloud::new();
        add_lab_network(&cloud, "1.1.0.0/16");
        let builder = manager(&cloud, NAME).subnet(parse("lab")).service(parse("shop/cart"));
        (cloud, builder.address_type(AddressType::Internal))
    }

    fn internal(name: &str) -> Address {
        let mut address = sample::internal_address(name, Some(WANTED));
        address.subnetwork = Some(sample::subnet_link("lab"));
        address
    }

    /// An orphan that is marked, and one that is adopted.
    fn orphans(orphan: &Address) -> [(FakeCloud, AddressManagerBuilder); 2] {
        [r#"{"kubernetes.io/service-name":"shop/cart"}"#, ""].map(|description| {
            let (cloud, builder) = set_up();
            let mut orphan = orphan.clone();
            orphan.description = description.into();
            cloud.add(orphan).unwrap();
            (cloud, builder.ip(ip(WANTED)).adopt_unmarked(description.is_empty()))
        })
    }

    async fn hold_then_release(cloud: &FakeCloud, builder: AddressManagerBuilder) -> String {
        let held = builder.clone().build().unwrap().hold().await.unwrap();
        assert_eq!(held.ownership, Ownership::Managed);
        assert_eq!(addresses(cloud), [format!("{NAME}={}", held.ip)]);
        assert_eq!(address(cloud, NAME).unwrap().address_type, Some(AddressType::Internal));
        builder.build().unwrap().release().await.unwrap();
        assert_eq!(addresses(cloud), [""; 0]);
        held.ip.to_string()
    }

    #[tokio::test]
    async fn no_ip_asked_for() {
        let (cloud, builder) = set_up();
        assert!(hold_then_release(&cloud, builder).await.starts_with("1.1."));
    }

    #[tokio::test]
    async fn an_ip_asked_for() {
        let (cloud, builder) = set_up();
        assert_eq!(hold_then_release(&cloud, builder.ip(ip(WANTED))).await, WANTED);
    }

    #[tokio::test]
    async fn an_orphan_with_that_ip_is_kept() {
        for (cloud, builder) in orphans(&internal(NAME)) {
            assert_eq!(hold_then_release(&cloud, builder).await, WANTED);
            assert_eq!(steps(&cloud).iter().map(|call| call.verb).collect::<Vec<_>>(), [Verb::Delete]);
        }
    }

    #[tokio::test]
    async fn an_external_orphan_is_replaced() {
        for (cloud, builder) in orphans(&sample::external_address(NAME, Some("1.1.0.0"))) {
            assert_eq!(hold_then_release(&cloud, builder).await, WANTED);
        }
    }

    #[tokio::test]
    async fn the_users_internal_address_is_used_and_left() {
        let (cloud, builder) = set_up();
        cloud.add(internal("mine")).unwrap();
        let manager = builder.ip(ip(WANTED)).build().unwrap();
        let held = without_writes(&cloud, manager.hold()).await.unwrap();
        assert_eq!((held.ip, held.ownership, held.name.as_str()), (ip(WANTED), Ownership::User, "mine"));
        assert_eq!(without_writes(&cloud, manager.release()).await.unwrap(), []);
    }

    #[tokio::test]
    async fn the_users_external_address_is_an_error() {
        let (cloud, builder) = set_up();
        cloud.add(sample::external_address("mine", Some(WANTED))).unwrap();
        let held = without_writes(&cloud, builder.ip(ip(WANTED)).build().unwrap().hold()).await;
        let expected = Mismatch::Type { expected: AddressType::Internal, actual: AddressType::External };
        assert_eq!(mismatch(refused(held, &["mine", "EXTERNAL", "INTERNAL"])), expected);
    }
}

fn mismatch(error: Error) -> Mismatch {
    let Error::Mismatch { mismatch, .. } = error else { panic!("{error:?}") };
    mismatch
}

#[tokio::test]
async fn every_type_family_purpose_and_tier_is_reserved_kept_and_released() {
    use {AddressType::*, IpFamily::*};
    for quirks in [false, true] {
        for (address_type, family, shared, tier) in [
            (Internal, V4, false, None),
            (Internal, V4, true, Some(NetworkTier::Premium)),
            (Internal, V6, false, None),
            (External, V4, false, Some(NetworkTier::Standard)),
            (External, V6, false, None),
        ] {
            let cloud = FakeCloud::new();
            for quirk in [Quirk::IgnoreFilters, Quirk::StrictIpv6Forms, Quirk::HideUnfinished] {
                cloud.set_quirk(quirk, quirks);
            }
            let mut public = sample::subnet("public", "default", "10.9.0.0/24");
            public.external_ipv6_prefix = Some(parse("2001:db8:0:9::/64"));
            cloud.add(public).unwrap();
            let subnet = parse(if address_type == External { "public" } else { "default" });
            let builder =
                manager(&cloud, "a").address_type(address_type.clone()).family(family).subnet(subnet);
            let manager = tier
                .clone()
                .into_iter()
                .fold(builder.shared(shared), |b, tier| b.tier(tier))
                .build()
                .unwrap();

            let held = manager.hold().await.unwrap();
            let made = address(&cloud, "a").unwrap();
            assert_eq!(
                (made.effective_type(), made.family(), made.is_shared()),
                (address_type, family, shared)
            );
            assert_eq!((made.ip, made.network_tier), (Some(held.ip), tier.or(Some(NetworkTier::Premium))));
            for again in [&manager, &plain(&cloud, "a")] {
                assert_eq!(without_writes(&cloud, again.hold()).await.unwrap(), held);
            }
            plain(&cloud, "a").release().await.unwrap();
            assert_eq!(addresses(&cloud), [""; 0]);
        }
    }
}

#[tokio::test]
async fn the_users_address_is_validated_field_by_field() {
    let cloud = FakeCloud::new();
    let prod = add_prod_subnet(&cloud);
    add_users_address(&cloud, "plain", "10.128.0.20");
    cloud.add(sample::external_address("outside", Some("203.0.113.7"))).unwrap();
    let mut in_prod = sample::internal_address("in-prod", Some("10.10.0.9"));
    in_prod.subnetwork = Some(prod.clone());
    cloud.add(in_prod).unwrap();
    let mut resolver = sample::internal_address("resolver", Some("10.128.0.21"));
    resolver.purpose = Some("DNS_RESOLVER".into());
    cloud.add(resolver).unwrap();

    let purpose = |expected, actual| Mismatch::Purpose { expected: Some(expected), actual: Some(actual) };
    let external = manager(&cloud, "a").address_type(AddressType::External);
    for (builder, expected) in [
        (
            manager(&cloud, "plain").ip(ip("10.128.0.30")),
            Mismatch::Ip { expected: ip("10.128.0.30"), actual: ip("10.128.0.20") },
        ),
        (
            manager(&cloud, "plain").family(IpFamily::V6),
            Mismatch::Family { expected: IpFamily::V6, actual: IpFamily::V4 },
        ),
        (
            external.clone().ip(ip("10.128.0.20")),
            Mismatch::Type { expected: AddressType::External, actual: AddressType::Internal },
        ),
        (
            manager(&cloud, "a").ip(ip("10.10.0.9")),
            Mismatch::Subnet { expected: sample::subnet_link("default"), actual: Some(prod) },
        ),
        (
            manager(&cloud, "a").ip(ip("10.128.0.20")).shared(true),
            purpose(Purpose::SharedLoadBalancerVip, Purpose::GceEndpoint),
        ),
        (manager(&cloud, "a").ip(ip("10.128.0.21")), purpose(Purpose::GceEndpoint, "DNS_RESOLVER".into())),
        (
            external.ip(ip("203.0.113.7")).tier(NetworkTier::Standard),
            Mismatch::Tier { expected: NetworkTier::Standard, actual: NetworkTier::Premium },
        ),
    ] {
        let held = without_writes(&cloud, builder.build().unwrap().hold()).await;
        assert_eq!(mismatch(held.unwrap_err()), expected);
    }
}

#[test]
fn a_request_that_contradicts_itself_is_refused_when_it_is_built() {
    let new = || manager(&FakeCloud::new(), "a");
    for (builder, words) in [
        (new().ip(ip("10.128.0.9")).family(IpFamily::V6), "not an IPv6"),
        (new().ip(ip("fd20:0:0:1::5")), "/96"),
        (new().family(IpFamily::V6).shared(true), "shared"),
        (new().address_type(AddressType::External).shared(true), "shared"),
        (new().address_type(AddressType::Internal).tier(NetworkTier::Standard), "tier"),
        (new().subnet(parse("regions/europe-west1/subnetworks/x")), "europe-west1"),
    ] {
        assert!(matches!(refused(builder.build(), &[words]), Error::Invalid { .. }));
    }
}

#[tokio::test]
async fn a_subnet_that_cannot_give_the_ip_is_refused_before_any_write() {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    for edge in ["10.128.0.0", "10.128.0.1", "10.128.15.254", "10.128.15.255", "fd20:0:0:2::"] {
        refused(without_writes(&cloud, asking(&cloud, "a", edge).hold()).await, &[edge, "range"]);
    }
    let v6 = manager(&cloud, "a").subnet(parse("prod")).family(IpFamily::V6).build().unwrap();
    refused(without_writes(&cloud, v6.hold()).await, &["prod", "no internal IPv6 range"]);
    let nowhere = manager(&cloud, "a").subnet(parse("nowhere")).build().unwrap();
    refused(without_writes(&cloud, nowhere.hold()).await, &["subnet nowhere"]);
    asking(&cloud, "a", "10.128.15.253").hold().await.unwrap();
}

#[tokio::test]
async fn a_replacement_keeps_what_it_does_not_mention() {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    manager(&cloud, "a").subnet(parse("prod")).shared(true).build().unwrap().hold().await.unwrap();
    let held = asking(&cloud, "a", "10.10.0.77").hold().await.unwrap();
    assert!(held.shared);
    assert_eq!(addresses(&cloud), ["a=10.10.0.77"]);

    let moved = manager(&cloud, "a").subnet(parse("default")).build().unwrap().hold().await.unwrap();
    assert_eq!(addresses(&cloud), [format!("a={}", moved.ip)]);
    assert!(moved.ip.to_string().starts_with("10.128."));

    manager(&cloud, "a").address_type(AddressType::External).build().unwrap().hold().await.unwrap();
    assert_eq!(address(&cloud, "a").unwrap().effective_type(), AddressType::External);
    assert_eq!(addresses(&cloud).len(), 1);
}

#[tokio::test]
async fn ours_gives_way_to_the_users_reservation_only_if_replacing_is_allowed() {
    let cloud = FakeCloud::new();
    asking(&cloud, "a", "10.128.0.20").hold().await.unwrap();
    add_users_address(&cloud, "vip", "10.128.0.21");
    let builder = manager(&cloud, "a").ip(ip("10.128.0.21"));
    let careful = without_writes(&cloud, builder.clone().replace(false).build().unwrap().hold()).await;
    assert!(matches!(refused(careful, &["give up 10.128.0.20"]), Error::ReplaceNeeded { .. }));
    assert_eq!(builder.build().unwrap().hold().await.unwrap().ownership, Ownership::User);
    assert_eq!(addresses(&cloud), ["vip=10.128.0.21"]);
}

#[tokio::test]
async fn purpose_never_makes_ours_stale() {
    let cloud = FakeCloud::new();
    let unshared = plain(&cloud, "a").hold().await.unwrap();
    let sharing = manager(&cloud, "a").shared(true).build().unwrap();
    assert_eq!(without_writes(&cloud, sharing.hold()).await.unwrap(), unshared);
}

#[tokio::test]
async fn only_expected_rules_may_be_using_an_ip_that_we_promote() {
    let cloud = FakeCloud::new();
    cloud.add_rule("legacy", Some("10.128.0.40")).unwrap();
    let builder = manager(&cloud, "a").ip(ip("10.128.0.40")).shared(true);
    refused(builder.clone().build().unwrap().hold().await, &["forwarding rule legacy"]);
    assert_eq!(addresses(&cloud), [""; 0]);

    let knowing = builder.used_by(parse("legacy")).build().unwrap();
    assert!(!knowing.hold().await.unwrap().shared, "an IP in use is promoted as GCE_ENDPOINT");
    // A later hold accepts any rule; giving the IP up does not.
    without_writes(&cloud, plain(&cloud, "a").hold()).await.unwrap();
    refused(without_writes(&cloud, plain(&cloud, "a").release()).await, &["legacy", "release --force"]);
    refused(without_writes(&cloud, asking(&cloud, "a", "10.128.0.41").hold()).await, &["legacy"]);
    knowing.release().await.unwrap();
    assert_eq!(addresses(&cloud), [""; 0]);
}

#[tokio::test]
async fn a_vm_on_our_address_stops_a_hold_until_a_forced_release() {
    let cloud = FakeCloud::new();
    asking(&cloud, "a", "10.128.0.40").hold().await.unwrap();
    cloud.add(sample::vm("squatter", Some("10.128.0.40"))).unwrap();
    refused(without_writes(&cloud, plain(&cloud, "a").hold()).await, &["squatter", "release --force"]);
    refused(without_writes(&cloud, plain(&cloud, "a").release()).await, &["squatter"]);
    manager(&cloud, "a").force(true).build().unwrap().release().await.unwrap();
    assert_eq!(cloud.holders(ip("10.128.0.40")), [sample::link(Kind::Instance, "squatter")]);
}

#[tokio::test]
async fn an_undo_that_the_cloud_refuses_is_reported() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::RefuseDeleteInUse, true);
    let error = refused(asking(&cloud, "a", "10.128.0.2").hold().await, &["vm-1", "could not be deleted"]);
    assert!(matches!(error, Error::NotUndone { .. }));
}

#[tokio::test]
async fn force_never_overrides_ownership() {
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "users", "10.128.0.20");
    manager(&cloud, "theirs").owner(parse("prod-2")).build().unwrap().hold().await.unwrap();
    for (name, words) in [("users", "the user's"), ("theirs", "prod-2")] {
        let forced = manager(&cloud, name).force(true).build().unwrap();
        refused(without_writes(&cloud, forced.release()).await, &[name, words]);
    }
    refused(without_writes(&cloud, plain(&cloud, "theirs").hold()).await, &["prod-2"]);
}

#[tokio::test]
async fn a_dry_run_lists_the_writes_that_the_real_run_makes() {
    let cloud = FakeCloud::new();
    for wanted in ["10.128.0.20", "10.128.0.20", "10.128.0.21"] {
        let manager = asking(&cloud, "a", wanted);
        let plan = without_writes(&cloud, manager.plan_hold()).await.unwrap();
        assert_eq!(plan.ip, Some(manager.hold().await.unwrap().ip));
        let made = steps(&cloud).into_iter().map(|call| {
            let verb = if call.verb == Verb::Insert { "reserve" } else { "delete" };
            format!("{verb} address {} (", call.link.unwrap().name())
        });
        let planned =
            plan.changes.iter().map(|change| change.to_string().split_inclusive('(').take(1).collect());
        assert_eq!(planned.collect::<Vec<String>>(), made.collect::<Vec<_>>());
    }
    let plan = without_writes(&cloud, plain(&cloud, "a").plan_release()).await.unwrap();
    assert_eq!(plan.iter().map(ToString::to_string).collect::<Vec<_>>(), ["delete address a (10.128.0.21)"]);
    assert_eq!(plain(&cloud, "a").release().await.unwrap(), plan);
}

#[tokio::test]
async fn a_failed_call_names_its_step() {
    let cloud = FakeCloud::new();
    cloud.fail_when(|call| call.verb == Verb::Insert, Fault::Refuse);
    let error = refused(plain(&cloud, "a").hold().await, &["cannot reserve address a"]);
    assert!(error.cloud_error().unwrap().kind().is_transient());
}

#[tokio::test]
async fn each_decision_is_logged_with_the_name() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(log.reopen().unwrap()).finish();
    // While only one subscriber exists, tracing lets whichever thread first meets a log line decide its fate.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(subscriber);
    let cloud = FakeCloud::new();
    add_users_address(&cloud, "vip", "10.128.0.22");
    for wanted in ["10.128.0.20", "10.128.0.20", "10.128.0.21", "10.128.0.22"] {
        asking(&cloud, "cart", wanted).hold().await.unwrap();
    }
    let log = std::fs::read_to_string(log).unwrap();
    for decision in ["reserving it", "keeping it", "replacing it", "using that"] {
        assert!(log.lines().any(|line| line.contains(decision) && line.contains("address=cart")), "{log}");
    }
}
