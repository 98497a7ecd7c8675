//! What was set by hand, in fields that the spec leaves alone and that no apply will change.

use serde::Serialize;

use super::{
    desired::{self, Desired},
    diff::{Managed, diff},
    impact::effect_of_firewall_edit,
    step::FieldChange,
};
use crate::{
    compute::{Address, ForwardingRule, HealthState, Labels, Link, OtherFields},
    ilb::{
        Error, Warning,
        model::{Request, others_labels},
        observe::{Lookup, Need, Owned, is_unset},
        spec::Spec,
    },
    text::listed,
};

/// The fields of a probe that a backend can fail on.
const PROBE_CONTENT: [&str; 5] = ["host", "request", "response", "grpcService", "proxyHeader"];
/// The API fills these in, and they mean nothing to a passthrough load balancer.
const MEANINGLESS: [&str; 3] = ["port", "portName", "timeoutSec"];

/// How a part differs from one that its spec would make anew. An apply leaves that as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// The part.
    pub resource: Link,
    /// Each field, from the value that a new part would have to the one that it has.
    pub changes: Vec<FieldChange>,
    /// How it stops traffic that the spec wants, or admits more than the spec would. `None` if it does neither.
    pub harm: Option<String>,
}

impl Drift {
    pub(super) fn warning(&self) -> Option<Warning> {
        let (part, harm) = (self.resource.describe(), self.harm.as_ref()?);
        let changes = Vec::from_iter(self.changes.iter().map(ToString::to_string)).join("; ");
        Some(Warning(format!(
            "{part} was edited outside lbaddr ({changes}), and {harm}; undo that, or give the key a value"
        )))
    }
}

pub(super) fn find(
    lookup: &Lookup<'_>,
    owned: &Owned<'_>,
    request: &Request<'_>,
    spec: &Spec,
    desired: &Desired<'_>,
) -> Result<Vec<Drift>, Error> {
    let mut drift = Vec::new();
    let mut note = |resource: &Link, changes: Vec<FieldChange>, harm| {
        if !changes.is_empty() {
            drift.push(Drift { resource: resource.clone(), changes, harm });
        }
    };
    for wanted in desired.firewalls.iter().filter(|wanted| owned.owns(&wanted.rule.firewall.link)) {
        let (unedited, rule) = (wanted.unedited(spec), &wanted.rule);
        let harm = effect_of_firewall_edit(lookup, owned, spec, desired, &unedited.firewall, &rule.firewall);
        let changes = [differences(&unedited, rule), without_a_key(&rule.firewall.other)].concat();
        note(&rule.firewall.link, changes, harm);
    }
    for service in desired.backends.services.iter().filter(|service| owned.owns(&service.link)) {
        let unedited = desired::unedited_service(owned, request, spec, service, &desired.backends.groups)?;
        note(&service.link, [differences(&unedited, service), without_a_key(&service.other)].concat(), None);
    }
    if let Some(found) = owned.check() {
        let changes = differences(&desired::unedited_check(owned, request, spec)?, &desired.check.check);
        let may_fail = changes.iter().any(|change| PROBE_CONTENT.contains(&change.field));
        let harm =
            (may_fail && has_no_healthy_vm(lookup, owned)).then(|| "no backend passes that probe".into());
        note(&found.link, changes, harm);
    }
    for rule in owned.all::<ForwardingRule>() {
        note(&rule.link, [labels(&rule.labels, spec), without_a_key(&rule.other)].concat(), None);
    }
    for address in owned.all::<Address>() {
        note(&address.link, labels(&address.labels, spec), None);
    }
    Ok(drift)
}

fn differences<R: Managed>(unedited: &R, wanted: &R) -> Vec<FieldChange> {
    let mut changes = diff(Some(unedited), wanted).fields;
    changes.retain(|change| !change.is_bookkeeping());
    changes
}

fn without_a_key(fields: &OtherFields) -> Vec<FieldChange> {
    let mut fields = fields.to_map();
    fields.retain(|name, value| !is_unset(value) && !MEANINGLESS.contains(&name.as_str()));
    as_change("withNoKey", listed(fields.iter().map(|(name, value)| format!("{name}={value}"))))
}

fn labels(found: &Labels, spec: &Spec) -> Vec<FieldChange> {
    let others = others_labels(found, &spec.labels);
    as_change("labels", listed(others.iter().map(|(key, value)| format!("{key}={value}"))))
}

fn as_change(field: &'static str, value: String) -> Vec<FieldChange> {
    if value.is_empty() { Vec::new() } else { vec![FieldChange { field, from: String::new(), to: value }] }
}

fn has_no_healthy_vm(lookup: &Lookup<'_>, owned: &Owned<'_>) -> bool {
    // All of a balancer's services have the same groups and the same health check.
    let Some(service) = owned.services().next() else { return false };
    let places = Vec::from_iter(service.groups().map(|group| (service.link.clone(), group.clone())));
    if !lookup.has(places.iter().cloned().map(|(service, group)| Need::Health { service, group })) {
        return false;
    }
    let vms = Vec::from_iter(places.iter().filter_map(|place| owned.snapshot.health.get(place)).flatten());
    !vms.is_empty()
        && vms
            .iter()
            .all(|vm| ![&vm.health_state, &vm.ipv6_health_state].contains(&&Some(HealthState::Healthy)))
}
