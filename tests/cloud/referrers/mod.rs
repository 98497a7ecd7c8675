//! The parts that point at a balancer's forwarding rule: its service attachment, and its routes.

mod next_hops;
mod publishing;
mod strangers;
pub(crate) mod watched;

use std::net::IpAddr;

use lbaddr::{
    compute::{ForwardingRule, Kind, Link, Route, ServiceAttachment},
    ilb::{Error, Plan, Retention, Spec},
};
use lbaddr_fakes::{Connection, FakeCloud, Source, sample};

use crate::{support::*, wish::provisioner_with_defaults};

const CLIENT: &str = "10.128.0.200";
const PUBLISHED: &str = "publish: {natSubnets: [nat], accept: [partner]}";
const ROUTED: &str = "routes: [{to: 0.0.0.0/0}]";

/// With the NAT subnets `nat` and `nat-2`, and the tag `web` on the sample VMs.
fn project() -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.add(sample::nat_subnet("nat", "10.200.0.0/24")).unwrap();
    cloud.add(sample::nat_subnet("nat-2", "10.201.0.0/24")).unwrap();
    for vm in ["us-central1-a/vm-1", "us-central1-b/vm-2", "us-central1-c/vm-3"] {
        cloud.set_tags(&sample::link(Kind::Instance, vm), &["web"]).unwrap();
    }
    cloud
}

/// The balancer `api`, on port 80 of one VM for one subnet, unless `keys` say otherwise.
fn file(keys: &str) -> String {
    let usual =
        "name: api, ports: [80], backends: {instances: [us-central1-a/vm-1]}, healthCheck: {port: 9000}";
    format!("{{<<: {{{usual}, sourceRanges: [10.128.0.0/20], targetTags: [web]}}, {keys}}}")
}

fn entry(keys: &str) -> Spec {
    Spec::parse(file(keys).as_bytes()).unwrap().remove(0)
}

async fn plan(cloud: &FakeCloud, keys: &str) -> Plan {
    provisioner_with_defaults(cloud).build().plan(&entry(keys)).await.unwrap()
}

async fn try_apply(cloud: &FakeCloud, keys: &str) -> Result<IpAddr, Error> {
    Ok(provisioner_with_defaults(cloud).build().ensure(&entry(keys)).await?.ips[0])
}

/// Also asserts that nothing is left to do.
async fn apply(cloud: &FakeCloud, keys: &str) -> IpAddr {
    let ip = try_apply(cloud, keys).await.unwrap();
    let next = plan(cloud, keys).await;
    assert!(next.is_empty() && next.drift.is_empty(), "{next:#?}");
    ip
}

async fn refusal(cloud: &FakeCloud, keys: &str) -> Error {
    without_writes(cloud, try_apply(cloud, keys)).await.unwrap_err()
}

async fn delete(cloud: &FakeCloud, name: &str, consents: bool) -> Result<(), Error> {
    let provisioner = provisioner_with_defaults(cloud).allow_interruption(consents).build();
    provisioner
        .delete(&parse::<lbaddr::compute::ResourceName>(name).into(), Retention::ByLabel)
        .await
        .map(drop)
}

fn assert_nothing_is_left(cloud: &FakeCloud) {
    let all = cloud.all::<lbaddr::compute::Resource>();
    let ours = all.iter().filter(|resource| resource.description().contains("lbaddr/"));
    assert_eq!(Vec::from_iter(ours.map(|resource| resource.link().to_string())), [""; 0]);
}

fn attachment(cloud: &FakeCloud) -> ServiceAttachment {
    let [attachment] = cloud.all().try_into().unwrap();
    attachment
}

/// Connects an endpoint of `project` to the one attachment.
fn connect(cloud: &FakeCloud, project: &str) -> Link {
    cloud.connect(&attachment(cloud).link, &sample::consumer_network(project)).unwrap()
}

fn consumer_reaches(cloud: &FakeCloud, endpoint: &Link, port: u16) -> bool {
    let rule =
        cloud.all::<ServiceAttachment>().first().and_then(|one| cloud.find::<ForwardingRule>(one.target()?));
    rule.is_some_and(|rule| {
        cloud.trace(&Connection::tcp(Source::Consumer(endpoint.clone()), rule.ip.unwrap(), port)).is_served()
    })
}

fn is_routed(cloud: &FakeCloud, destination: &str) -> bool {
    cloud.trace(&Connection::udp(ip(CLIENT), ip(destination), 4500)).is_served()
}

fn route_ranges(cloud: &FakeCloud) -> Vec<String> {
    let mut ranges =
        Vec::from_iter(cloud.all::<Route>().iter().map(|route| route.dest_range.unwrap().to_string()));
    ranges.sort();
    ranges
}
