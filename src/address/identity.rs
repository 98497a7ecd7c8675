//! The ownership rule, and the names that follow from a name.

use sha2::{Digest, Sha256};

use super::{Holder, Marker, MarkerKind, Owner, ServiceName};
use crate::compute::{Address, Kind, Link, Region, ResourceName};

const HASH_BYTES: usize = 5;
const LONGEST_ROLE: usize = 12;

/// Who is asking, and under which name.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub region: Region,
    pub name: ResourceName,
    pub service: ServiceName,
    pub owner: Owner,
    pub adopt_unmarked: bool,
}

/// Whose an address is, as one [`Identity`] sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// A bare hold of ours.
    Ours,
    /// Ours, but only its load balancer may delete it.
    OurBalancers,
    Foreign(Holder),
}

impl Identity {
    pub(crate) fn link(&self, kind: Kind) -> Link {
        self.region.link(kind, &self.name)
    }

    /// Where a hold keeps its new IP while the old one goes.
    pub(crate) fn second_name(&self) -> ResourceName {
        derived_name(&self.region, &self.name, "next")
    }

    /// Whether the marker names our service and our owner. Kubernetes' own manager names no owner.
    pub(crate) fn matches(&self, marker: &Marker) -> bool {
        marker.service() == Some(self.service.as_str())
            && marker.owner().is_none_or(|owner| owner == self.owner.as_str())
    }

    pub(crate) fn standing(&self, address: &Address) -> Standing {
        let name = address.link.name();
        let Some(marker) = Marker::parse(&address.description) else {
            let adopted = self.adopt_unmarked && *name == self.name && address.description.is_empty();
            return if adopted { Standing::Ours } else { Standing::Foreign(Holder::User) };
        };
        let theirs = || Standing::Foreign(Holder::of(Some(&marker)));
        if !self.matches(&marker) {
            return theirs();
        }
        match (&marker.second_name_of, marker.kind()) {
            (Some(first), _) if *first == self.name && *name == self.second_name() => Standing::Ours,
            // Another hold is about to delete it.
            (Some(_), _) => theirs(),
            (None, _) if *name != self.name => Standing::Foreign(Holder::User),
            (None, None | Some(MarkerKind::Hold)) => Standing::Ours,
            (None, Some(MarkerKind::Ilb)) => Standing::OurBalancers,
            (None, Some(MarkerKind::Other(_))) => theirs(),
        }
    }
}

/// `name` cut to fit, then `role`, then a hash. These names are in users' clouds, so this never changes.
pub(crate) fn derived_name(region: &Region, name: &ResourceName, role: &str) -> ResourceName {
    debug_assert!(role.len() <= LONGEST_ROLE);
    let hash = short_hash(&format!("{region}/{name}/{role}"), HASH_BYTES);
    ResourceName::assembled(format!("{}-{role}-{hash}", cut_for(name, role.len())))
}

/// What `name` and every name derived from it start with.
pub(crate) fn name_stem(name: &ResourceName) -> ResourceName {
    ResourceName::assembled(cut_for(name, LONGEST_ROLE))
}

fn cut_for(name: &ResourceName, role_len: usize) -> &str {
    let room = ResourceName::MAX_LEN - role_len - 2 * HASH_BYTES - "--".len();
    name.as_str().get(..room).unwrap_or(name.as_str()).trim_end_matches('-')
}

/// The first `bytes` of the text's SHA-256, in hex.
pub(crate) fn short_hash(text: &str, bytes: usize) -> String {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let digest = Sha256::digest(text);
    let nibbles = digest.iter().take(bytes).flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles.map(|nibble| char::from(DIGITS[usize::from(nibble)])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity() -> Identity {
        Identity {
            region: "demo/us-central1".parse().unwrap(),
            name: "cart".parse().unwrap(),
            service: "shop/cart".parse().unwrap(),
            owner: "prod".parse().unwrap(),
            adopt_unmarked: false,
        }
    }

    fn verdict(identity: &Identity, name: &str, description: &str) -> &'static str {
        let mut address = Address::new(identity.region.link(Kind::Address, &name.parse().unwrap()));
        address.description = description.into();
        match identity.standing(&address) {
            Standing::Ours => "ours",
            Standing::OurBalancers => "our balancer's",
            Standing::Foreign(Holder::User) => "the user's",
            Standing::Foreign(_) => "theirs",
        }
    }

    #[test]
    fn the_ownership_table() {
        let marker =
            |service: &str, rest: &str| format!(r#"{{"kubernetes.io/service-name":"{service}"{rest}}}"#);
        let second = marker("shop/cart", r#","lbaddr/owner":"prod","lbaddr/second-name-of":"cart""#);
        let second_name = identity().second_name();
        for (name, description, expected) in [
            ("cart", marker("shop/cart", r#","lbaddr/owner":"prod","lbaddr/kind":"hold""#), "ours"),
            ("cart", marker("shop/cart", ""), "ours"),
            ("cart", marker("shop/cart", r#","lbaddr/owner":"prod","lbaddr/kind":"ilb""#), "our balancer's"),
            ("cart", marker("shop/cart", r#","lbaddr/owner":"prod","lbaddr/kind":"new""#), "theirs"),
            ("cart", marker("shop/cart", r#","lbaddr/owner":"prod-2""#), "theirs"),
            ("cart", marker("shop/cart", r#","lbaddr/owner":"""#), "theirs"),
            ("cart", marker("shop/carts", r#","lbaddr/owner":"prod""#), "theirs"),
            ("cart", marker("shop/carts", ""), "theirs"),
            ("cart", String::new(), "the user's"),
            ("cart", "shop/cart".into(), "the user's"),
            ("other", marker("shop/cart", r#","lbaddr/owner":"prod""#), "the user's"),
            ("other", second.clone(), "theirs"),
            (second_name.as_str(), second, "ours"),
            (second_name.as_str(), String::new(), "the user's"),
        ] {
            assert_eq!(verdict(&identity(), name, &description), expected, "{name} {description}");
        }
    }

    #[test]
    fn adopting_covers_only_our_name_with_no_description() {
        let adopting = Identity { adopt_unmarked: true, ..identity() };
        assert_eq!(verdict(&adopting, "cart", ""), "ours");
        assert_eq!(verdict(&adopting, "cart", "for DNS"), "the user's");
        assert_eq!(verdict(&adopting, "other", ""), "the user's");
    }

    #[test]
    fn long_names_are_cut_but_stay_valid_and_apart() {
        let region = identity().region;
        for filler in ["x", "-"] {
            let long = |last: char| format!("a{}{last}", filler.repeat(61)).parse::<ResourceName>().unwrap();
            for role in ["hc", "twelve-chars"] {
                let derived = derived_name(&region, &long('a'), role);
                assert!(derived.as_str().parse::<ResourceName>().is_ok(), "{derived}");
                assert!(derived.as_str().starts_with(name_stem(&long('a')).as_str()));
                assert_ne!(derived, derived_name(&region, &long('b'), role));
            }
        }
    }
}
