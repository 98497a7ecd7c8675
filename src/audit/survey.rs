//! Reads a whole region, listing each kind once.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Error, QuotaScope,
    compact::{LinkPool, strip},
};
use crate::{
    address::Identity,
    compute::{self, ComputeService, ErrorKind, Filter, Kind, Link, ProjectId, Quota, Region, Resource},
    ilb::{model::references, observe::Snapshot},
};

pub(super) struct Survey {
    pub snapshot: Snapshot,
    /// Every owner's load balancers of which a part exists, by name.
    pub balancers: Vec<Identity>,
    /// The projects whose firewall rules were listed.
    pub firewall_projects: BTreeSet<ProjectId>,
    /// The reads that were denied, each as a sentence.
    pub denied: Vec<String>,
    pub at: Timestamp,
    detail: Detail,
}

/// How much of each resource is kept.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    Full,
    ForAudit,
}

impl Survey {
    pub(super) async fn take(
        cloud: &dyn ComputeService,
        region: &Region,
        detail: Detail,
    ) -> Result<Self, Error> {
        // Before the reads, so that their time never counts towards an age.
        let at = Timestamp::now();
        let (balancers, firewall_projects, denied) = Default::default();
        let mut survey = Self {
            snapshot: Snapshot::new(region.clone()),
            balancers,
            firewall_projects,
            denied,
            at,
            detail,
        };
        // One listing at a time, the largest first: each is several times its final size until it is added.
        let links = &mut LinkPool::default();
        survey.read_firewalls(cloud, region.project().clone(), links).await?;
        // The addresses come after the rules: one is made before its rule, so a rule that is seen here has it too.
        for kind in [
            Kind::BackendService,
            Kind::HealthCheck,
            Kind::EndpointGroup,
            Kind::ForwardingRule,
            Kind::Address,
        ] {
            survey.add(list(cloud, &kind, region).await?, links);
        }
        let vms = unless_denied(list(cloud, &Kind::Instance, region).await, &mut survey.denied)?;
        survey.add(vms.unwrap_or_default(), links);

        let hosts = survey.snapshot.resources().flat_map(places).map(Link::project);
        for host in hosts.filter(|host| *host != region.project()).cloned().collect::<BTreeSet<_>>() {
            survey.read_firewalls(cloud, host, links).await?;
        }
        survey.balancers = balancer_identities(&survey.snapshot);
        Ok(survey)
    }

    fn add(&mut self, listed: Vec<Resource>, links: &mut LinkPool) {
        for mut resource in listed {
            links.share_links(&mut resource);
            let link = resource.link().clone();
            self.snapshot.add(resource);
            if self.detail == Detail::ForAudit {
                self.snapshot.resource_mut(&link).into_iter().for_each(strip);
            }
        }
    }

    async fn read_firewalls(
        &mut self,
        cloud: &dyn ComputeService,
        project: ProjectId,
        links: &mut LinkPool,
    ) -> Result<(), Error> {
        let place = Region::new(project.clone(), self.snapshot.region.name().clone());
        match cloud.list(&Kind::Firewall, &place, &Filter::all()).await {
            Ok(rules) => {
                self.add(rules, links);
                self.firewall_projects.insert(project);
            }
            Err(cause) => {
                self.snapshot.unlisted_firewalls.insert(project.clone(), cause);
                unless_denied(firewalls_listed(&self.snapshot, &project), &mut self.denied)?;
            }
        }
        Ok(())
    }

    /// Adds the instance groups, for their sizes, if a backend service has any.
    pub(super) async fn read_instance_groups(&mut self, cloud: &dyn ComputeService) -> Result<(), Error> {
        if self.snapshot.resources().flat_map(references).any(|link| *link.kind() == Kind::InstanceGroup) {
            let listed = list(cloud, &Kind::InstanceGroup, &self.snapshot.region).await;
            let groups = unless_denied(listed, &mut self.denied)?.unwrap_or_default();
            self.add(groups, &mut LinkPool::default());
        }
        Ok(())
    }

    /// Adds the project's own subnets, and those of host projects that it uses.
    pub(super) async fn read_subnets(&mut self, cloud: &dyn ComputeService) -> Result<(), Error> {
        let region = self.snapshot.region.clone();
        let mut used = BTreeMap::from([(region.project().clone(), BTreeSet::new())]);
        for subnet in self.snapshot.resources().flat_map(places) {
            if *subnet.kind() == Kind::Subnetwork {
                used.entry(subnet.project().clone()).or_default().insert(subnet.clone());
            }
        }
        for (project, links) in used {
            let place = Region::new(project, region.name().clone());
            let mut subnets = Vec::new();
            match cloud.list(&Kind::Subnetwork, &place, &Filter::all()).await {
                // A host often shares single subnets, which can be read but not listed.
                Err(cause) if cause.kind() == ErrorKind::Denied && place != region => {
                    for link in &links {
                        let read = cloud.get(link).await.map_err(failed(format!("read {link}")));
                        subnets.extend(unless_denied(read, &mut self.denied)?);
                    }
                }
                listed => {
                    let listed = listed.map_err(failed(format!("list the subnets of {place}")));
                    subnets = unless_denied(listed, &mut self.denied)?.unwrap_or_default();
                }
            }
            subnets.retain(|subnet| place == region || links.contains(subnet.link()));
            subnets.into_iter().for_each(|subnet| self.snapshot.add(subnet));
        }
        Ok(())
    }

    pub(super) async fn read_quotas(
        &mut self,
        cloud: &dyn ComputeService,
    ) -> Result<Vec<(QuotaScope, Quota)>, Error> {
        let (region, project) = (&self.snapshot.region, self.snapshot.region.project());
        let (of_region, of_project) = futures::join!(cloud.quotas(region), cloud.project_quotas(project));
        let mut quotas = Vec::new();
        for (scope, read) in [
            (QuotaScope::Region, of_region.map_err(failed(format!("read the quotas of {region}")))),
            (
                QuotaScope::Project,
                of_project.map_err(failed(format!("read the quotas of project {project}"))),
            ),
        ] {
            quotas.extend(
                unless_denied(read, &mut self.denied)?.into_iter().flatten().map(|quota| (scope, quota)),
            );
        }
        Ok(quotas)
    }
}

async fn list(cloud: &dyn ComputeService, kind: &Kind, region: &Region) -> Result<Vec<Resource>, Error> {
    cloud.list(kind, region, &Filter::all()).await.map_err(failed(format!("list the {kind} of {region}")))
}

pub(super) fn firewalls_listed(snapshot: &Snapshot, project: &ProjectId) -> Result<(), Error> {
    let listed = snapshot.unlisted_firewalls.get(project).cloned().map_or(Ok(()), Err);
    listed.map_err(|cause| failed(format!("list the firewall rules of project {project}"))(cause))
}

fn failed(step: String) -> impl FnOnce(compute::Error) -> Error {
    |cause| Error::Cloud { step, cause }
}

/// A missing permission lasts, so it is noted and the rest goes on. Any other failure may pass, and is an error.
fn unless_denied<T>(read: Result<T, Error>, denied: &mut Vec<String>) -> Result<Option<T>, Error> {
    match &read {
        Err(error @ Error::Cloud { cause, .. }) if cause.kind() == ErrorKind::Denied => {
            denied.push(error.to_string());
            Ok(None)
        }
        _ => read.map(Some),
    }
}

/// The subnets or networks that a resource is in. In Shared VPC they name the host project.
pub(crate) fn places(resource: &Resource) -> Vec<&Link> {
    match resource {
        Resource::Address(address) => address.subnetwork.iter().collect(),
        Resource::ForwardingRule(rule) => rule.subnetwork.iter().collect(),
        Resource::BackendService(service) => service.network.iter().collect(),
        Resource::EndpointGroup(group) => group.network.iter().collect(),
        Resource::Instance(vm) => vm.network_interfaces.iter().flat_map(|nic| &nic.subnetwork).collect(),
        _ => Vec::new(),
    }
}

/// A marker whose owner or service lbaddr would have refused was written by someone else, and names no balancer.
pub(crate) fn balancer_identities(snapshot: &Snapshot) -> Vec<Identity> {
    let mut identities: Vec<_> =
        snapshot.balancer_names().flat_map(|name| snapshot.identities(name)).collect();
    // One that has moved or was abandoned leaves its markers behind.
    identities.retain(|identity| !snapshot.owned(identity).parts.is_empty());
    identities.sort_by(|one, other| one.name.cmp(&other.name));
    identities
}
