//! The ownership rule.

use super::{Holder, Marker, MarkerKind, Owner, ServiceName};
use crate::{
    compute::{Address, Kind, Link, Region, ResourceName},
    naming::derived_name,
};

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
}
