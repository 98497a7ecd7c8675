//! Whether what some plans create fits the quotas.

use std::collections::{BTreeMap, HashMap};

use super::step::{Action, Plan};
use crate::{
    compute::{Kind, Link, ProjectId, Quota, ResourceName, Scope},
    ilb::{
        Warning,
        observe::{Need, Snapshot},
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
        Kind::Route => Some("ROUTES"),
        Kind::ServiceAttachment => Some("SERVICE_ATTACHMENTS"),
        _ => None,
    }
}

/// None for a plan that creates nothing.
pub(crate) fn quota_needs(plan: &Plan) -> impl Iterator<Item = Need> {
    demand(plan).into_keys().map(|((project, region), _)| Need::Quotas(project, region))
}

/// The plans for which the earlier ones that fit leave no room, by their position.
pub(crate) fn over_quota<'a>(
    plans: impl Iterator<Item = (usize, &'a Plan)>,
    snapshot: &Snapshot,
) -> Vec<(usize, Warning)> {
    let (mut promised, mut over) = (HashMap::new(), Vec::new());
    for (position, plan) in plans {
        let demand = demand(plan);
        let shortage = demand.iter().find_map(|(key @ (place, metric), count)| {
            let Quota { limit, usage, .. } = snapshot.quotas.get(place)?.iter().find(|quota| quota.metric == *metric)?;
            let needed = promised.get(key).unwrap_or(&0) + count;
            // The API spells "no limit" as -1.
            if *limit < 0.0 || usage + f64::from(needed) <= *limit {
                return None;
            }
            let place = match place {
                (project, Some(region)) => format!("{project}/{region}"),
                (project, None) => format!("project {project}"),
            };
            Some(Warning(format!(
                "the quota {metric} of {place} has no room for it: {usage} of {limit} are used, and the plan needs \
                 {needed} more up to here; raise it before you apply"
            )))
        });
        match shortage {
            Some(warning) => over.push((position, warning)),
            None => demand.into_iter().for_each(|(key, count)| *promised.entry(key).or_insert(0) += count),
        }
    }
    over
}

/// How much a plan takes of each quota.
fn demand(plan: &Plan) -> BTreeMap<(Place, &'static str), u32> {
    let mut demand = BTreeMap::new();
    for link in additions(plan) {
        for key in places(link).filter_map(|place| Some((place, quota_metric(link.kind())?))) {
            *demand.entry(key).or_default() += 1;
        }
    }
    demand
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
