//! `create`: how fast the controller serves new Services, in how much memory, and what a restart costs. `churn-3` and
//! `churn-1000`: what changes cost among 1,000 Services, with that many Nodes. With no name, all three run.
//!
//! It needs Linux, and the programs of `scripts/tools.sh`.

#[path = "../tests/cli/controller/cluster.rs"]
mod cluster;
#[path = "../tests/cli/controller/figures.rs"]
mod figures;
#[path = "../tests/cli/loopback.rs"]
mod loopback;
#[allow(dead_code, reason = "other benchmarks use the rest")]
mod measure;
#[path = "../tests/cli/controller/rig.rs"]
mod rig;
#[path = "../tests/cli/controller/servers.rs"]
mod servers;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support.rs"]
mod support;

use std::time::{Duration, Instant};

use kube::api::ListParams;
use lbaddr::compute::ForwardingRule;

use crate::{
    figures::{LargeCluster, create_services, wait_until_served},
    rig::{Replica, Rig, Shown},
};

const OPERATION: Duration = Duration::from_secs(1);
/// One worker takes as long for each Service, and would take most of an hour for 1,000.
const BASELINE_SERVICES: usize = 10;

fn main() {
    let named = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let parts: [(&str, fn()); 3] =
        [("create", create), ("churn-3", || churn(3)), ("churn-1000", || churn(1000))];
    let chosen =
        Vec::from_iter(parts.iter().filter(|(name, _)| named.as_ref().is_none_or(|named| named == name)));
    assert!(!chosen.is_empty(), "name create, churn-3 or churn-1000");
    chosen.into_iter().for_each(|(_, part)| part());
}

fn churn(nodes: usize) {
    println!(
        "1,000 Services and {nodes} Nodes. Operations take no time. Where order counts, 20 requests go a second."
    );
    let (cluster, leader) = LargeCluster::start(1000, nodes);
    let (requests, services) = cluster.node_joins(&leader, (nodes > 25).then_some("node-3"));
    let change = if nodes > 25 { "a Node joins and another retires" } else { "a Node joins" };
    println!("{change}: {requests} requests for {services} Services");
    let first_peak = measure::peak_megabytes(leader.id()).unwrap();
    leader.stop();
    let (restart, resync, leader) = cluster.restart_and_resync();
    println!("a new leader, until it knows every group: {restart} requests");
    println!("a resync: {resync} requests");
    println!("peak memory: {:.1} MB", first_peak.max(measure::peak_megabytes(leader.id()).unwrap()));
    leader.stop();
    println!("a new leader puts back a missing rule after {} requests", cluster.missing_rule().0);
    println!("a dead leader's delete is repaired after {:.1?}", cluster.late_delete());
    for (zone, group, leaving) in [('a', "that has a group", "node-4"), ('b', "that needs a group", "node-5")]
    {
        let requests = cluster.pod_moves(zone, (nodes > 25).then_some(leaving));
        println!("a pod moves to a zone {group}: attached after {requests} requests");
    }
}

fn create() {
    println!("Operations take {OPERATION:?}, the rate limits are production's, and the cluster has 3 Nodes.");
    println!(
        "services  workers  seconds  per second  x baseline  peak MB | restart: seconds  peak MB  reads  writes  status writes"
    );
    let baseline = measure(BASELINE_SERVICES, Some("--workers=1"), None);
    for services in [50, 300, 1000] {
        measure(services, None, Some(baseline));
    }
}

/// Left to itself, a client of an emulator has no limit.
fn limited_replica(rig: &Rig, workers: Option<&str>) -> Replica {
    rig.replica(&[&["--rate-limit=default"], workers.as_slice()].concat())
}

/// Prints a row, and returns the Services that were served in a second.
fn measure(count: usize, workers: Option<&str>, baseline: Option<f64>) -> f64 {
    let rig = Rig::start(&[]);
    rig.cloud.set_operation_delay(OPERATION);
    create_services(&rig, count);
    let shown = || {
        let services = rig.runtime.block_on(rig.services.list(&ListParams::default())).unwrap();
        Vec::from_iter(services.into_iter().map(Shown::of))
    };

    let (started, replica) = (Instant::now(), limited_replica(&rig, workers));
    wait_until_served(&replica, count);
    let (seconds, memory) = (started.elapsed().as_secs_f64(), measure::peak_megabytes(replica.id()).unwrap());
    replica.stop();
    let before = shown();
    assert_eq!(
        before.iter().filter(|shown| shown.reason == "Serving" && shown.ips.len() == 1).count(),
        count
    );
    assert_eq!(rig.cloud.all::<ForwardingRule>().len(), count);

    rig.cloud.clear_calls();
    let (restarted, replica) = (Instant::now(), limited_replica(&rig, workers));
    // In steps, since each wait has a deadline.
    for enough in (1..=10).map(|tenth| 3 * count * tenth / 10) {
        rig::eventually(|| rig.cloud.calls().len(), |reads| *reads >= enough);
    }
    replica.wait_for_metric("resyncs_total", 1.0);
    let (restart_seconds, restart_memory) =
        (restarted.elapsed().as_secs_f64(), measure::peak_megabytes(replica.id()).unwrap());
    replica.stop();
    let writes = rig.cloud.writes().len();
    let reads = rig.cloud.calls().len() - writes;
    let status_writes = shown().iter().zip(&before).filter(|(after, before)| after != before).count();

    let rate = count as f64 / seconds;
    let (workers, gain) = (workers.map_or("default", |_| "1"), rate / baseline.unwrap_or(rate));
    println!(
        "{count:8}  {workers:>7}  {seconds:7.1}  {rate:10.2}  {gain:10.1}  {memory:7.1} | \
         {restart_seconds:16.1}  {restart_memory:7.1}  {reads:5}  {writes:6}  {status_writes:13}"
    );
    rate
}
