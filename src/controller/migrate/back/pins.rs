//! Says in Google's words what only lbaddr knew of a load balancer: its IPs, its subnet and who may reach it. No I/O.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, json};

use crate::{
    compute::{Address, Firewall, ForwardingRule, IpFamily, Resource, Typed, ingress},
    controller::{
        migrate::MigrationError,
        service::{ADDRESSES, GLOBAL_ACCESS, SUBNET, TYPE, find, translate::source_ranges},
    },
};

/// What the Service must say for Google's controller to serve it as `parts` do, as a merge patch.
pub(super) fn manifest(
    service: &Service,
    parts: &[Resource],
    addresses: &[Address],
) -> Result<Value, MigrationError> {
    let (mut annotations, mut spec) = (json!({TYPE[0]: "Internal"}), json!({"loadBalancerClass": null}));
    // cloud-provider-gcp reads only the field, and ingress-gce takes an IPv6 address only by its name.
    if let Some(address) = addresses.iter().find(|address| address.family() == IpFamily::V4) {
        spec["loadBalancerIP"] = json!(address.ip);
    }
    if addresses.iter().any(|address| address.family() == IpFamily::V6) {
        let names = Vec::from_iter(addresses.iter().map(|address| address.link.name().as_str()));
        annotations[ADDRESSES[0]] = names.join(",").into();
    }
    if let Some(subnet) = addresses.iter().find_map(|address| address.subnetwork.as_ref()) {
        // Both know the older key. The newer one wins, and may have a path, which they do not take.
        annotations[SUBNET[1]] = subnet.name().as_str().into();
        if find(service, &SUBNET[..1]).is_some() {
            annotations[SUBNET[0]] = subnet.name().as_str().into();
        }
    }
    if parts.iter().filter_map(ForwardingRule::of).any(|rule| rule.allow_global_access) {
        annotations[GLOBAL_ACCESS[0]] = "true".into();
    }
    let sources = sources_to_add(service, parts, addresses)?;
    if !sources.is_empty() {
        spec["loadBalancerSourceRanges"] = json!(sources);
    }
    Ok(json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

/// All of a manifest that can be set while the Service has our class. cloud-provider-gcp must not see it as internal yet.
pub(super) fn first_patch(manifest: &Value) -> Value {
    let mut patch = json!({"metadata": {"annotations": {}}, "spec": {}});
    for key in [ADDRESSES[0], SUBNET[0], SUBNET[1], GLOBAL_ACCESS[0]] {
        if let Some(value) = manifest["metadata"]["annotations"].get(key) {
            patch["metadata"]["annotations"][key] = value.clone();
        }
    }
    for field in ["loadBalancerIP", "loadBalancerSourceRanges"] {
        if let Some(value) = manifest["spec"].get(field) {
            patch["spec"][field] = value.clone();
        }
    }
    patch
}

/// Google's controller admits everyone in a family for which the Service names no range.
fn sources_to_add(
    service: &Service,
    parts: &[Resource],
    addresses: &[Address],
) -> Result<Vec<IpNet>, MigrationError> {
    let named = source_ranges(service).map_err(MigrationError::invalid)?;
    let mut admitted = Vec::new();
    for family in addresses.iter().map(Address::family) {
        if named.iter().any(|range| IpFamily::of(range.addr()) == family) {
            continue;
        }
        let rules = parts.iter().filter_map(Firewall::of);
        let rules = Vec::from_iter(
            rules.filter(|rule| ingress::family(rule) == family && ingress::admits_clients(rule)),
        );
        let has_only_ranges = |rule: &&Firewall| {
            !rule.disabled && rule.source_tags.is_empty() && rule.source_service_accounts.is_empty()
        };
        if rules.is_empty() || !rules.iter().all(has_only_ranges) {
            return Err(MigrationError::refused(
                format!("it names no {family} source range, so Google's controller would admit everyone"),
                "put its clients in loadBalancerSourceRanges, then run again",
            ));
        }
        admitted.extend(rules.into_iter().flat_map(ingress::source_ranges));
    }
    if admitted.iter().all(|range| range.prefix_len() == 0) {
        return Ok(Vec::new());
    }
    Ok([named, admitted].concat())
}
