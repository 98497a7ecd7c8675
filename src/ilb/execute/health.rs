//! Holds old backends in place until a new one is healthy.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{driver::Driver, event::Wait};
use crate::{
    address::Identity,
    compute::BackendService,
    ilb::{
        Error,
        observe::{Need, Reader, Snapshot, read_health},
        plan::HealthGate,
    },
};

/// That of a health check's probes, by default.
const POLL_PERIOD: Duration = Duration::from_secs(5);

impl Driver {
    pub(super) async fn await_health(&self, balancer: &Identity, gate: &HealthGate) -> Result<(), Error> {
        let (cloud, region, started) = (&*self.cloud, &balancer.region, Instant::now());
        // Earlier steps have changed its groups.
        let mut snapshot = Snapshot::new(region.clone());
        Reader::new(cloud, region).require(&mut snapshot, [Need::Get(gate.service.clone())]).await?;
        let service: &BackendService = snapshot.require(&gate.service)?;
        let successors = Vec::from_iter(gate.successors.iter().cloned());
        while !gate.is_open(&read_health(cloud, region, service).await?) {
            if started.elapsed() >= self.timeout {
                return Err(Error::NotHealthy { backends: successors });
            }
            self.report_wait(balancer, &Wait::Health(successors.clone()));
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }
}
