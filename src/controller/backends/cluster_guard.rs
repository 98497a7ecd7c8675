//! Finds the load balancers that another cluster has inherited, and keeps attaches and detaches from them.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;

use super::cloud::Cloud;
use crate::{
    compute::{Filter, HealthCheck, Link, Priority, Resource},
    controller::{
        latest::{Latest, recently},
        reads::{list, read},
        service::Key,
    },
    ilb::{self, ClusterId, model::Record},
};

pub(crate) struct ClusterGuard {
    cluster: ClusterId,
    lost: Latest<HashMap<Key, Link>>,
}

impl ClusterGuard {
    pub(crate) fn new(cluster: ClusterId) -> Self {
        Self { cluster, lost: Latest::default() }
    }

    /// Fails with [`ilb::Error::OtherCluster`] if a call for `service`, due since `due`, must not be made.
    pub(crate) async fn check(&self, cloud: &Cloud, service: &Key, due: Instant) -> Result<(), ilb::Error> {
        let translator = &cloud.translator;
        // The default owner is seldom given to a second cluster, so its calls wait for a sign of one.
        let needed_since = match translator.owner.as_str() == self.cluster.as_str() {
            true => cloud.cache.lock().last_foreign_change,
            false => Some(recently(due)),
        };
        let Some(needed_since) = needed_since else { return Ok(()) };
        let Some(check) = self.lost(cloud, needed_since).await?.get(service).cloned() else { return Ok(()) };

        // This cluster may have inherited it since.
        let found = read::<HealthCheck>(cloud, &check).await?.map(Resource::from);
        match (found.as_ref().and_then(|found| self.other_holder(found)), translator.id(service)) {
            (Some(holder), Ok(id)) => {
                Err(ilb::Error::OtherCluster { name: id.name().clone(), cluster: holder.to_string() })
            }
            _ => Ok(()),
        }
    }

    /// The Services whose load balancer another cluster holds, each with its health check.
    pub(crate) async fn lost(
        &self,
        cloud: &Cloud,
        since: Instant,
    ) -> Result<Arc<HashMap<Key, Link>>, ilb::Error> {
        let read = async {
            let filter = Filter::held_by_another_cluster(self.cluster.as_str());
            let listed: Vec<HealthCheck> = list(cloud, &cloud.translator.region, &filter).await?;
            let held =
                listed.into_iter().map(Resource::from).filter(|check| self.other_holder(check).is_some());
            Ok(held
                .filter_map(|check| Some((cloud.translator.service_of(&check)?, check.link().clone())))
                .collect())
        };
        // The read is urgent whoever starts it, since urgent callers may come to share it.
        self.lost.get(since, Priority::Urgent.scope(read)).await
    }

    fn other_holder(&self, check: &Resource) -> Option<ClusterId> {
        Record::parse(check.description())
            .cluster
            .map(|claim| claim.cluster)
            .filter(|holder| *holder != self.cluster)
    }
}
