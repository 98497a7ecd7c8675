//! Which VMs a Service should have, and what is known of those that it has.

mod burst;
mod cloud;
mod cluster_guard;
mod endpoints;
pub(super) mod group_cache;
mod membership;
mod nodes;
mod seen_rules;
mod subset;

pub(super) use self::{
    burst::sharing_reads,
    cloud::Cloud,
    cluster_guard::ClusterGuard,
    endpoints::{Endpoints, SERVICE_LABEL},
    group_cache::{Group, GroupCache, Groups, Location, Members, SharedCache, VmNames},
    membership::{GroupWork, MAX_VMS, NODES_FOR_CLUSTER, is_usable},
    nodes::{Change, Nodes},
    subset::{Candidates, Incumbents, Machine, Machines, as_backends},
};
