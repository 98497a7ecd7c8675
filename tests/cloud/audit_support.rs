//! What the tests of audits and sweeps set up.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use lbaddr::{
    audit::{Auditor, Expected, Report, Sweeper},
    compute::{Address, ForwardingRule, Kind, Link, Resource, Update},
    ilb::{Backends, Error, Id, Port, RETAIN_LABEL, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, Verb, sample};

use crate::{
    support::{address, manager, parse},
    wish::{Wish, provisioner},
};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn auditor(cloud: &FakeCloud) -> Auditor {
    Auditor::new(Arc::new(cloud.clone()), cloud.region())
}

pub(crate) async fn audit(cloud: &FakeCloud) -> Report {
    auditor(cloud).run().await.unwrap()
}

/// A sweeper that takes resources of any age.
pub(crate) fn sweeper(cloud: &FakeCloud, owner: &str) -> Sweeper {
    Sweeper::new(Arc::new(cloud.clone()), cloud.region(), parse(owner)).unwrap().min_age(Duration::ZERO)
}

pub(crate) fn file(owner: &str, wishes: &[Wish]) -> Expected {
    Expected::file(parse(owner), "lb.yaml", &wishes.iter().map(Wish::spec).collect::<Vec<_>>())
}

pub(crate) async fn try_apply(cloud: &FakeCloud, owner: &str, wish: Wish) -> Result<(), Error> {
    provisioner(cloud).owner(parse(owner)).build().ensure(&wish.spec()).await.map(drop)
}

pub(crate) async fn apply(cloud: &FakeCloud, owner: &str, wish: Wish) {
    try_apply(cloud, owner, wish).await.unwrap();
}

pub(crate) async fn delete(cloud: &FakeCloud, owner: &str, wish: Wish, retention: Retention) {
    provisioner(cloud).owner(parse(owner)).build().delete(wish.spec().id(), retention).await.unwrap();
}

/// Applies a balancer as far as it gets while this kind of call is refused.
pub(crate) async fn apply_without(cloud: &FakeCloud, owner: &str, wish: Wish, verb: Verb, kind: Kind) {
    cloud.fail_when(move |call| call.is(verb, kind.clone()), Fault::Refuse);
    try_apply(cloud, owner, wish).await.unwrap_err();
    cloud.clear_faults();
}

/// Applies a balancer whose service is not its name, as a controller does.
pub(crate) async fn apply_for_service(cloud: &FakeCloud, owner: &str, name: &str, service: &str) -> Id {
    let id = Id::new(parse(name), parse(service));
    let backends = Backends::instances([parse("us-central1-a/vm-1")]);
    let spec = Spec::builder(id.clone(), [Port::tcp(80)], backends).build().unwrap();
    provisioner(cloud).owner(parse(owner)).build().ensure(&spec).await.unwrap();
    id
}

pub(crate) async fn hold(cloud: &FakeCloud, owner: &str, name: &str) -> Address {
    manager(cloud, name).owner(parse(owner)).build().unwrap().hold().await.unwrap();
    address(cloud, name).unwrap()
}

/// Leaves a hold with its old IP under its name, and `ip` under its second name.
pub(crate) async fn interrupt_change(cloud: &FakeCloud, owner: &str, name: &str, ip: &str) -> Link {
    cloud.fail_when(|call| call.verb == Verb::Delete, Fault::Refuse);
    manager(cloud, name).owner(parse(owner)).ip(parse(ip)).build().unwrap().hold().await.unwrap_err();
    cloud.clear_faults();
    cloud.holders(parse(ip)).remove(0)
}

pub(crate) fn add_described(cloud: &FakeCloud, name: &str, description: &str) -> Address {
    let mut address = sample::internal_address(name, None);
    address.description = description.into();
    cloud.add(address).unwrap()
}

/// Adds the user's rule for port 9 on an address.
pub(crate) fn add_tenant(cloud: &FakeCloud, name: &str, address: &Address) -> ForwardingRule {
    let mut rule = cloud.add_rule(name, None).unwrap();
    cloud.remove(&rule.link).unwrap();
    (rule.ip, rule.ports) = (address.ip, vec![9.into()]);
    cloud.add(rule).unwrap()
}

pub(crate) fn label_as_retained(cloud: &FakeCloud, name: &str) {
    let address = address(cloud, name).unwrap();
    let labels = [(RETAIN_LABEL.into(), "true".into())].into();
    cloud.edit(&address.link, &Update::labels(labels, address.label_fingerprint)).unwrap();
}

/// Labels an address as its owner's `shareWith` would.
pub(crate) async fn share(cloud: &FakeCloud, name: &str, guest: &str) {
    let scratch = FakeCloud::new();
    manager(&scratch, name).share_with([parse(guest)]).build().unwrap().hold().await.unwrap();
    let mut shared = address(cloud, name).unwrap();
    shared.labels.extend(address(&scratch, name).unwrap().labels);
    cloud.edit(&shared.link, &Update::labels(shared.labels, shared.label_fingerprint)).unwrap();
}

pub(crate) fn links(cloud: &FakeCloud) -> BTreeSet<Link> {
    cloud.all::<Resource>().iter().map(|resource| resource.link().clone()).collect()
}

/// The resource of this kind whose name starts with `start`.
#[track_caller]
pub(crate) fn part(cloud: &FakeCloud, kind: Kind, start: &str) -> Link {
    let is_it = |link: &Link| *link.kind() == kind && link.name().as_str().starts_with(start);
    links(cloud).into_iter().find(is_it).unwrap()
}

pub(crate) fn backdate_all(cloud: &FakeCloud, age: Duration) {
    links(cloud).iter().for_each(|link| cloud.backdate(link, age).unwrap());
}

/// Applies one entry of a file, with the VM `vm-1` behind it unless `keys` has `backends`.
pub(crate) async fn apply_keys(cloud: &FakeCloud, owner: &str, keys: &str) -> Spec {
    let backends =
        if keys.contains("backends") { "" } else { ", backends: {instances: [us-central1-a/vm-1]}" };
    let spec = Spec::parse(format!("{{{keys}{backends}}}").as_bytes()).unwrap().remove(0);
    provisioner(cloud).owner(parse(owner)).build().ensure(&spec).await.unwrap();
    spec
}
