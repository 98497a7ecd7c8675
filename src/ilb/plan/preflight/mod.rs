//! Checks of a plan against what is around its balancer: VMs, other firewall rules and quotas. Only a plan that
//! writes costs a request, and what cannot be read is not checked.

mod quota;
mod reach;

use std::collections::{BTreeSet, HashMap};

use tokio::sync::{Mutex, OnceCell};

pub(crate) use self::quota::quota_metric;
pub use self::quota::warn_of_quotas;
pub(crate) use self::reach::{Exposure, prepare};
use super::{step::Plan, write::Write};
use crate::{
    address::{self, Picker},
    compute::{
        Address, ComputeService, Filter, Firewall, Instance, Kind, Link, NetworkInterface, ProjectId, Region,
        Resource, User, ingress,
    },
    ilb::{Error, Warning, observe::vms_of},
};

/// It reads each thing once, for any number of plans.
pub(crate) struct Preflight<'a> {
    cloud: &'a dyn ComputeService,
    region: &'a Region,
    vms: OnceCell<Option<Vec<Instance>>>,
    firewalls: Mutex<HashMap<ProjectId, Option<Vec<Firewall>>>>,
    members: Mutex<HashMap<Link, Option<Vec<Link>>>>,
}

impl<'a> Preflight<'a> {
    pub(crate) fn new(cloud: &'a dyn ComputeService, region: &'a Region) -> Self {
        let (vms, firewalls, members) = Default::default();
        Self { cloud, region, vms, firewalls, members }
    }

    pub(crate) async fn check(&self, planned: Result<Plan, Error>) -> Result<Plan, Error> {
        let mut plan = planned?;
        for step in &plan.steps {
            if let Write::Reserve { address, .. } = &step.write {
                self.check_not_a_vms(address).await?;
            }
        }
        if let Some(exposure) = plan.exposure.take() {
            plan.warnings.extend(self.reach(&exposure).await);
        }
        Ok(plan)
    }

    /// Only for plans that are shown: an apply picks for itself. One `picker` serves all plans of a batch.
    pub(crate) async fn check_pools(
        &self,
        planned: Result<Plan, Error>,
        picker: &Picker,
    ) -> Result<Plan, Error> {
        let plan = planned?;
        for step in &plan.steps {
            if let Write::Reserve { address, pool: Some(pool), .. } = &step.write
                && let Err(full @ address::Error::PoolFull { .. }) =
                    picker.pick(self.cloud, self.region, address, pool, false).await
            {
                return Err(full.into());
            }
        }
        Ok(plan)
    }

    /// The insert would succeed, by promoting the VM's IP, and would have to be undone.
    async fn check_not_a_vms(&self, address: &Address) -> Result<(), Error> {
        let Some(ip) = address.ip else { return Ok(()) };
        let has_it = |nic: &NetworkInterface| {
            nic.subnetwork == address.subnetwork && [nic.ip, nic.ipv6].contains(&Some(ip))
        };
        match self.vms().await.into_iter().flatten().find(|vm| vm.network_interfaces.iter().any(has_it)) {
            Some(vm) => {
                Err(address::Error::IpInUse { ip, users: vec![User::Resource(vm.link.clone())] }.into())
            }
            None => Ok(()),
        }
    }

    async fn reach(&self, exposure: &Exposure) -> Option<Warning> {
        let (project, mut firewalls) = (exposure.network.project(), self.firewalls.lock().await);
        if !firewalls.contains_key(project) {
            let place = Region::new(project.clone(), self.region.name().clone());
            firewalls.insert(project.clone(), self.list(&Kind::Firewall, &place).await);
        }
        let rules = exposure.rules(firewalls.get(project)?.as_ref()?);
        if !rules.iter().any(|rule| ingress::has_targets(rule)) {
            return exposure.warning(&rules, &[&Instance::new(exposure.backends.first()?.clone())]);
        }
        let mut links = BTreeSet::new();
        for backend in &exposure.backends {
            links.extend(self.members(backend).await?);
        }
        let vms: Vec<&Instance> = self.vms().await?.iter().filter(|vm| links.contains(&vm.link)).collect();
        exposure.warning(&rules, &vms).filter(|_| vms.len() == links.len())
    }

    async fn vms(&self) -> Option<&Vec<Instance>> {
        self.vms.get_or_init(|| self.list(&Kind::Instance, self.region)).await.as_ref()
    }

    async fn members(&self, backend: &Link) -> Option<Vec<Link>> {
        let mut known = self.members.lock().await;
        if !known.contains_key(backend) {
            known.insert(backend.clone(), vms_of(self.cloud, backend).await.ok());
        }
        known.get(backend)?.clone()
    }

    async fn list<T: TryFrom<Resource>>(&self, kind: &Kind, region: &Region) -> Option<Vec<T>> {
        let listed = self.cloud.list(kind, region, &Filter::all()).await.ok()?;
        Some(listed.into_iter().flat_map(T::try_from).collect())
    }
}
