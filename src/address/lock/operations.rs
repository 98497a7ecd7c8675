//! Waits for Operations that no run is polling. They outlive the run that began them.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{
    address::Error,
    compute::{AddressService, ErrorKind, Link, ProjectId, ResourceId, RunningOperations},
};

const POLL_PERIOD: Duration = Duration::from_secs(3);

/// Waits until no Operation runs on what `is_awaited` picks, and returns whether any did. Without the permission to
/// list them, it cannot wait.
pub(crate) async fn await_operations(
    cloud: &(impl AddressService + ?Sized),
    projects: BTreeSet<ProjectId>,
    ids: &HashMap<ResourceId, Link>,
    timeout: Duration,
    is_awaited: impl Fn(&Link) -> bool,
    on_wait: impl Fn(Link),
) -> Result<bool, Error> {
    let (started, mut has_waited) = (Instant::now(), false);
    for project in projects {
        loop {
            let running = match cloud.list_running_operations(&project).await {
                Err(cause) if cause.kind() == ErrorKind::Denied => None,
                listed => listed.map_err(|cause| Error::Cloud {
                    step: format!("list the Operations of project {project}"),
                    cause,
                })?,
            };
            let mut targets = running.into_iter().flat_map(|running| targets_of(running, ids));
            let Some(target) = targets.find(&is_awaited) else { break };
            if started.elapsed() >= timeout {
                let holder = "an Operation that a run left unfinished".into();
                return Err(Error::Locked { resource: target, holder });
            }
            on_wait(target);
            sleep(POLL_PERIOD).await;
            has_waited = true;
        }
    }
    Ok(has_waited)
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
