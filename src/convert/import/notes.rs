//! Says what a live load balancer has that no key of its entry does. No I/O.

use serde_json::{Value, json};

use super::{grouping::Balancer, live::Live};
use crate::{
    address::Marker,
    compute::{ForwardingRule, Kind, Link, OtherFields},
    text::listed,
};

pub(super) fn unsaid_fields(balancer: &Balancer<'_>) -> Vec<String> {
    let mut notes = Vec::new();
    for frontend in &balancer.frontends {
        let (rule, service, check) = (frontend.rule, frontend.service, frontend.check);
        let of_backends = service.backends.iter().map(|backend| &backend.other);
        let of_policies = [
            &service.log_config.other,
            &service.connection_tracking_policy.other,
            &service.failover_policy.other,
            &service.traffic_policy.other,
            &service.subsetting.other,
        ];
        let found = [
            unsaid(&rule.link, &rule.description, [&rule.other]),
            unsaid(
                &service.link,
                &service.description,
                of_backends.chain(of_policies).chain([&service.other]),
            ),
            unsaid(
                &check.link,
                &check.description,
                check.probe().map(|probe| &probe.other).into_iter().chain([&check.other]),
            ),
        ];
        for note in found.into_iter().flatten() {
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}

fn unsaid<'a>(
    part: &Link,
    description: &str,
    others: impl IntoIterator<Item = &'a OtherFields>,
) -> Option<String> {
    let is_prose = !description.is_empty() && Marker::parse(description).is_none();
    let description = is_prose.then(|| ("description".to_owned(), json!(description)));
    let fields = description.into_iter().chain(others.into_iter().flat_map(OtherFields::to_map));
    let mut fields: Vec<String> = fields
        .filter(|(name, value)| !is_default(name, value))
        .map(|(name, value)| format!("{name} {value}"))
        .collect();
    fields.dedup();
    (!fields.is_empty()).then(|| format!("no key says this of {}: {}", part.describe(), fields.join(", ")))
}

/// The API and its clients fill these in unasked, and a passthrough load balancer ignores the last four.
fn is_default(name: &str, value: &Value) -> bool {
    [json!(null), json!(false), json!(0), json!(0.0), json!(""), json!([]), json!({})].contains(value)
        || (name == "portSpecification" && value == "USE_FIXED_PORT")
        || (name == "iap" && value["enabled"] != true)
        || ["timeoutSec", "port", "portName", "capacityScaler"].contains(&name)
}

/// Who else has a hand in it.
pub(super) fn other_parties(live: &Live, balancer: &Balancer<'_>) -> Vec<String> {
    let (first, mut notes) = (balancer.first(), Vec::new());
    if let Some(service) = first.kubernetes_service() {
        notes.push(format!(
            "a Kubernetes controller made it for Service {service:?}, and must let go of it before this is applied; to keep the Service, use `lbaddr migrate` instead"
        ));
        if first.groups().next().is_some() {
            let groups = if first.groups().any(|group| *group.kind() == Kind::EndpointGroup) {
                "its endpoint groups will then no longer follow the nodes; list the VMs under `backends.instances` instead"
            } else {
                "its instance groups belong to the cluster, and last only as long as that needs them"
            };
            notes.push(groups.into());
        }
    }
    let is_ours =
        |rule: &ForwardingRule| balancer.frontends.iter().any(|frontend| frontend.rule.link == rule.link);
    let services = balancer.frontends.iter().map(|frontend| &frontend.service.link);
    let mut sharing: Vec<String> = services
        .flat_map(|service| live.rules_of(service))
        .filter(|rule| !is_ours(rule))
        .map(|rule| rule.link.describe())
        .collect();
    sharing.sort_unstable();
    sharing.dedup();
    if !sharing.is_empty() {
        notes.push(format!(
            "its backend service also serves {}, which this entry cannot include",
            listed(sharing)
        ));
    }
    notes
}
