//! Brings goals about, one or many at a time: observes, plans and applies.

use std::{slice, sync::Arc};

use futures::{StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Applied, Error, Inventory, Observer, Plan, Provisioner,
    admission::Query,
    apply::Applier,
    goal::Goal,
    observe::{self, Listed},
    observer::each,
    plan,
    preflight::{Preflight, warn_of_quotas},
    write::Write,
};
use crate::{
    address::Picker,
    compute::{self, ErrorKind, Priority},
    converge::{Reconcile, converge},
};

type Planned = Result<Plan, Error>;

impl Provisioner {
    pub(super) async fn observe(&self, goal: &Goal<'_>) -> Result<Inventory, Error> {
        observe::confirm(&*self.cloud, goal, &self.list(slice::from_ref(goal)).await?).await
    }

    async fn plan_goal(&self, goal: &Goal<'_>) -> Planned {
        self.confirmed_plan(goal, &self.list(slice::from_ref(goal)).await?).await
    }

    pub(super) async fn plan_goals(&self, goals: &[Goal<'_>]) -> Vec<Planned> {
        let listed = &match self.list(goals).await {
            Ok(listed) => listed,
            Err(error) => return vec![Err(error); goals.len()],
        };
        let mut plans = self.first_plans(goals, listed).await;
        // What a plan cuts, or takes over, cannot be told from listings alone.
        let is_inexact = |goal: &Goal<'_>, plan: &Planned| {
            goal.takes_over() && !plan.as_ref().is_ok_and(Plan::is_empty)
                || plan.as_ref().is_ok_and(|plan| plan.query != Query::default())
        };
        let inexact: Vec<_> = (0..goals.len())
            .filter(|index| listed.is_complete && is_inexact(&goals[*index], &plans[*index]))
            .collect();
        for (index, plan) in each(inexact, |index| self.confirmed_plan(&goals[index], listed)).await {
            plans[index] = plan;
        }
        let conflicts = plan::check_conflicts(goals, &plans);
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

    pub(super) async fn reach(&self, goal: &Goal<'_>) -> Result<Applied, Error> {
        let preflight = Preflight::new(&*self.cloud, &self.region);
        let planning = async { preflight.check(self.plan_goal(goal).await).await };
        self.converge(goal, self.unless_stopped(goal, planning).await, &Picker::default(), None).await
    }

    /// Carries out only what `narrow` leaves of each plan.
    #[cfg(feature = "controller")]
    pub(super) async fn reach_partly(
        &self,
        goal: &Goal<'_>,
        narrow: fn(Plan) -> Plan,
    ) -> Result<Applied, Error> {
        let picker = Picker::default();
        let applier = Applier::new(self, &picker, None);
        let run = Run { provisioner: self, goal, applier, narrow, changed: false };
        converge(run, self.plan_goal(goal).await.map(narrow)).await
    }

    pub(super) async fn reach_all(&self, goals: &[Goal<'_>]) -> Vec<Result<Applied, Error>> {
        let planning = async {
            let listed = self.list(goals).await?;
            Ok((self.first_plans(goals, &listed).await, listed))
        };
        let (plans, listed) = match self.shutdown.unless_requested(planning).await {
            Some(Ok(planned)) => planned,
            Some(Err(error)) => return vec![Err(error); goals.len()],
            None => return goals.iter().map(|goal| Err(stopped(goal))).collect(),
        };
        let (conflicts, listed) = (&plan::check_conflicts(goals, &plans), &listed);
        let preflight = &Preflight::new(&*self.cloud, &self.region);
        let turns = &Arc::new(Semaphore::new(self.concurrency));
        let picker = &Picker::default();
        let mut results = Vec::with_capacity(goals.len());
        for wave in plan::waves(plans) {
            let starts_at_once = if results.is_empty() && !listed.is_complete { self.concurrency } else { 0 };
            let run = |((position, (index, planned)), turn): ((usize, (usize, Planned)), _)| {
                async move {
                    let goal = &goals[index];
                    // A plan that rests on a listing, or has waited for its turn, is too old to write by.
                    let stands = position < starts_at_once
                        || !goal.is_delete() && planned.as_ref().is_ok_and(Plan::is_empty);
                    let planned = match &conflicts[index] {
                        Err(conflict) => Err(conflict.clone()),
                        Ok(()) if stands => planned,
                        Ok(()) => self.unless_stopped(goal, self.confirmed_plan(goal, listed)).await,
                    };
                    (index, self.converge(goal, preflight.check(planned).await, picker, turn).await)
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
        if self.allow_interruption { Ok(plan) } else { plan.check_uninterrupted().map(|()| plan) }
    }

    async fn unless_stopped(&self, goal: &Goal<'_>, planning: impl Future<Output = Planned>) -> Planned {
        self.shutdown.unless_requested(planning).await.unwrap_or_else(|| Err(stopped(goal)))
    }

    async fn list(&self, goals: &[Goal<'_>]) -> Result<Listed, Error> {
        observe::list(&*self.cloud, &self.region, goals).await
    }

    async fn first_plans(&self, goals: &[Goal<'_>], listed: &Listed) -> Vec<Planned> {
        if listed.is_complete {
            return goals.iter().map(|goal| plan::plan(goal, &listed.inventory)).collect();
        }
        let plans = each(0..goals.len(), |index| self.confirmed_plan(&goals[index], listed)).await;
        plans.into_iter().map(|(_, plan)| plan).collect()
    }

    async fn confirmed_plan(&self, goal: &Goal<'_>, listed: &Listed) -> Planned {
        let inventory = observe::confirm(&*self.cloud, goal, listed).await?;
        if goal.is_delete() {
            observe::check_caught_up(goal, listed, &inventory)?;
        }
        let plan = plan::plan(goal, &inventory)?;
        let mut observer = Observer { cloud: &*self.cloud, inventory };
        if observe::supplement(&mut observer, &plan).await? {
            plan::plan(goal, &observer.inventory)
        } else {
            Ok(plan)
        }
    }

    async fn converge(
        &self,
        goal: &Goal<'_>,
        planned: Planned,
        picker: &Picker,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Result<Applied, Error> {
        let applier = Applier::new(self, picker, turn);
        converge(Run { provisioner: self, goal, applier, narrow: |plan| plan, changed: false }, planned).await
    }
}

fn stopped(goal: &Goal<'_>) -> Error {
    Error::Stopped { name: goal.identity.name.clone() }
}

/// The work on one goal.
struct Run<'a> {
    provisioner: &'a Provisioner,
    goal: &'a Goal<'a>,
    applier: Applier<'a>,
    narrow: fn(Plan) -> Plan,
    changed: bool,
}

impl Reconcile for Run<'_> {
    type Plan = Plan;
    type Output = Applied;
    type Error = Error;

    async fn plan(&mut self, _: Option<&Plan>) -> Planned {
        let planning = self.provisioner.plan_goal(self.goal);
        let planned = match self.applier.is_down() {
            true => Priority::Outage.scope(planning).await,
            false => self.provisioner.unless_stopped(self.goal, planning).await,
        };
        planned.map(self.narrow)
    }

    async fn apply(&mut self, plan: &Plan) -> Result<Option<Applied>, Error> {
        let Self { provisioner, goal, .. } = *self;
        if !provisioner.replace && goal.spec().is_some() && !plan.gives_up.is_empty() {
            return Err(Error::ReplaceNeeded { ips: plan.gives_up.clone() });
        }
        if !provisioner.allow_interruption {
            plan.check_uninterrupted()?;
        }
        self.changed |= !plan.is_empty();
        let ips = self.applier.apply(plan).await?;
        // An insert of a crashed apply may have landed since the listing, so a delete checks its work.
        let is_done = plan.is_empty() || !goal.is_delete();
        Ok(is_done.then(|| Applied { name: plan.name.clone(), ips, changed: self.changed }))
    }

    fn same_writes(one: &Plan, other: &Plan) -> bool {
        let mut pairs = one.steps.iter().zip(&other.steps);
        one.steps.len() == other.steps.len()
            && pairs.all(|(one, other)| (&one.resource, &one.write) == (&other.resource, &other.write))
    }

    fn unfinished(&self) -> Error {
        let cause = compute::Error::new(ErrorKind::Other, "another writer keeps making parts of it");
        Error::Cloud { step: format!("delete load balancer {}", self.goal.identity.name), cause }
    }
}
