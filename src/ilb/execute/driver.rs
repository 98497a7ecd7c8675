//! The one driver. It plans a batch, and brings each of its requests about. One balancer is a batch of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde::Serialize;
use tokio::sync::Semaphore;

use super::{
    batch::{Batch, Observed, Planned, observe},
    event::Event,
    gaps::Gaps,
    graph::Shared,
    run::Outcome,
    shutdown::Shutdown,
};
use crate::{
    address::{lock::DEFAULT_TIMEOUT, restore_if_used},
    compute::{self, Address, ComputeService, ErrorKind, Link, Region, ResourceName},
    converge::MAX_ROUNDS,
    ilb::{
        Error,
        model::Request,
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
            timeout: DEFAULT_TIMEOUT,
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
        let mut outcomes = self.pass(requests, &[]).await;
        // Those that must check their work do so together, at the cost of one more listing.
        for round in 0..MAX_ROUNDS {
            self.await_inserts(requests, &mut outcomes, round > 0).boxed().await;
            let unchecked: Vec<usize> =
                (0..requests.len()).filter(|position| outcomes[*position].needs_check).collect();
            let again: Vec<Request<'_>> =
                unchecked.iter().map(|position| requests[*position].clone()).collect();
            let earlier: Vec<&Outcome> = unchecked.iter().map(|position| &outcomes[*position]).collect();
            let checked = self.pass(&again, &earlier).await;
            for (position, outcome) in unchecked.into_iter().zip(checked) {
                outcomes[position] = outcome;
            }
        }
        let checked = |(outcome, request): (Outcome, _)| {
            if outcome.needs_check { Err(unfinished(request)) } else { outcome.result }
        };
        outcomes.into_iter().zip(requests).map(checked).collect()
    }

    /// A pass that checks the work of an `earlier` one is given its outcomes.
    async fn pass(&self, requests: &[Request<'_>], earlier: &[&Outcome]) -> Vec<Outcome> {
        let Some(batch) = self.shutdown.unless_requested(self.plan_batch(requests)).await else {
            return requests.iter().map(|request| failed(stopped(request))).collect();
        };
        let shared = &Shared { picker: batch.picker(requests), has_failed_gap: AtomicBool::new(false) };
        let (surveys, anchors, refusals) = (&batch.surveys, &batch.anchors, &batch.refusals);
        let slots = Arc::new(Semaphore::new(self.concurrency));
        let mut outcomes = BTreeMap::new();
        for wave in waves(batch.plans) {
            let starting_at_once = if outcomes.is_empty() { self.concurrency } else { 0 };
            let run =
                |((place, (position, plan)), slot): ((usize, (usize, Planned)), _)| -> BoxFuture<'_, _> {
                    Box::pin(async move {
                        let request = &requests[position];
                        let is_settled = !request.is_delete() && plan.as_ref().is_ok_and(Plan::is_empty);
                        let observed = match (&refusals[position], surveys.get(&request.identity.region)) {
                            (Err(refusal), _) => return (position, failed(refusal.clone())),
                            // A plan that rests on a listing, or has waited for its slot, is too old to write by.
                            (_, Some(survey))
                                if !is_settled && (survey.is_complete || place >= starting_at_once) =>
                            {
                                match self.shutdown.unless_requested(observe(survey, request)).await {
                                    Some(observed) => observed,
                                    None => return (position, failed(stopped(request))),
                                }
                            }
                            _ => Observed { anchors: anchors[position].clone(), plan },
                        };
                        let earlier = earlier.get(position).copied();
                        (position, self.bring_about(shared, request, observed, slot, earlier).await)
                    })
                };
            let slots = stream::repeat(slots.clone()).then(Semaphore::acquire_owned).map(Result::ok);
            let runs = stream::iter(wave).enumerate().zip(slots).map(run);
            outcomes.extend(runs.buffer_unordered(usize::MAX).collect::<Vec<_>>().await);
        }
        let mut outcomes: Vec<Outcome> = outcomes.into_values().collect();
        for region in surveys.keys() {
            self.restore_used_addresses(region, requests, &mut outcomes).await;
        }
        outcomes
    }

    /// Whoever does not take the lock may have begun to use an address just before it was deleted.
    async fn restore_used_addresses(
        &self,
        region: &Region,
        requests: &[Request<'_>],
        outcomes: &mut [Outcome],
    ) {
        let mut released = Vec::new();
        for (position, outcome) in outcomes.iter_mut().enumerate() {
            if requests[position].identity.region == *region {
                released.extend(outcome.released.drain(..).map(|address| (position, address)));
            }
        }
        if released.is_empty() {
            return;
        }
        let addresses: Vec<&Address> = released.iter().map(|(_, address)| address).collect();
        let restored = restore_if_used(&*self.cloud, region, &addresses).await;
        for (position, address) in &released {
            let error = match &restored {
                Err(error) => Some(error.clone().into()),
                // An edit is done though its former address stays for others.
                Ok(_) if !requests[*position].is_delete() => None,
                Ok(restored) => restored
                    .iter()
                    .find(|(back, _)| back.link == address.link)
                    .map(|(_, users)| Error::Remains { address: address.link.clone(), users: users.clone() }),
            };
            if let Some(error) = error.filter(|_| outcomes[*position].result.is_ok()) {
                outcomes[*position] = failed(error);
            }
        }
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
}

pub(super) fn failed(error: Error) -> Outcome {
    Outcome {
        result: Err(error),
        needs_check: false,
        changed: false,
        may_have_seen_an_insert: false,
        released: Vec::new(),
        worked_on: BTreeSet::new(),
        first_rule: None,
    }
}

pub(super) fn stopped(request: &Request<'_>) -> Error {
    Error::Stopped { name: request.identity.name.clone() }
}

fn unfinished(request: &Request<'_>) -> Error {
    let cause = compute::Error::new(ErrorKind::Other, "another writer keeps changing it");
    Error::Cloud { step: format!("finish load balancer {}", request.identity.name), cause }
}
