//! Carries out a plan, starting each step as soon as those that it waits for have succeeded.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{
    FutureExt, StreamExt,
    future::{OptionFuture, join_all},
    stream::FuturesUnordered,
};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, SemaphorePermit};
use tracing::info;

use super::{
    driver::Driver,
    event::{Event, Wait},
    gaps::put_back,
    send::{Ips, Sent, send},
};
use crate::{
    address::{
        Identity, Picker,
        lock::{Anchor, FirstRule, Lock},
    },
    compute::{Address, ErrorKind, ForwardingRule, IpFamily, Kind, Link, Priority, Resource},
    ilb::{
        Error,
        model::Request,
        plan::{Action, GapRole, Plan, Step, Write},
        spec::Maker,
    },
};

/// What the balancers of one batch share.
pub(super) struct Shared {
    pub picker: Picker,
    /// Once a rule could not be made again, the next would probably fare no better.
    pub has_failed_gap: AtomicBool,
}

/// The writes to one balancer, which may take several plans.
pub(super) struct Executor<'a> {
    driver: &'a Driver,
    shared: &'a Shared,
    balancer: &'a Identity,
    /// Its place among the balancers of a batch that are written at once.
    slot: Option<OwnedSemaphorePermit>,
    /// The rules that it has deleted to make them again, each with what would put it back.
    missing: BTreeMap<Link, ForwardingRule>,
    room: Option<SemaphorePermit<'a>>,
    lock: &'a Lock<'a>,
    /// The steps that have started, and are not known to have ended.
    unfinished: usize,
    /// Whether any write was made while another run could be writing too.
    pub was_unfenced: bool,
    pub released: Vec<Address>,
    is_of_a_controller: bool,
    /// Whether its success shows that no forwarding rule is missing.
    settles_rules: bool,
}

impl<'a> Executor<'a> {
    pub(super) fn new(
        driver: &'a Driver,
        shared: &'a Shared,
        request: &'a Request<'_>,
        lock: &'a Lock<'a>,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            driver,
            shared,
            balancer: &request.identity,
            slot,
            missing: BTreeMap::new(),
            room: None,
            lock,
            unfinished: 0,
            was_unfenced: false,
            released: Vec::new(),
            is_of_a_controller: request.maker() == Maker::Controller,
            settles_rules: request.spec().is_some() || request.is_delete(),
        }
    }

    pub(super) fn is_down(&self) -> bool {
        !self.missing.is_empty()
    }

    pub(super) fn has_unfinished_writes(&self) -> bool {
        self.unfinished > 0
    }

    pub(super) fn forget_unfinished_writes(&mut self) {
        self.unfinished = 0;
    }

    /// A controller is the only one to make a Service's balancer, and keeps looking at it afterwards.
    pub(super) fn needs_fencing(&self, plan: &Plan) -> bool {
        !self.is_of_a_controller || !plan.found.is_empty() || self.lock.is_held()
    }

    /// Lets another balancer of the batch start, while this one mostly waits.
    pub(super) fn give_up_slot(&mut self) {
        self.slot = None;
    }

    /// Returns the balancer's IPs. After a failure, whatever does not depend on it is still done.
    pub(super) async fn execute(&mut self, plan: &Plan) -> Result<Vec<IpAddr>, Error> {
        let Self { driver, shared, balancer, lock, .. } = *self;
        let (steps, shutdown) = (&plan.steps, &driver.shutdown);
        (driver.report)(Event::Planned(plan));
        let with_role = |role| (0..steps.len()).filter(move |index| steps[*index].gap == role);
        let mut ips: Ips = plan.ips.iter().map(|ip| (IpFamily::of(*ip), *ip)).collect();
        let mut waiting: Vec<usize> = (0..steps.len()).collect();
        let mut succeeded = vec![false; steps.len()];
        let health = &OnceCell::new();
        let (mut running, mut failure) = (FuturesUnordered::new(), None);
        let gap_count = with_role(GapRole::Opens).count();
        let mut room = pin!(shutdown.unless_requested(driver.gaps.room_for(gap_count)).fuse());
        let mut is_refused_room = false;
        // A new balancer has nothing to lock. The insert of its address decides which run makes it.
        let reserves = |index: &usize| matches!(steps[*index].write, Write::Reserve { .. });
        let is_fenced = self.needs_fencing(plan);
        let deciding: Vec<usize> = if lock.is_held() || !is_fenced {
            Vec::new()
        } else {
            (0..steps.len()).filter(reserves).collect()
        };
        let locks_rules = deciding.is_empty() && !lock.has_an_address();
        let is_rule = |link: &Link| *link.kind() == Kind::ForwardingRule;
        let makes_first_rule = is_fenced && locks_rules && !lock.is_held() && !plan.found.keys().any(is_rule);
        let makes_a_rule = |index: &usize| {
            makes_first_rule && matches!(steps[*index].write, Write::Insert(Resource::ForwardingRule(_)))
        };
        let first_rules = with_all_before((0..steps.len()).filter(makes_a_rule).collect(), steps);
        loop {
            if with_role(GapRole::Closes).all(|index| succeeded[index]) {
                self.close_gaps();
            }
            let is_decided = deciding.iter().all(|index| succeeded[*index]);
            let has_first_rules = first_rules.iter().all(|index| succeeded[*index]);
            let is_ready = |index: usize| {
                let step = &steps[index];
                let is_harmless = step.action == Action::Create && step.after.is_empty();
                let helps_decide = deciding
                    .iter()
                    .any(|reserve| *reserve == index || steps[*reserve].after.contains(&index));
                // On the user's address the first rule decides. Until then, what looks left over may be another run's.
                let only_adds = step.action == Action::Create || matches!(step.write, Write::Attach(_));
                step.after.iter().all(|first| succeeded[*first])
                    && (is_decided || is_harmless || helps_decide)
                    && (has_first_rules || only_adds || first_rules.contains(&index))
            };
            for index in waiting
                .extract_if(.., |index| is_ready(*index) && self.may_start(&steps[*index]))
                .collect::<Vec<_>>()
            {
                let (step, known) = (&steps[index], ips.clone());
                self.starts(step);
                let ends_an_outage = self.is_down() && step.gap != GapRole::None;
                running.push(Box::pin(async move {
                    let sent = async {
                        if let Some(gate) = plan.health_gate.as_ref().filter(|_| step.awaits_health) {
                            health.get_or_init(|| driver.await_health(balancer, gate)).await.clone()?;
                        }
                        if matches!(step.write, Write::Detach(_)) && !plan.draining.is_zero() {
                            driver.report_wait(balancer, &Wait::Draining(plan.draining));
                        }
                        let sent =
                            send(&*driver.cloud, &balancer.region, &shared.picker, step, &known).await?;
                        if let Sent::Inserted(id) = sent
                            && makes_first_rule
                            && is_rule(&step.resource)
                        {
                            lock.watch(FirstRule::new(step.resource.clone(), id));
                        }
                        if is_fenced {
                            lock_what_is_new(driver, lock, step, &sent, locks_rules, makes_first_rule)
                                .await?;
                        }
                        Ok(sent)
                    };
                    // A reservation may have to be undone. A gap may open while a step runs that its rule needs.
                    let must_end = matches!(step.write, Write::Reserve { .. })
                        || gap_count > 0 && step.gap != GapRole::None;
                    let result = if ends_an_outage {
                        Some(Priority::Outage.scope(sent).await)
                    } else if must_end {
                        Some(sent.await)
                    } else {
                        shutdown.unless_requested(sent).await
                    };
                    (index, result)
                }));
            }
            let blocked =
                waiting.iter().copied().find(|index| steps[*index].gap == GapRole::Opens && is_ready(*index));
            let needs_room =
                blocked.is_some() && self.room.is_none() && !is_refused_room && !shutdown.is_requested();
            let (index, result) = tokio::select! {
                biased;
                Some(ended) = running.next() => ended,
                Some(granted) = OptionFuture::from(needs_room.then_some(&mut room)) => {
                    self.room = granted.flatten().filter(|_| !shared.has_failed_gap.load(Relaxed));
                    is_refused_room = self.room.is_none();
                    if let Some(index) = blocked && is_refused_room && !shutdown.is_requested() {
                        failure = Some(combine(failure, Error::NotAttempted { rule: steps[index].resource.clone() }));
                    }
                    continue;
                }
                else => break,
            };
            let Some(result) = result else { continue };
            self.ends(&steps[index], &result);
            match result {
                Ok(sent) => {
                    succeeded[index] = true;
                    self.was_unfenced |=
                        is_fenced && is_decided && !lock.is_exclusive() && !matches!(sent, Sent::Kept(_));
                    if let Sent::Reserved(address) = sent {
                        ips.extend(address.ip.map(|ip| (IpFamily::of(ip), ip)));
                    }
                }
                Err(error) => failure = Some(combine(failure, error)),
            }
        }
        if !self.is_down() {
            self.room = None;
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if succeeded.contains(&false) {
            return Err(Error::Stopped { name: plan.name.clone() });
        }
        plan.incomplete.clone().map_or_else(|| Ok(ips.into_values().collect()), Err)
    }

    /// Puts back the rules that are still missing once no new plan would help, and says so in the error.
    pub(super) async fn finish<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        let Self { driver, balancer, .. } = *self;
        let cause = match result {
            Err(cause) if self.is_down() => Box::new(cause),
            Err(error) => return Err(error),
            Ok(done) => {
                if self.settles_rules {
                    driver.gaps.set_down(balancer, false);
                }
                return Ok(done);
            }
        };
        self.shared.has_failed_gap.store(true, Relaxed);
        if matches!(*cause, Error::Locked { .. } | Error::Overtaken { .. }) || self.lock.has_run_out() {
            return Err(Error::Down { rules: self.missing.keys().cloned().collect(), cause });
        }
        let restores = self.missing.values().map(|rule| put_back(&*driver.cloud, rule));
        let are_back = Priority::Outage.scope(join_all(restores)).await;
        let (mut back, mut down) = (Vec::new(), Vec::new());
        for (rule, is_back) in std::mem::take(&mut self.missing).into_keys().zip(are_back) {
            if is_back {
                driver.shutdown.missing().remove(&rule);
                back.push(rule);
            } else {
                down.push(rule);
            }
        }
        driver.gaps.set_down(balancer, !down.is_empty());
        Err(if down.is_empty() {
            Error::PutBack { rules: back, cause }
        } else {
            Error::Down { rules: down, cause }
        })
    }

    fn may_start(&self, step: &Step) -> bool {
        // A delete whose outcome is unknown has opened its gap already.
        let has_room =
            step.gap != GapRole::Opens || self.room.is_some() || self.missing.contains_key(&step.resource);
        let ends_an_outage = self.is_down() && step.gap != GapRole::None;
        has_room && (ends_an_outage || !self.driver.shutdown.is_requested())
    }

    fn starts(&mut self, step: &Step) {
        if let Some(rule) = &step.undo {
            self.missing.insert(step.resource.clone(), (**rule).clone());
            self.driver.shutdown.missing().insert(step.resource.clone());
        }
        // Draining and waiting for health take long, and send next to nothing.
        if step.awaits_health || matches!(step.write, Write::Detach(_)) {
            self.give_up_slot();
        }
        if step.write.deletes() {
            self.lock.leave(&step.resource);
        }
        self.unfinished += 1;
    }

    fn ends(&mut self, step: &Step, result: &Result<Sent, Error>) {
        let Identity { region, name: balancer, .. } = self.balancer;
        let error = result.as_ref().err();
        let kept = if let Ok(Sent::Kept(why)) = result { Some(why.as_str()) } else { None };
        info!(%balancer, error = error.map(tracing::field::display), kept, "{step}");
        (self.driver.report)(Event::Finished { region, balancer, step, error, kept });

        let changed_nothing =
            error.is_some_and(|error| !error.cloud_error().is_some_and(|cause| cause.is_outcome_unknown()));
        if changed_nothing || result.is_ok() {
            self.unfinished -= 1;
        }
        if step.write.deletes() && result.is_ok() {
            self.lock.forget(&step.resource);
        }
        if let (Write::Release { seen, .. }, Ok(_)) = (&step.write, result) {
            self.released.push((**seen).clone());
        }
        if step.gap == GapRole::Opens && changed_nothing {
            self.missing.remove(&step.resource);
            self.driver.shutdown.missing().remove(&step.resource);
        }
    }

    fn close_gaps(&mut self) {
        let closed = std::mem::take(&mut self.missing);
        self.driver.shutdown.missing().retain(|rule| !closed.contains_key(rule));
        self.room = None;
    }
}

/// These steps, and all that they wait for.
fn with_all_before(mut unvisited: Vec<usize>, steps: &[Step]) -> BTreeSet<usize> {
    let mut all = BTreeSet::new();
    while let Some(index) = unvisited.pop() {
        if all.insert(index) {
            unvisited.extend(&steps[index].after);
        }
    }
    all
}

/// Others find the lock on a new address, and on a new rule where no address carries it.
async fn lock_what_is_new(
    driver: &Driver,
    lock: &Lock<'_>,
    step: &Step,
    sent: &Sent,
    locks_rules: bool,
    makes_first_rule: bool,
) -> Result<(), Error> {
    if let Sent::Reserved(address) = sent
        && let Some(anchor) = Anchor::of_address(address)
    {
        lock.take_new(&anchor).await?;
    }
    // The rule serves, so a run that cannot lock it goes on, and checks its work at the end. One that has had no turn
    // yet must stop if another run was quicker.
    if locks_rules
        && step.gap == GapRole::Closes
        && let Ok(rule) = driver.cloud.get(&step.resource).await
        && let Some(anchor) = Anchor::of(&rule, None)
        && let Err(error) = lock.take_new(&anchor).await
        && makes_first_rule
        && error.cloud_error().is_some_and(|cause| cause.kind() == ErrorKind::AlreadyExists)
    {
        return Err(error.into());
    }
    Ok(())
}

impl Driver {
    pub(super) fn report_wait(&self, balancer: &Identity, wait: &Wait) {
        info!(balancer = %balancer.name, "{wait}");
        (self.report)(Event::Waiting { region: &balancer.region, balancer: &balancer.name, wait });
    }
}

/// The first failure is reported, except that denied firewall writes are gathered and come last.
fn combine(earlier: Option<Error>, error: Error) -> Error {
    match (earlier, error) {
        (
            Some(Error::FirewallDenied { project, mut commands, cause }),
            Error::FirewallDenied { commands: more, .. },
        ) => {
            commands.extend(more);
            Error::FirewallDenied { project, commands, cause }
        }
        (None | Some(Error::FirewallDenied { .. }), error) => error,
        (Some(earlier), _) => earlier,
    }
}
