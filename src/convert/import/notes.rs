//! Says what a live load balancer has that no key of its entry does. No I/O.

use serde_json::Value;

use crate::{
    address::Marker,
    compute::{Firewall, Kind, Link, OtherFields},
    ilb::observe::{Adoptable, is_unset, kubernetes_service},
    text::listed,
};

pub(super) fn unsaid_fields(frontends: &[Adoptable<'_>], firewalls: &[&Firewall]) -> Vec<String> {
    let mut notes = Vec::new();
    for Adoptable { rule, service, check, .. } in frontends {
        let of_service = service.backends.iter().map(|backend| &backend.other).chain([
            &service.log_config.other,
            &service.connection_tracking_policy.other,
            &service.failover_policy.other,
            &service.traffic_policy.other,
            &service.subsetting.other,
            &service.other,
        ]);
        let of_check = check.probe().map(|probe| &probe.other).into_iter().chain([&check.other]);
        note(&mut notes, &rule.link, &rule.description, [&rule.other]);
        note(&mut notes, &service.link, &service.description, of_service);
        note(&mut notes, &check.link, &check.description, of_check);
    }
    firewalls.iter().for_each(|rule| note(&mut notes, &rule.link, &rule.description, []));
    notes
}

pub(super) fn note<'a>(
    notes: &mut Vec<String>,
    part: &Link,
    description: &str,
    others: impl IntoIterator<Item = &'a OtherFields>,
) {
    let mut add = |note: String| {
        if !notes.contains(&note) {
            notes.push(note);
        }
    };
    if !description.is_empty() && Marker::parse(description).is_none() {
        add(format!("lbaddr's marker will replace this of {}: description {description:?}", part.describe()));
    }
    let fields =
        others.into_iter().flat_map(OtherFields::to_map).filter(|(name, value)| !is_default(name, value));
    let mut fields: Vec<String> = fields.map(|(name, value)| format!("{name} {value}")).collect();
    fields.dedup();
    if !fields.is_empty() {
        add(format!("no key says this of {}, and it stays: {}", part.describe(), listed(fields)));
    }
}

/// The API and its clients fill these in unasked, and a passthrough load balancer ignores the last four.
fn is_default(name: &str, value: &Value) -> bool {
    is_unset(value)
        || (name == "portSpecification" && value == "USE_FIXED_PORT")
        || (name == "iap" && value["enabled"] != true)
        || ["timeoutSec", "port", "portName", "capacityScaler"].contains(&name)
}

/// Who else has a hand in it.
pub(super) fn other_parties(Adoptable { rule, service, .. }: &Adoptable<'_>) -> Vec<String> {
    if rule.labels.contains_key("goog-terraform-provisioned") {
        return vec![
            "Terraform made it, and must let go of it first; `--removed-blocks` prints what that takes"
                .into(),
        ];
    }
    let Some(made_for) = kubernetes_service(&rule.description) else { return Vec::new() };
    let mut notes = vec![format!(
        "a Kubernetes controller made it for Service {made_for:?}, and must let go of it before this is applied; to \
         keep the Service, use `lbaddr migrate` instead"
    )];
    if let Some(group) = service.backends.iter().find_map(|backend| backend.group.as_ref()) {
        notes.push(match group.kind() {
            Kind::EndpointGroup => "its endpoint groups will then no longer follow the nodes; list the VMs under `backends.instances` instead",
            _ => "its instance groups belong to the cluster, and last only as long as that needs them",
        }.into());
    }
    notes
}
