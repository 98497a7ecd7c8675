//! The entry point: stands for election, leads while it may, and hands over.

use std::{env, fmt, net::SocketAddr, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::Client;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::{
    backends::{Cloud, ClusterGuard},
    election::{Elector, LeaderSettings, Leases, find_owner},
    error::Error,
    kube::{Events, ServiceApi},
    schedule::{Leader, Options},
    service::Translator,
    sync::{Balancers, Syncer},
    telemetry::{Metrics, Readiness, probes},
};
use crate::{address::Owner, compute::ComputeService, ilb::ClusterId};

/// Gives each Service with `loadBalancerClass: lbaddr/internal` an internal load balancer.
///
/// Any number of replicas may run; one leads. All state is in the cluster and the cloud, so a replica may be
/// killed at any moment, and the next leader finishes its work.
///
/// ```no_run
/// use std::sync::Arc;
/// use lbaddr::{compute::Client, controller::Controller};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let (cluster, cloud) = (lbaddr::kube::Client::try_default().await?, Arc::new(Client::builder().build()?));
/// let controller = Controller::builder(cluster, cloud, "demo/us-central1".parse()?).workers(16).build()?;
/// controller.run(async { tokio::signal::ctrl_c().await.unwrap_or_default() }).await?;
/// # Ok(()) }
/// ```
pub struct Controller {
    pub(super) client: Client,
    pub(super) cloud: Arc<dyn ComputeService>,
    pub(super) translator: Translator,
    pub(super) owner: Option<Owner>,
    pub(super) inherit_from: Vec<ClusterId>,
    pub(super) options: Options,
    pub(super) sync_timeout: Duration,
    pub(super) release_after: Duration,
    pub(super) lease_duration: Duration,
    pub(super) lease_namespace: String,
    pub(super) listen: Option<SocketAddr>,
}

impl Controller {
    /// Runs until `shutdown` completes, gives running syncs up to 20 seconds to end, and hands over the Lease.
    ///
    /// Dropping the future stops all work at once, and the Lease then runs out by itself.
    ///
    /// # Errors
    /// If it cannot listen or read the Lease at the start, the cluster's load balancers have another owner, or the
    /// cluster has another installation. Later failures of the cluster or the cloud are logged and tried again.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let (metrics, readiness) = (Arc::new(Metrics::new()), Arc::new(Readiness::default()));
        let mut server = JoinSet::new();
        if let Some(address) = self.listen {
            probes::serve(address, readiness.clone(), metrics.clone(), &mut server).await?;
        }
        let shutdown = shutdown.shared();
        let (leases, owner) = tokio::select! {
        found = self.identify() => found?,
        () = shutdown.clone() => return Ok(()),
        };
        let cluster = leases.cluster.clone();
        let replica = replica_name();
        info!(%owner, %cluster, region = %self.translator.region, replica, "started");
        let duration = self.lease_duration;
        let translator = Arc::new(Translator { owner: owner.clone(), ..self.translator.clone() });
        let settings = LeaderSettings::annotation(&replica, &translator);
        let mut elector =
            Elector { leases, replica, owner, settings, duration, readiness: &readiness, observation: None };

        while shutdown.peek().is_none() {
            let fence = tokio::select! {
                fence = elector.acquire() => fence?,
                () = shutdown.clone() => break,
            };
            info!("leading");
            readiness.set_loading(true);
            metrics.set_leader(true);
            let syncer = Arc::new(self.syncer(&translator, &cluster, &elector.replica, &metrics));
            let leader = Leader {
                syncer,
                metrics: &metrics,
                readiness: &readiness,
                fence: &fence,
                options: self.options,
            };
            let ended = tokio::select! {
                () = leader.run(shutdown.clone()) => Ok(()),
                lost = elector.hold(&fence) => lost.inspect(|()| warn!("lost the Lease; all work has stopped")),
            };
            fence.close();
            metrics.set_leader(false);
            readiness.set_loading(false);
            ended?;
        }
        elector.release().await;
        info!("stopped");
        Ok(())
    }

    async fn identify(&self) -> Result<(Leases, Owner), Error> {
        let leases = Leases::open(&self.client, &self.lease_namespace).await?;
        let (lease, region) = (leases.read().await?.unwrap_or_default(), &self.translator.region);
        let owner =
            find_owner(&leases, &lease, &*self.cloud, region, self.owner.as_ref(), &self.inherit_from)
                .await?;
        Ok((leases, owner))
    }

    /// Each term has its own, since what one has learned of the cloud is stale by the next.
    fn syncer(
        &self,
        translator: &Arc<Translator>,
        cluster: &ClusterId,
        replica: &str,
        metrics: &Arc<Metrics>,
    ) -> Syncer {
        let (client, translator, metrics) = (self.client.clone(), translator.clone(), metrics.clone());
        let cloud = Arc::new(Cloud {
            cloud: self.cloud.clone(),
            translator: translator.clone(),
            cache: Default::default(),
            shared: Default::default(),
            rules: Default::default(),
            metrics,
        });
        let mut balancers = Balancers::new(cloud.clone(), &translator, cluster.clone());
        (balancers.inherit_from, balancers.release_after) = (self.inherit_from.clone(), self.release_after);
        Syncer {
            balancers,
            guard: ClusterGuard::new(cluster.clone()),
            services: ServiceApi { client: client.clone(), serve_annotated: self.options.serve_annotated },
            cloud,
            translator,
            events: Events { client, replica: replica.into() },
            timeout: self.sync_timeout,
            nodes_subnet: Default::default(),
            pools: Default::default(),
            locks: Default::default(),
        }
    }
}

/// The pod's name, and something that tells this process from the container's earlier ones.
fn replica_name() -> String {
    let host = env::var("HOSTNAME").unwrap_or_else(|_| "lbaddr".into());
    format!("{}_{:016x}", &host[..host.floor_char_boundary(63)], rand::random::<u64>())
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("region", &self.translator.region)
            .field("owner", &self.owner)
            .finish_non_exhaustive()
    }
}
