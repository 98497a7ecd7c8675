//! Brings goals about, one or many at a time: observes, plans and applies.

use std::slice;

use futures::{StreamExt, stream};

use super::{
    Applied, Error, Inventory, Observer, Plan, Provisioner,
    apply::apply,
    goal::Goal,
    observe::{self, Listed},
    observer::each,
    plan,
};
use crate::{
    compute::{self, ErrorKind},
    converge::{Reconcile, converge},
};

type Planned = Result<Plan, Error>;

impl Provisioner {
    pub(super) async fn observe(&self, goal: &Goal<'_>) -> Result<Inventory, Error> {
        observe::confirm(&*self.cloud, goal, &self.list(slice::from_ref(goal)).await?).await
    }

    pub(super) async fn plan_goal(&self, goal: &Goal<'_>) -> Planned {
        self.confirmed_plan(goal, &self.list(slice::from_ref(goal)).await?).await
    }

    pub(super) async fn plan_goals(&self, goals: &[Goal<'_>]) -> Vec<Planned> {
        let plans = match self.list(goals).await {
            Ok(listed) => self.first_plans(goals, &listed).await,
            Err(error) => return vec![Err(error); goals.len()],
        };
        let conflicts = plan::check_conflicts(goals, &plans);
        conflicts.into_iter().zip(plans).map(|(conflict, plan)| conflict.and(plan)).collect()
    }

    pub(super) async fn reach(&self, goal: &Goal<'_>) -> Result<Applied, Error> {
        self.converge(goal, self.plan_goal(goal).await).await
    }

    pub(super) async fn reach_all(&self, goals: &[Goal<'_>]) -> Vec<Result<Applied, Error>> {
        let listed = &match self.list(goals).await {
            Ok(listed) => listed,
            Err(error) => return vec![Err(error); goals.len()],
        };
        let plans = self.first_plans(goals, listed).await;
        let conflicts = &plan::check_conflicts(goals, &plans);
        let mut results = Vec::with_capacity(goals.len());
        for wave in plan::waves(plans) {
            let starts_at_once = if results.is_empty() && !listed.is_complete { self.concurrency } else { 0 };
            let run = |(turn, (index, planned)): (usize, (usize, Planned))| async move {
                let goal = &goals[index];
                // A plan that rests on a listing, or has waited for its turn, is too old to write by.
                let stands =
                    turn < starts_at_once || !goal.is_delete() && planned.as_ref().is_ok_and(Plan::is_empty);
                let result = match &conflicts[index] {
                    Err(conflict) => Err(conflict.clone()),
                    Ok(()) if stands => self.converge(goal, planned).await,
                    Ok(()) => self.converge(goal, self.confirmed_plan(goal, listed).await).await,
                };
                (index, result)
            };
            let runs = stream::iter(wave).enumerate().map(run);
            results.extend(runs.buffer_unordered(self.concurrency).collect::<Vec<_>>().await);
        }
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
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

    async fn converge(&self, goal: &Goal<'_>, planned: Planned) -> Result<Applied, Error> {
        converge(Run { provisioner: self, goal, changed: false }, planned).await
    }
}

/// The work on one goal.
struct Run<'a> {
    provisioner: &'a Provisioner,
    goal: &'a Goal<'a>,
    changed: bool,
}

impl Reconcile for Run<'_> {
    type Plan = Plan;
    type Output = Applied;
    type Error = Error;

    async fn plan(&mut self, _: Option<&Plan>) -> Planned {
        self.provisioner.plan_goal(self.goal).await
    }

    async fn apply(&mut self, plan: &Plan) -> Result<Option<Applied>, Error> {
        let Self { provisioner, goal, .. } = *self;
        if !provisioner.replace && goal.spec().is_some() && !plan.gives_up.is_empty() {
            return Err(Error::ReplaceNeeded { ips: plan.gives_up.clone() });
        }
        self.changed |= !plan.is_empty();
        let ips = apply(&*provisioner.cloud, plan, &*provisioner.report).await?;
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
