//! How fast the controller serves new Services, in how much memory, and what a restart costs.
//!
//! It needs Linux, and the programs of `scripts/tools.sh`.

#[path = "../tests/cli/loopback.rs"]
mod loopback;
#[allow(dead_code, reason = "other benchmarks use the rest")]
mod measure;
#[path = "../tests/cli/controller/rig.rs"]
mod rig;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/cli/support.rs"]
mod support;

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ListParams, PostParams};
use lbaddr::compute::ForwardingRule;
use serde_json::json;

use crate::rig::{Rig, Shown, manifest};

const OPERATION: Duration = Duration::from_secs(1);
/// One worker takes as long for each Service, and would take most of an hour for 1,000.
const BASELINE_SERVICES: usize = 10;

fn main() {
    println!("Operations take {OPERATION:?}, there is no rate limit, and the cluster has 3 Nodes.");
    println!(
        "services  workers  seconds  per second  x baseline  peak MB | restart: seconds  peak MB  reads  writes  status writes"
    );
    let baseline = measure(BASELINE_SERVICES, Some("--workers=1"), None);
    for services in [100, 300, 1000] {
        measure(services, None, Some(baseline));
    }
}

/// Prints a row, and returns the Services that were served in a second.
fn measure(count: usize, workers: Option<&str>, baseline: Option<f64>) -> f64 {
    let rig = Rig::start(&["--service-cluster-ip-range=10.0.0.0/20"]);
    rig.cloud.set_operation_delay(OPERATION);
    let create = async |number| {
        let service = manifest(&format!("web-{number:04}"), json!({}));
        rig.services.create(&PostParams::default(), &service).await.map(drop)
    };
    rig.runtime.block_on(stream::iter(0..count).map(create).buffer_unordered(8).try_collect::<()>()).unwrap();
    let shown = || {
        let services = rig.runtime.block_on(rig.services.list(&ListParams::default())).unwrap();
        Vec::from_iter(services.into_iter().map(Shown::of))
    };

    let (started, replica) = (Instant::now(), rig.replica(workers.as_slice()));
    // In steps, since each wait has a deadline.
    for served in (1..=10).map(|tenth| count * tenth / 10) {
        replica.wait_for_metric(r#"syncs_total{outcome="served"}"#, served as f64);
    }
    let (seconds, memory) = (started.elapsed().as_secs_f64(), measure::peak_megabytes(replica.id()).unwrap());
    replica.stop();
    let before = shown();
    assert_eq!(
        before.iter().filter(|shown| shown.reason == "Serving" && shown.ips.len() == 1).count(),
        count
    );
    assert_eq!(rig.cloud.all::<ForwardingRule>().len(), count);

    rig.cloud.clear_calls();
    let (restarted, replica) = (Instant::now(), rig.replica(workers.as_slice()));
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
