//! Groups resources by owner and service.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;

use super::{
    Entry, Group, Origin,
    owners::{OwnerIndex, age_of, ip_of},
};
use crate::{
    compute::{Kind, Link, Resource, ResourceName},
    ilb::observe::Snapshot,
};

/// What the entries need from an index. They are large, so they are made only once the indexes are freed.
pub(super) struct Grouping {
    /// Each resource, with its load balancer.
    members: BTreeMap<Origin, Vec<(Link, Option<ResourceName>)>>,
    used_by: HashMap<Link, Vec<String>>,
}

impl Grouping {
    pub(super) fn new(owners: OwnerIndex<'_>) -> Self {
        let users = owners.snapshot.resources().map(Resource::link).map(|link| (link, owners.used_by(link)));
        let used_by =
            users.filter(|(_, users)| !users.is_empty()).map(|(link, users)| (link.clone(), users)).collect();
        let (balancers, holds, others) = owners.into_lists();
        let mut members = BTreeMap::<_, Vec<_>>::new();
        let mut add = |origin: Origin, resources: &[&Resource], balancer: Option<&ResourceName>| {
            let links = resources.iter().map(|resource| resource.link());
            // Most groups have one balancer or one address, and there may be tens of thousands of them.
            let group = members.entry(origin).or_insert_with(|| Vec::with_capacity(resources.len()));
            group.extend(links.map(|link| (link.clone(), balancer.cloned())));
        };
        for owned in balancers {
            add(Origin::of(owned.identity), &owned.parts, Some(&owned.identity.name));
        }
        for hold in holds {
            add(Origin::of(&hold.identity), &Vec::from_iter(hold.addresses()), None);
        }
        others.into_iter().for_each(|(origin, resource)| add(origin, &[resource], None));
        Self { members, used_by }
    }

    pub(super) fn fill(self, snapshot: Snapshot, now: Timestamp) -> Vec<Group> {
        let (Self { members, mut used_by }, mut resources) = (self, snapshot.into_resources());
        let group = |(origin, members): (Origin, Vec<(Link, Option<ResourceName>)>)| {
            let mut entries = Vec::with_capacity(members.len());
            entries.extend(members.into_iter().filter_map(|(link, balancer)| {
                let used_by = used_by.remove(&link).unwrap_or_default();
                Some(Entry { balancer, used_by, ..Entry::new(&resources.remove(&link)?, &origin, now) })
            }));
            entries.sort_by(|one, other| one.resource.kind().cmp(other.resource.kind()));
            Group { origin, resources: entries }
        };
        members.into_iter().map(group).collect()
    }
}

impl OwnerIndex<'_> {
    pub(crate) fn entry(&self, origin: &Origin, resource: &Resource) -> Entry {
        Entry {
            balancer: self.balancer_of(resource.link()).map(|owned| owned.identity.name.clone()),
            used_by: self.used_by(resource.link()),
            ..Entry::new(resource, origin, self.now)
        }
    }

    fn used_by(&self, link: &Link) -> Vec<String> {
        let mut users = match link.kind() {
            Kind::Address => self.describe(self.users(link)),
            Kind::ForwardingRule => self.users(link).iter().map(ToString::to_string).collect(),
            _ => Vec::new(),
        };
        users.shrink_to_fit();
        users
    }
}

impl Entry {
    /// With only what the resource itself tells.
    pub(crate) fn new(resource: &Resource, origin: &Origin, now: Timestamp) -> Self {
        let description = resource.description();
        Self {
            resource: resource.link().clone(),
            ip: ip_of(resource),
            balancer: None,
            used_by: Vec::new(),
            description: (*origin == Origin::User && !description.is_empty()).then(|| description.into()),
            age: age_of(resource, now),
        }
    }
}
