//! What an `AddressService` must do.

use std::net::IpAddr;

use lbaddr::compute::{
    Address, AddressService, AddressStatus, AddressType, ErrorKind, Filter, IpFamily, Kind, LabelWrite,
    Labels, NetworkTier, Purpose,
};

use super::{Run, refused};

pub(super) async fn check(run: &Run, service: &(impl AddressService + ?Sized)) {
    let subnet = service.get_subnetwork(&run.subnet).await.expect("reading the subnet");
    let range = subnet.ip_cidr_range.expect("the subnet has a range");
    assert!(subnet.network.is_some(), "a subnet names its network");

    let mut asked = internal(run, "first", None);
    asked.description = r#"{"quoted": "\"é\" <&>"}"#.into();
    let first = reserve(service, &asked).await;
    let ip = first.ip.expect("the cloud picks an IP");
    assert!(range.contains(&ip), "{ip} is outside {range}");
    assert_eq!(first.purpose, Some(Purpose::GceEndpoint), "the default purpose");
    assert_eq!(first.network_tier, Some(NetworkTier::Premium), "an internal address reads back as premium");

    refused(service.insert_address(&asked).await, ErrorKind::AlreadyExists, "a name that is taken");
    refusals(run, service, ip, range.network()).await;
    let shared = shared(run, service).await;
    listings(run, service, &first, &shared).await;

    service.delete_address(&first.link).await.expect("deleting an address");
    refused(service.get_address(&first.link).await, ErrorKind::NotFound, "reading a deleted address");
    refused(service.delete_address(&first.link).await, ErrorKind::NotFound, "deleting twice");
    asked.ip = Some(ip);
    let successor = reserve(service, &asked).await;
    assert_ne!(successor.id, first.id, "a name that is used again gets a new id");
    late_writes(service, &first, &successor).await;

    external(run, service).await;
    if let Some(range) = subnet.internal_ipv6_prefix {
        let mut asked = internal(run, "ipv6", None);
        asked.ip_version = Some(IpFamily::V6);
        let address = reserve(service, &asked).await;
        assert!(address.ip.is_some_and(|ip| range.contains(&ip)), "{address:?} is outside {range}");
        assert_eq!(address.prefix_length, Some(96));
    }
    let rule = run.region.link(Kind::ForwardingRule, &run.prefix);
    refused(service.get_forwarding_rule(&rule).await, ErrorKind::NotFound, "reading a rule that never was");
}

pub(super) fn internal(run: &Run, role: &str, ip: Option<IpAddr>) -> Address {
    let mut address = Address::new(run.link(Kind::Address, role));
    address.address_type = Some(AddressType::Internal);
    address.subnetwork = Some(run.subnet.clone());
    address.ip = ip;
    address
}

/// Inserts an address that nothing uses, and checks what is read back.
pub(super) async fn reserve(service: &(impl AddressService + ?Sized), asked: &Address) -> Address {
    let id = service.insert_address(asked).await.expect("reserving an address");
    let found = service.get_address(&asked.link).await.expect("reading a new address");
    assert!(found.id.is_some() && found.created.is_some(), "{found:?} lacks an id or a creation time");
    assert!(id.is_none() || id == found.id, "the Operation's target is {id:?}, not {:?}", found.id);
    assert_eq!((&found.link, &found.description), (&asked.link, &asked.description));
    assert_eq!((found.effective_type(), &found.subnetwork), (asked.effective_type(), &asked.subnetwork));
    assert_eq!((&found.status, found.users.len()), (&Some(AddressStatus::Reserved), 0));
    assert!(asked.ip.is_none() || asked.ip == found.ip, "asked for {:?}, got {:?}", asked.ip, found.ip);
    found
}

async fn refusals(run: &Run, service: &(impl AddressService + ?Sized), taken: IpAddr, unusable: IpAddr) {
    let outside = IpAddr::from([192, 0, 2, 1]);
    let mut with_tier = internal(run, "tier", None);
    with_tier.network_tier = Some(NetworkTier::Premium);
    for (address, kind, what) in [
        (internal(run, "taken", Some(taken)), ErrorKind::IpInUse, "an IP that is reserved"),
        (internal(run, "outside", Some(outside)), ErrorKind::Invalid, "an IP outside the subnet"),
        (internal(run, "unusable", Some(unusable)), ErrorKind::Invalid, "the first IP of the subnet"),
        (with_tier, ErrorKind::Invalid, "an internal address with a tier"),
    ] {
        refused(service.insert_address(&address).await, kind, what);
        refused(service.get_address(&address.link).await, ErrorKind::NotFound, "reading what was refused");
    }
}

/// What was meant for a deleted address must miss its successor, and so must labels that were read too long ago.
async fn late_writes(service: &(impl AddressService + ?Sized), deleted: &Address, successor: &Address) {
    let id = deleted.id.expect("an address has an id");
    refused(
        service.delete_address_by_id(&deleted.link, id).await,
        ErrorKind::NotFound,
        "deleting by an old id",
    );
    let labels = Labels::from([("team".into(), "shop".into())]);
    if service.set_address_labels(successor, &labels).await.expect("setting labels") == LabelWrite::Done {
        let none = Labels::new();
        refused(
            service.set_address_labels(successor, &none).await,
            ErrorKind::ConditionNotMet,
            "stale labels",
        );
        refused(
            service.set_address_labels(deleted, &none).await,
            ErrorKind::NotFound,
            "labelling by an old id",
        );
        assert_eq!(service.get_address(&successor.link).await.expect("reading labels").labels, labels);
    }
    assert_eq!(service.get_address(&successor.link).await.expect("reading the successor").id, successor.id);
}

async fn shared(run: &Run, service: &(impl AddressService + ?Sized)) -> Address {
    let mut asked = internal(run, "shared", None);
    asked.purpose = Some(Purpose::SharedLoadBalancerVip);
    let address = reserve(service, &asked).await;
    assert!(address.is_shared(), "{address:?} lost its purpose");
    address
}

/// A filter may be ignored, so only what must be there is looked for.
async fn listings(run: &Run, service: &(impl AddressService + ?Sized), first: &Address, second: &Address) {
    let name = || [first.link.name().clone()];
    for (filter, expected) in [
        (Filter::all(), [first, second].as_slice()),
        (Filter::all().prefix(run.prefix.clone()), &[first, second]),
        (Filter::all().names(name()), &[first]),
        (Filter::all().ips(first.ip).ips(second.ip), &[first, second]),
        (Filter::all().names(name()).ips(second.ip), &[first, second]),
    ] {
        let listed = service.list_addresses(&run.region, &filter).await.expect("listing addresses");
        for address in expected {
            let times = listed.iter().filter(|each| each == address).count();
            assert_eq!(times, 1, "{filter:?} must list {} once", address.link);
        }
    }
}

async fn external(run: &Run, service: &(impl AddressService + ?Sized)) {
    let address = reserve(service, &Address::new(run.link(Kind::Address, "external"))).await;
    assert!(address.ip.is_some() && address.purpose.is_none(), "{address:?} needs an IP and no purpose");
    let mut again = Address::new(run.link(Kind::Address, "external-again"));
    again.ip = address.ip;
    refused(service.insert_address(&again).await, ErrorKind::Invalid, "an external IP that is reserved");
}
