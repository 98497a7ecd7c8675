//! Picks one leader among the replicas, through a Lease that each writes only on condition of its version.
//!
//! Clocks are never compared. A leader works for two thirds of the Lease's duration from the moment before it
//! sent a renewal; a follower waits for the whole duration from the moment after it first saw that renewal.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};

use super::{fence::Fence, leader_settings, lease::Leases, owner::choose_owner};
use crate::{
    address::Owner,
    controller::{error::Error, telemetry::Readiness},
};

const RELEASE_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) struct Elector<'a> {
    pub leases: Leases,
    pub replica: String,
    pub owner: Owner,
    /// The value of [`leader_settings::ANNOTATION`] while this replica leads.
    pub settings: String,
    pub duration: Duration,
    pub readiness: &'a Readiness,
    pub observation: Option<Observation>,
}

/// The Lease as it was last seen, and since when it has been so.
#[derive(Debug)]
pub(crate) struct Observation {
    /// `None` once it has been deleted, which its holder may not know yet.
    version: Option<String>,
    holder: Option<String>,
    duration: Duration,
    since: Instant,
}

impl Observation {
    fn next(last: Option<Self>, lease: Option<&Lease>, now: Instant) -> Option<Self> {
        let version = lease.and_then(Lease::resource_version);
        match (last, lease) {
            (Some(last), _) if last.version == version => Some(last),
            (last, None) => last.map(|last| Self { version, since: now, ..last }),
            (_, Some(lease)) => {
                let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
                let duration = Duration::from_secs(seconds.try_into().unwrap_or(0));
                Some(Self { version, holder: holder(lease).map(Into::into), duration, since: now })
            }
        }
    }

    fn excludes(&self, replica: &str, now: Instant) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder != replica) && now - self.since < self.duration
    }
}

pub(crate) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

enum Attempt {
    /// We may work until this moment.
    Held(Instant),
    HeldByOther,
    Failed,
}

impl Elector<'_> {
    /// Waits until this replica leads.
    pub(crate) async fn acquire(&mut self) -> Result<Fence, Error> {
        let mut has_announced = false;
        loop {
            match self.attempt().await? {
                Attempt::Held(deadline) => return Ok(Fence::until(deadline)),
                Attempt::HeldByOther if !has_announced => {
                    let leader =
                        self.observation.as_ref().and_then(|observation| observation.holder.as_deref());
                    info!(leader, "standing by");
                    has_announced = true;
                }
                Attempt::HeldByOther | Attempt::Failed => {}
            }
            sleep(self.pause()).await;
        }
    }

    /// Renews the Lease, and returns when it is lost.
    pub(crate) async fn hold(&mut self, fence: &Fence) -> Result<(), Error> {
        while fence.is_open() {
            let renewal = async {
                sleep(self.pause()).await;
                self.attempt().await
            };
            match timeout_at(fence.deadline(), renewal).await.unwrap_or(Ok(Attempt::Failed))? {
                Attempt::Held(deadline) => fence.extend(deadline),
                Attempt::HeldByOther => fence.close(),
                Attempt::Failed => {}
            }
        }
        Ok(())
    }

    /// Lets another replica start at once. All work must have stopped.
    pub(crate) async fn release(&self) {
        let release = async {
            // A renewal that was cut off may land between the read and the write.
            match self.try_release().await {
                Err(error) if error.has_status(409) => self.try_release().await,
                released => released,
            }
        };
        if !matches!(timeout(RELEASE_DEADLINE, release).await, Ok(Ok(()))) {
            warn!("cannot give up the Lease; another replica takes over when it runs out");
        }
    }

    async fn try_release(&self) -> Result<(), Error> {
        let lease = self.leases.read().await?;
        let Some(mut lease) = lease.filter(|lease| holder(lease) == Some(&self.replica)) else {
            return Ok(());
        };
        lease.spec.get_or_insert_default().holder_identity = None;
        self.leases.write(lease, &self.owner).await.map(drop)
    }

    fn pause(&self) -> Duration {
        self.duration * 2 / 15
    }

    /// Fails only for what trying again cannot mend.
    async fn attempt(&mut self) -> Result<Attempt, Error> {
        // Short enough that one request that hangs does not cost the Lease.
        let limit = self.duration / 3;
        let cause = match timeout(limit, self.take()).await {
            Ok(Ok(attempt)) => {
                self.readiness.set_reaching_lease(true);
                return Ok(attempt);
            }
            Ok(Err(error)) if error.has_status(409) => return Ok(Attempt::Failed),
            Ok(Err(error @ Error::Kubernetes { .. })) => error.to_string(),
            Ok(Err(error)) => return Err(error),
            Err(_) => format!("no answer from the API server within {limit:?}"),
        };
        self.readiness.set_reaching_lease(false);
        warn!(error = cause, "cannot reach the Lease");
        Ok(Attempt::Failed)
    }

    async fn take(&mut self) -> Result<Attempt, Error> {
        let found = self.leases.read().await?;
        self.observe(found.as_ref());
        let mut lease = found.unwrap_or_default();
        choose_owner(Some(&self.owner), &self.leases.recorded_owner(&lease)?.into_iter().collect())?;
        if self
            .observation
            .as_ref()
            .is_some_and(|observation| observation.excludes(&self.replica, Instant::now()))
        {
            return Ok(Attempt::HeldByOther);
        }

        let (sent, now) = (Instant::now(), MicroTime(Timestamp::now()));
        let is_new_holder = holder(&lease) != Some(&self.replica);

        lease.annotations_mut().insert(leader_settings::ANNOTATION.into(), self.settings.clone());
        let spec = lease.spec.get_or_insert_default();
        if is_new_holder {
            spec.holder_identity = Some(self.replica.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        let written = self.leases.write(lease, &self.owner).await?;
        self.observe(Some(&written));
        Ok(Attempt::Held(sent + self.duration * 2 / 3))
    }

    fn observe(&mut self, lease: Option<&Lease>) {
        self.observation = Observation::next(self.observation.take(), lease, Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A second, the version and holder that are read then, and whether replica `b` may write.
    type Row = (u64, Option<(&'static str, &'static str)>, bool);

    fn follow(story: &[Row]) {
        let (start, mut observation) = (Instant::now(), None);
        for (second, read, may_write) in story {
            let lease = read.map(|(version, holder)| {
                // The holder's clock is far off, which must not matter.
                let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"});
                serde_json::from_value(json!({"metadata": {"resourceVersion": version}, "spec": spec})).unwrap()
            });
            let now = start + Duration::from_secs(*second);
            observation = Observation::next(observation, lease.as_ref(), now);
            assert_eq!(
                !observation.as_ref().is_some_and(|seen| seen.excludes("b", now)),
                *may_write,
                "at {second} s"
            );
        }
    }

    #[test]
    fn a_follower_waits_a_whole_duration_from_the_last_renewal_that_it_saw() {
        let (first, second) = (Some(("1", "a")), Some(("2", "a")));
        follow(&[(0, first, false), (14, second, false), (28, second, false), (29, second, true)]);
    }

    #[test]
    fn a_lease_that_is_new_released_or_ours_is_free_at_once() {
        follow(&[
            (0, None, true),
            (1, Some(("1", "a")), false),
            (2, Some(("2", "")), true),
            (3, Some(("3", "b")), true),
        ]);
    }

    #[test]
    fn deleting_the_lease_does_not_cut_its_holders_term_short() {
        follow(&[(0, Some(("1", "a")), false), (10, None, false), (24, None, false), (25, None, true)]);
    }
}
