//! One leader's term: feeds the board from the watches, and runs the work that it hands out.

use std::{future::pending, panic, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::runtime::watcher::Config;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval},
};
use tracing::{error, info, warn};

use super::{
    board::Board,
    endpoints::SERVICE_LABEL,
    fence::Fence,
    key::Key,
    metrics::Metrics,
    probes::Readiness,
    queue::Queue,
    sync::{Job, Outcome, Syncer},
    watch::{self, Seen},
};
use crate::ilb::{self, Plan};

/// Changes to Nodes and slices are gathered for this long, and timers are this exact.
const TICK: Duration = Duration::from_millis(250);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(5 * 60);
/// Well inside the 30 s that a pod gets to stop.
const GRACE: Duration = Duration::from_secs(15);

type Plans = Vec<(Key, Result<Plan, ilb::Error>)>;

pub(super) struct Term<'a> {
    pub syncer: &'a Arc<Syncer>,
    pub metrics: &'a Arc<Metrics>,
    pub readiness: &'a Readiness,
    pub fence: &'a Fence,
    pub workers: usize,
    pub resync_period: Duration,
}

impl Term<'_> {
    /// Works until `stop`, then gives the running syncs a moment to end. Dropping it cancels them at once.
    pub(super) async fn run(&self, stop: impl Future<Output = ()>) {
        let mut syncs = JoinSet::new();
        tokio::select! {
            () = self.work(&mut syncs) => {}
            () = stop => {}
        }
        let finish = async { while syncs.join_next().await.is_some() {} };
        if tokio::time::timeout(GRACE, finish).await.is_err() {
            warn!(syncs = syncs.len(), "leaving unfinished syncs to the next leader");
        }
    }

    async fn work(&self, syncs: &mut JoinSet<(Key, Outcome)>) {
        let Syncer { client, settings, .. } = &**self.syncer;
        let queue = Queue::new(self.workers, self.resync_period.min(LONGEST_RETRY_DELAY));
        let mut board = Board::new(settings.clone(), queue);
        let mut nodes = watch::all(client, Config::default());
        let mut slices = watch::all(client, Config::default().labels(SERVICE_LABEL));
        let mut services = watch::all(client, Config::default());
        load(&mut nodes, |seen| board.see_node(seen)).await;
        load(&mut slices, |seen| board.see_slice(seen)).await;
        load(&mut services, |seen| board.see_service(seen)).await;
        self.readiness.set_loading(false);

        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut resync = JoinSet::new();
        let (mut next_resync, mut is_first) = (Some(Instant::now()), true);
        loop {
            tokio::select! {
                Some(seen) = nodes.next() => board.see_node(seen),
                Some(seen) = slices.next() => board.see_slice(seen),
                Some(seen) = services.next() => board.see_service(seen),
                Some(ended) = syncs.join_next() => {
                    let (key, outcome) = joined(ended).await;
                    board.finish(&key, outcome, Instant::now());
                }
                Some(ended) = resync.join_next() => {
                    self.follow_up(&mut board, joined(ended).await, is_first);
                    (next_resync, is_first) = (Instant::now().checked_add(self.resync_period), false);
                }
                _ = ticks.tick() => {
                    board.follow_backends();
                    self.metrics.set_tally(board.tally());
                    if next_resync.take_if(|due| *due <= Instant::now()).is_some() {
                        resync.spawn(self.fence.guard(self.plan_all(&mut board)));
                    }
                }
            }
            while let Some(job) = board.next_job(Instant::now()) {
                syncs.spawn(self.fence.guard(self.sync(job)));
            }
        }
    }

    fn sync(&self, job: Job) -> impl Future<Output = (Key, Outcome)> + use<> {
        let (syncer, metrics) = (self.syncer.clone(), self.metrics.clone());
        async move {
            let (key, started) = (job.key.clone(), Instant::now());
            let outcome =
                panic::AssertUnwindSafe(syncer.run(job)).catch_unwind().await.unwrap_or_else(|_| {
                    error!(service = %key, "the sync panicked");
                    Outcome::Failed
                });
            metrics.count_sync(outcome, started.elapsed());
            (key, outcome)
        }
    }

    /// It has no deadline but that of each call: under the rate limit, its length grows with the cluster.
    fn plan_all(&self, board: &mut Board) -> impl Future<Output = Plans> + use<> {
        let ((keys, specs), syncer) = (board.start_resync(), self.syncer.clone());
        async move { keys.into_iter().zip(syncer.provisioner.plan_all(&specs).await).collect() }
    }

    fn follow_up(&self, board: &mut Board, plans: Plans, is_first: bool) {
        let drifted =
            plans.iter().filter(|(_, plan)| plan.as_ref().is_ok_and(|plan| !plan.is_empty())).count();
        let errors: Vec<_> = plans.iter().filter_map(|(_, plan)| plan.as_ref().err()).collect();
        let (services, failed, error) = (plans.len(), errors.len(), errors.first().map(ToString::to_string));
        info!(services, drifted, failed, error, "resynced");
        plans.into_iter().for_each(|(key, plan)| board.see_plan(&key, plan, is_first));
        self.metrics.set_tally(board.tally());
        self.metrics.count_resync(failed == 0);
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
