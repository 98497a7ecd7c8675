//! Brings requests about, one or many at a time: observes, plans and applies.

use std::{slice, sync::Arc};

use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::graph::Applier;
use crate::{
    address::Picker,
    compute::{self, ErrorKind, Priority},
    converge::{Reconcile, converge},
    ilb::{
        Applied, Error, Provisioner,
        model::Request,
        observe::{self, Listed, Query, Reader, Snapshot, each},
        plan::{self, Plan, Preflight, Write, warn_of_quotas},
    },
};

type Planned = Result<Plan, Error>;

impl Provisioner {
    pub(crate) async fn observe(&self, request: &Request<'_>) -> Result<Snapshot, Error> {
        observe::confirm(&*self.cloud, request, &self.list(slice::from_ref(request)).await?).await
    }

    async fn plan_request(&self, request: &Request<'_>) -> Planned {
        self.confirmed_plan(request, &self.list(slice::from_ref(request)).await?).await
    }

    pub(crate) async fn plan_requests(&self, requests: &[Request<'_>]) -> Vec<Planned> {
        let listed = &match self.list(requests).await {
            Ok(listed) => listed,
            Err(error) => return vec![Err(error); requests.len()],
        };
        let mut plans = self.first_plans(requests, listed).await;
        // What a plan cuts, or takes over, cannot be told from listings alone.
        let is_inexact = |request: &Request<'_>, plan: &Planned| {
            request.takes_over() && !plan.as_ref().is_ok_and(Plan::is_empty)
                || plan.as_ref().is_ok_and(|plan| plan.query != Query::default())
        };
        let inexact: Vec<_> = (0..requests.len())
            .filter(|index| listed.is_complete && is_inexact(&requests[*index], &plans[*index]))
            .collect();
        for (index, plan) in each(inexact, |index| self.confirmed_plan(&requests[index], listed)).await {
            plans[index] = plan;
        }
        let conflicts = plan::check_conflicts(requests, &plans);
        let preflight = Preflight::new(&*self.cloud, &self.region);
        let named =
            plans.iter().flatten().flat_map(|plan| &plan.steps).filter_map(|step| match &step.write {
                Write::Reserve { address, .. } if address.ip.is_some() => Some((**address).clone().into()),
                _ => None,
            });
        let (mut checked, picker) = (Vec::with_capacity(plans.len()), Picker::beside(named.collect()));
        for (conflict, plan) in conflicts.into_iter().zip(plans) {
            let plan = preflight.check_pools(conflict.and(plan), &picker).await;
            checked.push(preflight.check(plan).await.and_then(|plan| self.permitted(plan)));
        }
        if self.check_quotas {
            warn_of_quotas(&*self.cloud, &mut Vec::from_iter(checked.iter_mut().flatten())).await;
        }
        checked
    }

    pub(crate) async fn run(&self, request: &Request<'_>) -> Result<Applied, Error> {
        let preflight = Preflight::new(&*self.cloud, &self.region);
        let planning = async { preflight.check(self.plan_request(request).await).await };
        self.converge(request, self.unless_stopped(request, planning).await, &Picker::default(), None).await
    }

    pub(crate) async fn run_all(&self, requests: &[Request<'_>]) -> Vec<Result<Applied, Error>> {
        let planning = async {
            let listed = self.list(requests).await?;
            Ok((self.first_plans(requests, &listed).await, listed))
        };
        let (plans, listed) = match self.shutdown.unless_requested(planning).await {
            Some(Ok(planned)) => planned,
            Some(Err(error)) => return vec![Err(error); requests.len()],
            None => return requests.iter().map(|request| Err(stopped(request))).collect(),
        };
        let (conflicts, listed) = (&plan::check_conflicts(requests, &plans), &listed);
        let preflight = &Preflight::new(&*self.cloud, &self.region);
        let turns = &Arc::new(Semaphore::new(self.concurrency));
        let picker = &Picker::default();
        let mut results = Vec::with_capacity(requests.len());
        for wave in plan::waves(plans) {
            let starts_at_once = if results.is_empty() && !listed.is_complete { self.concurrency } else { 0 };
            let run = |((position, (index, planned)), turn): ((usize, (usize, Planned)), _)| {
                async move {
                    let request = &requests[index];
                    // A plan that rests on a listing, or has waited for its turn, is too old to write by.
                    let stands = position < starts_at_once
                        || !request.is_delete() && planned.as_ref().is_ok_and(Plan::is_empty);
                    let planned = match &conflicts[index] {
                        Err(conflict) => Err(conflict.clone()),
                        Ok(()) if stands => planned,
                        Ok(()) => self.unless_stopped(request, self.confirmed_plan(request, listed)).await,
                    };
                    (index, self.converge(request, preflight.check(planned).await, picker, turn).await)
                }
            };
            let turns = stream::repeat(turns).then(|turns| turns.clone().acquire_owned()).map(Result::ok);
            let runs = stream::iter(wave).enumerate().zip(turns).map(run);
            results.extend(runs.buffer_unordered(usize::MAX).collect::<Vec<_>>().await);
        }
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn permitted(&self, plan: Plan) -> Planned {
        self.policy.for_preview().approve(&plan).map(|()| plan)
    }

    async fn unless_stopped(
        &self,
        request: &Request<'_>,
        planning: impl Future<Output = Planned>,
    ) -> Planned {
        self.shutdown.unless_requested(planning).await.unwrap_or_else(|| Err(stopped(request)))
    }

    async fn list(&self, requests: &[Request<'_>]) -> Result<Listed, Error> {
        observe::list(&*self.cloud, &self.region, requests).await
    }

    async fn first_plans(&self, requests: &[Request<'_>], listed: &Listed) -> Vec<Planned> {
        if listed.is_complete {
            return requests.iter().map(|request| plan::plan(request, &listed.snapshot)).collect();
        }
        let plans = each(0..requests.len(), |index| self.confirmed_plan(&requests[index], listed)).await;
        plans.into_iter().map(|(_, plan)| plan).collect()
    }

    async fn confirmed_plan(&self, request: &Request<'_>, listed: &Listed) -> Planned {
        let snapshot = observe::confirm(&*self.cloud, request, listed).await?;
        if request.is_delete() {
            observe::check_caught_up(request, listed, &snapshot)?;
        }
        let plan = plan::plan(request, &snapshot)?;
        let mut reader = Reader { cloud: &*self.cloud, snapshot };
        if observe::supplement(&mut reader, &plan).await? {
            plan::plan(request, &reader.snapshot)
        } else {
            Ok(plan)
        }
    }

    async fn converge(
        &self,
        request: &Request<'_>,
        planned: Planned,
        picker: &Picker,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<Applied, Error> {
        let applier = Applier::new(self, picker, turn);
        converge(Run { provisioner: self, request, applier, changed: false }, planned).await
    }
}

fn stopped(request: &Request<'_>) -> Error {
    Error::Stopped { name: request.identity.name.clone() }
}

/// The work on one request.
struct Run<'a> {
    provisioner: &'a Provisioner,
    request: &'a Request<'a>,
    applier: Applier<'a>,
    changed: bool,
}

impl Reconcile for Run<'_> {
    type Plan = Plan;
    type Output = Applied;
    type Error = Error;

    async fn plan(&mut self, _: Option<&Plan>) -> Planned {
        let planning = self.provisioner.plan_request(self.request);
        match self.applier.is_down() {
            true => Priority::Outage.scope(planning).await,
            false => self.provisioner.unless_stopped(self.request, planning).await,
        }
    }

    async fn apply(&mut self, plan: &Plan) -> Result<Option<Applied>, Error> {
        let Self { provisioner, request, .. } = *self;
        provisioner.policy.approve(plan)?;
        self.changed |= !plan.is_empty();
        let ips = self.applier.apply(plan).await?;
        // An insert of a crashed apply may have landed since the listing, so a delete checks its work.
        let is_done = plan.is_empty() || !request.is_delete();
        Ok(is_done.then(|| Applied { name: plan.name.clone(), ips, changed: self.changed }))
    }

    fn same_writes(one: &Plan, other: &Plan) -> bool {
        let mut pairs = one.steps.iter().zip(&other.steps);
        one.steps.len() == other.steps.len()
            && pairs.all(|(one, other)| (&one.resource, &one.write) == (&other.resource, &other.write))
    }

    fn unfinished(&self) -> Error {
        let cause = compute::Error::new(ErrorKind::Other, "another writer keeps making parts of it");
        Error::Cloud { step: format!("delete load balancer {}", self.request.identity.name), cause }
    }
}
