//! The one driver. It plans a batch, and brings each of its requests about. One balancer is a batch of one.

use std::{
    net::IpAddr,
    slice,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture, stream};
use serde::Serialize;
use tokio::sync::Semaphore;

use super::{
    batch::{Batch, Planned, confirmed_plan},
    event::Event,
    gaps::Gaps,
    graph::{Executor, Shared},
    shutdown::Shutdown,
};
use crate::{
    compute::{self, ComputeService, ErrorKind, Link, Priority, ResourceName},
    converge::{MAX_ROUNDS, Reconcile, converge},
    ilb::{
        Error,
        model::Request,
        observe::Survey,
        plan::{Plan, Policy, waves},
    },
};

/// Clones share their limit on gaps, and their shutdown.
#[derive(Clone)]
pub(crate) struct Driver {
    pub cloud: Arc<dyn ComputeService>,
    pub policy: Policy,
    pub check_quotas: bool,
    pub concurrency: usize,
    /// The longest wait for something that is not ours to speed up.
    pub timeout: Duration,
    pub shutdown: Shutdown,
    pub report: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    pub(super) gaps: Arc<Gaps>,
}

/// A load balancer that matches its spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Applied {
    /// Its name.
    pub name: ResourceName,
    /// Its IPs, IPv4 first.
    pub ips: Vec<IpAddr>,
    /// Whether anything had to be written.
    pub changed: bool,
    /// Every resource that it owns.
    pub parts: Vec<Link>,
    /// The internal DNS names of its forwarding rules.
    pub dns_names: Vec<String>,
}

impl Driver {
    pub(crate) fn new(cloud: Arc<dyn ComputeService>, policy: Policy) -> Self {
        Self {
            cloud,
            policy,
            check_quotas: true,
            concurrency: 32,
            timeout: Duration::from_secs(600),
            shutdown: Shutdown::new(),
            report: Arc::new(|_| {}),
            gaps: Arc::default(),
        }
    }

    /// Says what a run would write for each request, and writes nothing.
    pub(crate) async fn preview(&self, requests: &[Request<'_>]) -> Vec<Planned> {
        let mut batch = Batch::plan(&*self.cloud, requests).await;
        batch.refuse_full_pools(&*self.cloud, requests).await;
        if self.check_quotas {
            for (position, warning) in batch.over_quota(&*self.cloud).await {
                batch.plans[position].iter_mut().for_each(|plan| plan.warnings.push(warning.clone()));
            }
        }
        let plans = batch.refusals.into_iter().zip(batch.plans).map(|(refusal, plan)| refusal.and(plan));
        let policy = self.policy.for_preview();
        plans.map(|plan| plan.and_then(|plan| policy.approve(&plan).map(|()| plan))).collect()
    }

    /// Returns a result for each request, in order. One's failure does not stop the others.
    pub(crate) async fn run(&self, requests: &[Request<'_>]) -> Vec<Result<Applied, Error>> {
        let mut results = self.pass(requests).await;
        // An insert of a killed run may have landed since the listing, so deletes check their work. They do so
        // together, at the cost of one more listing.
        let has_deleted = |request: &Request<'_>, result: &Result<Applied, Error>| {
            request.is_delete() && result.as_ref().is_ok_and(|applied| applied.changed)
        };
        let mut unchecked: Vec<usize> = (0..requests.len()).collect();
        unchecked.retain(|position| has_deleted(&requests[*position], &results[*position]));
        for _ in 0..MAX_ROUNDS {
            let again: Vec<Request<'_>> =
                unchecked.iter().map(|position| requests[*position].clone()).collect();
            for (position, result) in std::mem::take(&mut unchecked).into_iter().zip(self.pass(&again).await)
            {
                if has_deleted(&requests[position], &result) {
                    unchecked.push(position);
                }
                results[position] = result.map(|applied| Applied { changed: true, ..applied });
            }
        }
        for position in unchecked {
            results[position] = Err(unfinished(&requests[position]));
        }
        results
    }

    async fn pass(&self, requests: &[Request<'_>]) -> Vec<Result<Applied, Error>> {
        let Some(batch) = self.shutdown.unless_requested(self.plan_batch(requests)).await else {
            return requests.iter().map(|request| Err(stopped(request))).collect();
        };
        let shared = &Shared { picker: batch.picker(requests), has_failed_gap: AtomicBool::new(false) };
        let (surveys, refusals) = (&batch.surveys, &batch.refusals);
        let turns = &Arc::new(Semaphore::new(self.concurrency));
        let mut results = Vec::with_capacity(requests.len());
        for wave in waves(batch.plans) {
            let starting_at_once = if results.is_empty() { self.concurrency } else { 0 };
            let run =
                |((place, (position, planned)), turn): ((usize, (usize, Planned)), _)| -> BoxFuture<'_, _> {
                    Box::pin(async move {
                        let request = &requests[position];
                        let survey = surveys.get(&request.identity.region);
                        let writes_nothing =
                            !request.is_delete() && planned.as_ref().is_ok_and(Plan::is_empty);
                        let planned = match (&refusals[position], survey) {
                            (Err(refusal), _) => return (position, Err(refusal.clone())),
                            // A plan that rests on a listing, or has waited for its turn, is too old to write by.
                            (_, Some(survey))
                                if !writes_nothing && (survey.is_complete || place >= starting_at_once) =>
                            {
                                self.unless_stopped(request, confirmed_plan(survey, request)).await
                            }
                            _ => planned,
                        };
                        let mut executor = Executor::new(self, shared, request, turn);
                        let run = Run { driver: self, request, executor: &mut executor, changed: false };
                        let result = converge(run, planned).await;
                        (position, executor.finish(result).await)
                    })
                };
            let turns = stream::repeat(turns.clone()).then(Semaphore::acquire_owned).map(Result::ok);
            let runs = stream::iter(wave).enumerate().zip(turns).map(run);
            results.extend(runs.buffer_unordered(usize::MAX).collect::<Vec<_>>().await);
        }
        results.sort_by_key(|(position, _)| *position);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// A new balancer that a quota leaves no room for is not begun. An edit goes as far as it can, which may end an outage.
    async fn plan_batch(&self, requests: &[Request<'_>]) -> Batch<'_> {
        let mut batch = Batch::plan(&*self.cloud, requests).await;
        if self.check_quotas && batch.plans.iter().flatten().any(Plan::begins_a_balancer) {
            for (position, warning) in batch.over_quota(&*self.cloud).await {
                if batch.plans[position].as_ref().is_ok_and(Plan::begins_a_balancer) {
                    batch.refusals[position] = Err(Error::QuotaExceeded { warning });
                }
            }
        }
        batch
    }

    fn plan_anew<'a>(&'a self, request: &'a Request<'_>) -> BoxFuture<'a, Planned> {
        Box::pin(async move {
            let survey =
                Survey::take(&*self.cloud, &request.identity.region, slice::from_ref(request)).await?;
            confirmed_plan(&survey, request).await
        })
    }

    async fn unless_stopped(
        &self,
        request: &Request<'_>,
        planning: impl Future<Output = Planned>,
    ) -> Planned {
        self.shutdown.unless_requested(planning).await.unwrap_or_else(|| Err(stopped(request)))
    }
}

fn stopped(request: &Request<'_>) -> Error {
    Error::Stopped { name: request.identity.name.clone() }
}

fn unfinished(request: &Request<'_>) -> Error {
    let cause = compute::Error::new(ErrorKind::Other, "another writer keeps changing it");
    Error::Cloud { step: format!("finish load balancer {}", request.identity.name), cause }
}

/// The work on one request.
struct Run<'r, 'a> {
    driver: &'a Driver,
    request: &'a Request<'a>,
    executor: &'r mut Executor<'a>,
    changed: bool,
}

impl Reconcile for Run<'_, '_> {
    type Plan = Plan;
    type Output = Applied;
    type Error = Error;

    async fn plan(&mut self, _: Option<&Plan>) -> Planned {
        let planning = self.driver.plan_anew(self.request);
        if self.executor.is_down() {
            Priority::Outage.scope(planning).await
        } else {
            self.driver.unless_stopped(self.request, planning).await
        }
    }

    async fn apply(&mut self, plan: &Plan) -> Result<Option<Applied>, Error> {
        self.driver.policy.approve(plan)?;
        self.changed |= !plan.is_empty();
        let ips = self.executor.execute(plan).await?;
        let (parts, dns_names) = (plan.outputs.parts.clone(), plan.outputs.dns_names.clone());
        Ok(Some(Applied { name: plan.name.clone(), ips, changed: self.changed, parts, dns_names }))
    }

    fn same_writes(one: &Plan, other: &Plan) -> bool {
        let mut pairs = one.steps.iter().zip(&other.steps);
        one.steps.len() == other.steps.len()
            && pairs.all(|(one, other)| {
                (&one.resource, one.id, &one.write) == (&other.resource, other.id, &other.write)
            })
    }

    fn unfinished(&self) -> Error {
        unfinished(self.request)
    }
}
