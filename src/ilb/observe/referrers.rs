//! Routes and service attachments: what points at a forwarding rule, be it ours or someone else's. No I/O.

use std::collections::BTreeSet;

use super::{
    catalog::Key,
    needs::{Need, Source},
    owned::Owned,
    snapshot::Snapshot,
};
use crate::{
    compute::{Address, ForwardingRule, Kind, Link, NextHop, Resource, Route, Typed},
    ilb::{Error, spec::Publish},
};

/// Routes are in the project of the rule's network, and attachments in its own.
fn sources_of(rule: &ForwardingRule) -> [Source; 2] {
    let host = rule.subnetwork.as_ref().unwrap_or(&rule.link).project();
    [
        Source::Here(Kind::Route, host.clone()),
        Source::Here(Kind::ServiceAttachment, rule.link.project().clone()),
    ]
}

pub(crate) fn referrer_needs(rule: &ForwardingRule) -> [Need; 2] {
    sources_of(rule).map(Need::Catalog)
}

/// Whether the route names the rule, by its URL or by its IP.
pub(crate) fn leads_to(route: &Route, rule: &ForwardingRule) -> bool {
    match &route.next_hop_ilb {
        Some(NextHop::Rule(link)) => *link == rule.link,
        Some(NextHop::Ip(ip)) => rule.ip == Some(*ip) && route.network == rule.network,
        None => false,
    }
}

impl Owned<'_> {
    /// The attachment and the routes that its record names.
    pub(crate) fn recorded_referrers(&self) -> Vec<Link> {
        let Some(record) = self.record else { return Vec::new() };
        let adopted = record.adopted.iter().filter_map(|part| part.link(&self.identity.region));
        let mut links = Vec::from_iter(adopted.filter(|link| is_a_referrer(link.kind())));
        if record.published {
            links.push(self.names.attachment());
        }
        if let Some(network) = self.network() {
            links.extend(record.routes.iter().map(|id| self.names.route(network.project(), id)));
        }
        links
    }

    pub(crate) fn nat_subnets(&self, publish: &Publish) -> Result<Vec<Link>, Error> {
        let links = publish.nat_subnets.iter().map(|subnet| subnet.resolve(&self.identity.region));
        let links = links.collect::<Result<BTreeSet<_>, _>>();
        Ok(links
            .map_err(|error| Error::invalid("publish", format!("natSubnets: {error}")))?
            .into_iter()
            .collect())
    }
}

pub(super) fn is_a_referrer(kind: &Kind) -> bool {
    matches!(kind, Kind::ServiceAttachment | Kind::Route)
}

impl Snapshot {
    /// What points at `rule`, as far as that was read.
    pub(crate) fn referrers_of(&self, rule: &ForwardingRule) -> Vec<&Link> {
        self.pointing_at(rule).into_iter().map(Resource::link).collect()
    }

    fn pointing_at(&self, rule: &ForwardingRule) -> Vec<&Resource> {
        let mut referrers = Vec::new();
        for catalog in sources_of(rule).iter().filter_map(|source| self.catalog(source)) {
            referrers.extend(catalog.find(&Key::RefersTo(rule.link.clone())));
            let by_ip = rule.ip.into_iter().flat_map(|ip| catalog.find(&Key::Ip(ip)));
            referrers.extend(
                by_ip.filter(|one| Route::of(one).is_some_and(|route| route.network == rule.network)),
            );
        }
        referrers
    }

    /// The routes, or the service attachments, that point at `rule`, whoever made them.
    pub(crate) fn referring<T: Typed>(&self, rule: &ForwardingRule) -> Vec<&T> {
        self.pointing_at(rule).into_iter().filter_map(T::of).collect()
    }

    /// The routes whose next hop is the address's IP. Until its subnet is read, those of every network count.
    pub(crate) fn routes_to(&self, address: &Address) -> Vec<&Link> {
        let Some(subnet) = &address.subnetwork else { return Vec::new() };
        let network = self.network_of(subnet).ok();
        let routes = self
            .routes_with_hop(address)
            .filter(|route| network.is_none() || route.network.as_ref() == network);
        routes.map(|route| &route.link).collect()
    }

    /// What [`Self::routes_to`] needs, given what is known so far.
    pub(crate) fn route_needs(&self, address: &Address) -> Vec<Need> {
        let Some(subnet) = &address.subnetwork else { return Vec::new() };
        let mut needs = vec![Need::Catalog(Source::Here(Kind::Route, subnet.project().clone()))];
        if self.routes_with_hop(address).next().is_some() {
            needs.push(Need::Get(subnet.clone()));
        }
        needs
    }

    fn routes_with_hop(&self, address: &Address) -> impl Iterator<Item = &Route> + use<'_> {
        let host = address.subnetwork.as_ref().map(|subnet| subnet.project().clone());
        let catalog = host.and_then(|host| self.catalog(&Source::Here(Kind::Route, host)));
        catalog.zip(address.ip).into_iter().flat_map(|(routes, ip)| routes.find_typed(&Key::Ip(ip)))
    }

    /// The failed listings that could have shown more referrers of `rule`.
    pub(crate) fn unlisted_referrers(&self, rule: &ForwardingRule) -> Vec<Error> {
        referrer_needs(rule).iter().filter_map(|need| self.check(need).err()).collect()
    }
}
