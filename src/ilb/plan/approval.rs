//! A plan that someone has reviewed, as the bound on what a later plan of the same spec may do.
//!
//! A later plan may do less, as after a run that was interrupted. It may overwrite only the values that the reviewed
//! one saw or sets on its way, and must end on the same ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{
    diff::is_unknown_ip,
    step::{Action, FieldChange, Plan, Step},
};
use crate::{
    compute::{Kind, Link, Region, ResourceName},
    ilb::{Error, Harm},
};

/// The reviewed plan of each load balancer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Approvals(pub(crate) BTreeMap<(Region, ResourceName), Approval>);

impl Approvals {
    /// Approves what `plan` shows.
    pub fn add(&mut self, plan: &Plan) {
        self.0.insert((plan.region.clone(), plan.name.clone()), Approval::of(plan));
    }

    /// Whether the reviewed plan of this load balancer makes any resource.
    pub fn creates_anything(&self, region: &Region, name: &ResourceName) -> bool {
        let approval = self.0.get(&(region.clone(), name.clone()));
        approval.is_some_and(|approval| approval.steps.iter().any(|step| step.action == Action::Create))
    }

    pub(super) fn check(&self, plan: &Plan) -> Result<(), Error> {
        let differences = match self.0.get(&(plan.region.clone(), plan.name.clone())) {
            Some(approval) => approval.differences(plan),
            None => vec!["it is not in that plan".into()],
        };
        if differences.is_empty() { Ok(()) } else { Err(Error::PlanChanged { differences }) }
    }
}

/// This is stored in a saved plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Approval {
    ips: Vec<IpAddr>,
    ips_known_after_apply: usize,
    gives_up: Vec<IpAddr>,
    side_effects: Vec<String>,
    steps: Vec<ApprovedStep>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ApprovedStep {
    action: Action,
    resource: Link,
    id: Option<String>,
    /// Each field, with its value before and after.
    changes: Vec<(String, String, String)>,
    cuts: Vec<String>,
}

/// The items of a value, in which an IP that was not known at the review is `None`.
type Items<'a> = BTreeSet<Option<&'a str>>;

impl Approval {
    fn of(plan: &Plan) -> Self {
        let approved = |step: &Step| ApprovedStep {
            action: step.action,
            resource: step.resource.clone(),
            id: id_of(step),
            changes: step
                .changes
                .iter()
                .map(|one| (one.field.into(), one.from.clone(), one.to.clone()))
                .collect(),
            cuts: step.cuts.iter().map(|cut| cut.description.clone()).collect(),
        };
        Self {
            ips: plan.ips.clone(),
            ips_known_after_apply: plan.unknown_ips(),
            gives_up: plan.gives_up.clone(),
            side_effects: side_effects(plan).cloned().collect(),
            steps: plan.steps.iter().map(approved).collect(),
        }
    }

    /// What `plan` does beyond this, each as a clause.
    fn differences(&self, plan: &Plan) -> Vec<String> {
        let mut differences = Vec::new();
        let picked = Vec::from_iter(plan.ips.iter().copied().filter(|ip| !self.ips.contains(ip)));
        if picked.len() > self.ips_known_after_apply {
            differences.extend(picked.iter().map(|ip| format!("it would serve on {ip}")));
        }
        for ip in self.ips.iter().filter(|ip| !plan.ips.contains(ip)) {
            differences.push(format!("it would not serve on {ip}"));
        }
        for ip in plan.gives_up.iter().filter(|ip| !self.gives_up.contains(ip)) {
            differences.push(format!("it would give up {ip}"));
        }
        for (index, step) in plan.steps.iter().enumerate() {
            let is_new = |change: &&FieldChange| {
                !change.is_bookkeeping() && !self.shows_change(plan, index, change, &picked)
            };
            let changes = Vec::from_iter(step.changes.iter().filter(is_new).map(ToString::to_string));
            if !changes.is_empty() && step.action == Action::Update {
                differences.push(format!("it would {step} ({})", changes.join("; ")));
            } else if !changes.is_empty() || !self.shows_step(step) {
                differences.push(format!("it would {step}"));
            }
        }
        for cut in side_effects(plan).filter(|cut| !self.side_effects.contains(cut)) {
            differences.push(format!("it would cut traffic: {cut}"));
        }
        differences
    }

    fn steps_on(&self, resource: &Link) -> impl Iterator<Item = &ApprovedStep> {
        self.steps.iter().filter(move |step| step.resource == *resource)
    }

    fn shows_step(&self, step: &Step) -> bool {
        let mut shown = self.steps_on(&step.resource);
        match step.action {
            Action::Update if step.is_bookkeeping() => !self.steps.is_empty(),
            Action::Update => shown.any(|shown| shown.action != Action::Delete),
            Action::Create => shown.any(|shown| shown.action == Action::Create),
            Action::Delete => shown.filter(|shown| shown.action == Action::Delete).any(|shown| {
                // A rule that was put back after a failure has a new id, and the same traffic.
                let is_same_rule = *step.resource.kind() == Kind::ForwardingRule
                    && step.cuts.iter().all(|cut| shown.cuts.contains(&cut.description));
                shown.id == id_of(step) || is_same_rule
            }),
        }
    }

    /// `change` is one of step `index` of `plan`.
    fn shows_change(&self, plan: &Plan, index: usize, change: &FieldChange, picked: &[IpAddr]) -> bool {
        let step = &plan.steps[index];
        let shown = self.steps_on(&step.resource).flat_map(|shown| &shown.changes);
        let shown = shown.filter(|(field, ..)| field == change.field);
        let values = Vec::from_iter(shown.flat_map(|(_, from, to)| [items(from, picked), items(to, picked)]));
        let is_unset = step.action == Action::Create && change.from.is_empty();
        let Some(last) = values.last() else {
            // Of a part that takes another's place, a plan shows only the fields that differ.
            let is_replaced = |shown: &ApprovedStep| {
                shown.action == Action::Delete && shown.resource.kind() == step.resource.kind()
            };
            return is_unset && self.steps.iter().any(is_replaced);
        };

        let changes_it = |other: &Step| {
            other.resource == step.resource && other.changes.iter().any(|other| other.field == change.field)
        };
        let (is_first, is_last) =
            (!plan.steps[..index].iter().any(changes_it), !plan.steps[index + 1..].iter().any(changes_it));
        let found = items(&change.from, picked);
        // VMs join and leave in several requests, of which any may have failed.
        let is_on_the_way = || {
            change.field == "instances"
                && found.iter().all(|vm| values.iter().any(|value| value.contains(vm)))
                && values[0].intersection(last).all(|vm| found.contains(vm))
        };
        let starts_as_shown = is_unset || values.contains(&found) || is_on_the_way();
        (!is_first || starts_as_shown) && (!is_last || items(&change.to, picked) == *last)
    }
}

fn items<'a>(value: &'a str, picked: &[IpAddr]) -> Items<'a> {
    let is_picked = |item: &str| {
        let ip = item.split('/').next().and_then(|ip| ip.parse().ok());
        is_unknown_ip(item) || ip.is_some_and(|ip| picked.contains(&ip))
    };
    value
        .split(", ")
        .filter(|item| !item.is_empty())
        .map(|item| Some(item).filter(|item| !is_picked(item)))
        .collect()
}

fn id_of(step: &Step) -> Option<String> {
    step.id.map(|id| id.0.to_string())
}

fn side_effects(plan: &Plan) -> impl Iterator<Item = &String> {
    let cuts =
        plan.harms.iter().flat_map(|harm| if let Harm::Interrupts(cuts) = harm { &cuts[..] } else { &[] });
    cuts.map(|cut| &cut.description)
}
