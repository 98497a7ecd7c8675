//! Keeps an attach or a detach, which reads nothing else, from a load balancer that another cluster has inherited.

use std::{collections::HashMap, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::{Translator, caching::CachingCloud, key::Key};
use crate::{
    compute::{ComputeService, Filter, Kind, Link, Priority, Resource, if_found},
    ilb::{self, ClusterId, model::Record},
};

/// One listing serves all the calls that were due when it was sent, for this long.
const LISTING_LIFETIME: Duration = Duration::from_secs(10);

pub(super) struct ClusterGuard {
    pub cluster: ClusterId,
    last: Mutex<Option<HeldElsewhere>>,
}

struct HeldElsewhere {
    asked: Instant,
    checks: HashMap<Key, Link>,
}

impl ClusterGuard {
    pub(super) fn new(cluster: ClusterId) -> Self {
        Self { cluster, last: Mutex::default() }
    }

    /// Fails with [`ilb::Error::OtherCluster`] if a call for `service`, due since `due`, must not be made.
    pub(super) async fn check(
        &self,
        cloud: &CachingCloud,
        translator: &Translator,
        service: &Key,
        due: Instant,
    ) -> Result<(), ilb::Error> {
        // The default owner is seldom given to a second cluster, so its calls wait for a sign of one.
        let needed_since = match translator.owner.as_str() == self.cluster.as_str() {
            true => cloud.cache.lock().last_surprise(),
            false => Some(Instant::now().checked_sub(LISTING_LIFETIME).map_or(due, |oldest| oldest.max(due))),
        };
        let Some(needed_since) = needed_since else { return Ok(()) };
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|last| last.asked < needed_since) {
            // More urgent calls may be waiting for the lock.
            *last = Some(Priority::Urgent.scope(self.list(cloud, translator)).await?);
        }
        let Some(check) = last.as_ref().and_then(|last| last.checks.get(service)).cloned() else {
            return Ok(());
        };
        drop(last);

        // This cluster may have inherited it since.
        let found =
            if_found(cloud.get(&check).await).map_err(|cause| ilb::Error::cloud("read", &check, cause))?;
        match (found.as_ref().and_then(|found| self.other_holder(found)), translator.id(service)) {
            (Some(holder), Ok(id)) => {
                Err(ilb::Error::OtherCluster { name: id.name().clone(), cluster: holder.to_string() })
            }
            _ => Ok(()),
        }
    }

    async fn list(&self, cloud: &CachingCloud, translator: &Translator) -> Result<HeldElsewhere, ilb::Error> {
        let (Translator { region, owner, .. }, asked) = (translator, Instant::now());
        let filter = Filter::held_by_another_cluster(self.cluster.as_str());
        let listed = cloud.list(&Kind::HealthCheck, region, &filter).await;
        let listed = listed.map_err(|cause| ilb::Error::Cloud {
            step: format!("list the health checks of {region}"),
            cause,
        })?;
        let held = listed.iter().filter(|check| self.other_holder(check).is_some());
        let with_service =
            |check: &Resource| Some((Key::of_check(check, region, owner)?, check.link().clone()));
        Ok(HeldElsewhere { asked, checks: held.filter_map(with_service).collect() })
    }

    fn other_holder(&self, check: &Resource) -> Option<ClusterId> {
        Record::parse(check.description())
            .cluster
            .map(|claim| claim.cluster)
            .filter(|holder| *holder != self.cluster)
    }
}
