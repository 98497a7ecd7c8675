//! The annotations that users write on Services.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

/// A setting's keys. If several are present, the first wins.
pub(crate) type Keys = &'static [&'static str];

pub(crate) const TYPE: Keys =
    &["networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"];
pub(crate) const GLOBAL_ACCESS: Keys = &["networking.gke.io/internal-load-balancer-allow-global-access"];
pub(crate) const SUBNET: Keys =
    &["networking.gke.io/load-balancer-subnet", "networking.gke.io/internal-load-balancer-subnet"];
pub(crate) const ADDRESSES: Keys = &["networking.gke.io/load-balancer-ip-addresses"];
pub(crate) const SOURCE_RANGES: Keys = &["service.beta.kubernetes.io/load-balancer-source-ranges"];
pub(crate) const WEIGHTED: Keys = &["networking.gke.io/weighted-load-balancing"];
pub(crate) const CONFIG: Keys = &["networking.gke.io/l4lb-config"];
pub(crate) const RETAIN: Keys = &["lbaddr/retain-address"];
pub(crate) const SETTINGS: Keys = &["lbaddr/settings"];
/// `lbaddr migrate` writes it, not users.
pub(crate) const HANDOVER: Keys = &["lbaddr/handover"];

const HONOURED: &[Keys] =
    &[TYPE, GLOBAL_ACCESS, SUBNET, ADDRESSES, SOURCE_RANGES, RETAIN, SETTINGS, WEIGHTED, CONFIG, HANDOVER];

/// The key that is present, and its value.
pub(crate) fn find(service: &Service, keys: Keys) -> Option<(&'static str, &str)> {
    keys.iter().find_map(|key| Some((*key, service.annotations().get(*key)?.trim())))
}

pub(crate) fn says_internal(value: &str) -> bool {
    matches!(value, "Internal" | "internal")
}

/// Whether whoever wrote this key expects a load balancer's controller to act on it.
pub(crate) fn is_addressed_to_us(key: &str) -> bool {
    is_honoured(key) || key.starts_with("lbaddr/") || key.starts_with("networking.gke.io/")
}

pub(crate) fn is_honoured(key: &str) -> bool {
    HONOURED.iter().any(|keys| keys.contains(&key))
}
