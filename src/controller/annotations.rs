//! The annotations that users write on Services.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

/// A setting's keys. If several are present, the first wins.
pub(super) type Keys = &'static [&'static str];

pub(super) const TYPE: Keys =
    &["networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"];

/// The key that is present, and its value.
pub(super) fn find(service: &Service, keys: Keys) -> Option<(&'static str, &str)> {
    keys.iter().find_map(|key| Some((*key, service.annotations().get(*key)?.trim())))
}

pub(super) fn says_internal(value: &str) -> bool {
    matches!(value, "Internal" | "internal")
}
