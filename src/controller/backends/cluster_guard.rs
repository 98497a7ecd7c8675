//! Keeps an attach or a detach, which reads nothing else, from a load balancer that another cluster has inherited.

use std::{collections::HashMap, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::cloud::Cloud;
use crate::{
    compute::{Filter, HealthCheck, Link, Priority, Resource},
    controller::{
        reads::{list, read},
        service::Key,
    },
    ilb::{self, ClusterId, model::Record},
};

/// One listing serves all the calls that were due when it was sent, for this long.
const LISTING_LIFETIME: Duration = Duration::from_secs(10);

pub(crate) struct ClusterGuard {
    pub cluster: ClusterId,
    last: Mutex<Option<HeldElsewhere>>,
}

struct HeldElsewhere {
    asked: Instant,
    checks: HashMap<Key, Link>,
}

impl ClusterGuard {
    pub(crate) fn new(cluster: ClusterId) -> Self {
        Self { cluster, last: Mutex::default() }
    }

    /// Fails with [`ilb::Error::OtherCluster`] if a call for `service`, due since `due`, must not be made.
    pub(crate) async fn check(&self, cloud: &Cloud, service: &Key, due: Instant) -> Result<(), ilb::Error> {
        let translator = &cloud.translator;
        // The default owner is seldom given to a second cluster, so its calls wait for a sign of one.
        let needed_since = match translator.owner.as_str() == self.cluster.as_str() {
            true => cloud.cache.lock().last_foreign_change,
            false => Some(Instant::now().checked_sub(LISTING_LIFETIME).map_or(due, |oldest| oldest.max(due))),
        };
        let Some(needed_since) = needed_since else { return Ok(()) };
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|last| last.asked < needed_since) {
            // More urgent calls may be waiting for the lock.
            *last = Some(Priority::Urgent.scope(self.list(cloud)).await?);
        }
        let Some(check) = last.as_ref().and_then(|last| last.checks.get(service)).cloned() else {
            return Ok(());
        };
        drop(last);

        // This cluster may have inherited it since.
        let found = read::<HealthCheck>(cloud, &check).await?.map(Resource::from);
        match (found.as_ref().and_then(|found| self.other_holder(found)), translator.id(service)) {
            (Some(holder), Ok(id)) => {
                Err(ilb::Error::OtherCluster { name: id.name().clone(), cluster: holder.to_string() })
            }
            _ => Ok(()),
        }
    }

    async fn list(&self, cloud: &Cloud) -> Result<HeldElsewhere, ilb::Error> {
        let (translator, asked) = (&cloud.translator, Instant::now());
        let filter = Filter::held_by_another_cluster(self.cluster.as_str());
        let listed: Vec<HealthCheck> = list(cloud, &translator.region, &filter).await?;
        let held = listed.into_iter().map(Resource::from).filter(|check| self.other_holder(check).is_some());
        let checks = held.filter_map(|check| Some((translator.service_of(&check)?, check.link().clone())));
        Ok(HeldElsewhere { asked, checks: checks.collect() })
    }

    fn other_holder(&self, check: &Resource) -> Option<ClusterId> {
        Record::parse(check.description())
            .cluster
            .map(|claim| claim.cluster)
            .filter(|holder| *holder != self.cluster)
    }
}
