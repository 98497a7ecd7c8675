//! Several runs at once: the seventh promise.

mod amendments;
mod holds;
mod leases;
mod model;
mod pace;
mod scenarios;
mod simulation;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use lbaddr::{
    compute::{EndpointGroup, ForwardingRule},
    ilb::{Applied, Error, Event, ProvisionerBuilder, Spec, Wait},
};
use lbaddr_fakes::FakeCloud;
use tokio::time::{Instant, sleep};

use crate::{support::*, wish::provisioner_with_defaults};

fn writer(cloud: &FakeCloud) -> ProvisionerBuilder {
    provisioner_with_defaults(cloud).owner(parse("shop"))
}

/// The balancer `a`, on port 80 of one VM unless `keys` say otherwise.
fn spec(keys: &str) -> Spec {
    let usual =
        "name: a, ports: [80], backends: {instances: [us-central1-a/vm-1]}, sourceRanges: [10.0.0.0/8]";
    Spec::parse(format!("<<: {{{usual}, healthCheck: {{port: 9000}}}}\n{keys}").as_bytes()).unwrap().remove(0)
}

const ON_VM_2: &str = "backends: {instances: [us-central1-b/vm-2]}";

async fn apply(cloud: &FakeCloud, keys: &str) -> Result<Applied, Error> {
    writer(cloud).build().ensure(&spec(keys)).await
}

/// A cloud with `a`, whose Operations take a second from now on.
async fn serving(keys: &str) -> FakeCloud {
    let cloud = FakeCloud::new();
    apply(&cloud, keys).await.unwrap();
    cloud.set_operation_delay(SECOND);
    cloud
}

async fn after<T>(delay: Duration, work: impl Future<Output = T>) -> T {
    sleep(delay).await;
    work.await
}

async fn timed<T>(work: impl Future<Output = T>) -> (T, Duration) {
    let started = Instant::now();
    (work.await, started.elapsed())
}

/// A writer, and what it says that it waits for.
fn watched(cloud: &FakeCloud) -> (ProvisionerBuilder, Arc<Mutex<Vec<Wait>>>) {
    let waits = Arc::<Mutex<Vec<Wait>>>::default();
    let sink = waits.clone();
    let report = move |event: Event<'_>| {
        if let Event::Waiting { wait, .. } = event {
            sink.lock().unwrap().push(wait.clone());
        }
    };
    (writer(cloud).on_progress(report), waits)
}

/// The VMs in all endpoint groups.
fn members(cloud: &FakeCloud) -> Vec<String> {
    let groups = cloud.all::<EndpointGroup>().into_iter();
    groups.flat_map(|group| cloud.endpoints(&group.link)).map(|member| member.instance.to_string()).collect()
}

/// The forwarding rules whose IP no address holds.
fn unreserved_rules(cloud: &FakeCloud) -> Vec<String> {
    let reserved = addresses(cloud);
    let is_bare = |rule: &ForwardingRule| {
        !reserved.iter().any(|line| line.ends_with(&format!("={}", rule.ip.unwrap())))
    };
    cloud.all().into_iter().filter(is_bare).map(|rule| rule.link.name().to_string()).collect()
}
