//! What a load balancer has once its plan is carried out, for scripts to read.

use std::collections::BTreeMap;

use super::{
    step::{Action, Step},
    write::Write,
};
use crate::{
    compute::{ForwardingRule, Link, Region, Resource, Typed},
    ilb::observe::Owned,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct Outputs {
    pub parts: Vec<Link>,
    pub dns_names: Vec<String>,
}

impl Outputs {
    pub(super) fn after(steps: &[Step], owned: &Owned<'_>) -> Self {
        let found = |part: &Resource| ForwardingRule::of(part).and_then(|rule| rule.service_name.clone());
        let mut parts: BTreeMap<&Link, Option<String>> =
            owned.parts.iter().map(|part| (part.link(), found(part))).collect();
        for step in steps {
            match (step.action, &step.write) {
                (Action::Delete, _) => drop(parts.remove(&step.resource)),
                (Action::Create, Write::Insert(Resource::ForwardingRule(rule))) => {
                    parts.insert(&step.resource, dns_name(rule, &owned.identity.region));
                }
                (Action::Create, _) => drop(parts.insert(&step.resource, None)),
                (Action::Update, _) => {}
            }
        }
        Self {
            parts: parts.keys().map(|link| (*link).clone()).collect(),
            dns_names: parts.into_values().flatten().collect(),
        }
    }
}

/// As the cloud forms it.
fn dns_name(rule: &ForwardingRule, region: &Region) -> Option<String> {
    let label = rule.service_label.as_ref()?;
    Some(format!("{label}.{}.il4.{}.lb.{}.internal", rule.link.name(), region.name(), region.project()))
}
