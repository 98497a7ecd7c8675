//! The annotations that users write on Services.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use strsim::damerau_levenshtein;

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
/// The controller writes it: the link that the consumers of a published Service connect to.
pub(crate) const ATTACHMENT: Keys = &["lbaddr/service-attachment"];
/// `lbaddr migrate` writes these two, not users.
pub(crate) const HANDOVER: Keys = &["lbaddr/handover"];
pub(crate) const HANDBACK: Keys = &["lbaddr/handback"];

const HONOURED: &[Keys] = &[
    TYPE,
    GLOBAL_ACCESS,
    SUBNET,
    ADDRESSES,
    SOURCE_RANGES,
    RETAIN,
    SETTINGS,
    WEIGHTED,
    CONFIG,
    HANDOVER,
    HANDBACK,
    ATTACHMENT,
];

/// The key that is present, and its value.
pub(crate) fn find(service: &Service, keys: Keys) -> Option<(&'static str, &str)> {
    keys.iter().find_map(|key| Some((*key, service.annotations().get(*key)?.trim())))
}

pub(crate) fn says_internal(value: &str) -> bool {
    matches!(value, "Internal" | "internal")
}

/// Whether whoever wrote this key expects a load balancer's controller to act on it.
pub(crate) fn is_addressed_to_us(key: &str) -> bool {
    is_honoured(key) || key.starts_with("networking.gke.io/") || likely_meant(key).is_some()
}

pub(crate) fn is_honoured(key: &str) -> bool {
    HONOURED.iter().any(|keys| keys.contains(&key))
}

/// How many letters a typo may get wrong.
const MAX_TYPOS: usize = 2;

pub(crate) fn is_near(written: &str, meant: &str) -> bool {
    written.len().abs_diff(meant.len()) <= MAX_TYPOS
        && damerau_levenshtein(&written.to_lowercase(), meant) <= MAX_TYPOS
}

/// Whether a key or a class starts as one of ours does, give or take a letter.
pub(crate) fn looks_like_ours(key: &str) -> bool {
    let first_word = key.split(['/', '.', '-']).next().unwrap_or_default().to_lowercase();
    damerau_levenshtein(&first_word, "lbaddr") <= 1
}

/// What an unknown key was meant to be, if it looks like ours or like one that restricts access or names an IP.
fn likely_meant(key: &str) -> Option<&'static str> {
    if looks_like_ours(key) {
        let ours = [SETTINGS[0], RETAIN[0]];
        return ours.into_iter().min_by_key(|ours| damerau_levenshtein(&key.to_lowercase(), ours));
    }
    let (domain, name) = key.split_once('/').unwrap_or(("", key));
    let is_related =
        domain.is_empty() || ["kubernetes", "k8s", "google", "gke"].iter().any(|word| domain.contains(word));
    [SOURCE_RANGES, SUBNET, ADDRESSES].into_iter().flatten().copied().find(|guarded| {
        is_near(key, guarded)
            || is_related && guarded.split_once('/').is_some_and(|(_, meant)| is_near(name, meant))
    })
}

/// Each misspelt key, with the one that was meant. To ignore it could admit everyone, or lose the IP.
pub(crate) fn misspelt(service: &Service) -> impl Iterator<Item = (&String, &'static str)> {
    let unknown = service.annotations().keys().filter(|key| !is_honoured(key));
    let misspelt = unknown.filter_map(|key| Some((key, likely_meant(key)?)));
    misspelt.filter(|(key, meant)| looks_like_ours(key) || !service.annotations().contains_key(*meant))
}
