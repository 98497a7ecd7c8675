//! The key `routes`: static routes whose next hop is the load balancer.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::{
    compute::{IpFamily, ResourceName, Route},
    ilb::spec::{Spec, SpecBuilder, check::Mistakes},
};

/// The record must have room for twice as many ids, since an edit may replace every route.
const MAX_ROUTES: usize = 20;
const MAX_TAGS: usize = 64;
/// The API's default.
pub(crate) const DEFAULT_ROUTE_PRIORITY: u16 = 1000;

/// A route of the load balancer's network, which sends a range of destinations to its backends.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct StaticRoute {
    pub(crate) to: IpNet,
    pub(crate) priority: u16,
    pub(crate) tags: BTreeSet<ResourceName>,
}

impl StaticRoute {
    /// A route to `range` for every VM of the network.
    pub fn to(range: IpNet) -> Self {
        Self { to: range.trunc(), priority: DEFAULT_ROUTE_PRIORITY, tags: BTreeSet::new() }
    }

    /// The lowest number wins among routes to one range. The default is 1000.
    pub fn priority(mut self, priority: u16) -> Self {
        self.priority = priority;
        self
    }

    /// Adds a network tag of the VMs that take it.
    pub fn tag(mut self, tag: ResourceName) -> Self {
        self.tags.insert(tag);
        self
    }

    /// Whether `route` says the same, whatever its next hop.
    pub(crate) fn describes(&self, route: &Route) -> bool {
        (route.dest_range, route.effective_priority()) == (Some(self.to), self.priority.into())
            && BTreeSet::from_iter(route.tags.iter().map(String::as_str))
                .into_iter()
                .eq(self.tags.iter().map(ResourceName::as_str))
    }

    pub(crate) fn family(&self) -> IpFamily {
        IpFamily::of(self.to.addr())
    }
}

impl SpecBuilder {
    /// Adds a route to the load balancer. It implies an unshared address and global access, and a firewall rule that
    /// admits the routed traffic from the sources to the targets.
    pub fn route(mut self, route: StaticRoute) -> Self {
        self.spec.routes.insert(route);
        self
    }
}

/// Refuses what the cloud would take, and then drop the routed traffic.
pub(super) fn check(spec: &Spec, mistakes: &mut Mistakes) {
    const DROPPED: &str = "the cloud would drop their traffic";
    if spec.routes.is_empty() {
        return;
    }
    mistakes.limit("routes", spec.routes.len(), MAX_ROUTES);
    if let Some(route) = spec.routes.iter().find(|route| route.tags.len() > MAX_TAGS) {
        mistakes.add(&["routes"], format!("the one to {} has more than {MAX_TAGS} tags", route.to));
    }
    if spec.frontend.shared_address == Some(true) {
        mistakes.add(
            &["routes", "sharedAddress"],
            format!("{DROPPED} on a shared address; take `sharedAddress` out"),
        );
    }
    if spec.frontend.has_all_protocols() || spec.ports.protocols().count() > 1 {
        let reason = format!(
            "{DROPPED}; list ports of only TCP or only UDP, as routed traffic of any protocol arrives anyway"
        );
        mistakes.add(&["routes", "ports", "allProtocols", "otherProtocols"], reason);
    }
    if spec.global_access == Some(false) && spec.routes.iter().any(|route| route.tags.is_empty()) {
        let reason =
            format!("{DROPPED} from other regions; take `globalAccess` out, or give each route `tags`");
        mistakes.add(&["routes", "globalAccess"], reason);
    }
    if spec.manage_firewall {
        check_firewall(spec, mistakes);
    }
}

/// Routed packets are not addressed to the balancer's IP, so only sources and targets limit the rule that admits them.
fn check_firewall(spec: &Spec, mistakes: &mut Mistakes) {
    if spec.target_tags.is_empty() && spec.firewall.target_accounts.as_ref().is_none_or(BTreeSet::is_empty) {
        let reason = "give `targetTags` or `targetServiceAccounts`, or their firewall rule would open every VM of the network";
        mistakes.add(&["routes", "targetTags", "targetServiceAccounts"], reason);
    }
    let is_admitted = |route: &&StaticRoute| {
        spec.firewall.has_sources()
            || spec.source_ranges.iter().any(|range| IpFamily::of(range.addr()) == route.family())
    };
    if let Some(route) = spec.routes.iter().find(|route| !is_admitted(route)) {
        let reason = format!(
            "the firewall would drop all traffic to {}; name its {} clients in `sourceRanges`",
            route.to,
            route.family()
        );
        mistakes.add(&["routes", "sourceRanges", "sourceTags", "sourceServiceAccounts"], reason);
    }
}
