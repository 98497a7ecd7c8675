//! What an audit or a sweep reads: a whole region, with each kind listed once.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    Error, keep_referrers, nat_subnet_needs,
    overrides::overridden_denials,
    referrers::{UnadmittedRange, unadmitted_ranges},
};
use crate::{
    address::Identity,
    compute::{
        Address, ComputeService, ErrorKind, ForwardingRule, HealthCheck, Kind, Link, Region, Resource, Typed,
    },
    ilb::{
        model::{HeldBy, admits_routed_traffic, references},
        observe::{LinkPool, Need, Needs, Reader, Snapshot, referrer_needs},
    },
};

pub(super) struct RegionSurvey {
    pub snapshot: Snapshot,
    /// Every owner's load balancers of which a part exists, by name.
    pub balancers: Vec<Identity>,
    /// For an audit: our firewall rules for everyone, each with a deny rule that it overrides.
    pub overrides: HashMap<Link, Link>,
    /// For an audit: our forwarding rules that take ports which no firewall rule of ours admits or denies.
    pub unclosed: HashSet<Link>,
    /// For an audit: the NAT ranges of service attachments that the firewall leaves out.
    pub unadmitted: Vec<UnadmittedRange>,
    /// The reads that were denied, each as a sentence.
    pub denied: Vec<String>,
    pub at: Timestamp,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It also reads what tells the usage, and keeps only the fields that it looks at.
    Audit,
    Sweep,
}

struct Surveyor<'a> {
    reader: Reader<'a>,
    purpose: Purpose,
    survey: RegionSurvey,
}

impl RegionSurvey {
    pub(super) async fn take(
        cloud: &dyn ComputeService,
        region: &Region,
        purpose: Purpose,
    ) -> Result<Self, Error> {
        // Before the reads, so that their time never counts towards an age.
        let at = Timestamp::now();
        let (balancers, overrides, unclosed, unadmitted, denied) = Default::default();
        let survey = Self {
            snapshot: Snapshot::new(region.clone()),
            balancers,
            overrides,
            unclosed,
            unadmitted,
            denied,
            at,
        };
        let mut surveyor = Surveyor { reader: Reader::new(cloud, region), purpose, survey };
        surveyor.read_parts().await?;
        if purpose == Purpose::Audit {
            surveyor.read_usage().await?;
        }
        surveyor.read_referrers().await?;
        surveyor.survey.balancers = surveyor.survey.snapshot.balancers();
        if purpose == Purpose::Audit {
            surveyor.survey.judge_and_forget_firewalls();
        }
        Ok(surveyor.survey)
    }

    /// Firewall rules are the largest kind, so what they admit is dropped before a report is built.
    fn judge_and_forget_firewalls(&mut self) {
        self.unadmitted = unadmitted_ranges(&self.snapshot);
        for identity in &self.balancers {
            self.unclosed
                .extend(self.snapshot.owned(identity).unclosed_rules().map(|rule| rule.link.clone()));
        }
        for resource in self.snapshot.resources_mut() {
            if let Resource::Firewall(rule) = resource {
                (rule.allowed, rule.denied, rule.source_ranges, rule.destination_ranges) = Default::default();
            }
        }
    }
}

impl Surveyor<'_> {
    /// One listing at a time, the largest first: each is several times its final size until it is stripped.
    async fn read_parts(&mut self) -> Result<(), Error> {
        let project = &self.survey.snapshot.region.project().clone();
        self.survey.snapshot.link_pool = Some(LinkPool::default());
        self.read_firewalls([Need::all(Kind::Firewall, project)].into()).await?;
        // The addresses come after the rules: one is made before its rule, so a rule that is seen here has it too.
        for kind in [
            Kind::BackendService,
            Kind::HealthCheck,
            Kind::EndpointGroup,
            Kind::ForwardingRule,
            Kind::Address,
        ] {
            self.reader.require(&mut self.survey.snapshot, [Need::all(kind.clone(), project)]).await?;
            self.strip_all(&kind);
        }
        self.read_unless_denied([Need::all(Kind::Instance, project)].into()).await?;
        self.read_firewalls(self.survey.snapshot.firewall_needs()).await?;
        self.survey.snapshot.link_pool = None;
        Ok(())
    }

    async fn read_firewalls(&mut self, needs: Needs) -> Result<(), Error> {
        self.read_unless_denied(needs).await?;
        if self.purpose == Purpose::Audit {
            self.survey.overrides.extend(overridden_denials(&self.survey.snapshot));
        }
        self.strip_all(&Kind::Firewall);
        Ok(())
    }

    /// Reads the quotas, the sizes of instance groups, the project's subnets, and those of hosts that it uses.
    async fn read_usage(&mut self) -> Result<(), Error> {
        let snapshot = &self.survey.snapshot;
        let (project, region) = (snapshot.region.project(), snapshot.region.name());
        let mut needs: Needs = [
            Need::all(Kind::Subnetwork, project),
            Need::Quotas(project.clone(), Some(region.clone())),
            Need::Quotas(project.clone(), None),
        ]
        .into();
        if snapshot.resources().flat_map(references).any(|link| *link.kind() == Kind::InstanceGroup) {
            needs.insert(Need::all(Kind::InstanceGroup, project));
        }
        // A host often shares single subnets, which can be read but not listed.
        let is_hosts_subnet = |place: &&Link| *place.kind() == Kind::Subnetwork && place.project() != project;
        needs.extend(snapshot.places().into_iter().filter(is_hosts_subnet).cloned().map(Need::Get));
        self.read_unless_denied(needs).await
    }

    /// Reads the routes and service attachments, and then the subnets that those depend on.
    async fn read_referrers(&mut self) -> Result<(), Error> {
        loop {
            let (snapshot, mut needs) = (&self.survey.snapshot, Needs::new());
            for resource in snapshot.resources() {
                if let Some(rule) = ForwardingRule::of(resource) {
                    needs.extend(referrer_needs(rule));
                    if self.purpose == Purpose::Audit {
                        needs.extend(nat_subnet_needs(snapshot, rule));
                    }
                }
                needs.extend(
                    Address::of(resource).into_iter().flat_map(|address| snapshot.route_needs(address)),
                );
            }
            if needs.iter().all(|need| snapshot.has_tried(need)) {
                keep_referrers(&mut self.survey.snapshot, &needs);
                return Ok(());
            }
            self.read_unless_denied(needs).await?;
        }
    }

    /// A missing permission lasts, so it is noted and the rest goes on. Any other failure may pass, and is an error.
    async fn read_unless_denied(&mut self, mut needs: Needs) -> Result<(), Error> {
        let RegionSurvey { snapshot, denied, .. } = &mut self.survey;
        needs.retain(|need| !snapshot.has_tried(need));
        self.reader.fill(snapshot, needs.clone()).await;
        for error in needs.iter().filter_map(|need| snapshot.check(need).err()) {
            if error.cloud_error().is_none_or(|cause| cause.kind() != ErrorKind::Denied) {
                return Err(error.into());
            }
            denied.push(error.to_string());
        }
        Ok(())
    }

    fn strip_all(&mut self, kind: &Kind) {
        if self.purpose == Purpose::Audit {
            self.survey
                .snapshot
                .resources_mut()
                .filter(|resource| resource.link().kind() == kind)
                .for_each(strip);
        }
    }
}

/// Drops what an audit no longer needs once a snapshot has indexed the resource by its marker.
fn strip(resource: &mut Resource) {
    // A part that has changed hands stays whole, since its holder is read from it later.
    if HeldBy::of(resource).is_some() {
        return;
    }
    match resource {
        // Only its description tells what it is for.
        Resource::Firewall(rule) if admits_routed_traffic(rule) => {}
        Resource::Firewall(rule) => {
            (rule.description, rule.other, rule.target_tags, rule.target_service_accounts) =
                Default::default();
            if !rule.denied.is_empty() {
                rule.source_ranges = Vec::new();
            }
        }
        Resource::HealthCheck(check) => {
            **check =
                HealthCheck { id: check.id, created: check.created, ..HealthCheck::new(check.link.clone()) }
        }
        Resource::BackendService(service) => {
            (service.description, service.fingerprint, service.other) = Default::default()
        }
        Resource::EndpointGroup(group) => group.description = String::new(),
        Resource::ForwardingRule(rule) => (rule.label_fingerprint, rule.other) = Default::default(),
        Resource::Address(address) => address.label_fingerprint = None,
        _ => {}
    }
}
