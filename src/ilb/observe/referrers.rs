//! Routes and service attachments: what points at a forwarding rule from outside its load balancer.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::reader::{Reader, each};
use crate::{
    compute::{self, Filter, ForwardingRule, Kind, Link, NextHop, ProjectId, Region, Resource},
    ilb::Error,
};

/// A kind of referrer, and a project that may have some.
pub(crate) type Source = (Kind, ProjectId);

/// Routes are in the project of the rule's network, and attachments in its own.
pub(crate) fn sources_of(rule: &ForwardingRule) -> [Source; 2] {
    let host = rule.subnetwork.as_ref().unwrap_or(&rule.link).project();
    [(Kind::Route, host.clone()), (Kind::ServiceAttachment, rule.link.project().clone())]
}

#[derive(Clone, Default)]
pub(crate) struct Referrers(BTreeMap<Source, compute::Result<Arc<[Resource]>>>);

impl Referrers {
    /// Those that point at `rule`, as far as they were read.
    pub(crate) fn of<'a>(&'a self, rule: &'a ForwardingRule) -> impl Iterator<Item = &'a Link> {
        let listed = sources_of(rule).into_iter().filter_map(|source| self.0.get(&source)?.as_deref().ok());
        listed.flatten().filter(|referrer| points_at(referrer, rule)).map(Resource::link)
    }

    /// The listings that failed in a way that trying again would not mend, such as for lack of a permission.
    pub(crate) fn unreadable(&self, rule: &ForwardingRule) -> Result<Vec<String>, Error> {
        let mut listings = Vec::new();
        for source in sources_of(rule) {
            let Some(Err(cause)) = self.0.get(&source) else { continue };
            let listing = format!("the {} of project {}", source.0, source.1);
            if cause.kind().is_transient() {
                return Err(Error::Cloud { step: format!("list {listing}"), cause: cause.clone() });
            }
            listings.push(listing);
        }
        Ok(listings)
    }
}

fn points_at(referrer: &Resource, rule: &ForwardingRule) -> bool {
    match referrer {
        Resource::Route(route) => match &route.next_hop_ilb {
            Some(NextHop::Rule(link)) => *link == rule.link,
            Some(NextHop::Ip(ip)) => rule.ip == Some(*ip) && route.network == rule.network,
            None => false,
        },
        Resource::ServiceAttachment(attachment) => attachment.target() == Some(&rule.link),
        _ => false,
    }
}

impl Reader<'_> {
    /// Lists those of `sources` that have not been listed yet. Returns whether there were any.
    pub(crate) async fn list_referrers(&mut self, mut sources: BTreeSet<Source>) -> bool {
        let Referrers(listed) = &mut self.snapshot.referrers;
        sources.retain(|source| {
            listed
                .get(source)
                .is_none_or(|listing| listing.as_ref().is_err_and(|cause| cause.kind().is_transient()))
        });
        let (cloud, region, is_news) = (self.cloud, self.snapshot.region.name(), !sources.is_empty());
        let list = |(kind, project): Source| async move {
            let found = cloud.list(&kind, &Region::new(project, region.clone()), &Filter::all()).await?;
            let is_other_route =
                |found: &Resource| matches!(found, Resource::Route(route) if route.next_hop_ilb.is_none());
            Ok(found.into_iter().filter(|found| !is_other_route(found)).collect())
        };
        listed.extend(each(sources, list).await);
        is_news
    }
}
