//! What a prune found at one time, as the bound on what it deletes later.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{Prune, report::is_spared_as};
use crate::{
    audit::{Item, Outcome, Reason},
    compute::{Link, ProjectId, Region, ResourceName},
};

/// A load balancer that a prune was to delete. This is stored in a saved plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Candidate {
    project: ProjectId,
    region: ResourceName,
    name: ResourceName,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Part {
    resource: Link,
    id: Option<String>,
    goes: bool,
}

impl Part {
    fn of(item: &Item) -> Self {
        let id = item.seen.id.map(|id| id.0.to_string());
        Self { resource: item.resource.clone(), id, goes: item.outcome == Outcome::Planned }
    }
}

impl Candidate {
    /// Its project.
    pub fn project(&self) -> &ProjectId {
        &self.project
    }

    /// Lets the parts go too that were spared, should they no longer be in use.
    #[must_use]
    pub fn whole(mut self) -> Self {
        self.parts.iter_mut().for_each(|part| part.goes = true);
        self
    }

    /// Spares what it does not show as going, and all of a load balancer that has a part which it does not show.
    fn limit(&self, items: &mut [&mut Item]) {
        let shown = |item: &Item| {
            let Part { resource, id, .. } = Part::of(item);
            self.parts.iter().find(|part| part.resource == resource && part.id == id)
        };
        let new = items.iter().find(|item| shown(item).is_none()).map(|item| item.resource.describe());
        for item in items.iter_mut().filter(|item| item.outcome == Outcome::Planned) {
            if let Some(new) = &new {
                item.outcome = Outcome::spared(Reason::Changed, format!("{new} was made after the plan"));
            } else if shown(item).is_some_and(|part| !part.goes) {
                item.outcome = Outcome::spared(Reason::InUse, "the plan spares it");
            }
        }
    }
}

impl Prune {
    #[doc(hidden)]
    pub fn candidates(&self) -> Vec<Candidate> {
        let candidates = self.balancers.iter().map(|one| Candidate {
            project: one.region.project().clone(),
            region: one.region.name().clone(),
            name: one.name.clone(),
            parts: one.resources.iter().map(Part::of).collect(),
        });
        candidates.collect()
    }

    /// Leaves out the load balancers that are not among the `candidates` of an earlier plan, and deletes no more of
    /// the others than that plan did.
    #[doc(hidden)]
    #[must_use]
    pub fn within(mut self, candidates: &[Candidate]) -> Self {
        for (region, sweep) in &mut self.sweeps {
            let is_here = |one: &&Candidate| Region::new(one.project.clone(), one.region.clone()) == *region;
            let here: HashMap<&str, &Candidate> =
                candidates.iter().filter(is_here).map(|one| (one.name.as_str(), one)).collect();
            sweep.resources.retain(|item| here.contains_key(item.service.as_str()));
            let mut parts: HashMap<String, Vec<&mut Item>> = HashMap::new();
            for item in sweep.resources.iter_mut().filter(|item| !is_spared_as(item, Reason::NotCovered)) {
                parts.entry(item.service.to_string()).or_default().push(item);
            }
            for (name, items) in &mut parts {
                here[name.as_str()].limit(items);
            }
        }
        Self::new(self.sweeps, self.unsearched)
    }
}
