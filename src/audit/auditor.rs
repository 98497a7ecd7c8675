//! The entry point of an audit.

use std::{fmt, sync::Arc};

use super::{
    Commands, Error, Expected, Report,
    findings::Checker,
    groups::Grouping,
    owners::OwnerIndex,
    survey::{Purpose, RegionSurvey},
    usage,
};
use crate::{
    address::Pool,
    compute::{BaseUrl, ComputeService, Region},
};

/// Reports on every owner's resources in one region. It only reads, and lists each kind once.
///
/// ```
/// use std::sync::Arc;
/// use lbaddr::audit::{Auditor, FindingKind};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cloud = lbaddr_fakes::FakeCloud::new();
/// cloud.add_rule("legacy", Some("10.128.0.9"))?;
///
/// let report = Auditor::new(Arc::new(cloud), "demo/us-central1".parse()?).run().await?;
/// assert_eq!(report.findings[0].kind, FindingKind::Unprotected);
/// assert!(report.needs_action());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Auditor {
    cloud: Arc<dyn ComputeService>,
    region: Region,
    files_default: Region,
    expected: Option<Expected>,
    pools: Vec<Pool>,
    endpoint: Option<BaseUrl>,
}

impl Auditor {
    /// An auditor of `region`.
    pub fn new(cloud: Arc<dyn ComputeService>, region: Region) -> Self {
        Self {
            cloud,
            files_default: region.clone(),
            region,
            expected: None,
            pools: Vec::new(),
            endpoint: None,
        }
    }

    /// Also reports the load balancers of the list's owner that are missing from it.
    pub fn expected(mut self, expected: Expected) -> Self {
        self.expected = Some(expected);
        self
    }

    /// Also reports how full this pool is. Those of an [expected](Self::expected) file need no naming.
    pub fn pool(mut self, pool: Pool) -> Self {
        self.pools.push(pool);
        self
    }

    /// Has suggested commands name this endpoint, so that they reach the cloud that was audited.
    pub fn commands_endpoint(mut self, endpoint: BaseUrl) -> Self {
        self.endpoint = Some(endpoint);
        self
    }

    /// Where suggested commands put the entries that name no place, if not in the audited region.
    #[doc(hidden)]
    pub fn files_default_to(mut self, region: Region) -> Self {
        self.files_default = region;
        self
    }

    /// Reads the region, and reports on it.
    ///
    /// # Errors
    /// If a read fails or a listing is incomplete. Being denied firewall rules, VMs, instance groups, subnets,
    /// routes, service attachments or quotas is no error: see [`Report::denied`].
    pub async fn run(&self) -> Result<Report, Error> {
        let survey = RegionSurvey::take(&*self.cloud, &self.region, Purpose::Audit).await?;
        let quotas = usage::quotas(&survey.snapshot);
        let subnets = usage::subnets(&survey.snapshot);
        let owners = OwnerIndex::new(&survey);
        let commands = Commands {
            region: &self.region,
            files_default: &self.files_default,
            endpoint: self.endpoint.as_ref(),
        };
        let expected = self.expected.as_ref();
        let findings = Checker { owners: &owners, expected, survey: &survey, commands }.findings();
        let grouping = Grouping::new(owners);
        let pools = self.pools.iter().chain(self.expected.iter().flat_map(|list| &list.pools));
        let pools = usage::pools(&survey.snapshot, pools);
        Ok(Report {
            project: self.region.project().clone(),
            region: self.region.name().clone(),
            groups: grouping.fill(survey.snapshot, survey.at),
            findings,
            subnets,
            pools,
            quotas,
            denied: survey.denied,
        })
    }
}

impl fmt::Debug for Auditor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auditor").field("region", &self.region).finish_non_exhaustive()
    }
}
