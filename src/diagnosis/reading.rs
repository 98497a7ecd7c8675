//! Reads what a question needs. Part of the cloud may be down just then, so most reads may fail.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use futures::future::{join, join_all, try_join_all};

use super::{Error, Summary, catalog::is_within, error::failed};
use crate::{
    audit::places,
    compute::{
        self, BackendHealth, BackendService, ComputeService, Filter, Instance, Kind, Link, ProjectId, Region,
        Resource, Scope, Subnetwork,
    },
    ilb::observe::{Snapshot, vms_of},
};

/// What has been read of one region.
pub(super) struct Reading<'a> {
    cloud: &'a dyn ComputeService,
    pub snapshot: Snapshot,
    /// The projects whose firewall rules were listed.
    pub firewall_projects: BTreeSet<ProjectId>,
    /// The VMs of each group that could be listed.
    pub members: HashMap<Link, Vec<Link>>,
    /// By backend service and group.
    pub health: HashMap<(Link, Link), Vec<BackendHealth>>,
    /// The subnets and VMs, of any region, that have the client's IP.
    pub client_subnets: Vec<Subnetwork>,
    pub client_vms: Option<Vec<Instance>>,
    pub failures: Vec<Error>,
}

impl<'a> Reading<'a> {
    /// Reads what tells the region's load balancers, and whose they are.
    pub(super) async fn start(cloud: &'a dyn ComputeService, region: &Region) -> Result<Self, Error> {
        let mut snapshot = Snapshot::new(region.clone());
        let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck];
        let parts = try_join_all(kinds.iter().map(|kind| list(cloud, kind, region))).await?;
        // After the rules: an address is made before its rule, so a rule that is seen here has it too.
        let addresses = list(cloud, &Kind::Address, region).await?;
        parts.into_iter().flatten().chain(addresses).for_each(|resource| snapshot.add(resource));
        Ok(Self {
            cloud,
            snapshot,
            firewall_projects: BTreeSet::new(),
            members: HashMap::new(),
            health: HashMap::new(),
            client_subnets: Vec::new(),
            client_vms: None,
            failures: Vec::new(),
        })
    }

    /// Adds the endpoint groups, and the firewall rules of every project whose network is used.
    pub(super) async fn add_other_parts(&mut self) {
        let (cloud, region) = (self.cloud, &self.snapshot.region.clone());
        let hosts = self.snapshot.resources().flat_map(places).map(Link::project);
        let projects: BTreeSet<ProjectId> = hosts.chain([region.project()]).cloned().collect();
        let firewalls = join_all(projects.iter().map(|project| async move {
            let place = Region::new(project.clone(), region.name().clone());
            let listed = cloud.list(&Kind::Firewall, &place, &Filter::all()).await;
            listed.map_err(failed(format!("list the firewall rules of project {project}")))
        }));
        let (groups, firewalls) = join(list(cloud, &Kind::EndpointGroup, region), firewalls).await;
        self.add(groups);
        for (project, listed) in projects.into_iter().zip(firewalls) {
            self.firewall_projects.extend(listed.is_ok().then_some(project));
            self.add(listed);
        }
    }

    /// Adds the subnets, health checks, VMs and health of these load balancers.
    pub(super) async fn add_backends(&mut self, balancers: &[Summary]) {
        let (cloud, snapshot) = (self.cloud, &self.snapshot);
        let (mut links, mut groups) = (BTreeSet::new(), BTreeSet::new());
        for balancer in balancers {
            links.extend(balancer.rules(snapshot).filter_map(|rule| rule.subnetwork.clone()));
            for service in services(snapshot, balancer) {
                links.extend(service.health_checks.iter().cloned());
                let of_service = service.backends.iter().filter_map(|backend| backend.group.clone());
                groups.extend(of_service.map(|group| (service.link.clone(), group)));
            }
        }
        links.retain(|link| snapshot.resource(link).is_none());
        let distinct: BTreeSet<&Link> = groups.iter().map(|(_, group)| group).collect();
        let (resources, vms, members, health) = futures::join!(
            join_all(links.iter().map(|link| cloud.get(link))),
            list(cloud, &Kind::Instance, &snapshot.region),
            join_all(distinct.iter().map(|group| vms_of(cloud, group))),
            join_all(groups.iter().map(|(service, group)| cloud.backend_health(service, group))),
        );
        self.add(vms);
        for (link, read) in links.iter().zip(resources) {
            self.add(read.map(|found| vec![found]).map_err(failed(format!("read {}", link.describe()))));
        }
        for (group, listed) in distinct.into_iter().zip(members) {
            let listed = self.keep(listed.map_err(failed(format!("list the VMs of {}", group.describe()))));
            self.members.extend(listed.map(|vms| (group.clone(), vms)));
        }
        for (key, read) in groups.into_iter().zip(health) {
            let read = self.keep(read.map_err(failed(format!("read the health of {}", key.1.describe()))));
            self.health.extend(read.map(|health| (key, health)));
        }
    }

    /// Looks for the client in every region of this project and of the networks' hosts.
    pub(super) async fn add_client(&mut self, ip: IpAddr, balancers: &[Summary]) {
        let rules = balancers.iter().flat_map(|balancer| balancer.rules(&self.snapshot));
        let hosts = rules.filter_map(|rule| Some(rule.subnetwork.as_ref()?.project().clone()));
        for host in hosts.collect::<BTreeSet<_>>() {
            let subnets = list_everywhere(self.cloud, &Kind::Subnetwork, &host, &Filter::all()).await;
            let subnets = self.keep(subnets).into_iter().flatten().flat_map(Subnetwork::try_from);
            self.client_subnets.extend(subnets.filter(|subnet| subnet_has(subnet, ip)));
        }
        let project = self.snapshot.region.project();
        let vms = list_everywhere(self.cloud, &Kind::Instance, project, &Filter::all()).await;
        self.client_vms = self.keep(vms).map(|vms| {
            let vms = vms.into_iter().flat_map(Instance::try_from);
            vms.filter(|vm| interface_with(vm, ip).is_some()).collect()
        });
    }

    fn add(&mut self, read: Result<Vec<Resource>, Error>) {
        self.keep(read).into_iter().flatten().for_each(|resource| self.snapshot.add(resource));
    }

    fn keep<T>(&mut self, read: Result<T, Error>) -> Option<T> {
        read.map_err(|error| self.failures.push(error)).ok()
    }
}

/// Those that its rules name, and those of its own that have lost their rule.
pub(super) fn services<'a>(snapshot: &'a Snapshot, balancer: &Summary) -> Vec<&'a BackendService> {
    let named = balancer.rules(snapshot).filter_map(|rule| rule.backend_service.as_ref());
    let links: BTreeSet<&Link> = named.chain(&balancer.balancer.parts).collect();
    links.into_iter().filter_map(|link| snapshot.get(link)).collect()
}

pub(super) fn subnet_has(subnet: &Subnetwork, ip: IpAddr) -> bool {
    let ranges = [subnet.ip_cidr_range, subnet.internal_ipv6_prefix, subnet.external_ipv6_prefix];
    ranges.iter().flatten().any(|range| range.contains(&ip))
}

pub(super) fn interface_with(vm: &Instance, ip: IpAddr) -> Option<&compute::NetworkInterface> {
    vm.network_interfaces.iter().find(|nic| nic.ip.into_iter().chain(nic.ipv6).any(|own| is_within(ip, own)))
}

pub(super) async fn list(
    cloud: &dyn ComputeService,
    kind: &Kind,
    region: &Region,
) -> Result<Vec<Resource>, Error> {
    cloud.list(kind, region, &Filter::all()).await.map_err(failed(format!("list the {kind} of {region}")))
}

pub(super) async fn list_everywhere(
    cloud: &dyn ComputeService,
    kind: &Kind,
    project: &ProjectId,
    filter: &Filter,
) -> Result<Vec<Resource>, Error> {
    let listed = cloud.list_in_project(kind, project, filter).await;
    listed.map_err(failed(format!("list the {kind} of project {project}")))
}

/// The regions that have any of these resources.
pub(super) fn regions_of<'r>(resources: impl IntoIterator<Item = &'r Resource>) -> BTreeSet<Region> {
    let region = |link: &Link| match link.scope() {
        Scope::Region(name) => Some(Region::new(link.project().clone(), name.clone())),
        _ => None,
    };
    resources.into_iter().map(Resource::link).filter_map(region).collect()
}
