//! Reads the service attachment and the routes of a live load balancer into `publish` and `routes`. What an entry
//! cannot say, or could not take over without a change to the traffic, stays the user's. No I/O.

use std::collections::BTreeMap;

use ipnet::IpNet;

use super::{notes::note, settings::subnet};
use crate::{
    audit::{DroppedRoute, nat_range},
    compute::{
        ConnectedEndpoint, ConnectionPreference, Consumer, Firewall, ForwardingRule, Kind, Link,
        ResourceName, Route, ServiceAttachment, Typed,
    },
    ilb::{
        Publish, SpecBuilder, StaticRoute,
        model::{admits_routed_traffic, family_of},
        observe::{Adoptable, Catalog, Snapshot, Source, was_made_with},
    },
    text::listed,
};

/// The names that GKE gives the attachments of its `ServiceAttachment` objects start so.
const MADE_BY_GKE: &str = "k8s1-sa-";

const ROUTED_TRAFFIC: &str = "an entry's firewall rule for routed traffic would admit more than yours may, so the \
                              entry has `manageFirewall: false` and the firewall stays yours to edit";

pub(super) struct Referrers<'a> {
    snapshot: &'a Snapshot,
    frontends: &'a [Adoptable<'a>],
    /// What the entry takes over.
    pub taken: Vec<Link>,
    pub notes: Vec<String>,
}

impl<'a> Referrers<'a> {
    pub(super) fn of(snapshot: &'a Snapshot, frontends: &'a [Adoptable<'a>]) -> Self {
        let unlisted = snapshot.unlisted_referrers(frontends[0].rule).into_iter();
        let notes = unlisted.map(|error| format!("{error}; any of those stay yours")).collect();
        Self { snapshot, frontends, taken: Vec::new(), notes }
    }

    /// Adds `routes`. Unless lbaddr made the firewall rule for their traffic, it adds them to `without_firewall`.
    pub(super) fn with_routes(&mut self, entry: SpecBuilder, without_firewall: SpecBuilder) -> SpecBuilder {
        let found = self.all::<Route>(|route| &route.link);
        // The search goes through every firewall rule, so it is skipped where there is no route.
        let firewalls = if found.is_empty() { Vec::new() } else { self.routed_firewalls() };
        let (mut links, mut routes) = (Vec::new(), Vec::new());
        for (rule, route) in found {
            match self.route(rule, route, &firewalls) {
                Ok(said) if routes.contains(&said) => self.leave(&route.link, "another route says the same"),
                Ok(said) => {
                    links.push(route.link.clone());
                    routes.push(said);
                }
                Err(reason) => self.leave(&route.link, &reason),
            }
        }
        if routes.is_empty() {
            return entry;
        }
        let gives_up_firewall = entry.spec.manage_firewall && firewalls.is_empty();
        let base = if gives_up_firewall { without_firewall } else { entry.clone() };
        let routed = routes.into_iter().fold(base, SpecBuilder::route);
        if let Err(error) = routed.clone().build() {
            links.iter().for_each(|link| self.leave(link, &format!("no entry can say it ({error})")));
            return entry;
        }
        if gives_up_firewall {
            self.notes.push(ROUTED_TRAFFIC.into());
        }
        if routed.spec.manage_firewall {
            links.extend(firewalls.iter().map(|firewall| firewall.link.clone()));
        }
        self.taken.extend(links);
        routed
    }

    fn route(
        &self,
        rule: &ForwardingRule,
        route: &Route,
        firewalls: &[&Firewall],
    ) -> Result<StaticRoute, String> {
        if let Some(dropped) = DroppedRoute::of(self.snapshot, rule, route) {
            return Err(dropped.to_string());
        }
        let (Some(to), Ok(priority)) = (route.dest_range, route.effective_priority().try_into()) else {
            return Err("its range or its priority cannot be read".into());
        };
        let admits =
            |ip| firewalls.iter().flat_map(|one| &one.destination_ranges).any(|range| range.contains(&ip));
        let is_admitted =
            self.snapshot.is_marked(&route.clone().into()) || admits(to.network()) && admits(to.broadcast());
        if !firewalls.is_empty() && !is_admitted {
            return Err("the entry would open the firewall to its range".into());
        }
        let tags = route.tags.iter().map(|tag| tag.parse::<ResourceName>()).collect::<Result<Vec<_>, _>>();
        let tags = tags.map_err(|error| error.to_string())?;
        Ok(tags.into_iter().fold(StaticRoute::to(to).priority(priority), StaticRoute::tag))
    }

    /// The firewall rules for routed traffic that it had when lbaddr abandoned it.
    fn routed_firewalls(&self) -> Vec<&'a Firewall> {
        let first = &self.frontends[0];
        let source = first
            .rule
            .network
            .as_ref()
            .map(|network| Source::Here(Kind::Firewall, network.project().clone()));
        let listed = source.and_then(|source| self.snapshot.catalog(&source)).map_or(&[][..], Catalog::all);
        let firewalls = listed.iter().filter_map(Firewall::of);
        firewalls
            .filter(|firewall| admits_routed_traffic(firewall) && was_made_with(firewall, first))
            .collect()
    }

    pub(super) fn with_publish(&mut self, entry: SpecBuilder) -> SpecBuilder {
        let attachments = self.all::<ServiceAttachment>(|attachment| &attachment.link);
        let [(rule, attachment)] = attachments[..] else {
            attachments.iter().for_each(|(_, one)| self.leave(&one.link, "an entry has only one attachment"));
            return entry;
        };
        let published = self.publish(rule, attachment).and_then(|publish| {
            let published = entry.clone().publish(publish);
            published
                .clone()
                .build()
                .map(|_| published)
                .map_err(|error| format!("no entry can say it ({error})"))
        });
        match published {
            Ok(published) => {
                note(&mut self.notes, &attachment.link, &attachment.description, [&attachment.other]);
                self.taken.push(attachment.link.clone());
                self.without_nat_ranges(published, rule, attachment)
            }
            Err(reason) => {
                self.leave(&attachment.link, &reason);
                entry
            }
        }
    }

    fn publish(&self, rule: &ForwardingRule, attachment: &ServiceAttachment) -> Result<Publish, String> {
        let (accepted, rejected) = (&attachment.consumer_accept_lists, &attachment.consumer_reject_lists);
        let mut named = accepted.iter().map(|entry| &entry.consumer).chain(rejected);
        let same_family =
            self.frontends.iter().filter(|frontend| family_of(frontend.rule) == family_of(rule));
        if attachment.link.name().as_str().starts_with(MADE_BY_GKE) {
            return Err("GKE's controller manages it".into());
        } else if same_family.count() > 1 {
            return Err("an entry with `publish` has only one forwarding rule on its IP".into());
        } else if named.any(|consumer| matches!(consumer, Consumer::Endpoint(_) | Consumer::Other(_))) {
            return Err("`publish` has no key for an `endpointUrl`, or for a network in a project that is given by number".into());
        }
        let subnets = attachment.nat_subnets.iter().map(|link| subnet(link, &self.snapshot.region));
        let mut publish =
            Publish::new(subnets.collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?);
        match attachment.connection_preference {
            Some(ConnectionPreference::AcceptAutomatic) => publish = publish.accept_everyone(),
            Some(ConnectionPreference::AcceptManual) => check_nobody_is_cut(attachment)?,
            _ => return Err("`publish` has no word for its `connectionPreference`".into()),
        }
        for entry in accepted {
            publish = publish.accept(entry.consumer.clone(), Some(entry.connection_limit));
        }
        publish = rejected.iter().cloned().fold(publish, Publish::reject);
        Ok(attachment
            .domain_names
            .iter()
            .fold(publish, Publish::domain)
            .proxy_protocol(attachment.enable_proxy_protocol))
    }

    /// Takes the NAT ranges out of `sourceRanges`. `publish` admits them itself, and they close when it is removed.
    fn without_nat_ranges(
        &mut self,
        mut entry: SpecBuilder,
        rule: &ForwardingRule,
        attachment: &ServiceAttachment,
    ) -> SpecBuilder {
        if !entry.spec.manage_firewall {
            return entry;
        }
        let ranges =
            attachment.nat_subnets.iter().filter_map(|subnet| nat_range(self.snapshot, subnet, rule));
        let (sources, ranges): (_, Vec<IpNet>) = (&mut entry.spec.source_ranges, ranges.collect());
        let closed =
            listed(ranges.iter().filter(|range| !sources.iter().any(|source| source.contains(*range))));
        if !closed.is_empty() {
            self.notes.push(format!(
                "its own firewall rules do not admit the NAT range {closed}, and the entry will"
            ));
        }
        // An entry with no source admits everyone.
        if sources.iter().any(|source| !ranges.contains(source)) {
            sources.retain(|source| !ranges.contains(source));
        }
        entry
    }

    /// Each once, with a rule that it points at.
    fn all<T: Typed + 'a>(&self, link: fn(&T) -> &Link) -> Vec<(&'a ForwardingRule, &'a T)> {
        let mut found = BTreeMap::new();
        for Adoptable { rule, .. } in self.frontends {
            for referrer in self.snapshot.referring::<T>(rule) {
                found.entry(link(referrer)).or_insert((*rule, referrer));
            }
        }
        found.into_values().collect()
    }

    fn leave(&mut self, referrer: &Link, reason: &str) {
        self.notes.push(format!("{} stays yours: {reason}", referrer.describe()));
    }
}

/// An entry turns on `reconcileConnections`, which cuts whoever was accepted earlier and is off the list by now.
fn check_nobody_is_cut(attachment: &ServiceAttachment) -> Result<(), String> {
    let is_listed = |connected: &ConnectedEndpoint| {
        attachment.consumer_accept_lists.iter().any(|entry| entry.consumer.includes(connected) == Some(true))
            && attachment.consumer_reject_lists.iter().all(|entry| entry.includes(connected) == Some(false))
    };
    if attachment.reconcile_connections || attachment.consumers().all(is_listed) {
        return Ok(());
    }
    Err("an entry would disconnect the consumers that its accept list does not name; add them to it, by project ID".into())
}
