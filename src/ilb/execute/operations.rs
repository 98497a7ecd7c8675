//! Waits for Operations that no run is polling. They outlive the run that began them.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    driver::{Driver, failed, stopped},
    event::Wait,
    run::Outcome,
};
use crate::{
    address::Identity,
    compute::{ErrorKind, Link, ProjectId, ResourceId, RunningOperations},
    ilb::{Error, model::Request},
};

const POLL_PERIOD: Duration = Duration::from_secs(3);

impl Driver {
    /// Waits until no Operation runs on what `whose` gives a balancer for, and returns whether any did. Without the
    /// permission to list them, it cannot wait.
    pub(super) async fn await_operations<'i>(
        &self,
        projects: BTreeSet<ProjectId>,
        ids: &HashMap<ResourceId, Link>,
        whose: impl Fn(&Link) -> Option<&'i Identity>,
    ) -> Result<bool, Error> {
        let (started, mut has_waited) = (Instant::now(), false);
        for project in projects {
            loop {
                let running = match self.cloud.running_operations(&project).await {
                    Err(cause) if cause.kind() == ErrorKind::Denied => None,
                    listed => listed.map_err(|cause| Error::Cloud {
                        step: format!("list the Operations of project {project}"),
                        cause,
                    })?,
                };
                let mut targets = running.into_iter().flat_map(|running| targets_of(running, ids));
                let Some((balancer, target)) = targets.find_map(|target| Some((whose(&target)?, target)))
                else {
                    break;
                };
                if started.elapsed() >= self.timeout {
                    return Err(Error::Locked {
                        resource: target,
                        holder: "an Operation that a run left unfinished".into(),
                    });
                }
                self.report_wait(balancer, &Wait::Operation(target));
                sleep(POLL_PERIOD).await;
                has_waited = true;
            }
        }
        Ok(has_waited)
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

/// The Operation of a write by ID may name its target by that ID alone.
fn targets_of(running: RunningOperations, ids: &HashMap<ResourceId, Link>) -> BTreeSet<Link> {
    let mut targets = running.targets;
    targets.extend(running.target_ids.iter().filter_map(|id| ids.get(id)).cloned());
    targets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_that_names_a_part_by_its_id_is_waited_for() {
        let rule: Link = "projects/demo/global/firewalls/web".parse().unwrap();
        let running = RunningOperations { target_ids: [7, 8].map(ResourceId).into(), ..Default::default() };
        assert_eq!(targets_of(running, &[(ResourceId(7), rule.clone())].into()), [rule].into());
    }
}
