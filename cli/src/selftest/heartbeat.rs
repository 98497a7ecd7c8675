//! Tells a run that is alive from one that was killed, with no trust in another machine's clock.

use std::{convert::Infallible, time::Duration};

use lbaddr::compute::{AddressService, Client, Region, Result};
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    scratch::{RunId, Scratch},
    wire::labelling,
};

const LABEL: &str = "lbaddr-selftest-beat";
const PERIOD: Duration = Duration::from_secs(3);
/// A run whose label has not changed for this long is dead.
pub(super) const SILENCE: Duration = Duration::from_secs(30);

/// Counts up in a label of the run's first address.
pub(super) struct Heartbeat<'a> {
    scratch: &'a Scratch,
    started: Notify,
}

impl<'a> Heartbeat<'a> {
    pub(super) fn new(scratch: &'a Scratch) -> Self {
        Self { scratch, started: Notify::new() }
    }

    /// Reserves the address, and beats once. Nothing else may be made before this has succeeded.
    pub(super) async fn start(&self) -> Result<()> {
        let address = self.scratch.wire.create(&self.scratch.address("alive")).await?;
        self.beat(&address, 0).await?;
        self.started.notify_one();
        Ok(())
    }

    pub(super) async fn keep_up(&self) -> Infallible {
        self.started.notified().await;
        let anchor = self.scratch.run.anchor(&self.scratch.site.region);
        let mut count = 0;
        loop {
            sleep(PERIOD).await;
            count += 1;
            let beat = async { self.beat(&self.scratch.wire.get(&anchor).await?, count).await };
            // The next beat makes up for one that fails or hangs.
            match tokio::time::timeout(SILENCE / 2, beat).await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::info!("a heartbeat failed: {error}"),
                Err(_) => tracing::info!("a heartbeat got no answer"),
            }
        }
    }

    async fn beat(&self, seen: &Value, count: u64) -> Result<()> {
        let anchor = self.scratch.run.anchor(&self.scratch.site.region);
        self.scratch.wire.write(&labelling(anchor, seen, LABEL, count)).await?.required()
    }
}

/// Watches another run until its label changes, its address comes or goes, or it has been silent for too long.
pub(super) async fn is_alive(client: &Client, region: &Region, run: RunId) -> Result<bool> {
    let read = async || match client.get_address(&run.anchor(region)).await {
        Ok(address) => Ok(Some(address.labels.get(LABEL).cloned())),
        Err(error) if error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    };
    let first = read().await?;
    let since = Instant::now();
    loop {
        sleep(PERIOD / 2).await;
        // Before the read, so that a pause of our own cannot pass for the other's silence.
        let is_last_look = since.elapsed() >= SILENCE;
        if read().await? != first {
            return Ok(true);
        }
        if is_last_look {
            return Ok(false);
        }
    }
}
