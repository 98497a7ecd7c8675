//! What `migrate` prints for people.

use lbaddr::internal::{
    Direction::{self, ToGoogle, ToLbaddr},
    Leftover, MigrationPlan, MigrationStage,
};

use crate::{ilb::step_lines, output::spaced};

const GAP: &str = "for three calls in a row to the API server, the Service has no IP in its status, and kube-proxy \
                   takes no new connection for it";
const SWAP: &str = "open connections end when the groups are swapped";
const OUTAGE: &str =
    "it is DOWN from the delete of its forwarding rule until Google's controller has built another";

fn rebuilds(plan: &MigrationPlan, direction: Direction) -> bool {
    direction == ToGoogle && plan.rules.is_empty()
}

pub(super) fn question(what: &str, direction: Direction) -> String {
    match direction {
        ToLbaddr => format!("Hand {what} over to lbaddr? [y/N]"),
        ToGoogle => format!("Hand {what} back to Google's controller? [y/N]"),
    }
}

/// A few words, for a table.
pub(super) fn intent(plan: &MigrationPlan, direction: Direction) -> &'static str {
    match (plan.stage, direction) {
        (MigrationStage::Done, _) => "nothing to do",
        (MigrationStage::Interrupted, _) => "finish; it has no IP now",
        (MigrationStage::HandedOver, _) if plan.steps.is_empty() => "finish",
        (_, ToLbaddr) => "adopt",
        (_, ToGoogle) if rebuilds(plan, direction) => "rebuild",
        (_, ToGoogle) => "hand back",
    }
}

/// The traffic that is cut.
pub(super) fn side_effects(plan: &MigrationPlan, direction: Direction) -> Vec<&'static str> {
    match plan.stage {
        MigrationStage::NotStarted if rebuilds(plan, direction) => vec![OUTAGE],
        MigrationStage::NotStarted => vec![GAP, SWAP],
        _ if plan.steps.is_empty() => Vec::new(),
        _ => vec![OUTAGE],
    }
}

pub(super) fn listing(plan: &MigrationPlan, direction: Direction) -> Vec<String> {
    let (service, ips) = (&plan.service, spaced(&plan.ips));
    let heading = match (plan.stage, direction) {
        (MigrationStage::NotStarted, ToLbaddr) => {
            format!("keeps {ips}, as load balancer {} of owner {:?}", plan.name, plan.owner)
        }
        (MigrationStage::NotStarted, ToGoogle) => format!("keeps {ips}, with Google's controller"),
        (MigrationStage::Interrupted, _) => {
            format!(
                "an earlier run stopped, and it takes no new connection until {ips} is back in its status"
            )
        }
        (MigrationStage::HandedOver, _) => {
            format!("an earlier run handed it over on {ips}; that has yet to be confirmed")
        }
        (MigrationStage::Done, ToLbaddr) => "it is lbaddr's already".into(),
        (MigrationStage::Done, ToGoogle) => "it is with Google's controller already".into(),
    };
    let steps = plan.steps.iter().flat_map(step_lines).map(|line| format!("  {line}"));
    let effects = side_effects(plan, direction)
        .into_iter()
        .map(|effect| format!("{service}: as a side effect, {effect}"));
    [format!("{service}: {heading}")].into_iter().chain(steps).chain(effects).collect()
}

pub(super) fn summary(plan: &MigrationPlan, left: &[Leftover], direction: Direction) -> Vec<String> {
    let (service, ips) = (&plan.service, spaced(&plan.ips));
    let heading = match direction {
        ToLbaddr => format!("{service}: lbaddr serves it on {ips}, as load balancer {}", plan.name),
        ToGoogle => format!("{service}: Google's controller serves it on {ips}"),
    };
    let line = |part: &Leftover| match part.shared {
        true => format!("left, and shared by Google's other load balancers: {}", part.resource),
        false => format!("left, and can be deleted: {}", part.resource),
    };
    let manifest = format!("merge this into its manifest: {}", plan.manifest);
    [heading].into_iter().chain(left.iter().map(line)).chain([manifest]).collect()
}
