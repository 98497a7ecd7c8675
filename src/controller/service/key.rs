//! Which Service, and what its load balancer is called.

use std::fmt;

use kube::ResourceExt;

use crate::{
    address::{Identity, Owner},
    compute::{ParseError, ResourceName},
    ilb::Id,
    naming::short_hash,
};

const HASH_BYTES: usize = 5;
/// Listings are narrowed by the start of a name, so that must reach into the Service's own.
const LONGEST_NAMESPACE: usize = 20;

/// An object's namespace, if it has one, and its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub(crate) fn of(object: &impl ResourceExt) -> Self {
        Self { namespace: object.namespace().unwrap_or_default(), name: object.name_any() }
    }

    /// `None` unless both are names that Kubernetes allows, and so are safe in a URL.
    pub(crate) fn checked(namespace: &str, name: &str) -> Option<Self> {
        (is_dns_label(namespace) && is_dns_label(name))
            .then(|| Self { namespace: namespace.into(), name: name.into() })
    }

    /// The Service of `owner` whose load balancer this is.
    pub(crate) fn of_balancer(identity: &Identity, owner: &Owner) -> Option<Self> {
        let (namespace, name) = identity.service.as_str().split_once('/')?;
        let key = Self { namespace: namespace.into(), name: name.into() };
        (identity.owner == *owner && identity.name == *key.balancer(owner).ok()?.name()).then_some(key)
    }

    pub(crate) fn balancer(&self, owner: &Owner) -> Result<Id, ParseError> {
        balancer_id(owner, &self.namespace, &self.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The load balancer that `owner`'s controller makes for a Service. This never changes between releases.
pub fn balancer_id(owner: &Owner, namespace: &str, name: &str) -> Result<Id, ParseError> {
    let service = format!("{namespace}/{name}");
    let hash = short_hash(&format!("{owner}/{service}"), HASH_BYTES);
    let readable = format!("k8s-{}-{name}", cut(namespace, LONGEST_NAMESPACE));
    let readable = cut(&readable, ResourceName::MAX_LEN - hash.len() - 1);
    Ok(Id::new(format!("{readable}-{hash}").parse()?, service.parse()?))
}

pub(crate) fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn cut(text: &str, limit: usize) -> &str {
    text.get(..limit).unwrap_or(text).trim_end_matches('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(owner: &str, namespace: &str, name: &str) -> String {
        balancer_id(&owner.parse().unwrap(), namespace, name).unwrap().name().to_string()
    }

    #[test]
    fn names_are_frozen() {
        assert_eq!(name("prod-1", "shop", "cart"), "k8s-shop-cart-9cd5a67d7b");
        assert_eq!(
            name("prod-1", "0-payments-and-fees-staging", "ledger-reconciliation-gateway-internal"),
            "k8s-0-payments-and-fees-ledger-reconciliation-gatewa-19b78359f6"
        );
    }

    #[test]
    fn names_that_read_the_same_stay_apart() {
        let long = |last| format!("{}{last}", "x".repeat(62));
        assert_ne!(name("prod-1", "a-b", "c"), name("prod-1", "a", "b-c"));
        assert_ne!(name("prod-1", "a", "b"), name("prod-2", "a", "b"));
        assert_ne!(name("prod-1", &long(1), &long(1)), name("prod-1", &long(1), &long(2)));
    }
}
