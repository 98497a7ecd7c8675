//! Routes and service attachments: what points at a forwarding rule from outside its load balancer. No I/O.

use super::{
    catalog::Key,
    needs::{Need, Source},
    snapshot::Snapshot,
};
use crate::{
    compute::{ForwardingRule, Kind, Link, Route},
    ilb::Error,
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

impl Snapshot {
    /// What points at `rule`, as far as that was read.
    pub(crate) fn referrers_of(&self, rule: &ForwardingRule) -> Vec<&Link> {
        let mut referrers = Vec::new();
        for catalog in sources_of(rule).iter().filter_map(|source| self.catalog(source)) {
            referrers.extend(catalog.find(&Key::RefersTo(rule.link.clone())).map(|referrer| referrer.link()));
            let by_ip = rule.ip.into_iter().flat_map(|ip| catalog.find_typed::<Route>(&Key::Ip(ip)));
            referrers.extend(by_ip.filter(|route| route.network == rule.network).map(|route| &route.link));
        }
        referrers
    }

    /// The failed listings that could have shown more referrers of `rule`.
    pub(crate) fn unlisted_referrers(&self, rule: &ForwardingRule) -> Vec<Error> {
        referrer_needs(rule).iter().filter_map(|need| self.check(need).err()).collect()
    }
}
