//! One leader's term: feeds the scheduler from the watches, and runs the work that it hands out.

use std::{future::pending, panic, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::runtime::watcher::Config;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval},
};
use tracing::{error, info, warn};

use super::{
    drift::{self, Rules},
    queue::Started,
    scheduler::{Epoch, Options, Scheduler},
};
use crate::{
    compute::Priority,
    controller::{
        backends::SERVICE_LABEL,
        election::Fence,
        kube::{Seen, watch},
        service::{Key, Problem, Reason},
        sync::{Checked, Outcome, Releases, SHORTEST_RETRY, SyncJob, Syncer, ZonalJob, ZonalTask},
        telemetry::{Metrics, Readiness},
    },
    text::listed,
};

/// Changes to Nodes are gathered for this long, and timers are this exact.
const TICK: Duration = Duration::from_millis(250);
/// Running syncs get this long to end, and as long again to put back deleted rules. A pod gets 30 s to stop.
const GRACE: Duration = Duration::from_secs(10);
/// For at most this long a new leader works only on what is down.
const REPAIRS_FIRST: Duration = Duration::from_secs(5);
/// For this long a write of the last leader may still land.
const LATE_WRITES: Duration = Duration::from_secs(10 * 60);
/// The pause between quick checks, while such a write may land, a zone cannot be reached or syncs fail.
const CHECK_PERIOD: Duration = Duration::from_secs(15);

/// The pause between looks for load balancers that another cluster has inherited.
const LOSS_PERIOD: Duration = Duration::from_secs(30);

enum Finished {
    Sync(Key, Outcome),
    Zonal(ZonalTask, Result<(), Problem>),
    Check(Epoch, Option<Rules>),
    /// The Services whose load balancer another cluster holds.
    Lost(Vec<Key>),
    Releases(Releases),
    /// The first half of a resync. Its findings do not wait for the second, which reads groups.
    Plans(Epoch, Vec<(Key, Result<Checked, Problem>)>),
    Resync {
        is_ok: bool,
    },
}

pub(crate) struct Leader<'a> {
    pub syncer: Arc<Syncer>,
    pub metrics: &'a Arc<Metrics>,
    pub readiness: &'a Readiness,
    pub fence: &'a Fence,
    pub options: Options,
}

/// When the searches for drift are due. `None` while one runs.
struct Timers {
    started: Instant,
    has_checked: bool,
    has_resynced: bool,
    /// Whether only what is down is worked on.
    is_repairing_first: bool,
    check_until: Instant,
    check: Option<Instant>,
    resync: Option<Instant>,
    losses: Option<Instant>,
    /// `None` while no address is known to wait for its release.
    releases: Option<Instant>,
}

impl Leader<'_> {
    /// Works until `stop`, then gives the running syncs a moment to end. Dropping it cancels them at once.
    pub(crate) async fn run(&self, stop: impl Future<Output = ()>) {
        let mut syncs = JoinSet::new();
        tokio::select! {
            () = self.work(&mut syncs) => {}
            () = stop => {}
        }
        for _ in 0..2 {
            _ = tokio::time::timeout(GRACE, async { while syncs.join_next().await.is_some() {} }).await;
            self.syncer.balancers.shutdown.request();
        }
        if !syncs.is_empty() {
            let missing_rules = listed(self.syncer.balancers.shutdown.missing_rules());
            warn!(syncs = syncs.len(), missing_rules, "leaving unfinished syncs to the next leader");
        }
    }

    async fn work(&self, syncs: &mut JoinSet<Finished>) {
        let Syncer { services, translator, cloud, .. } = &*self.syncer;
        let mut scheduler = Scheduler::new(translator.clone(), self.options, cloud.cache.clone());
        let mut nodes = watch::all(&services.client, Config::default());
        let mut slices = watch::all(&services.client, Config::default().labels(SERVICE_LABEL));
        let mut services = watch::all(&services.client, Config::default());
        load(&mut nodes, |seen| scheduler.see_node(seen)).await;
        scheduler.apply_node_changes();
        load(&mut slices, |seen| scheduler.see_slice(seen)).await;
        load(&mut services, |seen| scheduler.see_service(seen, Instant::now())).await;
        self.readiness.set_loading(false);

        let mut timers = Timers::new(scheduler.has_served_services());
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Unlike a sync, none of these deletes a rule to make it again, so they get no grace at a stop.
        let mut others = JoinSet::new();
        loop {
            let finished = tokio::select! {
                Some(seen) = nodes.next() => { scheduler.see_node(seen); None }
                Some(seen) = slices.next() => { scheduler.see_slice(seen); None }
                Some(seen) = services.next() => { scheduler.see_service(seen, Instant::now()); None }
                Some(ended) = syncs.join_next() => Some(joined(ended).await),
                Some(ended) = others.join_next() => Some(joined(ended).await),
                _ = ticks.tick() => {
                    scheduler.apply_node_changes();
                    scheduler.follow_backends(Instant::now());
                    self.metrics.set_gauges(scheduler.gauges());
                    if !scheduler.is_in_burst() {
                        cloud.shared.clear();
                    }
                    None
                }
            };
            let now = Instant::now();
            if let Some(finished) = finished {
                self.take_in(finished, &mut scheduler, &mut timers, &mut others, now);
            }
            timers.is_repairing_first &=
                now < timers.started + REPAIRS_FIRST && (!timers.has_checked || scheduler.is_repairing());
            self.start_searches(&mut scheduler, &mut timers, &mut others, now);
            scheduler.follow_backends(now);
            let lowest = if timers.is_repairing_first { Priority::Outage } else { Priority::Background };
            while let Some(job) = scheduler.next_sync(lowest, now) {
                syncs.spawn(self.fence.guard(self.sync(job)));
            }
            scheduler.follow_backends(now);
            while let Some(job) = scheduler.next_zonal(lowest, now) {
                others.spawn(self.fence.guard(self.zonal(job)));
            }
        }
    }

    fn take_in(
        &self,
        finished: Finished,
        scheduler: &mut Scheduler,
        timers: &mut Timers,
        tasks: &mut JoinSet<Finished>,
        now: Instant,
    ) {
        match finished {
            Finished::Sync(key, outcome) => {
                let release_after = self.syncer.balancers.release_after;
                // It may have given up an address.
                if !release_after.is_zero() {
                    timers.look_for_releases_by(now + release_after);
                }
                scheduler.finish_sync(&key, outcome, now);
            }
            Finished::Releases(Releases { to_sync, next }) => {
                to_sync.iter().for_each(|key| scheduler.see_due_release(key, now));
                if let Some(next) = next {
                    timers.look_for_releases_by(now + next);
                }
            }
            Finished::Zonal(task, result) => scheduler.finish_zonal(&task, result, now),
            Finished::Check(epoch, rules) => {
                if let Some(rules) = rules {
                    scheduler.see_rules(&rules, epoch, now);
                }
                (timers.check, timers.has_checked) = (Some(now + CHECK_PERIOD), true);
            }
            Finished::Lost(services) => {
                services.iter().for_each(|key| scheduler.see_loss(key, now));
                timers.losses = Some(now + LOSS_PERIOD);
            }
            Finished::Plans(epoch, plans) => {
                let drifted = plans
                    .iter()
                    .filter(|(_, plan)| plan.as_ref().is_ok_and(|checked| !checked.plan.is_empty()));
                let errors = plans.iter().filter_map(|(_, plan)| plan.as_ref().err());
                let errors = Vec::from_iter(errors.filter(|problem| problem.reason != Reason::OtherCluster));
                let (failed, error) = (errors.len(), errors.first().map(|problem| problem.message.clone()));
                info!(services = plans.len(), drifted = drifted.count(), failed, error, "resynced");
                plans.into_iter().for_each(|(key, plan)| scheduler.see_plan(&key, plan, epoch, now));
                self.spawn(tasks, Priority::Background, move |syncer| async move {
                    drift::read_groups(&syncer.cloud).await;
                    Finished::Resync { is_ok: failed == 0 }
                });
            }
            Finished::Resync { is_ok } => {
                (timers.resync, timers.has_resynced) = (now.checked_add(self.options.resync_period), true);
                scheduler.follow_backends(now);
                self.metrics.set_gauges(scheduler.gauges());
                self.metrics.count_resync(is_ok);
            }
        }
    }

    /// Starts the searches that are due. They have no deadline but that of each call: under the rate limit, their
    /// length grows with the cluster.
    fn start_searches(
        &self,
        scheduler: &mut Scheduler,
        timers: &mut Timers,
        tasks: &mut JoinSet<Finished>,
        now: Instant,
    ) {
        let is_resync_due = timers.resync.is_some_and(|due| due <= now);
        let calls_for_check =
            !timers.has_checked || is_resync_due || now < timers.check_until || scheduler.lacks_a_listing();
        if timers.check.take_if(|due| *due <= now && calls_for_check).is_some() {
            let epoch = scheduler.epoch();
            self.spawn(tasks, Priority::Urgent, move |syncer| async move {
                Finished::Check(epoch, drift::quick_check(&syncer.cloud).await)
            });
        }
        if timers.losses.take_if(|due| *due <= now && scheduler.has_served_services()).is_some() {
            self.spawn(tasks, Priority::Urgent, move |syncer| async move {
                let lost = syncer.guard.lost(&syncer.cloud, now).await;
                let lost = lost.inspect_err(|error| warn!(%error, "cannot look for other clusters"));
                Finished::Lost(lost.iter().flat_map(|lost| lost.keys().cloned()).collect())
            });
        }
        if timers.releases.take_if(|due| *due <= now).is_some() {
            self.spawn(tasks, Priority::Background, |syncer| async move {
                Finished::Releases(syncer.release_due().await.unwrap_or_else(|problem| {
                    warn!(error = problem.message, "cannot look for addresses to release");
                    Releases { to_sync: Vec::new(), next: Some(SHORTEST_RETRY) }
                }))
            });
        }
        if timers.resync.take_if(|due| *due <= now && !timers.is_repairing_first).is_some() {
            let (epoch, services) = scheduler.start_resync(now);
            // The first also finds the edits that were made while no replica led.
            let priority = if timers.has_resynced { Priority::Background } else { Priority::Urgent };
            self.spawn(tasks, priority, move |syncer| async move {
                Finished::Plans(epoch, syncer.resync(services).await)
            });
        }
    }

    fn spawn<F>(&self, tasks: &mut JoinSet<Finished>, priority: Priority, task: impl FnOnce(Arc<Syncer>) -> F)
    where
        F: Future<Output = Finished> + Send + 'static,
    {
        tasks.spawn(self.fence.guard(priority.scope(task(self.syncer.clone()))));
    }

    fn sync(&self, started: Started<SyncJob>) -> impl Future<Output = Finished> + use<> {
        let (syncer, metrics) = (self.syncer.clone(), self.metrics.clone());
        self.prioritized(started, move |job| async move {
            let (key, started) = (job.key.clone(), Instant::now());
            let outcome =
                panic::AssertUnwindSafe(syncer.run(job)).catch_unwind().await.unwrap_or_else(|_| {
                    error!(service = %key, "the sync panicked");
                    Outcome::Failed
                });
            metrics.count_sync(outcome.label(), started.elapsed());
            Finished::Sync(key, outcome)
        })
    }

    fn zonal(&self, started: Started<ZonalJob>) -> impl Future<Output = Finished> + use<> {
        let (syncer, due) = (self.syncer.clone(), started.due);
        self.prioritized(started, move |job| async move {
            let result = job.run(&syncer, due).await;
            Finished::Zonal(job.task, result)
        })
    }

    /// Runs a task at its priority, and records how long it waited and took.
    fn prioritized<T, F: Future, R: FnOnce(T) -> F>(
        &self,
        Started { task, priority, due, .. }: Started<T>,
        run: R,
    ) -> impl Future<Output = F::Output> + use<T, F, R> {
        let (metrics, waited) = (self.metrics.clone(), due.elapsed());
        async move {
            let output = priority.scope(run(task)).await;
            metrics.count_task(priority.get(), waited, due.elapsed());
            output
        }
    }
}

impl Timers {
    fn look_for_releases_by(&mut self, due: Instant) {
        self.releases = Some(self.releases.map_or(due, |earlier| earlier.min(due)));
    }

    fn new(has_predecessor: bool) -> Self {
        let now = Instant::now();
        Self {
            started: now,
            has_checked: false,
            has_resynced: false,
            is_repairing_first: true,
            check_until: if has_predecessor { now + LATE_WRITES } else { now },
            check: Some(now),
            resync: Some(now),
            losses: Some(now + LOSS_PERIOD),
            releases: Some(now + REPAIRS_FIRST),
        }
    }
}

/// Follows a watch to the end of its first listing.
async fn load<K>(watch: &mut BoxStream<'static, Seen<K>>, mut see: impl FnMut(Seen<K>)) {
    while let Some(seen) = watch.next().await {
        let is_last = matches!(seen, Seen::Listed(_));
        see(seen);
        if is_last {
            return;
        }
    }
}

/// A task is cancelled only when the runtime shuts down, which ends its caller too.
async fn joined<T>(ended: Result<T, JoinError>) -> T {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(payload)) => panic::resume_unwind(payload),
        Err(Err(_)) => pending().await,
    }
}
