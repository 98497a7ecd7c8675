//! Stopping work without leaving a load balancer down.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;

use crate::compute::Link;

/// Tells a [`Provisioner`](crate::ilb::Provisioner) to stop. Clones share their state.
///
/// Dropping a provisioner's future may leave a forwarding rule deleted that was to be made again. After
/// [`request`](Self::request), it starts nothing new, puts those rules back, and fails with
/// [`Error::Stopped`](crate::ilb::Error::Stopped).
#[derive(Clone, Debug, Default)]
pub struct Shutdown(Arc<State>);

#[derive(Debug, Default)]
struct State {
    is_requested: watch::Sender<bool>,
    missing_rules: Mutex<BTreeSet<Link>>,
}

impl Shutdown {
    /// One that has not been requested.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for the work to stop. It cannot be taken back.
    pub fn request(&self) {
        self.0.is_requested.send_replace(true);
    }

    /// The forwarding rules that were deleted, or are being deleted, and whose successors are not there yet.
    pub fn missing_rules(&self) -> Vec<Link> {
        self.missing().iter().cloned().collect()
    }

    pub(crate) fn is_requested(&self) -> bool {
        *self.0.is_requested.borrow()
    }

    /// Runs `work`, and drops it once a stop is requested.
    pub(crate) async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut requests = self.0.is_requested.subscribe();
        tokio::select! {
            biased;
            _ = requests.wait_for(|is_requested| *is_requested) => None,
            output = work => Some(output),
        }
    }

    pub(crate) fn missing(&self) -> MutexGuard<'_, BTreeSet<Link>> {
        self.0.missing_rules.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
