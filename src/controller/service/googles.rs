//! What keeps Google's controllers from harming a Service that they once had. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::{
    annotations::{HANDOVER, TYPE, find},
    part_annotations::AnnotationChanges,
    status::our_condition,
};
use crate::compute::ResourceName;

/// With this, and no internal annotation, cloud-provider-gcp takes the Service for ingress-gce's and deletes nothing.
/// Its builds from before April 2025 ignore the class, and a late sync of theirs would delete the rule.
pub(crate) const NOT_CLOUD_PROVIDERS: (&str, &str) = ("cloud.google.com/l4-rbs", "enabled");
/// cloud-provider-gcp tries a sync again within five minutes.
const LATEST_SYNC: SignedDuration = SignedDuration::from_mins(6);

/// For a part of a Service's load balancer. Those that we make start with `k8s-`, whichever Service they were for.
pub(crate) fn has_googles_name(part: &ResourceName) -> bool {
    !part.as_str().starts_with("k8s-")
}

pub(crate) fn is_ingress_gces(part: &ResourceName) -> bool {
    part.as_str().starts_with("k8s2-")
}

pub(crate) fn came_from_google(service: &Service) -> bool {
    service.annotations().contains_key(NOT_CLOUD_PROVIDERS.0)
}

/// A change of type wipes the class. Without this annotation, Google's controller would then make a public load balancer.
pub(crate) fn marked_internal(service: &Service) -> AnnotationChanges {
    let mut changes = AnnotationChanges::new();
    if came_from_google(service) && find(service, TYPE).is_none() {
        changes.insert(TYPE[0], Some("Internal".into()));
    }
    changes
}

/// Whether Google's controllers have surely forgotten it by `now`.
pub(crate) fn is_past_late_syncs(service: &Service, now: Timestamp) -> bool {
    let since = our_condition(service).map(|ready| ready.last_transition_time.0);
    find(service, HANDOVER).is_none() && since.is_some_and(|since| now.duration_since(since) >= LATEST_SYNC)
}
