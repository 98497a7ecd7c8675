//! Limits on the number of resources.

use lbaddr::compute::{Kind, ProjectId, Region, Resource, ResourceName};
use serde_json::{Value, json};

use super::{
    World,
    meter::{Meter, Metric},
};
use crate::error::{ApiError, Result};

/// High enough that only a test which sets a limit meets one.
const DEFAULT_LIMIT: u32 = 100_000;

impl World {
    pub(crate) fn set_limit(&mut self, region: &Region, metric: Metric, limit: u32) {
        self.limits.insert(Meter::new(metric, region.project(), Some(region.name().clone())), limit);
        match metric {
            Metric::ForwardingRules => self.set_limit(region, Metric::InternalForwardingRules, limit),
            Metric::EndpointGroups => {
                self.limits.extend([(Meter::new(metric, region.project(), None), limit)])
            }
            _ => {}
        }
    }

    fn limit(&self, meter: &Meter) -> u32 {
        self.limits.get(&Meter { network: None, ..meter.clone() }).copied().unwrap_or(DEFAULT_LIMIT)
    }

    pub(super) fn check_room_for(&self, resource: &Resource) -> Result<()> {
        let spent = Meter::of(resource).filter(|meter| self.store.usage(meter) >= self.limit(meter));
        let Some(meter) = spent else { return Ok(()) };
        let place = meter.region.as_ref().map_or("globally".into(), |region| format!("in region {region}"));
        let message =
            format!("Quota '{}' exceeded. Limit: {}.0 {place}.", meter.metric.as_str(), self.limit(&meter));
        Err(ApiError::new(403, "quotaExceeded", message))
    }

    /// The `quotas` of a region, or with none, of the project.
    pub(crate) fn quotas(&self, project: &ProjectId, region: Option<&ResourceName>) -> Value {
        let quota = |metric: &Metric| {
            let meter = Meter::new(*metric, project, region.cloned());
            let (limit, usage) = (f64::from(self.limit(&meter)), f64::from(self.store.usage(&meter)));
            json!({ "metric": metric.as_str(), "limit": limit, "usage": usage })
        };
        let is_shown = |metric: &&Metric| {
            metric.is_regional() == region.is_some() && **metric != Metric::InternalForwardingRules
        };
        let mut quotas: Vec<Value> = Metric::ALL.iter().filter(is_shown).map(quota).collect();
        // Google documents this one for each region, and shows it for the project.
        if region.is_none() {
            let usage = self.store.finished_in::<Resource>(project, &Kind::EndpointGroup).count();
            let mut groups = quota(&Metric::EndpointGroups);
            groups["usage"] = (usage as f64).into();
            quotas.push(groups);
        }
        quotas.into()
    }
}
