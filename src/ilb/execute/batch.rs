//! The first plans of a batch, in all its regions side by side, checked against each other.

use std::collections::BTreeMap;

use futures::future::join_all;

use crate::{
    address::{self, Picker, lock::Anchor},
    compute::{Address, ComputeService, Kind, Region},
    ilb::{
        Error, Warning,
        model::Request,
        observe::{Answer, Needs, Reader, Snapshot, Survey, anchors, each},
        plan::{Plan, Write, check_conflicts, over_quota, plan, quota_needs},
    },
};

pub(super) type Planned = Result<Plan, Error>;

/// A plan, with the lock as it was when the plan was made.
pub(super) struct Observed {
    pub anchors: Vec<Anchor>,
    pub plan: Planned,
}

/// Each list has an item for each request.
pub(super) struct Batch<'a> {
    /// A region that could not be listed has none, and its requests are refused.
    pub surveys: BTreeMap<Region, Survey<'a>>,
    /// Those of a complete survey rest on its listings, and are too old to write by.
    pub plans: Vec<Planned>,
    pub anchors: Vec<Vec<Anchor>>,
    /// What no new plan would change.
    pub refusals: Vec<Result<(), Error>>,
}

impl<'a> Batch<'a> {
    pub(super) async fn plan(cloud: &'a dyn ComputeService, requests: &[Request<'_>]) -> Self {
        let mut regions: BTreeMap<&Region, (Vec<usize>, Vec<Request<'_>>)> = BTreeMap::new();
        for (position, request) in requests.iter().enumerate() {
            let (positions, requests) = regions.entry(&request.identity.region).or_default();
            positions.push(position);
            requests.push(request.clone());
        }
        let planned =
            join_all(regions.iter().map(|(region, (_, requests))| plan_region(cloud, region, requests)))
                .await;

        let (mut surveys, mut results) = (BTreeMap::new(), BTreeMap::new());
        for ((region, (positions, requests)), planned) in regions.into_iter().zip(planned) {
            match planned {
                Ok((survey, observed)) => {
                    let (anchors, plans): (Vec<_>, Vec<_>) =
                        observed.into_iter().map(|one| (one.anchors, one.plan)).unzip();
                    surveys.insert(region.clone(), survey);
                    let refusals = check_conflicts(&requests, &plans);
                    results.extend(
                        positions.into_iter().zip(plans.into_iter().zip(refusals.into_iter().zip(anchors))),
                    );
                }
                Err(error) => {
                    let failed =
                        |position| (position, (Err(error.clone()), (Err(error.clone()), Vec::new())));
                    results.extend(positions.into_iter().map(failed));
                }
            }
        }
        let (plans, (refusals, anchors)) = results.into_values().unzip();
        Self { surveys, plans, anchors, refusals }
    }

    fn going_ahead(&self) -> impl Iterator<Item = (usize, &Plan)> {
        let plans = self.plans.iter().zip(&self.refusals).enumerate();
        plans.filter_map(|(position, (plan, refusal))| {
            Some((position, refusal.as_ref().and(plan.as_ref()).ok()?))
        })
    }

    /// The plans that do not fit the quotas, by position. A quota that cannot be read is not checked.
    pub(super) async fn over_quota(&self, cloud: &dyn ComputeService) -> Vec<(usize, Warning)> {
        let Some(region) = self.surveys.keys().next() else { return Vec::new() };
        let mut snapshot = Snapshot::new(region.clone());
        let needs: Needs = self.going_ahead().flat_map(|(_, plan)| quota_needs(plan)).collect();
        Reader::new(cloud, region).fill(&mut snapshot, needs).await;
        over_quota(self.going_ahead(), &snapshot)
    }

    /// A picker that leaves alone the IPs that the batch names.
    pub(super) fn picker(&self, requests: &[Request<'_>]) -> Picker {
        let mut named = Vec::new();
        for (request, plan) in requests.iter().zip(&self.plans) {
            let region = &request.identity.region;
            match (plan, request.spec(), self.surveys.get(region)) {
                (Ok(plan), ..) => named.extend(plan.steps.iter().filter_map(|step| match &step.write {
                    Write::Reserve { address, .. } => Some((**address).clone()),
                    _ => None,
                })),
                // Whoever mends the entry will want its IP.
                (Err(_), Some(spec), Some(survey)) => {
                    for ip in spec.ips.iter().filter(|ip| survey.listed.links_with_ip(**ip).is_empty()) {
                        let mut address = Address::new(request.identity.link(Kind::Address));
                        address.ip = Some(*ip);
                        address.subnetwork =
                            spec.subnet.as_ref().and_then(|subnet| subnet.resolve(region).ok());
                        named.push(address);
                    }
                }
                _ => {}
            }
        }
        Picker::beside(named)
    }

    /// Refuses the plans for which a pool has no IP left. A run finds that out by picking.
    pub(super) async fn refuse_full_pools(&mut self, cloud: &dyn ComputeService, requests: &[Request<'_>]) {
        let (picker, mut full) = (self.picker(requests), Vec::new());
        for (position, plan) in self.going_ahead() {
            for step in &plan.steps {
                if let Write::Reserve { address, pool: Some(pool), .. } = &step.write
                    && let Err(error @ address::Error::PoolFull { .. }) =
                        picker.pick(cloud, &plan.region, address, pool, false).await
                {
                    full.push((position, error));
                }
            }
        }
        for (position, error) in full {
            self.refusals[position] = Err(error.into());
        }
    }
}

async fn plan_region<'a>(
    cloud: &'a dyn ComputeService,
    region: &Region,
    requests: &[Request<'_>],
) -> Result<(Survey<'a>, Vec<Observed>), Error> {
    let mut survey = Survey::take(cloud, region, requests).await?;
    if !survey.is_complete {
        let plans = each(0..requests.len(), |position| observe(&survey, &requests[position])).await;
        return Ok((survey, plans.into_iter().map(|(_, plan)| plan).collect()));
    }
    let mut plans = BTreeMap::new();
    while plans.len() < requests.len() {
        let mut needs = Needs::new();
        for (position, request) in requests.iter().enumerate() {
            if plans.contains_key(&position) {
                continue;
            }
            match plan(request, &survey.listed) {
                Ok(Answer::Needs(more)) => needs.extend(more),
                Ok(Answer::Ready(plan)) => drop(plans.insert(position, Ok(plan))),
                Err(error) => drop(plans.insert(position, Err(error))),
            }
        }
        survey.extend(needs).await;
    }
    // Such a plan takes no lock, so only one that another run has matters.
    let (listed, has_a_lock_held) = (&survey.listed, survey.listed.has_a_lock_held());
    let observed = requests.iter().zip(plans.into_values()).map(|(request, plan)| Observed {
        anchors: if has_a_lock_held { anchors(request, listed, listed) } else { Vec::new() },
        plan,
    });
    let observed = observed.collect();
    Ok((survey, observed))
}

/// A plan that rests on GETs.
pub(super) async fn observe(survey: &Survey<'_>, request: &Request<'_>) -> Observed {
    let mut snapshot = match survey.confirm(request).await {
        Ok(snapshot) => snapshot,
        Err(error) => return Observed { anchors: Vec::new(), plan: Err(error) },
    };
    let plan = loop {
        match plan(request, &snapshot) {
            Ok(Answer::Needs(needs)) => survey.fill(&mut snapshot, needs).await,
            Ok(Answer::Ready(plan)) => break Ok(plan),
            Err(error) => break Err(error),
        }
    };
    Observed { anchors: anchors(request, &snapshot, &survey.listed), plan }
}
