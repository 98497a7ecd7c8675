//! Who may serve on an IP that another has. The first reserves it, the others borrow it, and the last releases it.

use std::collections::BTreeMap;

use crate::{
    address::{Identity, Marker, Owner, is_shared_with, unused_since},
    compute::{Address, ResourceName},
    controller::service::Key,
};

/// Who has an IP.
#[derive(Default)]
pub(crate) struct IpUsers {
    pub address: Option<Address>,
    /// `None` for the user's own address.
    pub holder: Option<IpHolder>,
    /// This cluster's Services that hold, borrow or serve on it.
    pub services: BTreeMap<Key, Terms>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum IpHolder {
    Service(Key),
    /// A load balancer or a hold of our owner that is no Service's.
    SameOwner {
        namespace: Option<String>,
        is_hold: bool,
    },
    OtherOwner,
}

/// What a Service says about sharing its IP.
#[derive(Default)]
pub(crate) struct Terms {
    /// Naming the IP is how it agrees to share with its own namespace.
    pub names_the_ip: bool,
    pub share_with: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Access {
    /// The IP is free or the user's, or the Service's own.
    Direct,
    /// Another's address, which is borrowed by name.
    Borrowed(ResourceName),
    Refused,
}

impl IpHolder {
    /// `balancer` is the load balancer that has the address, if one does.
    pub(crate) fn of(address: &Address, balancer: Option<Identity>, owner: &Owner) -> Option<Self> {
        if let Some(balancer) = balancer {
            return Some(match Key::of_balancer(&balancer, owner) {
                Some(key) => Self::Service(key),
                None if balancer.owner == *owner => Self::SameOwner { namespace: None, is_hold: false },
                None => Self::OtherOwner,
            });
        }
        let marker = Marker::parse(&address.description)?;
        let namespace = marker.service().and_then(|service| Some(service.split_once('/')?.0.to_owned()));
        Some(match marker.owner() {
            Some(other) if other != owner.as_str() => Self::OtherOwner,
            _ => Self::SameOwner { namespace, is_hold: true },
        })
    }
}

impl IpUsers {
    /// Whether `guest`, which asks for the IP by value or else by its address's name, may have it.
    pub(crate) fn access(&self, guest: &Key, owner: &Owner, is_by_name: bool) -> Access {
        let Some(address) = &self.address else { return Access::Direct };
        let is_there = self.services.contains_key(guest);
        let is_invited = is_shared_with(address, &guest.namespace);
        let may_borrow = match &self.holder {
            Some(IpHolder::Service(holder)) if holder == guest => return Access::Direct,
            Some(IpHolder::Service(holder)) if holder.namespace == guest.namespace => {
                let is_offered = self.services.values().any(|terms| terms.names_the_ip);
                is_by_name || is_invited || is_offered || unused_since(address).is_some()
            }
            Some(IpHolder::SameOwner { namespace: Some(namespace), .. }) => {
                *namespace == guest.namespace || is_invited
            }
            Some(IpHolder::Service(_) | IpHolder::SameOwner { is_hold: false, .. }) => is_invited,
            Some(IpHolder::OtherOwner) => is_shared_with(address, owner.as_str()),
            // The operator has set it aside, so it is for whichever namespace comes first.
            Some(IpHolder::SameOwner { is_hold: true, .. }) => is_invited || self.services_admit(guest),
            None => return if self.services_admit(guest) { Access::Direct } else { Access::Refused },
        };
        if is_there || may_borrow { Access::Borrowed(address.link.name().clone()) } else { Access::Refused }
    }

    fn services_admit(&self, guest: &Key) -> bool {
        let admits = |(key, terms): (&Key, &Terms)| {
            key.namespace == guest.namespace || terms.share_with.contains(&guest.namespace)
        };
        self.services.is_empty() || self.services.iter().any(admits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::share_labels;

    #[test]
    fn an_ip_is_shared_within_a_namespace_and_beyond_it_only_with_consent() {
        let key = |text: &str| {
            text.split_once('/').and_then(|(namespace, name)| Key::checked(namespace, name)).unwrap()
        };
        let web = || Some(IpHolder::Service(key("a/web")));
        let hold = |namespace: Option<&str>| {
            Some(IpHolder::SameOwner { namespace: namespace.map(Into::into), is_hold: true })
        };
        for (holder, serving, shared_with, guest, is_let_in) in [
            (web(), "a/web", "", "a/x", true),
            (web(), "a/web", "", "b/x", false),
            (web(), "", "", "b/x", false),
            (web(), "a/web", "c", "b/x", false),
            (web(), "", "b", "b/x", true),
            (web(), "a/web b/x", "", "b/x", true),
            (web(), "a/web b/x", "", "b/y", false),
            (Some(IpHolder::OtherOwner), "", "b", "b/x", false),
            (Some(IpHolder::OtherOwner), "", "prod", "b/x", true),
            (hold(Some("a")), "", "", "b/x", false),
            (hold(None), "", "", "b/x", true),
            (None, "", "", "b/x", true),
            (None, "a/web", "", "b/x", false),
        ] {
            let case = format!("{guest} on {holder:?} with {serving:?}");
            let mut address =
                Address::new("projects/demo/regions/us-central1/addresses/vip".parse().unwrap());
            address.labels = share_labels(shared_with.split_whitespace());
            let services = serving.split_whitespace().map(|name| (key(name), Terms::default())).collect();
            let users = IpUsers { address: Some(address), holder, services };
            assert_eq!(
                users.access(&key(guest), &"prod".parse().unwrap(), true) != Access::Refused,
                is_let_in,
                "{case}"
            );
        }
    }
}
