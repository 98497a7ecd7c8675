//! What else decides whether traffic gets to the backends: other people's firewall rules, and the VMs' tags. It is
//! read only for a plan that could cut traffic there. What may not be read is `None`, and the plan assumes the worst.

use std::collections::BTreeSet;

use super::reader::{each, if_readable};
use crate::{
    compute::{self, ComputeService, Filter, Firewall, Instance, Kind, Link, ProjectId, Region, Resource},
    ilb::Error,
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
    pub(crate) async fn read(&self, cloud: &dyn ComputeService, region: &Region) -> Result<Admission, Error> {
        let firewalls = async {
            let Some(project) = &self.firewalls_of else { return Ok(None) };
            let place = Region::new(project.clone(), region.name().clone());
            let listed = cloud.list(&Kind::Firewall, &place, &Filter::all()).await;
            if_readable(listed.map(typed), format!("list the firewall rules of project {project}"))
        };
        let (firewalls, backends) = tokio::join!(firewalls, self.read_backends(cloud, region));
        let backends = if_readable(backends, "read the VMs of the backends".into())?;
        Ok(Admission { firewalls: firewalls?, backends: backends.filter(|_| !self.backends.is_empty()) })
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
