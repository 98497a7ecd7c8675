//! Whose each resource is, and what uses it. No I/O.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;

use super::{Origin, survey::RegionSurvey};
use crate::{
    address::{Identity, Marker, MarkerKind, Standing},
    compute::{Address, ForwardingRule, Kind, Link, Resource, User},
    ilb::{
        model::references,
        observe::{Owned, Snapshot},
    },
};

pub(crate) struct OwnerIndex<'a> {
    pub snapshot: &'a Snapshot,
    pub balancers: Vec<Owned<'a>>,
    /// By name.
    pub holds: Vec<Hold<'a>>,
    /// The addresses and forwarding rules that are in neither, by link.
    pub others: Vec<(Origin, &'a Resource)>,
    /// Each part's position in `balancers`.
    part_of: HashMap<&'a Link, usize>,
    users: HashMap<Link, Vec<User>>,
    pub now: Timestamp,
}

/// A bare hold. It has an address under at least one of its two names.
pub(crate) struct Hold<'a> {
    pub identity: Identity,
    pub first: Option<&'a Resource>,
    pub second: Option<&'a Resource>,
}

impl<'a> Hold<'a> {
    pub(super) fn addresses(&self) -> impl Iterator<Item = &'a Resource> + use<'a> {
        self.first.into_iter().chain(self.second)
    }
}

impl<'a> OwnerIndex<'a> {
    pub(super) fn new(survey: &'a RegionSurvey) -> Self {
        Self { now: survey.at, ..Self::of(&survey.snapshot, &survey.balancers) }
    }

    pub(crate) fn of(snapshot: &'a Snapshot, balancers: &'a [Identity]) -> Self {
        let balancers: Vec<Owned<'a>> = balancers.iter().map(|each| snapshot.attributed_to(each)).collect();
        let numbered = balancers.iter().enumerate();
        let part_of: HashMap<_, _> = numbered
            .flat_map(|(index, owned)| owned.parts.iter().map(move |part| (part.link(), index)))
            .collect();

        let mut rest: Vec<&Resource> = snapshot.resources().collect();
        rest.retain(|resource| {
            matches!(resource.link().kind(), Kind::Address | Kind::ForwardingRule)
                && !part_of.contains_key(resource.link())
        });
        rest.sort_unstable_by_key(|resource| resource.link());
        let (mut holds, mut others) = (Vec::new(), Vec::new());
        for resource in rest {
            match hold_of(snapshot, resource) {
                Some(identity) if identity.name == *resource.link().name() => {
                    holds.push(Hold { identity, first: Some(resource), second: None });
                }
                Some(identity) => holds.push(Hold { identity, first: None, second: Some(resource) }),
                None => others.push((origin_of(resource), resource)),
            }
        }
        let users = users(snapshot, &balancers);
        Self { snapshot, balancers, holds: paired(holds), others, part_of, users, now: Timestamp::now() }
    }

    /// The balancers, the holds and the others. The rest is freed.
    pub(super) fn into_lists(self) -> (Vec<Owned<'a>>, Vec<Hold<'a>>, Vec<(Origin, &'a Resource)>) {
        (self.balancers, self.holds, self.others)
    }

    /// Whose a part, an address or a forwarding rule is.
    pub(crate) fn origin(&self, resource: &Resource) -> Origin {
        match self.balancer_of(resource.link()) {
            Some(balancer) => Origin::of(balancer.identity),
            None => {
                hold_of(self.snapshot, resource).map_or_else(|| origin_of(resource), |hold| Origin::of(&hold))
            }
        }
    }

    /// What refers to a resource or serves on it. For an address that includes the parts of a balancer that
    /// will serve on it once it has a forwarding rule again.
    pub(super) fn users(&self, link: &Link) -> &[User] {
        self.users.get(link).map_or(&[], Vec::as_slice)
    }

    /// Those of its users that are no part of `balancer`.
    pub(super) fn outsiders(&self, link: &Link, balancer: &Owned<'_>) -> impl Iterator<Item = &User> {
        self.users(link).iter().filter(|user| !link_of(user).is_some_and(|user| balancer.owns(user)))
    }

    pub(super) fn balancer_of(&self, part: &Link) -> Option<&Owned<'a>> {
        self.part_of.get(part).map(|index| &self.balancers[*index])
    }

    /// Users as people know them: a balancer is named once, not part by part.
    pub(super) fn describe<'u>(&self, users: impl IntoIterator<Item = &'u User>) -> Vec<String> {
        let describe = |user| match link_of(user).and_then(|link| self.balancer_of(link)) {
            Some(balancer) => format!("load balancer {}", balancer.identity.name),
            None => user.to_string(),
        };
        let mut names: Vec<String> = users.into_iter().map(describe).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The age of the youngest. It is unknown if that of any is.
    pub(super) fn age<'r>(&self, resources: impl IntoIterator<Item = &'r Resource>) -> Option<Duration> {
        resources.into_iter().map(|resource| age_of(resource, self.now)).min()?
    }
}

/// Zero if the cloud's clock is ahead.
pub(super) fn age_of(resource: &Resource, now: Timestamp) -> Option<Duration> {
    Some(Duration::try_from(now.duration_since(resource.created()?)).unwrap_or_default())
}

pub(super) fn link_of(user: &User) -> Option<&Link> {
    if let User::Resource(link) = user { Some(link) } else { None }
}

pub(super) fn ip_of(resource: &Resource) -> Option<std::net::IpAddr> {
    match resource {
        Resource::Address(address) => address.ip,
        Resource::ForwardingRule(rule) => rule.ip,
        _ => None,
    }
}

/// The reservation under an internal rule, which may name a network in place of a subnet.
pub(crate) fn reservation_of<'a>(snapshot: &'a Snapshot, rule: &ForwardingRule) -> Option<&'a Address> {
    let lists_it = |address: &&Address| address.users.iter().any(|user| user.as_rule() == Some(&rule.link));
    snapshot.reservation_of(rule).or_else(|| snapshot.with_ip(rule.ip?).find(lists_it))
}

/// The hold that would take this resource as its own, under either name.
fn hold_of(snapshot: &Snapshot, resource: &Resource) -> Option<Identity> {
    let Resource::Address(address) = resource else { return None };
    let marker = Marker::parse(&address.description)?;
    let identity = Identity {
        region: snapshot.region.clone(),
        name: marker.second_name_of.as_ref().unwrap_or(address.link.name()).clone(),
        service: marker.service()?.parse().ok()?,
        owner: marker.owner()?.parse().ok()?,
        adopt_unmarked: false,
    };
    (identity.standing(address) == Standing::Ours).then_some(identity)
}

/// Joins the two names of each hold.
fn paired(mut holds: Vec<Hold<'_>>) -> Vec<Hold<'_>> {
    let key = |Hold { identity, .. }: &Hold<'_>| {
        (identity.name.clone(), identity.owner.clone(), identity.service.clone())
    };
    holds.sort_by_cached_key(key);
    holds.dedup_by(|later, kept| {
        let is_same = key(later) == key(kept);
        if is_same {
            (kept.first, kept.second) = (kept.first.or(later.first), kept.second.or(later.second));
        }
        is_same
    });
    holds
}

/// The origin of what is neither a part nor a hold. A marker of ours on it is a copy, unless it is of a kind
/// that only a later release knows.
pub(crate) fn origin_of(resource: &Resource) -> Origin {
    let origin =
        Marker::parse(resource.description()).and_then(|marker| match (marker.owner(), marker.kind()) {
            (None, _) => Some(Origin::Kubernetes { service: marker.service()?.into() }),
            (Some(owner), Some(MarkerKind::Other(_))) => {
                Some(Origin::Lbaddr { owner: owner.parse().ok()?, service: marker.service()?.parse().ok()? })
            }
            _ => None,
        });
    origin.unwrap_or(Origin::User)
}

fn users(snapshot: &Snapshot, balancers: &[Owned<'_>]) -> HashMap<Link, Vec<User>> {
    let mut users: HashMap<Link, Vec<User>> = HashMap::new();
    let mut add = |used: &Link, user: User| {
        users.entry(used.clone()).or_insert_with(|| Vec::with_capacity(1)).push(user)
    };
    for resource in snapshot.resources() {
        let user = || User::Resource(resource.link().clone());
        // Routes and attachments are added below, under their forwarding rule, since a route may name it by IP.
        if !matches!(resource, Resource::Route(_) | Resource::ServiceAttachment(_)) {
            references(resource).into_iter().for_each(|used| add(used, user()));
        }
        match resource {
            Resource::Address(address) => {
                let routes = snapshot.routes_to(address).into_iter().cloned().map(User::Resource);
                address.users.iter().cloned().chain(routes).for_each(|by| add(&address.link, by));
            }
            Resource::ForwardingRule(rule) => {
                for referrer in snapshot.referrers_of(rule) {
                    add(&rule.link, User::Resource(referrer.clone()));
                }
                snapshot.reservation_of(rule).into_iter().for_each(|address| add(&address.link, user()));
            }
            _ => {}
        }
    }
    for owned in balancers {
        // A balancer with no IP yet will take the hold of its own name, even if its record does not note that.
        let awaited = owned.hold.filter(|hold| owned.current(hold.family()).is_none());
        for address in owned.recorded().chain(awaited) {
            let parts =
                owned.parts.iter().map(|part| part.link()).filter(|part| *part.kind() != Kind::Address);
            parts.for_each(|part| add(&address.link, User::Resource(part.clone())));
        }
    }
    users
}
