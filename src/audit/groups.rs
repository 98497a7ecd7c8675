//! Groups resources by owner and service.

use std::collections::BTreeMap;

use super::{
    Entry, Group, Origin,
    census::{Census, ip_of},
};
use crate::compute::{Kind, Resource};

pub(super) fn groups(census: &Census<'_>) -> Vec<Group> {
    let mut groups: BTreeMap<Origin, Vec<Entry>> = BTreeMap::new();
    let mut add = |origin: Origin, resource: &Resource| {
        let entry = entry(census, &origin, resource);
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

fn entry(census: &Census<'_>, origin: &Origin, resource: &Resource) -> Entry {
    let (link, description) = (resource.link(), resource.description());
    Entry {
        resource: link.clone(),
        ip: ip_of(resource),
        balancer: census.balancer_of(link).map(|view| view.identity.name.clone()),
        used_by: if *link.kind() == Kind::Address { census.describe(census.users(link)) } else { Vec::new() },
        description: (*origin == Origin::User && !description.is_empty()).then(|| description.into()),
        age: census.age([resource]),
    }
}
