//! Routes and service attachments, anyone's, whose traffic does not arrive.

use super::{Checker, Remedy};
use crate::{
    audit::{DroppedRoute, Finding, FindingKind, referrers::UnadmittedRange},
    compute::{ForwardingRule, Typed},
};

impl Checker<'_> {
    pub(super) fn dropped_routes(&self) -> Vec<Finding> {
        let (snapshot, mut findings) = (self.owners.snapshot, Vec::new());
        for resource in snapshot.resources() {
            for dropped in
                ForwardingRule::of(resource).into_iter().flat_map(|rule| DroppedRoute::all_to(snapshot, rule))
            {
                let resources = vec![dropped.route.clone(), resource.link().clone()];
                let (origin, detail) = (self.owners.origin(resource), dropped.to_string());
                findings.push(self.finding(
                    FindingKind::DroppedRoute,
                    origin,
                    resources,
                    detail,
                    dropped.remedy(),
                ));
            }
        }
        // A route that names a shared IP leads to every rule on it.
        findings.sort_by(|one, other| one.resources.cmp(&other.resources));
        findings.dedup_by(|later, kept| later.resources[0] == kept.resources[0]);
        findings
    }

    pub(super) fn of_unadmitted(
        &self,
        UnadmittedRange { rule, attachment, range }: &UnadmittedRange,
    ) -> Option<Finding> {
        let origin = self.owners.origin(self.owners.snapshot.resource(rule)?);
        let detail = format!(
            "the consumers of {} arrive from {range}, which the firewall does not admit to {}",
            attachment.describe(),
            rule.describe()
        );
        let managing = self
            .owners
            .balancer_of(rule)
            .filter(|owned| owned.record.is_none_or(|record| !record.no_firewall));
        let remedy = match managing {
            Some(owned) if owned.owns(attachment) => self.apply_again(owned),
            Some(owned) => self.at_source(
                owned,
                &format!("add {range} to `sourceRanges`, and apply the file"),
                &format!("add {range} to the Service's loadBalancerSourceRanges"),
            ),
            None => {
                Remedy::advice(format!("add {range} to the sources of the firewall rule for its clients"))
            }
        };
        Some(self.finding(
            FindingKind::ConsumersShutOut,
            origin,
            vec![attachment.clone(), rule.clone()],
            detail,
            remedy,
        ))
    }
}
