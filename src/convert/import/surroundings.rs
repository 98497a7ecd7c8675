//! Reads what stands around the load balancers that are imported: firewall rules and VMs.

use std::collections::{BTreeSet, HashMap};

use super::{grouping::Balancer, live::Frontend};
use crate::{
    compute::{self, ComputeService, Filter, Firewall, Instance, Kind, Link, ProjectId, Region, Typed},
    ilb::observe::each,
};

/// A read that failed costs only what it would have told.
pub(super) struct Surroundings {
    /// By the project of the network.
    pub firewalls: HashMap<ProjectId, compute::Result<Vec<Firewall>>>,
    /// The VMs of each group that could be read whole.
    pub members: HashMap<Link, Vec<Instance>>,
}

impl Surroundings {
    pub(super) async fn read(
        cloud: &dyn ComputeService,
        region: &Region,
        balancers: &[Balancer<'_>],
    ) -> Self {
        let frontends = || balancers.iter().flat_map(|balancer| &balancer.frontends);
        let hosts: BTreeSet<ProjectId> =
            frontends().filter_map(Frontend::network).map(|network| network.project().clone()).collect();
        let groups: BTreeSet<Link> = frontends().flat_map(Frontend::groups).cloned().collect();
        let in_host = |host| Region::new(host, region.name().clone());
        let (firewalls, members, vms) = futures::join!(
            each(hosts, |host| list(cloud, in_host(host))),
            each(groups, |group| members(cloud, group)),
            list::<Instance>(cloud, region.clone()),
        );
        let vms: HashMap<&Link, &Instance> = vms.iter().flatten().map(|vm| (&vm.link, vm)).collect();
        let members = members.into_iter().filter_map(|(group, members)| {
            let members = members.ok()?.into_iter().map(|vm| vms.get(&vm).copied().cloned());
            Some((group, members.collect::<Option<_>>()?))
        });
        Self { firewalls: HashMap::from_iter(firewalls), members: members.collect() }
    }
}

async fn list<T: Typed>(cloud: &dyn ComputeService, region: Region) -> compute::Result<Vec<T>> {
    let listed = cloud.list(&T::KIND, &region, &Filter::all()).await?;
    Ok(listed.into_iter().filter_map(|resource| resource.try_into().ok()).collect())
}

async fn members(cloud: &dyn ComputeService, group: Link) -> compute::Result<Vec<Link>> {
    if *group.kind() == Kind::InstanceGroup {
        return Ok(cloud.list_instances(&group).await?.into_iter().map(|member| member.instance).collect());
    }
    let vm = |name| Link::new(group.project().clone(), group.scope().clone(), Kind::Instance, name);
    Ok(cloud.list_endpoints(&group).await?.into_iter().map(|endpoint| vm(endpoint.instance)).collect())
}
