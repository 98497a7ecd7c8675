//! Groups resources by owner and service.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Entry, Group, Origin,
    census::{Census, age_of, ip_of},
};
use crate::compute::{Kind, Resource};

pub(super) fn groups(census: &Census<'_>) -> Vec<Group> {
    let mut groups: BTreeMap<Origin, Vec<Entry>> = BTreeMap::new();
    let mut add = |origin: Origin, resource: &Resource| {
        let entry = census.entry(&origin, resource);
        // Most groups have one resource, and there may be tens of thousands of them.
        groups.entry(origin).or_insert_with(|| Vec::with_capacity(1)).push(entry);
    };
    for view in &census.balancers {
        view.parts.iter().for_each(|part| add(Origin::of(view.identity), part));
    }
    for hold in &census.holds {
        hold.addresses().for_each(|address| add(Origin::of(&hold.identity), address));
    }
    census.others.iter().for_each(|(origin, resource)| add(origin.clone(), resource));
    let group = |(origin, mut resources): (Origin, Vec<Entry>)| {
        resources.sort_by_key(|entry| entry.resource.kind().clone());
        Group { origin, resources }
    };
    groups.into_iter().map(group).collect()
}

impl Census<'_> {
    pub(crate) fn entry(&self, origin: &Origin, resource: &Resource) -> Entry {
        let link = resource.link();
        Entry {
            balancer: self.balancer_of(link).map(|view| view.identity.name.clone()),
            used_by: if *link.kind() == Kind::Address { self.describe(self.users(link)) } else { Vec::new() },
            ..Entry::new(resource, origin, self.now)
        }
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
