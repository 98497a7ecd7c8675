//! Waits for the Operations that a run must not overtake.

use std::collections::{BTreeSet, HashMap};

use super::{
    driver::{Driver, failed, stopped},
    event::Wait,
    run::Outcome,
};
use crate::{
    address::{Identity, lock::await_operations},
    compute::{Link, ProjectId, ResourceId},
    ilb::{Error, model::Request},
};

impl Driver {
    /// Waits until no Operation runs on what `whose` gives a balancer for, and returns whether any did.
    pub(super) async fn await_operations<'i>(
        &self,
        projects: BTreeSet<ProjectId>,
        ids: &HashMap<ResourceId, Link>,
        whose: impl Fn(&Link) -> Option<&'i Identity>,
    ) -> Result<bool, Error> {
        let is_awaited = |target: &Link| whose(target).is_some();
        let on_wait = |target: Link| {
            if let Some(balancer) = whose(&target) {
                self.report_wait(balancer, &Wait::Operation(target));
            }
        };
        Ok(await_operations(&*self.cloud, projects, ids, self.timeout, is_awaited, on_wait).await?)
    }

    /// A read shows a resource from the start of its insert, which may yet fail. So whoever may have seen one must look
    /// again once it has ended. One listing serves the whole batch. A second look stands if nothing is running after it.
    pub(super) async fn await_inserts(
        &self,
        requests: &[Request<'_>],
        outcomes: &mut [Outcome],
        is_second_look: bool,
    ) {
        let mut parts: HashMap<Link, &Identity> = HashMap::new();
        for (request, outcome) in
            requests.iter().zip(&*outcomes).filter(|(_, outcome)| outcome.may_have_seen_an_insert)
        {
            parts.extend(
                outcome
                    .result
                    .iter()
                    .flat_map(|applied| &applied.parts)
                    .map(|part| (part.clone(), &request.identity)),
            );
        }
        let projects = parts.keys().map(Link::project).cloned().collect();
        let waited = self
            .shutdown
            .unless_requested(
                self.await_operations(projects, &HashMap::new(), |target| parts.get(target).copied()),
            )
            .await;
        for (request, outcome) in requests.iter().zip(outcomes) {
            if std::mem::take(&mut outcome.may_have_seen_an_insert) {
                match &waited {
                    Some(Ok(has_waited)) => outcome.needs_check |= *has_waited || !is_second_look,
                    Some(Err(error)) => *outcome = failed(error.clone()),
                    None => *outcome = failed(stopped(request)),
                }
            }
        }
    }
}
