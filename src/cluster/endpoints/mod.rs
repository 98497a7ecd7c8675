//! Keeps each replica of a control plane in the master Service's Endpoints.

mod api;
mod plan;

use std::{fmt, net::IpAddr, num::NonZeroUsize};

use k8s_openapi::api::core::v1::{EndpointPort, EndpointSubset, Endpoints};
use tokio::sync::Mutex;

pub use self::api::EndpointsApi;
use self::plan::Replica;
use super::{Effect, Error, ObjectName, Result, items, name::DEFAULT_NAMESPACE};
use crate::store::Contention;

/// One replica's part in keeping the master Endpoints, when every replica knows how many there are.
///
/// Each calls [`reconcile`](Self::reconcile) every few seconds. Once they all have, at most as many times as there
/// are replicas, the object has exactly their addresses and they stop writing. To leave, a replica calls
/// [`stop`](Self::stop) and then [`remove_own_address`](Self::remove_own_address).
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::{cluster::{Effect, MasterCountReconciler, Registry}, store::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let endpoints = Registry::endpoints(Arc::new(MemoryStore::new()));
/// let replica = MasterCountReconciler::new(endpoints, "10.128.0.2".parse()?, 3.try_into()?);
/// assert_eq!(replica.reconcile().await?, Effect::Created);
/// assert_eq!(replica.reconcile().await?, Effect::Unchanged);
///
/// replica.stop().await;
/// replica.remove_own_address().await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct MasterCountReconciler {
    api: Box<dyn EndpointsApi>,
    name: ObjectName,
    replica: Replica,
    /// Held for the whole of each call.
    is_stopped: Mutex<bool>,
}

impl MasterCountReconciler {
    /// Announces `own_ip` in `default/kubernetes`, with a port named `https` on 6443.
    pub fn new(api: impl EndpointsApi + 'static, own_ip: IpAddr, master_count: NonZeroUsize) -> Self {
        let replica = Replica {
            ip: own_ip,
            master_count: master_count.get(),
            ports: Vec::new(),
            reconciles_ports: true,
        };
        let name = ObjectName::new(DEFAULT_NAMESPACE, "kubernetes");
        let https = EndpointPort { name: Some("https".into()), port: 6443, ..EndpointPort::default() };
        Self { api: Box::new(api), name, replica, is_stopped: Mutex::new(false) }.ports([https])
    }

    /// Another name than `kubernetes`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: ObjectName::new(DEFAULT_NAMESPACE, name), ..self }
    }

    /// The ports on which the replicas listen, in order.
    pub fn ports(mut self, ports: impl IntoIterator<Item = EndpointPort>) -> Self {
        self.replica.ports = ports.into_iter().collect();
        self.replica.ports.iter_mut().for_each(plan::set_port_defaults);
        self
    }

    /// Whether other ports are replaced, as they are by default. Replicas that disagree would never stop writing.
    pub fn reconcile_ports(mut self, reconciles: bool) -> Self {
        self.replica.reconciles_ports = reconciles;
        self
    }

    /// Adds this replica if it is missing, and drops others while there are too many. After a stop it does nothing.
    pub async fn reconcile(&self) -> Result<Effect> {
        let is_stopped = self.is_stopped.lock().await;
        if *is_stopped { Ok(Effect::Unchanged) } else { self.rewrite(Replica::announced).await }
    }

    /// Takes this replica out, and writes nothing if it is not in.
    pub async fn remove_own_address(&self) -> Result<Effect> {
        let _turn = self.is_stopped.lock().await;
        self.rewrite(Replica::withdrawn).await
    }

    /// Waits for a reconcile that is under way, and makes all later ones do nothing.
    pub async fn stop(&self) {
        *self.is_stopped.lock().await = true;
    }

    async fn rewrite(&self, edit: fn(&Replica, &[EndpointSubset]) -> Vec<EndpointSubset>) -> Result<Effect> {
        let mut contention = Contention::default();
        loop {
            let stored = self.api.get_endpoints(&self.name).await?;
            let before = stored.as_ref().map_or(&[][..], |stored| items(&stored.subsets));
            let after = edit(&self.replica, before);
            if after == before {
                return Ok(Effect::Unchanged);
            }
            let subsets = Some(after);
            let written = match stored {
                Some(stored) => {
                    self.api.update_endpoints(Endpoints { subsets, ..stored }).await.map(|()| Effect::Updated)
                }
                None => {
                    let fresh = Endpoints { metadata: self.name.to_metadata(), subsets };
                    self.api.create_endpoints(fresh).await.map(|()| Effect::Created)
                }
            };
            if !(written.as_ref().is_err_and(Error::is_lost_race) && contention.try_again().await) {
                return written;
            }
        }
    }
}

impl fmt::Debug for MasterCountReconciler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MasterCountReconciler")
            .field("name", &self.name)
            .field("replica", &self.replica)
            .finish_non_exhaustive()
    }
}
