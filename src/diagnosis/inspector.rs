//! The entry point of the on-call questions.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc};

use futures::future::{join_all, try_join_all};

use super::{
    Diagnosis, Error, IpHolder, IpReport, Summary, Target, catalog,
    reading::{Reading, list, list_everywhere, regions_of, subnet_has},
    trace::Tracer,
    who::has_ip,
};
use crate::{
    address::{Owner, ServiceName},
    audit::{Commands, Origin, OwnerIndex, balancer_identities},
    compute::{BaseUrl, ComputeService, Filter, Kind, ProjectId, Region, Resource, ResourceName},
    ilb::{Port, observe::Snapshot},
};

/// Looks at the IPs and the internal passthrough load balancers of one project, whoever made them. It only reads.
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::diagnosis::{Hop, Inspector, Question};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = lbaddr_fakes::FakeCloud::new();
/// cloud.add_rule("legacy", Some("10.128.0.9"))?;
///
/// let inspector = Inspector::new(Arc::new(cloud), "demo".parse()?);
/// let found = inspector.status(&Question::new("10.128.0.9".parse()?)).await?;
/// assert_eq!(found[0].summary.balancer.name.as_str(), "legacy");
/// assert_eq!(found[0].cause.as_ref().map(|cause| cause.hop), Some(Hop::Backends));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Inspector {
    cloud: Arc<dyn ComputeService>,
    project: ProjectId,
    region: Option<ResourceName>,
    endpoint: Option<BaseUrl>,
}

/// Which load balancer to look at, and which connection to follow through it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Question {
    pub(super) target: Target,
    pub(super) client: Option<IpAddr>,
    pub(super) port: Option<Port>,
    owner: Option<Owner>,
    service: Option<ServiceName>,
}

impl Question {
    /// Asks whether each port of the load balancer serves the clients that its firewall rules are meant for.
    pub fn new(target: Target) -> Self {
        Self { target, client: None, port: None, owner: None, service: None }
    }

    /// Follows only the connections of this client.
    pub fn client(mut self, ip: IpAddr) -> Self {
        self.client = Some(ip);
        self
    }

    /// Follows only the connections to this port.
    pub fn port(mut self, port: Port) -> Self {
        self.port = Some(port);
        self
    }

    /// Looks only at this owner's load balancers.
    pub fn owner(mut self, owner: Owner) -> Self {
        self.owner = Some(owner);
        self
    }

    /// Looks only at the load balancers of this service.
    pub fn service(mut self, service: ServiceName) -> Self {
        self.service = Some(service);
        self
    }

    fn is_about(&self, summary: &Summary) -> bool {
        let is_owners = |asked| matches!(&summary.origin, Origin::Lbaddr { owner, .. } if owner == asked);
        self.target.matches(summary)
            && self.owner.as_ref().is_none_or(is_owners)
            && self.service.as_ref().is_none_or(|service| summary.origin.service() == Some(service.as_str()))
    }
}

impl Inspector {
    /// An inspector of every region of `project`.
    pub fn new(cloud: Arc<dyn ComputeService>, project: ProjectId) -> Self {
        Self { cloud, project, region: None, endpoint: None }
    }

    /// Looks only in this region, which also works while another one is out of reach.
    pub fn region(mut self, region: ResourceName) -> Self {
        self.region = Some(region);
        self
    }

    /// Has suggested commands name this endpoint, so that they reach the cloud that was inspected.
    pub fn commands_endpoint(mut self, endpoint: BaseUrl) -> Self {
        self.endpoint = Some(endpoint);
        self
    }

    /// Finds what has `ip`, in this project and in `others`. A read that fails is noted in [`IpReport::unseen`].
    pub async fn who(&self, ip: IpAddr, others: &[ProjectId]) -> IpReport {
        let projects: BTreeSet<&ProjectId> = others.iter().chain([&self.project]).collect();
        let (holders, subnets, searched, unseen) = Default::default();
        let mut report = IpReport { ip, holders, subnets, searched, unseen };
        for project in projects {
            report.searched.push(self.one_region(project).map_or(project.to_string(), |one| one.to_string()));
            let kinds = [Kind::Address, Kind::ForwardingRule, Kind::Instance, Kind::Subnetwork];
            let mut found = Vec::new();
            for listed in join_all(kinds.iter().map(|kind| self.listing(kind, project))).await {
                found.extend(
                    listed.map_err(|error| report.unseen.push(error.to_string())).unwrap_or_default(),
                );
            }
            for resource in &found {
                if matches!(resource, Resource::Subnetwork(subnet) if subnet_has(subnet, ip)) {
                    report.subnets.push(resource.link().clone());
                }
            }
            found.retain(|resource| has_ip(resource, ip));
            self.attribute(found, &mut report).await;
        }
        report
    }

    /// Whose a resource is can depend on other parts of its load balancer, so its region is read for that.
    async fn attribute(&self, mut found: Vec<Resource>, report: &mut IpReport) {
        for region in regions_of(&found) {
            let here: Vec<Resource> =
                found.extract_if(.., |one| regions_of([&*one]).contains(&region)).collect();
            let mut snapshot = match Reading::start(&*self.cloud, &region).await {
                Ok(reading) => reading.snapshot,
                Err(error) => {
                    report.unseen.push(error.to_string());
                    Snapshot::new(region)
                }
            };
            here.iter().for_each(|resource| snapshot.add(resource.clone()));
            let identities = balancer_identities(&snapshot);
            let owners = OwnerIndex::of(&snapshot, &identities);
            report
                .holders
                .extend(here.iter().map(|resource| IpHolder::in_region(&owners, resource, report.ip)));
        }
        report.holders.extend(found.iter().map(|resource| IpHolder::elsewhere(resource, report.ip)));
    }

    /// Lists the load balancers, by region and name.
    ///
    /// # Errors
    /// As [`status`](Self::status). Firewall rules and endpoint groups that cannot be listed are left out of the parts.
    pub async fn list(&self) -> Result<Vec<Summary>, Error> {
        let regions = self.regions(|_| true).await?;
        let readings = try_join_all(regions.iter().map(|region| self.read_parts(region))).await?;
        Ok(readings.iter().flat_map(|reading| balancers(&reading.snapshot)).collect())
    }

    /// Follows connections through each load balancer that the question is about, and returns first those in which
    /// something is wrong. There are several if they share an IP, or have the same name or service.
    ///
    /// # Errors
    /// If addresses, forwarding rules, backend services or health checks cannot be listed. Any other read that
    /// fails is noted in [`Diagnosis::unseen`].
    pub async fn status(&self, question: &Question) -> Result<Vec<Diagnosis>, Error> {
        let may_lead_to_it = |resource: &Resource| match question.target {
            Target::Ip(ip) => has_ip(resource, ip),
            _ => true,
        };
        let mut diagnoses = Vec::new();
        for region in &self.regions(may_lead_to_it).await? {
            let mut reading = self.read_parts(region).await?;
            let mut found = balancers(&reading.snapshot);
            found.retain(|summary| question.is_about(summary));
            if found.is_empty() {
                continue;
            }
            reading.add_backends(&found).await;
            if let Some(client) = question.client {
                reading.add_client(client, &found).await;
            }
            let commands = Commands { region, endpoint: self.endpoint.as_ref() };
            diagnoses.extend(Tracer::diagnose_all(&reading, found, question, commands)?);
        }
        diagnoses.sort_by_key(|diagnosis| diagnosis.cause.is_none());
        Ok(diagnoses)
    }

    async fn read_parts(&self, region: &Region) -> Result<Reading<'_>, Error> {
        let mut reading = Reading::start(&*self.cloud, region).await?;
        reading.add_other_parts().await;
        Ok(reading)
    }

    /// The regions that have an address or a forwarding rule that `counts`.
    async fn regions(&self, counts: impl Fn(&Resource) -> bool) -> Result<BTreeSet<Region>, Error> {
        if let Some(region) = self.one_region(&self.project) {
            return Ok([region].into());
        }
        let kinds = [Kind::Address, Kind::ForwardingRule];
        let listed = try_join_all(kinds.iter().map(|kind| self.listing(kind, &self.project))).await?;
        Ok(regions_of(listed.iter().flatten().filter(|resource| counts(resource))))
    }

    async fn listing(&self, kind: &Kind, project: &ProjectId) -> Result<Vec<Resource>, Error> {
        match self.one_region(project) {
            Some(region) => list(&*self.cloud, kind, &region).await,
            None => list_everywhere(&*self.cloud, kind, project, &Filter::all()).await,
        }
    }

    fn one_region(&self, project: &ProjectId) -> Option<Region> {
        self.region.clone().map(|name| Region::new(project.clone(), name))
    }
}

fn balancers(snapshot: &Snapshot) -> Vec<Summary> {
    catalog::balancers(&OwnerIndex::of(snapshot, &balancer_identities(snapshot)))
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { project, region, .. } = self;
        f.debug_struct("Inspector").field("project", project).field("region", region).finish_non_exhaustive()
    }
}
