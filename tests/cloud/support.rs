//! Short ways to say what most tests set up.

use std::{
    fmt::Debug,
    net::IpAddr,
    str::FromStr,
    sync::{Arc, Mutex},
    time::Duration,
};

use lbaddr::{
    AddressManager,
    address::AddressManagerBuilder,
    compute::{Address, Kind, Labels, Link, Purpose, Resource, Scope, ServiceAccount},
};
use lbaddr_fakes::{Call, Change, FakeCloud, Verb, sample};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

#[track_caller]
pub(crate) fn parse<T: FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

#[track_caller]
pub(crate) fn ip(text: &str) -> IpAddr {
    parse(text)
}

pub(crate) fn manager(cloud: &FakeCloud, name: &str) -> AddressManagerBuilder {
    AddressManager::builder(Arc::new(cloud.clone()), cloud.region(), parse(name))
}

/// A manager that asks for `ip`.
pub(crate) fn asking(cloud: &FakeCloud, name: &str, ip: &str) -> AddressManager {
    manager(cloud, name).ip(parse(ip)).build().unwrap()
}

/// A manager that asks for nothing in particular.
pub(crate) fn plain(cloud: &FakeCloud, name: &str) -> AddressManager {
    manager(cloud, name).build().unwrap()
}

pub(crate) fn address(cloud: &FakeCloud, name: &str) -> Option<Address> {
    cloud.find(&sample::link(Kind::Address, name))
}

/// Every address, as `name=ip`, sorted.
pub(crate) fn addresses(cloud: &FakeCloud) -> Vec<String> {
    let line = |address: Address| format!("{}={}", address.link.name(), address.ip.unwrap());
    let mut lines: Vec<String> = cloud.all().into_iter().map(line).collect();
    lines.sort();
    lines
}

pub(crate) fn add_users_address(cloud: &FakeCloud, name: &str, ip: &str) -> Address {
    cloud.add(sample::internal_address(name, Some(ip))).unwrap()
}

pub(crate) fn add_shared_address(cloud: &FakeCloud, name: &str, ip: &str) -> Address {
    let mut address = sample::internal_address(name, Some(ip));
    address.purpose = Some(Purpose::SharedLoadBalancerVip);
    cloud.add(address).unwrap()
}

/// Adds the subnet `prod`, 10.10.0.0/24, to the default network.
pub(crate) fn add_prod_subnet(cloud: &FakeCloud) -> Link {
    cloud.add(sample::subnet("prod", "default", "10.10.0.0/24")).unwrap().link
}

/// Adds a network `lab` with a subnet `lab` of this range.
pub(crate) fn add_lab_network(cloud: &FakeCloud, range: &str) -> Link {
    cloud.add(sample::network("lab")).unwrap();
    cloud.add(sample::subnet("lab", "lab", range)).unwrap().link
}

pub(crate) const HOST_SUBNET: &str = "projects/host/regions/us-central1/subnetworks/shared";

/// Adds a Shared VPC in project `host`, with [`HOST_SUBNET`] on 10.20.0.0/24.
pub(crate) fn add_shared_vpc(cloud: &FakeCloud) -> Link {
    let mut network = sample::network("shared");
    network.link = Link::new(parse("host"), Scope::Global, Kind::Network, parse("shared"));
    let mut subnet = sample::subnet("shared", "shared", "10.20.0.0/24");
    (subnet.link, subnet.network) = (parse(HOST_SUBNET), Some(cloud.add(network).unwrap().link));
    cloud.add(subnet).unwrap().link
}

pub(crate) fn add_vm_in(cloud: &FakeCloud, name: &str, subnet: &Link) {
    let mut vm = sample::vm(name, None);
    vm.network_interfaces[0].subnetwork = Some(subnet.clone());
    cloud.add(vm).unwrap();
}

/// Its service account is named after the tag.
pub(crate) fn add_tagged_vm(cloud: &FakeCloud, name: &str, tag: &str) -> Link {
    let mut vm = sample::dual_stack_vm(name);
    vm.tags.items = vec![tag.into()];
    vm.service_accounts = vec![ServiceAccount::new(format!("{tag}@demo.iam.gserviceaccount.com"))];
    cloud.add(vm).unwrap().link
}

/// Runs `work` as a process that is killed if it hangs. Needs tokio's paused clock.
pub(crate) async fn unless_it_hangs<T>(work: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(300 * SECOND, work).await.ok()
}

/// Runs `work`, and asserts that it sends no write.
pub(crate) async fn without_writes<T>(cloud: &FakeCloud, work: impl Future<Output = T>) -> T {
    cloud.clear_calls();
    let result = work.await;
    assert_eq!(cloud.writes().iter().map(ToString::to_string).collect::<Vec<_>>(), [""; 0]);
    result
}

/// Asserts that `result` is an error whose message has each of `words`, and returns the error.
#[track_caller]
pub(crate) fn refused<T: Debug, E: std::error::Error>(result: Result<T, E>, words: &[&str]) -> E {
    let error = result.unwrap_err();
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
    error
}

/// Runs `simulate` on all cores, for the seeds that `LBADDR_SEEDS` names, or else for the first `quick`.
pub(crate) fn each_seed<T: Send>(quick: u64, simulate: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let named = std::env::var("LBADDR_SEEDS").unwrap_or_else(|_| quick.to_string());
    let seeds = Mutex::new(
        named.split_once("..").map_or_else(|| 0..parse(&named), |(first, end)| parse(first)..parse(end)),
    );
    let next = || seeds.lock().unwrap().next();
    let work = || Vec::from_iter(std::iter::from_fn(next).map(&simulate));
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Whether a write takes, renews or gives back a lock, and does nothing else.
pub(crate) fn is_locking(call: &Call) -> bool {
    !call.changed_labels.is_empty() && call.changed_labels.iter().all(|key| key.starts_with("lbaddr-lock"))
}

/// Whether a call writes anything but a lock.
pub(crate) fn is_step(call: &Call) -> bool {
    call.is_write() && !is_locking(call)
}

pub(crate) fn steps(cloud: &FakeCloud) -> Vec<Call> {
    cloud.calls().into_iter().filter(is_step).collect()
}

/// Without the lock, and the notes of which labels lbaddr has set.
pub(crate) fn but_for_bookkeeping(labels: &Labels) -> Labels {
    let mut labels = labels.clone();
    labels.retain(|key, _| !key.starts_with("lbaddr-lock") && !key.starts_with("lbaddr-set-"));
    labels
}

/// The cloud's changes, less those of a lock alone.
pub(crate) fn changes_by_steps(cloud: &FakeCloud) -> Vec<Change> {
    let labels = |resource: &Resource| match resource {
        Resource::Address(address) => Some(but_for_bookkeeping(&address.labels)),
        Resource::ForwardingRule(rule) => Some(but_for_bookkeeping(&rule.labels)),
        _ => None,
    };
    let mut changes = cloud.changes();
    changes.retain(|change| {
        change.verb() != Verb::SetLabels || change.before().and_then(labels) != labels(change.resource())
    });
    changes
}

/// Runs `work`, and asserts that it writes nothing but to clear a lock that a killed run has left.
pub(crate) async fn without_steps<T>(cloud: &FakeCloud, work: impl Future<Output = T>) -> T {
    cloud.clear_calls();
    let result = work.await;
    assert_eq!(steps(cloud), []);
    result
}
