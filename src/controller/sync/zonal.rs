//! The single calls by which backends follow the cluster, without a sync.

use tokio::time::Instant;
use tracing::{info, warn};

use super::Syncer;
use crate::{
    compute::{self, ComputeService, Endpoint, ErrorKind, Filter, Kind, Link, Update, if_found},
    controller::{
        backends::{Cloud, VmNames},
        service::{Key, Problem, Reason, within},
    },
    ilb,
    text::listed,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Verb {
    /// Finds a VM, for its subnet.
    Locate,
    /// Reads a group's members.
    Read,
    Attach,
    Detach,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ZonalTask {
    pub verb: Verb,
    /// The group, or the VM to locate.
    pub target: Link,
    /// `None` for a VM, which all Services share.
    pub service: Option<Key>,
}

pub(crate) struct ZonalJob {
    pub task: ZonalTask,
    /// The VMs to attach or detach.
    pub names: VmNames,
}

impl ZonalJob {
    pub(crate) async fn run(&self, syncer: &Syncer, due: Instant) -> Result<(), Problem> {
        let (cloud, timeout) = (&*syncer.cloud, syncer.timeout);
        let ZonalTask { verb, target, service } = &self.task;
        let service = service.as_ref().map(tracing::field::display);
        let (group, vms) = (target.describe(), listed(&self.names));
        let result = match verb {
            Verb::Locate => within(timeout, locate(cloud, target)).await,
            Verb::Read => within(timeout, read_group(cloud, target)).await,
            Verb::Attach | Verb::Detach => within(timeout, self.write(syncer, due)).await,
        };
        match &result {
            Ok(()) if self.names.is_empty() => {}
            Ok(()) => {
                info!(service, group, vms, "{}", if *verb == Verb::Attach { "attached" } else { "detached" })
            }
            Err(Problem { reason: Reason::OtherCluster, .. }) => {}
            Err(Problem { reason, message }) => {
                warn!(service, error = message, "cannot update the backends yet");
                // The zone counts as unreachable until a listing reaches it.
                if matches!(reason, Reason::CloudUnavailable | Reason::TimedOut) && self.names.is_empty() {
                    cloud.cache.lock().unreachable.insert(target.scope().clone());
                }
            }
        }
        result
    }

    async fn write(&self, syncer: &Syncer, due: Instant) -> Result<(), ilb::Error> {
        let (cloud, group) = (&syncer.cloud, &self.task.target);
        if let Some(service) = &self.task.service {
            syncer.guard.check(cloud, service, due).await?;
        }
        let endpoints = self.names.iter().cloned().map(Endpoint::new).collect();
        let (step, update) = match self.task.verb {
            Verb::Attach => ("attach VMs to", Update::attach(endpoints)),
            _ => ("detach VMs from", Update::detach(endpoints)),
        };
        cloud.update(group, &update).await.map_err(|cause| {
            // One VM that has gone fails the call for all, so each is looked for again.
            for name in &self.names {
                let vm =
                    Link::new(group.project().clone(), group.scope().clone(), Kind::Instance, name.clone());
                cloud.cache.lock().forget_location(&vm);
            }
            ilb::Error::cloud(step, group, cause)
        })
    }
}

async fn read_group(cloud: &Cloud, group: &Link) -> Result<(), ilb::Error> {
    if_found(cloud.read_members(group).await)
        .map(drop)
        .map_err(|cause| ilb::Error::cloud("read", group, cause))
}

/// By a listing, which needs no further permission and leaves out the VM's metadata. One that lags may lack a new VM,
/// so that is a failure, to be tried again.
async fn locate(cloud: &Cloud, vm: &Link) -> Result<(), ilb::Error> {
    let failed = |cause| ilb::Error::cloud("find", vm, cause);
    let named = Filter::all().names([vm.name().clone()]);
    let listing =
        cloud.list_reachable(&Kind::Instance, &cloud.translator.region, &named).await.map_err(failed)?;
    if listing.unreachable.contains(vm.scope()) {
        return Err(failed(compute::Error::new(ErrorKind::Incomplete, "its zone cannot be reached")));
    }
    if let Some(unreadable) = listing.unreadable.iter().find(|each| each.link.as_ref() == Some(vm)) {
        return Err(failed(unreadable.cause.clone()));
    }
    if listing.resources.iter().any(|found| found.link() == vm) {
        return Ok(());
    }
    cloud.cache.lock().see_vm(vm, None);
    Err(ilb::Error::Missing { resource: vm.clone() })
}
