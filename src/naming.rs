//! The names that follow from a name. They are in users' clouds, so they never change.

use sha2::{Digest, Sha256};

use crate::compute::{Link, Region, ResourceName};

const HASH_BYTES: usize = 5;

/// `name` cut to fit, then `role`, then a hash.
pub(crate) fn derived_name(region: &Region, name: &ResourceName, role: &str) -> ResourceName {
    let hash = short_hash(&format!("{region}/{name}/{role}"), HASH_BYTES);
    let room = ResourceName::MAX_LEN - role.len() - hash.len() - "--".len();
    let stem = name.as_str().get(..room).unwrap_or(name.as_str()).trim_end_matches('-');
    ResourceName::assembled(format!("{stem}-{role}-{hash}"))
}

/// Whether `derived` could have been made with `role`. It is cheaper than hashing.
pub(crate) fn may_have_role(derived: &ResourceName, role: &str) -> bool {
    derived.as_str().rsplit_once('-').is_some_and(|(start, _)| start.ends_with(role))
}

/// Whether the resource has the name `name`, or one that is derived from it with any role.
pub(crate) fn is_named_for(region: &Region, name: &ResourceName, resource: &Link) -> bool {
    const LONGEST_ROLE: usize = 20;
    let is_its_own = resource.name() == name && region.covers(resource.scope());
    let Some((start, _hash)) = resource.name().as_str().rsplit_once('-') else { return is_its_own };
    let mut roles =
        start.match_indices('-').map(|(at, _)| &start[at + 1..]).filter(|role| role.len() <= LONGEST_ROLE);
    is_its_own || roles.any(|role| derived_name(region, name, role) == *resource.name())
}

/// The first `bytes` of the text's SHA-256, in hex.
pub(crate) fn short_hash(text: &str, bytes: usize) -> String {
    hex::encode(&Sha256::digest(text)[..bytes])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_are_cut_but_stay_valid_and_apart() {
        let region = "demo/us-central1".parse().unwrap();
        for filler in ["x", "-"] {
            let long = |last: char| format!("a{}{last}", filler.repeat(61)).parse::<ResourceName>().unwrap();
            for role in ["hc", "twelve-chars"] {
                let derived = derived_name(&region, &long('a'), role);
                assert!(derived.as_str().parse::<ResourceName>().is_ok(), "{derived}");
                assert!(may_have_role(&derived, role));
                let link = region.link(crate::compute::Kind::HealthCheck, &derived);
                assert!(
                    is_named_for(&region, &long('a'), &link) && !is_named_for(&region, &long('b'), &link)
                );
                assert_ne!(derived, derived_name(&region, &long('b'), role));
            }
        }
    }
}
