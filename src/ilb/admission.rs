//! What else decides whether traffic gets to the backends: other people's firewall rules, and the VMs' tags. It is
//! read only for a plan that could cut traffic there. What cannot be read is `None`, and the plan assumes the worst.

use std::collections::BTreeSet;

use super::observer::each;
use crate::compute::{
    self, ComputeService, Filter, Firewall, Instance, Kind, Link, ProjectId, Region, Resource,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Query {
    /// The project of the network, if its firewall rules are needed.
    pub firewalls_of: Option<ProjectId>,
    /// The backends that stay or join, if they are needed: VMs, and the user's groups.
    pub backends: BTreeSet<Link>,
}

#[derive(Default)]
pub(crate) struct Admission {
    pub firewalls: Option<Vec<Firewall>>,
    pub backends: Option<Vec<Instance>>,
}

impl Query {
    pub(super) async fn read(&self, cloud: &dyn ComputeService, region: &Region) -> Admission {
        let firewalls = async {
            let place = Region::new(self.firewalls_of.clone()?, region.name().clone());
            cloud.list(&Kind::Firewall, &place, &Filter::all()).await.ok().map(typed)
        };
        let (firewalls, backends) = tokio::join!(firewalls, self.read_backends(cloud, region));
        Admission { firewalls, backends: backends.ok().filter(|_| !self.backends.is_empty()) }
    }

    async fn read_backends(
        &self,
        cloud: &dyn ComputeService,
        region: &Region,
    ) -> compute::Result<Vec<Instance>> {
        let mut vms = BTreeSet::new();
        for (_, members) in each(&self.backends, |backend| vms_of(cloud, backend)).await {
            vms.extend(members?);
        }
        if vms.is_empty() {
            return Ok(Vec::new());
        }
        let mut found = cloud
            .list(&Kind::Instance, region, &Filter::all().names(vms.iter().map(|vm| vm.name().clone())))
            .await?;
        found.retain(|vm| vms.contains(vm.link()));
        Ok(typed(found))
    }
}

/// The VMs of a group; or a VM itself.
pub(crate) async fn vms_of(cloud: &dyn ComputeService, backend: &Link) -> compute::Result<Vec<Link>> {
    let beside = |name| Link::new(backend.project().clone(), backend.scope().clone(), Kind::Instance, name);
    Ok(match backend.kind() {
        Kind::InstanceGroup => {
            cloud.list_instances(backend).await?.into_iter().map(|vm| vm.instance).collect()
        }
        Kind::EndpointGroup => {
            cloud.list_endpoints(backend).await?.into_iter().map(|vm| beside(vm.instance)).collect()
        }
        _ => vec![backend.clone()],
    })
}

fn typed<T: TryFrom<Resource>>(resources: Vec<Resource>) -> Vec<T> {
    resources.into_iter().filter_map(|resource| resource.try_into().ok()).collect()
}
