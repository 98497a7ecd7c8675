//! Carries out a plan, starting each step as soon as those that it waits for have succeeded.
//!
//! A gap is the time from deleting a forwarding rule to having its successor. Few are open at once, their requests go
//! first, and a stop waits for them.

use std::{collections::BTreeSet, net::IpAddr};

use futures::{FutureExt, StreamExt, future::OptionFuture, stream::FuturesUnordered};
use tokio::sync::{OwnedSemaphorePermit, SemaphorePermit};
use tracing::info;

use super::send::{Ips, send};
use crate::{
    address::Picker,
    compute::{IpFamily, Link, Priority, ResourceName},
    ilb::{
        Error, Provisioner,
        plan::{GapRole, Plan, Step, Write},
    },
};

/// A gap takes four requests, so this many fit in the default rate limit's burst.
pub(crate) const MAX_OPEN_GAPS: usize = 8;

/// Progress of an apply or a delete.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// This plan is about to be carried out. A load balancer has several if the cloud changes under it.
    Planned(&'a Plan),
    /// A step has ended. Those that wait for a failed one never start.
    #[non_exhaustive]
    Finished {
        /// The load balancer.
        balancer: &'a ResourceName,
        /// The step.
        step: &'a Step,
        /// Why it failed, if it did.
        error: Option<&'a Error>,
    },
}

/// The work on one balancer, which may take several plans.
pub(crate) struct Applier<'a> {
    provisioner: &'a Provisioner,
    picker: &'a Picker,
    /// Its place among the balancers of a batch that are written at once.
    turn: Option<OwnedSemaphorePermit>,
    /// The rules that it has deleted to make them again.
    missing: BTreeSet<Link>,
    gaps: Option<SemaphorePermit<'a>>,
}

impl<'a> Applier<'a> {
    pub(crate) fn new(
        provisioner: &'a Provisioner,
        picker: &'a Picker,
        turn: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self { provisioner, picker, turn, missing: BTreeSet::new(), gaps: None }
    }

    pub(crate) fn is_down(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Returns the balancer's IPs. After a failure, whatever does not depend on it is still done.
    pub(crate) async fn apply(&mut self, plan: &Plan) -> Result<Vec<IpAddr>, Error> {
        let picker = self.picker;
        let Provisioner { cloud, region, report, shutdown, open_gaps, .. } = self.provisioner;
        report(Event::Planned(plan));
        let steps = &plan.steps;
        let with_role = |role| (0..steps.len()).filter(move |index| steps[*index].gap == role);
        let mut ips: Ips = plan.ips.iter().map(|ip| (IpFamily::of(*ip), *ip)).collect();
        let mut waiting: Vec<usize> = (0..steps.len()).collect();
        let mut succeeded = vec![false; steps.len()];
        let (mut running, mut failure) = (FuturesUnordered::new(), None);
        let gap_count = with_role(GapRole::Opens).count().min(MAX_OPEN_GAPS) as u32;
        let mut room = std::pin::pin!(shutdown.unless_requested(open_gaps.acquire_many(gap_count)).fuse());
        loop {
            if with_role(GapRole::Closes).all(|index| succeeded[index]) {
                self.close_gaps();
            }
            let is_ready = |index: &usize| steps[*index].after.iter().all(|first| succeeded[*first]);
            let needs_room = self.gaps.is_none()
                && !shutdown.is_requested()
                && waiting.iter().any(|index| steps[*index].gap == GapRole::Opens && is_ready(index));
            let (has_room, was_down) = (self.gaps.is_some(), self.is_down());
            let may_start = |index: &mut usize| {
                let gap = steps[*index].gap;
                // A delete whose outcome is unknown has opened its gap already.
                let is_open = self.missing.contains(&steps[*index].resource);
                is_ready(index)
                    && (gap != GapRole::Opens || has_room || is_open)
                    && (!shutdown.is_requested() || was_down && gap != GapRole::None)
            };
            for index in waiting.extract_if(.., may_start).collect::<Vec<_>>() {
                let (step, known) = (&steps[index], ips.clone());
                self.starts(step);
                let restores = self.is_down() && step.gap != GapRole::None;
                running.push(async move {
                    let sent = send(&**cloud, region, picker, step, &known);
                    let result = match &step.write {
                        _ if restores => Some(Priority::Outage.scope(sent).await),
                        // It may have to be undone.
                        Write::Reserve { .. } => Some(sent.await),
                        // A gap may open while it runs, and could not be closed without it.
                        _ if gap_count > 0 && step.gap != GapRole::None => Some(sent.await),
                        _ => shutdown.unless_requested(sent).await,
                    };
                    (index, result)
                });
            }
            let (index, result) = tokio::select! {
                biased;
                Some(ended) = running.next() => ended,
                Some(permit) = OptionFuture::from(needs_room.then_some(&mut room)) => {
                    self.gaps = permit.and_then(Result::ok);
                    continue;
                }
                else => break,
            };
            let Some(result) = result else { continue };
            let (step, error) = (&steps[index], result.as_ref().err());
            info!(balancer = %plan.name, error = error.map(tracing::field::display), "{step}");
            report(Event::Finished { balancer: &plan.name, step, error });
            match result {
                Ok(reserved) => {
                    succeeded[index] = true;
                    ips.extend(reserved.map(|ip| (IpFamily::of(ip), ip)));
                }
                Err(error) => {
                    self.failed(step, &error);
                    failure = Some(combine(failure, error));
                }
            }
        }
        // Waiting to try again holds up no other balancer's gap.
        self.gaps = None;
        let stopped = succeeded.contains(&false).then(|| Error::Stopped { name: plan.name.clone() });
        failure
            .or(stopped)
            .or_else(|| plan.incomplete.clone())
            .map_or_else(|| Ok(ips.into_values().collect()), Err)
    }

    fn starts(&mut self, step: &Step) {
        if step.gap == GapRole::Opens {
            self.missing.insert(step.resource.clone());
            self.provisioner.shutdown.missing().insert(step.resource.clone());
        }
        // Draining takes long and sends next to nothing.
        self.turn.take_if(|_| matches!(step.write, Write::Detach(_)));
    }

    fn failed(&mut self, step: &Step, error: &Error) {
        if step.gap == GapRole::Opens && !error.cloud_error().is_some_and(|cause| cause.is_outcome_unknown())
        {
            self.missing.remove(&step.resource);
            self.provisioner.shutdown.missing().remove(&step.resource);
        }
    }

    fn close_gaps(&mut self) {
        let closed = std::mem::take(&mut self.missing);
        self.provisioner.shutdown.missing().retain(|rule| !closed.contains(rule));
        self.gaps = None;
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
