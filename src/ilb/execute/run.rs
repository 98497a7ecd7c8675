//! The work on one request: wait for its turn, plan, approve, lock, write, verify, and repeat if the cloud has changed.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    net::IpAddr,
    slice,
};

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;

use super::{
    batch::{Observed, Planned, observe},
    driver::{Applied, Driver, stopped},
    event::Wait,
    graph::{Executor, Shared},
};
use crate::{
    address::lock::{Anchor, Cloud, FirstRule, Lock, Tenure},
    compute::{self, Address, ErrorKind, Kind, Link, Priority, Resource, ResourceId, ResourceName},
    converge::{Reconcile, converge},
    ilb::{
        Error,
        model::{Intent, Request},
        observe::{Need, Reader, Snapshot, Survey},
        plan::{Action, GapRole, Plan},
    },
    naming::is_named_for,
};

/// What came of one request in one pass.
pub(super) struct Outcome {
    pub result: Result<Applied, Error>,
    /// Whether another run may have written between its writes, so that only a new plan can tell that it is done.
    pub needs_check: bool,
    /// Whether a part may have been read while another run was inserting it, or this one had lost track of that.
    pub may_have_seen_an_insert: bool,
    /// Whether it, or an earlier pass, has written.
    pub changed: bool,
    pub released: Vec<Address>,
    pub worked_on: BTreeSet<ResourceId>,
    pub first_rule: Option<FirstRule>,
}

struct Run<'a> {
    driver: &'a Driver,
    request: &'a Request<'a>,
    lock: &'a Lock<'a>,
    executor: Executor<'a>,
    changed: bool,
    /// The anchors of its plans that write, those of earlier passes too.
    worked_on: BTreeSet<ResourceId>,
    /// The parts that its plans have found.
    found: HashMap<ResourceId, Link>,
    /// The parts whose inserts are known to have ended.
    inserted: BTreeSet<(Link, Option<ResourceId>)>,
    is_a_check: bool,
    /// Whether it has seen signs of a run that the lock does not keep out.
    has_company: bool,
}

impl Driver {
    pub(super) async fn bring_about(
        &self,
        shared: &Shared,
        request: &Request<'_>,
        observed: Observed,
        slot: Option<OwnedSemaphorePermit>,
        earlier: Option<&Outcome>,
    ) -> Outcome {
        let lock =
            &Lock::new(Cloud::Compute(&*self.cloud), &request.identity, &request.lock_key(), self.timeout);
        if let Some(rule) = earlier.and_then(|earlier| earlier.first_rule.clone()) {
            lock.watch(rule);
        }
        let executor = Executor::new(self, shared, request, lock, slot);
        let worked_on = earlier.map(|earlier| earlier.worked_on.clone()).unwrap_or_default();
        let is_a_check = earlier.is_some();
        let mut run = Run {
            driver: self,
            request,
            lock,
            executor,
            changed: false,
            worked_on,
            found: HashMap::new(),
            inserted: BTreeSet::new(),
            is_a_check,
            has_company: false,
        };
        let work = async {
            let planned = run.in_turn(Some(observed)).await;
            let mut result = converge(&mut run, planned).await;
            if let Ok(applied) = &result
                && run.executor.has_unfinished_writes()
                && request.spec().is_some()
            {
                result = run.look_again(applied.parts.iter().cloned().collect()).await;
            }
            run.executor.finish(result).await
        };
        let mut result = lock.renewing(Box::pin(work)).await;
        let changed = run.changed || earlier.is_some_and(|earlier| earlier.changed);
        result.iter_mut().for_each(|applied| applied.changed = changed);
        lock.release(result.is_err() && run.executor.has_unfinished_writes()).await;

        // A delete takes its lock away with it, and an insert of a killed run may have landed since the listing.
        let was_unfenced = request.is_delete() || request.takes_a_lock() && run.executor.was_unfenced;
        let is_in_doubt = run.has_company || was_unfenced || run.executor.has_unfinished_writes();
        Outcome {
            needs_check: result.is_ok() && run.changed && was_unfenced,
            may_have_seen_an_insert: result.is_ok() && request.spec().is_some() && is_in_doubt,
            changed,
            result,
            released: run.executor.released,
            worked_on: run.worked_on,
            first_rule: lock.first_rule(),
        }
    }
}

impl Run<'_> {
    /// A plan that was made while no other request was writing. If it writes, it is approved and its lock is held.
    fn in_turn(&mut self, mut observed: Option<Observed>) -> BoxFuture<'_, Planned> {
        let Self { driver, request, lock, .. } = *self;
        let is_down = self.executor.is_down();
        let planning = async move {
            let mut may_look_again = true;
            loop {
                let read = match observed.take() {
                    Some(observed) => Ok(observed),
                    None => observe_anew(driver, request).await,
                };
                // Another run has built on what this one left half done. To go on would put it both before and after that.
                if self.changed
                    && let Some(resource) = lock.resume().await?
                {
                    return Err(Error::Overtaken { resource });
                }
                let Observed { anchors, plan } = read?;
                // Another run may have deleted a part between two reads of it.
                if plan.as_ref().is_err_and(has_missed_a_part) && mem::take(&mut may_look_again) {
                    continue;
                }
                let found = plan.iter().flat_map(|plan| &plan.found);
                self.found.extend(found.filter_map(|(link, id)| Some(((*id)?, link.clone()))));
                if request.is_delete() && self.is_made_anew(&anchors) {
                    return Ok(Plan::new(&request.identity, Vec::new()));
                }
                let plan = plan.and_then(|plan| check_is_built(request, &plan).map(|()| plan));
                let plan = plan.and_then(|plan| driver.policy.approve(&plan).map(|()| plan));
                if anchors.iter().any(|anchor| lock.is_anothers(anchor)) {
                    self.executor.give_up_slot();
                }
                let on_wait = |resource: &Link, holder: &Tenure| {
                    let wait = Wait::Lock { resource: resource.clone(), holder: holder.to_string() };
                    driver.report_wait(&request.identity, &wait);
                };
                let writes = plan.as_ref().is_ok_and(|plan| !plan.is_empty());
                self.has_company |= anchors.iter().any(|anchor| lock.is_an_equal_runs(anchor));
                let turn = lock.take_turn(anchors.clone(), writes, &on_wait).await?;
                if !turn.unfinished.is_empty() {
                    let found = plan.iter().flat_map(|plan| plan.found.keys());
                    self.await_operations(&anchors, turn.unfinished, found.cloned().collect()).await?;
                }
                if !turn.must_read_again {
                    if let Ok(plan) = &plan
                        && writes
                        && let Some(resource) = lock.overtaken_on(&plan.found)
                    {
                        return Err(Error::Overtaken { resource });
                    }
                    if plan.is_err() && !self.changed {
                        // It may wait and plan again, and must not keep out the run that it waits for.
                        lock.release(false).await;
                    }
                    self.worked_on.extend(anchors.iter().filter(|_| writes).filter_map(|anchor| anchor.id));
                    self.has_company |= !writes && request.has_a_reader() && is_yet_to_be_locked(&anchors);
                    match &plan {
                        Ok(plan) if self.may_rest_on_an_insert(plan) => self.await_successors(plan).await?,
                        _ => return plan,
                    }
                }
            }
        };
        if is_down {
            return Box::pin(Priority::Outage.scope(planning));
        }
        Box::pin(async move {
            driver.shutdown.unless_requested(planning).await.unwrap_or_else(|| Err(stopped(request)))
        })
    }

    /// A read shows a part from the start of its insert, which may yet fail. Nothing must go in trust of such a part.
    fn may_rest_on_an_insert(&self, plan: &Plan) -> bool {
        let serves =
            plan.found.keys().any(|part| *part.kind() == Kind::ForwardingRule) && !self.executor.is_down();
        // With another rule still serving, the one that it makes may be new, or may be the one that a killed run deleted.
        let deletes = plan.steps.iter().any(|step| step.action == Action::Delete);
        let makes_a_rule = plan.steps.iter().any(|step| step.gap == GapRole::Closes);
        let may_end_an_outage = makes_a_rule && !(serves && deletes);
        (self.has_company || self.executor.has_unfinished_writes())
            && !may_end_an_outage
            && !self.request.is_delete()
            && plan.steps.iter().any(|step| step.action != Action::Create)
            && successors(plan).any(|part| !self.inserted.contains(&part))
    }

    /// Those that the next read finds with the same ids are then there to stay.
    async fn await_successors(&mut self, plan: &Plan) -> Result<(), Error> {
        let links = BTreeSet::from_iter(successors(plan).map(|(link, _)| link));
        let projects = links.iter().map(Link::project).cloned().collect();
        let whose = |target: &Link| links.contains(target).then_some(&self.request.identity);
        self.driver.await_operations(projects, &HashMap::new(), whose).await?;
        self.inserted.extend(successors(plan));
        Ok(())
    }

    /// A write that it lost track of may yet fail. It keeps the lock until that shows, so that no run comes between.
    fn look_again(&mut self, parts: BTreeSet<Link>) -> BoxFuture<'_, Result<Applied, Error>> {
        Box::pin(async move {
            let waiting = self.await_operations(&[], BTreeSet::new(), parts);
            self.driver
                .shutdown
                .unless_requested(waiting)
                .await
                .unwrap_or_else(|| Err(stopped(self.request)))?;
            self.executor.forget_unfinished_writes();
            let planned = self.in_turn(None).await;
            converge(self, planned).await
        })
    }

    /// Whether a later run has locked a new address since this one began to delete. What is on it is that run's.
    fn is_made_anew(&self, anchors: &[Anchor]) -> bool {
        let is_new = |anchor: &Anchor| {
            *anchor.link.kind() == Kind::Address && anchor.id.is_some_and(|id| !self.worked_on.contains(&id))
        };
        let is_anothers = |anchor: &Anchor| self.lock.is_anothers(anchor) || anchor.lease.counter > 1;
        (self.changed || self.is_a_check)
            && anchors.iter().any(|anchor| is_new(anchor) && is_anothers(anchor))
    }

    /// Waits for what the runs of `balancers` have left unfinished.
    async fn await_operations(
        &self,
        anchors: &[Anchor],
        mut balancers: BTreeSet<ResourceName>,
        mut links: BTreeSet<Link>,
    ) -> Result<(), Error> {
        let identity = &self.request.identity;
        balancers.insert(identity.name.clone());
        links.extend(anchors.iter().map(|anchor| anchor.link.clone()));
        let whose = |target: &Link| {
            let is_ours = links.contains(target)
                || balancers.iter().any(|name| is_named_for(&identity.region, name, target));
            is_ours.then_some(identity)
        };
        let mut projects: BTreeSet<_> = anchors.iter().filter_map(|anchor| anchor.host.clone()).collect();
        projects.insert(identity.region.project().clone());
        projects.extend(links.iter().map(|link| link.project().clone()));
        self.driver.await_operations(projects, &self.found, whose).await.map(drop)
    }

    /// Whoever does not take the lock may have deleted a reservation or a rule meanwhile.
    async fn verify(&self, plan: &Plan, ips: &[IpAddr]) -> Result<(), Error> {
        let (mut snapshot, region) = (Snapshot::new(plan.region.clone()), &plan.region);
        Reader::new(&*self.driver.cloud, region)
            .require(&mut snapshot, plan.frontend.iter().cloned().map(Need::Get))
            .await?;
        for link in &plan.frontend {
            let ip = match snapshot.resource(link) {
                Some(Resource::Address(address)) => address.ip,
                Some(Resource::ForwardingRule(rule)) => rule.ip,
                _ => None,
            };
            if !ip.is_some_and(|ip| ips.contains(&ip)) {
                let cause =
                    compute::Error::new(ErrorKind::NotFound, "someone has deleted or replaced it meanwhile");
                return Err(Error::cloud("verify", link, cause));
            }
            snapshot.anchor(link).into_iter().for_each(|anchor| self.lock.saw(anchor));
        }
        Ok(())
    }
}

async fn observe_anew(driver: &Driver, request: &Request<'_>) -> Result<Observed, Error> {
    let survey = Survey::take(&*driver.cloud, &request.identity.region, slice::from_ref(request)).await?;
    Ok(observe(&survey, request).await)
}

/// The parts that can take over from another with no reference that the cloud would check.
fn successors(plan: &Plan) -> impl Iterator<Item = (Link, Option<ResourceId>)> {
    let parts = plan.found.iter().map(|(link, id)| (link.clone(), *id));
    parts.filter(|(link, _)| matches!(link.kind(), Kind::ForwardingRule | Kind::Firewall | Kind::Route))
}

/// On the user's address, a new balancer has no lock until the insert of its first rule has ended.
fn is_yet_to_be_locked(anchors: &[Anchor]) -> bool {
    let is_a_new_rule =
        |anchor: &Anchor| *anchor.link.kind() == Kind::ForwardingRule && anchor.lease.counter == 0;
    !anchors.is_empty() && anchors.iter().all(is_a_new_rule)
}

fn has_missed_a_part(error: &Error) -> bool {
    error.cloud_error().is_some_and(compute::Error::is_not_found)
}

/// An edit of backends waits for the first forwarding rule, since whoever is making that would undo the edit.
fn check_is_built(request: &Request<'_>, plan: &Plan) -> Result<(), Error> {
    let takes_turns = request.takes_a_lock() && request.has_a_reader();
    let has_a_rule = plan.found.keys().any(|part| *part.kind() == Kind::ForwardingRule);
    if has_a_rule || !takes_turns || !matches!(request.intent, Intent::SetBackends { .. }) {
        return Ok(());
    }
    let cause = compute::Error::new(ErrorKind::NotReady, "it has no forwarding rule; apply it first");
    Err(Error::Cloud { step: format!("change the backends of {}", request.identity.name), cause })
}

impl Reconcile for Run<'_> {
    type Plan = Plan;
    type Output = Applied;
    type Error = Error;

    async fn plan(&mut self, _: Option<&Plan>) -> Planned {
        self.in_turn(None).await
    }

    async fn apply(&mut self, plan: &Plan) -> Result<Applied, Error> {
        self.changed |= !plan.is_empty();
        let ips = self.lock.unless_lost(Box::pin(self.executor.execute(plan))).await?;
        if !plan.is_empty() && self.executor.needs_fencing(plan) {
            self.verify(plan, &ips).await?;
        }

        let (parts, dns_names) = (plan.outputs.parts.clone(), plan.outputs.dns_names.clone());
        Ok(Applied { name: plan.name.clone(), ips, changed: self.changed, parts, dns_names })
    }

    fn same_writes(one: &Plan, other: &Plan) -> bool {
        let mut pairs = one.steps.iter().zip(&other.steps);
        one.steps.len() == other.steps.len()
            && pairs.all(|(one, other)| {
                (&one.resource, one.id, &one.write) == (&other.resource, other.id, &other.write)
            })
    }
}
