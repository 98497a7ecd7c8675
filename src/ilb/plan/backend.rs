//! Backend services, and the endpoint groups that we make for instances.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Goal,
    fields::change,
    steps::{StepId, Steps},
};
use crate::{
    address::{Marker, MarkerKind, listed},
    compute::{
        Backend, BackendService, Endpoint, EndpointGroup, EndpointType, Instance, Kind, Link, Resource,
        ResourceName, Scheme, SessionAffinity, Update,
    },
    ilb::{
        Action, Backends, Error, Group, Plan, Spec, Vm,
        backends::MAX_VMS,
        inventory::{Inventory, View},
        names::FAMILIES,
        step::Write,
    },
};

type Members = BTreeSet<ResourceName>;

/// The VMs that planning must look up: those that are in no endpoint group of ours yet.
pub(in crate::ilb) fn unplaced_instances(goal: &Goal<'_>, inventory: &Inventory) -> Vec<Link> {
    let Some(Backends::Instances(vms)) = goal.backends() else { return Vec::new() };
    let view = inventory.view(&goal.identity);
    let network = match goal.subnet(&view) {
        Some(subnet) => inventory.network_of(&subnet).ok(),
        None => current_network(&view),
    };
    let Some(network) = network else { return Vec::new() };
    let links = vms.iter().filter_map(|vm| vm.link(&inventory.region).ok());
    links.filter(|vm| group_holding(&view, network, vm).is_none()).collect()
}

fn current_network<'a>(view: &View<'a>) -> Option<&'a Link> {
    view.services().find_map(|service| service.network.as_ref())
}

fn group_holding<'a>(view: &View<'a>, network: &Link, vm: &Link) -> Option<&'a EndpointGroup> {
    view.groups().find(|group| {
        let members = view.inventory.members.get(&group.link);
        (group.link.scope(), group.network.as_ref()) == (vm.scope(), Some(network))
            && members.is_some_and(|members| members.contains(vm.name()))
    })
}

/// A plan that changes the backends and nothing else.
pub(super) fn plan_update(view: &View<'_>, backends: &Backends, skip_missing: bool) -> Result<Plan, Error> {
    let name = view.identity.name.clone();
    let network = current_network(view).ok_or_else(|| Error::NotFound { name: name.clone() })?;
    let mut pools = Pools::compare(view, backends, network, skip_missing)?;
    pools.services = view.services().map(|found| (Some(found), pools.with_backends(found.clone()))).collect();
    let mut steps = Steps::default();
    pools.prepare(&mut steps, &[]);
    pools.switch(&mut steps, &[], &[]);
    pools.clean_up(&mut steps, |_| Vec::new());
    let ips = FAMILIES.into_iter().filter_map(|family| Some(view.current(family)?.ip)).collect();
    Ok(Plan { ips, ..Plan::new(name, steps.0) })
}

/// An endpoint group of ours, as it is and as it should be.
struct Pool {
    group: EndpointGroup,
    exists: bool,
    found: Members,
    wanted: Members,
    last_step: Option<StepId>,
}

pub(super) struct Pools<'v, 'a> {
    view: &'v View<'a>,
    own: BTreeMap<Link, Pool>,
    named: Vec<Link>,
    /// As they are, if they exist, and as they should be.
    services: Vec<(Option<&'a BackendService>, BackendService)>,
    group_inserts: Vec<StepId>,
    attaches: Vec<StepId>,
    service_steps: Vec<StepId>,
}

impl<'v, 'a> Pools<'v, 'a> {
    pub(super) fn for_spec(view: &'v View<'a>, spec: &Spec, network: &Link) -> Result<Self, Error> {
        let mut pools = Self::compare(view, &spec.backends, network, spec.skip_missing_instances)?;
        for protocol in spec.ports.protocols() {
            let mut service = pools.with_backends(BackendService::new(view.names.backend_service(protocol)));
            let found = view.claim::<BackendService>(&service.link)?;
            service.description = view.marker().description();
            service.load_balancing_scheme = Some(Scheme::Internal);
            service.protocol = Some(protocol.in_api());
            service.network = Some(network.clone());
            service.health_checks = vec![view.names.health_check()];
            service.session_affinity =
                Some(if spec.client_ip_affinity { SessionAffinity::ClientIp } else { SessionAffinity::None });
            service.fingerprint = found.and_then(|found| found.fingerprint.clone());
            pools.services.push((found, service));
        }
        Ok(pools)
    }

    fn compare(
        view: &'v View<'a>,
        backends: &Backends,
        network: &Link,
        skip_missing: bool,
    ) -> Result<Self, Error> {
        let (own, named) = match backends {
            Backends::Instances(vms) => (place(view, vms, network, skip_missing)?, Vec::new()),
            Backends::Groups(groups) => (BTreeMap::new(), find_groups(view, groups, network)?),
        };
        let (group_inserts, attaches, service_steps) = Default::default();
        Ok(Self { view, own, named, services: Vec::new(), group_inserts, attaches, service_steps })
    }

    fn with_backends(&self, mut service: BackendService) -> BackendService {
        service.backends = self.own.keys().chain(&self.named).cloned().map(Backend::new).collect();
        service
    }

    /// Whether old and new VMs together are more than a service takes, so that some must go first.
    fn is_crowded(&self) -> bool {
        let found = self.view.groups().filter_map(|group| self.view.inventory.members.get(&group.link));
        let coming = self.own.values().map(|pool| pool.wanted.difference(&pool.found).count());
        found.map(BTreeSet::len).chain(coming).sum::<usize>() > MAX_VMS
    }

    /// Makes whatever is new and in nobody's way. Returns the steps that a new forwarding rule needs.
    pub(super) fn prepare(&mut self, steps: &mut Steps, check: &[StepId]) -> Vec<StepId> {
        let crowded = self.is_crowded();
        for pool in self.own.values_mut() {
            if !pool.exists {
                pool.last_step = Some(steps.insert(None, pool.group.clone(), &[]));
                self.group_inserts.extend(pool.last_step);
            }
            let is_serving = self.view.services().any(|service| uses(service, &pool.group.link));
            self.attaches.extend(if crowded && is_serving {
                pool.detach(steps, &[])
            } else {
                pool.attach(steps, &[])
            });
        }
        let after = [check, &self.group_inserts, if crowded { &self.attaches } else { &[] }].concat();
        for (_, service) in self.services.iter().filter(|(found, _)| found.is_none()) {
            self.service_steps.push(steps.insert(None, service.clone(), &after));
        }
        [self.group_inserts.as_slice(), &self.service_steps].concat()
    }

    /// Points the services that exist at the new backends, and only then lets go of the old ones.
    ///
    /// A service cannot change its network, so that takes a new one, after `vacated`. Returns those inserts.
    pub(super) fn switch(&mut self, steps: &mut Steps, check: &[StepId], vacated: &[StepId]) -> Vec<StepId> {
        let after = [check, &self.group_inserts, &self.attaches].concat();
        let mut inserts = Vec::new();
        for (found, wanted) in &self.services {
            let Some(found) = *found else { continue };
            if found.network.is_some() && found.network != wanted.network {
                let delete = steps.delete(&found.link, &[vacated, &after].concat());
                inserts.push(steps.insert(None, wanted.clone(), &[delete]));
            } else {
                let patch = Write::Patch(Update::backend_service(wanted));
                let Some(step) = steps.update(found, wanted, patch, &after) else { continue };
                steps.0[step].interrupts_traffic = wanted.backends.is_empty() && !found.backends.is_empty();
                self.service_steps.push(step);
            }
        }
        self.service_steps.extend(&inserts);
        let after = [self.attaches.as_slice(), &self.service_steps].concat();
        for pool in self.own.values_mut() {
            pool.attach(steps, &after);
            pool.detach(steps, &after);
        }
        inserts
    }

    /// Deletes the services and groups that are no longer wanted. `vacated` gives a service's last users.
    pub(super) fn clean_up(&self, steps: &mut Steps, vacated: impl Fn(&BackendService) -> Vec<StepId>) {
        let mut after = self.service_steps.clone();
        for found in
            self.view.services().filter(|found| self.services.iter().all(|(_, s)| s.link != found.link))
        {
            after.push(steps.delete(&found.link, &[vacated(found), self.service_steps.clone()].concat()));
        }
        for group in self.view.groups().filter(|group| !self.own.contains_key(&group.link)) {
            steps.delete(&group.link, &after);
        }
    }
}

fn uses(service: &BackendService, group: &Link) -> bool {
    service.backends.iter().any(|backend| backend.group.as_ref() == Some(group))
}

impl Pool {
    fn attach(&mut self, steps: &mut Steps, after: &[StepId]) -> Option<StepId> {
        let coming = &self.wanted - &self.found;
        self.change_members(steps, &self.found | &coming, Update::attach(endpoints(coming)), after)
    }

    fn detach(&mut self, steps: &mut Steps, after: &[StepId]) -> Option<StepId> {
        let going = &self.found - &self.wanted;
        self.change_members(steps, &self.found - &going, Update::detach(endpoints(going)), after)
    }

    fn change_members(
        &mut self,
        steps: &mut Steps,
        next: Members,
        update: Update,
        after: &[StepId],
    ) -> Option<StepId> {
        let change = change("instances", listed(&self.found), listed(&next))?;
        // The cloud runs one operation on a group at a time.
        let after = [after, self.last_step.as_slice()].concat();
        self.last_step =
            Some(steps.push(Action::Update, &self.group.link, vec![change], Write::Patch(update), &after));
        self.found = next;
        self.last_step
    }
}

fn endpoints(members: Members) -> Vec<Endpoint> {
    members.into_iter().map(Endpoint::new).collect()
}

/// Sorts VMs into one group for each zone and subnet.
fn place(
    view: &View<'_>,
    vms: &BTreeSet<Vm>,
    network: &Link,
    skip_missing: bool,
) -> Result<BTreeMap<Link, Pool>, Error> {
    view.groups().try_for_each(|group| view.inventory.check_read(&group.link))?;
    let mut places: BTreeMap<_, Members> = BTreeMap::new();
    for vm in vms {
        let vm = vm.link(&view.identity.region)?;
        let subnet = match group_holding(view, network, &vm).and_then(|group| group.subnetwork.as_ref()) {
            Some(subnet) => subnet,
            None => match view.inventory.require::<Instance>(&vm) {
                Err(Error::Missing { .. }) if skip_missing => continue,
                found => subnet_in(found?, network)?,
            },
        };
        places.entry((vm.scope().clone(), subnet)).or_default().insert(vm.name().clone());
    }
    let mut pools = BTreeMap::new();
    for ((zone, subnet), wanted) in places {
        let mut group = EndpointGroup::new(view.names.endpoint_group(&zone, subnet));
        group.description = view.marker().description();
        group.network_endpoint_type = Some(EndpointType::GceVmIp);
        (group.network, group.subnetwork) = (Some(network.clone()), Some(subnet.clone()));
        let exists = view.claim::<EndpointGroup>(&group.link)?.is_some();
        let found = view.inventory.members.get(&group.link).cloned().unwrap_or_default();
        pools.insert(group.link.clone(), Pool { group, exists, found, wanted, last_step: None });
    }
    Ok(pools)
}

fn subnet_in<'a>(vm: &'a Instance, network: &Link) -> Result<&'a Link, Error> {
    let interface =
        vm.network_interfaces.iter().find(|interface| interface.network.as_ref() == Some(network));
    let subnet = interface.and_then(|interface| interface.subnetwork.as_ref());
    subnet.ok_or_else(|| Error::unusable(&vm.link, format!("it is not in {}", network.describe())))
}

fn find_groups(view: &View<'_>, groups: &BTreeSet<Group>, network: &Link) -> Result<Vec<Link>, Error> {
    let mut links = BTreeSet::new();
    for group in groups {
        let candidates = group.candidates(&view.identity.region)?;
        let found: Vec<&Resource> =
            candidates.iter().filter_map(|link| view.inventory.resource(link)).collect();
        match (found.as_slice(), candidates.into_iter().next()) {
            ([found], _) => links.insert(check_group(found, network)?.clone()),
            ([], Some(resource)) => return Err(Error::Missing { resource }),
            _ => {
                return Err(Error::invalid(
                    "backends",
                    format!("two kinds of group are called {group}; give its URL"),
                ));
            }
        };
    }
    let is_endpoint_group = |link: &Link| *link.kind() == Kind::EndpointGroup;
    if links.iter().any(is_endpoint_group) && !links.iter().all(is_endpoint_group) {
        return Err(Error::invalid("backends", "instance groups and endpoint groups cannot be mixed"));
    }
    Ok(links.into_iter().collect())
}

fn check_group<'a>(group: &'a Resource, network: &Link) -> Result<&'a Link, Error> {
    let (its_network, takes_vms) = match group {
        Resource::EndpointGroup(group) => {
            (&group.network, group.network_endpoint_type == Some(EndpointType::GceVmIp))
        }
        Resource::InstanceGroup(group) => (&group.network, true),
        _ => (&None, false),
    };
    let reason =
        if Marker::parse(group.description()).is_some_and(|marker| marker.kind() == Some(&MarkerKind::Ilb)) {
            "it is a part of a load balancer, and is deleted with it".to_owned()
        } else if !takes_vms {
            "its endpoints are not of type GCE_VM_IP".to_owned()
        } else if its_network.as_ref().is_some_and(|its_network| its_network != network) {
            format!("it is not in {}", network.describe())
        } else {
            return Ok(group.link());
        };
    Err(Error::unusable(group.link(), reason))
}
