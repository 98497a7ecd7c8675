//! Whether what some plans create fits the quotas.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use crate::{
    compute::{ComputeService, Kind, Link, ProjectId, Quota, Region, ResourceName, Scope},
    ilb::{
        Warning,
        plan::step::{Action, Plan},
    },
};

/// A project, or one of its regions.
type Place = (ProjectId, Option<ResourceName>);

/// The quota that counts a kind of part. The API does not tell that of internal forwarding rules.
pub(crate) fn quota_metric(kind: &Kind) -> Option<&'static str> {
    match kind {
        Kind::Address => Some("INTERNAL_ADDRESSES"),
        Kind::BackendService => Some("REGIONAL_INTERNAL_LB_BACKEND_SERVICES"),
        Kind::EndpointGroup => Some("NETWORK_ENDPOINT_GROUPS"),
        Kind::HealthCheck => Some("HEALTH_CHECKS"),
        Kind::Firewall => Some("FIREWALLS"),
        _ => None,
    }
}

/// For each quota that these plans would exceed together, adds a warning to the first plan that does not fit.
///
/// A [`Provisioner`](crate::ilb::Provisioner) does this for the plans that it makes in one call. Some quotas span
/// a project, so for the plans of several regions, turn that off with
/// [`check_quotas`](crate::ilb::ProvisionerBuilder::check_quotas) and call this once.
///
/// Plans that create nothing cost no request. A quota that cannot be read is not checked.
pub async fn warn_of_quotas(cloud: &dyn ComputeService, plans: &mut [&mut Plan]) {
    // For each new resource, the position of its plan.
    let mut counted: BTreeMap<Place, BTreeMap<&str, Vec<usize>>> = BTreeMap::new();
    for (index, plan) in plans.iter().enumerate() {
        for (link, metric) in additions(plan).filter_map(|link| Some((link, quota_metric(link.kind())?))) {
            for place in places(link) {
                counted.entry(place).or_default().entry(metric).or_default().push(index);
            }
        }
    }
    let quotas = join_all(counted.keys().map(|(project, region)| match region {
        Some(name) => Box::pin(async { cloud.quotas(&Region::new(project.clone(), name.clone())).await }),
        None => cloud.project_quotas(project),
    }));
    let mut warned = BTreeSet::new();
    for (((project, region), metrics), quotas) in counted.iter().zip(quotas.await) {
        // The API spells "no limit" as -1.
        for Quota { metric, limit, usage } in quotas.into_iter().flatten().filter(|quota| quota.limit >= 0.0)
        {
            let room = (limit - usage).max(0.0) as usize;
            if let Some(new) = metrics.get(metric.as_str())
                && let Some(first_over) = new.get(room)
                // Endpoint groups are reported for both the project and the region.
                && warned.insert((metric.clone(), *first_over))
            {
                let place =
                    region.as_ref().map_or(format!("project {project}"), |name| format!("{project}/{name}"));
                plans[*first_over].warnings.push(Warning(format!(
                    "the quota {metric} of {place} runs out here: {usage} of {limit} are used, and the plan needs \
                     {} more; raise it before you apply",
                    new.len()
                )));
            }
        }
    }
}

/// What is made again under its name is deleted first. Any other delete comes too late to make room.
fn additions(plan: &Plan) -> impl Iterator<Item = &Link> {
    let with =
        |action| plan.steps.iter().filter(move |step| step.action == action).map(|step| &step.resource);
    with(Action::Create).filter(move |link| with(Action::Delete).all(|deleted| deleted != *link))
}

/// A project's own quota on addresses counts only global ones.
fn places(link: &Link) -> impl Iterator<Item = Place> {
    let region = match link.scope() {
        Scope::Global => None,
        Scope::Region(region) => Some(region.clone()),
        Scope::Zone(zone) => zone.as_str().rsplit_once('-').and_then(|(region, _)| region.parse().ok()),
    };
    let whole = (*link.kind() != Kind::Address).then_some(None);
    region.map(Some).into_iter().chain(whole).map(|region| (link.project().clone(), region))
}
