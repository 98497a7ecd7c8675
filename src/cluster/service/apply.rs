//! Turns a manifest into the create or update that makes the stored Service match it.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::core::v1::{Service, ServiceSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    prepare::set_defaults,
    spec::{SINGLE_STACK, Spec, spec_of},
};
use crate::cluster::items;

/// The finalizers that came from a manifest, and so go when a later one leaves them out.
const APPLIED_FINALIZERS: &str = "lbaddr/applied-finalizers";

/// Whether the manifest is an edited copy of this very Service, made before its latest change.
pub(super) fn is_outdated(manifest: &ObjectMeta, stored: &ObjectMeta) -> bool {
    let has_other_version =
        |version: &String| !version.is_empty() && Some(version) != stored.resource_version.as_ref();
    manifest.uid == stored.uid && manifest.resource_version.as_ref().is_some_and(has_other_version)
}

pub(super) fn request(manifest: &Service, stored: Option<&Service>) -> Service {
    let mut request = manifest.clone();
    let blank = ObjectMeta::default();
    let (meta, stored_meta) = (&mut request.metadata, stored.map_or(&blank, |stored| &stored.metadata));
    // An export's own identity belongs to the cluster that it came from.
    meta.uid.clone_from(&stored_meta.uid);
    meta.resource_version.clone_from(&stored_meta.resource_version);
    meta.deletion_timestamp = None;
    meta.owner_references = meta.owner_references.take().or_else(|| stored_meta.owner_references.clone());
    merge_finalizers(meta, stored_meta);

    if let Some(stored) = stored.map(spec_of) {
        let spec = request.spec.get_or_insert_default();
        set_defaults(spec);
        keep_second_family(spec, stored);
        keep_node_ports(spec, stored);
    }
    request
}

/// Other writers' finalizers stay, unless the manifest has an empty list.
fn merge_finalizers(meta: &mut ObjectMeta, stored: &ObjectMeta) {
    let recorded = stored.annotations.as_ref().and_then(|all| all.get(APPLIED_FINALIZERS));
    let was_applied: BTreeSet<&str> = recorded.iter().flat_map(|list| list.split(',')).collect();
    let [listed, present] = [&*meta, stored].map(|meta| items(&meta.finalizers).iter().map(String::as_str));
    let (is_listed, is_present) = (BTreeSet::from_iter(listed.clone()), BTreeSet::from_iter(present.clone()));
    let clears_all = meta.finalizers.as_ref().is_some_and(Vec::is_empty);

    let kept = present.filter(|name| is_listed.contains(name) || !(clears_all || was_applied.contains(name)));
    let merged = kept.chain(listed.filter(|name| !is_present.contains(name))).map(String::from).collect();
    let applied = is_listed.iter().filter(|name| was_applied.contains(*name) || !is_present.contains(*name));
    let applied = Vec::from_iter(applied.copied()).join(",");

    meta.finalizers = Some(merged);
    let annotations = meta.annotations.get_or_insert_default();
    annotations.remove(APPLIED_FINALIZERS);
    annotations.extend((!applied.is_empty()).then(|| (APPLIED_FINALIZERS.into(), applied)));
}

/// A dual-stack manifest that lists only its first IP or family is not asking to give up the second.
fn keep_second_family(spec: &mut ServiceSpec, stored: &ServiceSpec) {
    if spec.has_ip_fields() && !spec.has_policy(SINGLE_STACK) {
        for (list, stored) in
            [(&mut spec.cluster_ips, &stored.cluster_ips), (&mut spec.ip_families, &stored.ip_families)]
        {
            if items(stored).starts_with(items(list)) {
                list.clone_from(stored);
            }
        }
    }
}

/// An entry keeps its node port even if it is renamed, unless the manifest moves that port to another `port`.
fn keep_node_ports(spec: &mut ServiceSpec, stored: &ServiceSpec) {
    if !spec.may_have_node_ports() || !stored.may_have_node_ports() {
        return;
    }
    let moved_to: BTreeMap<i32, i32> =
        items(&spec.ports).iter().filter_map(|entry| Some((entry.node_port?, entry.port))).collect();
    let before: BTreeMap<_, _> = items(&stored.ports)
        .iter()
        .filter_map(|entry| Some(((entry.port, entry.protocol.clone()), entry.node_port?)))
        .collect();
    for entry in spec.ports.iter_mut().flatten().filter(|entry| entry.node_port.is_none()) {
        let kept = before.get(&(entry.port, entry.protocol.clone())).copied();
        entry.node_port = kept.filter(|kept| moved_to.get(kept).is_none_or(|port| *port == entry.port));
    }
}
