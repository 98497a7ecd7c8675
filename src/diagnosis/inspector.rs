//! The entry point of the on-call questions.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use futures::future::try_join_all;

use super::{
    Diagnosis, Error, IpHolder, IpReport, Summary, Target, catalog,
    reading::{self, regions_of, subnet_has},
    trace::Tracer,
    who::has_ip,
};
use crate::{
    address::{Owner, ServiceName},
    audit::{Commands, DroppedRoute, Origin, OwnerIndex, keep_referrers},
    compute::{
        Address, BaseUrl, ComputeService, ForwardingRule, Kind, ProjectId, Region, Resource, ResourceName,
        Typed,
    },
    ilb::{
        Port,
        observe::{Need, Needs, Reader, Snapshot, Source, referrer_needs},
    },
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
    other_names: BTreeSet<ResourceName>,
    owner: Option<Owner>,
    service: Option<ServiceName>,
}

impl Question {
    /// Asks whether each port of the load balancer serves the clients that its firewall rules are meant for.
    pub fn new(target: Target) -> Self {
        Self { target, client: None, port: None, other_names: BTreeSet::new(), owner: None, service: None }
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

    /// Asks the same of the load balancers with these names, from one reading of their region.
    #[doc(hidden)]
    pub fn or_named(mut self, names: impl IntoIterator<Item = ResourceName>) -> Self {
        self.other_names.extend(names);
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
        (self.target.matches(summary) || self.other_names.contains(&summary.balancer.name))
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
        let (holders, failures, subnets, searched, unseen) = Default::default();
        let mut report = IpReport { ip, holders, failures, subnets, searched, unseen };
        for project in projects {
            report.searched.push(self.one_region(project).map_or(project.to_string(), |one| one.to_string()));
            let kinds = [Kind::Address, Kind::ForwardingRule, Kind::Instance, Kind::Subnetwork];
            let has_it = |resource: &Resource| match resource {
                Resource::Subnetwork(subnet) => subnet_has(subnet, ip),
                _ => has_ip(resource, ip),
            };
            let (mut found, failures) = self.find(project, &kinds, has_it).await;
            report.unseen.extend(failures.iter().map(ToString::to_string));
            let subnets = found.extract_if(.., |resource| *resource.link().kind() == Kind::Subnetwork);
            report.subnets.extend(subnets.map(|subnet| subnet.link().clone()));
            self.attribute(found, &mut report).await;
        }
        report
    }

    /// Whose a resource is can depend on other parts of its load balancer, so its region is read for that.
    async fn attribute(&self, mut found: Vec<Resource>, report: &mut IpReport) {
        for region in regions_of(&found) {
            let here: Vec<Resource> =
                found.extract_if(.., |one| regions_of([&*one]).contains(&region)).collect();
            let (reader, mut snapshot) = (Reader::new(&*self.cloud, &region), Snapshot::new(region.clone()));
            if let Err(error) = reader.list_balancers(&mut snapshot).await {
                report.unseen.push(error.to_string());
            }
            here.iter().for_each(|resource| snapshot.add(resource.clone()));
            report.unseen.extend(read_referrers(&reader, &mut snapshot, &here).await);
            let dropped = here
                .iter()
                .filter_map(ForwardingRule::of)
                .flat_map(|rule| DroppedRoute::all_to(&snapshot, rule));
            let dropped: BTreeMap<_, _> =
                dropped.map(|dropped| (dropped.route, dropped.to_string())).collect();
            report.failures.extend(dropped.into_values());

            let identities = snapshot.balancers();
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
        let snapshots = try_join_all(regions.iter().map(|region| self.read_parts(region))).await?;
        Ok(snapshots.iter().flat_map(balancers).collect())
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
            let mut snapshot = self.read_parts(region).await?;
            let mut found = balancers(&snapshot);
            found.retain(|summary| question.is_about(summary));
            if found.is_empty() {
                continue;
            }
            let reader = Reader::new(&*self.cloud, region);
            let needs = reading::surroundings(&snapshot, &found, question.client.is_some());
            reader.fill(&mut snapshot, needs).await;
            let needs = reading::nat_subnets(&snapshot, &found);
            reader.fill(&mut snapshot, needs).await;
            let commands = Commands { region, files_default: region, endpoint: self.endpoint.as_ref() };
            diagnoses.extend(Tracer::diagnose_all(&snapshot, found, question, commands)?);
        }
        diagnoses.sort_by_key(|diagnosis| diagnosis.cause.is_none());
        Ok(diagnoses)
    }

    async fn read_parts(&self, region: &Region) -> Result<Snapshot, Error> {
        let (reader, mut snapshot) = (Reader::new(&*self.cloud, region), Snapshot::new(region.clone()));
        reader.list_balancers(&mut snapshot).await?;
        let referrers = reading::recorded_referrers(&snapshot);
        let needs = &reading::other_parts(&snapshot) | &referrers;
        reader.fill(&mut snapshot, needs).await;
        keep_referrers(&mut snapshot, &referrers);
        Ok(snapshot)
    }

    /// The regions that have an address or a forwarding rule that `counts`.
    async fn regions(&self, counts: impl Fn(&Resource) -> bool) -> Result<BTreeSet<Region>, Error> {
        if let Some(region) = self.one_region(&self.project) {
            return Ok([region].into());
        }
        let (found, failures) =
            self.find(&self.project, &[Kind::Address, Kind::ForwardingRule], counts).await;
        failures.into_iter().next().map_or_else(|| Ok(regions_of(&found)), Err)
    }

    /// The resources of these kinds that `picks` accepts, wherever it looks in the project, and the reads that failed.
    async fn find(
        &self,
        project: &ProjectId,
        kinds: &[Kind],
        picks: impl Fn(&Resource) -> bool,
    ) -> (Vec<Resource>, Vec<Error>) {
        let (source, region): (fn(_, _) -> _, _) = match self.one_region(project) {
            Some(region) => (Source::Here, region),
            None => (Source::AllRegions, Region::new(project.clone(), ResourceName::assembled("global"))),
        };
        let sources: Vec<Source> = kinds.iter().map(|kind| source(kind.clone(), project.clone())).collect();
        let mut snapshot = Snapshot::new(region.clone());
        let needs: Vec<Need> = sources.iter().cloned().map(Need::Catalog).collect();
        Reader::new(&*self.cloud, &region).fill(&mut snapshot, needs.clone()).await;
        let listed =
            sources.iter().filter_map(|source| snapshot.catalog(source)).flat_map(|catalog| catalog.all());
        let failures = needs.iter().filter_map(|need| snapshot.check(need).err()).map(Error::from);
        (listed.filter(|resource| picks(resource)).cloned().collect(), failures.collect())
    }

    fn one_region(&self, project: &ProjectId) -> Option<Region> {
        self.region.clone().map(|name| Region::new(project.clone(), name))
    }
}

/// Reads the routes and service attachments of `holders`, and returns the reads that failed.
async fn read_referrers(reader: &Reader<'_>, snapshot: &mut Snapshot, holders: &[Resource]) -> Vec<String> {
    loop {
        let of_rules = holders.iter().filter_map(ForwardingRule::of).flat_map(referrer_needs);
        let of_addresses =
            holders.iter().filter_map(Address::of).flat_map(|address| snapshot.route_needs(address));
        let needs: Needs = of_rules.chain(of_addresses).collect();
        if needs.iter().all(|need| snapshot.has_tried(need)) {
            keep_referrers(snapshot, &needs);
            return needs.iter().filter_map(|need| Some(snapshot.check(need).err()?.to_string())).collect();
        }
        reader.fill(snapshot, needs).await;
    }
}

fn balancers(snapshot: &Snapshot) -> Vec<Summary> {
    catalog::balancers(&OwnerIndex::of(snapshot, &snapshot.balancers()))
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { project, region, .. } = self;
        f.debug_struct("Inspector").field("project", project).field("region", region).finish_non_exhaustive()
    }
}
